"""A model's coefficients as two padded arrays, so that similar models share compiled code.

A compiled program takes the parameters, with shape (stratum_capacity, parameter_count), and the
effects, with shape (block_capacity, column_capacity). They are flattened into one padded vector,
whose entries are constant for fixed values and for padding.
"""

from typing import Any, NamedTuple

import numpy as np

from hazardry.arrays import FloatArray
from hazardry.model.layout import Effect, ParameterLayout

# The effects array has at least this size on each axis, so that all small models have one shape.
_MIN_EFFECT_CAPACITY = 4


def round_up_to_power_of_two(size: int, minimum: int = 1) -> int:
    """Return the smallest power of two that is at least `size`, or `minimum` if that is larger."""
    return max(minimum, 1 << max(size - 1, 0).bit_length())


class PaddedShape(NamedTuple):
    """The shape of the parameter array, followed by that of the effects array."""

    stratum_capacity: int
    parameter_count: int
    block_capacity: int
    # It includes the constant row of the covariate matrix.
    column_capacity: int

    @property
    def size(self) -> int:
        """The length of the padded vector."""
        return (
            self.stratum_capacity * self.parameter_count
            + self.block_capacity * self.column_capacity
        )

    def split(self, padded: Any) -> tuple[Any, Any]:
        """Return the parameter array and the effects array in the NumPy or JAX vector `padded`."""
        effects_start = self.stratum_capacity * self.parameter_count
        return padded[:effects_start].reshape(self[:2]), padded[effects_start:].reshape(self[2:])


class PaddedLayout:
    """The map `fixed_values + coefficients @ scatter_matrix` to the padded vector of `layout`."""

    def __init__(self, layout: ParameterLayout) -> None:
        self.layout = layout
        self.shape = shape = PaddedShape(
            round_up_to_power_of_two(layout.stratum_count),
            len(layout.model.parameters),
            round_up_to_power_of_two(len(layout.blocks), _MIN_EFFECT_CAPACITY),
            round_up_to_power_of_two(len(layout.means) + 1, _MIN_EFFECT_CAPACITY),
        )
        self.theta_indices, self._effect_indices = shape.split(np.arange(shape.size))
        self.fixed_values = np.zeros(shape.size)
        self.scatter_matrix = np.zeros((layout.size, shape.size))
        # Padding strata repeat the last real stratum, so that their parameters are valid too.
        source_strata = np.arange(shape.stratum_capacity).clip(max=layout.stratum_count - 1)
        self.scatter_matrix[
            layout.parameter_indices[source_strata], self.theta_indices[:, layout.free_parameters]
        ] = 1
        for index, value in layout.fixed_parameters.items():
            self.fixed_values[self.theta_indices[:, index]] = value
        for index, effect in enumerate(layout.effects, layout.intercept_count):
            self.scatter_matrix[index, self.get_effect_index(effect)] = 1
        for effect, value in layout.fixed_effects.items():
            self.fixed_values[self.get_effect_index(effect)] = value
        # The first index of each coefficient in the padded vector.
        self.coefficient_indices = self.scatter_matrix.argmax(axis=1)

    def get_effect_index(self, effect: Effect) -> int:
        """Return the index of `effect` in the padded vector."""
        return int(self._effect_indices[self.layout.blocks.index(effect.block), effect.column + 1])

    def to_padded(self, coefficients: FloatArray) -> FloatArray:
        """Return the padded vector for `coefficients`, which may have a leading axis of points."""
        return np.asarray(self.fixed_values + coefficients @ self.scatter_matrix)

    @property
    def loadings(self) -> FloatArray:
        """Each block's weights on the channels, with shape (block_capacity, channel_count)."""
        loadings = np.zeros((self.shape.block_capacity, self.layout.channel_count))
        for index, block in enumerate(self.layout.blocks):
            loadings[index] = self.layout.build_loading(block)
        return loadings

    def compute_profile_distances(self, *, centered: bool) -> FloatArray:
        """Return each column's mean minus its reference value, in the shape of the effects array.

        The keyword selects the centered or the uncentered blocks. The other rows are 0.
        """
        layout = self.layout
        distances = np.zeros(self.shape[2:])
        for index, block in enumerate(layout.blocks):
            if (block in layout.centered_blocks) == centered:
                distances[index, 1 : 1 + len(layout.means)] = layout.means - layout.reference
        return distances
