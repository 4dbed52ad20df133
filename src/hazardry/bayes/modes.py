"""Normal approximations at a posterior's modes, from optimization and then from warm-up draws."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from hazardry.arrays import FloatArray
from hazardry.bayes.prior_density import PriorDensity
from hazardry.errors import FitError
from hazardry.estimation.objective import Objective
from hazardry.optimize.evaluation import BatchEvaluation
from hazardry.optimize.trust_region import maximize_trust_region

# The number of modes to which a multimodal sampler's arrays are padded. Lighter ones are dropped.
MAX_MODES = 4
# A mode with less of the mass than this, by Laplace's method, has no effect on an interval.
_MIN_MODE_WEIGHT = 0.005
# The step of the forward differences that give the prior's Hessian.
_DIFFERENCE_STEP = 1e-6
# The optimizer's tolerance. It can be loose, since the warm-up re-estimates each mode's center.
_MODE_TOLERANCE = 1e-4
# The optimizer's iteration limit for each start.
_MAX_MODE_ITERATIONS = 200
# The floor on an eigenvalue of the negative Hessian, which bounds the scale of a flat direction.
_MIN_CURVATURE = 1e-2
# Optima that are within this Mahalanobis distance of a higher one belong to its mode.
_MIN_MODE_DISTANCE = 1
# The floor on an eigenvalue in a matrix power, which keeps negative powers finite.
_MIN_EIGENVALUE = 1e-12
# A covariance estimate is shrunk toward the identity with the weight of this many draws.
_SHRINKAGE_DRAW_COUNT = 3
# A mode with fewer draws than this in a window keeps its previous whitening transform.
_MIN_ADAPTATION_DRAWS = 20


@dataclass(frozen=True)
class Mode:
    """A normal approximation in the sampler's coordinates, which defines a whitening transform.

    Near the mode, coordinates are distributed as `center + z @ scale_matrix` with standard normal
    z, which is called a position. `weight` is the mode's fraction of the posterior mass.
    """

    center: FloatArray
    scale_matrix: FloatArray
    weight: float

    def to_coordinates(self, positions: FloatArray) -> FloatArray:
        """Return the coordinates of whitened `positions`."""
        return np.asarray(self.center + positions @ self.scale_matrix)

    def to_positions(self, coordinates: FloatArray) -> FloatArray:
        """Return the whitened positions of `coordinates`."""
        return np.asarray(np.linalg.solve(self.scale_matrix.T, (coordinates - self.center).T).T)


class LogPosterior:
    """The log prior plus `likelihood_weight` times the log-likelihood, for the optimizer."""

    def __init__(self, objective: Objective, likelihood_weight: float, prior: PriorDensity) -> None:
        self.objective = objective
        self._likelihood_weight = likelihood_weight
        self._prior = prior

    def __call__(self, points: FloatArray) -> BatchEvaluation:
        """Evaluate at preconditioned `points` with shape (point_count, coefficient_count)."""
        preconditioner = self.objective.preconditioner
        point_count, size = points.shape
        coefficients, log_priors, _ = self._prior(preconditioner.to_coefficients(points))
        likelihood = BatchEvaluation.zeros(point_count, size)
        if self._likelihood_weight:
            unweighted = self.objective.likelihood(
                np.nan_to_num(coefficients) @ preconditioner.inverse_matrix
            )
            likelihood = BatchEvaluation(*(self._likelihood_weight * x for x in unweighted))
        # The prior is cheap, so its Hessian comes from forward differences of its gradient. Each
        # point's stencil is the point itself, followed by one step along each axis.
        stencil = points[:, None] + _DIFFERENCE_STEP * np.eye(size + 1, size, -1)
        cotangents = (likelihood.gradients @ preconditioner.inverse_matrix.T).repeat(
            size + 1, axis=0
        )
        constrained, _, gradients = self._prior(
            preconditioner.to_coefficients(stencil.reshape(-1, size)), cotangents
        )
        constrained = preconditioner.to_coordinates(constrained).reshape(stencil.shape)
        gradients = (gradients @ preconditioner.matrix.T).reshape(stencil.shape)
        jacobians, prior_hessians = (
            (x[:, 1:] - x[:, :1]) / _DIFFERENCE_STEP for x in (constrained, gradients)
        )
        hessians = (
            jacobians @ likelihood.hessians @ jacobians.mT
            + (prior_hessians + prior_hessians.mT) / 2
        )
        values = log_priors + likelihood.values
        is_finite = np.isfinite(values + hessians.sum(axis=(1, 2)) + gradients[:, 0].sum(axis=1))
        return BatchEvaluation(np.where(is_finite, values, -np.inf), gradients[:, 0], hessians)


def find_modes(log_posterior: LogPosterior, starts: Sequence[FloatArray]) -> list[Mode]:
    """Return the distinct modes reached from preconditioned `starts`, by decreasing weight."""
    optima = maximize_trust_region(
        log_posterior,
        starts,
        tolerance=_MODE_TOLERANCE,
        max_iterations=_MAX_MODE_ITERATIONS,
        skip_final_evaluation=True,
    )
    optima.sort(key=lambda optimum: -optimum.value)
    if optima[0].value == -math.inf:
        raise FitError("The posterior is zero at every start. Check `priors` against the data.")
    approximations: list[tuple[FloatArray, FloatArray]] = []
    log_masses = []
    for optimum in optima:
        if optimum is not optima[0] and not optimum.converged:
            continue
        curvatures, eigenvectors = np.linalg.eigh(-optimum.last_iterate.hessian)
        scales = np.maximum(np.abs(curvatures), _MIN_CURVATURE) ** -0.5
        distances = (
            np.linalg.norm(np.linalg.solve(scale_matrix.T, optimum.x - center))
            for center, scale_matrix in approximations
        )
        if min(distances, default=math.inf) > _MIN_MODE_DISTANCE:
            approximations.append((optimum.x, (eigenvectors * scales).T))
            log_masses.append(optimum.value + np.log(scales).sum())
    basis = log_posterior.objective.preconditioner.matrix
    modes = [
        Mode(center @ basis, scale_matrix @ basis, weight)
        for (center, scale_matrix), weight in zip(approximations, softmax(log_masses), strict=True)
        if weight > _MIN_MODE_WEIGHT
    ]
    return sorted(modes, key=lambda mode: -mode.weight)[:MAX_MODES]


def _compute_matrix_power(matrix: FloatArray, exponent: float) -> FloatArray:
    """Return a real power of a symmetric positive semidefinite `matrix`."""
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    powers = np.maximum(eigenvalues, _MIN_EIGENVALUE) ** exponent
    return np.asarray((eigenvectors * powers) @ eigenvectors.T)


def _estimate_covariance(samples: FloatArray) -> FloatArray:
    """Return the covariance of the rows of `samples`, shrunk toward the identity."""
    centered = samples - samples.mean(axis=0)
    scatter = centered.T @ centered + _SHRINKAGE_DRAW_COUNT * np.eye(centered.shape[1])
    return np.asarray(scatter / (len(centered) + _SHRINKAGE_DRAW_COUNT))


def adapt_mode(
    mode: Mode, positions: FloatArray, gradients: FloatArray, total_draw_count: int
) -> Mode:
    """Re-estimate `mode` from its `positions` and `gradients`, out of `total_draw_count` draws.

    The new covariance is the geometric mean of the positions' covariance and the inverse of the
    gradients' covariance. For a normal distribution both estimate it, and their errors cancel.
    """
    if len(positions) < _MIN_ADAPTATION_DRAWS:
        return mode
    precision = _estimate_covariance(gradients)
    sqrt_precision = _compute_matrix_power(precision, 0.5)
    product = sqrt_precision @ _estimate_covariance(positions) @ sqrt_precision
    correction = _compute_matrix_power(product, 0.25) @ _compute_matrix_power(precision, -0.5)
    return Mode(
        mode.to_coordinates(positions.mean(axis=0)),
        correction @ mode.scale_matrix,
        len(positions) / total_draw_count,
    )
