"""Times fits and predictions against the peers, and checks that their results agree."""

import functools
import statistics
import sys

import cases
import frailty
from peers import BENCHMARK_DIRECTORY, format_target, run_timing_script
from time_python import time_calls

import hazardry as hz

# A peer's log-likelihood may exceed hazardry's by this absolute amount. A peer may stop before the
# maximum, so it may be lower by this relative amount.
FIT_TOLERANCE = 1e-5
# The relative difference allowed between the frailty log-likelihoods of hazardry and rstpm2.
FRAILTY_TOLERANCE = 1e-6
# flexsurv stops within about 1e-4 of the maximum, which changes its results by up to this amount.
POST_FIT_TOLERANCE = 2e-3


def compare_fits(case, data_path, rscript, python, cache_directory):
    """Print a table row for each peer of `case`, and return whether the log-likelihoods agree."""
    arguments = [case.baseline, data_path, case.formula]

    def time_package(package):
        if package in ("survreg", "flexsurv"):
            command = [rscript, BENCHMARK_DIRECTORY / "time_r.R", package, *arguments]
        else:
            interpreter = sys.executable if package == "hazardry" else python
            script = BENCHMARK_DIRECTORY / "time_python.py"
            command = [interpreter, script, package, *arguments, case.structure]
        return run_timing_script(command, cache_directory)

    timing = time_package("hazardry")
    log_likelihood = timing["result"][0]
    is_consistent = True
    for peer in case.peers:
        peer_timing = time_package(peer)
        difference = log_likelihood - peer_timing["result"][0]
        is_consistent &= -FIT_TOLERANCE < difference < FIT_TOLERANCE * abs(log_likelihood)
        speedup = peer_timing["warm"] / timing["warm"]
        target = ""
        if peer in (case.target_peers or case.peers):
            target = format_target(f"{case.target_speedup:g}x", speedup >= case.target_speedup)
        print(
            f"| {case.title} | {case.row_count or cases.COLON_ROW_COUNT:,} | {timing['warm']:.3g} "
            f"| {timing['seconds'][0]:.2f} | {peer} {peer_timing['version']} "
            f"| {peer_timing['warm']:.3g} | {difference:+.1e} | {speedup:.1f}x | {target} |",
            flush=True,
        )
    return is_consistent


def compare_post_fit(name, data_path, rscript, cache_directory):
    """Print the table row of post-fit case `name`, and return whether flexsurv agrees."""
    title, target = cases.POST_FIT_CASES[name]
    timing, peer_timing = (
        run_timing_script(
            [interpreter, BENCHMARK_DIRECTORY / script, name, data_path, cases.FORMULA],
            cache_directory,
        )
        for interpreter, script in (
            (sys.executable, "time_post_fit.py"),
            (rscript, "time_post_fit.R"),
        )
    )
    pairs = zip(timing["result"], peer_timing["result"], strict=True)
    difference = max(abs(value - peer_value) for value, peer_value in pairs)
    speedup = peer_timing["warm"] / timing["warm"]
    print(
        f"| {title} | 1,000 | {timing['warm']:.3g} | {timing['seconds'][0]:.2f} "
        f"| flexsurv {peer_timing['version']} | {peer_timing['warm']:.3g} | {difference:.1e} "
        f"| {speedup:.1f}x | {format_target(f'{target}x', speedup >= target)} |",
        flush=True,
    )
    return difference < POST_FIT_TOLERANCE


def compare_frailty_fits(title, data, distributions, rscript, directory):
    """Print a row for each of the frailty `distributions`, and return whether rstpm2 agrees."""
    path = directory / "groups.csv"
    data.to_csv(path, index=False)
    is_consistent = True
    for distribution in distributions:
        seconds, fit = time_calls(
            functools.partial(hz.fit, frailty.FORMULA, data, frailty=distribution, group="group")
        )
        peer_timing = run_timing_script(
            [rscript, BENCHMARK_DIRECTORY / "time_frailty.R", distribution, path, frailty.FORMULA]
        )
        warm_seconds = statistics.median(seconds[1:])
        difference = fit.log_likelihood - peer_timing["result"][0]
        is_consistent &= abs(difference) < FRAILTY_TOLERANCE * abs(fit.log_likelihood)
        speedup = peer_timing["warm"] / warm_seconds
        print(
            f"| Shared {distribution} frailty, {title} | {len(data):,} | {warm_seconds:.3g} | "
            f"| rstpm2 {peer_timing['version']} | {peer_timing['warm']:.3g} | {difference:+.1e} "
            f"| {speedup:.1f}x | {format_target('10x', speedup >= 10)} |",
            flush=True,
        )
    return is_consistent


def benchmark_peers(rscript, python, directory, seed):
    """Print the table of speedups, and return whether every peer's result agrees."""
    print("| Work | Rows | Warm (s) | First (s) | Peer | Peer (s) | Difference | Ratio | Target |")
    print("|---" * 9 + "|")
    hz.datasets.colon().to_csv(directory / "colon.csv", index=False)
    agreements = []
    for name, case in cases.FIT_CASES.items():
        path = directory / f"{case.row_count or 'colon'}.csv"
        if not path.exists():
            cases.simulate_data(case.row_count, seed).to_csv(path, index=False)
        agreements.append(compare_fits(case, path, rscript, python, directory / name))
    for name in cases.POST_FIT_CASES:
        agreements.append(compare_post_fit(name, directory / "1000.csv", rscript, directory / name))
    for row_count, group_count, distributions in (
        (1000, 24, ["gamma", "lognormal"]),
        (10**5, 1000, ["gamma"]),
    ):
        data = frailty.simulate_data(row_count, group_count, seed)
        title = f"{group_count:,} groups"
        agreements.append(compare_frailty_fits(title, data, distributions, rscript, directory))
    return all(agreements)
