"""A centered design matrix in which some columns are sparse before their centering.

A centered sparse column is its stored values minus a multiple of the constant. Every product is
therefore computed on the stored columns, and then corrected by the same product of the constant.
The correction loses no precision, because a column that is mostly 0 has a mean below its standard
deviation.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
lazy from scipy.sparse import csc_array, csr_array, vstack

from hazardry.arrays import BoolArray, FloatArray, IndexArray
from hazardry.numerics.design_matrix import ALL, DenseDesignMatrix, DesignMatrix, Selection
from hazardry.numerics.sparse_column import DesignColumn, SparseColumn, to_dense_column

# A column with a larger fraction of nonzero rows is stored densely, since BLAS is then faster.
_MAX_DENSITY = 0.1
# Dense storage is faster unless the sparse columns have at least this many cells, which repay the
# fixed cost of SciPy's calls.
_MIN_SPARSE_CELL_COUNT = 200_000


@dataclass(frozen=True, eq=False)
class SparseDesignMatrix(DesignMatrix):
    """A design matrix whose columns are divided between a `dense` and a `sparse` part."""

    # Its first column is the constant.
    dense: DenseDesignMatrix
    # The uncentered values, with shape (row_count, sparse_column_count).
    sparse: csr_array
    # The value that the centering subtracts from each column of `sparse`.
    centers: FloatArray
    # Each column's index among those of `dense` followed by those of `sparse`.
    storage_indices: IndexArray

    @property
    def column_count(self) -> int:
        return len(self.storage_indices)

    @property
    def row_count(self) -> int:
        return self.dense.row_count

    @property
    def sparse_column_count(self) -> int:
        return len(self.centers)

    @cached_property
    def _transposed(self) -> csr_array:
        """`sparse` with shape (sparse_column_count, row_count), compressed by design column."""
        return self.sparse.T.tocsr()

    def to_dense(self, columns: Selection = ALL) -> FloatArray:
        indices = self.storage_indices[columns]
        is_sparse = indices >= self.dense.column_count
        if not is_sparse.any():
            return self.dense.to_dense(indices)
        sparse_indices = indices[is_sparse] - self.dense.column_count
        centers = np.zeros(len(indices))
        centers[is_sparse] = self.centers[sparse_indices]
        values = np.outer(-centers, self.dense.values[0])
        values[~is_sparse] = self.dense.values[indices[~is_sparse]]
        entries = self._transposed[sparse_indices].tocoo()
        values[np.flatnonzero(is_sparse)[entries.row], entries.col] += entries.data
        return values

    def get_stored_column(self, index: int) -> DesignColumn:
        sparse_index = self.storage_indices[index] - self.dense.column_count
        if sparse_index < 0:
            return self.dense.get_stored_column(self.storage_indices[index])
        return get_sparse_column(self._transposed, sparse_index, self.row_count)

    def take(self, rows: Selection) -> Self:
        return replace(self, dense=self.dense.take(rows), sparse=self.sparse[rows])

    def append_rows(self, others: Sequence[Self]) -> Self:
        return replace(
            self,
            dense=self.dense.append_rows([other.dense for other in others]),
            sparse=vstack([matrix.sparse for matrix in (self, *others)], format="csr"),
        )

    def insert_missing_rows(self, is_present: BoolArray) -> Self:
        row_starts = self.sparse.indptr[np.append(0, is_present.cumsum())]
        sparse = csr_array(
            (self.sparse.data, self.sparse.indices, row_starts),
            shape=(len(is_present), self.sparse_column_count),
        )
        return replace(self, dense=self.dense.insert_missing_rows(is_present), sparse=sparse)

    def has_same_values(self, other: Self) -> bool:
        return self.dense.has_same_values(other.dense) and not (self.sparse != other.sparse).nnz

    def combine_columns(self, coefficients: FloatArray) -> FloatArray:
        stored = np.empty_like(coefficients)
        stored[:, self.storage_indices] = coefficients
        dense_coefficients, sparse_coefficients = np.hsplit(stored, [self.dense.column_count])
        dense_coefficients[:, 0] -= sparse_coefficients @ self.centers
        predictors = self.dense.combine_columns(dense_coefficients)
        # Most predictors, such as a baseline parameter without covariates, use no sparse column.
        for index in np.flatnonzero(sparse_coefficients.any(axis=1)):
            predictors[index] += self.sparse @ sparse_coefficients[index]
        return predictors

    def _assemble_sums(self, dense_sums: FloatArray, sparse_sums: FloatArray) -> FloatArray:
        """Center `sparse_sums`, and merge them with `dense_sums` along the last axis."""
        centered_sums = sparse_sums - dense_sums[..., :1] * self.centers
        return np.concatenate([dense_sums, centered_sums], axis=-1).take(self.storage_indices, -1)

    def sum_rows(self, weights: FloatArray) -> FloatArray:
        sums = _multiply_rows(self.sparse.T, weights)
        return self._assemble_sums(self.dense.sum_rows(weights), sums)

    def sum_segments(self, weights: FloatArray, bounds: IndexArray) -> FloatArray:
        # Each segment gets its own copy of the sparse columns.
        segment_count, size = len(bounds) - 1, self.sparse_column_count
        entry_shifts = (np.arange(segment_count) * size).repeat(np.diff(self.sparse.indptr[bounds]))
        by_segment = csc_array(
            (self.sparse.data, self.sparse.indices + entry_shifts, self.sparse.indptr),
            shape=(segment_count * size, self.row_count),
        )
        sums = _multiply_rows(by_segment, weights).reshape(*weights.shape[:-1], segment_count, size)
        return self._assemble_sums(
            self.dense.sum_segments(weights, bounds), np.moveaxis(sums, -2, 0)
        )

    def sum_outer_products(
        self, weights: FloatArray, left: Selection = ALL, right: Selection | None = None
    ) -> FloatArray:
        left_indices = self.storage_indices[left]
        right_indices = left_indices if right is None else self.storage_indices[right]
        if max(left_indices.max(), right_indices.max()) < self.dense.column_count:
            return self.dense.sum_outer_products(weights, left_indices, right_indices)
        products = np.empty((*weights.shape[:-1], len(left_indices), len(right_indices)))
        for index in np.ndindex(weights.shape[:-1]):
            stored_products = self._sum_stored_products(weights[index])
            products[index] = stored_products.take(left_indices, 0).take(right_indices, 1)
        return products

    def _sum_stored_products(self, weights: FloatArray) -> FloatArray:
        """Return the cross products of all centered columns, in the order of their storage."""
        split, centers = self.dense.column_count, self.centers
        products = np.empty((self.column_count, self.column_count))
        dense_products = products[:split, :split] = self.dense.sum_outer_products(weights)
        transposed = self._transposed
        weighted = csr_array(
            (transposed.data * weights[transposed.indices], transposed.indices, transposed.indptr),
            shape=transposed.shape,
        )
        mixed_products = _multiply_rows(self.sparse.T, self.dense.values * weights)
        products[:split, split:] = mixed_products - np.outer(dense_products[0], centers)
        products[split:, :split] = products[:split, split:].T
        # S'WS - (S'w) c' - c (S'w - c sum(w))', whose last factor is the centered columns' sum.
        left_factor = np.column_stack([mixed_products[0], centers])
        correction = left_factor @ np.vstack([centers, products[0, split:]])
        np.subtract((weighted @ self.sparse).toarray(), correction, out=products[split:, split:])
        return products


def _multiply_rows(matrix: csc_array, vectors: FloatArray) -> FloatArray:
    """Return `vectors @ matrix.T` for `vectors` with shape (..., size), which it does not copy."""
    products = np.empty((*vectors.shape[:-1], matrix.shape[0]))
    for index in np.ndindex(vectors.shape[:-1]):
        products[index] = matrix @ vectors[index]
    return products


def get_sparse_column(matrix: csc_array | csr_array, index: int, row_count: int) -> SparseColumn:
    """Return a view of the design column at `index` along the compressed axis of `matrix`."""
    entries = slice(matrix.indptr[index], matrix.indptr[index + 1])
    return SparseColumn(row_count, matrix.indices[entries], matrix.data[entries])


def build_design_matrix(
    columns: Sequence[DesignColumn], centers: FloatArray, row_count: int
) -> DesignMatrix:
    """Return the constant followed by `columns` minus `centers`, in the faster storage."""
    sparse_columns = {
        index: column
        for index, column in enumerate(columns)
        if isinstance(column, SparseColumn) and len(column.values) <= _MAX_DENSITY * row_count
    }
    if len(sparse_columns) * row_count < _MIN_SPARSE_CELL_COUNT:
        sparse_columns = {}
    dense_indices = [index for index in range(len(columns)) if index not in sparse_columns]
    values = np.empty((1 + len(dense_indices), row_count))
    values[0] = 1
    for destination, index in zip(values[1:], dense_indices, strict=True):
        np.subtract(to_dense_column(columns[index]), centers[index], out=destination)
    if not sparse_columns:
        return DenseDesignMatrix(values)
    stored_columns = sparse_columns.values()
    sparse = csc_array(
        (
            np.concatenate([column.values for column in stored_columns]),
            np.concatenate([column.row_indices for column in stored_columns]),
            np.cumsum([0, *(len(column.values) for column in stored_columns)]),
        ),
        shape=(row_count, len(sparse_columns)),
    )
    return SparseDesignMatrix(
        DenseDesignMatrix(values),
        sparse.tocsr(),
        centers[list(sparse_columns)],
        np.argsort([-1, *dense_indices, *sparse_columns]),
    )
