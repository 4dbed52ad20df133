"""Every quantity that can be predicted, each as a function of `Curves`.

H is the cumulative hazard, h the hazard and t the time.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from hazardry.arrays import BoolArray, FloatArray
from hazardry.errors import DataError
from hazardry.model.cure import LOG_TIME_INFINITY
from hazardry.numerics import dual
from hazardry.numerics.dual import Dual
from hazardry.prediction import links
from hazardry.prediction.curves.row_curves import ALL_CURVES, CurveIndices, Curves, RowCurves
from hazardry.prediction.links import LinkedQuantity
from hazardry.prediction.quantities import areas, relative
from hazardry.prediction.quantities.quantiles import solve_log_quantiles

# Finite differences of log h at these multiples of a step in log time give its derivatives to about
# eight digits, for any curve and with no further kernel. They are forward differences, so they are
# valid from `given` on.
_STENCIL = np.arange(7.0)
# The weights for the first and the second derivative, with shape (2, stencil_size).
_STENCIL_WEIGHTS = np.linalg.inv(np.vander(_STENCIL, increasing=True))[1:3] * [[1], [2]]
# The step relative to the scale of the log times, which trades truncation against rounding error.
_RELATIVE_STEP = 0.004
# A log time that stands for t = 0. A curve there has converged to its limit or is diverging.
_LOG_TIME_ZERO = -1e3
# A link that changes by more than this between that log time and twice it diverges at t = 0.
_ORIGIN_TOLERANCE = 1e-6
# The power t h(t) of a tail is measured at this log time, relative to the center of the data.
_TAIL_LOG_TIME = 40
# Within this many standard errors of a threshold, the data do not determine the type of a tail.
_TAIL_Z_SCORE = 3.5
# Below this log of t h(t) in the tail, H has effectively stopped increasing.
_LOG_POWER_NEGLIGIBLE = -40
# H is compared at these log times, relative to the center of the data, to see if it is bounded.
_PLATEAU_LOG_TIMES = np.array([[300, 600]])
# H is bounded if its log increases by less than this between them.
_PLATEAU_TOLERANCE = 1e-9


@dataclass(frozen=True)
class Quantity:
    """The definition of a quantity that can be predicted."""

    # Takes the curves and the values of `argument`. The result has shape (curve_count, grid_size)
    # and standardized tangents.
    evaluate: Callable[[Curves, FloatArray], LinkedQuantity]
    argument: Literal["times", "p"] | None = "times"
    # Whether it is a length of time, which then counts from `given`.
    is_duration: bool = False
    # The approximate number of values per curve that are in memory for one value of the argument.
    relative_cost: int = 1


def _build_pointwise_quantity(
    compute_link: Callable[[Dual, Dual], Dual],
    build_quantity: Callable[[Dual], LinkedQuantity] = links.build_positive_quantity,
) -> Quantity:
    """Return the quantity whose link is `compute_link(log H, log h)` at each time."""

    def evaluate(curves: Curves, times: FloatArray) -> LinkedQuantity:
        times = times[None] + curves.time_offsets
        is_origin = times == 0
        center = curves.follow_up.center
        log_times = np.where(is_origin, center + _LOG_TIME_ZERO, np.log(times))
        link = compute_link(*curves.evaluate(log_times))
        if is_origin.any():
            earlier = compute_link(*curves.evaluate(np.full((1, 1), center + 2 * _LOG_TIME_ZERO)))
            change = np.where(is_origin, earlier.value - link.value, 0)
            link = link.replace_where(np.abs(change) > _ORIGIN_TOLERANCE, change * np.inf)
        return build_quantity(curves.standardize(link))

    return Quantity(evaluate)


def differentiate_hazard(
    curves: Curves, log_times: FloatArray, curve_indices: CurveIndices = ALL_CURVES
) -> tuple[Dual, ...]:
    """Return log h, t h' / h and t**2 h'' / h, each with shape (selected_count, time_count)."""
    step = _RELATIVE_STEP * min(curves.follow_up.scale, 1)
    stencil_log_times = log_times[:, :, None] + step * _STENCIL
    _, log_hazard = curves.evaluate(stencil_log_times.reshape(len(log_times), -1), curve_indices)
    log_hazard = log_hazard.reshape(-1, log_times.shape[1], len(_STENCIL))
    differences = log_hazard - log_hazard[:, :, :1]
    # These are the derivatives of log h with respect to log t.
    first, second = (differences.dot(_STENCIL_WEIGHTS[order - 1] / step**order) for order in (1, 2))
    return log_hazard[:, :, 0], first, first * first - first + second


def _build_hazard_derivative(order: int) -> Quantity:
    """Return the quantity for the time derivative of h of this `order`, 1 or 2."""

    def evaluate(curves: Curves, times: FloatArray) -> LinkedQuantity:
        times = times[None] + curves.time_offsets
        log_times = np.log(times)
        log_hazard, *scaled_derivatives = differentiate_hazard(curves, log_times)
        values = (log_hazard - order * log_times).exp() * scaled_derivatives[order - 1]
        values = values.replace_where((log_hazard.value == -np.inf) & (times > 0), 0)
        return links.build_real_quantity(curves.standardize(values))

    return Quantity(evaluate, relative_cost=len(_STENCIL))


def _compute_quantiles(curves: Curves, probabilities: FloatArray) -> LinkedQuantity:
    log_targets = np.log(-np.log1p(-probabilities))
    log_targets = np.broadcast_to(log_targets, (curves.curve_count, len(probabilities)))
    log_times = curves.standardize(solve_log_quantiles(curves, log_targets))
    quantity = links.build_positive_quantity(log_times)
    return replace(quantity, needs_simulation=np.isinf(log_times.value))


def _flag_uncertain_tails(curves: Curves, threshold: float) -> BoolArray:
    """Flag curves in which some row's log(t h) in the tail may lie either side of `threshold`."""

    def flag_rows(row_curves: RowCurves) -> Dual:
        log_times = np.full((1, 1), row_curves.follow_up.center + _TAIL_LOG_TIME)
        log_power = row_curves.standardize(row_curves.evaluate(log_times)[1] + log_times)
        margin = _TAIL_Z_SCORE * log_power.standard_errors
        return Dual.from_constant((np.abs(log_power.value - threshold) < margin).astype(float))

    return curves.average(flag_rows).value > 0


def _compute_mean(curves: Curves, _: FloatArray) -> LinkedQuantity:
    log_mean = curves.standardize(curves.average(areas.compute_means)).log()
    # The mean is finite only if t h(t) exceeds 1 in the tail.
    needs_simulation = _flag_uncertain_tails(curves, 0)
    return replace(links.build_positive_quantity(log_mean), needs_simulation=needs_simulation)


def _compute_restricted_mean(curves: Curves, times: FloatArray) -> LinkedQuantity:
    """Return the area under the survival curve from `given` to each of `times`."""

    def compute_horizons(row_curves: RowCurves) -> FloatArray:
        return np.maximum(times + (row_curves.time_offsets - row_curves.given[:, None]), 0)

    area = curves.average(
        lambda row_curves: areas.compute_restricted_means(row_curves, compute_horizons(row_curves))
    )
    horizons = curves.average(lambda row_curves: Dual.from_constant(compute_horizons(row_curves)))
    return links.build_bounded_quantity(curves.standardize(area), horizons.value)


def _require_no_background(curves: Curves, quantity_name: str) -> None:
    """Raise `DataError` if the rows of `curves` include a background hazard."""

    def check_rows(row_curves: RowCurves) -> Dual:
        if row_curves.population_hazard:
            raise DataError(
                f"quantity={quantity_name!r} is 0 when a background hazard is included. "
                "Pass net=True."
            )
        return Dual.from_constant(np.zeros((row_curves.curve_count, 1)))

    curves.average(check_rows)


def _compute_cure_probability(
    curves: Curves, times: FloatArray, quantity_name: str = "cure_probability"
) -> LinkedQuantity:
    """Return the probability of cure given survival to `times`, exp(H(t) - H(inf)).

    `quantity_name` is the requested quantity, for error messages.
    """
    if curves.follow_up.has_plateau is None:
        raise DataError('This model has no cure fraction. Fit a model with cure="1".')
    _require_no_background(curves, quantity_name)
    log_times = np.log(times[None] + curves.time_offsets).clip(min=_LOG_TIME_ZERO)
    log_times = np.pad(log_times, [(0, 0), (0, 1)], constant_values=2 * LOG_TIME_INFINITY)
    cumulative = curves.evaluate(log_times)[0].exp()
    remainder = -cumulative[:, :-1] + cumulative[:, -1:]
    log_remainder = remainder.replace_where(remainder.value <= 0, 0).log()
    quantity = links.build_survival_quantity(curves.standardize(log_remainder))
    return replace(quantity, needs_cure_profile=not curves.follow_up.has_plateau)


def _compute_cure_fraction(curves: Curves, _: FloatArray) -> LinkedQuantity:
    """Return the limit of the survival curve, which is positive in any model with a bounded H."""
    if curves.follow_up.has_plateau is not None:
        return _compute_cure_probability(curves, np.zeros(1), "cure_fraction")
    log_cumulative = curves.evaluate(curves.follow_up.center + _PLATEAU_LOG_TIMES)[0]
    increase = log_cumulative.value[:, 1:] - log_cumulative.value[:, :1]
    log_limit = log_cumulative[:, 1:].replace_where(~(increase < _PLATEAU_TOLERANCE), math.inf)
    quantity = links.build_survival_quantity(curves.standardize(log_limit))
    return replace(quantity, needs_simulation=_flag_uncertain_tails(curves, _LOG_POWER_NEGLIGIBLE))


QUANTITIES = {
    "survival": _build_pointwise_quantity(
        lambda log_cumulative, _: log_cumulative, links.build_survival_quantity
    ),
    "cdf": _build_pointwise_quantity(
        lambda log_cumulative, _: log_cumulative, links.build_cdf_quantity
    ),
    "hazard": _build_pointwise_quantity(lambda _, log_hazard: log_hazard),
    "cumulative_hazard": _build_pointwise_quantity(lambda log_cumulative, _: log_cumulative),
    "reversed_hazard": _build_pointwise_quantity(
        lambda log_cumulative, log_hazard: log_hazard - dual.log_odds(log_cumulative)
    ),
    "density": _build_pointwise_quantity(
        lambda log_cumulative, log_hazard: log_hazard - log_cumulative.exp()
    ),
    "odds": _build_pointwise_quantity(lambda log_cumulative, _: dual.log_odds(log_cumulative)),
    "odds_slope": _build_pointwise_quantity(
        lambda log_cumulative, log_hazard: log_hazard + log_cumulative.exp()
    ),
    "quantile": Quantity(_compute_quantiles, "p", is_duration=True),
    "median": Quantity(_compute_quantiles, None, is_duration=True),
    "mean": Quantity(_compute_mean, None, is_duration=True, relative_cost=40),
    "rmst": Quantity(_compute_restricted_mean, is_duration=True, relative_cost=24),
    "hazard_velocity": _build_hazard_derivative(1),
    "hazard_acceleration": _build_hazard_derivative(2),
    "cure_fraction": Quantity(_compute_cure_fraction, None),
    "cure_probability": Quantity(_compute_cure_probability),
    "expected_survival": Quantity(relative.compute_expected_survival),
    "crude_excess": Quantity(
        partial(relative.compute_crude_risk, is_excess=True), relative_cost=relative.STEP_COUNT
    ),
    "crude_other": Quantity(
        partial(relative.compute_crude_risk, is_excess=False), relative_cost=relative.STEP_COUNT
    ),
    "life_lost": Quantity(relative.compute_life_lost, None, is_duration=True, relative_cost=400),
}
