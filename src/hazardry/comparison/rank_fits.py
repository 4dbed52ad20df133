"""Fits the models of a comparison by maximum likelihood, and ranks them."""

import collections
import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from hazardry.comparison.candidate_data import CandidateData
from hazardry.comparison.criteria import compute_model_criteria
from hazardry.comparison.grid import KEY_COLUMNS, ModelKey, explain_too_few_events
from hazardry.comparison.ranking_table import (
    RankingEntry,
    build_ranking_table,
    describe_irregular_best,
)
from hazardry.comparison.variants import build_variants
from hazardry.data.compared_factor import find_compared_factor
from hazardry.data.model_data import ModelData
from hazardry.errors import DataError, FitError, format_anonymously
from hazardry.estimation.fitting import EstimationResult, estimate_model, may_depend_on_reference
from hazardry.estimation.search.warm_start import WarmStartCache
from hazardry.estimation.spec import ModelSpec
from hazardry.numerics.failures import convert_numerical_errors
from hazardry.runtime.processes import map_in_processes
from hazardry.runtime.progress import create_progress_bar
from hazardry.runtime.threads import get_thread_count, map_in_threads
from hazardry.summaries.annotated_model import AnnotatedModel


@dataclass(frozen=True, eq=False)
class RankedFits:
    """The ranking table, the models that could be fitted in the table's order, and the notes."""

    table: pd.DataFrame
    fits: Mapping[ModelKey, AnnotatedModel]
    notes: tuple[str, ...]


def rank_fits(
    grid: Mapping[ModelKey, ModelSpec],
    candidate_data: CandidateData,
    criterion: str,
    *,
    by: str | None,
    is_default_grid: bool,
    is_customized: bool,
    annotate: Callable[[EstimationResult], AnnotatedModel],
    progress: bool | None,
    client: object,
) -> RankedFits:
    """Fit the models in `grid`, and rank them by `criterion`.

    Args:
        by: The compared factor, or None for the default.
        is_default_grid: Whether to add variants and to skip the models with too few events.
        is_customized: Whether the call has `terms` or `fixed`, which rules out variants and warm
            starts.
        annotate: Adds the coefficients and notes to a fit, in the worker that fitted it.
    """
    data = candidate_data.shared
    # Only the default grid has variants, but an explicit `by` is always validated.
    factor = find_compared_factor(data, by) if is_default_grid or by is not None else None
    entries: dict[ModelKey, RankingEntry] = {}
    if is_default_grid:
        if factor and not is_customized:
            grid = {**grid, **build_variants(grid, data, factor)}
        for key, spec in grid.items():
            if reason := explain_too_few_events(spec, candidate_data.build_model_data(spec)):
                entries[key] = RankingEntry(key, None, reason, is_skipped=True)
    eligible_specs = {key: spec for key, spec in grid.items() if key not in entries}
    fitter = _GridFitter(eligible_specs, candidate_data, annotate, not is_customized)
    entries |= fitter.fit_grid(progress, client)
    table = build_ranking_table([entries[key] for key in grid], criterion)
    ranked_keys = list(table.filter(KEY_COLUMNS).itertuples(index=False, name=None))
    fits = {key: fit for key in ranked_keys if (fit := entries[key].fit)}
    notes = list(data.notes)
    if table.aic_at_mean.notna().any():
        notes.append(
            "A model with an aic_at_mean depends on the reference profile, and has that AIC at the "
            'covariates\' means. With reference="mean", the ranking does not depend on the coding.'
        )
    if best_fit := fits.get(ranked_keys[0]):
        notes += describe_irregular_best(best_fit.model.estimate, table)
    if data.is_robust:
        notes.append("With clusters or sampling weights, information criteria are only a guide.")
    return RankedFits(table, fits, tuple(notes))


class _FamilyTask(NamedTuple):
    """Models that one worker fits in sequence, so that each can start from the earlier optima."""

    keys: list[ModelKey]
    # Whether to refit them with the covariates' means as the reference profile, for the AIC only.
    is_at_mean: bool


@dataclass(frozen=True, eq=False)
class _GridFitter:
    """Fits a grid in parallel. It is pickled once for the workers of a Dask cluster."""

    grid: Mapping[ModelKey, ModelSpec]
    candidate_data: CandidateData
    annotate: Callable[[EstimationResult], AnnotatedModel]
    # Warm starts require that every block has the formula's terms and that nothing is fixed.
    uses_warm_starts: bool

    def fit_grid(self, progress: bool | None, client: object) -> dict[ModelKey, RankingEntry]:
        """Fit each model, and again at the mean profile if its reference is another profile."""
        refitted_specs = {
            key: spec for key, spec in self.grid.items() if spec.reference not in (None, "mean")
        }
        tasks = [_FamilyTask(keys, False) for keys in _group_by_family(self.grid)]
        tasks += [_FamilyTask(keys, True) for keys in _group_by_family(refitted_specs)]
        fit_count = len(self.grid) + len(refitted_specs)
        with create_progress_bar(fit_count, "Fitting", progress) as progress_bar:
            if client is None:
                fit_family = functools.partial(self._fit_family, on_fit=progress_bar.update)
                results = map_in_threads(fit_family, tasks, get_thread_count())
                completed_tasks = list(zip(tasks, results, strict=True))
            else:
                completed_tasks = []
                for task, family in map_in_processes(self._fit_family, tasks, client=client):
                    completed_tasks.append((task, family))
                    progress_bar.update(len(task.keys))
        entries: list[RankingEntry] = []
        aics_at_mean: dict[ModelKey, float] = {}
        for task, family in completed_tasks:
            if task.is_at_mean:
                aics_at_mean |= {entry.key: entry.aic_at_mean for entry in family}
            else:
                entries += family
        return {
            entry.key: self._complete_entry(entry, aics_at_mean.get(entry.key, math.nan))
            for entry in entries
        }

    def _fit_family(
        self, task: _FamilyTask, on_fit: Callable[[], object] | None = None
    ) -> list[RankingEntry]:
        """Return an entry for each model of `task`, and call `on_fit` after each."""
        is_variant = bool(self.grid[task.keys[0]].block_columns)
        warm_starts = WarmStartCache() if self.uses_warm_starts and not is_variant else None
        entries = []
        for key in task.keys:
            try:
                if task.is_at_mean:
                    aic = self._compute_aic_at_mean(self.grid[key], warm_starts)
                    entries.append(RankingEntry(key, None, aic_at_mean=aic))
                else:
                    entries.append(RankingEntry(key, self._fit_model(self.grid[key], warm_starts)))
            except (DataError, FitError) as error:
                entries.append(RankingEntry(key, None, format_anonymously(error)))
            if on_fit:
                on_fit()
        return entries

    def _fit_model(self, spec: ModelSpec, warm_starts: WarmStartCache | None) -> AnnotatedModel:
        """Return the fit without its rows, so that a worker does not send them back."""
        data = self.candidate_data.build_model_data(spec)
        with convert_numerical_errors():
            fit = self.annotate(estimate_model(spec, data, warm_starts))
        return _with_training_data(fit, None)

    def _compute_aic_at_mean(self, spec: ModelSpec, warm_starts: WarmStartCache | None) -> float:
        """Return the AIC with reference="mean", or NaN if the reference profile has no effect."""
        spec = dataclasses.replace(spec, reference="mean")
        data = self.candidate_data.build_model_data(spec)
        if not may_depend_on_reference(spec, data):
            return math.nan
        with convert_numerical_errors():
            estimation = estimate_model(spec, data, warm_starts)
        if not estimation.depends_on_reference or estimation.model.estimate.status == "unbounded":
            return math.nan
        return compute_model_criteria(estimation.model)["aic"]

    def _complete_entry(self, entry: RankingEntry, aic_at_mean: float) -> RankingEntry:
        """Return a worker's `entry` with `aic_at_mean`, and with the rows attached to its fit."""
        fit = entry.fit
        if fit:
            data = self.candidate_data.build_model_data(self.grid[entry.key])
            fit = _with_training_data(fit, data)
        return dataclasses.replace(entry, fit=fit, aic_at_mean=aic_at_mean)


def _group_by_family(grid: Mapping[ModelKey, ModelSpec]) -> list[list[ModelKey]]:
    """Group the models that can start from each other's optima.

    Each family is sorted from its smallest model, and the most expensive family comes first.
    """
    family_labels = {
        baseline_name: key[0]
        for key, spec in grid.items()
        for baseline_name in spec.model.baseline.families
        if not spec.model.cure
    }

    def get_size(key: ModelKey) -> tuple[int, int]:
        return len(grid[key].model.parameters), len(grid[key].model.structure.blocks)

    families = collections.defaultdict(list)
    for key in sorted(grid, key=get_size):
        family = key if grid[key].block_columns else (family_labels.get(key[0], key[0]), *key[2:])
        families[family].append(key)
    return sorted(
        families.values(), key=lambda keys: -sum(grid[key].model.relative_cost for key in keys)
    )


def _with_training_data(fit: AnnotatedModel, data: ModelData | None) -> AnnotatedModel:
    """Return `fit` with `data` as its rows, or without rows if `data` is None."""
    design = data.design if data else fit.model.design
    training = dataclasses.replace(fit.model.training, data=data, design=design)
    return dataclasses.replace(fit, model=dataclasses.replace(fit.model, training=training))
