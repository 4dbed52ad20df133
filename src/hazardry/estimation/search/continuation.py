"""Step 2: searches the submodels from the smallest, starting each from its children's optima."""

import dataclasses
from collections.abc import Hashable, Mapping, Sequence

from hazardry.estimation.objective import Objective
from hazardry.estimation.search.candidates import SampleResult, SubmodelResult
from hazardry.estimation.search.context import SearchContext
from hazardry.estimation.search.exploration import Explorer, Starts
from hazardry.estimation.search.restarts import run_restarts
from hazardry.estimation.search.starts import StartRequest
from hazardry.estimation.search.submodels import (
    SIGN_AMBIGUOUS_STRUCTURES,
    Submodel,
    enumerate_submodels,
)
from hazardry.estimation.search.warm_start import WarmStartCache
from hazardry.model.structures import STRUCTURES

_CONTINUATION_GENERATORS = ("initial_values", "second_best", "negated_effects", "aft_baseline")

# The results by `Submodel.key`.
type _Results = Mapping[Hashable, SubmodelResult]


def search_sample(
    objective: Objective, context: SearchContext, cache: WarmStartCache | None = None
) -> SampleResult:
    """Search the submodels of `objective` by continuation, and then its full model with restarts.

    `cache` shares results with other models of the same rows. The full model is searched even if
    it is cached, so that the cache cannot lower its maximum.
    """
    aft_results: _Results = {}
    if aft_objective := build_aft_objective(objective):
        aft_submodels = enumerate_submodels(aft_objective)
        aft_results = _search_in_order(Explorer(aft_objective, context), aft_submodels, {}, cache)
    explorer = Explorer(objective, context)
    *submodels, full_model = enumerate_submodels(objective)
    results = _search_in_order(explorer, submodels, aft_results, cache)
    request = _build_request(explorer, full_model, results, aft_results)
    full_result = run_restarts(explorer, request, _generate_starts(request))
    if cache:
        cache.store_result(objective, full_result)
    return SampleResult(full_result, list(results.values()), request.aft_candidate)


def build_aft_objective(objective: Objective) -> Objective | None:
    """Return the AFT model in the coordinates of a sign-ambiguous model, or None for others."""
    layout = objective.layout
    if layout.structure.name not in SIGN_AMBIGUOUS_STRUCTURES or "time" not in layout.blocks:
        return None
    aft_layout = dataclasses.replace(
        layout.with_structure(STRUCTURES["aft"]),
        uncentered_blocks=frozenset(layout.blocks) - layout.centered_blocks,
    )
    return dataclasses.replace(objective, layout=aft_layout)


def _search_in_order(
    explorer: Explorer,
    submodels: Sequence[Submodel],
    aft_results: _Results,
    cache: WarmStartCache | None,
) -> _Results:
    """Search the uncached `submodels`, in batches of those whose dependencies have results."""
    results = dict(cache.load_results(explorer, submodels)) if cache else {}

    while pending := {each.key: each for each in submodels if each.key not in results}:
        batch = {
            submodel: _generate_starts(_build_request(explorer, submodel, results, aft_results))
            for submodel in pending.values()
            if _get_aft_key(submodel) not in pending
            and not any(child.key in pending for child in submodel.children)
        }
        explorer.run_batch(batch)
        for submodel in batch:
            results[submodel.key] = explorer.results[submodel]
            if cache:
                cache.store_result(explorer.objective, results[submodel.key])
    return results


def _get_aft_key(submodel: Submodel) -> Hashable:
    """Return the key of the AFT counterpart of a sign-ambiguous `submodel`, or None for others."""
    is_ambiguous = submodel.structure.name in SIGN_AMBIGUOUS_STRUCTURES
    return ("aft", *submodel.key[1:]) if is_ambiguous else None


def _build_request(
    explorer: Explorer, submodel: Submodel, results: _Results, aft_results: _Results
) -> StartRequest:
    aft_result = {**results, **aft_results}.get(_get_aft_key(submodel))
    return StartRequest(
        explorer.objective,
        explorer.context,
        submodel,
        [results[child.key] for child in submodel.children],
        aft_result.best_candidate if aft_result else None,
    )


def _generate_starts(request: StartRequest) -> Starts:
    return Starts(request.generate_starts(_CONTINUATION_GENERATORS), request.nested_results)
