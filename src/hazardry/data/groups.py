"""Groups of rows, defined by columns or by the right side of a formula."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from hazardry.arrays import IndexArray
from hazardry.data.columns.conversion import format_value, is_factor, raise_for_invalid_rows
from hazardry.data.columns.levels import MAX_LEVELS, check_spelling, find_levels
from hazardry.data.formula.expression import Scope
from hazardry.data.formula.terms import find_factor_column
from hazardry.data.formula.values import Factor
from hazardry.data.model_data import read_design
from hazardry.data.options import NONPARAMETRIC_DATA_OPTIONS, DataOptions
from hazardry.data.risk_sets import TIE_BREAKING_SHIFT, RiskSets, iter_group_indices
from hazardry.data.rows import Rows
from hazardry.errors import DataError

# The column names of result tables. A grouping column with one of them gets the prefix "by_".
_RESERVED_NAMES = {
    *("row", "time", "p", "estimate", "lower", "upper", "start", "end", "note", "after"),
    *("survival", "n", "n_risk", "n_events", "observed", "expected", "std_error", "state"),
}
# With fewer at risk, one early event determines the scale of an entire Kaplan-Meier curve.
_MIN_AT_RISK = 10
# A small group needs only this fraction of its largest risk set instead.
_MIN_AT_RISK_FRACTION = 0.25


def group_by(
    keys: Mapping[str, pd.Series[Any]], row_count: int, default_label: str
) -> tuple[IndexArray, pd.DataFrame]:
    """Return each row's group index, and a frame of each group's label ("row") and key values.

    Without `keys` there is one group, which has the `default_label`.
    """
    if not keys:
        return np.zeros(row_count, np.intp), pd.DataFrame({"row": [default_label]})
    for column in filter(is_factor, keys.values()):
        check_spelling(column, strict=False)
    levels = {name: pd.Index(find_levels(column)) for name, column in keys.items()}
    codes = {name: levels[name].get_indexer(pd.Index(column)) for name, column in keys.items()}
    groups = np.zeros(row_count, np.intp)
    for name in keys:
        groups = pd.factorize(groups * len(levels[name]) + codes[name], sort=True)[0]
    example_rows = np.empty(groups.max() + 1, np.intp)
    example_rows[groups] = np.arange(row_count)
    if len(example_rows) > MAX_LEVELS:
        raise DataError(
            f"Grouping by {', '.join(keys)} makes {len(example_rows):,} groups; the limit is "
            f"{MAX_LEVELS:,}. Use fewer columns or levels."
        )
    columns = {name: levels[name][codes[name][example_rows]] for name in keys}
    texts = (
        [f"{name}={format_value(value)}" for value in column] for name, column in columns.items()
    )
    labels = list(map(", ".join, zip(*texts, strict=True)))
    key_columns = {
        f"by_{name}" if name in _RESERVED_NAMES else name: column
        for name, column in columns.items()
    }
    return groups, pd.DataFrame({"row": labels, **key_columns})


@dataclass(frozen=True)
class GroupedRows:
    """Rows with an index into `labels` for each. An index of -1 in `groups` excludes its row."""

    rows: Rows
    groups: IndexArray
    labels: pd.DataFrame

    def iter_risk_sets(self, landmark_time: float = 0) -> Iterator[RiskSets]:
        """Yield the risk sets of each group, conditional on survival beyond `landmark_time`."""
        outcome, weights = self.rows.outcome, self.rows.weights
        squared_weights = self.rows.squared_weights
        _, *indices_by_group = iter_group_indices(self.groups + 1, len(self.groups))
        for indices in indices_by_group:
            if landmark_time:
                indices = indices[outcome.time[indices] > landmark_time]
            subset = outcome.take(indices)
            if landmark_time:
                subset = replace(subset, entry=np.maximum(subset.start, landmark_time))
            squares = None if squared_weights is None else squared_weights[indices]
            yield RiskSets(subset, weights[indices], None, squares)

    def get_risk_sets(self, group: int) -> RiskSets | None:
        """Return the risk sets of one `group`, or None if it has no rows."""
        is_member = self.groups == group
        return next(replace(self, groups=is_member - 1).iter_risk_sets(), None)

    def find_common_start(self) -> float:
        """Return the time from which every group's Kaplan-Meier estimate is usable.

        It is 0 unless delayed entry leaves some group with too few at risk at the start.
        """
        starts, ends = [], []
        for sets in self.iter_risk_sets():
            entries = np.unique(sets.outcome.start)
            # The number at risk just after each entry.
            at_risk = (
                sets.compute_weight_at_risk(entries * (1 + TIE_BREAKING_SHIFT)) / sets.weights.min()
            )
            threshold = min(_MIN_AT_RISK, at_risk.max() * _MIN_AT_RISK_FRACTION)
            starts.append(entries[np.argmax(at_risk >= threshold)])
            ends.append(sets.outcome.time.max())
        # Groups whose follow-up does not overlap have only the first entry in common.
        return float(max(starts) if max(starts) < min(ends) else self.rows.entry_range[0])

    def stack_tables(self, tables: list[Mapping[str, Any]]) -> pd.DataFrame:
        """Concatenate `tables`, one for each group, and prepend the groups' label columns."""
        row_counts = [len(next(iter(table.values()))) for table in tables]
        label_columns: dict[Any, Any] = {
            name: column.array.repeat(row_counts) for name, column in self.labels.items()
        }
        values = {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
        return pd.DataFrame({**label_columns, **values}, copy=False)


def read_grouped_rows(
    formula: str,
    data: object,
    roles: Mapping[str, str],
    options: DataOptions = NONPARAMETRIC_DATA_OPTIONS,
) -> GroupedRows:
    """Read `data`, with one group for each combination of the values of the `formula`'s terms."""
    rows, design, columns = read_design(formula, data, [""], {}, roles, options)
    terms = design.blocks[""]
    keys: dict[str, pd.Series[Any]] = {}
    if terms.offset_indices:
        raise DataError("An estimate by groups has no predictor to take an offset(). Remove it.")
    scope = Scope(columns, rows.labels, rows.counts)
    for expression, value in zip(terms.expressions, terms.evaluate(scope), strict=True):
        inputs = {name: columns[name] for name in expression.columns}
        if isinstance(value, Mapping):
            keys |= inputs
            continue
        column = value.values if isinstance(value, Factor) else pd.Series(value, scope.index)
        if name := find_factor_column(expression.node):
            keys[name] = column.rename(name)
            continue
        rule = f"The term {expression.label} must be defined"
        raise_for_invalid_rows(column.isna().to_numpy(), list(inputs.values()), rule, "Correct it.")
        # A term such as I(age > 60) has fewer values than the column that it reads.
        distinct = pd.DataFrame(inputs).drop_duplicates()
        is_one_to_one = len(distinct) == column.nunique() and distinct.notna().all(axis=None)
        if is_one_to_one and not isinstance(value, Factor):
            keys |= inputs
        else:
            keys[expression.label] = column.rename(expression.label)
    return GroupedRows(rows, *group_by(keys, len(rows.counts), "all"))
