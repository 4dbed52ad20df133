"""The entry point of the search, and its extension to models with a shared frailty."""

import dataclasses

import numpy as np

from hazardry.arrays import BoolArray, FloatArray
from hazardry.estimation.objective import Objective
from hazardry.estimation.problem import EstimationProblem
from hazardry.estimation.search.candidates import Candidate, SubmodelResult
from hazardry.estimation.search.context import SearchContext
from hazardry.estimation.search.continuation import search_sample
from hazardry.estimation.search.driver import finish_search, maximize_unimodal
from hazardry.estimation.search.options import FrailtySearchOptions
from hazardry.estimation.search.refinement import refine_and_classify, refine_candidates
from hazardry.estimation.search.submodels import build_full_model
from hazardry.estimation.search.warm_start import WarmStartCache
from hazardry.likelihood.frailty.quadrature import get_node_counts
from hazardry.model.parameters import LOG_OFF_BOUNDARY, LOG_ZERO
from hazardry.optimize.evaluation import Iterate
from hazardry.optimize.trust_region import OptimizeResult, Progress


def find_maximum(
    problem: EstimationProblem, context: SearchContext, cache: WarmStartCache | None = None
) -> Candidate:
    """Return the highest non-degenerate maximum, or the best degenerate point if there is none."""
    objective = problem.objective
    if objective.data.grouping:
        return _maximize_grouped(problem, context)
    if candidate := maximize_unimodal(problem, context):
        return candidate
    cache = None if objective.layout.frailty else cache
    result = search_sample(problem.subsample or objective, context, cache)
    return finish_search(problem, result, context, cache)


def refine_quadrature(
    problem: EstimationProblem, candidate: Candidate, context: SearchContext
) -> tuple[Objective, Candidate, float]:
    """Raise the quadrature order until the log-likelihood at `candidate` converges.

    Returns:
        The objective at the final order, its maximum, and the quadrature error. That is the last
        change in the log-likelihood, or 0 if it was within the tolerance.
    """
    objective = problem.objective
    grouping, frailty = objective.data.grouping, objective.layout.frailty
    if not grouping or grouping.quadrature_order is None or not frailty or candidate.is_unbounded:
        return objective, candidate, 0.0
    options, exploration = context.options.frailty, context.options.exploration
    distribution, group_count = frailty.distribution, len(grouping.weights)
    is_multivariate = distribution.effect_count > 1
    is_expensive = is_multivariate or distribution.is_heavy_tailed
    tolerance = (
        options.expensive_quadrature_tolerance if is_expensive else options.quadrature_tolerance
    )
    tolerance *= max(group_count / options.groups_per_tolerance, 1)
    ranking_tolerance = exploration.duplicate_gap * max(
        group_count / options.groups_per_ranking_tolerance, 1
    )
    change = 0.0
    for order in range(grouping.quadrature_order + 1, len(get_node_counts(distribution))):
        finer_objective = objective.with_quadrature_order(order)
        value = finer_objective(candidate.optimum.x[None]).values[0]
        change = abs(value - candidate.value)
        if change < tolerance and (candidate.optimum.converged or is_multivariate):
            break
        objective = finer_objective
        candidate = refine_candidates(objective, [candidate], context)[0]
        # The coarser rule's error may have selected the wrong optimum, or a spurious frailty.
        if change > ranking_tolerance or (
            _is_variance_negligible(objective, candidate.optimum.x, options)
            and not candidate.submodel.boundary_indices
        ):
            candidate = find_maximum(dataclasses.replace(problem, objective=objective), context)
        if change < tolerance:
            break
    return objective, candidate, change if change >= tolerance else 0.0


def _is_variance_negligible(
    objective: Objective, point: FloatArray, options: FrailtySearchOptions
) -> bool:
    """Return whether the frailty has parameters, and every variance is negligible at `point`."""
    layout = objective.layout
    theta = layout.to_theta(objective.preconditioner.to_coefficients(point[None]))[:, 0, 0]
    parameters = layout.model.parameters
    indices = range(layout.model.frailty_slice.start, len(parameters))
    return bool(indices) and all(
        theta[index] < options.negligible_log_variance
        for index in indices
        if parameters[index].has_boundary
    )


def _search_without_frailty(
    null_problem: EstimationProblem, context: SearchContext
) -> tuple[Candidate, list[FloatArray]]:
    """Return the maximum of `null_problem`, and other optima that a frailty could make the best."""
    exploration = context.options.exploration
    result = search_sample(null_problem.subsample or null_problem.objective, context)
    nested_optima = (nested.best_candidate.optimum for nested in result.nested)
    optima = [
        *result.full.competing_optima,
        *sorted(nested_optima, key=lambda optimum: -optimum.value),
    ]
    values = np.array([optimum.value for optimum in optima])
    best_value = result.full.best_value
    is_distinct = np.abs(np.diff(values, prepend=best_value)) > exploration.duplicate_gap
    indices = np.flatnonzero(is_distinct & (values > best_value - exploration.competing_gap))
    alternatives = [
        optima[index].x for index in indices[: context.options.frailty.max_alternative_starts]
    ]
    return finish_search(null_problem, result, context), alternatives


def _maximize_grouped(problem: EstimationProblem, context: SearchContext) -> Candidate:
    """Maximize a grouped likelihood, starting from the far cheaper model without frailty."""
    objective = problem.objective
    layout, grouping, options = objective.layout, objective.data.grouping, context.options.frailty
    assert layout.frailty
    assert grouping
    null_problem = problem.transform(Objective.without_frailty)
    null_candidate = maximize_unimodal(null_problem, context)
    alternatives: list[FloatArray] = []
    # An unbounded likelihood without frailty gives no start, and rules out no maximum with it.
    if not null_candidate or null_candidate.is_unbounded:
        if not problem.subsample and (grouping.quadrature_order is None or grouping.is_individual):
            return finish_search(problem, search_sample(objective, context), context)
        null_candidate, alternatives = _search_without_frailty(null_problem, context)
    null_optimum = null_candidate.optimum
    names = [parameter.name for parameter in layout.model.parameters]
    # The values of the free frailty parameters at which the frailty vanishes, by index.
    null_theta = {
        index: value
        for name, value in layout.frailty.distribution.null_theta.items()
        if (index := names.index(name)) in layout.free_parameters
    }

    def to_frailty_point(null_point: FloatArray, *, off_boundary: bool) -> FloatArray:
        """Embed a point of the model without frailty, optionally moved off every boundary."""
        coefficients = np.zeros(layout.size)
        null_indices = layout.without_frailty[1]
        coefficients[null_indices] = null_problem.objective.preconditioner.to_coefficients(
            null_point
        )
        for parameter_index in layout.free_parameters:
            indices = layout.get_parameter_indices(parameter_index)
            coefficients[indices] = null_theta.get(parameter_index, coefficients[indices])
            if off_boundary and layout.model.parameters[parameter_index].has_boundary:
                is_on_boundary = coefficients[indices] < LOG_ZERO / 2
                offset = options.start_offset if parameter_index in null_theta else 0
                coefficients[indices] = np.where(
                    is_on_boundary, LOG_OFF_BOUNDARY + offset, coefficients[indices]
                )
        return objective.preconditioner.to_coordinates(coefficients)

    def is_frailty_vanishing(progress: Progress) -> BoolArray:
        return np.array(
            [_is_variance_negligible(objective, point, options) for point in progress.points]
        )

    full_model = build_full_model(layout)
    optima = context.run_starts(
        objective,
        [to_frailty_point(point, off_boundary=True) for point in (null_optimum.x, *alternatives)],
        options.limits,
        should_terminate=is_frailty_vanishing if null_theta else None,
    )
    candidates = [Candidate(optimum, full_model) for optimum in optima]
    if null_theta:
        # A run that ends no higher than the model without frailty was only converging to it.
        threshold = null_optimum.value
        if grouping.quadrature_order is not None:
            threshold += options.expensive_quadrature_tolerance
        candidates = [
            candidate
            for candidate in candidates
            if candidate.value > threshold
            and not _is_variance_negligible(objective, candidate.optimum.last_iterate.x, options)
        ]
        decisive_value = null_optimum.value + options.decisive_improvement
        if all(candidate.value < decisive_value for candidate in candidates):
            point = to_frailty_point(null_optimum.x, off_boundary=False)
            iterate = Iterate(point, *(values[0] for values in objective(point[None])))
            optimum = OptimizeResult(
                point, iterate.value, iterate, full_model.basis, null_optimum.converged
            )
            fixed_parameters = {**null_candidate.submodel.fixed_parameters, **null_theta}
            submodel = dataclasses.replace(full_model, fixed_parameters=fixed_parameters)
            candidates.append(Candidate(optimum, submodel, null_candidate.is_unbounded))
    candidates.sort(
        key=lambda candidate: (
            objective.degeneracy.compute_score(candidate.optimum.x) > 0,
            -candidate.value,
        )
    )
    return refine_and_classify(objective, SubmodelResult(full_model, candidates), context)
