"""Draws a ranking of models by an information criterion."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.axes import Axes

from hazardry.plots import style

# Differences up to this size are shaded. The axis is linear there, and logarithmic beyond.
_SHADED_DELTA = 2
# The axis reaches at least this difference, so that small ones do not look large.
_MIN_AXIS_DELTA = 12
_DELTA_TICKS = (0, 2, 4, 7, 10, 20, 50, *(10**exponent for exponent in range(2, 9)))
_FACE_COLORS_BY_STATUS = {
    "converged": style.get_color(0),
    "boundary": "white",
    "unreliable": style.get_color(1),
}


def draw_ranking(
    table: pd.DataFrame, labels: Sequence[str], ax: Axes | None, *, criterion_label: str
) -> Axes:
    """Draw each model's difference from the best value of the criterion, with its weight.

    `table` has the columns delta, weight, status and optionally delta_std_error, with one row for
    each of `labels`.
    """
    ax = style.prepare_axes(ax, f"{criterion_label} above the best", "", 1.2 + 0.24 * len(table))
    positions = range(len(table))
    color = style.get_color(0)
    ax.axvspan(0, _SHADED_DELTA, color="#E2EEF6", zorder=0)
    ax.hlines(positions, 0, table.delta, color="#CCCCCC", linewidth=1)
    if "delta_std_error" in table:
        ax.errorbar(table.delta, positions, xerr=table.delta_std_error, fmt="none", color=color)
    entries = []
    for status, face_color in _FACE_COLORS_BY_STATUS.items():
        if (has_status := (table.status == status).to_numpy()).any():
            (markers,) = ax.plot(
                table.delta[has_status],
                has_status.nonzero()[0],
                "o",
                color=color,
                markerfacecolor=face_color,
                clip_on=False,
                zorder=3,
            )
            entries.append((markers, status))
    for y, text in enumerate(["Weight", *table.weight.map("{:.2f}".format)], start=-1):
        style.draw_margin_text(ax, y, text)
    ax.set_xscale("symlog", linthresh=_SHADED_DELTA, linscale=0.5)
    x_limit = max(1.3 * table.delta.max(), _MIN_AXIS_DELTA)
    ax.set(xlim=(0, x_limit), ylim=(len(table) - 0.4, -0.6))
    ticks = [tick for tick in _DELTA_TICKS if tick <= ax.get_xlim()[1]]
    ax.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
    ax.set_yticks(positions, [style.escape_text(label) for label in labels])
    style.draw_legend(ax, entries)
    return ax
