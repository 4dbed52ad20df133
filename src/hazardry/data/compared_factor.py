"""Chooses the covariate whose levels are compared, such as the arm of a trial."""

from hazardry.data.columns.conversion import is_factor, normalize_column
from hazardry.data.model_data import ModelData
from hazardry.errors import make_unknown_name_error

# Each level adds a curve and a contrast to the output, so their number is limited.
MAX_COMPARED_LEVELS = 6
# A continuous column shows too many values within this many rows, which avoids hashing all of it.
_PROBE_ROW_COUNT = 100


def find_compared_factor(rows: ModelData, by: str | None) -> str | None:
    """Return `by` after validating it or, if it is None, the first factor or two-valued column."""
    frame, design = rows.covariate_frame, rows.design

    def is_comparable(name: str) -> bool:
        column = normalize_column(frame[name])
        is_discrete = is_factor(column) or name in design.factors or name == by
        max_levels = MAX_COMPARED_LEVELS if is_discrete else 2
        return (
            column.iloc[:_PROBE_ROW_COUNT].nunique() <= max_levels
            and 2 <= column.nunique() <= max_levels
        )

    valid_names = filter(is_comparable, design.without_life_table.inputs)
    if by is None:
        return next(valid_names, None)
    if by not in design.without_life_table.inputs or not is_comparable(by):
        kind = f"covariate with 2 to {MAX_COMPARED_LEVELS} values for `by` named"
        raise make_unknown_name_error(kind, by, valid_names)
    return by
