"""The observation process of a simulation: delayed entry, censoring and visits."""

import math
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
lazy from scipy.optimize import brentq

from hazardry.arrays import FloatArray
from hazardry.errors import DataError, make_unknown_name_error
from hazardry.generators import Exponential, Generator, validate_generator
from hazardry.keywords import FollowUpKeywords

# A visit at the censoring time still takes place, even if rounding puts it later by this fraction.
_VISIT_TOLERANCE = 1e-12
# The pilot sample estimates a censored fraction only to about this.
_CENSORED_FRACTION_TOLERANCE = 0.005
# The log dropout rate is sought within this distance of 0, which covers any unit of time.
_MAX_LOG_DROPOUT_RATE = 300
# The inclusive limit on `censored`. No finite dropout rate censors every row.
_MAX_CENSORED_FRACTION = 1 - 1e-9


@dataclass(frozen=True)
class FollowUp:
    """Validated follow-up settings. The field names must equal the keys of `FollowUpKeywords`."""

    end: float = math.inf
    accrual: float = 0
    dropout: Generator | None = None
    censored: float | None = None
    visits: float | tuple[float, ...] | None = None
    entry: str | Generator | None = None

    def draw_censoring_times(
        self, entry_times: FloatArray, rng: np.random.Generator
    ) -> FloatArray | float:
        """Draw the time at which each row would be censored, which is a scalar if all are equal."""
        row_count = len(entry_times)
        times: FloatArray | float = self.end
        if self.accrual:
            times = self.end - rng.uniform(0, self.accrual, row_count)
        if self.dropout:
            times = np.minimum(times, entry_times + draw_times(self.dropout, row_count, rng))
        return np.maximum(times, entry_times) if self.entry else times

    def _find_adjacent_visits(self, times: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the last visit before each of `times`, and the first visit at or after it."""
        if isinstance(self.visits, tuple):
            visits = np.array([0, *self.visits, np.inf])
            next_indices = np.searchsorted(visits, times).clip(min=1)
            return visits[next_indices - 1], visits[next_indices]
        interval = self.visits or 1
        visit_counts = np.ceil(times / interval)
        return (visit_counts - 1) * interval, visit_counts * interval

    def build_outcome_columns(
        self,
        failure_times: FloatArray,
        entry_times: FloatArray,
        censoring_times: FloatArray | float,
    ) -> dict[str, Any]:
        """Return the columns time and status, or lower and upper if there are `visits`.

        With delayed entry, the column entry comes first.
        """
        columns: dict[str, Any] = {"entry": entry_times} if self.entry else {}
        if self.visits is None:
            observed_times = np.minimum(failure_times, censoring_times)
            status = (failure_times <= censoring_times).astype(int)
            columns |= {"time": observed_times, "status": status}
        else:
            censoring_times = censoring_times * (1 + _VISIT_TOLERANCE)
            observed_times, next_visits = self._find_adjacent_visits(
                np.minimum(failure_times, censoring_times)
            )
            upper = np.where(next_visits <= censoring_times, next_visits, np.inf)
            columns |= {"lower": np.maximum(observed_times, entry_times), "upper": upper}
        if not np.isfinite(observed_times).all():
            raise DataError("Some subjects never fail in this model. Give a finite `end`.")
        return columns

    def calibrate_dropout(
        self, failure_times: FloatArray, entry_times: FloatArray, rng: np.random.Generator
    ) -> FollowUp:
        """Replace `censored` with the exponential dropout that censors that fraction of the rows.

        `failure_times` and `entry_times` are a large pilot sample.
        """
        assert self.censored is not None
        detection_times = (
            failure_times if self.visits is None else self._find_adjacent_visits(failure_times)[1]
        )
        censoring_times = self.draw_censoring_times(entry_times, rng)
        is_observed = np.isfinite(detection_times) & (detection_times <= censoring_times)
        durations = (detection_times - entry_times)[is_observed]
        min_fraction = 1 - len(durations) / len(failure_times)
        if self.censored <= min_fraction:
            if self.censored > min_fraction - _CENSORED_FRACTION_TOLERANCE:
                return replace(self, censored=None)
            raise DataError(
                f"With no dropout {min_fraction:.1%} of the rows are already censored, so "
                f"`censored` cannot be {self.censored:g}. Increase `censored` or `end`."
            )
        target_event_count = (1 - self.censored) * len(failure_times)
        log_rate = brentq(
            lambda x: np.exp(-np.exp(x) * durations).sum() - target_event_count,
            -_MAX_LOG_DROPOUT_RATE,
            _MAX_LOG_DROPOUT_RATE,
        )
        return replace(self, censored=None, dropout=Exponential(math.exp(log_rate)))


def draw_times(generator: Generator, row_count: int, rng: np.random.Generator) -> FloatArray:
    """Draw from `generator`, and raise `DataError` unless the draws are valid as times."""
    times = np.asarray(generator.draw(rng, row_count))
    if generator.by or times.dtype.kind not in "fi" or not (times >= 0).all():
        raise DataError(
            f"{generator} cannot give times, which must be non-negative numbers drawn separately "
            "for each row."
        )
    return times.astype(float)


def validate_follow_up(keywords: FollowUpKeywords) -> FollowUp:
    """Return the `FollowUp` for `keywords`, or raise `DataError` if they are invalid."""
    for keyword in keywords.keys() - FollowUpKeywords.__annotations__.keys():
        raise make_unknown_name_error("keyword", keyword, FollowUpKeywords.__annotations__)
    options: dict[str, Any] = {name: value for name, value in keywords.items() if value is not None}
    for name, maximum, requirement in (
        ("end", math.inf, "a time above 0"),
        ("accrual", options.get("end", 0), "a time up to `end`"),
        ("censored", _MAX_CENSORED_FRACTION, "a fraction below 1"),
    ):
        if name not in options:
            continue
        value = options[name]
        is_in_range = isinstance(value, Real) and 0 <= float(value) <= maximum
        if not is_in_range or (name == "end" and value == 0):
            raise DataError(f"`{name}` must be {requirement}, but is {value!r}.")
    if "dropout" in options and "censored" in options:
        raise DataError("`censored` sets the dropout rate. Omit either `censored` or `dropout`.")
    if isinstance(dropout := options.get("dropout"), Real):
        options["dropout"] = Exponential(float(dropout)) if dropout else None
    elif dropout is not None:
        options["dropout"] = validate_generator(dropout)
    if (entry := options.get("entry")) is not None:
        is_column_name = isinstance(entry, str) and "(" not in entry
        options["entry"] = entry if is_column_name else validate_generator(entry)
    if "visits" in options:
        options["visits"] = _validate_visits(options["visits"])
    return FollowUp(**options)


def _validate_visits(argument: object) -> float | tuple[float, ...]:
    """Return the interval between visits, or the sorted and distinct visit times."""
    visits = np.asarray(argument)
    is_numeric = visits.dtype.kind in "fi" and visits.ndim < 2 and visits.size
    if not (is_numeric and (np.isfinite(visits) & (visits > 0)).all()):
        raise DataError(
            f"`visits` must be an interval or a list of times, all above 0, but is {argument!r}."
        )
    return tuple(np.unique(visits).tolist()) if visits.ndim else float(visits)
