"""Computes the totals of partitioned data, and a sample with every factor level, in one pass."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hazardry.arrays import FloatArray, IndexArray, NumericArray
from hazardry.data.columns.conversion import is_factor
from hazardry.data.columns.levels import MAX_LEVELS
from hazardry.data.design import Design
from hazardry.data.formula.outcome import OutcomeFormula
from hazardry.data.formula.values import Columns
from hazardry.data.partitions.sources import Partitions, concatenate_frames
from hazardry.data.rows import EmptyDataError, Rows, read_rows
from hazardry.data.table import Table
from hazardry.errors import DataError, format_count

# The number of rows that are sampled for each censoring type. The sample is held in memory.
ROW_SAMPLE_SIZE = 8192
# The censoring types are 0 for right-censored, 1 for exact and 2 for interval-censored.
_CENSORING_TYPE_COUNT = 3


@dataclass(frozen=True)
class PartitionReader:
    """Validates and filters one partition's rows, as `build_model_data` does for data in memory."""

    formula: str
    outcome: OutcomeFormula
    design: Design
    roles: Mapping[str, str]

    @property
    def input_columns(self) -> list[str]:
        """The outcome and covariate columns. The sample must contain each of their levels."""
        return [*self.outcome.columns, *self.design.inputs]

    def __call__(self, frame: pd.DataFrame) -> tuple[Rows, Columns] | None:
        """Return the usable rows of `frame` and their columns, or None if there are none."""
        try:
            return read_rows(self.formula, self.outcome, Table(frame), self.design, self.roles)
        except EmptyDataError:
            return None


@dataclass(frozen=True)
class PartitionSummary:
    """The totals of one or more partitions, and a sample of their rows."""

    # The sample: for each censoring type, the rows with the smallest hashes and one row per level.
    sample_frame: pd.DataFrame
    # The hash and the censoring type of each sampled row, both of shape (sample_size,).
    row_hashes: NumericArray
    censoring_types: IndexArray
    # The totals of: rows read, rows of each censoring type, frequency weights, events, weighted log
    # event times, and groups.
    sums: FloatArray
    time_range: tuple[float, float]
    # The largest number of individuals or, with `subject`, of events in one group.
    max_group_size: float
    # The warnings of the first partition that has any.
    example_warnings: tuple[str, ...]
    entry_range: tuple[float, float] = (np.inf, 0)

    @property
    def sample_weights(self) -> FloatArray:
        """The number of rows that each sampled row represents, shape (sample_size,)."""
        sampled_counts = np.bincount(self.censoring_types)[self.censoring_types]
        return np.asarray(self.sums[1 + self.censoring_types] / sampled_counts)

    @property
    def notes(self) -> tuple[str, ...]:
        """A note with the number of rows dropped from all the partitions, if any were."""
        dropped_count = self.sums[0] - self.sums[1 : 1 + _CENSORING_TYPE_COUNT].sum()
        if not dropped_count:
            return ()
        return (f"Dropped {format_count(dropped_count, 'row')} that could not be used.",)

    @property
    def warnings(self) -> tuple[str, ...]:
        """The `notes`, with the labels of rows that were dropped from one partition."""
        example = " ".join(self.example_warnings).replace("Dropped", "One partition had", 1)
        return tuple(f"{note} {example}".strip() for note in self.notes)


def _select_sample_indices(
    frame: pd.DataFrame,
    row_hashes: NumericArray,
    censoring_types: IndexArray,
    factor_names: Sequence[str],
) -> IndexArray:
    """Return the sorted indices of the rows of `frame` that belong to the sample.

    For each censoring type, these are the `ROW_SAMPLE_SIZE` rows with the smallest hashes, and
    the first row at each level of each factor.
    """
    selections = []
    for censoring_type in range(_CENSORING_TYPE_COUNT):
        indices = np.flatnonzero(censoring_types == censoring_type)
        if len(indices) > ROW_SAMPLE_SIZE:
            indices = indices[
                np.argpartition(row_hashes[indices], ROW_SAMPLE_SIZE)[:ROW_SAMPLE_SIZE]
            ]
        selections.append(indices)
    # One level beyond the limit is enough to raise the error for too many levels later.
    max_combination_count = _CENSORING_TYPE_COUNT * (MAX_LEVELS + 1)
    for name in factor_names:
        combination_codes = pd.factorize(frame[name])[0] * _CENSORING_TYPE_COUNT + censoring_types
        first_indices = pd.Series(combination_codes).drop_duplicates().index
        selections.append(first_indices[:max_combination_count].to_numpy())
    return np.unique(np.concatenate(selections))


def _summarize_frame(
    reader: PartitionReader, encoded_columns: Sequence[str], frame: pd.DataFrame
) -> PartitionSummary:
    """Return the summary of the single partition `frame`."""
    if (partition := reader(frame)) is None:
        empty_indices = np.zeros(0, np.intp)
        sums = np.r_[len(frame), np.zeros(_CENSORING_TYPE_COUNT + 4)]
        return PartitionSummary(
            frame[:0], empty_indices.astype(np.uint64), empty_indices, sums, (np.inf, 0), 0, ()
        )
    rows, columns = partition
    outcome = rows.outcome
    usable_frame = rows.table.select(map(str, frame))
    censoring_types = outcome.is_exact + 2 * outcome.is_interval_censored
    # Hashing the rows makes the sample independent of how they are partitioned.
    row_hashes = pd.util.hash_pandas_object(usable_frame[list(reader.outcome.columns)]).to_numpy()
    factor_names = [
        name for name in reader.input_columns if name in encoded_columns or is_factor(columns[name])
    ]
    sample_indices = _select_sample_indices(usable_frame, row_hashes, censoring_types, factor_names)
    log_time_sum = rows.weights[outcome.is_exact] @ np.log(outcome.time[outcome.is_exact])
    type_counts = np.bincount(censoring_types, minlength=_CENSORING_TYPE_COUNT)
    sums = np.r_[len(frame), type_counts, rows.totals, log_time_sum, rows.group_count].astype(float)
    member_counts = rows.counts if rows.subject is None else outcome.has_event * 1.0
    largest_group_size = (
        1.0 if rows.group is None else float(np.bincount(rows.group, member_counts).max())
    )
    return PartitionSummary(
        usable_frame.iloc[sample_indices],
        row_hashes[sample_indices],
        censoring_types[sample_indices],
        sums,
        rows.time_range,
        largest_group_size,
        rows.warnings,
        rows.entry_range,
    )


def _merge_ranges(first: tuple[float, float], second: tuple[float, float]) -> tuple[float, float]:
    return min(first[0], second[0]), max(first[1], second[1])


def summarize_partitions(
    partitions: Partitions, reader: PartitionReader, encoded_columns: Sequence[str]
) -> PartitionSummary:
    """Return the summary of all `partitions`, computed in one pass.

    `encoded_columns` are the numeric columns that the formula may treat as factors.
    """

    def merge_summaries(first: PartitionSummary, second: PartitionSummary) -> PartitionSummary:
        samples = [summary.sample_frame for summary in (first, second) if len(summary.sample_frame)]
        frame = concatenate_frames(samples or [first.sample_frame])
        row_hashes = np.append(first.row_hashes, second.row_hashes)
        censoring_types = np.append(first.censoring_types, second.censoring_types)
        factor_names = [
            name
            for name in reader.input_columns
            if name in encoded_columns or frame[name].dtype.kind == "O"
        ]
        sample_indices = _select_sample_indices(frame, row_hashes, censoring_types, factor_names)
        return PartitionSummary(
            frame.iloc[sample_indices],
            row_hashes[sample_indices],
            censoring_types[sample_indices],
            first.sums + second.sums,
            _merge_ranges(first.time_range, second.time_range),
            max(first.max_group_size, second.max_group_size),
            first.example_warnings or second.example_warnings,
            _merge_ranges(first.entry_range, second.entry_range),
        )

    summaries = partitions.compute_results(
        functools.partial(_summarize_frame, reader, encoded_columns)
    )
    merged_summary = functools.reduce(merge_summaries, summaries)
    if not len(merged_summary.sample_frame):
        raise DataError("The data has no rows that can be used. Check it for missing values.")
    return merged_summary
