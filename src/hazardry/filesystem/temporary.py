"""Temporary directories, which a later run removes if their process was killed."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

lazy from filelock import FileLock

_PREFIX = ".hazardry-"
_SUFFIX = ".part"
_LOCK_NAME = "lock"


@contextlib.contextmanager
def create_temporary_directory(parent: Path) -> Iterator[Path]:
    """Yield a new directory in `parent` that only this user can read, and remove it afterwards."""
    _remove_stale_directories(parent)
    directory = Path(tempfile.mkdtemp(_SUFFIX, _PREFIX, parent))
    try:
        # The system releases the lock however this process ends.
        with FileLock(directory / _LOCK_NAME, thread_local=False):
            (contents := directory / "contents").mkdir()
            yield contents
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def _remove_stale_directories(parent: Path) -> None:
    """Remove the temporary directories in `parent` whose lock no process holds."""
    # A directory has contents only once its process holds the lock.
    for contents in parent.glob(f"{_PREFIX}*{_SUFFIX}/contents"):
        with contextlib.suppress(OSError):
            if not contents.parent.is_symlink():
                with FileLock(contents.with_name(_LOCK_NAME), timeout=0):
                    pass
                shutil.rmtree(contents.parent)
