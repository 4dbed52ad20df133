"""The covariance of an estimate, from the observed information or the sandwich estimator."""

from dataclasses import dataclass

import numpy as np

from hazardry.arrays import FloatArray
from hazardry.data.model_data import ModelData
from hazardry.estimation.objective import Objective
from hazardry.numerics.cholesky import compute_inverse_factor, factorize_positive_definite
from hazardry.optimize.quadratic_model import MIN_FACTORIZED_DIMENSION, compute_eigenvalue_tolerance
from hazardry.optimize.trust_region import OptimizeResult

# A curvature within this factor of the eigenvalues' rounding error counts as 0.
_ROUNDING_ERROR_FACTOR = 100
# The smallest curvature that is inverted, which keeps the errors of flat directions finite.
_CURVATURE_FLOOR = 1e-8
# Below this curvature a standard error spans 30 unit steps, which is a plateau and not a maximum.
_MIN_IDENTIFIED_CURVATURE = 1e-3
# Newton's step vanishes at a maximum. On the approach to an asymptote the improvement vanishes but
# the step does not, so a direction with a longer step than this is flat.
_MAX_NEWTON_STEP = 0.01
# An unconverged run that is predicted to improve by more than this has not reached a maximum.
_MAX_PREDICTED_IMPROVEMENT = 1e-7


@dataclass(frozen=True)
class CurvatureDecomposition:
    """The curved and the flat directions at an optimum, in preconditioned coordinates."""

    # `covariance_factor @ covariance_factor.T` is the inverse information in the curved directions.
    covariance_factor: FloatArray
    # Unit columns along which the objective is flat or still increasing.
    flat_directions: FloatArray
    # The nominal standard error along each of them.
    flat_errors: FloatArray


def decompose_curvature(objective: Objective, optimum: OptimizeResult) -> CurvatureDecomposition:
    """Split the Hessian's eigenvectors at `optimum` into identified and flat directions."""
    if (factor := _invert_regular_curvature(objective, optimum)) is not None:
        return CurvatureDecomposition(factor, factor[:, :0], np.zeros(0))
    model, layout = optimum.build_quadratic_model(), objective.layout
    curvature_floor = _compute_curvature_floor(model.eigenvalue_tolerance)
    curvatures = np.maximum(np.abs(model.eigenvalues), curvature_floor)
    # A step in the effect of a rare level is measured by how far it moves the rows at that level.
    coefficient_steps = objective.preconditioner.to_coefficients(model.eigenvectors.T)
    effect_steps = coefficient_steps[:, layout.intercept_count :]
    predictor_steps = np.abs(effect_steps * _compute_effect_scales(objective))
    newton_steps = np.abs(model.gradient) / curvatures * predictor_steps.max(axis=1, initial=1.0)
    min_curvature = max(curvature_floor, _compute_min_curvature(objective))
    is_flat = (model.eigenvalues <= min_curvature) | (newton_steps > _MAX_NEWTON_STEP)
    if (
        not optimum.converged
        and not is_flat.any()
        and model.solve_step(np.inf).predicted_improvement > _MAX_PREDICTED_IMPROVEMENT
    ):
        is_flat[0] = True
    standard_errors = curvatures**-0.5
    return CurvatureDecomposition(
        covariance_factor=(model.eigenvectors * standard_errors)[:, ~is_flat],
        flat_directions=model.eigenvectors[:, is_flat],
        flat_errors=standard_errors[is_flat],
    )


def _invert_regular_curvature(objective: Objective, optimum: OptimizeResult) -> FloatArray | None:
    """Return a large Hessian's covariance factor, if bounds show that no direction is flat.

    The bounds imply the criteria of `decompose_curvature`, and need no eigenvectors.
    """
    basis, iterate = optimum.basis, optimum.last_iterate
    if basis.shape[1] < MIN_FACTORIZED_DIMENSION or not optimum.converged:
        return None
    is_full_space = basis.shape[1] == len(basis)
    curvature = -iterate.hessian if is_full_space else -(basis.T @ iterate.hessian @ basis)
    # The Frobenius norm bounds the spectral norm from above.
    tolerance = compute_eigenvalue_tolerance(float(np.linalg.norm(curvature)))
    min_curvature = max(_compute_curvature_floor(tolerance), _compute_min_curvature(objective))
    if not factorize_positive_definite(curvature, -min_curvature):
        return None
    if (factor := compute_inverse_factor(curvature)) is None:
        return None
    factor = factor if is_full_space else basis @ factor
    effect_steps = objective.preconditioner.matrix[:, objective.layout.intercept_count :]
    predictor_steps = np.linalg.norm(effect_steps, axis=0) * _compute_effect_scales(objective)
    newton_length = np.linalg.norm(factor @ (iterate.gradient @ factor))
    return factor if newton_length * predictor_steps.max(initial=1.0) <= _MAX_NEWTON_STEP else None


def _compute_curvature_floor(eigenvalue_tolerance: FloatArray) -> float:
    return max(_ROUNDING_ERROR_FACTOR * float(eigenvalue_tolerance), _CURVATURE_FLOOR)


def _compute_min_curvature(objective: Objective) -> float:
    """Return `_MIN_IDENTIFIED_CURVATURE`, adjusted for uncentered columns and frequency weights."""
    layout, scales = objective.layout, objective.scales
    # For a covariate whose mean is far from its origin, a unit step is a small change of effect.
    squared_offsets = [
        layout.compute_mean_offsets(block)[layout.get_columns(block)] ** 2
        / np.diag(scales.covariance)[layout.get_columns(block)]
        for block in layout.blocks
    ]
    max_squared_offset = float(np.concatenate([[0], *squared_offsets]).max())
    return _MIN_IDENTIFIED_CURVATURE / (1 + max_squared_offset) / max(scales.mean_count, 1)


def _compute_effect_scales(objective: Objective) -> FloatArray:
    """Return the standard deviation of each effect's column, or 1 for an indicator's moments."""
    variances, means = np.diag(objective.scales.covariance), objective.layout.means
    scales = np.where(np.isclose(variances, means * (1 - means)), 1.0, np.sqrt(variances))
    return scales[[effect.column for effect in objective.layout.effects]]


def compute_sandwich_factor(
    objective: Objective, point: FloatArray, covariance_factor: FloatArray, data: ModelData
) -> FloatArray:
    """Return a factor of the sandwich covariance at `point`, without small-sample correction.

    `covariance_factor` is that of the inverse information, and the result has the same shape.
    """
    if not covariance_factor.shape[1]:
        return covariance_factor
    influences = objective.likelihood.sum_influences(point, covariance_factor, data)
    eigenvalues, eigenvectors = np.linalg.eigh(influences @ influences.T)
    return np.asarray(covariance_factor @ (eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))))
