"""The integral of a unimodal function, twice differentiable in its parameters."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hazardry.numerics.derivatives import differentiate_second_order
from hazardry.numerics.special import ElementwiseFunction

# The integral is truncated where the log integrand is this far below its maximum.
_LOG_INTEGRAND_DECREASE = 30.0
# The trapezoid nodes on the unit interval. Each costs one evaluation of the integrand.
_NODES = np.linspace(0, 1, 64)
# The first bisection step for the mode, on the asinh scale. The steps sum to twice this, and
# sinh(12) is about 80,000.
_INITIAL_MODE_STEP = 6.0
# Each further step halves the error of the mode, and costs one derivative of the integrand.
_MODE_BISECTION_COUNT = 26
# The largest distance from the mode to an integration limit, as a multiple of `scale`.
_MAX_LIMIT_DISTANCE = 1e5
# The first bisection step for a limit divides its distance by this.
_INITIAL_LIMIT_FACTOR = 1e9
# Bisection steps on the log of that distance, which determine it to about 2%.
_LIMIT_BISECTION_COUNT = 11
# The nodes are nearly uniform within one width of the center. This is the width's constant term.
_BASE_WIDTH = 2
# The width also includes this fraction of the distance between the breakpoints.
_BREAKPOINT_WIDTH_FRACTION = 0.75
# Without breakpoints, at least this many widths separate the mode from the upper limit.
_MIN_WIDTHS_TO_UPPER_LIMIT = 3


def compute_log_integral(
    log_integrand: ElementwiseFunction,
    scale: Array,
    breakpoints: tuple[Array, Array] | None = None,
    bisection_count: int = _MODE_BISECTION_COUNT,
) -> Array:
    """Return the log of the integral of `exp(log_integrand(v))` over the real line.

    It uses the trapezoid rule, which converges geometrically for smooth, decaying integrands.

    Args:
        log_integrand: The log of a unimodal function.
        scale: A length such that the mode is within `80_000 * scale` of 0.
        breakpoints: Two points of high curvature. The nodes are nearly uniform between them and
            sparser outside. By default the integrand is taken to decay sharply above its mode.
        bisection_count: The number of bisection steps for the mode. A narrow mode needs more.
    """

    def evaluate_without_gradient(v: Array) -> Array:
        return lax.stop_gradient(log_integrand(v))

    def bisect_mode(iteration: Array, position: Array) -> Array:
        v = scale * _sinh(position)
        derivative = lax.stop_gradient(jax.jvp(log_integrand, (v,), (jnp.ones_like(v),))[1])
        # The derivative overflows only in the tails, so a NaN means a step back toward 0.
        is_increasing = jnp.where(jnp.isnan(derivative), position < 0, derivative > 0)
        step = jnp.where(is_increasing, _INITIAL_MODE_STEP, -_INITIAL_MODE_STEP)
        return position + step * 0.5**iteration

    scale = lax.stop_gradient(scale)
    mode = scale * _sinh(lax.fori_loop(0, bisection_count, bisect_mode, jnp.zeros_like(scale)))
    log_maximum = evaluate_without_gradient(mode)
    signs = np.array([-1.0, 1.0]).reshape(2, *[1] * mode.ndim)

    def bisect_limits(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        offsets, factor = state
        log_values = evaluate_without_gradient(mode + offsets / factor)
        is_too_short = log_values > log_maximum - _LOG_INTEGRAND_DECREASE
        return jnp.where(is_too_short, offsets, offsets / factor), lax.sqrt(factor)

    initial_state = (signs * _MAX_LIMIT_DISTANCE * scale, jnp.asarray(_INITIAL_LIMIT_FACTOR))
    limits = mode + lax.fori_loop(0, _LIMIT_BISECTION_COUNT, bisect_limits, initial_state)[0]
    first, last = (jnp.clip(lax.stop_gradient(x), *limits) for x in breakpoints or (mode, mode))
    center = (first + last) / 2
    width = jnp.minimum(
        _BASE_WIDTH + _BREAKPOINT_WIDTH_FRACTION * jnp.abs(last - first), limits[1] - limits[0]
    )
    if breakpoints is None:
        width = jnp.minimum(width, (limits[1] - mode) / _MIN_WIDTHS_TO_UPPER_LIMIT)
    start, stop = jnp.arcsinh((limits - center) / width)
    nodes = start + _NODES.reshape(-1, *[1] * mode.ndim) * (stop - start)
    # Where the log integrand is very negative, rounding could put a node far above the maximum.
    values = lax.exp(jnp.minimum(log_integrand(center + width * _sinh(nodes)) - log_maximum, 1))
    total = jnp.tensordot(np.ones(len(_NODES)), values * jnp.sqrt(1 + _sinh(nodes) ** 2), 1)
    return log_maximum + lax.log(total * width * (stop - start) / (len(_NODES) - 1))


def _sinh(x: Array) -> Array:
    # XLA vectorizes exp and log, but not expm1 or log1p.
    exponential = lax.exp(x)
    return (exponential - 1 / exponential) / 2


def evaluate_taylor_quadratic(
    function: Callable[[Array, Array], Array], x: Array, y: Array
) -> Array:
    """Return `function(x, y)`, differentiated in `x` and `y` instead of along every direction.

    This suits an expensive `function`. The result is its second-order Taylor polynomial about the
    point itself, so the value and the first two derivatives are exact.
    """
    point: Sequence[Array] = jnp.broadcast_arrays(x, y)
    center = [lax.stop_gradient(coordinate) for coordinate in point]
    value, gradient, hessian = differentiate_second_order(
        lambda pair: function(*pair), center, jnp.eye(2)
    )
    dx, dy = (coordinate - fixed for coordinate, fixed in zip(point, center, strict=True))
    x_terms = dx * (gradient[0] + dx * hessian[0] / 2 + dy * hessian[1])
    y_terms = dy * (gradient[1] + dy * hessian[2] / 2)
    return value + (x_terms + y_terms)
