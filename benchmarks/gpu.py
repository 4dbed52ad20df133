"""Check that a GPU reproduces the CPU's results, and time both on one machine.

    python benchmarks/gpu.py [CALL ...] [--rows 1000 100000]

It needs JAX with CUDA. Differences in estimates and confidence limits are measured in interval
widths, and differences in posterior means in Monte Carlo standard errors.
"""

import argparse
import json
import os
import sys
import tempfile
import warnings

import jax
import numpy as np
from peers import run_command
from time_python import time_call
from wide import clear_kernel_caches, format_cell, format_number, time_warm_call
from wide_calls import CALLS, Workload

import hazardry as hz

# The platforms agree if estimates and limits differ by less than this many interval widths.
INTERVAL_TOLERANCE = 1e-4
# The same for posterior means, in Monte Carlo standard errors of the difference.
POSTERIOR_TOLERANCE = 4
GPU_CALLS = {
    name: CALLS[name][0]
    for name in ("fit", "fit, intervals", "fit, GLL general hazard", "fit, cure and life table")
} | {
    "fit, generalised gamma": lambda workload: workload.fit_model(baseline="gengamma"),
    "fit, log-normal frailty": lambda workload: workload.fit_model(
        frailty="lognormal", group="site"
    ),
    "contrast rmst": CALLS["contrast rmst"][0],
    "sample": CALLS["sample"][0],
}


def extract_estimates(result):
    """Return the estimates of `result`, the scale of each, and the tolerance on that scale."""
    if isinstance(result, hz.Posterior):
        table = result.summary()
        return table.estimate, table.mcse * 2**0.5, POSTERIOR_TOLERANCE
    table = result.coefficients if isinstance(result, hz.Fit) else result
    values = table[["estimate", "lower", "upper"]].to_numpy().ravel()
    return values, (table.upper - table.lower).repeat(3), INTERVAL_TOLERANCE


def measure_call(workload, name):
    """Return the table cell of call `name`, followed by the values of `extract_estimates`."""
    results = []

    def run_call():
        results.append(GPU_CALLS[name](workload))

    clear_kernel_caches()
    cold_seconds = time_call(run_call)
    estimates, scales, tolerance = extract_estimates(results[0])
    cell = format_cell(cold_seconds, time_warm_call(run_call))
    return cell, list(estimates), list(scales), tolerance


def print_measurements(call_names, row_count):
    """Measure each call on the JAX platform of this process, and print the results as JSON."""
    workload = Workload(row_count, 10)
    workload.fit = workload.fit_model()
    measurements = {}
    for name in call_names:
        measurements[name] = measure_call(workload, name)
        print(jax.default_backend(), row_count, name, measurements[name][0], file=sys.stderr)
    print(json.dumps(measurements))


def measure_on_platform(platform, call_names, row_count):
    """Return the measurements of a subprocess that uses `platform` and an empty cache."""
    os.environ["JAX_PLATFORMS"] = platform
    with tempfile.TemporaryDirectory() as cache_directory:
        command = [sys.executable, __file__, *call_names, "--rows", row_count, "--measure"]
        return json.loads(run_command(command, cache_directory))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("calls", nargs="*", metavar="CALL", help="; ".join(GPU_CALLS))
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 100_000])
    parser.add_argument("--measure", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    call_names = arguments.calls or list(GPU_CALLS)
    if arguments.measure:
        return print_measurements(call_names, *arguments.rows)
    print("| Call | Rows | CPU | GPU | Largest difference |\n|---|---|---|---|---|")
    is_consistent = True
    for row_count in arguments.rows:
        cpu_measurements = measure_on_platform("cpu", call_names, row_count)
        gpu_measurements = measure_on_platform("cuda", call_names, row_count)
        for name, (cpu_cell, cpu_estimates, scales, tolerance) in cpu_measurements.items():
            gpu_cell, gpu_estimates, *_ = gpu_measurements[name]
            difference = np.nanmax(np.abs(np.subtract(gpu_estimates, cpu_estimates)) / scales)
            is_consistent &= difference < tolerance
            print(
                f"| {name} | {row_count:,} | {cpu_cell} | {gpu_cell} "
                f"| {format_number(difference)} |",
                flush=True,
            )
    return None if is_consistent else "CPU and GPU results differ: see 'Largest difference'."


if __name__ == "__main__":
    sys.exit(main())
