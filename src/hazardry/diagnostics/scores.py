"""Measures of predictive accuracy: log-likelihood, concordance, Brier score and calibration."""

import math
from collections.abc import Iterator
from numbers import Integral

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from hazardry.arrays import FloatArray
from hazardry.data.model_data import ModelData
from hazardry.data.risk_sets import (
    RiskSets,
    build_censoring_risk_sets,
    iter_group_indices,
    require_exact_times,
    round_ties,
)
from hazardry.diagnostics.concordance import compute_concordance
from hazardry.diagnostics.residuals import compute_row_log_likelihoods
from hazardry.errors import DataError
from hazardry.estimation.fitted_model import FittedModel
from hazardry.nonparametric.product_limit import ProductLimitEstimator
from hazardry.numerics.critical_values import compute_critical_value
from hazardry.numerics.weighted_quantiles import compute_weighted_quantiles
from hazardry.prediction.curves.parameter_values import get_point_estimate
from hazardry.prediction.data_builder import build_prediction_data
from hazardry.prediction.request import build_request, compute_point_estimates, validate_grid
from hazardry.prediction.row_options import RowOptions

# The upper limit on `groups`. Each group costs a Kaplan-Meier estimate at each time.
_MAX_CALIBRATION_GROUPS = 1000


def _predict_rows(
    fitted_model: FittedModel,
    data: ModelData,
    quantity_name: str,
    times: ArrayLike,
    given: float = 0,
) -> FloatArray:
    """Return point estimates for the rows of `data`, with shape (row_count, time_count)."""
    prediction_data = build_prediction_data(data.design, data.table, RowOptions(given=given))
    request = build_request(quantity_name, [prediction_data], times=times)
    return compute_point_estimates(request, get_point_estimate(fitted_model))


def compute_risk_scores(fitted_model: FittedModel, data: ModelData) -> FloatArray:
    """Return a score for each row of `data` that is higher for a shorter predicted survival.

    If the model's survival curves cannot cross, the linear predictor orders them. Otherwise no
    single number does, and the score is minus the restricted mean over follow-up.
    """
    estimate, covariates = fitted_model.estimate, data.covariates
    layout = estimate.layout
    has_ordered_curves = layout.structure.name in ("ph", "po", "aft") and not (
        layout.ancillary_blocks or layout.random_slopes
    )
    if not has_ordered_curves or layout.stratum_count > 1 or covariates.population_hazard:
        return -_predict_rows(fitted_model, data, "rmst", estimate.follow_up.last_time)[:, 0]
    expanded_coefficients = estimate.coefficients[None] @ layout.expansion.matrix
    linear_predictors = layout.expansion.compute_channels(
        expanded_coefficients, covariates.design_matrix
    )
    # Adding 1 moves the scores away from 0, so that rows which differ only by rounding still tie.
    return np.asarray(1 + linear_predictors[1:3, 0].sum(axis=0))


def tabulate_scores(
    fitted_model: FittedModel, data: ModelData, times: ArrayLike | None, level: float
) -> pd.DataFrame:
    """Return the log-likelihood and concordance on `data`, and the Brier score at any `times`.

    The intervals reflect the sampling of the rows of `data`, with the fitted model held fixed.
    """
    critical_value, weights = compute_critical_value(level), data.weights

    def estimate_mean(values: FloatArray) -> tuple[float, float]:
        """Return the weighted mean of the rows' `values`, and its standard error."""
        mean = weights @ values / weights.sum()
        influences = weights * (values - mean) / weights.sum()
        return float(mean), float(np.linalg.norm(data.sum_by_independent_unit(influences[None])))

    def summarize_proportion(estimate: float, standard_error: float) -> FloatArray:
        """Return `estimate` and its two Wald limits, which are symmetric on the logit scale."""
        logit_error = np.nan_to_num(np.divide(standard_error, estimate * (1 - estimate)))
        odds_ratios = np.exp(np.array([0, critical_value, -critical_value]) * logit_error)
        return np.asarray(estimate / (estimate + (1 - estimate) * odds_ratios))

    mean, standard_error = estimate_mean(compute_row_log_likelihoods(fitted_model, data))
    z_scores = np.array([0, -critical_value, critical_value])
    records = [("log_likelihood", math.nan, *weights.sum() * (mean + standard_error * z_scores))]
    if not data.outcome.is_interval_censored.any():
        summary = summarize_proportion(
            *compute_concordance(data, compute_risk_scores(fitted_model, data))
        )
        records.append(("concordance", math.nan, *summary))
    if times is not None:
        times = validate_grid("score", "times", times)
        for time, losses in _iter_brier_losses(fitted_model, data, times):
            records.append(("brier", time, *summarize_proportion(*estimate_mean(losses))))
    return pd.DataFrame(records, columns=["measure", "time", "estimate", "lower", "upper"])


def _iter_brier_losses(
    fitted_model: FittedModel, data: ModelData, times: FloatArray
) -> Iterator[tuple[float, FloatArray]]:
    """Yield each of `times` with the rows' terms of Graf's Brier score.

    A row whose status at that time is observed has its squared error divided by the probability
    of remaining uncensored. Any other row contributes 0.
    """
    outcome = data.outcome
    require_exact_times(outcome, "The Brier score")
    if outcome.start.any():
        raise DataError("The Brier score needs follow-up from time 0. Omit `times`.")
    censoring = build_censoring_risk_sets(outcome, data.weights)
    censoring_indices = censoring.count_event_times(outcome.time, strictly=True)
    event_weights = outcome.is_exact / censoring.survival[censoring_indices]
    predictions = _predict_rows(fitted_model, data, "survival", times)
    for time, survival in zip(times, predictions.T, strict=True):
        uncensored_probability = censoring.survival[censoring.count_event_times(np.array(time))]
        is_alive = round_ties(outcome.time) > round_ties(np.array(time))
        losses = np.where(
            is_alive, (1 - survival) ** 2 / uncensored_probability, survival**2 * event_weights
        )
        yield time, losses if uncensored_probability else losses * np.nan


def tabulate_calibration(
    fitted_model: FittedModel, data: ModelData, times: ArrayLike, group_count: int, level: float
) -> pd.DataFrame:
    """Return the mean predicted survival and the Kaplan-Meier estimate, by group and time.

    At each of `times`, the rows are split into `group_count` quantile groups of the prediction.
    """
    require_exact_times(data.outcome, "Calibration")
    if not isinstance(group_count, Integral) or not 1 <= group_count <= _MAX_CALIBRATION_GROUPS:
        raise DataError(
            f"`groups` must be an integer from 1 to {_MAX_CALIBRATION_GROUPS:,}, "
            f"not {group_count!r}."
        )
    times = validate_grid("calibration", "times", times)
    # The Kaplan-Meier estimate is conditional on survival to the first entry.
    predictions = _predict_rows(fitted_model, data, "survival", times, given=data.entry_range[0])
    probabilities = np.linspace(0, 1, group_count + 1)[1:-1]
    records = []
    for time, survival in zip(times, predictions.T, strict=True):
        survival = round_ties(survival)
        edges = compute_weighted_quantiles(survival, data.counts, probabilities)
        codes = np.unique(np.searchsorted(edges, survival), return_inverse=True)[1]
        for group, row_indices in enumerate(iter_group_indices(codes, len(codes)), start=1):
            # Sampling weights are scaled to the group's size, which gives an approximate interval.
            group_size, weights = data.counts[row_indices].sum(), data.weights[row_indices]
            outcome = data.outcome.take(row_indices)
            risk_sets = RiskSets(outcome, weights * group_size / weights.sum())
            estimates = ProductLimitEstimator(risk_sets, compute_critical_value(level)).evaluate(
                np.array([time])
            )
            observed = (estimates[name][0] for name in ("survival", "lower", "upper"))
            predicted = np.average(survival[row_indices], weights=weights)
            records.append((time, group, group_size, predicted, *observed))
    return pd.DataFrame(
        records, columns=["time", "group", "n", "predicted", "observed", "lower", "upper"]
    )
