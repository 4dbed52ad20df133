"""Harrell's concordance in O(n log n) time, with weights, strata and delayed entry."""

import numpy as np
from numpy.typing import NDArray

from hazardry.arrays import FloatArray, IndexArray
from hazardry.data.risk_sets import RiskSets, round_ties
from hazardry.data.rows import Rows

# Two weights as the real and imaginary parts of one number, so that one pass sums both.
type WeightPairs = NDArray[np.complex128]


def compute_concordance(
    data: Rows, risk_scores: FloatArray, strata: IndexArray | None = None
) -> tuple[float, float]:
    """Return the concordance of `risk_scores` with the outcomes in `data`, and its standard error.

    It is the weighted fraction of comparable pairs in which the earlier event has the higher risk.
    """
    weights = data.weights
    concordant, comparable = np.zeros((2, len(risk_scores)))
    # A later stratum's rows act as late entries, so they are not at risk at any earlier event.
    risk_sets = RiskSets(data.outcome, weights, strata)
    ones = np.ones(len(risk_scores))
    # With no comparable pair, sums of weights would give a ratio of rounding errors, not NaN.
    if (risk_sets.sum_over_risk_sets(ones) > risk_sets.sum_over_events(ones)).any():
        risk_ranks = np.unique(round_ties(risk_scores), return_inverse=True)[1]
        concordant, comparable = _sum_pair_weights(risk_sets, risk_ranks)
    estimate = np.clip(weights @ concordant / (weights @ comparable), 0, 1)
    influences = weights * (concordant - estimate * comparable) / (weights @ comparable / 2)
    return float(estimate), float(np.linalg.norm(data.sum_by_independent_unit(influences[None])))


def _sum_pair_weights(risk_sets: RiskSets, risk_ranks: IndexArray) -> tuple[FloatArray, FloatArray]:
    """Return each row's total weight of concordant partners, and of comparable partners.

    A tie in `risk_ranks` counts as half concordant.
    """
    row_count, rank_count = len(risk_ranks), risk_ranks.max() + 1
    is_truncated = risk_sets.start_indices > 0
    # Events have odd time keys, and are compared with every record that has a larger key. A
    # left-truncated row adds a record of negative weight at its entry, which cancels it before.
    time_keys = np.append(
        2 * risk_sets.stop_indices - risk_sets.has_event, 2 * risk_sets.start_indices[is_truncated]
    )
    # Records with the same time key and rank are merged into one cell.
    cell_keys, cell_indices = np.unique(
        time_keys * rank_count + np.append(risk_ranks, risk_ranks[is_truncated]),
        return_inverse=True,
    )
    cell_times, cell_ranks = np.divmod(cell_keys, rank_count)
    exit_cells, entry_cells = cell_indices[:row_count], cell_indices[row_count:]
    weights = risk_sets.weights
    event_weights = np.bincount(exit_cells, weights * risk_sets.has_event, len(cell_keys))
    net_weights = np.bincount(cell_indices, np.append(weights, -weights[is_truncated]))

    # Ranks increase within a time key, so no cell with the same key is both earlier and higher.
    earlier_lower = _sum_earlier_lower_weights(cell_ranks, event_weights + 1j * net_weights)
    rank_totals = np.bincount(cell_ranks, net_weights)
    earlier_higher = _compute_exclusive_cumsum(event_weights) - earlier_lower.real
    all_lower = (_compute_exclusive_cumsum(rank_totals) + rank_totals / 2)[cell_ranks]
    later_lower = all_lower - earlier_lower.imag - net_weights / 2
    earlier = _compute_exclusive_cumsum(np.bincount(cell_times, event_weights))[cell_times]
    later = _compute_exclusive_cumsum(np.bincount(cell_times, net_weights)[::-1])[::-1][cell_times]

    def to_row_sums(survivor_sums: FloatArray, event_sums: FloatArray) -> FloatArray:
        """Add each row's sums as the survivor of a pair and, if it has one, as the event."""
        row_sums = (survivor_sums + (cell_times & 1) * event_sums)[exit_cells]
        row_sums[is_truncated] -= survivor_sums[entry_cells]
        return np.asarray(row_sums)

    return to_row_sums(earlier_higher, later_lower), to_row_sums(earlier, later)


def _sum_earlier_lower_weights(ranks: IndexArray, weights: WeightPairs) -> WeightPairs:
    """Return each item's total weight of earlier items with a lower rank. Ties count half.

    A stable partition on each bit keeps ranks with the same prefix adjacent (a wavelet matrix).
    """
    original_indices, sums = np.arange(len(ranks)), np.zeros_like(weights)
    for bit in reversed(range(int(ranks.max()).bit_length())):
        has_bit = (ranks & (1 << bit)) > 0
        sums += has_bit * _compute_segmented_cumsum(ranks >> (bit + 1), weights * ~has_bit)
        order = has_bit.argsort(kind="stable")
        ranks, original_indices = ranks.take(order), original_indices.take(order)
        weights, sums = weights.take(order), sums.take(order)
    result = np.empty_like(sums)
    result[original_indices] = sums + _compute_segmented_cumsum(ranks, weights) / 2
    return result


def _compute_exclusive_cumsum[Values: (FloatArray, WeightPairs)](weights: Values) -> Values:
    """Return the sum of the `weights` before each element."""
    return np.cumulative_sum(weights, include_initial=True)[:-1]


def _compute_segmented_cumsum(labels: IndexArray, weights: WeightPairs) -> WeightPairs:
    """Return the exclusive cumulative sum of `weights` within each run of equal `labels`."""
    edges = np.flatnonzero(np.concatenate([[True], labels[1:] != labels[:-1], [True]]))
    sums = _compute_exclusive_cumsum(weights)
    return sums - sums[edges[:-1]].repeat(edges[1:] - edges[:-1])
