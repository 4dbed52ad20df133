"""The base class of baselines. A subclass needs only `parameters` and one curve method."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hazardry.arrays import FloatArray, NumericArray
from hazardry.model.parameters import Parameter
from hazardry.model.time_summaries import EventTimeSummary
from hazardry.numerics.special import log

# The default grid of starts grows exponentially with the parameter count, so it is truncated here.
_MAX_DEFAULT_START_COUNT = 1024
# That grid's start for the log of a small positive parameter.
_SMALL_LOG_START = -2.0
# Its start for a real parameter that is small but not 0.
_SMALL_REAL_START = 0.1


class Baseline:
    """A distribution of survival time. To define one, implement its log cumulative hazard:

        class Lomax(hz.Baseline):
            parameters = (hz.Positive("rate"), hz.Positive("power"))

            def log_cumulative_hazard(self, log_time, rate, power):
                return jnp.log(power) + jnp.log(jnp.log1p(rate * jnp.exp(log_time)))

    The other methods are optional. They take `theta`, which holds the parameters in order on the
    unconstrained scale (the log of a positive parameter). H is the cumulative hazard, h the hazard
    and R the odds of failure.
    """

    parameters: Sequence[Parameter] = ()
    default_structure: str = "aft"
    # The structures under which the likelihood has one maximum, so that one start suffices.
    unimodal_structures: Sequence[str] = ()
    # The approximate time to evaluate one row, relative to a closed form.
    relative_cost: float = 1
    # The nested families, as the entries of `theta` that they fix.
    special_cases: Sequence[Mapping[str, float]] = ()
    # The special cases that are registered baselines with the same parameter names, by name.
    families: Mapping[str, Mapping[str, float]] = frozendict()
    # Additional parameters to report, which `derive_parameters` computes.
    derived_parameters: Sequence[Parameter] = ()
    # A spreadsheet formula for log H, in terms of log_time and the parameters' names.
    spreadsheet: str = ""

    @property
    def name(self) -> str:
        """The name shown in summaries."""
        return type(self).__name__

    def log_cumulative_hazard(self, log_time: Array, *values: Any, **named_values: Any) -> Array:
        """Return log H at `log_time` using `jax.numpy`, given the parameters' `values` in order."""
        raise NotImplementedError

    def log_cumulative(self, z: Array, theta: Sequence[Array]) -> Array:
        """Return log H at `z = log t`."""
        pairs = zip(self.parameters, theta, strict=True)
        return self.log_cumulative_hazard(
            z, *(jnp.exp(value) if parameter.is_log_scale else value for parameter, value in pairs)
        )

    def log_curves(self, z: Array, theta: Sequence[Array]) -> tuple[Array, Array]:
        """Return log H and log h at `z = log t`."""
        value, derivative = jax.jvp(
            lambda z: self.log_cumulative(z, theta), (z,), (jnp.ones_like(z),)
        )
        return value, value + log(derivative) - z

    def inverse(self, log_cumulative: FloatArray, theta: FloatArray) -> FloatArray | None:
        """Return the log time at `log_cumulative` in NumPy, or None if it has no closed form."""
        return None

    def starts(self, times: EventTimeSummary) -> Sequence[Sequence[float]]:
        """Return candidate initial values of `theta`. The search starts from the most likely."""
        # A parameter may be a rate, a scale or a shape, so the grid has a value for each role.
        center = times.center
        log_starts = (0.0, -center, center, _SMALL_LOG_START)
        real_starts = (_SMALL_REAL_START, -center, center, _SMALL_REAL_START * math.exp(-center))
        grid = itertools.product(
            *(
                log_starts if parameter.is_log_scale else real_starts
                for parameter in self.parameters
            )
        )
        return list(itertools.islice(grid, _MAX_DEFAULT_START_COUNT))

    def get_prior_centers(self, times: EventTimeSummary) -> Sequence[Sequence[float]]:
        """Return candidate values of `theta`. Default priors are centered on the most likely.

        The candidates must be equivariant under a change of time unit.
        """
        return self.starts(times)

    def compute_metric(self, times: EventTimeSummary) -> FloatArray:
        """Return a quadratic form on steps in `theta`, in which length 1 is a moderate change."""
        return np.eye(len(self.parameters))

    def log_sharpness(self, theta: FloatArray) -> FloatArray:
        """Return the log of the curve's largest derivative in log time.

        It diverges as the density degenerates to a point mass.
        """
        return np.full(theta.shape[1:], -np.inf)

    def build_monotonicity_matrix(self) -> FloatArray | None:
        """Return rows `a` such that H increases if all `a @ theta > 0`; None if it always does."""
        return None

    def derive_parameters(self, theta: Sequence[NumericArray]) -> Sequence[NumericArray]:
        """Return the unconstrained values of the `derived_parameters`."""
        return ()

    def accelerated(
        self, theta: Sequence[NumericArray], u: NumericArray
    ) -> Sequence[NumericArray] | None:
        """Return the `theta` that gives `H(t exp(u))`, or None if the family has none."""
        return None

    def rescale_time_unit(
        self, theta: Sequence[NumericArray], u: NumericArray
    ) -> Sequence[NumericArray] | None:
        """Return `theta` for a time unit `exp(u)` times as long, or None if none exists."""
        return self.accelerated(theta, u)

    def scale_hazard(
        self, theta: Sequence[NumericArray], u: NumericArray
    ) -> Sequence[NumericArray] | None:
        """Return the `theta` that gives `exp(u) H(t)`, or None if the family has none."""
        return None

    def scale_odds(
        self, theta: Sequence[NumericArray], u: NumericArray
    ) -> Sequence[NumericArray] | None:
        """Return the `theta` that gives `exp(u) R(t)`, or None if the family has none."""
        return None

    def reparameterize(self, names: Sequence[str]) -> Self:
        """Return the same family, parameterized so that it includes `names` if possible."""
        return self

    def fit_knots(self, times: EventTimeSummary) -> Self:
        """Return the baseline with data-dependent constants, such as knots, set from `times`."""
        return self

    @property
    def constants(self) -> FloatArray:
        """The values that `fit_knots` set, which are passed to compiled code as an argument."""
        return np.zeros(0)

    def with_constants(self, constants: Array) -> Self:
        """Return the baseline with these `constants`."""
        return self

    @property
    def compilation_key(self) -> object:
        """A key such that baselines with equal keys share compiled code."""
        return self if vars(self) else type(self)


class RateBaseline(Baseline):
    """A baseline whose first parameter, `kappa`, multiplies time."""

    def accelerated(self, theta: Sequence[NumericArray], u: NumericArray) -> Sequence[NumericArray]:
        return (theta[0] + u, *theta[1:])

    def log_sharpness(self, theta: FloatArray) -> FloatArray:
        return np.asarray(theta[1])


def weibull_curves(z: Array, log_kappa: Array, log_alpha: Array) -> tuple[Array, Array]:
    """Return the Weibull's log H and log h at `z = log t`. Several families build on them."""
    log_cumulative = jnp.exp(log_alpha) * (z + log_kappa)
    return log_cumulative, log_alpha + log_cumulative - z


def weibull_inverse(
    log_cumulative: FloatArray, log_kappa: FloatArray, log_alpha: FloatArray
) -> FloatArray:
    """Return the log time at which the Weibull's log H is `log_cumulative`."""
    return np.asarray(log_cumulative * np.exp(-log_alpha) - log_kappa)
