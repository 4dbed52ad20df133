"""Reads SAS, Stata and SPSS files."""

import collections
import itertools
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
lazy import pyarrow as pa
lazy import pyarrow.compute as pc
lazy import pyreadstat

from hazardry.data.columns.value_labels import ValueLabel
from hazardry.data.readers.encoding import detect_encoding
from hazardry.data.readers.metadata import FileMetadata
from hazardry.errors import DataError, escape_controls

# The suffix of pyreadstat's read function for each file extension.
FORMATS_BY_EXTENSION = {
    ".sas7bdat": "sas7bdat",
    ".xpt": "xport",
    ".dta": "dta",
    ".sav": "sav",
    ".zsav": "sav",
    ".por": "por",
}
# pyreadstat converts only the display formats that it lists, so these are added to its lists.
# Each pair is the pattern of the date formats and the pattern of the datetime formats.
_STATA_FORMATS = r"%-?t?d.*", r"%-?t[cC].*"
_SAS_FORMATS = (
    r"(DATE|(DDMMYY|MMDDYY|YYMMDD)[BCDNPS]?|[BE]8601DA|IS8601DA|MONYY|WEEKDAT[EX]|WORDDAT[EX]|"
    r"JULIAN|EURDFD[DE]|NLDATE[LMSW]?)\d*\.?",
    r"(DATETIME|DATEAMPM|DTDATE|[BE]8601D[NTXZ]|IS8601D[NTZ]|MDYAMPM|NLDATM[LMSW]?)\d*\.?\d*",
)
_SPSS_FORMATS = r"([AEJS]?DATE|MOYR|QYR|WKYR)\d*", r"(DATETIME|YMDHMS)\d*\.?\d*"
# Transport files do not state their encoding. This one maps each byte to one character.
_BYTE_ENCODING = "iso-8859-1"


def read_statistical_file(
    path: Path, chunk_size: int, encoding: str | None
) -> Iterator[tuple[pd.DataFrame, FileMetadata]]:
    """Yield `chunk_size` rows at a time, or all rows if `chunk_size` is 0.

    A column with value labels becomes a factor whose levels are in the order of their codes,
    unless the codes are only 0 and 1 or some value in the file has no label. In either case, a
    formula may compare the column with codes or with labels.
    """
    path.stat()
    reader = _StatisticalFileReader(path, chunk_size, encoding)
    value_labels = reader.get_value_labels()
    factor_names = {name for name, labels in value_labels.items() if not labels.keys() <= {0, 1}}
    chunks = reader.read_chunks() if chunk_size else list(reader.read_chunks())
    if factor_names:
        for chunk in reader.read_chunks(list(factor_names)) if chunk_size else chunks:
            factor_names = {
                name for name in factor_names if chunk[name].dropna().isin(value_labels[name]).all()
            }
    label_codes = {
        name: {str(label): code for code, label in labels.items() if not isinstance(code, str)}
        for name, labels in value_labels.items()
        if name not in factor_names
    }
    for chunk in chunks:
        for name in factor_names:
            codes = pd.Index(value_labels[name].keys()).get_indexer(pd.Index(chunk[name]))
            levels = pd.Index(list(value_labels[name].values()), dtype=object)
            chunk[name] = pd.Categorical.from_codes(codes, levels)
        yield chunk, FileMetadata(path, label_codes=label_codes)


class _StatisticalFileReader:
    """Reads a file with pyreadstat, with its dates converted and its text decoded."""

    def __init__(self, path: Path, chunk_size: int, encoding: str | None) -> None:
        self._path, self._chunk_size, self._encoding = path, chunk_size, encoding
        self._file_format = FORMATS_BY_EXTENSION[path.suffix.lower()]
        self._options: dict[str, Any] = {}
        if self._file_format == "xport":
            self._options["encoding"] = _BYTE_ENCODING
        elif encoding and self._file_format != "por":
            self._options["encoding"] = encoding
        self._first_chunk, self._metadata = self._call_pyreadstat(row_limit=chunk_size)
        patterns = {"dta": _STATA_FORMATS, "sav": _SPSS_FORMATS, "por": _SPSS_FORMATS}
        formats = self._metadata.original_variable_types
        # The formats of the columns that pyreadstat has left as numbers.
        numeric_formats = {
            formats[name] or ""
            for name, dtype in self._first_chunk.dtypes.items()
            if dtype.kind in "if"
        }
        keywords = "extra_date_formats", "extra_datetime_formats"
        format_patterns = patterns.get(self._file_format, _SAS_FORMATS)
        for keyword, pattern in zip(keywords, format_patterns, strict=True):
            if extra_formats := [name for name in numeric_formats if re.fullmatch(pattern, name)]:
                self._options[keyword] = extra_formats
                # The first chunk must be read again with these options.
                self._first_chunk = None

    def _call_pyreadstat(self, **options: Any) -> Any:
        try:
            return getattr(pyreadstat, f"read_{self._file_format}")(
                self._path, **self._options, **options
            )
        except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, OverflowError) as error:
            raise DataError(
                f"Cannot read {self._path}: {error}. Save it again or as CSV, or state its "
                "`encoding`."
            ) from error

    def get_value_labels(self) -> dict[str, Mapping[Any, ValueLabel]]:
        """Return each labeled column's labels by code, in the order of the codes."""
        value_labels: dict[str, Mapping[Any, ValueLabel]] = {}
        for name, all_labels in self._metadata.variable_value_labels.items():
            # Stata's codes .a to .z denote missing values, so they are dropped.
            is_text = self._metadata.readstat_variable_types[name] == "string"
            texts = {
                code: text for code, text in all_labels.items() if isinstance(code, str) == is_text
            }
            counts = collections.Counter(texts.values())
            value_labels[name] = {
                code: ValueLabel(
                    escape_controls(text if counts[text] == 1 else f"{text} ({code})"), code
                )
                for code, text in texts.items()
            }
        return {name: labels for name, labels in value_labels.items() if labels}

    def read_chunks(self, names: list[str] | None = None) -> Iterator[pd.DataFrame]:
        """Yield chunks of the columns in `names`, or of all columns if it is None."""
        options = {"row_limit": self._chunk_size} | ({"usecols": names} if names else {})
        for start in itertools.count(0, self._chunk_size):
            chunk = None if start else self._first_chunk
            if chunk is None:
                chunk = self._call_pyreadstat(row_offset=start, **options)[0]
            yield self._decode_text(chunk) if self._file_format == "xport" else chunk
            if not self._chunk_size or len(chunk) < self._chunk_size:
                return

    def _decode_text(self, chunk: pd.DataFrame) -> pd.DataFrame:
        """Return `chunk` with its text columns decoded from `_BYTE_ENCODING` to the real one."""
        text_columns = {
            str(name): column for name, column in chunk.items() if column.dtype == "str"
        }
        cells = {
            text: text.encode(_BYTE_ENCODING)
            for column in text_columns.values()
            if not pc.all(pc.string_is_ascii(pa.array(column))).as_py()
            for text in column.dropna().unique()
        }
        if not cells:
            return chunk
        self._encoding = self._encoding or detect_encoding(cells.values())
        decoded_texts = {text: cell.decode(self._encoding) for text, cell in cells.items()}
        return chunk.assign(
            **{name: chunk[name].map(decoded_texts).fillna(chunk[name]) for name in text_columns}
        )
