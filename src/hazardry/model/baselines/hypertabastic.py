"""The hypertabastic distribution of Tabatabai et al. (2007), as published and with a time scale."""

import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from hazardry.arrays import FloatArray, NumericArray
from hazardry.model.baselines.base import Baseline
from hazardry.model.parameters import Positive
from hazardry.model.time_summaries import EventTimeSummary
from hazardry.numerics.special import (
    LOG_2,
    differentiate_once,
    evaluate_piecewise,
    evaluate_polynomial,
    log,
    log1p,
    reciprocal,
    select,
)

_COTH_SERIES = (1 / 3, -1 / 45, 2 / 945, -1 / 4725, 2 / 93555, -1382 / 638512875, 4 / 18243225)
# Below this log y, y coth y - 1 loses digits to cancellation, and its series is used.
_COTH_SERIES_THRESHOLD = -1.5
# Above this log y, coth y is 1 in double precision. The clip prevents overflow.
_MAX_LOG_COTH_ARGUMENT = 3.5
# Below this log w, log cosh w is w**2 / 2 in double precision.
_LOG_COSH_QUADRATIC_THRESHOLD = -19
# Above this log w, log cosh w is w - log 2 in double precision.
_LOG_COSH_LINEAR_THRESHOLD = 3

# Initial values of beta, as multiples of the approximate Weibull's shape.
_INITIAL_BETA_FACTORS = (0.35, 0.7)
# The cumulative hazard that initial values match is capped here, so that exp(H) is finite.
_MAX_INITIAL_CUMULATIVE_HAZARD = 20
# Added to exp(H), so that its acosh is positive when H underflows.
_ACOSH_OFFSET = 1e-12
# Initial values of shape * log(kappa t) at the mean log event time. The likelihood is flat for very
# small and very large kappa, so they cover the range in between.
_INITIAL_KAPPA_OFFSETS = (-2, 1, 4, 7)


@differentiate_once
def _log_coth_excess(log_y: Array) -> Array:
    """Return `log(y coth y - 1)`."""

    def evaluate_directly(log_y: Array) -> Array:
        coth = 1 + 2 * reciprocal(
            jnp.expm1(2 * jnp.exp(jnp.minimum(log_y, _MAX_LOG_COTH_ARGUMENT)))
        )
        return log_y + log(coth - jnp.exp(-log_y))

    def evaluate_series(log_y: Array) -> Array:
        return 2 * log_y + log(evaluate_polynomial(_COTH_SERIES, jnp.exp(2 * log_y)))

    threshold = _COTH_SERIES_THRESHOLD
    return evaluate_piecewise(
        log_y < threshold, log_y, threshold, evaluate_series, evaluate_directly
    )


@differentiate_once
def _log_log_cosh(log_w: Array) -> Array:
    """Return `log(log(cosh(w)))`."""
    lower, upper = _LOG_COSH_QUADRATIC_THRESHOLD, _LOG_COSH_LINEAR_THRESHOLD
    # Each branch's argument is clipped just outside its range, so that it is finite when unused.
    w = jnp.exp(jnp.minimum(jnp.maximum(log_w, lower - 1), upper + 1))
    direct = log(log1p(jnp.expm1(w) ** 2 * jnp.exp(-w) / 2))
    linear = log_w + log1p(-LOG_2 * jnp.exp(-jnp.maximum(log_w, upper - 1)))
    return select(log_w < lower, 2 * log_w - LOG_2, select(log_w > upper, linear, direct))


def _compute_initial_values(times: EventTimeSummary, log_kappa: float) -> list[tuple[float, float]]:
    """Return pairs (log alpha, log beta) that match H in `times` at the mean log event time."""
    cumulative = min(math.exp(times.log_cumulative_at_center), _MAX_INITIAL_CUMULATIVE_HAZARD)
    log_w = math.log(math.acosh(math.exp(cumulative) + _ACOSH_OFFSET))
    initial_values = []
    for beta in times.shape * np.array(_INITIAL_BETA_FACTORS):
        log_y = beta * (times.center + log_kappa)
        # y coth y - 1 is within 15% of y**2 / (3 + y).
        log_excess = 2 * log_y - float(np.logaddexp(math.log(3), log_y))
        initial_values.append((float(log_w + math.log(beta) - log_excess), math.log(beta)))
    return initial_values


class HypertabasticBaseline(Baseline):
    """H = log cosh(alpha / beta (y coth y - 1)) with y = t ** beta. It has no time scale."""

    name = "hypertabastic"
    parameters: Sequence[Positive] = (Positive("alpha"), Positive("beta"))
    default_structure = "ph"

    def log_cumulative(self, z: Array, theta: Sequence[Array]) -> Array:
        log_alpha, log_beta = theta
        return _log_log_cosh(log_alpha - log_beta + _log_coth_excess(jnp.exp(log_beta) * z))

    def starts(self, times: EventTimeSummary) -> Sequence[Sequence[float]]:
        return _compute_initial_values(times, 0)

    def log_sharpness(self, theta: FloatArray) -> FloatArray:
        return np.asarray(theta[1])


class ScaledHypertabasticBaseline(HypertabasticBaseline):
    """The hypertabastic distribution with kappa t in place of t."""

    name = "hypertabastic_scaled"
    parameters = (*HypertabasticBaseline.parameters, Positive("kappa"))
    default_structure = "aft"
    special_cases = ({"kappa": 0.0},)

    def log_cumulative(self, z: Array, theta: Sequence[Array]) -> Array:
        return super().log_cumulative(z + theta[2], theta[:2])

    def starts(self, times: EventTimeSummary) -> Sequence[Sequence[float]]:
        log_kappas = [offset / times.shape - times.center for offset in _INITIAL_KAPPA_OFFSETS]
        return [
            (*pair, log_kappa)
            for log_kappa in (0.0, *log_kappas)
            for pair in _compute_initial_values(times, log_kappa)
        ]

    def get_prior_centers(self, times: EventTimeSummary) -> Sequence[Sequence[float]]:
        # The two initial values whose kappa offset is 1.
        return self.starts(times)[4:6]

    def accelerated(self, theta: Sequence[NumericArray], u: NumericArray) -> Sequence[NumericArray]:
        return theta[0], theta[1], theta[2] + u
