"""The independence Metropolis sampler, for a posterior that a fitted proposal covers.

Proposals do not depend on the state of a chain, so they are evaluated in batches, and without
gradients. The proposal is fixed before the first kept draw, so the chains are exact. They converge
at a rate that is set by the largest importance weight (Mengersen and Tweedie, 1996), which is why
the weights of all the proposals, accepted or not, decide whether the draws are used.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from arviz_stats.base import array_stats

from hazardry.arrays import FloatArray, IndexArray
from hazardry.bayes.proposal import StudentMixture, build_laplace_proposal, fit_proposal
from hazardry.bayes.sampling import SamplerConfig
from hazardry.bayes.traced_posterior import TracedPosterior

# The length of each warm-up round, as a multiple of `warmup`. The first round tests the Laplace
# approximation, and each later one tests a proposal that is fitted to all the rounds before it.
_ROUND_MULTIPLIERS = (0.25, 1, 2, 4)
# A round has at least this many proposals, so that their weights can be judged.
_MIN_ROUND_SIZE = 256
# Chains are thinned until their predicted integrated autocorrelation time is below this.
_MAX_AUTOCORRELATION_TIME = 1.2
# A proposal that needs more thinning fits too poorly: its draws tend to fail the later checks.
_MAX_THIN = 6
# Cheap proposals are made at least this many times for each draw, to explore the tails further.
_CHEAP_THIN = 4
# That applies as far as rows times proposals stays below this, which takes about 0.1 seconds.
_MAX_CHEAP_COST = 5_000_000
# The limit on the number of draws for which any proposal, once accepted, is expected to repeat.
_MAX_HOLDING_TIME = 8
# With a larger Pareto k, the proposals do not resolve the weights' tail (Vehtari et al., 2024).
_MAX_PARETO_K = 0.7
# Pareto k does not depend on the scale of the tail, so it can be large for nearly equal weights.
# It is ignored if no holding time exceeds this.
_NEGLIGIBLE_HOLDING_TIME = 3
# An undefined density counts as 0. If more of the proposals have one, it may hide posterior mass.
_MAX_UNDEFINED_FRACTION = 0.01
# The number of draws of one chain whose proposals are in memory at once.
_DRAW_BLOCK_SIZE = 1000


class _Proposals(NamedTuple):
    """Whitened positions with shape (point_count, coefficient_count), and their log densities."""

    positions: FloatArray
    # Both of these are -inf where the posterior is undefined.
    log_densities: FloatArray
    log_weights: FloatArray

    def take(self, indices: IndexArray) -> _Proposals:
        """Return the proposals at `indices`."""
        return _Proposals(*(values[indices] for values in self))


def _concatenate_proposals(batches: Sequence[_Proposals]) -> _Proposals:
    return _Proposals(*map(np.concatenate, zip(*batches, strict=True)))


def run_metropolis(log_weights: FloatArray, rng: np.random.Generator) -> IndexArray:
    """Return the index of a chain's state after each proposal. The first is the initial state."""
    # A proposal is accepted if its weight over a uniform variable exceeds the current weight.
    thresholds = (log_weights + rng.exponential(size=len(log_weights))).tolist()
    is_accepted = np.zeros(len(log_weights), bool)
    current_log_weight = -math.inf
    for index, log_weight in enumerate(log_weights.tolist()):
        if thresholds[index] > current_log_weight:
            is_accepted[index], current_log_weight = True, log_weight
    return np.maximum.accumulate(np.arange(len(log_weights)) * is_accepted)


def _to_relative_weights(log_weights: FloatArray) -> FloatArray:
    """Return the importance weights divided by their mean."""
    weights = np.exp(log_weights - log_weights.max())
    return np.asarray(weights / weights.mean())


def select_thinning(log_weights: FloatArray) -> int | None:
    """Return the number of proposals for each draw, or None if it would exceed `_MAX_THIN`.

    A chain leaves a state of weight w with probability `mean(min(1, weights / w))`. If it stays
    for a whole draw with probability r, that state adds (1 + r) / (1 - r) to the autocorrelation
    time, in proportion to w.
    """
    weights = np.sort(_to_relative_weights(log_weights))
    weights = weights[weights > 0]
    # Each sum runs over the other proposals, since a state is never proposed again.
    acceptance_sums = np.cumsum(weights) / weights - 1 + np.arange(len(weights))[::-1]
    rejection_rates = 1 - acceptance_sums / (len(log_weights) - 1)
    for thin in range(1, _MAX_THIN + 1):
        repeat_rates = rejection_rates**thin
        times = (1 + repeat_rates) / (1 - repeat_rates)
        if len(weights) and weights @ times / len(log_weights) < _MAX_AUTOCORRELATION_TIME:
            return thin
    return None


def has_reliable_weights(log_weights: FloatArray, thin: int) -> bool:
    """Return whether proposals with these `log_weights` cover the tails of the posterior."""
    holding_time = _to_relative_weights(log_weights).max() / thin
    if holding_time <= _NEGLIGIBLE_HOLDING_TIME:
        return True
    # ArviZ takes log-likelihoods, which are the negated log weights of leave-one-out.
    return bool(
        holding_time <= _MAX_HOLDING_TIME
        and array_stats.psislw(-log_weights[np.isfinite(log_weights)])[1] < _MAX_PARETO_K
    )


class IndependenceSampler:
    """Runs chains on a `posterior` with one mode.

    `start_stage` receives the title and the proposal count of each stage, and `report_progress` the
    proposal count of each batch.
    """

    def __init__(
        self,
        posterior: TracedPosterior,
        rng: np.random.Generator,
        start_stage: Callable[[str, int], object],
        report_progress: Callable[[int], object],
    ) -> None:
        self._posterior = posterior
        (self._mode,) = posterior.density.modes
        self._rng = rng
        self._start_stage = start_stage
        self._report_progress = report_progress
        self._undefined_count = 0

    def run_chains(self, config: SamplerConfig) -> tuple[FloatArray, dict[str, Any], int] | None:
        """Return the results of `NutsSampler.run_chains`, and the thinning interval.

        Return None if the importance weights show that the draws would be costly or unreliable.
        """
        proposal, last_round, thin = self._run_warmup(config)
        if thin is None:
            return None
        total_draw_count = config.chains * config.draws
        cheap_thin = _MAX_CHEAP_COST // (total_draw_count * self._posterior.evaluation_cost)
        thin = max(thin, min(int(cheap_thin), _CHEAP_THIN))
        proposal_count = total_draw_count * thin
        self._start_stage("Sampling", proposal_count)
        self._undefined_count = 0
        kept_blocks, acceptance_rates, log_weights = [], [], []
        # Each chain is warmed up on its own part of the last round.
        for indices in np.array_split(np.arange(len(last_round.positions)), config.chains):
            state = last_round.take(
                indices[run_metropolis(last_round.log_weights[indices], self._rng)[-1:]]
            )
            for start in range(0, config.draws, _DRAW_BLOCK_SIZE):
                draw_count = min(_DRAW_BLOCK_SIZE, config.draws - start)
                proposals = self._draw_proposals(proposal, draw_count * thin)
                log_weights.append(proposals.log_weights)
                candidates = _concatenate_proposals([state, proposals])
                state_indices = run_metropolis(candidates.log_weights, self._rng)
                kept_blocks.append(candidates.take(state_indices[thin::thin]))
                acceptance_rates.append((np.diff(state_indices) > 0).reshape(-1, thin).mean(axis=1))
                state = candidates.take(state_indices[-1:])
        draws = _concatenate_proposals(kept_blocks)
        if (
            self._undefined_count > _MAX_UNDEFINED_FRACTION * proposal_count
            or not np.isfinite(draws.log_densities).all()
            or not has_reliable_weights(np.concatenate(log_weights), thin)
        ):
            return None
        shape = config.chains, config.draws
        # The keys are those of NUTS. A step has no trajectory, and its energy has no kinetic term.
        statistics = {
            "diverging": np.zeros(shape, bool),
            "energy": -draws.log_densities.reshape(shape),
            "n_steps": np.zeros(shape, int),
            "tree_depth": np.zeros(shape, int),
            "acceptance_rate": np.concatenate(acceptance_rates).reshape(shape),
            "step_size": np.zeros(shape),
        }
        return self._mode.to_coordinates(draws.positions).reshape(*shape, -1), statistics, thin

    def _draw_proposals(self, proposal: StudentMixture, count: int) -> _Proposals:
        """Draw `count` positions from `proposal`, and evaluate the posterior at them."""
        positions = proposal.sample_positions(count, self._rng)
        log_densities = self._posterior.compute_log_densities(
            self._mode.to_coordinates(positions), self._report_progress
        )
        is_undefined = ~(log_densities < np.inf)
        self._undefined_count += int(is_undefined.sum())
        log_densities[is_undefined] = -np.inf
        log_weights = log_densities - proposal.compute_log_density(positions)
        return _Proposals(positions, log_densities, log_weights)

    def _run_warmup(self, config: SamplerConfig) -> tuple[StudentMixture, _Proposals, int | None]:
        """Return the adapted proposal, the round that tested it, and its `select_thinning`."""
        dimension = len(self._mode.center)
        round_sizes = [
            max(round(multiplier * config.chains * config.warmup), _MIN_ROUND_SIZE)
            for multiplier in _ROUND_MULTIPLIERS
        ]
        proposals, rounds, intervals = [build_laplace_proposal(dimension)], [], []
        for size, next_size in zip(round_sizes, [*round_sizes[1:], math.inf], strict=True):
            self._start_stage("Fitting the proposal", size)
            rounds.append(self._draw_proposals(proposals[-1], size))
            intervals.append(select_thinning(rounds[-1].log_weights))
            # Another round is worthwhile only if it could save more proposals than it takes.
            max_saving = ((intervals[-1] or _MAX_THIN) - 1) * config.chains * config.draws
            # The first round is too small for its fit to show what further rounds can gain.
            has_stalled = intervals[-1] and intervals[-1] in intervals[1:-1]
            if max_saving <= next_size or has_stalled:
                break
            positions, weights = _pool_rounds(proposals, rounds)
            # Fewer effective points than dimensions cannot determine a covariance.
            if not 1 / (weights @ weights) > dimension:
                break
            proposals.append(fit_proposal(positions, weights, self._rng))
        return proposals[-1], rounds[-1], intervals[-1]


def _pool_rounds(
    proposals: Sequence[StudentMixture], rounds: Sequence[_Proposals]
) -> tuple[FloatArray, FloatArray]:
    """Return the positions of all `rounds`, and importance weights that sum to 1.

    The positions count as one sample from the mixture of `proposals` (Cornuet et al., 2012). The
    weights are truncated (Ionides, 2008), so that no single position determines the next proposal.
    """
    pooled = _concatenate_proposals(rounds)
    log_terms = [
        math.log(len(batch.positions)) + proposal.compute_log_density(pooled.positions)
        for proposal, batch in zip(proposals, rounds, strict=True)
    ]
    weights = _to_relative_weights(pooled.log_densities - np.logaddexp.reduce(log_terms))
    weights = weights.clip(max=math.sqrt(len(weights)))
    return pooled.positions, weights / weights.sum()
