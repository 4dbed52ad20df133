"""Fits one design to partitioned data, and keeps a sample of the rows in memory."""

import copy
import dataclasses
import functools
import os
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from hazardry.arrays import FloatArray
from hazardry.data.centering import compute_mean_weights
from hazardry.data.checks import check_rows
from hazardry.data.dependence import check_independence, find_eventless_levels
from hazardry.data.design import Design
from hazardry.data.formula.values import Columns
from hazardry.data.model_data import ModelData, compute_column_covariance, parse_formula
from hazardry.data.options import DataOptions
from hazardry.data.partitions import statistics
from hazardry.data.partitions.sources import Mapper, PartitionedSource, Partitions
from hazardry.data.partitions.statistics import PartitionRows
from hazardry.data.partitions.summary import PartitionReader, PartitionSummary, summarize_partitions
from hazardry.data.rows import Rows, read_rows
from hazardry.data.table import Table
from hazardry.data.training_set import TrainingSet
from hazardry.errors import DataError, format_list

# Loading all rows needs this much memory for each value: reading, validating and centering each
# hold one copy of its 8 bytes.
_BYTES_PER_LOADED_VALUE = 3 * 8
# The fraction of physical memory that loading all rows may use.
_MAX_MEMORY_FRACTION = 0.5
# The physical memory that is assumed on Windows, which has no `os.sysconf`.
_ASSUMED_MEMORY_BYTES = 16e9
# Reloaded rows must reproduce the fit's row and event totals to this relative tolerance.
_TOTALS_TOLERANCE = 1e-12


@dataclass(frozen=True, kw_only=True)
class PartitionedData(ModelData):
    """A sample of the rows, with the design of all rows and a handle to their partitions."""

    summary: PartitionSummary
    # Each partition is a `ModelData`, or None if it has no usable rows.
    partitions: Partitions
    partition_notes: tuple[str, ...]

    @property
    def time_range(self) -> tuple[float, float]:
        return self.summary.time_range

    @property
    def entry_range(self) -> tuple[float, float]:
        return self.summary.entry_range

    def sum_adjustment_terms(self) -> FloatArray:
        return np.asarray(sum(self.partitions.compute_results(_sum_adjustment_terms)))

    def summarize_event_times(self, quantile_count: int) -> tuple[FloatArray, FloatArray]:
        """Return log times and counts that match all events at `quantile_count` even quantiles."""
        sample_log_times = _extract_log_event_times(self, {})[0]
        return statistics.summarize_quantiles(
            self.partitions.map_partitions(_to_partition_rows),
            _extract_log_event_times,
            sample_log_times,
            np.linspace(0, 1, quantile_count),
        )


def _sum_adjustment_terms(data: ModelData | None) -> FloatArray:
    return np.zeros(4) if data is None else data.sum_adjustment_terms()


def _to_partition_rows(data: ModelData | None) -> PartitionRows:
    return None if data is None else (data, {})


def _extract_log_event_times(rows: Rows, _: Columns) -> tuple[FloatArray, FloatArray]:
    """Return the log times and counts of the events. An interval contributes its midpoint."""
    event_mask = rows.outcome.has_event
    return np.log(rows.outcome.midpoints[event_mask]), rows.counts[event_mask]


def _transform_partition(design: Design, partition: PartitionRows) -> ModelData | None:
    """Return the rows of `partition` with their covariates under the fitted `design`."""
    if partition is None:
        return None
    rows, _ = partition
    covariates = design.transform(rows.table.select(design.inputs))
    # These fields describe the whole data set, and are never read from a partition.
    placeholders: dict[str, Any] = {"covariance": None, "eventless_levels": ()}
    return ModelData(
        **vars(rows), design=design, covariates=covariates, **placeholders
    ).attach_background_and_history()


def _compute_design_moments(design: Design, partition: PartitionRows) -> Any:
    data = _transform_partition(design, partition)
    if data is None:
        return None
    matrix = data.covariates.design_matrix
    if not matrix.sparse_column_count:
        return statistics.compute_moments(matrix.to_dense()[1:], data.counts)
    # The columns are centered on the sample's means, so their raw moments do not cancel.
    total_count = float(data.counts.sum())
    means = matrix.sum_rows(data.counts)[1:] / total_count
    return total_count, means, total_count * compute_column_covariance(matrix, data.counts)


def _sum_weighted_columns(design: Design, partition: PartitionRows) -> Any:
    """Return the sums of the constant and the design columns, with each subject counted once."""
    data = _transform_partition(design, partition)
    return (
        0
        if data is None
        else data.covariates.design_matrix.sum_rows(compute_mean_weights(data, None))
    )


def build_partitioned_data(
    formula: str,
    source: PartitionedSource,
    blocks: Iterable[str],
    terms: Mapping[str, str],
    roles: Mapping[str, str],
    options: DataOptions,
    mapper: Mapper,
    thread_count: int,
) -> PartitionedData:
    """Validate `source` and fit the design, as `build_model_data` does for data in memory."""
    outcome_formula, design = parse_formula(formula, source.names, blocks, terms, roles, options)
    column_names = list(dict.fromkeys([*outcome_formula.columns, *design.inputs, *roles.values()]))
    # This raises the usual error for an unknown column, before any partition is read.
    Table({name: [] for name in source.names}).select(column_names)
    group_column = next(
        (roles[role] for role in ("group", "subject", "cluster") if role in roles), None
    )
    frames = source.read_partitions(column_names, group_column, mapper, thread_count)
    statistics.check_partitionable(outcome_formula, design)
    # The reader's copy of the design is never fitted, so that every pass keeps the same rows.
    reader = PartitionReader(formula, outcome_formula, copy.deepcopy(design), roles)
    summary = summarize_partitions(frames, reader, statistics.find_encoded_columns(design))
    sample_rows, sample_columns = read_rows(
        formula, outcome_formula, Table(summary.sample_frame), design, roles
    )
    sample_warnings = check_rows(outcome_formula, design, sample_rows, sample_columns).warnings

    partitions = frames.map_partitions(reader)
    summarize_argument = functools.partial(statistics.summarize_argument, partitions)
    design.fit(sample_columns, sample_rows.counts * summary.sample_weights, summarize_argument)
    sampled_bases = statistics.find_sampled_bases(design)
    total_count, mean_offsets, scatter_matrix = statistics.pool_moments(
        partitions.compute_results(functools.partial(_compute_design_moments, design))
    )
    if "subject" in roles:
        sums = np.asarray(
            sum(partitions.compute_results(functools.partial(_sum_weighted_columns, design)))
        )
        mean_offsets = sums[1:] / sums[0]
    design.means = design.means + mean_offsets
    covariance = scatter_matrix / total_count
    check_independence(design, covariance)

    sample = _transform_partition(design, (sample_rows, sample_columns))
    assert sample
    sample = dataclasses.replace(
        sample,
        covariance=covariance,
        eventless_levels=tuple(
            find_eventless_levels(
                design, sample.covariates, sample_columns, sample.outcome.has_event
            )
        ),
        notes=(*summary.notes, *sample_warnings),
        warnings=(*summary.warnings, *sample_warnings),
    )
    basis_note = f"{format_list(sampled_bases)} took its basis from a sample of the rows."
    return PartitionedData(
        **vars(sample),
        summary=summary,
        partitions=partitions.map_partitions(functools.partial(_transform_partition, design)),
        partition_notes=(basis_note,) if sampled_bases else (),
    )


def attach_partitions(
    training: TrainingSet, data: PartitionedData, source: PartitionedSource
) -> TrainingSet:
    """Return `training`, which summarizes the sample in `data`, with the totals of `source`."""
    sums = data.summary.sums.tolist()
    input_row_count, *_, row_count, event_count, log_event_time_sum, group_count = sums
    value_count = input_row_count * max(len(source.names), len(data.design.names))
    return dataclasses.replace(
        training,
        totals=(
            int(row_count) if row_count.is_integer() else row_count,
            int(event_count) if event_count.is_integer() else event_count,
        ),
        group_count=int(group_count),
        log_event_time_sum=log_event_time_sum,
        data=None,
        load_data=functools.partial(_load_partitions, source, value_count),
    )


def _load_partitions(
    source: PartitionedSource, value_count: float, training: TrainingSet
) -> ModelData:
    """Read all the rows of `source`. Raise `DataError` if `value_count` values exceed memory."""
    memory_bytes = (
        _ASSUMED_MEMORY_BYTES
        if sys.platform == "win32"
        else os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    )
    if _BYTES_PER_LOADED_VALUE * value_count > _MAX_MEMORY_FRACTION * memory_bytes:
        raise DataError(
            "This call needs all the training rows at once, and they do not fit in this machine's "
            "memory. Give a subset of them as `data`."
        )
    table = Table(source.collect_data())
    design = training.design
    outcome_formula = training.parse_outcome(table)
    data = _transform_partition(
        design, read_rows(training.formula, outcome_formula, table, design, training.roles)
    )
    if not data or not np.allclose(data.totals, training.totals, rtol=_TOTALS_TOLERANCE):
        raise DataError("The data has changed since the fit. Give `data`, or fit the model again.")
    return dataclasses.replace(
        data,
        covariance=training.covariance,
        eventless_levels=training.eventless_levels,
        notes=training.notes,
    )
