"""The rows of covariates for which a prediction is made, individually or averaged in groups."""

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hazardry.arrays import FloatArray, IndexArray
from hazardry.data.columns.conversion import is_factor, normalize_column
from hazardry.data.covariate_paths import PathSegments
from hazardry.data.design import Covariates, Design
from hazardry.data.risk_sets import iter_group_indices
from hazardry.prediction.curves.averaged import AveragedCurves
from hazardry.prediction.curves.extrapolation import ExtrapolationOptions
from hazardry.prediction.curves.parameter_values import ParameterValues
from hazardry.prediction.curves.paths import build_row_curves
from hazardry.prediction.curves.row_curves import Curves, RowCurves


@dataclass(frozen=True)
class PredictionChunk:
    """Rows that are evaluated together: one group of an average, or a batch of individual rows."""

    # The rows of `PredictionData.labels` whose results this chunk produces.
    label_indices: IndexArray
    covariates: Covariates
    given: FloatArray
    # For an average, the rows' weights, which sum to 1.
    weights: FloatArray | None
    uncured: bool
    extrapolation: ExtrapolationOptions | None = None
    time_offsets: FloatArray | None = None

    def build_curves(
        self, parameter_values: ParameterValues, chunk_size: int, *, remaining: bool = False
    ) -> Curves:
        """Return the rows' curves or their average, which sums `chunk_size` rows at a time."""
        build_slice = partial(self.build_row_curves, parameter_values, remaining=remaining)
        if self.weights is None:
            return build_slice(slice(None))
        return AveragedCurves(build_slice, len(self.given), chunk_size)

    def build_row_curves(
        self, parameter_values: ParameterValues, row_slice: slice, *, remaining: bool = False
    ) -> RowCurves:
        """Return the curves of the rows in `row_slice`, with their weights and time offsets."""
        if self.uncured:
            parameter_values = parameter_values.condition_on_uncured()
        build = self.extrapolation.build_curves if self.extrapolation else build_row_curves
        covariates = self.covariates.take(row_slice)
        curves = build(parameter_values, covariates, self.given[row_slice], remaining=remaining)
        curves.weights = None if self.weights is None else self.weights[row_slice]
        if self.time_offsets is not None:
            curves.time_offsets = np.resize(self.time_offsets[row_slice], (curves.curve_count, 1))
        return curves

    def subsample(self, row_count: int) -> PredictionChunk:
        """Return an equally weighted systematic sample of rows, in proportion to `weights`."""
        assert self.weights is not None
        probabilities = (np.arange(row_count) + 0.5) / row_count
        row_indices = np.searchsorted(self.weights.cumsum(), probabilities)
        return dataclasses.replace(
            self,
            covariates=self.covariates.take(row_indices),
            given=self.given[row_indices],
            weights=np.full(row_count, 1 / row_count),
        )


@dataclass(frozen=True, kw_only=True)
class PredictionData:
    """Raw covariates, with the time that each row has survived and the groups to average."""

    design: Design
    frame: pd.DataFrame
    given: FloatArray
    # The output columns that identify each row or, for averages, each group.
    labels: pd.DataFrame
    # For averages, each row's group index (-1 if it is excluded) and weight.
    groups: IndexArray | None = None
    weights: FloatArray | None = None
    # For frailty_at="group", the code of each row's frailty group.
    frailty_groups: IndexArray | None = None
    # Whether to exclude the background hazard.
    net: bool = False
    # Whether to condition on not being cured.
    uncured: bool = False
    # With paths, `frame` has each subject's first segment.
    paths: PathSegments | None = None
    extrapolation: ExtrapolationOptions | None = None
    # What each row adds to the requested times, with shape (row_count,).
    time_offsets: FloatArray | None = None

    def with_values(self, values: Mapping[str, Any]) -> PredictionData:
        """Return the same rows with the covariates in `values` replaced, on every path segment."""
        paths = self.paths and self.paths._replace(frame=self.paths.frame.assign(**values))
        return dataclasses.replace(self, frame=self.frame.assign(**values), paths=paths)

    @property
    def latest_given(self) -> FloatArray:
        """The maximum of `given` over each label's rows, with shape (label_count,)."""
        if self.groups is None:
            return self.given
        return np.asarray(pd.Series(self.given).groupby(self.groups).max().loc[0:])

    def reduce_to_labels(self, values: FloatArray) -> FloatArray:
        """Return one of the rows' `values` for each label: NaN for a group in which they vary."""
        if self.groups is None:
            return values
        bounds = pd.Series(values).groupby(self.groups).agg(["min", "max"]).loc[0:]
        return np.where(bounds["min"] == bounds["max"], bounds["min"], np.nan)

    @cached_property
    def covariates(self) -> Covariates:
        """The encoded `frame`, with any frailty groups, waning comparator and path."""
        design = resolve_design(self.design, self.extrapolation, net=self.net)
        covariates = dataclasses.replace(design.transform(self.frame), group=self.frailty_groups)
        if self.extrapolation and self.extrapolation.waning:
            comparator_frame = self.frame.assign(**self.extrapolation.comparator)
            comparator = design.without_life_table.transform(comparator_frame)
            comparator = dataclasses.replace(comparator, group=covariates.group)
            covariates = dataclasses.replace(covariates, comparator=comparator)
        return dataclasses.replace(covariates, path=self.paths and self.paths.to_path(design))

    @cached_property
    def _row_hashes(self) -> NDArray[np.uint64]:
        """A hash of each row's inputs. Rows with equal hashes have the same curve."""
        columns: list[Any] = [self.given, self.frailty_groups, self.time_offsets]
        if self.paths:
            # Later segments are not hashed, so every subject counts as distinct.
            columns.append(np.arange(len(self.given)))
        for _, raw_column in self.frame.items():
            column = normalize_column(raw_column)
            columns.append(column.cat.codes if is_factor(column) else column)
        hashes = np.zeros(len(self.given), np.uint64)
        for values in columns:
            if values is not None:
                hashes = pd.util.hash_array(hashes ^ np.asarray(values, float).view(np.uint64))
        return hashes

    def _deduplicate_rows(self, row_indices: IndexArray) -> tuple[IndexArray, IndexArray]:
        """Return the first occurrence of each distinct row, and each row's index among those."""
        inverse_indices, unique_hashes = pd.factorize(self._row_hashes[row_indices])
        first_indices = np.empty(len(unique_hashes), np.intp)
        first_indices[inverse_indices[::-1]] = row_indices[::-1]
        return first_indices, inverse_indices

    def find_duplicates(self) -> IndexArray | None:
        """Return the index of the first identical row for each row, or None for averages."""
        if self.groups is not None:
            return None
        first_indices, inverse_indices = self._deduplicate_rows(np.arange(len(self.given)))
        return first_indices[inverse_indices]

    def iter_chunks(
        self, chunk_size: int, duplicate_indices: IndexArray | None = None
    ) -> Iterator[tuple[IndexArray, IndexArray]]:
        """Yield the label indices and row indices of each group, or of `chunk_size` complete rows.

        With `duplicate_indices` from `find_duplicates`, repeats of an earlier row are skipped.
        """
        if self.groups is None:
            times = self.given if self.time_offsets is None else self.given + self.time_offsets
            is_complete = self.covariates.design_matrix.flag_complete_rows()
            row_indices = np.flatnonzero(is_complete & ~np.isnan(times))
            if duplicate_indices is not None:
                row_indices = row_indices[duplicate_indices[row_indices] == row_indices]
            for start in range(0, len(row_indices), chunk_size):
                chunk_indices = row_indices[start : start + chunk_size]
                yield chunk_indices, chunk_indices
            return
        assert self.weights is not None
        # Code 0 collects the rows that are excluded or have no weight.
        group_codes = (self.groups + 1) * (self.weights > 0)
        _, *rows_by_group = iter_group_indices(group_codes, len(self.groups))
        for label_index, group_rows in enumerate(rows_by_group):
            yield np.array([label_index]), group_rows

    def build_chunk(self, label_indices: IndexArray, row_indices: IndexArray) -> PredictionChunk:
        """Return the chunk for a pair of indices from `iter_chunks`."""
        weights = None
        if self.weights is not None:
            # Identical rows share a curve, and a trial may have only two distinct rows.
            row_weights = self.weights[row_indices]
            row_indices, inverse_indices = self._deduplicate_rows(row_indices)
            weights = np.bincount(inverse_indices, row_weights) / row_weights.sum()
        # The indices are sorted, so a contiguous range can be sliced without a copy.
        start, stop = row_indices[0], row_indices[-1] + 1
        selection = slice(start, stop) if stop - start == len(row_indices) else row_indices
        return PredictionChunk(
            label_indices,
            self.covariates.take(selection),
            self.given[selection],
            weights,
            self.uncured,
            self.extrapolation,
            None if self.time_offsets is None else self.time_offsets[selection],
        )


def resolve_design(
    design: Design, extrapolation: ExtrapolationOptions | None, *, net: bool
) -> Design:
    """Return `design` with the life table of a prediction: none if `net`, else any replacement."""
    if net:
        return design.without_life_table
    return design.with_data_options(extrapolation.data_options) if extrapolation else design
