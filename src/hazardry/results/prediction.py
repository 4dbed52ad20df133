"""The prediction methods that single models and rankings share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from hazardry.arrays import FloatArray
from hazardry.data.columns.conversion import format_values
from hazardry.data.population.time_units import TIME_UNITS
from hazardry.data.training_set import TrainingSet
from hazardry.errors import DataError
from hazardry.estimation.fitted_model import FittedModel
from hazardry.keywords import IntervalKeywords
from hazardry.prediction.data_builder import (
    select_rows,
    validate_covariate_values,
)
from hazardry.prediction.follow_up_fraction import tabulate_with_follow_up_fraction
from hazardry.prediction.prediction_data import PredictionData
from hazardry.prediction.request import (
    PredictionRequest,
    build_request,
    get_contrast_function,
    parse_contrast_settings,
    require_times_after_given,
)
from hazardry.prediction.row_options import RowOptions
from hazardry.runtime.context import with_entry_points

GroupColumns = str | Sequence[str] | None
_NO_OPTIONS: Mapping[str, Any] = {}
# The quantities that are areas under the survival curve, and so can be discounted.
_AREA_QUANTITIES = ("mean", "rmst")


@with_entry_points
class PredictionMixin(ABC):
    """Provides `predict`, `contrast` and `life_years` to a class that can compute a request."""

    @property
    @abstractmethod
    def _training(self) -> TrainingSet: ...

    @abstractmethod
    def _compute_prediction(
        self, request: PredictionRequest, options: IntervalKeywords
    ) -> FloatArray: ...

    @property
    @abstractmethod
    def _has_frailty(self) -> bool: ...

    @property
    @abstractmethod
    def _primary_model(self) -> FittedModel:
        """The model that weights late entrants in an average."""

    @property
    def n(self) -> float:
        """The number of rows used, weighted by their counts."""
        return self._training.totals[0]

    @property
    def n_events(self) -> float:
        """The number of those rows that are known to have had the event."""
        return self._training.totals[1]

    def _select_rows(
        self,
        data: object,
        row_options: RowOptions,
        options: Mapping[str, Any] = _NO_OPTIONS,
        quantity: str = "",
    ) -> PredictionData:
        """Return the rows of `data`, or the training rows, for which `quantity` is predicted."""
        if options.get("discount") and quantity not in _AREA_QUANTITIES:
            raise DataError("Only the mean and rmst are discounted. Leave `discount` out.")
        return select_rows(
            self._training,
            data,
            row_options,
            options,
            lambda: self._primary_model,
            has_frailty=self._has_frailty,
        )

    def _select_contrast_rows(
        self,
        data: object,
        between: Mapping[str, Any],
        row_options: RowOptions,
        options: IntervalKeywords,
        quantity: str = "",
    ) -> list[PredictionData]:
        """Return the same rows twice: at the first and at the second values in `between`."""
        design = self._training.design
        first, second = (
            validate_covariate_values(design, values, "between")
            for values in parse_contrast_settings(between)
        )
        waning = {"comparator": first} if options.get("waning") is not None else {}
        row_options = replace(row_options, at={**(row_options.at or {}), **first})
        prediction_data = self._select_rows(data, row_options, {**waning, **options}, quantity)
        return [prediction_data, prediction_data.with_values(second)]

    def predict(
        self,
        quantity: str,
        data: object = None,
        *,
        times: ArrayLike | None = None,
        p: ArrayLike | None = None,
        given: float | str | None = None,
        horizon: ArrayLike | None = None,
        average: bool = False,
        by: GroupColumns = None,
        at: Mapping[str, Any] | None = None,
        **options: Unpack[IntervalKeywords],
    ) -> pd.DataFrame:
        """Predict a quantity for each row or for their average, with an interval.

        Args:
            quantity: survival, cdf, hazard, cumulative_hazard, reversed_hazard, density, odds,
                odds_slope, rmst, hazard_velocity or hazard_acceleration, which take `times`;
                quantile, which takes `p`; median, mean or cure_fraction. A cure model also has
                cure_probability, and a life table gives expected_survival, crude_excess,
                crude_other and life_lost.
            data: The covariates, as a frame, a mapping or a file's path; None for the fitted rows.
            times: Times from the origin, or the name of a column with a time for each row. For
                rmst, the end of the period.
            p: The probabilities of failure, for quantiles.
            given: A time, or a column of times, that the rows are known to have survived.
                Quantiles, the mean and rmst are then the time that remains.
            horizon: Instead of `times`: lengths of time after each row's `given`, or a column.
            average: Average survival over the rows, and derive the quantity from that curve.
            by: Columns whose groups are averaged separately.
            at: Covariates to set in every row, such as {"arm": "drug"}.
            **options: `level`; `interval` ("delta", "normal" or "bootstrap"), `draws` and `seed`;
                `frailty_at` ("population", "typical" or "group"); `net`, `uncured`, `path` and
                `standardise`; and to extrapolate, `background` or `mortality_floor` (a life table),
                `waning` with `comparator`, `discount` and `time_unit`.

        Returns:
            The columns row, time or p, any horizon, estimate, lower and upper. Quantiles also have
            extrapolated, which is true before the first entry and after the last observed time. A
            mean, and an rmst under any keyword that extrapolates, has beyond_follow_up: the
            fraction of it that lies after that time. With `waning`, a column names the waning arm.
        """
        row_options = RowOptions(
            given=given, times=times, horizon=horizon, average=average, by=by, at=at
        )
        prediction_data = self._select_rows(data, row_options, options, quantity)
        request = build_request(quantity, [prediction_data], times=times, p=p, horizon=horizon)
        require_times_after_given(request)
        has_follow_up_fraction = quantity == "mean" or (
            quantity == "rmst" and bool(prediction_data.extrapolation)
        )
        if request.grid_column != "p":
            return self._tabulate(request, options, has_follow_up_fraction=has_follow_up_fraction)
        summary = self._compute_prediction(request, options)
        end_times = summary[0] + prediction_data.latest_given[:, None]
        first_entry, last_time = self._training.entry_range[0], self._training.time_range[1]
        return request.tabulate(
            summary, extrapolated=(end_times < first_entry) | (end_times > last_time)
        )

    def _tabulate(
        self, request: PredictionRequest, options: IntervalKeywords, *, has_follow_up_fraction: bool
    ) -> pd.DataFrame:
        if not has_follow_up_fraction:
            return request.tabulate(self._compute_prediction(request, options))
        return tabulate_with_follow_up_fraction(
            request, self._compute_prediction, options, self._training.time_range[1]
        )

    def contrast(
        self,
        quantity: str,
        *,
        between: Mapping[str, Any],
        data: object = None,
        scale: str = "difference",
        times: ArrayLike | None = None,
        p: ArrayLike | None = None,
        given: float | str | None = None,
        horizon: ArrayLike | None = None,
        average: bool = True,
        by: GroupColumns = None,
        at: Mapping[str, Any] | None = None,
        **options: Unpack[IntervalKeywords],
    ) -> pd.DataFrame:
        """Compare a quantity with all rows at a covariate's second value and at its first value.

        Args:
            between: Two values of one or more covariates, such as {"arm": ["control", "drug"]}.
            scale: "difference" or "ratio".
            average: By default the two curves are averaged over the rows, which gives a marginal
                contrast. False gives each row's own.

        The other arguments and the result are as for `predict`.
        """
        row_options = RowOptions(
            given=given, times=times, horizon=horizon, average=average, by=by, at=at
        )
        datasets = self._select_contrast_rows(data, between, row_options, options, quantity)
        combine = get_contrast_function(scale, quantity)
        request = build_request(
            quantity, datasets, times=times, p=p, horizon=horizon, combine=combine
        )
        require_times_after_given(request)
        has_follow_up_fraction = (
            quantity in _AREA_QUANTITIES
            and scale == "difference"
            and bool(datasets[0].extrapolation)
        )
        return self._tabulate(request, options, has_follow_up_fraction=has_follow_up_fraction)

    def life_years(
        self,
        between: Mapping[str, Any],
        *,
        horizon: float | None = None,
        data: object = None,
        at: Mapping[str, Any] | None = None,
        **options: Unpack[IntervalKeywords],
    ) -> pd.DataFrame:
        """Return the mean years lived in two arms, up to any `horizon`, and their difference.

        The arguments are those of `contrast`. The horizon is in the unit of the times.

        Returns:
            The columns row, estimate, lower, upper and beyond_follow_up.
        """
        if not (unit := options.get("time_unit") or self._training.design.data_options.time_unit):
            raise DataError('Say what the times are in, as in time_unit="months".')
        arms = parse_contrast_settings(between)
        arguments: Any = {"comparator": arms[0]} if options.get("waning") is not None else {}
        arguments |= {**options, "time_unit": unit, "data": data, "times": horizon}
        quantity = "mean" if horizon is None else "rmst"
        tables = [
            self.predict(quantity, average=True, at={**(at or {}), **values}, **arguments)
            for values in arms
        ]
        table = pd.concat(
            [*tables, self.contrast(quantity, between=between, at=at, **arguments)],
            ignore_index=True,
        )
        table[["estimate", "lower", "upper"]] /= TIME_UNITS[unit]
        names = map(format_values, arms)
        return table.drop(columns="time", errors="ignore").assign(
            row=np.repeat([*names, "difference"], len(tables[0]))
        )
