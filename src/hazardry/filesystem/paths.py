"""User-supplied paths, and the registry of inputs that outputs must not overwrite."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from hazardry.errors import DataError

WORKBOOK_EXTENSIONS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")

# Every file or directory that this process has read, and whether it is a saved result.
_inputs: dict[Path, bool] = {}


@dataclass(frozen=True)
class DataFile:
    """A data file whose text encoding is stated. It is accepted wherever a file's path is.

    fit.predict("median", hz.DataFile("patients.csv", encoding="cp1250"))
    """

    path: str | os.PathLike[str]
    encoding: str

    def __post_init__(self) -> None:
        try:
            "".encode(self.encoding)
        except LookupError, TypeError:
            raise DataError(
                f"There is no text encoding {self.encoding!r}. Give a name such as 'utf-8', "
                "'cp1252' or 'shift_jis'."
            ) from None

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    def __str__(self) -> str:
        return os.fspath(self)


def apply_encoding[Data](data: Data, encoding: str | None) -> Data | DataFile:
    """Return `data` with a stated `encoding` attached, if it is a file's path."""
    if encoding is None or not isinstance(data, str | os.PathLike):
        return data
    return DataFile(data, encoding)


def split_sheet(path: Path) -> tuple[Path, str]:
    """Return the file and the sheet in a name such as trial.xlsx#Patients."""
    for index in (i for i, character in enumerate(path.name) if character == "#"):
        if path.name[:index].lower().endswith(WORKBOOK_EXTENSIONS) and not path.exists():
            return path.with_name(path.name[:index]), path.name[index + 1 :]
    return path, ""


def register_input(path: object, *, is_result: bool = False) -> None:
    """Record that no output may replace `path`. A value that is not a path is ignored."""
    if isinstance(path, str | os.PathLike):
        resolved = split_sheet(Path(path))[0].resolve()
        _inputs[resolved] = _inputs.get(resolved, True) and is_result


@contextlib.contextmanager
def isolate_inputs() -> Iterator[None]:
    """Use an empty input registry in the block, so that commands in one process are independent."""
    previous_inputs = dict(_inputs)
    _inputs.clear()
    try:
        yield
    finally:
        _inputs.clear()
        _inputs.update(previous_inputs)


def check_output(output: str | os.PathLike[str], *, is_result: bool = False) -> None:
    """Raise `DataError` if `output` cannot be written, or would replace an input.

    With `is_result`, it may replace a saved result that was loaded.
    """
    target = Path(output).resolve()
    for path, is_saved_result in list(_inputs.items()):
        is_same = target.exists() and path.exists() and target.samefile(path)
        is_inside = target.is_relative_to(path) and path.is_dir()
        if (is_same or is_inside) and not (is_result and is_saved_result):
            raise DataError(
                f"{output} is an input or is inside an input directory, so data would be lost. "
                "Choose another output path."
            )
    if not target.parent.is_dir():
        raise DataError(
            f"Cannot write {output}: there is no directory {Path(output).parent}. Create it first."
        )
    if target.exists() and not target.is_file():
        raise DataError(f"Cannot write {output}: it is not a file. Give a file's name.")
