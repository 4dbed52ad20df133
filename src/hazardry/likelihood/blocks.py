"""Splits the terms of a log-likelihood into blocks that each have one stratum and one kernel."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hazardry.arrays import FloatArray, IndexArray
from hazardry.data.design import Covariates
from hazardry.data.history import History
from hazardry.data.outcome import Outcome
from hazardry.data.risk_sets import iter_group_indices
from hazardry.likelihood import kernels
from hazardry.likelihood.time_offset import CumulativeTimeOffset
from hazardry.numerics.design_matrix import DesignMatrix

# A block is searched for duplicates only if there is a tie among this many leading times.
_TIE_PROBE_SIZE = 128
# Deduplication saves too little if a larger fraction of the terms is distinct.
_MAX_DISTINCT_FRACTION = 0.8
# Replaces a log time of -inf in a term's hash. It is below the log of any positive float.
_HASHED_LOG_ZERO = -1e3
# A background hazard of 0 is raised to this, so that its logarithm is finite.
_MIN_BACKGROUND_HAZARD = 1e-300


class StratumSegments(NamedTuple):
    """Distinct `strata`, each of which has the terms between two consecutive `bounds`."""

    strata: IndexArray
    bounds: IndexArray


@dataclass(frozen=True)
class RowBlock:
    """Log-likelihood terms with one kernel and one stratum. A left-truncated row has two terms."""

    kernel: kernels.RowKernel
    stratum: int
    # The kernel's inputs, with shape (input_count, term_count). The first is the weight.
    inputs: FloatArray
    # The constant and the centered columns, with one row for each term.
    design_matrix: DesignMatrix
    # The data row of each term. It is empty once the terms have been merged or reordered.
    row_indices: IndexArray | slice
    history: History | None = None
    # `history` evaluated at the current points.
    time_offset: CumulativeTimeOffset | None = None
    # Set only by `pack_blocks`, for terms of several strata. It then replaces `stratum`.
    segments: StratumSegments | None = None

    @property
    def term_count(self) -> int:
        """The number of terms."""
        return int(self.inputs.shape[1])

    @property
    def matrix(self) -> FloatArray:
        """`design_matrix` as an array with shape (1 + column_count, term_count)."""
        return self.design_matrix.to_dense()

    @property
    def offsets(self) -> FloatArray | None:
        """The values that `history` adds to the times, with shape (point_count, term_count)."""
        return None if self.time_offset is None else self.time_offset.offsets

    def deduplicate(self) -> RowBlock:
        """Merge identical terms and sum their weights, or return `self` if few are identical."""
        leading_times = self.inputs[1, :_TIE_PROBE_SIZE]
        if self.history or len(np.unique(leading_times)) == len(leading_times):
            return self
        values, matrix = self.inputs[1:], self.design_matrix
        # Irrational multipliers make collisions rare. The comparison below detects any that occur.
        multipliers = np.sqrt(np.arange(2, len(values) + matrix.column_count + 2) + 0.1)
        hashes = multipliers[: len(values)] @ np.nan_to_num(values, neginf=_HASHED_LOG_ZERO)
        hashes += matrix.combine_columns(multipliers[None, len(values) :])[0]
        _, first_indices, inverse = np.unique(hashes, return_index=True, return_inverse=True)
        if (
            len(first_indices) > _MAX_DISTINCT_FRACTION * len(hashes)
            or not (values == values[:, first_indices[inverse]]).all()
            or not matrix.has_same_values(matrix.take(first_indices[inverse]))
        ):
            return self
        inputs = np.vstack([np.bincount(inverse, self.inputs[0]), values[:, first_indices]])
        return RowBlock(
            self.kernel, self.stratum, inputs, matrix.take(first_indices), first_indices[:0]
        )


def make_blocks(outcome: Outcome, covariates: Covariates, weights: FloatArray) -> list[RowBlock]:
    """Return the blocks that hold every log-likelihood term of the rows in `outcome`."""
    upper, entry = outcome.upper, outcome.entry
    log_time = np.log(outcome.time)
    log_background = []
    if outcome.background is not None:
        log_background = [np.log(np.maximum(outcome.background, _MIN_BACKGROUND_HAZARD))]
    row_inputs = [weights, log_time, outcome.is_exact, *log_background]
    if upper is None and entry is None:
        return list(_iter_blocks(kernels.evaluate_point_terms, row_inputs, None, covariates))
    row_indices = np.flatnonzero(~outcome.is_interval_censored)
    point_inputs = np.array([values[row_indices] for values in row_inputs])
    if entry is not None:
        truncated_indices = np.flatnonzero(entry > 0)
        entry_inputs = [
            -weights[truncated_indices],
            np.log(entry[truncated_indices]),
            *np.zeros((len(point_inputs) - 2, len(truncated_indices))),
        ]
        row_indices = np.concatenate([row_indices, truncated_indices])
        point_inputs = np.hstack([point_inputs, entry_inputs])
    blocks = list(
        _iter_blocks(kernels.evaluate_point_terms, list(point_inputs), row_indices, covariates)
    )
    if upper is not None:
        row_indices = np.flatnonzero(outcome.is_interval_censored)
        inputs = [
            values[row_indices] for values in (weights, log_time, np.log(upper), *log_background)
        ]
        blocks += _iter_blocks(kernels.evaluate_interval_terms, inputs, row_indices, covariates)
    return blocks


def _iter_blocks(
    kernel: kernels.RowKernel,
    inputs: list[np.ndarray],
    row_indices: IndexArray | None,
    covariates: Covariates,
) -> Iterator[RowBlock]:
    """Yield blocks of at most KERNEL_CAPACITY terms.

    `row_indices` gives each term's data row. If it is None the terms are the rows themselves, and
    unstratified `covariates` are sliced without a copy.
    """
    term_count, size = len(inputs[0]), kernels.KERNEL_CAPACITY
    chunks: list[tuple[int, IndexArray | slice]]
    if covariates.stratum is None:
        chunks = [(0, slice(start, start + size)) for start in range(0, term_count, size)]
    else:
        strata = covariates.stratum if row_indices is None else covariates.stratum[row_indices]
        chunks = list(split_by_stratum(strata, size))
    for stratum, term_indices in chunks:
        block_inputs = np.array([values[term_indices] for values in inputs], dtype=float)
        block_rows = term_indices if row_indices is None else row_indices[term_indices]
        block_covariates = covariates.take(block_rows)
        yield RowBlock(
            kernel,
            stratum,
            block_inputs,
            block_covariates.design_matrix,
            block_rows,
            block_covariates.history,
        )


def split_by_stratum(strata: IndexArray, max_size: int) -> Iterator[tuple[int, IndexArray]]:
    """Yield each stratum with the indices at which `strata` holds it, `max_size` at a time."""
    for stratum, indices in enumerate(iter_group_indices(strata, len(strata))):
        for start in range(0, len(indices), max_size):
            yield stratum, indices[start : start + max_size]
