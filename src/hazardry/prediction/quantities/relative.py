"""Relative survival quantities that need a life table: expected survival, crude risk, life lost."""

import numpy as np

from hazardry.arrays import FloatArray
from hazardry.errors import DataError
from hazardry.numerics.dual import Dual
from hazardry.prediction import links
from hazardry.prediction.curves.row_curves import Curves, RowCurves
from hazardry.prediction.links import LinkedQuantity
from hazardry.prediction.quantities import areas

# The number of integration steps of a crude risk, which trades accuracy against time and memory.
STEP_COUNT = 400


def _compute_population_cumulative(row_curves: RowCurves, times: FloatArray) -> FloatArray:
    """Return the population's cumulative hazard from `given` to `times`.

    The result has shape (curve_count, time_count). Raises `DataError` without a life table.
    """
    if row_curves.population_hazard is None:
        raise DataError(
            "This quantity needs an hz.LifeTable in `background`, and cannot be combined with "
            "net=True."
        )
    row_indices = np.arange(row_curves.curve_count) % row_curves.row_count
    given = row_curves.given[:, None]
    cumulative = row_curves.population_hazard.compute_cumulative_hazard(
        np.hstack([given, np.maximum(times, given)]), row_indices
    )
    return np.asarray(cumulative[:, 1:] - cumulative[:, :1])


def compute_expected_survival(curves: Curves, times: FloatArray) -> LinkedQuantity:
    """Return the survival to `times` of matched people in the general population."""

    def compute_row_survival(row_curves: RowCurves) -> Dual:
        row_times = times[None] + row_curves.time_offsets
        return Dual.from_constant(np.exp(-_compute_population_cumulative(row_curves, row_times)))

    return links.build_bounded_quantity(curves.average(compute_row_survival), np.ones(1))


def compute_crude_risk(curves: Curves, times: FloatArray, *, is_excess: bool) -> LinkedQuantity:
    """Return the cumulative incidence by `times` of death from one of two competing hazards.

    The cause is the excess hazard if `is_excess`, and otherwise the background hazard.
    """

    def compute_row_risks(row_curves: RowCurves) -> Dual:
        row_times = times[None] + row_curves.time_offsets
        step_times = row_times.max(axis=1)[:, None] * np.linspace(0, 1, STEP_COUNT + 1) ** 3
        edges = np.hstack([row_times, step_times])
        order = np.argsort(edges, axis=1)
        edges = np.take_along_axis(edges, order, axis=1)
        cumulative = row_curves.evaluate(np.log(edges[:, 1:]))[0].exp()
        cumulative = cumulative.replace_where(edges[:, 1:] == 0, 0)
        # The first edge is time 0, where the cumulative hazard is 0.
        cumulative = Dual(
            np.pad(cumulative.value, [(0, 0), (1, 0)]),
            np.pad(cumulative.tangents, [(0, 0), (0, 0), (1, 0)]),
        )
        increments = cumulative[:, 1:] - cumulative[:, :-1]
        background_increments = np.diff(_compute_population_cumulative(row_curves, edges))
        # Within a step, deaths are attributed in proportion to the two hazards' increments.
        background_fraction = (-increments.log()).exp() * background_increments
        background_fraction = background_fraction.replace_where(~(increments.value > 0), 0)
        cause_fraction = -background_fraction + 1 if is_excess else background_fraction
        step_risks = ((-cumulative[:, :-1]).exp() - (-cumulative[:, 1:]).exp()) * cause_fraction
        risks = Dual(
            np.cumulative_sum(step_risks.value, axis=-1, include_initial=True),
            np.cumulative_sum(step_risks.tangents, axis=-1, include_initial=True),
        )
        time_indices = np.argsort(order, axis=1)[:, : len(times)]
        return risks[np.arange(row_curves.curve_count)[:, None], time_indices]

    return links.build_bounded_quantity(
        curves.standardize(curves.average(compute_row_risks)), np.ones(1)
    )


def compute_life_lost(curves: Curves, _: FloatArray) -> LinkedQuantity:
    """Return the life expectancy of the general population minus that of the patients."""

    def compute_row_losses(row_curves: RowCurves) -> Dual:
        # This call raises the error for a missing life table.
        _compute_population_cumulative(row_curves, np.zeros((1, 1)))
        assert row_curves.population_hazard
        expectancies = row_curves.population_hazard.compute_mean_residual_life(
            row_curves.given[: row_curves.row_count]
        )
        return -areas.compute_means(row_curves) + np.resize(
            expectancies, (row_curves.curve_count, 1)
        )

    losses = curves.standardize(curves.average(compute_row_losses))
    return links.build_positive_quantity(losses.replace_where(losses.value <= 0, 0).log())
