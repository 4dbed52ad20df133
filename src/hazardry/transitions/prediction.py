"""Predicts state occupation probabilities and lengths of stay, with their intervals."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from hazardry.arrays import FloatArray
from hazardry.numerics import dual
from hazardry.numerics.dual import Dual
from hazardry.prediction import links
from hazardry.prediction.curves.parameter_values import ParameterValues
from hazardry.prediction.curves.row_curves import RowCurves
from hazardry.prediction.intervals.base import IntervalMethod
from hazardry.prediction.links import LinkedQuantity
from hazardry.prediction.prediction_data import PredictionChunk, PredictionData
from hazardry.prediction.request import copy_to_duplicates
from hazardry.runtime.threads import get_thread_count, map_in_threads
from hazardry.transitions.occupation import (
    FORWARD_EVALUATIONS_PER_STEP,
    RESET_EVALUATIONS_PER_STEP,
    TransitionGraph,
    solve_clock_forward,
    solve_clock_reset,
)

# The numbers of time steps that are tried in turn. Each doubles the previous one.
_STEP_COUNTS = (32, 64, 128, 256, 512, 1024, 2048)
# The step count suffices once doubling it changes no probability by more than this.
_FORWARD_TOLERANCE = 1e-6
# The same for the convolution solver, which has no Richardson extrapolation.
_RESET_TOLERANCE = 1e-4
# The step count is selected on about this many evenly spaced rows, which bounds its cost.
_PROBE_ROW_COUNT = 16
# The finite-difference step is the tolerance divided by this.
_TOLERANCE_TO_STEP_RATIO = 10
# The limit on the relative perturbation of H in a finite difference, which keeps H positive.
_MAX_PERTURBATION = 0.5
# The number of values of H, or of predictions, that are in memory at once.
_MAX_BUFFERED_VALUES = 400_000
# The floor on a length of stay's upper bound, which is 0 at the start time and is a divisor.
_MIN_UPPER_BOUND = 1e-300


@dataclass(frozen=True)
class StatePredictionRequest:
    """A request for predictions of every state at `times`, given `start_state` at `start_time`.

    The methods' arguments `parameter_values`, `chunks` and `curves` have one item per transition.
    """

    graph: TransitionGraph
    is_clock_reset: bool
    start_state: int
    start_time: float
    times: FloatArray
    # 0 for probabilities, and 1 for lengths of stay.
    quantity_index: int
    # Indexed by covariate setting, then by transition. A contrast has two settings.
    prediction_data: Sequence[Sequence[PredictionData]]
    # Combines the predictions of the settings.
    combine: Callable[..., LinkedQuantity]

    @property
    def _tolerance(self) -> float:
        if self.is_clock_reset and not self.graph.has_only_competing_risks(self.start_state):
            return _RESET_TOLERANCE
        return _FORWARD_TOLERANCE

    def _solve(
        self, curves: Sequence[RowCurves], step_count: int, quantity_index: int
    ) -> list[Dual]:
        """Return the predictions once for each transition, with its directional derivatives.

        They have shape (curve_count, state_count * time_count). The derivatives are forward
        differences: each curve is solved together with one perturbed copy per tangent direction.
        """
        curve_count = curves[0].curve_count
        # Copy 0 is unperturbed, and transition k perturbs those from bounds[k] to bounds[k + 1].
        bounds = np.cumsum([1, *(row_curves.direction_count for row_curves in curves)])
        copy_count = bounds[-1]
        difference_step = self._tolerance / _TOLERANCE_TO_STEP_RATIO

        def evaluate_cumulative_hazards(times: FloatArray) -> FloatArray:
            log_times = np.log(np.where(times > 0, times, times.max()))[None]
            hazards = np.empty((len(curves), len(times), copy_count, curve_count))
            for index, row_curves in enumerate(curves):
                log_cumulative = row_curves.evaluate(log_times)[0]
                hazards[index] = (np.exp(log_cumulative.value) * (times > 0)).T[:, None]
                perturbations = np.nan_to_num(difference_step * log_cumulative.tangents)
                perturbations = perturbations.clip(-_MAX_PERTURBATION, _MAX_PERTURBATION)
                copies = slice(bounds[index], bounds[index + 1])
                hazards[index, :, copies] *= 1 + perturbations.transpose(2, 0, 1)
            return hazards.reshape(*hazards.shape[:2], -1)

        solve = solve_clock_reset if self.is_clock_reset else solve_clock_forward
        solution = solve(
            self.graph,
            evaluate_cumulative_hazards,
            self.start_state,
            self.start_time,
            self.times,
            step_count,
        )[quantity_index]
        value, *perturbed = solution.reshape(-1, copy_count, curve_count).transpose(1, 2, 0)
        derivatives = (np.reshape(perturbed, (-1, *value.shape)) - value) / difference_step
        return [Dual(value, tangents) for tangents in np.split(derivatives, bounds[1:-1] - 1)]

    def select_step_count(
        self, parameter_values: Sequence[ParameterValues], chunks: Sequence[PredictionChunk]
    ) -> int:
        """Return the smallest step count that meets the tolerance on a subset of the rows."""
        probe_rows = slice(None, None, max(len(chunks[0].given) // _PROBE_ROW_COUNT, 1))
        curves = [
            chunk.build_row_curves(values.without_covariance, probe_rows)
            for values, chunk in zip(parameter_values, chunks, strict=True)
        ]
        previous = None
        for step_count in _STEP_COUNTS:
            current = self._solve(curves, step_count, 0)[0].value
            if previous is not None and not np.abs(current - previous).max() > self._tolerance:
                return step_count // 2
            previous = current
        return _STEP_COUNTS[-1]

    def evaluate(
        self,
        parameter_values: Sequence[ParameterValues],
        chunks: Sequence[PredictionChunk],
        step_count: int,
    ) -> Dual:
        """Return predictions with shape (point_count, output_row_count, state_count * time_count).

        Any tangents are along the columns of each transition's covariance factor in turn.
        """
        point_count = min(len(values.coefficients) for values in parameter_values)
        row_count = len(chunks[0].given)
        copy_count = 1 + sum(
            len(values.layout.expansion.tangent_matrix)
            for values in parameter_values
            if values.covariance_factor.size
        )
        evaluations_per_step = (
            RESET_EVALUATIONS_PER_STEP if self.is_clock_reset else FORWARD_EVALUATIONS_PER_STEP
        )
        grid_size = step_count * evaluations_per_step + 2 * len(self.times)
        max_curve_count = max(_MAX_BUFFERED_VALUES // copy_count // grid_size, 1)
        rows_per_block = min(row_count, max_curve_count)
        points_per_block = max(max_curve_count // rows_per_block, 1)

        def evaluate_block(first_point: int, first_row: int) -> Dual:
            point_slice = slice(first_point, min(first_point + points_per_block, point_count))
            row_slice = slice(first_row, first_row + rows_per_block)
            curves = [
                chunk.build_row_curves(
                    replace(values, coefficients=values.coefficients[point_slice]), row_slice
                )
                for values, chunk in zip(parameter_values, chunks, strict=True)
            ]
            solutions = self._solve(curves, step_count, self.quantity_index)
            sums = [
                row_curves.compute_weighted_sum(solution)
                for row_curves, solution in zip(curves, solutions, strict=True)
            ]
            result = Dual(sums[0].value, np.concatenate([total.tangents for total in sums]))
            return result.reshape(point_slice.stop - first_point, -1, result.value.shape[1])

        def evaluate_all_rows(first_point: int) -> Dual:
            first_rows = range(0, row_count, rows_per_block)
            blocks = map_in_threads(
                partial(evaluate_block, first_point), first_rows, get_thread_count()
            )
            if chunks[0].weights is None:
                return dual.concatenate(blocks, 1)
            return sum(blocks[1:], blocks[0])

        first_points = range(0, point_count, points_per_block)
        return dual.concatenate(map_in_threads(evaluate_all_rows, first_points, get_thread_count()))


def compute_state_prediction(
    request: StatePredictionRequest, interval_methods: Sequence[IntervalMethod]
) -> FloatArray:
    """Return the estimates, lower limits and upper limits, given each transition's interval method.

    The result has shape (3, output_row_count, state_count * time_count).
    """
    prediction_data = request.prediction_data[0][0]
    point_estimates = [method.point for method in interval_methods]
    draws = [method.draws for method in interval_methods if method.draws]
    # A probability is at most 1, and a length of stay is at most the elapsed time.
    upper_bounds = np.tile(
        request.times - request.start_time if request.quantity_index else 1 + 0 * request.times,
        request.graph.state_count,
    )
    upper_bounds = np.maximum(upper_bounds, _MIN_UPPER_BOUND)

    def summarize_chunks(chunks_by_setting: Sequence[Sequence[PredictionChunk]]) -> FloatArray:
        step_count = max(
            request.select_step_count(point_estimates, chunks) for chunks in chunks_by_setting
        )

        def evaluate_linked(parameter_values: Sequence[ParameterValues]) -> LinkedQuantity:
            quantities = [
                links.build_bounded_quantity(
                    request.evaluate(parameter_values, chunks, step_count), upper_bounds
                )
                for chunks in chunks_by_setting
            ]
            return request.combine(*quantities)

        return interval_methods[0].summarize_jointly(interval_methods, evaluate_linked)

    if draws:
        values_per_prediction = len(draws[0].coefficients)
    else:
        values_per_prediction = 1 + sum(
            values.covariance_factor.shape[1] for values in point_estimates
        )
    chunk_size = max(_MAX_BUFFERED_VALUES // (len(upper_bounds) * values_per_prediction), 1)
    duplicate_index = prediction_data.find_duplicates()
    results = np.full((3, len(prediction_data.labels), len(upper_bounds)), np.nan)
    for output_rows, data_rows in prediction_data.iter_chunks(chunk_size, duplicate_index):
        results[:, output_rows] = summarize_chunks(
            [
                [data.build_chunk(output_rows, data_rows) for data in setting_data]
                for setting_data in request.prediction_data
            ]
        )
    return results if duplicate_index is None else copy_to_duplicates(results, duplicate_index)
