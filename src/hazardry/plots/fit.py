"""Draws the phases of a fitted hazard, and survival as a surface over time and a covariate."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from mpl_toolkits.mplot3d import Axes3D  # type: ignore[import-untyped]

from hazardry.arrays import FloatArray
from hazardry.plots import style

# The keys are the direction and the pace of a phase.
_PHASE_COLORS = {
    ("rising", "speeding up"): "#F4B9A0",
    ("rising", "slowing down"): "#FBE5DA",
    ("falling", "speeding up"): "#B5D3E7",
    ("falling", "slowing down"): "#E2EEF6",
}
_DEFAULT_PHASE_COLOR = "#EEEEEE"
# The height of one curve's strip of phases, as a fraction of the axes.
_STRIP_HEIGHT = 0.04


def draw_phases(ax: Axes, phases: pd.DataFrame) -> None:
    """Shade the `phases` of the curves on `ax`, and add them to its legend.

    `phases` has the columns start, end, direction and pace, ordered by curve and then by time.
    Those of a single curve fill the background. Several curves get one strip each, at the top.
    """
    curve_indices = (phases.start == phases.start.min()).cumsum() - 1
    curve_count = curve_indices.max() + 1
    patches_by_label = {}
    for index, phase in zip(curve_indices, phases.to_dict("records"), strict=True):
        color = _PHASE_COLORS.get((phase["direction"], phase["pace"]), _DEFAULT_PHASE_COLOR)
        if curve_count == 1:
            bottom, top = 0.0, 1.0
        else:
            bottom, top = 1 - _STRIP_HEIGHT * (index + 1), 0.995 - _STRIP_HEIGHT * index
        ax.axvspan(phase["start"], phase["end"], bottom, top, color=color, linewidth=0, zorder=0)
        label = f"{phase['direction'].capitalize()}, {phase['pace']}"
        patches_by_label[label] = Patch(color=color)
    if curve_count > 1:
        # Extend the y axis so that the strips lie above the curves, and mark each strip's curve.
        bottom, top = ax.get_ylim()
        ax.set_ylim(bottom, bottom + (top - bottom) / (1 - _STRIP_HEIGHT * curve_count))
        for index in range(curve_count):
            ax.plot(
                1.012,
                0.978 - _STRIP_HEIGHT * index,
                "<",
                color=style.get_color(index),
                markersize=5,
                transform=ax.transAxes,
                clip_on=False,
            )
    legend = ax.get_legend()
    curve_handles = list(filter(None, legend.legend_handles)) if legend else []
    curve_labels = [text.get_text() for text in legend.get_texts()] if legend else []
    ax.legend(
        [*curve_handles, *patches_by_label.values()],
        [*curve_labels, *patches_by_label],
        frameon=False,
        fontsize="small",
        loc="upper center",
        bbox_to_anchor=(0.5, -0.13),
        ncols=3,
    )


def draw_survival_surface(
    times: FloatArray, values: FloatArray, survival: FloatArray, ax: Axes | None, *, covariate: str
) -> Axes:
    """Draw `survival`, of shape `(value_count, time_count)`, over the `values` of a `covariate`.

    It is a surface if `ax` is three-dimensional, and otherwise a contour plot.
    """
    ax = style.prepare_axes(ax, "Time", covariate)
    if isinstance(ax, Axes3D):
        ax.plot_surface(*np.meshgrid(times, values), survival, cmap="viridis", vmin=0, vmax=1)
        ax.set(zlabel="Survival")
    else:
        filled_contours = ax.contourf(
            times, values, survival, np.linspace(0, 1, 21), cmap="viridis"
        )
        quartile_contours = ax.contour(
            times, values, survival, [0.25, 0.5, 0.75], colors="white", linewidths=0.8
        )
        ax.clabel(quartile_contours, fontsize="small")
        ax.figure.colorbar(filled_contours, ax=ax, label="Survival", ticks=np.linspace(0, 1, 6))
    return ax
