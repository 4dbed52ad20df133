"""The `Curves` interface to log H and log h, and its implementation for individual rows.

H is the cumulative hazard and h the hazard. Every quantity is derived from `Curves`, and so
applies equally to rows, averages and conditional survival. There is one curve for each parameter
point and each row or group, with the point index varying slowest.
"""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Protocol

import numpy as np

from hazardry.arrays import BoolArray, FloatArray, IndexArray
from hazardry.data.design import Covariates
from hazardry.likelihood import kernels
from hazardry.likelihood.blocks import split_by_stratum
from hazardry.likelihood.curves import differentiate_log_curves
from hazardry.likelihood.time_offset import CumulativeTimeOffset
from hazardry.model.structures import invert_structure
from hazardry.model.time_summaries import FollowUpSummary
from hazardry.numerics import dual
from hazardry.numerics.dual import Dual
from hazardry.prediction.curves.parameter_values import ParameterValues

type CurveIndices = IndexArray | slice

ALL_CURVES = slice(None)
# The number of values of log H in one batch, which bounds the memory of a prediction.
CURVE_BATCH_SIZE = 4 * kernels.KERNEL_CAPACITY
# H(t) - H(given) is rounding error if it is at most this fraction of H(t).
_CANCELLATION_TOLERANCE = 1e-15


def to_index_array(curve_indices: CurveIndices, curve_count: int) -> IndexArray:
    """Return `curve_indices` as an array, expanding a slice of `curve_count` curves."""
    return np.arange(curve_count)[curve_indices]


class Curves(Protocol):
    """A batch of survival curves."""

    curve_count: int
    follow_up: FollowUpSummary
    # What a quantity adds to its requested times: 0, or an array with shape (curve_count, 1).
    time_offsets: FloatArray | float

    def evaluate(
        self, log_times: FloatArray, curve_indices: CurveIndices = ALL_CURVES
    ) -> tuple[Dual, Dual]:
        """Return log H and log h of the selected curves, shape (selected_count, time_count).

        `log_times` has that shape too, or a single row that applies to every curve.
        """

    def standardize(self, values: Dual, curve_indices: CurveIndices = ALL_CURVES) -> Dual:
        """Convert the tangents of `values`, derived from `evaluate`, to standardized tangents.

        These are the derivatives with respect to independent errors of unit variance, so their
        norm is the standard error.
        """

    def average(self, function: Callable[[RowCurves], Dual]) -> Dual:
        """Average `function` over each curve's rows, giving shape (curve_count, value_count)."""


class RowCurves:
    """The curves of individual rows, each conditional on survival to its time in `given`.

    With `remaining`, times count from `given` rather than from the origin.
    """

    # Each row's weight, if the rows are averaged.
    weights: FloatArray | None = None
    time_offsets: FloatArray | float = 0.0

    def __init__(
        self,
        parameter_values: ParameterValues,
        covariates: Covariates,
        given: FloatArray,
        *,
        remaining: bool,
    ) -> None:
        self._set_common_attributes(parameter_values, covariates, given, remaining=remaining)
        layout = parameter_values.layout
        expansion = layout.expansion
        coefficients = parameter_values.coefficients
        covariance_factor = parameter_values.covariance_factor
        self._design_matrix = covariates.design_matrix
        self._stratum_codes = covariates.stratum
        self._history_offsets = None
        self._rows_by_stratum: dict[int, IndexArray | slice] = {}
        # The covariance factor of each stratum's expanded coefficients.
        self._factors_by_stratum: dict[int, FloatArray] = {}
        predictors = np.empty(
            (expansion.tangent_matrix.shape[1], len(coefficients), self.row_count)
        )
        strata: Iterable[tuple[int, IndexArray | slice]] = [(0, slice(None))]
        if covariates.stratum is not None:
            strata = split_by_stratum(covariates.stratum, self.row_count)
        for stratum, row_indices in strata:
            expansion_matrix = expansion.matrix[:, expansion.get_stratum_indices(stratum)]
            expanded_coefficients = coefficients[:, : layout.size] @ expansion_matrix
            predictors[:, :, row_indices] = expansion.compute_channels(
                expanded_coefficients, self._design_matrix.take(row_indices)
            )
            self._rows_by_stratum[stratum] = row_indices
            self._factors_by_stratum[stratum] = (
                expansion_matrix.T @ covariance_factor[: layout.size]
            )
            if covariates.history and layout.acts_on_time:
                # These are equal in all strata. Only rows that need no tangents have a history.
                time_offset = CumulativeTimeOffset(
                    covariates.history, layout, expanded_coefficients
                )
                self._history_offsets = time_offset.offsets.reshape(-1, 1)
        self._tangent_matrix = expansion.tangent_matrix
        # The standardized tangents of each row's log frailty, if the curves are conditional on it.
        self._frailty_factor = None
        if parameter_values.frailty and layout.frailty:
            # The log frailty adds one tangent direction.
            direction = np.isin(range(layout.channel_count), layout.model.frailty_channels) * 1.0
            log_frailties, jacobian = parameter_values.frailty.compute_log_frailties(
                layout, covariates, coefficients
            )
            predictors += direction[:, None, None] * log_frailties
            self._tangent_matrix = np.vstack([expansion.tangent_matrix, direction])
            self._frailty_factor = jacobian @ covariance_factor
        self._linear_predictors = predictors.reshape(len(predictors), -1, 1)

    def _set_common_attributes(
        self,
        parameter_values: ParameterValues,
        covariates: Covariates,
        given: FloatArray,
        *,
        remaining: bool,
    ) -> None:
        """Set the attributes that subclasses need too, without computing linear predictors."""
        point_count = len(parameter_values.coefficients)
        self._parameter_values = parameter_values
        self._is_remaining_time = remaining
        self.follow_up = parameter_values.follow_up
        self.population_hazard = covariates.population_hazard
        self.row_count = len(given)
        self.curve_count = point_count * self.row_count
        self.given = np.tile(given, point_count)

    @property
    def direction_count(self) -> int:
        """The number of tangents of each value that `evaluate` returns."""
        return len(self._tangent_matrix) if self._parameter_values.covariance_factor.size else 0

    def evaluate(
        self, log_times: FloatArray, curve_indices: CurveIndices = ALL_CURVES
    ) -> tuple[Dual, Dual]:
        if not self.given.any():
            return self._evaluate_from_origin(log_times, curve_indices)
        log_given = np.log(self.given[curve_indices, None])
        if self._is_remaining_time:
            log_times = np.logaddexp(log_times, log_given)
        log_cumulative, log_hazard = self._evaluate_from_origin(log_times, curve_indices)
        # H(t) - H(given) = H(t) (1 - H(given) / H(t)).
        fraction = -(self._log_cumulative_at_given[curve_indices] - log_cumulative).exp() + 1
        log_cumulative = (log_cumulative + fraction.log()).replace_where(
            fraction.value <= _CANCELLATION_TOLERANCE, -np.inf
        )
        is_before_given = np.broadcast_to(log_times < log_given, log_hazard.value.shape)
        return (
            log_cumulative.replace_where(is_before_given, -np.inf),
            log_hazard.replace_where(is_before_given, -np.inf),
        )

    def invert(self, log_targets: FloatArray) -> FloatArray | None:
        """Return the time from the origin at which each curve's log H reaches `log_targets`.

        The result has shape (curve_count,), and is None if the model has no closed-form inverse.
        """
        layout = self._parameter_values.layout
        if (
            (layout.frailty and not self._parameter_values.frailty)
            or layout.model.cure
            or self.population_hazard
            or self._history_offsets is not None
        ):
            return None
        if self.given.any():
            log_targets = np.logaddexp(log_targets, self._log_cumulative_at_given.value[:, 0])
        log_times = invert_structure(
            layout.model.baseline, layout.uses_odds, log_targets, self._linear_predictors[:, :, 0]
        )
        return None if log_times is None else np.exp(log_times)

    @cached_property
    def _log_cumulative_at_given(self) -> Dual:
        given = self.given[:, None]
        log_cumulative, _ = self._evaluate_from_origin(np.log(given), ALL_CURVES)
        return log_cumulative.replace_where(given == 0, -np.inf)

    def _evaluate_from_origin(
        self, log_times: FloatArray, curve_indices: CurveIndices
    ) -> tuple[Dual, Dual]:
        """Return log H and log h with any background hazard, not conditional on `given`."""
        log_cumulative, log_hazard = self._evaluate_model(log_times, curve_indices)
        if self.population_hazard is None:
            return log_cumulative, log_hazard
        row_indices = to_index_array(curve_indices, self.curve_count) % self.row_count
        times = np.exp(log_times)

        def add_background(log_excess: Dual, background: FloatArray) -> Dual:
            log_background = Dual.from_constant(np.log(background), len(log_excess.tangents))
            return dual.log_add(log_excess, log_background)

        return (
            add_background(
                log_cumulative, self.population_hazard.compute_cumulative_hazard(times, row_indices)
            ),
            add_background(log_hazard, self.population_hazard.compute_hazard(times, row_indices)),
        )

    def _evaluate_model(
        self, log_times: FloatArray, curve_indices: CurveIndices
    ) -> tuple[Dual, Dual]:
        """Return log H and log h from the origin, without the background hazard."""
        return differentiate_log_curves(
            self._parameter_values.layout,
            self._linear_predictors[:, curve_indices],
            log_times,
            self._tangent_matrix[: self.direction_count],
            conditional=self._frailty_factor is not None,
            offsets=None if self._history_offsets is None else self._history_offsets[curve_indices],
        )

    def standardize(self, values: Dual, curve_indices: CurveIndices = ALL_CURVES) -> Dual:
        if not len(values.tangents):
            return values
        expansion = self._parameter_values.layout.expansion
        direction_indices, term_indices = expansion.term_indices
        design_matrix = self._design_matrix.take(curve_indices).to_dense()
        if values.value.shape[1] <= len(values.tangents):
            gradients = values.tangents[direction_indices]
            gradients *= design_matrix[term_indices, :, None]
            tangents = self._apply_covariance_factor(gradients, slice(None), curve_indices)
            if self._frailty_factor is not None:
                tangents += self._frailty_factor[curve_indices].T[:, :, None] * values.tangents[-1]
            return Dual(values.value, tangents)
        # With many values per row, it is cheaper to standardize each row's directions first.
        masks = (direction_indices == index for index in range(len(expansion.tangent_matrix)))
        direction_factors = [
            self._apply_covariance_factor(design_matrix[term_indices[mask]], mask, curve_indices).T
            for mask in masks
        ]
        if self._frailty_factor is not None:
            direction_factors.append(self._frailty_factor[curve_indices])
        tangents = values.tangents.transpose(1, 2, 0) @ np.stack(direction_factors, axis=1)
        return Dual(values.value, tangents.transpose(2, 0, 1))

    def _apply_covariance_factor(
        self,
        gradients: FloatArray,
        coefficient_mask: BoolArray | slice,
        curve_indices: CurveIndices,
    ) -> FloatArray:
        """Return standardized tangents from `gradients`, shape (coefficient_count, row_count, ...).

        The gradients are with respect to the expanded coefficients in `coefficient_mask`.
        """
        if self._stratum_codes is None:
            return np.tensordot(self._factors_by_stratum[0][coefficient_mask], gradients, (0, 0))
        error_count = self._parameter_values.covariance_factor.shape[1]
        tangents = np.empty((error_count, *gradients.shape[1:]))
        strata = split_by_stratum(self._stratum_codes[curve_indices], gradients.shape[1])
        for stratum, row_indices in strata:
            factor = self._factors_by_stratum[stratum][coefficient_mask]
            tangents[:, row_indices] = np.tensordot(factor, gradients[:, row_indices], (0, 0))
        return tangents

    def average(self, function: Callable[[RowCurves], Dual]) -> Dual:
        return function(self)

    def compute_weighted_sum(self, values: Dual) -> Dual:
        """Standardize `values`, shape (curve_count, value_count), and sum over any `weights`.

        If the rows have weights, the result has shape (point_count, value_count).
        """
        if self.weights is None:
            return self.standardize(values)
        row_values = values.reshape(self.curve_count // self.row_count, self.row_count, -1)
        return self.sum_rows(row_values * self.weights[:, None])

    def sum_rows(self, values: Dual) -> Dual:
        """Sum `values`, shape (point_count, row_count, time_count), over rows, and standardize."""
        error_count = self._parameter_values.covariance_factor.shape[1]
        total = Dual.from_constant(values.value.sum(axis=1), error_count)
        if len(values.tangents):
            direction_indices, term_indices = self._parameter_values.layout.expansion.term_indices
            for stratum, row_indices in self._rows_by_stratum.items():
                tangents = values.tangents[:, :, row_indices]
                products = self._design_matrix.take(row_indices).sum_rows(tangents.mT).mT
                gradients = products[direction_indices, :, term_indices]
                factor = self._factors_by_stratum[stratum]
                total.tangents[:] += np.tensordot(factor, gradients, (0, 0))
            if self._frailty_factor is not None:
                total.tangents[:] += np.tensordot(self._frailty_factor, values.tangents[-1], (0, 1))
        return total


class CompositeCurves(RowCurves):
    """Curves built from other `RowCurves`. By default their tangents are already standardized."""

    def invert(self, log_targets: FloatArray) -> None:
        return None

    def standardize(self, values: Dual, curve_indices: CurveIndices = ALL_CURVES) -> Dual:
        return values

    def sum_rows(self, values: Dual) -> Dual:
        return Dual(values.value.sum(axis=1), values.tangents.sum(axis=2))
