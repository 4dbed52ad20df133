"""Writes a table to a stream, chunk by chunk, as text, CSV or JSON."""

from collections.abc import Iterable
from typing import TextIO

import pandas as pd
lazy import pyarrow as pa
lazy from pyarrow import csv

from hazardry.export.summary import align_columns, format_table, to_json

# The leading characters that make a spreadsheet evaluate a cell as a formula.
_FORMULA_PREFIX = r"\s*[-=+@]|[\t\r]"
# Captures that prefix, unless the whole cell is a signed number.
_FORMULA_PATTERN = rf"^(?![-+]?[\d.]+(?:[eE][-+]?\d+)?$)({_FORMULA_PREFIX})"


def write_table(chunks: Iterable[pd.DataFrame], output_format: str, stream: TextIO) -> None:
    """Write `chunks` as one table, in the `output_format` "text", "csv" or "json".

    CSV and JSON keep the full precision of numbers, and text rounds them.
    """
    if output_format == "json":
        _write_json(chunks, stream)
        return
    write_chunk = _write_text if output_format == "text" else _write_csv
    for index, chunk in enumerate(chunks):
        write_chunk(chunk, stream, include_header=index == 0)


def _write_json(chunks: Iterable[pd.DataFrame], stream: TextIO) -> None:
    """Write the rows of all `chunks` as one JSON array of objects."""
    stream.write("[")
    for index, chunk in enumerate(filter(len, chunks)):
        separator = "," if index else ""
        stream.write(separator + to_json(chunk.to_dict("records"), indent=None)[1:-1])
    stream.write("]\n")


def _write_text(chunk: pd.DataFrame, stream: TextIO, *, include_header: bool) -> None:
    lines = align_columns(*format_table(chunk))
    stream.write("".join(f"{line}\n" for line in (lines if include_header else lines[1:])))


def _write_csv(chunk: pd.DataFrame, stream: TextIO, *, include_header: bool) -> None:
    columns = [
        pa.array(
            column
            if pd.api.types.is_numeric_dtype(column)
            else _escape_formulas(column.astype("string")),
            from_pandas=True,
        )
        for _, column in chunk.items()
    ]
    table = pa.table(columns, list(_escape_formulas(pd.Series(list(map(str, chunk))))))
    buffer = pa.BufferOutputStream()
    csv.write_csv(table, buffer, csv.WriteOptions(include_header=include_header))
    stream.write(buffer.getvalue().to_pybytes().decode())


def _escape_formulas(values: pd.Series[str]) -> pd.Series[str]:
    """Prefix an apostrophe to each of `values` that a spreadsheet would evaluate as a formula."""
    codes, unique_values = pd.factorize(values)
    # A missing value has the code -1, which selects the trailing "".
    texts = pd.Series([*map(str, unique_values), ""], dtype=object)
    if not texts.str.contains(f"^(?:{_FORMULA_PREFIX})").any():
        return values
    escaped_texts = texts.str.replace(_FORMULA_PATTERN, r"'\1", regex=True)
    return pd.Series(escaped_texts.to_numpy()[codes], values.index)
