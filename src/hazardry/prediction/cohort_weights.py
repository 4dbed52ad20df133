"""Weights that make start-stop rows represent the cohort from which they came.

A subject with several rows must count once, and late entrants are selected survivors.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hazardry.arrays import BoolArray, FloatArray, IndexArray
from hazardry.data.table import Table
from hazardry.errors import DataError
from hazardry.estimation.fitted_model import FittedModel
from hazardry.numerics.weighted_quantiles import compute_weighted_quantiles
from hazardry.prediction.curves.parameter_values import get_point_estimate
from hazardry.prediction.curves.row_curves import RowCurves

# A weight must not underflow to 0, which would leave a group without rows.
_MIN_LOG_WEIGHT = -300


@dataclass(frozen=True)
class CohortWeights:
    """The selection weights of a table's rows, and the subjects to which the rows belong."""

    # The inverse of the probability that a row's subject survived to enter, with shape
    # (row_count,). It is NaN for a row that has no outcome.
    selection_weights: FloatArray
    # With a `subject`, the subject code of each usable row, indexed by row and sorted by time.
    subject_codes: pd.Series[int] | None

    def flag_repeated_subjects(self, groups: IndexArray) -> BoolArray:
        """Flag every row but a subject's first within each of `groups`."""
        is_repeated = np.zeros(len(groups), bool)
        if (codes := self.subject_codes) is not None:
            pairs = pd.MultiIndex.from_arrays([codes, groups[codes.index]])
            is_repeated[codes.index] = pairs.duplicated()
        return is_repeated


def estimate_cohort_weights(
    fitted_model: FittedModel, table: Table | None, given: float
) -> CohortWeights | None:
    """Weight rows to the cohort that was alive at `given` or, if later, at the earliest entry.

    `table` is None for the training rows. Another table is weighted only if it has valid outcomes.
    Otherwise it is a population to average without these weights, and the result is None.
    """
    training = fitted_model.training
    if table is None:
        row_count = len(training.require_data().counts)
        return _compute_selection_weights(fitted_model, np.arange(row_count), row_count, given)
    try:
        names = [
            *training.parse_outcome(table).columns,
            *training.design.inputs,
            *training.roles.values(),
        ]
        frame = table.select(name for name in names if name in table.names)
        data = training.read_new_rows(
            Table(frame.reset_index(drop=True), table.metadata), ["subject"]
        )
    except DataError:
        return None
    return _compute_selection_weights(
        fitted_model.with_data(data), data.labels.to_numpy(), len(frame), given
    )


def estimate_competing_weights(
    cause_models: Sequence[FittedModel], table: Table, given: float
) -> CohortWeights | None:
    """Return `estimate_cohort_weights` for rows that survived every competing cause to enter."""
    cause_weights = [
        weights
        for fitted_model in cause_models
        if (weights := estimate_cohort_weights(fitted_model, table, given))
    ]
    if not cause_weights:
        return None
    product = np.prod([weights.selection_weights for weights in cause_weights], axis=0)
    return CohortWeights(product, cause_weights[0].subject_codes)


def _compute_selection_weights(
    fitted_model: FittedModel, row_indices: IndexArray, row_count: int, given: float
) -> CohortWeights:
    """Return the weights of a table of `row_count` rows, with the model's data at `row_indices`."""
    data = fitted_model.require_training_data()
    subject_codes = None
    first_rows = subject_indices = np.arange(len(row_indices))
    if data.subject is not None:
        order = np.argsort(data.outcome.start, kind="stable")
        subject_codes = pd.Series(data.subject[order], row_indices[order])
        subject_indices = data.subject
        first_rows = order[np.unique(subject_codes, return_index=True)[1]]
    entry_times = data.outcome.start[first_rows]
    origin = max(given, data.entry_range[0])
    curves = RowCurves(
        get_point_estimate(fitted_model).without_covariance,
        data.covariates.take(first_rows),
        np.full(len(entry_times), origin),
        remaining=False,
    )
    log_cumulative = curves.evaluate(np.log(entry_times)[:, None])[0].value[:, 0]
    log_weights = np.where(entry_times > origin, np.nan_to_num(np.exp(log_cumulative)), 0)
    # Truncation at sqrt(n) times the median keeps one improbable survivor from dominating.
    counts = data.counts[first_rows]
    log_weights -= compute_weighted_quantiles(log_weights, counts, np.array([0.5]))
    subject_weights = np.exp(log_weights.clip(_MIN_LOG_WEIGHT, math.log(counts.sum()) / 2))
    weights = np.full(row_count, np.nan)
    weights[row_indices] = subject_weights[subject_indices]
    return CohortWeights(weights, subject_codes)
