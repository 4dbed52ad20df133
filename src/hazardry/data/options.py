"""Validates the keywords that control how the rows of the data are interpreted."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from hazardry.data.population.time_units import TIME_UNITS
from hazardry.errors import DataError, make_unknown_name_error
lazy from hazardry.data.population.life_table import LifeTable


@dataclass(frozen=True)
class DataOptions:
    """The options that determine a row's curve, in addition to its covariates."""

    life_table: LifeTable | None = None
    time_unit: str | None = None
    has_cumulative_history: bool = False
    # An estimator without a baseline distribution allows events at time 0 and any number of strata.
    is_nonparametric: bool = False


DEFAULT_DATA_OPTIONS = DataOptions()
NONPARAMETRIC_DATA_OPTIONS = DataOptions(is_nonparametric=True)


def parse_data_options(keywords: Mapping[str, Any]) -> DataOptions:
    """Return the options that `background`, `time_unit` and `history` in `keywords` specify."""
    background = keywords.get("background")
    time_unit = keywords.get("time_unit")
    history = keywords.get("history")
    life_table = None if isinstance(background, str) else background
    if life_table is not None and not isinstance(life_table, LifeTable):
        raise DataError("`background` must be the name of a column, or an hz.LifeTable.")
    if time_unit is not None and time_unit not in TIME_UNITS:
        raise make_unknown_name_error("time_unit", time_unit, TIME_UNITS)
    if life_table and not time_unit:
        raise DataError(
            "A life table is indexed in years, so it needs the unit of the data's times. Give "
            '`time_unit`, as in time_unit="days".'
        )
    if history not in (None, "current", "cumulative"):
        raise make_unknown_name_error("history", history, ["current", "cumulative"])
    is_cumulative = history == "cumulative"
    if is_cumulative and not keywords.get("subject"):
        raise DataError(
            'history="cumulative" needs the column that identifies each row\'s subject. '
            "Give `subject`."
        )
    if is_cumulative and keywords.get("frailty_on") == "time" and keywords.get("slopes"):
        raise DataError(
            'history="cumulative" does not support random slopes with frailty_on="time". '
            "Remove `slopes`."
        )
    return DataOptions(life_table, time_unit, is_cumulative)


def validate_roles(keywords: Mapping[str, object]) -> dict[str, str]:
    """Return the column name for each role in `keywords`, such as `strata` or `weights`."""
    roles = {}
    for role in ("strata", "weights", "sampling_weights", "cluster", "group", "subject"):
        column = keywords.get(role)
        if isinstance(column, str):
            roles[role] = column
        elif column is not None:
            raise DataError(
                f"`{role}` must be the name of one column, not a {type(column).__name__}. "
                "Add the values to the data as a column and give its name."
            )
    background = keywords.get("background")
    return roles | ({"background": background} if isinstance(background, str) else {})
