"""The seeded cases of the convergence benchmark, and the reference searches that check each fit."""

import dataclasses
import time
import traceback

import numpy as np
import pandas as pd

import hazardry as hz
from hazardry.estimation.covariance import decompose_curvature
from hazardry.estimation.mle import maximize_likelihood
from hazardry.model.baselines.registry import BASELINES
from hazardry.model.structures import STRUCTURES
from hazardry.optimize.trust_region import maximize_trust_region

BASELINE_NAMES = [*BASELINES, "spline:hazard:2", "spline:odds:1", "spline:normal:1"]
FORMULA = "Surv(time, status) ~ ."
ROW_COUNT_PROBABILITIES = {30: 0.2, 60: 0.22, 120: 0.22, 300: 0.2, 1000: 0.12, 5000: 0.04}
# Cases from this index on are subsets of real data. It is a multiple of the number of models.
FIRST_REAL_INDEX = 10_000 * len(BASELINE_NAMES) * len(STRUCTURES)
# The name, time column, event condition and covariates. They include factors, calendar years and
# skewed laboratory values.
REAL_DATA_SETS = [
    ("colon", "time", "status == 1", ["rx", "age", "nodes", "differ", "extent", "sex"]),
    ("kidney", "time", "status == 1", ["age", "sex", "disease"]),
    ("lung", "time", "status == 2", ["age", "sex", "ph.ecog", "ph.karno", "meal.cal", "wt.loss"]),
    ("mgus2", "futime", "death == 1", ["age", "sex", "dxyr", "hgb", "creat", "mspike"]),
    ("rats", "time", "status == 1", ["rx", "sex"]),
]
CODED_FACTORS = {"differ", "extent", "ph.ecog"}
REAL_ROW_COUNTS = (60, 120, 280, 600)
# The pilot fit only supplies plausible parameter values, so it uses at most this many rows.
PILOT_ROW_COUNT = 150
# The budget of the reference search. A larger one finds more maxima and takes longer.
REFERENCE_START_COUNT = 60
REFERENCE_MAX_ITERATIONS = 150
REFERENCE_TOLERANCE = 1e-9
# The largest squared Newton decrement at which a converged fit counts as being at a maximum.
MAX_NEWTON_DECREMENT = 1e-5


def simulate_general_hazard_times(rng, covariates):
    """Return failure times from a GLL general hazard model, which most fitted models misspecify.

    With probability 0.2 the times are a mixture in which 30% of the rows fail 20 times sooner.
    """
    row_count, covariate_count = covariates.shape
    time_predictor = covariates @ rng.normal(0, 0.5, covariate_count)
    hazard_predictor = covariates @ rng.normal(0, 0.5, covariate_count)
    cumulative_hazard = rng.exponential(size=row_count) * np.exp(time_predictor - hazard_predictor)
    shape = rng.choice([0.6, 1.1, 1.6, 3])
    rho = rng.choice([1e-9, 0.3, 1, 3])
    baseline_times = (np.expm1(np.minimum(rho * cumulative_hazard, 40)) / rho) ** (1 / shape)
    failure = baseline_times * np.exp(-time_predictor)
    is_early = (rng.random() < 0.2) & (rng.random(row_count) < 0.3)
    return np.where(is_early, failure * 0.05, failure)


def simulate_model_times(rng, data, model):
    """Return failure times from `model` itself, with parameters from a pilot fit to `data`.

    If the pilot fit fails or does not converge, return `data.time` unchanged.
    """
    pilot_data = data[:PILOT_ROW_COUNT]
    try:
        fit = hz.fit(FORMULA, pilot_data.assign(status=1), **model)
    except hz.DataError, hz.FitError:
        return data.time.to_numpy()
    if fit.status != "converged":
        return data.time.to_numpy()
    simulated = fit.simulate(
        data=data.drop(columns="time"),
        end=1e4 * pilot_data.time.max(),
        seed=int(rng.integers(1 << 30)),
    )
    return simulated.time.to_numpy().clip(min=1e-9 * pilot_data.time.min())


def draw_real_subset(rng):
    """Return random rows of a bundled data set, with up to four of its covariates as recorded."""
    name, time_column, event, covariates = REAL_DATA_SETS[rng.integers(len(REAL_DATA_SETS))]
    source = hz.datasets.load(name)

    source = source[source[time_column] > 0].assign(status=lambda table: 1 * table.eval(event))
    columns = list(rng.permutation(covariates)[: rng.integers(1, 5)])
    data = source[[*columns, time_column, "status"]].dropna().rename(columns={time_column: "time"})
    data = data.astype(dict.fromkeys(CODED_FACTORS & set(columns), str))
    return data.sample(min(rng.choice(REAL_ROW_COUNTS), len(data)), random_state=rng)


def generate_case(seed, index, row_count=None):
    """Return the data of case `index`, its keywords for `hz.fit`, and its random generator."""
    rng = np.random.default_rng([seed, index])
    model = {
        "baseline": BASELINE_NAMES[index % len(BASELINE_NAMES)],
        "structure": list(STRUCTURES)[index // len(BASELINE_NAMES) % len(STRUCTURES)],
        "reference": "zero",
    }
    if index >= FIRST_REAL_INDEX:
        return draw_real_subset(rng), model, rng
    row_count = row_count or rng.choice(
        list(ROW_COUNT_PROBABILITIES), p=list(ROW_COUNT_PROBABILITIES.values())
    )
    covariates = np.column_stack([rng.permutation(row_count) % 2, rng.normal(size=(row_count, 2))])
    covariates = covariates[:, : rng.integers(1, 4)]
    failure = simulate_general_hazard_times(rng, covariates)
    # Some cases have uncentered covariates, like an age in years.
    covariates[:, 1:] = covariates[:, 1:] * 10 + rng.choice([0, 0, 50])
    time_scale = 10.0 ** rng.choice([0, 0, rng.uniform(-6, 6), rng.uniform(-6, 6)])
    data = pd.DataFrame(covariates).add_prefix("x")
    data = data.assign(time=failure * time_scale / np.median(failure))
    failure = simulate_model_times(rng, data, model) if rng.random() < 0.4 else data.time.to_numpy()
    censored_fraction = rng.choice([0, 0.2, 0.4, 0.7, 0.9])
    follow_up = rng.uniform(0.5, 2, row_count)
    censoring = follow_up * np.quantile(failure / follow_up, 1 - censored_fraction) * (1 + 1e-9)
    times = np.minimum(failure, censoring)
    if rng.random() < 0.25:
        # Rounding up to a grid creates ties.
        resolution = np.median(times) / 12
        times = np.ceil(times / resolution) * resolution
    return data.assign(time=times, status=1 * (failure <= censoring)), model, rng


def search_random_starts(objective, rng):
    """Return the highest regular maximum reached from random starts, or None if there is none.

    A regular maximum is converged, monotone and non-degenerate, and has no flat direction.
    """

    initial_values = objective.starts.initial_points
    starts = initial_values[rng.integers(len(initial_values), size=REFERENCE_START_COUNT)]
    noise = rng.normal(size=starts.shape) * rng.choice([0.3, 1, 2], (REFERENCE_START_COUNT, 1))
    optima = maximize_trust_region(
        objective,
        starts + noise,
        tolerance=REFERENCE_TOLERANCE,
        max_iterations=REFERENCE_MAX_ITERATIONS,
    )
    constraints = objective.layout.model.build_monotonicity_matrix()
    for optimum in sorted(optima, key=lambda optimum: -optimum.value):
        theta = objective.layout.to_theta(optimum.x[None] @ objective.preconditioner.matrix)[
            :, 0, 0
        ]
        is_monotone = constraints is None or (constraints @ theta > 0).all()
        is_valid = (
            optimum.converged and is_monotone and objective.degeneracy.compute_score(optimum.x) < 0
        )
        if is_valid and not len(decompose_curvature(objective, optimum).flat_errors):
            return float(optimum.value)
    return None


def search_without_subsampling(fitted):
    """Return the maximum of the default search on all rows of `fitted`, or None if unbounded."""
    result = maximize_likelihood(
        dataclasses.replace(fitted.build_problem(), subsample=None), fitted.require_training_data()
    )
    return None if result.status == "unbounded" else result.log_likelihood


def find_violations(fit, objective):
    """Return a message for each invariant that `fit` violates."""
    violations = []
    coefficients = fit.coefficients[["estimate", "std_error"]]
    survival = fit.predict("survival", times=fit._training.time_range, average=True)
    if fit.status == "converged":
        evaluation = objective(fit._model.build_starts(objective)[0][None])
        _, gradient, hessian = (batch[0] for batch in evaluation)
        is_concave = np.isfinite(hessian).all() and np.linalg.eigvalsh(-hessian).min() > 0
        if not (
            is_concave and gradient @ np.linalg.solve(-hessian, gradient) < MAX_NEWTON_DECREMENT
        ):
            violations.append("status is 'converged' but the estimate is not a local maximum")
    has_overflow_note = any("too large or small" in note for note in fit.notes)
    is_explained = (fit.status != "converged" or has_overflow_note) and fit.notes
    if coefficients.isna().any(axis=None) and not is_explained:
        violations.append("a coefficient or standard error is NaN and no note explains it")
    if survival[["estimate", "lower", "upper"]].isna().any(axis=None) and fit.status != "unbounded":
        violations.append("the survival curve or its interval contains NaN")
    return violations


def run_case(seed, index, row_count=None):
    """Fit case `index` and return its record.

    In the record, "ours" is the fit's log-likelihood, "best" is the highest regular maximum known,
    and "faults" lists the violated invariants. The reference search uses random starts, or all
    rows without subsampling if `row_count` is set.
    """
    record = {"index": index}
    try:
        data, model, rng = generate_case(seed, index, row_count)
        record |= model | {"rows": len(data), "events": int(data.status.sum())}
        start = time.perf_counter()
        try:
            fit = hz.fit(FORMULA, data, **model)
        except (hz.FitError, hz.DataError) as error:
            return record | {"status": type(error).__name__, "message": str(error)}
        record |= {
            "seconds": time.perf_counter() - start,
            "status": fit.status,
            "ours": fit.log_likelihood,
        }
        with np.errstate(all="ignore"):
            objective = fit._model.build_problem().objective
            maxima = [fit.log_likelihood] if fit.status == "converged" else []
            if row_count:
                reference_value = search_without_subsampling(fit._model)
            else:
                reference_value = search_random_starts(objective, rng)
            if reference_value:
                maxima.append(reference_value)
            best_value = max(maxima, default=None)
            return record | {"best": best_value, "faults": find_violations(fit, objective)}
    except Exception:
        return record | {"status": "crash", "message": traceback.format_exc()}
