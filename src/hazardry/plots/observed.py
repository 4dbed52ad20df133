"""Draws nonparametric estimates, and sets up the axes that they share with predicted curves."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from hazardry.arrays import FloatArray
from hazardry.plots import style


@dataclass(frozen=True)
class SurvivalScale:
    """A transform of the survival function, with the label of its y axis."""

    label: str
    from_survival: Callable[[FloatArray], FloatArray]


SURVIVAL_SCALES = {
    "survival": SurvivalScale("Survival", lambda survival: survival),
    "cdf": SurvivalScale(style.format_quantity("cdf"), lambda survival: 1 - survival),
    "loglog": SurvivalScale(
        "log(\N{MINUS SIGN}log survival)", lambda survival: np.log(-np.log(survival))
    ),
    "log_odds": SurvivalScale(
        "Log odds of failure", lambda survival: np.log((1 - survival) / survival)
    ),
}
LOG_TIME_KINDS = ("loglog", "log_odds")
# These have a y axis from 0 to 1, and can have a table of the numbers at risk.
PROBABILITY_KINDS = ("survival", "cdf")
# The kinds that have a nonparametric estimator, and its name in a legend.
ESTIMATOR_NAMES = {
    **dict.fromkeys((*SURVIVAL_SCALES, "ttt"), "Kaplan-Meier"),
    "cumulative_hazard": "Nelson-Aalen",
    "hazard": "Smoothed hazard",
}


def prepare_curve_axes(kind: str, ax: Axes | None) -> Axes:
    """Return axes with the labels and the time scale for curves of this `kind`."""
    if kind == "ttt":
        return style.prepare_axes(ax, "Scaled share that has failed", "Scaled total time on test")
    ylabel = SURVIVAL_SCALES[kind].label if kind in SURVIVAL_SCALES else style.format_quantity(kind)
    ax = style.prepare_axes(ax, "Time", ylabel, 4.6)
    if kind in LOG_TIME_KINDS:
        ax.set_xscale("log")
    return ax


def finalize_curve_axes(ax: Axes, kind: str, start_time: float, end_time: float) -> None:
    """Set the axis limits and draw any reference line for this `kind`, after its curves."""
    if kind == "ttt":
        ax.set(xlim=(0, 1.01), ylim=(0, 1.01))
        style.draw_diagonal(ax)
    elif kind in PROBABILITY_KINDS:
        ax.set(xlim=(start_time, end_time), ylim=(0, 1.02))
    elif kind.startswith("hazard_"):
        ax.set_xlim(start_time, end_time)
        style.draw_horizontal_reference(ax, 0)
    elif kind not in SURVIVAL_SCALES:
        ax.set(xlim=(start_time, end_time), ylim=(0, 1.06 * ax.dataLim.ymax))


def draw_observed_curves(
    kind: str,
    curves: Sequence[pd.DataFrame],
    labels: Sequence[str],
    ax: Axes | None,
    *,
    end_time: float,
    intervals: bool,
) -> Axes:
    """Draw the nonparametric estimate of each group, from one curve frame for each of `labels`."""
    ax = prepare_curve_axes(kind, ax)
    lines = [
        draw_observed_curve(ax, kind, curve, index, intervals=intervals)
        for index, curve in enumerate(curves)
    ]
    style.draw_legend(ax, list(zip(lines, labels, strict=True)))
    finalize_curve_axes(ax, kind, 0, end_time)
    return ax


def draw_observed_curve(
    ax: Axes,
    kind: str,
    curve: pd.DataFrame,
    group_index: int,
    *,
    intervals: bool = False,
    **properties: Any,
) -> Artist:
    """Draw one group's curve frame, and return its line. `properties` override the line's style."""
    properties = style.get_line_style(group_index) | {"linewidth": 1.4} | properties
    is_step_function = kind not in ("ttt", "hazard")
    drawstyle = "steps-post" if is_step_function else "default"
    (line,) = ax.plot(curve.x, curve.estimate, drawstyle=drawstyle, **properties)
    if intervals and kind not in ("ttt", *LOG_TIME_KINDS):
        step = "post" if is_step_function else None
        style.draw_band(ax, curve.x, curve.lower, curve.upper, group_index, step=step)
    return line


def get_visible_ticks(ax: Axes) -> FloatArray:
    """Return the ticks of the x axis that lie within its limits."""
    start, end = ax.get_xlim()
    return np.array([tick for tick in ax.get_xticks() if start <= tick <= end])


def draw_at_risk_table(
    ax: Axes, times: FloatArray, counts: FloatArray, labels: Sequence[str], *, is_gray: bool
) -> None:
    """Fix the ticks of the x axis at `times`, and write the numbers at risk below them.

    `counts` has shape `(group_count, time_count)`. Each row has its group's color unless `is_gray`.
    """
    start_time = ax.get_xlim()[0]
    ax.set_xticks(times)

    def draw_cell(
        text: str, time: float, row_index: int, x_offset: float = 0, **properties: Any
    ) -> None:
        ax.annotate(
            text,
            (time, 0),
            (x_offset, -38 - 12 * row_index),
            xycoords=("data", "axes fraction"),
            textcoords="offset points",
            va="top",
            fontsize="small",
            annotation_clip=False,
            **properties,
        )

    rows = [[f"{count:,.0f}" for count in group_counts] for group_counts in counts]
    # The labels end to the left of the widest number in the first column. The unit is points.
    label_offset = -8 - 2.8 * max(len(row[0]) for row in rows)
    draw_cell("At risk", start_time, 0, label_offset, ha="right", fontweight="bold")
    for index, (label, row) in enumerate(zip(labels, rows, strict=True)):
        color = style.GRAY if is_gray else style.get_color(index)
        text = style.escape_text(label)
        draw_cell(text, start_time, index + 1, label_offset, ha="right", color=color)
        for time, cell in zip(times, row, strict=True):
            draw_cell(cell, time, index + 1, ha="center", color=color)
