"""The distributions of a frailty Z. Each tends to Z = 1 as its parameter tends to minus infinity.

The likelihood needs only the moments `m_k(s) = E[Z**k exp(-s Z)]`, or the density of `v = log Z`.
Throughout, `t` is the distribution's one unconstrained parameter, or 0 if it has none, and `xp` is
the array namespace: NumPy or `jax.numpy`.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hazardry.arrays import BoolArray, FloatArray, NumericArray
from hazardry.model.parameters import LOG_ZERO, Parameter, Positive
from hazardry.numerics import special
from hazardry.numerics.unimodal_integral import compute_log_integral, evaluate_taylor_quadratic

# Below this `t`, a frailty changes the likelihood by no more than rounding error.
LOG_VARIANCE_ZERO = -30.0

# The terms with a random slope are parsed as a block with this name.
RANDOM_SLOPE_BLOCK = "slopes"

# A parameter without a boundary is treated as 0 if its magnitude is below this.
_ZERO_TOLERANCE = 1e-12

# At this `log s`, the factor `exp(-s Z)` is 1 in double precision.
_NEGLIGIBLE_LOG_S = -200

# The Taylor coefficients of F / H = (1 - exp(-H)) / H.
_CDF_SERIES = [(-1) ** k / math.factorial(k + 1) for k in range(8)]

# Below this log H the series is used, because `1 - exp(-H)` loses precision.
_CDF_SERIES_THRESHOLD = -3

# The direct formula's log H is clipped here, so that it stays finite where it is not selected.
_MIN_DIRECT_LOG_CUMULATIVE = -3.5

# Above this log H, F is 1 in double precision.
_MAX_LOG_CUMULATIVE = 4


@special.differentiate_once
def _compute_log_cdf(log_cumulative: Array) -> Array:
    """Return log F from log H, to within 1e-14, using only functions that XLA vectorizes."""
    log_cumulative = jnp.minimum(log_cumulative, _MAX_LOG_CUMULATIVE)
    cumulative = lax.exp(log_cumulative)
    clipped_cumulative = lax.exp(jnp.maximum(log_cumulative, _MIN_DIRECT_LOG_CUMULATIVE))
    ratio = jnp.where(
        log_cumulative < _CDF_SERIES_THRESHOLD,
        special.evaluate_polynomial(_CDF_SERIES, cumulative),
        (1 - lax.exp(-clipped_cumulative)) / clipped_cumulative,
    )
    return log_cumulative + lax.log(ratio)


@dataclass(frozen=True)
class RandomSlope:
    """A design column with a random slope, which is standardized by its `mean` and `scale`."""

    name: str
    column: int
    mean: float
    scale: float


class FrailtyDistribution:
    """The base class, which computes moments by quadrature from `log_density`."""

    name: ClassVar[str]
    # The approximate time to evaluate the marginal curves, relative to a closed form.
    relative_cost: ClassVar[float] = 60
    # The number of random effects of each group.
    effect_count = 1
    # The design columns that have random slopes.
    random_slopes: tuple[RandomSlope, ...] = ()
    # Whether the integration variables are standard normal, and the effects a linear map of them.
    # Otherwise the variable is the log frailty, and the parameter acts through `log_density`.
    has_normal_effects: ClassVar[bool] = False
    # Whether the log frailty has a sharp mode and a heavy tail, so that it needs many more nodes.
    is_heavy_tailed: ClassVar[bool] = False
    # Whether the moments are sums over a group's events, whose count must then be an integer.
    has_summed_moments: ClassVar[bool] = False

    @property
    def parameters(self) -> Sequence[Parameter]:
        """The parameters that are optimized."""
        return (Positive("variance", or_zero=True),)

    @property
    def reported_parameters(self) -> Sequence[Parameter]:
        """The parameters that are reported, which `to_reported` computes."""
        return self.parameters

    def to_reported(self, theta: Sequence[NumericArray]) -> Sequence[NumericArray]:
        """Return the unconstrained values of the `reported_parameters`."""
        return theta

    @property
    def effect_names(self) -> list[str]:
        """The names of a group's random effects."""
        return ["intercept"]

    @property
    def unstandardize_matrix(self) -> FloatArray:
        """The map from random effects of standardized columns to those of the original columns."""
        return np.eye(1)

    @property
    def null_theta(self) -> Mapping[str, float]:
        """The unconstrained parameters, by name, at which there is no frailty."""
        return {
            parameter.name: LOG_ZERO if parameter.has_boundary else 0.0
            for parameter in self.parameters
        }

    def is_negligible(self, theta: FloatArray) -> BoolArray:
        """Return whether the frailty is numerically 1. Axis 0 of `theta` lists the parameters."""
        null_masks = [
            value < LOG_VARIANCE_ZERO if parameter.has_boundary else np.abs(value) < _ZERO_TOLERANCE
            for parameter, value in zip(self.parameters, theta, strict=False)
        ]
        if not null_masks:
            return np.zeros(theta.shape[1:], bool)
        return np.asarray(np.all(null_masks, axis=0))

    def draw_effects(
        self, rng: np.random.Generator, theta: FloatArray, group_count: int
    ) -> FloatArray:
        """Draw log Z and any standardized random slopes, with shape (group_count, effect_count)."""
        raise NotImplementedError

    def compute_scale(self, t: Any, xp: Any = np) -> Any:
        """Return the approximate width of the mode of the density of log Z, capped at 1."""
        return xp.exp(xp.minimum(t, 0) / 2)

    def log_density(self, v: Array, t: Array) -> Array:
        """Return the log density of log Z at `v`."""
        raise NotImplementedError

    def build_factor(self, theta: Sequence[Any], xp: Any = np) -> list[list[Any]]:
        """Return the lower triangular factor that scales standardized variables to the effects."""
        return [[self.compute_scale(theta[0], xp)]]

    def build_factor_matrix(self, theta: Sequence[NumericArray] | NumericArray) -> NumericArray:
        """Return that factor as an array: (effect_count, effect_count, *theta[0].shape)."""
        factor = self.build_factor(list(theta))
        return np.array([[entry + np.zeros_like(theta[0]) for entry in row] for row in factor])

    def compute_row_theta(self, theta: Sequence[Array], slope_columns: Sequence[Array]) -> Array:
        """Return the parameter `t` of the frailty of a row that has these `slope_columns`."""
        return theta[0]

    def compute_log_smoothing(self, theta: FloatArray) -> FloatArray:
        """Return the log of the factor by which the frailty smooths a sharp baseline."""
        return np.zeros(theta.shape[1:])

    def to_unconstrained(self, values: Sequence[float], argument_name: str) -> list[float]:
        """Return `theta` for the `values` of the `reported_parameters`.

        An invalid value raises a `DataError` that cites the user's `argument_name`.
        """
        return [
            parameter.to_unconstrained(value, argument_name)
            for parameter, value in zip(self.parameters, values, strict=True)
        ]

    def sum_log_moments(self, k: FloatArray, log_s: FloatArray, t: float) -> FloatArray:
        """With `has_summed_moments`, return `log m_k(s)` and five derivatives, in NumPy."""
        raise NotImplementedError

    def trace_log_moment(self, k: Array, log_s: Array, t: Array, max_event_count: int) -> Array:
        """Return `log m_k(s)` in a traced program, for `k` up to `max_event_count`."""
        return self.log_moment(k, log_s, t)

    def _get_breakpoints(self, log_s: Array) -> tuple[Array, Array]:
        """Return the two values of `v` at which the integrand of `m_k(s)` has high curvature."""
        return -log_s, jnp.zeros_like(log_s)

    def log_moment(self, k: Array, log_s: Array, t: Array) -> Array:
        """Return `log m_k(s)`."""
        return compute_log_integral(
            lambda v: k * v - lax.exp(log_s + v) + self.log_density(v, t),
            self.compute_scale(t, jnp),
            self._get_breakpoints(log_s),
        )

    def log_power_mean(self, k: Array, t: Array) -> Array:
        """Return `log E[Z**k]`."""
        return self.log_moment(k, jnp.full_like(k, _NEGLIGIBLE_LOG_S), t)

    def log_mixing_ratio(self, power: Array, t: Array) -> Array:
        """Return the log of `E[Z**(-2 power)] / E[Z**-power]**2`, or NaN if it does not exist."""
        log_means = self.log_power_mean(jnp.stack([-2 * power, -power]), jnp.stack([t, t]))
        return log_means[0] - 2 * log_means[1]

    def marginalize_curves(self, log_cumulative: Array, t: Array) -> tuple[Array, Array]:
        """Return the marginal log H, and the log of the mean frailty among survivors.

        `log_cumulative` is the conditional log H at Z = 1.
        """
        is_upper_tail = log_cumulative > 0

        def compute_log_integrals(log_s: Array, t: Array) -> Array:
            # Index 0 of a new leading axis integrates the smaller of S and F, which is the more
            # accurate. Index 1 integrates m_1.
            is_first_moment = np.arange(2).reshape(2, *[1] * log_s.ndim) == 1

            def evaluate_log_integrand(v: Array) -> Array:
                log_moment_term = jnp.where(is_first_moment, v, 0) - lax.exp(log_s + v)
                log_term = jnp.where(
                    is_first_moment | is_upper_tail, log_moment_term, _compute_log_cdf(log_s + v)
                )
                return log_term + self.log_density(v, t)

            scale = jnp.broadcast_to(self.compute_scale(t, jnp), (2, *log_s.shape))
            return compute_log_integral(evaluate_log_integrand, scale, self._get_breakpoints(log_s))

        log_tail, log_first_moment = evaluate_taylor_quadratic(
            compute_log_integrals, log_cumulative, t
        )
        lower_tail_value = special.inverse_log_cdf(jnp.where(is_upper_tail, -1, log_tail))
        log_marginal = jnp.where(is_upper_tail, lax.log(-log_tail), lower_tail_value)
        is_degenerate = t < 2 * LOG_VARIANCE_ZERO
        return (
            jnp.where(is_degenerate, log_cumulative, log_marginal),
            jnp.where(is_degenerate, 0, log_first_moment + lax.exp(log_marginal)),
        )

    def compute_log_frailty(
        self, theta: Sequence[Array], slope_columns: Sequence[Array], node_values: Sequence[Array]
    ) -> Array:
        """Return a row's log frailty at `node_values`, one for each integration variable."""
        return node_values[0]
