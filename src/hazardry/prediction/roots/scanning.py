"""An adaptive scan for sign changes on a time grid, for averages over many rows."""

from collections.abc import Callable, Sequence

import numpy as np

from hazardry.arrays import FloatArray, IndexArray
from hazardry.prediction.prediction_data import PredictionChunk

# Each time costs a pass over all rows, so an average of more rows than this is scanned adaptively.
MAX_FULL_SCAN_ROWS = 2048
# The size of the subsample that is evaluated on the full grid, to detect narrow features.
_PILOT_ROW_COUNT = 128
# The full average is first evaluated at one grid point in this many.
_COARSE_STRIDE = 8
# A segment is skipped if its ends are this many times its interpolation error away from 0.
_SAFETY_FACTOR = 8


def scan_sign_changes(
    function: Callable[[Sequence[PredictionChunk], FloatArray], FloatArray],
    chunks: Sequence[PredictionChunk],
    log_times: FloatArray,
) -> FloatArray:
    """Return `function(chunks, log_times)`, with 0 at the times that the scan skips.

    Time is the last axis of the result. An average of many rows is evaluated on a coarse grid, and
    within a coarse segment only if it is near 0 relative to the error of linear interpolation.
    That error is estimated from the curvature on the coarse grid, and from a subsample of rows on
    the full grid, which shows features that are too narrow for the coarse grid.
    """
    if chunks[0].weights is None or len(chunks[0].given) <= MAX_FULL_SCAN_ROWS:
        return function(chunks, log_times)
    time_indices, last_index = np.arange(len(log_times)), len(log_times) - 1
    coarse_indices = np.append(np.arange(0, last_index, _COARSE_STRIDE), last_index)
    segment_count = len(coarse_indices) - 1
    segment_indices = np.minimum(time_indices // _COARSE_STRIDE, segment_count - 1)
    pilot_values = function([chunk.subsample(_PILOT_ROW_COUNT) for chunk in chunks], log_times)
    values = np.zeros_like(pilot_values)
    values[..., coarse_indices] = coarse_values = function(chunks, log_times[coarse_indices])

    pilot_errors = _compute_interpolation_errors(
        pilot_values,
        log_times,
        time_indices,
        coarse_indices[segment_indices],
        coarse_indices[segment_indices + 1],
    )
    two_segment_errors = _compute_interpolation_errors(
        values, log_times, coarse_indices[1:-1], coarse_indices[:-2], coarse_indices[2:]
    )
    # The error is quadratic in the width, so that of one segment is a quarter of that of two.
    coarse_errors = two_segment_errors / 4
    segment_errors = np.maximum.reduce(
        [
            np.maximum.reduceat(pilot_errors, coarse_indices[:-1], axis=-1),
            coarse_errors.take(np.arange(segment_count), axis=-1, mode="clip"),
            coarse_errors.take(np.arange(segment_count) - 1, axis=-1, mode="clip"),
        ]
    )
    signs = np.sign(coarse_values[..., :-1])
    distances = np.minimum(signs * coarse_values[..., :-1], signs * coarse_values[..., 1:])
    has_constant_sign = distances > _SAFETY_FACTOR * segment_errors
    needs_evaluation = ~has_constant_sign.reshape(-1, segment_count).all(axis=0)[segment_indices]
    needs_evaluation[coarse_indices] = False
    if needs_evaluation.any():
        values[..., needs_evaluation] = function(chunks, log_times[needs_evaluation])
    return values


def _compute_interpolation_errors(
    values: FloatArray,
    log_times: FloatArray,
    time_indices: IndexArray,
    left_indices: IndexArray,
    right_indices: IndexArray,
) -> FloatArray:
    """Return the absolute error at `time_indices` of interpolating linearly between two others."""
    widths = log_times[right_indices] - log_times[left_indices]
    weights = (log_times[time_indices] - log_times[left_indices]) / widths
    interpolated = (1 - weights) * values[..., left_indices] + weights * values[..., right_indices]
    return np.abs(values[..., time_indices] - interpolated)
