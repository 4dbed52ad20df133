"""Applies the chain rule from a kernel's directional derivatives to the coefficients."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from hazardry.arrays import FloatArray, IndexArray
from hazardry.likelihood.blocks import RowBlock, StratumSegments
from hazardry.likelihood.derivative_table import DerivativeTable
from hazardry.likelihood.time_offset import CumulativeTimeOffset
from hazardry.model.layout import ParameterLayout
from hazardry.numerics.linear_map import LinearMap
from hazardry.optimize.evaluation import BatchEvaluation


class DerivativeAccumulator:
    """Sums kernel outputs to gradients and Hessians in the expanded coefficients.

    An expanded coefficient is one tangent direction times one row of the covariate matrix. Points
    `x` have the coefficients `x @ basis`, and the expanded coefficients `x @ point_expansion`. The
    methods take the latter as `expanded`, with shape (point_count, expanded_count).
    """

    def __init__(self, layout: ParameterLayout, basis: FloatArray) -> None:
        self.layout = layout
        self.point_expansion = LinearMap(layout.expansion.matrix).apply(basis)
        self.expanded_count = self.point_expansion.shape[1]
        self._point_map = LinearMap(self.point_expansion)

    @cached_property
    def _table(self) -> DerivativeTable:
        return DerivativeTable(self.layout)

    def get_stratum_selection(self, stratum: int) -> IndexArray | slice:
        """Return the indices of the expanded coefficients of `stratum`."""
        if self.layout.stratum_count == 1:
            return slice(None)
        return self.layout.expansion.get_stratum_indices(stratum)

    def attach_time_offsets(self, block: RowBlock, expanded: FloatArray) -> RowBlock:
        """Return `block` with the time offsets of any cumulative history at `expanded`."""
        if not (block.history and self.layout.acts_on_time):
            return block
        stratum_expanded = expanded[:, self.get_stratum_selection(block.stratum)]
        return replace(
            block, time_offset=CumulativeTimeOffset(block.history, self.layout, stratum_expanded)
        )

    def compute_channels(self, block: RowBlock, expanded: FloatArray) -> FloatArray:
        """Return the channels of `block`, with shape (channel_count, point_count, term_count)."""
        expansion = self.layout.expansion
        if block.segments:
            strata, bounds = block.segments
            return expansion.compute_stratified_channels(
                expanded, block.design_matrix, strata, bounds[1:] - bounds[:-1]
            )
        return expansion.compute_channels(
            expanded[:, self.get_stratum_selection(block.stratum)], block.design_matrix
        )

    def accumulate(
        self, total: BatchEvaluation, point_slice: slice, block: RowBlock, outputs: FloatArray
    ) -> None:
        """Add the sums over the terms of `block` to `total`, at the points in `point_slice`.

        `outputs` has shape (output_count, point_count, term_count).
        """
        values, gradients, hessians = (array[point_slice] for array in total)
        matrix = block.design_matrix
        if block.segments:
            segment_sums = matrix.sum_segments(outputs, block.segments.bounds)
            self._accumulate_strata(gradients, hessians, block.segments, segment_sums)
            sums = self._table.gather(matrix, outputs, segment_sums.sum(axis=0))
            shared = slice(self.layout.expansion.shared_count)
            values += sums.values
            gradients[:, shared] += sums.gradients[:, shared]
            hessians[:, shared, shared] += sums.hessians[:, shared, shared]
            return
        indices = self.get_stratum_selection(block.stratum)
        row_indices = indices if isinstance(indices, slice) else indices[:, None]
        if block.time_offset:
            outputs, gradient, hessian = block.time_offset.apply_chain_rule(outputs, block.matrix)
            gradients[:, indices] += gradient
            hessians[:, row_indices, indices] += hessian
        sums = self._table.gather(matrix, outputs, matrix.sum_rows(outputs))
        values += sums.values
        gradients[:, indices] += sums.gradients
        hessians[:, row_indices, indices] += sums.hessians

    def _accumulate_strata(
        self,
        gradients: FloatArray,
        hessians: FloatArray,
        segments: StratumSegments,
        segment_sums: FloatArray,
    ) -> None:
        """Add the diagonal blocks and the border of the block-arrow Hessian, and their gradients.

        `segment_sums` has shape (segment_count, output_count, point_count, column_count).
        """
        expansion = self.layout.expansion
        count, cells = expansion.shared_count, expansion.stratum_cells[segments.strata]
        # A stratum's own cells multiply the constant, so their derivatives are all column sums.
        tables = segment_sums.transpose(2, 0, 1, 3).reshape(len(gradients), len(cells), -1)
        gradients[:, cells] += tables.take(self._table.gradient_indices[count:], 2)
        entries = tables.take(self._table.hessian_indices[count:], 2)
        hessians[:, cells[:, :, None], cells[:, None]] += entries[..., count:]
        hessians[:, cells, :count] += entries[..., :count]
        hessians.mT[:, cells, :count] += entries[..., :count]

    def expand_gradients(self, block: RowBlock, derivatives: FloatArray) -> FloatArray:
        """Return each term's gradient in the expanded coefficients of the block's stratum.

        The first derivatives along the tangent directions lead the first axis of `derivatives`.
        Its other axes are (point_count, term_count), as are those of the result.
        """
        directions, matrix_rows = self.layout.expansion.term_indices
        gradients = derivatives[directions] * block.design_matrix.to_dense(matrix_rows)[:, None]
        if block.time_offset:
            offset_direction = len(self.layout.expansion.tangent_matrix)
            gradients += derivatives[offset_direction] * block.time_offset.gradients
        return np.asarray(gradients)

    def sum_gradients(
        self, block: RowBlock, derivatives: FloatArray, starts: IndexArray
    ) -> FloatArray:
        """Return `expand_gradients`, summed over the consecutive terms from each of `starts`."""
        matrix, expansion = block.design_matrix, self.layout.expansion
        direction_count = len(expansion.tangent_matrix)
        # Summing first yields every column for every direction, so it needs long segments.
        has_long_segments = len(starts) * direction_count < block.term_count
        if matrix.sparse_column_count and has_long_segments and not block.time_offset:
            bounds = np.append(starts, block.term_count)
            sums = matrix.sum_segments(derivatives[:direction_count], bounds)
            return np.asarray(sums.transpose(1, 3, 2, 0)[expansion.term_indices])
        gradients = self.expand_gradients(block, derivatives)
        if len(starts) == block.term_count:
            return gradients
        return np.add.reduceat(gradients, starts, axis=2)

    def finalize(self, subtotals: list[BatchEvaluation]) -> BatchEvaluation:
        """Sum `subtotals`, and convert their derivatives to the coordinates of the points.

        A value becomes -inf if it or any of its derivatives is not finite.
        """
        values, gradients, hessians = subtotals[0]
        for subtotal in subtotals[1:]:
            values = values + subtotal.values
            gradients = gradients + subtotal.gradients
            hessians = hessians + subtotal.hessians
        gradients = self._point_map.transform_gradients(gradients)
        hessians = self._point_map.transform_hessians(hessians)
        entries = hessians.reshape(len(values), -1)
        is_finite = np.isfinite(values + np.vecdot(entries, entries) + gradients.sum(axis=1))
        return BatchEvaluation(np.where(is_finite, values, -np.inf), gradients, hessians)
