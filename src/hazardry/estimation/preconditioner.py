"""The linear change of variables in which the optimizer works."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hazardry.arrays import FloatArray
from hazardry.model.layout import ParameterLayout
from hazardry.model.time_summaries import EventTimeSummary
from hazardry.numerics.linear_algebra import compute_qr_r_factor
from hazardry.numerics.linear_map import LinearMap


@dataclass(frozen=True, eq=False)
class DataScales:
    """The summaries of the rows that set the scale of steps, starts and tolerances."""

    times: EventTimeSummary
    # The covariance of the design columns, with shape (column_count, column_count).
    covariance: FloatArray
    # The number of subjects that a row of weight 1 represents.
    mean_count: float


@dataclass(frozen=True, eq=False)
class Preconditioner:
    """Coordinates in which a unit step changes a typical row's linear predictors by about 1."""

    layout: ParameterLayout
    covariance: FloatArray

    def to_coefficients(self, points: FloatArray) -> FloatArray:
        """Return the coefficients of `points`, whose last axis has the coordinates."""
        return self._coefficient_map.apply(points)

    def to_coordinates(self, coefficients: FloatArray) -> FloatArray:
        """Return the points that have these `coefficients` along their last axis."""
        return np.asarray(coefficients @ self.inverse_matrix)

    @cached_property
    def matrix(self) -> FloatArray:
        """The map from coordinates to coefficients, shape (coordinate_count, coefficient_count).

        It is triangular, so a linear dependence appears in the order of the design columns.
        """
        return self._assemble_blocks(
            self.layout.expansion.orthonormal_steps,
            [np.tril(np.linalg.inv(factor)) for factor in self._block_factors],
        )

    @cached_property
    def inverse_matrix(self) -> FloatArray:
        """The map from coefficients to coordinates, shape (coefficient_count, coordinate_count)."""
        inverse_steps = np.linalg.inv(self.layout.expansion.orthonormal_steps)
        return self._assemble_blocks(inverse_steps, self._block_factors)

    @cached_property
    def _coefficient_map(self) -> LinearMap:
        return LinearMap(self.matrix)

    @cached_property
    def _block_factors(self) -> list[FloatArray]:
        """A lower triangular factor of the second moments of each block's columns."""
        layout = self.layout
        factors = []
        for block in layout.blocks:
            columns = layout.get_columns(block)
            factor = np.linalg.cholesky(self.covariance[np.ix_(columns, columns)])
            offsets = layout.compute_mean_offsets(block)[columns]
            if offsets.any():
                # QR factors the second moments without squaring means that may far exceed the
                # scales. Its signs can depend on rounding error, so they are made positive.
                factor = compute_qr_r_factor(np.vstack([offsets, factor.T])).T
                factor *= np.sign(np.diag(factor))
            if block in layout.ancillary_blocks:
                factor *= math.sqrt(np.diag(layout.metric)[layout.ancillary_blocks[block]])
            factors.append(factor)
        return factors

    def _assemble_blocks(
        self, parameter_matrix: FloatArray, effect_matrices: list[FloatArray]
    ) -> FloatArray:
        """Return the matrix with `parameter_matrix` for each stratum, and one for each block."""
        layout = self.layout
        matrix = np.zeros((layout.size, layout.size))
        indices = layout.parameter_indices
        matrix[indices[:, :, None], indices[:, None]] = parameter_matrix
        for block, effect_matrix in zip(layout.blocks, effect_matrices, strict=True):
            indices = layout.get_effect_indices(block)
            matrix[np.ix_(indices, indices)] = effect_matrix
        return matrix
