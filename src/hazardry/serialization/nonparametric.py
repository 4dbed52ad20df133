"""Serializes Kaplan-Meier and Cox results, as sums at each time instead of rows."""

from dataclasses import replace
from typing import Any

import numpy as np

from hazardry.arrays import FloatArray
from hazardry.data.groups import GroupedRows
from hazardry.data.model_data import build_bare_rows
from hazardry.data.outcome import Outcome
from hazardry.data.risk_sets import RiskSets
from hazardry.nonparametric.cox import BaselineHazard, CoxEstimate
from hazardry.serialization.document import Document, deserialize_table, serialize_table, to_array


def _sum_by_time(times: FloatArray, weights: FloatArray) -> Document:
    distinct, indices = np.unique(times, return_inverse=True)
    return {"times": distinct, "weights": np.bincount(indices, weights, len(distinct))}


def _sum_by_outcome(risk_sets: RiskSets) -> FloatArray:
    """Return entry, exit, event, weight and squared weight, summed over rows with one outcome."""
    outcome = risk_sets.outcome
    distinct, indices = np.unique(
        [outcome.start, outcome.time, outcome.is_exact], axis=1, return_inverse=True
    )
    sums = [
        np.bincount(indices, weights) for weights in (risk_sets.weights, risk_sets.squared_weights)
    ]
    return np.vstack([distinct, *sums])


def serialize_groups(data: GroupedRows) -> Document:
    """Return each group's total weight of entries, events and censorings at each time."""
    groups: list[Document] = []
    for risk_sets in data.iter_risk_sets():
        outcome, weights = risk_sets.outcome, risk_sets.weights
        if risk_sets.squared_weights is not None:
            groups.append({"weighted": _sum_by_outcome(risk_sets)})
            continue
        record = {"entered": _sum_by_time(outcome.start, weights)}
        for name, mask in (("failed", outcome.is_exact), ("censored", ~outcome.is_exact)):
            record[name] = _sum_by_time(outcome.time[mask], weights[mask])
        groups.append(record)
    return {
        "formula": data.rows.formula,
        "dropped": data.rows.notes,
        "labels": serialize_table(data.labels),
        "groups": groups,
    }


def _reconstruct_rows(group: Document) -> FloatArray:
    """Return the entry, exit, event and weight of rows that have the sums in `group`.

    Entries are matched to exits first in, first out. The shape is (4, row_count), with a fifth row
    of squared weights if `group` has sampling weights.
    """
    if "weighted" in group:
        return to_array(group["weighted"], 5, -1)
    entered, failed, censored = (
        to_array([group[name]["times"], group[name]["weights"]], 2, -1)
        for name in ("entered", "failed", "censored")
    )
    exits = np.vstack(
        [np.hstack([failed, censored]), np.repeat([1, 0], [len(failed.T), len(censored.T)])]
    )
    exits = exits[:, np.argsort(exits[0], kind="stable")]
    entry_sums = np.cumsum(entered[1])
    exit_sums = np.cumsum(exits[1])
    # The two cumulative sums must end at the same value, despite rounding error.
    entry_sums = np.append(np.minimum(entry_sums[:-1], exit_sums[-1]), exit_sums[-1])
    breakpoints = np.union1d(entry_sums, exit_sums)
    time, _, event = exits[:, np.searchsorted(exit_sums, breakpoints)]
    return np.array(
        [
            entered[0, np.searchsorted(entry_sums, breakpoints)],
            time,
            event,
            np.diff(breakpoints, prepend=0),
        ]
    )


def deserialize_groups(document: Document) -> GroupedRows:
    """Return synthetic rows that have the same risk sets as the rows that were saved."""
    group_arrays = [_reconstruct_rows(group) for group in document["groups"]]
    entry, time, event, weights, *squared_weights = np.hstack(group_arrays)
    sampling_weights = squared_weights[0] / weights if squared_weights else None
    outcome = Outcome(time, event > 0, entry=entry if entry.any() else None)
    counts = weights if sampling_weights is None else weights / sampling_weights
    rows = replace(
        build_bare_rows(outcome, counts, sampling_weights),
        formula=str(document["formula"]),
        notes=tuple(document["dropped"]),
    )
    groups = np.arange(len(group_arrays)).repeat([array.shape[1] for array in group_arrays])
    return GroupedRows(rows, groups, deserialize_table(document["labels"]))


def serialize_cox(estimate: CoxEstimate, has_baseline: bool) -> Document:
    """Return the estimate and, with `has_baseline`, each stratum's baseline at its event times."""
    document: dict[str, Any] = {
        "coefficients": estimate.coefficients,
        "inverse_information": estimate.inverse_information,
        "root": estimate.covariance_factor,
        "diverging": estimate.is_diverging,
        "log_likelihood": estimate.log_likelihood,
        "null_log_likelihood": estimate.null_log_likelihood,
    }
    if has_baseline and (baseline := estimate.baseline):
        document["strata"] = [
            {
                "times": stratum.times,
                "last": stratum.end_times[0],
                "offset": stratum.origins[0],
                "jumps": stratum.jumps,
                "jump_variances": stratum.jump_variances,
                "mean_jumps": stratum.mean_jumps,
            }
            for stratum in map(baseline.get_stratum, range(len(baseline.origins)))
        ]
    return document


def _deserialize_baseline(strata: list[Document], column_count: int) -> BaselineHazard:
    def concatenate_strata(key: str, *shape: int) -> FloatArray:
        return np.hstack(
            [to_array(stratum[key], *shape, len(stratum["times"])) for stratum in strata]
        )

    return BaselineHazard(
        times=concatenate_strata("times"),
        jumps=concatenate_strata("jumps"),
        jump_variances=concatenate_strata("jump_variances"),
        mean_jumps=concatenate_strata("mean_jumps", column_count),
        bounds=np.cumsum([0, *(len(stratum["times"]) for stratum in strata)]),
        origins=to_array([stratum["offset"] for stratum in strata], -1),
        end_times=to_array([stratum["last"] for stratum in strata], -1),
    )


def deserialize_cox(document: Document) -> CoxEstimate:
    """Return the estimate that `serialize_cox` wrote, which has no partial likelihood."""
    column_count = len(document["coefficients"])
    return CoxEstimate(
        coefficients=to_array(document["coefficients"], column_count),
        inverse_information=to_array(document["inverse_information"], column_count, column_count),
        covariance_factor=to_array(document["root"], column_count, -1),
        is_diverging=to_array(document["diverging"], column_count) > 0,
        log_likelihood=float(document["log_likelihood"]),
        null_log_likelihood=float(document["null_log_likelihood"]),
        partial_likelihood=None,
        baseline=_deserialize_baseline(document["strata"], column_count)
        if "strata" in document
        else None,
    )
