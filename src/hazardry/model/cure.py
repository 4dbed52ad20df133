"""Mixture and non-mixture cure models, in which a fraction of the subjects never fails."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from hazardry.model.curve_function import CurveFunction
from hazardry.model.time_summaries import EventTimeSummary
from hazardry.numerics import special

# The name of the cure parameter, and of the block of its covariate effects.
CURE = "cure"
# The term under which the cure parameter is reported in that block.
INTERCEPT = "intercept"
CURE_MODELS = ("mixture", "nonmixture")
# A log time above this represents an infinite time.
LOG_TIME_INFINITY = 1e5
# The baseline's log H is clipped here, where its survival is 0 and H is still finite.
_MAX_LOG_CUMULATIVE = 600
# Initial cure parameters for a large and a small cure fraction: about 50% and 7%.
_MIXTURE_STARTS = (0.0, -2.5)
_NONMIXTURE_STARTS = (-0.3, 1.0)


@dataclass(frozen=True)
class CureModel:
    """A cure model of the given `kind`, which is one of `CURE_MODELS`.

    Let S and F be the survival and distribution functions of the baseline under the structure, and
    c the cure parameter. A mixture has the survival `expit(c) + expit(-c) S`, and a non-mixture has
    the cumulative hazard `exp(c) F`.
    """

    kind: str
    # Whether the curves are conditional on not being cured.
    is_conditional_on_uncured: bool = False

    @property
    def is_mixture(self) -> bool:
        """Whether `kind` is "mixture"."""
        return self.kind == "mixture"

    def evaluate_curves(
        self,
        base_curves: CurveFunction,
        cure_channel: int,
        log_time: Array,
        channels: Sequence[Array],
    ) -> tuple[Array, Array]:
        """Return log H and log h at `log_time`, given the `base_curves` without a cure fraction."""
        c = channels[cure_channel]
        is_infinite_time = log_time > LOG_TIME_INFINITY
        log_cumulative, log_hazard = base_curves(jnp.where(is_infinite_time, 0, log_time), channels)
        if self.is_conditional_on_uncured and self.is_mixture:
            return jnp.where(is_infinite_time, jnp.inf, log_cumulative), log_hazard
        # A baseline may overflow far in its upper tail, where all uncured subjects have failed.
        has_zero_survival = (
            is_infinite_time
            | (log_cumulative > _MAX_LOG_CUMULATIVE)
            | (jnp.isnan(log_cumulative) & (log_time > 0))
        )
        log_cumulative = jnp.where(has_zero_survival, _MAX_LOG_CUMULATIVE, log_cumulative)
        log_hazard = jnp.where(has_zero_survival, 0, log_hazard)
        cumulative = jnp.exp(log_cumulative)
        log_failure = special.log_cdf(log_cumulative)
        if self.is_mixture:
            log_survival = special.softplus(-cumulative - c) - special.softplus(-c)
            log_failure = log_failure - special.softplus(c)
            return (
                special.log_cumulative_from_tails(log_failure, log_survival),
                log_hazard - special.softplus(c + cumulative),
            )
        if not self.is_conditional_on_uncured:
            return c + log_failure, c + log_hazard - cumulative
        # The cumulative hazard that remains after `log_time` is exp(c) S.
        log_remaining = c - cumulative
        log_survival = special.log_odds(log_remaining) - special.log_odds(c)
        log_failure = special.log_cdf(c + log_failure) - special.log_cdf(c)
        return (
            special.log_cumulative_from_tails(log_failure, log_survival),
            log_hazard + (log_remaining - special.log_cdf(log_remaining)),
        )

    def extend_starts(
        self,
        get_starts: Callable[[EventTimeSummary], Sequence[Sequence[float]]],
        times: EventTimeSummary,
    ) -> list[tuple[float, ...]]:
        """Return the baseline's starts from `get_starts`, each followed by a cure parameter."""
        # With a large cure fraction, the uncured fail at about the observed event times.
        uncured_times = dataclasses.replace(times, log_rate=-times.center - 0.5 / times.shape)
        cure_starts = _MIXTURE_STARTS if self.is_mixture else _NONMIXTURE_STARTS
        return [
            (*baseline_start, cure_start)
            for summary, cure_start in zip((uncured_times, times), cure_starts, strict=True)
            for baseline_start in get_starts(summary)
        ]
