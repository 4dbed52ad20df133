"""The log-likelihood of all the rows, as a JAX function of the padded coefficients."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import logsumexp

from hazardry.likelihood import kernels
from hazardry.likelihood.traced.random_effects import (
    GaussianApproximation,
    build_trapezoid_grid,
    transform_effects,
)
from hazardry.likelihood.traced.tiles import Tile, TileStack, sum_tiles, sum_tiles_by_group
from hazardry.model.curve_function import CurveFunction
from hazardry.model.frailty.base import FrailtyDistribution
from hazardry.model.padded_layout import PaddedShape
from hazardry.model.survival_model import PREDICTOR_COUNT, SurvivalModel

KERNELS = kernels.evaluate_point_terms, kernels.evaluate_interval_terms


@dataclass(frozen=True)
class StaticConfig:
    """Everything that a compiled program depends on, apart from the shapes of its arguments."""

    # Represents `model` in comparisons.
    model_key: object
    uses_odds: bool
    shape: PaddedShape
    # For each channel, whether it may depend on the covariates.
    has_covariates: tuple[bool, ...]
    # For each component, whether a group's event count and total H determine its integral.
    uses_moments: tuple[bool, ...]
    # The padded maximum of the groups' event counts, for the stable distribution's moment series.
    event_capacity: int
    model: SurvivalModel = field(compare=False)


class TracedComponent(NamedTuple):
    """An additive component of the log-likelihood.

    It holds independent rows, or groups, or the groups' probabilities of surviving to entry.
    """

    # One for each of `KERNELS`, or None if that kernel has no terms.
    stacks: Sequence[TileStack | None]
    # The other fields describe the groups, and are None for independent rows.
    weights: Any = None
    event_counts: Any = None
    approximation: GaussianApproximation | None = None


class TracedData(NamedTuple):
    """The array arguments of a compiled program."""

    baseline_constants: Any
    # The weight of each block of effects in each channel, shape (block_count, channel_count).
    block_loadings: Any
    # Each column's mean minus its reference value, shape (block_count, column_count).
    mean_offsets: Any
    # Copies the columns with random slopes to channels, shape (channel_count, column_count).
    random_slope_matrix: Any
    components: Sequence[TracedComponent]


class _ChannelWeights(NamedTuple):
    """The affine map from the covariates to the channels."""

    # With shape (channel_count, column_count).
    column_weights: Array
    # With shape (stratum_count, channel_count).
    stratum_intercepts: Array


class TracedLikelihood:
    """The likelihood at the padded `coefficients`, for use inside a function that JAX traces.

    An `index` argument selects one of the components of `data`.
    """

    def __init__(self, config: StaticConfig, data: TracedData, coefficients: Array) -> None:
        self._config = config
        self._data = data
        self._coefficients = coefficients
        theta, effects = config.shape.split(coefficients)
        effects = effects.at[:, 0].set((effects * data.mean_offsets).sum(axis=1))
        trailing_count = len(data.random_slope_matrix) - PREDICTOR_COUNT - theta.shape[1]
        self._channel_weights = _ChannelWeights(
            data.block_loadings.T @ effects + data.random_slope_matrix,
            jnp.pad(theta, [(0, 0), (PREDICTOR_COUNT, trailing_count)]),
        )
        self._frailty_theta = [*theta[0, config.model.frailty_slice]] or [jnp.zeros(())]

    @property
    def _distribution(self) -> FrailtyDistribution:
        assert self._config.model.frailty
        return self._config.model.frailty.distribution

    def _build_curve_function(self, tile: Tile, *, conditional: bool) -> CurveFunction:
        has_time_offset = tile.history is not None
        return self._config.model.build_curve_function(
            self._data.baseline_constants, self._config.uses_odds, conditional, has_time_offset
        )

    @staticmethod
    def _compute_offset_channels(channel_weights: _ChannelWeights, tile: Tile) -> list[Array]:
        """Return the offsets of `CumulativeTimeOffset` as one channel, or none with no history."""
        if tile.history is None:
            return []
        changes, durations = tile.history
        return [jnp.expm1(channel_weights.column_weights[0] @ changes) @ durations]

    def _compute_channels(self, channel_weights: _ChannelWeights, tile: Tile) -> list[Array]:
        """Return the linear channels of `tile`. One without covariates is a scalar."""
        column_weights, stratum_intercepts = channel_weights
        column_weights = column_weights.at[:, 0].add(stratum_intercepts[tile.stratum])
        # Each channel is a separate product, since XLA does not vectorize the code that stacks
        # their derivatives.
        return [
            weights @ tile.matrix if has_covariates else weights[0]
            for weights, has_covariates in zip(
                jnp.unstack(column_weights), self._config.has_covariates, strict=True
            )
        ]

    def _apply_kernel(
        self, kernel: kernels.RowKernel, channels: Sequence[Array], tile: Tile, *, conditional: bool
    ) -> Array:
        """Return the weighted terms of `tile`, in the shape to which `channels` broadcast."""
        *channels, _ = jnp.broadcast_arrays(*channels, tile.group_indices)
        inputs = tile.inputs
        if conditional:
            inputs = jnp.broadcast_to(inputs[:, None], (len(inputs), *channels[0].shape))
        curves = self._build_curve_function(tile, conditional=conditional)
        return kernel(curves, channels, inputs, jnp.zeros(0))[0]

    def _evaluate_terms(
        self,
        kernel: kernels.RowKernel,
        channel_weights: _ChannelWeights,
        frailty_channels: Array | None,
        tile: Tile,
    ) -> Array:
        """Return the weighted terms of `tile`, conditional on any `frailty_channels`.

        Those have shape (effect_count, node_count, term_count), and give the result a node axis.
        """
        channels = [
            *self._compute_channels(channel_weights, tile),
            *([] if frailty_channels is None else list(frailty_channels)),
            *self._compute_offset_channels(channel_weights, tile),
        ]
        return self._apply_kernel(kernel, channels, tile, conditional=frailty_channels is not None)

    def _evaluate_statistics(
        self, channel_weights: _ChannelWeights, _: Array, tile: Tile
    ) -> tuple[Array, Array]:
        """Return each term's weighted H, and its weighted log hazard if it is an event."""
        weight, log_time, event = tile.inputs
        curves = self._build_curve_function(tile, conditional=True)
        *channels, _ = jnp.broadcast_arrays(
            *self._compute_channels(channel_weights, tile),
            *self._compute_offset_channels(channel_weights, tile),
            log_time,
        )
        log_cumulative, log_hazard = curves(log_time, channels)
        return weight * jnp.exp(log_cumulative), weight * jnp.where(event > 0, log_hazard, 0)

    def _sum_sufficient_statistics(self, component: TracedComponent) -> tuple[Array, Array]:
        """Return each group's total H, and the sum of the log hazards at its events."""
        assert component.stacks[0]
        no_effects = jnp.zeros((0, len(component.weights)))
        exposure, log_hazards = sum_tiles_by_group(
            self._evaluate_statistics, self._channel_weights, no_effects, component.stacks[0]
        )
        # A padding group gets an exposure of 1, whose logarithm is finite.
        return jnp.where(component.weights == 0, 1, exposure), log_hazards

    def _evaluate_log_integrand(self, index: int, standardized: Array) -> tuple[Array, Array]:
        """Return the log integrand, shape (node_count, group_count), and the effects at the nodes.

        `standardized` holds the nodes in the coordinates of each group's Gaussian approximation,
        with shape (effect_count, node_count, group_count).
        """
        component = self._data.components[index]
        assert component.approximation
        frailty_channels, effects, log_integrand = transform_effects(
            self._distribution,
            self._frailty_theta,
            component.approximation,
            self._coefficients,
            standardized,
        )
        if self._config.uses_moments[index]:
            exposure, log_hazards = self._sum_sufficient_statistics(component)
            log_frailty = effects[0]
            log_integrand = log_integrand + log_hazards + component.event_counts * log_frailty
            return log_integrand - exposure * jnp.exp(log_frailty), effects
        for kernel, stack in zip(KERNELS, component.stacks, strict=True):
            if stack:
                evaluate = functools.partial(self._evaluate_terms, kernel)
                log_integrand += sum_tiles_by_group(
                    evaluate, self._channel_weights, frailty_channels, stack
                )
        return log_integrand, effects

    def evaluate_on_grid(self, index: int, shifts: Array | float = 0.0) -> tuple[Array, Array]:
        """Return the log terms of a trapezoid rule, and the effects at its nodes.

        The terms have shape (node_count, group_count). The grid is translated by `shifts` steps.
        """
        group_count = len(self._data.components[index].weights)
        nodes, log_weights = build_trapezoid_grid(self._distribution, shifts, group_count)
        log_integrand, effects = self._evaluate_log_integrand(index, nodes)
        # The outer nodes may overflow, and their contribution is negligible.
        return jnp.where(jnp.isnan(log_integrand), -jnp.inf, log_integrand + log_weights), effects

    def compute_log_integrals(self, index: int) -> Array:
        """Return the log of each group's integral over its frailty."""
        if not self._config.uses_moments[index]:
            return jnp.asarray(logsumexp(self.evaluate_on_grid(index)[0], axis=0))
        component = self._data.components[index]
        exposure, log_hazards = self._sum_sufficient_statistics(component)
        return log_hazards + self._distribution.trace_log_moment(
            component.event_counts,
            jnp.log(exposure),
            jnp.broadcast_to(self._frailty_theta[0], exposure.shape),
            self._config.event_capacity,
        )

    def log_likelihood(self, latent: Array) -> Array:
        """Return the log-likelihood, or its sum with the log prior of any `latent` effects.

        `latent` is empty if the frailties are to be integrated out. Otherwise it holds the first
        component's standardized effects, flattened from the shape (effect_count, group_count).
        """
        total = jnp.zeros(())
        for index, component in enumerate(self._data.components):
            weights = component.weights
            if weights is None:
                for kernel, stack in zip(KERNELS, component.stacks, strict=True):
                    if stack:
                        evaluate = functools.partial(self._evaluate_terms, kernel)
                        total += sum_tiles(evaluate, self._channel_weights, stack)
                continue
            if index == 0 and len(latent):
                standardized = latent.reshape(-1, 1, len(weights))
                group_terms = self._evaluate_log_integrand(index, standardized)[0][0]
            else:
                group_terms = self.compute_log_integrals(index)
            total += jnp.where(weights == 0, 0, weights * group_terms).sum()
        return total

    @classmethod
    def evaluate_points(cls, config: StaticConfig, data: TracedData, points: Array) -> Array:
        """Return the log-likelihood at each row of `points`, with any frailty integrated out.

        The rows of `points` are padded coefficients. The result is not differentiable.
        """
        if any(component.weights is not None for component in data.components):
            return jnp.asarray(
                lax.map(lambda point: cls(config, data, point).log_likelihood(jnp.zeros(0)), points)
            )
        all_weights = jax.vmap(lambda point: cls(config, data, point)._channel_weights)(points)
        first = cls(config, data, points[0])

        def add_tile(kernel: kernels.RowKernel, stack: TileStack, index: Array, sums: Array) -> Any:
            # A tile is read once, and multiplied into the channels of all the points. The kernel
            # then loops over the points, since XLA does not vectorize it under `vmap`.
            tile = stack.get_tile(index)
            channels = jax.vmap(
                lambda weights: [
                    *first._compute_channels(weights, tile),
                    *first._compute_offset_channels(weights, tile),
                ]
            )(all_weights)
            return sums + lax.map(
                lambda row: first._apply_kernel(kernel, row, tile, conditional=False).sum(),
                channels,
            )

        totals = jnp.zeros(len(points))
        for component in data.components:
            for kernel, stack in zip(KERNELS, component.stacks, strict=True):
                if stack:
                    add_stack_tile = functools.partial(add_tile, kernel, stack)
                    totals = lax.fori_loop(0, stack.used_count, add_stack_tile, totals)
        return totals
