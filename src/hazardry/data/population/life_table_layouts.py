"""Converts life tables from their publishers' layouts to long format, with one row per cell."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from hazardry.data.columns.conversion import (
    is_factor,
    normalize_column,
    raise_for_invalid_rows,
    to_float_array,
)
from hazardry.data.columns.levels import build_categorical, check_spelling, encode_levels
from hazardry.data.columns.name_lists import to_name_list
from hazardry.data.columns.value_labels import ValueLabel
from hazardry.data.table import Table
from hazardry.filesystem.paths import WORKBOOK_EXTENSIONS
lazy from hazardry.data.readers.excel import list_sheets

_SEXES = {
    **dict.fromkeys(("m", "male", "males", "man", "men"), "male"),
    **dict.fromkeys(("f", "female", "females", "woman", "women"), "female"),
}
# The usual names of a table's columns, in order of preference.
_AGE_NAMES = ("age", "_age", "x")
_YEAR_NAMES = ("year", "_year")
_VALUE_KINDS = {
    **dict.fromkeys(("rate", "mx", "hazard", "freq"), "rate"),
    "qx": "probability",
    **dict.fromkeys(("prob", "survprob", "px"), "survival"),
}
# These columns are never strata: the other functions of a life table, and R's row numbers.
_OTHER_MEASURES = {*_VALUE_KINDS, "ax", "lx", "dx", "tx", "ex", "", "unnamed: 0"}


def get_sex(level: object) -> str | None:
    """Return "male" or "female" if `level` is a usual spelling of one."""
    return _SEXES.get(str(level).strip().casefold())


def _find_column(names: Sequence[str], candidates: Sequence[str]) -> str | None:
    """Return the first of the `candidates` that is among `names`, in any letter case."""
    spellings = {name.casefold(): name for name in reversed(names)}
    return next((spellings[name] for name in candidates if name in spellings), None)


def find_value_column(table: Table) -> tuple[str, str]:
    """Return the column of mortality in a long `table`, and which kind of value it holds."""
    name = _find_column(table.names, list(_VALUE_KINDS)) or "rate"
    return name, _VALUE_KINDS[name.casefold()]


def find_key_columns(
    table: Table,
    value_name: str,
    age: str | None,
    year: str | None,
    strata: str | Sequence[str] | None,
) -> tuple[dict[str, str], list[str]]:
    """Return the column of each key (the strata, the age and any year), and the age and year keys.

    A key is the default name of the matching column in the subjects' data. `value_name` is the
    column of mortality, which is never a stratum.
    """
    axes = {age or "age": age or _find_column(table.names, _AGE_NAMES) or "age"}
    if year_column := year or _find_column(table.names, _YEAR_NAMES):
        axes[year or "year"] = year_column
    if strata is None:
        used_names = set(map(table.names.resolve_name, (value_name, *axes.values())))
        strata = [
            str(name)
            for name, column in table.to_frame().items()
            if name not in used_names
            and (str(name).casefold() not in _OTHER_MEASURES or is_factor(normalize_column(column)))
        ]
    return {name: name for name in to_name_list(strata)} | axes, list(axes)


def read_key_column(column: pd.Series[Any], *, is_axis: bool) -> pd.Series[Any]:
    """Return a stratum's levels, or numbers if `is_axis`. A range such as 1-4 becomes its start."""
    column = normalize_column(column)
    raise_for_invalid_rows(
        column.isna().to_numpy(),
        column,
        "A life table cannot have a missing age, year or stratum",
        "Fill it in.",
    )
    if not is_factor(column):
        return column
    if not is_axis:
        check_spelling(column, strict=True)
        return column
    starts = normalize_column(
        column.astype(str).str.replace(r"(?<=\d)\s*(\+|-\s*\d+)$", "", regex=True)
    )
    return pd.Series(to_float_array(starts, "An age or a year"), column.index, name=column.name)


def read_long_table(data: object, value_name: str | None) -> Table:
    """Return `data` with one row for each cell. `value_name` is the column that the user named."""
    if isinstance(data, str | os.PathLike) and Path(data).suffix.lower() in WORKBOOK_EXTENSIONS:
        # The ONS has a sheet for each period of three years, which is assigned to its middle year.
        matches = (re.fullmatch(r"(\d{4})-(\d{4})", name) for name in list_sheets(Path(data)))
        years = {match[0]: (int(match[1]) + int(match[2])) // 2 for match in matches if match}
        if len(years) > 1:
            frames = (
                read_long_table(f"{os.fspath(data)}#{sheet}", value_name)
                .to_frame()
                .assign(year=year)
                for sheet, year in years.items()
            )
            return Table(pd.concat(frames))
    table = Table(data)
    frame = table.to_frame()
    for name in table.names:
        if codes := table.names.get_label_codes(name):
            levels = [ValueLabel(text, code) for text, code in codes.items()]
            indices = encode_levels(frame[name], levels)
            if (indices >= 0).all():
                frame[name] = build_categorical(indices, levels, frame.index, name)
    title_cells = table.metadata.title_cells if table.metadata else []
    sexes = list(filter(None, map(get_sex, title_cells)))
    if len(sexes) == 2 and frame.columns.has_duplicates:
        frame = _stack_sexes(frame, sexes)
    elif not (value_name in table.names or _find_column(table.names, list(_VALUE_KINDS))):
        frame = _melt_columns(frame)
    return Table(frame, table.metadata)


def _stack_sexes(frame: pd.DataFrame, sexes: Sequence[str]) -> pd.DataFrame:
    """Stack the ONS layout, which repeats the same columns for each of the two `sexes`."""
    blocks = [frame.loc[:, ~frame.columns.duplicated(keep=keep)] for keep in ("first", "last")]
    return pd.concat(block.assign(sex=sex) for block, sex in zip(blocks, sexes, strict=True))


def _melt_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """Melt a column of rates per sex (the HMD) or per sex and year (R) to long format."""
    sexes = {name: sex for name in frame if (sex := get_sex(name))}
    if sexes:
        keys = [name for name in frame if name not in sexes and str(name).casefold() != "total"]
        return frame.rename(columns=sexes).melt(keys, list(sexes.values()), "sex", "rate")
    headers = pd.Series(frame.columns[1:]).str.extract(
        r"^(?:(?P<sex>\w+)\.)??(?:(?P<race>\w+)\.)??X?(?P<year>\d{4})$"
    )
    if headers.empty or headers.year.isna().any():
        return frame
    # A single name before the year may match either group, so the columns are renamed by position.
    headers = headers.dropna(axis=1, how="all")
    headers.columns = pd.Index([*("sex", "race")[: headers.shape[1] - 1], "year"])
    long_frame = headers.loc[headers.index.repeat(len(frame))].set_axis(
        frame.index.tolist() * len(headers)
    )
    ages = frame.iloc[:, 0].tolist() * len(headers)
    return long_frame.assign(age=ages, rate=frame.iloc[:, 1:].to_numpy().ravel(order="F"))
