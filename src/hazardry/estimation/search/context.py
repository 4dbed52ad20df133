"""The options and the running totals that all steps of one search share."""

from collections.abc import Sequence
from dataclasses import dataclass

from hazardry.arrays import FloatArray
from hazardry.estimation.search.options import RunLimits, SearchOptions
from hazardry.optimize.evaluation import BatchFunction
from hazardry.optimize.trust_region import OptimizeResult, TerminationTest, maximize_trust_region


@dataclass(frozen=True)
class SearchSummary:
    """The effort that a search spent, and the gradient at its result."""

    # The number of runs from a new starting point, over all submodels and subsamples.
    start_count: int
    # The number of trust-region iterations of all runs.
    iteration_count: int
    # The length of the log-likelihood's gradient at the last evaluated point, in coordinates where
    # a unit step moves a typical row's predictors by about 1. Parameters at 0 are excluded.
    gradient_norm: float


@dataclass
class SearchContext:
    """Calls the optimizer for one search, and counts its starts and iterations."""

    options: SearchOptions
    start_count: int = 0
    iteration_count: int = 0

    def run_starts(
        self,
        objective: BatchFunction,
        starts: Sequence[FloatArray],
        limits: RunLimits,
        bases: Sequence[FloatArray] | None = None,
        should_terminate: TerminationTest | None = None,
    ) -> list[OptimizeResult]:
        """Return the results of `maximize_trust_region` under `limits`."""
        optima = maximize_trust_region(
            objective, starts, bases, should_terminate=should_terminate, **vars(limits)
        )
        self.start_count += len(optima)
        self.iteration_count += sum(optimum.iteration_count for optimum in optima)
        return optima

    def continue_runs(
        self,
        objective: BatchFunction,
        optima: Sequence[OptimizeResult],
        limits: RunLimits,
        should_terminate: TerminationTest | None = None,
    ) -> list[OptimizeResult]:
        """Resume each of `optima` in its subspace, which does not count as a start."""
        points, bases = [optimum.x for optimum in optima], [optimum.basis for optimum in optima]
        self.start_count -= len(optima)
        return self.run_starts(objective, points, limits, bases, should_terminate)
