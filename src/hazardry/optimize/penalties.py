"""Terms that are added to an objective to constrain or regularize its maximum."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from hazardry.arrays import FloatArray, IndexArray, NumericArray
from hazardry.numerics.complex_step import compute_complex_step_jacobian
from hazardry.optimize.evaluation import BatchEvaluation, BatchFunction


class Penalty(ABC):
    """A twice differentiable term. A new penalty implements `apply`."""

    @abstractmethod
    def apply(self, points: FloatArray, evaluation: BatchEvaluation) -> BatchEvaluation:
        """Return `evaluation` plus this term at `points`, shape (point_count, dimension)."""

    def restrict(self, indices: IndexArray) -> Penalty:
        """Return this penalty on the coordinates at `indices`. It must not depend on the others."""
        raise NotImplementedError


@dataclass(frozen=True)
class PenalizedObjective:
    """The sum of a `function` and its `penalties`."""

    function: BatchFunction
    penalties: Sequence[Penalty]

    def __call__(self, points: FloatArray) -> BatchEvaluation:
        evaluation = self.function(points)
        for penalty in self.penalties:
            evaluation = penalty.apply(points, evaluation)
        return evaluation


@dataclass(frozen=True)
class LinearConstraints:
    """The inequalities `x @ matrix + offsets > 0`."""

    # With shapes (dimension, constraint_count) and (constraint_count,).
    matrix: FloatArray
    offsets: FloatArray

    def compute_margins(self, points: FloatArray) -> FloatArray:
        """Return the left side of each inequality, along a last axis."""
        return np.asarray(points @ self.matrix + self.offsets)


@dataclass(frozen=True)
class LogBarrier(Penalty):
    """The term `weight * sum(log(margins))`, which is -inf outside the `constraints`."""

    constraints: LinearConstraints
    weight: float

    def apply(self, points: FloatArray, evaluation: BatchEvaluation) -> BatchEvaluation:
        margins = self.constraints.compute_margins(points)
        is_feasible = (margins > 0).all(axis=1)
        margins[~is_feasible] = 1
        gradients = self.constraints.matrix / margins[:, None]
        values = evaluation.values + self.weight * np.log(margins).sum(1)
        return BatchEvaluation(
            np.where(is_feasible, values, -np.inf),
            evaluation.gradients + self.weight * gradients.sum(axis=2),
            evaluation.hessians - self.weight * gradients @ gradients.transpose(0, 2, 1),
        )

    def restrict(self, indices: IndexArray) -> LogBarrier:
        constraints = replace(self.constraints, matrix=self.constraints.matrix[indices])
        return LogBarrier(constraints, self.weight)


@dataclass(frozen=True)
class QuadraticPenalty(Penalty):
    """The term `-weight * (function(x) - target) ** 2 / 2`, with a Gauss-Newton Hessian.

    `function` maps a batch of points to one value each, and must allow the complex step.
    """

    function: Callable[[NumericArray], NumericArray]
    target: float
    weight: float

    def apply(self, points: FloatArray, evaluation: BatchEvaluation) -> BatchEvaluation:
        residuals = self.function(points) - self.target
        gradients = np.array(
            [compute_complex_step_jacobian(self.function, point) for point in points]
        )
        values = evaluation.values - self.weight * residuals**2 / 2
        return BatchEvaluation(
            np.nan_to_num(values, nan=-np.inf, neginf=-np.inf),
            evaluation.gradients - self.weight * residuals[:, None] * gradients,
            evaluation.hessians - self.weight * gradients[:, :, None] * gradients[:, None],
        )
