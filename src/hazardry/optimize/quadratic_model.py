"""The second-order expansions of an objective, and their maxima within a trust region."""

import contextlib
from typing import NamedTuple

import numpy as np

from hazardry.arrays import BoolArray, FloatArray
from hazardry.numerics.krylov import SUBSPACE_SIZE, build_step_subspace

# An eigenvalue below this fraction of the largest, plus the absolute tolerance, is rounding error.
_EIGENVALUE_RELATIVE_TOLERANCE = 1e-13
_EIGENVALUE_ABSOLUTE_TOLERANCE = 1e-12
# The iteration limit of the search for a step on the boundary.
_MAX_BOUNDARY_ITERATIONS = 20
# That search accepts a step of up to this multiple of the radius.
_MAX_RADIUS_OVERSHOOT = 1.1
# From this dimension, Cholesky factorizations are several times faster than an eigendecomposition.
MIN_FACTORIZED_DIMENSION = 200


class Step(NamedTuple):
    """The maximum of each quadratic model within its trust region."""

    # With shape (..., dimension). The other fields have the leading shape.
    displacement: FloatArray
    length: FloatArray
    predicted_improvement: FloatArray
    # Whether the step is the unconstrained maximum of a concave model.
    is_newton: BoolArray


class QuadraticModel(NamedTuple):
    """One expansion in a subspace, or a stack of them along a leading axis.

    `eigenvalues` are those of the negative Hessian in ascending order, `eigenvectors` are columns
    in the full space, and `gradient` has the components along them.
    """

    eigenvalues: FloatArray
    eigenvectors: FloatArray
    gradient: FloatArray

    @property
    def eigenvalue_tolerance(self) -> FloatArray:
        """The rounding error of each model's eigenvalues."""
        return compute_eigenvalue_tolerance(np.abs(self.eigenvalues).max(axis=-1, initial=0))

    def solve_step(self, radius: FloatArray | float) -> Step:
        """Return the best step of each model within its `radius`."""
        eigenvalues, gradient = self.eigenvalues, self.gradient
        tolerance, radius = self.eigenvalue_tolerance[..., None], np.asarray(radius)[..., None]
        min_eigenvalue = eigenvalues.min(axis=-1, keepdims=True, initial=1)
        is_concave = min_eigenvalue > -tolerance
        shifted = np.maximum(eigenvalues - np.where(is_concave, 0, min_eigenvalue), tolerance)
        step = gradient / shifted
        length = _compute_length(step)
        is_interior = length <= radius
        if not is_interior.all():
            # Newton's method on 1 / length approaches the radius from above.
            shifted += (np.abs(gradient) / radius - shifted).max(axis=-1, keepdims=True, initial=0)
            for _ in range(_MAX_BOUNDARY_ITERATIONS):
                step = gradient / shifted
                length = _compute_length(step)
                is_too_long = length > _MAX_RADIUS_OVERSHOOT * radius
                if not is_too_long.any():
                    break
                derivative = np.vecdot(step, step / shifted, keepdims=True)
                shifted += np.where(is_too_long, (length / radius - 1) * length**2 / derivative, 0)
        if (is_saddle := is_interior & ~is_concave).any():
            # At a saddle point the gradient gives no ascent direction, but the curvature does.
            step[..., :1] += np.where(is_saddle, np.copysign(radius - length, step[..., :1]), 0)
            length = _compute_length(step)
        return Step(
            np.matvec(self.eigenvectors, step),
            length[..., 0],
            np.vecdot(step, gradient - 0.5 * eigenvalues * step),
            (is_interior & is_concave)[..., 0],
        )


def compute_eigenvalue_tolerance(spectral_norm: FloatArray | float) -> FloatArray:
    """Return the rounding error of the eigenvalues of a matrix with this `spectral_norm`."""
    return np.asarray(
        _EIGENVALUE_RELATIVE_TOLERANCE * spectral_norm + _EIGENVALUE_ABSOLUTE_TOLERANCE
    )


def build_quadratic_model(
    gradient: FloatArray, hessian: FloatArray, basis: FloatArray | None = None
) -> QuadraticModel:
    """Return the expansion with this `gradient` and `hessian`, which may be stacks.

    The orthonormal columns of `basis` span the subspace, which is by default the full space.
    Stacked bases are padded with columns of zeros, along which no step moves. In a stack, a model
    whose decomposition fails holds NaN.

    A stack serves only to compute steps. From `MIN_FACTORIZED_DIMENSION`, its models are therefore
    restricted to small subspaces that contain those steps, and lack the other eigenvectors.
    """
    rank = (hessian if basis is None else basis).shape[-1]
    if hessian.ndim == 2 and rank == len(hessian):
        basis = None
    elif hessian.ndim > 2 and rank >= MIN_FACTORIZED_DIMENSION:
        basis = _build_step_bases(gradient, hessian, basis)
    if basis is None:
        eigenvalues, eigenvectors = _decompose_symmetric(-hessian)
    else:
        curvature = -(basis.mT @ hessian @ basis)
        np.einsum("...ii->...i", curvature)[...] += ~basis.any(axis=-2)
        eigenvalues, subspace_vectors = _decompose_symmetric(curvature)
        eigenvectors = basis @ subspace_vectors
    return QuadraticModel(eigenvalues, eigenvectors, np.vecmat(gradient, eigenvectors))


def _build_step_bases(
    gradients: FloatArray, hessians: FloatArray, bases: FloatArray | None
) -> FloatArray:
    """Return padded bases of the subspaces of `bases` that contain each model's steps."""
    step_bases = np.zeros((*gradients.shape, SUBSPACE_SIZE))
    for index, (gradient, hessian) in enumerate(zip(gradients, hessians, strict=True)):
        basis = None if bases is None else bases[index][:, bases[index].any(axis=0)]
        if basis is not None and basis.shape[1] <= SUBSPACE_SIZE:
            step_bases[index, :, : basis.shape[1]] = basis
            continue
        curvature = -hessian if basis is None else -(basis.T @ hessian @ basis)
        # The diagonal bounds the spectral norm from below.
        shift = float(compute_eigenvalue_tolerance(np.abs(np.diag(curvature)).max()))
        step_bases[index] = np.nan
        if np.isfinite(curvature.sum() + gradient.sum()):
            with contextlib.suppress(np.linalg.LinAlgError):
                subspace_gradient = gradient if basis is None else gradient @ basis
                subspace = build_step_subspace(curvature, subspace_gradient, shift)
                step_bases[index] = subspace if basis is None else basis @ subspace
    return step_bases


def _decompose_symmetric(matrices: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return `np.linalg.eigh(matrices)`. In a stack, a failure gives NaN for only that matrix."""
    try:
        return np.linalg.eigh(matrices)
    except np.linalg.LinAlgError:
        if matrices.ndim == 2:
            raise
    eigenvalues, eigenvectors = np.full(matrices.shape[:2], np.nan), np.full_like(matrices, np.nan)
    for index, matrix in enumerate(matrices):
        with contextlib.suppress(np.linalg.LinAlgError):
            eigenvalues[index], eigenvectors[index] = np.linalg.eigh(matrix)
    return eigenvalues, eigenvectors


def _compute_length(vectors: FloatArray) -> FloatArray:
    return np.asarray(np.sqrt(np.vecdot(vectors, vectors, keepdims=True)))
