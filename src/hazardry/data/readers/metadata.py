"""The metadata that a reader returns with the cells of a file."""

import dataclasses
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class FileMetadata:
    """The annotations and errors of a data file. Each mapping is keyed by column name."""

    path: Path
    # The error message of each unusable column. It is raised only if that column is selected.
    column_errors: dict[str, str] = field(default_factory=dict)
    # For a numeric column with value labels, the code of each label.
    label_codes: dict[str, dict[str, float]] = field(default_factory=dict)
    # The number of #N/A cells, which are read as missing.
    not_available_counts: dict[str, int] = field(default_factory=dict)
    # The cells above the header that are not empty.
    title_cells: list[str] = field(default_factory=list)
    # One message for each row that the reader dropped.
    notes: list[str] = field(default_factory=list)

    def select(self, names: Collection[str]) -> FileMetadata:
        """Return the metadata of the columns in `names`, which must have no errors."""
        label_codes = {name: codes for name, codes in self.label_codes.items() if name in names}
        return dataclasses.replace(
            self, column_errors={}, label_codes=label_codes, not_available_counts={}, title_cells=[]
        )
