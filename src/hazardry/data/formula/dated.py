"""Finds the columns that an outcome uses as dates, and checks that it yields durations."""

from collections.abc import Collection, Sequence

import pandas as pd

from hazardry.data.columns.dates import is_date_column, is_stored_date, parse_dates
from hazardry.data.formula.nodes import (
    COMPARISONS,
    Call,
    Column,
    Constant,
    Node,
    find_columns,
    format_node,
    walk_tree,
)
from hazardry.errors import DataError

# The result of these functions is one of their arguments.
_SELECTION_FUNCTIONS = {
    "pmin",
    "pmax",
    "min",
    "max",
    "I",
    "np.minimum",
    "np.maximum",
    "np.fmin",
    "np.fmax",
}


def find_subtracted_columns(nodes: Sequence[Node]) -> list[str]:
    """Return the columns that are operands, at any depth, of a subtraction or of as.Date()."""
    calls = (node for root in nodes for node in walk_tree(root) if isinstance(node, Call))
    operations = (
        call for call in calls if (call.function, len(call.children)) in (("-", 2), ("as.Date", 1))
    )
    return list(dict.fromkeys(name for call in operations for name in find_columns(call)))


def convert_date_columns(frame: pd.DataFrame, nodes: Sequence[Node]) -> pd.DataFrame:
    """Return `frame` with the date columns of the outcome's arguments `nodes` as datetime64."""
    subtracted_names = find_subtracted_columns(nodes)
    names = list(dict.fromkeys(name for node in nodes for name in find_columns(node)))
    date_names = [
        name
        for name in names
        if is_stored_date(frame[name]) or (name in subtracted_names and is_date_column(frame[name]))
    ]
    if not date_names:
        return frame
    empty_names = [name for name in names if not frame[name].count()]
    for node in nodes:
        if _is_date(node, date_names, empty_names):
            raise _build_error(node, "holds dates, and not durations")
    date_columns = parse_dates([frame[name] for name in date_names])
    return frame.assign(**dict(zip(date_names, date_columns, strict=True)))


def _is_date(node: Node, date_names: Collection[str], empty_names: Collection[str]) -> bool | None:
    """Return whether `node` is a date, or None for a missing value, which has no type."""
    if not isinstance(node, Call):
        is_untyped = isinstance(node, Constant) or (
            isinstance(node, Column) and node.name in empty_names
        )
        return None if is_untyped else isinstance(node, Column) and node.name in date_names
    is_date_argument = [_is_date(child, date_names, empty_names) for child in node.arguments]
    if node.function in ("as.Date", "is.na") or not any(is_date_argument):
        return node.function == "as.Date"
    if node.function in ("ifelse", "np.where"):
        is_date_argument = is_date_argument[1:]
    elif node.function in ("+", "-") and is_date_argument == [True, False]:
        return True
    elif node.function not in _SELECTION_FUNCTIONS and not (
        node.function in (*COMPARISONS, "-") and len(is_date_argument) == 2
    ):
        raise _build_error(node, "does arithmetic on a date")
    if False in is_date_argument:
        raise _build_error(node, "combines a date with a value that is not one")
    return node.function not in (*COMPARISONS, "-")


def _build_error(node: Node, problem: str) -> DataError:
    return DataError(
        f"In the outcome, {format_node(node)} {problem}. Subtract one date from another, as in "
        "Surv(last_seen - randomised, died), and write a fixed date as as.Date('2024-03-31')."
    )
