"""The usable rows of a table: their outcomes and weights, and notes on the dropped rows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from hazardry.arrays import BoolArray, FloatArray, IndexArray
from hazardry.data.columns.conversion import (
    format_row_labels,
    is_factor,
    normalize_column,
    raise_for_invalid_rows,
    to_float_array,
)
from hazardry.data.columns.dates import is_stored_date, to_days
from hazardry.data.columns.levels import check_spelling
from hazardry.data.design import Design
from hazardry.data.formula.expression import Scope, merge_missing
from hazardry.data.formula.outcome import OutcomeFormula
from hazardry.data.formula.values import Columns, States
from hazardry.data.outcome import Outcome
from hazardry.data.table import Table
from hazardry.errors import DataError, DataWarning, format_count, format_list
from hazardry.runtime.context import warn_caller

_WEIGHT_ROLES = ("weights", "sampling_weights")
# A subject's consecutive rows may overlap by this fraction of the time, which is rounding error.
_OVERLAP_TOLERANCE = 1e-12


def get_weight_columns(roles: Mapping[str, str]) -> list[str]:
    """Return the names of any columns of counts and of sampling weights in `roles`."""
    return [roles[role] for role in _WEIGHT_ROLES if role in roles]


class EmptyDataError(DataError):
    """The data has no usable rows."""


@dataclass(frozen=True, kw_only=True)
class Rows:
    """The validated outcomes, weights and groups of the usable rows, without covariates."""

    formula: str
    # The columns that keywords name, such as `strata` and `weights`.
    roles: Mapping[str, str]
    # The user's data, restricted to these rows.
    table: Table
    outcome: Outcome
    counts: FloatArray
    sampling_weights: FloatArray | None
    cluster: IndexArray | None
    subject: IndexArray | None
    # The code of the group, or else the subject, that shares a frailty, and each code's label.
    group: IndexArray | None
    group_labels: pd.Index[Any]
    # Notes on dropped rows and suspect values. Only the `warnings` contain row labels.
    notes: tuple[str, ...]
    warnings: tuple[str, ...] = ()
    # The state of the outcome's expressions, fitted to the training rows.
    outcome_states: States = frozendict()  # type: ignore[assignment]

    @property
    def weights(self) -> FloatArray:
        """The multiplier of each row's log-likelihood: its count times any sampling weight."""
        return self.counts if self.sampling_weights is None else self.counts * self.sampling_weights

    @property
    def squared_weights(self) -> FloatArray | None:
        """Each row's count times its squared sampling weight, if there are sampling weights."""
        return None if self.sampling_weights is None else self.counts * self.sampling_weights**2

    @property
    def weight_columns(self) -> list[str]:
        """The names of the columns whose product is `weights`."""
        return get_weight_columns(self.roles)

    @property
    def is_robust(self) -> bool:
        """Whether standard errors must come from the sandwich estimator."""
        return self.cluster is not None or self.sampling_weights is not None

    @property
    def independent_units(self) -> IndexArray | None:
        """Each row's index among the independent units, or None if all rows are independent."""
        return self.group if self.cluster is None else self.cluster

    @property
    def labels(self) -> pd.Index[Any]:
        """The user's row labels."""
        return self.table.select([]).index

    @property
    def totals(self) -> tuple[float, float]:
        """The numbers of rows and of events, weighted by `counts`."""
        row_count = float(self.counts.sum())
        event_count = float(self.counts.sum(where=self.outcome.has_event))
        return (
            int(row_count) if row_count.is_integer() else row_count,
            int(event_count) if event_count.is_integer() else event_count,
        )

    @property
    def group_count(self) -> int:
        """The number of groups or subjects, or 0 if neither column was named."""
        return len(self.group_labels)

    @property
    def time_range(self) -> tuple[float, float]:
        """The smallest positive and the largest event or censoring time."""
        return self.outcome.time_range

    @property
    def entry_range(self) -> tuple[float, float]:
        """The earliest and the latest entry time. Both are 0 without delayed entry."""
        entry = self.outcome.entry
        return (0.0, 0.0) if entry is None else (float(entry.min()), float(entry.max()))

    @property
    def log_event_time_sum(self) -> float:
        """The weighted sum of the logs of the exact event times."""
        mask = self.outcome.is_exact
        return float(self.weights[mask] @ np.log(self.outcome.time[mask]))

    def has_same_outcomes(self, other: Rows) -> bool:
        """Return whether `other` has the same outcomes and counts, so that likelihoods compare."""
        return self.outcome.equals(other.outcome) and np.array_equal(self.counts, other.counts)

    def sum_by_independent_unit(self, influences: FloatArray) -> FloatArray:
        """Sum weighted `influences`, of shape (parameter_count, row_count), by independent unit.

        The sum of squares of the result, along its last axis, estimates each parameter's variance.
        """
        if self.independent_units is not None:
            sums = [np.bincount(self.independent_units, influence) for influence in influences]
            return np.array(sums, float, ndmin=2)
        # A count stands for that many independent rows, which divide the influence equally.
        return influences / np.sqrt(self.counts)

    def warn(self) -> None:
        """Issue a `DataWarning` for each of the `warnings`."""
        for message in self.warnings:
            warn_caller(message, DataWarning)


class _RowFilter:
    """The columns that a model uses, with a note and a warning for each set of dropped rows."""

    def __init__(self, frame: pd.DataFrame, columns: Columns, counts_name: str | None) -> None:
        self.frame = frame
        self.columns = columns
        self._counts_name = counts_name
        self.row_indices: IndexArray | slice = slice(None)
        self.notes: list[str] = []
        self.warnings: list[str] = []

    @property
    def scope(self) -> Scope:
        """The evaluation scope of the remaining rows, with their counts as training weights."""
        counts = np.ones(len(self.frame))
        if self._counts_name:
            counts = np.nan_to_num(validate_weights(self.columns[self._counts_name]))
        return Scope(self.columns, self.frame.index, counts)

    def drop_rows(self, mask: BoolArray, reason: str) -> None:
        """Drop the rows where `mask` is true. `reason` continues the phrase "Dropped 2 rows"."""
        if not mask.any():
            return
        if mask.all():
            raise EmptyDataError(f"No rows are left after dropping those {reason}. Check the data.")
        labels = self.frame.index[mask]
        note = f"Dropped {format_count(len(labels), 'row')} {reason}"
        self.notes.append(f"{note}.")
        self.warnings.append(f"{note}: {format_row_labels(labels)}.")
        self.row_indices = (
            np.flatnonzero(~mask)
            if isinstance(self.row_indices, slice)
            else self.row_indices[~mask]
        )
        self.frame = self.frame[~mask]
        self.columns = {name: column[~mask] for name, column in self.columns.items()}


def read_rows(
    formula: str,
    outcome_formula: OutcomeFormula,
    table: Table,
    design: Design,
    roles: Mapping[str, str],
) -> tuple[Rows, Columns]:
    """Return the rows that have an outcome and the covariates of `design`, and their columns."""
    weight_names = {role: roles[role] for role in _WEIGHT_ROLES if role in roles}
    required_names = [
        name for role, name in roles.items() if role not in ("group", "subject", "background")
    ]
    identifier_names = {
        role: roles[role] for role in ("cluster", "group", "subject") if role in roles
    }
    value_names = (name for role, name in roles.items() if role not in identifier_names)
    covariates = [*design.inputs, *value_names]
    frame = table.select([*outcome_formula.columns, *covariates, *identifier_names.values()])
    if not len(frame):
        raise EmptyDataError("The data has no rows.")
    frame = outcome_formula.convert_dates(frame)

    def convert_column(name: str, column: pd.Series[Any]) -> pd.Series[Any]:
        if name not in covariates and name not in outcome_formula.columns:
            # Identifiers are not converted, because long ones would collide as floats.
            return column
        if name not in covariates and is_stored_date(column):
            return pd.Series(to_days(column), column.index, name=name)
        return normalize_column(column)

    columns = {str(name): convert_column(str(name), column) for name, column in frame.items()}
    is_nonparametric = design.data_options.is_nonparametric
    counts_name = roles.get("weights")
    # As in R, a nonparametric estimator treats fractional counts as sampling weights.
    is_fractional = is_nonparametric and counts_name and _has_fractions(columns[counts_name])
    row_filter = _RowFilter(frame, columns, None if is_fractional else counts_name)
    scope = row_filter.scope
    missing = merge_missing(
        outcome_formula.find_missing(scope),
        design.find_missing(scope),
        {name: mask for name in required_names if (mask := pd.isna(columns[name].array)).any()},
    )
    if missing:
        summary = format_list(f"{name} ({mask.sum():,})" for name, mask in missing.items())
        row_filter.drop_rows(
            np.any(list(missing.values()), axis=0), f"with missing values in {summary}"
        )
    for name in weight_names.values():
        row_filter.drop_rows(validate_weights(row_filter.columns[name]) == 0, f"with {name} = 0")
    outcome = outcome_formula.evaluate(row_filter.scope, allows_time_zero=is_nonparametric)
    at_risk = outcome.is_informative
    if is_nonparametric and outcome.is_exact[outcome.time == 0].any():
        # A row that is censored at 0 is at risk of the events at 0.
        at_risk = np.ones_like(at_risk)
    if not at_risk.all():
        row_filter.drop_rows(~at_risk, "censored with no time at risk")
        outcome = outcome.take(at_risk)

    if "background" in roles:
        outcome = _attach_background_rates(outcome, row_filter.columns[roles["background"]])
    weights = {
        role: validate_weights(row_filter.columns[name]) for role, name in weight_names.items()
    }
    if is_fractional:
        weights["sampling_weights"] = weights.pop("weights") * weights.get("sampling_weights", 1)
        row_filter.notes.append(
            f"Some `weights` in {counts_name} are not whole numbers, so they are taken as sampling "
            "weights, with robust standard errors and tests."
        )
    encodings = {
        role: _encode_identifiers(role, row_filter.frame[name])
        for role, name in identifier_names.items()
    }
    no_encoding = None, pd.Index([])
    group, group_labels = encodings.get("group") or encodings.get("subject") or no_encoding
    rows = Rows(
        formula=formula,
        roles=roles,
        table=table.with_selection(row_filter.frame, row_filter.row_indices),
        outcome=outcome,
        counts=weights.get("weights", np.ones(len(row_filter.frame))),
        sampling_weights=weights.get("sampling_weights"),
        cluster=encodings.get("cluster", no_encoding)[0],
        subject=encodings.get("subject", no_encoding)[0],
        group=group,
        group_labels=group_labels,
        notes=(*(table.metadata.notes if table.metadata else ()), *row_filter.notes),
        warnings=(*row_filter.warnings, *_describe_open_bounds(table, outcome_formula)),
        outcome_states=outcome_formula.states,
    )
    if rows.subject is not None and outcome.entry is not None:
        _check_overlaps(outcome, rows.subject, row_filter.frame[roles["subject"]])
    return rows, row_filter.columns


def _has_fractions(column: pd.Series[Any]) -> bool:
    return bool((validate_weights(column) % 1 > 0).any())


def _describe_open_bounds(table: Table, outcome_formula: OutcomeFormula) -> Iterator[str]:
    """Yield a warning for each interval bound that has #N/A cells, which drop no row."""
    counts = table.metadata.not_available_counts if table.metadata else {}
    for name in outcome_formula.columns if "upper" in outcome_formula.arguments else ():
        if count := counts.get(table.names.resolve_name(name)):
            yield (
                f"Column {name!r} has {format_count(count, '#N/A cell')}, each of which is read "
                "as an open end of its interval. If a lookup failed there, correct it."
            )


def _attach_background_rates(outcome: Outcome, column: pd.Series[Any]) -> Outcome:
    """Return `outcome` with its `background` read from `column`. Only events need a value."""
    if outcome.is_interval_censored.any():
        raise DataError(
            "An interval-censored row needs the expected hazard throughout its interval, and a "
            "column has it at one time. Give `background` as an hz.LifeTable."
        )
    rates = np.where(outcome.is_exact, to_float_array(column, "An expected hazard"), 0)
    rule = "Each event needs a finite, non-negative expected hazard"
    raise_for_invalid_rows(
        ~((rates >= 0) & (rates < np.inf)), column, rule, "Give it in the unit of the times."
    )
    return replace(outcome, background=rates)


def _check_overlaps(outcome: Outcome, subjects: IndexArray, labels: pd.Series[Any]) -> None:
    """Raise `DataError` if two rows of a subject overlap. `labels` is the subject column."""
    order = np.lexsort((outcome.start, subjects))
    starts_early = outcome.start[order[1:]] < outcome.time[order[:-1]] * (1 - _OVERLAP_TOLERANCE)
    invalid_mask = np.zeros(len(order), bool)
    invalid_mask[order[1:]] = starts_early & (np.diff(subjects[order]) == 0)
    starts = pd.Series(outcome.start, labels.index, name="start")
    rule = "A subject's rows cannot overlap, so each must start at or after the previous stop"
    raise_for_invalid_rows(
        invalid_mask, [labels, starts], rule, "Correct the times, or remove a repeated row."
    )


def validate_weights(column: pd.Series[Any]) -> FloatArray:
    """Return the values of a normalized `column`, which must not be negative or infinite."""
    values = to_float_array(column, "A weight")
    remedy = "Correct these rows, or give them weight 0 to leave them out."
    raise_for_invalid_rows(values < 0, column, "A weight cannot be negative", remedy)
    raise_for_invalid_rows(np.isinf(values), column, "A weight must be finite", remedy)
    return values


def _encode_identifiers(role: str, column: pd.Series[Any]) -> tuple[IndexArray, pd.Index[Any]]:
    """Return the code of each row's cluster, group or subject (`role`), and the codes' labels."""
    labels = (
        column
        if pd.api.types.is_numeric_dtype(column) or role == "cluster"
        else normalize_column(column)
    )
    if role == "group" and is_factor(labels):
        check_spelling(labels, strict=False)
    codes, distinct_labels = pd.factorize(labels, sort=role != "cluster")
    raise_for_invalid_rows(
        codes < 0,
        column,
        f"Every row needs a {role}, which identifies its frailty",
        f"Fill it in, give such rows a {role} of their own, or remove them.",
    )
    return codes, pd.Index(np.asarray(distinct_labels))
