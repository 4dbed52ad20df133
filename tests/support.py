"""Data sets, parametrization helpers and reference-file loaders shared by the test files."""

import json
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hazardry as hz
from hazardry.model.baselines.registry import BASELINES as NAMED_BASELINES
from hazardry.model.structures import STRUCTURES as ALL_STRUCTURES

SHARED_DIRECTORY = Path(__file__).resolve().parents[2] / "shared"
MISSING_SHARED_REASON = (
    "needs the reference directory ../shared, whose data may not be redistributed"
)

BASELINES = [*NAMED_BASELINES, "spline:hazard:1", "spline:odds:1", "spline:normal:1"]
STRUCTURES = list(ALL_STRUCTURES)


def mark_slow(*values, id=None):
    """Return a parametrized case with the arguments `values`, marked as slow."""
    return pytest.param(*values, marks=pytest.mark.slow, id=id)


def mark_slow_cases(cases, *slow_cases):
    """Return `cases`, with those that are in `slow_cases` marked as slow."""
    return [mark_slow(case) if case in slow_cases else case for case in cases]


def load_benchmark(name):
    """Run `benchmarks/<name>.py` as a module and return its global namespace."""
    return runpy.run_path(Path(__file__).parents[1] / "benchmarks" / f"{name}.py")


def load_dataset(name):
    """Return the data set `name`, from the bundled data or else from `SHARED_DIRECTORY`.

    Skips the calling test if it needs that directory and the directory is absent.
    """
    stem = name.removesuffix(".csv")
    if stem in hz.datasets.NAMES:
        return hz.datasets.load(stem)
    if not SHARED_DIRECTORY.is_dir():
        pytest.skip(MISSING_SHARED_REASON)
    return pd.read_csv(SHARED_DIRECTORY / "data" / f"{stem}.csv")


def load_shared_cases(file_name, predicate):
    """Return the cases in the reference file `file_name` that satisfy `predicate`.

    Returns one skipped case if `SHARED_DIRECTORY` is absent.
    """
    if not SHARED_DIRECTORY.is_dir():
        return [pytest.param(None, marks=pytest.mark.skip(MISSING_SHARED_REASON))]
    cases = json.loads((SHARED_DIRECTORY / "reference" / file_name).read_text())
    return [pytest.param(case, id=case["id"]) for case in cases if predicate(case)]


def get_coefficient_column(fit, name="estimate"):
    """Return the column `name` of `fit.coefficients`, indexed by "block:term"."""
    table = fit.coefficients
    return table[name].set_axis(table.block + ":" + table.term)


def simulate_trial(row_count=300, seed=0):
    """Simulate a two-arm trial with unimodal, non-proportional hazards and about 30% censoring."""
    rng = np.random.default_rng(seed)
    arm, age = rng.integers(0, 2, row_count), rng.normal(size=row_count)
    cumulative_hazard = rng.exponential(size=row_count) * np.exp(0.3 * arm - 0.3 * age)
    event_times = (
        (np.expm1(0.5 * cumulative_hazard) / 0.5) ** (1 / 1.8) * np.exp(-0.4 * arm - 0.2 * age) * 3
    )
    censoring_times = rng.uniform(0.5, 11, row_count)
    return pd.DataFrame(
        {
            "time": np.minimum(event_times, censoring_times),
            "status": (event_times <= censoring_times).astype(int),
            "arm": np.array(["control", "drug"])[arm],
            "age": age,
        }
    )
