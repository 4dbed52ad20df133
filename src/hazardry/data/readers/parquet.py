"""Reads Parquet files, and directories of them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
lazy import pyarrow as pa
lazy from pyarrow import dataset, parquet

# A column is read through a buffer of this many bytes, instead of a row group at a time.
_READ_BUFFER_SIZE = 1 << 20


def is_parquet(path: Path) -> bool:
    """Return whether `path` is a Parquet file, or a directory, which is assumed to hold them."""
    return path.suffix.lower() == ".parquet" or path.is_dir()


def open_parquet_dataset(path: Path) -> tuple[Any, list[Any]]:
    """Return the Arrow dataset at `path`, and its fragments sorted by file path."""
    # If the path cannot be accessed, this raises the operating system's error.
    path.stat()
    arrow_dataset = dataset.dataset(path, format="parquet", partitioning="hive")
    return arrow_dataset, sorted(arrow_dataset.get_fragments(), key=lambda fragment: fragment.path)


def read_parquet_batches(
    path: Path, column_names: list[str] | None, batch_size: int
) -> Iterator[Any]:
    """Yield Arrow tables of at most `batch_size` rows, in order. None selects every column."""
    arrow_dataset, fragments = open_parquet_dataset(path)
    column_names = arrow_dataset.schema.names if column_names is None else column_names
    schema = pa.schema(map(arrow_dataset.schema.field, column_names))
    for fragment in fragments:
        # A directory name such as year=2020 holds a constant column of the files in it.
        partition_values = dataset.get_partition_keys(fragment.partition_expression)
        stored_names = [name for name in column_names if name not in partition_values]
        with parquet.ParquetFile(
            fragment.path, pre_buffer=False, buffer_size=_READ_BUFFER_SIZE
        ) as file:
            for batch in file.iter_batches(batch_size, columns=stored_names):
                arrays = [
                    pa.repeat(partition_values[name], len(batch))
                    if name in partition_values
                    else batch[name]
                    for name in column_names
                ]
                yield pa.table(arrays, column_names).cast(schema)


def convert_to_frame(table: Any) -> pd.DataFrame:
    """Return an Arrow `table` as a data frame, with any named pandas index as a column."""
    frame: pd.DataFrame = table.to_pandas(split_blocks=True)
    index_names = [name for name in frame.index.names if name is not None and name not in frame]
    return frame.reset_index(index_names) if index_names else frame
