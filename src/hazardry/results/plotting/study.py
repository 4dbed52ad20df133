"""Plots of a simulation study."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from hazardry.errors import DataError, format_list, make_unknown_name_error
from hazardry.plots import style
from hazardry.plots.study import draw_baseline_hazards, draw_performance_measure
lazy from hazardry.results.study import Study

# The performance measures, each with its ideal value if it has one.
_REFERENCE_VALUES = {
    "bias": 0,
    "coverage": 0.95,
    "r_hat": 1,
    "mse": 0,
    "power": None,
    "width": None,
    "mean": None,
    "ess_bulk": None,
}
_MEASURE_LABELS = {
    "mse": "Mean squared error",
    "r_hat": "R-hat",
    "share": "Share of the replicates in which it was picked",
}
_FILTER_COLUMNS = ("scenario", "n", "model", "block", "term", "criterion")
# Each combination of these columns has one row in the plot of a measure.
_LABEL_COLUMNS = ("criterion", "scenario", "n", "term")
# The figure's height grows with its rows, so their number is limited.
_MAX_PLOT_ROWS = 80


def plot_study(study: Study, kind: str, ax: Axes | None, **filters: Any) -> Axes:
    """Plot a performance measure, the selected models ("choices") or the baseline hazards.

    Each of the `filters` names a column, and gives the value or values of it to include.
    """
    if kind == "hazard":
        return _plot_hazards(_filter_rows(study.hazards, filters), ax)
    if kind == "choices":
        table = study.choices
        filters = {"criterion": table.criterion[:1].tolist(), **filters}
        return _plot_measure(_filter_rows(table, filters), "share", ax)
    if kind not in _REFERENCE_VALUES or kind not in (table := study.parameters):
        valid_kinds = [
            *(name for name in _REFERENCE_VALUES if name in study.parameters),
            "choices",
            "hazard",
        ]
        raise make_unknown_name_error("plot of this study", kind, valid_kinds)
    return _plot_measure(_filter_rows(table[table[kind].notna()], filters), kind, ax)


def _filter_rows(table: pd.DataFrame, filters: Mapping[str, Any]) -> pd.DataFrame:
    """Return the rows that match all `filters`. An unknown column or value is an error."""
    valid_names = [name for name in _FILTER_COLUMNS if name in table]
    for name, argument in filters.items():
        if name not in valid_names:
            raise make_unknown_name_error("keyword", name, valid_names)
        values = list(argument) if np.ndim(argument) else [argument]
        for value in set(values) - set(table[name]):
            raise make_unknown_name_error(name, value, table[name].unique())
        table = table[table[name].isin(values)]
    if table.empty:
        raise DataError("No fit produced values for this plot. See `fits` for each fit's status.")
    return table


def _format_row_labels(table: pd.DataFrame) -> pd.Series[str]:
    """Return each row's label from the `_LABEL_COLUMNS` that vary, or else from the last one."""
    table = table.assign(n="n=" + table.n.astype(str))
    if "term" in table:
        table = table.assign(term=table.block + ":" + table.term)
    columns = table[[name for name in _LABEL_COLUMNS if name in table]]
    varying_columns = columns.loc[:, columns.nunique() > 1]
    label_columns = varying_columns if varying_columns.shape[1] else columns.iloc[:, -1:]
    return label_columns.agg(", ".join, axis=1)


def _plot_measure(table: pd.DataFrame, measure: str, ax: Axes | None) -> Axes:
    """Plot the column `measure` of `table` for each model, with its Monte Carlo standard error."""
    labels = _format_row_labels(table)
    if (row_count := labels.nunique()) > _MAX_PLOT_ROWS:
        raise DataError(
            f"The plot would have {row_count:,} rows; the limit is {_MAX_PLOT_ROWS}. Filter them, "
            f"as in scenario={table.scenario.iloc[0]!r}."
        )
    style.check_curve_count(table.model.nunique())
    points = table[["model"]].assign(
        label=labels, estimate=table[measure], std_error=table[f"{measure}_mcse"]
    )
    return draw_performance_measure(
        points,
        ax,
        measure_label=_MEASURE_LABELS.get(measure, style.format_quantity(measure)),
        reference_value=_REFERENCE_VALUES.get(measure),
    )


def _plot_hazards(table: pd.DataFrame, ax: Axes | None) -> Axes:
    """Plot the baseline hazards of the only scenario in `table`, at its largest sample size."""
    if len(scenarios := table.scenario.unique()) > 1:
        raise DataError(
            f"The hazard plot takes one scenario, as in scenario={scenarios[0]!r}. Choose from: "
            f"{format_list(scenarios)}."
        )
    sample_size = table.n.max()
    table = table[table.n == sample_size]
    style.check_curve_count(table.model.nunique())
    return draw_baseline_hazards(table, ax, subtitle=f"{scenarios[0]}, n={sample_size:,}")
