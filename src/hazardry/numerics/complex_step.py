"""Complex-step Jacobians of small NumPy functions, which need no compilation."""

from collections.abc import Callable

import numpy as np

from hazardry.arrays import FloatArray, NumericArray

# The method subtracts nothing, so the step can be small enough to leave no truncation error.
_STEP_SIZE = 1e-30


def compute_complex_step_jacobian(
    function: Callable[[NumericArray], NumericArray], point: FloatArray
) -> FloatArray:
    """Return the derivatives of `function` at `point`, with shape (input_count, output_count).

    `function` must be analytic, and must accept a batch with shape (point_count, input_count).
    """
    return np.asarray(function(point + 1j * _STEP_SIZE * np.eye(len(point))).imag / _STEP_SIZE)
