"""The times at which a function of a fitted model changes sign, each with an interval."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.optimize.elementwise import find_root

from hazardry.arrays import FloatArray, IndexArray
from hazardry.errors import DataError
from hazardry.numerics.dual import Dual
from hazardry.prediction.curves.parameter_values import ParameterValues
from hazardry.prediction.curves.row_curves import CURVE_BATCH_SIZE
from hazardry.prediction.intervals.base import IntervalMethod
from hazardry.prediction.request import validate_grid

# Maps `log_times` and `curve_indices` to values with standardized tangents.
type CurveFunction = Callable[[FloatArray, IndexArray], Dual]

# The approximate size of the search grid. Two roots between adjacent grid points are missed.
_GRID_SIZE = 300
# The number of individual rows whose values on the grid fill one batch.
ROW_CHUNK_SIZE = CURVE_BATCH_SIZE // _GRID_SIZE
# The number of rows of an average that are summed at a time, which bounds the memory.
AVERAGE_CHUNK_SIZE = CURVE_BATCH_SIZE // 16
# The number of draws that are evaluated on the grid at once, which bounds the memory.
_DRAW_BATCH_SIZE = 50
# A log grid cannot start at 0, so a range from 0 starts at most at its end divided by this.
_MIN_RANGE_RATIO = 1e4
# The absolute tolerance of a root's log time.
_ROOT_TOLERANCE = 1e-10
# The central-difference step at a root, relative to the scale of the log times.
_RELATIVE_STEP = 1e-3


@dataclass(frozen=True)
class Roots:
    """The roots of a function of several curves, sorted by curve and then by time."""

    # Shape (root_count,).
    curve_indices: IndexArray
    # The estimate, lower limit and upper limit, with shape (3, root_count).
    log_times: FloatArray
    # The sign of the function after each root, with shape (root_count,).
    following_signs: FloatArray
    # The sign before the first root, with shape (curve_count,); 0 if the function is 0 throughout.
    initial_signs: FloatArray


def build_log_grid(within: ArrayLike | None, start: float, end: float) -> FloatArray:
    """Return sorted log times that span `within`, or by default the times `start` to `end`."""
    if within is not None:
        bounds = validate_grid("range", "within", within)
        if len(bounds) != 2 or bounds[0] >= bounds[1]:
            raise DataError(f"`within` must be a start and a later end, but is {within!r}.")
        start, end = bounds[0] or min(start, bounds[1] / _MIN_RANGE_RATIO), bounds[1]
    # Equal spacing in log time leaves late times far apart, so a third are equally spaced in time.
    log_spaced = np.linspace(np.log(start), np.log(end), 2 * _GRID_SIZE // 3)
    linearly_spaced = np.log(np.linspace(start, end, _GRID_SIZE // 3))[1:-1]
    return np.unique([*log_spaced, *linearly_spaced])


def find_roots(
    build_function: Callable[[ParameterValues], CurveFunction],
    log_times: FloatArray,
    values: FloatArray,
    interval_method: IntervalMethod,
    zero_tolerance: float,
) -> Roots:
    """Refine each sign change in `values` to a root, and compute its interval.

    Args:
        build_function: Returns the function at some parameter values.
        log_times: The search grid, with shape (time_count,).
        values: The function at the estimate on that grid, with shape (curve_count, time_count).
        zero_tolerance: A value of at most this magnitude has no sign.
    """
    point, curve_count = interval_method.point, len(values)
    function = build_function(point.without_covariance)
    signs = np.where(np.abs(values) > zero_tolerance, np.sign(values), 0)
    signed_curves, time_indices = np.nonzero(signs)
    nonzero_signs = signs[signed_curves, time_indices]
    initial_signs = np.zeros(curve_count)
    initial_signs[signed_curves[::-1]] = nonzero_signs[::-1]
    change_indices = np.flatnonzero((np.diff(nonzero_signs) != 0) & (np.diff(signed_curves) == 0))
    curve_indices = signed_curves[change_indices]
    following_signs = nonzero_signs[change_indices + 1]
    if not len(curve_indices):
        return Roots(curve_indices, np.zeros((3, 0)), following_signs, initial_signs)

    def evaluate_elementwise(log_times: FloatArray, curve_indices: FloatArray) -> FloatArray:
        # `find_root` may convert its arguments to floats.
        result = function(log_times.reshape(-1, 1), curve_indices.astype(np.intp).ravel())
        return result.value.reshape(log_times.shape)

    bracket = log_times[time_indices[change_indices]], log_times[time_indices[change_indices + 1]]
    solution = find_root(
        evaluate_elementwise, bracket, args=(curve_indices,), tolerances={"xatol": _ROOT_TOLERANCE}
    )
    log_roots = np.asarray(solution.x)

    def compute_standard_errors() -> FloatArray:
        step = _RELATIVE_STEP * min(point.follow_up.scale, 1)
        stencil = build_function(point)(log_roots[:, None] + [-step, 0, step], curve_indices)
        derivative = np.abs(stencil.value[:, 2] - stencil.value[:, 0]) / (2 * step)
        return np.asarray(stencil.standard_errors[:, 1] / derivative)

    def locate_roots(draws: ParameterValues) -> FloatArray:
        batch_roots = []
        for start in range(0, len(draws.coefficients), _DRAW_BATCH_SIZE):
            batch = draws.coefficients[start : start + _DRAW_BATCH_SIZE]
            batch_function = build_function(draws.with_coefficients(batch))
            batch_curve_indices = np.arange(len(batch))[:, None] * curve_count + curve_indices
            batch_values = batch_function(log_times[None], batch_curve_indices.ravel()).value
            batch_values = batch_values.reshape(len(batch), len(log_roots), -1)
            # Multiplying by the sign makes every root an upward crossing.
            oriented_values = batch_values * following_signs[:, None]
            batch_roots.append(_find_upward_crossings(oriented_values, log_times, log_roots))
        return np.concatenate(batch_roots)

    summary = interval_method.summarize_roots(log_roots, compute_standard_errors, locate_roots)
    return Roots(curve_indices, summary, following_signs, initial_signs)


def _find_upward_crossings(
    values: FloatArray, log_times: FloatArray, log_roots: FloatArray
) -> FloatArray:
    """Return the log time of each draw's upward zero crossing adjacent to each of `log_roots`.

    `values` has shape (draw_count, root_count, time_count), on the grid `log_times`. The result
    has shape (draw_count, root_count), and is -inf or inf for a crossing outside the grid.
    """
    time_count = len(log_times)
    time_indices, is_negative = np.arange(time_count), values < 0
    root_indices = np.searchsorted(log_times, log_roots).clip(max=time_count - 1)[:, None]
    is_later, is_earlier = time_indices > root_indices, time_indices < root_indices
    # The index of the last negative value before the crossing, searching forward or backward.
    forward_indices = np.where(~is_negative & is_later, time_indices, time_count).min(axis=2) - 1
    backward_indices = np.where(is_negative & is_earlier, time_indices, -1).max(axis=2)
    is_negative_at_root = (is_negative & (time_indices == root_indices)).any(axis=2)
    crossing_indices = np.where(is_negative_at_root, forward_indices, backward_indices)
    left_indices = crossing_indices.clip(0, time_count - 2)
    left_values, right_values = (
        np.take_along_axis(values, left_indices[..., None] + offset, 2)[..., 0] for offset in (0, 1)
    )
    steps = np.diff(log_times)[left_indices] * left_values / (left_values - right_values)
    return np.where(
        crossing_indices == left_indices,
        log_times[left_indices] + steps,
        np.where(crossing_indices < 0, -np.inf, np.inf),
    )
