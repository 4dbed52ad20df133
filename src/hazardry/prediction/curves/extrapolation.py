"""Assumptions beyond follow-up: population mortality, treatment waning and discounting."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from hazardry.arrays import FloatArray, IndexArray
from hazardry.data.columns.conversion import format_values
from hazardry.data.design import Covariates, Design
from hazardry.data.options import DataOptions, parse_data_options
from hazardry.data.population.life_table import LifeTable
from hazardry.data.population.time_units import TIME_UNITS
from hazardry.errors import DataError, format_list
from hazardry.keywords import ExtrapolationKeywords
from hazardry.numerics import dual
from hazardry.numerics.dual import Dual
from hazardry.prediction.curves.parameter_values import ParameterValues
from hazardry.prediction.curves.paths import build_row_curves
from hazardry.prediction.curves.row_curves import (
    ALL_CURVES,
    CompositeCurves,
    CurveIndices,
    RowCurves,
    to_index_array,
)

# The ends of the steps on which a mortality floor is applied, in years. In each step, H increases
# by the larger of the model's and the life table's increments.
_FLOOR_STEP_YEARS = 120 * np.linspace(0, 1, 401)[1:] ** 2
# Gauss-Legendre quadrature in the square root of the time since waning began, which suits a hazard
# with a singularity at 0. The nodes are fractions of the interval, followed by its end.
_LEGENDRE_NODES, _LEGENDRE_WEIGHTS = np.polynomial.legendre.leggauss(16)
_WANING_NODES = np.append((1 + _LEGENDRE_NODES) ** 2 / 4, 1)
_WANING_WEIGHTS = (1 + _LEGENDRE_NODES) * _LEGENDRE_WEIGHTS / 2
# More arms than `format_list` shows. A numeric comparator may have a value for every row.
_MAX_ARM_COUNT = 20
# The cap on log H and log h. A baseline may overflow at extreme times, where S is 0 in any case.
_MAX_LOG_HAZARD = 600


@dataclass(frozen=True)
class ExtrapolationOptions:
    """The validated `ExtrapolationKeywords` of a prediction."""

    # These replace the model's data options.
    data_options: DataOptions
    # Whether the life table is a lower bound on the hazard, rather than added to it.
    has_mortality_floor: bool
    # Discounting is equivalent to adding this constant hazard.
    discount_hazard: float
    # The start and end of the period in which the hazard moves linearly to the comparator's.
    waning: tuple[float, float] | None
    comparator: Mapping[str, Any]

    @property
    def relative_cost(self) -> int:
        """The number of extra values per curve, which adds to `Quantity.relative_cost`."""
        floor_cost = len(_FLOOR_STEP_YEARS) if self.has_mortality_floor else 0
        return floor_cost + (len(_WANING_NODES) if self.waning else 0)

    def describe_waning(self, frames: Sequence[pd.DataFrame]) -> str:
        """Name the arms among the rows of `frames` that wane, and the comparator."""
        target = format_values(self.comparator)
        arms = pd.concat([frame[list(self.comparator)].drop_duplicates() for frame in frames])
        names = dict.fromkeys(map(format_values, arms.dropna()[:_MAX_ARM_COUNT].to_dict("records")))
        waning_arms = format_list(name for name in names if name != target)
        return f"{waning_arms} wanes to {target}" if waning_arms else f"{target} is the comparator"

    def build_curves(
        self,
        parameter_values: ParameterValues,
        covariates: Covariates,
        given: FloatArray,
        *,
        remaining: bool,
    ) -> RowCurves:
        """Return the curves of `build_row_curves` with these assumptions applied."""
        if self.has_mortality_floor or self.waning or self.discount_hazard:
            return _ExtrapolatedCurves(
                self, parameter_values, covariates, given, remaining=remaining
            )
        return build_row_curves(parameter_values, covariates, given, remaining=remaining)


def parse_extrapolation_options(
    design: Design, options: Mapping[str, Any], *, has_background: bool
) -> ExtrapolationOptions | None:
    """Validate the extrapolation keywords in `options`, and return None if there are none.

    `has_background` is whether the model was fitted as an excess hazard.
    """
    arguments = {
        keyword: value
        for keyword in ExtrapolationKeywords.__annotations__
        if (value := options.get(keyword)) is not None
    }
    if not arguments:
        return None
    model_options = design.data_options
    has_mortality_floor = "mortality_floor" in arguments
    time_unit = arguments.get("time_unit", model_options.time_unit)
    life_table = arguments.get("mortality_floor", arguments.get("background"))
    if has_mortality_floor and (has_background or "background" in arguments):
        raise DataError(
            "A `background` hazard is already a lower bound on the total hazard. "
            "Omit `mortality_floor`."
        )
    if life_table is not None and (options.get("net") or not isinstance(life_table, LifeTable)):
        keyword = "mortality_floor" if has_mortality_floor else "background"
        raise DataError(
            f"In a prediction, `{keyword}` must be an hz.LifeTable, and cannot be combined with "
            "net=True."
        )
    if model_options.time_unit not in (None, time_unit):
        raise DataError(f"The model's times are in {model_options.time_unit}. Omit `time_unit`.")
    data_options = parse_data_options(
        {"background": life_table or model_options.life_table, "time_unit": time_unit}
    )
    rate = arguments.get("discount", 0)
    if not (isinstance(rate, Real) and 0 <= float(rate) < 1):
        raise DataError(
            f"`discount` must be an annual rate, such as 0.035 for 3.5%, but is {rate!r}."
        )
    if float(rate) and not time_unit:
        raise DataError(
            "`discount` is an annual rate, so it needs the unit of the times, as in "
            'time_unit="days".'
        )
    waning = _validate_waning(arguments["waning"]) if "waning" in arguments else None
    if bool(waning) != bool(arguments.get("comparator")) or (waning and options.get("path")):
        raise DataError(
            "`waning` and `comparator` must be passed together, and without `path`. Pass `waning` "
            'with comparator={"arm": "control"}, or use it in a `contrast`.'
        )
    return ExtrapolationOptions(
        replace(data_options, has_cumulative_history=model_options.has_cumulative_history),
        has_mortality_floor,
        math.log1p(rate) / TIME_UNITS[time_unit or "years"],
        waning,
        arguments.get("comparator", {}),
    )


def _validate_waning(waning: Any) -> tuple[float, float]:
    """Return the start and end time in `waning`, which may be equal unless they are 0."""
    bounds = [float(bound) for bound in np.ravel(waning) if isinstance(bound, Real)]
    if len(bounds) != 2 or not 0 <= bounds[0] <= bounds[1] < math.inf or not bounds[1]:
        raise DataError(
            f"`waning` must be a start and an end time, such as (24, 60), but is {waning!r}."
        )
    return bounds[0], bounds[1]


class _ExtrapolatedCurves(CompositeCurves):
    """Curves with waning, a mortality floor or discounting, which act on H and h, not their logs.

    Arm 0 is the rows themselves. With waning, arm 1 is the rows with the comparator's covariates,
    and its tangents follow those of arm 0.
    """

    def __init__(
        self,
        options: ExtrapolationOptions,
        parameter_values: ParameterValues,
        covariates: Covariates,
        given: FloatArray,
        *,
        remaining: bool,
    ) -> None:
        self._set_common_attributes(parameter_values, covariates, given, remaining=remaining)
        self._options = options
        self._arms = [
            build_row_curves(
                parameter_values,
                replace(arm_covariates, population_hazard=None),
                0 * given,
                remaining=False,
            )
            for arm_covariates in (covariates, covariates.comparator)
            if arm_covariates
        ]

    def _sum_arm_tangents(self, values: Dual, function: Callable[[RowCurves, Dual], Dual]) -> Dual:
        """Apply `function` to `values` with each arm's tangents, and sum the resulting tangents."""
        pairs = zip(self._arms, np.split(values.tangents, len(self._arms)), strict=True)
        first, *others = (function(arm, Dual(values.value, tangents)) for arm, tangents in pairs)
        return Dual(first.value, sum((other.tangents for other in others), first.tangents))

    def standardize(self, values: Dual, curve_indices: CurveIndices = ALL_CURVES) -> Dual:
        return self._sum_arm_tangents(
            values, lambda arm, arm_values: arm.standardize(arm_values, curve_indices)
        )

    def sum_rows(self, values: Dual) -> Dual:
        return self._sum_arm_tangents(values, lambda arm, arm_values: arm.sum_rows(arm_values))

    def _evaluate_arm(
        self, arm_index: int, log_times: FloatArray, curve_indices: IndexArray
    ) -> list[Dual]:
        """Return H and h of one arm, with zero tangents in the other arm's directions."""
        log_curves = list(self._arms[arm_index].evaluate(log_times, curve_indices))
        if len(self._arms) > 1:
            direction_count = len(log_curves[0].tangents)
            padding = np.multiply([(arm_index, 1 - arm_index), (0, 0), (0, 0)], direction_count)
            log_curves = [
                Dual(curve.value, np.pad(curve.tangents, padding)) for curve in log_curves
            ]
        curves = []
        for curve in log_curves:
            has_overflow = ~(curve.value < _MAX_LOG_HAZARD) & (log_times > -np.inf)
            is_undefined_at_origin = np.isnan(curve.value) & (log_times == -np.inf)
            capped = curve.replace_where(has_overflow, _MAX_LOG_HAZARD)
            curves.append(capped.replace_where(is_undefined_at_origin, -np.inf).exp())
        return curves

    def _compute_retained_difference(
        self, times: FloatArray, curve_indices: IndexArray, start: float, end: float
    ) -> Dual:
        """Return the waned H minus the comparator's H, at one of `times` for each selected curve.

        The times lie in the waning period, from `start` to `end`.
        """
        log_times = np.log(start + (times[:, None] - start) * _WANING_NODES)
        differences = (
            self._evaluate_arm(0, log_times, curve_indices)[0]
            - self._evaluate_arm(1, log_times, curve_indices)[0]
        )
        effect_fraction = (end - times) / (end - start or 1)
        mean_difference = differences[:, :-1].dot(_WANING_WEIGHTS)
        return differences[:, -1] * effect_fraction + mean_difference * (1 - effect_fraction)

    def _evaluate_with_waning(self, log_times: FloatArray, curve_indices: IndexArray) -> list[Dual]:
        """Return the model's H and h after any waning, without population mortality."""
        full_effect = self._evaluate_arm(0, log_times, curve_indices)
        if not self._options.waning:
            return full_effect
        start, end = self._options.waning
        times = np.exp(log_times)
        comparator_cumulative, comparator_hazard = self._evaluate_arm(1, log_times, curve_indices)
        final_difference = self._compute_retained_difference(
            np.full(len(curve_indices), end), curve_indices, start, end
        )
        differences = final_difference[:, None] * np.ones_like(log_times)
        row_indices, time_indices = np.nonzero((times > start) & (times < end))
        if len(row_indices):
            partial_difference = self._compute_retained_difference(
                times[row_indices, time_indices], curve_indices[row_indices], start, end
            )
            differences.value[row_indices, time_indices] = partial_difference.value
            differences.tangents[:, row_indices, time_indices] = partial_difference.tangents
        effect_fraction = np.clip((end - times) / (end - start or 1), 0, 1)
        waned = (
            comparator_cumulative + differences,
            full_effect[1] * effect_fraction + comparator_hazard * (1 - effect_fraction),
        )
        return [dual.where(times <= start, *pair) for pair in zip(full_effect, waned, strict=True)]

    @cached_property
    def _floor_steps(self) -> tuple[FloatArray, Dual, Dual]:
        """The start time of each step of the floor, and two arrays (curve_count, step_count).

        At each start time, the first is the total that the floor has added to H, and the second
        is the deficit: the population's H minus the model's.
        """
        assert self.population_hazard
        times = _FLOOR_STEP_YEARS * self.population_hazard.units_per_year
        curve_indices = np.arange(self.curve_count)
        log_times = np.tile(np.log(times), (self.curve_count, 1))
        cumulative = self._evaluate_with_waning(log_times, curve_indices)[0]
        deficits = -cumulative + self.population_hazard.compute_cumulative_hazard(
            times[None], curve_indices % self.row_count
        )
        zeros = Dual.from_constant(np.zeros((self.curve_count, 1)), len(cumulative.tangents))
        deficits = dual.concatenate([zeros, deficits], 1)
        increments = deficits[:, 1:] - deficits[:, :-1]
        increments = increments.replace_where(~(increments.value > 0), 0)
        increments = dual.concatenate([zeros, increments], 1)
        additions = Dual(increments.value.cumsum(1), increments.tangents.cumsum(2))
        return np.append(0, times), additions, deficits

    def _apply_floor(
        self,
        times: FloatArray,
        curve_indices: IndexArray,
        cumulative: Dual,
        population_cumulative: FloatArray,
    ) -> Dual:
        """Return the model's H, `cumulative`, plus what the floor has added by `times`."""
        start_times, additions, deficits = self._floor_steps
        step_indices = curve_indices[:, None], np.searchsorted(start_times, times, "right") - 1
        increment = -cumulative + population_cumulative - deficits[step_indices]
        increment = increment.replace_where(~(increment.value > 0), 0)
        return cumulative + additions[step_indices] + increment

    def _evaluate_from_origin(
        self, log_times: FloatArray, curve_indices: CurveIndices
    ) -> tuple[Dual, Dual]:
        curve_indices = to_index_array(curve_indices, self.curve_count)
        log_times = np.broadcast_to(log_times, (len(curve_indices), log_times.shape[1]))
        times = np.exp(log_times)
        cumulative, hazard = self._evaluate_with_waning(log_times, curve_indices)
        if population := self.population_hazard:
            row_indices = curve_indices % self.row_count
            population_cumulative = population.compute_cumulative_hazard(times, row_indices)
            population_hazard = population.compute_hazard(times, row_indices)
            if self._options.has_mortality_floor:
                cumulative = self._apply_floor(
                    times, curve_indices, cumulative, population_cumulative
                )
                hazard = hazard.replace_where(hazard.value < population_hazard, population_hazard)
            else:
                cumulative, hazard = cumulative + population_cumulative, hazard + population_hazard
        discount = self._options.discount_hazard
        return (cumulative + (discount * times if discount else 0)).log(), (hazard + discount).log()
