"""Tests whether a baseline can absorb a shift of the covariates or a change of time unit."""

from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from hazardry.arrays import FloatArray, NumericArray
from hazardry.model.structures import PredictorWeights
from hazardry.model.survival_model import SurvivalModel

# Maps `theta` to that of the transformed baseline, or to None if the family has no such member.
type ThetaTransform = Callable[[Sequence[NumericArray]], Sequence[NumericArray] | None]

# A transform is tested at one generic point. These values have no special meaning.
_TEST_SHIFT = np.array(0.37)
_TEST_THETA_START = 0.3
_TEST_THETA_STEP = 0.1
# A smaller change in `theta` is rounding error.
_CHANGE_TOLERANCE = 1e-12


def absorb_shift(
    model: SurvivalModel,
    theta: Sequence[NumericArray],
    predictor_weights: PredictorWeights,
    shift: NumericArray,
) -> Sequence[NumericArray] | None:
    """Return the `theta` whose baseline is the curve at the predictors `shift * predictor_weights`.

    Return None if that curve is not in the baseline's family.
    """
    time_weight, odds_weight, hazard_weight = predictor_weights
    shifted_theta: Sequence[NumericArray] | None = theta
    for transform, weight in (
        (model.baseline.accelerated, time_weight),
        (model.baseline.scale_odds, odds_weight - time_weight),
        (model.baseline.scale_hazard, hazard_weight - time_weight),
    ):
        if weight and shifted_theta is not None:
            shifted_theta = model.transform_baseline(transform, shifted_theta, weight * shift)
    return shifted_theta


def is_shift_invariant(
    model: SurvivalModel,
    predictor_weights: PredictorWeights,
    *,
    uses_odds: bool,
    fixed_parameters: Mapping[int, float],
    varying_indices: Collection[int],
) -> bool:
    """Return whether the baseline's intercepts can absorb a constant in one block's predictor.

    The `fixed_parameters` must not change, and the change must not depend on the parameters at
    `varying_indices`, which have covariates.
    """
    time_weight, _, hazard_weight = predictor_weights
    # Scaling H does not commute with scaling the odds.
    if uses_odds and hazard_weight != time_weight:
        return False
    return _is_absorbable(
        lambda theta: absorb_shift(model, theta, predictor_weights, _TEST_SHIFT),
        model,
        fixed_parameters,
        varying_indices,
    )


def is_unit_invariant(
    model: SurvivalModel, fixed_parameters: Mapping[int, float], varying_indices: Collection[int]
) -> bool:
    """Return whether the baseline's intercepts can absorb a change of time unit.

    The arguments are as for `is_shift_invariant`.
    """
    return _is_absorbable(
        lambda theta: model.transform_baseline(
            model.baseline.rescale_time_unit, theta, _TEST_SHIFT
        ),
        model,
        fixed_parameters,
        varying_indices,
    )


def _is_absorbable(
    transform: ThetaTransform,
    model: SurvivalModel,
    fixed_parameters: Mapping[int, float],
    varying_indices: Collection[int],
) -> bool:
    """Return whether `transform` changes only free parameters, independently of varying ones."""
    parameter_count = len(model.parameters)
    theta = np.array(
        [
            fixed_parameters.get(index, _TEST_THETA_START + _TEST_THETA_STEP * index)
            for index in range(parameter_count)
        ]
    )

    def compute_change(theta: FloatArray) -> FloatArray | None:
        transformed = transform(list(theta))
        return None if transformed is None else np.array(transformed) - theta

    change = compute_change(theta)
    if change is None or np.abs(change[list(fixed_parameters)]).max(initial=0) > _CHANGE_TOLERANCE:
        return False
    for index in varying_indices:
        perturbed_change = compute_change(theta + np.eye(parameter_count)[index])
        if perturbed_change is None or np.abs(perturbed_change - change).max() > _CHANGE_TOLERANCE:
            return False
    return True
