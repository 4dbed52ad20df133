"""Measure the default model's held-out log-likelihood, and the error rates of the report.

python benchmarks/model_selection.py splits --seed 1
python benchmarks/model_selection.py trials --seed 1

Each case appends a line to the --results file, so that a run can be resumed, and several processes
with different --shard values can share it. The default rules were chosen on seed 0.
"""

import argparse
import itertools
import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from selection_data import REAL_DATA, TRUTH_KINDS, draw_true_model, read_real_data

import hazardry as hz
from hazardry.data.table import Table
from hazardry.reporting.analysis import run_analysis

# (training rows, covariates) of the simulated splits, each run under every kind of truth.
SPLIT_SIZES = [(60, 1), (60, 10), (60, 30), (150, 3), (150, 30), (400, 10), (1000, 30)]
SPLIT_SIZES += [(2000, 1), (5000, 2)]
# Further splits, for the power under general-hazard and crossing truths.
POWER_SIZES = [(2000, count) for count in (1, 2, 3) * 2 + (1, 2, 5)]
LARGEST_SIZE = (5000, 30)
TRIAL_SIZES = [(100, 1), (200, 1), (300, 2), (500, 1), (1000, 1)]
TRIAL_COUNT = 200
# The held-out log-likelihood per row by which `best` may be below the Weibull PH.
MAX_DEFICIT = 0.2


def list_splits():
    """Return each split as (source, row_count, covariate_count). Real data have two each."""
    real = [(name, 0, 0) for name in REAL_DATA] * 2
    simulated = [(kind, *size) for size in SPLIT_SIZES for kind in TRUTH_KINDS]
    power = [(kind, *size) for size in POWER_SIZES for kind in ("gh", "crossing")]
    return [*real, *simulated, *power, ("gh", *LARGEST_SIZE)]


def list_trials():
    """Return each trial in the form of `list_splits`."""
    designs = [(kind, *size) for kind in TRUTH_KINDS for size in TRIAL_SIZES]
    return list(itertools.islice(itertools.cycle(designs), TRIAL_COUNT))


def can_curves_cross(fit):
    """Return whether the model lets the effect of the arm change direction."""
    blocks = set(fit.coefficients.block)
    has_strata = fit.coefficients.term.str.contains("[arm=", regex=False).any()
    return bool(has_strata or "gamma1" in blocks or fit.structure not in ("ph", "po", "aft"))


def run_split(source, row_count, covariate_count, rng):
    """Fit on two thirds of the rows, and return the log-likelihoods of the rest."""
    if source in REAL_DATA:
        formula, data = read_real_data(source)
    else:
        true_model = draw_true_model(source, covariate_count, rng)
        formula, data = true_model.simulate_trial(row_count * 3 // 2, rng)
    training_rows = data.sample(frac=2 / 3, random_state=rng)
    test_rows = data.drop(training_rows.index)
    ranking = hz.compare(formula, training_rows)
    lowest_aic_row = ranking.table.loc[ranking.table.aic.idxmin()]
    fits = {"best": ranking.best, "weibull": hz.fit(formula, training_rows)}
    fits["lowest_aic"] = ranking.fits[lowest_aic_row.baseline, lowest_aic_row.structure]
    return {name: fit.score(test_rows).estimate[0] for name, fit in fits.items()} | {
        "test_row_count": len(test_rows),
        "model": " ".join(next(iter(ranking.fits))),
        "can_cross": can_curves_cross(ranking.best),
    }


def run_trial(source, row_count, covariate_count, rng):
    """Return whether the report's RMST interval covers the true value, and what it claims."""
    true_model = draw_true_model(source, covariate_count, rng)
    formula, data = true_model.simulate_trial(row_count, rng)
    analysis = run_analysis(formula, Table(data), {}, {}, progress=False)
    between = analysis.level_pairs[0]
    horizon = analysis.common_end_time
    interval = analysis.ranking.contrast("rmst", between=between, times=horizon).iloc[0]
    true_difference = true_model.compute_rmst_difference(data, horizon)
    return {
        "is_covered": bool(interval.lower <= true_difference <= interval.upper),
        "claims_crossing": len(analysis.survival_crossings[0]) > 0,
        "claims_misfit": analysis.goodness_of_fit.p_value < 0.05,
    }


def summarize_splits(results):
    is_real = results.source.isin(list(REAL_DATA))
    for name in ("best", "lowest_aic"):
        improvements = results[name] - results.weibull
        is_close = improvements >= -MAX_DEFICIT * results.test_row_count
        print(
            f"{name}: finite in {np.isfinite(results[name]).sum()} of {len(results)}, within "
            f"{MAX_DEFICIT} per row of the Weibull or above in {is_close.sum()}, "
            f"total improvement {improvements[is_real].sum():.0f} on real and "
            f"{improvements[~is_real].sum():.0f} on simulated data, "
            f"median {improvements.median():.1f}"
        )
        if name == "best" and not is_close.all():
            print(results[~is_close].to_string())
    power = results[results.source.isin(["gh", "crossing"]) & (results.row_count == 2000)]
    print(power.groupby("source").can_cross.agg(["sum", "size"]))


def summarize_trials(results):
    measures = ["is_covered", "claims_crossing", "claims_misfit"]
    print(results.groupby("source")[measures].mean(), results[measures].mean(), sep="\n")
    print(len(results), "trials")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("experiment", choices=["splits", "trials"])
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--results", type=Path, help="default: EXPERIMENT-SEED.jsonl")
    parser.add_argument("--shard", default="1/1", help="run only the I-th of N shards, as I/N")
    arguments = parser.parse_args()
    list_cases, run_case, summarize = {
        "splits": (list_splits, run_split, summarize_splits),
        "trials": (list_trials, run_trial, summarize_trials),
    }[arguments.experiment]
    path = arguments.results or Path(f"{arguments.experiment}-{arguments.seed}.jsonl")
    path.touch()
    completed_indices = {json.loads(line)["index"] for line in path.read_text().splitlines()}
    shard, shard_count = map(int, arguments.shard.split("/"))
    warnings.simplefilter("ignore", hz.DataWarning)
    for index, (source, row_count, covariate_count) in enumerate(list_cases()):
        if index % shard_count == shard - 1 and index not in completed_indices:
            rng = np.random.default_rng([arguments.seed, index])
            record = {"index": index, "source": source, "row_count": row_count}
            record |= run_case(source, row_count, covariate_count, rng)
            with path.open("a") as file:
                print(json.dumps(record), file=file)
    summarize(pd.DataFrame(map(json.loads, path.read_text().splitlines())))


if __name__ == "__main__":
    main()
