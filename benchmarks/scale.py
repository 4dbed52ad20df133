"""Time simulation, studies and streaming, each against a reference or a limit.

python benchmarks/scale.py [simulate] [study] [flexsurv] [stream]
"""

import argparse
import functools
import json
import sys
import tempfile
import time
import tomllib
from pathlib import Path

import cases
import jax
import numpy as np
import pandas as pd
import pyarrow as pa
from peers import BENCHMARK_DIRECTORY, PEER_DIRECTORY, format_target, install_peers, run_command
from pyarrow import parquet
from time_python import time_call, time_warm_median

import hazardry as hz
from hazardry.runtime.threads import use_one_thread
from hazardry.studies.design import read_study_design
from hazardry.studies.replicate import ReplicateTask, simulate_replicate

STREAMING_SCRIPT = """
import json, sys, time, hazardry as hz
start = time.perf_counter()
hz.fit(sys.argv[1], sys.argv[2], structure="aft")
peak_kib = next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1]
print(json.dumps([time.perf_counter() - start, int(peak_kib) * 1024]))
"""


def simulate_with_numpy(covariates, effects):
    """Return Weibull AFT times from NumPy alone, as the reference for `Model.simulate`."""
    return np.random.default_rng(0).weibull(1.5, len(covariates)) * np.exp(2 - covariates @ effects)


def benchmark_simulation():
    for covariate_count in (2, 10):
        covariates = np.random.default_rng(0).normal(size=(10**6, covariate_count))
        effects = np.full(covariate_count, 0.1)
        data = pd.DataFrame(covariates).add_prefix("x")
        numpy_seconds = time_warm_median(
            functools.partial(simulate_with_numpy, covariates, effects)
        )
        for baseline, structure, max_ratio in (("weibull", "aft", 3), ("gll", "amoud", 10)):
            values = {"kappa": 0.2, "alpha": 1.5, "time": effects}
            if baseline == "gll":
                values |= {"rho": 0.5, "odds": -effects, "hazard": 2 * effects}
            model = hz.Model(" + ".join(data), values, baseline=baseline, structure=structure)
            seconds = time_warm_median(functools.partial(model.simulate, data=data))
            target = format_target(f"at most {max_ratio}x", seconds <= max_ratio * numpy_seconds)
            title = f"{baseline} {structure}, {covariate_count} covariates"
            print(f"- {title}: {seconds:.3f} s, {seconds / numpy_seconds:.1f}x NumPy ({target})")


def load_example_scenario(example_name, scenario_name, **overrides):
    """Return the settings of a study in examples/, with one scenario and with `overrides`."""
    path = BENCHMARK_DIRECTORY.parent / "examples" / f"{example_name}.toml"
    settings = tomllib.loads(path.read_text()) | overrides
    return settings | {"scenarios": {scenario_name: settings["scenarios"][scenario_name]}}


def time_study_fits(settings):
    """Return the seconds that the fits of a study take on one thread, without its overhead."""
    design = read_study_design(settings)
    ((scenario_name, scenario),) = design.scenarios.items()
    seconds = 0
    for replicate in range(1, design.replicates + 1):
        data = simulate_replicate(design, ReplicateTask(scenario_name, design.sizes[0], replicate))[
            0
        ]
        start = time.perf_counter()
        with use_one_thread():
            for model_name, analysis in scenario.analyses.items():
                hz.fit(analysis.formula, data, reference="zero", **settings["models"][model_name])
        seconds += time.perf_counter() - start
    return seconds


def benchmark_studies():
    compile_events = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: compile_events.append(event) if "backend_compile" in event else None
    )
    studies = {
        "hypertabastic": load_example_scenario("hypertabastic", "gamma(2, 1)", replicates=300),
        "general hazard I": load_example_scenario(
            "general_hazard_1", "gh", sizes=[5000], replicates=30
        ),
    }
    for title, settings in studies.items():
        for worker_count in (1, 2):
            hz.study(settings | {"replicates": 8}, workers=worker_count)
        compile_events.clear()
        parallel_seconds = time_call(functools.partial(hz.study, settings, workers=2))
        serial_seconds = time_call(functools.partial(hz.study, settings, workers=1))
        fit_seconds = time_study_fits(settings)
        overhead_target = format_target("at most 1.2x", serial_seconds <= 1.2 * fit_seconds)
        speedup_target = format_target("1.7x", serial_seconds >= 1.7 * parallel_seconds)
        print(
            f"- {title}: {serial_seconds:.1f} s, {serial_seconds / fit_seconds:.2f}x its fits "
            f"({overhead_target}), {len(compile_events)} compilations, "
            f"{serial_seconds / parallel_seconds:.2f}x faster on two cores ({speedup_target})"
        )


def compare_study_with_flexsurv(peer_directory):
    settings = load_example_scenario("general_hazard_1", "gh", sizes=[5000], replicates=4)
    design = read_study_design(settings)
    study = hz.study(settings, workers=1)
    replicate_seconds = time_call(lambda: hz.study(settings | {"replicates": 60}, workers=1)) / 60
    with tempfile.TemporaryDirectory() as directory:
        for replicate in range(1, 5):
            data = simulate_replicate(design, ReplicateTask("gh", 5000, replicate))[0]
            data.to_csv(Path(directory, f"{replicate}.csv"))
        rscript, _ = install_peers(peer_directory)
        command = [rscript, BENCHMARK_DIRECTORY / "time_study.R", directory]
        peer_timing = json.loads(run_command(command))
    differences = study.replicates.log_likelihood - peer_timing["result"]
    speedup = peer_timing["seconds"] / 4 / replicate_seconds
    print(
        f"- general hazard I on one core: {replicate_seconds:.2f} s per replicate, "
        f"{speedup:.1f}x flexsurv ({format_target('10x', speedup >= 10)}); log-likelihoods exceed "
        f"flexsurv's by {differences.min():.1g} to {differences.max():.1g}"
    )


def benchmark_streaming():
    with tempfile.TemporaryDirectory() as directory:
        # Each file has a million rows, and the second fit reuses the files of the first.
        for existing_count, file_count in ((0, 10), (10, 50)):
            for seed in range(existing_count, file_count):
                table = pa.Table.from_pandas(cases.simulate_data(10**6, seed))
                parquet.write_table(table, Path(directory, f"{seed}.parquet"))
            seconds, peak_bytes = json.loads(
                run_command([sys.executable, "-c", STREAMING_SCRIPT, cases.FORMULA, directory])
            )
            target = format_target("at most 2 GB", peak_bytes <= 2e9)
            print(
                f"- {file_count},000,000 rows: {seconds:.0f} s, {peak_bytes / 1e9:.2f} GB "
                f"({target})",
                flush=True,
            )


def main():
    benchmarks = {
        "simulate": benchmark_simulation,
        "study": benchmark_studies,
        "flexsurv": lambda: compare_study_with_flexsurv(arguments.peers.resolve()),
        "stream": benchmark_streaming,
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="ROW", help=", ".join(benchmarks))
    parser.add_argument("--peers", type=Path, default=PEER_DIRECTORY)
    arguments = parser.parse_args()
    for name in arguments.names or benchmarks:
        benchmarks[name]()


if __name__ == "__main__":
    main()
