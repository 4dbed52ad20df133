"""A wrapper for the user's data that converts only the columns which a model selects."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
lazy import narwhals

from hazardry.arrays import IndexArray
from hazardry.data.columns.names import ColumnNames
from hazardry.data.readers.metadata import FileMetadata
from hazardry.data.readers.read import read_chunks
from hazardry.errors import DataError, make_unknown_name_error
from hazardry.filesystem.paths import register_input


class Table:
    """A data frame, mapping of columns or file, with an optional selection of its rows."""

    def __init__(self, data: object, metadata: FileMetadata | None = None) -> None:
        # The columns that were already selected, and the indices of the selected rows.
        self._selection: tuple[pd.DataFrame, IndexArray | slice] | None = None
        # The columns that are pickled, or None for all of them.
        self._pickled_names: list[str] | None = None
        self._frame: Any
        # It is None unless the data came from a file.
        self.metadata: FileMetadata | None
        self.names: ColumnNames
        if isinstance(data, Table):
            self._selection = data._selection
            self._pickled_names = data._pickled_names
            self._frame = data._frame
            self.metadata = data.metadata
            self.names = data.names
            return
        if isinstance(data, str | os.PathLike):
            ((data, metadata),) = read_chunks(data, is_single_chunk=True)
        elif isinstance(data, pd.Series):
            data = data.to_frame().T.infer_objects()
        elif isinstance(data, Mapping | list):
            data = _from_python(data)
        self._frame = (
            data.copy(deep=False) if isinstance(data, pd.DataFrame) else _from_native(data)
        )
        self.metadata = metadata
        label_codes = metadata.label_codes if metadata else {}
        self.names = ColumnNames(
            map(str, self._frame.columns), ignore_case=metadata is not None, label_codes=label_codes
        )

    @classmethod
    def iter_file_chunks(
        cls, path: str | os.PathLike[str], text_names: Collection[str]
    ) -> Iterator[Self]:
        """Yield the file at `path` in consecutive chunks. Columns in `text_names` stay as text."""
        for frame, metadata in read_chunks(path, is_single_chunk=False, text_columns=text_names):
            yield cls(frame, metadata)

    def take(self, rows: IndexArray) -> Table:
        """Return the rows at these indices."""
        table = self._select_rows(self.select([]).iloc[rows], rows)
        table._pickled_names = self._pickled_names
        return table

    def with_selection(self, selected: pd.DataFrame, rows: IndexArray | slice) -> Table:
        """Return a table of the `rows`, which pickles only their `selected` columns."""
        return self._select_rows(selected, rows).limit_pickle(map(str, selected))

    def limit_pickle(self, names: Iterable[str] | None) -> Table:
        """Return a copy that pickles only the columns in `names`, or all of them for None."""
        table = Table(self)
        table._pickled_names = None if names is None else list(dict.fromkeys(names))
        return table

    def _select_rows(self, selected: pd.DataFrame, rows: IndexArray | slice) -> Table:
        """Return a copy restricted to `rows`, which index the current selection."""
        if self._selection is not None and not isinstance(self._selection[1], slice):
            rows = self._selection[1][rows]
        table = Table(self)
        table._selection = selected, rows
        return table

    def __reduce__(self) -> tuple[Any, ...]:
        if self._pickled_names is None:
            return _restore_table, (self._frame, self.metadata, self._selection)
        frame = self.select(self._pickled_names)
        names = list(map(self.names.resolve_name, self._pickled_names))
        frame = frame.set_axis(names, axis=1).loc[:, ~pd.Index(names).duplicated()]
        return _restore_table, (frame, self.metadata and self.metadata.select(names), None)

    def select(self, names: Iterable[str]) -> pd.DataFrame:
        """Return the columns in `names` with their original types and the user's row labels."""
        names = list(dict.fromkeys(names))
        for name in names:
            if name not in self.names:
                raise make_unknown_name_error("column", name, self.names)
            if self.metadata and (
                message := self.metadata.column_errors.get(self.names.resolve_name(name))
            ):
                raise DataError(message)
            if self.names.count(self.names.resolve_name(name)) > 1:
                raise DataError(f"Several columns are named {name!r}. Rename all but one.")
        if self._selection is None:
            return self._get_columns(names)
        selected, rows = self._selection
        if set(names) <= set(selected):
            return selected[names]
        return self._get_columns(names).iloc[rows]

    def to_frame(self) -> pd.DataFrame:
        """Return every column, of every row that was read. Names may repeat."""
        if isinstance(self._frame, pd.DataFrame):
            return self._frame.set_axis(list(self.names), axis=1)
        return self._get_columns(self.names)

    def _get_columns(self, names: list[str]) -> pd.DataFrame:
        if isinstance(self._frame, pd.DataFrame):
            indices = [self.names.index(self.names.resolve_name(name)) for name in names]
            frame: pd.DataFrame = self._frame.take(indices, axis=1)
            return frame if list(frame) == names else frame.set_axis(names, axis=1)
        columns = {name: _convert_native_column(self._frame[name]) for name in names}
        return pd.DataFrame(columns, index=pd.RangeIndex(len(self._frame)), copy=False)


def _restore_table(frame: object, metadata: FileMetadata | None, selection: Any) -> Table:
    table = Table(frame, metadata)
    table._selection = selection
    if metadata:
        register_input(Path(metadata.path))
    return table


def _from_python(data: Mapping[Any, Any] | list[Any]) -> pd.DataFrame:
    is_single_row = isinstance(data, Mapping) and all(
        np.ndim(value) == 0 for value in data.values()
    )
    try:
        return pd.DataFrame([data] if is_single_row else data)
    except ValueError as error:
        raise DataError(f"Cannot make a table of the data: {error}.") from error


def _from_native(data: object) -> Any:
    """Return a data frame of another library as an eager Narwhals frame."""
    frame: Any = narwhals.from_native(data, pass_through=True)
    if isinstance(frame, narwhals.LazyFrame):
        return frame.collect()
    if not isinstance(frame, narwhals.DataFrame):
        raise DataError(
            "The data must be a data frame, a mapping of columns or a file's path, "
            f"not {type(data).__name__}."
        )
    return frame


def _convert_native_column(column: Any) -> Any:
    """Return a Narwhals series in a form that pandas accepts, keeping the order of its levels."""
    if column.dtype.is_numeric():
        return column.to_numpy()
    if isinstance(column.dtype, narwhals.Enum):
        return pd.Categorical(column.to_list(), categories=pd.Index(column.dtype.categories))
    if isinstance(column.dtype, narwhals.Categorical) and narwhals.is_ordered_categorical(column):
        return column.to_arrow().to_pandas().array
    return pd.Series(column.to_list(), dtype=object)
