"""The colors, axes, legends and reference lines that all plots share."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from matplotlib import ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
lazy from matplotlib import pyplot

from hazardry.errors import DataError

# An artist and its label.
type LegendEntry = tuple[Artist, object]

GRAY = "#555555"
# Okabe and Ito's palette, which most color-blind readers can distinguish.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
# These distinguish groups where the colors already distinguish models or states.
GROUP_LINE_STYLES: tuple[Any, ...] = ("-", "--", ":", "-.")
# Each color is used once solid and once dashed. Further curves would repeat a style.
MAX_CURVES = 2 * len(COLORS)

_REFERENCE_LINE_STYLE: dict[str, Any] = {"color": GRAY, "linewidth": 0.8, "linestyle": ":"}
_QUANTITY_LABELS = {"cdf": "Share that has failed", "rmst": "Restricted mean survival time"}
# More points in one series would only make the image file larger.
_TARGET_POINT_COUNT = 4000
# Bounds are clipped to this magnitude, so that an infinite one still fills the axes.
_MAX_BAND_MAGNITUDE = 1e30
# The range of a band runs from the first quantile of its lower bounds to the second of its upper
# bounds, which excludes the times at which it diverges.
_BAND_RANGE_QUANTILES = (0.1, 0.9)
# A band extends the axes by at most its range over this number, on each side of that range.
_BAND_MARGIN_DIVISOR = 3
# A ratio axis that spans less than this factor has too few ticks at 1, 2 and 5 times a power of 10.
_LINEAR_TICKS_MAX_SPAN = 4
# From this factor on, it has ticks only at the powers of 10.
_DECADE_TICKS_MIN_SPAN = 1000


def prepare_axes(ax: Axes | None, xlabel: str, ylabel: str, height: float = 4.2) -> Axes:
    """Label and return `ax`, or the axes of a new figure of `height` inches if it is None."""
    if ax is None:
        ax = pyplot.subplots(figsize=(6.6, height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    ax.set(xlabel=escape_text(xlabel), ylabel=escape_text(ylabel))
    return ax


def escape_text(value: object) -> str:
    """Return `value` as text, escaping the dollar signs that Matplotlib would parse as mathtext."""
    return str(value).replace("$", r"\$")


def format_quantity(name: str) -> str:
    """Return the axis label for the quantity `name`."""
    return _QUANTITY_LABELS.get(name, name.replace("_", " ").capitalize())


def get_color(index: int) -> str:
    """Return the color of the curve at `index`, cycling through the palette."""
    return COLORS[index % len(COLORS)]


def get_line_style(index: int) -> dict[str, Any]:
    """Return the line properties of the curve at `index`, which is dashed once colors repeat."""
    return {"color": get_color(index), "linestyle": "--" if index >= len(COLORS) else "-"}


def check_curve_count(curve_count: int) -> None:
    """Raise a `DataError` unless `curve_count` is between 1 and `MAX_CURVES`."""
    if not curve_count:
        raise DataError("There are no rows to plot. Pass `data` with at least one row.")
    if curve_count > MAX_CURVES:
        raise DataError(
            f"The plot would have {curve_count:,} curves; the limit is {MAX_CURVES}. Pass fewer "
            "rows, or group by a column with fewer values."
        )


def get_thinning_slice(length: int, target_count: int = _TARGET_POINT_COUNT) -> slice:
    """Return a slice of evenly spaced elements, fewer than `2 * target_count` of `length`."""
    return slice(None, None, max(length // target_count, 1))


def draw_band(
    ax: Axes, x: ArrayLike, lower: ArrayLike, upper: ArrayLike, color_index: int, **properties: Any
) -> None:
    """Shade the interval from `lower` to `upper`.

    Only its central range extends the y limits, since a diverging bound would flatten the curves.
    """
    data_limits = ax.dataLim.frozen()
    bounds = np.array([lower, upper], dtype=float)
    clipped_lower, clipped_upper = bounds.clip(-_MAX_BAND_MAGNITUDE, _MAX_BAND_MAGNITUDE)
    color = get_color(color_index)
    ax.fill_between(
        x, clipped_lower, clipped_upper, color=color, alpha=0.15, linewidth=0, **properties
    )
    ax.dataLim.set(data_limits)
    if (is_finite := np.isfinite(bounds).all(axis=0)).any():
        bottom = np.quantile(clipped_lower[is_finite], _BAND_RANGE_QUANTILES[0])
        top = np.quantile(clipped_upper[is_finite], _BAND_RANGE_QUANTILES[1])
        margin = (top - bottom) / _BAND_MARGIN_DIVISOR
        visible_bounds = bounds[:, is_finite].clip(bottom - margin, top + margin)
        ax.update_datalim([(0, visible_bounds.min()), (0, visible_bounds.max())], updatex=False)


def draw_legend(ax: Axes, entries: Sequence[LegendEntry], **placement: Any) -> None:
    """Draw a legend of `entries`, unless there are fewer than two."""
    if len(entries) > 1:
        handles, labels = zip(*entries, strict=True)
        escaped_labels = [escape_text(label) for label in labels]
        ax.legend(handles, escaped_labels, frameon=False, fontsize="small", **placement)


def draw_subtitle(ax: Axes, lines: Sequence[str]) -> None:
    """Write any `lines` above the upper right corner of the axes."""
    if lines:
        ax.set_title(escape_text("\n".join(lines)), loc="right", fontsize="small")


def draw_margin_text(ax: Axes, y: float, text: str) -> None:
    """Write `text` to the right of the axes, at the data coordinate `y`."""
    ax.text(1.02, y, text, transform=ax.get_yaxis_transform(), va="center", fontsize="small")


def draw_horizontal_reference(ax: Axes, y: float) -> None:
    """Draw a dotted reference line at `y`, behind the curves."""
    ax.axhline(y, zorder=1, **_REFERENCE_LINE_STYLE)


def draw_vertical_reference(ax: Axes, x: float) -> None:
    """Draw a dotted reference line at `x`."""
    ax.axvline(x, **_REFERENCE_LINE_STYLE)


def draw_diagonal(ax: Axes) -> None:
    """Draw the line y = x without changing the data limits."""
    data_limits = ax.dataLim.frozen()
    ax.axline((0, 0), slope=1, zorder=1, **_REFERENCE_LINE_STYLE)
    ax.dataLim.set(data_limits)


def set_ratio_scale(ax: Axes, axis_name: Literal["x", "y"]) -> None:
    """Give one axis a log scale whose ticks are labeled as decimals rather than as powers."""
    ax.set(**{f"{axis_name}scale": "log"})
    ax.autoscale_view()
    axis = ax.xaxis if axis_name == "x" else ax.yaxis
    minimum, maximum = axis.get_view_interval()
    span = maximum / minimum
    if span < _LINEAR_TICKS_MAX_SPAN:
        axis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 2.5, 5, 10]))
    else:
        multiples = (1, 2, 5) if span < _DECADE_TICKS_MIN_SPAN else (1,)
        axis.set_major_locator(ticker.LogLocator(subs=multiples))
    axis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
    axis.set_minor_locator(ticker.NullLocator())
