"""Tabulates the Aalen-Johansen estimate for each group of rows."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from hazardry.arrays import FloatArray
from hazardry.data.columns.conversion import normalize_column
from hazardry.data.columns.name_lists import to_name_list
from hazardry.data.formula.nodes import backquote_name
from hazardry.data.groups import GroupedRows, group_by
from hazardry.data.model_data import parse_formula
from hazardry.data.rows import read_rows
from hazardry.errors import DataError
from hazardry.numerics.critical_values import compute_critical_value
from hazardry.transitions.aalen_johansen import estimate_aalen_johansen
from hazardry.transitions.data import MultiStateData
from hazardry.transitions.occupation import TransitionGraph


def group_transition_rows(
    data: MultiStateData, by: str | Sequence[str] | None
) -> list[GroupedRows]:
    """Return the rows of each transition, grouped by the columns `by` with common group codes."""
    names = to_name_list(by)
    transition_rows = []
    for transition in data.transitions:
        if transition.outcome_from_origin is None:
            raise DataError(
                "The Aalen-Johansen estimate needs times from the origin. Write the outcome as "
                "Surv(start, stop, status)."
            )
        formula = (
            f"{transition.outcome_from_origin} ~ {' + '.join(map(backquote_name, names)) or 1}"
        )
        outcome, design = parse_formula(formula, transition.table.names, [""], {}, data.roles)
        transition_rows.append(read_rows(formula, outcome, transition.table, design, data.roles)[0])
    all_rows = pd.concat([rows.table.select(names) for rows in transition_rows])
    all_codes, labels = group_by(
        {name: normalize_column(all_rows[name]) for name in names}, len(all_rows), "all"
    )
    splits = np.cumsum([len(rows.counts) for rows in transition_rows])[:-1]
    return [
        GroupedRows(rows, codes, labels)
        for rows, codes in zip(transition_rows, np.split(all_codes, splits), strict=True)
    ]


def tabulate_aalen_johansen(
    data: MultiStateData,
    transition_rows: Sequence[GroupedRows],
    start_state: int,
    start_time: float,
    times: FloatArray,
    level: float,
) -> pd.DataFrame:
    """Return each group's state probabilities at `times`, given `start_state` at `start_time`.

    The columns are the group labels, state, time, estimate, std_error, and the limits lower and
    upper at the confidence `level`.
    """
    graph = TransitionGraph(len(data.states), [transition.edge for transition in data.transitions])
    tables = []
    for group in range(len(transition_rows[0].labels)):
        risk_sets = [rows.get_risk_sets(group) for rows in transition_rows]
        columns = estimate_aalen_johansen(
            graph, risk_sets, start_state, start_time, times, compute_critical_value(level)
        )
        tables.append({"state": pd.Index(data.states).repeat(len(times)), **columns})
    return transition_rows[0].stack_tables(list(tables))
