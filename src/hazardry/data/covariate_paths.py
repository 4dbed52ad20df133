"""Reads rows as the segments of covariate paths, on each of which the covariates are constant."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hazardry.arrays import FloatArray, IndexArray
from hazardry.data.columns.conversion import (
    normalize_column,
    raise_for_invalid_rows,
    to_float_array,
)
from hazardry.data.design import CovariatePath, Design
from hazardry.data.history import build_history
from hazardry.data.table import Table


class PathSegments(NamedTuple):
    """The raw columns, subject and start time of each segment, sorted by subject and then time."""

    frame: pd.DataFrame
    subject_indices: IndexArray
    start_times: FloatArray

    @property
    def start_indices(self) -> IndexArray:
        """The index of each subject's first segment."""
        return np.flatnonzero(np.diff(self.subject_indices, prepend=-1))

    def to_path(self, design: Design) -> CovariatePath:
        """Return the paths with their segments transformed by `design`."""
        covariates = design.without_life_table.build_chunk_transform(self.frame)(slice(None))
        if design.data_options.has_cumulative_history:
            covariates = replace(
                covariates,
                history=build_history(covariates.matrix, self.subject_indices, self.start_times),
            )
        return CovariatePath(
            covariates,
            self.start_times,
            self.start_indices,
            np.append(self.start_indices[1:], len(self.start_times)),
        )


def read_path_segments(
    table: Table,
    start_name: str,
    subject_name: str | None,
    input_names: list[str],
    fixed_values: Mapping[str, Any],
) -> tuple[PathSegments, Table]:
    """Return the segments in `table`, and a table of each subject's first row.

    All rows belong to one subject if `table` has no column `subject_name`. The `fixed_values`
    replace their columns in every segment.
    """
    start_column = normalize_column(table.select([start_name])[start_name])
    starts = to_float_array(start_column, "The start time of a path segment")
    raise_for_invalid_rows(
        ~((starts >= 0) & (starts < np.inf)),
        start_column,
        "A path segment needs a finite, non-negative start time",
        "Correct it.",
    )
    subject_column = pd.Series("path", start_column.index, name="person")
    if subject_name in table.names:
        subject_column = table.select([str(subject_name)]).iloc[:, 0]
    subjects, subject_labels = pd.factorize(subject_column)
    raise_for_invalid_rows(
        subjects < 0, subject_column, "Every path segment needs a subject", "Fill it in."
    )
    raise_for_invalid_rows(
        pd.MultiIndex.from_arrays([subjects, starts]).duplicated(),
        [subject_column, start_column],
        "Two segments of a path cannot start together",
        "Name the `subject` in the fit.",
    )
    order = np.lexsort((starts, subjects))
    frame = table.select(name for name in input_names if name not in fixed_values)
    segments = PathSegments(
        frame.assign(**fixed_values).take(order), subjects[order], starts[order]
    )
    segments.start_times[segments.start_indices] = 0
    all_rows = table.select(name for name in table.names if table.names.count(name) == 1)
    first_rows = all_rows.take(order[segments.start_indices])
    return segments, Table(first_rows.set_axis(pd.Index(np.asarray(subject_labels))))
