"""Draws the results of a simulation study."""

import pandas as pd
from matplotlib.axes import Axes

from hazardry.plots import style


def draw_performance_measure(
    table: pd.DataFrame, ax: Axes | None, *, measure_label: str, reference_value: float | None
) -> Axes:
    """Draw a point for each model, with two Monte Carlo standard errors on each side.

    `table` has the columns label, model, estimate and std_error. Each distinct label gets one row
    of the plot. A vertical line marks any `reference_value`.
    """
    label_indices, labels = pd.factorize(table.label)
    models = list(table.model.unique())
    height = 1.2 + len(labels) * (0.17 + 0.05 * len(models))
    ax = style.prepare_axes(ax, f"{measure_label} (± 2 Monte Carlo errors)", "", height)
    entries: list[style.LegendEntry] = []
    for index, model in enumerate(models):
        is_model = (table.model == model).to_numpy()
        # The models are offset vertically within each row, so that their points do not overlap.
        positions = label_indices[is_model] + 0.7 * ((index + 0.5) / len(models) - 0.5)
        error_bars = ax.errorbar(
            table.estimate[is_model],
            positions,
            xerr=2 * table.std_error[is_model],
            fmt="o" if index < len(style.COLORS) else "s",
            color=style.get_color(index),
            markersize=4,
            linewidth=1,
        )
        entries.append((error_bars.lines[0], model))
    if reference_value is not None:
        style.draw_vertical_reference(ax, reference_value)
    tick_labels = [style.escape_text(label) for label in labels]
    ax.set_yticks(range(len(labels)), tick_labels, fontsize="small")
    ax.set_ylim(len(labels) - 0.4, -0.6)
    style.draw_legend(ax, entries, loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def draw_baseline_hazards(table: pd.DataFrame, ax: Axes | None, *, subtitle: str) -> Axes:
    """Draw each model's fitted baseline hazards over the replicates, and the true hazard.

    `table` has the columns model, time, median, lower, upper and truth.
    """
    ax = style.prepare_axes(ax, "Time", "Baseline hazard\n(median and middle 95% of the fits)")
    entries: list[style.LegendEntry] = []
    for index, (model, curve) in enumerate(table.groupby("model", sort=False)):
        (line,) = ax.plot(curve.time, curve["median"], **style.get_line_style(index))
        style.draw_band(ax, curve.time, curve.lower, curve.upper, index)
        entries.append((line, model))
    # Every model's rows hold the same true hazard.
    (line,) = ax.plot(curve.time, curve.truth, "k--", linewidth=1.5)
    entries.append((line, "Truth"))
    style.draw_subtitle(ax, [subtitle])
    ax.set(xlim=(0, table.time.max()), ylim=(0, 1.05 * ax.dataLim.ymax))
    style.draw_legend(ax, entries)
    return ax
