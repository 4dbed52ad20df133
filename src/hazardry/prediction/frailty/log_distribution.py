"""The distribution of a log frailty as weights on a grid, from which its summaries are computed."""

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.optimize import brentq
from scipy.special import ndtri

from hazardry.arrays import FloatArray
from hazardry.likelihood import kernels
from hazardry.model.frailty.base import LOG_VARIANCE_ZERO, FrailtyDistribution

# The CDF is interpolated at this many points per node before it is inverted.
_REFINEMENT_FACTOR = 4
# The CDF is clipped to this range, so that its normal scores are finite.
_CDF_BOUNDS = (1e-300, 1 - 1e-16)
# The cap on the frailty parameter, which bounds the range that the grid must cover.
_MAX_THETA = 12
# The grid size trades the accuracy of the summaries against the quadratic cost of Kendall's tau.
_NODE_COUNT = 1201
# The grid extends to either side by this many times the scale of the log frailty.
_SCALE_MULTIPLE = 14
# To cover the tails, it extends further by this many times exp(theta), or exp(theta) + 1 if the
# distribution is heavy-tailed.
_TAIL_MULTIPLE = 40
# The absolute tolerance of the log of the median ratio.
_ROOT_TOLERANCE = 1e-14


def compute_grid_quantiles(
    nodes: FloatArray, weights: FloatArray, probabilities: FloatArray
) -> FloatArray:
    """Return the quantiles at `probabilities`, shape (probability_count, distribution_count).

    `nodes` and `weights` have shape (node_count, distribution_count), and are smooth functions
    of the node index.
    """
    node_indices = np.arange(len(nodes))
    positions = np.linspace(0, node_indices[-1], _REFINEMENT_FACTOR * len(nodes))
    cdf = CubicSpline(node_indices, weights).antiderivative()(positions)
    # Quantiles are nearly linear in the normal score, so linear interpolation is accurate there.
    normal_scores = ndtri(np.maximum.accumulate(cdf / cdf[-1]).clip(*_CDF_BOUNDS))
    values = CubicSpline(node_indices, nodes)(positions)
    target_scores = ndtri(probabilities)
    pairs = zip(normal_scores.T, values.T, strict=True)
    return np.array([np.interp(target_scores, *pair) for pair in pairs]).T


class LogFrailtyDistribution:
    """The unconditional distribution of the log frailty, at the unconstrained parameter `theta`."""

    def __init__(self, distribution: FrailtyDistribution, theta: float) -> None:
        self._has_zero_variance = theta < LOG_VARIANCE_ZERO
        theta = float(np.clip(theta, LOG_VARIANCE_ZERO, _MAX_THETA))
        scale = float(distribution.compute_scale(theta))
        tail_width = _TAIL_MULTIPLE * (np.exp(theta) + distribution.is_heavy_tailed)
        half_width = _SCALE_MULTIPLE * scale + tail_width
        uniform_grid = np.linspace(-1, 1, _NODE_COUNT) * np.arcsinh(half_width / scale)
        self.nodes = scale * np.sinh(uniform_grid)
        log_densities = kernels.run_frailty_kernel(
            kernels.differentiate_log_density,
            distribution,
            self.nodes[None],
            np.full((1, 1), theta),
        )[0, 0]
        weights = np.nan_to_num(np.exp(log_densities)) * np.cosh(uniform_grid)
        self.weights = weights / weights.sum()

    def compute_quantiles(self, probabilities: FloatArray) -> FloatArray:
        """Return the quantiles of the log frailty at `probabilities`."""
        if self._has_zero_variance:
            return np.zeros(len(probabilities))
        nodes, weights = self.nodes[:, None], self.weights[:, None]
        return compute_grid_quantiles(nodes, weights, probabilities)[:, 0]

    @property
    def kendalls_tau(self) -> float:
        """Kendall's tau within a group: the mean of ((Z1 - Z2) / (Z1 + Z2)) ** 2.

        Z1 and Z2 are independent frailties.
        """
        pair_values = np.tanh(np.subtract.outer(self.nodes, self.nodes) / 2) ** 2
        return 0.0 if self._has_zero_variance else float(self.weights @ pair_values @ self.weights)

    @property
    def median_ratio(self) -> float:
        """The median ratio of the larger to the smaller of two independent frailties."""
        nodes, node_indices = self.nodes, np.arange(len(self.nodes))
        cumulative_weights = CubicSpline(node_indices, self.weights).antiderivative()(node_indices)
        cdf = CubicSpline(nodes, cumulative_weights)

        def compute_residual(log_ratio: float) -> float:
            # The log ratio is symmetric, so the median of its magnitude is its 75% quantile.
            return float(self.weights @ cdf(np.minimum(nodes + log_ratio, nodes[-1]))) - 0.75

        if self._has_zero_variance:
            return 1.0
        return float(np.exp(brentq(compute_residual, 0, nodes[-1], xtol=_ROOT_TOLERANCE)))
