"""Time every public call at several sizes, against R's survival or one likelihood evaluation.

    python benchmarks/wide.py                    # every row
    python benchmarks/wide.py cox "fit, intervals" --rows 10000 100000 --columns 50

A call times out after --timeout seconds. It is skipped if its time at the previous size predicts
a timeout.
"""

import argparse
import collections
import functools
import math
import os
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import jax
from peers import BENCHMARK_DIRECTORY, PEER_DIRECTORY, install_peers, run_command
from time_python import MAX_CALL_COUNT, time_call
from wide_calls import CALLS, Workload

import hazardry as hz
from hazardry.runtime import compilation

# A cold call that takes at least this long is not repeated warm.
SINGLE_CALL_SECONDS = 45
# A warm call that takes at least this long is timed once.
SINGLE_WARM_CALL_SECONDS = 2
# Shorter warm calls are repeated for this long. time_wide.R has the same budget.
WARM_BUDGET_SECONDS = 0.5
# A hazardry call is skipped if linear extrapolation predicts more than this many timeouts.
SKIP_TIMEOUT_MULTIPLE = 5
# Up to this row count a call's time is mostly overhead, so it is not extrapolated.
OVERHEAD_ROW_COUNT = 1000


def time_warm_call(function):
    """Return the median seconds of repeated calls. The first counts only if it is the only one."""
    seconds = [time_call(function)]
    while (
        seconds[0] < SINGLE_WARM_CALL_SECONDS
        and sum(seconds[1:]) < WARM_BUDGET_SECONDS
        and len(seconds) < MAX_CALL_COUNT
    ):
        seconds.append(time_call(function))
    return statistics.median(seconds[1:] or seconds)


def raise_timeout(*_):
    raise TimeoutError


def clear_kernel_caches():
    """Remove the compiled kernels from memory and from the HAZARDRY_CACHE directory."""
    compilation._get_program.cache_clear()
    jax.clear_caches()
    for entry in Path(os.environ["HAZARDRY_CACHE"]).iterdir():
        shutil.rmtree(entry) if entry.is_dir() else entry.unlink()


def time_hazardry(workload, name, timeout):
    """Return the cold and warm seconds of call `name`: inf on a timeout, and NaN on an error."""
    function = functools.partial(CALLS[name][0], workload)
    signal.signal(signal.SIGALRM, raise_timeout)
    signal.alarm(timeout)
    try:
        clear_kernel_caches()
        cold_seconds = time_call(function)
    except TimeoutError:
        return math.inf, math.inf
    except (hz.DataError, hz.FitError) as error:
        print(name, error, file=sys.stderr)
        return math.nan, math.nan
    finally:
        signal.alarm(0)
    if cold_seconds >= SINGLE_CALL_SECONDS:
        return cold_seconds, cold_seconds
    return cold_seconds, time_warm_call(function)


def time_r(workload, name, timeout, rscript):
    """Return the seconds of the R equivalent of call `name`, or inf on a timeout."""
    path = workload.directory / "data"
    if not path.exists():
        workload.data.to_numpy(float).T.tofile(path)
    arguments = [path, ",".join(workload.data), workload.terms, CALLS[name][1]]
    command = [rscript, BENCHMARK_DIRECTORY / "time_wide.R", *arguments]
    try:
        return float(run_command(command, timeout=timeout))
    except subprocess.TimeoutExpired:
        return math.inf


def format_cell(cold_seconds, warm_seconds, r_seconds=None):
    """Return "warm (speedup over R) / cold", or "/ cold (speedup over R)" for a single call."""
    if not math.isfinite(warm_seconds):
        return "refused" if math.isnan(warm_seconds) else "-"
    if r_seconds is None:
        speedup = ""
    elif r_seconds == math.inf:
        speedup = " (R: -)"
    else:
        speedup = f" ({format_number(r_seconds / warm_seconds)}x)"
    if cold_seconds >= SINGLE_CALL_SECONDS:
        return f"/ {format_number(cold_seconds)}{speedup}"
    return f"{format_number(warm_seconds)}{speedup} / {format_number(cold_seconds)}"


def format_number(value):
    """Return `value` with two significant digits."""
    return f"{float(f'{value:.2g}'):g}"


def time_likelihood_evaluation(workload):
    objective = workload.fit._model.build_problem().objective
    return time_warm_call(lambda: objective(objective.starts.initial_points[:1]))


def benchmark_calls(call_names, row_counts, covariate_counts, timeout, rscript):
    """Print a table of each call at each size. This empties the HAZARDRY_CACHE directory."""
    cells = collections.defaultdict(list)
    header = []
    for covariate_count in covariate_counts:
        # Both are by call name, and measured at the previous size.
        seconds_per_row = collections.defaultdict(float)
        r_seconds_per_row = collections.defaultdict(float)
        for row_count in row_counts:
            workload = Workload(row_count, covariate_count)
            workload.prepare_fits()
            header.append(f"{row_count:,} x {covariate_count}")
            for name in call_names:
                if seconds_per_row[name] * row_count > SKIP_TIMEOUT_MULTIPLE * timeout:
                    cold_seconds = warm_seconds = math.inf
                else:
                    cold_seconds, warm_seconds = time_hazardry(workload, name, timeout)
                r_seconds = None
                if rscript and CALLS[name][1] and math.isfinite(warm_seconds):
                    is_too_slow = r_seconds_per_row[name] * row_count > timeout
                    r_seconds = (
                        math.inf if is_too_slow else time_r(workload, name, timeout, rscript)
                    )
                if row_count > OVERHEAD_ROW_COUNT:
                    seconds_per_row[name] = warm_seconds / row_count
                    r_seconds_per_row[name] = (r_seconds or 0) / row_count
                cells[name].append(format_cell(cold_seconds, warm_seconds, r_seconds))
                print(header[-1], name, cells[name][-1], file=sys.stderr)
            likelihood_seconds = time_likelihood_evaluation(workload)
            cells["One pass of the likelihood"].append(format_number(likelihood_seconds))
    print(f"| Call | {' | '.join(header)} |\n{'|---' * (len(header) + 1)}|")
    for name, row in cells.items():
        print(f"| {name} | {' | '.join(row)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "calls", nargs="*", metavar="CALL", help="; ".join(CALLS).replace("%", "%%")
    )
    parser.add_argument("--rows", type=int, nargs="+", default=[100, 10**4])
    parser.add_argument("--columns", type=int, nargs="+", default=[1, 50])
    parser.add_argument("--timeout", type=int, default=60, help="in seconds")
    parser.add_argument("--peers", type=Path, default=PEER_DIRECTORY)
    parser.add_argument("--alone", action="store_true", help="skip R")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    rscript = None if arguments.alone else install_peers(arguments.peers.resolve())[0]
    benchmark_calls(
        arguments.calls or CALLS, arguments.rows, arguments.columns, arguments.timeout, rscript
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache_directory:
        os.environ["HAZARDRY_CACHE"] = cache_directory
        main()
