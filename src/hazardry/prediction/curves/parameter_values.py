"""The values of a model's coefficients, and of its frailty, at which curves are evaluated."""

from dataclasses import dataclass, replace

import numpy as np

from hazardry.arrays import FloatArray, IndexArray
from hazardry.data.design import Covariates
from hazardry.errors import DataError
from hazardry.estimation.fitted_model import FittedModel
from hazardry.model.layout import ParameterLayout
from hazardry.model.time_summaries import FollowUpSummary


def _build_effect_design(
    layout: ParameterLayout, covariates: Covariates
) -> tuple[IndexArray, FloatArray]:
    """Return each row's group index, and the random-effect design (row_count, effect_count)."""
    matrix = covariates.design_matrix
    group_indices = (
        np.zeros(matrix.row_count, np.intp) if covariates.group is None else covariates.group
    )
    slopes = layout.random_slopes
    columns = matrix.to_dense(np.array([0, *(slope.column + 1 for slope in slopes)]))
    return group_indices, columns.T / np.array([1, *(slope.scale for slope in slopes)])


@dataclass(frozen=True)
class SampledFrailty:
    """Draws of the groups' random effects. Each point ends with the index of its draw."""

    # Shape (draw_count, group_count, effect_count).
    effects: FloatArray

    def compute_log_frailties(
        self, layout: ParameterLayout, covariates: Covariates, coefficients: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the log frailties, shape (point_count, row_count), and a Jacobian of zeros."""
        group_indices, effect_design = _build_effect_design(layout, covariates)
        effects = self.effects[coefficients[:, -1:].astype(np.intp), group_indices]
        jacobian = np.zeros((len(group_indices), coefficients.shape[1]))
        return (effects * effect_design).sum(axis=2), jacobian


@dataclass(frozen=True)
class LinearizedFrailty:
    """The groups' log frailties and random slopes, to first order in the coefficients.

    Their remaining uncertainty is represented by standard normal errors, which are appended to the
    coefficients. There are `error_set_count` sets of one error per effect. The groups use the sets
    cyclically, with the sign alternating on each cycle.
    """

    # The point of linearization, with shape (coefficient_count,).
    coefficients: FloatArray
    # The effects at that point, with shape (group_count, effect_count).
    effects: FloatArray
    # Shape (group_count, effect_count, coefficient_count).
    jacobian: FloatArray
    # The effects' conditional covariance factors, shape (group_count, effect_count, effect_count).
    covariance_factors: FloatArray
    error_set_count: int

    @property
    def error_count(self) -> int:
        """The number of errors that are appended to the coefficients."""
        return self.error_set_count * int(self.effects.shape[1])

    def compute_log_frailties(
        self, layout: ParameterLayout, covariates: Covariates, coefficients: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the log frailties, shape (point_count, row_count), and their Jacobian.

        The Jacobian has shape (row_count, coefficient_count + error_count).
        """
        group_indices, effect_design = _build_effect_design(layout, covariates)
        row_count = len(group_indices)
        error_jacobian = np.zeros((row_count, self.error_set_count, self.effects.shape[1]))
        if self.error_set_count:
            cycles, set_indices = np.divmod(group_indices, self.error_set_count)
            factors = np.einsum("ri,rij->rj", effect_design, self.covariance_factors[group_indices])
            error_jacobian[np.arange(row_count), set_indices] = factors * (-1.0) ** cycles[:, None]
        coefficient_jacobian = np.einsum("ri,ric->rc", effect_design, self.jacobian[group_indices])
        jacobian = np.hstack([coefficient_jacobian, error_jacobian.reshape(row_count, -1)])
        steps = coefficients - np.pad(self.coefficients, (0, self.error_count))
        # A parameter at its boundary of 0 is a huge step away in its log, but not in its value.
        log_steps = steps[:, layout.bounded_indices]
        steps[:, layout.bounded_indices] = np.maximum(log_steps, np.expm1(np.minimum(log_steps, 0)))
        log_frailties = (effect_design * self.effects[group_indices]).sum(axis=1)
        return log_frailties + steps @ jacobian.T, jacobian


@dataclass(frozen=True)
class ParameterValues:
    """One or more points in a model's coefficient space: an estimate, or draws."""

    layout: ParameterLayout
    follow_up: FollowUpSummary
    # Shape (point_count, coefficient_count).
    coefficients: FloatArray
    # For an estimate, the matrix L with covariance L @ L.T, shape (coefficient_count, error_count).
    # Draws need no tangents, so theirs has no columns.
    covariance_factor: FloatArray
    # The frailty on which the curves are conditional, or None for the marginal curves.
    frailty: LinearizedFrailty | SampledFrailty | None = None

    def condition_on(self, frailty: LinearizedFrailty) -> ParameterValues:
        """Return this estimate conditional on `frailty`.

        The frailty's errors become the last coefficients and the first columns of the factor.
        """
        error_count = frailty.error_count
        coefficient_count, column_count = self.covariance_factor.shape
        covariance_factor = np.block(
            [
                [np.zeros((coefficient_count, error_count)), self.covariance_factor],
                [np.eye(error_count, error_count + column_count)],
            ]
        )
        coefficients = np.pad(self.coefficients, [(0, 0), (0, error_count)])
        return ParameterValues(
            self.layout, self.follow_up, coefficients, covariance_factor, frailty
        )

    def with_coefficients(self, coefficients: FloatArray) -> ParameterValues:
        """Return the points `coefficients` of the same model, without a covariance."""
        return ParameterValues(
            self.layout, self.follow_up, coefficients, self.covariance_factor[:, :0], self.frailty
        )

    def with_effects(self, effects: FloatArray) -> ParameterValues:
        """Condition every point on the same `effects`, shape (group_count, effect_count)."""
        # The appended column is the draw index, which is 0 for every point.
        coefficients = np.pad(self.coefficients, [(0, 0), (0, 1)])
        frailty = SampledFrailty(effects[None])
        return ParameterValues(
            self.layout, self.follow_up, coefficients, coefficients[:0].T, frailty
        )

    def condition_on_uncured(self) -> ParameterValues:
        """Return these points for the curves of the subjects who are not cured."""
        model = self.layout.model
        if not (cure := model.cure):
            raise DataError("This model has no cure fraction. Omit `uncured`.")
        if self.layout.frailty and not (cure.is_mixture or self.frailty):
            raise DataError(
                "In a non-mixture model the cure probability depends on the frailty, so "
                'uncured=True needs a frailty value. Use frailty_at="typical".'
            )
        model = replace(model, cure=replace(cure, is_conditional_on_uncured=True))
        return replace(
            self,
            layout=replace(self.layout, model=model),
            follow_up=replace(self.follow_up, has_plateau=None),
        )

    @property
    def without_covariance(self) -> ParameterValues:
        """These points with an empty covariance factor, so that no tangents are computed."""
        return self.with_coefficients(self.coefficients)


def get_point_estimate(fitted_model: FittedModel) -> ParameterValues:
    """Return the estimate, with the covariance factor that the delta method needs."""
    estimate = fitted_model.estimate
    # A curve that is constant along a flat direction keeps a usable interval. Any other, such as
    # that of a factor level without events, gets an interval that spans the quantity's range.
    flat_factor = estimate.flat_directions * estimate.flat_errors
    covariance_factor = np.hstack([estimate.covariance_factor, flat_factor])
    if estimate.status == "unbounded":
        covariance_factor = covariance_factor * np.nan
    return ParameterValues(
        estimate.layout, estimate.follow_up, estimate.coefficients[None], covariance_factor
    )
