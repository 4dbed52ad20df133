"""Draws predicted curves over nonparametric estimates, and contrasts between curves."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from hazardry.arrays import FloatArray
from hazardry.plots import style
from hazardry.plots.observed import (
    ESTIMATOR_NAMES,
    draw_observed_curve,
    finalize_curve_axes,
    prepare_curve_axes,
)


def draw_predicted_curves(
    kind: str,
    curves_by_model: Mapping[str, Sequence[pd.DataFrame]],
    labels: Sequence[str],
    ax: Axes | None,
    *,
    observed_curves: Sequence[pd.DataFrame],
    net_curves: Mapping[int, pd.DataFrame] | None,
    conditions: Sequence[str],
    time_limits: tuple[float, float],
    intervals: bool,
) -> Axes:
    """Draw one model with a color for each group, or several with a color for each model.

    Args:
        curves_by_model: For each model's name, one curve frame for each of `labels`.
        observed_curves: Each group's nonparametric estimate, or an empty sequence.
        net_curves: Any Pohar Perme estimates of net survival, by group index.
        conditions: The lines of the subtitle.
        intervals: Whether to shade the intervals. Those of several models are never shaded.
    """
    ax = prepare_curve_axes(kind, ax)
    has_several_models = len(curves_by_model) > 1
    observed_style: dict[str, Any] = {
        "linewidth": 0.9,
        "linestyle": "--" if kind == "hazard" else "-",
    }
    if has_several_models:
        observed_style["color"] = style.GRAY
    for index, curve in enumerate(observed_curves):
        draw_observed_curve(ax, kind, curve, index, alpha=0.75, **observed_style)

    if has_several_models:
        entries = _draw_several_models(ax, curves_by_model, labels)
    else:
        (curves,) = curves_by_model.values()
        entries = _draw_single_model(ax, curves, labels, intervals=intervals and kind != "ttt")
    if observed_curves:
        legend_style: dict[str, Any] = observed_style | {"color": style.GRAY}
        handle = Line2D([], [], **legend_style)
        entries.append((handle, ESTIMATOR_NAMES[kind]))
    if net_curves is not None:
        for index, curve in net_curves.items():
            line_style = style.get_line_style(index)
            ax.plot(curve.x, curve.estimate, linewidth=0.9, alpha=0.75, **line_style)
        entries.append((Line2D([], [], color=style.GRAY, linewidth=0.9), "Pohar Perme"))
    style.draw_legend(ax, entries)
    style.draw_subtitle(ax, conditions)
    finalize_curve_axes(ax, kind, *time_limits)
    return ax


def _draw_single_model(
    ax: Axes, curves: Sequence[pd.DataFrame], labels: Sequence[str], *, intervals: bool
) -> list[style.LegendEntry]:
    """Draw each group's curve in the group's color, and return the legend entries."""
    entries: list[style.LegendEntry] = []
    for index, (curve, label) in enumerate(zip(curves, labels, strict=True)):
        (line,) = ax.plot(curve.x, curve.estimate, linewidth=2, **style.get_line_style(index))
        if intervals:
            style.draw_band(ax, curve.x, curve.lower, curve.upper, index)
        entries.append((line, label if len(labels) > 1 else "Model"))
    return entries


def _draw_several_models(
    ax: Axes, curves_by_model: Mapping[str, Sequence[pd.DataFrame]], labels: Sequence[str]
) -> list[style.LegendEntry]:
    """Draw with a color per model and a line style per group, and return the legend entries."""
    line_styles = [
        style.GROUP_LINE_STYLES[index % len(style.GROUP_LINE_STYLES)]
        for index in range(len(labels))
    ]
    entries: list[style.LegendEntry] = []
    for model_index, (name, curves) in enumerate(curves_by_model.items()):
        color = style.get_color(model_index)
        lines = [
            ax.plot(curve.x, curve.estimate, linewidth=1.4, color=color, linestyle=line_style)[0]
            for curve, line_style in zip(curves, line_styles, strict=True)
        ]
        entries.append((lines[0], name))
    if len(labels) > 1:
        handles = [Line2D([], [], color="black", linestyle=pattern) for pattern in line_styles]
        entries += zip(handles, labels, strict=True)
    return entries


def draw_contrast(
    table: pd.DataFrame,
    times: FloatArray,
    ax: Axes | None,
    *,
    ylabel: str,
    conditions: Sequence[str],
    start_time: float,
    is_ratio: bool,
) -> Axes:
    """Draw differences or ratios over time, with `conditions` as the lines of the subtitle.

    `table` has the columns row, estimate, lower and upper, with `len(times)` consecutive rows for
    each curve.
    """
    ax = style.prepare_axes(ax, "Time", ylabel)
    entries = []
    for index, first_row in enumerate(range(0, len(table), len(times))):
        curve = table.iloc[first_row : first_row + len(times)]
        (line,) = ax.plot(times, curve.estimate, linewidth=2, **style.get_line_style(index))
        style.draw_band(ax, times, curve.lower, curve.upper, index)
        entries.append((line, curve.row.iloc[0]))
    style.draw_subtitle(ax, conditions)
    style.draw_horizontal_reference(ax, 1.0 if is_ratio else 0.0)
    if is_ratio:
        style.set_ratio_scale(ax, "y")
    ax.autoscale_view()
    ax.set_xlim(start_time, times[-1])
    style.draw_legend(ax, entries)
    return ax
