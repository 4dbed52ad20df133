"""Warm-up and sampling of NUTS chains. The chains pool their warm-up draws, which shortens it."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hazardry.arrays import FloatArray
from hazardry.bayes.modes import MAX_MODES, Mode, adapt_mode
from hazardry.bayes.nuts import (
    MAX_STEPS,
    AdaptationState,
    ChainState,
    Trace,
    WhiteningTransforms,
    advance_chain,
)
from hazardry.bayes.sampling import SamplerConfig
from hazardry.bayes.traced_posterior import TracedPosterior
from hazardry.model.padded_layout import round_up_to_power_of_two
from hazardry.runtime.compilation import copy_to_device, run_program
from hazardry.runtime.threads import get_thread_count, map_in_threads

# The end of each adaptation window, as a fraction of the warm-up. The whitening transforms are
# re-estimated after every window but the last.
_WINDOW_END_FRACTIONS = (0.12, 0.35, 0.75, 1.0)
# Rows times steps in one compiled call. The progress bar and Ctrl-C are handled between calls.
_MAX_COST_PER_CALL = 500_000
# Positions are padded to at least this size, so that small models share a compiled program.
_MIN_POSITION_CAPACITY = 16
# The step size from which dual averaging starts, in whitened coordinates.
_INITIAL_STEP_SIZE = 0.5
# A chain's random offset from its mode is scaled by the first of these that gives a high enough
# log posterior. The last one is the mode itself.
_START_SCALES = (1, 0.5, 0.2, 0.02, 0)
# The log posterior at a chain's start may be this far below the mode's.
_MAX_START_GAP = 10
# The addition to that gap for each coefficient, as typical draws lie lower in more dimensions.
_MAX_START_GAP_PER_COEFFICIENT = 2


def _initialize_adaptation(log_step_size: float) -> AdaptationState:
    """Return a dual-averaging state that starts from, and shrinks toward, `log_step_size`."""
    initial_value = np.float64(log_step_size)
    return AdaptationState(initial_value, initial_value, np.int64(1), np.float64(0), initial_value)


class NutsSampler:
    """Runs chains on `posterior`. `report_progress` receives the step count of each batch."""

    def __init__(
        self, posterior: TracedPosterior, report_progress: Callable[[int], object]
    ) -> None:
        self._posterior = posterior
        self._density = posterior.density
        self._coefficient_count = posterior.density.layout.size
        self._report_progress = report_progress
        self._capacity = round_up_to_power_of_two(self._coefficient_count, _MIN_POSITION_CAPACITY)
        is_coefficient = np.arange(self._capacity) < self._coefficient_count
        self._active_mask = np.append(is_coefficient, posterior.latent_mask) * 1.0
        self._steps_per_call = int(
            np.clip(_MAX_COST_PER_CALL // posterior.evaluation_cost, 1, MAX_STEPS)
        )

    def run_chains(
        self, modes: Sequence[Mode], config: SamplerConfig, rng: np.random.Generator
    ) -> tuple[FloatArray, dict[str, Any]]:
        """Warm up and sample chains whose starts cycle through `modes`.

        Return the coordinates with shape (chain_count, draw_count, coefficient_count), and the
        sampler's statistics, each with shape (chain_count, draw_count).
        """
        chains = [
            self._initialize_chain(modes, index % len(modes), rng) for index in range(config.chains)
        ]
        modes = self._run_warmup(modes, chains, config)
        trace = self._advance_chains(modes, chains, config.draws * config.thin, 0)
        thinned = Trace(*(values[:, config.thin - 1 :: config.thin] for values in trace))
        coordinates = np.empty_like(thinned.position)
        for mode_index, mode in enumerate(modes):
            is_in_mode = thinned.mode_index == mode_index
            coordinates[is_in_mode] = mode.to_coordinates(thinned.position[is_in_mode])
        # These keys are those of saved files and of ArviZ's `sample_stats`.
        statistics = {
            # A divergence counts even if thinning discards its step.
            "diverging": trace.is_divergent.reshape(config.chains, -1, config.thin).any(axis=2),
            "energy": thinned.energy,
            "n_steps": thinned.leapfrog_count.astype(int),
            "tree_depth": thinned.tree_depth.astype(int),
            "acceptance_rate": thinned.acceptance_rate,
            "step_size": thinned.step_size,
        }
        return coordinates, statistics

    def _run_warmup(
        self, modes: Sequence[Mode], chains: list[ChainState], config: SamplerConfig
    ) -> Sequence[Mode]:
        """Advance `chains` in place through the adaptation windows, and return the adapted modes.

        After each window, every chain restarts from the geometric mean of the step sizes.
        """
        window_ends = [round(fraction * config.warmup) for fraction in _WINDOW_END_FRACTIONS]
        coefficient_slice = slice(self._coefficient_count)
        for start, end in zip([0, *window_ends], window_ends, strict=False):
            trace = self._advance_chains(modes, chains, end - start, config.target_acceptance)
            previous_modes = modes
            if end < config.warmup:
                masks = [trace.mode_index == index for index in range(len(modes))]
                modes = [
                    adapt_mode(mode, trace.position[mask], trace.gradient[mask], mask.size)
                    for mode, mask in zip(modes, masks, strict=True)
                ]
            log_step_size = float(np.mean([chain.adaptation.log_step_size_avg for chain in chains]))
            for index, chain in enumerate(chains):
                position = chain.position.copy()
                coordinates = previous_modes[chain.mode_index].to_coordinates(
                    position[coefficient_slice]
                )
                position[coefficient_slice] = modes[chain.mode_index].to_positions(coordinates)
                chains[index] = chain._replace(
                    position=position, adaptation=_initialize_adaptation(log_step_size)
                )
        return modes

    def _initialize_chain(
        self, modes: Sequence[Mode], mode_index: int, rng: np.random.Generator
    ) -> ChainState:
        """Draw a start near a mode, and shrink it toward the mode if its density is too low."""
        size = self._coefficient_count
        position = rng.normal(size=len(self._active_mask)) * self._active_mask
        scales = np.array(_START_SCALES)
        log_densities = self._density.log_posterior(
            modes[mode_index].to_coordinates(np.outer(scales, position[:size]))
        )
        threshold = log_densities[-1] - _MAX_START_GAP - _MAX_START_GAP_PER_COEFFICIENT * size
        position[:size] *= scales[np.argmax(log_densities >= threshold)]
        key = rng.integers(1 << 32, size=2, dtype=np.uint32)
        adaptation = _initialize_adaptation(math.log(_INITIAL_STEP_SIZE))
        return ChainState(key, np.int64(mode_index), position, adaptation)

    def _pack_transforms(self, modes: Sequence[Mode]) -> WhiteningTransforms:
        """Return the whitening transforms of `modes`, padded and copied to the device."""
        padded_layout = self._density.padded_layout
        size = self._coefficient_count
        mode_capacity = 1 if len(modes) == 1 else MAX_MODES
        centers = np.zeros((mode_capacity, padded_layout.shape.size))
        matrices = np.zeros((mode_capacity, self._capacity, padded_layout.shape.size))
        inverses = matrices.mT.copy()
        log_determinants = np.zeros(mode_capacity)
        log_weights = np.full(mode_capacity, -np.inf)
        for index, mode in enumerate(modes):
            centers[index] = padded_layout.to_padded(mode.center)
            matrices[index, :size] = mode.scale_matrix @ padded_layout.scatter_matrix
            inverses[index, padded_layout.coefficient_indices, :size] = np.linalg.inv(
                mode.scale_matrix
            )
            log_determinants[index] = np.linalg.slogdet(mode.scale_matrix)[1]
            log_weights[index] = math.log(mode.weight)
        transforms = WhiteningTransforms(
            mode_count=np.int64(len(modes)),
            centers=centers,
            matrices=matrices,
            inverses=inverses,
            log_determinants=log_determinants,
            log_weights=log_weights,
            active_mask=self._active_mask,
        )
        return copy_to_device(transforms)

    def _advance_chains(
        self,
        modes: Sequence[Mode],
        chains: list[ChainState],
        step_count: int,
        target_acceptance: float,
    ) -> Trace:
        """Advance `chains` in place, and return a trace with leading axes (chain, step).

        A `target_acceptance` of 0 turns off the adaptation of the step size.
        """
        transforms = self._pack_transforms(modes)

        def run_batch(chain_index: int) -> Trace:
            chains[chain_index], trace = run_program(
                advance_chain,
                self._posterior.static_configs,
                self._posterior.arrays,
                transforms,
                chains[chain_index],
                np.int64(batch_size),
                np.float64(target_acceptance),
            )
            self._report_progress(batch_size)
            columns = (values[:batch_size] for values in trace)
            return Trace(*(x[:, : self._coefficient_count] if x.ndim > 1 else x for x in columns))

        batches = []
        for start in range(0, step_count, self._steps_per_call):
            batch_size = min(self._steps_per_call, step_count - start)
            traces = map_in_threads(run_batch, range(len(chains)), get_thread_count())
            batches.append([np.stack(values) for values in zip(*traces, strict=True)])
        return Trace(*(np.concatenate(values, axis=1) for values in zip(*batches, strict=True)))
