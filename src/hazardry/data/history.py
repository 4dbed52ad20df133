"""The covariate history of each row: its subject's earlier segments of constant covariates."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hazardry.arrays import FloatArray, IndexArray
from hazardry.errors import DataError

# Limits the memory of `History.differences`, which grows quadratically with a subject's segments.
_MAX_DIFFERENCE_VALUES = 200_000_000


def expand_ranges(starts: IndexArray, stops: IndexArray) -> tuple[IndexArray, IndexArray]:
    """Concatenate each `range(starts[i], stops[i])`, and return every element's `i` and value."""
    range_indices = np.arange(len(starts)).repeat(stops - starts)
    offsets = stops - np.cumsum(stops - starts)
    return range_indices, np.arange(len(range_indices)) + offsets[range_indices]


@dataclass(frozen=True)
class History:
    """The earlier segments of each row, which lie from `start_indices` up to `stop_indices`."""

    start_indices: IndexArray
    stop_indices: IndexArray
    # The duration of each earlier segment, with shape (pair_count,).
    durations: FloatArray
    # Its covariates minus those of the later row, with shape (column_count, pair_count).
    differences: FloatArray

    def take(self, rows: IndexArray | slice) -> History:
        """Return the history of the selected `rows`. The segment arrays are shared."""
        starts, stops = self.start_indices[rows], self.stop_indices[rows]
        return History(starts, stops, self.durations, self.differences)

    @cached_property
    def earlier_segments(self) -> tuple[IndexArray, FloatArray, FloatArray]:
        """The row index, duration and covariate differences of every row's earlier segments."""
        row_indices, pair_indices = expand_ranges(self.start_indices, self.stop_indices)
        return row_indices, self.durations[pair_indices], self.differences[:, pair_indices]


def build_history(matrix: FloatArray, subjects: IndexArray, starts: FloatArray) -> History:
    """Return the history of the rows in `matrix`, which has shape (column_count, row_count).

    A subject's first row applies from time 0, and each row applies until the next of the `starts`.
    """
    order = np.lexsort((starts, subjects))
    values = matrix[:, order]
    is_first_row = np.diff(subjects[order], prepend=-1) != 0
    # Consecutive rows with equal covariates form one segment.
    is_new_segment = is_first_row | np.append(True, (values[:, 1:] != values[:, :-1]).any(axis=0))
    start_times = np.where(is_first_row, 0, starts[order])[is_new_segment]
    segments = np.arange(len(start_times))
    first_segments = np.maximum.accumulate(np.where(is_first_row[is_new_segment], segments, 0))
    earlier_counts = segments - first_segments
    if earlier_counts.sum() * len(matrix) > _MAX_DIFFERENCE_VALUES:
        raise DataError(
            f"history='cumulative' needs {earlier_counts.sum():,} pairs of an earlier and a later "
            "segment, too many to store. Let the covariates change less often."
        )
    later, earlier = expand_ranges(first_segments, segments)
    stop_indices = np.cumsum(earlier_counts)
    row_segments = np.empty_like(order)
    row_segments[order] = np.cumsum(is_new_segment) - 1
    values = values[:, is_new_segment]
    return History(
        (stop_indices - earlier_counts)[row_segments],
        stop_indices[row_segments],
        start_times[earlier + 1] - start_times[earlier],
        values[:, earlier] - values[:, later],
    )
