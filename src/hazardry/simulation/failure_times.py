"""Sampling of failure times by inversion of each row's cumulative hazard."""

import dataclasses
from collections.abc import Callable

import numpy as np
import pandas as pd

from hazardry.arrays import FloatArray, IndexArray
from hazardry.data.design import Covariates, Design
from hazardry.data.model_data import ModelData, build_bare_rows
from hazardry.data.outcome import Outcome
from hazardry.model.frailty.frailty_model import FrailtyModel
from hazardry.prediction.curves.parameter_values import ParameterValues
from hazardry.prediction.curves.paths import build_row_curves
from hazardry.prediction.quantities.quantiles import solve_log_quantiles
from hazardry.runtime.threads import get_thread_count, map_in_threads
lazy from hazardry.bayes.pointwise import PointwiseLikelihood

# Few enough rows for their covariates to stay in the processor's cache.
_CHUNK_SIZE = 16_384
# The minimum relative gap between entry and failure, which rounding could otherwise close.
_MIN_RELATIVE_DURATION = 1e-15
# The minimum absolute gap, for an entry time of 0.
_MIN_DURATION = 1e-300


def draw_failure_times(
    parameter_values: ParameterValues,
    get_covariates: Callable[[IndexArray | slice], Covariates],
    entry_times: FloatArray,
    group_indices: IndexArray | None,
    rng: np.random.Generator,
) -> FloatArray:
    """Return each row's failure time, conditional on survival to its entry time.

    `get_covariates` returns the covariates of the rows that it is passed. Rows with equal
    `group_indices` share a frailty. The time is infinite for a row that never fails.
    """
    frailty = parameter_values.layout.frailty
    # The array holds each row's cumulative hazard at failure, until its chunk is inverted in place.
    times = rng.standard_exponential(len(entry_times))
    # Marginal curves account for selection by delayed entry, but not for dependence within a group.
    if frailty and (group_indices is not None or not entry_times.any()):
        if group_indices is None:
            group_indices = np.arange(len(entry_times))
        effects = _draw_group_effects(
            parameter_values, frailty, get_covariates, entry_times, group_indices, rng
        )
        parameter_values = parameter_values.with_effects(effects)

    def invert_chunk(start: int) -> None:
        chunk = slice(start, start + _CHUNK_SIZE)
        entry = entry_times[chunk]
        covariates = dataclasses.replace(
            get_covariates(chunk), group=None if group_indices is None else group_indices[chunk]
        )
        curves = build_row_curves(parameter_values, covariates, entry, remaining=True)
        log_targets = np.log(times[chunk])
        if (failure_times := curves.invert(log_targets)) is None:
            log_durations = solve_log_quantiles(curves, log_targets[:, None]).value[:, 0]
            failure_times = entry + np.exp(log_durations)
        earliest_times = entry * (1 + _MIN_RELATIVE_DURATION) + _MIN_DURATION
        times[chunk] = np.maximum(failure_times, earliest_times)

    map_in_threads(invert_chunk, range(0, len(times), _CHUNK_SIZE), get_thread_count())
    return times


def _draw_group_effects(
    parameter_values: ParameterValues,
    frailty: FrailtyModel,
    get_covariates: Callable[[IndexArray | slice], Covariates],
    entry_times: FloatArray,
    group_indices: IndexArray,
    rng: np.random.Generator,
) -> FloatArray:
    """Return each group's log frailty and random slopes, with shape (group_count, effect_count).

    They are conditional on every member of the group surviving to its entry time.
    """
    layout, coefficients = parameter_values.layout, parameter_values.coefficients
    theta = layout.to_theta(coefficients)[layout.model.frailty_slice, 0, 0]
    effects = frailty.distribution.draw_effects(rng, theta, int(group_indices.max()) + 1)
    truncated_rows = np.flatnonzero(entry_times)
    if not (row_count := len(truncated_rows)) or frailty.distribution.is_negligible(theta):
        return effects
    # Survival to entry has the same likelihood as a row that is censored at its entry time.
    truncated_groups, codes = np.unique(group_indices[truncated_rows], return_inverse=True)
    outcome = Outcome(entry_times[truncated_rows], np.zeros(row_count, bool))
    censored_rows = dataclasses.replace(
        build_bare_rows(outcome, np.ones(row_count)),
        roles={"group": "group"},
        group=codes,
        group_labels=pd.Index(truncated_groups),
    )
    data = ModelData(
        **vars(censored_rows),
        design=Design({}, []),
        covariates=get_covariates(truncated_rows),
        covariance=np.zeros((0, 0)),
        eventless_levels=(),
    )
    pointwise = PointwiseLikelihood(layout, data, coefficients[0])
    seed = int(rng.integers(1 << 62))
    effects[truncated_groups] = np.hstack(
        [pointwise.sample_effects(coefficients, chunk, seed) for chunk in pointwise.chunks]
    )[0]
    return effects
