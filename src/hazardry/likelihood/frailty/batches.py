"""Splits the rows of a shared frailty model into batches of complete groups.

A group's likelihood is an integral over its frailty. With delayed entry it is divided by a second
integral, the probability that all its members survive to their entry times. That integral is
represented as another group, with a negative weight.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from hazardry.arrays import FloatArray, IndexArray
from hazardry.data.model_data import ModelData
from hazardry.data.outcome import Outcome
from hazardry.likelihood.blocks import RowBlock, make_blocks


@dataclass(frozen=True)
class GroupBlock:
    """A block whose terms are sorted by group."""

    terms: RowBlock
    # The index of each term's group within the batch.
    group_indices: IndexArray
    # The distinct `group_indices`, and the index of the first term of each.
    distinct_groups: IndexArray
    group_starts: IndexArray

    def accumulate_by_group(self, sums: FloatArray, values: FloatArray) -> None:
        """Add each group's sum of `values` to `sums`.

        `values` has shape (output_count, point_count, term_count). `sums` has the batch's groups
        on its last axis instead.
        """
        if len(self.group_starts) < len(self.group_indices):
            values = np.add.reduceat(values, self.group_starts, axis=2)
        self.add_group_sums(sums, values, slice(None))

    def add_group_sums(
        self, sums: FloatArray, values: FloatArray, output_indices: IndexArray | slice
    ) -> None:
        """Add `values`, whose last axis has the `distinct_groups`, to `sums[output_indices]`."""
        if len(self.distinct_groups) == sums.shape[2]:
            sums[output_indices] += values
        else:
            indices = np.arange(len(sums))[output_indices]
            sums[np.ix_(indices, np.arange(sums.shape[1]), self.distinct_groups)] += values


@dataclass(frozen=True)
class GroupBatch:
    """The terms of several complete groups."""

    blocks: list[GroupBlock]
    # For each group: its code, the index of its first data row, and its number of exact events.
    codes: IndexArray
    first_rows: IndexArray
    event_counts: FloatArray
    # 1, or -1 if the integrals are the probabilities of surviving to entry.
    sign: int


def make_batches(
    data: ModelData, groups: IndexArray, counts: FloatArray, batch_size: int
) -> list[GroupBatch]:
    """Return batches that hold at most `batch_size` rows, or a single larger group.

    `groups` is each row's group code, and `counts` is its weight within that group.
    """
    outcome = data.outcome
    all_rows = np.arange(len(groups))
    if outcome.entry is None:
        return list(_iter_batches(data, outcome, all_rows, groups, counts, batch_size, sign=1))
    # A subject's later rows continue its follow-up, so only its first entry is conditioned on.
    is_first = np.ones(len(groups), bool)
    if data.subject is not None:
        order = np.lexsort((outcome.entry, data.subject))
        is_first[order[1:]] = np.diff(data.subject[order]) != 0
    untruncated = replace(outcome, entry=np.where(is_first, 0, outcome.entry))
    censored_at_entry = Outcome(outcome.entry, np.zeros_like(outcome.is_exact))
    truncated_rows = np.flatnonzero(is_first & (outcome.entry > 0))
    return [
        *_iter_batches(data, untruncated, all_rows, groups, counts, batch_size, sign=1),
        *_iter_batches(
            data, censored_at_entry, truncated_rows, groups, counts, batch_size, sign=-1
        ),
    ]


def _iter_batches(
    data: ModelData,
    outcome: Outcome,
    row_indices: IndexArray,
    groups: IndexArray,
    counts: FloatArray,
    batch_size: int,
    *,
    sign: int,
) -> Iterator[GroupBatch]:
    """Yield the batches of the rows `row_indices`, with `outcome` in place of `data.outcome`."""
    order = row_indices[np.argsort(groups[row_indices], kind="stable")]
    bounds = np.append(np.flatnonzero(np.diff(groups[order], prepend=-1)), len(order))
    start = 0
    while start < len(bounds) - 1:
        stop = max(int(np.searchsorted(bounds, bounds[start] + batch_size, "right")) - 1, start + 1)
        batch_rows = order[bounds[start] : bounds[stop]]
        first_rows = order[bounds[start:stop]]
        batch_groups = np.arange(stop - start).repeat(np.diff(bounds[start : stop + 1]))
        batch_outcome = outcome.take(batch_rows)
        blocks = make_blocks(batch_outcome, data.covariates.take(batch_rows), counts[batch_rows])
        event_counts = np.bincount(batch_groups, counts[batch_rows] * batch_outcome.is_exact)
        yield GroupBatch(
            [sort_by_group(block, batch_groups) for block in blocks],
            groups[first_rows],
            first_rows,
            event_counts.astype(float),
            sign,
        )
        start = stop


def sort_by_group(block: RowBlock, row_groups: IndexArray) -> GroupBlock:
    """Sort the terms of `block`, where `row_groups` is the group of each of its data rows."""
    term_groups = row_groups[block.row_indices]
    order = np.argsort(term_groups, kind="stable")
    sorted_groups = term_groups[order]
    group_starts = np.flatnonzero(np.diff(sorted_groups, prepend=-1))
    terms = RowBlock(
        block.kernel,
        block.stratum,
        block.inputs.take(order, 1),
        block.design_matrix.take(order),
        order[:0],
        block.history and block.history.take(order),
    )
    return GroupBlock(terms, sorted_groups, sorted_groups[group_starts], group_starts)
