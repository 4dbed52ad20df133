"""The steps of large models, from Cholesky factorizations, against complete eigendecompositions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from hazardry.optimize.quadratic_model import MIN_FACTORIZED_DIMENSION, build_quadratic_model
from hazardry.runtime.context import entry_point

DIMENSION = MIN_FACTORIZED_DIMENSION + 10


def build_expansion(min_eigenvalue, is_sparse):
    """Return a gradient and a Hessian, whose other curvatures span four orders of magnitude."""
    rng = np.random.default_rng(0)
    eigenvalues = np.append(min_eigenvalue, np.geomspace(1, 1e4, DIMENSION - 1))
    rotation = np.linalg.qr(rng.normal(size=(2, 2) if is_sparse else (DIMENSION, DIMENSION)))[0]
    eigenvectors = np.kron(np.eye(DIMENSION // len(rotation)), rotation)
    return 10 * rng.normal(size=DIMENSION), -(eigenvectors * eigenvalues) @ eigenvectors.T


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("min_eigenvalue", [0.5, 1e-7, -1e-3, -50])
@entry_point
def test_steps_match_complete_model(min_eigenvalue, is_sparse):
    gradient, hessian = build_expansion(min_eigenvalue, is_sparse)
    complete = build_quadratic_model(gradient, hessian)
    reduced = build_quadratic_model(gradient[None], hessian[None])
    assert reduced.eigenvalues.size < DIMENSION == complete.eigenvalues.size
    for radius in (0.01, 1, 10, 1000):
        actual, expected = reduced.solve_step(radius), complete.solve_step(radius)
        assert actual.is_newton == expected.is_newton
        step = actual.displacement[0]
        assert_allclose(step @ (gradient + hessian @ step / 2), actual.predicted_improvement)
        # Either step may exceed the radius by 10%, and so improve by up to 21% more.
        assert actual.predicted_improvement > expected.predicted_improvement / 1.21
        assert actual.length <= 1.1 * radius
        if expected.is_newton:
            assert_allclose(step, expected.displacement, atol=1e-7)


@entry_point
def test_step_leaves_saddle_point_with_zero_gradient():
    gradient, hessian = build_expansion(-0.01, is_sparse=False)
    step = build_quadratic_model(0 * gradient[None], hessian[None]).solve_step(2.0)
    assert not step.is_newton
    assert_allclose(step.predicted_improvement, 0.01 * 2.0**2 / 2, rtol=1e-6)


@entry_point
def test_stack_respects_each_basis_and_isolates_invalid_model():
    gradient, hessian = build_expansion(0.5, is_sparse=False)
    ranks = [DIMENSION - 1, 100, 3, DIMENSION - 1]
    bases = np.array([np.eye(DIMENSION) * (np.arange(DIMENSION) < rank) for rank in ranks])
    gradients = np.array([gradient, gradient, gradient, gradient * np.nan])
    model = build_quadratic_model(gradients, np.array([hessian] * 4), bases)
    assert np.isnan(model.gradient[3]).all()
    for step, rank in zip(model.solve_step(1000).displacement[:3], ranks, strict=False):
        expected = np.linalg.solve(-hessian[:rank, :rank], gradient[:rank])
        assert_allclose(step, np.pad(expected, (0, DIMENSION - rank)), atol=1e-8)
