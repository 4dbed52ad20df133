"""The exponential and Weibull baselines, and their generalizations."""

import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from hazardry.arrays import FloatArray, NumericArray
from hazardry.model.baselines.base import Baseline, RateBaseline, weibull_curves, weibull_inverse
from hazardry.model.parameters import Positive, Real
from hazardry.model.time_summaries import EventTimeSummary
from hazardry.numerics import numpy_special, special

# With a < 0, the Gompertz log time is clipped here: its hazard is 0, and the time would overflow.
_MAX_GOMPERTZ_LOG_TIME = 200
# Initial values on either side of the Weibull: an offset to its shape * log(rate), an offset to
# its log(shape), and log(gamma).
_POWER_GENERALIZED_OFFSETS = ((1.5, 0.7, 1.5), (-3, -0.3, -2.0))
_EXPONENTIATED_OFFSETS = ((3, -1, 2.0), (-0.5, 1, -1.3))
# The modified Kumaraswamy's initial values of alpha, as multiples of the Weibull's shape.
_KUMARASWAMY_ALPHA_FACTORS = (1, 0.5, 0.2, 0.08, 2)
# Its initial values of gamma, each of which is combined with each alpha.
_KUMARASWAMY_GAMMAS = (1.0, 4.0, 16.0, 0.3)
# Above this log H, initial values ignore the exponent gamma, since F is close to 1.
_UPPER_TAIL_THRESHOLD = 3
# Below this log H or log F, initial values treat the two as equal.
_LOWER_TAIL_THRESHOLD = -20


class ExponentialBaseline(RateBaseline):
    """H = kappa t."""

    name = "exponential"
    parameters = (Positive("kappa"),)
    default_structure = "ph"
    unimodal_structures = ("ph", "aft")

    def log_curves(self, z: Array, theta: Sequence[Array]) -> tuple[Array, Array]:
        return theta[0] + z, theta[0]

    def inverse(self, log_cumulative: FloatArray, theta: FloatArray) -> FloatArray:
        return np.asarray(log_cumulative - theta[0])

    def starts(self, times: EventTimeSummary) -> Sequence[Sequence[float]]:
        return [(times.log_cumulative_at_center - times.center,)]

    def log_sharpness(self, theta: FloatArray) -> FloatArray:
        return np.zeros(theta.shape[1:])

    def scale_hazard(
        self, theta: Sequence[NumericArray], u: NumericArray
    ) -> Sequence[NumericArray]:
        return (theta[0] + u,)


class WeibullBaseline(RateBaseline):
    """H = (kappa t) ** alpha."""

    name = "weibull"
    parameters = (Positive("kappa"), Positive("alpha"))
    default_structure = "ph"
    unimodal_structures = ("ph", "aft")
    special_cases = ({"alpha": 0.0},)

    def log_curves(self, z: Array, theta: Sequence[Array]) -> tuple[Array, Array]:
        return weibull_curves(z, *theta)

    def inverse(self, log_cumulative: FloatArray, theta: FloatArray) -> FloatArray:
        return weibull_inverse(log_cumulative, *theta)

    def starts(self, times: EventTimeSummary) -> Sequence[Sequence[float]]:
        return [times.weibull_theta]

    def scale_hazard(
        self, theta: Sequence[NumericArray], u: NumericArray
    ) -> Sequence[NumericArray]:
        return theta[0] + u * special.exp(-theta[1]), theta[1]


class GompertzBaseline(Baseline):
    """h = kappa exp(a t). With a < 0, a fraction exp(kappa / a) never fails."""

    name = "gompertz"
    parameters = (Positive("kappa"), Real("a"))
    default_structure = "ph"
    unimodal_structures = ("ph",)
    special_cases = ({"a": 0.0},)

    def log_curves(self, z: Array, theta: Sequence[Array]) -> tuple[Array, Array]:
        log_kappa, a = theta
        z = special.select((a < 0) & (z > _MAX_GOMPERTZ_LOG_TIME), _MAX_GOMPERTZ_LOG_TIME, z)
        exponent = a * jnp.exp(z)
        return log_kappa + z + special.log_exprel(exponent), log_kappa + exponent

    def inverse(self, log_cumulative: FloatArray, theta: FloatArray) -> FloatArray:
        # With x = a H / kappa, t = (H / kappa) log(1 + x) / x, which is infinite for x <= -1.
        x = np.maximum(theta[1] * np.exp(log_cumulative - theta[0]), -1)
        factor = np.where(x == 0, 1, np.log1p(x) / x)
        return np.asarray(log_cumulative - theta[0] + np.log(factor))

    def starts(self, times: EventTimeSummary) -> Sequence[Sequence[float]]:
        return [(times.log_cumulative_at_center - times.center, 0.0)]

    def compute_metric(self, times: EventTimeSummary) -> FloatArray:
        return np.diag([1.0, np.average(np.exp(times.log_event_times), weights=times.counts) ** 2])

    def accelerated(self, theta: Sequence[NumericArray], u: NumericArray) -> Sequence[NumericArray]:
        return theta[0] + u, theta[1] * special.exp(u)

    def scale_hazard(
        self, theta: Sequence[NumericArray], u: NumericArray
    ) -> Sequence[NumericArray]:
        return theta[0] + u, theta[1]


def _compute_initial_values(
    times: EventTimeSummary, offsets: Sequence[tuple[float, float, float]]
) -> list[tuple[float, float, float]]:
    """Return (log kappa, log alpha, log gamma) at the Weibull in `times`, then at its `offsets`."""
    log_rate, log_shape = times.weibull_theta
    return [
        (log_rate, log_shape, 0.0),
        *(
            (log_rate + rate_offset / times.shape, log_shape + shape_offset, log_gamma)
            for rate_offset, shape_offset, log_gamma in offsets
        ),
    ]


class PowerGeneralizedWeibullBaseline(RateBaseline):
    """H = (1 + (kappa t) ** alpha) ** (1 / gamma) - 1."""

    name = "pgw"
    parameters = (Positive("kappa"), Positive("alpha"), Positive("gamma"))
    special_cases = ({"gamma": 0.0},)

    def log_curves(self, z: Array, theta: Sequence[Array]) -> tuple[Array, Array]:
        log_kappa, log_alpha, log_gamma = theta
        log_weibull_cumulative, _ = weibull_curves(z, log_kappa, log_alpha)
        log_exponent = special.log_softplus(log_weibull_cumulative) - log_gamma
        log_hazard = (
            log_alpha
            - log_gamma
            - z
            - special.softplus(-log_weibull_cumulative)
            + jnp.exp(log_exponent)
        )
        return special.log_odds(log_exponent), log_hazard

    def inverse(self, log_cumulative: FloatArray, theta: FloatArray) -> FloatArray:
        log_weibull_cumulative = numpy_special.log_odds(
            numpy_special.log_softplus(log_cumulative) + theta[2]
        )
        return weibull_inverse(log_weibull_cumulative, theta[0], theta[1])

    def starts(self, times: EventTimeSummary) -> Sequence[Sequence[float]]:
        return _compute_initial_values(times, _POWER_GENERALIZED_OFFSETS)


@special.differentiate_once
def _compute_reflection_excess(x: Array) -> Array:
    """Return `log(-log F) + H` for `x = log H`. It tends to 0 as H grows."""
    return special.evaluate_piecewise(
        x < 0,
        x,
        0.0,
        lambda x: jnp.log(-special.log_cdf(x)) + jnp.exp(x),
        lambda x: jnp.log(special.log1p_ratio(-jnp.exp(-jnp.exp(x)))),
    )


def _reflect_tails(x: Array) -> tuple[Array, Array]:
    """Return `y = log(-log F)` for `x = log(-log S)`, and `log(-dy/dx)`.

    The map is its own inverse.
    """
    excess = _compute_reflection_excess(x)
    return excess - jnp.exp(x), x - special.log_cdf(x) - excess


def _compute_exponentiated_curves(
    log_time: Array, log_kappa: Array, log_alpha: Array, log_gamma: Array
) -> tuple[Array, Array]:
    """Return log H and log h of the exponentiated Weibull at `log_time`."""
    # A power of F is a shift of log(-log F), so gamma, which could overflow, is never computed.
    log_weibull_cumulative, _ = weibull_curves(log_time, log_kappa, log_alpha)
    reflected, log_inner_derivative = _reflect_tails(log_weibull_cumulative)
    log_cumulative, log_outer_derivative = _reflect_tails(reflected + log_gamma)
    log_hazard = log_cumulative + log_inner_derivative + log_outer_derivative + log_alpha - log_time
    return log_cumulative, log_hazard


class ExponentiatedWeibullBaseline(RateBaseline):
    """F = (1 - exp(-(kappa t) ** alpha)) ** gamma."""

    name = "expweibull"
    parameters = (Positive("kappa"), Positive("alpha"), Positive("gamma"))
    special_cases = ({"gamma": 0.0},)

    def log_curves(self, z: Array, theta: Sequence[Array]) -> tuple[Array, Array]:
        return _compute_exponentiated_curves(z, *theta)

    def starts(self, times: EventTimeSummary) -> Sequence[Sequence[float]]:
        return _compute_initial_values(times, _EXPONENTIATED_OFFSETS)


def _approximate_exponentiated_log_cumulative(log_weibull_cumulative: float, gamma: float) -> float:
    """Return the approximate log H of `F ** gamma`, from the log H of the Weibull F."""
    if log_weibull_cumulative > _UPPER_TAIL_THRESHOLD:
        return float(log_weibull_cumulative)
    log_failure = gamma * (
        log_weibull_cumulative
        if log_weibull_cumulative < _LOWER_TAIL_THRESHOLD
        else math.log(-math.expm1(-math.exp(log_weibull_cumulative)))
    )
    if log_failure > _LOWER_TAIL_THRESHOLD:
        return math.log(-math.log(-math.expm1(log_failure)))
    return log_failure


class ModifiedKumaraswamyWeibullBaseline(Baseline):
    """H = -lam log(1 - (1 - exp(-t ** alpha)) ** gamma). It has no time scale."""

    name = "mkw"
    parameters = (Positive("lam"), Positive("alpha"), Positive("gamma"))
    default_structure = "ph"
    special_cases = ({"gamma": 0.0},)

    def log_curves(self, z: Array, theta: Sequence[Array]) -> tuple[Array, Array]:
        log_lam, log_alpha, log_gamma = theta
        log_cumulative, log_hazard = _compute_exponentiated_curves(
            z, jnp.zeros_like(z), log_alpha, log_gamma
        )
        return log_cumulative + log_lam, log_hazard + log_lam

    def starts(self, times: EventTimeSummary) -> Sequence[Sequence[float]]:
        initial_values = []
        for alpha in times.shape * np.array(_KUMARASWAMY_ALPHA_FACTORS):
            for gamma in _KUMARASWAMY_GAMMAS:
                # Choose lam so that H matches `times` at the mean log event time.
                log_cumulative = _approximate_exponentiated_log_cumulative(
                    alpha * times.center, gamma
                )
                log_lam = times.log_cumulative_at_center - log_cumulative
                initial_values.append((log_lam, math.log(alpha), math.log(gamma)))
        return initial_values

    def log_sharpness(self, theta: FloatArray) -> FloatArray:
        return np.asarray(theta[1])

    def scale_hazard(
        self, theta: Sequence[NumericArray], u: NumericArray
    ) -> Sequence[NumericArray]:
        return (theta[0] + u, *theta[1:])
