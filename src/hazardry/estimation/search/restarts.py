"""Step 3: random starts on the full model, until an unseen optimum has become unlikely."""

import dataclasses
import math

import numpy as np

from hazardry.estimation.search.candidates import SubmodelResult
from hazardry.estimation.search.exploration import Explorer, Starts
from hazardry.estimation.search.starts import StartRequest
from hazardry.estimation.search.submodels import SIGN_AMBIGUOUS_STRUCTURES


def count_required_starts(optimum_count: int, tolerance: float) -> int:
    """Return the least `n` with `w (w + 1) / (n (n - 1)) <= tolerance`, for `w = optimum_count`.

    That ratio is the expected fraction of starts that lead to an optimum which `n` runs have not
    found (Boender and Rinnooy Kan, 1987).
    """
    return math.ceil(0.5 + math.sqrt(0.25 + optimum_count * (optimum_count + 1) / tolerance))


def run_restarts(explorer: Explorer, request: StartRequest, first_starts: Starts) -> SubmodelResult:
    """Run batches of random starts until the stopping rule holds or the budget is spent.

    `first_starts` join the first batch, since an iteration costs little more with further runs.
    """
    objective, context, submodel = request.objective, request.context, request.submodel
    layout, options = objective.layout, context.options.restarts
    # The event times are those of all rows, of which `objective` may have only a subsample.
    subject_count = objective.likelihood.term_count * objective.scales.mean_count
    event_count = max(min(objective.scales.times.counts.sum(), subject_count), 1)
    tolerance = options.tolerance_per_event * event_count / layout.size
    iteration_budget = options.evaluation_budget / explorer.iteration_cost
    initial_iteration_count = context.iteration_count
    may_have_distant_maximum = (
        submodel.structure.name in SIGN_AMBIGUOUS_STRUCTURES
        or objective.starts.is_reference_outside_data
        or request.has_many_initial_values
    )
    min_count = options.min_distant_starts if may_have_distant_maximum else options.min_starts

    def count_missing_starts(optimum_count: int, unseen_count: int = 0) -> int:
        required_count = count_required_starts(optimum_count + unseen_count, tolerance)
        required_count = max(required_count, min_count)
        remaining_iterations = iteration_budget * min(optimum_count, options.max_budgeted_optima)
        remaining_iterations -= context.iteration_count - initial_iteration_count
        budgeted_count = int(remaining_iterations / options.iterations_per_start)
        return min(min(required_count, options.max_starts) - start_count, budgeted_count)

    # The seed is fixed, so that results are reproducible.
    rng, start_count, optimum_count = np.random.default_rng(0), 0, 1
    points, nested_results = first_starts
    while not start_count or count_missing_starts(optimum_count) > 0:
        # A batch allows for one new optimum, since further runs cost less than a further batch.
        count = max(count_missing_starts(optimum_count, 1), options.min_starts)
        points = [*points, *request.sample_random_starts(count, rng)]
        explorer.run_batch({submodel: Starts(points, nested_results)})
        request = dataclasses.replace(request, result=explorer.results[submodel])
        optimum_count = _count_optima(explorer.results[submodel])
        points, nested_results, start_count = [], [], start_count + count
    explorer.run_batch({submodel: Starts(request.generate_starts(["single_column"]))})
    return explorer.results[submodel]


def _count_optima(result: SubmodelResult) -> int:
    """Return the number of distinct optima. All the runs that end on a ridge count as one more."""
    converged_count = sum(optimum.converged for optimum in result.local_maxima)
    return max(converged_count, 1) + (not result.best_candidate.optimum.converged)
