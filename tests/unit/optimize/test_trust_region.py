"""The trust-region optimizer and its penalties, on functions whose maxima are known."""

import numpy as np
import pytest
from scipy.optimize import rosen, rosen_der, rosen_hess

from hazardry.optimize.evaluation import BatchEvaluation
from hazardry.optimize.penalties import (
    LinearConstraints,
    LogBarrier,
    PenalizedObjective,
    QuadraticPenalty,
)
from hazardry.optimize.trust_region import maximize_trust_region
from hazardry.runtime.context import entry_point


def make_batch_function(*derivatives):
    """Return the batch function with this value, gradient and Hessian at each point."""
    return lambda points: BatchEvaluation(
        *(np.array([derivative(point) for point in points]) for derivative in derivatives)
    )


def make_paraboloid(center):
    return make_batch_function(
        lambda x: -np.sum((x - center) ** 2) / 2, lambda x: center - x, lambda x: -np.eye(len(x))
    )


NEGATED_ROSENBROCK = make_batch_function(
    lambda x: -rosen(x), lambda x: -rosen_der(x), lambda x: -rosen_hess(x)
)
# -(x0^2 - 1)^2 - x1^2 has maxima at (-1, 0) and (1, 0), and a saddle at the origin.
DOUBLE_WELL = make_batch_function(
    lambda x: -((x[0] ** 2 - 1) ** 2) - x[1] ** 2,
    lambda x: np.array([-4 * x[0] * (x[0] ** 2 - 1), -2 * x[1]]),
    lambda x: np.diag([4 - 12 * x[0] ** 2, -2]),
)


@entry_point
def maximize(function, *starts, subspace=None, **options):
    bases = None if subspace is None else [subspace] * len(starts)
    options = {"tolerance": 1e-12, "max_iterations": 200} | options
    return maximize_trust_region(function, starts, bases, **options)


@pytest.mark.parametrize("start", [[-1.2, 1], [5, -5], [0.5, 0.5, 0.5, 0.5, 0.5]])
def test_run_converges_to_rosenbrock_maximum(start):
    (optimum,) = maximize(NEGATED_ROSENBROCK, start)
    assert optimum.converged
    assert optimum.x == pytest.approx(1, abs=1e-8)


def test_run_leaves_saddle_point_with_zero_gradient():
    (optimum,) = maximize(DOUBLE_WELL, [0, 0])
    assert np.abs(optimum.x) == pytest.approx([1, 0], abs=1e-8)


def test_batched_runs_equal_separate_runs_and_share_calls():
    batch_sizes = []

    def evaluate(points):
        batch_sizes.append(len(points))
        return DOUBLE_WELL(points)

    starts = [-3, 1], [0.2, -2], [40, 40]
    optima = maximize(evaluate, *starts)
    assert batch_sizes[0] == len(starts)
    for start, optimum in zip(starts, optima, strict=True):
        assert optimum.x.tolist() == maximize(DOUBLE_WELL, start)[0].x.tolist()


def test_run_stays_in_its_subspace():
    # The nearest point to (3, 1) on the line x0 = x1 is (2, 2).
    diagonal = np.ones((2, 1)) / np.sqrt(2)
    (optimum,) = maximize(make_paraboloid(np.array([3.0, 1])), [0, 0], subspace=diagonal)
    assert optimum.x == pytest.approx([2, 2])


def test_unbounded_function_does_not_converge():
    linear = make_batch_function(lambda x: x[0], np.ones_like, lambda x: np.zeros((1, 1)))
    (optimum,) = maximize(linear, [0], max_iterations=10)
    assert not optimum.converged
    assert optimum.value > 100


def test_termination_callback_ends_run_at_current_point():
    (optimum,) = maximize(NEGATED_ROSENBROCK, [-1.2, 1], should_terminate=lambda *_: True)
    assert not optimum.converged
    assert optimum.x.tolist() == [-1.2, 1]


@pytest.mark.parametrize("weight", [1, 1e-2, 1e-4])
def test_log_barrier_maximum_matches_closed_form(weight):
    # The maximum of -(x + 1)^2 / 2 + w log(x) solves x (x + 1) = w.
    barrier = LogBarrier(LinearConstraints(np.eye(1), np.zeros(1)), weight)
    objective = PenalizedObjective(make_paraboloid(np.array([-1.0])), [barrier])
    feasible, infeasible = maximize(objective, [2], [-1])
    assert feasible.x == pytest.approx((np.sqrt(1 + 4 * weight) - 1) / 2)
    assert infeasible.value == -np.inf


def test_quadratic_penalty_maximum_matches_closed_form():
    # The maximum of -|x|^2 / 2 - w (x0 + x1 - t)^2 / 2 has both entries at w t / (1 + 2 w).
    penalty = QuadraticPenalty(lambda points: points.sum(axis=1), target=3, weight=4)
    (optimum,) = maximize(PenalizedObjective(make_paraboloid(np.zeros(2)), [penalty]), [1, -1])
    assert optimum.x == pytest.approx([4 / 3, 4 / 3])


@entry_point
def test_runs_in_subspaces_of_different_dimensions_share_a_batch():
    identity, center = np.eye(3), np.array([3.0, 1, -2])
    bases = identity[:, :0], identity[:, :1], identity[:, 1:], identity
    optima = maximize_trust_region(
        make_paraboloid(center), np.zeros((4, 3)), bases, tolerance=1e-12, max_iterations=50
    )
    expected = [[0, 0, 0], [3, 0, 0], [0, 1, -2], center]
    assert np.array([optimum.x for optimum in optima]) == pytest.approx(np.array(expected))


def test_failed_eigendecomposition_ends_only_its_run(monkeypatch):
    decompose = np.linalg.eigh

    def fail_on_large_curvature(matrices):
        if matrices.max() > 1000:
            raise np.linalg.LinAlgError("Eigenvalues did not converge")
        return decompose(matrices)

    monkeypatch.setattr(np.linalg, "eigh", fail_on_large_curvature)
    failed, optimum = maximize(DOUBLE_WELL, [40, 40], [2, 1])
    assert failed.value == -np.inf
    assert optimum.x == pytest.approx([1, 0], abs=1e-8)
