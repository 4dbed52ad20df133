"""Draws predictive checks, pointwise diagnostics and Bayes factors."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from hazardry.arrays import FloatArray
from hazardry.data.columns.conversion import format_value
from hazardry.plots import style
from hazardry.plots.observed import draw_observed_curve, finalize_curve_axes, prepare_curve_axes

# Only this many of the largest values above a threshold are labeled, to limit overlapping text.
_MAX_ANNOTATIONS = 8


def mark_unreliable(ax: Axes) -> None:
    """Add a title which warns that the plot is based on unreliable draws."""
    ax.set_title("Unreliable draws", loc="left", color=style.get_color(1), fontsize="small")


def draw_predictive_check(
    observed_curves: Sequence[pd.DataFrame],
    replicates: Iterable[Sequence[pd.DataFrame]],
    labels: Sequence[str],
    ax: Axes | None,
    *,
    end_time: float,
) -> Axes:
    """Draw the survival curves of simulated data sets behind those of the observed data.

    `observed_curves`, and each of the `replicates`, has one curve frame for each of `labels`.
    """
    ax = prepare_curve_axes("survival", ax)
    for curves in replicates:
        for index, curve in enumerate(curves):
            draw_observed_curve(ax, "survival", curve, index, alpha=0.15, linewidth=0.6)
    entries: list[style.LegendEntry] = []
    for index, (curve, label) in enumerate(zip(observed_curves, labels, strict=True)):
        draw_observed_curve(ax, "survival", curve, index, color="black", linewidth=1.2)
        entries.append((Line2D([], [], **style.get_line_style(index)), label))
    entries.append((Line2D([], [], color="black"), "Kaplan-Meier of the data"))
    style.draw_legend(ax, entries)
    finalize_curve_axes(ax, "survival", 0, end_time)
    return ax


def draw_pointwise_diagnostic(
    labels: pd.Series[Any], values: FloatArray, threshold: float, ylabel: str, ax: Axes | None
) -> Axes:
    """Draw one value for each row or group, and label the largest of those above `threshold`.

    The name of the series `labels` is the noun for one unit, such as "row".
    """
    ax = style.prepare_axes(ax, f"Each {labels.name}, in order", ylabel)
    positions = np.arange(1, len(values) + 1)
    is_flagged = values > threshold
    unflagged_indices = np.flatnonzero(~is_flagged)
    unflagged_indices = unflagged_indices[style.get_thinning_slice(len(unflagged_indices))]
    x, y = positions[unflagged_indices], values[unflagged_indices]
    ax.plot(x, y, ".", color=style.get_color(0), markersize=4)
    ax.plot(positions[is_flagged], values[is_flagged], "o", color=style.get_color(1), markersize=4)
    for index in np.argsort(-values)[:_MAX_ANNOTATIONS]:
        if is_flagged[index]:
            ax.annotate(
                style.escape_text(format_value(labels.iloc[index])),
                (positions[index], values[index]),
                xytext=(4, 2),
                textcoords="offset points",
                fontsize="small",
            )
    style.draw_horizontal_reference(ax, threshold)
    return ax


def draw_bayes_factors(table: pd.DataFrame, labels: Sequence[str], ax: Axes | None) -> Axes:
    """Draw each model's log pseudo-Bayes factor against its log Bayes factor.

    `table` has the columns log_bayes_factor, std_error and log_pseudo_bayes_factor, with one row
    for each of `labels`. The error bars span two standard errors on each side.
    """
    ax = style.prepare_axes(ax, "Log Bayes factor", "Log pseudo-Bayes factor")
    x, y = table.log_bayes_factor, table.log_pseudo_bayes_factor
    ax.errorbar(x, y, xerr=2 * table.std_error, fmt="o", color=style.get_color(0), markersize=5)
    for label, point in zip(labels, zip(x, y, strict=True), strict=True):
        text = style.escape_text(label)
        ax.annotate(text, point, (4, 4), textcoords="offset points", fontsize="small")
    ax.margins(0.15)
    style.draw_diagonal(ax)
    return ax
