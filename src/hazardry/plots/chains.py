"""Draws MCMC chains, with one panel for each parameter or pair of parameters."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from arviz_stats.base import array_stats
from matplotlib import pyplot
from matplotlib.axes import Axes

from hazardry.arrays import FloatArray, NumericArray
from hazardry.plots import style

# The panels wrap after this many columns, which limits the width of the figure.
_MAX_COLUMNS = 3
# The autocorrelation plot ends at this lag.
_MAX_LAG = 30
# A trace is thinned to about this many draws, since each panel holds every chain.
_TRACE_POINT_COUNT = 1000
# A scatter plot of two parameters is thinned to about this many draws, to limit the file size.
_PAIR_POINT_COUNT = 2000


def _draw_trace(ax: Axes, chain: FloatArray, chain_index: int) -> None:
    thinning = style.get_thinning_slice(len(chain), _TRACE_POINT_COUNT)
    line_style = style.get_line_style(chain_index)
    draw_indices = np.arange(len(chain))
    ax.plot(draw_indices[thinning], chain[thinning], linewidth=0.4, alpha=0.7, **line_style)


def _draw_density(ax: Axes, chain: FloatArray, chain_index: int) -> None:
    grid, density, _ = array_stats.kde(chain)
    ax.plot(grid, density, linewidth=1, **style.get_line_style(chain_index))
    ax.set(yticks=[], ylim=(0, 1.05 * ax.dataLim.ymax))


def _draw_autocorrelation(ax: Axes, chain: FloatArray, chain_index: int) -> None:
    autocorrelation = array_stats.autocorr(chain)[: _MAX_LAG + 1]
    ax.plot(autocorrelation, linewidth=1, **style.get_line_style(chain_index))
    style.draw_horizontal_reference(ax, 0)


# For each kind, the function that draws one chain, and the label of the x axis.
_PANELS: Mapping[str, tuple[Callable[[Axes, FloatArray, int], None], str]] = {
    "trace": (_draw_trace, "Draw"),
    "posterior": (_draw_density, ""),
    "autocorrelation": (_draw_autocorrelation, "Lag"),
}
PANEL_KINDS = tuple(_PANELS)


def draw_chains(
    kind: str, draws: FloatArray, labels: Sequence[str], is_divergent: NumericArray
) -> Axes:
    """Draw a panel for each parameter, with a color for each chain, and return the first panel.

    Args:
        kind: One of `PANEL_KINDS`.
        draws: Shape `(parameter_count, chain_count, draw_count)`.
        labels: The title of each panel.
        is_divergent: Shape `(chain_count, draw_count)`. A trace marks these draws in black.
    """
    draw_chain, xlabel = _PANELS[kind]
    column_count = min(len(labels), _MAX_COLUMNS)
    row_count = math.ceil(len(labels) / column_count)
    figure = pyplot.figure(figsize=(3.3 * column_count, 2.2 * row_count), layout="constrained")
    for panel_number, (chains, label) in enumerate(zip(draws, labels, strict=True), start=1):
        ax = figure.add_subplot(row_count, column_count, panel_number)
        style.prepare_axes(ax, xlabel, "")
        ax.set_title(style.escape_text(label), fontsize="medium")
        for chain_index, chain in enumerate(chains):
            draw_chain(ax, chain, chain_index)
        if kind == "trace":
            ax.plot(np.nonzero(is_divergent)[1], chains[is_divergent], "k.", markersize=3)
    return figure.axes[0]


def draw_pairs(draws: FloatArray, labels: Sequence[str], is_divergent: NumericArray) -> Axes:
    """Draw a scatter plot of each pair of parameters, and return the first panel.

    `draws` has shape `(parameter_count, draw_count)`. Those where `is_divergent` are black.
    """
    grid_size = len(labels) - 1
    thinned_draws = draws[:, style.get_thinning_slice(draws.shape[1], _PAIR_POINT_COUNT)]
    divergent_draws = draws[:, is_divergent]
    color = style.get_color(0)
    figsize = (1.6 * grid_size + 1.5, 1.6 * grid_size + 1)
    figure = pyplot.figure(figsize=figsize, layout="constrained")
    for x_index, y_index in itertools.combinations(range(len(labels)), 2):
        ax = figure.add_subplot(grid_size, grid_size, (y_index - 1) * grid_size + x_index + 1)
        style.prepare_axes(ax, labels[x_index], labels[y_index])
        x, y = thinned_draws[x_index], thinned_draws[y_index]
        ax.plot(x, y, ".", color=color, markersize=1.5, alpha=0.3)
        ax.plot(divergent_draws[x_index], divergent_draws[y_index], "k.", markersize=3)
        ax.label_outer()
    return figure.axes[0]
