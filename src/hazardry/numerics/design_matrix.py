"""The interface of a design matrix, and its dense implementation.

A design matrix is stored transposed, with shape (column_count, row_count), so that NumPy's inner
loops run along the rows. Column 0 is the constant: 1, or NaN in a row with a missing value.
"""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Self

import numpy as np

from hazardry.arrays import BoolArray, FloatArray, IndexArray
from hazardry.numerics.sparse_column import DesignColumn

type Selection = IndexArray | slice

ALL = slice(None)
# From this many columns a matrix is wide: BLAS, and not memory, limits its cross products.
_MIN_WIDE_COLUMN_COUNT = 32
# Weighted columns are formed about this many values at a time, so that they stay in the CPU cache.
_NARROW_CHUNK_SIZE = 100_000
# The same for a wide matrix, for which larger products are more efficient.
_WIDE_CHUNK_SIZE = 2_000_000
# `@` holds the GIL for a result of up to this size. `np.dot` does not, but needs contiguous arrays.
_MAX_GIL_RESULT_SIZE = 500


class DesignMatrix(ABC):
    """The products of a design matrix that a model needs, independent of its storage."""

    @property
    @abstractmethod
    def column_count(self) -> int:
        """The number of columns, including the constant."""

    @property
    @abstractmethod
    def row_count(self) -> int:
        """The number of rows."""

    @property
    def sparse_column_count(self) -> int:
        """The number of columns of which only the nonzero values are stored."""
        return 0

    @abstractmethod
    def to_dense(self, columns: Selection = ALL) -> FloatArray:
        """Return `columns` with shape (selected_count, row_count). It may be a view."""

    @abstractmethod
    def get_stored_column(self, index: int) -> DesignColumn:
        """Return the column at `index` as it is stored, which may differ from it by a constant."""

    @abstractmethod
    def take(self, rows: Selection) -> Self:
        """Return the selected `rows`."""

    @abstractmethod
    def append_rows(self, others: Sequence[Self]) -> Self:
        """Return these rows followed by those of `others`, which were taken from one matrix."""

    @abstractmethod
    def insert_missing_rows(self, is_present: BoolArray) -> Self:
        """Return a matrix that has these rows where `is_present` is true, and NaN elsewhere."""

    @abstractmethod
    def has_same_values(self, other: Self) -> bool:
        """Return whether `other`, which has the same shape and storage, has the same values."""

    @abstractmethod
    def combine_columns(self, coefficients: FloatArray) -> FloatArray:
        """Return the linear predictors of `coefficients`, shape (predictor_count, column_count).

        The result has shape (predictor_count, row_count).
        """

    @abstractmethod
    def sum_rows(self, weights: FloatArray) -> FloatArray:
        """Return the sums of the rows under `weights`, with shape (..., row_count).

        The result has shape (..., column_count).
        """

    @abstractmethod
    def sum_segments(self, weights: FloatArray, bounds: IndexArray) -> FloatArray:
        """Return `sum_rows` for the rows between each pair of consecutive `bounds`.

        `bounds` increases from 0 to `row_count`. The result has shape
        (segment_count, ..., column_count).
        """

    @abstractmethod
    def sum_outer_products(
        self, weights: FloatArray, left: Selection = ALL, right: Selection | None = None
    ) -> FloatArray:
        """Return the cross products of the columns `left` and `right` under `weights`.

        `weights` has shape (..., row_count), and the result (..., left_count, right_count).
        `right` defaults to `left`.
        """

    def compute_gram_matrix(self) -> FloatArray:
        """Return the unweighted cross products, with shape (column_count, column_count)."""
        return self.sum_outer_products(np.ones(self.row_count))

    def flag_complete_rows(self) -> BoolArray:
        """Return whether each row is free of missing values."""
        return np.asarray(~np.isnan(self.to_dense(slice(1))[0]))


class DenseDesignMatrix(DesignMatrix):
    """A design matrix in the array `values`, with shape (column_count, row_count)."""

    def __init__(self, values: FloatArray) -> None:
        self.values = values

    @property
    def column_count(self) -> int:
        return len(self.values)

    @property
    def row_count(self) -> int:
        return int(self.values.shape[1])

    def to_dense(self, columns: Selection = ALL) -> FloatArray:
        return self.values[columns]

    def get_stored_column(self, index: int) -> FloatArray:
        return np.asarray(self.values[index])

    def take(self, rows: Selection) -> Self:
        values = self.values[:, rows] if isinstance(rows, slice) else self.values.take(rows, axis=1)
        return type(self)(values)

    def append_rows(self, others: Sequence[Self]) -> Self:
        return type(self)(np.hstack([matrix.values for matrix in (self, *others)]))

    def insert_missing_rows(self, is_present: BoolArray) -> Self:
        values = np.full((self.column_count, len(is_present)), np.nan)
        values[:, is_present] = self.values
        return type(self)(values)

    def has_same_values(self, other: Self) -> bool:
        return np.array_equal(self.values, other.values)

    def combine_columns(self, coefficients: FloatArray) -> FloatArray:
        return np.asarray(coefficients @ self.values)

    def sum_rows(self, weights: FloatArray) -> FloatArray:
        if weights.strides[-1] != weights.itemsize:
            return np.asarray(weights @ self.values.T)
        if weights.ndim > 1 and not weights.flags.c_contiguous:
            # `np.dot` would copy the strided outputs of a kernel call below its capacity.
            return np.asarray((weights.swapaxes(0, -2) @ self.values.T).swapaxes(0, -2))
        sums = _compute_inner_products(weights.reshape(-1, self.row_count), self.values)
        return sums.reshape(*weights.shape[:-1], self.column_count)

    def sum_segments(self, weights: FloatArray, bounds: IndexArray) -> FloatArray:
        flat_weights, rows = weights.reshape(-1, self.row_count), self.values.T
        sums = np.empty((len(bounds) - 1, len(flat_weights), self.column_count))
        for index, (start, stop) in enumerate(itertools.pairwise(bounds.tolist())):
            np.matmul(flat_weights[:, start:stop], rows[start:stop], out=sums[index])
        return sums.reshape(len(sums), *weights.shape[:-1], self.column_count)

    def compute_gram_matrix(self) -> FloatArray:
        return np.asarray(self.values @ self.values.T)

    def sum_outer_products(
        self, weights: FloatArray, left: Selection = ALL, right: Selection | None = None
    ) -> FloatArray:
        left_values = self.values[left]
        if right is not None:
            return _sum_weighted_products(weights, left_values, self.values[right])
        if (size := len(left_values)) < _MIN_WIDE_COLUMN_COUNT:
            left_values = np.ascontiguousarray(left_values)
            return _sum_weighted_products(weights, left_values, left_values)
        # The products are symmetric, so one quarter is a transpose.
        half = size // 2
        products = np.empty((*weights.shape[:-1], size, size))
        products[..., :half, :] = _sum_weighted_products(weights, left_values[:half], left_values)
        products[..., half:, half:] = _sum_weighted_products(
            weights, left_values[half:], left_values[half:]
        )
        products[..., half:, :half] = products[..., :half, half:].mT
        return products


def _compute_inner_products(left: FloatArray, right: FloatArray) -> FloatArray:
    """Return `left @ right.T`, without holding the GIL."""
    if len(left) * len(right) > _MAX_GIL_RESULT_SIZE:
        return np.asarray(left @ right.T)
    return np.asarray(np.dot(left, np.ascontiguousarray(right).T))


def _sum_weighted_products(weights: FloatArray, left: FloatArray, right: FloatArray) -> FloatArray:
    """Return `(weights[..., None, :] * left) @ right.T`."""
    row_count = left.shape[1]
    vectors = weights.reshape(-1, 1, row_count)
    # Half of a wide matrix counts as wide too.
    is_wide = len(right) >= _MIN_WIDE_COLUMN_COUNT // 2
    chunk_size = _WIDE_CHUNK_SIZE if is_wide else _NARROW_CHUNK_SIZE
    step = max(chunk_size // left.size, 1)
    products = [
        _compute_inner_products(
            (vectors[start : start + step] * left).reshape(-1, row_count), right
        )
        for start in range(0, len(vectors), step)
    ]
    return np.concatenate(products).reshape(*weights.shape[:-1], len(left), len(right))
