"""Reads one sheet of a workbook."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetVisibleEnum

from hazardry.data.readers.cells import NumberFormat, find_header_index
from hazardry.data.readers.delimited import build_text_batches
from hazardry.errors import DataError, format_list, make_unknown_name_error

# A sheet is taken to hold data if this many leading rows contain a number.
_NUMBER_SEARCH_ROW_COUNT = 100
# The candidates for the header are the non-empty rows among this many leading rows.
_HEAD_ROW_COUNT = 200


def _format_cell(cell: object) -> str:
    """Return `cell` as the text that a CSV file would hold."""
    if isinstance(cell, CellError):
        return cell.value
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def _format_row(row: list[Any]) -> list[str]:
    return list(map(_format_cell, row))


@contextlib.contextmanager
def _open_workbook(path: Path) -> Iterator[CalamineWorkbook]:
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            yield workbook
    except OSError as error:
        raise DataError(f"Cannot open {path}: {error.strerror or error}.") from error
    except CalamineError as error:
        raise DataError(
            f"Cannot read {path} as a workbook: {error}. Save it again, with no password."
        ) from error


def list_sheets(path: Path) -> list[str]:
    """Return the names of the sheets of the workbook at `path`."""
    with _open_workbook(path) as workbook:
        return workbook.sheet_names


def _read_data_sheet(path: Path, sheet_name: str) -> list[Any]:
    """Return the rows of `sheet_name` or, if that is empty, of the only visible data sheet."""
    with _open_workbook(path) as workbook:
        if sheet_name and sheet_name not in workbook.sheet_names:
            raise make_unknown_name_error("sheet", sheet_name, workbook.sheet_names)
        visible_names = (
            sheet.name
            for sheet in workbook.sheets_metadata
            if sheet.visible == SheetVisibleEnum.Visible
        )
        rows_by_sheet: dict[str, list[Any]] = {
            name: workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(
                preserve_errors=True
            )
            for name in ([sheet_name] if sheet_name else visible_names)
        }
    candidates = [
        name
        for name, rows in rows_by_sheet.items()
        if any(
            isinstance(cell, float | int) for row in rows[:_NUMBER_SEARCH_ROW_COUNT] for cell in row
        )
    ]
    candidates = candidates or [name for name, rows in rows_by_sheet.items() if rows]
    if not candidates:
        raise DataError(f"{path} is empty.")
    if len(candidates) > 1:
        raise DataError(
            f"{path} has data in the sheets {format_list(candidates)}. "
            f'Name one, as in "{path}#{candidates[0]}".'
        )
    return rows_by_sheet[candidates[0]]


class SheetReader:
    """Reads the sheet `sheet_name` or, if that is empty, the only visible sheet with numbers."""

    number_format = NumberFormat(".", is_certain=False)

    def __init__(self, path: Path, sheet_name: str) -> None:
        rows = _read_data_sheet(path, sheet_name)
        nonempty_indices = [
            index
            for index, row in enumerate(rows[:_HEAD_ROW_COUNT])
            if any(_format_cell(cell).strip() for cell in row)
        ] or [0]
        nonempty_rows = [_format_row(rows[index]) for index in nonempty_indices]
        header_index = nonempty_indices[find_header_index(nonempty_rows)]
        self.title_rows = list(map(_format_row, rows[:header_index]))
        self.column_names = _format_row(rows[header_index])
        self._rows = rows[header_index + 1 :]

    def read_batches(self, *, is_single_chunk: bool) -> Iterator[Any]:
        """Yield the data rows as Arrow tables of text. A sheet is in memory in either mode."""
        return build_text_batches(map(_format_row, self._rows), len(self.column_names))
