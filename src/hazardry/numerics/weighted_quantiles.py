"""Quantiles with frequency weights, so that a count of 2 equals a repeated value."""

import numpy as np

from hazardry.arrays import FloatArray


def compute_weighted_quantiles(
    values: FloatArray, counts: FloatArray, probabilities: FloatArray
) -> FloatArray:
    """Return `numpy.quantile` of `values`, as if each were repeated by its entry in `counts`."""
    if (counts == 1).all():
        return np.quantile(values, probabilities)
    order = np.argsort(values)
    # A value cannot be repeated less than once, so fractional counts are scaled to a minimum of 1.
    cumulative_counts = np.cumsum(counts[order] / min(counts.min(), 1))
    ranks = probabilities * (cumulative_counts[-1] - 1)

    def get_order_statistics(integer_ranks: FloatArray) -> FloatArray:
        indices = np.searchsorted(cumulative_counts, integer_ranks, "right")
        return values[order[np.minimum(indices, len(order) - 1)]]

    lower = get_order_statistics(np.floor(ranks))
    upper = get_order_statistics(np.floor(ranks) + 1)
    return np.asarray(lower + (ranks % 1) * (upper - lower))
