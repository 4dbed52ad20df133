"""Validates prediction and contrast requests, evaluates them in chunks and tabulates results."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from hazardry.arrays import FloatArray, IndexArray, NumericArray
from hazardry.data.design import Design
from hazardry.errors import DataError, format_count, format_list, make_unknown_name_error
from hazardry.prediction import links
from hazardry.prediction.curves.parameter_values import ParameterValues
from hazardry.prediction.curves.row_curves import CURVE_BATCH_SIZE
from hazardry.prediction.intervals.base import IntervalMethod, QuantityEvaluator
from hazardry.prediction.links import LinkedQuantity
from hazardry.prediction.prediction_data import PredictionData
from hazardry.prediction.quantities.registry import QUANTITIES, Quantity
from hazardry.runtime.threads import get_thread_count, map_in_threads

# The largest number of rows in a result table, which bounds its memory.
MAX_PREDICTIONS = 100_000_000
# The size of one row of a result table: five columns of 8 bytes.
_BYTES_PER_PREDICTION = 40
# The number of values of a quantity in memory while the draws of one chunk are collected.
_MAX_BUFFERED_VALUES = 1 << 21
# An average sums at least this many rows at a time, which limits the overhead per chunk.
_MIN_AVERAGE_CHUNK_SIZE = 256
# A smaller chunk size means that each row is expensive, as with draws or an integral. Finding
# duplicate rows then saves more time than it takes.
_DEDUPLICATION_CHUNK_SIZE = CURVE_BATCH_SIZE // 16
# Up to this many rows are always evaluated without a search for duplicates.
_DEDUPLICATION_ROW_COUNT = 8
_HAZARD_DERIVATIVES = ("hazard_velocity", "hazard_acceleration")


@dataclass(frozen=True)
class PredictionRequest:
    """A quantity at some times or probabilities, for one dataset or combined over several."""

    quantity: Quantity
    # The name of the output column that shows `grid`, if any does.
    grid_column: str | None
    # The requested times or probabilities, with shape (grid_size,).
    grid: FloatArray
    datasets: Sequence[PredictionData]
    # Takes the quantity of each dataset, and returns the result, such as a contrast.
    combine: Callable[..., LinkedQuantity]
    # If `horizon` was passed, its values, which broadcast to (label_count, grid_size).
    horizons: FloatArray | None = None

    def build_evaluator(
        self, label_indices: IndexArray, row_indices: IndexArray
    ) -> tuple[QuantityEvaluator, int]:
        """Return the function that evaluates one chunk, and its batch size in parameter points."""
        chunks = [dataset.build_chunk(label_indices, row_indices) for dataset in self.datasets]
        quantity = self.quantity

        def evaluate(parameter_values: ParameterValues) -> LinkedQuantity:
            point_count = len(parameter_values.coefficients)
            chunk_size = max(self.curve_capacity // point_count, _MIN_AVERAGE_CHUNK_SIZE)
            chunk_curves = (
                chunk.build_curves(parameter_values, chunk_size, remaining=quantity.is_duration)
                for chunk in chunks
            )
            results = [quantity.evaluate(curves, self.grid) for curves in chunk_curves]
            return replace(
                self.combine(*results),
                needs_simulation=results[0].needs_simulation | results[-1].needs_simulation,
                needs_cure_profile=results[0].needs_cure_profile,
            )

        return evaluate, max(self.curve_capacity // len(chunks[0].given), 1)

    def with_design(self, design: Design) -> PredictionRequest:
        """Return this request for the `design` of another model of the same columns."""
        datasets = [replace(dataset, design=design) for dataset in self.datasets]
        return replace(self, datasets=datasets)

    @property
    def curve_capacity(self) -> int:
        """The number of curves that are evaluated in one batch."""
        extrapolation = self.datasets[0].extrapolation
        cost = self.quantity.relative_cost + (extrapolation.relative_cost if extrapolation else 0)
        return max(CURVE_BATCH_SIZE // (len(self.grid) + cost - 1), 1)

    def tabulate(self, results: FloatArray, **extra_columns: NumericArray) -> pd.DataFrame:
        """Return `results`, shape (3, label_count, grid_size), as a long table.

        The first axis holds the estimates, lower limits and upper limits. Each of `extra_columns`
        has shape (label_count, grid_size).
        """
        dataset, grid_size = self.datasets[0], len(self.grid)
        columns: dict[Any, Any] = {
            name: column.array.repeat(grid_size) for name, column in dataset.labels.items()
        }
        if self.grid_column:
            columns[self.grid_column] = np.tile(self.grid, len(dataset.labels))
        if dataset.time_offsets is not None:
            columns["time"] += dataset.reduce_to_labels(dataset.time_offsets).repeat(grid_size)
        if self.horizons is not None:
            columns["horizon"] = np.broadcast_to(self.horizons, results.shape[1:]).flatten()
        columns |= zip(("estimate", "lower", "upper"), results.reshape(3, -1), strict=True)
        columns |= {name: values.ravel() for name, values in extra_columns.items()}
        if dataset.extrapolation and dataset.extrapolation.waning:
            frames = [prediction_data.frame for prediction_data in self.datasets]
            columns["waning"] = dataset.extrapolation.describe_waning(frames)
        return pd.DataFrame(columns, copy=False)


def build_request(
    quantity_name: str,
    datasets: Sequence[PredictionData],
    *,
    times: ArrayLike | None = None,
    p: ArrayLike | None = None,
    horizon: ArrayLike | None = None,
    combine: Callable[..., LinkedQuantity] = lambda quantity: quantity,
) -> PredictionRequest:
    """Validate the arguments of a quantity, and return the request for it.

    If `times` or `horizon` names a column, its values are already the datasets' `time_offsets`.
    """
    if quantity_name not in QUANTITIES:
        raise make_unknown_name_error("quantity", quantity_name, QUANTITIES)
    quantity, dataset = QUANTITIES[quantity_name], datasets[0]
    arguments = {"times": times, "horizon": horizon, "p": p}
    keywords = [keyword for keyword, value in arguments.items() if value is not None]
    for keyword in keywords:
        if keyword.replace("horizon", "times") != quantity.argument:
            raise DataError(f"The quantity {quantity_name!r} takes no `{keyword}`. Omit it.")
    default_column = "p" if quantity_name == "median" else None
    column = {"times": "time", "p": "p", None: default_column}[quantity.argument]
    # Of the quantities without an argument, only the median uses the grid, as its probability.
    grid, horizons = np.array([0.5]), None
    if dataset.time_offsets is not None and isinstance(arguments[keywords[0]], str):
        if dataset.groups is not None and quantity_name in _HAZARD_DERIVATIVES:
            raise DataError(
                f"An average's {quantity_name} needs numbers in `{keywords[0]}`, not a column."
            )
        grid = np.zeros(1)
        horizons = dataset.reduce_to_labels(dataset.time_offsets - dataset.given)[:, None]
    elif quantity.argument:
        keyword = keywords[0] if keywords else quantity.argument
        grid = horizons = validate_grid(quantity_name, keyword, arguments[keyword])
    prediction_count = len(dataset.labels) * len(grid)
    if prediction_count > MAX_PREDICTIONS:
        gigabytes = prediction_count * _BYTES_PER_PREDICTION / 1e9
        raise DataError(
            f"{len(dataset.labels):,} rows by {len(grid):,} values make {prediction_count:,} "
            f"predictions ({gigabytes:,.1f} GB), and the limit is {MAX_PREDICTIONS:,}. "
            "Predict for fewer rows at a time."
        )
    return PredictionRequest(
        quantity, column, grid, datasets, combine, None if horizon is None else horizons
    )


def require_times_after_given(request: PredictionRequest) -> None:
    """Raise `DataError` if every time precedes `given` in most rows.

    Such `times` were evidently meant to count from `given`.
    """
    dataset = request.datasets[0]
    if request.grid_column != "time" or not dataset.given.any():
        return
    time_offsets = 0 if dataset.time_offsets is None else dataset.time_offsets
    margins = request.grid.max() + time_offsets - dataset.given
    if (early_count := int((margins < 0).sum())) > (margins >= 0).sum():
        raise DataError(
            f"`times` counts from the origin, and every time precedes `given` in {early_count:,} "
            f"of {format_count(len(margins), 'row')}. For the period after `given`, pass horizon= "
            "instead of times=."
        )


def compute_chunk_size(request: PredictionRequest, draw_count: int) -> int:
    """Return the number of rows whose values at `draw_count` draws fit in the buffer."""
    buffered_row_count = _MAX_BUFFERED_VALUES // (draw_count * len(request.grid))
    return max(min(request.curve_capacity, buffered_row_count), 1)


def compute_prediction(request: PredictionRequest, interval_method: IntervalMethod) -> FloatArray:
    """Return the estimates, lower limits and upper limits, shape (3, label_count, grid_size)."""
    draw_count = len(interval_method.draws.coefficients) if interval_method.draws else 1

    def summarize_chunk(label_indices: IndexArray, row_indices: IndexArray) -> FloatArray:
        return interval_method.summarize(*request.build_evaluator(label_indices, row_indices))

    return map_chunks(request, compute_chunk_size(request, draw_count), summarize_chunk, 3)


def compute_point_estimates(request: PredictionRequest, point: ParameterValues) -> FloatArray:
    """Return the quantity at `point` without intervals, shape (label_count, grid_size)."""

    def evaluate_chunk(label_indices: IndexArray, row_indices: IndexArray) -> FloatArray:
        evaluate, _ = request.build_evaluator(label_indices, row_indices)
        quantity = evaluate(point.without_covariance)
        return quantity.to_natural_values(quantity.link.value)

    return np.asarray(map_chunks(request, request.curve_capacity, evaluate_chunk, 1)[0])


def map_chunks(
    request: PredictionRequest,
    chunk_size: int,
    function: Callable[[IndexArray, IndexArray], FloatArray],
    output_count: int,
) -> FloatArray:
    """Apply `function` to the label and row indices of each chunk, in parallel threads.

    The result has shape (output_count, label_count, grid_size), with NaN for incomplete rows.
    """
    dataset = request.datasets[0]
    label_count = len(dataset.labels)
    results = np.full((output_count, label_count, len(request.grid)), np.nan)

    def store_chunk(indices: tuple[IndexArray, IndexArray]) -> None:
        label_indices, row_indices = indices
        results[:, label_indices] = function(label_indices, row_indices)

    duplicate_indices = None
    if chunk_size < _DEDUPLICATION_CHUNK_SIZE and label_count > _DEDUPLICATION_ROW_COUNT:
        duplicate_indices = dataset.find_duplicates()
    chunk_indices = list(dataset.iter_chunks(chunk_size, duplicate_indices))
    map_in_threads(store_chunk, chunk_indices, get_thread_count())
    return results if duplicate_indices is None else copy_to_duplicates(results, duplicate_indices)


def copy_to_duplicates(results: FloatArray, duplicate_indices: IndexArray) -> FloatArray:
    """Copy `results` along axis 1, from the first occurrence of each row to its duplicates.

    The copy is made in place and in chunks, since `results` may fill most of the memory.
    """
    repeated_rows = np.flatnonzero(duplicate_indices < np.arange(len(duplicate_indices)))
    for row_indices in np.array_split(repeated_rows, 1 + results.size // _MAX_BUFFERED_VALUES):
        results[:, row_indices] = results[:, duplicate_indices[row_indices]]
    return results


def get_contrast_function(
    scale: str, quantity_name: str
) -> Callable[[LinkedQuantity, LinkedQuantity], LinkedQuantity]:
    """Return the function that contrasts two quantities on the "difference" or "ratio" `scale`."""
    functions = {"difference": links.compute_difference, "ratio": links.compute_ratio}
    if scale not in functions:
        raise make_unknown_name_error("scale", scale, functions)
    if scale == "ratio" and quantity_name in _HAZARD_DERIVATIVES:
        raise DataError(
            f'The {quantity_name} can be negative, so it has no ratio. Use scale="difference".'
        )
    return functions[scale]


def parse_contrast_settings(between: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return two mappings, with the first and the second value of each covariate in `between`."""
    pairs = between.values() if isinstance(between, Mapping) else [None]
    if not pairs or any(np.shape(pair) != (2,) for pair in pairs):
        raise DataError(
            f'`between` must give two values of a covariate, as in {{"arm": ["control", "drug"]}}, '
            f"but is {between!r}."
        )
    return [{name: list(pair)[index] for name, pair in between.items()} for index in range(2)]


def validate_grid(quantity_name: str, keyword: str, values: ArrayLike | None) -> FloatArray:
    """Return `values` as a 1-D array: probabilities if `keyword` is "p", and otherwise times."""
    example = "[0.25, 0.5]" if keyword == "p" else "[12, 24]"
    try:
        grid = np.atleast_1d(np.asarray([] if values is None else values, dtype=float))
    except TypeError, ValueError:
        grid = np.zeros(0)
    if grid.ndim != 1 or not len(grid):
        raise DataError(f"The {quantity_name} needs a list of numbers, as in {keyword}={example}.")
    is_valid = (grid > 0) & (grid < 1) if keyword == "p" else (grid >= 0) & np.isfinite(grid)
    if not is_valid.all():
        rule = "above 0 and below 1" if keyword == "p" else "finite and not negative"
        raise DataError(f"`{keyword}` must be {rule}, but has {format_list(grid[~is_valid])}.")
    return grid
