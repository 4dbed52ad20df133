"""The column names of a table, with optional case-insensitive lookup."""

import collections
import unicodedata
from collections.abc import Iterable, Mapping


def _normalize_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


class ColumnNames(list[str]):
    """A list of column names whose membership test resolves alternative spellings."""

    def __init__(
        self,
        names: Iterable[str] = (),
        *,
        ignore_case: bool = False,
        label_codes: Mapping[str, Mapping[str, float]] = frozendict(),
    ) -> None:
        """With `ignore_case`, an unambiguous name matches in any case and spacing, as in files.

        `label_codes` has the code of each value label, for a file's numeric columns.
        """
        super().__init__(names)
        self._label_codes = label_codes
        self._exact_names = set(self)
        self._spellings = collections.defaultdict(set)
        for name in self if ignore_case else ():
            self._spellings[_normalize_name(name)].add(name)

    def resolve_name(self, name: str) -> str:
        """Return the table's spelling of `name`, or `name` itself if there is no unique match."""
        if name in self._exact_names or not (self._spellings and isinstance(name, str)):
            return name
        matches = self._spellings.get(_normalize_name(name), ())
        return str(next(iter(matches))) if len(matches) == 1 else name

    def get_label_codes(self, name: str) -> Mapping[str, float]:
        """Return the code of each value label of the numeric column `name`."""
        return self._label_codes.get(self.resolve_name(name), {})

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self.resolve_name(name) in self._exact_names
