"""The log-normal, gamma, generalized gamma and generalized F baselines, in Prentice's form.

The standardized log time is `v = (log t - mu) / sigma`. Its density is proportional to
`exp(-G(v))`, where G is called the potential.
"""

import math
from collections.abc import Sequence
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
lazy from scipy.special import ndtri_exp

from hazardry.arrays import FloatArray, NumericArray
from hazardry.model.baselines.base import Baseline, RateBaseline
from hazardry.model.parameters import LOG_ZERO, Positive, Real
from hazardry.model.time_summaries import EventTimeSummary
from hazardry.numerics import special
from hazardry.numerics.special import (
    LOG_SQRT_2PI,
    ElementwiseFunction,
    exp_remainder,
    materialize,
    reciprocal,
    select,
    stirling_remainder,
)
from hazardry.numerics.tail_integral import TailIntegral, TailPoint

# Exponents are clipped here to prevent overflow. Beyond it the curves are continued linearly.
_MAX_EXPONENT = 200
# The quadrature nodes for the generalized gamma's tail. Each costs one evaluation per row.
_GAMMA_NODE_COUNT = 32
# The quadrature nodes for the generalized F's tail.
_F_NODE_COUNT = 40


class LocationScaleBaseline(Baseline):
    """log T = mu + sigma V, where the distribution of V may have shape parameters."""

    def compute_standard_curves(self, v: Array, shape: Sequence[Array]) -> tuple[Array, Array]:
        """Return log H and log h of V at `v`, for the unconstrained `shape` parameters."""
        raise NotImplementedError

    def log_curves(self, z: Array, theta: Sequence[Array]) -> tuple[Array, Array]:
        mu, log_sigma, *shape = theta
        v = (z - mu) * jnp.exp(-log_sigma)
        log_cumulative, log_hazard = self.compute_standard_curves(v, shape)
        return log_cumulative, log_hazard - log_sigma - z

    def accelerated(self, theta: Sequence[NumericArray], u: NumericArray) -> Sequence[NumericArray]:
        return (theta[0] - u, *theta[1:])

    def log_sharpness(self, theta: FloatArray) -> FloatArray:
        return np.asarray(-theta[1])


def _estimate_location_and_scale(times: EventTimeSummary, q: float) -> tuple[float, float]:
    """Return initial values of mu and log sigma for a generalized gamma with shape `q`.

    At `q = 1` they are those of the approximate Weibull in `times`.
    """
    log_rate, log_shape = times.weibull_theta
    return -log_rate - 0.5 * (1 - q) / times.shape, 0.25 * (1 - abs(q)) - log_shape


class LogNormalBaseline(LocationScaleBaseline):
    """log T is normal with mean mu and standard deviation sigma."""

    name = "lognormal"
    parameters = (Real("mu"), Positive("sigma"))
    unimodal_structures = ("aft",)

    def compute_standard_curves(self, v: Array, shape: Sequence[Array]) -> tuple[Array, Array]:
        return special.compute_normal_curves(v)

    def inverse(self, log_cumulative: FloatArray, theta: FloatArray) -> FloatArray:
        return np.asarray(theta[0] - np.exp(theta[1]) * ndtri_exp(-np.exp(log_cumulative)))

    def starts(self, times: EventTimeSummary) -> Sequence[Sequence[float]]:
        return [_estimate_location_and_scale(times, 0)]


def _compute_gamma_potential(v: Array, q: Array) -> Array:
    """Return the generalized gamma's `G(v) = (exp(q v) - 1 - q v) / q**2`."""
    return v * v * exp_remainder(q * v)


def _compute_gamma_log_density(point: TailPoint) -> Array:
    v, q = point
    return -LOG_SQRT_2PI - stirling_remainder(q * q) - _compute_gamma_potential(v, q)


# Its points are (v, q).
_GAMMA_TAIL = TailIntegral(
    log_density=_compute_gamma_log_density,
    potential_derivative=lambda point: point[0] * special.exprel(point[1] * point[0]),
    potential_curvature=lambda point: jnp.exp(point[1] * point[0]),
    build_remainder=lambda point: partial(_compute_gamma_potential, q=point[1]),
    inverse_width=lambda point: -point[1],
    node_count=_GAMMA_NODE_COUNT,
)


def _compute_log_gamma_curves(v: Array, q: Array) -> tuple[Array, Array]:
    """Return log H and log h of `log(q**2 X) / q` at `v`, for X gamma with shape `1 / q**2`."""
    # Beyond the clip, log H either grows as q v does, or H is negligible.
    is_clipped = q * v > _MAX_EXPONENT
    excess = select(is_clipped, q * v - _MAX_EXPONENT, 0)
    v = select(is_clipped, _MAX_EXPONENT * reciprocal(select(is_clipped, q, 1)), v)
    # Negating both v and q exchanges the tails.
    is_upper_tail = v >= 0
    sign = select(is_upper_tail, 1.0, -1.0)
    log_cumulative, log_hazard = _GAMMA_TAIL.compute_curves(is_upper_tail, sign * v, sign * q)
    return log_cumulative + excess, log_hazard + excess


class GammaBaseline(RateBaseline):
    """T is gamma with rate kappa and shape alpha."""

    name = "gamma"
    relative_cost = 15
    parameters = (Positive("kappa"), Positive("alpha"))
    unimodal_structures = ("aft",)
    special_cases = ({"alpha": 0.0},)

    def log_curves(self, z: Array, theta: Sequence[Array]) -> tuple[Array, Array]:
        log_kappa, log_alpha = theta
        q = jnp.exp(-log_alpha / 2)
        v = (z + log_kappa - log_alpha) * jnp.exp(log_alpha / 2)
        log_cumulative, log_hazard = _compute_log_gamma_curves(v, q)
        return log_cumulative, log_hazard + log_alpha / 2 - z

    def starts(self, times: EventTimeSummary) -> Sequence[Sequence[float]]:
        log_rate, log_shape = times.weibull_theta
        log_alpha = 1.5 * log_shape
        return [(log_rate + log_alpha, log_alpha)]

    def log_sharpness(self, theta: FloatArray) -> FloatArray:
        return np.asarray(theta[1] / 2)


class GeneralizedGammaBaseline(LocationScaleBaseline):
    """The generalized gamma: log-normal at Q = 0, Weibull at Q = 1 and gamma at Q = sigma."""

    name = "gengamma"
    relative_cost = 15
    parameters = (Real("mu"), Positive("sigma"), Real("Q"))
    special_cases = ({"Q": 0.0}, {"Q": 1.0})

    def compute_standard_curves(self, v: Array, shape: Sequence[Array]) -> tuple[Array, Array]:
        return _compute_log_gamma_curves(v, shape[0])

    def starts(self, times: EventTimeSummary) -> Sequence[Sequence[float]]:
        return [(*_estimate_location_and_scale(times, q), q) for q in (1.0, 0.0, -1.0)]

    def log_sharpness(self, theta: FloatArray) -> FloatArray:
        return np.asarray(np.log(np.hypot(theta[2], 1)) - theta[1])


def _compute_f_potential(v: Array, a: Array, b: Array) -> Array:
    """Return the generalized F's `G(v) = log(q exp(-b v) + p exp(a v)) / (a b)`, for `v >= 0`.

    Here `a - b = Q`, `a b = P / 2` and `(q, p) = (a, b) / (a + b)`. As b tends to 0, G tends to
    the generalized gamma's potential.
    """
    # G is linear well before the exponential overflows.
    clipped_v = jnp.minimum(v, lax.stop_gradient(_MAX_EXPONENT / a))
    remainder_sum = b * exp_remainder(-b * clipped_v) + a * exp_remainder(a * clipped_v)
    leading_term = materialize(clipped_v * clipped_v * remainder_sum * reciprocal(a + b))
    return leading_term * special.log1p_ratio(a * b * leading_term) + (v - clipped_v) * reciprocal(
        b
    )


def _compute_f_tilt(point: TailPoint) -> tuple[Array, Array]:
    """Return `exp(-(a + b) v)`, and the factor by which tilting at v multiplies b."""
    v, a, b = point
    decay = jnp.exp(-(a + b) * v)
    return decay, (a + b) * reciprocal(a * decay + b)


def _compute_f_potential_derivative(point: TailPoint) -> Array:
    v, a, b = point
    return v * special.exprel(-(a + b) * v) * _compute_f_tilt(point)[1]


def _compute_f_potential_curvature(point: TailPoint) -> Array:
    decay, tilt = _compute_f_tilt(point)
    return materialize(decay * tilt * tilt)


def _build_f_remainder(point: TailPoint) -> ElementwiseFunction:
    # The remainder has the same form as G, with exponentially tilted weights p and q.
    _, a, b = point
    decay, tilt = _compute_f_tilt(point)
    return partial(_compute_f_potential, a=materialize(a * decay * tilt), b=materialize(b * tilt))


def _compute_f_log_density(point: TailPoint) -> Array:
    v, a, b = point
    remainders = stirling_remainder(jnp.stack([a * b, (a + b) * a, (a + b) * b]))
    log_normalizer = remainders[0] - remainders[1] - remainders[2] - LOG_SQRT_2PI
    return log_normalizer - _compute_f_potential(v, a, b)


# Its points are (v, a, b).
_F_TAIL = TailIntegral(
    log_density=_compute_f_log_density,
    potential_derivative=_compute_f_potential_derivative,
    potential_curvature=_compute_f_potential_curvature,
    build_remainder=_build_f_remainder,
    inverse_width=lambda point: point[1] + point[2],
    node_count=_F_NODE_COUNT,
)


class GeneralizedFBaseline(LocationScaleBaseline):
    """The generalized F: generalized gamma at P = 0, and log-logistic at Q = 0, P = 1."""

    name = "genf"
    relative_cost = 60
    parameters = (Real("mu"), Positive("sigma"), Real("Q"), Positive("P", or_zero=True))
    special_cases = ({"Q": 1.0, "P": LOG_ZERO}, {"P": LOG_ZERO}, {"Q": 0.0, "P": 0.0})

    def compute_standard_curves(self, v: Array, shape: Sequence[Array]) -> tuple[Array, Array]:
        # Solve for a and b from their difference and product, without cancellation.
        q, log_p = shape
        product = jnp.exp(log_p) / 2
        total = jnp.sqrt(q * q + 4 * product)
        larger = (total + select(q >= 0, q, -q)) / 2
        smaller = product / larger
        # Negating v exchanges a and b.
        has_same_sign = (q >= 0) == (v >= 0)
        a = select(has_same_sign, larger, smaller)
        b = select(has_same_sign, smaller, larger)
        return _F_TAIL.compute_curves(v >= 0, select(v >= 0, v, -v), a, b)

    def starts(self, times: EventTimeSummary) -> Sequence[Sequence[float]]:
        # (Q, P) near the Weibull, the log-logistic and the inverse Weibull.
        shapes = ((1.0, 0.2), (0.1, 1.0), (-1.0, 0.2))
        return [(*_estimate_location_and_scale(times, q), q, math.log(p)) for q, p in shapes]

    def log_sharpness(self, theta: FloatArray) -> FloatArray:
        return np.asarray(np.logaddexp(np.log1p(theta[2] ** 2), theta[3]) / 2 - theta[1])
