"""Adaptive quadrature over each group's frailty, with nodes centered on its posterior mode.

With the nodes fixed, a group's gradient is the posterior mean of its gradients at the nodes. Its
Hessian is the mean of their Hessians plus the covariance of those gradients (Louis, 1982).

The variable of integration is a vector of independent standard normal effects for a log-normal
frailty, and otherwise the log frailty.
"""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from hazardry.arrays import FloatArray
from hazardry.likelihood import kernels
from hazardry.likelihood.frailty.batches import GroupBatch, GroupBlock
from hazardry.likelihood.frailty.grouped import GroupLikelihood
from hazardry.model.frailty.base import FrailtyDistribution
from hazardry.numerics.derivatives import build_pair_indices
from hazardry.numerics.special import LOG_SQRT_2PI
from hazardry.optimize.evaluation import BatchEvaluation

# The Gauss-Hermite nodes per effect at each quadrature order. The first needs 3 or more effects.
_HERMITE_NODE_COUNTS = (3, 5, 7, 11, 17, 27, 41, 67, 101, 161)
# The trapezoid rule's nodes at each quadrature order. Each order halves the step.
_TRAPEZOID_NODE_COUNTS = (25, 49, 97, 193, 385, 769)
# The limit on the size of a tensor product rule, to which time and memory are proportional.
_MAX_NODE_COUNT = 7000
# The quadrature order that selects a trapezoid rule fine enough for the quantiles of one effect.
DENSE_ORDER = -1
# The nodes of that rule.
_DENSE_NODE_COUNT = 97
# The same for a heavy-tailed distribution, whose range of integration is wider.
_HEAVY_TAILED_DENSE_NODE_COUNT = 385
# A node with a lower posterior probability is ignored, since its derivatives may have overflowed.
_MIN_NODE_PROBABILITY = 1e-18

# The trapezoid rule's unit of length, in posterior standard deviations.
_TRAPEZOID_SCALE = 2
# For a light tail, the rule extends at least this many units from the mode.
_BASE_HALF_RANGE = 8
# That number of units grows by this multiple of the unit's length.
_HALF_RANGE_GROWTH = 16
# For a heavy tail, it extends at least this many units from the mode.
_HEAVY_TAILED_HALF_RANGE = 40
# For a heavy tail, it also extends at least this far on the scale of the log frailty.
_HEAVY_TAILED_LOG_FRAILTY_RANGE = 50

# The iteration limit of the Newton search for the modes.
_MAX_MODE_ITERATIONS = 60
# The search ends once every Newton step is below this, in posterior standard deviations.
_MODE_TOLERANCE = 0.01
# The limit on the length of each group's first step.
_INITIAL_TRUST_RADIUS = 2.0
# An accepted step multiplies the trust radius by this.
_RADIUS_GROWTH_FACTOR = 2
# A rejected step's length is divided by this to give the next trust radius.
_RADIUS_SHRINK_FACTOR = 4
# A step may lower the log integrand by this much, which allows for rounding.
_DECREASE_TOLERANCE = 1e-9
# The floor on the curvature for normal effects, whose prior alone has a curvature of 1. It bounds
# the step and the width of the rule where the integrand is flat or not log-concave.
_MIN_NORMAL_CURVATURE = 0.2
# The same floor for the other distributions, whose log frailty is not standardized.
_MIN_CURVATURE = 1e-3
# Prevents division by a step length of 0.
_MIN_STEP_LENGTH = 1e-300


def get_node_counts(distribution: FrailtyDistribution) -> list[int]:
    """Return the number of nodes per effect at each quadrature order."""
    if not distribution.has_normal_effects:
        return list(_TRAPEZOID_NODE_COUNTS)
    effect_count = distribution.effect_count
    counts = _HERMITE_NODE_COUNTS[1:] if effect_count < 3 else _HERMITE_NODE_COUNTS
    return [count for count in counts if count**effect_count <= _MAX_NODE_COUNT]


@functools.cache
def _build_hermite_rule(nodes_per_effect: int, effect_count: int) -> tuple[FloatArray, FloatArray]:
    """Return the nodes, shape (effect_count, node_count), and log weights of a product rule.

    The weights are divided by `exp(-x**2 / 2)`, so they apply to the complete integrand.
    """
    nodes, weights = np.polynomial.hermite_e.hermegauss(nodes_per_effect)
    indices = np.array(list(itertools.product(range(nodes_per_effect), repeat=effect_count))).T
    return nodes[indices], (np.log(weights) + nodes**2 / 2)[indices].sum(axis=0)


@dataclass(frozen=True)
class FrailtyPosterior:
    """The posterior distribution of the frailty of each group in a batch, on quadrature nodes."""

    # With shape (effect_count, node_count, group_count).
    nodes: FloatArray
    # The posterior probabilities, with shape (node_count, group_count).
    weights: FloatArray
    # The log of each group's marginal likelihood.
    log_integrals: FloatArray
    # The gradient of the log integrand, with shape (expanded_count, node_count, group_count).
    gradients: FloatArray


class QuadratureLikelihood(GroupLikelihood):
    """The marginal likelihood by quadrature, which supports every frailty and kind of row.

    In the methods, `nodes` has shape (effect_count, node_count, group_count), `block_channels` has
    each block's channels at one point, and `theta` is the first frailty parameter.
    """

    @functools.cached_property
    def _previous_modes(self) -> dict[int, FloatArray]:
        """The warm starts of the search for the modes, keyed by `id(batch.codes)`."""
        return {}

    def _evaluate_batch(
        self, batch: GroupBatch, expanded: FloatArray, theta: FloatArray, *, with_scores: bool
    ) -> tuple[BatchEvaluation, FloatArray]:
        total = BatchEvaluation.zeros(*expanded.shape)
        weights = self._get_signed_weights(batch)
        scores = np.zeros((expanded.shape[1], len(expanded), len(weights)))
        for i in range(len(expanded)):
            posterior = self._integrate(batch, expanded[i], theta[i], total, i)
            scores[:, i] = np.einsum("ckg,kg->cg", posterior.gradients, posterior.weights)
            deviations = (posterior.gradients - scores[:, i, None]).reshape(len(scores), -1)
            total.values[i] = posterior.log_integrals @ weights
            total.gradients[i] = scores[:, i] @ weights
            total.hessians[i] += (deviations * (posterior.weights * weights).ravel()) @ deviations.T
        return total, scores * weights

    def compute_posterior(self, batch: GroupBatch, point: FloatArray) -> FrailtyPosterior:
        """Return the posterior of the frailties in `batch`, with the parameters at `point`."""
        expanded = point @ self._accumulator.point_expansion
        theta = self._compute_frailty_theta(point[None])[0, 0]
        return self._integrate(batch, expanded, theta, BatchEvaluation.zeros(1, len(expanded)), 0)

    def _integrate(
        self,
        batch: GroupBatch,
        expanded: FloatArray,
        theta: float,
        total: BatchEvaluation,
        point_index: int,
    ) -> FrailtyPosterior:
        """Return the posterior at one point, and add its mean Hessian to that point of `total`.

        The caller must overwrite the value and gradient that this leaves in `total`.
        """
        accumulator = self._accumulator
        blocks = [
            replace(block, terms=accumulator.attach_time_offsets(block.terms, expanded[None]))
            for block in batch.blocks
        ]
        batch = replace(batch, blocks=blocks)
        block_channels = [
            accumulator.compute_channels(block.terms, expanded[None]) for block in blocks
        ]
        nodes, log_weights = self._build_rule(*self._find_modes(batch, block_channels, theta))
        log_prior = self._evaluate_log_prior(nodes, theta)
        log_likelihoods = self._sum_by_group(batch, block_channels, nodes, 0)[0]
        log_terms = np.nan_to_num(
            log_likelihoods + log_prior[0] + log_weights, nan=-np.inf, neginf=-np.inf
        )
        max_log_terms = log_terms.max(axis=0)
        probabilities = np.exp(log_terms - max_log_terms)
        log_integrals = max_log_terms + np.log(probabilities.sum(axis=0))
        probabilities /= probabilities.sum(axis=0)
        probabilities[probabilities < _MIN_NODE_PROBABILITY] = 0

        weights = self._get_signed_weights(batch)
        gradients = np.zeros((len(expanded), *probabilities.shape))
        point_slice = slice(point_index, point_index + 1)
        for block, channels in zip(blocks, block_channels, strict=True):
            mean_outputs = 0.0
            for node_slice, outputs in self._iter_outputs(block, channels, nodes, None):
                term_probabilities = probabilities[node_slice, block.group_indices]
                outputs = np.where(term_probabilities > 0, outputs, 0)
                term_weights = term_probabilities * weights[block.group_indices]
                mean_outputs += np.einsum("okn,kn->on", outputs, term_weights)
                self._accumulate_gradients(gradients[:, node_slice], block, outputs[1:])
            accumulator.accumulate(
                total, point_slice, block.terms, np.asarray(mean_outputs)[:, None]
            )
        if (index := self._theta_index) is not None and not self.distribution.has_normal_effects:
            # Outputs 2 and 5 are the first and second derivatives in theta.
            derivative, curvature = np.where(probabilities > 0, log_prior[[2, 5]], 0)
            gradients[index] += derivative
            mean_curvature = (probabilities * curvature).sum(0)
            total.hessians[point_index, index, index] += mean_curvature @ weights
        return FrailtyPosterior(nodes, probabilities, log_integrals, gradients)

    def _iter_outputs(
        self,
        block: GroupBlock,
        channels: FloatArray,
        nodes: FloatArray,
        direction_count: int | None,
    ) -> Iterator[tuple[slice, FloatArray]]:
        """Yield slices of the nodes with outputs of shape (output_count, chunk_size, term_count).

        Derivatives are in the first `direction_count` effects, or along the layout's tangent
        directions if that is None.
        """
        terms, channel_count = block.terms, len(channels)
        tangent_matrix = None
        if direction_count is not None:
            identity = np.eye(channel_count + len(nodes))
            tangent_matrix = identity[channel_count : channel_count + direction_count]
        chunk_size = max(kernels.KERNEL_CAPACITY // len(block.group_indices), 1)
        for start in range(0, nodes.shape[1], chunk_size):
            node_slice = slice(start, start + chunk_size)
            term_nodes = nodes[:, node_slice, block.group_indices]
            repeated_channels = np.broadcast_to(channels, (channel_count, *term_nodes.shape[1:]))
            outputs = kernels.run_kernel(
                terms.kernel,
                self.layout,
                np.concatenate([repeated_channels, term_nodes]),
                terms.inputs[:, None],
                tangent_matrix=tangent_matrix,
                conditional=True,
                offsets=terms.offsets,
            )
            yield node_slice, outputs

    def _sum_by_group(
        self,
        batch: GroupBatch,
        block_channels: list[FloatArray],
        nodes: FloatArray,
        direction_count: int,
    ) -> FloatArray:
        """Return the conditional log-likelihoods, shape (output_count, node_count, group_count).

        The value is followed by its first and second derivatives in `direction_count` effects.
        """
        output_count = (direction_count + 1) * (direction_count + 2) // 2
        sums = np.zeros((output_count, *nodes.shape[1:]))
        for block, channels in zip(batch.blocks, block_channels, strict=True):
            for node_slice, outputs in self._iter_outputs(block, channels, nodes, direction_count):
                block.accumulate_by_group(sums[:, node_slice], outputs)
        return sums

    def _evaluate_log_prior(self, nodes: FloatArray, theta: float) -> FloatArray:
        """Return the log density of `nodes`, with shape (output_count, node_count, group_count).

        Unless the effects are normal, its derivatives in the node and in `theta` follow the value.
        """
        if self.distribution.has_normal_effects:
            return np.asarray(-(nodes**2 / 2 + LOG_SQRT_2PI).sum(axis=0, keepdims=True))
        return kernels.run_frailty_kernel(
            kernels.differentiate_log_density, self.distribution, nodes[0], np.full((1, 1), theta)
        )

    def _find_modes(
        self, batch: GroupBatch, block_channels: list[FloatArray], theta: float
    ) -> tuple[FloatArray, FloatArray]:
        """Maximize each group's log integrand by Newton's method with a trust radius.

        Returns:
            The modes, with shape (group_count, effect_count), and the factors of the inverse
            curvature at them, with shape (group_count, effect_count, effect_count).
        """
        effect_count = self.distribution.effect_count
        is_normal = self.distribution.has_normal_effects
        min_curvature = _MIN_NORMAL_CURVATURE if is_normal else _MIN_CURVATURE
        gradient_outputs = slice(1, 1 + effect_count)
        hessian_outputs = 1 + effect_count + build_pair_indices(effect_count)

        def differentiate_log_integrand(effects: FloatArray) -> FloatArray:
            nodes = effects.T[:, None]
            sums = self._sum_by_group(batch, block_channels, nodes, effect_count)[:, 0]
            log_prior = self._evaluate_log_prior(nodes, theta)[:, 0]
            if not is_normal:
                # Outputs 1 and 3 are the first and second derivatives in the node.
                return np.asarray(sums + log_prior[[0, 1, 3]])
            sums[0] += log_prior[0]
            sums[gradient_outputs] -= effects.T
            sums[np.diag(hessian_outputs)] -= 1
            return sums

        cache_key = id(batch.codes)
        modes = self._previous_modes.get(cache_key, np.zeros((len(batch.codes), effect_count)))
        outputs = differentiate_log_integrand(modes)
        if not np.isfinite(outputs).all():
            modes = np.zeros_like(modes)
            outputs = differentiate_log_integrand(modes)
        radii = np.full(len(modes), _INITIAL_TRUST_RADIUS)
        for _ in range(_MAX_MODE_ITERATIONS):
            curvatures, eigenvectors = np.linalg.eigh(
                np.nan_to_num(-outputs[hessian_outputs].transpose(2, 0, 1))
            )
            factors = eigenvectors / np.sqrt(np.maximum(np.abs(curvatures), min_curvature))[:, None]
            standardized_steps = np.einsum("gij,ig->gj", factors, outputs[gradient_outputs])
            steps = np.einsum("gij,gj->gi", factors, standardized_steps)
            if not (np.abs(standardized_steps) > _MODE_TOLERANCE).any():
                modes = modes + steps
                break
            lengths = np.linalg.norm(steps, axis=1)
            fractions = np.minimum(1, radii / np.maximum(lengths, _MIN_STEP_LENGTH))
            trials = modes + steps * fractions[:, None]
            trial_outputs = differentiate_log_integrand(trials)
            is_accepted = trial_outputs[0] >= outputs[0] - _DECREASE_TOLERANCE
            is_accepted &= np.isfinite(trial_outputs).all(axis=0)
            radii = np.where(
                is_accepted,
                _RADIUS_GROWTH_FACTOR * radii,
                np.minimum(radii, lengths) / _RADIUS_SHRINK_FACTOR,
            )
            modes = np.where(is_accepted[:, None], trials, modes)
            outputs = np.where(is_accepted, trial_outputs, outputs)
        self._previous_modes[cache_key] = modes
        return modes, factors

    def _build_rule(self, modes: FloatArray, factors: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the nodes and log weights of a rule centered on `modes`, scaled by `factors`."""
        distribution = self.distribution
        order = self.grouping.quadrature_order or 0
        if order != DENSE_ORDER:
            node_count = get_node_counts(distribution)[order]
        elif distribution.is_heavy_tailed:
            node_count = _HEAVY_TAILED_DENSE_NODE_COUNT
        else:
            node_count = _DENSE_NODE_COUNT
        if distribution.has_normal_effects and order != DENSE_ORDER:
            standard_nodes, log_weights = _build_hermite_rule(node_count, distribution.effect_count)
            nodes = modes.T[:, None] + np.einsum("gij,jk->ikg", factors, standard_nodes)
            return nodes, log_weights[:, None] + np.linalg.slogdet(factors)[1]
        # The other distributions are skewed, and the log frailty has an exponential or heavier
        # tail. A sinh transform spaces the outer nodes more widely.
        scale = _TRAPEZOID_SCALE * np.abs(factors[:, 0, 0])
        half_range = (
            np.maximum(_HEAVY_TAILED_HALF_RANGE, _HEAVY_TAILED_LOG_FRAILTY_RANGE / scale)
            if distribution.is_heavy_tailed
            else _BASE_HALF_RANGE + _HALF_RANGE_GROWTH * scale
        )
        grid = np.linspace(-1, 1, node_count)[:, None] * np.arcsinh(half_range)
        log_weights = np.log(scale * np.cosh(grid) * (grid[1] - grid[0]))
        return (modes[:, 0] + scale * np.sinh(grid))[None], log_weights
