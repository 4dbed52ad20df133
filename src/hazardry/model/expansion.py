"""The linear maps from a model's coefficients to the channels of a row.

The *channels* of a row are its linear predictors: u1, u2, u3 and the model's parameters. A
*direction* is a tangent vector in the space of channels, one for each block and each free
parameter. A *cell* is an expanded coefficient: it multiplies one direction and one row of the
covariate matrix, whose row 0 is constant and whose other rows are centered. The likelihood's
derivatives are accumulated with respect to the cells, which are linear in the coefficients.
"""

from functools import cached_property

import numpy as np

from hazardry.arrays import FloatArray, IndexArray
from hazardry.model.survival_model import PREDICTOR_COUNT
from hazardry.numerics.design_matrix import DenseDesignMatrix, DesignMatrix
lazy from hazardry.model.layout import ParameterLayout


class LinearExpansion:
    """The maps from the coefficients of `layout` to cells, and from cells to channels."""

    def __init__(self, layout: ParameterLayout) -> None:
        self._layout = layout

    @cached_property
    def orthonormal_steps(self) -> FloatArray:
        """A matrix whose rows are steps in the free parameters, orthonormal in the metric."""
        free_indices = self._layout.free_parameters
        metric = self._layout.metric[np.ix_(free_indices, free_indices)]
        return np.tril(np.linalg.inv(np.linalg.cholesky(metric)))

    @cached_property
    def _directions(self) -> tuple[FloatArray, dict[str, int]]:
        """The `tangent_matrix`, and the index of each block's direction in it."""
        layout = self._layout
        free_indices = layout.free_parameters
        # A spline's parameters are so correlated that second derivatives along their axes would
        # lose most of their precision. Only a parameter with covariates needs its coordinate axis.
        tangents = np.zeros((len(free_indices), layout.channel_count))
        tangents[:, PREDICTOR_COUNT + np.array(free_indices, dtype=int)] = self.orthonormal_steps
        direction_by_block = {}
        for block in dict.fromkeys(effect.block for effect in layout.effects):
            if layout.ancillary_blocks.get(block) in free_indices:
                direction_by_block[block] = free_indices.index(layout.ancillary_blocks[block])
                tangents[direction_by_block[block]] = layout.build_loading(block)
            else:
                direction_by_block[block] = len(tangents)
                tangents = np.vstack([tangents, layout.build_loading(block)])
        return tangents, direction_by_block

    @property
    def tangent_matrix(self) -> FloatArray:
        """The directions, with shape (direction_count, channel_count)."""
        return self._directions[0]

    @cached_property
    def term_indices(self) -> tuple[IndexArray, IndexArray]:
        """The direction index and the covariate matrix row of each cell of one stratum.

        The cells are each direction's constant, then one for each effect, then the constants that
        are specific to the stratum.
        """
        layout = self._layout
        tangents, direction_by_block = self._directions
        cells = [(direction, 0) for direction in range(len(tangents))]
        cells += [
            (direction_by_block[effect.block], effect.column + 1) for effect in layout.effects
        ]
        cells += [(direction, 0) for direction in range(len(layout.free_parameters))]
        directions, matrix_rows = np.array(cells, dtype=np.intp).reshape(-1, 2).T
        return directions, matrix_rows

    @cached_property
    def shared_count(self) -> int:
        """The number of cells that all strata share. They precede the others."""
        return len(self.tangent_matrix) + len(self._layout.effects)

    @cached_property
    def stratum_cells(self) -> IndexArray:
        """The indices of each stratum's own cells, with shape (stratum_count, free_count)."""
        indices = self._layout.parameter_indices
        return self.shared_count + np.arange(indices.size).reshape(indices.shape)

    def get_stratum_indices(self, stratum: int) -> IndexArray:
        """Return the indices of the cells of `stratum` among the cells of all strata."""
        return np.concatenate([np.arange(self.shared_count), self.stratum_cells[stratum]])

    @cached_property
    def matrix(self) -> FloatArray:
        """The map to the cells of all strata, with shape (coefficient_count, cell_count)."""
        layout = self._layout
        tangents, direction_by_block = self._directions
        free_indices = layout.free_parameters
        parameter_indices = layout.parameter_indices
        shared_count = self.shared_count
        matrix = np.zeros((layout.size, shared_count + parameter_indices.size))
        inverse_steps = np.linalg.inv(
            tangents[: len(free_indices), PREDICTOR_COUNT:][:, free_indices]
        )
        matrix[parameter_indices[:, :, None], self.stratum_cells[:, None]] = inverse_steps
        matrix[layout.intercept_count :, len(tangents) : shared_count] = np.eye(len(layout.effects))
        for block, direction in direction_by_block.items():
            offsets = layout.compute_mean_offsets(block)
            matrix[layout.get_effect_indices(block), direction] = offsets[layout.get_columns(block)]
        return matrix

    @property
    def random_slope_matrix(self) -> FloatArray:
        """The map that copies each random slope's standardized column into its channel.

        Its shape is (channel_count, column_count + 1).
        """
        layout = self._layout
        matrix = np.zeros((layout.channel_count, len(layout.means) + 1))
        first_channel = layout.channel_count - len(layout.random_slopes)
        for channel, random_slope in enumerate(layout.random_slopes, first_channel):
            matrix[channel, random_slope.column + 1] = 1 / random_slope.scale
        return matrix

    @cached_property
    def _cell_maps(self) -> tuple[FloatArray, FloatArray]:
        """The maps from a stratum's cells to the channels and to the covariate matrix's rows.

        Their shapes are (channel_count, 1, cell_count) and (cell_count, column_count + 1).
        """
        directions, matrix_rows = self.term_indices
        row_selection = np.zeros((len(matrix_rows), len(self._layout.means) + 1))
        row_selection[np.arange(len(matrix_rows)), matrix_rows] = 1
        return self.tangent_matrix[directions].T[:, None].copy(), row_selection

    @cached_property
    def _fixed_weights(self) -> FloatArray:
        """The fixed values' weights on the covariates: (channel_count, 1, column_count + 1)."""
        layout = self._layout
        weights = self.random_slope_matrix
        for index, value in layout.fixed_parameters.items():
            weights[PREDICTOR_COUNT + index, 0] = value
        for effect, value in layout.fixed_effects.items():
            loading = value * layout.build_loading(effect.block)
            weights[:, effect.column + 1] += loading
            weights[:, 0] += loading * layout.compute_mean_offsets(effect.block)[effect.column]
        return weights[:, None]

    def compute_channels(self, cells: FloatArray, matrix: DesignMatrix | FloatArray) -> FloatArray:
        """Return the channels, with shape (channel_count, point_count, row_count).

        `cells` holds one stratum's cells, with shape (point_count, cell_count). An array `matrix`
        has shape (column_count + 1, row_count).
        """
        loadings, row_selection = self._cell_maps
        if isinstance(matrix, np.ndarray):
            matrix = DenseDesignMatrix(matrix)
        weights = (loadings * cells) @ row_selection + self._fixed_weights
        channels = matrix.combine_columns(weights.reshape(-1, weights.shape[2]))
        return channels.reshape(len(weights), len(cells), matrix.row_count)

    def compute_stratified_channels(
        self, cells: FloatArray, matrix: DesignMatrix, strata: IndexArray, row_counts: IndexArray
    ) -> FloatArray:
        """Return the channels of `matrix`, whose rows are `row_counts` of each of `strata`.

        `cells` holds the cells of all strata, with shape (point_count, cell_count).
        """
        free_count = self.stratum_cells.shape[1]
        shared_cells = cells[:, : self.shared_count + free_count].copy()
        shared_cells[:, self.shared_count :] = 0
        channels = self.compute_channels(shared_cells, matrix)
        intercepts = cells[:, self.stratum_cells[strata]] @ self.tangent_matrix[:free_count]
        channels += intercepts.transpose(2, 0, 1).repeat(row_counts, axis=2)
        return channels
