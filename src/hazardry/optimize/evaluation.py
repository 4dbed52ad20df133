"""The value and derivatives of an objective at a batch of points."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hazardry.arrays import FloatArray


class BatchEvaluation(NamedTuple):
    """The results at each point of a batch. A value is -inf outside the objective's domain."""

    # With shapes (point_count,), (point_count, dimension) and (point_count, dimension, dimension).
    values: FloatArray
    gradients: FloatArray
    hessians: FloatArray

    @staticmethod
    def zeros(point_count: int, dimension: int) -> BatchEvaluation:
        """Return an evaluation of zeros, in which to accumulate a sum."""
        return BatchEvaluation(
            np.zeros(point_count),
            np.zeros((point_count, dimension)),
            np.zeros((point_count, dimension, dimension)),
        )


# From points with shape (point_count, dimension) to their evaluation.
type BatchFunction = Callable[[FloatArray], BatchEvaluation]


class Iterate(NamedTuple):
    """The objective and its derivatives at one point `x`."""

    x: FloatArray
    value: float
    gradient: FloatArray
    hessian: FloatArray
