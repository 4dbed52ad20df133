"""The time intervals in which a hazard's first and second derivatives keep their signs."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from hazardry.arrays import FloatArray, IndexArray
from hazardry.numerics.dual import Dual
from hazardry.prediction.curves.parameter_values import ParameterValues
from hazardry.prediction.curves.row_curves import Curves
from hazardry.prediction.intervals.base import IntervalMethod
from hazardry.prediction.prediction_data import PredictionChunk, PredictionData
from hazardry.prediction.quantities.registry import differentiate_hazard
from hazardry.prediction.roots.root_finding import (
    AVERAGE_CHUNK_SIZE,
    ROW_CHUNK_SIZE,
    CurveFunction,
    Roots,
    build_log_grid,
    find_roots,
)
from hazardry.prediction.roots.scanning import scan_sign_changes

# By the sign of the first derivative.
_DIRECTION_LABELS = {1: "rising", -1: "falling", 0: "constant"}
# By the sign of the product of the first and second derivatives.
_PACE_LABELS = {1: "speeding up", -1: "slowing down", 0: "steady"}
# By the order of the derivative that is maximized.
_PEAK_NAMES = ("hazard", "velocity")
_COLUMNS = [
    *("start", "end", "end_lower", "end_upper", "direction", "pace"),
    *(f"peak_{name}{suffix}" for name in _PEAK_NAMES for suffix in ("", "_lower", "_upper")),
    "note",
]
# A safe upper bound on the rounding error of `differentiate_hazard`, by order of derivative.
_ZERO_TOLERANCES = {1: 1e-8, 2: 1e-5}
# The default search starts this many scales of log time before the center of the data, or at the
# first observed time if that is earlier.
_START_SCALE_COUNT = 8


def find_phases(
    prediction_data: PredictionData, within: ArrayLike | None, interval_method: IntervalMethod
) -> pd.DataFrame:
    """Return a row for each phase of each curve, in the time range `within`.

    Each row also has the times at which its curve's hazard and hazard velocity are largest.
    """
    point = interval_method.point.without_covariance
    follow_up = point.follow_up
    early_time = np.exp(follow_up.center - _START_SCALE_COUNT * follow_up.scale)
    log_times = build_log_grid(within, min(follow_up.first_time, early_time), follow_up.last_time)
    start = 0.0 if within is None else float(np.asarray(within)[0])
    end = follow_up.last_time if within is None else float(np.asarray(within)[1])
    record_labels: list[int] = []
    records: list[list[Any]] = []
    for label_indices, row_indices in prediction_data.iter_chunks(ROW_CHUNK_SIZE):
        chunk = prediction_data.build_chunk(label_indices, row_indices)
        curves = chunk.build_curves(point, AVERAGE_CHUNK_SIZE)
        derivatives = scan_sign_changes(partial(_evaluate_derivatives, point), [chunk], log_times)
        derivative_roots = [
            find_roots(
                partial(_build_derivative_function, chunk, order),
                log_times,
                derivatives[order - 1],
                interval_method,
                _ZERO_TOLERANCES[order] / min(follow_up.scale, 1) ** order,
            )
            for order in (1, 2)
        ]
        for curve_index, label_index in enumerate(label_indices):
            (hazard_times, hazard_note), (velocity_times, velocity_note) = (
                _find_maximum(curves, curve_index, roots, order, log_times, start)
                for order, roots in enumerate(derivative_roots)
            )
            note = " ".join(filter(None, (hazard_note, velocity_note)))
            for phase in _iter_phases(derivative_roots, curve_index, start, end):
                record_labels.append(label_index)
                records.append([*phase, *hazard_times, *velocity_times, note])
    labels = prediction_data.labels.iloc[record_labels].reset_index(drop=True)
    return pd.concat([labels, pd.DataFrame(records, columns=_COLUMNS)], axis=1)


def _build_derivative_function(
    chunk: PredictionChunk, order: int, parameter_values: ParameterValues
) -> CurveFunction:
    """Return a function with the sign of the hazard's derivative of this `order`."""
    curves = chunk.build_curves(parameter_values, AVERAGE_CHUNK_SIZE)

    def compute_derivative(log_times: FloatArray, curve_indices: IndexArray) -> Dual:
        derivative = differentiate_hazard(curves, log_times, curve_indices)[order]
        return curves.standardize(derivative, curve_indices)

    return compute_derivative


def _evaluate_derivatives(
    point: ParameterValues, chunks: Sequence[PredictionChunk], log_times: FloatArray
) -> FloatArray:
    """Return both scaled derivatives of one chunk's hazards, shape (2, curve_count, time_count)."""
    curves = chunks[0].build_curves(point, AVERAGE_CHUNK_SIZE)
    _, first, second = differentiate_hazard(curves, log_times[None])
    return np.array([first.value, second.value])


def _iter_phases(
    derivative_roots: list[Roots], curve_index: int, start: float, end: float
) -> Iterator[list[Any]]:
    """Yield each phase's start, end, limits of the end, direction and pace, for one curve.

    `derivative_roots` has the roots of the hazard's first and second derivatives.
    """
    signs = [int(roots.initial_signs[curve_index]) for roots in derivative_roots]
    sign_changes = sorted(
        (tuple(np.exp(roots.log_times[:, root_index])), derivative_index)
        for derivative_index, roots in enumerate(derivative_roots)
        for root_index in np.flatnonzero(roots.curve_indices == curve_index)
    )
    for times, derivative_index in (*sign_changes, ((end, np.nan, np.nan), 0)):
        yield [start, *times, _DIRECTION_LABELS[signs[0]], _PACE_LABELS[signs[0] * signs[1]]]
        start = times[0]
        signs[derivative_index] = -signs[derivative_index]


def _find_maximum(
    curves: Curves, curve_index: int, roots: Roots, order: int, log_times: FloatArray, start: float
) -> tuple[FloatArray, str]:
    """Return the time and limits of the maximum of the hazard (`order` 0) or its velocity (1).

    `roots` are those of the next derivative, on the grid `log_times`. The second result is a note,
    which is empty unless the function has no interior maximum.
    """
    name, missing_times = _PEAK_NAMES[order], np.full(3, np.nan)
    if not roots.initial_signs[curve_index]:
        return missing_times, f"The {name} is constant."
    is_local_maximum = (roots.curve_indices == curve_index) & (roots.following_signs < 0)
    local_maxima = roots.log_times[:, is_local_maximum]
    candidates = np.array([[*local_maxima[0], log_times[0], log_times[-1]]])
    log_hazard, scaled_derivative, _ = (
        output.value[0]
        for output in differentiate_hazard(curves, candidates, np.array([curve_index]))
    )
    values = np.exp(log_hazard - candidates[0]) * scaled_derivative if order else log_hazard
    best_index = int(np.argmax(np.nan_to_num(values, nan=-np.inf)))
    if best_index < local_maxima.shape[1]:
        return np.exp(local_maxima[:, best_index]), ""
    if best_index == local_maxima.shape[1]:
        return np.array([start, np.nan, np.nan]), f"The {name} is greatest at the very start."
    return missing_times, f"The {name} is still rising at the end of the range."
