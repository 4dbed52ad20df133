"""The levels of a factor, which are found in the training data and enforced on new data."""

import collections
import math
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from hazardry.arrays import IndexArray
from hazardry.data.columns.conversion import format_value, is_factor, raise_for_invalid_rows
from hazardry.data.columns.value_labels import ValueLabel
from hazardry.errors import DataError, DataWarning, format_list
from hazardry.runtime.context import warn_caller

# Each level adds a design column, and a column with more levels is probably an identifier.
MAX_LEVELS = 1000
# An error message lists at most this many valid levels.
MAX_LISTED_LEVELS = 12
# Copy-and-paste residue in a label: escaped nulls and terminal colors, HTML, and Markdown's bold.
_MARKUP = re.compile(r"\\x00|\\x1b\[[\d;]*m|</?[a-z]+>|&nbsp;|^\*\*(?=.+\*\*$)|(?<=.\w)\*\*$")
# Spreadsheet number formats: thousands separators, percent and currency signs, and parentheses.
_NUMBER_FORMATTING = (
    r"[,'\u2019\s%\u2030$\xa2-\xa5\u20a0-\u20c0]|^\((?=.*\)$)|\)$|^(?:CHF|EUR|GBP|USD|R(?=\$))"
)
_NUMBER_WITH_UNIT = r"^-?\d[\d.,]* ?([^\W\d][^\d\s]*)$"
# A few doses such as "5 mg" are levels. This many distinct values in one unit are a measurement.
_MIN_MEASURED_VALUES = 10
# A text column with this many distinct numbers is is_numeric, however many other values it has.
_MIN_DISTINCT_NUMBERS = 10
# With fewer, it needs this many distinct numbers for each distinct non-number, and at least this
# many in all.
_MIN_NUMBERS_PER_WORD = 2


def find_levels(column: pd.Series[Any], max_count: float = MAX_LEVELS) -> list[Any]:
    """Return the levels that occur in `column`: in a categorical's order, or else sorted."""
    if is_factor(column):
        counts = np.bincount(column.cat.codes + 1, minlength=len(column.cat.categories) + 1)
        levels = column.cat.categories[counts[1:] > 0].tolist()
    else:
        values = pd.unique(column.to_numpy())
        levels = np.sort(values[~pd.isna(values)]).tolist()
    if len(levels) > max_count:
        error = DataError(
            f"{column.name!r} has {len(levels):,} levels ({format_list(levels, 4)}), and a "
            f"factor may have {MAX_LEVELS:,}. If it is an identifier, use it as `cluster`."
        )
        error.anonymous_message = f"{column.name!r} has over {MAX_LEVELS:,} levels."
        raise error
    return [
        int(level) if isinstance(level, float) and level.is_integer() else level for level in levels
    ]


def encode_levels(column: pd.Series[Any], levels: Sequence[Any]) -> IndexArray:
    """Return each value's index in `levels`, or -1 if it is missing or unknown."""
    values: Any
    if is_factor(column):
        codes, values = column.cat.codes.to_numpy(), column.cat.categories.tolist()
    else:
        codes, values = pd.factorize(column)
    # A file gives 1 where a frame gave "1", so match levels by their text too.
    index_by_level: dict[Any, int] = {
        format_value(level): index for index, level in enumerate(levels)
    }
    index_by_level |= {level: index for index, level in enumerate(levels)}
    # A labelled level also matches its code, but only where the other side has no labels: two files
    # may give one code different meanings.
    index_by_code = {
        format_value(level.code): index
        for index, level in enumerate(levels)
        if isinstance(level, ValueLabel)
    }

    def find_index(value: Any) -> int:
        if (
            index := index_by_level.get(value, index_by_level.get(format_value(value)))
        ) is not None:
            return index
        if isinstance(value, ValueLabel):
            return -1 if index_by_code else index_by_level.get(format_value(value.code), -1)
        return index_by_code.get(format_value(value), -1)

    return np.array([*map(find_index, values), -1], np.intp)[codes]


def build_categorical(
    codes: IndexArray, levels: Sequence[Any], index: pd.Index[Any], name: Any
) -> pd.Series[Any]:
    """Return the Series that has `levels[code]` for each of the `codes`, and is missing for -1."""
    dtype: Any = object if any(isinstance(level, ValueLabel) for level in levels) else None
    categories: Any = pd.Index(levels, dtype=dtype, tupleize_cols=False)
    return pd.Series(pd.Categorical.from_codes(codes, categories), index, name=name)


def _are_identical(first: Sequence[Any], second: Sequence[Any]) -> bool:
    """Compare values and types, since `==` confuses `str` with `ValueLabel`, and 1 with True."""
    return first == second and list(map(type, first)) == list(map(type, second))


def to_categorical(column: pd.Series[Any], levels: Sequence[Any]) -> pd.Series[Any]:
    """Return `column` as a categorical with exactly these `levels`. Other values are errors."""
    if is_factor(column) and _are_identical(column.cat.categories.tolist(), levels):
        return column
    codes = encode_levels(column, levels)
    raise_for_invalid_rows(
        (codes < 0) & column.notna().to_numpy(),
        column,
        f"The model knows only the levels {format_list(levels, MAX_LISTED_LEVELS)}",
        "Correct the value, or fit the model to data that has this level.",
    )
    return build_categorical(codes, levels, column.index, column.name)


def check_not_numbers(column: pd.Series[Any]) -> None:
    """Raise `DataError` if a text `column` is mostly numbers, some mistyped or formatted."""
    present_levels = find_levels(column, math.inf)
    if not re.search(r"\d", "".join(map(str, present_levels))):
        return
    texts = pd.Series(present_levels, dtype=object)
    digits = texts.str.replace(_NUMBER_FORMATTING, "", regex=True)
    is_numeric = pd.to_numeric(digits, errors="coerce").notna()
    units = texts.str.extract(_NUMBER_WITH_UNIT, expand=False)
    if units.count() >= _MIN_MEASURED_VALUES and units.nunique() == 1:
        is_numeric |= units.notna()
    words = texts[~is_numeric].tolist()
    if is_numeric.sum() >= min(_MIN_DISTINCT_NUMBERS, _MIN_NUMBERS_PER_WORD * max(len(words), 1)):
        remedy = f"If the values are levels, write factor({column.name})."
        invalid_mask = column.isin(
            words or texts[texts.str.contains(",")].tolist() or texts.tolist()
        )
        rule = f"Column {column.name!r} looks like numbers"
        correction = "Correct it, or leave it empty if it is missing."
        if not words:
            correction = (
                "Store them as numbers, with a decimal point and no other separator, sign or unit."
            )
            for cell in column.cat.categories.difference(list(texts)):
                if not re.search(r"\d", str(cell)):
                    raise DataError(
                        f"{rule}, but a row that was dropped has {cell!r} in it. Remove that."
                    )
        raise_for_invalid_rows(
            invalid_mask.to_numpy(),
            column,
            f"{rule} and must not hold text",
            f"{correction} {remedy}",
        )


def check_spelling(column: pd.Series[Any], *, strict: bool) -> None:
    """Detect one level in two spellings. Raise `DataError` if `strict`, and otherwise warn."""
    spellings = collections.defaultdict(list)
    for level in map(str, find_levels(column, math.inf)):
        spellings[normalize_spelling(level).casefold()].append(level)
    groups = [group for group in spellings.values() if len(group) > 1]
    if not (variants := [level for group in groups for level in group]):
        return
    message = (
        f"Column {column.name!r} has levels that differ only in letter case, spacing or "
        f"encoding, or by a final stop: {format_list(map(ascii, variants))}."
    )
    # Case alone may tell the genotypes AA, Aa and aa apart.
    keys = [key if len(key) == 2 else key.casefold() for key in map(normalize_spelling, variants)]
    if strict and len(set(keys)) < len(keys):
        raise DataError(
            f"{message} Spell each level in one way or, if they do differ, make the column a "
            "categorical or a factor()."
        )
    warn_caller(f"{message} They are treated as distinct levels.", DataWarning)


def normalize_spelling(text: str) -> str:
    """Return `text` without markup, and without differences of encoding, spacing or final stop."""
    text = _MARKUP.sub("", unicodedata.normalize("NFKC", text))
    return "".join(text.split()).rstrip(".,;")
