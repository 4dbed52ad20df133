"""`hz.load`."""

import os
from typing import Any

from hazardry.errors import DataError
from hazardry.filesystem.paths import register_input
from hazardry.results.loading import restore_result
from hazardry.runtime.context import entry_point
from hazardry.serialization.document import FORMAT_VERSION, read_document
from hazardry.serialization.journal import is_journal, read_journal
lazy from hazardry.results.factories import build_study
lazy from hazardry.serialization.migration import migrate_document

# The errors that restoring a document with missing or invalid values can raise.
_MALFORMED_DOCUMENT_ERRORS = (
    LookupError,
    TypeError,
    ValueError,
    AttributeError,
    ArithmeticError,
    SyntaxError,
    RecursionError,
)


@entry_point
def load(path: str | os.PathLike[str], *, baseline: object = None) -> Any:
    """Read a file that `save` or a study wrote. Nothing in the file is executed as code.

    The result has no data rows, so its predictions need `data`.

    Args:
        baseline: The class of a user-defined baseline, if the model has one.

    Raises:
        DataError: The file is missing or damaged, or was not written by hazardry.
    """
    register_input(path, is_result=True)
    try:
        result = _read_result(path, baseline)
        # Formatting the summary detects invalid contents now, instead of during a later call.
        repr(result)
    except DataError:
        raise
    except _MALFORMED_DOCUMENT_ERRORS as error:
        raise DataError(
            f"{path} is damaged or was edited ({type(error).__name__}: {error}). Save it again."
        ) from error
    return result


def _read_result(path: str | os.PathLike[str], baseline: object) -> Any:
    if is_journal(path):
        header, records, _ = read_journal(path)
        return build_study(header, records)
    document = read_document(path)
    if document["version"] != FORMAT_VERSION:
        document = migrate_document(document)
    return restore_result(document, baseline)
