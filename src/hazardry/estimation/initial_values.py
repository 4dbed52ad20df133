"""The initial values of a model, and the axes along which they are perturbed."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hazardry.arrays import FloatArray
from hazardry.estimation.preconditioner import DataScales, Preconditioner
from hazardry.likelihood.blocks import RowBlock
from hazardry.model.layout import ParameterLayout

# A reference profile is outside the data if it is this many standard deviations from a mean.
_MAX_REFERENCE_DEVIATIONS = 3
# The frequencies and phases of the cosines that define the invariant axes. They are arbitrary, and
# only have to differ.
_COSINE_PARAMETER_RANGE = (1, 30)


@dataclass(frozen=True, eq=False)
class StartingPoints:
    """Initial values in the coordinates of the `preconditioner`."""

    layout: ParameterLayout
    preconditioner: Preconditioner
    blocks: Sequence[RowBlock]
    scales: DataScales

    @property
    def is_reference_outside_data(self) -> bool:
        """Whether the model depends on a reference profile that is far from the data's mean."""
        layout = self.layout
        limits = _MAX_REFERENCE_DEVIATIONS * np.sqrt(np.diag(self.scales.covariance))
        return any(
            (np.abs(layout.compute_mean_offsets(block)) > limits)[layout.get_columns(block)].any()
            for block in layout.blocks
        )

    @cached_property
    def invariant_axes(self) -> FloatArray:
        """Orthonormal rows that denote the same directions under any recoding of the covariates.

        Random steps are drawn along them. Each block's axes orthonormalize the cross moments of its
        columns with arbitrary cosines of log time.
        """
        layout, times = self.layout, self.scales.times
        axes = np.eye(layout.size)
        cosine_count = max(
            (len(layout.get_effect_indices(block)) for block in layout.blocks), default=0
        )
        draws = np.random.default_rng(0).uniform(*_COSINE_PARAMETER_RANGE, (cosine_count, 2))
        frequencies, phases = draws.T[:, :, None]
        sums = np.zeros((len(layout.means) + 1, cosine_count))
        for row_block in self.blocks:
            weights, first_input, second_input = row_block.inputs[:3]
            # The first input is a log time. It is infinite at an interval's lower bound of 0.
            log_times = np.where(np.isfinite(first_input), first_input, second_input)
            standardized_times = (log_times - times.center) / times.scale
            cosines = np.cos(frequencies * standardized_times + phases)
            sums += row_block.design_matrix.sum_rows(weights * cosines).T
        for block in layout.blocks:
            columns, indices = layout.get_columns(block), layout.get_effect_indices(block)
            submatrix = np.ix_(indices, indices)
            moments = sums[1:] + np.outer(layout.compute_mean_offsets(block), sums[0])
            q_factor, r_factor = np.linalg.qr(
                self.preconditioner.matrix[submatrix] @ moments[columns, : len(columns)]
            )
            axes[submatrix] = (q_factor * np.copysign(1, np.diag(r_factor))).T
        return axes

    @cached_property
    def initial_points(self) -> FloatArray:
        """The baseline's initial values with every effect at 0, shape (point_count, size)."""
        thetas = self.layout.model.build_starts(self.scales.times)
        return self.to_points(np.array(thetas, dtype=float))

    def to_points(self, thetas: FloatArray) -> FloatArray:
        """Convert `thetas`, shape (point_count, parameter_count), to points with no effects."""
        layout = self.layout
        coefficients = np.zeros((len(thetas), layout.size))
        coefficients[:, layout.parameter_indices] = thetas[:, None, layout.free_parameters]
        return self.preconditioner.to_coordinates(coefficients)
