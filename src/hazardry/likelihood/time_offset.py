"""A cumulative covariate history as an offset to each row's time (Cox and Oakes, 1984).

In each earlier segment, baseline time has advanced at the rate `exp(u1)`. On the time scale of the
current row, it therefore exceeds the observed time by
`sum(duration * expm1(u1_earlier - u1_current))`.
"""

from functools import cached_property

import numpy as np

from hazardry.arrays import FloatArray
from hazardry.data.history import History
from hazardry.model.layout import ParameterLayout
from hazardry.numerics.derivatives import build_pair_indices


class CumulativeTimeOffset:
    """The time offsets of the terms in `history`, and their derivatives.

    `expanded` holds one stratum's expanded coefficients, with shape (point_count, expanded_count).
    The attribute `offsets` has shape (point_count, term_count).
    """

    def __init__(self, history: History, layout: ParameterLayout, expanded: FloatArray) -> None:
        self._layout = layout
        self._term_count = len(history.start_indices)
        self._segment_terms, durations, self._covariate_changes = history.earlier_segments
        predictor_changes = layout.expansion.compute_channels(expanded, self._covariate_changes)[0]
        segment_offsets = durations * np.expm1(predictor_changes)
        self.offsets = self._sum_by_term(segment_offsets)
        self._scaled_durations = segment_offsets + durations

    def _sum_by_term(self, values: FloatArray) -> FloatArray:
        """Sum `values`, shape (..., segment_count), to the shape (..., term_count)."""
        sums = np.zeros((*values.shape[:-1], self._term_count))
        if len(starts := np.flatnonzero(np.diff(self._segment_terms, prepend=-1))):
            sums[..., self._segment_terms[starts]] = np.add.reduceat(values, starts, axis=-1)
        return sums

    @cached_property
    def _change_gradients(self) -> FloatArray:
        """The gradient of each segment's change in u1, shape (expanded_count, segment_count)."""
        expansion = self._layout.expansion
        directions, matrix_rows = expansion.term_indices
        return np.asarray(
            expansion.tangent_matrix[directions, :1] * self._covariate_changes[matrix_rows]
        )

    @cached_property
    def gradients(self) -> FloatArray:
        """The gradients of `offsets`, with shape (expanded_count, point_count, term_count)."""
        return self._sum_by_term(self._change_gradients[:, None] * self._scaled_durations)

    def apply_chain_rule(
        self, outputs: FloatArray, matrix: FloatArray
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Eliminate the offset, which is the last tangent direction, from a kernel's `outputs`.

        Returns:
            The outputs along the other directions, and the offset's contributions to the gradient
            and to the Hessian in the expanded coefficients.
        """
        directions, matrix_rows = self._layout.expansion.term_indices
        offset_direction = len(self._layout.expansion.tangent_matrix)
        pair_outputs = 2 + offset_direction + build_pair_indices(offset_direction + 1)
        first_derivatives = outputs[1 + offset_direction]
        second_derivatives = outputs[pair_outputs[offset_direction, offset_direction], :, None]
        mixed_derivatives = (
            outputs[pair_outputs[directions, offset_direction]] * matrix[matrix_rows, None]
        ).transpose(1, 0, 2)
        gradients = self.gradients.transpose(1, 0, 2)
        half_hessian = (mixed_derivatives + gradients * second_derivatives / 2) @ gradients.mT
        # The offset is nonlinear in the coefficients, so its Hessian contributes too.
        segment_weights = first_derivatives[:, self._segment_terms] * self._scaled_durations
        curvature = (self._change_gradients * segment_weights[:, None]) @ self._change_gradients.T
        remaining_indices = np.r_[
            : 1 + offset_direction, pair_outputs[np.triu_indices(offset_direction)]
        ]
        return (
            outputs[remaining_indices],
            (gradients * first_derivatives[:, None]).sum(axis=2),
            half_hessian + half_hessian.mT + curvature,
        )
