"""Dense and sparse design matrices, linear maps and factorizations, against plain NumPy."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from hazardry.numerics.cholesky import compute_inverse_factor, factorize_positive_definite
from hazardry.numerics.linear_map import LinearMap, compress_matrix
from hazardry.numerics.sparse_column import SparseColumn
from hazardry.numerics.sparse_design_matrix import build_design_matrix
from hazardry.runtime.context import entry_point

ROW_COUNT, COLUMN_COUNT = 6000, 46


@pytest.fixture(params=["dense", "sparse"])
def matrices(request):
    """Return a design matrix and its values. Columns 1 and 21 are numeric, and 6 is half zeros."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(COLUMN_COUNT - 1, ROW_COUNT))
    densities = np.full(len(values), 0.03)
    densities[[0, 5, 20]] = 1, 0.5, 1
    values *= rng.random(values.shape) < densities[:, None]
    columns = [
        SparseColumn(ROW_COUNT, np.flatnonzero(column), column[column != 0])
        if request.param == "sparse" and density < 1
        else column
        for column, density in zip(values, densities, strict=True)
    ]
    centers = rng.normal(size=len(values))
    matrix = build_design_matrix(columns, centers, ROW_COUNT)
    assert matrix.sparse_column_count == (42 if request.param == "sparse" else 0)
    return matrix, np.vstack([np.ones(ROW_COUNT), values - centers[:, None]])


def test_selection_matches_array_indexing(matrices):
    matrix, expected = matrices
    assert_array_equal(matrix.to_dense(), expected)
    columns = np.array([7, 0, 21, 7, 3])
    assert_array_equal(matrix.to_dense(columns), expected[columns])
    rows = np.array([5, 2, 2, 900])
    joined = matrix.take(rows).append_rows([matrix.take(slice(10, 50))])
    assert_array_equal(joined.to_dense(), expected[:, np.r_[rows, 10:50]])
    assert matrix.take(rows).has_same_values(matrix.take(rows.copy()))
    assert not matrix.take(rows).has_same_values(matrix.take(rows + 1))


def test_missing_rows_are_nan_in_every_column(matrices):
    matrix, expected = matrices
    is_present = np.array([False, True, True, False, True, False])
    padded = matrix.take(slice(3)).insert_missing_rows(is_present)
    assert_array_equal(padded.flag_complete_rows(), is_present)
    assert_array_equal(padded.to_dense()[:, is_present], expected[:, :3])
    assert np.isnan(padded.to_dense()[:, ~is_present]).all()


def test_sums_match_matrix_products(matrices):
    matrix, expected = matrices
    rng = np.random.default_rng(1)
    coefficients = rng.normal(size=(3, COLUMN_COUNT))
    assert_allclose(matrix.combine_columns(coefficients), coefficients @ expected, atol=1e-12)
    weights = rng.normal(size=(2, 3, ROW_COUNT + 1))[..., 1:]
    assert_allclose(matrix.sum_rows(weights), weights @ expected.T, atol=1e-10)
    bounds = np.array([0, 1, 700, ROW_COUNT])
    segments = itertools.starmap(slice, itertools.pairwise(bounds))
    segment_sums = [weights[..., rows] @ expected[:, rows].T for rows in segments]
    assert_allclose(matrix.sum_segments(weights, bounds), segment_sums, atol=1e-10)


@pytest.mark.parametrize(
    ("left", "right"),
    [(slice(1, None), None), (np.array([1, 21]), None), (slice(2, 9), np.array([21, 4, 30]))],
)
@entry_point
def test_cross_products_match_matrix_products(matrices, left, right):
    matrix, expected = matrices
    weights = np.random.default_rng(2).normal(size=(2, 2, ROW_COUNT))
    products = (weights[:, :, None] * expected[left]) @ expected[left if right is None else right].T
    assert_allclose(matrix.sum_outer_products(weights, left, right), products, atol=1e-9)


def build_arrow_matrix(block_count=150):
    """Return a positive definite matrix with 2 x 2 diagonal blocks and a border of 2 columns."""
    rng = np.random.default_rng(3)
    factor = np.eye(2 * block_count + 2)
    factor[:-2, :-2] += np.kron(np.diag(rng.normal(size=block_count)), [[0, 1], [0, 0]])
    factor[:-2, -2:] = rng.normal(size=(2 * block_count, 2))
    return factor.T @ factor


@entry_point
def test_sparse_linear_map_matches_dense_products():
    matrix, rng = build_arrow_matrix(), np.random.default_rng(4)
    assert compress_matrix(matrix[1:]) is not None
    linear_map, dense = LinearMap(matrix[1:]), rng.normal(size=matrix.shape)
    assert_allclose(linear_map.apply(dense[0, 1:]), dense[0, 1:] @ matrix[1:], atol=1e-11)
    assert_allclose(linear_map.transform_gradients(dense), dense @ matrix[1:].T, atol=1e-11)
    hessians = np.array([matrix, dense + dense.T])
    expected = matrix[1:] @ hessians @ matrix[1:].T
    assert_allclose(linear_map.transform_hessians(hessians), expected, atol=1e-7)


@pytest.mark.parametrize("is_sparse", [False, True])
@entry_point
def test_factorization_exists_exactly_above_smallest_eigenvalue(is_sparse):
    matrix = build_arrow_matrix() + (0 if is_sparse else 0.01)
    assert (compress_matrix(matrix) is not None) == is_sparse
    min_eigenvalue, identity = np.linalg.eigvalsh(matrix)[0], np.eye(len(matrix))
    assert factorize_positive_definite(matrix, -1.01 * min_eigenvalue) is None
    solve = factorize_positive_definite(matrix, -0.99 * min_eigenvalue)
    assert_allclose(
        (matrix - 0.99 * min_eigenvalue * identity) @ solve(identity), identity, atol=1e-6
    )
    factor = compute_inverse_factor(matrix)
    assert_allclose(factor @ factor.T @ matrix, identity, atol=1e-7)
    assert compute_inverse_factor(-matrix) is None
