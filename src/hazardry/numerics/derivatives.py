"""Forward-mode derivatives of functions that act on each row separately."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hazardry.arrays import IndexArray

type RowFunction = Callable[[Sequence[Array]], Any]

# The largest input_count * direction_count that is differentiated pair by pair. Above it, computing
# each first derivative once saves more than skipping the symmetric half of the Hessian does.
_MAX_PAIRWISE_SIZE = 36


def build_pair_indices(direction_count: int) -> IndexArray:
    """Return a symmetric matrix of indices into the output of `differentiate_second_order`.

    Entry (i, j) is the index of the second derivative along directions i and j.
    """
    indices = np.zeros((direction_count, direction_count), np.intp)
    pair_count = direction_count * (direction_count + 1) // 2
    indices[np.triu_indices(direction_count)] = np.arange(pair_count)
    return np.maximum(indices, indices.T)


def _differentiate_along(function: RowFunction, point: Sequence[Array], direction: Array) -> Any:
    """Return the value of `function` and its derivative along a `direction` shared by all rows."""
    tangents = [jnp.broadcast_to(direction[i], x.shape) for i, x in enumerate(point)]
    return jax.jvp(function, (list(point),), (tangents,))


def differentiate_first_order(
    function: RowFunction, point: Sequence[Array], directions: Array
) -> Any:
    """Return the value of `function` at `point`, and its directional derivatives.

    `directions` has shape (direction_count, input_count). The derivatives have a leading axis of
    length direction_count.
    """
    return jax.vmap(
        lambda direction: _differentiate_along(function, point, direction), out_axes=(None, 0)
    )(directions)


def differentiate_second_order(
    function: RowFunction, point: Sequence[Array], directions: Array
) -> tuple[Array, Array, Array]:
    """Return the results of `differentiate_first_order`, then the second directional derivatives.

    Their leading axis lists the pairs of `directions` in the order of `numpy.triu_indices`.
    """
    left_indices, right_indices = np.triu_indices(len(directions))
    if len(point) * len(directions) > _MAX_PAIRWISE_SIZE:
        (value, gradient), (_, hessian) = differentiate_first_order(
            lambda x: differentiate_first_order(function, x, directions), point, directions
        )
        return value, gradient, hessian[left_indices, right_indices]

    def differentiate_pair(left: Array, right: Array) -> tuple[Array, Array, Array]:
        (value, derivative), (_, second_derivative) = _differentiate_along(
            lambda x: _differentiate_along(function, x, left), point, right
        )
        return value, derivative, second_derivative

    value, derivatives, second_derivatives = jax.vmap(differentiate_pair, out_axes=(None, 0, 0))(
        directions[left_indices], directions[right_indices]
    )
    diagonal_indices = np.flatnonzero(left_indices == right_indices)
    return value, jnp.stack([derivatives[i] for i in diagonal_indices]), second_derivatives
