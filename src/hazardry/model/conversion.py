"""Converts the coefficients of one model to those of another model of the same design."""

import collections
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from hazardry.arrays import FloatArray
from hazardry.model.layout import ParameterLayout
from hazardry.model.reference_profile import from_reference_profile, to_reference_profile


def convert_coefficients(
    coefficients: FloatArray,
    source: ParameterLayout,
    target: ParameterLayout,
    fixed_parameters: Mapping[int, float] = frozendict(),
) -> FloatArray:
    """Return the coefficients of `target` whose channels are closest to those of `source`.

    `coefficients` has shape (point_count, source.size). A parameter that `source` lacks takes its
    value from `fixed_parameters`, by its index in `target`, or else 0.
    """
    channel_count = min(source.channel_count, target.channel_count)
    # The weight of each design column in each channel.
    weights = np.zeros((len(coefficients), len(source.means), channel_count))
    for block in source.blocks:
        effects = coefficients[:, source.get_effect_indices(block), None]
        weights[:, source.get_columns(block)] += (
            effects * source.build_loading(block)[:channel_count]
        )
    # For each design column, the index of its coefficient in each block that has it.
    indices_by_column = collections.defaultdict[int, dict[str, int]](dict)
    for index, effect in enumerate(target.effects, target.intercept_count):
        indices_by_column[effect.column][effect.block] = index
    inverses = {
        blocks: np.linalg.pinv([target.build_loading(block)[:channel_count] for block in blocks])
        for blocks in set(map(tuple, indices_by_column.values()))
    }
    converted = np.zeros((len(coefficients), target.size))
    for column, indices in indices_by_column.items():
        converted[:, list(indices.values())] = weights[:, column] @ inverses[tuple(indices)]

    source_theta = to_reference_profile(replace(source, reference=target.reference), coefficients)
    names = (parameter.name for parameter in source.model.parameters)
    theta_by_name = dict(zip(names, source_theta, strict=True))
    theta = np.array(
        [
            theta_by_name.get(
                parameter.name, np.full_like(source_theta[0], fixed_parameters.get(index, 0))
            )
            for index, parameter in enumerate(target.model.parameters)
        ]
    )
    theta = from_reference_profile(target, theta, converted)
    converted[:, target.parameter_indices] = theta[target.free_parameters].transpose(1, 2, 0)
    return converted
