"""Computes the moments and quantiles of partitioned data, for scalings and spline knots.

Each statistic is returned as a few values with counts, from which the in-memory code computes the
same result as it would from the full column.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from hazardry.arrays import FloatArray
from hazardry.data.design import Design
from hazardry.data.formula.expression import Expression, Scope
from hazardry.data.formula.nodes import find_columns, format_node
from hazardry.data.formula.outcome import OutcomeFormula
from hazardry.data.formula.terms import FACTOR_FUNCTIONS
from hazardry.data.formula.transforms import is_fitted_on_sample
from hazardry.data.formula.values import Columns, to_numbers
from hazardry.data.partitions.sources import Partitions
from hazardry.data.rows import Rows
from hazardry.errors import DataError
from hazardry.numerics.weighted_quantiles import compute_weighted_quantiles

type PartitionRows = tuple[Rows, Columns] | None
# Returns the values of one variable in a partition and their counts, both of shape (value_count,).
type ValueExtractor = Callable[[Rows, Columns], tuple[FloatArray, FloatArray]]

# The initial half-width of the probability window around the median is this constant divided by
# the square root of the sample size: five standard errors. A wider window keeps more values in
# memory, and a narrower one may need another pass.
_WINDOW_SCALE = 2.5
# The windows are widened by this factor whenever a quantile lies outside them.
_WINDOW_GROWTH_FACTOR = 3
# Gap midpoints are shifted by this fraction of the range, to test whether a quantile uses them.
_MIDPOINT_PERTURBATION = 1e-9


def compute_moments(matrix: FloatArray, counts: FloatArray) -> tuple[float, FloatArray, FloatArray]:
    """Return the total count, the means and the scatter matrix of weighted variables.

    `matrix` has shape (variable_count, row_count), and `counts` has shape (row_count,).
    """
    means = matrix @ counts / counts.sum()
    deviations = matrix - means[:, None]
    weighted_deviations = deviations if (counts == 1).all() else deviations * counts
    return float(counts.sum()), means, weighted_deviations @ deviations.T


def pool_moments(partition_moments: Iterator[Any]) -> tuple[float, FloatArray, FloatArray]:
    """Combine each partition's `compute_moments` (None if it is empty) into those of all rows."""

    def merge_moments(first: Any, second: Any) -> Any:
        first_count, first_means, first_scatter = first
        second_count, second_means, second_scatter = second
        count = first_count + second_count
        difference = second_means - first_means
        between_scatter = np.outer(difference, difference) * first_count * second_count / count
        means = first_means + difference * second_count / count
        return count, means, first_scatter + second_scatter + between_scatter

    count, means, scatter = functools.reduce(merge_moments, filter(None, partition_moments))
    return count, means, scatter


def _tabulate_windows(
    extract_values: ValueExtractor, bounds: FloatArray, partition: PartitionRows
) -> Any:
    """Summarize one partition for windows whose `bounds` have shape (2, window_count).

    Returns:
        The total count in the gap above each window, the distinct values inside the windows, and
        the counts of those values. For an empty partition, None.
    """
    if partition is None:
        return None
    values, counts = extract_values(*partition)
    window_indices = np.searchsorted(bounds[0], values, "right") - 1
    is_inside = values <= bounds[1][window_indices]
    distinct_values, inverse_indices = np.unique(values[is_inside], return_inverse=True)
    gap_counts = np.bincount(window_indices[~is_inside], counts[~is_inside], bounds.shape[1])
    return gap_counts, distinct_values, np.bincount(inverse_indices, counts[is_inside])


def summarize_quantiles(
    partitions: Partitions,
    extract_values: ValueExtractor,
    sample: FloatArray,
    probabilities: FloatArray,
) -> tuple[FloatArray, FloatArray]:
    """Return values and counts with a variable's exact extremes and quantiles at `probabilities`.

    Values are kept only in a window around each quantile of `sample`, the variable's values in the
    sampled rows. The windows are widened until they contain the quantiles of all the rows.
    """
    probabilities = np.unique([0, *probabilities, 1])
    margin = _WINDOW_SCALE / np.sqrt(len(sample))
    while True:
        half_widths = margin * np.sqrt(4 * probabilities * (1 - probabilities))
        bounds = np.quantile(
            sample, np.clip([probabilities - half_widths, probabilities + half_widths], 0, 1)
        )
        bounds[0, 0], bounds[1, -1] = -np.inf, np.inf
        bounds = np.array(
            [np.minimum.accumulate(bounds[0][::-1])[::-1], np.maximum.accumulate(bounds[1])]
        )
        tabulate = functools.partial(_tabulate_windows, extract_values, bounds)
        partition_gap_counts, window_values, window_counts = zip(
            *filter(None, partitions.compute_results(tabulate)), strict=True
        )
        gap_counts = np.sum(partition_gap_counts, axis=0)
        # The values in a gap between windows are represented by its midpoint.
        midpoints = ((bounds[1, :-1] + bounds[0, 1:]) / 2)[gap_counts[:-1] > 0]
        values = np.concatenate([midpoints, *window_values])
        counts = np.concatenate([gap_counts[gap_counts > 0], *window_counts])
        is_midpoint = np.arange(len(values)) < len(midpoints)
        perturbed_values = np.where(
            is_midpoint, values + np.ptp(values) * _MIDPOINT_PERTURBATION, values
        )
        # If perturbing the midpoints changes no quantile, then no quantile lies in a gap.
        if np.array_equal(
            compute_weighted_quantiles(values, counts, probabilities),
            compute_weighted_quantiles(perturbed_values, counts, probabilities),
        ):
            return values, counts
        margin *= _WINDOW_GROWTH_FACTOR


def _evaluate_argument(
    argument: Expression, rows: Rows, columns: Columns
) -> tuple[FloatArray, FloatArray]:
    """Return the finite values of `argument` in one partition, and their counts."""
    values = to_numbers(argument.evaluate(Scope(columns, rows.labels)), argument.label)
    # Non-finite values are reported later, by row.
    return values[np.isfinite(values)], rows.counts[np.isfinite(values)]


def _compute_partition_moments(extract_values: ValueExtractor, partition: PartitionRows) -> Any:
    if partition is None:
        return None
    values, counts = extract_values(*partition)
    return compute_moments(values[None], counts) if len(values) else None


def _extract_unweighted_values(
    extract_values: ValueExtractor, rows: Rows, columns: Columns
) -> tuple[FloatArray, FloatArray]:
    values = extract_values(rows, columns)[0]
    return values, np.ones(len(values))


def summarize_argument(
    partitions: Partitions,
    argument: Expression,
    sample: Any,
    probabilities: FloatArray | None,
    is_weighted: bool,
) -> tuple[FloatArray, FloatArray]:
    """Implement `CallContext.summarize` for `argument`, whose sampled values are `sample`."""
    extract_values: ValueExtractor = functools.partial(_evaluate_argument, argument)
    if not is_weighted:
        extract_values = functools.partial(_extract_unweighted_values, extract_values)
    if probabilities is None:
        count, mean, scatter = pool_moments(
            partitions.compute_results(
                functools.partial(_compute_partition_moments, extract_values)
            )
        )
        # Two points at one standard deviation from the mean have the same first two moments.
        return mean + np.sqrt(scatter[0] / count) * [-1, 1], np.full(2, count / 2)
    sample = to_numbers(sample, argument.label)
    return summarize_quantiles(
        partitions, extract_values, sample[np.isfinite(sample)], probabilities
    )


def check_partitionable(outcome: OutcomeFormula, design: Design) -> None:
    """Raise `DataError` if the rows that a partition keeps would depend on other partitions."""
    terms = (expression for expression in design.expressions if expression.can_create_missing)
    for expression in (*outcome.arguments.values(), *terms):
        if expression.is_stateful:
            raise DataError(
                f"For partitioned data, {expression.label} cannot use statistics of the rows. "
                "Write its constants as numbers."
            )


def find_encoded_columns(design: Design) -> list[str]:
    """Return the numeric columns that the unfitted `design` may treat as factors."""
    calls = (call for expression in design.expressions for call in expression.calls)
    factors = (call for call in calls if call.function in FACTOR_FUNCTIONS)
    return [*design.strata_columns, *(name for call in factors for name in find_columns(call))]


def find_sampled_bases(design: Design) -> list[str]:
    """Return the text of each call in `design` whose basis is fitted on a sample of the rows."""
    calls = (call for expression in design.expressions for call in expression.calls)
    return [format_node(call) for call in calls if is_fitted_on_sample(call)]
