"""Draws the distribution of each group's observed times, separately for events and censored rows.

Each of the `groups` is a frame with the columns time, weight and has_event.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from hazardry.arrays import FloatArray
from hazardry.numerics.weighted_quantiles import compute_weighted_quantiles
from hazardry.plots import style

# A histogram has the square root of the largest group's size as its number of bin edges, within
# these bounds.
_BIN_EDGE_COUNT_BOUNDS = (6, 40)
# Tukey's rule: a whisker extends at most this many interquartile ranges from the box.
_WHISKER_LENGTH = 1.5
# The outliers of a box are thinned to about this many, to limit the file size.
_TARGET_OUTLIER_COUNT = 200
# A violin smooths this many bins, so that its kernel matrix does not grow with the row count.
_VIOLIN_BIN_COUNT = 200


def _split_by_event(group: pd.DataFrame) -> list[tuple[FloatArray, FloatArray]]:
    """Return the times and weights of the events, and then those of the censored rows."""
    subsets = group[group.has_event], group[~group.has_event]
    return [(subset.time.to_numpy(), subset.weight.to_numpy()) for subset in subsets]


def draw_histograms(groups: Sequence[pd.DataFrame], labels: Sequence[str], ax: Axes | None) -> Axes:
    """Draw each group's events as a filled histogram, and its censored rows as a dotted one."""
    ax = style.prepare_axes(ax, "Observed time", "Count")
    max_time = max(group.time.max() for group in groups)
    max_size = max(group.weight.sum() for group in groups)
    edges = np.linspace(0, max_time, int(np.clip(np.sqrt(max_size), *_BIN_EDGE_COUNT_BOUNDS)))
    entries: list[style.LegendEntry] = []
    for index, (group, label) in enumerate(zip(groups, labels, strict=True)):
        event_counts, censored_counts = (
            np.histogram(times, edges, weights=weights)[0]
            for times, weights in _split_by_event(group)
        )
        color = style.get_color(index)
        ax.stairs(event_counts, edges, fill=True, color=color, alpha=0.2)
        outline = ax.stairs(event_counts, edges, color=color, linewidth=1.4)
        entries.append((outline, f"{label}: events"))
        ax.stairs(censored_counts, edges, color=color, linestyle=":", linewidth=1.2)
    entries.append((Line2D([], [], color=style.GRAY, linestyle=":"), "Censored"))
    style.draw_legend(ax, entries)
    ax.set_xlim(0, max_time)
    return ax


def draw_boxes_or_violins(
    kind: str,
    groups: Sequence[pd.DataFrame],
    labels: Sequence[str],
    ax: Axes | None,
    *,
    max_time: float,
) -> Axes:
    """Draw two shapes of this `kind` ("box" or "violin") for each group: events and censored."""
    ax = style.prepare_axes(ax, "", "Observed time")
    draw_shape = _draw_box if kind == "box" else _draw_violin
    for index, group in enumerate(groups):
        color = style.get_color(index)
        for (times, weights), offset, face_color in zip(
            _split_by_event(group), (-0.19, 0.19), (color, "white"), strict=True
        ):
            if len(times):
                draw_shape(ax, times, weights, index + offset, color, face_color)
    ax.set_xticks(range(len(labels)), [style.escape_text(label) for label in labels])
    ax.set(xlim=(-0.6, len(labels) - 0.4), ylim=(0, 1.2 * max_time))
    handles = [
        Patch(facecolor=face_color, edgecolor=style.GRAY, alpha=0.6, label=label)
        for label, face_color in (("Events", style.GRAY), ("Censored", "white"))
    ]
    ax.legend(handles=handles, frameon=False, fontsize="small", ncols=2, loc="upper right")
    return ax


def _draw_box(
    ax: Axes, times: FloatArray, weights: FloatArray, x: float, edge_color: str, face_color: str
) -> None:
    """Draw a box plot of the weighted `times`, centered at `x`."""
    q1, median, q3 = compute_weighted_quantiles(times, weights, np.array([0.25, 0.5, 0.75]))
    max_distance = _WHISKER_LENGTH * (q3 - q1)
    is_inlier = (times >= q1 - max_distance) & (times <= q3 + max_distance)
    outliers = np.unique(times[~is_inlier])
    statistics = {
        "q1": q1,
        "med": median,
        "q3": q3,
        "fliers": outliers[style.get_thinning_slice(len(outliers), _TARGET_OUTLIER_COUNT)],
        "whislo": times[is_inlier].min(initial=q1),
        "whishi": times[is_inlier].max(initial=q3),
    }
    ax.bxp(
        [statistics],
        [x],
        widths=0.3,
        patch_artist=True,
        manage_ticks=False,
        boxprops={"facecolor": (face_color, 0.5), "edgecolor": edge_color},
        medianprops={"color": "black"},
        whiskerprops={"color": edge_color},
        capprops={"color": edge_color},
        flierprops={"markersize": 2.5, "markeredgecolor": edge_color},
    )


def _draw_violin(
    ax: Axes, times: FloatArray, weights: FloatArray, x: float, edge_color: str, face_color: str
) -> None:
    """Draw a Gaussian kernel density of the weighted `times` and their median, centered at `x`."""
    median = compute_weighted_quantiles(times, weights, np.array([0.5]))[0]
    if np.ptp(times):
        counts, edges = np.histogram(times, _VIOLIN_BIN_COUNT, weights=weights)
        centers = (edges[1:] + edges[:-1]) / 2
        # Scott's rule.
        standard_deviation = np.sqrt(np.cov(times, aweights=weights, ddof=0))
        bandwidth = standard_deviation * max(weights.sum(), 1) ** -0.2
        density = np.exp(-0.5 * (np.subtract.outer(centers, centers) / bandwidth) ** 2) @ counts
        half_width = 0.17 * density / density.max()
        left, right = x - half_width, x + half_width
        ax.fill_betweenx(centers, left, right, facecolor=(face_color, 0.5), edgecolor=edge_color)
    ax.hlines(median, x - 0.08, x + 0.08, color="black", linewidth=1.2)
