"""The observed survival time of each row, with its censoring and truncation."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from hazardry.arrays import BoolArray, FloatArray


@dataclass(frozen=True)
class Outcome:
    """Each row is observed from `entry` and has no event before `time`.

    Its event is at `time` if `is_exact`, or between `time` and `upper` if `upper` is finite.
    Otherwise it is right-censored. Every array has shape (row_count,).
    """

    time: FloatArray
    is_exact: BoolArray
    upper: FloatArray | None = None
    entry: FloatArray | None = None
    # The background hazard at an exact event, or its integral over a censoring interval.
    background: FloatArray | None = None

    @functools.cached_property
    def is_interval_censored(self) -> BoolArray:
        """Whether each row is interval-censored, which includes left-censored."""
        return np.zeros(len(self.time), bool) if self.upper is None else np.isfinite(self.upper)

    @functools.cached_property
    def has_event(self) -> BoolArray:
        """Whether each row has an event, at an exact time or in a censoring interval."""
        return self.is_exact | self.is_interval_censored

    @property
    def is_informative(self) -> BoolArray:
        """Whether each row contributes to the likelihood, by an event or by time at risk."""
        return self.has_event | (self.time > (0 if self.entry is None else self.entry))

    @property
    def start(self) -> FloatArray:
        """The entry times, which are 0 without left truncation."""
        return np.zeros_like(self.time) if self.entry is None else self.entry

    @property
    def midpoints(self) -> FloatArray:
        """The times, with each censoring interval represented by its midpoint."""
        if self.upper is None:
            return self.time
        return np.where(self.is_interval_censored, (self.time + self.upper) / 2, self.time)

    @functools.cached_property
    def time_range(self) -> tuple[float, float]:
        """The smallest positive and the largest value among `time` and the finite `upper`."""
        times = self.time
        if self.upper is not None:
            times = np.append(times, self.upper[self.is_interval_censored])
        return float(times.min(where=times > 0, initial=np.inf)), float(times.max())

    def equals(self, other: Outcome) -> bool:
        """Return whether `other` has the same times and censoring. `background` is ignored."""

        def get_arrays(outcome: Outcome) -> list[Any]:
            upper = np.inf + outcome.time if outcome.upper is None else outcome.upper
            return [outcome.time, outcome.is_exact, outcome.start, upper]

        return all(map(np.array_equal, get_arrays(self), get_arrays(other), strict=True))

    def take(self, rows: Any) -> Outcome:
        """Return the outcomes that `rows`, which is any NumPy index, selects."""
        upper, entry, background = (
            None if values is None else values[rows]
            for values in (self.upper, self.entry, self.background)
        )
        return Outcome(self.time[rows], self.is_exact[rows], upper, entry, background)
