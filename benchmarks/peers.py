"""Installs the peer packages from conda-forge, and runs the scripts that time them."""

import json
import os
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

from time_python import time_call

BENCHMARK_DIRECTORY = Path(__file__).resolve().parent
PEER_DIRECTORY = BENCHMARK_DIRECTORY.parent / ".peers"


def run_command(command, cache_directory=None, timeout=None):
    """Run `command` in the benchmark directory, and return its standard output."""
    # An override of the BLAS kernel would slow whichever package depends most on BLAS.
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")
    }
    if cache_directory:
        environment["HAZARDRY_CACHE"] = str(cache_directory)
    return subprocess.run(
        [str(argument) for argument in command],
        env=environment,
        cwd=BENCHMARK_DIRECTORY,
        check=True,
        stdout=subprocess.PIPE,
        timeout=timeout,
    ).stdout


def time_command(command, cache_directory=None):
    return time_call(lambda: run_command(command, cache_directory))


def run_timing_script(command, cache_directory=None):
    """Return the JSON that `command` prints, with the median of its warm times under "warm"."""
    timing = json.loads(run_command(command, cache_directory))
    return timing | {"warm": statistics.median(timing["seconds"][1:] or timing["seconds"])}


def create_conda_environment(directory, packages):
    """Install `packages` from conda-forge into `directory` unless it exists, and return it."""
    if not directory.exists():
        conda = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
        if conda is None:
            sys.exit("Installing the peer packages needs micromamba, mamba or conda on PATH.")
        run_command([conda, "create", "-y", "-p", directory, "-c", "conda-forge", *packages])
    return directory


def format_target(target, is_met):
    return target if is_met else f"{target}: MISSED"


def install_peers(peer_directory):
    """Install the peers, and return the paths of their Rscript and their Python."""
    r_packages = ["r-base", "r-survival", "r-flexsurv", "r-rstpm2"]
    python_packages = ["lifelines", "numpyro", "cmdstanpy", "cmdstan", "cxx-compiler", "make"]
    return (
        create_conda_environment(peer_directory / "r", r_packages) / "bin/Rscript",
        create_conda_environment(peer_directory / "python", python_packages) / "bin/python",
    )
