"""The result of selecting terms."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from hazardry.export.summary import Summary, format_table
from hazardry.results.base import SerializableResult
from hazardry.results.fit import Fit
from hazardry.runtime.context import with_entry_points
from hazardry.serialization.document import Document, deserialize_table, serialize_table


@with_entry_points
@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Selection(SerializableResult):
    """The selected model, and the steps that led to it.

    Attributes:
        best: The last model of the path.
        terms: Its terms in each block, in the form that `hz.fit` takes them.
    """

    best: Fit
    terms: Mapping[str, str]
    notes: tuple[str, ...]
    _path: pd.DataFrame

    @property
    def path(self) -> pd.DataFrame:
        """The table with a row for the starting model, then one for each term added or dropped."""
        return self._path.copy()

    def _serialize(self) -> dict[str, Any]:
        fields = {"terms": self.terms, "notes": self.notes, "path": serialize_table(self._path)}
        return fields | {"best": self.best._serialize_with_kind()}

    @classmethod
    def _deserialize(cls, document: Document, baseline: object) -> Selection:
        best, path = (
            Fit._deserialize(document["best"], baseline),
            deserialize_table(document["path"]),
        )
        return cls(
            best=best, terms=dict(document["terms"]), notes=tuple(document["notes"]), _path=path
        )

    def _build_summary(self) -> Summary:
        facts = [(f"Terms in {block}", text) for block, text in self.terms.items()]
        return Summary(facts, format_table(self._path), self.notes)
