"""Plots of the data without a model: nonparametric curves, and the observed times."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from hazardry.data.groups import GroupedRows
from hazardry.data.risk_sets import require_exact_times
from hazardry.errors import make_unknown_name_error
from hazardry.nonparametric.product_limit import ProductLimitEstimator
from hazardry.plots import style
from hazardry.plots.observed import (
    ESTIMATOR_NAMES,
    PROBABILITY_KINDS,
    SURVIVAL_SCALES,
    draw_at_risk_table,
    draw_observed_curves,
    get_visible_ticks,
)
from hazardry.plots.times import draw_boxes_or_violins, draw_histograms

TIME_DISTRIBUTION_KINDS = ("histogram", "box", "violin")


def plot_observed(
    kind: str,
    data: GroupedRows,
    curves: Sequence[ProductLimitEstimator],
    ax: Axes | None,
    *,
    intervals: bool = True,
    at_risk: bool = True,
) -> Axes:
    """Plot the nonparametric `curves`, one for each group of `data`, or its observed times."""
    if kind in TIME_DISTRIBUTION_KINDS:
        return plot_time_distribution(kind, data, ax)
    if kind not in ESTIMATOR_NAMES:
        raise make_unknown_name_error("plot", kind, [*ESTIMATOR_NAMES, *TIME_DISTRIBUTION_KINDS])
    style.check_curve_count(len(curves))
    labels = list(data.labels.row)
    frames = [tabulate_observed_curve(kind, curve) for curve in curves]
    end_time = max(curve.end_time for curve in curves)
    ax = draw_observed_curves(kind, frames, labels, ax, end_time=end_time, intervals=intervals)
    if at_risk and kind in PROBABILITY_KINDS:
        add_at_risk_table(ax, curves, labels)
    return ax


def tabulate_observed_curve(kind: str, curve: ProductLimitEstimator) -> pd.DataFrame:
    """Return the curve frame of one group's nonparametric estimate, for a plot of this `kind`."""
    if kind == "ttt":
        columns = curve.compute_total_time_on_test()
        thinning = style.get_thinning_slice(len(columns["ttt"]))
        x, estimate = columns["failed"][thinning], columns["ttt"][thinning]
        return pd.DataFrame({"x": x, "estimate": estimate})
    if kind == "hazard":
        return pd.DataFrame(curve.estimate_smoothed_hazard()).rename(columns={"time": "x"})
    event_times = curve.risk_sets.times[style.get_thinning_slice(len(curve.risk_sets.times))]
    columns = curve.evaluate(np.array([0, *event_times, curve.end_time]))
    if kind in SURVIVAL_SCALES:
        transform = SURVIVAL_SCALES[kind].from_survival
        estimate, lower, upper = (
            transform(columns[name]) for name in ("survival", "lower", "upper")
        )
    else:
        estimate, lower, upper = (
            columns[f"cumulative_hazard{suffix}"] for suffix in ("", "_lower", "_upper")
        )
    return pd.DataFrame(
        {"x": columns["time"], "estimate": estimate, "lower": lower, "upper": upper}
    )


def add_at_risk_table(
    ax: Axes,
    curves: Sequence[ProductLimitEstimator],
    labels: Sequence[str],
    *,
    is_gray: bool = False,
) -> None:
    """Write each group's number at risk below each tick of the time axis."""
    times = get_visible_ticks(ax)
    counts = np.array([curve.risk_sets.compute_weight_at_risk(times) for curve in curves])
    draw_at_risk_table(ax, times, counts, labels, is_gray=is_gray)


def plot_time_distribution(kind: str, data: GroupedRows, ax: Axes | None) -> Axes:
    """Plot the observed times of each group of `data`, as one of `TIME_DISTRIBUTION_KINDS`."""
    require_exact_times(data.rows.outcome, f"The {kind} plot")
    style.check_curve_count(len(data.labels))
    groups = [
        pd.DataFrame(
            {
                "time": risk_sets.outcome.time,
                "weight": risk_sets.weights,
                "has_event": risk_sets.has_event,
            }
        )
        for risk_sets in data.iter_risk_sets()
    ]
    labels = list(data.labels.row)
    if kind == "histogram":
        return draw_histograms(groups, labels, ax)
    return draw_boxes_or_violins(kind, groups, labels, ax, max_time=data.rows.outcome.time.max())
