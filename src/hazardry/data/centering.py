"""The weights with which the design columns are averaged into the mean profile."""

from collections.abc import Iterable

import numpy as np

from hazardry.arrays import BoolArray, FloatArray
from hazardry.data.rows import Rows
from hazardry.numerics.sparse_column import DesignColumn, SparseColumn, to_dense_column

# Outliers that change a log-likelihood by less than this are within the optimizer's own error.
OUTLIER_TOLERANCE = 1e-8
# A value this many ranges of the events' values away from them ruins the optimizer's scaling.
_OUTLIER_DISTANCE = 100
# More rows than this are a feature of the covariate's distribution.
_MAX_OUTLIER_FRACTION = 0.1
# This many events screen a column, so that ordinary data need no pass over all the events.
_PROBE_EVENT_COUNT = 100


def find_censored_outliers(
    columns: Iterable[DesignColumn], has_event: BoolArray
) -> BoolArray | None:
    """Return a mask of the censored rows far outside the events in any of `columns`, or None."""
    event_indices, is_outlier = np.flatnonzero(has_event), np.zeros(len(has_event), bool)
    for stored_column in columns:
        if isinstance(stored_column, SparseColumn) and stored_column.is_indicator:
            continue
        column = to_dense_column(stored_column)
        extremes = np.array([column.min(), column.max()])
        if _is_far_outside(extremes, column[event_indices[:_PROBE_EVENT_COUNT]]).any():
            is_outlier |= _is_far_outside(column, column[event_indices])
    return is_outlier if 0 < is_outlier.mean() <= _MAX_OUTLIER_FRACTION else None


def _is_far_outside(values: FloatArray, sample: FloatArray) -> BoolArray:
    """Return whether `values` lie over `_OUTLIER_DISTANCE` ranges of `sample` outside it."""
    distance = _OUTLIER_DISTANCE * np.ptp(sample) or np.inf
    return np.asarray((values < sample.min() - distance) | (values > sample.max() + distance))


def compute_mean_weights(rows: Rows, outliers: BoolArray | None) -> FloatArray:
    """Return weights that omit `outliers`, and that splitting a subject's rows does not change."""
    weights = rows.counts if outliers is None else rows.counts * ~outliers
    if rows.subject is None or rows.outcome.entry is None:
        return weights
    # An event at the time of entry has no duration, but its subject still counts.
    durations = np.maximum(rows.outcome.midpoints - rows.outcome.entry, np.finfo(float).tiny)
    return np.asarray(weights * (durations / np.bincount(rows.subject, durations)[rows.subject]))
