"""Simulation of a complete data set: covariates, failure times and follow-up."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral, Real

import numpy as np
import pandas as pd

from hazardry.arrays import FloatArray
from hazardry.data.columns.conversion import (
    normalize_column,
    raise_for_invalid_rows,
    to_float_array,
)
from hazardry.data.covariate_paths import read_path_segments
from hazardry.data.design import Design
from hazardry.data.table import Table
from hazardry.errors import DataError, format_list
from hazardry.generators import Generator, generate_data_frame, validate_generator
from hazardry.prediction.curves.parameter_values import ParameterValues
from hazardry.simulation.failure_times import draw_failure_times
from hazardry.simulation.follow_up import FollowUp, draw_times

# The limit on `n`, since a simulated data set is held in memory.
MAX_ROWS = 100_000_000
# With this many rows, a calibrated censored fraction is within about 0.003 of its target.
_PILOT_ROW_COUNT = 100_000
# The pilot is drawn in this many batches, so that cluster-level covariates are drawn many times.
_PILOT_BATCH_COUNT = 50

# Generators by column name, or a table of rows to use or resample.
type CovariateSource = Mapping[str, Generator] | Table


def validate_covariate_source(argument: object) -> CovariateSource:
    """Return generators if `argument` is an empty mapping or one that has any, else a table."""

    def is_generator(value: object) -> bool:
        return isinstance(value, Generator) or (isinstance(value, str) and value.endswith(")"))

    if isinstance(argument, Mapping) and (
        not argument or any(map(is_generator, argument.values()))
    ):
        return {str(name): validate_generator(value) for name, value in argument.items()}
    return Table(argument)


@dataclass(frozen=True)
class TrialSimulator:
    """Draws data sets from a model with fixed parameter values."""

    parameter_values: ParameterValues
    design: Design
    roles: Mapping[str, str]
    covariate_source: CovariateSource
    # The calibrated form of each follow-up that has a `censored` fraction.
    calibration_cache: dict[FollowUp, FollowUp] = field(default_factory=dict)

    def draw(
        self, row_count: int | None, follow_up: FollowUp, rng: np.random.Generator
    ) -> pd.DataFrame:
        """Return a data set whose outcome columns precede its covariates.

        A `row_count` of None uses each row of a table once.
        """
        follow_up = self.calibrate_follow_up(follow_up)
        frame, entry_times, failure_times = self._draw_uncensored(row_count, follow_up, rng)
        censoring_times = follow_up.draw_censoring_times(entry_times, rng)
        columns = follow_up.build_outcome_columns(failure_times, entry_times, censoring_times)
        if conflicting_names := columns.keys() & set(frame) - {follow_up.entry}:
            raise DataError(
                f"The outcome's column {format_list(conflicting_names)} is a covariate too. "
                "Rename the covariate."
            )
        columns |= {str(name): column for name, column in frame.items() if name not in columns}
        return pd.DataFrame(columns, frame.index, copy=False)

    def draw_along_paths(
        self,
        start_column: str,
        row_count: int | None,
        follow_up: FollowUp,
        rng: np.random.Generator,
    ) -> pd.DataFrame:
        """Return start-stop rows for covariate paths, which end at failure or censoring.

        The source table has a row for each segment, which begins at the time in `start_column`.
        """
        source = self.covariate_source
        if (
            not isinstance(source, Table)
            or row_count
            or follow_up.entry
            or follow_up.visits
            or follow_up.censored
        ):
            raise DataError(
                "A `path` takes rows as `data`, and no `n`, `entry`, `visits` or `censored`."
            )
        role_columns = [name for name in self.roles.values() if name in source.names]
        segments, subjects = read_path_segments(
            source,
            start_column,
            self.roles.get("subject"),
            [*self.design.inputs, *role_columns],
            {},
        )
        covariates = replace(
            self.design.build_chunk_transform(subjects.select(self.design.inputs))(slice(None)),
            path=segments.to_path(self.design),
        )
        group_column = self.roles.get("group")
        group_indices = (
            pd.factorize(subjects.select([group_column])[group_column])[0] if group_column else None
        )
        entry_times = np.zeros(len(segments.start_indices))
        failure_times = draw_failure_times(
            self.parameter_values, covariates.take, entry_times, group_indices, rng
        )
        censoring_times = follow_up.draw_censoring_times(entry_times, rng)
        outcome = follow_up.build_outcome_columns(failure_times, entry_times, censoring_times)
        exit_times = outcome["time"][segments.subject_indices]
        # A segment ends where the next begins, except that each subject's last one has no end.
        segment_ends = np.append(segments.start_times[1:], 0)
        segment_ends[segments.start_indices - 1] = np.inf
        columns = {
            "entry": segments.start_times,
            "time": np.minimum(exit_times, segment_ends),
            "status": outcome["status"][segments.subject_indices] * (exit_times <= segment_ends),
        }
        frame = pd.concat([pd.DataFrame(columns, segments.frame.index), segments.frame], axis=1)
        return frame.iloc[np.flatnonzero(segments.start_times < exit_times)]

    def calibrate_follow_up(self, follow_up: FollowUp) -> FollowUp:
        """Return `follow_up` with any `censored` fraction replaced by a dropout rate.

        The pilot sample has a fixed seed and size, so the rate does not depend on the caller's.
        """
        if follow_up.censored is not None and follow_up not in self.calibration_cache:
            rng = np.random.default_rng(0)
            _, entry_times, failure_times = self._draw_uncensored(
                _PILOT_ROW_COUNT, follow_up, rng, is_pilot=True
            )
            self.calibration_cache[follow_up] = follow_up.calibrate_dropout(
                failure_times, entry_times, rng
            )
        return self.calibration_cache.get(follow_up, follow_up)

    def _draw_uncensored(
        self,
        row_count: int | None,
        follow_up: FollowUp,
        rng: np.random.Generator,
        *,
        is_pilot: bool = False,
    ) -> tuple[pd.DataFrame, FloatArray, FloatArray]:
        """Return the covariates, entry times and failure times of `row_count` rows."""
        group_column = self.roles.get("group") or self.roles.get("subject")
        required_names = list(self.design.inputs)
        if group_column and self.parameter_values.layout.frailty:
            required_names.append(group_column)
        if isinstance(follow_up.entry, str):
            required_names.append(follow_up.entry)
        optional_names = [name for role, name in self.roles.items() if role != "weights"]

        def draw_frame(size: int | None) -> pd.DataFrame:
            return draw_covariates(self.covariate_source, size, required_names, optional_names, rng)

        if is_pilot and row_count:
            batch_size = row_count // _PILOT_BATCH_COUNT
            batches = (draw_frame(batch_size) for _ in range(_PILOT_BATCH_COUNT))
            frame = pd.concat(batches, ignore_index=True)
        else:
            frame = draw_frame(row_count)
        entry_times = np.zeros(len(frame))
        if isinstance(follow_up.entry, Generator):
            entry_times = draw_times(follow_up.entry, len(frame), rng)
        elif follow_up.entry:
            column = normalize_column(frame[follow_up.entry])
            entry_times = to_float_array(column, "An entry time")
            raise_for_invalid_rows(
                ~((entry_times >= 0) & (entry_times < np.inf)),
                column,
                "An entry time must be finite and non-negative",
                "Correct it.",
            )
        group_indices = None
        # A few shared frailties would add noise to a pilot's censored fraction, so in a pilot each
        # row has an independent frailty.
        if group_column in required_names and not is_pilot:
            group_indices = pd.factorize(frame[group_column])[0]
            raise_for_invalid_rows(
                group_indices < 0, frame[group_column], "Every row needs a group", "Fill it in."
            )
        get_covariates = self.design.build_chunk_transform(frame)
        failure_times = draw_failure_times(
            self.parameter_values, get_covariates, entry_times, group_indices, rng
        )
        return frame, entry_times, failure_times


def draw_covariates(
    source: CovariateSource,
    row_count: int | None,
    required_names: Sequence[str],
    optional_names: Sequence[str],
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Return `row_count` rows of covariates from `source`.

    A table gives the columns `required_names`, and those of `optional_names` that it has. It is
    resampled with replacement unless `row_count` is None or equals its length.
    """
    if not (row_count is None or (isinstance(row_count, Integral) and 0 < row_count <= MAX_ROWS)):
        description = (
            repr(row_count)
            if isinstance(row_count, Real)
            else f"a {type(row_count).__name__}. Give a table as `data`"
        )
        raise DataError(
            f"`n` must be a number of rows from 1 to {MAX_ROWS:,}, but is {description}."
        )
    if isinstance(source, Table):
        frame = source.select(
            [*required_names, *(name for name in optional_names if name in source.names)]
        )
        if not len(frame):
            raise DataError("The data has no rows.")
        if row_count is None or row_count == len(frame):
            return frame
        return frame.take(rng.integers(len(frame), size=row_count)).reset_index(drop=True)
    if row_count is None:
        raise DataError("Give `n` to specify how many rows to draw, as in simulate(500).")
    if missing_names := [name for name in required_names if name not in source]:
        raise DataError(
            f"There are no values of {format_list(missing_names)}. Give rows as `data`, or "
            f'generators as in data={{"{missing_names[0]}": "normal(0, 1)"}}.'
        )
    return generate_data_frame(source, row_count, rng)
