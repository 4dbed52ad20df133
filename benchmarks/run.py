"""Print every timing of docs/performance.md, and check that the peers' results agree.

    make benchmark
    python benchmarks/run.py processes memory     # selected sections only

The first run installs the peers from conda-forge, with micromamba, mamba or conda.
"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

from large_problems import benchmark_large_problems, benchmark_memory
from peer_fits import benchmark_peers
from peers import PEER_DIRECTORY, install_peers
from processes import benchmark_processes
from sampling import benchmark_sampling
from wide import benchmark_calls

SECTIONS = ("processes", "peers", "large", "memory", "sampling", "small")
# The calls that are timed against R's survival on small data, where fixed costs decide.
SMALL_CALLS = ("fit", "kaplan_meier", "cox", "predict median", "residuals", "score")


def run_section(name, arguments, directory):
    """Print the table of section `name`, and return False if a peer's result differs."""
    rscript, python = install_peers(arguments.peers.resolve())
    match name:
        case "processes":
            benchmark_processes(rscript, directory)
        case "peers":
            return benchmark_peers(rscript, python, directory, arguments.seed)
        case "large":
            benchmark_large_problems(arguments.seed)
        case "memory":
            benchmark_memory()
        case "sampling" if arguments.data:
            return benchmark_sampling(python, arguments.data, ["mixture", "amoud"], ["stan"])
        case "sampling":
            print("This section needs --data.")
        case "small":
            benchmark_calls(SMALL_CALLS, [100, 10**4], [1], 60, rscript)
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sections", nargs="*", choices=SECTIONS)
    parser.add_argument("--peers", type=Path, default=PEER_DIRECTORY)
    parser.add_argument("--seed", type=int, default=1, help="seed of the simulated data")
    parser.add_argument("--data", type=Path, help="a directory with alloauto.csv and ipass.csv")
    arguments = parser.parse_args()
    is_consistent = True
    with tempfile.TemporaryDirectory() as directory:
        os.environ["HAZARDRY_CACHE"] = str(Path(directory, "cache"))
        for name in arguments.sections or SECTIONS:
            print(f"\n## {name}\n", flush=True)
            start = time.perf_counter()
            is_consistent &= run_section(name, arguments, Path(directory))
            print(f"\nThis section took {time.perf_counter() - start:.0f} s.", flush=True)
    sys.exit(0 if is_consistent else "Some results differ from a peer's: see 'Difference'.")


if __name__ == "__main__":
    main()
