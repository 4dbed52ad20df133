"""A small subspace that contains a large quadratic model's trust-region steps of any radius.

With curvature A and gradient g, such a step is `inv(A + s I) @ g` for some shift s. One Cholesky
factorization gives the step for the smallest shift, which is Newton's if A is positive definite.
The extended Krylov subspace of A and that inverse approximates the steps for all larger shifts.
"""

import math
from collections.abc import Callable

import numpy as np
lazy from scipy.sparse import csr_array

from hazardry.arrays import FloatArray
from hazardry.numerics.cholesky import LinearSolver, factorize_positive_definite
from hazardry.numerics.linear_map import compress_matrix

# The length of each of three Krylov sequences. In this many steps, inverse iteration amplifies the
# most negative curvature by a Chebyshev factor of over 1e5 relative to any positive one.
_SEQUENCE_LENGTH = 8
SUBSPACE_SIZE = 3 * _SEQUENCE_LENGTH
# The shift of an indefinite matrix is within this factor of the smallest that makes it definite.
_MAX_SHIFT_RATIO = 2


def build_step_subspace(
    curvature: FloatArray, gradient: FloatArray, min_shift: float
) -> FloatArray:
    """Return `SUBSPACE_SIZE` orthonormal columns, given a finite `curvature` and `gradient`.

    The subspace has a direction of negative curvature if any eigenvalue is below `-min_shift`.
    """
    sparse_curvature = compress_matrix(curvature)
    matrix = curvature if sparse_curvature is None else sparse_curvature
    solve = _factorize_with_shift(matrix, min_shift)
    # At a saddle point, the gradient may be orthogonal to every direction of negative curvature.
    generic_vector = np.random.default_rng(0).normal(size=len(gradient))
    sequences = [
        _build_krylov_basis(solve, gradient),
        _build_krylov_basis(lambda vector: matrix @ vector, matrix @ gradient),
        _build_krylov_basis(solve, generic_vector),
    ]
    return np.asarray(np.linalg.qr(np.vstack(sequences).T)[0])


def _factorize_with_shift(matrix: FloatArray | csr_array, min_shift: float) -> LinearSolver:
    """Return a solver for `matrix + shift * I`, with nearly the least shift from `min_shift`."""
    if solve := factorize_positive_definite(matrix, min_shift):
        return solve
    # No eigenvalue's magnitude exceeds the largest absolute row sum.
    lower, upper = min_shift, _MAX_SHIFT_RATIO * float(abs(matrix).sum(axis=1).max())
    while upper > _MAX_SHIFT_RATIO * lower:
        shift = math.sqrt(lower) * math.sqrt(upper)
        if trial := factorize_positive_definite(matrix, shift):
            upper, solve = shift, trial
        else:
            lower = shift
    if not (solve := solve or factorize_positive_definite(matrix, upper)):
        raise np.linalg.LinAlgError(f"The matrix is not positive definite with the shift {upper}.")
    return solve


def _build_krylov_basis(
    apply_operator: Callable[[FloatArray], FloatArray], start: FloatArray
) -> FloatArray:
    """Return the Arnoldi vectors of `start` as rows. Those after a breakdown are 0."""
    basis = np.zeros((_SEQUENCE_LENGTH, len(start)))
    for index in range(_SEQUENCE_LENGTH):
        vector = apply_operator(basis[index - 1]) if index else start
        # A second projection restores the orthogonality that cancellation removes from the first.
        for _ in range(2):
            vector = vector - basis @ vector @ basis
        if not (norm := np.linalg.norm(vector)) > 0:
            break
        basis[index] = vector / norm
    return basis
