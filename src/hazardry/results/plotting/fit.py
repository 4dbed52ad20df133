"""Dispatches on the plot kind for a single model, and plots its phases and survival surface."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from hazardry.data.columns.conversion import normalize_column, to_float_array
from hazardry.data.groups import GroupedRows
from hazardry.errors import make_unknown_name_error
from hazardry.plots.fit import draw_phases, draw_survival_surface
from hazardry.prediction.row_options import RowOptions
from hazardry.results.plotting.checks import (
    RESIDUAL_KINDS,
    plot_calibration,
    plot_forest,
    plot_residuals,
)
from hazardry.results.plotting.contrasts import RATIO_KINDS, plot_contrast
from hazardry.results.plotting.curves import CURVE_KINDS, build_time_grid, plot_curves
from hazardry.results.plotting.frailty import plot_frailties, plot_survivor_frailties
from hazardry.results.plotting.observed import TIME_DISTRIBUTION_KINDS, plot_time_distribution
lazy from hazardry.results.regression import Regression

_KIND_ALIASES = {
    "velocity": "hazard_velocity",
    "acceleration": "hazard_acceleration",
    "caterpillar": "frailties",
}
# The kinds that shade the hazard's phases, and the quantity that each one draws.
_PHASE_KINDS = {
    "phases": "hazard",
    "hazard_velocity": "hazard_velocity",
    "hazard_acceleration": "hazard_acceleration",
}
_FIT_KINDS = (
    *CURVE_KINDS,
    *RATIO_KINDS,
    *("phases", "forest", "surface", "calibration"),
    *RESIDUAL_KINDS,
    *TIME_DISTRIBUTION_KINDS,
    *("frailties", "frailty_among_survivors"),
)
# The options of a curve plot that also apply to `phases`.
_PHASE_OPTIONS = ("data", "by", "at", "frailty_at", "draws", "net", "uncured", "path")

# By default a surface spans these quantiles of its covariate, which excludes outliers.
_SURFACE_QUANTILES = (0.01, 0.99)
# The default number of covariate values. Each costs one averaged prediction.
_SURFACE_VALUE_COUNT = 25
# A time grid with more points than this is thinned, to limit the cost of those predictions.
_SURFACE_THINNING_THRESHOLD = 100
# The step by which such a grid is thinned.
_SURFACE_THINNING_STEP = 3


def plot_fit(
    fit: Regression, kind: str, ax: Axes | None, others: Sequence[str] = (), **options: Any
) -> Axes:
    """Draw the plot of this `kind` for a fit, a posterior or a specified model.

    `others` are the kinds that the caller handles itself. The error for an unknown kind lists them.
    """
    kind = _KIND_ALIASES.get(kind, kind)
    if kind in RATIO_KINDS or "between" in options:
        return plot_contrast(fit, kind, ax, **options)
    if kind in _PHASE_KINDS:
        return _plot_phases(fit, _PHASE_KINDS[kind], ax, **options)
    if kind in CURVE_KINDS:
        return plot_curves({"": fit}, kind, ax, **options)
    if kind in RESIDUAL_KINDS:
        return plot_residuals(fit, kind, ax, **options)
    if kind in TIME_DISTRIBUTION_KINDS:
        return plot_time_distribution(kind, _group_training_rows(fit, options), ax)
    match kind:
        case "forest":
            return plot_forest(fit.coefficients, ax, **options)
        case "surface":
            return _plot_surface(fit, ax, **options)
        case "calibration":
            return plot_calibration(fit, ax, **options)
        case "frailties":
            return plot_frailties(fit, ax, **options)
        case "frailty_among_survivors":
            return plot_survivor_frailties(fit, ax, **options)
    raise make_unknown_name_error("plot", kind, [*others, *_FIT_KINDS])


def _group_training_rows(fit: Regression, options: Mapping[str, Any]) -> GroupedRows:
    """Return the training rows grouped by the option `by`, or as a single group labeled "all"."""
    row_options = RowOptions(average=True, net=fit._training.has_background, **options)
    prediction_data = fit._select_rows(None, row_options)
    assert prediction_data.groups is not None
    labels = prediction_data.labels.replace({"row": {"average": "all"}})
    return GroupedRows(fit._training.require_data(), prediction_data.groups, labels)


def _plot_phases(fit: Regression, quantity: str, ax: Axes | None, **options: Any) -> Axes:
    """Plot the curves of `quantity`, and shade the hazard's phases within the time axis."""
    ax = plot_curves({"": fit}, quantity, ax, **options)
    phase_options = {name: options[name] for name in _PHASE_OPTIONS if name in options}
    average = options.get("average", options.get("data") is None)
    draw_phases(ax, fit.phases(within=ax.get_xlim(), average=average, **phase_options))
    return ax


def _plot_surface(
    fit: Regression,
    ax: Axes | None,
    *,
    over: str | None = None,
    values: ArrayLike | None = None,
    times: ArrayLike | None = None,
    data: object = None,
    at: Mapping[str, Any] | None = None,
    **options: Any,
) -> Axes:
    """Plot mean survival over the rows, with the numeric covariate `over` set to each of `values`.

    `over` can be omitted if the model has exactly one numeric covariate.
    """
    training = fit._training
    design = training.design
    numeric_names = [name for name in design.variables if name not in design.factors]
    if over is None and len(numeric_names) == 1:
        over = numeric_names[0]
    if over is None or over not in numeric_names:
        raise make_unknown_name_error("numeric covariate for `over` named", over, numeric_names)
    if values is None:
        column = to_float_array(
            normalize_column(training.require_data().covariate_frame[over]), over
        )
        minimum, maximum = np.quantile(column, _SURFACE_QUANTILES)
        values = np.linspace(minimum, maximum, _SURFACE_VALUE_COUNT)
    sorted_values = np.sort(np.ravel(values))
    grid = build_time_grid(fit, "survival", times, data)
    if len(grid) > _SURFACE_THINNING_THRESHOLD:
        grid = np.append(grid[:-1:_SURFACE_THINNING_STEP], grid[-1])
    settings = ({**(at or {}), over: value} for value in sorted_values)
    survival = np.array(
        [
            fit.predict("survival", data, times=grid, at=setting, average=True, **options).estimate
            for setting in settings
        ]
    )
    return draw_survival_surface(grid, sorted_values, survival, ax, covariate=over)
