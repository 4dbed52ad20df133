"""Reads and writes a saved file: its header, and arrays and tables as strict JSON."""

import json
import math
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hazardry.arrays import FloatArray
from hazardry.data.columns.conversion import format_value
from hazardry.errors import DataError
from hazardry.filesystem.atomic import write_atomically
from hazardry.version import __version__

# The version of the file format that is written. Every earlier version can be read.
FORMAT_VERSION = 2
# The size limit of a saved file, which bounds the memory needed to parse one.
_MAX_FILE_BYTES = 500_000_000

type Document = Mapping[str, Any]


def to_json_value(value: Any, *, keep_infinite: bool = True) -> Any:
    """Return `value` in JSON's types, with NaN as None.

    An infinity becomes "inf" or "-inf" with `keep_infinite`, and None otherwise.
    """
    if isinstance(value, np.ndarray | np.generic):
        converted = value.tolist()
        is_finite = value.dtype.kind in "biuf" and np.isfinite(np.asarray(value)).all()
        return converted if is_finite else to_json_value(converted, keep_infinite=keep_infinite)
    if isinstance(value, Mapping):
        return {
            key: to_json_value(item, keep_infinite=keep_infinite) for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [to_json_value(item, keep_infinite=keep_infinite) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value) if keep_infinite and math.isinf(value) else None
    return value


def add_header(kind: str, members: Document) -> Document:
    """Return `members` preceded by the header of a file that holds a result of this `kind`."""
    header = {"format": "hazardry", "version": FORMAT_VERSION, "written_by": __version__}
    return {**header, "kind": kind, **members}


def write_document(path: str | os.PathLike[str], kind: str, members: Document) -> None:
    """Write a header and `members` to `path` atomically, as one JSON document."""
    text = json.dumps(
        to_json_value(add_header(kind, members)), indent=1, allow_nan=False, default=format_value
    )
    # Put each list of numbers on one line. Newlines in strings are escaped, so they cannot match.
    text = re.sub(r"\n +(?=[-\d]|null|true|false)|(?<=[\dle])\n +(?=\])", "", text)
    if len(text) > _MAX_FILE_BYTES:
        raise DataError(
            f"The saved file would exceed the limit of {_MAX_FILE_BYTES / 1e6:.0f} MB. "
            "Use fewer draws."
        )
    with write_atomically(path, is_result=True) as temporary_path:
        temporary_path.write_text(text + "\n", encoding="utf-8")


def read_document(path: str | os.PathLike[str]) -> Document:
    """Return the document at `path`. Raise `DataError` if its size, syntax or header is invalid."""
    try:
        with Path(path).open("rb") as file:
            content = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise DataError(f"Cannot open {path}: {error.strerror or error}.") from error
    if len(content) > _MAX_FILE_BYTES:
        raise DataError(
            f"{path} exceeds {_MAX_FILE_BYTES / 1e6:.0f} MB, the size limit of a saved file."
        )
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise DataError(
            f"{path} is truncated, damaged or not JSON ({error}). Copy the file again, or save the "
            "result again."
        ) from error
    if not isinstance(document, dict) or document.get("format") != "hazardry":
        raise DataError(f"{path} is not a saved result. Write one with `save` or --save.")
    check_version(document, path)
    return document


def check_version(document: Document, path: str | os.PathLike[str]) -> None:
    """Raise `DataError` if this release cannot read the format version of `document`."""
    if document.get("version") not in range(1, FORMAT_VERSION + 1):
        raise DataError(
            f"{path} has format version {document.get('version')!r}, and this hazardry reads up "
            f"to {FORMAT_VERSION}. Upgrade hazardry."
        )


def to_array(values: Any, *shape: int) -> FloatArray:
    """Return `values` as an array. Raise `ValueError` unless it has `shape`; -1 is any length."""
    array = np.array(values, dtype=float)
    # JSON does not preserve the other dimensions of an empty array.
    if not array.size and 0 in shape:
        array = array.reshape([max(size, 0) for size in shape])
    sizes = zip(shape, array.shape, strict=True)
    if any(expected not in (-1, actual) for expected, actual in sizes):
        raise ValueError(f"an array has the shape {array.shape}, but {shape} was expected")
    return array


def serialize_table(table: pd.DataFrame) -> list[Document]:
    """Return the columns of `table` as a list, since JSON tools may reorder an object's keys."""
    return [
        {"name": name, "numbers": column.dtype.kind == "f", "values": column.tolist()}
        for name, column in table.items()
    ]


def deserialize_table(columns: list[Document]) -> pd.DataFrame:
    """Return the table whose `columns` were written by `serialize_table`."""
    return pd.DataFrame(
        {
            column["name"]: to_array(column["values"], -1)
            if column["numbers"]
            else column["values"]
            for column in columns
        }
    )
