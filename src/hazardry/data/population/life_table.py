"""Population life tables, which supply the background hazard of relative survival models."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from hazardry.arrays import FloatArray, IndexArray
from hazardry.data.columns.conversion import (
    format_value,
    normalize_column,
    raise_for_invalid_rows,
    to_float_array,
)
from hazardry.data.columns.levels import MAX_LISTED_LEVELS, encode_levels, find_levels
from hazardry.data.formula.values import Columns
from hazardry.data.outcome import Outcome
from hazardry.data.population.life_table_layouts import (
    find_key_columns,
    find_value_column,
    get_sex,
    read_key_column,
    read_long_table,
)
from hazardry.data.population.mortality_checks import MAX_AGE, check_attained_ages, check_mortality
from hazardry.data.population.population_hazard import PopulationHazard
from hazardry.data.population.time_units import TIME_UNITS
from hazardry.data.table import Table
from hazardry.errors import DataError, format_count, format_list, make_unknown_name_error
from hazardry.filesystem.paths import apply_encoding

# Limits the memory of the dense array of rates, which a mistaken stratum column would inflate.
_MAX_CELL_COUNT = 20_000_000
# From this age, a rate may be missing because nobody was alive. The previous age's rate applies.
_SPARSE_AGE = 90
# From this age, a rate of 0 means that the few survivors did not die, and is replaced likewise.
_VERY_SPARSE_AGE = 100
# A yearly rate this high is probably per 1,000 people or more.
_MAX_RATE = 50
# A table may end with certain death, which no finite hazard gives, so probabilities are capped.
_MAX_DEATH_PROBABILITY = 0.9999
# A calendar year further outside the table is probably in another format, such as two digits.
_MAX_YEAR_DISTANCE = 50
_PER_REMEDY = "If it is per 1,000, pass per=1000."
_TIME_SCALES = ("follow_up", "age")


class LifeTable:
    """A population's death rates, by age, calendar year and any strata.

        hz.LifeTable("Mx_1x1.txt", columns={"age": "age_at_diagnosis", "year": "diagnosed"})

    Args:
        data: A frame or a file, with one row for each age, year and stratum, or in the layout of
            the HMD, the ONS, Stata's popmort files or R's rate tables. A row applies from its age
            and year up to the next, and the last age and year apply indefinitely.
        rate: The column of hazards. By default it is `rate`, `mx`, `hazard` or `Freq`.
        probability: Instead of `rate`, a column of one-year death probabilities, such as `qx`.
        survival: Instead of `rate`, a column of one-year survival probabilities, such as `prob`.
        rate_unit: The time unit of those values: "days", "weeks", "months" or "years". By
            default it is years, and mortality that no human population has is an error.
        per: The denominator of those values, such as 1000 for rates per 1,000 people.
        age: The column of ages in years. By default it is `age`, `_age` or `x`.
        year: The column of calendar years. By default it is `year` or `_year`, if there is one.
        strata: Columns such as sex; by default all the others.
        columns: Maps the table's column names to those in the subjects' data, where they differ.
            A subject's age and year are those at time 0, and may be fractional.
        levels: The table's level for each of the subjects' values in a stratum, where they are
            coded differently, as in {"sex": {1: "male", 2: "female"}}.
        time_scale: "age" if the model's times are ages. The subjects' age and year, at any one
            moment, then only give the year of birth.
        encoding: The text encoding of a file. By default it is detected.
    """

    time_scale: str
    # The names of the axes of `_rates`: the strata, then the age and any year.
    _keys: list[str]
    # For each key, its column in the subjects' data and its values in the table.
    _input_names: list[str]
    _levels: list[list[Any]]
    _has_year: bool
    _rates: FloatArray
    _recodings: dict[str, list[Any]]

    def __init__(
        self,
        data: object,
        *,
        rate: str | None = None,
        probability: str | None = None,
        survival: str | None = None,
        rate_unit: str | None = None,
        per: float = 1,
        age: str | None = None,
        year: str | None = None,
        strata: str | Sequence[str] | None = None,
        columns: Mapping[str, str] | None = None,
        levels: Mapping[str, Mapping[Any, Any]] | None = None,
        time_scale: str = "follow_up",
        encoding: str | None = None,
    ) -> None:
        if time_scale not in _TIME_SCALES:
            raise make_unknown_name_error("time_scale", time_scale, _TIME_SCALES)
        if rate_unit is not None and rate_unit not in TIME_UNITS:
            raise make_unknown_name_error("rate_unit", rate_unit, TIME_UNITS)
        if not (isinstance(per, Real) and 0 < per < np.inf):
            raise DataError(f"`per` must be a number of people, such as 1000, but is {per!r}.")
        names_by_kind = {"survival": survival, "probability": probability, "rate": rate}
        kind, value_name = next((item for item in names_by_kind.items() if item[1]), ("rate", None))
        table = read_long_table(apply_encoding(data, encoding), value_name)
        if value_name is None:
            value_name, kind = find_value_column(table)
        sources, axes = find_key_columns(table, value_name, age, year, strata)
        selected = table.select([*sources.values(), value_name])
        frame = {
            key: read_key_column(selected[name], is_axis=key in axes)
            for key, name in sources.items()
        }
        self.time_scale = time_scale
        self._keys = list(sources)
        self._has_year = len(axes) > 1
        self._input_names = _map_keys_to_inputs(sources, columns or {})
        ages = frame[axes[0]].to_numpy()
        value_column = normalize_column(selected[value_name])
        rates = _convert_to_rates(value_column, kind, per) * TIME_UNITS[rate_unit or "years"]
        if rate_unit != "years":
            check_mortality(rates, ages, value_name, kind)
        rule = f"A rate per person-year must be below {_MAX_RATE}"
        raise_for_invalid_rows(rates >= _MAX_RATE, value_column, rule, _PER_REMEDY)
        if self._has_year:
            # The HMD has no rates at all for some years of war. The previous year's apply.
            is_present = pd.Series(~np.isnan(rates)).groupby(frame[self._keys[-1]].to_numpy())
            has_rates = is_present.transform("any").to_numpy(bool)
            frame = {key: column[has_rates] for key, column in frame.items()}
            rates = rates[has_rates]
        self._levels = [
            np.unique(column).tolist() if key in axes else find_levels(column)
            for key, column in frame.items()
        ]
        self._rates = self._build_rate_array(frame, rates)
        self._recodings = self._validate_recodings(levels or {})

    @property
    def _stratum_count(self) -> int:
        return len(self._keys) - 1 - self._has_year

    def _validate_recodings(self, levels: Mapping[str, Mapping[Any, Any]]) -> dict[str, list[Any]]:
        """Return, for each stratum in `levels`, the subjects' values and their level indices."""
        recodings = {}
        strata = self._keys[: self._stratum_count]
        for key, mapping in levels.items():
            if key not in strata:
                raise make_unknown_name_error("stratum of the life table named", key, strata)
            table_levels = self._levels[strata.index(key)]
            indices = _match_levels(pd.Series(list(mapping.values()), dtype=object), table_levels)
            if (indices < 0).any():
                level = list(mapping.values())[indices.argmin()]
                raise make_unknown_name_error(f"{key} in the life table named", level, table_levels)
            recodings[key] = [list(map(format_value, mapping)), indices.tolist()]
        return recodings

    def _build_rate_array(self, frame: Columns, rates: FloatArray) -> FloatArray:
        """Return the `rates` as a dense array with one axis for each key column in `frame`."""
        shape = [len(levels) for levels in self._levels]
        remedy = "If one of those is not a stratum, name the right ones in `strata`."
        if not 0 < np.prod(shape, dtype=float) <= _MAX_CELL_COUNT:
            raise DataError(
                f"The life table's {format_list(self._keys)} make no cells or too many. {remedy}"
            )
        pairs = zip(self._keys, self._levels, strict=True)
        cells = np.ravel_multi_index(
            [encode_levels(frame[key], levels) for key, levels in pairs], shape
        )
        keys = [frame[name] for name in self._keys]
        raise_for_invalid_rows(
            pd.Index(cells).duplicated(),
            keys,
            "A life table must have each cell once",
            "Add its strata.",
        )
        rate_array = np.full(shape, np.nan)
        rate_array.flat[cells] = rates
        rates_by_age = np.moveaxis(rate_array, self._stratum_count, 0)
        for index, age in enumerate(self._levels[self._stratum_count]):
            if index and age >= _SPARSE_AGE:
                is_missing = np.isnan(rates_by_age[index]) | (
                    (rates_by_age[index] == 0) & (age >= _VERY_SPARSE_AGE)
                )
                rates_by_age[index] = np.where(
                    is_missing, rates_by_age[index - 1], rates_by_age[index]
                )
        if np.isnan(rate_array).any():
            missing_cell = np.argwhere(np.isnan(rate_array))[0]
            label = " and ".join(
                f"{key} = {format_value(levels[index])}"
                for key, levels, index in zip(self._keys, self._levels, missing_cell, strict=True)
            )
            raise DataError(f"The life table has no rate for {label}. Add it. {remedy}")
        return rate_array

    @property
    def inputs(self) -> list[str]:
        """The names of the columns that it reads from the subjects' data."""
        needs_age = self._has_year or self.time_scale != "age"
        return self._input_names[: None if needs_age else -1]

    def _encode_stratum(self, index: int, column: "pd.Series[Any]") -> IndexArray:
        """Return the index of each value in `column` among the levels of the stratum at `index`."""
        codes = _match_levels(column, self._levels[index])
        if recoding := self._recodings.get(self._keys[index]):
            value_indices = encode_levels(column, recoding[0])
            codes = np.where(value_indices < 0, codes, np.array(recoding[1])[value_indices])
        return codes

    def build_population_hazard(
        self, columns: Columns, units_per_year: float, row_count: int
    ) -> PopulationHazard:
        """Return the population hazard of the subjects in `columns`.

        `units_per_year` is the length of a year in the data's time unit. Missing values raise no
        error: the caller must check for them.
        """
        stratum_count = self._stratum_count
        input_columns = [columns[name] for name in self.inputs]
        stratum = np.zeros(row_count, np.intp)
        for index, column in enumerate(input_columns[:stratum_count]):
            levels = self._levels[index]
            codes = self._encode_stratum(index, column)
            rule = f"The life table has only {format_list(levels, MAX_LISTED_LEVELS)}"
            remedy = (
                f"Give hz.LifeTable each value's level: levels={{{self._keys[index]!r}: {{...}}}}."
            )
            raise_for_invalid_rows((codes < 0) & column.notna().to_numpy(), column, rule, remedy)
            stratum = stratum * len(levels) + codes.clip(min=0)
        ages = np.array(self._levels[stratum_count])
        years = np.array(self._levels[-1] if self._has_year else [0])
        age = year = np.zeros(row_count)
        if len(input_columns) > stratum_count:
            age_column = input_columns[stratum_count]
            age = to_float_array(age_column, "An age")
            min_age = 0 if self.time_scale == "age" else ages[0]
            rule = (
                f"An age must be in years, from the life table's first ({ages[0]:g}) to {MAX_AGE}"
            )
            remedy = "Correct it, or extend the table."
            raise_for_invalid_rows((age < min_age) | (age > MAX_AGE), age_column, rule, remedy)
        if self._has_year:
            year = to_float_array(input_columns[-1], "A year")
            rule = (
                f"A year must be within {_MAX_YEAR_DISTANCE} of the life table's "
                f"({years[0]:g} to {years[-1]:g})"
            )
            distance = np.abs(year - year.clip(*years[[0, -1]]))
            raise_for_invalid_rows(
                distance > _MAX_YEAR_DISTANCE, input_columns[-1], rule, "Write it as 2004.5."
            )
        if self.time_scale == "age":
            # Time 0 is birth. Multiplying by 0 keeps a missing age missing.
            age, year = 0 * age, year - age
        rates = self._rates.reshape(-1, len(ages), len(years))
        return PopulationHazard(rates, ages, years, units_per_year, stratum, age, year)

    def check_follow_up(self, table: Table, outcome: Outcome, time_unit: str) -> None:
        """Raise `DataError` if the times or value labels in `table` contradict this life table."""
        frame = table.select(self.inputs)
        for index, name in enumerate(self.inputs[: self._stratum_count]):
            for label, code in table.names.get_label_codes(name).items():
                code_index, label_index = (
                    self._encode_stratum(index, pd.Series([value]))[0] for value in (code, label)
                )
                if code_index != label_index and min(code_index, label_index) >= 0:
                    raise DataError(
                        f"In the data, {name} = {code:g} is {label!r}, but in the life table it is "
                        f"{self._levels[index][code_index]!r}. Give hz.LifeTable the right "
                        "`levels`."
                    )
        age = pd.Series(0.0, frame.index, name="age at time 0")
        if self.time_scale != "age":
            name = self.inputs[self._stratum_count]
            age = pd.Series(
                to_float_array(normalize_column(frame[name]), "An age"), frame.index, name=name
            )
        # A table with one age is a constant hazard, which any age may have.
        if len(self._levels[self._stratum_count]) > 1:
            check_attained_ages(age, outcome, time_unit)

    @property
    def state(self) -> dict[str, Any]:
        """The table's contents by saved key. "time_scale" and "recodings" are optional."""
        state: dict[str, Any] = {
            "keys": self._keys,
            "levels": self._levels,
            "dated": self._has_year,
            "columns": self._input_names,
            "rates": self._rates,
        }
        if self.time_scale == "age":
            state["time_scale"] = self.time_scale
        if self._recodings:
            state["recodings"] = self._recodings
        return state

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> LifeTable:
        """Return the life table that has this `state`."""
        table = cls.__new__(cls)
        table._keys = list(state["keys"])
        table._input_names = list(state["columns"])
        table._levels = list(state["levels"])
        table._has_year = bool(state["dated"])
        table._rates = np.array(state["rates"], float).reshape(list(map(len, table._levels)))
        table.time_scale = state.get("time_scale", "follow_up")
        table._recodings = dict(state.get("recodings", {}))
        return table

    def __repr__(self) -> str:
        return f"LifeTable of {format_count(self._rates.size, 'rate')} by {format_list(self._keys)}"


def _map_keys_to_inputs(sources: Mapping[str, str], columns: Mapping[str, str]) -> list[str]:
    """Return the subjects' column for each key. `columns` may name a key or its source column."""
    for name in columns.keys() - {*sources, *sources.values()}:
        raise make_unknown_name_error("age, year or stratum of the life table named", name, sources)
    return [columns.get(key, columns.get(source, key)) for key, source in sources.items()]


def _convert_to_rates(column: pd.Series[Any], kind: str, per: float) -> FloatArray:
    """Convert a `column` of this `kind`, per `per` people, to hazards. Missing values stay NaN."""
    values = to_float_array(column, "A rate") / per
    if kind == "rate":
        raise_for_invalid_rows(values < 0, column, "A rate cannot be negative", "Correct it.")
        return values
    raise_for_invalid_rows(
        (values < 0) | (values > 1), column, "A probability must lie from 0 to 1", _PER_REMEDY
    )
    death_probabilities = 1 - values if kind == "survival" else values
    return -np.log1p(-np.minimum(death_probabilities, _MAX_DEATH_PROBABILITY))


def _match_levels(column: pd.Series[Any], levels: Sequence[Any]) -> IndexArray:
    """Return indices as `encode_levels` does, but match any spelling of a sex, as in M or Males."""
    codes = encode_levels(column, levels)
    sexes = list(map(get_sex, levels))
    if (codes >= 0).all() or not all(sexes):
        return codes
    value_indices, values = pd.factorize(column)
    sex_indices = [sexes.index(sex) if (sex := get_sex(value)) in sexes else -1 for value in values]
    return np.where(codes < 0, np.array([*sex_indices, -1])[value_indices], codes)
