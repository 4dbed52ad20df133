"""A chi-square test of observed against expected events, in cells of group and time.

It is the score test for multiplying the fitted hazard by a constant in each cell. The scores of the
model's parameters are projected out (Neyman's C(alpha) test), which allows for estimating them.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from hazardry.arrays import FloatArray, IndexArray
from hazardry.data.outcome import Outcome
from hazardry.errors import DataError, format_count
from hazardry.estimation.fitted_model import FittedModel
from hazardry.numerics.chi_square import compute_chi_square_p_value
from hazardry.numerics.weighted_quantiles import compute_weighted_quantiles
from hazardry.prediction.curves.parameter_values import get_point_estimate
from hazardry.prediction.curves.row_curves import RowCurves

# Scores are piecewise constant on this many time steps, from which the cells are assembled.
_STEP_COUNT = 40
# More periods in a group dilute the power against smooth departures.
_MAX_PERIOD_COUNT = 8
# The chi-square approximation needs this many expected events in a cell.
_MIN_EXPECTED_COUNT = 5
# An empirical covariance needs this many independent units for each cell.
_MIN_UNITS_PER_CELL = 5
# A contrast of cells that retains less of its variance than this is fitted by the model itself. Its
# residual is of second order, and is not normal.
_MIN_VARIANCE_FRACTION = 0.05
# An empirical variance follows a cell's observed count, so a random deficit of events looks
# significant. It is moved this far towards the expected count, on the log scale.
_EXPECTED_COUNT_WEIGHT = 1 / 3
# The number of derivatives in memory at once.
_MAX_BUFFERED_VALUES = 1 << 21
# The number of periods grows as this power of the event count, which is Mann and Wald's rate.
_PERIOD_COUNT_EXPONENT = 0.4
# The relative singular value below which `lstsq` ignores a direction. The information vanishes
# for a parameter at its boundary, and along a flat direction.
_RANK_TOLERANCE = 1e-10


class ChiSquare(NamedTuple):
    """A test statistic. With `df` 0 the other two fields are NaN."""

    statistic: float
    df: int
    p_value: float


class _StepCounts(NamedTuple):
    """Events with shape (row_count, step_count), for a chunk of rows."""

    observed: FloatArray
    expected: FloatArray
    # The gradient of each step's log hazard, with shape (parameter_count, row_count, step_count).
    gradients: FloatArray


@dataclass(frozen=True)
class _EfficientScores:
    """The cells' scores and their covariances, scaled to unit variance before the projection."""

    totals: FloatArray
    information: FloatArray
    covariance: FloatArray

    def test_cells(self, cell_indices: IndexArray) -> ChiSquare:
        """Test the null hypothesis that the model is correct in the cells at `cell_indices`."""
        block = np.ix_(cell_indices, cell_indices)
        variance_fractions, contrasts = np.linalg.eigh(self.information[block])
        contrasts = contrasts[:, variance_fractions > _MIN_VARIANCE_FRACTION]
        if not (df := contrasts.shape[1]):
            return ChiSquare(math.nan, 0, math.nan)
        totals = self.totals[cell_indices] @ contrasts
        covariance = contrasts.T @ self.covariance[block] @ contrasts
        statistic = float(totals @ np.linalg.lstsq(covariance, totals)[0])
        return ChiSquare(statistic, df, compute_chi_square_p_value(statistic, df))


def compute_goodness_of_fit(
    fitted_model: FittedModel, group_indices: IndexArray, labels: pd.DataFrame
) -> tuple[ChiSquare, pd.DataFrame]:
    """Return the overall test, and a table with a row for each cell.

    `group_indices` has each training row's index into `labels`, or -1 if the row is in no group.
    """
    data = fitted_model.require_training_data()
    if fitted_model.estimate.status == "unbounded":
        raise DataError("An unbounded fit has no estimates to test. Use a simpler model.")
    if fitted_model.has_shared_frailty and data.entry_range[1]:
        raise DataError(
            "goodness_of_fit does not support a shared frailty with delayed entry or start-stop "
            "rows. Test the model with `cluster` instead of `frailty`."
        )
    edges = _build_time_edges(data.outcome, data.counts)
    chunk_size = max(_MAX_BUFFERED_VALUES // (len(edges) * fitted_model.estimate.layout.size), 1)
    chunks = [
        slice(start, start + chunk_size) for start in range(0, len(group_indices), chunk_size)
    ]
    # Observed and expected events by group and step. The last group holds the rows of group -1.
    counts = np.zeros((2, len(labels) + 1, len(edges) - 1))
    weights = data.weights * data.likelihood_adjustment.scale
    for chunk in chunks:
        steps = _count_events(fitted_model, chunk, edges, with_gradients=False)
        for total, values in zip(counts, steps[:2], strict=True):
            np.add.at(total, group_indices[chunk], weights[chunk, None] * values)
    is_clustered = data.cluster is not None or fitted_model.has_shared_frailty
    unit_count = (
        data.independent_units.max() + 1
        if is_clustered and data.independent_units is not None
        else math.inf
    )
    cell_indices = _assign_cells(counts[1, :-1], unit_count / _MIN_UNITS_PER_CELL)

    cell_groups, first_steps = np.nonzero(np.diff(cell_indices, prepend=-1))
    observed, expected = (np.bincount(cell_indices.ravel(), total[:-1].ravel()) for total in counts)
    # A group's last cell is followed by one that starts at step 0, and ends at the last edge.
    last_steps = np.roll(first_steps, -1)
    table = labels.iloc[cell_groups].reset_index(drop=True)
    table = table.assign(
        start=edges[first_steps],
        end=edges[np.where(last_steps, last_steps, -1)],
        observed=observed,
        expected=expected,
    )
    padded_indices = np.pad(cell_indices, [(0, 1), (0, 0)], constant_values=len(table))
    scores = _compute_efficient_scores(fitted_model, chunks, edges, padded_indices, group_indices)
    if not _has_expected_information(data.outcome):
        factors = ((expected + 1) / (observed + 1)) ** (_EXPECTED_COUNT_WEIGHT / 2)
        factors = np.append(factors, 1)
        scores = replace(scores, covariance=scores.covariance * np.outer(factors, factors))
    # Cells hold about equal expected counts, so only a group's single cell can be far below.
    is_usable = expected >= _MIN_EXPECTED_COUNT / 2
    if not (overall := scores.test_cells(np.flatnonzero(is_usable))).df:
        raise DataError(
            f"{format_count(data.totals[1], 'event')} are too few to test a model with "
            f"{format_count(fitted_model.estimate.layout.size, 'parameter')}. "
            "Inspect fit.plot('cox_snell')."
        )
    for name, test_codes in (("p_value", np.arange(len(table))), ("group_p_value", cell_groups)):
        p_values = [
            scores.test_cells(np.flatnonzero(is_usable & (test_codes == index))).p_value
            for index in range(test_codes.max() + 1)
        ]
        table[name] = np.array(p_values)[test_codes]
    return overall, table


def _has_expected_information(outcome: Outcome) -> bool:
    """Return whether `outcome` determines the expected information.

    It does not record the visit schedule of interval censoring, or past background rates.
    """
    return not outcome.is_interval_censored.any() and outcome.background is None


def _build_time_edges(outcome: Outcome, counts: FloatArray) -> FloatArray:
    """Return edges near quantiles of the event times, midway between times that may be tied."""
    times, fractions = outcome.midpoints[outcome.has_event], np.arange(1, _STEP_COUNT) / _STEP_COUNT
    unique_times = np.unique(times)
    quantiles = compute_weighted_quantiles(times, counts[outcome.has_event], fractions)
    next_indices = np.unique(np.searchsorted(unique_times, quantiles, "right"))
    next_indices = next_indices[(next_indices > 0) & (next_indices < len(unique_times))]
    inner_edges = (unique_times[next_indices - 1] + unique_times[next_indices]) / 2
    return np.array([outcome.start.min(), *inner_edges, outcome.time_range[1]])


def _assign_cells(expected: FloatArray, max_cell_count: float) -> IndexArray:
    """Split each group's steps into periods of about equal `expected` events.

    Both `expected` and the returned cell indices have shape (group_count, step_count).
    """
    expected = expected.clip(min=0)
    totals = expected.sum(axis=1, keepdims=True)
    period_counts = np.minimum(totals**_PERIOD_COUNT_EXPONENT, totals / _MIN_EXPECTED_COUNT)
    max_period_count = max(min(_MAX_PERIOD_COUNT, max_cell_count / len(expected)), 1)
    period_counts = np.floor(period_counts.clip(1, max_period_count))
    fractions = np.nan_to_num((expected.cumsum(axis=1) - expected / 2) / totals)
    periods = np.minimum(np.floor(fractions * period_counts), period_counts - 1)
    return np.cumsum(np.diff(periods, prepend=-1) > 0).reshape(expected.shape) - 1


def _count_events(
    fitted_model: FittedModel, chunk: slice, edges: FloatArray, *, with_gradients: bool
) -> _StepCounts:
    """Return the counts of the rows in `chunk`. Observed minus expected is each step's score.

    Only the modeled hazard is tested, so an event counts as the fraction of it that is excess.
    """
    data, estimate = fitted_model.require_training_data(), fitted_model.estimate
    outcome = data.outcome.take(chunk)
    point = replace(get_point_estimate(fitted_model), covariance_factor=estimate.unit_steps)
    covariates = replace(data.covariates.take(chunk), population_hazard=None)
    curves = RowCurves(
        point if with_gradients else point.without_covariance,
        covariates,
        np.zeros(len(outcome.time)),
        remaining=False,
    )
    upper = outcome.time if outcome.upper is None else outcome.upper
    upper = np.where(outcome.is_interval_censored, upper, outcome.time)
    # A cumulative history is defined only from its row's start.
    row_edges = np.maximum(edges, outcome.start[:, None] * bool(covariates.history))
    times = np.column_stack([row_edges, outcome.start, outcome.time, upper])
    log_cumulative, log_hazard = curves.evaluate(np.log(times))
    cumulative = log_cumulative.exp().replace_where(times == 0, 0)
    edge_cumulative = cumulative[:, : len(edges)]
    row_cumulative = cumulative.value[:, len(edges) :]
    clipped_cumulative = np.maximum(edge_cumulative.value, row_cumulative[:, :1])
    # The cumulative hazard in each step, from the row's start to its time and to its upper end.
    exposure, upper_exposure = (
        np.diff(np.fmin(clipped_cumulative, row_cumulative[:, [index]])) for index in (1, 2)
    )
    interval_exposure = upper_exposure - exposure
    background = 0 if outcome.background is None else outcome.background
    excess_fraction = 1 / (1 + np.exp(np.log(background) - log_hazard.value[:, -2]))
    event_steps = np.searchsorted(edges[1:-1], outcome.time)[:, None] == np.arange(len(edges) - 1)
    observed = event_steps * np.where(outcome.is_exact, excess_fraction, 0)[:, None]
    interval_total = np.where(
        outcome.is_interval_censored, interval_exposure.sum(axis=1) + background, np.inf
    )[:, None]
    observed += np.nan_to_num(interval_exposure / interval_total)
    expected = exposure + np.nan_to_num(
        interval_exposure * (1 / interval_total - 1 / np.expm1(interval_total))
    )
    increments = curves.standardize((edge_cumulative[:, 1:] - edge_cumulative[:, :-1]).log())
    gradients = np.where(
        np.isfinite(increments.tangents) & (upper_exposure > 0), increments.tangents, 0
    )
    return _StepCounts(observed, expected, gradients)


def _compute_efficient_scores(
    fitted_model: FittedModel,
    chunks: list[slice],
    edges: FloatArray,
    cell_indices: IndexArray,
    group_indices: IndexArray,
) -> _EfficientScores:
    """Return the cells' scores, with those of the model's parameters projected out.

    `cell_indices` has shape (group_count + 1, step_count). Its last row is an extra cell, for the
    rows of group -1.
    """
    data = fitted_model.require_training_data()
    parameter_count = fitted_model.estimate.layout.size
    cell_count = int(cell_indices.max()) + 1
    scores = np.zeros((parameter_count + cell_count, len(group_indices)))
    information = np.zeros((parameter_count + cell_count, parameter_count + cell_count))
    for chunk in chunks:
        observed, expected, gradients = _count_events(
            fitted_model, chunk, edges, with_gradients=True
        )
        row_cells, weights = cell_indices[group_indices[chunk]], data.weights[chunk]
        chunk_scores = scores[:, chunk]
        chunk_scores[:parameter_count] = np.einsum("prs,rs->pr", gradients, observed - expected)
        np.add.at(
            chunk_scores,
            (parameter_count + row_cells, np.arange(len(row_cells))[:, None]),
            observed - expected,
        )
        if not _has_expected_information(data.outcome):
            information += (chunk_scores * weights) @ chunk_scores.T
            continue
        exposure = (weights[:, None] * expected).ravel()
        flat_gradients = gradients.reshape(parameter_count, -1)
        weighted_gradients = flat_gradients * exposure
        cross_block = np.array(
            [np.bincount(row_cells.ravel(), values, cell_count) for values in weighted_gradients]
        )
        cell_block = np.diag(np.bincount(row_cells.ravel(), exposure, cell_count))
        parameter_block = weighted_gradients @ flat_gradients.T
        information += np.block([[parameter_block, cross_block], [cross_block.T, cell_block]])
    regression = np.linalg.lstsq(
        information[:parameter_count, :parameter_count],
        information[:parameter_count, parameter_count:],
        _RANK_TOLERANCE,
    )[0]
    projection = np.vstack([-regression, np.eye(cell_count)])
    projection = np.nan_to_num(
        projection / np.sqrt(np.diag(information)[parameter_count:]), posinf=0, neginf=0
    )
    influences = projection.T @ scores * data.weights
    covariance = residual_information = projection.T @ information @ projection
    if data.is_robust or fitted_model.has_shared_frailty:
        sums = data.sum_by_independent_unit(influences)
        covariance = sums @ sums.T
    return _EfficientScores(influences.sum(axis=1), residual_information, covariance)
