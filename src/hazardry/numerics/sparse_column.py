"""One column of a design matrix that stores only its nonzero values."""

from dataclasses import dataclass

import numpy as np

from hazardry.arrays import FloatArray, IndexArray

type DesignColumn = FloatArray | SparseColumn


@dataclass(frozen=True, eq=False)
class SparseColumn:
    """A column of `row_count` rows that has `values` at `row_indices`, and is 0 elsewhere."""

    row_count: int
    row_indices: IndexArray
    values: FloatArray

    @property
    def is_indicator(self) -> bool:
        """Whether every stored value is 1."""
        return bool((self.values == 1).all())

    def __matmul__(self, weights: FloatArray) -> float:
        return float(self.values @ weights[self.row_indices])

    def sum(self) -> float:
        """Return the sum over the rows."""
        return float(self.values.sum())


def to_dense_column(column: DesignColumn) -> FloatArray:
    """Return `column` as an array with shape (row_count,)."""
    if not isinstance(column, SparseColumn):
        return column
    values = np.zeros(column.row_count)
    values[column.row_indices] = column.values
    return values
