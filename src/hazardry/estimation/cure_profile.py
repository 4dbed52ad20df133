"""The profile likelihood of the cure intercept, as a path through the coefficients.

Without a plateau that likelihood is skewed. Conditional on the intercept it is nearly quadratic, so
the path and its conditional covariances describe the entire likelihood region.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
lazy from scipy.interpolate import PchipInterpolator
lazy from scipy.linalg import null_space, orth

from hazardry.arrays import FloatArray, IndexArray
from hazardry.data.model_data import ModelData
from hazardry.estimation.covariance import compute_sandwich_factor, decompose_curvature
from hazardry.estimation.mle import MleResult
from hazardry.estimation.objective import Objective
from hazardry.estimation.problem import EstimationProblem
from hazardry.model.cure import CURE
from hazardry.optimize.trust_region import OptimizeResult, maximize_trust_region

# The target distance between nodes, in the signed root of the deviance.
_NODE_SPACING = 0.5
# The profile ends at this signed root, which covers a 99.95% region.
_MAX_SIGNED_ROOT = 3.5
# An intercept of this magnitude is a cure fraction of 0 or 1.
_MAX_INTERCEPT = 20.0
# The limit on conditional maximizations in each direction, rejected steps included.
_MAX_ATTEMPTS = 60

# The first step in the intercept. Later steps adapt to `_NODE_SPACING`.
_INITIAL_STEP = 0.1
# Where the profile is flat, this keeps several nodes before `_MAX_INTERCEPT`.
_MAX_STEP = _MAX_INTERCEPT / 4
# A rejected step shrinks by this factor, and an accepted one grows by at most this factor.
_STEP_FACTOR = 3
# A step that increases the signed root by more than this is too coarse to interpolate.
_MAX_ROOT_INCREASE = 2 * _NODE_SPACING
# Interpolation needs strictly increasing roots, also where the profile is flat.
_MIN_ROOT_INCREASE = 1e-6

# The nodes are interpolated, so they need less precision than the estimate.
_NODE_TOLERANCE = 1e-7
_MAX_NODE_ITERATIONS = 100
# Relative singular values below this are rounding error in the span of the free directions.
_RANK_TOLERANCE = 1e-12


@dataclass(frozen=True)
class ProfileTrace:
    """Constrained maxima, in increasing order of the intercept."""

    # The signed root of each node's deviance, with shape (node_count,).
    signed_roots: FloatArray
    # With shape (node_count, coefficient_count).
    coefficients: FloatArray
    # Factors of the conditional covariances, with shape (node_count, coefficient_count,
    # column_count). The second is that of the flat directions, which are not sampled.
    factors: FloatArray
    flat_factors: FloatArray

    def interpolate(self, signed_roots: FloatArray) -> tuple[FloatArray, IndexArray]:
        """Return the coefficients at `signed_roots`, and the index of each one's nearest node."""
        clipped_roots = signed_roots.clip(*self.signed_roots[[0, -1]])
        node_indices = np.abs(clipped_roots[:, None] - self.signed_roots).argmin(axis=1)
        return PchipInterpolator(self.signed_roots, self.coefficients)(clipped_roots), node_indices


def trace_cure_profile(
    problem: EstimationProblem, estimate: MleResult, data: ModelData
) -> ProfileTrace | None:
    """Profile the mean of the strata's cure intercepts. Return None if they are fixed."""
    objective, layout = problem.objective, estimate.layout
    preconditioner = objective.preconditioner
    cure_index = [parameter.name for parameter in layout.model.parameters].index(CURE)
    if cure_index in layout.fixed_parameters:
        return None
    gradient = preconditioner.matrix[:, layout.get_parameter_indices(cure_index)].mean(axis=1)
    # Parameters on a boundary stay there, as they do in the estimate's covariance.
    free_directions = np.hstack([estimate.covariance_factor, estimate.flat_directions])
    free_basis = orth(preconditioner.inverse_matrix.T @ free_directions, _RANK_TOLERANCE)
    conditional_basis = free_basis @ null_space((gradient @ free_basis)[None])
    center = _maximize_in_subspace(
        objective, preconditioner.to_coordinates(estimate.coefficients), conditional_basis
    )
    deviance_scale = 2 * problem.weight_scale
    if data.is_robust:
        # A sandwich variance rescales the deviance, as in Rao and Scott's correction.
        free_optimum = _maximize_in_subspace(objective, center.x, free_basis)
        model_factor = decompose_curvature(objective, free_optimum).covariance_factor
        robust_factor = compute_sandwich_factor(objective, center.x, model_factor, data)
        variances = [np.sum((gradient @ factor) ** 2) for factor in (model_factor, robust_factor)]
        deviance_scale = 2 * float(np.nan_to_num(variances[0] / variances[1], nan=1))
    nodes = [(0.0, center)]
    for sign in (-1, 1):
        nodes += _iter_profile_nodes(objective, center, sign * gradient, deviance_scale, sign)
    if len(nodes) < 2:
        return None
    nodes.sort(key=lambda node: node[0])
    factors = np.zeros((2, len(nodes), layout.size, conditional_basis.shape[1]))
    for node_index, (_, optimum) in enumerate(nodes):
        curvature = decompose_curvature(objective, optimum)
        curved_factor = curvature.covariance_factor / math.sqrt(problem.weight_scale)
        if data.is_robust:
            curved_factor = compute_sandwich_factor(
                objective, optimum.x, curvature.covariance_factor, data
            )
        flat_factor = curvature.flat_directions * curvature.flat_errors
        for output, factor in zip(factors, (curved_factor, flat_factor), strict=True):
            output[node_index, :, : factor.shape[1]] = preconditioner.matrix.T @ factor
    coefficients = preconditioner.to_coefficients(np.array([optimum.x for _, optimum in nodes]))
    return ProfileTrace(np.array([signed_root for signed_root, _ in nodes]), coefficients, *factors)


def _maximize_in_subspace(
    objective: Objective, start: FloatArray, basis: FloatArray
) -> OptimizeResult:
    return maximize_trust_region(
        objective, [start], [basis], tolerance=_NODE_TOLERANCE, max_iterations=_MAX_NODE_ITERATIONS
    )[0]


def _iter_profile_nodes(
    objective: Objective,
    center: OptimizeResult,
    gradient: FloatArray,
    deviance_scale: float,
    sign: int,
) -> Iterator[tuple[float, OptimizeResult]]:
    """Yield the signed root and the optimum of each node as `x @ gradient` increases."""
    optimum, root_deviance, step = center, 0.0, _INITIAL_STEP
    tangent = gradient / (gradient @ gradient)
    for _ in range(_MAX_ATTEMPTS):
        trial = _maximize_in_subspace(objective, optimum.x + step * tangent, center.basis)
        increase = math.sqrt(deviance_scale * max(center.value - trial.value, 0)) - root_deviance
        if increase > _MAX_ROOT_INCREASE:
            step /= _STEP_FACTOR
            continue
        increase = max(increase, _MIN_ROOT_INCREASE)
        tangent = (trial.x - optimum.x) / step
        optimum = trial
        root_deviance += increase
        yield sign * root_deviance, optimum
        if root_deviance > _MAX_SIGNED_ROOT or optimum.x @ gradient > _MAX_INTERCEPT:
            return
        step = min(step * min(_NODE_SPACING / increase, _STEP_FACTOR), _MAX_STEP)
