"""Compare posteriors and effective draws per second with CmdStan and NumPyro.

    python benchmarks/sampling.py DATA_DIRECTORY

DATA_DIRECTORY contains ipass.csv, leuksurv.csv and alloauto.csv, which may not be redistributed
here.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats
from peers import (
    BENCHMARK_DIRECTORY,
    PEER_DIRECTORY,
    format_target,
    install_peers,
    run_command,
)

MODEL_TITLES = {
    "amoud": "IPASS, GLL-Amoud",
    "intercept": "LeukSurv, GLL-PH with a random intercept",
    "mixture": "Transplants, gamma rate mixture",
}
# Peer: (cold, warm) target speedups. 0 means that there is no target.
TARGET_SPEEDUPS = {"stan": (4, 5), "numpyro": (0, 2)}
# Two posteriors agree if their moments differ by less than this many Monte Carlo standard errors.
POSTERIOR_TOLERANCE = 4


@dataclass(frozen=True)
class SamplerTiming:
    """One sampler's results. A rate is the smallest effective sample size per second."""

    version: str
    cold_rate: float
    # The warm rates at the best settings and at the default ones.
    best_rate: float
    default_rate: float
    # The draws of all runs, with shape (parameter_count, chain_count, draw_count).
    draws: np.ndarray


def read_model_data(model_name, data_directory):
    """Return the data of `model_name` with the column names that time_sampler.py expects."""
    if model_name == "amoud":
        data = pd.read_csv(data_directory / "ipass.csv")
        return data.rename(columns={"arm": "x"}).assign(group=0)
    if model_name == "mixture":
        data = pd.read_csv(data_directory / "alloauto.csv")
        return data.assign(status=data.delta, x=data.type - 1, group=0)
    data = pd.read_csv(data_directory / "leuksurv.csv")
    covariates = data[["age", "sex", "wbc", "tpi"]].set_axis(range(4), axis=1).add_prefix("x")
    covariates = (covariates - covariates.mean()) / covariates.std()
    return covariates.assign(time=data.time / 365.25, status=data.cens, group=data.district)


def measure_sampler(command, cache_directory=None):
    """Run time_sampler.py through `command`, and return its `SamplerTiming`."""
    output = json.loads(run_command(command, cache_directory))
    rates_by_setting, all_draws = [], []
    for runs in output["runs"].values():
        rates = []
        for seconds, draws in runs:
            all_draws.append(np.transpose(draws, (2, 0, 1)))
            rates.append(array_stats.ess(all_draws[-1]).min() / seconds)
        rates_by_setting.append(rates)
    warm_rates = [statistics.median(rates[1:]) for rates in rates_by_setting]
    return SamplerTiming(
        version=output["version"],
        cold_rate=rates_by_setting[0][0],
        best_rate=max(warm_rates),
        # time_sampler.py runs the default settings last.
        default_rate=warm_rates[-1],
        draws=np.concatenate(all_draws, axis=1),
    )


def compute_posterior_difference(draws, peer_draws):
    """Return the largest difference in a mean or standard deviation, in Monte Carlo errors."""
    differences = []
    for method, moment in (("mean", np.mean), ("sd", np.std)):
        error = np.hypot(
            array_stats.mcse(draws, method=method), array_stats.mcse(peer_draws, method=method)
        )
        differences.append(np.abs(moment(draws, (1, 2)) - moment(peer_draws, (1, 2))) / error)
    return np.max(differences)


def format_speedup(speedup, target):
    suffix = f" ({format_target(f'{target}x', speedup >= target)})" if target else ""
    return f"{speedup:.1f}x{suffix}"


def benchmark_sampling(python, data_directory, model_names, peer_names):
    """Print the table of sampling rates, and return whether the posteriors agree."""
    toolchain = f"PATH={python.parent}{os.pathsep}{os.environ['PATH']}", "CXX=g++"
    print(
        "| Model | hazardry: first, warm | Peer | Peer: first, warm | Difference | First | Warm "
        "| At peer defaults |"
    )
    print("|---" * 8 + "|")
    script = BENCHMARK_DIRECTORY / "time_sampler.py"
    is_consistent = True
    for name in model_names:
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory) / "data.csv"
            read_model_data(name, data_directory).to_csv(path, index=False)
            script_arguments = [name, path, python.with_name("cmdstan")]
            timing = measure_sampler(
                [sys.executable, script, "hazardry", *script_arguments], directory
            )
            for peer in peer_names:
                cold_target, warm_target = TARGET_SPEEDUPS[peer]
                command = ["env", *toolchain, python, script, peer, *script_arguments]
                peer_timing = measure_sampler(command)
                difference = compute_posterior_difference(timing.draws, peer_timing.draws)
                is_consistent &= difference < POSTERIOR_TOLERANCE
                print(
                    f"| {MODEL_TITLES[name]} | {timing.cold_rate:,.0f}, {timing.best_rate:,.0f} "
                    f"| {peer} {peer_timing.version} "
                    f"| {peer_timing.cold_rate:,.0f}, {peer_timing.best_rate:,.0f} "
                    f"| {difference:.1f} "
                    f"| {format_speedup(timing.cold_rate / peer_timing.cold_rate, cold_target)} "
                    f"| {format_speedup(timing.best_rate / peer_timing.best_rate, warm_target)} "
                    f"| {timing.best_rate / peer_timing.default_rate:.1f}x |",
                    flush=True,
                )
    return is_consistent


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(MODEL_TITLES))
    parser.add_argument("--peers", type=Path, default=PEER_DIRECTORY)
    arguments = parser.parse_args()
    python = install_peers(arguments.peers.resolve())[1]
    model_names = arguments.models or MODEL_TITLES
    is_consistent = benchmark_sampling(
        python, arguments.data_directory, model_names, TARGET_SPEEDUPS
    )
    sys.exit(0 if is_consistent else "Some posteriors differ from a peer's: see 'Difference'.")


if __name__ == "__main__":
    main()
