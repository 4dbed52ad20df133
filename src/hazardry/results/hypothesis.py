"""The result of one test."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from hazardry.export.summary import Summary, format_table
from hazardry.results.base import SerializableResult
from hazardry.runtime.context import with_entry_points
from hazardry.serialization.document import Document, deserialize_table, serialize_table, to_array


@with_entry_points
@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Test(SerializableResult):
    """A test statistic with its p-value.

    Attributes:
        name: The null and the alternative hypothesis.
        law: The reference distribution of the statistic.
        notes: The reason for that distribution, and other remarks on the result.
    """

    name: str
    statistic: float
    df: int
    p_value: float
    law: str
    notes: tuple[str, ...] = ()
    _table: pd.DataFrame = field(default_factory=pd.DataFrame)

    # Not a class of tests for pytest to collect.
    __test__ = False

    @property
    def table(self) -> pd.DataFrame:
        """The groups or models that were compared."""
        return self._table.copy()

    def _serialize(self) -> dict[str, Any]:
        fields = {
            "name": self.name,
            "statistic": self.statistic,
            "df": self.df,
            "p_value": self.p_value,
            "law": self.law,
            "notes": self.notes,
        }
        return fields | {"table": serialize_table(self._table)}

    @classmethod
    def _deserialize(cls, document: Document, baseline: object) -> Test:
        numbers = {name: float(to_array(document[name])) for name in ("statistic", "p_value")}
        fields: dict[str, Any] = {name: document[name] for name in ("name", "df", "law")} | numbers
        return cls(
            **fields, notes=tuple(document["notes"]), _table=deserialize_table(document["table"])
        )

    def _build_summary(self) -> Summary:
        facts = [
            ("Test", self.name),
            ("Statistic", f"{self.statistic:.4g} on {self.df} df"),
            ("p-value", f"{self.p_value:.3g} ({self.law})"),
        ]
        return Summary(facts, format_table(self._table), self.notes)
