"""The action of a frailty on the curves of a row."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import logsumexp

from hazardry.arrays import FloatArray
from hazardry.model.curve_function import CurveFunction
from hazardry.model.frailty.base import FrailtyDistribution
from hazardry.numerics import special

# The quantities that a frailty can multiply.
FRAILTY_TARGETS = ("hazard", "time")
# A normal effect on time is integrated out by the trapezoid rule at these standard normal values.
_NORMAL_NODES = np.linspace(-8, 8, 81)
# A node's log H is clipped here, where its survival is 0 and H is still finite.
_MAX_LOG_CUMULATIVE = 690
# Initial values of a frailty's unconstrained variance parameters: a small and a large one.
_VARIANCE_STARTS = (-1.0, 0.5)
# Default priors on those parameters are centered on this moderate frailty.
_VARIANCE_PRIOR_CENTER = -1.0


@dataclass(frozen=True)
class FrailtyModel:
    """A random factor from `distribution` that multiplies `acts_on`: the hazard or the time."""

    distribution: FrailtyDistribution
    acts_on: str

    @property
    def compilation_key(self) -> tuple[str, int, str]:
        """The properties on which compiled code depends."""
        return self.distribution.name, self.distribution.effect_count, self.acts_on

    def extend_cost(self, cost: float) -> float:
        """Return the relative cost of the marginal curves, given the `cost` without frailty."""
        if self.acts_on == "time":
            return cost * len(_NORMAL_NODES)
        return cost + self.distribution.relative_cost - 1

    def evaluate_curves(
        self,
        base_curves: CurveFunction,
        first_channel: int,
        shifted_channels: tuple[int, ...],
        log_time: Array,
        channels: Sequence[Array],
        conditional: bool,
    ) -> tuple[Array, Array]:
        """Return the marginal log H and log h or, if `conditional`, those given the frailty.

        Args:
            base_curves: The curves without frailty.
            first_channel: The index in `channels` of the frailty's first parameter.
            shifted_channels: The indices of the channels to which the log frailty is added.
            log_time: The log times at which to evaluate the curves.
            channels: The channels of `base_curves`, the frailty's parameters, the columns with
                random slopes and, optionally, the integration variables. Without the last, the
                conditional curves are those at a frailty of 1.
            conditional: Whether to condition on the frailty instead of integrating it out.
        """
        distribution = self.distribution
        columns_start = first_channel + len(distribution.parameters)
        nodes_start = columns_start + distribution.effect_count - 1
        base_channels = channels[:first_channel]
        theta = channels[first_channel:columns_start]
        slope_columns = channels[columns_start:nodes_start]
        node_values = channels[nodes_start:]

        def evaluate_shifted(log_frailty: Array) -> tuple[Array, Array]:
            shifted = [
                channel + log_frailty if index in shifted_channels else channel
                for index, channel in enumerate(base_channels)
            ]
            broadcast_time, *broadcast_channels = jnp.broadcast_arrays(log_time, *shifted)
            return base_curves(broadcast_time, broadcast_channels)

        if conditional:
            if not node_values:
                return base_curves(log_time, base_channels)
            return evaluate_shifted(
                distribution.compute_log_frailty(theta, slope_columns, node_values)
            )
        row_theta = (
            distribution.compute_row_theta(theta, slope_columns) if theta else 0 * base_channels[0]
        )
        if self.acts_on == "hazard":
            log_cumulative, log_hazard = base_curves(log_time, base_channels)
            log_marginal, log_mean = distribution.marginalize_curves(log_cumulative, row_theta)
            return log_marginal, log_hazard + log_mean
        nodes = _NORMAL_NODES.reshape(-1, *[1] * log_time.ndim)
        return _average_curves(nodes, *evaluate_shifted(jnp.exp(row_theta / 2) * nodes))

    def extend_starts(self, starts: Sequence[Sequence[float]]) -> list[tuple[float, ...]]:
        """Return each of `starts` followed by a small and by a large frailty variance."""
        parameters = self.distribution.parameters
        frailty_starts = [
            [variance_start if parameter.has_boundary else 0 for parameter in parameters]
            for variance_start in (_VARIANCE_STARTS if parameters else (0.0,))
        ]
        return [(*start, *frailty_start) for frailty_start in frailty_starts for start in starts]

    @property
    def prior_center(self) -> list[float]:
        """The unconstrained parameters of a moderate frailty."""
        return [
            _VARIANCE_PRIOR_CENTER if parameter.has_boundary else 0
            for parameter in self.distribution.parameters
        ]


def _average_curves(
    nodes: FloatArray, log_cumulative: Array, log_hazard: Array
) -> tuple[Array, Array]:
    """Return the marginal log H and log h, from those at the normal `nodes` along axis 0."""
    log_cumulative = jnp.minimum(log_cumulative, _MAX_LOG_CUMULATIVE)
    log_weights = -(nodes**2) / 2 - np.log(np.exp(-(_NORMAL_NODES**2) / 2).sum())
    log_failure = logsumexp(log_weights + special.log_cdf(log_cumulative), axis=0)
    log_survivor_weights = log_weights - jnp.exp(log_cumulative)
    log_survival = logsumexp(log_survivor_weights, axis=0)
    log_marginal = special.log_cumulative_from_tails(log_failure, log_survival)
    return log_marginal, logsumexp(log_survivor_weights - log_survival + log_hazard, axis=0)
