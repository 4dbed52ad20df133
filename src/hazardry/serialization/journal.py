"""A study's results as JSON Lines: a header with its design, then one record per replicate."""

import contextlib
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, BinaryIO, Self

from filelock import FileLock, Timeout

from hazardry.errors import DataError, format_list
from hazardry.filesystem.atomic import write_atomically
from hazardry.filesystem.paths import check_output
from hazardry.serialization.document import Document, add_header, check_version, to_json_value

# The limit on the first line's length, which bounds the memory used to test an arbitrary file.
_MAX_HEADER_BYTES = 50_000_000

# The records by scenario, sample size and replicate index.
type StudyRecords = dict[tuple[str, int, int], Document]


def _encode_line(document: Document) -> bytes:
    try:
        return json.dumps(document, allow_nan=False).encode() + b"\n"
    except ValueError:
        # Only a document with a non-finite number needs the conversion.
        return _encode_line(to_json_value(document))


def _get_record_key(record: Document) -> tuple[str, int, int]:
    return record["scenario"], record["n"], record["replicate"]


def _read_header(file: BinaryIO) -> Document | None:
    """Return the next line of `file` if it is a study's header, and None otherwise."""
    with contextlib.suppress(ValueError, RecursionError):
        header = json.loads(file.readline(_MAX_HEADER_BYTES))
        if (
            isinstance(header, dict)
            and header.get("format") == "hazardry"
            and header.get("kind") == "study"
        ):
            return header
    return None


def is_journal(path: str | os.PathLike[str]) -> bool:
    """Return whether the file at `path` is readable and starts with a study's header."""
    with contextlib.suppress(OSError), Path(path).open("rb") as file:
        return _read_header(file) is not None
    return False


def read_journal(path: str | os.PathLike[str]) -> tuple[Document, StudyRecords, int]:
    """Return the header, the records, and the total size in bytes of the complete lines."""
    with Path(path).open("rb") as file:
        if (header := _read_header(file)) is None:
            raise DataError(f"{path} does not hold a study's results. Name another file for them.")
        check_version(header, path)
        records = {}
        byte_count = file.tell()
        # An unterminated last line was being written when the study was interrupted.
        complete_lines = (line for line in file if line.endswith(b"\n"))
        for line_number, line in enumerate(complete_lines, 2):
            try:
                record = json.loads(line)
                records[_get_record_key(record)] = record
            except (ValueError, LookupError, TypeError, RecursionError) as error:
                raise DataError(
                    f"Line {line_number} of {path} is damaged. Delete that line, and the study "
                    "will run its replicate again."
                ) from error
            byte_count += len(line)
    return header, records, byte_count


def write_journal(
    path: str | os.PathLike[str], header: Document, records: Iterable[Document]
) -> None:
    """Write `header` and all `records` to `path` atomically."""
    with (
        write_atomically(path, is_result=True) as temporary_path,
        temporary_path.open("wb") as file,
    ):
        file.writelines(map(_encode_line, (header, *records)))


def _find_differences(old: Any, new: Any, key_path: str) -> list[str]:
    """Return the dotted paths at which `old` and `new` differ. `key_path` has a leading dot."""
    if not (isinstance(old, Mapping) and isinstance(new, Mapping)):
        return [] if old == new else [key_path[1:]]
    differences = [
        difference
        for key in {**old, **new}
        for difference in _find_differences(old.get(key), new.get(key), f"{key_path}.{key}")
    ]
    # Covariates are drawn in order, so reordering them changes the simulated data.
    if not differences and key_path.endswith(".covariates") and list(old) != list(new):
        return [key_path[1:]]
    return differences


def _remove_lock_file(path: Path) -> None:
    # This fails on Windows while the lock is held, and there filelock removes the file itself.
    with contextlib.suppress(OSError):
        path.unlink()


class Journal:
    """An append-only log of a study's records, which is kept only in memory if `path` is None.

    Entering it locks the file and loads any existing records, so that the study resumes.
    """

    def __init__(self, path: str | os.PathLike[str] | None, header: Document) -> None:
        self._path = path
        self._exit_stack = contextlib.ExitStack()
        self.header: Document = json.loads(_encode_line(add_header("study", header)))
        self.records: StudyRecords = {}
        self._file: BinaryIO | None = None

    def __enter__(self) -> Self:
        if self._path is None:
            return self
        path = Path(self._path)
        with contextlib.ExitStack() as stack:
            try:
                check_output(path, is_result=True)
                stack.enter_context(FileLock(f"{path}.lock", timeout=0))
                stack.callback(_remove_lock_file, Path(f"{path}.lock"))
                if not path.exists() or not path.stat().st_size:
                    write_journal(path, self.header, ())
                header, self.records, byte_count = read_journal(path)
                differences = _find_differences(header.get("design"), self.header["design"], "")
                if differences:
                    raise DataError(
                        f"{path} holds the results of a design that differs in "
                        f"{format_list(differences)}. Revert the design to resume, or name another "
                        "file for the results."
                    )
                self._file = stack.enter_context(path.open("ab", buffering=0))
                self._file.truncate(byte_count)
            except Timeout:
                raise DataError(
                    f"Another study is writing to {path}. Wait for it to finish."
                ) from None
            except OSError as error:
                raise DataError(f"Cannot write {path}: {error.strerror or error}.") from error
            self._exit_stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()

    def add_record(self, record: Document) -> None:
        """Append `record`. The write is unbuffered, so it survives a crash of this process."""
        self.records[_get_record_key(record)] = record
        if self._file:
            try:
                # On a full disk a write is partial, and only the next one raises an error.
                remaining_bytes = _encode_line(record)
                while remaining_bytes:
                    remaining_bytes = remaining_bytes[self._file.write(remaining_bytes) :]
            except OSError as error:
                raise DataError(
                    f"Cannot write {self._path}: {error.strerror or error}. The study resumes from "
                    "that file when it is run again."
                ) from error
