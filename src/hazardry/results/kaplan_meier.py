"""Survival estimated without a model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd
from numpy.typing import ArrayLike
lazy from matplotlib.axes import Axes

from hazardry.data.groups import GroupedRows
from hazardry.errors import DataError
from hazardry.export.summary import Summary, format_table
from hazardry.nonparametric.product_limit import ProductLimitEstimator
from hazardry.prediction.request import validate_grid
from hazardry.results.base import SerializableResult
from hazardry.runtime.context import with_entry_points
lazy from hazardry.results.plotting.observed import plot_observed
lazy from hazardry.serialization.nonparametric import deserialize_groups, serialize_groups


@with_entry_points
@dataclass(frozen=True, eq=False, repr=False)
class KaplanMeier(SerializableResult):
    """Kaplan-Meier and Nelson-Aalen estimates. Every table starts with its groups' labels."""

    _data: GroupedRows
    _curves: list[ProductLimitEstimator]

    def _tabulate(
        self, compute_columns: Callable[[ProductLimitEstimator], Mapping[str, Any]]
    ) -> pd.DataFrame:
        """Return the columns of each group's curve, stacked under the groups' labels."""
        return self._data.stack_tables([compute_columns(curve) for curve in self._curves])

    @property
    def notes(self) -> tuple[str, ...]:
        """Remarks on the dropped rows and on how the weights were interpreted."""
        return self._data.rows.notes

    @property
    def table(self) -> pd.DataFrame:
        """The n_risk, n_events, survival and Nelson-Aalen cumulative_hazard at each event time."""
        return self._tabulate(ProductLimitEstimator.tabulate)

    def at(self, times: ArrayLike) -> pd.DataFrame:
        """Return the columns of `table` at `times`. They are missing after a group's follow-up."""
        return self._tabulate(
            lambda curve: curve.evaluate(validate_grid("estimate", "times", times))
        )

    def quantiles(self, p: ArrayLike) -> pd.DataFrame:
        """Return the times at which the probability of failure reaches `p`, or NaN if never."""
        return self._tabulate(
            lambda curve: curve.compute_quantiles(validate_grid("quantile", "p", p))
        )

    @property
    def medians(self) -> pd.DataFrame:
        """The median survival time of each group."""
        return self.quantiles(0.5)

    def rmst(self, times: ArrayLike) -> pd.DataFrame:
        """Return the restricted mean survival time up to each of `times`."""
        return self._tabulate(
            lambda curve: curve.compute_restricted_means(validate_grid("rmst", "times", times))
        )

    def hazard(self, bandwidth: float | None = None) -> pd.DataFrame:
        """Return the hazard, smoothed by a normal kernel of standard deviation `bandwidth`."""
        if bandwidth is not None and not bandwidth > 0:
            raise DataError(f"`bandwidth` must be a time above 0, but is {bandwidth!r}.")
        return self._tabulate(lambda curve: curve.estimate_smoothed_hazard(bandwidth))

    @property
    def ttt(self) -> pd.DataFrame:
        """The scaled total time on test, which is concave in `failed` where the hazard rises."""
        return self._tabulate(ProductLimitEstimator.compute_total_time_on_test)

    def plot(self, kind: str = "survival", *, ax: Axes | None = None, **options: Any) -> Axes:
        """Draw survival, cumulative_hazard, hazard, loglog, log_odds or ttt; or the observed times
        as a histogram, box or violin."""
        return plot_observed(kind, self._data, self._curves, ax, **options)

    def _serialize(self) -> dict[str, Any]:
        first = self._curves[0]
        return {"limit": first.critical_value, "scale": first.scale, **serialize_groups(self._data)}

    @classmethod
    def _deserialize(cls, document: Mapping[str, Any], baseline: object) -> KaplanMeier:
        data, intervals = (
            deserialize_groups(document),
            (float(document["limit"]), document["scale"]),
        )
        return cls(
            data, [ProductLimitEstimator(sets, *intervals) for sets in data.iter_risk_sets()]
        )

    def _build_summary(self) -> Summary:
        sizes = self._tabulate(
            lambda curve: {
                "n": [curve.risk_sets.weights.sum()],
                "events": [curve.risk_sets.events.sum()],
            }
        )
        medians = self.medians[["estimate", "lower", "upper"]].rename(
            columns={"estimate": "median"}
        )
        table = sizes[["row", "n", "events"]].rename(columns={"row": "group"}).join(medians)
        return Summary([("Kaplan-Meier", self._data.rows.formula)], format_table(table), self.notes)
