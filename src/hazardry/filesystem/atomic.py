"""Atomic writes, which every output file uses."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from hazardry.errors import DataError
from hazardry.filesystem.paths import check_output
from hazardry.filesystem.temporary import create_temporary_directory


@contextlib.contextmanager
def write_atomically(path: str | os.PathLike[str], *, is_result: bool = False) -> Iterator[Path]:
    """Yield a temporary file, which replaces `path` if the block succeeds.

    `path` must not be an input. It and `is_result` are passed to `check_output`.
    """
    target = Path(path).resolve()
    try:
        check_output(path, is_result=is_result)
        with create_temporary_directory(target.parent) as directory:
            temporary_path = directory / f"draft{target.suffix}"
            temporary_path.touch()
            yield temporary_path
            # An input may have been read while the output was written.
            check_output(path, is_result=is_result)
            if target.exists():
                shutil.copymode(target, temporary_path)
            temporary_path.replace(target)
    except OSError as error:
        raise DataError(f"Cannot write {path}: {error.strerror or error}.") from error
