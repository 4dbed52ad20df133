"""Centers and scales each group's random effects by an approximation of their posterior.

A quadratic approximates the group's log-likelihood. With the frailty's distribution it gives a
mean and a covariance at any value of the other parameters. Standardized by those, the effects are
nearly standard normal, however informative the group is. It is a change of variables, so the
approximation affects only efficiency.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from hazardry.model.frailty.base import FrailtyDistribution
from hazardry.numerics.special import LOG_SQRT_2PI

# The node count and half range of the grid for one effect, before its sinh transform.
_UNIVARIATE_GRID = (40, 3.2)
# The same for a heavy-tailed distribution.
_HEAVY_TAILED_GRID = (96, 6.0)
# The grid's step by the number of effects. Longer steps limit the growth of the node count.
_MULTIVARIATE_STEPS = {2: 0.9, 3: 1.2, 4: 1.45}
# A grid of several effects is truncated at this radius, in posterior standard deviations.
_GRID_RADIUS = 5.6
# This many of the shortest steps cover that radius.
_MAX_STEP_COUNT = 7


class GaussianApproximation(NamedTuple):
    """A quadratic approximation of each group's log-likelihood in its effects `v`.

    At the padded coefficients `x` it is `v @ b - v @ precision @ v / 2`, where b is the sum of
    `linear_term` and `x @ jacobian`. The groups are on the last axis of each array.
    """

    precision: Any
    linear_term: Any
    jacobian: Any


def transform_effects(
    distribution: FrailtyDistribution,
    theta: Sequence[Array],
    approximation: GaussianApproximation,
    coefficients: Array,
    standardized: Array,
) -> tuple[Array, Array, Array]:
    """Map `standardized`, shape (effect_count, node_count, group_count), to the random effects.

    `theta` holds the frailty's parameters, and `coefficients` is the padded vector of all.

    Returns:
        The frailty channels of the kernels, the effects, and the log prior density of
        `standardized`, which includes the Jacobian of the map.
    """
    effect_count = distribution.effect_count
    factor = jnp.array(distribution.build_factor(theta, jnp))
    linear_terms = approximation.linear_term + jnp.tensordot(
        coefficients, approximation.jacobian, 1
    )
    right_side = list(factor.T @ linear_terms)
    data_precision = jnp.einsum("ia,ijg,jb->abg", factor, approximation.precision, factor)
    precision = list(data_precision + np.eye(effect_count)[:, :, None])
    # Gaussian elimination is unrolled, since a library call for each tiny matrix costs far more.
    for pivot, row in itertools.combinations(range(effect_count), 2):
        multiplier = precision[row][pivot] / precision[pivot][pivot]
        precision[row] = precision[row] - multiplier * precision[pivot]
        right_side[row] = right_side[row] - multiplier * right_side[pivot]
    solution: dict[int, Array] = {}
    for k in reversed(range(effect_count)):
        residual = right_side[k] - sum(precision[k][j] * value for j, value in solution.items())
        solution[k] = residual / precision[k][k] + standardized[k] / jnp.sqrt(precision[k][k])
    whitened = jnp.stack([solution[k] for k in range(effect_count)])
    effects = jnp.tensordot(factor, whitened, 1)
    log_jacobian = -sum(jnp.log(precision[k][k]) for k in range(effect_count)) / 2
    if distribution.has_normal_effects:
        return whitened, effects, log_jacobian - (whitened**2 / 2 + LOG_SQRT_2PI).sum(axis=0)
    log_density = distribution.log_density(
        effects[0], jnp.broadcast_to(theta[0], whitened.shape[1:])
    )
    return effects, effects, log_jacobian + jnp.log(factor[0, 0]) + log_density


def build_trapezoid_grid(
    distribution: FrailtyDistribution, shifts: Array | float, group_count: int
) -> tuple[Array, Array]:
    """Return the nodes, shape (effect_count, node_count, group_count), and their log weights.

    The grid is translated by `shifts` steps, which does not affect the rule's accuracy. With
    uniformly random shifts, a node drawn in proportion to its term is a draw from the integrand.
    """
    effect_count = distribution.effect_count
    if effect_count == 1:
        node_count, half_range = (
            _HEAVY_TAILED_GRID if distribution.is_heavy_tailed else _UNIVARIATE_GRID
        )
        grid = np.linspace(-half_range, half_range, node_count)[None]
        step = 2 * half_range / (node_count - 1)
    else:
        step = _MULTIVARIATE_STEPS[effect_count]
        multiples = range(-_MAX_STEP_COUNT, _MAX_STEP_COUNT + 1)
        grid = step * np.array(list(itertools.product(multiples, repeat=effect_count))).T
        grid = grid[:, np.linalg.norm(grid, axis=0) < _GRID_RADIUS]
    shifted_grid = jnp.zeros(group_count) + grid[:, :, None] + step * shifts
    if effect_count > 1:
        return shifted_grid, jnp.asarray(effect_count * np.log(step))
    # A single effect may have a long tail, so a sinh transform spaces the outer nodes more widely.
    return 2 * jnp.sinh(shifted_grid), jnp.log(2 * step * jnp.cosh(shifted_grid[0]))
