"""Step 4: carries the optima of a subsample to more rows, where their ranking may change."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from hazardry.estimation.objective import Objective
from hazardry.estimation.search.candidates import SampleResult, SubmodelResult
from hazardry.estimation.search.context import SearchContext
from hazardry.estimation.search.continuation import build_aft_objective
from hazardry.estimation.search.exploration import Explorer, Starts
from hazardry.estimation.search.options import SearchOptions
from hazardry.estimation.search.restarts import run_restarts
from hazardry.estimation.search.starts import StartRequest
from hazardry.estimation.search.submodels import Submodel, build_full_model
from hazardry.estimation.search.warm_start import WarmStartCache
from hazardry.optimize.trust_region import OptimizeResult


def promote_optima(
    objective: Objective,
    previous: SampleResult,
    context: SearchContext,
    cache: WarmStartCache | None = None,
) -> SampleResult:
    """Return the result on the rows of `objective`, from runs at the best optima of `previous`."""
    options, full_model = context.options, previous.full.submodel

    explorer, aft_candidate = Explorer(objective, context), None
    if previous.aft_candidate and (aft_objective := build_aft_objective(objective)):
        aft_model = build_full_model(aft_objective.layout)
        point = previous.aft_candidate.move_off_boundary(aft_objective, aft_model)
        aft_explorer = Explorer(aft_objective, context)
        aft_candidate = _run_promoted(aft_explorer, aft_model, Starts([point])).best_candidate
    nested_results = []
    for nested in select_competitive_submodels(previous, options):
        point = nested.best_candidate.move_off_boundary(objective, nested.submodel)
        nested_results.append(_run_promoted(explorer, nested.submodel, Starts([point])))
    request = StartRequest(objective, context, full_model, nested_results, aft_candidate)
    points = [optimum.x for optimum in _select_promoted_optima(objective, previous.full, options)]
    points += request.generate_starts(["aft_baseline"])
    result = _run_promoted(explorer, full_model, Starts(points, request.nested_candidates))

    # If several maxima stay competitive on more rows, there may be others that no subsample has.
    has_several_maxima = sum(optimum.converged for optimum in result.competing_optima) > 1
    if has_several_maxima and not objective.data.partitions:
        result = run_restarts(explorer, dataclasses.replace(request, result=result), Starts([]))
    if cache:
        # A nested model that the caller has fitted to these rows must not score higher.
        higher_candidates = [
            nested.best_candidate
            for nested in cache.load_results(explorer, full_model.children).values()
            if nested.best_value > result.best_value + options.exploration.duplicate_gap
        ]
        explorer.run_batch({full_model: Starts([], higher_candidates)})
    return SampleResult(explorer.results[full_model], nested_results, aft_candidate)


def select_competitive_submodels(
    result: SampleResult, options: SearchOptions
) -> list[SubmodelResult]:
    """Return the nested results that could hold or lead to the maximum on more rows.

    They are the largest submodel on each nearby boundary, and the best one in another basin of
    attraction. The full model's advantage over the latter may be overfitting.
    """
    promotion, full_optimum = options.promotion, result.full.best_candidate.optimum

    def is_competitive_basin(nested: SubmodelResult) -> bool:
        optimum = nested.best_candidate.optimum
        gap = full_optimum.value - optimum.value
        displacement = optimum.x - full_optimum.x
        predicted_gap = -0.5 * displacement @ full_optimum.last_iterate.hessian @ displacement
        is_same_basin = (
            gap / promotion.basin_gap_factor - promotion.basin_gap_tolerance
            < predicted_gap
            < gap * promotion.basin_gap_factor + promotion.basin_gap_tolerance
        )
        extra_parameter_count = len(full_optimum.x) - optimum.basis.shape[1]
        max_overfit = promotion.max_overfit_per_parameter * extra_parameter_count
        return 0 < gap < options.exploration.competing_gap + max_overfit and not is_same_basin

    boundary_results = {
        frozenset(nested.submodel.boundary_indices): nested
        for nested in sorted(result.nested, key=lambda nested: nested.submodel.basis.shape[1])
        if nested.submodel.boundary_indices
        and nested.best_value > full_optimum.value - promotion.boundary_gap
    }
    other_basins = sorted(
        filter(is_competitive_basin, result.nested), key=lambda each: each.best_value
    )
    selected = [*boundary_results.values(), *other_basins[-1:]]
    return list({nested.submodel: nested for nested in selected}.values())


def _select_promoted_optima(
    objective: Objective, result: SubmodelResult, options: SearchOptions
) -> Sequence[OptimizeResult]:
    """Return the best optimum of a subsample's `result`, then those that rank best on `objective`.

    A flexible model's highest optima may fit only the subsample, so the lower ones are ranked again
    on the rows of `objective`.
    """
    if not result.competing_optima:
        return [result.best_candidate.optimum]
    promotion = options.promotion
    threshold = result.best_value - options.exploration.competing_gap
    optima = [
        optimum
        for optimum in result.local_maxima[: promotion.max_reevaluated_optima]
        if optimum.value > threshold - promotion.max_overfit_per_parameter * len(optimum.x)
    ]
    if len(optima) == len(result.competing_optima):
        return optima
    values = objective(np.array([optimum.x for optimum in optima])).values
    alternatives = [
        optima[index]
        for index in 1 + np.argsort(-values[1:], kind="stable")
        if values[index] > values[0] or optima[index].value > threshold
    ]
    return [optima[0], *alternatives[: promotion.max_alternatives]]


def _run_promoted(explorer: Explorer, submodel: Submodel, starts: Starts) -> SubmodelResult:
    """Run a subsample's optima, moving each toward an initial value as far as necessary.

    An optimum may be discontinuous at a subsample's row, or give another row a likelihood of 0.
    """
    objective, options = explorer.objective, explorer.context.options
    initial_point = submodel.project(objective.starts.initial_points[0])
    points = []
    for point in starts.points:
        for candidate_point in np.linspace(
            point, initial_point, options.promotion.shrinkage_step_count + 1
        ):
            if objective.degeneracy.compute_score(candidate_point) < options.exploration.max_score:
                break
        points.append(candidate_point)
    for fraction in options.promotion.backtracking_fractions:
        shrunk_points = [point + fraction * (initial_point - point) for point in points]
        nested_candidates = () if fraction else starts.nested_candidates
        optima = explorer.run_batch({submodel: Starts(shrunk_points, nested_candidates)})
        points = [
            point
            for point, optimum in zip(points, optima, strict=True)
            if optimum.value == -math.inf
        ]
        if not points:
            break
    return explorer.results[submodel]
