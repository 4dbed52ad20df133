"""Locates each derivative in the expanded coefficients among the weighted sums of a block.

The value, a gradient entry, and a Hessian entry that involves the constant are each the sum of one
column under one kernel output. Only the entries between two covariates need a cross product.
"""

import itertools
from typing import NamedTuple

import numpy as np

from hazardry.arrays import FloatArray, IndexArray
from hazardry.model.layout import ParameterLayout
from hazardry.numerics.derivatives import build_pair_indices
from hazardry.numerics.design_matrix import DesignMatrix, Selection
from hazardry.optimize.evaluation import BatchEvaluation


class _CrossProducts(NamedTuple):
    """The kernel outputs that weight the cross products of the same two sets of columns."""

    output_indices: Selection
    left_columns: Selection
    # None if they are the `left_columns`.
    right_columns: Selection | None


class DerivativeTable:
    """The indices of one stratum's derivatives in a flat table of a block's sums.

    The table has the column sums under each kernel output, and then each of the cross products.
    """

    def __init__(self, layout: ParameterLayout) -> None:
        directions, columns = layout.expansion.term_indices
        direction_count, column_count = len(layout.expansion.tangent_matrix), len(layout.means) + 1
        pair_outputs = 1 + direction_count + build_pair_indices(direction_count)
        self.gradient_indices = (1 + directions) * column_count + columns
        self.hessian_indices = pair_outputs[directions[:, None], directions] * column_count
        self.hessian_indices += np.maximum.outer(columns, columns)

        # Blocks usually have the same columns, so that one product serves all their pairs.
        pairs_by_columns: dict[tuple[bytes, bytes], list[tuple[slice, slice]]] = {}
        runs = _find_runs(np.where(columns > 0, directions, -1))
        for left, right in itertools.combinations_with_replacement(runs, 2):
            key = columns[left].tobytes(), columns[right].tobytes()
            pairs_by_columns.setdefault(key, []).append((left, right))
        self._cross_products = []
        table_size = (direction_count + 1) * (direction_count + 2) // 2 * column_count
        for (left_key, right_key), pairs in pairs_by_columns.items():
            output_indices = []
            for left, right in pairs:
                entries = self.hessian_indices[left, right]
                indices = table_size + np.arange(entries.size).reshape(entries.shape)
                self.hessian_indices[right, left] = indices.T
                entries[:] = indices
                table_size += entries.size
                output_indices.append(pair_outputs[directions[left.start], directions[right.start]])
            self._cross_products.append(
                _CrossProducts(
                    _to_slice_if_consecutive(np.array(output_indices)),
                    _to_slice_if_consecutive(columns[left]),
                    None if left_key == right_key else _to_slice_if_consecutive(columns[right]),
                )
            )

    def gather(
        self, matrix: DesignMatrix, outputs: FloatArray, sums: FloatArray
    ) -> BatchEvaluation:
        """Return the derivatives of a block, given `sums`, which is `matrix.sum_rows(outputs)`.

        `outputs` has shape (output_count, point_count, term_count).
        """
        parts = [sums]
        parts += [
            matrix.sum_outer_products(outputs[indices], left, right)
            for indices, left, right in self._cross_products
        ]
        point_count = outputs.shape[1]
        table = np.concatenate([part.swapaxes(0, 1).reshape(point_count, -1) for part in parts], 1)
        return BatchEvaluation(
            table[:, 0], table.take(self.gradient_indices, 1), table.take(self.hessian_indices, 1)
        )


def _find_runs(labels: IndexArray) -> list[slice]:
    """Return each run of equal `labels`, except the runs of -1."""
    runs, start = [], 0
    for label, run in itertools.groupby(labels.tolist()):
        stop = start + len(list(run))
        if label >= 0:
            runs.append(slice(start, stop))
        start = stop
    return runs


def _to_slice_if_consecutive(indices: IndexArray) -> Selection:
    """Return consecutive `indices` as a slice, which selects a view instead of a copy."""
    start, stop = int(indices[0]), int(indices[-1]) + 1
    return slice(start, stop) if indices.tolist() == list(range(start, stop)) else indices
