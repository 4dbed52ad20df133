"""Times warm calls on wide and long data, each against a smaller problem where there is one."""

import functools
import json
import sys
import time

import frailty
import numpy as np
import pandas as pd
from peers import BENCHMARK_DIRECTORY, format_target, run_command
from wide_calls import Workload

import hazardry as hz


def simulate_sites(row_count, site_count, seed):
    """Return Weibull data with four covariates and an effect of each `site`."""
    data = frailty.simulate_data(row_count, site_count, seed)
    return data.assign(site=pd.Categorical(data.pop("group")))


def measure_call(function):
    """Return the elapsed and the processor seconds of one call."""
    start = time.perf_counter(), time.process_time()
    function()
    return np.array([time.perf_counter(), time.process_time()]) - start


def measure_warm_call(function):
    function()
    return measure_call(function)


def print_row(title, seconds, reference_title="", reference_seconds=None, max_ratio=None):
    comparison = ""
    if reference_title:
        ratio = seconds[1] / reference_seconds[1]
        target = format_target(f"at most {max_ratio}", ratio <= max_ratio)
        comparison = f"{ratio:.2g}x {reference_title} ({target})"
    print(f"| {title} | {seconds[0]:.3g} | {seconds[1]:.3g} | {comparison} |", flush=True)


def benchmark_large_problems(seed):
    """Print the elapsed and processor seconds of each problem. Ratios are of the latter."""
    print("| Work | Seconds | Processor seconds | Against |\n|---|---|---|---|")

    def measure_fit(row_count, site_count, terms="", **options):
        data = simulate_sites(row_count, site_count, seed)
        return measure_warm_call(lambda: hz.fit(frailty.FORMULA + terms, data, **options))

    few, many = (measure_fit(135_000, count, " + site") for count in (20, 300))
    print_row("A 300-level factor on 135,000 rows", many, "the fit with 20 levels", few, 3)
    few, many = (measure_fit(20_000, count, strata="site") for count in (50, 500))
    print_row("500 strata on 20,000 rows", many, "the fit with 50", few, 15)

    data = frailty.simulate_data(200_000, 2000, seed)
    fit_frailty = functools.partial(hz.fit, frailty.FORMULA, data, frailty="gamma", group="group")
    fit = fit_frailty()
    seconds = measure_warm_call(
        lambda: fit.predict("survival", data[:3], times=1, frailty_at="group")
    )
    title = '`frailty_at="group"` for 3 of 200,000 rows'
    print_row(title, seconds, "the fit", measure_call(fit_frailty), 0.1)

    trial = hz.datasets.colon().query("etype == 2 and rx != 'Lev'")
    compare_trial = functools.partial(hz.compare, "Surv(time, status) ~ rx", trial)
    compare_trial().tests()
    seconds = measure_call(compare_trial().tests)
    title = f"`ranking.tests()` on a two-arm trial of {len(trial)} rows"
    print_row(title, seconds, "the comparison", measure_call(compare_trial), 1)

    # A small problem of the same model compiles the kernels.
    small, wide = Workload(1000, 2), Workload(10_000, 50)
    hz.compare(small.formula, small.data)
    seconds = measure_call(lambda: hz.compare(wide.formula, wide.data))
    print_row("Default `compare`, 10,000 rows by 50 covariates", seconds)
    long = Workload(10**6, 1)
    seconds = measure_call(lambda: hz.sample(long.formula, long.data, seed=seed))
    print_row("`sample` on 1,000,000 rows, with its compilation", seconds)


def benchmark_memory():
    """Print the peak memory of each problem, which peak_memory.py measures in a new process."""
    peaks = json.loads(run_command([sys.executable, BENCHMARK_DIRECTORY / "peak_memory.py"]))
    print("| Work | Peak (MB) |\n|---|---|")
    for title, byte_count in peaks.items():
        print(f"| {title} | {byte_count / 1e6:.0f} |")
