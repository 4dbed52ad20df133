"""Conversion of columns to floats or categoricals, and errors that name the invalid rows."""

import unicodedata
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from hazardry.arrays import BoolArray, FloatArray
from hazardry.data.columns.value_labels import ValueLabel
from hazardry.errors import (
    CONTROL_CHARACTERS,
    DataError,
    escape_controls,
    format_count,
    format_list,
)

# The results of `pd.api.types.infer_dtype` for numbers, and for dates and durations.
_NUMERIC_KINDS = {"boolean", "integer", "floating", "mixed-integer-float", "decimal", "empty"}
_TEMPORAL_KINDS = {"date", "datetime", "datetime64", "time", "timedelta", "timedelta64", "period"}
# One more than `format_list` prints, so that it marks a longer list with an ellipsis.
_MAX_LISTED_LABELS = 9


def normalize_column(column: pd.Series[Any]) -> pd.Series[Any]:
    """Return `column` as float64 or as a categorical, whatever its original dtype.

    Text is normalized to NFC and stripped, and an empty string becomes a missing value.
    """
    if column.dtype == np.float64:
        return column
    if is_factor(column):
        categories = column.cat.categories
        if categories.dtype.kind == "O" and CONTROL_CHARACTERS.search(
            str.join("", map(str, categories))
        ):
            return column.cat.rename_categories(format_value)
        return column
    kind = pd.api.types.infer_dtype(column)
    if kind in _NUMERIC_KINDS or column.dtype.kind in "biuf":
        floats = column.to_numpy(dtype=float, na_value=np.nan)
        return pd.Series(floats, column.index, name=column.name, copy=False)
    if kind in _TEMPORAL_KINDS:
        raise DataError(
            f"Column {column.name!r} holds dates or durations. Convert it to a number, such as "
            "the days since the start of follow-up, or take one date from another in the outcome, "
            "as in Surv(last_seen - randomised, died)."
        )
    codes, values = pd.factorize(column)
    texts = pd.Index(
        [format_value(unicodedata.normalize("NFC", str(value)).strip()) for value in values],
        dtype=object,
    )
    levels = texts[texts != ""].unique().sort_values()
    codes = np.append(levels.get_indexer(texts), -1)[codes]
    return pd.Series(pd.Categorical.from_codes(codes, levels), column.index, name=column.name)


def is_factor(column: pd.Series[Any]) -> bool:
    """Return whether a normalized `column` is categorical rather than numeric."""
    return isinstance(column.dtype, pd.CategoricalDtype)


def to_float_array(column: pd.Series[Any], description: str) -> FloatArray:
    """Return a normalized `column` as floats. `description` begins the error for non-numbers."""
    if is_factor(column):
        levels = [
            level.code if isinstance(level, ValueLabel) else level
            for level in column.cat.categories
        ]
        values = pd.to_numeric(pd.Series([*levels, np.nan], dtype=object), errors="coerce")
        parsed = values.take(column.cat.codes.to_numpy()).set_axis(column.index)
        invalid_mask = (parsed.isna() & column.notna()).to_numpy()
        if invalid_mask.any():
            # If other cells only have a decimal comma, report the cells that hold other text.
            has_decimal_comma = column.astype(str).str.fullmatch(r"-?\d+,\d+").to_numpy(bool)
            if (is_text := invalid_mask & ~has_decimal_comma).any():
                invalid_mask = is_text
        raise_for_invalid_rows(
            invalid_mask,
            column,
            f"{description} must be a number",
            "Correct it, or leave it empty if it is missing. Write decimals with a point.",
        )
        column = parsed
    return column.to_numpy(dtype=float)


def format_value(value: object) -> str:
    """Return a data `value` as text for a message or a label, with control characters escaped."""
    return f"{value:.12g}" if isinstance(value, float) else escape_controls(str(value))


def format_values(values: Mapping[Any, object]) -> str:
    """Return a label such as "arm=drug, age=60"."""
    return ", ".join(f"{name}={format_value(value)}" for name, value in values.items())


def format_row_labels(labels: pd.Index[Any]) -> str:
    """Return the first row `labels` as a phrase such as "rows 3, 17"."""
    return f"row{'s' if len(labels) > 1 else ''} {format_list(labels[:_MAX_LISTED_LABELS])}"


def raise_for_invalid_rows(
    invalid_mask: BoolArray, columns: pd.Series[Any] | list[pd.Series[Any]], rule: str, remedy: str
) -> None:
    """Raise `DataError` if `invalid_mask` has any true value.

    The message states the `rule`, the labels of the invalid rows, the values of `columns` in the
    first of them, and the `remedy`.
    """
    if not invalid_mask.any():
        return
    columns = columns if isinstance(columns, list) else [columns]
    row_indices = np.flatnonzero(invalid_mask)
    labels = columns[0].index[row_indices]
    cells = [(column.name, column.iloc[row_indices[0]]) for column in columns]
    values = " and ".join(
        f"{name} = {repr(value) if isinstance(value, str) else format_value(value)}"
        for name, value in cells
    )
    row_summary = (
        f" ({len(labels):,} rows in all: {format_list(labels[:_MAX_LISTED_LABELS])})"
        if len(labels) > 1
        else ""
    )
    error = DataError(f"{rule}, but row {labels[0]} has {values}{row_summary}. {remedy}")
    error.anonymous_message = f"{rule}, which fails in {format_count(len(labels), 'row')}. {remedy}"
    raise error
