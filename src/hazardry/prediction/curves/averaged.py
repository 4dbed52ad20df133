"""The weighted mean of many rows' survival curves, computed in parallel chunks of rows."""

import functools
from collections.abc import Callable

import numpy as np

from hazardry.arrays import FloatArray, IndexArray
from hazardry.numerics import dual
from hazardry.numerics.dual import Dual
from hazardry.prediction.curves.row_curves import (
    ALL_CURVES,
    CURVE_BATCH_SIZE,
    CurveIndices,
    RowCurves,
    to_index_array,
)
from hazardry.runtime.threads import get_thread_count, map_in_threads

# The number of chunks whose curves, or whose results, are in memory at once.
_MAX_BUFFERED_CHUNKS = 16
# Below this log F, H = -log(1 - F) equals F to double precision.
_LOG_CDF_NEGLIGIBLE = -37
# H is computed from F below this log F, about log(1/2), and from S above it: the smaller of the
# two probabilities is the more accurate.
_LOG_CDF_SWITCH = -0.7
# If every row's log H is below this, all are shifted up to it so that their sum cannot underflow.
# F is proportional to H there, so the shift can be undone exactly.
_MIN_LOG_CUMULATIVE = -40


class AveragedCurves:
    """The weighted mean curve of `row_count` rows, at each parameter point.

    `build_row_curves` returns the weighted curves of a slice of at most `chunk_size` rows.
    `evaluate` adds each row's `time_offsets` to the times, so the average has no offset itself.
    """

    time_offsets: FloatArray | float = 0.0

    def __init__(
        self, build_row_curves: Callable[[slice], RowCurves], row_count: int, chunk_size: int
    ) -> None:
        self._get_chunk_curves = functools.lru_cache(_MAX_BUFFERED_CHUNKS)(
            lambda start: build_row_curves(slice(start, start + chunk_size))
        )
        self._chunk_starts = range(0, row_count, chunk_size)
        first_curves = self._get_chunk_curves(0)
        self.curve_count = first_curves.curve_count // first_curves.row_count
        self.follow_up = first_curves.follow_up

    def _reduce_chunks(
        self, function: Callable[[RowCurves], Dual], add: Callable[[Dual, Dual], Dual]
    ) -> Dual:
        """Apply `function` to the curves of each chunk, and reduce the results with `add`."""

        def evaluate_chunk(start: int) -> Dual:
            return function(self._get_chunk_curves(start))

        results: list[Dual] = []
        for index in range(0, len(self._chunk_starts), _MAX_BUFFERED_CHUNKS):
            starts = self._chunk_starts[index : index + _MAX_BUFFERED_CHUNKS]
            results += map_in_threads(evaluate_chunk, starts, get_thread_count())
            results = [functools.reduce(add, results)]
        return results[0]

    def evaluate(
        self, log_times: FloatArray, curve_indices: CurveIndices = ALL_CURVES
    ) -> tuple[Dual, Dual]:
        index_array = to_index_array(curve_indices, self.curve_count)
        log_times = np.broadcast_to(log_times, (len(index_array), log_times.shape[1]))
        log_sums = self._reduce_chunks(
            lambda curves: _compute_log_sums(curves, log_times, index_array), dual.log_add
        )
        log_cdf, log_survival, log_density = (log_sums[:, :, index] for index in range(3))
        is_negligible = log_cdf.value < _LOG_CDF_NEGLIGIBLE
        from_cdf = np.where(is_negligible, log_cdf.value, np.log(-np.log1p(-np.exp(log_cdf.value))))
        derivative = np.where(is_negligible, 1, np.exp(log_cdf.value + np.exp(from_cdf) - from_cdf))
        log_cumulative = dual.where(
            log_cdf.value < _LOG_CDF_SWITCH,
            log_cdf.apply_chain_rule(from_cdf, derivative),
            (-log_survival).log(),
        )
        return log_cumulative, log_density - log_survival

    def standardize(self, values: Dual, curve_indices: CurveIndices = ALL_CURVES) -> Dual:
        return values

    def average(self, function: Callable[[RowCurves], Dual]) -> Dual:
        return self._reduce_chunks(
            lambda curves: curves.compute_weighted_sum(function(curves)), Dual.__add__
        )


def _compute_log_sums(curves: RowCurves, log_times: FloatArray, curve_indices: IndexArray) -> Dual:
    """Return the logs of the weighted sums over rows of the CDF F, survival S and density f.

    `curve_indices` selects averaged curves, of which each parameter point has one. The result has
    shape (selected_count, time_count, 3).
    """
    row_count = curves.row_count
    if log_times.size > 1 and log_times.size * row_count > 2 * CURVE_BATCH_SIZE:
        axis = 0 if len(curve_indices) > 1 else 1
        index_halves = np.array_split(curve_indices, 2) if axis == 0 else [curve_indices] * 2
        halves = zip(np.array_split(log_times, 2, axis), index_halves, strict=True)
        return dual.concatenate([_compute_log_sums(curves, *half) for half in halves], axis)
    row_curve_indices = (curve_indices[:, None] * row_count + np.arange(row_count)).ravel()
    log_times = log_times.repeat(row_count, axis=0)
    if isinstance(curves.time_offsets, np.ndarray):
        log_times = np.logaddexp(log_times, np.log(curves.time_offsets[row_curve_indices]))
    log_cumulative, log_hazard = (
        log_values.reshape(len(curve_indices), row_count, -1)
        for log_values in curves.evaluate(log_times, row_curve_indices)
    )
    assert curves.weights is not None
    weights = curves.weights[:, None]
    # Each sum is rescaled to avoid underflow, and the scale is removed from its log.
    log_scale = np.maximum(_MIN_LOG_CUMULATIVE - _compute_finite_max(log_cumulative.value), 0)
    scaled_values = np.exp(log_cumulative.value + log_scale)
    scaled_cumulative = log_cumulative.apply_chain_rule(scaled_values, scaled_values)
    min_cumulative = -_compute_finite_max(-scaled_values)
    terms = np.exp(min_cumulative - scaled_values) * weights
    survival_sum = curves.sum_rows(scaled_cumulative.apply_chain_rule(terms, -terms))
    cdf_sum = (-np.expm1(-scaled_values) * weights).sum(axis=1)
    log_scale, min_cumulative = log_scale[:, 0], min_cumulative[:, 0]
    inverse_scale = np.exp(-log_scale)
    log_density = log_hazard + scaled_cumulative * -inverse_scale[:, None]
    max_log_density = _compute_finite_max(log_density.value)
    terms = np.exp(log_density.value - max_log_density) * weights
    log_sums = (
        # F = 1 - S, so the tangents of F are those of S negated.
        survival_sum.apply_chain_rule(cdf_sum, -np.exp(-min_cumulative)).log() - log_scale,
        survival_sum.apply_chain_rule(survival_sum.value, inverse_scale).log() - min_cumulative,
        curves.sum_rows(log_density.apply_chain_rule(terms, terms)).log() + max_log_density[:, 0],
    )
    return dual.concatenate([log_sum[:, :, None] for log_sum in log_sums], 2)


def _compute_finite_max(values: FloatArray) -> FloatArray:
    """Return the maximum over the row axis (axis 1), with NaN and -inf replaced by 0."""
    return np.nan_to_num(values.max(axis=1, keepdims=True), neginf=0)
