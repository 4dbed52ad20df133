"""The named frailty distributions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hazardry.arrays import FloatArray
from hazardry.model.frailty.base import FrailtyDistribution
from hazardry.model.frailty.lognormal import LogNormalFrailty
from hazardry.model.frailty.stable import compute_stable_log_moments, trace_stable_log_moments
from hazardry.model.parameters import Parameter, Positive, UnitInterval
from hazardry.numerics import special
from hazardry.numerics.special import LOG_SQRT_2PI, exp_remainder, softplus, stirling_remainder
from hazardry.numerics.unimodal_integral import compute_log_integral

# The stable density's integrand can be very narrow, so its mode is located on a fine scale (the
# reciprocal of this number) and with extra bisection steps.
_STABLE_INVERSE_SCALE = 200
_STABLE_BISECTION_COUNT = 44


@dataclass(frozen=True)
class GammaFrailty(FrailtyDistribution):
    """The gamma distribution with mean 1 and variance `exp(t)`."""

    name = "gamma"
    relative_cost = 1

    def draw_effects(
        self, rng: np.random.Generator, theta: FloatArray, group_count: int
    ) -> FloatArray:
        # Draws with a small shape underflow, so draw with the shape plus 1 and correct the log.
        variance = np.exp(theta.sum())
        size = (group_count, 1)
        log_draws = np.log(rng.gamma(1 + 1 / variance, variance, size))
        return np.asarray(log_draws - variance * rng.exponential(size=size))

    def log_density(self, v: Array, t: Array) -> Array:
        log_normalizer = -LOG_SQRT_2PI - t / 2 - stirling_remainder(lax.exp(t))
        return log_normalizer - v * v * exp_remainder(v) * lax.exp(-t)

    def log_moment(self, k: Array, log_s: Array, t: Array) -> Array:
        # The ratio of gamma functions uses Stirling's formula, to stay accurate as t -> -inf.
        variance = lax.exp(t)
        log_ratio = k * (special.log1p_ratio(k * variance) - 1) + (k - 0.5) * lax.log1p(
            k * variance
        )
        log_ratio += stirling_remainder(variance / (1 + k * variance)) - stirling_remainder(
            variance
        )
        log_marginal, log_mean = self.marginalize_curves(log_s, t)
        return log_ratio - lax.exp(log_marginal) + k * log_mean

    def marginalize_curves(self, log_cumulative: Array, t: Array) -> tuple[Array, Array]:
        return special.log_softplus(log_cumulative + t) - t, -softplus(log_cumulative + t)


@dataclass(frozen=True)
class ExponentialFrailty(GammaFrailty):
    """The gamma distribution with its variance fixed at 1."""

    name = "exponential"

    @property
    def parameters(self) -> Sequence[Parameter]:
        return ()


@dataclass(frozen=True)
class InverseGammaFrailty(FrailtyDistribution):
    """The distribution for which 1 / Z is gamma with mean 1 and variance `dispersion`."""

    name = "invgamma"

    @property
    def parameters(self) -> Sequence[Parameter]:
        return (Positive("dispersion", or_zero=True),)

    def draw_effects(
        self, rng: np.random.Generator, theta: FloatArray, group_count: int
    ) -> FloatArray:
        return -GammaFrailty().draw_effects(rng, theta, group_count)

    def log_density(self, v: Array, t: Array) -> Array:
        return GammaFrailty().log_density(-v, t)

    def log_power_mean(self, k: Array, t: Array) -> Array:
        return GammaFrailty().log_power_mean(-k, t)


@dataclass(frozen=True)
class InverseGaussianFrailty(FrailtyDistribution):
    """The inverse Gaussian with mean 1. Its moments (Bessel functions) come from quadrature."""

    name = "invgauss"
    relative_cost = 1

    def draw_effects(
        self, rng: np.random.Generator, theta: FloatArray, group_count: int
    ) -> FloatArray:
        return np.log(rng.wald(1, np.exp(-theta[0]), (group_count, 1)))

    def log_density(self, v: Array, t: Array) -> Array:
        cosh_minus_one = v * v * (exp_remainder(v) + exp_remainder(-v)) / 2
        return -LOG_SQRT_2PI - t / 2 - v / 2 - cosh_minus_one * lax.exp(-t)

    def log_power_mean(self, k: Array, t: Array) -> Array:
        # The density decays sharply on both sides, at about v = -t and v = t.
        return compute_log_integral(
            lambda v: k * v + self.log_density(v, t), self.compute_scale(t, jnp), (-t, t)
        )

    def marginalize_curves(self, log_cumulative: Array, t: Array) -> tuple[Array, Array]:
        # The log of sqrt(1 + 2 variance H).
        log_sqrt = softplus(special.LOG_2 + log_cumulative + t) / 2
        return special.LOG_2 + log_cumulative - softplus(log_sqrt), -log_sqrt


@dataclass(frozen=True)
class StableFrailty(FrailtyDistribution):
    """The positive stable distribution, with `m_0(s) = exp(-s**index)`."""

    name = "stable"
    relative_cost = 1
    is_heavy_tailed = True
    has_summed_moments = True

    def sum_log_moments(self, k: FloatArray, log_s: FloatArray, t: float) -> FloatArray:
        return compute_stable_log_moments(k, log_s, t)

    def trace_log_moment(self, k: Array, log_s: Array, t: Array, max_event_count: int) -> Array:
        return trace_stable_log_moments(k, log_s, t, max_event_count)

    @property
    def parameters(self) -> Sequence[Parameter]:
        return (UnitInterval("index"),)

    def compute_scale(self, t: Any, xp: Any = np) -> Any:
        return xp.exp(xp.minimum(t, 0))

    def draw_effects(
        self, rng: np.random.Generator, theta: FloatArray, group_count: int
    ) -> FloatArray:
        # This is Kanter's representation, as in `log_density`.
        u = rng.uniform(0, math.pi, (group_count, 1))
        exponent = math.exp(theta[0])
        index = 1 / (1 + exponent)
        base = np.sin(index * exponent * u) / np.sin(u) / rng.exponential(size=u.shape)
        return np.asarray(np.log(np.sin(index * u) / np.sin(u)) + exponent * np.log(base))

    def log_density(self, v: Array, t: Array) -> Array:
        # Kanter: log Z = exp(t) (log A(u) - log E), with u uniform on (0, pi) and E exponential.
        index = special.expit(-t)
        complement = special.expit(t)

        def evaluate_log_integrand(x: Array) -> Array:
            # The integration variable is x = logit(u / pi).
            u = math.pi * special.expit(x)
            pi_minus_u = math.pi * special.expit(-x)
            sine = lax.sin(jnp.minimum(u, pi_minus_u))
            # This is sin(index u) / sin(u) - 1, without cancellation.
            ratio_minus_one = -2 * lax.cos((1 + index) * u / 2) * lax.sin(complement * u / 2) / sine
            log_e = (lax.log1p(ratio_minus_one) - v) * lax.exp(-t) + lax.log(
                lax.sin(complement * u) / sine
            )
            return log_e - lax.exp(log_e) - softplus(x) - softplus(-x)

        scale = jnp.ones_like(v + t) / _STABLE_INVERSE_SCALE
        log_integral = compute_log_integral(
            evaluate_log_integrand, scale, bisection_count=_STABLE_BISECTION_COUNT
        )
        return log_integral - t

    def marginalize_curves(self, log_cumulative: Array, t: Array) -> tuple[Array, Array]:
        return special.expit(-t) * log_cumulative, -softplus(t) - special.expit(t) * log_cumulative


FRAILTY_DISTRIBUTIONS: dict[str, FrailtyDistribution] = {
    distribution.name: distribution
    for distribution in (
        GammaFrailty(),
        InverseGaussianFrailty(),
        LogNormalFrailty(),
        StableFrailty(),
        InverseGammaFrailty(),
        ExponentialFrailty(),
    )
}
