"""Plots of predicted curves, with the nonparametric estimates that are comparable with them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from hazardry.arrays import FloatArray, IndexArray
from hazardry.data.columns.conversion import format_values
from hazardry.data.columns.name_lists import to_name_list
from hazardry.data.groups import GroupedRows
from hazardry.data.model_data import ModelData
from hazardry.nonparametric.pohar_perme import estimate_net_survival
from hazardry.nonparametric.product_limit import ProductLimitEstimator
from hazardry.plots import style
from hazardry.plots.curves import draw_predicted_curves
from hazardry.plots.observed import (
    ESTIMATOR_NAMES,
    LOG_TIME_KINDS,
    PROBABILITY_KINDS,
    SURVIVAL_SCALES,
)
from hazardry.prediction.data_builder import validate_given
from hazardry.prediction.quantities.registry import QUANTITIES
from hazardry.prediction.request import validate_grid
from hazardry.prediction.row_options import RowOptions
from hazardry.results.plotting.observed import add_at_risk_table, tabulate_observed_curve
lazy from hazardry.results.prediction import GroupColumns, PredictionMixin

_TIME_QUANTITIES = [name for name, quantity in QUANTITIES.items() if quantity.argument == "times"]
CURVE_KINDS = list(dict.fromkeys([*_TIME_QUANTITIES, *ESTIMATOR_NAMES]))
_FRAILTY_CONDITIONS = {
    "population": "In the population",
    "typical": "At the median frailty",
    "group": "At each group's own frailty",
}

# The default number of times in a curve. More make it smoother and slower to compute.
_TIME_COUNT = 150
# Each time of an average costs a pass over the rows, so above this many rows the grid is coarser.
_LARGE_DATA_ROW_COUNT = 50_000
# The number of times in that coarser grid.
_LARGE_DATA_TIME_COUNT = 60
# Each time of a restricted mean costs an integral.
_RMST_TIME_COUNT = 40
# Many hazards are infinite at time 0 and would flatten the rest of the plot, so the grid starts at
# this fraction of the time axis.
_START_FRACTION = 1 / 100
# These kinds are finite at time 0, so their grid starts there.
_FINITE_AT_ORIGIN_KINDS = ("survival", "cdf", "cumulative_hazard", "rmst")
# A legend entry lists at most this many covariates. Otherwise it gives the row's index label.
_MAX_LABEL_COVARIATES = 3


def build_time_grid(
    result: PredictionMixin, kind: str, times: ArrayLike | None, data: object, origin: float = 0
) -> FloatArray:
    """Return the times at which to evaluate a curve for `data`, or for the training rows if None.

    Several `times` are the grid itself. A single one is its end, which defaults to the last
    observed time. The grid is then quadratic from `origin`, or geometric on a log time axis.
    """
    training = result._training
    first_time, end_time = training.time_range
    if times is not None:
        requested_times = np.sort(validate_grid("plot", "times", times))
        if len(requested_times) > 1:
            return requested_times
        end_time = requested_times[0]
    is_large_average = (
        data is None
        and training.data is not None
        and len(training.data.counts) > _LARGE_DATA_ROW_COUNT
    )
    if kind == "rmst":
        time_count = _RMST_TIME_COUNT
    else:
        time_count = _LARGE_DATA_TIME_COUNT if is_large_average else _TIME_COUNT
    start_fraction = 0 if kind in _FINITE_AT_ORIGIN_KINDS else _START_FRACTION
    grid = origin + (end_time - origin) * np.linspace(start_fraction**0.5, 1, time_count) ** 2
    if kind in LOG_TIME_KINDS:
        start_time = max(first_time, grid[0] if origin else 0)
        return np.geomspace(start_time, grid[-1], time_count * 4 // 3)
    return np.asarray(grid)


def get_origin(options: Mapping[str, Any]) -> float:
    """Return the time in the option `given`, or 0 if that is absent or names a column."""
    landmark = options.get("given")
    return 0.0 if isinstance(landmark, str) else validate_given(landmark)


def format_profile_labels(covariates: pd.DataFrame) -> list[str]:
    """Return a legend label for each row of `covariates`, from the columns in which rows differ."""
    varying_columns = covariates.loc[:, covariates.nunique(dropna=False) > 1]
    if not 0 < varying_columns.shape[1] <= _MAX_LABEL_COVARIATES:
        return [f"row {label}" for label in covariates.index]
    return [format_values(row) for row in varying_columns.to_dict("records")]


def describe_conditions(predictions: pd.DataFrame, origin: float) -> list[str]:
    """Return the subtitle lines that state what the `predictions` are conditional on."""
    conditions = []
    if "frailty_at" in predictions:
        conditions.append(_FRAILTY_CONDITIONS[predictions.frailty_at.iloc[0]])
    if origin:
        conditions.append(f"Given survival to time {origin:.4g}")
    if "waning" in predictions:
        conditions.append(str(predictions.waning.iloc[0]))
    return conditions


def plot_curves(
    results: Mapping[str, PredictionMixin],
    kind: str,
    ax: Axes | None,
    *,
    data: object = None,
    by: GroupColumns = None,
    times: ArrayLike | None = None,
    intervals: bool = True,
    at_risk: bool = True,
    **options: Any,
) -> Axes:
    """Plot the predictions of `results`, which are keyed by their legend labels.

    `options` are passed to `predict`. The first result supplies the groups, the time grid and the
    training rows for the nonparametric estimates.
    """
    first_result = next(iter(results.values()))
    has_several_models = len(results) > 1
    average = options.pop("average", data is None)
    prediction_data = first_result._select_rows(
        data,
        RowOptions(at=options.get("at"), by=by, average=average),
        _drop_frailty_option(options),
        quantity=kind,
    )
    style.check_curve_count(len(prediction_data.labels))
    style.check_curve_count(len(results))
    group_indices = prediction_data.groups
    if group_indices is None and not prediction_data.paths:
        labels = format_profile_labels(prediction_data.frame)
    else:
        labels = [str(label) for label in prediction_data.labels.row]

    origin = get_origin(options)
    comparable_data = _get_comparable_data(first_result, data, options)
    estimates: list[ProductLimitEstimator] = []
    if comparable_data is not None and group_indices is not None and kind in ESTIMATOR_NAMES:
        grouped_rows = GroupedRows(comparable_data, group_indices, prediction_data.labels)
        if options.get("given") is None and comparable_data.entry_range[1]:
            # After delayed entry, condition on a time at which every group has enough at risk.
            common_start = grouped_rows.find_common_start()
            if common_start < build_time_grid(first_result, "survival", times, data)[-1]:
                origin = options["given"] = common_start
        if not (prediction_data.net or options.get("frailty_at") == "typical"):
            group_risk_sets = list(grouped_rows.iter_risk_sets(origin))
            if all(len(risk_sets.weights) for risk_sets in group_risk_sets):
                estimates = [ProductLimitEstimator(risk_sets, 0) for risk_sets in group_risk_sets]

    grid = build_time_grid(first_result, kind, times, data, origin)
    quantity = kind if kind in _TIME_QUANTITIES else "survival"
    curves_by_model = {}
    for name, result in results.items():
        # A ranking can mix models with and without a frailty.
        ignores_frailty = has_several_models and not result._has_frailty
        model_options = _drop_frailty_option(options) if ignores_frailty else options
        predictions = result.predict(
            quantity, data, times=grid, by=by, average=average, **model_options
        )
        values = (
            predictions[["estimate", "lower", "upper"]].to_numpy().T.reshape(3, len(labels), -1)
        )
        curves_by_model[name] = [
            _tabulate_curve(kind, grid, values[:, index], estimates[index] if estimates else None)
            for index in range(len(labels))
        ]
    net_curves = None
    is_net_survival = kind == "survival" and prediction_data.net
    if is_net_survival and comparable_data is not None and group_indices is not None:
        net_curves = _estimate_net_curves(comparable_data, group_indices, grid, origin)

    ax = draw_predicted_curves(
        kind,
        curves_by_model,
        labels,
        ax,
        observed_curves=[tabulate_observed_curve(kind, estimate) for estimate in estimates],
        net_curves=net_curves,
        conditions=describe_conditions(predictions, origin),
        time_limits=(origin, grid[-1]),
        intervals=intervals,
    )
    if estimates and at_risk and kind in PROBABILITY_KINDS:
        row_labels = labels if to_name_list(by) else ["all"]
        add_at_risk_table(ax, estimates, row_labels, is_gray=has_several_models)
    return ax


def _drop_frailty_option(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name != "frailty_at"}


def _get_comparable_data(
    result: PredictionMixin, data: object, options: Mapping[str, Any]
) -> ModelData | None:
    """Return the training rows if a nonparametric estimate from them is comparable, else None.

    That requires predictions for those rows with unchanged covariates, and no interval censoring.
    """
    training_data = result._training.data
    is_comparable = (
        data is None
        and training_data is not None
        and not options.keys() & {"at", "uncured", "standardise"}
        and not isinstance(options.get("given"), str)
        and not training_data.outcome.is_interval_censored.any()
    )
    return training_data if is_comparable else None


def _estimate_net_curves(
    data: ModelData, group_indices: IndexArray, grid: FloatArray, origin: float
) -> dict[int, pd.DataFrame] | None:
    """Return the Pohar Perme curve frame of each group with rows after `origin`, by group index.

    Return None if `data` has no population hazard, or if its time scale is age.
    """
    life_table = data.design.data_options.life_table
    population_hazard = data.covariates.population_hazard
    if not population_hazard or (life_table and life_table.time_scale == "age"):
        return None
    outcome = data.outcome
    if origin:
        outcome = replace(outcome, entry=np.maximum(outcome.start, origin))
    data = replace(data, outcome=outcome)
    curves = {}
    for index in range(group_indices.max() + 1):
        row_indices = np.flatnonzero((group_indices == index) & (outcome.time > origin))
        if len(row_indices):
            survival = estimate_net_survival(data, population_hazard, row_indices, grid)[1]
            curves[index] = pd.DataFrame({"x": grid, "estimate": survival})
    return curves


def _tabulate_curve(
    kind: str, grid: FloatArray, values: FloatArray, observed: ProductLimitEstimator | None
) -> pd.DataFrame:
    """Return the curve frame of one prediction, transformed for a plot of this `kind`.

    `values` holds the estimate and its bounds, with shape `(3, time_count)`. The total time on
    test ends at the last event of any `observed` estimate, so that both have the same scaling.
    """
    if kind == "ttt":
        end_time = observed.risk_sets.times.max(initial=grid[0]) if observed else grid[-1]
        times = np.append(0, grid[grid <= end_time])
        survival = np.append(1, values[0, grid <= end_time])
        areas = np.append(0, np.cumsum(np.diff(times) * (survival[1:] + survival[:-1]) / 2))
        failed_fraction = (1 - survival) / (1 - survival[-1])
        return pd.DataFrame({"x": failed_fraction, "estimate": areas / areas[-1]})
    if kind not in _TIME_QUANTITIES:
        values = SURVIVAL_SCALES[kind].from_survival(values)
    return pd.DataFrame({"x": grid, "estimate": values[0], "lower": values[1], "upper": values[2]})
