"""The general population's hazard for each subject, as its age and the calendar year advance."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hazardry.arrays import FloatArray, IndexArray
from hazardry.data.outcome import Outcome

# The segments of up to this many subjects are cached. More would take too much memory.
_MAX_CACHED_SUBJECTS = 32_768
# Above that limit, the segments are computed for this many subjects at a time.
_CHUNK_SIZE = 8192
# A finite age or year that no subject reaches. It pads the segments to a rectangular array.
_UNREACHABLE_BREAKPOINT = 1e9
# In years. Rounding error must not delay a birthday that falls exactly on an evaluation time.
_BREAKPOINT_TOLERANCE = 1e-10


@dataclass(frozen=True)
class PopulationHazard:
    """A life table's piecewise constant hazard, matched to a set of subjects.

    Ages and calendar years are in years. Times are in the data's unit, and a year has
    `units_per_year` of those.
    """

    # The yearly hazards, with shape (stratum_count, age_count, year_count).
    rates: FloatArray
    # The lower bound of each age band and of each calendar period.
    age_breakpoints: FloatArray
    year_breakpoints: FloatArray
    units_per_year: float
    # Each subject's values at time 0, with shape (subject_count,).
    stratum: IndexArray
    age: FloatArray
    year: FloatArray

    def take(self, rows: IndexArray | slice) -> PopulationHazard:
        """Return the hazard of the subjects in `rows`. The rates are shared."""
        return dataclasses.replace(
            self, stratum=self.stratum[rows], age=self.age[rows], year=self.year[rows]
        )

    @property
    def _axes(self) -> tuple[tuple[FloatArray, FloatArray], ...]:
        """The breakpoints and the subjects' initial values, for the age and for the year."""
        return (self.age_breakpoints, self.age), (self.year_breakpoints, self.year)

    def _find_cells(
        self, elapsed_years: FloatArray, rows: IndexArray | slice
    ) -> tuple[IndexArray, IndexArray]:
        """Return the age and year indices into `rates`, each of shape (row_count, time_count).

        Beyond either end of the table, the nearest age or year applies.
        """
        age_indices, year_indices = (
            np.searchsorted(
                breakpoints[1:],
                initial[rows, None] + elapsed_years + _BREAKPOINT_TOLERANCE,
                "right",
            )
            for breakpoints, initial in self._axes
        )
        return age_indices, year_indices

    def compute_hazard(
        self, times: FloatArray, rows: IndexArray | slice = slice(None)
    ) -> FloatArray:
        """Return the hazard of the subjects in `rows` at `times`, shape (row_count, time_count)."""
        cells = self._find_cells(times / self.units_per_year, rows)
        return np.asarray(self.rates[self.stratum[rows, None], *cells] / self.units_per_year)

    def compute_segments(self, end_time: float) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return each constant segment's start time, hazard and cumulative hazard at its start.

        Each array has shape (subject_count, segment_count). A segment starts at each breakpoint of
        the age or the year, at least up to `end_time`.
        """
        start_years = [np.zeros((len(self.age), 1))]
        cells = self._find_cells(np.array([0, end_time / self.units_per_year]), slice(None))
        for (breakpoints, initial), bounds in zip(self._axes, cells, strict=True):
            indices = bounds[:, :1] + 1 + np.arange(np.diff(bounds).max(initial=0))
            padded = np.append(breakpoints, _UNREACHABLE_BREAKPOINT)
            start_years.append(padded.take(indices, mode="clip") - initial[:, None])
        start_times = np.sort(np.hstack(start_years), axis=1) * self.units_per_year
        rates = self.compute_hazard(start_times)
        increments = rates[:, :-1] * np.diff(start_times, axis=1)
        return start_times, rates, np.cumulative_sum(increments, axis=1, include_initial=True)

    @cached_property
    def _all_segments(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        return self.compute_segments(np.inf)

    def compute_cumulative_hazard(
        self, times: FloatArray, rows: IndexArray | slice = slice(None)
    ) -> FloatArray:
        """Return the cumulative hazard of `rows` at `times`, with shape (row_count, time_count).

        `times` has that shape too, or shape (1, time_count).
        """
        subjects = np.arange(len(self.age))[rows]
        if len(self.age) <= _MAX_CACHED_SUBJECTS:
            return self._integrate_segments(self._all_segments, times, subjects)
        integrals = np.empty((len(subjects), times.shape[1]))
        for start in range(0, len(subjects), _CHUNK_SIZE):
            chunk = slice(start, start + _CHUNK_SIZE)
            subset = self.take(subjects[chunk])
            chunk_times = np.broadcast_to(times, integrals.shape)[chunk]
            integrals[chunk] = subset._integrate_segments(
                subset.compute_segments(chunk_times.max()), chunk_times, np.arange(len(chunk_times))
            )
        return integrals

    def _integrate_segments(
        self, segments: Sequence[FloatArray], times: FloatArray, subjects: IndexArray
    ) -> FloatArray:
        """Return the cumulative hazard of `subjects` at `times`, from precomputed `segments`."""
        # Each breakpoint adds 1 to the age index or the year index, so their sum counts segments.
        index_sums = np.add(*self._find_cells(times / self.units_per_year, subjects))
        initial_sums = np.add(*self._find_cells(np.zeros(1), subjects))
        flat_indices = index_sums + (subjects[:, None] * segments[0].shape[1] - initial_sums)
        start_times, rates, start_integrals = (
            values.take(flat_indices, mode="clip") for values in segments
        )
        return np.asarray(start_integrals + rates * np.maximum(times - start_times, 0))

    def compute_mean_residual_life(self, landmark_times: FloatArray) -> FloatArray:
        """Return each subject's mean residual life at `landmark_times`, shape (subject_count,)."""
        start_times, rates, _ = self._all_segments
        start_times = np.maximum(start_times, landmark_times[:, None])
        widths = np.diff(start_times, axis=1, append=np.inf)
        integrals = self.compute_cumulative_hazard(start_times)
        # The mean time spent in each segment, conditional on survival to its start.
        durations = np.where(rates > 0, -np.expm1(-rates * widths) / rates, widths)
        return np.asarray((np.exp(integrals[:, :1] - integrals) * durations).sum(axis=1))

    def attach_background(self, outcome: Outcome) -> Outcome:
        """Return `outcome`, which has one row for each subject, with its `background` set."""
        background = self.compute_hazard(outcome.time[:, None])[:, 0] * outcome.is_exact
        if len(rows := np.flatnonzero(outcome.is_interval_censored)) and outcome.upper is not None:
            bounds = np.column_stack([outcome.time[rows], outcome.upper[rows]])
            background[rows] = np.diff(self.take(rows).compute_cumulative_hazard(bounds))[:, 0]
        return dataclasses.replace(outcome, background=background)
