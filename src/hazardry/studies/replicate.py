"""One replicate of a study: a simulated data set, and a record of each model's fit to it."""

import dataclasses
import hashlib
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hazardry.arrays import FloatArray
from hazardry.comparison.criteria import compute_model_criteria
from hazardry.data.model_data import ModelData
from hazardry.errors import DataError, FitError
from hazardry.estimation.fitted_model import FittedModel
from hazardry.estimation.fitting import ModelDataCache, estimate_model
from hazardry.estimation.spec import ModelSpec
from hazardry.likelihood.curves import evaluate_log_curves
from hazardry.model.layout import ParameterLayout
from hazardry.studies.design import Scenario, StudyAnalysis, StudyDesign
from hazardry.studies.performance import PARAMETER_COLUMNS
from hazardry.summaries.coefficients import ReportedCoefficients, to_natural_scale
from hazardry.summaries.profile_table import compute_coefficient_limits
lazy from hazardry.bayes.request import SamplingRequest
lazy from hazardry.prediction.intervals.credible import build_credible_method
lazy from hazardry.summaries.posterior_tables import build_posterior_table
lazy from hazardry.summaries.sampled_model import sample_model

# The fields of a parameter's record that come from the fit: estimate, interval and diagnostics.
_STATISTIC_COLUMNS = PARAMETER_COLUMNS[3:]
# The confidence level of the intervals whose coverage a study measures.
_INTERVAL_LEVEL = 0.95
# A posterior is thinned to about this many draws to compute its median baseline hazard.
_HAZARD_DRAW_COUNT = 200
# The significant digits of each recorded hazard, which limit the size of the results file.
_HAZARD_DIGITS = 5


class ReplicateTask(NamedTuple):
    """Identifies a replicate. It equals the key of the replicate's record in the results."""

    scenario_name: str
    row_count: int
    replicate: int


class _FitStatistics(NamedTuple):
    """What a study records of one fit, whichever method estimated it."""

    model: FittedModel
    coefficients: ReportedCoefficients
    status: str
    criteria: dict[str, float]
    # One row for each of `_STATISTIC_COLUMNS`, with shape `(statistic_count, parameter_count)`.
    parameter_statistics: FloatArray
    # The estimate or some posterior draws, with shape `(point_count, coefficient_count)`.
    points: FloatArray


def simulate_replicate(
    design: StudyDesign, task: ReplicateTask
) -> tuple[pd.DataFrame, np.random.Generator]:
    """Return the simulated data set of `task`, and its random generator after the simulation.

    The random stream depends only on the study's seed and `task`, and not on the other tasks.
    """
    scenario_hash = int.from_bytes(hashlib.sha256(task.scenario_name.encode()).digest()[:8])
    rng = np.random.default_rng([design.seed, scenario_hash, task.row_count, task.replicate])
    scenario = design.scenarios[task.scenario_name]
    data = scenario.truth.simulator.draw(task.row_count, scenario.follow_up, rng)
    if scenario.relabeled_fraction:
        relabeled_count = round(scenario.relabeled_fraction * task.row_count)
        data["status"] *= rng.permutation(task.row_count) >= relabeled_count
    return data, rng


def run_replicate(design: StudyDesign, task: ReplicateTask) -> dict[str, Any]:
    """Simulate the data set of `task`, fit every model, and return the record for the results."""
    data, rng = simulate_replicate(design, task)
    scenario = design.scenarios[task.scenario_name]
    sampler_seed = int(rng.integers(1 << 62))
    cache = ModelDataCache(data)
    fits = {}
    for name, analysis in scenario.analyses.items():
        try:
            model_data = cache.get_data(analysis.formula, analysis.spec)
            fits[name] = _run_analysis(scenario, analysis, model_data, sampler_seed)
        except (DataError, FitError) as error:
            fits[name] = {"status": "failed", "note": str(error)}
    has_event = data["status"].to_numpy() if "status" in data else np.isfinite(data["upper"])
    return {
        "scenario": task.scenario_name,
        "n": task.row_count,
        "replicate": task.replicate,
        "censored": 1 - float(has_event.mean()),
        "fits": fits,
    }


def compute_true_hazards(design: StudyDesign) -> dict[str, dict[str, list[float]]]:
    """Return each scenario's "time" grid, and its true baseline hazard there as "truth"."""
    hazards = {}
    for name, scenario in design.scenarios.items():
        estimate, times = scenario.truth.model.estimate, scenario.hazard_times
        values = _compute_baseline_hazards(estimate.layout, estimate.coefficients[None], times)[0]
        hazards[name] = {"time": times.tolist(), "truth": values.tolist()}
    return hazards


def _run_analysis(
    scenario: Scenario, analysis: StudyAnalysis, data: ModelData, sampler_seed: int
) -> dict[str, Any]:
    """Fit or sample the model of `analysis`, and return its record."""
    if analysis.request:
        request = dataclasses.replace(analysis.request, seed=sampler_seed)
        fit = _summarize_posterior(analysis.spec, data, request)
    else:
        fit = _summarize_mle(analysis.spec, data)
    layout = fit.model.estimate.layout
    hazards = _compute_baseline_hazards(layout, fit.points, scenario.hazard_times)
    parameters = []
    statistics_by_row = fit.parameter_statistics.T.tolist()
    for row, statistics in zip(fit.coefficients.rows, statistics_by_row, strict=True):
        if not row.is_fixed:
            true_value = scenario.truth.compute_estimand(fit.model, row.block, row.term)
            parameters.append([row.block, row.term, true_value, *statistics])
    return {
        "status": fit.status,
        "criteria": fit.criteria,
        "parameters": parameters,
        "hazard": [float(f"{value:.{_HAZARD_DIGITS}g}") for value in np.median(hazards, axis=0)],
    }


def _summarize_mle(spec: ModelSpec, data: ModelData) -> _FitStatistics:
    """Fit `spec` by maximum likelihood. The sampler's diagnostics are recorded as NaN."""
    fitted_model = estimate_model(spec, data).model
    estimate = fitted_model.estimate
    coefficients = ReportedCoefficients(estimate, data.design, data.eventless_levels)
    limits = compute_coefficient_limits(fitted_model, coefficients, _INTERVAL_LEVEL)
    unconstrained_values = np.vstack([coefficients.values, limits])
    values, *bounds = to_natural_scale(coefficients.rows, unconstrained_values.T).T
    missing_diagnostics = np.full((2, len(values)), np.nan)
    return _FitStatistics(
        fitted_model,
        coefficients,
        estimate.status,
        {"log_likelihood": estimate.log_likelihood} | compute_model_criteria(fitted_model),
        np.array([values, *np.sort(bounds, axis=0), *missing_diagnostics]),
        estimate.coefficients[None],
    )


def _summarize_posterior(
    spec: ModelSpec, data: ModelData, request: SamplingRequest
) -> _FitStatistics:
    """Sample `spec`, and summarize it by posterior means and equal-tailed intervals."""
    estimation, density = request.prepare_model(spec, data)
    sampled = sample_model(request, estimation, density, False)
    draws = sampled.draws
    interval_method = build_credible_method(sampled.model, draws, {"level": _INTERVAL_LEVEL})
    table = build_posterior_table(sampled.coefficients, draws, interval_method)
    criteria = sampled.compute_criteria().criteria
    return _FitStatistics(
        sampled.model,
        sampled.coefficients,
        sampled.status,
        {name: criteria[name] for name in ("looic", "waic", "dic")},
        table[list(_STATISTIC_COLUMNS)].to_numpy().T,
        draws.pooled[:: max(len(draws.pooled) // _HAZARD_DRAW_COUNT, 1)],
    )


def _compute_baseline_hazards(
    layout: ParameterLayout, points: FloatArray, times: FloatArray
) -> FloatArray:
    """Return the hazard at the reference profile, in the first stratum and with a frailty of 1.

    `points` are coefficient vectors, and the result has shape `(point_count, time_count)`.
    """
    profile = np.append(1, layout.reference - layout.means)[:, None]
    log_hazards = evaluate_log_curves(layout, points, profile, np.log(times), conditional=True)[1]
    return np.asarray(np.exp(log_hazards[:, 0]))
