"""The upper tail of a log-concave density, twice differentiable in its limit and its shape.

The incomplete gamma and beta functions have no such derivatives in JAX, and their series lose
all accuracy near the normal limit. One quadrature rule covers every shape.

The density is `f = exp(-G)`, where G is called the potential, and `M = S / f` is the tail ratio.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hazardry.numerics.jets import Jet, compute_jet, differentiate_partially
from hazardry.numerics.special import (
    ElementwiseFunction,
    compute_curves_from_tail,
    log,
    materialize,
    reciprocal,
    select,
)

# The limit v of the tail, followed by the shape parameters.
type TailPoint = Sequence[Array]

# The integral is truncated where the log density has decreased by this much, which leaves a
# remainder of the order of the rounding error.
_LOG_DENSITY_DECREASE = 36.0
# The longest integration interval. It is the bound that applies at the mode, where G' is 0.
_MAX_INTERVAL_LENGTH = 1e6
# Bisection steps on the log of the interval's length, which determine it to within 2%.
_LENGTH_BISECTION_COUNT = 11
# The asymptotic series for M requires G' to exceed this.
_ASYMPTOTIC_MIN_DERIVATIVE = 1e6
# It also requires its correction term, G'' / G'**2, to be below this.
_ASYMPTOTIC_MAX_CORRECTION = 1e-5


@dataclass(frozen=True, kw_only=True)
class TailIntegral:
    """The tail ratio of a potential G whose minimum is at 0. Each function takes a `TailPoint`."""

    # log f(v), including the normalizing constant.
    log_density: Callable[[TailPoint], Array]
    # G'(v).
    potential_derivative: Callable[[TailPoint], Array]
    # G''(v).
    potential_curvature: Callable[[TailPoint], Array]
    # Returns the function `s -> (G(v + s) - G(v) - s G'(v)) / G''(v)`.
    build_remainder: Callable[[TailPoint], ElementwiseFunction]
    # The reciprocal of the shortest length scale of G.
    inverse_width: Callable[[TailPoint], Array]
    # The number of Gauss-Legendre nodes.
    node_count: int

    def compute_curves(self, is_upper_tail: Array, v: Array, *shape: Array) -> tuple[Array, Array]:
        """Return log H and log h at `v >= 0` where `is_upper_tail` holds.

        Elsewhere, return those of the mirror image of the distribution at `-v`.
        """
        point = jnp.broadcast_arrays(v, *shape)
        fixed_point = lax.stop_gradient(point)
        log_ratio = self._add_limit_derivatives(fixed_point, self._integrate_tail(fixed_point))
        log_density = compute_jet(self.log_density, fixed_point)
        jets = jax.tree.map(materialize, (log_density, log_ratio))
        return compute_curves_from_tail(is_upper_tail, point, *jets)

    def _build_increment(self, point: TailPoint) -> ElementwiseFunction:
        """Return the function `s -> G(v + s) - G(v)`."""
        derivative = self.potential_derivative(point)
        curvature, remainder = self.potential_curvature(point), self.build_remainder(point)
        return lambda s: derivative * s + curvature * remainder(s)

    def _find_interval_length(self, point: TailPoint) -> Array:
        """Return the s at which `G(v + s) - G(v)` reaches `_LOG_DENSITY_DECREASE`."""
        compute_increment = self._build_increment(point)

        def bisect_length(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            length, factor = state
            candidate = length * factor
            is_too_short = compute_increment(candidate) < _LOG_DENSITY_DECREASE
            return select(is_too_short, length, candidate), lax.sqrt(factor)

        # G is convex, so its tangent line gives an upper bound on the length.
        upper_bound = _LOG_DENSITY_DECREASE / jnp.maximum(
            self.potential_derivative(point), _LOG_DENSITY_DECREASE / _MAX_INTERVAL_LENGTH
        )
        initial_state = (upper_bound, jnp.asarray(1 / _MAX_INTERVAL_LENGTH))
        length: Array = lax.fori_loop(0, _LENGTH_BISECTION_COUNT, bisect_length, initial_state)[0]
        return length

    def _integrate_tail(self, point: TailPoint) -> Jet:
        """Return the jet of log M in the shape parameters."""
        nodes, weights = np.polynomial.legendre.leggauss(self.node_count)
        length = self._find_interval_length(point)
        # The nodes are spaced on the scale of log(1 + offset / unit), so are densest near v.
        unit_count = jnp.maximum(self.inverse_width(point) * length, 1)
        unit, log_range = length / unit_count, lax.log(1 + unit_count)
        growth = lax.exp((nodes.reshape(-1, *[1] * length.ndim) + 1) / 2 * log_range)
        offsets = (growth - 1) * unit

        def integrate(values: Array) -> Array:
            # XLA vectorizes a product with the weights, but not a sum along the first axis.
            return jnp.tensordot(weights / 2, values, 1)

        v, *shape = point
        exponent = compute_jet(lambda shape: -self._build_increment([v, *shape])(offsets), shape)
        terms = growth * lax.exp(exponent.value)
        integral: Jet = jax.tree.map(integrate, exponent.apply_chain_rule(terms, terms, terms))
        inverse = 1 / integral.value
        log_ratio = lax.log(integral.value * log_range * unit)
        return integral.apply_chain_rule(log_ratio, inverse, -inverse * inverse)

    def _add_limit_derivatives(self, point: TailPoint, log_ratio: Jet) -> Jet:
        """Extend the jet of log M to all of `point`, by `d log M / dv = G' - 1 / M`."""

        def evaluate_asymptote(point: TailPoint) -> tuple[Array, Array, Array]:
            """Return G', the correction term, and two terms of the asymptotic series of log M."""
            derivative = self.potential_derivative(point)
            correction = self.potential_curvature(point) * reciprocal(derivative) ** 2
            return derivative, correction, -log(derivative) - correction

        hazard = lax.exp(-log_ratio.value)
        gradient = [self.potential_derivative(point) - hazard, *log_ratio.gradient]
        hessian = {(i + 1, j + 1): partial for (i, j), partial in log_ratio.hessian.items()}
        for j, partial in enumerate(gradient):
            (values, v_derivatives), (j_derivatives, mixed_derivatives) = differentiate_partially(
                differentiate_partially(evaluate_asymptote, 0), j
            )(point)
            # Far in the tail G' and 1 / M cancel, but the series is exact.
            is_asymptotic = (values[0] > _ASYMPTOTIC_MIN_DERIVATIVE) & (
                values[1] < _ASYMPTOTIC_MAX_CORRECTION
            )
            hessian[0, j] = select(
                is_asymptotic, mixed_derivatives[2], j_derivatives[0] + hazard * partial
            )
        gradient[0] = select(is_asymptotic, v_derivatives[2], gradient[0])
        return Jet(log_ratio.value, gradient, hessian)
