"""Tests and residuals for the proportional hazards assumption of a Cox model."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from hazardry.arrays import FloatArray
from hazardry.data.model_data import ModelData
from hazardry.data.outcome import Outcome
from hazardry.data.risk_sets import RiskSets
from hazardry.errors import DataError, make_unknown_name_error
from hazardry.nonparametric.cox import CoxEstimate
from hazardry.numerics.chi_square import compute_chi_square_p_value

_TIME_TRANSFORMS = ("km", "identity", "log", "rank")


def _build_time_transform(name: str, data: ModelData) -> Callable[[FloatArray], FloatArray]:
    """Return the function of time, called `name`, against which effects are tested for a trend."""
    if name not in _TIME_TRANSFORMS:
        raise make_unknown_name_error("transform", name, _TIME_TRANSFORMS)
    outcome = data.outcome
    if name == "rank":
        # Censored times are ranked too, and tied times get their mean rank.
        risk_sets = RiskSets(Outcome(outcome.time, np.ones_like(outcome.is_exact)), data.counts)
        ranks = np.cumsum(risk_sets.events) - (risk_sets.events - 1) / 2
        return lambda times: ranks[risk_sets.count_event_times(times, strictly=True)]
    if name == "km":
        risk_sets = RiskSets(outcome, data.weights)
        return lambda times: (
            1 - risk_sets.survival[risk_sets.count_event_times(times, strictly=True)]
        )
    if name == "log" and not outcome.time[outcome.is_exact].all():
        raise DataError('An event at time 0 has no logarithm. Use transform="km".')
    return np.log if name == "log" else np.asarray


def compute_proportionality_tests(
    estimate: CoxEstimate, data: ModelData, transform: str
) -> pd.DataFrame:
    """Return score tests of an interaction with transformed time, for each term and globally."""
    if estimate.is_diverging.any():
        raise DataError(
            "The Schoenfeld test needs finite estimates. Merge or remove the levels that the notes "
            "name."
        )
    transform_time = _build_time_transform(transform, data)
    transformed_times = transform_time(data.outcome.time[data.outcome.is_exact])
    if not np.ptp(transformed_times):
        raise DataError("The Schoenfeld test needs events at more than one time.")
    likelihood = estimate.partial_likelihood
    assert likelihood
    centered_times = transform_time(likelihood.risk_sets.times) - transformed_times.mean()
    time_weights = centered_times / transformed_times.std()
    score, cross_information = likelihood.compute_derivatives(time_weights)
    _, interaction_information = likelihood.compute_derivatives(time_weights**2)
    # The score's covariance is adjusted for the estimation of the main effects.
    projection = cross_information @ estimate.inverse_information
    covariance = interaction_information - projection @ cross_information
    if data.sampling_weights is not None:
        residuals = data.sum_by_independent_unit(
            likelihood.compute_score_residuals(time_weights)
            - projection @ likelihood.compute_score_residuals()
        )
        covariance = residuals @ residuals.T
    tests = [
        (term.name, [data.design.names.index(column) for column in term.columns])
        for term in data.design.terms
        if not term.is_offset
    ]
    tests.append(("GLOBAL", [index for _, indices in tests for index in indices]))
    records = []
    for name, indices in tests:
        scales = np.sqrt(np.diag(interaction_information)[indices])
        scaled_covariance = covariance[np.ix_(indices, indices)] / np.outer(scales, scales)
        scaled_score = score[indices] / scales
        statistic = float(scaled_score @ np.linalg.pinv(scaled_covariance) @ scaled_score)
        p_value = compute_chi_square_p_value(statistic, len(indices))
        records.append((name, statistic, len(indices), p_value))
    return pd.DataFrame(records, columns=["term", "statistic", "df", "p_value"])


def compute_scaled_residuals(
    estimate: CoxEstimate, data: ModelData, transform: str
) -> pd.DataFrame:
    """Return the scaled Schoenfeld residual of each event in each design column.

    The estimate is added, so that a residual's expectation is the effect at its event time.
    """
    transform_time = _build_time_transform(transform, data)
    assert estimate.partial_likelihood
    event_indices = np.flatnonzero(data.outcome.is_exact)
    times, weights = data.outcome.time[event_indices], data.weights[event_indices]
    residuals = estimate.partial_likelihood.compute_schoenfeld_residuals()
    scaled_residuals = weights.sum() * estimate.inverse_information @ residuals
    events = pd.DataFrame(
        {
            "row": data.labels.to_flat_index()[event_indices],
            "time": times,
            "transformed": transform_time(times),
            "weight": weights,
        }
    )
    names, order = data.design.names, np.argsort(times, kind="stable")
    table = events.iloc[np.tile(order, len(names))].assign(
        term=np.repeat(names, len(event_indices)),
        residual=(scaled_residuals + estimate.coefficients[:, None])[:, order].ravel(),
    )
    return table[~table.term.isin(data.design.offset_columns)].reset_index(drop=True)
