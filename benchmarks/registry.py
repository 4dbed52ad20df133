"""Time relative survival and state probabilities against flexsurv and rstpm2.

    python benchmarks/registry.py DATA_DIRECTORY

DATA_DIRECTORY contains colon_relsurv.csv and bosms3.csv, which may not be redistributed here.
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from peers import (
    BENCHMARK_DIRECTORY,
    PEER_DIRECTORY,
    format_target,
    install_peers,
    run_timing_script,
)
from time_python import time_calls

import hazardry as hz

FORMULA = "Surv(years, died) ~ female + age10 + distant"
# The largest relative difference at which hazardry and a peer are considered to agree.
RELATIVE_TOLERANCE = 1e-3


def read_registry(data_directory, row_count):
    """Return the colon registry, resampled if `row_count` exceeds its size.

    Resampled times and ages are jittered so that they do not tie.
    """
    data = pd.read_csv(data_directory / "colon_relsurv.csv")
    if row_count > len(data):
        data = data.sample(row_count, replace=True, random_state=0)
        data[["surv_mm", "age"]] += np.random.default_rng(0).uniform(-0.49, 0.49, (row_count, 2))
    indicators = {
        "died": data.status.str.startswith("Dead"),
        "female": data.sex == "Female",
        "distant": data.stage == "Distant",
    }
    columns = {"years": data.surv_mm / 12, "age10": (data.age - 70) / 10, "rate": data.rate}
    return pd.DataFrame(indicators).astype(int).assign(**columns)


def compare_with_peers(title, function, rscript, data_path, target_speedups):
    """Print a table row for each peer, and return the largest relative difference in results."""
    seconds, result = time_calls(function)
    warm_seconds = statistics.median(seconds[1:])
    differences = []
    for peer, target in target_speedups.items():
        command = [rscript, BENCHMARK_DIRECTORY / "time_registry.R", peer, data_path]
        peer_timing = run_timing_script(command)
        differences.append(np.abs(np.divide(result, peer_timing["result"]) - 1).max())
        speedup = peer_timing["warm"] / warm_seconds
        print(
            f"| {title} | {warm_seconds:.3g} | {peer} | {peer_timing['warm']:.3g} "
            f"| {differences[-1]:.0e} "
            f"| {speedup:.0f}x ({format_target(f'{target}x', speedup >= target)}) |",
            flush=True,
        )
    return max(differences)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--peers", type=Path, default=PEER_DIRECTORY)
    arguments = parser.parse_args()
    data_directory = arguments.data_directory.resolve()
    rscript, _ = install_peers(arguments.peers.resolve())
    differences = []
    print("| Work | Warm (s) | Peer | Peer (s) | Difference | Ratio |\n" + "|---" * 6 + "|")
    for row_count in (9087, 500_000):
        data = read_registry(data_directory, row_count)

        def fit_excess_hazard(data=data):
            fit = hz.fit(FORMULA, data, baseline="spline:hazard:2", background="rate")
            return fit.log_likelihood

        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "rows.csv")
            data.to_csv(path, index=False)
            title = f"Spline excess hazard, {row_count:,} rows"
            targets = {"flexsurv": 10, "rstpm2": 3}
            differences.append(compare_with_peers(title, fit_excess_hazard, rscript, path, targets))
    path = data_directory / "bosms3.csv"
    model = hz.multistate("Surv(Tstart, Tstop, status) ~ 1", path)

    def predict_transitions():
        # flexsurv computes the full matrix, so every row is timed. Only the first is compared.
        rows = [
            model.predict(start=state, times=[1, 5, 10], average=True) for state in model.states
        ]
        return rows[0].estimate

    title = "Transition matrices"
    differences.append(
        compare_with_peers(title, predict_transitions, rscript, path, {"states": 20})
    )
    is_consistent = max(differences) < RELATIVE_TOLERANCE
    sys.exit(0 if is_consistent else "Some results differ from a peer's: see 'Difference'.")


if __name__ == "__main__":
    main()
