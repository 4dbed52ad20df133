"""The standard population by which `standardise` weights the levels of one column."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from hazardry.arrays import IndexArray
from hazardry.data.columns.conversion import normalize_column, raise_for_invalid_rows
from hazardry.data.columns.levels import encode_levels
from hazardry.data.table import Table
from hazardry.errors import DataError


def validate_standard(standardise: object) -> tuple[str, Mapping[Any, float]]:
    """Return the column that `standardise` names, and the weight of each of its levels."""
    if isinstance(standardise, Mapping) and len(standardise) == 1:
        ((name, weights),) = standardise.items()
        values = weights.values() if isinstance(weights, Mapping) else ()
        if values and all(
            isinstance(value, Real) and 0 < float(value) < np.inf for value in values
        ):
            return name, weights
    example = '{"age_group": {"young": 0.4, "old": 0.6}}'
    raise DataError(f"`standardise` takes one column's levels with weights above 0: {example}.")


def encode_standard_levels(
    table: Table, name: str, weights: Mapping[Any, float], groups: IndexArray
) -> IndexArray:
    """Return each row's index among the levels in `weights`. Each of the `groups` needs them all.

    A row whose group is -1 is not checked.
    """
    column = normalize_column(table.select([name])[name])
    is_used = groups >= 0
    codes = encode_levels(column, list(weights))
    raise_for_invalid_rows(
        (codes < 0) & is_used, column, "Every level needs a weight to standardise by", "Add it."
    )
    is_present = np.zeros((groups.max() + 1, len(weights)), bool)
    is_present[groups[is_used], codes[is_used]] = True
    if not is_present.all():
        level = list(weights)[np.argwhere(~is_present)[0, 1]]
        raise DataError(
            f"One group has no rows with {name} = {level}. Merge that level with another."
        )
    return codes
