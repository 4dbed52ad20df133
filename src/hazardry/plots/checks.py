"""Draws coefficients, residuals and calibration."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from hazardry.arrays import FloatArray
from hazardry.plots import style
from hazardry.plots.observed import draw_observed_curve

# A time axis on a transformed scale has at most this many ticks.
_TIME_TICK_COUNT = 6


def draw_forest(effects: pd.DataFrame, ax: Axes | None) -> Axes:
    """Draw each row of a coefficient table with its interval, grouped by block.

    The `effects` are shown as ratios if all have a `ratio_kind`, and otherwise as coefficients.
    """
    has_ratios = bool(effects.ratio_kind.notna().all())
    ratio_kinds = effects.ratio_kind.unique()
    if has_ratios:
        columns = ["term", "ratio", "ratio_lower", "ratio_upper"]
        label = ratio_kinds[0].capitalize() if len(ratio_kinds) == 1 else "Ratio"
    else:
        columns = ["term", "estimate", "lower", "upper"]
        label = "Coefficient"
    height = 1.1 + 0.34 * (len(effects) + len(ratio_kinds))
    ax = style.prepare_axes(ax, f"{label} (95% interval)", "", height)
    tick_labels: list[str] = []
    heading_indices = []
    for block_index, (block, block_rows) in enumerate(effects.groupby("block", sort=False)):
        color = style.get_color(block_index)
        if effects.block.nunique() > 1:
            heading = block_rows.ratio_kind.iloc[0] if has_ratios else block
            heading_indices.append(len(tick_labels))
            tick_labels.append(str(heading).capitalize())
        for term, estimate, lower, upper in block_rows[columns].itertuples(index=False):
            y = len(tick_labels)
            if np.isnan(lower):
                style.draw_margin_text(ax, y, "no interval")
            else:
                ax.plot([lower, upper], [y, y], color=color)
                ax.plot(estimate, y, "s", color=color, markersize=5)
                style.draw_margin_text(ax, y, f"{estimate:#.3g} ({lower:#.3g} to {upper:#.3g})")
            tick_labels.append(style.escape_text(term))
    style.draw_vertical_reference(ax, 1.0 if has_ratios else 0.0)
    if has_ratios:
        style.set_ratio_scale(ax, "x")
    ax.set_yticks(range(len(tick_labels)), tick_labels)
    for index in heading_indices:
        ax.get_yticklabels()[index].set(fontweight="bold", fontsize="small")
    ax.set_ylim(len(tick_labels) - 0.4, -0.6)
    ax.spines["left"].set_visible(False)
    ax.tick_params(axis="y", length=0)
    return ax


def draw_quantile_residuals(
    normal_quantiles: FloatArray, sorted_residuals: FloatArray, ax: Axes | None
) -> Axes:
    """Draw a normal Q-Q plot. Thinning always retains the smallest and the largest residual."""
    count = len(sorted_residuals)
    indices = np.unique([*range(count)[style.get_thinning_slice(count)], count - 1])
    ax = style.prepare_axes(ax, "Normal quantile", "Randomised quantile residual")
    x, y = normal_quantiles[indices], sorted_residuals[indices]
    ax.plot(x, y, ".", color=style.get_color(0), markersize=4)
    style.draw_diagonal(ax)
    return ax


def draw_cox_snell_residuals(cumulative_hazard: pd.DataFrame, ax: Axes | None) -> Axes:
    """Draw the residuals' `cumulative_hazard`, a curve frame, with the unit exponential's."""
    ax = style.prepare_axes(ax, "Cox-Snell residual", "Cumulative hazard of the residuals")
    draw_observed_curve(ax, "cumulative_hazard", cumulative_hazard, 0, intervals=True)
    style.draw_diagonal(ax)
    return ax


def draw_residual_scatter(
    points: pd.DataFrame,
    trend: pd.DataFrame | None,
    ax: Axes | None,
    *,
    xlabel: str,
    ylabel: str,
    categories: Iterable[object] | None,
) -> Axes:
    """Draw residuals, with filled markers for events and hollow ones for censored rows.

    `points` has the columns x, residual and has_event, and `trend` is a curve frame. If x holds
    the codes of a factor, `categories` labels them.
    """
    ax = style.prepare_axes(ax, xlabel, ylabel)
    if categories is not None:
        tick_labels = [style.escape_text(category) for category in categories]
        ax.set_xticks(range(len(tick_labels)), tick_labels)
    points = points.iloc[style.get_thinning_slice(len(points))]
    entries = []
    for label, has_event, face_color in (("Event", True, None), ("Censored", False, "none")):
        subset = points[points.has_event == has_event]
        (markers,) = ax.plot(
            subset.x,
            subset.residual,
            "o",
            color=style.get_color(0),
            markerfacecolor=face_color,
            markersize=3,
            alpha=0.4,
        )
        entries.append((markers, label))
    _draw_trend(ax, trend)
    style.draw_horizontal_reference(ax, 0)
    style.draw_legend(ax, entries)
    return ax


def _draw_trend(ax: Axes, trend: pd.DataFrame | None) -> None:
    if trend is not None:
        ax.plot(trend.x, trend.estimate, color=style.get_color(1), linewidth=2)
        style.draw_band(ax, trend.x, trend.lower, trend.upper, 1)


def draw_calibration(table: pd.DataFrame, ax: Axes | None) -> Axes:
    """Draw observed against predicted survival, with one line for each time.

    `table` has the columns time, predicted, observed, lower and upper.
    """
    ax = style.prepare_axes(ax, "Predicted survival", "Observed survival (Kaplan-Meier)")
    entries = []
    for index, (time, rows) in enumerate(table.groupby("time")):
        color = style.get_color(index)
        ax.vlines(rows.predicted, rows.lower, rows.upper, color=color, linewidth=1)
        (line,) = ax.plot(rows.predicted, rows.observed, "o-", color=color, linewidth=1)
        entries.append((line, f"At time {time:.4g}"))
    style.draw_diagonal(ax)
    ax.legend(*zip(*entries, strict=True), frameon=False, fontsize="small")
    return ax


def draw_schoenfeld_residuals(
    table: pd.DataFrame,
    trend: pd.DataFrame | None,
    ax: Axes | None,
    *,
    column_name: str,
    coefficient: float,
    p_value: float,
    is_time_transformed: bool,
) -> Axes:
    """Draw the Schoenfeld residuals of one design column around its constant `coefficient`.

    `table` has the columns time, transformed and residual, and `trend` is a curve frame. The x
    axis has the transformed scale, and is labeled with the original times.
    """
    x, y, times = (table[name].to_numpy() for name in ("transformed", "residual", "time"))
    ax = style.prepare_axes(ax, "Time", f"Log hazard ratio of {column_name}")
    thinning = style.get_thinning_slice(len(x))
    ax.plot(x[thinning], y[thinning], "o", color=style.get_color(0), markersize=3, alpha=0.4)
    _draw_trend(ax, trend)
    style.draw_horizontal_reference(ax, coefficient)
    if is_time_transformed:
        positions = np.linspace(x[0], x[-1], _TIME_TICK_COUNT + 2)[1:-1]
        tick_times = np.unique([float(f"{time:.2g}") for time in np.interp(positions, x, times)])
        ax.set_xticks(np.interp(tick_times, times, x), [f"{time:g}" for time in tick_times])
    style.draw_subtitle(ax, [f"Test of a constant effect: p = {p_value:.2g}"])
    return ax
