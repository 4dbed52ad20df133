"""Draws estimated frailties."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from hazardry.arrays import FloatArray
from hazardry.data.columns.conversion import format_value
from hazardry.plots import style

# The figure stops growing at this many groups. More are drawn with thin lines and no labels.
_MAX_LABELED_GROUPS = 40
# More groups are thinned to about this many, since their intervals would overlap.
_TARGET_GROUP_COUNT = 500


def draw_caterpillar(table: pd.DataFrame, ax: Axes | None, *, xlabel: str, ylabel: str) -> Axes:
    """Draw each group's frailty with its interval, in increasing order.

    `table` has the columns group, estimate, lower and upper.
    """
    table = table.sort_values("estimate")
    table = table.iloc[style.get_thinning_slice(len(table), _TARGET_GROUP_COUNT)]
    height = 1.2 + 0.17 * min(len(table), _MAX_LABELED_GROUPS)
    ax = style.prepare_axes(ax, xlabel, ylabel, height)
    positions = np.arange(len(table))
    is_labeled = len(table) <= _MAX_LABELED_GROUPS
    color = style.get_color(0)
    ax.hlines(
        positions, table.lower, table.upper, color=color, linewidth=1.2 if is_labeled else 0.4
    )
    ax.plot(table.estimate, positions, "o", color=color, markersize=4 if is_labeled else 1.5)
    style.draw_vertical_reference(ax, 1)
    style.set_ratio_scale(ax, "x")
    labels = [style.escape_text(format_value(group)) for group in table.group] if is_labeled else []
    ax.set_yticks(positions[: len(labels)], labels, fontsize="small")
    return ax


def draw_survivor_frailties(
    table: pd.DataFrame, times: FloatArray, labels: Sequence[str], ax: Axes | None
) -> Axes:
    """Draw the mean frailty among survivors, shaded between its 10% and 90% quantiles.

    `table` has the columns estimate, q10 and q90, with `len(times)` consecutive rows for each of
    `labels`.
    """
    ax = style.prepare_axes(ax, "Time", "Frailty among survivors\n(mean, and 10% to 90%)")
    entries = []
    for index, label in enumerate(labels):
        curve = table.iloc[index * len(times) : (index + 1) * len(times)]
        (line,) = ax.plot(times, curve.estimate, linewidth=2, **style.get_line_style(index))
        style.draw_band(ax, times, curve.q10, curve.q90, index)
        entries.append((line, label))
    ax.set(xlim=(0, times[-1]), ylim=(0, 1.05 * ax.dataLim.ymax))
    style.draw_legend(ax, entries)
    return ax
