"""Checks whether follow-up is long enough to identify a cure fraction."""

import numpy as np

from hazardry.arrays import FloatArray
from hazardry.data.model_data import ModelData
from hazardry.likelihood.blocks import split_by_stratum
from hazardry.likelihood.curves import evaluate_log_curves
from hazardry.model.cure import LOG_TIME_INFINITY
from hazardry.model.layout import ParameterLayout

# If more of the predicted events than this fall after follow-up, the cure fraction is extrapolated.
_MAX_UNOBSERVED_EVENT_FRACTION = 0.1
# A smaller cure fraction than this counts as 0.
_MIN_CURE_FRACTION = 1e-4
# The predictions are averaged over this many rows, so that the cost is independent of the data.
_SAMPLE_SIZE = 2000


def has_plateau(layout: ParameterLayout, coefficients: FloatArray, data: ModelData) -> bool | None:
    """Return whether the mean survival curve nearly reaches a positive limit within follow-up.

    Return None if the model has no cure fraction.
    """
    if not layout.model.cure:
        return None
    # A systematic sample in proportion to the weights, so that a count equals a repeated row.
    cumulative_weights = data.weights.cumsum()
    positions = (np.arange(_SAMPLE_SIZE) + 0.5) / _SAMPLE_SIZE * cumulative_weights[-1]
    indices, counts = np.unique(np.searchsorted(cumulative_weights, positions), return_counts=True)
    covariates = data.covariates.take(indices)
    strata = np.zeros(len(indices), np.intp) if covariates.stratum is None else covariates.stratum
    log_times = np.array([np.log(data.time_range[1]), 2 * LOG_TIME_INFINITY])
    event_probabilities = np.empty((len(indices), 2))
    for stratum, rows in split_by_stratum(strata, len(strata)):
        log_cumulative = evaluate_log_curves(
            layout,
            coefficients[None],
            covariates.design_matrix.take(rows),
            log_times,
            stratum=stratum,
        )[0, 0]
        event_probabilities[rows] = -np.expm1(-np.exp(log_cumulative))
    within_follow_up, lifetime = np.average(event_probabilities, axis=0, weights=counts)
    return bool(
        within_follow_up > (1 - _MAX_UNOBSERVED_EVENT_FRACTION) * lifetime
        and lifetime < 1 - _MIN_CURE_FRACTION
    )
