"""Computes the maximum likelihood estimate, with its covariance and convergence status."""

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from hazardry.arrays import BoolArray, FloatArray
from hazardry.data.model_data import ModelData
from hazardry.estimation import monotonicity
from hazardry.estimation.covariance import compute_sandwich_factor, decompose_curvature
from hazardry.estimation.objective import Objective
from hazardry.estimation.plateau import has_plateau
from hazardry.estimation.problem import EstimationProblem
from hazardry.estimation.search.candidates import Candidate
from hazardry.estimation.search.context import SearchContext, SearchSummary
from hazardry.estimation.search.frailty import find_maximum, refine_quadrature
from hazardry.estimation.search.options import DEFAULT_SEARCH_OPTIONS, SearchOptions
from hazardry.estimation.search.refinement import refine_candidates
from hazardry.estimation.search.submodels import build_full_model
from hazardry.estimation.search.warm_start import WarmStartCache
from hazardry.model.layout import Effect, ParameterLayout
from hazardry.model.parameters import LOG_ZERO
from hazardry.model.time_summaries import FollowUpSummary
from hazardry.numerics.failures import convert_numerical_errors
from hazardry.optimize.penalties import LogBarrier
from hazardry.optimize.trust_region import OptimizeResult

type Status = Literal["converged", "boundary", "unbounded"]

# A secondary maximum is reported if it lies within the 99% likelihood region of one quantity.
_MAX_SECONDARY_GAP = 3.32
# A value is on a ridge if a flat direction changes it by this fraction of what any direction can.
FLAT_TOLERANCE = 1e-3
# A monotonicity constraint is active if its margin at the final barrier weight is below this.
_ACTIVE_CONSTRAINT_MARGIN = 1e-3


@dataclass(frozen=True)
class SecondaryMaximum:
    """A regular local maximum whose log-likelihood is close to the estimate's."""

    coefficients: FloatArray
    covariance_factor: FloatArray
    # The estimate's log-likelihood minus this maximum's.
    log_likelihood_gap: float


@dataclass(frozen=True, kw_only=True, eq=False)
class MleResult:
    """An estimate and its diagnostics, without data. Vectors are in the layout's coefficients."""

    layout: ParameterLayout
    coefficients: FloatArray
    log_likelihood: float
    status: Status
    # `covariance_factor @ covariance_factor.T` is the covariance, excluding the flat directions.
    covariance_factor: FloatArray
    # Columns along which the likelihood is flat, of unit length in preconditioned coordinates.
    flat_directions: FloatArray
    # The nominal standard error along each of them.
    flat_errors: FloatArray
    # Columns that are orthonormal in those coordinates: the scale of changes along flat directions.
    unit_steps: FloatArray
    # The indices of the parameters that are exactly at their boundary of 0.
    boundary_indices: tuple[int, ...]
    # Whether a spline's monotonicity constraint is active.
    is_constrained: bool = False
    # Whether the density has a discontinuity or a point mass, which invalidates Wald intervals.
    is_degenerate: bool = False
    unidentified_effects: tuple[Effect, ...] = ()
    follow_up: FollowUpSummary
    secondary_maxima: tuple[SecondaryMaximum, ...]
    # The unrefined coefficients of the search's best few optima.
    competing_optima: tuple[FloatArray, ...] = ()
    # The order of the quadrature over the frailty, or None if there is no quadrature.
    quadrature_order: int | None = None
    # The change in the log-likelihood at the last order, or 0 if it was within the tolerance.
    quadrature_error: float = 0.0
    # None for a specified model, and for one that was saved without it.
    search_summary: SearchSummary | None = None

    def flag_flat_coefficients(self) -> BoolArray:
        """Return a mask of the coefficients that change along a flat direction."""
        flat_changes = np.linalg.norm(self.flat_directions, axis=1)
        return np.asarray(flat_changes > FLAT_TOLERANCE * np.linalg.norm(self.unit_steps, axis=1))


@convert_numerical_errors()
def maximize_likelihood(
    problem: EstimationProblem,
    data: ModelData,
    cache: WarmStartCache | None = None,
    options: SearchOptions = DEFAULT_SEARCH_OPTIONS,
) -> MleResult:
    """Return the maximum likelihood estimate of `problem`, which was built from `data`.

    `cache` shares the optima of submodels with other models of the same rows.
    """
    context = SearchContext(options)
    problem, candidate, is_constrained = _find_monotone_maximum(problem, data, context, cache)
    objective, candidate, quadrature_error = refine_quadrature(problem, candidate, context)
    candidate = _release_spurious_boundaries(objective, candidate, options)
    optimum, layout, preconditioner = candidate.optimum, objective.layout, objective.preconditioner
    coefficients = preconditioner.to_coefficients(optimum.x)
    value = (
        objective.likelihood(optimum.x[None]).values[0] if objective.penalties else optimum.value
    )

    curvature = decompose_curvature(objective, optimum)
    if data.is_robust:
        factor = compute_sandwich_factor(objective, optimum.x, curvature.covariance_factor, data)
    else:
        factor = curvature.covariance_factor / math.sqrt(problem.weight_scale)
    boundary_indices = tuple(candidate.submodel.boundary_indices)
    reaches_plateau = has_plateau(layout, coefficients, data)
    is_regular = optimum.converged and not len(curvature.flat_errors)
    # The baseline of a stratum without events is arbitrary, so its sharpness is ignored.
    eventless_strata = {level.stratum for level in data.eventless_levels}
    strata = [index for index in range(layout.stratum_count) if index not in eventless_strata]
    is_degenerate = not is_regular and bool(
        objective.degeneracy.compute_scores(optimum.x[None], strata)[0] > 0
    )
    status: Status = "converged"
    if candidate.is_unbounded or (is_degenerate and objective.degeneracy.has_point_mass(optimum.x)):
        status = "unbounded"
    elif (
        reaches_plateau is False
        or is_degenerate
        or boundary_indices
        or is_constrained
        or len(curvature.flat_errors)
        or data.eventless_levels
    ):
        status = "boundary"

    secondary_maxima: tuple[SecondaryMaximum, ...] = ()
    if not data.is_robust:
        secondary_maxima = tuple(
            _iter_secondary_maxima(objective, candidate, problem.weight_scale, context)
        )
    times = objective.scales.times
    gradient = optimum.last_iterate.gradient @ optimum.basis * problem.weight_scale
    return MleResult(
        layout=layout,
        coefficients=coefficients,
        log_likelihood=float(value) * problem.weight_scale,
        status=status,
        covariance_factor=preconditioner.to_coefficients(factor.T).T,
        flat_directions=preconditioner.matrix.T @ curvature.flat_directions,
        flat_errors=curvature.flat_errors,
        unit_steps=preconditioner.matrix.T,
        boundary_indices=boundary_indices,
        is_constrained=is_constrained,
        is_degenerate=is_degenerate,
        quadrature_order=objective.data.quadrature_order,
        secondary_maxima=secondary_maxima,
        competing_optima=tuple(
            preconditioner.to_coefficients(other.x) for other in candidate.competing_optima
        ),
        quadrature_error=quadrature_error * problem.weight_scale,
        search_summary=SearchSummary(
            context.start_count, context.iteration_count, float(np.linalg.norm(gradient))
        ),
        unidentified_effects=problem.unidentified_effects,
        follow_up=FollowUpSummary(times.center, times.scale, *data.time_range, reaches_plateau),
    )


def _find_monotone_maximum(
    problem: EstimationProblem,
    data: ModelData,
    context: SearchContext,
    cache: WarmStartCache | None,
) -> tuple[EstimationProblem, Candidate, bool]:
    """Find the maximum, repeating the search with a log barrier if a spline's H decreases there.

    Returns:
        The problem with any final barrier, its maximum, and whether a constraint is active.
    """
    candidate, objective = find_maximum(problem, context, cache), problem.objective
    constraints = monotonicity.build_monotonicity_constraints(
        objective.layout, objective.preconditioner.matrix, data.covariates
    )
    if not constraints or not (constraints.compute_margins(candidate.optimum.x) <= 0).any():
        return problem, candidate, False
    search_weight, *refinement_weights = monotonicity.BARRIER_WEIGHTS
    candidate = find_maximum(
        problem.with_penalties(LogBarrier(constraints, search_weight)), context
    )
    for weight in refinement_weights:
        problem = problem.with_penalties(LogBarrier(constraints, weight))
        candidate = refine_candidates(problem.objective, [candidate], context)[0]
    min_margin = constraints.compute_margins(candidate.optimum.x).min()
    return problem, candidate, bool(min_margin < _ACTIVE_CONSTRAINT_MARGIN)


def _release_spurious_boundaries(
    objective: Objective, candidate: Candidate, options: SearchOptions
) -> Candidate:
    """Free the baseline parameters that are fixed at 0 if diverging effects compensate for them.

    A boundary of 0 is stored as `LOG_ZERO`. If a lower log changes the likelihood, the optimum
    is a distant point on a ridge, and not a model with that parameter at 0.
    """
    layout, preconditioner = objective.layout, objective.preconditioner
    baseline_parameter_count = len(layout.model.baseline.parameters)
    boundary_indices = [
        index for index in candidate.submodel.boundary_indices if index < baseline_parameter_count
    ]
    if not boundary_indices or not layout.effects:
        return candidate
    coefficients = preconditioner.to_coefficients(candidate.optimum.x)
    for index in boundary_indices:
        coefficients[layout.get_parameter_indices(index)] += LOG_ZERO / 2
    points = np.array([candidate.optimum.x, preconditioner.to_coordinates(coefficients)])
    value, shifted_value = objective(points).values
    if not abs(value - shifted_value) > options.exploration.duplicate_gap:
        return candidate
    return dataclasses.replace(candidate, submodel=build_full_model(layout)).to_full_model(
        objective
    )


def _iter_secondary_maxima(
    objective: Objective, best_candidate: Candidate, weight_scale: float, context: SearchContext
) -> Iterator[SecondaryMaximum]:
    """Refine the competing optima of `best_candidate`, and yield the regular ones close to it."""
    best_value, preconditioner = best_candidate.optimum.value, objective.preconditioner

    def is_secondary(optimum: OptimizeResult) -> bool:
        gap = best_value - optimum.value
        return (
            optimum.converged
            and gap > context.options.exploration.duplicate_gap
            and gap * weight_scale < _MAX_SECONDARY_GAP
        )

    identity = np.eye(objective.layout.size)
    optima = [
        dataclasses.replace(optimum, basis=identity)
        for optimum in best_candidate.competing_optima
        if is_secondary(optimum)
    ]
    limits = context.options.refinement.secondary_limits
    for optimum in filter(is_secondary, context.continue_runs(objective, optima, limits)):
        curvature = decompose_curvature(objective, optimum)
        if not len(curvature.flat_errors):
            yield SecondaryMaximum(
                preconditioner.to_coefficients(optimum.x),
                preconditioner.matrix.T @ curvature.covariance_factor / math.sqrt(weight_scale),
                (best_value - optimum.value) * weight_scale,
            )
