"""Detects the header and the number format of a file, and converts its text cells to values."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from hazardry.errors import DataError

# A file with more columns than this is rejected before any column is converted.
_MAX_FILE_COLUMNS = 50_000
# The header is searched for in this many leading rows, which limits the length of a title.
_HEADER_SEARCH_ROW_COUNT = 50
# A column's decimal separator is detected from this many leading cells, to bound the cost.
_SEPARATOR_SAMPLE_SIZE = 10_000
# A decimal separator is usually evident in this many cells, so they are searched first.
_SEPARATOR_PROBE_SIZE = 20
# A failed cast costs as much as all its cells, and text is usually evident in this many.
_CAST_PROBE_SIZE = 100
# The first value in this many leading cells decides whether a column is parsed as booleans.
_BOOLEAN_PROBE_SIZE = 1000
# From this magnitude, float64 cannot represent every integer.
_EXACT_INTEGER_LIMIT = 2**53

# pandas' default list would also treat levels such as "None" and "null" as missing.
MISSING_VALUE_STRINGS = ["", ".", "NA", "N/A", "n/a", "NaN", "nan"]
# This is also read as missing, but is counted, since it may indicate a failed lookup.
_NOT_AVAILABLE = "#N/A"
# The other errors of Excel and LibreOffice, in any language, and a column too narrow to print.
_ERROR_PATTERN = r"^(#[\p{Lu}¡¿/0_]{3,}[!?]|#(NV|N/[BD]|GETTING_DATA)|#{3,}|Err:\d+)$"
_NUMBER_PATTERN = re.compile(r"[-+\N{MINUS SIGN}]?[.,]?\d[\d.,' \xa0\u202f]*([eE][-+]?\d+)?")
# The thousands separator that goes with each decimal separator.
_THOUSANDS_SEPARATORS = {".": ",", ",": "."}


class NumberFormat(NamedTuple):
    """The way in which a file writes numbers."""

    decimal_separator: str
    # Whether the other of "." and "," can safely be read as a thousands separator.
    is_certain: bool
    # The file's field delimiter. It is recorded only if it is a comma.
    delimiter: str = ""


class TypedColumn(NamedTuple):
    """The result of converting one column of text cells."""

    values: Any
    # Why the column cannot be used, as the end of the sentence "Column x has ...".
    error: str | None = None
    # The number of #N/A cells.
    not_available_count: int = 0


def _is_number(cell: str) -> bool:
    """Return whether `cell` is a number with any decimal and thousands separators."""
    return bool(_NUMBER_PATTERN.fullmatch(cell.strip()))


def find_header_index(rows: Sequence[Sequence[str]]) -> int:
    """Return the index of the first of `rows` with the most non-numeric cells.

    A title row has fewer such cells than the header.
    """
    if max(map(len, rows), default=0) > _MAX_FILE_COLUMNS:
        raise DataError(
            f"A file may have {_MAX_FILE_COLUMNS:,} columns. Save only those that are needed."
        )
    missing_strings = (*MISSING_VALUE_STRINGS, _NOT_AVAILABLE)
    text_counts = [
        sum(cell.strip() not in missing_strings and not _is_number(cell) for cell in row)
        for row in rows[:_HEADER_SEARCH_ROW_COUNT]
    ]
    # The last row is not a candidate, since a header has data below it.
    return int(np.argmax(text_counts[:-1] or [0]))


def _find_decimal_separators(cells: Any) -> list[str]:
    """Return those of "." and "," that some cell uses where a thousands separator cannot occur."""
    # M stands for the decimal separator, and O for the thousands separator.
    template = (
        r"^[-+\x{2212}]?([\d' O]*M(\d{1,2}|\d{4,})|(0?|[\d' O]{4,})M\d+|\d+M\d+[eE][-+]?\d+)$"
    )
    separators = []
    for decimal_separator, thousands_separator in _THOUSANDS_SEPARATORS.items():
        pattern = template.replace("O", thousands_separator).replace("M", f"[{decimal_separator}]")
        # The pattern is costly, but usually few cells have the separator or an early one matches.
        candidates = pc.filter(cells, pc.match_substring(cells, decimal_separator))
        if any(
            len(chunk) and pc.any(pc.match_substring_regex(chunk, pattern)).as_py()
            for chunk in (candidates[:_SEPARATOR_PROBE_SIZE], candidates[_SEPARATOR_PROBE_SIZE:])
        ):
            separators.append(decimal_separator)
    return separators


def detect_number_format(rows: Sequence[Sequence[str]], delimiter: str) -> NumberFormat:
    """Return the number format of `rows` or, if they are inconclusive, `delimiter`'s usual one."""
    cells = pa.array([cell.strip() for row in rows for cell in row], pa.string())
    separators = _find_decimal_separators(cells)
    if delimiter == ",":
        # Only quoted cells contain a comma, and a list such as "1,2" says nothing of other columns.
        return NumberFormat(".", "," not in separators or "." in separators, delimiter)
    if len(separators) == 1:
        return NumberFormat(separators[0], is_certain=True)
    return NumberFormat("," if delimiter == ";" else ".", is_certain=False)


def _cast_to_numbers(cells: Any) -> Any:
    """Return Arrow text `cells` as an int64 or float64 array.

    The result is None if they are not numbers, or are identifiers too long for float64.
    """
    try:
        pc.cast(cells[:_CAST_PROBE_SIZE], pa.float64())
        values = pc.cast(cells, pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None
    if np.abs(values).max(initial=0, where=np.isfinite(values)) >= _EXACT_INTEGER_LIMIT:
        is_identifier = pc.all(pc.utf8_is_digit(cells)).as_py()
        return None if is_identifier else values
    is_integer = np.isfinite(values).all() and (values == np.rint(values)).all()
    return values.astype(np.int64) if is_integer else values


def _parse_localized_numbers(cells: Any, number_format: NumberFormat) -> tuple[Any, str | None]:
    """Parse `cells` with any decimal and thousands separators.

    Returns:
        The result of `_cast_to_numbers`, and one cell whose separator is ambiguous, or None.
    """
    cells = pc.replace_substring(cells, "\N{MINUS SIGN}", "-")
    if len(separators := _find_decimal_separators(cells[:_SEPARATOR_SAMPLE_SIZE])) == 1:
        number_format = NumberFormat(separators[0], is_certain=True)
    decimal_separator = number_format.decimal_separator
    thousands_separator = _THOUSANDS_SEPARATORS[decimal_separator]
    thousands_pattern = "[" + thousands_separator + r"' \x{a0}\x{202f}\x{2019}]"
    grouped_pattern = (
        rf"^[-+]?[1-9]\d{{0,2}}({thousands_pattern}\d{{3}})+([{decimal_separator}]\d*)?$"
    )
    is_grouped = pc.match_substring_regex(cells, grouped_pattern)
    ambiguous_cell = None
    if pc.any(is_grouped).as_py():
        ambiguous_cells = pc.filter(
            cells, pc.match_substring_regex(cells, rf"^[-+]?\d+[{thousands_separator}]\d+$")
        )
        # A quoted comma in every cell may be another locale's decimal separator, whatever the
        # other columns use.
        has_comma_in_every_cell = (
            number_format.delimiter == "," and len(ambiguous_cells) == len(cells) - cells.null_count
        )
        if len(ambiguous_cells) and (has_comma_in_every_cell or not number_format.is_certain):
            ambiguous_cell = ambiguous_cells[0].as_py()
        ungrouped_cells = pc.replace_substring_regex(cells, thousands_pattern, "")
        cells = pc.if_else(is_grouped, ungrouped_cells, cells)
    if decimal_separator == ",":
        if pc.any(pc.match_substring(cells, ".")).as_py():
            return None, None
        cells = pc.replace_substring(cells, ",", ".")
    values = _cast_to_numbers(cells)
    return (values, ambiguous_cell) if values is not None else (None, None)


def convert_cells(
    cells: Any, number_format: NumberFormat, first_row_number: int, *, is_text: bool
) -> TypedColumn:
    """Convert an Arrow column of text to numbers or booleans if possible, and otherwise to strings.

    With `is_text` it is always converted to strings. `first_row_number` is for error messages.
    """
    can_cast_directly = not is_text and number_format.decimal_separator == "."
    if can_cast_directly and (values := _cast_to_numbers(cells)) is not None:
        return TypedColumn(values)
    cells = pc.utf8_trim_whitespace(cells)
    if pc.any(pc.starts_with(cells, '"')).as_py():
        # The CSV parser does not recognize an opening quote that follows a space.
        cells = pc.utf8_trim_whitespace(pc.replace_substring_regex(cells, '^"(.*)"$', r"\1"))
    not_available_count = 0
    if any(pc.any(pc.starts_with(cells, prefix)).as_py() for prefix in ("#", "Err:")):
        unique_cells = pc.unique(cells)
        is_error = pc.match_substring_regex(unique_cells, _ERROR_PATTERN)
        for error_cell in pc.filter(unique_cells, is_error):
            row_number = pc.index(cells, error_cell).as_py() + first_row_number
            return TypedColumn(
                pd.Series(cells.to_pandas()).array,
                f"the spreadsheet error {error_cell} in row {row_number}. Correct or clear that "
                "cell",
            )
        not_available_count = pc.sum(pc.equal(cells, _NOT_AVAILABLE)).as_py() or 0
    is_missing = pc.is_in(cells, pa.array([*MISSING_VALUE_STRINGS, _NOT_AVAILABLE]))
    cells = pc.if_else(is_missing, None, cells)
    values = ambiguous_cell = None
    if not is_text:
        first_cell = next(iter(pc.drop_null(cells[:_BOOLEAN_PROBE_SIZE])), None)
        if first_cell is None or first_cell.as_py().lower() not in ("true", "false"):
            values, ambiguous_cell = _parse_localized_numbers(cells, number_format)
        else:
            lowercase_cells = pc.utf8_lower(cells)
            if set(pc.unique(lowercase_cells).to_pylist()) <= {"true", "false", None}:
                values = pc.equal(lowercase_cells, "true").to_numpy(zero_copy_only=False)
    error = ambiguous_cell and (
        f"{ambiguous_cell}, which could contain a decimal separator or a thousands separator. Save "
        "the file with decimal points and without thousands separators"
    )
    values = pd.Series(cells.to_pandas()).array if values is None else values
    return TypedColumn(values, error, not_available_count)
