"""Reads a data file of any supported format as frames whose rows are numbered from 1."""

import contextlib
import csv
import dataclasses
import itertools
import os
import warnings
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
lazy import lzma
lazy import zipfile

import pandas as pd
lazy import pyarrow as pa

from hazardry.data.columns.names import ColumnNames
from hazardry.data.readers.metadata import FileMetadata
from hazardry.data.readers.parquet import (
    convert_to_frame,
    is_parquet,
    open_parquet_dataset,
    read_parquet_batches,
)
from hazardry.data.readers.statistical import FORMATS_BY_EXTENSION, read_statistical_file
from hazardry.errors import DataError, DataWarning
from hazardry.filesystem.paths import WORKBOOK_EXTENSIONS, DataFile, register_input, split_sheet
lazy from hazardry.data.readers.cells import NumberFormat, TypedColumn, convert_cells
lazy from hazardry.data.readers.delimited import DelimitedReader
lazy from hazardry.data.readers.excel import SheetReader
lazy from hazardry.data.readers.totals import find_labeled_totals, has_trailing_sums

# The number of rows in a chunk of a Parquet, SAS, Stata or SPSS file, which bounds its memory.
_CHUNK_ROW_COUNT = 100_000
# A shorter column is converted in less time than it takes to submit it to a thread.
_MIN_THREADED_ROWS = 5000
type Chunk = tuple[pd.DataFrame, FileMetadata]


@contextlib.contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Re-raise a library's error in reading `path` as a `DataError` with its cause and remedy."""
    try:
        yield
    except DataError:
        raise
    except OSError as error:
        raise DataError(f"Cannot open {path}: {error.strerror or error}.") from error
    except UnicodeError as error:
        raise DataError(
            f"{path} is not valid text in one encoding ({error}). State its `encoding`, or save "
            "it as CSV UTF-8."
        ) from error
    except csv.Error as error:
        raise DataError(
            f'Cannot read {path}: {error}. Look for a " that is never closed, and remove it.'
        ) from error
    except (
        ValueError,
        EOFError,
        RuntimeError,
        lzma.LZMAError,
        zipfile.BadZipFile,
    ) as error:
        format_name = "Parquet" if is_parquet(path) else "a table"
        raise DataError(
            f"Cannot read {path} as {format_name}: {str(error).strip().rstrip('.')}."
        ) from error


def read_chunks(
    source: str | os.PathLike[str], *, is_single_chunk: bool, text_columns: Collection[str] = ()
) -> Iterator[Chunk]:
    """Yield the rows of the file `source` in order, as frames with their metadata.

    Args:
        is_single_chunk: Whether to yield all the rows as one chunk. A workbook is always one chunk.
        text_columns: The columns of a text file or a workbook that are not converted to numbers.
    """
    path, sheet_name = split_sheet(Path(source))
    encoding = source.encoding if isinstance(source, DataFile) else None
    extension = path.suffix.lower()
    register_input(path)
    with translate_read_errors(path):
        if extension in (".rds", ".rda", ".rdata"):
            raise DataError(f"Cannot read R data files. Save {path.name} as CSV.")
        if is_parquet(path):
            tables = (
                [open_parquet_dataset(path)[0].to_table()]
                if is_single_chunk
                else read_parquet_batches(path, None, _CHUNK_ROW_COUNT)
            )
            chunks = _assign_row_numbers(
                (convert_to_frame(table), FileMetadata(path)) for table in tables
            )
        elif extension in FORMATS_BY_EXTENSION:
            chunk_size = 0 if is_single_chunk else _CHUNK_ROW_COUNT
            chunks = _assign_row_numbers(read_statistical_file(path, chunk_size, encoding))
        elif extension in WORKBOOK_EXTENSIONS:
            chunks = _convert_batches(
                path, SheetReader(path, sheet_name), text_columns, is_single_chunk=True
            )
        else:
            path.stat()
            chunks = _convert_batches(
                path, DelimitedReader(path, encoding), text_columns, is_single_chunk=is_single_chunk
            )
        for frame, metadata in chunks:
            has_complete_column = any(not column.hasnans for _, column in frame.items())
            frame = frame if has_complete_column else frame.dropna(how="all")
            yield frame, dataclasses.replace(metadata, path=path.resolve())


def _assign_row_numbers(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    """Yield `chunks` with one consecutive index that starts at 1."""
    start = 1
    for frame, metadata in chunks:
        stop = start + len(frame)
        yield frame.set_axis(pd.RangeIndex(start, stop)), metadata
        start = stop


def _convert_batches(
    path: Path,
    reader: SheetReader | DelimitedReader,
    text_columns: Collection[str],
    *,
    is_single_chunk: bool,
) -> Iterator[Chunk]:
    """Yield the text batches of `reader` as typed frames, without any trailing summary rows."""
    names = ColumnNames([" ".join(name.split()) for name in reader.column_names], ignore_case=True)
    text_names = {names.resolve_name(name) for name in text_columns}
    is_text = [name in text_names for name in names]
    title_cells = [cell for row in reader.title_rows for cell in row if cell.strip()]
    batches = reader.read_batches(is_single_chunk=is_single_chunk)
    if is_single_chunk:
        empty_table = pa.table({str(i): pa.array([], pa.string()) for i in range(len(names))})
        batches = iter([pa.concat_tables([empty_table, *batches])])
    start = 1
    sentinel: list[Any] = [None]
    for batch, next_batch in itertools.pairwise(itertools.chain(batches, sentinel)):
        stop = start + len(batch)
        index: pd.Index[int] = pd.RangeIndex(start, stop)
        total_labels = find_labeled_totals(batch) if next_batch is None else {}
        if total_labels:
            # Only other summaries and footnotes follow the first total.
            batch, index = batch[: min(total_labels)], index[: min(total_labels)]
        columns = _convert_columns(batch, is_text, reader.number_format, start)
        # Empty columns beside a table have no name.
        used_indices = [
            i for i, name in enumerate(names) if name or pd.notna(columns[i].values).any()
        ]
        frame = pd.DataFrame({i: columns[i].values for i in used_indices}, index, copy=False)
        frame = frame.set_axis([names[i] for i in used_indices], axis=1)
        notes = [
            f"Dropped the row labelled {label!r}, which is a summary."
            for label in total_labels.values()
        ]
        if (
            is_single_chunk
            and not total_labels
            and has_trailing_sums([column.values for column in columns])
        ):
            frame = frame[:-1]
            notes = ["Dropped the last row, which holds the sums of the others."]
        for note in notes:
            warnings.warn(f"{path}: {note}", DataWarning, stacklevel=2)
        named_columns = list(zip(names, columns, strict=True))
        errors = {
            name: f"Column {name!r} has {column.error}."
            for name, column in named_columns
            if column.error
        }
        not_available_counts = {
            name: column.not_available_count
            for name, column in named_columns
            if column.not_available_count
        }
        yield frame, FileMetadata(path, errors, {}, not_available_counts, title_cells, notes)
        start = stop


def _convert_columns(
    batch: Any, is_text: list[bool], number_format: NumberFormat, first_row_number: int
) -> list[TypedColumn]:
    """Apply `convert_cells` to each column of `batch`, in threads if it has enough rows."""

    def convert_column(index: int) -> TypedColumn:
        cells = batch.column(index)
        return convert_cells(cells, number_format, first_row_number, is_text=is_text[index])

    if len(batch) < _MIN_THREADED_ROWS:
        return list(map(convert_column, range(len(is_text))))
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        return list(pool.map(convert_column, range(len(is_text))))
