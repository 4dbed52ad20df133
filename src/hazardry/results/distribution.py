"""A baseline as a probability distribution."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hazardry.arrays import FloatArray
from hazardry.model.baselines.base import Baseline
from hazardry.prediction.curves.parameter_values import get_point_estimate
from hazardry.prediction.curves.row_curves import RowCurves
from hazardry.prediction.quantities.quantiles import solve_log_quantiles
from hazardry.prediction.quantities.registry import QUANTITIES
from hazardry.prediction.row_options import RowOptions
from hazardry.results.model import Model
from hazardry.runtime.context import with_entry_points
from hazardry.simulation.failure_times import draw_failure_times


@with_entry_points
class Distribution:
    """A baseline as a distribution without covariates, with SciPy's methods.

        hz.Distribution("gll", kappa=0.8, alpha=1.4, eta=1.2).sf([1, 2])

    A spline also takes the times of all its `knots`.
    """

    def __init__(
        self, baseline: str | Baseline, *, knots: Sequence[float] | None = None, **parameters: float
    ) -> None:
        model = Model("1", parameters, knots=knots, baseline=baseline)
        self._text = ", ".join([repr(model.baseline), *(f"{k}={v}" for k, v in parameters.items())])
        self._point, self._row = (
            get_point_estimate(model._model),
            model._select_rows(None, RowOptions()).covariates,
        )

    def __repr__(self) -> str:
        return f"Distribution({self._text})"

    @property
    def _curves(self) -> RowCurves:
        return RowCurves(self._point, self._row, np.zeros(1), remaining=False)

    def _evaluate(
        self, name: str, times: ArrayLike, value_before_zero: float, value_at_infinity: float
    ) -> Any:
        """Return the quantity `name` at `times`, which may lie outside the support."""
        time_array = np.asarray(times, dtype=float)
        is_in_support = (time_array >= 0) & (time_array < np.inf)
        values = np.select(
            [time_array < 0, time_array == np.inf], [value_before_zero, value_at_infinity], np.nan
        )
        if is_in_support.any():
            quantity = QUANTITIES[name].evaluate(self._curves, time_array[is_in_support])
            values[is_in_support] = quantity.to_natural_values(quantity.link.value)[0]
        return values[()]

    def pdf(self, times: ArrayLike) -> Any:
        """Return the density at `times`."""
        return self._evaluate("density", times, 0, 0)

    def cdf(self, times: ArrayLike) -> Any:
        """Return the probability of failure by `times`."""
        return self._evaluate("cdf", times, 0, 1)

    def sf(self, times: ArrayLike) -> Any:
        """Return the probability of survival to `times`."""
        return self._evaluate("survival", times, 1, 0)

    def logsf(self, times: ArrayLike) -> Any:
        """Return the log survival at `times`, which is minus the cumulative hazard."""
        return -self._evaluate("cumulative_hazard", times, 0, np.inf)

    def hazard(self, times: ArrayLike) -> Any:
        """Return the hazard at `times`."""
        return self._evaluate("hazard", times, 0, np.nan)

    def _invert_cumulative_hazard(self, cumulative: FloatArray) -> Any:
        """Return the times at which the cumulative hazard equals `cumulative`."""
        is_finite = (cumulative > 0) & (cumulative < np.inf)
        times = np.where(cumulative >= 0, np.abs(cumulative), np.nan)
        if is_finite.any():
            times[is_finite] = np.exp(
                solve_log_quantiles(self._curves, np.log(cumulative[is_finite])[None]).value[0]
            )
        return times[()]

    def ppf(self, shares: ArrayLike) -> Any:
        """Return the times at which the probability of failure equals `shares`."""
        return self._invert_cumulative_hazard(
            np.asarray(-np.log1p(-np.asarray(shares, dtype=float)))
        )

    def isf(self, shares: ArrayLike) -> Any:
        """Return the times at which the probability of survival equals `shares`."""
        return self._invert_cumulative_hazard(np.asarray(-np.log(np.asarray(shares, dtype=float))))

    def median(self) -> float:
        """Return the median, which is infinite if half of the subjects never fail."""
        return float(self.ppf(0.5))

    def mean(self) -> float:
        """Return the mean, which is infinite if the tail is heavy enough."""
        return float(self._evaluate("mean", 1, 0, 0))

    def rvs(
        self, size: int | Sequence[int] = (), random_state: int | np.random.Generator | None = None
    ) -> Any:
        """Draw random times. As in SciPy, they differ between calls unless a seed is given."""
        entry, rng = np.zeros(size), np.random.default_rng(random_state)
        rows = np.zeros(entry.size, np.intp)
        times = draw_failure_times(
            self._point, lambda chunk: self._row.take(rows[chunk]), entry.ravel(), None, rng
        )
        return times.reshape(entry.shape)[()]
