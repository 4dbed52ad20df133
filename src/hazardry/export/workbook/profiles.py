"""Builds the covariate profiles whose curves a workbook shows."""

import itertools
import math

import numpy as np
import pandas as pd

from hazardry.data.columns.conversion import format_value, is_factor, normalize_column
from hazardry.data.columns.levels import find_levels
from hazardry.data.design import Covariates
from hazardry.data.table import Table
from hazardry.data.training_set import TrainingSet
from hazardry.errors import DataError
from hazardry.numerics.design_matrix import DenseDesignMatrix

# The limit on the rows of `data`. Each profile has its own sheet of formulas.
MAX_PROFILES = 50
# The limit on the combinations of levels that are shown without `data`.
_MAX_DEFAULT_PROFILES = 12


def build_profiles(training: TrainingSet, data: object) -> tuple[list[str], Covariates]:
    """Return the labels and covariates of the rows of `data`, or of the default profiles."""
    design = training.design
    if "background" in training.roles:
        design = design.without_life_table
    if data is not None:
        frame = Table(data).select(design.inputs)
    elif training.data or set(design.inputs) <= {*design.levels, design.strata}:
        frame = _build_default_profiles(training)
    elif design.data_options.life_table:
        raise DataError("A life table needs the age of each profile. Pass the profiles as `data`.")
    else:
        # A saved model stores only the means of its design columns.
        labels = [f"means, {label}" for label in design.stratum_labels] or ["means"]
        matrix = np.eye(len(design.names) + 1, 1).repeat(len(labels), axis=1)
        covariates = Covariates(DenseDesignMatrix(matrix), np.arange(len(labels)))
        return labels[:_MAX_DEFAULT_PROFILES], covariates.take(slice(_MAX_DEFAULT_PROFILES))
    if not 0 < len(frame) <= MAX_PROFILES:
        raise DataError(
            f"A workbook takes from 1 to {MAX_PROFILES} rows of `data`, not {len(frame):,}."
        )
    labels = [
        ", ".join(f"{name}={format_value(value)}" for name, value in row.items()) or "everyone"
        for _, row in frame.astype(object).iterrows()
    ]
    return labels, design.build_chunk_transform(frame)(slice(None))


def _build_default_profiles(training: TrainingSet) -> pd.DataFrame:
    """Return the combinations of factor levels and binary values, with other columns at the mean.

    The first factor is truncated to `_MAX_DEFAULT_PROFILES` levels. A later one that would exceed
    that many combinations is fixed at its first level.
    """
    design = training.design
    values_by_column: dict[str, list[object]] = {}
    for name in design.inputs:
        values = design.stratum_levels if name == design.strata else design.levels.get(name)
        if values == []:
            raise DataError(f"The model stores no values of {name!r}. Pass the profiles as `data`.")
        if values is None:
            data = training.require_data()
            column = normalize_column(data.covariate_frame[name])
            if is_factor(column) or name in design.factors or column.nunique() <= 2:
                values = find_levels(column)
            else:
                mean = np.ma.average(np.ma.masked_invalid(column), weights=data.counts)
                values = [float(f"{mean:.6g}")]
        capacity = _MAX_DEFAULT_PROFILES // math.prod(map(len, values_by_column.values()))
        is_varied = len(values) <= capacity or capacity == _MAX_DEFAULT_PROFILES
        values_by_column[name] = values[: capacity if is_varied else 1]
    combinations = list(itertools.product(*values_by_column.values()))
    return pd.DataFrame(combinations, columns=list(values_by_column))
