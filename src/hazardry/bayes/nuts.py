"""The compiled program that advances one chain by a batch of BlackJAX's NUTS steps.

A chain moves in the whitened space of one mode, in which the posterior near that mode is about
standard normal. With several modes, the posterior is softly partitioned among them, and a
Metropolis move between modes precedes each step (after Pompe, Holmes and Latuszynski, 2020).
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
lazy import blackjax

from hazardry.bayes.prior_density import PriorArrays, PriorStaticConfig, compute_log_prior
from hazardry.likelihood.traced.traced_likelihood import StaticConfig, TracedData, TracedLikelihood

# The capacity of the trace buffer, and so the maximum number of steps in one call.
MAX_STEPS = 250
# A trajectory is doubled at most this many times, which bounds the cost of a step.
_MAX_TREE_DEPTH = 10
# The degrees of freedom of the Student t mixture that partitions the posterior among the modes.
# Its heavy tails make the transitions between modes gradual.
_PARTITION_DF = 5
# The probability that a move between modes keeps the coordinates, rather than the position.
_KEEP_COORDINATES_PROBABILITY = 0.5


class WhiteningTransforms(NamedTuple):
    """The affine maps of all modes, along a padded first axis.

    In mode `k`, the leading entries `y` of a position give the padded coordinates
    `centers[k] + y @ matrices[k]`.
    """

    mode_count: Any
    centers: Any
    matrices: Any
    inverses: Any
    log_determinants: Any
    log_weights: Any
    # 1 for each entry of a position that is not padding. Those after `y` are latent effects.
    active_mask: Any

    def to_coordinates(self, mode_index: Array, position: Array) -> Array:
        """Return the padded coordinates of a `position` in one mode."""
        size = self.matrices.shape[1]
        return jnp.asarray(self.centers[mode_index] + position[:size] @ self.matrices[mode_index])

    def to_positions(self, coordinates: Array) -> Array:
        """Return one point's position in every mode, with shape (mode_capacity, capacity)."""
        return jnp.asarray(((coordinates - self.centers)[:, :, None] * self.inverses).sum(axis=1))

    def compute_log_mode_factor(self, mode_index: Array, coordinates: Array) -> Array:
        """Return the log of a mode's responsibility for `coordinates` times its Jacobian."""
        exponent = (_PARTITION_DF + self.active_mask[: self.matrices.shape[1]].sum()) / 2
        squared_distances = (self.to_positions(coordinates) ** 2).sum(axis=1)
        log_densities = (
            self.log_weights
            - self.log_determinants
            - exponent * jnp.log1p(squared_distances / _PARTITION_DF)
        )
        return jnp.asarray((jax.nn.log_softmax(log_densities) + self.log_determinants)[mode_index])


class AdaptationState(NamedTuple):
    """The fields of BlackJAX's dual-averaging state, in a type that needs no import of BlackJAX."""

    log_step_size: Any
    log_step_size_avg: Any
    iteration: Any
    mean_error: Any
    shrinkage_target: Any


class ChainState(NamedTuple):
    """The state that a chain carries between calls. `key` is the raw data of a PRNG key."""

    key: Any
    mode_index: Any
    position: Any
    adaptation: AdaptationState


class Trace(NamedTuple):
    """The record of each step, as floats. `position` and `gradient` omit the latent effects."""

    position: Any
    gradient: Any
    mode_index: Any
    is_divergent: Any
    energy: Any
    leapfrog_count: Any
    tree_depth: Any
    acceptance_rate: Any
    step_size: Any


def advance_chain(
    static_configs: tuple[StaticConfig, PriorStaticConfig],
    arrays: tuple[TracedData, PriorArrays],
    transforms: WhiteningTransforms,
    chain: ChainState,
    step_count: Array,
    target_acceptance: Any,
) -> tuple[ChainState, Trace]:
    """Return the state after `step_count` steps, and their trace padded to `MAX_STEPS` rows.

    If `target_acceptance` is above 0, the step size is adapted toward that acceptance rate.
    """
    # BlackJAX is slow to import, so only tracing imports it. It creates an array on import, which
    # must not become a tracer of this program.
    with jax.ensure_compile_time_eval():
        nuts, metrics = blackjax.mcmc.nuts, blackjax.mcmc.metrics
        step_size_adaptation = blackjax.adaptation.step_size  # type: ignore[attr-defined]
    likelihood_config, prior_config = static_configs
    traced_data, prior_arrays = arrays
    size = transforms.matrices.shape[1]
    is_multimodal = len(transforms.matrices) > 1

    def build_log_density(mode_index: Array) -> Callable[[Array], Array]:
        def log_density(position: Array) -> Array:
            coordinates = transforms.to_coordinates(mode_index, position)
            padded_coefficients, value = compute_log_prior(prior_config, prior_arrays, coordinates)
            if is_multimodal:
                value += transforms.compute_log_mode_factor(mode_index, coordinates)
            likelihood = TracedLikelihood(likelihood_config, traced_data, padded_coefficients)
            return value + likelihood.log_likelihood(position[size:])

        return log_density

    def try_mode_switch(key: Array, mode_index: Array, state: Any) -> Any:
        """Return the mode and state after a Metropolis move to a uniformly drawn other mode.

        The proposal keeps either the coordinates or the whitened position.
        """
        mode_uniform, move_uniform, acceptance_uniform = jax.random.uniform(key, (3,))
        mode_count = transforms.mode_count
        new_index = (mode_index + 1 + (mode_uniform * (mode_count - 1)).astype(int)) % mode_count
        coordinates = transforms.to_coordinates(mode_index, state.position)
        mapped_position = state.position.at[:size].set(
            transforms.to_positions(coordinates)[new_index]
        )
        keeps_coordinates = move_uniform < _KEEP_COORDINATES_PROBABILITY
        position = jnp.where(keeps_coordinates, mapped_position, state.position)
        proposal = nuts.init(position, build_log_density(new_index))
        log_determinants = transforms.log_determinants
        log_jacobian = jnp.where(
            keeps_coordinates, log_determinants[new_index] - log_determinants[mode_index], 0
        )
        log_ratio = proposal.logdensity - state.logdensity - log_jacobian
        is_accepted = jnp.log(acceptance_uniform) < log_ratio
        return _select_tree(is_accepted, (new_index, proposal), (mode_index, state))

    def sample_momentum(key: Array, _: Any) -> Array:
        mask = transforms.active_mask
        return jnp.asarray(mask * jax.random.normal(key, mask.shape))

    # Padding has zero momentum and zero gradient, so it stays fixed and never affects a trajectory.
    metric = metrics.default_metric(jnp.ones_like(transforms.active_mask))._replace(
        sample_momentum=sample_momentum
    )
    kernel = nuts.build_kernel()
    _, update_adaptation, _ = step_size_adaptation.dual_averaging_adaptation(target_acceptance)

    def take_step(step_index: Array, carry: tuple[Any, ...]) -> tuple[Any, ...]:
        key, mode_index, state, adaptation, buffer = carry
        key, switch_key, nuts_key = jax.random.split(key, 3)
        if is_multimodal:
            mode_index, state = try_mode_switch(switch_key, mode_index, state)
        is_adapting = target_acceptance > 0
        step_size = jnp.exp(
            jnp.where(is_adapting, adaptation.log_step_size, adaptation.log_step_size_avg)
        )
        state, info = kernel(
            nuts_key, state, build_log_density(mode_index), step_size, metric, _MAX_TREE_DEPTH
        )
        adaptation = _select_tree(
            is_adapting, update_adaptation(adaptation, info.acceptance_rate), adaptation
        )
        # The scalar fields of `Trace`, in their order.
        scalars = (
            mode_index,
            info.is_divergent,
            info.energy,
            info.num_integration_steps,
            info.num_trajectory_expansions,
            info.acceptance_rate,
            step_size,
        )
        row = [state.position[:size], state.logdensity_grad[:size], jnp.array(scalars, float)]
        return key, mode_index, state, adaptation, buffer.at[step_index].set(jnp.concatenate(row))

    scalar_count = len(Trace._fields) - 2
    initial_carry = (
        jax.random.wrap_key_data(chain.key, impl="threefry2x32"),
        chain.mode_index,
        nuts.init(chain.position, build_log_density(chain.mode_index)),
        step_size_adaptation.DualAveragingAdaptationState(*chain.adaptation),
        jnp.zeros((MAX_STEPS, 2 * size + scalar_count)),
    )
    key, mode_index, state, adaptation, buffer = lax.fori_loop(
        0, step_count, take_step, initial_carry
    )
    trace = Trace(buffer[:, :size], buffer[:, size : 2 * size], *buffer[:, 2 * size :].T)
    key_data = jax.random.key_data(key)
    return ChainState(key_data, mode_index, state.position, AdaptationState(*adaptation)), trace


def _select_tree(condition: Array, if_true: Any, if_false: Any) -> Any:
    """Apply `jnp.where` to each leaf of two pytrees with the same structure."""
    return jax.tree.map(lambda x, y: jnp.where(condition, x, y), if_true, if_false)
