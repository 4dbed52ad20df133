"""Reads text files whose cells are delimited by commas, semicolons, tabs, pipes or spaces."""

import codecs
import collections
import contextlib
import csv
import io
import itertools
import lzma
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from hazardry.data.readers.cells import (
    MISSING_VALUE_STRINGS,
    detect_number_format,
    find_header_index,
)
from hazardry.data.readers.encoding import ENCODING_SAMPLE_SIZE, detect_encoding, split_cells
from hazardry.errors import DataError

# The number of bytes that Arrow parses at a time, which bounds the memory of a streamed batch.
_BLOCK_SIZE = 1 << 22
# The number of rows in a batch that is built from Python lists, which bounds their memory.
_BATCH_ROW_COUNT = 20_000
# The layout is detected from this many leading characters, to bound the cost.
_HEAD_SIZE = 1 << 20
# A few rows of a wide table may exceed `_HEAD_SIZE`, so the head is extended to this many lines.
_MIN_HEAD_LINE_COUNT = 5
# The header and the number format are detected from at most this many lines of the head.
_MAX_HEAD_LINE_COUNT = 1000
# Each candidate delimiter is scored on this many lines.
_DELIMITER_SAMPLE_LINE_COUNT = 100
# The encoding sample may end within a character, so this many more bytes are read.
_ENCODING_LOOKAHEAD_SIZE = 1000


@contextlib.contextmanager
def _open_bytes(path: Path) -> Iterator[Any]:
    """Yield an Arrow input stream of `path`, decompressed according to its extension."""
    with contextlib.ExitStack() as stack:
        source: Any = path
        if path.suffix.lower() == ".xz":
            source = stack.enter_context(lzma.open(path))
        elif path.suffix.lower() == ".zip":
            archive = stack.enter_context(zipfile.ZipFile(path))
            # macOS adds metadata files to an archive.
            member_names = [
                name for name in archive.namelist() if not re.search(r"/$|(^|/)\.|^__MACOSX", name)
            ]
            if len(member_names) != 1:
                raise DataError(
                    f"{path} holds {len(member_names)} files, and must hold one. Extract the "
                    "data file from the archive."
                )
            source = stack.enter_context(archive.open(member_names[0]))
        yield stack.enter_context(pa.input_stream(source))


def _detect_file_encoding(path: Path) -> str:
    """Return the encoding of the text around the first non-ASCII byte of `path`."""
    with _open_bytes(path) as stream:
        blocks = iter(lambda: stream.read(ENCODING_SAMPLE_SIZE), b"")
        block = next((block for block in blocks if not block.isascii()), b"")
        lookahead = stream.read(_ENCODING_LOOKAHEAD_SIZE)
    if not block:
        return "utf-8"
    cells = split_cells(block + lookahead)
    # Unless the file has ended, the last cell may also end within a character.
    return detect_encoding(cells[:-1] if len(lookahead) == _ENCODING_LOOKAHEAD_SIZE else cells)


def build_text_batches(rows: Iterable[Sequence[str]], column_count: int) -> Iterator[Any]:
    """Yield `rows` as Arrow tables of text, with short rows padded to `column_count` cells."""
    rows = iter(rows)
    while batch_rows := list(itertools.islice(rows, _BATCH_ROW_COUNT)):
        # The extra row sets the width, and is then removed from each column.
        columns = itertools.zip_longest(*batch_rows, [""] * column_count, fillvalue="")
        yield pa.table(
            {
                str(index): pa.array(cells[:-1], pa.string())
                for index, cells in zip(range(column_count), columns, strict=False)
            }
        )


def _has_control_bytes(column: Any) -> bool:
    """Return whether an Arrow text `column` has a byte up to 13: a cheap test for line breaks."""
    buffers = (chunk.buffers()[2] for chunk in column.chunks)
    return any(
        np.frombuffer(buffer, np.uint8).min(initial=255) <= 13 for buffer in buffers if buffer
    )


def _make_csv_reader(lines: Iterable[str], delimiter: str) -> Any:
    lines = map(str.strip, lines) if delimiter == " " else lines
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _detect_delimiter(head: str, lines: Sequence[str]) -> str:
    """Return the delimiter that gives the most of the `lines` of `head` an equal cell count."""
    sample_lines = lines[:_DELIMITER_SAMPLE_LINE_COUNT]

    def count_consistent_rows(delimiter: str) -> int:
        if delimiter not in head:
            return 0
        widths: list[int] = []
        # With the wrong delimiter, a wide row is one value that exceeds the field size limit.
        with contextlib.suppress(csv.Error):
            widths.extend(map(len, _make_csv_reader(sample_lines, delimiter)))
        return max(collections.Counter(width for width in widths if width > 1).values(), default=0)

    def score_delimiter(delimiter: str) -> tuple[int, bool]:
        return count_consistent_rows(delimiter), delimiter in head or delimiter == ","

    best_delimiter = max("\t;|,", key=score_delimiter)
    # Spaces also occur within values, so they must explain twice as many lines.
    threshold = 2 * sum(best_delimiter in line for line in sample_lines)
    if threshold < len(sample_lines) and count_consistent_rows(" ") > threshold:
        return " "
    return best_delimiter


class DelimitedReader:
    """Reads a text file whose delimiter, header and number format are detected from its head."""

    def __init__(self, path: Path, encoding: str | None) -> None:
        self._path = path
        self._encoding = codecs.lookup(encoding or _detect_file_encoding(path)).name
        head = self._read_head()
        lines = io.StringIO(head, newline="").readlines()[:_MAX_HEAD_LINE_COUNT]
        self._delimiter = _detect_delimiter(head, lines)
        if self._delimiter == " ":
            lines = [line.replace("\t", " ") for line in lines]
        if lines and (declaration := re.fullmatch(r'"?sep=(.)"?\s*', lines[0])):
            self._delimiter = declaration[1]
        reader = _make_csv_reader(lines, self._delimiter)
        rows, end_line_numbers = [], []
        for row in reader:
            if any(map(str.strip, row)):
                rows.append(row)
                end_line_numbers.append(reader.line_num)
        if not rows:
            raise DataError(f"{path} is empty.")
        # When spaces delimit the cells, a title has more cells than the header.
        header_index = find_header_index(
            [[] if self._delimiter == " " and len(row) > len(rows[-1]) else row for row in rows]
        )
        self.title_rows = rows[:header_index]
        self.column_names = list(rows[header_index])
        self.number_format = detect_number_format(rows[header_index + 1 :], self._delimiter)
        self._skipped_line_count = end_line_numbers[header_index]

    @contextlib.contextmanager
    def _open_text(self) -> Iterator[io.TextIOWrapper]:
        encoding = "utf-8-sig" if self._encoding == "utf-8" else self._encoding
        with _open_bytes(self._path) as stream:
            yield io.TextIOWrapper(stream, encoding, newline="")

    def _read_head(self) -> str:
        """Return the leading lines of the file, or raise `DataError` if it is binary."""
        with self._open_text() as file:
            head = file.read(_HEAD_SIZE)
            extra_line_count = max(_MIN_HEAD_LINE_COUNT - head.count("\n"), 1)
            head += "".join(file.readline(_BLOCK_SIZE) for _ in range(extra_line_count))
        if "\0" in head:
            raise DataError(
                f"{self._path} is not a text file. Give it the extension of its format, or save it "
                "as CSV."
            )
        return head

    def read_batches(self, *, is_single_chunk: bool) -> Iterator[Any]:
        """Yield the data rows as Arrow tables of text, streamed unless `is_single_chunk`."""
        column_keys = list(map(str, range(len(self.column_names))))
        options = (
            arrow_csv.ReadOptions(
                skip_rows=self._skipped_line_count,
                column_names=column_keys,
                encoding=self._encoding.removesuffix("-sig"),
                block_size=_BLOCK_SIZE,
            ),
            arrow_csv.ParseOptions(delimiter=self._delimiter, newlines_in_values=True),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(column_keys, pa.string()),
                null_values=MISSING_VALUE_STRINGS,
                strings_can_be_null=True,
            ),
        )
        yielded_row_count = 0
        # Arrow requires rows of equal length, but editors trim empty cells and align with spaces.
        # Python's slower parser continues from where Arrow fails.
        with contextlib.suppress(pa.ArrowInvalid), _open_bytes(self._path) as stream:
            if self._delimiter != " ":
                if is_single_chunk:
                    batches = [arrow_csv.read_csv(stream, *options)]
                else:
                    batches = arrow_csv.open_csv(stream, *options)
                for batch in batches:
                    yielded_row_count += len(batch)
                    yield self._validate_quotes(pa.table(batch))
                return
        rows = itertools.islice(self._read_ragged_rows(), yielded_row_count, None)
        yield from map(self._validate_quotes, build_text_batches(rows, len(column_keys)))

    def _validate_quotes(self, batch: Any) -> Any:
        """Return `batch`, or raise `DataError` if an unclosed quote has merged rows into a cell.

        Such a cell has a line break, the delimiters of a full row, and a numeric field.
        """
        boundary_pattern = f"[{re.escape(self._delimiter)}\\r\\n]"
        number_pattern = rf"{boundary_pattern}-?\d[-\d.,/:]*({boundary_pattern}|$)"
        for column in filter(_has_control_bytes, batch.columns):
            for cell in pc.filter(column, pc.match_substring_regex(column, "[\r\n]")).to_pylist():
                has_row = cell.count(self._delimiter) >= len(self.column_names) - 1
                if has_row and re.search(number_pattern, cell):
                    raise DataError(
                        f'{self._path} has a " that is never closed on its line, before '
                        f"{cell[:40]!r}, so rows are read as one value. Remove it, or write it as "
                        '"" within a quoted value.'
                    )
        return batch

    def _read_ragged_rows(self) -> Iterator[list[str]]:
        """Yield the data rows with Python's parser, which accepts rows shorter than the header."""
        column_count = len(self.column_names)
        with self._open_text() as file:
            lines = itertools.islice(file, self._skipped_line_count, None)
            reader = _make_csv_reader(lines, self._delimiter)
            for row in filter(None, reader):
                if any(map(str.strip, row[column_count:])):
                    raise DataError(
                        f"Line {reader.line_num + self._skipped_line_count} of {self._path} has "
                        f"{len(row)} values, and its header names {column_count} columns. Name "
                        "each column, and put quotes around any value that contains "
                        f"{self._delimiter!r}."
                    )
                yield row
