"""The nonparametric estimator of net survival (Pohar Perme, Stare and Esteve, 2012)."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from hazardry.arrays import FloatArray, IndexArray
from hazardry.data.history import expand_ranges
from hazardry.data.population.population_hazard import PopulationHazard
from hazardry.data.risk_sets import round_ties, search_sorted
from hazardry.data.rows import Rows

# The subjects in a chunk times their segments of constant population hazard, which bounds memory.
_SEGMENTS_PER_CHUNK = 2_000_000
# A segment starts at each birthday and at each new calendar year.
_SEGMENTS_PER_YEAR = 2
# The cap on the estimated segments per subject, so that a very long follow-up gives usable chunks.
_MAX_SEGMENTS_PER_SUBJECT = 300
# This many Taylor terms give exp(x) to 12 digits for |x| <= 0.5.
_TAYLOR_TERM_COUNT = 12
# Lower hazards per year use the same windows as this one, which limits the distinct widths.
_MIN_WINDOW_HAZARD = 0.25
# Times of 0 are raised to this, so that an exit at time 0 ends a step of positive length.
_MIN_TIME = 1e-300


def estimate_net_survival(
    rows: Rows, population_hazard: PopulationHazard, indices: IndexArray, times: FloatArray
) -> FloatArray:
    """Return the number at risk, net survival and its standard error, shape (3, time_count).

    Each of the rows at `indices` is weighted by the inverse of its expected survival. The growth of
    these weights between two exits then equals the population's part of the hazard exactly.
    """
    outcome, counts = rows.outcome.take(indices), rows.weights[indices]
    population_hazard = population_hazard.take(indices)
    variance_factors = 1 if rows.sampling_weights is None else rows.sampling_weights[indices]
    times = round_ties(np.maximum(times, _MIN_TIME))
    entry_times = round_ties(outcome.start)
    exit_times = round_ties(np.maximum(outcome.time, _MIN_TIME))
    grid = np.unique(np.concatenate([[0], exit_times, entry_times]).clip(max=times.max()))
    grid = np.union1d(grid, times)
    entry_indices, exit_indices = search_sorted(grid, entry_times), search_sorted(grid, exit_times)

    interior_weights = np.zeros(len(grid))
    entry_weights, exit_weights = np.zeros((2, len(counts)))
    segment_count = 1 + _SEGMENTS_PER_YEAR * grid[-1] / population_hazard.units_per_year
    chunk_size = int(_SEGMENTS_PER_CHUNK / min(segment_count, _MAX_SEGMENTS_PER_SUBJECT))
    for start in range(0, len(counts), chunk_size):
        chunk = slice(start, start + chunk_size)
        chunk_hazard = population_hazard.take(chunk)
        bounds = np.column_stack([entry_indices[chunk], exit_indices[chunk]])
        entry_weights[chunk], exit_weights[chunk] = np.exp(
            chunk_hazard.compute_cumulative_hazard(grid.take(bounds, mode="clip"))
        ).T
        interior_weights += _sum_interior_weights(chunk_hazard, counts[chunk], bounds, grid)

    def sum_by_time(grid_indices: IndexArray, values: FloatArray | float) -> FloatArray:
        """Sum `values` by grid index, over the rows that are at risk for at least one step."""
        weights = counts * values * (entry_indices < exit_indices)
        return np.asarray(np.bincount(grid_indices, weights, len(grid) + 1)[:-1], float)

    # These have one value for each step between two times of the grid.
    start_weights = (interior_weights + sum_by_time(entry_indices, entry_weights))[:-1]
    end_weights = (interior_weights + sum_by_time(exit_indices, exit_weights))[1:]
    event_weights = sum_by_time(exit_indices, exit_weights * outcome.is_exact)[1:]
    squared_event_weights = sum_by_time(
        exit_indices, exit_weights**2 * outcome.is_exact * variance_factors
    )[1:]
    at_risk = np.cumsum(sum_by_time(entry_indices, 1) - sum_by_time(exit_indices, 1))[:-1]
    survival_factors = np.where(start_weights > 0, (end_weights - event_weights) / start_weights, 1)
    variance_increments = np.nan_to_num(squared_event_weights / end_weights**2)

    time_indices = np.searchsorted(grid, times)
    follow_up_mask = np.where(times <= exit_times.max(), 1, np.nan)
    survival = np.append(1, np.cumprod(survival_factors))[time_indices] * follow_up_mask
    relative_errors = np.sqrt(np.append(0, np.cumsum(variance_increments)))[time_indices]
    at_risk = np.append(0, at_risk * (start_weights > 0))[time_indices]
    return np.array([at_risk, survival, survival * relative_errors])


def combine_net_survival(
    estimates: Sequence[FloatArray], weights: FloatArray, times: FloatArray, critical_value: float
) -> dict[str, FloatArray]:
    """Return the weighted mean of independent results of `estimate_net_survival`, with limits."""
    at_risk, survivals, errors = np.transpose(estimates, (1, 0, 2))
    survival, error = weights @ survivals, np.sqrt(weights**2 @ errors**2)
    # The interval is on the log scale, since net survival may exceed 1.
    log_margins = np.outer([-critical_value, critical_value], np.nan_to_num(error / survival))
    lower, upper = survival * np.exp(log_margins)
    return {
        "time": times,
        "n_risk": at_risk.sum(axis=0),
        "estimate": survival,
        "std_error": error,
        "lower": lower,
        "upper": upper,
    }


def _sum_interior_weights(
    population_hazard: PopulationHazard, counts: FloatArray, bounds: IndexArray, grid: FloatArray
) -> FloatArray:
    """Return, at each time of `grid`, the total weight of the subjects strictly within follow-up.

    `bounds` has the grid indices of entry and exit, shape (subject_count, 2). Within a segment a
    weight is `a * exp(hazard * t)`. Over a short window that is a Taylor polynomial in t, so
    running sums of its coefficients give every time's total without a separate sum over subjects.
    """
    start_times, hazards, cumulative_hazards = population_hazard.compute_segments(grid[-1])
    # Each segment covers the grid indices from its start up to, but excluding, its stop.
    starts = np.maximum(search_sorted(grid, start_times), bounds[:, :1] + 1)
    stops = np.minimum(np.column_stack([starts[:, 1:], bounds[:, 1]]), bounds[:, 1:])
    is_nonempty = starts < stops
    start_times, hazards = start_times[is_nonempty], hazards[is_nonempty]
    starts, stops = starts[is_nonempty], stops[is_nonempty]
    log_weights = (cumulative_hazards + np.log(counts)[:, None])[is_nonempty]
    # A window's width is the largest power of two for which hazard * width <= 1.
    min_hazard = _MIN_WINDOW_HAZARD / population_hazard.units_per_year
    widths = 2 ** -np.ceil(np.log2(np.maximum(hazards, min_hazard)))
    totals = np.zeros(len(grid))
    for width in pd.unique(widths):
        segments = np.flatnonzero(widths == width)
        window_numbers, window_starts, grid_windows = np.unique(
            grid // width, return_index=True, return_inverse=True
        )
        window_centers = (window_numbers + 0.5) * width
        window_starts = np.append(window_starts, len(grid))
        # From here on there is one element for each overlap of a segment with a window.
        positions, windows = expand_ranges(
            grid_windows[starts[segments]], grid_windows[stops[segments] - 1] + 1
        )
        segments = segments[positions]
        overlap_starts = np.maximum(starts[segments], window_starts[windows])
        overlap_stops = np.minimum(stops[segments], window_starts[windows + 1])
        elapsed_times = window_centers[windows] - start_times[segments]
        coefficients = np.exp(log_weights[segments] + hazards[segments] * elapsed_times)
        scaled_hazards = hazards[segments] * width
        scaled_offsets = (grid - window_centers[grid_windows]) / width
        monomials = np.ones(len(grid))
        for degree in range(1, _TAYLOR_TERM_COUNT + 1):
            sums = _sum_over_ranges(overlap_starts, overlap_stops, coefficients, len(grid))
            totals += sums * monomials
            coefficients = coefficients * scaled_hazards
            monomials = monomials * scaled_offsets / degree
    # Where no subject is at risk, the running sums contain only rounding error.
    return np.where(_sum_over_ranges(starts, stops, None, len(grid)) > 0, totals, 0)


def _sum_over_ranges(
    starts: IndexArray, stops: IndexArray, values: FloatArray | None, size: int
) -> FloatArray:
    """Return, at each index below `size`, the sum of the `values` whose ranges contain it.

    The ranges are half-open. If `values` is None, they are counted.
    """
    changes = np.bincount(starts, values, size + 1) - np.bincount(stops, values, size + 1)
    return np.cumsum(changes[:-1], dtype=float)
