"""The values that expressions compute, and the conversions between them.

A numeric or logical column is a float array with NaN for a missing value, and a text column is a
categorical Series. A value that is the same in every row is a scalar, or a tuple for a vector.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hazardry.arrays import FloatArray
from hazardry.data.columns.conversion import to_float_array
from hazardry.data.formula.nodes import Call, format_node
from hazardry.errors import DataError

# The limit on the length of a constant vector from c() or seq(), which bounds its memory.
MAX_VECTOR_LENGTH = 10_000

type Columns = Mapping[str, pd.Series[Any]]
# The state that each stateful call fitted on the training rows, keyed by the call's text.
type States = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Factor:
    """Values that were declared to be levels, with any of formulaic's contrasts for them."""

    values: pd.Series[Any]
    contrasts: Any = None


@dataclass(frozen=True)
class CallContext:
    """The context that a formula function receives before its arguments."""

    call: Call
    # The row labels, for error messages.
    index: pd.Index[Any]
    # The frequency weight of each training row, shape (row_count,). It is None for new rows.
    counts: FloatArray | None
    # The state that this call fitted on the training rows. The call fills it if it is empty.
    state: dict[str, Any]
    # Whether only the missing values of the result are needed, so that no basis need be fitted.
    is_probe: bool
    # Whether a label that its column does not have is an error.
    requires_labels: bool
    # For a numeric column of a labeled file, each label's code.
    label_codes: Mapping[str, Mapping[str, float]]
    # For partitioned data: it returns a few values and counts that represent the first argument in
    # all the rows. They have the same quantiles at the given probabilities or, for None, moments.
    # The second argument says whether frequency weights apply.
    summarize: Callable[[FloatArray | None, bool], tuple[FloatArray, FloatArray]] | None

    @property
    def label(self) -> str:
        """The text of the call."""
        return format_node(self.call)


def get_training_sample(
    context: CallContext, values: FloatArray, probabilities: FloatArray | None = None
) -> tuple[FloatArray, FloatArray]:
    """Return the finite training `values` and their counts. The others are reported later, by row.

    `probabilities` lists the quantiles that the caller needs. None stands for the moments.
    """
    if context.counts is None:
        raise DataError(f"The model has no fitted values for {context.label}. Fit it again.")
    is_finite = np.isfinite(values)
    if not is_finite.any():
        raise DataError(
            f"{context.label} has no finite value in the training rows. Check its argument."
        )
    if context.summarize:
        return context.summarize(probabilities, True)
    return values[is_finite], context.counts[is_finite]


def is_text(value: object) -> bool:
    """Return whether `value` holds levels or text, in each row or as a scalar."""
    return isinstance(value, str | pd.Series | Factor)


def is_constant(value: object) -> bool:
    """Return whether `value` is the same in every row."""
    return not isinstance(value, np.ndarray | pd.Series | Factor | Mapping)


def to_numbers(value: Any, label: str) -> FloatArray:
    """Return `value` as a float array of any shape. `label` is the expression that needs it."""
    if isinstance(value, pd.Series):
        return to_float_array(value, f"Each value in {label}")
    if isinstance(value, Factor | Mapping):
        kind = "a factor" if isinstance(value, Factor) else "a basis with several columns"
        raise DataError(f"{label} needs numbers, but is given {kind}. Use the column itself.")
    items = value if isinstance(value, tuple) else [value]
    if not all(isinstance(item, int | float | np.ndarray) for item in items):
        raise DataError(f"{label} needs numbers, but is given {value!r}. Write numbers unquoted.")
    return np.asarray(value, dtype=float)


def apply_elementwise(function: Callable[..., Any], values: tuple[Any, ...], label: str) -> Any:
    """Return `function` of the `values` as numbers. A vector is never recycled along the rows."""
    arrays = [to_numbers(value, label) for value in values]
    lengths = {len(value) for value in values if isinstance(value, tuple)}
    has_rows = not all(map(is_constant, values))
    if len(lengths) + has_rows > 1:
        raise DataError(
            f"{label} combines a vector with a column, or two vectors of different lengths. To "
            "test for one of several values, write x %in% c(1, 2)."
        )
    result = np.asarray(function(*arrays), dtype=float)
    if has_rows:
        return result
    return tuple(result.tolist()) if lengths else float(result)


def propagate_missing(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return `function` with a result that is NaN wherever any of its arguments is."""

    def compute(*arrays: FloatArray) -> FloatArray:
        result = function(*arrays)
        for array in arrays:
            result = np.where(np.isnan(array), np.nan, result)
        return np.asarray(result)

    return compute


def to_vector(value: object) -> tuple[Any, ...]:
    """Return a constant as a tuple."""
    return value if isinstance(value, tuple) else (value,)


def to_integer(value: object, maximum: int, description: str, minimum: int = 1) -> int:
    """Return the argument `value`, which must be a whole number in the given range."""
    if not (isinstance(value, int | float) and minimum <= value <= maximum and value % 1 == 0):
        raise DataError(
            f"{description} must be a whole number from {minimum} to {maximum:,}, but is {value!r}."
        )
    return int(value)
