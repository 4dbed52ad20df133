"""The risk set of each event time, on which every nonparametric estimator is built."""

from collections.abc import Iterator
from functools import cached_property
from typing import Literal

import numpy as np

from hazardry.arrays import FloatArray, IndexArray, NumericArray
from hazardry.data.outcome import Outcome
from hazardry.errors import DataError
from hazardry.numerics.range_sums import RangeSums

# Times are tied if they agree to this many bits, which is about 11 decimal digits.
_TIE_PRECISION_BITS = 36
# A relative shift that is large enough to separate tied times at that precision.
TIE_BREAKING_SHIFT = 1e-9
# With fewer keys or fewer values than these, sorting the values does not speed up a search.
_MIN_KEYS_TO_PRESORT = 256
_MIN_VALUES_TO_PRESORT = 1000


def round_ties(values: FloatArray) -> FloatArray:
    """Round `values` to about 11 digits, so that 0.1 + 0.2 and 0.3 are tied."""
    mantissa, exponent = np.frexp(values)
    rounded = np.rint(mantissa * 2.0**_TIE_PRECISION_BITS)
    return np.asarray(np.ldexp(rounded, exponent - _TIE_PRECISION_BITS))


def search_sorted(
    keys: NumericArray, values: NumericArray, side: Literal["left", "right"] = "left"
) -> IndexArray:
    """Return `np.searchsorted(keys, values, side)`.

    Large `values` are sorted first, which makes a search among many keys several times faster.
    """
    if len(keys) < _MIN_KEYS_TO_PRESORT or np.size(values) < _MIN_VALUES_TO_PRESORT:
        return np.searchsorted(keys, values, side)
    order = np.argsort(values, axis=None)
    indices = np.empty(values.shape, np.intp)
    indices.ravel()[order] = np.searchsorted(keys, values.ravel()[order], side)
    return indices


def require_exact_times(outcome: Outcome, purpose: str) -> None:
    """Raise `DataError`, naming the `purpose`, if any row is left- or interval-censored."""
    if outcome.is_interval_censored.any():
        raise DataError(
            f"{purpose} needs exact or right-censored times, but some rows are left- or "
            'interval-censored. Use hz.fit, with baseline="spline" for a flexible curve.'
        )


def iter_group_indices(groups: IndexArray | None, row_count: int) -> Iterator[IndexArray]:
    """Yield the row indices of each code in `groups`, or of all rows if `groups` is None."""
    codes = np.zeros(row_count, np.intp) if groups is None else groups
    yield from np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])


class RiskSets:
    """The rows that are at risk at each of the distinct event `times`.

    Row `i` is at risk from index `start_indices[i]` up to index `stop_indices[i]`, exclusive, and
    its event, if it has one, is at the last of those times. With `strata`, `times` concatenates the
    event times of the strata, and only the sums are defined. `squared_weights` is each row's count
    times its squared sampling weight, if there are sampling weights.
    """

    def __init__(
        self,
        outcome: Outcome,
        weights: FloatArray,
        strata: IndexArray | None = None,
        squared_weights: FloatArray | None = None,
    ) -> None:
        self.outcome = outcome
        self.weights = weights
        self.squared_weights = squared_weights
        self.has_event = outcome.is_exact
        event_times = np.sort(outcome.time[self.has_event])
        rounded_times = round_ties(event_times)
        is_distinct = np.diff(rounded_times, prepend=-np.inf) > 0
        self._rounded_times = rounded_times[is_distinct]
        self.times = event_times[is_distinct]
        self.stop_indices = self.count_event_times(outcome.time)
        self.start_indices = np.zeros_like(self.stop_indices)
        if outcome.entry is not None:
            self.start_indices = np.minimum(
                self.count_event_times(outcome.entry), self.stop_indices - self.has_event
            )
        # The stratum of each of the `times`.
        self.time_strata = np.zeros(len(self.times), np.intp)
        if strata is not None:
            offsets = strata * len(self.times)
            codes = np.unique((offsets + self.stop_indices - 1)[self.has_event])
            self.time_strata, time_indices = np.divmod(codes, len(self.times))
            self.times = self.times[time_indices]
            self.start_indices = search_sorted(codes, offsets + self.start_indices)
            self.stop_indices = search_sorted(codes, offsets + self.stop_indices)
        self._event_rows = np.flatnonzero(self.has_event)
        # The index into `times` of each event, in row order.
        self.event_time_indices = self.stop_indices[self._event_rows] - 1
        self._range_sums = None
        if self.start_indices.any():
            self._range_sums = RangeSums(
                self.start_indices,
                self.stop_indices,
                len(self.times),
                shares_starts=outcome.entry is None,
            )

    def count_event_times(self, times: FloatArray, *, strictly: bool = False) -> IndexArray:
        """Count the event times at or before each of `times`, or only before it if `strictly`."""
        return search_sorted(
            self._rounded_times, round_ties(times), "left" if strictly else "right"
        )

    def sum_over_risk_sets(self, values: FloatArray) -> FloatArray:
        """Sum `values`, of shape (row_count,), over each risk set, to shape (time_count,)."""
        if self._range_sums:
            return self._range_sums.sum_over_rows(values)
        exits = np.bincount(self.stop_indices, values, len(self.times) + 1)
        return np.cumsum(exits[:0:-1], dtype=float)[::-1]

    def sum_over_events(self, values: FloatArray) -> FloatArray:
        """Sum `values`, of shape (row_count,), over each time's events, to shape (time_count,)."""
        return np.asarray(
            np.bincount(self.event_time_indices, values[self._event_rows], len(self.times)), float
        )

    def sum_over_times_at_risk(self, values: FloatArray) -> FloatArray:
        """Sum `values` over each row's times at risk: (..., time_count) to (..., row_count)."""
        if self._range_sums:
            return np.apply_along_axis(self._range_sums.sum_over_indices, -1, values)
        return np.asarray(
            np.cumulative_sum(values, axis=-1, include_initial=True)[..., self.stop_indices]
        )

    def sum_residuals(self, values: FloatArray) -> FloatArray:
        """Sum each row's martingale increments times `values`, which has shape (time_count,).

        The result is the row's influence on `values @ (at_risk * hazards)`, per unit of its weight.
        """
        sums = -self.sum_over_times_at_risk(values * self.events / self.at_risk)
        sums[self.has_event] += values[self.event_time_indices]
        return sums

    def compute_weight_at_risk(self, times: FloatArray) -> FloatArray:
        """Return the weight at risk at arbitrary `times`. Rows that enter at 0 are at risk at 0."""

        def sum_weights_at_or_after(row_times: FloatArray) -> FloatArray:
            order = np.argsort(row_times)
            tail_sums = np.cumulative_sum(self.weights[order][::-1], include_initial=True)[::-1]
            return np.asarray(
                tail_sums[np.searchsorted(round_ties(row_times[order]), round_ties(times))]
            )

        weights = sum_weights_at_or_after(self.outcome.time)
        if (entry := self.outcome.entry) is None:
            return weights
        return weights - sum_weights_at_or_after(np.where(entry > 0, entry, -1))

    @cached_property
    def at_risk(self) -> FloatArray:
        """The total weight of each risk set, with shape (time_count,)."""
        return np.maximum(self.sum_over_risk_sets(self.weights), self.events)

    @cached_property
    def events(self) -> FloatArray:
        """The total weight of the events at each time, with shape (time_count,)."""
        return self.sum_over_events(self.weights)

    @cached_property
    def survival(self) -> FloatArray:
        """The Kaplan-Meier estimate: 1, followed by its value after each event time."""
        return np.append(1.0, np.cumprod(1 - self.events / self.at_risk, dtype=float))


def build_censoring_risk_sets(outcome: Outcome, weights: FloatArray) -> RiskSets:
    """Return the risk sets that treat censoring as the event. At a tie, true events come first."""
    times = np.where(outcome.is_exact, outcome.time * (1 - TIE_BREAKING_SHIFT), outcome.time)
    return RiskSets(Outcome(times, ~outcome.is_exact, entry=outcome.entry), weights)
