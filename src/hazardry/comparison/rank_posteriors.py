"""Samples the models of a comparison, and ranks them by leave-one-out cross-validation."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hazardry.bayes.predictive_criteria import (
    MAX_PARETO_K,
    PredictiveCriteria,
    compute_stacking_weights,
    sum_with_standard_error,
)
from hazardry.bayes.request import SamplingRequest
from hazardry.comparison.candidate_data import CandidateData
from hazardry.comparison.grid import KEY_COLUMNS, ModelKey
from hazardry.errors import DataError, FitError, format_anonymously, format_list
from hazardry.estimation.fitting import EstimationResult
from hazardry.estimation.spec import ModelSpec
from hazardry.runtime.processes import map_in_processes
from hazardry.runtime.progress import create_progress_bar
from hazardry.summaries.annotated_model import AnnotatedModel
from hazardry.summaries.sampled_model import SampledModel, sample_model

_CRITERION_COLUMNS = ("looic", "looic_std_error", "p_loo", "waic", "dic", "max_pareto_k")
# The most models that one note lists by name.
_MAX_LISTED_MODELS = 40


@dataclass(frozen=True, eq=False)
class PosteriorCandidate:
    """A sampled model of a comparison, with its notes and predictive criteria."""

    sampled: SampledModel
    annotated: AnnotatedModel
    predictive: PredictiveCriteria


@dataclass(frozen=True, eq=False)
class RankedPosteriors:
    """The ranking table, the models that could be sampled in the table's order, and the notes."""

    table: pd.DataFrame
    candidates: Mapping[ModelKey, PosteriorCandidate]
    notes: tuple[str, ...]
    # The column whose groups were left out together, if any.
    group_column: str | None


def rank_posteriors(
    grid: Mapping[ModelKey, ModelSpec],
    candidate_data: CandidateData,
    request: SamplingRequest,
    *,
    annotate: Callable[[SampledModel], AnnotatedModel],
    describe_pareto_k: Callable[[pd.DataFrame], str],
    progress: bool | None,
    client: object,
) -> RankedPosteriors:
    """Sample the models in `grid`, and rank them by LOOIC.

    If any model has a shared frailty, cross-validation leaves out whole groups in all of them.

    Args:
        annotate: Adds the notes to a sampled model, in the worker that sampled it.
        describe_pareto_k: Returns the note on a table of pointwise values, or "" if none is due.
    """
    group_column = candidate_data.shared.roles.get("group")
    estimations, failures = _prepare_candidates(grid, candidate_data, request)
    candidates: dict[ModelKey, PosteriorCandidate] = {}
    sample_candidate = functools.partial(
        _sample_candidate, request, estimations, annotate, group_column
    )
    with create_progress_bar(len(estimations), "Sampling", progress) as progress_bar:
        # Locally, the chains of one model run in parallel. On a cluster, the models do.
        results = (
            map_in_processes(sample_candidate, list(estimations), client=client)
            if client
            else ((key, sample_candidate(key)) for key in estimations)
        )
        for key, result in results:
            if isinstance(result, str):
                failures[key] = result
            else:
                candidates[key] = result
            progress_bar.update()
    candidates = dict(
        sorted(candidates.items(), key=lambda item: item[1].predictive.criteria["looic"])
    )
    table = _build_table(candidates, failures, describe_pareto_k)
    notes = (*candidate_data.shared.notes, *_describe_ranking(table, group_column))
    return RankedPosteriors(table, candidates, notes, group_column)


def _prepare_candidates(
    grid: Mapping[ModelKey, ModelSpec], candidate_data: CandidateData, request: SamplingRequest
) -> tuple[dict[ModelKey, EstimationResult], dict[ModelKey, str]]:
    """Return the maximum-likelihood fits that initialize sampling, and the failures' messages.

    Raises:
        DataError: A prior applies to none of the models.
    """
    estimations: dict[ModelKey, EstimationResult] = {}
    failures: dict[ModelKey, str] = {}
    valid_prior_names: list[str] = []
    for key, spec in grid.items():
        try:
            estimation, density = request.prepare_model(spec, candidate_data.build_model_data(spec))
        except (DataError, FitError) as error:
            failures[key] = format_anonymously(error)
        else:
            estimations[key] = estimation
            valid_prior_names += density.prior_assignment.valid_names
    if estimations:
        request.check_prior_names(valid_prior_names)
    return estimations, failures


def _sample_candidate(
    request: SamplingRequest,
    estimations: Mapping[ModelKey, EstimationResult],
    annotate: Callable[[SampledModel], AnnotatedModel],
    group_column: str | None,
    key: ModelKey,
) -> PosteriorCandidate | str:
    """Return the sampled model for `key`, or the error message if sampling fails."""
    estimation = estimations[key]
    try:
        sampled = sample_model(request, estimation, request.build_density(estimation.model), False)
        return PosteriorCandidate(
            sampled, annotate(sampled), sampled.compute_criteria(group_column)
        )
    except FitError as error:
        return format_anonymously(error)


def _build_table(
    candidates: Mapping[ModelKey, PosteriorCandidate],
    failures: Mapping[ModelKey, str],
    describe_pareto_k: Callable[[pd.DataFrame], str],
) -> pd.DataFrame:
    """Return one row for each of `candidates`, which are sorted by LOOIC, then for each failure."""
    pointwise_tables = {key: candidate.predictive.table for key, candidate in candidates.items()}
    elpds = {
        key: table.elpd_loo.to_numpy()
        for key, table in pointwise_tables.items()
        if math.isfinite(table.elpd_loo.sum())
    }
    counts = next((table["count"].to_numpy() for table in pointwise_tables.values()), np.zeros(0))
    stacking_weights = compute_stacking_weights(list(elpds.values()), counts) if elpds else ()
    weights = dict(zip(elpds, stacking_weights, strict=True))
    records: list[dict[str, Any]] = []
    for key in (*candidates, *failures):
        candidate = candidates.get(key)
        criteria = candidate.predictive.criteria if candidate else {}
        delta = delta_std_error = math.nan
        if key in elpds:
            best_elpd = next(iter(elpds.values()))
            delta, delta_std_error = sum_with_standard_error(2 * (best_elpd - elpds[key]), counts)
        if candidate:
            notes = [*candidate.annotated.model_notes, describe_pareto_k(pointwise_tables[key])]
            parameter_count: float = candidate.sampled.model.estimate.layout.size
        else:
            notes = [failures[key]]
            parameter_count = math.nan
        records.append(
            {
                **dict(zip(KEY_COLUMNS, key, strict=False)),
                "n_parameters": parameter_count,
                **{name: criteria.get(name, math.nan) for name in _CRITERION_COLUMNS},
                "delta": delta,
                "delta_std_error": delta_std_error,
                "weight": weights.get(key, 0.0),
                "status": candidate.sampled.status if candidate else "failed",
                "reference": candidate.annotated.reference_label if candidate else "",
                "note": " ".join(notes).strip(),
            }
        )
    return pd.DataFrame(records).astype({"n_parameters": "Int64"})


def _describe_ranking(table: pd.DataFrame, group_column: str | None) -> list[str]:
    """Return notes on the unit of cross-validation, and on the models with failed diagnostics."""
    notes = []
    if group_column:
        notes.append(
            f"Each {group_column} is left out whole, so the ranking is of predictions for a "
            "new one."
        )
    masks_by_warning = {
        "The draws are unreliable": table.status == "unreliable",
        f"Some Pareto k are above {MAX_PARETO_K}, so leave-one-out is too optimistic,": (
            table.max_pareto_k > MAX_PARETO_K
        ),
    }
    for warning, is_affected in masks_by_warning.items():
        if is_affected.any():
            names = map(" ".join, table.filter(KEY_COLUMNS)[is_affected].to_numpy())
            notes.append(f"{warning} for: {format_list(names, _MAX_LISTED_MODELS)}.")
    return notes
