"""Splits the data of a competing-risks or multi-state model into that of each transition."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from hazardry.data.columns.conversion import format_value, normalize_column, raise_for_invalid_rows
from hazardry.data.columns.levels import check_spelling, encode_levels, find_levels
from hazardry.data.formula.nodes import Column, quote_name
from hazardry.data.formula.outcome import OutcomeFormula
from hazardry.data.formula.parser import parse_text, split_formula
from hazardry.data.options import validate_roles
from hazardry.data.table import Table
from hazardry.errors import DataError, format_list

# One model is fitted for each transition, so this bounds the cost of passing a wrong column.
MAX_TRANSITIONS = 100
# The name of the initial state of a competing-risks model.
EVENT_FREE = "event-free"
# The sentinel for an omitted `censored` argument. Its text appears in signatures and errors.
DEFAULT_CENSORED = "0 or 'censored'"
_LONG_FORMAT_REMEDY = (
    "Give each sojourn one row for every possible destination state, with status 1 in the row of "
    "the observed transition."
)


@dataclass(frozen=True)
class Transition:
    """One transition, with the rows that are at risk of it."""

    # The cause, or the pair of the source and destination states.
    key: Any
    # The indices of the source and destination states.
    edge: tuple[int, int]
    table: Table
    # The outcome formula with times from the origin, or None if the data has only durations.
    outcome_from_origin: str | None
    # The outcome formula on the model's clock.
    outcome: str


@dataclass(frozen=True)
class MultiStateData:
    """The states of a model and its transitions, of which the first leaves the first state."""

    states: tuple[Any, ...]
    transitions: Sequence[Transition]
    # The column of each role, as in a fit. Only "weights" can occur.
    roles: Mapping[str, str]

    def limit_pickle(self, names: Sequence[str]) -> MultiStateData:
        """Return a copy whose tables pickle only the columns in `names`."""
        transitions = [
            replace(transition, table=transition.table.limit_pickle(names))
            for transition in self.transitions
        ]
        return MultiStateData(self.states, transitions, self.roles)


def format_transition(key: object) -> str:
    """Return the display name of a cause, or of a pair of states as "a to b"."""
    return " to ".join(map(format_value, key)) if isinstance(key, tuple) else format_value(key)


def _parse_outcome_arguments(formula: str, table: Table, example: str) -> dict[str, str]:
    """Return the source text of each outcome argument. An error shows `example` as the remedy."""
    arguments = OutcomeFormula(split_formula(formula)[0], table.names).arguments
    if "event" not in arguments:
        raise DataError(
            f"Transition times must be exact or right-censored. Write the outcome as {example}."
        )
    for expression in arguments.values():
        if expression.is_stateful:
            raise DataError(
                f"{expression.label} is computed from the rows, so it would differ between "
                "transitions. Write its constants as numbers."
            )
    return {name: expression.source for name, expression in arguments.items()}


def _read_levels(table: Table, name: str) -> tuple[pd.Series[Any], list[Any]]:
    """Return the normalized column `name` and its levels, after checking their spelling."""
    raw_column = table.select([name])[name]
    column = normalize_column(raw_column)
    if not pd.api.types.is_numeric_dtype(column):
        check_spelling(column, strict=raw_column.dtype != "category")
    return column, find_levels(column)


def _check_transition_count(count: int) -> None:
    if not 0 < count <= MAX_TRANSITIONS:
        raise DataError(
            f"The data has {count:,} distinct transitions, but a model must have from 1 to "
            f"{MAX_TRANSITIONS}. Check the columns of causes or states."
        )


def split_by_cause(
    formula: str, table: Table, censored: object, weights: str | None
) -> MultiStateData:
    """Return one transition for each cause, from a `table` with one row per subject.

    The event of `formula` is a column of causes. `censored` is its value for no event, or None if
    every row has an event. `weights` names any column of frequency weights.
    """
    arguments = _parse_outcome_arguments(formula, table, "Surv(time, cause)")
    if not isinstance(event := parse_text(arguments["event"], table.names, "cause"), Column):
        raise DataError(
            f"The cause must be a column, but is {arguments['event']}. Add it to the data."
        )
    name = event.name
    levels = _read_levels(table, name)[1]
    if name.upper() == "CNSR":
        raise DataError(
            f"In CDISC ADaM data, {name} is 0 for an event and otherwise a reason for censoring. "
            "Pass a column of causes instead."
        )
    censored_values = [0, *(level for level in levels if format_value(level).lower() == "censored")]
    if censored is not DEFAULT_CENSORED:
        label_codes = table.names.get_label_codes(name)
        censored_values = [] if censored is None else [label_codes.get(str(censored), censored)]
    indices = encode_levels(pd.Series(censored_values, dtype=object), levels)
    censored_levels = [levels[index] for index in indices if index >= 0]
    if not censored_levels and censored is not None:
        raise DataError(
            f"Column {name!r} has the values {format_list(map(repr, levels))}, and not {censored}. "
            "Pass the value that means no event, as in censored='alive', or censored=None if "
            "every row has an event."
        )
    cause_levels = [level for level in levels if level not in censored_levels]
    _check_transition_count(len(cause_levels))
    transitions = []
    for state_index, cause in enumerate(cause_levels, start=1):
        cause_arguments = [
            *filter(None, [arguments.get("entry")]),
            arguments["time"],
            f"{quote_name(name)} == {cause if isinstance(cause, int | float) else str(cause)!r}",
        ]
        outcome = f"Surv({', '.join(cause_arguments)})"
        transitions.append(Transition(cause, (0, state_index), table, outcome, outcome))
    roles = validate_roles({"weights": weights})
    return MultiStateData((EVENT_FREE, *cause_levels), transitions, roles)


def split_by_transition(
    formula: str,
    table: Table,
    state_columns: Sequence[str],
    weights: str | None,
    *,
    is_clock_reset: bool,
) -> MultiStateData:
    """Return the transitions of a `table` with one row per sojourn and possible destination.

    Args:
        state_columns: The names of the columns of source and destination states.
        weights: The name of any column of frequency weights.
        is_clock_reset: Whether the clock restarts on entry to each state.
    """
    arguments = _parse_outcome_arguments(formula, table, "Surv(start, stop, status)")
    if isinstance(state_columns, str) or len(state_columns) != 2:
        raise DataError('`transition` must name two columns, as in transition=("from", "to").')
    columns, levels = zip(*(_read_levels(table, name) for name in state_columns), strict=True)
    states = list({format_value(level): level for level in (*levels[1], *levels[0])}.values())
    sources, destinations = (encode_levels(column, states) for column in columns)
    raise_for_invalid_rows(
        (sources < 0) | (destinations < 0) | (sources == destinations),
        list(columns),
        "The `transition` columns must hold two different states",
        _LONG_FORMAT_REMEDY,
    )
    # Absorbing states come last, and a state that is never entered comes first.
    order = sorted(
        range(len(states)),
        key=lambda i: (i not in sources, i in destinations, *np.flatnonzero(sources == i)[:1]),
    )
    ranks = np.argsort(order)
    sources, destinations = ranks[sources], ranks[destinations]
    states = [states[i] for i in order]
    pairs, row_counts = np.unique([sources, destinations], axis=1, return_counts=True)
    _check_transition_count(len(row_counts))
    for source in np.unique(sources):
        if np.ptp(row_counts[pairs[0] == source]):
            raise DataError(
                f"The transitions from state {format_value(states[source])} have unequal numbers "
                f"of rows. {_LONG_FORMAT_REMEDY}"
            )
    has_entry = "entry" in arguments
    if not (has_entry or is_clock_reset or np.isin(sources, destinations, invert=True).all()):
        raise DataError(
            'clock="forward" needs the start of each sojourn, as in Surv(start, stop, status). '
            'If the times are durations, pass clock="reset".'
        )
    texts = [arguments[name] for name in ("entry", "time", "event") if name in arguments]
    outcome = f"Surv({', '.join(texts)})"
    outcome_from_origin = outcome if has_entry or not is_clock_reset else None
    if is_clock_reset and has_entry:
        outcome = f"Surv(({arguments['time']}) - ({arguments['entry']}), {arguments['event']})"
    transitions = [
        Transition(
            (states[source], states[destination]),
            (source, destination),
            table.take(np.flatnonzero((sources == source) & (destinations == destination))),
            outcome_from_origin,
            outcome,
        )
        for source, destination in pairs.T.tolist()
    ]
    return MultiStateData(tuple(states), transitions, validate_roles({"weights": weights}))
