"""Each row's residuals and log-likelihood under a fitted model, for any kind of censoring.

H is the cumulative hazard from a row's entry, and h the hazard.
"""

import numpy as np
import pandas as pd
lazy from scipy.special import ndtri_exp

from hazardry.arrays import FloatArray
from hazardry.data.model_data import ModelData
from hazardry.errors import make_unknown_name_error
from hazardry.estimation.fitted_model import FittedModel
from hazardry.numerics import dual
from hazardry.numerics.dual import Dual
from hazardry.prediction.curves.parameter_values import get_point_estimate
from hazardry.prediction.curves.row_curves import RowCurves
from hazardry.runtime.rng import make_rng

_RESIDUAL_KINDS = ("martingale", "cox_snell", "deviance", "quantile")


def _evaluate_row_hazards(
    fitted_model: FittedModel, data: ModelData
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return each row's H at `time`, H at `upper` (inf if it has none), and log h at `time`."""
    outcome = data.outcome
    point = get_point_estimate(fitted_model).without_covariance
    curves = RowCurves(point, data.covariates, outcome.start, remaining=False)
    log_cumulative, log_hazard = (
        curve.value[:, 0] for curve in curves.evaluate(np.log(outcome.time)[:, None])
    )
    upper_cumulative = np.full(len(outcome.time), np.inf)
    if outcome.upper is not None:
        curve_indices = np.flatnonzero(outcome.is_interval_censored)
        log_upper, _ = curves.evaluate(np.log(outcome.upper[curve_indices, None]), curve_indices)
        upper_cumulative[curve_indices] = np.exp(log_upper.value[:, 0])
    return np.where(outcome.time > 0, np.exp(log_cumulative), 0), upper_cumulative, log_hazard


def compute_row_log_likelihoods(fitted_model: FittedModel, data: ModelData) -> FloatArray:
    """Return the unweighted log-likelihood of each row of `data`, with shape (row_count,)."""
    cumulative, upper_cumulative, log_hazard = _evaluate_row_hazards(fitted_model, data)
    log_probability = _compute_log_event_probability(upper_cumulative - cumulative)
    return np.where(data.outcome.is_exact, log_hazard, log_probability) - cumulative


def _compute_log_event_probability(increments: FloatArray) -> FloatArray:
    """Return the log probability of an event while H increases by `increments`."""
    # Most rows have an infinite increment, whose log probability is 0 without evaluation.
    log_probabilities, is_bounded = np.zeros_like(increments), increments != np.inf
    log_increments = Dual.from_constant(np.log(increments[is_bounded]))
    log_probabilities[is_bounded] = dual.log_cdf(log_increments).value
    return log_probabilities


def tabulate_residuals(
    fitted_model: FittedModel, data: ModelData, kind: str, seed: int
) -> pd.DataFrame:
    """Return a table with the residual of this `kind` for each row of `data`.

    Those of a left- or interval-censored row follow Farrington (2000). `seed` randomizes the
    quantile residuals of censored rows.
    """
    if kind not in _RESIDUAL_KINDS:
        raise make_unknown_name_error("residual", kind, _RESIDUAL_KINDS)
    outcome = data.outcome
    cumulative, upper_cumulative, _ = _evaluate_row_hazards(fitted_model, data)
    increments = upper_cumulative - cumulative
    # The mean of a unit exponential that is truncated to the censoring interval, from its start.
    truncated_means = np.where(np.isfinite(increments), 1 - increments / np.expm1(increments), 1)
    values = np.where(
        outcome.is_interval_censored, cumulative + np.nan_to_num(truncated_means), cumulative
    )
    if kind in ("martingale", "deviance"):
        values = outcome.has_event - values
    if kind == "deviance":
        # The saturated model multiplies each row's hazard by the factor that is best for that row.
        multipliers = np.log(upper_cumulative / cumulative) / increments
        saturated_log_likelihoods = np.nan_to_num(
            _compute_log_event_probability(multipliers * increments) - multipliers * cumulative
        )
        interval_terms = saturated_log_likelihoods - _compute_log_event_probability(increments)
        half_deviances = np.where(outcome.is_interval_censored, interval_terms, 0) + cumulative
        half_deviances -= np.where(outcome.is_exact, 1 + np.log(cumulative), 0)
        values = np.sign(values) * np.sqrt(2 * np.maximum(half_deviances, 0))
    if kind == "quantile":
        uniforms = make_rng(seed).random(len(increments))
        imputed_increments = -np.log1p(uniforms * np.expm1(-increments))
        values = -ndtri_exp(-cumulative - np.where(outcome.is_exact, 0, imputed_increments))
    columns = {"row": data.labels.to_flat_index(), "time": outcome.time, "event": outcome.has_event}
    return pd.DataFrame(columns | {"residual": values})
