"""One interface to the partitions of a Parquet dataset or of a Dask data frame."""

import contextlib
import functools
import itertools
import os
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd
lazy import pyarrow as pa
lazy from dask.base import compute, persist
lazy from dask.delayed import delayed

from hazardry.arrays import NumericArray
from hazardry.data.readers.parquet import (
    convert_to_frame,
    is_parquet,
    open_parquet_dataset,
    read_parquet_batches,
)
from hazardry.data.readers.read import translate_read_errors
from hazardry.filesystem.paths import register_input
from hazardry.filesystem.temporary import create_temporary_directory
from hazardry.runtime.context import entry_point

# Applies a function to each item of a sequence, as `map` does.
type Mapper = Callable[[Callable[[Any], Any], Sequence[Any]], Sequence[Any]]

# Parquet data with more cells than this is streamed instead of loaded into memory.
MAX_IN_MEMORY_CELLS = 40_000_000
# The target number of cells in a partition, which bounds the memory that each thread uses.
_PARTITION_CELL_COUNT = 3_000_000
# Partitions are sized for at least this many columns, which limits the row count of a narrow one.
_MIN_COLUMN_COUNT = 12
# A batch has at least this many rows, so that a wide table does not give many tiny partitions.
_MIN_BATCH_SIZE = 1000
# The limit on the number of temporary files among which grouped rows are distributed.
_MAX_BUCKET_COUNT = 400


class Partitions(Protocol):
    """An ordered collection of partitions: data frames, or values that were derived from them."""

    def compute_results[Result](self, function: Callable[[Any], Result]) -> Iterator[Result]:
        """Yield `function` of each partition, in the same order on every call."""

    def map_partitions(self, function: Callable[[Any], Any]) -> Partitions:
        """Return the partitions transformed by `function`.

        A Dask cluster persists them. Otherwise they are recomputed on every pass.
        """


class PartitionedSource(Protocol):
    """Partitioned data that has not yet been read."""

    names: list[str]

    def read_partitions(
        self, column_names: list[str], group_column: str | None, mapper: Mapper, thread_count: int
    ) -> Partitions:
        """Return the columns in `column_names` as partitions that are data frames.

        All the rows with the same value of `group_column` are in the same partition. Unless Dask
        schedules the partitions, `mapper` processes `thread_count` of them at a time.
        """

    def collect_data(self) -> object:
        """Return all the data in a form that `Table` accepts."""


def open_partitioned_source(data: object) -> PartitionedSource | None:
    """Return `data` as a partitioned source, or None if it should be loaded into memory."""
    dask_dataframe = sys.modules.get("dask.dataframe")
    if dask_dataframe and isinstance(data, dask_dataframe.DataFrame):
        return _DaskSource(data)
    if isinstance(data, str | os.PathLike) and is_parquet(Path(data)):
        source = _ParquetSource(Path(data))
        return source if source.row_count * len(source.names) > MAX_IN_MEMORY_CELLS else None
    return None


def _hash_group_labels(labels: pd.Series[Any]) -> NumericArray:
    """Return a hash of each label that is equal for labels which a fit treats as one group."""
    is_numeric = pd.api.types.is_numeric_dtype(labels)
    normalized_labels = labels.astype(float) if is_numeric else labels.astype(str).str.strip()
    return pd.util.hash_pandas_object(normalized_labels, index=False).to_numpy()


class _StreamedPartitions(Partitions):
    """Partitions that are read from disk and transformed again on every pass."""

    def __init__(
        self, read_frames: Callable[[], Iterator[Any]], mapper: Mapper, thread_count: int
    ) -> None:
        self._read_frames, self._mapper, self._thread_count = read_frames, mapper, thread_count
        self._transform: Callable[[Any], Any] = lambda frame: frame

    def compute_results[Result](self, function: Callable[[Any], Result]) -> Iterator[Result]:
        frames = self._read_frames()
        while batch := list(itertools.islice(frames, self._thread_count)):
            yield from self._mapper(lambda frame: function(self._transform(frame)), batch)

    def map_partitions(self, function: Callable[[Any], Any]) -> _StreamedPartitions:
        partitions = _StreamedPartitions(self._read_frames, self._mapper, self._thread_count)
        partitions._transform = lambda frame: function(self._transform(frame))
        return partitions


class _ParquetSource(PartitionedSource):
    def __init__(self, path: Path) -> None:
        self._path = path.resolve()
        register_input(path)
        with translate_read_errors(path):
            dataset, fragments = open_parquet_dataset(path)
            self.row_count: int = sum(fragment.metadata.num_rows for fragment in fragments)
        self.names = [name for name in dataset.schema.names if not name.startswith("__index_level")]

    def collect_data(self) -> object:
        return self._path

    def _read_frames(self, column_names: list[str]) -> Iterator[pd.DataFrame]:
        """Yield frames whose rows are numbered from 1, each merged from any small batches."""
        column_count = max(len(column_names), _MIN_COLUMN_COUNT)
        batch_size = max(_PARTITION_CELL_COUNT // column_count, _MIN_BATCH_SIZE)
        start = 1
        pending_batches = []
        with translate_read_errors(self._path):
            batches = read_parquet_batches(self._path, column_names, batch_size)
            for batch in itertools.chain(batches, [None]):
                if batch is not None:
                    pending_batches.append(batch)
                should_flush = batch is None or sum(map(len, pending_batches)) > batch_size / 2
                if pending_batches and should_flush:
                    frame = convert_to_frame(pa.concat_tables(pending_batches))
                    pending_batches = []
                    stop = start + len(frame)
                    yield frame.set_axis(pd.RangeIndex(start, stop))
                    start = stop

    def read_partitions(
        self, column_names: list[str], group_column: str | None, mapper: Mapper, thread_count: int
    ) -> Partitions:
        if group_column is None:
            read_frames = functools.partial(self._read_frames, column_names)
            return _StreamedPartitions(read_frames, mapper, thread_count)
        cell_count = self.row_count * max(len(column_names), _MIN_COLUMN_COUNT)
        bucket_count = min(-(-cell_count // _PARTITION_CELL_COUNT), _MAX_BUCKET_COUNT)
        # The directory is removed when the partitions are garbage-collected.
        cleanup = contextlib.ExitStack()
        directory = cleanup.enter_context(create_temporary_directory(Path(tempfile.gettempdir())))
        for frame in self._read_frames(column_names):
            buckets = _hash_group_labels(frame[group_column]) % bucket_count
            for bucket, rows in frame.groupby(buckets):
                with (directory / str(bucket)).open("ab") as file:
                    rows.to_pickle(file)

        def read_buckets() -> Iterator[pd.DataFrame]:
            for path in sorted(directory.iterdir()):
                with path.open("rb") as file:
                    chunks = []
                    while file.peek(1):
                        chunks.append(pd.read_pickle(file))
                yield concatenate_frames(chunks)

        weakref.finalize(read_buckets, cleanup.close)
        return _StreamedPartitions(read_buckets, mapper, thread_count)


def concatenate_frames(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Return the rows of all `frames`, with categorical levels in order of appearance."""
    combined_frame = pd.concat(frames)
    for name in frames[0].select_dtypes("category"):
        levels = pd.unique(
            np.concatenate([frame[name].cat.categories.to_numpy(object) for frame in frames])
        )
        dtype = pd.CategoricalDtype(pd.Index(levels.tolist()))
        combined_frame[name] = combined_frame[name].astype(dtype)
    return combined_frame


class _DaskPartitions(Partitions):
    """Partitions that are Dask `Delayed` objects."""

    def __init__(self, partitions: Sequence[Any]) -> None:
        self._partitions = partitions

    def _build_tasks(self, function: Callable[[Any], Any]) -> list[Any]:
        # The tasks share one serialized copy of `function`.
        shared_function = delayed(_OpaqueFunction(function), traverse=False, pure=False)
        return [
            delayed(_OpaqueFunction.run, pure=False)(shared_function, partition)
            for partition in self._partitions
        ]

    def compute_results[Result](self, function: Callable[[Any], Result]) -> Iterator[Result]:
        yield from compute(*self._build_tasks(function))

    def map_partitions(self, function: Callable[[Any], Any]) -> _DaskPartitions:
        tasks = self._build_tasks(function)
        distributed = sys.modules.get("distributed")
        try:
            # A cluster spills persisted results to disk, and recomputes them if a worker is lost.
            has_client = distributed and distributed.default_client()
            return _DaskPartitions(persist(*tasks) if has_client else tasks)
        except ValueError:
            return _DaskPartitions(tasks)


class _OpaqueFunction:
    """Wraps a function so that Dask does not inspect it."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function

    @entry_point
    def run(self, partition: Any) -> Any:
        return self._function(partition)


class _DaskSource(PartitionedSource):
    def __init__(self, frame: Any) -> None:
        self._frame = frame
        self.names = list(map(str, frame.columns))

    def collect_data(self) -> object:
        return self._frame.compute()

    def read_partitions(
        self, column_names: list[str], group_column: str | None, mapper: Mapper, thread_count: int
    ) -> Partitions:
        frame = self._frame[[self._frame.columns[self.names.index(name)] for name in column_names]]
        if group_column is not None:
            labels = frame[frame.columns[column_names.index(group_column)]]
            hashes = labels.map_partitions(
                lambda chunk: pd.Series(_hash_group_labels(chunk), chunk.index), meta=(None, "u8")
            )
            frame = frame.assign(_hz_key=hashes).shuffle("_hz_key", shuffle_method="tasks")
            frame = frame.drop(columns="_hz_key")
        return _DaskPartitions(frame.to_delayed())
