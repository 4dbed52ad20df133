"""Runs the optimizer from batches of starts, prunes the runs and ranks their optima."""

import collections
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from hazardry.arrays import BoolArray, FloatArray
from hazardry.estimation.objective import Objective
from hazardry.estimation.search.candidates import Candidate, SubmodelResult
from hazardry.estimation.search.context import SearchContext
from hazardry.estimation.search.refinement import classify_divergence
from hazardry.estimation.search.submodels import Submodel
from hazardry.optimize.trust_region import OptimizeResult, Progress


class Starts(NamedTuple):
    """The starts of one submodel: `points`, and the best candidate of each nested result."""

    points: Sequence[FloatArray]
    nested_results: Sequence[SubmodelResult] = ()


class _Run(NamedTuple):
    """The end of an exploratory run."""

    optimum: OptimizeResult
    is_degenerate: bool
    # The nested result from whose best candidate it started, if any.
    origin: SubmodelResult | None


@dataclass
class _SubmodelState:
    """The runs of one submodel so far."""

    runs: list[_Run] = field(default_factory=list)
    # The highest non-degenerate value that any of them has visited.
    incumbent_value: float = -math.inf


class Explorer:
    """Accumulates exploratory runs on one `objective`, and keeps the `results` by submodel."""

    def __init__(self, objective: Objective, context: SearchContext) -> None:
        self.objective = objective
        self.context = context
        self.results: dict[Submodel, SubmodelResult] = {}
        self._options = context.options.exploration
        layout = objective.layout
        # The time of one run's iteration, in evaluations of a closed-form kernel on one row.
        self.iteration_cost = objective.likelihood.term_count * (
            layout.model.relative_cost + layout.size**2 / self._options.hessian_divisor
        )
        self._states = collections.defaultdict[Submodel, _SubmodelState](_SubmodelState)

    def run_batch(self, starts: Mapping[Submodel, Starts]) -> list[OptimizeResult]:
        """Run all `starts` together, and update the result of each of their submodels.

        Return the optimum from each of their `points`, in order.
        """
        submodels, points, origins = [], [], list[SubmodelResult | None]()
        for submodel, (other_points, nested_results) in starts.items():
            nested_points = [
                result.best_candidate.move_off_boundary(self.objective, submodel)
                for result in nested_results
            ]
            submodels += [submodel] * (len(nested_points) + len(other_points))
            points += [submodel.project(point) for point in (*nested_points, *other_points)]
            origins += [*nested_results, *[None] * len(other_points)]
        if not points:
            return []
        optima = self._run_with_pruning(submodels, points)
        is_degenerate = self._flag_degenerate(optima)
        runs = map(_Run, optima, is_degenerate, origins, strict=True)
        for submodel, run in zip(submodels, runs, strict=True):
            self._states[submodel].runs.append(run)
        for submodel in dict.fromkeys(submodels):
            self.results[submodel] = self._rank_runs(submodel)
        return [optimum for optimum, origin in zip(optima, origins, strict=True) if not origin]

    def _flag_degenerate(self, optima: Sequence[OptimizeResult]) -> list[bool]:
        """Flag the `optima` whose density is degenerate or whose likelihood is undefined."""
        scores = self.objective.degeneracy.compute_scores(np.array([each.x for each in optima]))
        return [
            not (optimum.value > -math.inf and score < 0)
            for optimum, score in zip(optima, scores, strict=True)
        ]

    def _run_with_pruning(
        self, submodels: Sequence[Submodel], points: Sequence[FloatArray]
    ) -> list[OptimizeResult]:
        """Return the optimum from each of `points` in its submodel.

        A run stops once it is degenerate, or cannot come close to its submodel's incumbent. If
        iterations are expensive, only the leading runs continue past `racing_start`.
        """
        options = self._options
        label_by_submodel = {each: label for label, each in enumerate(dict.fromkeys(submodels))}
        labels = np.array([label_by_submodel[submodel] for submodel in submodels])
        incumbents = np.array([self._states[each].incumbent_value for each in label_by_submodel])

        evaluation_counts = itertools.count()
        max_racing_runs = math.ceil(options.racing_budget / self.iteration_cost)

        def should_terminate(progress: Progress) -> BoolArray:
            run_labels, values = labels[progress.run_indices], progress.values
            scores = self.objective.degeneracy.compute_scores(progress.points)
            regular_values = np.where(scores < options.max_incumbent_score, values, -np.inf)
            np.maximum.at(incumbents, run_labels, regular_values)
            gaps = incumbents[run_labels] - values
            is_pruned = gaps - progress.improvement_bounds > options.competing_gap
            if next(evaluation_counts) >= options.racing_start and len(gaps) > max_racing_runs:
                is_pruned |= gaps > max(np.sort(gaps)[max_racing_runs - 1], 0)
            return np.asarray(is_pruned | (scores > options.max_score))

        bases = [submodel.basis for submodel in submodels]
        optima = self.context.run_starts(
            self.objective, points, options.limits, bases, should_terminate
        )
        for submodel, value in zip(label_by_submodel, incumbents, strict=True):
            self._states[submodel].incumbent_value = value
        return optima

    def _compute_lower_bound(self, nested: SubmodelResult) -> float:
        """Return the value that a maximum must reach in a model that contains `nested`.

        A run that was stopped just short of a degenerate density has not found a maximum.
        """
        best_optimum = nested.best_candidate.optimum
        if not best_optimum.converged:
            score = self.objective.degeneracy.compute_score(best_optimum.x)
            if self._options.max_incumbent_score < score < 0:
                values = (optimum.value for optimum in nested.local_maxima if optimum.converged)
                return max(values, default=-math.inf)
        return best_optimum.value

    def _rank_runs(self, submodel: Submodel) -> SubmodelResult:
        """Rank the non-degenerate optima that are not below the maximum of a nested submodel.

        If there are none, the highest degenerate one is classified and becomes the only candidate.
        """
        options, runs = self._options, self._states[submodel].runs
        nested_runs = [
            (run.origin, run.optimum)
            for run in runs
            if run.origin and not run.origin.best_candidate.is_unbounded
        ]
        lower_bounds = (self._compute_lower_bound(nested) for nested, _ in nested_runs)
        threshold = max(lower_bounds, default=-math.inf)
        threshold -= options.duplicate_gap
        # A nested maximum is also a maximum here if the run that started from it did not improve.
        nested_maxima = [
            nested.best_candidate
            for nested, optimum in nested_runs
            if nested.best_value >= threshold
            and optimum.value < nested.best_value + options.duplicate_gap
        ]
        nested_flags = nested_maxima and self._flag_degenerate([c.optimum for c in nested_maxima])
        flagged_candidates = list(zip(nested_maxima, nested_flags, strict=True))
        flagged_candidates += [
            (Candidate(run.optimum, submodel), run.is_degenerate)
            for run in runs
            if run.optimum.value >= threshold
        ]
        flagged_candidates.sort(key=lambda pair: -pair[0].value)
        candidates = [each for each, is_degenerate in flagged_candidates if not is_degenerate]
        if not candidates:
            # A new run near a discontinuity may exceed the other runs, but not the candidate that
            # an earlier batch already continued there.
            previous_result = self.results.get(submodel)
            classified = [
                *(previous_result.ranked_candidates if previous_result else []),
                classify_divergence(self.objective, flagged_candidates[0][0], self.context),
            ]
            candidates = [max(classified, key=lambda candidate: candidate.value)]

        local_maxima: list[OptimizeResult] = []
        optima = (run.optimum for run in runs if not run.is_degenerate)
        for optimum in sorted(optima, key=lambda optimum: -optimum.value):
            if not local_maxima or optimum.value < local_maxima[-1].value - options.duplicate_gap:
                local_maxima.append(optimum)
        competing_optima = [
            optimum
            for optimum in local_maxima[: options.max_competing_optima]
            if optimum.value > candidates[0].value - options.competing_gap
        ]
        return SubmodelResult(submodel, candidates, local_maxima, competing_optima)
