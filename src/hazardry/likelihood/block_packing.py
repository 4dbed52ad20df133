"""Concatenates small blocks, so that many strata share one kernel call."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from hazardry.likelihood import kernels
from hazardry.likelihood.blocks import RowBlock, StratumSegments

# Each block adds a dense Hessian to the sum, whose entries for sparse columns cost about as much
# per this many as one term does. Blocks grow until their terms cost as much as those entries.
_HESSIAN_ENTRIES_PER_TERM = 4
# The limit on that growth, which bounds the memory of a block's kernel outputs.
_MAX_PACKED_TERM_COUNT = 8 * kernels.KERNEL_CAPACITY


def pack_blocks(blocks: Sequence[RowBlock]) -> list[RowBlock]:
    """Return fewer blocks with the same terms. Those with a history are left as they are."""
    if len(blocks) < 2 or blocks[0].history:
        return list(blocks)
    entry_count = blocks[0].design_matrix.sparse_column_count ** 2
    capacity = min(entry_count // _HESSIAN_ENTRIES_PER_TERM, _MAX_PACKED_TERM_COUNT)
    return [
        _concatenate_blocks(batch)
        for _, kernel_blocks in itertools.groupby(blocks, lambda block: block.kernel)
        for batch in _iter_block_batches(
            sorted(kernel_blocks, key=lambda block: block.stratum),
            max(capacity, kernels.KERNEL_CAPACITY),
        )
    ]


def _iter_block_batches(blocks: Sequence[RowBlock], capacity: int) -> Iterator[list[RowBlock]]:
    """Yield lists of consecutive `blocks` that have at most `capacity` terms in all."""
    batch: list[RowBlock] = []
    term_count = 0
    for block in blocks:
        if batch and term_count + block.term_count > capacity:
            yield batch
            batch, term_count = [], 0
        batch.append(block)
        term_count += block.term_count
    yield batch


def _concatenate_blocks(blocks: Sequence[RowBlock]) -> RowBlock:
    """Return one block with the terms of `blocks`, which share a kernel and ascend by stratum."""
    first, *others = blocks
    if not others:
        return first
    strata, first_blocks = np.unique([block.stratum for block in blocks], return_index=True)
    block_bounds = np.cumsum([0, *(block.term_count for block in blocks)])
    bounds = block_bounds[np.append(first_blocks, len(blocks))]
    return RowBlock(
        first.kernel,
        first.stratum,
        np.hstack([block.inputs for block in blocks]),
        first.design_matrix.append_rows([block.design_matrix for block in others]),
        slice(0),
        segments=StratumSegments(strata, bounds) if len(strata) > 1 else None,
    )
