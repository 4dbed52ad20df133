"""The frailty on which a prediction is conditional: the median, or each group's prediction."""

import numpy as np

from hazardry.arrays import FloatArray, IndexArray
from hazardry.estimation.fitted_model import FittedModel
from hazardry.prediction.curves.parameter_values import LinearizedFrailty
from hazardry.prediction.frailty.group_effects import estimate_group_effects
from hazardry.prediction.frailty.log_distribution import LogFrailtyDistribution

# An average gives independent errors to at most this many groups. Further groups reuse them with
# alternating signs, which is correct on average; by then they add little to the total variance.
_MAX_INDEPENDENT_GROUPS = 128
# The central-difference step in the frailty parameter, for the derivative of the median.
_DIFFERENCE_STEP = 0.01


def linearize_median_frailty(fitted_model: FittedModel) -> LinearizedFrailty:
    """Return the median log frailty and its Jacobian, for frailty_at="typical"."""
    layout, distribution = fitted_model.estimate.layout, fitted_model.frailty.distribution
    effect_count = distribution.effect_count
    effects = np.zeros((1, effect_count))
    jacobian = np.zeros((1, effect_count, layout.size))
    if not distribution.has_normal_effects:
        theta = fitted_model.frailty_theta[0]
        backward, effects[0, 0], forward = (
            LogFrailtyDistribution(distribution, theta + step).compute_quantiles(np.array([0.5]))[0]
            for step in (-_DIFFERENCE_STEP, 0, _DIFFERENCE_STEP)
        )
        parameter_index = layout.model.frailty_slice.start
        if parameter_index in layout.free_parameters:
            coefficient_index = layout.get_parameter_indices(parameter_index)[0]
            jacobian[0, 0, coefficient_index] = (forward - backward) / (2 * _DIFFERENCE_STEP)
    covariance_factors = np.zeros((1, effect_count, effect_count))
    return LinearizedFrailty(
        fitted_model.estimate.coefficients, effects, jacobian, covariance_factors, error_set_count=0
    )


def linearize_group_frailties(
    fitted_model: FittedModel, *, is_averaged: bool, requested_groups: IndexArray | None = None
) -> LinearizedFrailty:
    """Return each group's predicted effects and their uncertainty, for frailty_at="group".

    The groups need independent errors only if their curves are averaged. If `requested_groups`
    has group codes, only the rows of those groups are read, and the other groups' values are NaN.
    """
    data = fitted_model.require_training_data()
    assert data.group is not None
    is_requested = np.full(len(data.group_labels), requested_groups is None)
    if requested_groups is not None:
        is_requested[requested_groups] = True
        # The search for a group's mode needs at least one group.
        is_requested[0] |= not is_requested.any()
        data = data.take(np.flatnonzero(is_requested[data.group]))
    effects = estimate_group_effects(fitted_model, np.zeros(0), data)
    eigenvalues, eigenvectors = np.linalg.eigh(effects.covariances)
    covariance_factors = eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))[:, None]

    def scatter_to_groups(values: FloatArray) -> FloatArray:
        all_values = np.full((len(is_requested), *values.shape[1:]), np.nan)
        all_values[is_requested] = values
        return all_values

    return LinearizedFrailty(
        fitted_model.estimate.coefficients,
        scatter_to_groups(effects.predictions),
        scatter_to_groups(effects.jacobian),
        scatter_to_groups(covariance_factors),
        error_set_count=min(len(is_requested), _MAX_INDEPENDENT_GROUPS) if is_averaged else 1,
    )
