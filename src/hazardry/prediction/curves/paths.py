"""The curves of subjects whose covariates follow a piecewise-constant path."""

import dataclasses

import numpy as np

from hazardry.arrays import FloatArray
from hazardry.data.design import Covariates
from hazardry.data.history import expand_ranges
from hazardry.errors import DataError
from hazardry.likelihood import kernels
from hazardry.numerics.dual import Dual
from hazardry.prediction.curves.parameter_values import ParameterValues
from hazardry.prediction.curves.row_curves import (
    CompositeCurves,
    CurveIndices,
    RowCurves,
    to_index_array,
)

# The central-difference step, in standard errors. It gives derivatives to about eight digits.
_DIFFERENCE_STEP = 1e-4


def build_row_curves(
    parameter_values: ParameterValues, covariates: Covariates, given: FloatArray, *, remaining: bool
) -> RowCurves:
    """Return `PathCurves` if the `covariates` have a path, and otherwise `RowCurves`."""
    curves_class = PathCurves if covariates.path else RowCurves
    return curves_class(parameter_values, covariates, given, remaining=remaining)


class PathCurves(CompositeCurves):
    """Curves whose H is a sum over path segments, with tangents by central differences."""

    def __init__(
        self,
        parameter_values: ParameterValues,
        covariates: Covariates,
        given: FloatArray,
        *,
        remaining: bool,
    ) -> None:
        path, layout = covariates.path, parameter_values.layout
        assert path
        self._set_common_attributes(parameter_values, covariates, given, remaining=remaining)
        row_indices, segment_indices = expand_ranges(path.start_indices, path.stop_indices)
        segment_counts = path.stop_indices - path.start_indices
        # Each row's range of segments.
        self._stop_indices = np.cumsum(segment_counts)
        self._start_indices = self._stop_indices - segment_counts
        self._start_times = path.start_times[segment_indices]
        self._end_times = np.append(self._start_times[1:], np.inf)
        self._end_times[self._stop_indices - 1] = np.inf
        segment_covariates = dataclasses.replace(
            path.segments.take(segment_indices),
            group=None if covariates.group is None else covariates.group[row_indices],
            population_hazard=None,
        )
        coefficients = parameter_values.coefficients
        steps = _DIFFERENCE_STEP * parameter_values.covariance_factor.T
        if len(steps):
            coefficients = coefficients + np.vstack([0 * steps[0], steps, -steps])
        self._stencil_size = len(coefficients) // len(parameter_values.coefficients)
        stencil_values = parameter_values.with_coefficients(coefficients)
        self._frailty_distribution = None
        if (frailty := layout.frailty) and not parameter_values.frailty:
            if not layout.model.has_multiplicative_frailty:
                raise DataError(
                    'With `path`, frailty_at="population" needs a frailty that multiplies the '
                    'total hazard. Use frailty_at="typical".'
                )
            # The frailty is integrated out of the total H, so segments use a frailty of 1.
            self._frailty_distribution = frailty.distribution
            has_parameters = bool(frailty.distribution.parameters)
            self._frailty_theta = layout.to_theta(coefficients)[-1, :, 0] * has_parameters
            stencil_values = stencil_values.with_effects(np.zeros((1, 1)))
        self._segment_curves = RowCurves(
            stencil_values, segment_covariates, self._start_times, remaining=False
        )

    def _evaluate_model(
        self, log_times: FloatArray, curve_indices: CurveIndices
    ) -> tuple[Dual, Dual]:
        curve_indices = to_index_array(curve_indices, self.curve_count)
        time_count = log_times.shape[1]
        point_indices, row_indices = np.divmod(curve_indices, self.row_count)
        # For each segment of each selected curve, its curve's position in `curve_indices`.
        parent_indices, segment_indices = expand_ranges(
            self._start_indices[row_indices], self._stop_indices[row_indices]
        )
        log_times = np.broadcast_to(log_times, (len(curve_indices), time_count))[parent_indices]
        log_starts = np.log(self._start_times[segment_indices, None])
        log_ends = np.log(self._end_times[segment_indices, None])
        stencil_indices = point_indices + np.arange(self._stencil_size)[:, None]
        segment_curve_indices = (
            stencil_indices[:, parent_indices] * self._segment_curves.row_count + segment_indices
        )
        log_curves = self._segment_curves.evaluate(
            np.tile(np.clip(log_times, log_starts, log_ends), (self._stencil_size, 1)),
            segment_curve_indices.ravel(),
        )
        log_increments, log_segment_hazards = (
            curve.value.reshape(self._stencil_size, len(segment_indices), -1)
            for curve in log_curves
        )
        first_segments = np.flatnonzero(np.diff(parent_indices, prepend=-1))
        has_started = log_times > log_starts
        is_current = has_started & (log_times <= log_ends)
        log_cumulative = np.logaddexp.reduceat(
            np.where(has_started, log_increments, -np.inf), first_segments, axis=1
        )
        log_hazard = np.maximum.reduceat(
            np.where(is_current, log_segment_hazards, -np.inf), first_segments, axis=1
        )
        if self._frailty_distribution:
            log_cumulative, log_mean_frailty = kernels.run_frailty_kernel(
                kernels.evaluate_marginal_curves,
                self._frailty_distribution,
                log_cumulative.reshape(-1, time_count),
                self._frailty_theta[stencil_indices].reshape(-1, 1),
            ).reshape(2, *log_hazard.shape)
            log_hazard = log_hazard + log_mean_frailty
        return _differentiate_stencil(log_cumulative), _differentiate_stencil(log_hazard)


def _differentiate_stencil(values: FloatArray) -> Dual:
    """Return central differences from `values` at the center, forward and backward points."""
    forward, backward = np.split(values[1:], 2)
    return Dual(values[0], (forward - backward) / (2 * _DIFFERENCE_STEP))
