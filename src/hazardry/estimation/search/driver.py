"""The search for the maximum of a likelihood whose rows are independent, in five steps.

1. A model that is known to be unimodal gets one run.
2. Any other is searched by continuation from its smallest submodel (`continuation.py`).
3. Its full model gets random starts until a stopping rule holds (`restarts.py`).
4. On many rows, steps 2 and 3 use a subsample, whose optima are carried on (`promotion.py`).
5. The best candidates are refined and classified (`refinement.py`).
"""

from hazardry.arrays import BoolArray
from hazardry.estimation.problem import EstimationProblem
from hazardry.estimation.search.candidates import Candidate, SampleResult, SubmodelResult
from hazardry.estimation.search.context import SearchContext
from hazardry.estimation.search.promotion import promote_optima
from hazardry.estimation.search.refinement import (
    classify_divergence,
    is_diverging,
    refine_and_classify,
    refine_candidates,
)
from hazardry.estimation.search.submodels import build_full_model
from hazardry.estimation.search.warm_start import WarmStartCache
from hazardry.optimize.trust_region import Progress


def maximize_unimodal(problem: EstimationProblem, context: SearchContext) -> Candidate | None:
    """Return the result of a single run, for a model known to have at most one maximum.

    Return None if the model may have several, or if the run neither converges nor proves the
    likelihood unbounded, as when the supremum is on a boundary.
    """
    objective, subsample, options = problem.objective, problem.subsample, context.options
    if objective.penalties or not objective.layout.is_unimodal:
        return None
    start = objective.starts.initial_points[0]
    if subsample:
        start = context.run_starts(subsample, [start], options.unimodal_subsample_limits)[0].x
    # Fewer events than coefficients can all be fitted exactly. Without delayed entry the
    # log-likelihood is concave, so a degenerate density then proves that no maximum exists.
    is_degeneracy_conclusive = objective.scales.times.counts.sum() < len(start) and not (
        subsample or objective.likelihood.independent.has_delayed_entry
    )

    def is_degenerate(progress: Progress) -> BoolArray:
        return objective.degeneracy.compute_scores(progress.points) > 0

    should_terminate = is_degenerate if is_degeneracy_conclusive else None
    (optimum,) = context.run_starts(
        objective, [start], options.unimodal_limits, should_terminate=should_terminate
    )
    candidate = Candidate(optimum, build_full_model(objective.layout))
    if is_degeneracy_conclusive and is_diverging(objective, candidate):
        candidate = classify_divergence(objective, candidate, context)
        if candidate.optimum.converged:
            (candidate,) = refine_candidates(objective, [candidate], context)
    return candidate if candidate.optimum.converged or candidate.is_unbounded else None


def finish_search(
    problem: EstimationProblem,
    result: SampleResult,
    context: SearchContext,
    cache: WarmStartCache | None = None,
) -> Candidate:
    """Return the maximum on all rows, given the `result` of `search_sample` on the first sample."""
    objective, subsample = problem.objective, problem.subsample
    if not subsample:
        return refine_and_classify(objective, result.full, context)
    if problem.build_intermediate_blocks:
        # A flexible model overfits a small subsample, which is expensive to correct on all rows.
        intermediate_subsample = subsample.with_blocks(problem.build_intermediate_blocks())
        result = promote_optima(intermediate_subsample, result, context)
    result = promote_optima(objective, result, context, cache)
    candidate = refine_and_classify(objective, result.full, context)
    if cache:
        cache.store_result(objective, SubmodelResult(result.full.submodel, [candidate]))
    return candidate
