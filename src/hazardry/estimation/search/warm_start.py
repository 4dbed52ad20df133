"""A cache that passes the optima of one search to larger models of the same rows.

Models store their coefficients in different forms, so an optimum is converted through its baseline
at the reference profile and each column's contribution to the predictors (u1, u2, u3). The
objective is evaluated again after the conversion, and a result whose value changed is discarded.
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from hazardry.arrays import FloatArray
from hazardry.estimation.objective import Objective
from hazardry.estimation.search.candidates import Candidate, SubmodelResult
from hazardry.estimation.search.exploration import Explorer
from hazardry.estimation.search.submodels import Submodel
from hazardry.model.conversion import convert_coefficients
from hazardry.model.layout import ParameterLayout
from hazardry.optimize.evaluation import Iterate
from hazardry.optimize.trust_region import OptimizeResult


class _WarmStartEntry(NamedTuple):
    """A result with what defines its coordinates. The objective would keep the rows in memory."""

    layout: ParameterLayout
    preconditioner_matrix: FloatArray
    result: SubmodelResult


class _ConvertedResult(NamedTuple):
    """A cached result whose points are in the coordinates of another model."""

    submodel: Submodel
    # Where the best candidate lies: `submodel`, or a smaller one with more boundaries.
    best_submodel: Submodel
    # The best candidate's optimum and then the competing ones, as they were cached.
    source_optima: list[OptimizeResult]
    # With shape (len(source_optima), coefficient_count).
    points: FloatArray


class WarmStartCache:
    """Submodel results shared by models with the same terms in every block and no fixed values."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, _WarmStartEntry] = {}

    def store_result(self, objective: Objective, result: SubmodelResult) -> None:
        """Store the `result` of a submodel of `objective`, unless its likelihood is unbounded."""
        if result.best_candidate.is_unbounded:
            return
        layout, submodel = objective.layout, result.submodel
        is_centered = layout.centered_blocks == set(layout.blocks)
        fixes_only_boundaries = set(submodel.fixed_parameters) == set(submodel.boundary_indices)
        key = _make_cache_key(
            objective, submodel, is_reference_invariant=is_centered and fixes_only_boundaries
        )
        self._entries[key] = _WarmStartEntry(layout, objective.preconditioner.matrix, result)

    def load_results(
        self, explorer: Explorer, requested: Sequence[Submodel]
    ) -> Mapping[Hashable, SubmodelResult]:
        """Return the cached results of the `requested` submodels, by `Submodel.key`."""
        objective, duplicate_gap = (
            explorer.objective,
            explorer.context.options.exploration.duplicate_gap,
        )
        conversions = [
            _convert_entry(entry, objective, submodel)
            for submodel in requested
            if (entry := self._find_entry(objective, submodel))
        ]
        if not conversions:
            return {}
        points = np.vstack([conversion.points for conversion in conversions])
        evaluations = zip(points, *objective(points), strict=True)
        results: dict[Hashable, SubmodelResult] = {}
        for submodel, best_submodel, source_optima, _ in conversions:
            iterates = [Iterate(*next(evaluations)) for _ in source_optima]
            if all(
                abs(iterate.value - source.value) < duplicate_gap
                for iterate, source in zip(iterates, source_optima, strict=True)
            ):
                bases = [best_submodel.basis] + [submodel.basis] * (len(iterates) - 1)
                best_optimum, *competing_optima = (
                    OptimizeResult(iterate.x, iterate.value, iterate, basis, source.converged)
                    for iterate, source, basis in zip(iterates, source_optima, bases, strict=True)
                )
                candidate = Candidate(best_optimum, best_submodel)
                results[submodel.key] = SubmodelResult(
                    submodel, [candidate], competing_optima, competing_optima
                )
        return results

    def _find_entry(self, objective: Objective, submodel: Submodel) -> _WarmStartEntry | None:
        """Return the entry for this reference profile, or else one that holds for any profile."""
        for is_invariant in (False, True):
            key = _make_cache_key(objective, submodel, is_reference_invariant=is_invariant)
            if entry := self._entries.get(key):
                return entry
        return None


def _make_cache_key(
    objective: Objective, submodel: Submodel, *, is_reference_invariant: bool
) -> Hashable:
    """Return a key that identifies `submodel` and its rows across models.

    A special case that is itself a named family gets that family's key. The key includes the
    reference profile unless `is_reference_invariant`.
    """
    layout, model = objective.layout, objective.layout.model
    baseline = model.baseline
    data_key = objective.likelihood.independent.term_count, bool(objective.data.partitions)
    fixed_values = {
        model.parameters[index].name: value for index, value in submodel.fixed_parameters.items()
    }
    families = baseline.families if model.is_baseline_only else {}
    family = next((name for name, values in families.items() if values == fixed_values), None)
    distribution_key = (family, ()) if family else (baseline.name, tuple(fixed_values.items()))
    ignores_reference = is_reference_invariant or not submodel.structure.blocks
    return (
        data_key,
        distribution_key,
        baseline.constants.tobytes(),
        submodel.structure.name,
        submodel.basis.shape[1],
        None if ignores_reference else layout.reference.tobytes(),
    )


def _convert_entry(
    entry: _WarmStartEntry, objective: Objective, submodel: Submodel
) -> _ConvertedResult:
    """Return the optima of `entry` as points of `submodel` in the coordinates of `objective`."""
    best_candidate = entry.result.best_candidate
    optima = [best_candidate.optimum, *entry.result.competing_optima]
    coefficients = np.array([optimum.x for optimum in optima]) @ entry.preconditioner_matrix
    points = objective.preconditioner.to_coordinates(
        convert_coefficients(
            coefficients, entry.layout, objective.layout, submodel.fixed_parameters
        )
    )
    # The best candidate may lie in a smaller submodel, which matters if that is on a boundary.
    boundaries = set(best_candidate.submodel.boundary_indices) | set(submodel.boundary_indices)
    best_submodel = submodel
    while boundaries != set(best_submodel.boundary_indices):
        best_submodel = next(
            child
            for child in best_submodel.children
            if set(best_submodel.boundary_indices) < set(child.boundary_indices) <= boundaries
        )
    points = np.vstack([best_submodel.project(points[0]), submodel.project(points[1:])])
    return _ConvertedResult(submodel, best_submodel, optima, points)
