"""Step 5: refines the best candidates, and tells a maximum from a supremum or a divergence."""

import dataclasses
import functools
import math
from collections.abc import Sequence

import numpy as np

from hazardry.arrays import BoolArray
from hazardry.errors import FitError
from hazardry.estimation.covariance import decompose_curvature
from hazardry.estimation.objective import Objective
from hazardry.estimation.search.candidates import Candidate, SubmodelResult
from hazardry.estimation.search.context import SearchContext
from hazardry.estimation.search.options import RefinementOptions
from hazardry.optimize.trust_region import Progress


def refine_and_classify(
    objective: Objective, result: SubmodelResult, context: SearchContext
) -> Candidate:
    """Refine the candidates of `result` that could be the best, and return the best."""
    if result.best_value == -math.inf:
        raise FitError(
            f"The likelihood of the {objective.layout.model.baseline.name} baseline is zero or "
            "undefined at every starting point. Check the values in `fixed`. The cumulative hazard "
            "of a custom baseline must rise with time and be finite at every observed time."
        )
    if is_diverging(objective, result.best_candidate):
        return result.best_candidate.to_full_model(objective)
    options = context.options.refinement
    candidates = _refine_best_candidates(objective, result.ranked_candidates, context)
    best_value = max(candidate.value for candidate in candidates)
    tolerance = options.tie_absolute_tolerance + options.tie_relative_tolerance * abs(best_value)
    ties = [candidate for candidate in candidates if candidate.value > best_value - tolerance]
    if len(ties) > 1:
        # Prefer a candidate exactly on its boundary to one that is still approaching it.
        ties.sort(key=lambda tie: len(decompose_curvature(objective, tie.optimum).flat_errors))
    best_candidate = ties[0]
    if is_diverging(objective, best_candidate):
        best_candidate = classify_divergence(objective, best_candidate, context)
    return dataclasses.replace(best_candidate, competing_optima=result.competing_optima)


def is_diverging(objective: Objective, candidate: Candidate) -> bool:
    """Return whether the run of `candidate` ended unconverged at a degenerate density."""
    optimum = candidate.optimum
    return not optimum.converged and objective.degeneracy.compute_score(optimum.x) > 0


def refine_candidates(
    objective: Objective,
    candidates: Sequence[Candidate],
    context: SearchContext,
    max_score: float | None = None,
) -> list[Candidate]:
    """Optimize each candidate to full precision, or along its ridge until the value stalls.

    A run also ends once its degeneracy score exceeds any `max_score`.
    """
    options = context.options.refinement
    optima = [candidate.optimum for candidate in candidates]
    should_terminate = None
    if max_score is not None:
        should_terminate = functools.partial(_exceeds_score, objective, max_score)
    # The last round's improvement of each candidate that is still being refined.
    improvements = dict.fromkeys(range(len(optima)), 0.0)
    for _ in range(options.max_rounds):
        pending_optima = [optima[index] for index in improvements]
        refined = context.continue_runs(objective, pending_optima, options.limits, should_terminate)
        for index, optimum in zip(list(improvements), refined, strict=True):
            improvements[index] = optimum.value - optima[index].value
            optima[index] = optimum
            if optimum.converged or abs(improvements[index]) < options.min_round_improvement:
                del improvements[index]
    # On many rows, a slow approach to a finite supremum improves as much as a divergence, so the
    # density must also be degenerate.
    return [
        Candidate(
            optimum,
            candidate.submodel,
            is_unbounded=improvements.get(index, 0) > options.diverging_round_improvement
            and objective.degeneracy.is_density_degenerate(optimum.x),
        )
        for index, (candidate, optimum) in enumerate(zip(candidates, optima, strict=True))
    ]


def classify_divergence(
    objective: Objective, candidate: Candidate, context: SearchContext
) -> Candidate:
    """Continue a degenerate `candidate` to sharper baselines, and set its `is_unbounded`.

    A point mass improves the likelihood equally in every stage. The improvements from a
    discontinuity decay, although on many rows they start large.
    """
    options, optimum = context.options.refinement, candidate.optimum
    if optimum.value == -math.inf:
        return candidate
    improvement = previous_improvement = 0.0
    for score_limit in options.stage_score_limits:
        is_decaying = (
            options.max_bounded_improvement
            < improvement
            < previous_improvement / options.min_improvement_decay
        )
        if score_limit > options.max_unconditional_stage_score and not is_decaying:
            break
        previous_optimum = optimum
        should_terminate = functools.partial(_exceeds_score, objective, score_limit)
        (optimum,) = context.continue_runs(
            objective, [optimum], options.stage_limits, should_terminate
        )
        if optimum.converged:
            return Candidate(optimum, candidate.submodel)
        if objective.degeneracy.compute_score(previous_optimum.last_iterate.x) <= score_limit:
            previous_improvement = improvement
            improvement = optimum.value - previous_optimum.value
    is_unbounded = improvement > options.max_bounded_improvement
    return Candidate(optimum, candidate.submodel, is_unbounded)


def _exceeds_score(objective: Objective, score_limit: float, progress: Progress) -> BoolArray:
    return objective.degeneracy.compute_scores(progress.points) > score_limit


def _refine_best_candidates(
    objective: Objective, candidates: Sequence[Candidate], context: SearchContext
) -> list[Candidate]:
    """Refine the best of the ranked `candidates`, and the lower maxima if those become degenerate.

    Return the first nonempty set of: the non-degenerate and bounded, the non-degenerate, the
    bounded, and all refined candidates.
    """
    options, exploration = context.options.refinement, context.options.exploration
    refined: list[Candidate] = []
    non_degenerate: list[Candidate] = []

    def refine_shortlist(shortlist: Sequence[Candidate]) -> list[Candidate]:
        """Refine `shortlist`, and return all bounded and non-degenerate candidates so far."""
        released = [candidate.to_full_model(objective) for candidate in shortlist]
        for candidate in refine_candidates(objective, released, context, max_score=0):
            refined.append(candidate)
            if objective.degeneracy.compute_score(candidate.optimum.x) < 0:
                non_degenerate.append(candidate)
        return [candidate for candidate in non_degenerate if not candidate.is_unbounded]

    regular = refine_shortlist(_select_shortlist(candidates, options))
    min_value = max((candidate.value for candidate in regular), default=-math.inf)
    # Unconverged runs are approaching the same degenerate point, and there may be hundreds.
    fallbacks = candidates[:1]
    for candidate in candidates:
        gap = min(fallbacks[-1].value - candidate.value, candidate.value - min_value)
        if candidate.optimum.converged and gap > exploration.duplicate_gap:
            fallbacks = [*fallbacks, candidate]
    regular = refine_shortlist(fallbacks[1 : 1 + options.max_fallbacks])
    bounded = [candidate for candidate in refined if not candidate.is_unbounded]
    return regular or non_degenerate or bounded or refined


def _select_shortlist(
    candidates: Sequence[Candidate], options: RefinementOptions
) -> list[Candidate]:
    """Return the distinct ones of the ranked `candidates` that refinement could make the best."""
    shortlist: list[Candidate] = []
    for candidate in candidates:
        optimum, boundary_indices = candidate.optimum, candidate.submodel.boundary_indices
        max_gap = options.unconverged_shortlist_gap
        if optimum.converged:
            max_gap = options.converged_shortlist_gap
        if (
            optimum.value >= candidates[0].value - max_gap
            and (len(shortlist) < options.max_shortlist_length or boundary_indices)
            and not any(
                np.linalg.norm(optimum.x - other.optimum.x) < options.duplicate_distance
                and boundary_indices == other.submodel.boundary_indices
                for other in shortlist
            )
        ):
            shortlist.append(candidate)
    return shortlist
