"""Validation that needs all the training rows. Every entry point runs it."""

import dataclasses
import re
from typing import Any

import numpy as np
import pandas as pd

from hazardry.arrays import FloatArray
from hazardry.data.columns.conversion import format_value, is_factor
from hazardry.data.columns.dates import is_date_column
from hazardry.data.columns.levels import check_not_numbers, check_spelling
from hazardry.data.design import Design
from hazardry.data.formula.dated import find_subtracted_columns
from hazardry.data.formula.expression import Scope
from hazardry.data.formula.nodes import Column, Literal, walk_tree
from hazardry.data.formula.outcome import OutcomeFormula
from hazardry.data.formula.terms import find_factor_column
from hazardry.data.formula.values import Columns
from hazardry.data.rows import Rows
from hazardry.errors import DataError, format_count

# The codes that surveys and registries write for a missing value.
_MISSING_CODE = re.compile(r"-?(9+|9+[78]|888+|777+)(\.9+)?|-1")
# An extreme value that looks like such a code is suspect at this distance from the other values, in
# units of their range.
_MIN_CODE_GAP = 0.5
# Any other extreme value is suspect only if it is repeated, and at this greater distance.
_MIN_REPEATED_GAP = 5.0
# A value in a greater fraction of the rows is a level.
_MAX_SUSPECT_FRACTION = 0.3
# With fewer distinct other values the column is discrete, and a repeated extreme is not suspect.
_MIN_OTHER_VALUES = 10
# This many rows clear most columns of suspicion, which avoids another pass over all the rows.
_PROBE_ROW_COUNT = 500


def check_rows(outcome: OutcomeFormula, design: Design, rows: Rows, columns: Columns) -> Rows:
    """Raise `DataError` for definite errors, and return `rows` with warnings for probable ones."""
    for role in ("cluster", "group", "subject"):
        if role in rows.roles and not getattr(rows, role).any():
            column = rows.table.select([rows.roles[role]]).iloc[:, 0]
            raise DataError(
                f"Every row is in one {role}, {column.name} = {column.iloc[0]}, so the variation "
                f"between {role}s cannot be estimated. Name another column, or omit `{role}`."
            )
    scope = Scope(columns, rows.labels, rows.counts)
    outcome.check_training_rows(scope, rows.outcome)
    expressions = design.expressions
    for expression in expressions:
        expression.check_labels(scope)
    roots = [expression.node for expression in expressions]
    for name in find_subtracted_columns(roots):
        if is_date_column(columns[name]):
            raise DataError(
                f"Column {name!r} holds dates, which only the outcome can subtract. Add the "
                "duration to the data as a column."
            )
    # The columns that enter a term directly, with no function applied to them.
    bare_names = {node.name for node in roots if isinstance(node, Column)}
    _check_text_columns(design, rows, columns, bare_names)
    messages = _describe_suspect_values(outcome, design, columns, bare_names)
    return dataclasses.replace(
        rows, notes=(*rows.notes, *messages), warnings=(*rows.warnings, *messages)
    )


def _describe_suspect_values(
    outcome: OutcomeFormula, design: Design, columns: Columns, bare_names: set[str]
) -> list[str]:
    """Return a warning for each covariate or time that may hold a code for a missing value."""
    expressions = design.expressions
    # A value that the formula names, or a column that it declares a factor, is intentional.
    nodes = [node for expression in expressions for node in walk_tree(expression.node)]
    literals = {node.value for node in nodes if isinstance(node, Literal)}
    declared_factors = {
        find_factor_column(expression.node) for expression in expressions
    } - bare_names
    messages = [
        message
        for name in design.variables
        if not is_factor(columns[name]) and name not in declared_factors
        for message in _describe_missing_codes(columns[name], literals)
    ]
    # Many rows may be censored at one late time, so only a code is suspect among the times.
    time_nodes = (argument.node for name, argument in outcome.arguments.items() if name != "event")
    for column in (columns[node.name] for node in time_nodes if isinstance(node, Column)):
        if not is_factor(column):
            messages += _describe_missing_codes(column, set(), np.inf)
    return messages


def _check_text_columns(design: Design, rows: Rows, columns: Columns, bare_names: set[str]) -> None:
    """Check the levels of text columns, strictly where they become factors implicitly."""
    for name in (name for name in design.inputs if is_factor(columns[name])):
        is_implicit = not is_factor(rows.table.select([name])[name])
        if is_implicit and name in bare_names:
            check_not_numbers(columns[name])
        is_strict = is_implicit and (name in bare_names or name in design.strata_columns)
        check_spelling(columns[name], strict=is_strict)


def _describe_missing_codes(
    column: pd.Series[Any], literals: set[Any], repeated_gap: float = _MIN_REPEATED_GAP
) -> list[str]:
    """Return a warning for each extreme of `column` that may be a code for a missing value."""
    values = column.to_numpy()
    messages = []
    for extreme in (float(np.fmin.reduce(values)), float(np.fmax.reduce(values))):
        is_code = bool(_MISSING_CODE.fullmatch(format_value(extreme)))
        min_gap = _MIN_CODE_GAP if is_code else repeated_gap
        if (
            abs(extreme) in literals
            or _compute_relative_gap(values[:_PROBE_ROW_COUNT], extreme) < min_gap
        ):
            continue
        count = int((values == extreme).sum())
        other_values = values[values != extreme]
        is_suspect = is_code or (count > 1 and len(np.unique(other_values)) >= _MIN_OTHER_VALUES)
        is_rare = count <= _MAX_SUSPECT_FRACTION * len(values)
        if (
            is_suspect
            and is_rare
            and min_gap < _compute_relative_gap(other_values, extreme) < np.inf
        ):
            messages.append(
                f"Column {column.name!r} has the extreme value {format_value(extreme)} in "
                f"{format_count(count, 'row')}, far from all its others. If that is a code for a "
                f"missing value, write ifelse(x == {format_value(extreme)}, NA, x), or leave those "
                "cells empty."
            )
    return messages


def _compute_relative_gap(values: FloatArray, extreme: float) -> float:
    """Return the distance of `extreme` from the other `values`, in units of their range."""
    other_values = values[np.isfinite(values) & (values != extreme)]
    return (
        float(np.abs(other_values - extreme).min() / np.ptp(other_values))
        if len(other_values)
        else np.inf
    )
