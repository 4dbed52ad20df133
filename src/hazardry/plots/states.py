"""Draws the predictions of competing-risks and multi-state models, with a color for each state."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from hazardry.arrays import FloatArray
from hazardry.data.columns.conversion import format_value
from hazardry.plots import style


def draw_stacked_probabilities(
    probabilities: FloatArray,
    times: FloatArray,
    states: Sequence[Any],
    ax: Axes | None,
    *,
    reference_value: float | None,
) -> Axes:
    """Draw `probabilities`, of shape `(state_count, time_count)`, as stacked areas."""
    ax = style.prepare_axes(ax, "Time", "Probability")
    colors = [style.get_color(index) for index in range(len(states))]
    areas = ax.stackplot(times, probabilities, colors=colors, alpha=0.8)
    ax.set_ylim(0, 1)
    entries = list(zip(areas, map(format_value, states), strict=True))
    _finalize_axes(ax, times, entries, reference_value)
    return ax


def draw_state_curves(
    table: pd.DataFrame,
    times: FloatArray,
    states: Sequence[Any],
    ax: Axes | None,
    *,
    ylabel: str,
    observed: pd.DataFrame | None,
    reference_value: float | None,
) -> Axes:
    """Draw a curve for each state and group, with a line style for each group.

    Args:
        table: The columns row, state, estimate, lower and upper, at each of `times`.
        observed: Any Aalen-Johansen estimates, with the columns row, state, time and estimate.
        reference_value: The y coordinate of any horizontal reference line.
    """
    ax = style.prepare_axes(ax, "Time", ylabel)
    groups = list(table.row.unique())
    entries: list[style.LegendEntry] = []
    for (group, state), curve in table.groupby(["row", "state"], sort=False):
        state_index, group_index = states.index(state), groups.index(group)
        color, line_style = style.get_color(state_index), style.GROUP_LINE_STYLES[group_index]
        (line,) = ax.plot(times, curve.estimate, color=color, linestyle=line_style, linewidth=2)
        style.draw_band(ax, times, curve.lower, curve.upper, state_index)
        if group_index == 0:
            entries.append((line, format_value(state)))
    if len(groups) > 1:
        entries += [
            (Line2D([], [], color="black", linestyle=style.GROUP_LINE_STYLES[index]), group)
            for index, group in enumerate(groups)
        ]
    if observed is not None:
        for (_, state), curve in observed.groupby(["row", "state"], sort=False):
            color = style.get_color(states.index(state))
            ax.step(curve.time, curve.estimate, where="post", color=color, linewidth=0.8)
        entries.append((Line2D([], [], color=style.GRAY, linewidth=0.8), "Aalen-Johansen"))
    _finalize_axes(ax, times, entries, reference_value)
    return ax


def _finalize_axes(
    ax: Axes, times: FloatArray, entries: Sequence[style.LegendEntry], reference_value: float | None
) -> None:
    if reference_value is not None:
        style.draw_horizontal_reference(ax, reference_value)
    ax.set_xlim(times[0], times[-1])
    style.draw_legend(ax, entries, loc="upper left", bbox_to_anchor=(1, 1))
