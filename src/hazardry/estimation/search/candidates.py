"""The results that the steps of the search pass to each other."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from hazardry.arrays import FloatArray
from hazardry.estimation.objective import Objective
from hazardry.estimation.search.submodels import Submodel, build_boundary_basis
from hazardry.model.parameters import LOG_OFF_BOUNDARY
from hazardry.optimize.trust_region import OptimizeResult


@dataclass(frozen=True, eq=False)
class Candidate:
    """The end point of an optimizer run, and the submodel that the run was restricted to."""

    optimum: OptimizeResult
    submodel: Submodel
    is_unbounded: bool = False
    # Set only on the search's final result: the best few optima of the full model.
    competing_optima: Sequence[OptimizeResult] = ()

    @property
    def value(self) -> float:
        """The objective's value at the optimum."""
        return self.optimum.value

    def to_full_model(self, objective: Objective) -> Candidate:
        """Return this candidate with every constraint released, except parameters fixed at 0."""
        basis = build_boundary_basis(objective, self.submodel.boundary_indices)
        return dataclasses.replace(self, optimum=dataclasses.replace(self.optimum, basis=basis))

    def move_off_boundary(self, objective: Objective, submodel: Submodel) -> FloatArray:
        """Return the optimum's point, moved off each boundary that `submodel` does not impose.

        The gradient of a log parameter vanishes at its boundary of 0, so no run could leave it.
        """
        layout, preconditioner = objective.layout, objective.preconditioner
        coefficients = preconditioner.to_coefficients(self.optimum.x)
        for index in set(self.submodel.boundary_indices) - set(submodel.boundary_indices):
            coefficients[layout.get_parameter_indices(index)] = LOG_OFF_BOUNDARY
        return preconditioner.to_coordinates(coefficients)


@dataclass(frozen=True)
class SubmodelResult:
    """The outcome of searching one `submodel`."""

    submodel: Submodel
    # The candidates for its global maximum, best first. They may lie in smaller submodels.
    ranked_candidates: Sequence[Candidate]
    # The distinct non-degenerate optima of its runs, best first.
    local_maxima: Sequence[OptimizeResult] = ()
    # The first few of those, as far as they are close to the best candidate.
    competing_optima: Sequence[OptimizeResult] = ()

    @property
    def best_candidate(self) -> Candidate:
        """The first of the `ranked_candidates`."""
        return self.ranked_candidates[0]

    @property
    def best_value(self) -> float:
        """The objective's value at `best_candidate`."""
        return self.best_candidate.value


@dataclass(frozen=True)
class SampleResult:
    """The outcome of searching a model on one sample of the rows."""

    full: SubmodelResult
    nested: Sequence[SubmodelResult]
    # For a sign-ambiguous structure, the maximum of the AFT model in the same coordinates.
    aft_candidate: Candidate | None
