"""Builds `PredictionData` from a table, and validates the arguments that refer to its rows."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from hazardry.arrays import FloatArray
from hazardry.data.columns.conversion import (
    format_row_labels,
    normalize_column,
    raise_for_invalid_rows,
    to_float_array,
)
from hazardry.data.columns.levels import encode_levels
from hazardry.data.columns.name_lists import to_name_list
from hazardry.data.covariate_paths import PathSegments, read_path_segments
from hazardry.data.design import Design
from hazardry.data.groups import group_by
from hazardry.data.population.standard_population import encode_standard_levels, validate_standard
from hazardry.data.rows import validate_weights
from hazardry.data.table import Table
from hazardry.data.training_set import TrainingSet
from hazardry.errors import DataError, DataWarning, format_count, make_unknown_name_error
from hazardry.estimation.fitted_model import FittedModel
from hazardry.filesystem.paths import apply_encoding
from hazardry.prediction.cohort_weights import CohortWeights, estimate_cohort_weights
from hazardry.prediction.curves.extrapolation import (
    ExtrapolationOptions,
    parse_extrapolation_options,
)
from hazardry.prediction.prediction_data import PredictionData, resolve_design
from hazardry.prediction.row_options import RowOptions
from hazardry.runtime.context import warn_caller

_FRAILTY_AT_VALUES = ("population", "typical", "group")


def build_prediction_data(
    design: Design,
    table: Table,
    row_options: RowOptions,
    *,
    weight_columns: Sequence[str] = (),
    paths: PathSegments | None = None,
    extrapolation: ExtrapolationOptions | None = None,
    cohort_weights: CohortWeights | None = None,
) -> PredictionData:
    """Return the rows of `table` as prediction data, grouped and weighted for any average.

    The table need not have the covariates that `row_options.at` sets. In an average, the rows are
    weighted by each of the named weight columns that the table has, and by `cohort_weights`.
    """
    fixed_values = validate_covariate_values(
        resolve_design(design, extrapolation, net=False), row_options.at or {}, "at"
    )
    validate_covariate_values(
        design.without_life_table, extrapolation.comparator if extrapolation else {}, "comparator"
    )
    resolved_design = resolve_design(design, extrapolation, net=row_options.net)
    frame = table.select(name for name in resolved_design.inputs if name not in fixed_values)
    frame = frame.assign(**fixed_values) if fixed_values else frame
    given = _read_given(row_options.given, table, len(frame))
    time_offsets = _read_time_offsets(table, row_options.times, row_options.horizon, given)
    build_data = functools.partial(
        PredictionData,
        design=design,
        frame=frame,
        given=given,
        net=row_options.net,
        uncured=row_options.uncured,
        paths=paths,
        extrapolation=extrapolation,
        time_offsets=time_offsets,
    )
    by_names = to_name_list(row_options.by)
    if not row_options.is_averaged:
        return build_data(labels=pd.DataFrame({"row": frame.index.to_flat_index()}, copy=False))

    by_columns = {
        str(name): normalize_column(column) for name, column in table.select(by_names).items()
    }
    row_weights = cohort_weights.selection_weights.copy() if cohort_weights else np.ones(len(frame))
    for _, column in table.select(name for name in weight_columns if name in table.names).items():
        row_weights = row_weights * validate_weights(normalize_column(column))
    is_missing = np.isnan(given + row_weights + (0 if time_offsets is None else time_offsets))
    is_missing |= resolved_design.flag_incomplete(frame)
    for column in by_columns.values():
        is_missing |= column.isna().to_numpy()
    is_included = ~is_missing & (row_weights > 0)
    if not is_included.any():
        raise DataError("There are no complete rows to average over. Check the data.")
    if is_missing.any():
        warn_caller(
            f"Left {format_count(int(is_missing.sum()), 'row')} with missing values out of the "
            f"average: {format_row_labels(frame.index[is_missing])}.",
            DataWarning,
        )
    groups = np.full(len(frame), -1)
    included_columns = {name: column[is_included] for name, column in by_columns.items()}
    groups[is_included], labels = group_by(included_columns, int(is_included.sum()), "average")
    if cohort_weights:
        row_weights[cohort_weights.flag_repeated_subjects(groups)] = 0
    if row_options.standardise:
        name, level_weights = validate_standard(row_options.standardise)
        level_codes = encode_standard_levels(table, name, level_weights, groups)
        cell_indices = groups[is_included], level_codes[is_included]
        totals = np.zeros((len(labels), len(level_weights)))
        np.add.at(totals, cell_indices, row_weights[is_included])
        # Within each group, the weights of a level's rows sum to that level's standard weight.
        row_weights[is_included] *= (np.array(list(level_weights.values())) / totals)[cell_indices]
    return build_data(labels=labels, groups=groups, weights=row_weights)


def _apply_frailty_at(
    prediction_data: PredictionData, frailty_at: str, training: TrainingSet, table: Table
) -> PredictionData:
    """Add `frailty_at` to the labels and, if it is "group", each row's group code from `table`."""
    if frailty_at not in _FRAILTY_AT_VALUES:
        raise make_unknown_name_error("frailty_at", frailty_at, _FRAILTY_AT_VALUES)
    labels = prediction_data.labels.assign(frailty_at=frailty_at)
    if frailty_at != "group":
        return dataclasses.replace(prediction_data, labels=labels)
    data = training.require_data()
    if data.group is None:
        raise DataError('An individual frailty has no groups. Use frailty_at="typical".')
    name = data.roles.get("group") or data.roles["subject"]
    column = table.select([name])[name]
    column = column if pd.api.types.is_numeric_dtype(column) else normalize_column(column)
    group_codes = encode_levels(column, data.group_labels.tolist())
    raise_for_invalid_rows(
        group_codes < 0,
        column,
        'frailty_at="group" is limited to the '
        f"{format_count(len(data.group_labels), 'group')} in the training data",
        'For a new group, use frailty_at="population".',
    )
    return dataclasses.replace(prediction_data, labels=labels, frailty_groups=group_codes)


def validate_covariate_values(
    design: Design, values: Mapping[str, Any], keyword: str
) -> Mapping[str, Any]:
    """Return `values`, the argument `keyword`, if it maps inputs of `design` to single values."""
    if not isinstance(values, Mapping):
        raise DataError(f'`{keyword}` must be a mapping such as {{"arm": 1}}, not {values!r}.')
    for name, value in values.items():
        if name not in design.inputs:
            raise make_unknown_name_error(
                f"covariate in the model for `{keyword}` named", name, design.inputs
            )
        if np.ndim(value) or pd.isna(value):
            raise DataError(f"`{keyword}` needs one value of {name!r}, not {value!r}.")
    return values


def _read_time_column(table: Table, name: str, keyword: str) -> FloatArray:
    """Return the times in the column `name`, which the argument `keyword` refers to."""
    column = normalize_column(table.select([name])[name])
    times = to_float_array(column, f"`{keyword}`")
    rule = f"`{keyword}` must be finite and not negative"
    raise_for_invalid_rows((times < 0) | np.isinf(times), column, rule, "Correct these rows.")
    return times


def _read_time_offsets(
    table: Table, times: object, horizon: object, given: FloatArray
) -> FloatArray | None:
    """Return each row's offset to the requested times, or None if all rows share the times."""
    if isinstance(times, str):
        return _read_time_column(table, times, "times")
    if isinstance(horizon, str):
        return given + _read_time_column(table, horizon, "horizon")
    return None if horizon is None else given


def _read_given(given: float | str | None, table: Table, row_count: int) -> FloatArray:
    """Return each row's conditioning time, from a column name or from one time for all rows."""
    if isinstance(given, str):
        return _read_time_column(table, given, "given")
    return np.broadcast_to(validate_given(given), row_count)


def validate_given(given: object) -> float:
    """Return `given` as one time, which is 0 for None."""
    if given is None:
        return 0.0
    if not (isinstance(given, Real) and 0 <= float(given) < np.inf):
        raise DataError(f"`given` must be a time or a column's name, but is {given!r}.")
    return float(given)


def select_rows(
    training: TrainingSet,
    data: object,
    row_options: RowOptions,
    options: Mapping[str, Any],
    get_model: Callable[[], FittedModel],
    *,
    has_frailty: bool,
) -> PredictionData:
    """Return the prediction data for `data`, or for the training rows if it is None.

    Args:
        options: The other keywords of the prediction.
        get_model: Returns the model that weights late entrants in an average.
    """
    data = apply_encoding(data, options.get("encoding"))
    table = training.require_table() if data is None else Table(data)
    overrides = {
        name: options[name] for name in ("net", "uncured", "standardise") if name in options
    }
    row_options = dataclasses.replace(row_options, **overrides)
    extrapolation = parse_extrapolation_options(
        training.design, options, has_background=training.has_background
    )
    if not (row_options.net or options.get("background")):
        training.require_all_cause("An all-cause prediction")
    elif row_options.net and not training.has_background:
        raise DataError("This model has no background hazard. Omit `net`.")
    paths = None
    if options.get("path"):
        inputs, subject = training.design.without_life_table.inputs, training.roles.get("subject")
        paths, table = read_path_segments(
            table, options["path"], subject, inputs, row_options.at or {}
        )
    # With a column in `given`, each row is a unit that is alive then, and is not reweighted.
    is_cohort = not (options.get("path") or isinstance(row_options.given, str))
    cohort_weights = None
    if row_options.is_averaged and is_cohort and training.entry_range[1]:
        given = validate_given(row_options.given)
        new_table = None if data is None else table
        cohort_weights = estimate_cohort_weights(get_model(), new_table, given)
    prediction_data = build_prediction_data(
        training.design,
        table,
        row_options,
        weight_columns=training.weight_columns,
        paths=paths,
        extrapolation=extrapolation,
        cohort_weights=cohort_weights,
    )
    frailty_at = options.get("frailty_at", "population")
    if has_frailty:
        return _apply_frailty_at(prediction_data, frailty_at, training, table)
    if frailty_at != "population":
        raise DataError("This model has no frailty. Omit `frailty_at`.")
    return prediction_data
