"""Determines whether a model depends on the origin of its covariates or on the unit of time."""

import dataclasses

import numpy as np

from hazardry.arrays import FloatArray
from hazardry.likelihood.curves import differentiate_log_curves
from hazardry.model import invariance
from hazardry.model.baselines.registry import is_built_in
from hazardry.model.layout import Effect, ParameterLayout
from hazardry.model.structures import STRUCTURES
from hazardry.model.survival_model import PREDICTOR_COUNT

# The value of each block's predictor in the numerical test. It is nonzero to avoid special cases.
_GENERIC_PREDICTOR_VALUE = 0.2
# A shift is absorbed if its least-squares residual, relative to its norm, is no larger than this.
_RESIDUAL_TOLERANCE = 1e-7


def depends_on_reference(
    layout: ParameterLayout, coefficients: FloatArray, log_times: FloatArray
) -> bool:
    """Return whether shifting the origin of a covariate changes the model.

    A custom baseline need not declare its invariances, so it is tested numerically at
    `coefficients` and `log_times`.
    """
    blocks = set(layout.blocks) - layout.centered_blocks
    if blocks and not is_built_in(layout.model.baseline) and not layout.ancillary_blocks:
        shifts = [layout.structure.blocks[block].predictor_weights for block in blocks]
        return not _can_absorb_shifts(layout, coefficients, log_times, shifts)
    return bool(blocks)


def depends_on_unit(
    layout: ParameterLayout, coefficients: FloatArray, log_times: FloatArray
) -> bool:
    """Return whether changing the unit of time changes the model.

    A custom baseline is tested numerically at `coefficients` and `log_times`.
    """
    if not is_built_in(layout.model.baseline):
        return not _can_absorb_shifts(layout, coefficients, log_times, [(1, 1, 1)])
    effects = (*layout.effects, *layout.fixed_effects)
    # A change of unit transfers one parameter's effects to another parameter. Any other block with
    # the same columns can absorb them.
    unmatched_indices = [
        parameter_index
        for block, parameter_index in layout.ancillary_blocks.items()
        if not {effect.column for effect in effects if effect.block == block}
        <= {effect.column for effect in layout.effects if effect.block != block}
    ]
    return not invariance.is_unit_invariant(
        layout.model, layout.fixed_parameters, unmatched_indices
    )


def _can_absorb_shifts(
    layout: ParameterLayout,
    coefficients: FloatArray,
    log_times: FloatArray,
    shifts: list[tuple[int, int, int]],
) -> bool:
    """Return whether the baseline's parameters reproduce each shift of (u1, u2, u3) in log H.

    The test is to first order: the shifts' derivatives must lie in the span of the parameters'.
    """
    structure = STRUCTURES["amoud"]
    effects = [Effect(block, 0) for block in structure.blocks]
    general_layout = dataclasses.replace(
        layout.with_structure(structure), effects=effects, fixed_effects={}
    )
    theta = layout.to_theta(coefficients[None])[:, 0, 0]
    predictors = np.zeros(PREDICTOR_COUNT)
    for block in layout.structure.blocks.keys() & set(layout.blocks):
        weights = np.array(layout.structure.blocks[block].predictor_weights)
        predictors += _GENERIC_PREDICTOR_VALUE * weights
    log_cumulative, _ = differentiate_log_curves(
        general_layout,
        np.concatenate([predictors, theta])[:, None, None],
        log_times[None],
        general_layout.expansion.tangent_matrix,
    )
    free_count = len(layout.free_parameters)
    tangents = log_cumulative.tangents[: free_count + PREDICTOR_COUNT, 0]
    tangents = tangents[:, np.isfinite(tangents).all(axis=0)]
    parameter_jacobian = tangents[:free_count].T
    targets = tangents[free_count:].T @ np.array(shifts).T
    residuals = targets - parameter_jacobian @ np.linalg.lstsq(parameter_jacobian, targets)[0]
    return bool(np.linalg.norm(residuals) <= _RESIDUAL_TOLERANCE * np.linalg.norm(targets))
