"""The left side of a formula: `Surv(...)` or `Interval(...)`."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from hazardry.arrays import BoolArray, FloatArray
from hazardry.data.columns.conversion import (
    format_value,
    is_factor,
    raise_for_invalid_rows,
    to_float_array,
)
from hazardry.data.columns.value_labels import ValueLabel
from hazardry.data.formula.dated import convert_date_columns
from hazardry.data.formula.expression import Expression, Scope, find_label_codes, merge_missing
from hazardry.data.formula.nodes import Call, Column, Node, quote_name
from hazardry.data.formula.parser import parse_text
from hazardry.data.formula.values import Factor, States, is_constant, to_numbers
from hazardry.data.outcome import Outcome
from hazardry.errors import DataError, format_list

# An error message about event codes lists at most this many distinct values.
_MAX_LISTED_VALUES = 9
# It suggests at most this many text values as the event.
_MAX_SUGGESTED_CODES = 3
_SIGNATURES = {
    "Surv": [("time",), ("time", "event"), ("entry", "time", "event"), ("time", "entry")],
    "Interval": [("lower", "upper"), ("lower", "upper", "entry")],
}


class OutcomeFormula:
    """The parsed outcome, whose `arguments` are expressions by parameter name."""

    def __init__(
        self, text: str, column_names: Sequence[str] | None, states: States | None = None
    ) -> None:
        """Parse `text`. `states` is the fitted state of its calls, or None for training rows."""
        nodes = _bind_arguments(parse_text(text, column_names, "outcome"))
        if not nodes:
            raise DataError(
                f"Cannot read the outcome {text.strip()!r}. Write Surv(time), Surv(time, event), "
                "Surv(entry, time, event) or Interval(lower, upper, entry=...)."
            )
        self.is_fitted = states is not None
        self.states = {} if states is None else states
        self.arguments = {
            name: Expression(node, find_label_codes(node, column_names), self.states)
            for name, node in nodes.items()
        }
        self.columns = list(
            dict.fromkeys(
                name for expression in self.arguments.values() for name in expression.columns
            )
        )

    def convert_dates(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Return `frame` with the outcome's date columns converted to datetime64."""
        return convert_date_columns(
            frame, [expression.node for expression in self.arguments.values()]
        )

    def _adapt_scope(self, scope: Scope) -> Scope:
        """Return `scope` marked as new rows if the outcome is already fitted."""
        return dataclasses.replace(scope, counts=None) if self.is_fitted else scope

    def find_missing(self, scope: Scope) -> dict[str, BoolArray]:
        """Return the rows that lack an outcome, by cause. An interval may lack one bound."""
        scope = self._adapt_scope(scope)
        masks = {
            name: expression.find_missing(scope) for name, expression in self.arguments.items()
        }
        if "lower" in masks:
            bound_masks = [masks.pop("lower"), masks.pop("upper")]
            lacks_both = np.logical_and(
                *(np.any(list(bound.values()), axis=0) for bound in bound_masks)
            )
            for name, mask in merge_missing(*bound_masks).items() if lacks_both.any() else ():
                masks[f"interval {name}"] = {name: mask & lacks_both}
        return merge_missing(*masks.values())

    def evaluate(self, scope: Scope, *, allows_time_zero: bool) -> Outcome:
        """Return the validated outcome of rows for which `find_missing` is false."""
        scope = self._adapt_scope(scope)
        arguments = {
            name: _evaluate_argument(expression, scope)
            for name, expression in self.arguments.items()
        }
        times = {
            name: _validate_times(name, column)
            for name, column in arguments.items()
            if name != "event"
        }
        if "lower" in arguments:
            outcome = _build_interval(times, arguments)
            start, end = arguments["lower"], arguments["upper"]
        else:
            exact = np.ones(len(scope.index), bool)
            if "event" in arguments:
                exact = _validate_events(arguments["event"])
            outcome = Outcome(times["time"], exact, entry=times.get("entry"))
            start = end = arguments["time"]
        if not allows_time_zero:
            raise_for_invalid_rows(
                outcome.is_exact & (outcome.time == 0),
                end,
                "An event cannot be at time 0",
                "Give the time more precisely, or use Interval(0, upper) for an event before "
                "`upper`.",
            )
        _check_order(outcome, arguments.get("entry"), start, end)
        return outcome

    def check_training_rows(self, scope: Scope, outcome: Outcome) -> None:
        """Raise `DataError` for an unknown label, a reversed event indicator or no events."""
        for expression in self.arguments.values():
            expression.check_labels(scope)
        event = self.arguments.get("event")
        if event and isinstance(event.node, Column) and event.node.name.upper() == "CNSR":
            raise DataError(
                f"In CDISC ADaM data, {event.label} is 0 for an event and 1 or more for censoring, "
                f"which is the reverse of an event indicator. Write {event.source} == 0."
            )
        if not outcome.has_event.any():
            event = event or self.arguments["upper"]
            contents = (
                f"{name} holds {_format_distinct_values(scope.columns[name])}"
                for name in event.columns
            )
            raise DataError(
                f"There are no events: {event.label} marks every row as censored "
                f"({'; '.join(contents)}). Check how the event is coded."
            )


def _bind_arguments(node: Node) -> dict[str, Node]:
    """Return the arguments of the call `node` by name, or {} if it matches no signature."""
    if not isinstance(node, Call):
        return {}
    keywords = dict(node.keywords)
    for signature in _SIGNATURES.get(node.function, ()):
        positional = [name for name in signature if name not in keywords]
        if len(positional) == len(node.arguments) and keywords.keys() <= set(signature):
            return dict(zip(positional, node.arguments, strict=True)) | keywords
    return {}


def _evaluate_argument(expression: Expression, scope: Scope) -> pd.Series[Any]:
    """Return one argument of the outcome as a named column. A NaN from arithmetic is an error."""
    if isinstance(expression.node, Column):
        return scope.columns[expression.node.name]
    value, label = expression.evaluate(scope), expression.label
    if isinstance(value, pd.Series | Factor):
        return (value.values if isinstance(value, Factor) else value).rename(label)
    values = to_numbers(value, f"{label} in the outcome")
    if is_constant(value) and values.ndim:
        raise DataError(f"{label} in the outcome is a vector. Give a column or one number.")
    column = pd.Series(values, scope.index, name=label, copy=False)
    if (is_undefined := column.isna().to_numpy()).any():
        for mask in expression.find_missing(scope).values():
            is_undefined = is_undefined & ~mask
        inputs = [scope.columns[name] for name in expression.columns] or [column]
        raise_for_invalid_rows(
            is_undefined, inputs, f"{label} must be defined", "Correct the value."
        )
    return column


def _format_distinct_values(column: pd.Series[Any]) -> str:
    values = column.dropna().drop_duplicates().sort_values()
    return format_list(
        repr(value) if isinstance(value, str) else format_value(value)
        for value in values[:_MAX_LISTED_VALUES]
    )


def _validate_times(argument: str, column: pd.Series[Any]) -> FloatArray:
    values = to_float_array(column, "A time")
    raise_for_invalid_rows(
        values < 0, column, "A time cannot be negative", "Correct or remove these rows."
    )
    if argument != "upper":
        raise_for_invalid_rows(
            np.isinf(values),
            column,
            "A time must be finite",
            "For a row without an event, give the last time that it was seen.",
        )
    return values


def _validate_events(column: pd.Series[Any]) -> BoolArray:
    """Return the event indicator `column`, which must be 0/1 or true/false, as booleans."""
    codes = column
    if is_factor(column):
        values_by_text = {"0": 0.0, "1": 1.0, "false": 0.0, "true": 1.0}
        levels = (
            level.code if isinstance(level, ValueLabel) else level
            for level in column.cat.categories
        )
        level_values = [values_by_text.get(format_value(level).lower(), np.nan) for level in levels]
        codes = pd.Series(level_values).take(column.cat.codes.to_numpy())
    values = codes.to_numpy(dtype=float)
    is_invalid = (values != 0) & (values != 1)
    if is_invalid.any():
        name = quote_name(str(column.name))
        # The largest numeric code is usually the event, but any text value could be.
        if is_factor(column):
            candidates = sorted(repr(str(level)) for level in column.unique())[
                :_MAX_SUGGESTED_CODES
            ]
        else:
            candidates = [format_value(column.max())]
        examples = (f"Surv(time, {name} == {code})" for code in candidates)
        raise_for_invalid_rows(
            is_invalid,
            column,
            f"Column {column.name!r} holds {_format_distinct_values(column)}. An event must be "
            "0/1 or true/false",
            f"Say which value is the event, as in {' or '.join(examples)}.",
        )
    return np.asarray(values == 1)


def _build_interval(
    times: Mapping[str, FloatArray], arguments: Mapping[str, pd.Series[Any]]
) -> Outcome:
    """Return the outcome of Interval(). A missing `lower` is 0, and a missing `upper` is inf."""
    lower = np.nan_to_num(times["lower"])
    upper = np.nan_to_num(times["upper"], nan=np.inf, posinf=np.inf)
    raise_for_invalid_rows(
        lower > upper,
        [arguments["lower"], arguments["upper"]],
        "An interval's lower end cannot be after its upper end",
        "Check whether the columns are swapped. Leave the upper end empty if there was no event.",
    )
    entry = times.get("entry")
    if entry is not None:
        # A left-censored row is known to have survived until its entry.
        lower = np.where(lower == 0, np.minimum(entry, upper), lower)
    exact = lower == upper
    return Outcome(lower, exact, np.where(exact, np.inf, upper), entry)


def _check_order(
    outcome: Outcome, entry: pd.Series[Any] | None, start: pd.Series[Any], end: pd.Series[Any]
) -> None:
    """Raise `DataError` if an entry is after its exit time, or equal to its event time."""
    if outcome.entry is None or entry is None:
        return
    raise_for_invalid_rows(
        outcome.entry > outcome.time,
        [entry, start] if start is end else [entry, start, end],
        "Entry cannot be after exit",
        "Check whether the columns are swapped, or remove these rows.",
    )
    raise_for_invalid_rows(
        outcome.is_exact & (outcome.entry == outcome.time),
        [entry, end],
        "An event must be later than its entry",
        "Give the times more precisely, or remove these rows.",
    )
