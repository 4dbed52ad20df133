"""Second-order jets: a function's value, gradient and Hessian in its own few arguments.

A kernel differentiates along every pair of a model's directions. An expensive function is instead
expanded once in its own arguments, and `attach_derivatives` leaves the kernel only the chain rule.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
from jax import Array, lax

# Maps the coordinates of a point to an array, or to a pytree of arrays.
type PointFunction = Callable[[Sequence[Array]], Any]


class Jet(NamedTuple):
    """A pytree of arrays with equal shapes. `hessian` has the keys (i, j) with `i <= j`."""

    value: Array
    gradient: list[Array]
    hessian: dict[tuple[int, int], Array]

    def apply_chain_rule(self, value: Array, derivative: Array, second_derivative: Array) -> Jet:
        """Return the jet of `f(self)`, from the `value` and two derivatives of f."""
        return Jet(
            value,
            [derivative * partial for partial in self.gradient],
            {
                (i, j): derivative * partial
                + second_derivative * self.gradient[i] * self.gradient[j]
                for (i, j), partial in self.hessian.items()
            },
        )

    def attach_derivatives(self, point: Sequence[Array]) -> Array:
        """Return `value` as a function of `point`, which JAX can differentiate twice.

        The jet must have been computed from `stop_gradient(point)`. The compiler removes the
        derivatives that are unused.
        """
        indices = range(len(point))
        gradient = [
            _attach_gradient(
                self.gradient[i], [self.hessian[min(i, j), max(i, j)] for j in indices], point
            )
            for i in indices
        ]
        return _attach_gradient(self.value, gradient, point)


@jax.custom_jvp
def _attach_gradient(value: Array, gradient: Sequence[Array], point: Sequence[Array]) -> Array:
    return value


@_attach_gradient.defjvp
def _compute_jvp(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    terms = map(lax.mul, primals[1], tangents[2], strict=True)
    return _attach_gradient(*primals), functools.reduce(lax.add, terms)


def differentiate_partially(function: PointFunction, index: int) -> PointFunction:
    """Return a function that gives the value of `function` and its derivative in one coordinate."""

    def evaluate_with_derivative(point: Sequence[Array]) -> Any:
        return jax.jvp(
            lambda x: function([*point[:index], x, *point[index + 1 :]]),
            (point[index],),
            (lax.full_like(point[index], 1),),
        )

    return evaluate_with_derivative


def compute_jet(function: PointFunction, point: Sequence[Array]) -> Jet:
    """Return the jet of `function` at `point`. The compiler removes the entries that are unused."""
    gradient, hessian = {}, {}
    for i, j in itertools.combinations_with_replacement(range(len(point)), 2):
        evaluate_pair = differentiate_partially(differentiate_partially(function, i), j)
        (value, gradient[i]), (_, hessian[i, j]) = evaluate_pair(point)
    return Jet(value, list(gradient.values()), hessian)
