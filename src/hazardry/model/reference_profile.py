"""Converts the baseline between the mean profile, where it is stored, and the reference profile."""

from collections.abc import Sequence

import numpy as np

from hazardry.arrays import FloatArray, NumericArray
from hazardry.model import invariance
from hazardry.model.layout import ParameterLayout


def to_reference_profile(layout: ParameterLayout, coefficients: NumericArray) -> NumericArray:
    """Return `theta` at the reference profile: (parameter_count, point_count, stratum_count).

    `coefficients` has shape (point_count, coefficient_count).
    """
    blocks = [block for block in layout.blocks if block in layout.centered_blocks]
    theta = layout.to_theta(coefficients)
    return _shift_baseline(layout, theta, coefficients, blocks, layout.reference - layout.means)


def from_reference_profile(
    layout: ParameterLayout, theta: NumericArray, coefficients: NumericArray
) -> NumericArray:
    """Return `theta` at the mean profile: the inverse of `to_reference_profile`.

    Only the effects are read from `coefficients`.
    """
    blocks = [block for block in reversed(layout.blocks) if block in layout.centered_blocks]
    displacement = layout.means - layout.reference
    return _shift_baseline(layout, theta.copy(), coefficients, blocks, displacement)


def _shift_baseline(
    layout: ParameterLayout,
    theta: NumericArray,
    coefficients: NumericArray,
    blocks: Sequence[str],
    displacement: FloatArray,
) -> NumericArray:
    """Return `theta` after it absorbs a `displacement` of the design columns in each of `blocks`.

    `theta` may be modified in place.
    """
    for block in blocks:
        effects = coefficients[:, layout.get_effect_indices(block)]
        free_shift = effects @ displacement[layout.get_columns(block)]
        fixed_shift = sum(
            value * displacement[effect.column]
            for effect, value in layout.fixed_effects.items()
            if effect.block == block
        )
        shift = (free_shift + fixed_shift)[:, None]
        if block in layout.ancillary_blocks:
            theta[layout.ancillary_blocks[block]] += shift
        else:
            weights = layout.structure.blocks[block].predictor_weights
            theta = np.array(invariance.absorb_shift(layout.model, list(theta), weights, shift))
    return theta
