"""Factorizations of large symmetric positive definite matrices, dense or sparse."""

import functools
from collections.abc import Callable

import numpy as np
lazy from scipy.linalg import cho_solve
lazy from scipy.linalg.lapack import dpotrf, dtrtri
lazy from scipy.sparse import csr_array, eye_array
lazy from scipy.sparse.linalg import splu

from hazardry.arrays import FloatArray
from hazardry.numerics.linear_map import compress_matrix

# From right-hand sides, shape (size,) or (size, count), to the solutions of a linear system.
type LinearSolver = Callable[[FloatArray], FloatArray]


def factorize_positive_definite(
    matrix: FloatArray | csr_array, shift: float = 0.0
) -> LinearSolver | None:
    """Return a solver for `matrix + shift * I`, or None if that is not positive definite.

    A sparse matrix is eliminated in a fill-reducing order. For a block-arrow matrix that is the
    method of the Schur complement, whose cost is linear in the number of blocks.
    """
    if not isinstance(matrix, np.ndarray):
        return _factorize_sparse(matrix, shift)
    if (sparse_matrix := compress_matrix(matrix)) is not None:
        return _factorize_sparse(sparse_matrix, shift)
    factor = _compute_upper_factor(matrix, shift)
    if factor is None:
        return None
    return functools.partial(cho_solve, (factor, False), check_finite=False)


def _factorize_sparse(matrix: csr_array, shift: float) -> LinearSolver | None:
    shifted = (matrix + shift * eye_array(matrix.shape[0])).tocsc()
    try:
        # With diagonal pivots only, the LU decomposition is L D L', and U has D on its diagonal.
        factors = splu(shifted, "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})
    except RuntimeError:
        # SuperLU raises this for an exactly singular matrix.
        return None
    is_symmetric = np.array_equal(factors.perm_r, factors.perm_c)
    return factors.solve if is_symmetric and (factors.U.diagonal() > 0).all() else None


def _compute_upper_factor(matrix: FloatArray, shift: float) -> FloatArray | None:
    """Return the upper triangular U with `U.T @ U == matrix + shift * I`, if there is one."""
    # The transpose of a symmetric copy is in Fortran order, so LAPACK overwrites it in place.
    shifted = matrix.copy().T
    shifted[np.diag_indices_from(shifted)] += shift
    factor, status = dpotrf(shifted, overwrite_a=True)
    return None if status or not np.isfinite(np.diag(factor)).all() else np.asarray(factor)


def compute_inverse_factor(matrix: FloatArray) -> FloatArray | None:
    """Return F such that `F @ F.T` inverts `matrix`, or None if it is not positive definite."""
    factor = _compute_upper_factor(matrix, 0)
    return None if factor is None else np.asarray(dtrtri(factor, overwrite_c=True)[0])
