"""The ranking table of maximum-likelihood fits: criteria, equivalent models and weights."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hazardry.comparison.criteria import CRITERIA, classify_support, compute_model_criteria
from hazardry.comparison.eligibility import classify_degeneracy
from hazardry.comparison.grid import KEY_COLUMNS, ModelKey
from hazardry.diagnostics.residuals import compute_row_log_likelihoods
from hazardry.estimation.mle import MleResult
from hazardry.model.structures import STRUCTURES
from hazardry.summaries.annotated_model import AnnotatedModel

# The largest difference between the log-likelihoods of equivalent fits that both converged.
_CONVERGED_TOLERANCE = 1e-6
# The same for other fits. A supremum along a ridge is located less accurately than a maximum.
_BOUNDARY_TOLERANCE = 1e-3
# An additional tolerance, relative to the log-likelihood, for the rounding error of its sum.
_RELATIVE_TOLERANCE = 1e-12
# The log-likelihood of a single row may differ by this multiple of the absolute tolerance.
_ROW_TOLERANCE_FACTOR = 10


@dataclass(frozen=True)
class RankingEntry:
    """One model of a comparison, with either its `fit` or the `failure` that explains why not."""

    key: ModelKey
    fit: AnnotatedModel | None
    failure: str = ""
    # The AIC with reference="mean", if that is a different model.
    aic_at_mean: float = math.nan
    is_skipped: bool = False


def build_ranking_table(entries: Sequence[RankingEntry], criterion: str) -> pd.DataFrame:
    """Return one row for each of `entries`, sorted by `criterion`, with the unranked ones last.

    Equivalent models count once in the weights, and degenerate models have no weight.
    """
    exclusions = {entry.key: _classify_exclusion(entry) for entry in entries}
    criteria = {
        entry.key: compute_model_criteria(entry.fit.model)
        for entry in entries
        if entry.fit and entry.fit.model.estimate.status != "unbounded"
    }
    representatives = _find_representatives(
        [entry for entry in entries if not exclusions[entry.key]]
    )
    records: list[dict[str, Any]] = []
    for entry in entries:
        fit, representative = entry.fit, representatives.get(entry.key)
        estimate = fit.model.estimate if fit else None
        is_duplicate = representative is not None and representative is not entry
        unfitted_status = "skipped" if entry.is_skipped else "failed"
        records.append(
            {
                **dict(zip(KEY_COLUMNS, entry.key, strict=False)),
                "n_parameters": estimate.layout.size if estimate else math.nan,
                "log_likelihood": estimate.log_likelihood if estimate else math.nan,
                **(criteria.get(entry.key) or dict.fromkeys(CRITERIA, math.nan)),
                "delta": criteria[representative.key][criterion] if representative else math.nan,
                "support": "",
                "weight": float(representative is entry),
                "status": estimate.status if estimate else unfitted_status,
                "same_as": " ".join(representative.key) if representative and is_duplicate else "",
                "reference": fit.reference_label if fit else "",
                "aic_at_mean": entry.aic_at_mean,
                "note": " ".join(fit.model_notes) if fit else entry.failure,
                "excluded": exclusions[entry.key],
            }
        )
    table = pd.DataFrame(records).astype({"n_parameters": "Int64"})
    table["delta"] -= table.delta.min()
    ranked = table[table.delta.notna()].sort_values(["delta", "weight"], ascending=[True, False])
    unranked = table[table.delta.isna()].sort_values(criterion, kind="stable")
    table = pd.concat([ranked, unranked], ignore_index=True)
    weights = (table.weight * np.exp(-table.delta / 2)).fillna(0)
    return table.assign(
        weight=weights / (weights.sum() or 1), support=table.delta.map(classify_support)
    )


def describe_irregular_best(estimate: MleResult, table: pd.DataFrame) -> list[str]:
    """Return a note if the best model's `estimate` is irregular and BIC prefers a simpler model.

    With a ridge or several maxima, an extra parameter gains more by chance than AIC's penalty.
    """
    if not table.weight.any():
        return []
    # Equivalent models differ only by rounding error, so their representative is named.
    best_by_bic = table.iloc[table.bic.where(table.delta.notna() & (table.same_as == "")).argmin()]
    is_irregular = len(estimate.flat_errors) or estimate.secondary_maxima
    has_simpler_alternative = (
        best_by_bic.n_parameters < estimate.layout.size and best_by_bic.status == "converged"
    )
    if not (is_irregular and has_simpler_alternative):
        return []
    return [
        "The first model's likelihood has a ridge or several maxima, and AIC can favour such a "
        f"model by chance. BIC prefers {' '.join(best_by_bic.filter(KEY_COLUMNS))}, which is "
        "simpler. Compare their predictions before relying on either."
    ]


def _classify_exclusion(entry: RankingEntry) -> str:
    """Return why `entry` cannot be ranked, or "" if it can."""
    if entry.fit is None:
        return "too few events" if entry.is_skipped else "failed"
    fitted_model = entry.fit.model
    degeneracy = classify_degeneracy(fitted_model.estimate, fitted_model.require_training_data())
    return f"degenerate: {degeneracy}" if degeneracy else ""


def _find_representatives(entries: Sequence[RankingEntry]) -> dict[ModelKey, RankingEntry]:
    """Map each entry to the equivalent one with the fewest blocks, then the first in `entries`."""

    def count_blocks(entry: RankingEntry) -> int:
        # The label of a variant is not a structure name. It counts as the largest structure.
        return len(STRUCTURES.get(entry.key[1], STRUCTURES["amoud"]).blocks)

    representatives: dict[ModelKey, RankingEntry] = {}
    for entry in sorted(entries, key=count_blocks):
        equivalents = (other for other in representatives.values() if _is_equivalent(other, entry))
        representatives[entry.key] = next(equivalents, entry)
    return representatives


def _is_equivalent(first_entry: RankingEntry, second_entry: RankingEntry) -> bool:
    """Return whether two fits have equal parameter counts and equal likelihoods for every row."""
    if not first_entry.fit or not second_entry.fit:
        return False
    fitted_models = first_entry.fit.model, second_entry.fit.model
    first, second = (fitted_model.estimate for fitted_model in fitted_models)
    if first.layout.size != second.layout.size:
        return False
    is_converged = first.status == second.status == "converged"
    tolerance = _CONVERGED_TOLERANCE if is_converged else _BOUNDARY_TOLERANCE
    difference = abs(first.log_likelihood - second.log_likelihood)
    if difference > tolerance + _RELATIVE_TOLERANCE * abs(first.log_likelihood):
        return False
    first_values, second_values = (
        compute_row_log_likelihoods(fitted_model, fitted_model.require_training_data())
        for fitted_model in fitted_models
    )
    return bool(np.abs(first_values - second_values).max() < _ROW_TOLERANCE_FACTOR * tolerance)
