"""New outcomes for a fit's training rows, drawn from the fit and censored as the data were."""

import dataclasses

import numpy as np

from hazardry.arrays import FloatArray, IndexArray
from hazardry.data.model_data import ModelData
from hazardry.data.outcome import Outcome
from hazardry.data.risk_sets import build_censoring_risk_sets
from hazardry.data.table import Table
from hazardry.errors import DataError
from hazardry.estimation.fitted_model import FittedModel
from hazardry.prediction.curves.parameter_values import get_point_estimate
from hazardry.simulation.failure_times import draw_failure_times

# The limit on the sum of the counts, since every repeated row is held in memory.
_MAX_EXPANDED_ROWS = 10_000_000
# The cap on a discrete censoring hazard, which keeps the cumulative hazard finite.
_MAX_CENSORING_PROBABILITY = 1 - 1e-15


def _repeat_row_indices(data: ModelData) -> IndexArray:
    """Return each row's index, repeated as many times as its count."""
    counts = data.counts
    if (counts != np.rint(counts)).any() or counts.sum() > _MAX_EXPANDED_ROWS:
        raise DataError(
            "Simulation needs `weights` that are whole numbers and sum to at most "
            f"{_MAX_EXPANDED_ROWS:,}."
        )
    if data.subject is not None and (counts != 1).any():
        raise DataError(
            "Simulation needs each subject to have a count of 1. Repeat the subjects instead of "
            "using `weights`."
        )
    return np.arange(len(counts)).repeat(counts.astype(int))


def expand_rows_by_count(data: ModelData) -> ModelData:
    """Return `data` with each row repeated by its count, so that every count is 1."""
    row_indices = _repeat_row_indices(data)
    return dataclasses.replace(data.take(row_indices), counts=np.ones(len(row_indices)))


def expand_table_by_count(data: ModelData) -> Table:
    """Return the raw table with each row repeated by its count, and without the counts' column."""
    table = data.table
    if (count_column := data.roles.get("weights")) is None:
        return table
    names = [name for name in table.names if name != count_column and table.names.count(name) == 1]
    return Table(table.select(names).take(_repeat_row_indices(data)))


class OutcomeSimulator:
    """Draws outcomes for a fit's training rows, each repeated by its count."""

    def __init__(self, fitted_model: FittedModel) -> None:
        self._fitted_model = fitted_model
        self._data = data = expand_rows_by_count(fitted_model.require_training_data())
        self._entry_times = data.outcome.start
        fitted_model.training.require_all_cause("Simulating deaths from all causes")
        if fitted_model.has_shared_frailty and data.subject is not None and self._entry_times.any():
            raise DataError(
                "Start-stop rows with a frailty cannot be simulated, since a subject's later "
                'covariates are unknown. Use fit.test(..., method="lr"), or simulate a `path`.'
            )
        has_exact_time = ~data.outcome.is_interval_censored
        self._censoring_risk_sets = build_censoring_risk_sets(
            data.outcome.take(has_exact_time), np.ones(has_exact_time.sum())
        )

    def draw(self, rng: np.random.Generator) -> Outcome:
        """Return a new outcome for every row.

        A right-censored row keeps its censoring time, and an interval-censored row its visits.
        """
        outcome = self._draw_without_background(rng)
        population_hazard = self._data.covariates.population_hazard
        return population_hazard.attach_background(outcome) if population_hazard else outcome

    def _draw_without_background(self, rng: np.random.Generator) -> Outcome:
        data, observed = self._data, self._data.outcome
        parameter_values = get_point_estimate(self._fitted_model).without_covariance
        failure_times = draw_failure_times(
            parameter_values, data.covariates.take, self._entry_times, data.group, rng
        )
        censoring_times = np.where(
            observed.is_exact, self._draw_censoring_times(rng), observed.time
        )
        # A row that would never fail nor be censored is censored at the last observed time.
        is_unending = np.isinf(censoring_times) & np.isinf(failure_times)
        censoring_times = np.where(is_unending, observed.time.max(), censoring_times)
        times = np.minimum(failure_times, censoring_times)
        is_exact = failure_times <= censoring_times
        if observed.upper is None:
            return Outcome(times, is_exact, entry=observed.entry)
        # An interval-censored row's two visits define three intervals in which it can fail.
        edges = np.array(
            [self._entry_times, observed.time, observed.upper, np.full_like(times, np.inf)]
        )
        interval_indices = (failure_times > edges[1:3]).sum(axis=0)
        row_indices = np.arange(len(times))
        is_interval_censored = observed.is_interval_censored
        return Outcome(
            np.where(is_interval_censored, edges[interval_indices, row_indices], times),
            is_exact & ~is_interval_censored,
            np.where(is_interval_censored, edges[interval_indices + 1, row_indices], np.inf),
            observed.entry,
        )

    def _draw_censoring_times(self, rng: np.random.Generator) -> FloatArray:
        """Draw from the reverse Kaplan-Meier estimate, given no censoring before each row's time.

        A draw beyond the last observed censoring time is infinite.
        """
        risk_sets, times = self._censoring_risk_sets, self._data.outcome.time
        probabilities = np.minimum(risk_sets.events / risk_sets.at_risk, _MAX_CENSORING_PROBABILITY)
        cumulative_hazard = np.cumulative_sum(-np.log1p(-probabilities), include_initial=True)
        at_times = cumulative_hazard[risk_sets.count_event_times(times, strictly=True)]
        targets = at_times + rng.exponential(size=len(times))
        time_indices = np.searchsorted(cumulative_hazard[1:], targets)
        censoring_times: FloatArray = np.append(risk_sets.times, np.inf)[time_indices]
        return censoring_times
