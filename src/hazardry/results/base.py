"""The base class of the results that can be saved."""

import os
from typing import Any

from hazardry.export.summary import SummaryMixin
from hazardry.runtime.context import with_entry_points
lazy from hazardry.serialization import document


@with_entry_points
class SerializableResult(SummaryMixin):
    """A subclass implements `_serialize`, and the class method `_deserialize` that inverts it."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write this result as JSON, with no data rows, for `hz.load`."""
        fields = self._serialize_with_kind()
        document.write_document(path, fields.pop("kind"), fields)

    def _serialize_with_kind(self) -> dict[str, Any]:
        """Return the document with the "kind" key that tells `hz.load` its class."""
        return {"kind": type(self).__name__.lower(), **self._serialize()}

    def _serialize(self) -> dict[str, Any]:
        raise NotImplementedError
