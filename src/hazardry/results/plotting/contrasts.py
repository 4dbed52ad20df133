"""Plots of the difference or ratio between the curves at two covariate values."""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from hazardry.data.columns.conversion import format_value
from hazardry.data.columns.name_lists import to_name_list
from hazardry.data.table import Table
from hazardry.errors import DataError
from hazardry.plots import style
from hazardry.plots.curves import draw_contrast
from hazardry.prediction.row_options import RowOptions
from hazardry.results.plotting.curves import build_time_grid, describe_conditions, get_origin
lazy from hazardry.results.prediction import GroupColumns, PredictionMixin

# Each of these kinds is the ratio contrast of a quantity.
RATIO_KINDS = {"hazard_ratio": "hazard", "odds_ratio": "odds"}


def plot_contrast(result: PredictionMixin, kind: str, ax: Axes | None, **options: Any) -> Axes:
    """Plot one of the `RATIO_KINDS`, or the contrast of the quantity `kind` in option `between`."""
    if kind not in RATIO_KINDS:
        return _plot_quantity_contrast(result, kind, ax, **options)
    options.setdefault("scale", "ratio")
    if "between" not in options:
        options["between"] = _infer_between(result, options.pop("by", None))
    return _plot_quantity_contrast(result, RATIO_KINDS[kind], ax, **options)


def _infer_between(result: PredictionMixin, by: GroupColumns) -> Mapping[str, Any]:
    """Return `between` for the binary covariate `by`, or else for the model's only covariate."""
    training = result._training
    names = to_name_list(by) or training.design.without_life_table.inputs
    if len(names) == 1:
        labels = result._select_rows(None, RowOptions(by=names, net=training.has_background)).labels
        if len(labels) == 2:
            return {names[0]: labels.iloc[:, 1].tolist()}
    raise DataError(
        'A ratio plot needs two values to compare. Pass them as in between={"arm": ["control", '
        '"drug"]}.'
    )


def _plot_quantity_contrast(
    result: PredictionMixin,
    quantity: str,
    ax: Axes | None,
    *,
    between: Mapping[str, Sequence[Any]],
    scale: str = "difference",
    times: ArrayLike | None = None,
    **options: Any,
) -> Axes:
    """Plot `result.contrast` of the `quantity` over time."""
    data = options.get("data")
    origin = get_origin(options)
    is_ratio = scale == "ratio"
    # A ratio can be undefined at the origin, which the grid of a hazard excludes.
    grid = build_time_grid(result, "hazard" if is_ratio else quantity, times, data, origin)
    if not options.get("average", True) and not to_name_list(options.get("by")):
        # There is one curve for each row, so check their number before computing them.
        rows = result._training.require_data().counts if data is None else Table(data).select([])
        style.check_curve_count(len(rows))
    table = result.contrast(quantity, between=between, scale=scale, times=grid, **options)
    style.check_curve_count(len(table) // len(grid))
    comparison = "; ".join(
        f"{name} {format_value(values[1])} against {format_value(values[0])}"
        for name, values in between.items()
    )
    return draw_contrast(
        table,
        grid,
        ax,
        ylabel=f"{style.format_quantity(quantity)} {scale}\n({comparison})",
        conditions=describe_conditions(table, origin),
        start_time=origin,
        is_ratio=is_ratio,
    )
