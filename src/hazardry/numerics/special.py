"""Special functions that stay accurate in both tails, with their derivatives.

Each numerical guard is inside a custom derivative rule, so it is never differentiated along a
model's tangent directions. `H` is a cumulative hazard, `h` the hazard, `S = exp(-H)` the survival
function, `F = 1 - S` the distribution function and `R = exp(H) - 1` the odds of failure.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hazardry.numerics.jets import Jet, compute_jet
from hazardry.numerics.numpy_special import LOG_EPSILON

type ElementwiseFunction = Callable[[Array], Array]

LOG_2 = math.log(2)
LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)

# About log(1 / 2). Below it log F is more accurate than log S.
_LOWER_TAIL_LOG_CDF = -0.7
# The Mills ratio uses its asymptotic series from here on, since the factors of the direct formula
# eventually underflow and overflow.
_MILLS_SERIES_THRESHOLD = 12
# Each function uses its series for arguments smaller than this, where the direct formula loses
# digits to cancellation. A larger threshold needs more terms.
_LOG_EXPREL_SERIES_THRESHOLD = 0.1
_LOG1P_RATIO_SERIES_THRESHOLD = 0.02
_EXP_REMAINDER_SERIES_THRESHOLD = 0.35
# Below that threshold, the terms of the exponential's series beyond this degree are rounding error.
_EXP_REMAINDER_SERIES_DEGREE = 13

_MILLS_SERIES = [float((-1) ** k * math.prod(range(1, 2 * k, 2))) for k in range(14)]
_STIRLING_SERIES = (
    *(1 / 12, -1 / 360, 1 / 1260, -1 / 1680),
    *(1 / 1188, -691 / 360360, 1 / 156, -3617 / 122400),
)


def exp(x: Any) -> Any:
    """Return the exponential of `x`, computed by JAX for a JAX array and otherwise by NumPy."""
    return jnp.exp(x) if isinstance(x, Array) else np.exp(x)


def select(condition: Array, if_true: Array | float, if_false: Array | float) -> Array:
    """Return `jax.numpy.where` of the arguments, as a float array.

    That function is lowered to a call, across which XLA's fast preset does not fuse. Each use then
    adds loops to compile, for the value and for every tangent.
    """
    shape = np.broadcast_shapes(*map(np.shape, (condition, if_true, if_false)))
    dtype = jnp.result_type(if_true, if_false, float)
    branches = (jnp.broadcast_to(jnp.asarray(x, dtype), shape) for x in (if_true, if_false))
    return lax.select(jnp.broadcast_to(condition, shape), *branches)


def materialize(x: Array) -> Array:
    """Return `x`, computed once and stored, as are its tangents.

    Otherwise XLA recomputes cheap operations in every consumer, and at every quadrature node.
    """
    stored: Array = lax.optimization_barrier(x)
    return stored


def with_derivative(
    derivative: ElementwiseFunction,
) -> Callable[[ElementwiseFunction], ElementwiseFunction]:
    """Return a decorator that registers `derivative` as an elementwise function's JVP rule."""

    def decorate(function: ElementwiseFunction) -> ElementwiseFunction:
        wrapped = jax.custom_jvp(function)

        @wrapped.defjvp
        def compute_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
            return wrapped(*primals), derivative(*primals) * tangents[0]

        return wrapped

    return decorate


def differentiate_once(function: ElementwiseFunction) -> ElementwiseFunction:
    """Wrap an expensive `function` so that all tangent directions share one derivative."""

    @cache
    def build_derivative() -> ElementwiseFunction:
        return differentiate_once(lambda x: jax.jvp(function, (x,), (jnp.ones_like(x),))[1])

    return with_derivative(lambda x: build_derivative()(x))(jax.jit(function, inline=True))


def evaluate_polynomial(coefficients: Sequence[float], x: Array) -> Array:
    """Return the sum of `coefficients[k] * x**k`, by Horner's method."""
    total = lax.full_like(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def evaluate_piecewise(
    condition: Array,
    x: Array,
    safe_value: float,
    if_true: ElementwiseFunction,
    if_false: ElementwiseFunction,
) -> Array:
    """Return `if_true(x)` where `condition` holds, and `if_false(x)` elsewhere.

    The unselected branch receives `safe_value` instead of `x`, so that it cannot produce NaN.
    """
    return select(
        condition,
        if_true(select(condition, x, safe_value)),
        if_false(select(condition, safe_value, x)),
    )


@with_derivative(lambda x: -lax.square(reciprocal(x)))
def reciprocal(x: Array) -> Array:
    """Return `1 / x`. Its tangents need no division, which XLA would compile as a separate loop."""
    return 1 / x


@with_derivative(reciprocal)
def log(x: Array) -> Array:
    """Return the logarithm of `x`, with tangents that need no division."""
    return lax.log(x)


@with_derivative(lambda x: reciprocal(1 + x))
def log1p(x: Array) -> Array:
    """Return `log(1 + x)`, with tangents that need no division."""
    return lax.log1p(x)


@with_derivative(lambda x: expit(x) * expit(-x))
def expit(x: Array) -> Array:
    """Return `1 / (1 + exp(-x))`."""
    decay = lax.exp(-lax.abs(x))
    return select(x > 0, 1, decay) / (1 + decay)


@with_derivative(expit)
def softplus(x: Array) -> Array:
    """Return `log(1 + exp(x))`, which is H for `x = log R`."""
    return lax.max(x, 0.0) + lax.log1p(lax.exp(-lax.abs(x)))


@with_derivative(lambda x: _log_softplus_derivative(x) * (expit(-x) - _log_softplus_derivative(x)))
def _log_softplus_derivative(x: Array) -> Array:
    return select(x < LOG_EPSILON, 1, expit(x) / softplus(x))


@with_derivative(_log_softplus_derivative)
def log_softplus(x: Array) -> Array:
    """Return `log(softplus(x))`, which is log H for `x = log R`."""
    return select(x < LOG_EPSILON, x, lax.log(softplus(x)))


@with_derivative(lambda x: lax.exp(x - lax.exp(x) - log_cdf(x)))
def log_cdf(log_cumulative: Array) -> Array:
    """Return log F from log H."""
    cumulative = lax.exp(log_cumulative)
    value = select(
        cumulative < LOG_2, lax.log(-lax.expm1(-cumulative)), lax.log1p(-lax.exp(-cumulative))
    )
    return select(log_cumulative < LOG_EPSILON, log_cumulative, value)


def log_odds(log_cumulative: Array) -> Array:
    """Return log R from log H."""
    return lax.exp(log_cumulative) + log_cdf(log_cumulative)


@with_derivative(lambda x: lax.exp(x + lax.exp(inverse_log_cdf(x)) - inverse_log_cdf(x)))
def inverse_log_cdf(log_failure: Array) -> Array:
    """Return log H from log F. The result is inaccurate for F near 1."""
    value = lax.log(-lax.log1p(-lax.exp(log_failure)))
    return select(log_failure < LOG_EPSILON, log_failure, value)


def log_add(left: Array, right: Array) -> Array:
    """Return `log(exp(left) + exp(right))`, accurately for any difference between the two."""
    is_left_larger = left > right
    return select(is_left_larger, left, right) + softplus(
        select(is_left_larger, right - left, left - right)
    )


def log_cumulative_from_tails(log_failure: Array, log_survival: Array) -> Array:
    """Return log H from whichever of log F and log S is more accurate."""
    is_lower_tail = log_failure < _LOWER_TAIL_LOG_CDF
    return select(
        is_lower_tail,
        inverse_log_cdf(select(is_lower_tail, log_failure, -1)),
        jnp.log(-select(is_lower_tail, -1, log_survival)),
    )


def compute_curves_from_tail(
    is_upper_tail: Array, point: Sequence[Array], log_density: Jet, log_tail_ratio: Jet
) -> tuple[Array, Array]:
    """Return log H and log h from the density f and a tail probability's ratio to it.

    `log_tail_ratio` is `log(S / f)` where `is_upper_tail` holds, and `log(F / f)` elsewhere. Both
    jets are computed from `stop_gradient(point)`, and the results are differentiable in `point`.
    """
    log_tail = jax.tree.map(lax.add, log_density, log_tail_ratio)
    # In the lower tail, the derivative of H in log F is the odds of failure.
    failure = lax.exp(log_tail.value)
    odds = failure / (1 - failure)
    cumulative = select(is_upper_tail, -log_tail.value, lax.log1p(odds))
    is_negligible = ~is_upper_tail & (log_tail.value < LOG_EPSILON)
    derivative = select(is_negligible, 1, select(is_upper_tail, -1, odds) / cumulative)
    log_cumulative = log_tail.apply_chain_rule(
        select(is_negligible, log_tail.value, lax.log(cumulative)),
        derivative,
        derivative * (select(is_upper_tail, 0, 1 + odds) - derivative),
    )
    log_hazard = jax.tree.map(
        lambda ratio, density, cumulative: select(is_upper_tail, -ratio, density + cumulative),
        log_tail_ratio,
        log_density,
        log_tail.apply_chain_rule(cumulative, odds, odds * (1 + odds)),
    )
    return log_cumulative.attach_derivatives(point), log_hazard.attach_derivatives(point)


@with_derivative(lambda x: x - lax.exp(-_log_mills_ratio(x)))
def _log_mills_ratio(x: Array) -> Array:
    """Return `log(S(x) / f(x))` for the standard normal distribution and `x >= 0`."""
    direct = 0.5 * lax.erfc(x * math.sqrt(0.5)) * lax.exp(0.5 * x * x + LOG_SQRT_2PI)
    return lax.log(
        select(
            x < _MILLS_SERIES_THRESHOLD, direct, evaluate_polynomial(_MILLS_SERIES, 1 / (x * x)) / x
        )
    )


def compute_normal_curves(x: Array) -> tuple[Array, Array]:
    """Return log H and log h of the standard normal distribution at `x`."""
    is_upper_tail = x >= 0
    point = [select(is_upper_tail, x, -x)]
    fixed_point = lax.stop_gradient(point)
    log_density = compute_jet(lambda point: -0.5 * point[0] ** 2 - LOG_SQRT_2PI, fixed_point)
    log_tail_ratio = compute_jet(lambda point: _log_mills_ratio(*point), fixed_point)
    return compute_curves_from_tail(is_upper_tail, point, log_density, log_tail_ratio)


@differentiate_once
def log_exprel(x: Array) -> Array:
    """Return `log((exp(x) - 1) / x)`."""
    series = (0, 1 / 24, -1 / 2880, 1 / 181440, -1 / 9676800, 1 / 479001600)
    return evaluate_piecewise(
        jnp.abs(x) < _LOG_EXPREL_SERIES_THRESHOLD,
        x,
        _LOG_EXPREL_SERIES_THRESHOLD,
        lambda x: x / 2 + evaluate_polynomial(series, x * x),
        lambda x: jnp.maximum(x, 0) + lax.log(-lax.expm1(-jnp.abs(x))) - lax.log(jnp.abs(x)),
    )


@differentiate_once
def log1p_ratio(x: Array) -> Array:
    """Return `log(1 + x) / x`."""
    series = [(-1) ** k / (k + 1) for k in range(11)]
    return evaluate_piecewise(
        jnp.abs(x) < _LOG1P_RATIO_SERIES_THRESHOLD,
        x,
        _LOG1P_RATIO_SERIES_THRESHOLD,
        lambda x: evaluate_polynomial(series, x),
        lambda x: log1p(x) * reciprocal(x),
    )


@cache
def _build_exp_remainder(degree: int, order: int) -> ElementwiseFunction:
    """Return the derivative of this `order` of `exprel` (`degree` 1) or `exp_remainder` (2)."""
    term_count = _EXP_REMAINDER_SERIES_DEGREE - degree + 1
    series = [
        math.perm(k + order, order) / math.factorial(k + order + degree) for k in range(term_count)
    ]

    @with_derivative(lambda x: _build_exp_remainder(degree, order + 1)(x))
    @jax.jit(inline=True)
    def evaluate_derivative(x: Array) -> Array:
        # Leibniz's rule on x * exprel = exp(x) - 1 and on x * remainder = exprel - 1.
        inverse = 1 / x
        derivatives = [lax.exp(x)] * (order + 1)
        for _ in range(degree):
            derivatives[0] = (derivatives[0] - 1) * inverse
            for k in range(1, order + 1):
                derivatives[k] = (derivatives[k] - k * derivatives[k - 1]) * inverse
        is_small = lax.abs(x) < _EXP_REMAINDER_SERIES_THRESHOLD
        return materialize(select(is_small, evaluate_polynomial(series, x), derivatives[order]))

    return evaluate_derivative


def exprel(x: Array) -> Array:
    """Return `(exp(x) - 1) / x`."""
    return _build_exp_remainder(1, 0)(x)


def exp_remainder(x: Array) -> Array:
    """Return `(exp(x) - 1 - x) / x**2`."""
    return _build_exp_remainder(2, 0)(x)


@differentiate_once
def stirling_remainder(inverse: Array) -> Array:
    """Return `lgamma(s)` minus Stirling's approximation to it, where `inverse` is `1 / s`."""
    # The series needs s >= 8. Gamma(s + 8) is Gamma(s) times eight factors, whose products in
    # pairs are u, u + 6, u + 10 and u + 12.
    is_large = inverse < 1 / 8
    safe_inverse = select(is_large, 1 / 8, inverse)
    s = reciprocal(safe_inverse)
    u = s * (s + 7)
    shifted_inverse = reciprocal(s + 8)
    product = u * (u + 6) * (u + 10) * (u + 12) * shifted_inverse**8
    recurrence_terms = (s - 0.5) * log(1 + 8 * safe_inverse) - log(product) - 8
    x = select(is_large, inverse, shifted_inverse)
    series = x * evaluate_polynomial(_STIRLING_SERIES, x * x)
    return series + select(is_large, 0, recurrence_terms)
