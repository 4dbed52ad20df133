"""Finds the rows of totals that spreadsheets put below a table."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow.compute as pc

from hazardry.errors import DataError

# This many trailing rows are searched, since footnotes and other summaries may follow a total.
_TRAILING_ROW_COUNT = 6
_SUMMARY_LABEL = re.compile(
    r"(grand |overall |sub-? ?)?(tota(l[es]?|al)|sum(m[ae])?|somme|gesamt(summe|ergebnis)?|"
    r"mean|average|median|std\.?( ?dev)?|count)( général| general)?( ?\(.*\))?:?",
    re.IGNORECASE,
)
_SUBTOTAL_PATTERN = r"(?i)^sub-? ?total|.\stotal$|^total\s."
# In fewer rows a level may occur once by chance, and a value may equal the sum of the others.
_MIN_ROW_COUNT = 10
# The relative tolerance of a sum, which allows for values that were rounded when exported.
_SUM_TOLERANCE = 1e-4


def find_labeled_totals(table: Any) -> dict[int, str]:
    """Return the label of each trailing summary row of an Arrow `table` of text, by row index.

    A label that also occurs among the data, such as a "Total" gastrectomy, is a level.
    """
    start = max(len(table) - _TRAILING_ROW_COUNT, 0)
    total_labels = {}
    tails = [column[start:].to_pylist() for column in table.columns]
    for column, cells in zip(table.columns, tails, strict=True):
        for offset, cell in enumerate(cells):
            if not (cell and _SUMMARY_LABEL.fullmatch(cell.strip())):
                continue
            has_empty_cell = any(not tail[offset] and tail[0] for tail in tails)
            is_unique = pc.sum(pc.equal(column, cell)).as_py() == 1
            # Only summaries, footnotes and empty rows may follow.
            later_rows = ([tail[i] for tail in tails] for i in range(offset + 1, len(cells)))
            is_last = all(map(_is_summary_or_note, later_rows))
            if is_unique and is_last and (has_empty_cell or len(table) >= _MIN_ROW_COUNT):
                total_labels[start + offset] = cell.strip()
                _check_no_subtotals(column[:start])
    return total_labels


def _is_summary_or_note(row: list[str | None]) -> bool:
    """Return whether `row` has a summary label, or at most one non-empty cell."""
    cells = [cell.strip() for cell in row if cell and cell.strip()]
    return len(cells) <= 1 or any(map(_SUMMARY_LABEL.fullmatch, cells))


def _check_no_subtotals(cells: Any) -> None:
    if len(subtotals := pc.filter(cells, pc.match_substring_regex(cells, _SUBTOTAL_PATTERN))):
        raise DataError(
            f"The table has rows of subtotals, such as {subtotals[0].as_py()!r}, which are not "
            "subjects. Remove them, and the total below them."
        )


def has_trailing_sums(columns: Sequence[Any]) -> bool:
    """Return whether two or more of the `columns` end with the sum of their other values."""
    match_count = 0
    for values in columns:
        is_candidate = values.dtype.kind in "if" and len(values) >= _MIN_ROW_COUNT
        if is_candidate and values[-1] > np.fmax(values[-2], 1):
            is_sum = np.isclose(values[-1], np.nansum(values[:-1]), rtol=_SUM_TOLERANCE)
            match_count += bool(is_sum and not (values[:-1] >= values[-1]).any())
    return match_count >= 2
