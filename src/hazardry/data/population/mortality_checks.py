"""Rejects mortality rates and ages that no human population has, and names the likely cause."""

from typing import Any

import numpy as np
import pandas as pd

from hazardry.arrays import FloatArray
from hazardry.data.columns.conversion import raise_for_invalid_rows
from hazardry.data.outcome import Outcome
from hazardry.data.population.time_units import TIME_UNITS
from hazardry.errors import DataError

# No human has reached this age, so a greater one is an error in the data or its units.
MAX_AGE = 130
# A Gompertz-Makeham curve through the adult mortality of high-income countries around 2000.
_MAKEHAM_RATE = 5e-4
_RATE_AT_75 = 0.03
_GOMPERTZ_SHAPE = 0.095
# The range of ages over which a table is compared with that curve.
_ADULT_AGES = 30, 90
# Recorded populations lie between about 0.3 and 10 times that curve.
_MIN_RATIO = 0.2
_MAX_RATIO = 25
# A falling rate that starts above this suggests that survival and death probabilities were swapped.
_SWAPPED_COLUMN_RATE = 0.9
# An age in whole years is up to 1 below the exact one.
_AGE_TOLERANCE = 1
# An earlier entry, in years, may equal an infant's age by coincidence.
_MIN_ENTRY_AGE = 2
# The times are ages if the entry time equals the age in more than this fraction of the rows.
_ENTRY_AGE_FRACTION = 0.9


def check_mortality(rates: FloatArray, ages: FloatArray, name: str, kind: str) -> None:
    """Raise `DataError` for implausible yearly `rates` at `ages`.

    They come from the column `name`, whose `kind` is "rate", "probability" or "survival". A table
    that does not rise with age is accepted as deliberate, unless its rates are extremely high.
    """
    is_adult = (ages >= _ADULT_AGES[0]) & (ages <= _ADULT_AGES[1]) & (rates > 0)
    if not is_adult.any():
        return
    rates, ages = rates[is_adult], ages[is_adult]
    typical_rates = _MAKEHAM_RATE + _RATE_AT_75 * np.exp(_GOMPERTZ_SHAPE * (ages - 75))
    ratio = np.median(rates / typical_rates)
    youngest_rate, oldest_rate = (np.median(rates[ages == age]) for age in (ages.min(), ages.max()))
    if oldest_rate < youngest_rate > _SWAPPED_COLUMN_RATE:
        keyword = "probability" if kind == "survival" else "survival"
        event = "dying" if kind == "survival" else "surviving"
        cause = f"It is probably the probability of {event} in a year: pass {keyword}={name!r}"
    elif oldest_rate <= youngest_rate or _MIN_RATIO <= ratio <= _MAX_RATIO:
        return
    elif ratio < 1:
        unit = min(
            ("days", "weeks", "months"), key=lambda unit: abs(np.log(ratio * TIME_UNITS[unit]))
        )
        cause = f"It is probably per {unit.removesuffix('s')}: pass rate_unit={unit!r}"
    else:
        per = min((100, 1000, 100_000), key=lambda count: abs(np.log(ratio / count)))
        cause = f"It is probably per {per:,} people: pass per={per}"
    raise DataError(
        f"The life table's {name!r} gives a yearly death rate of {youngest_rate:.3g} at age "
        f"{ages.min():g} and {oldest_rate:.3g} at {ages.max():g}, which no population has. "
        f"{cause}. To use it as it is, pass rate_unit='years'."
    )


def check_attained_ages(age: pd.Series[Any], outcome: Outcome, time_unit: str) -> None:
    """Raise `DataError` if the follow-up is impossible for subjects with this `age` at time 0."""
    years = outcome.time / TIME_UNITS[time_unit]
    entry_ages = outcome.start / TIME_UNITS[time_unit]
    is_entry_age = np.abs(entry_ages - age.to_numpy()) <= _AGE_TOLERANCE
    if (is_entry_age & (entry_ages > _MIN_ENTRY_AGE)).mean() > _ENTRY_AGE_FRACTION:
        raise DataError(
            f"The entry times equal {age.name!r}, so the times are ages, to which the life table "
            'would add the age again. Pass time_scale="age" to hz.LifeTable.'
        )
    attained = pd.Series(age.to_numpy() + years, age.index, name="attained age")
    raise_for_invalid_rows(
        attained.to_numpy() > MAX_AGE,
        [age, attained],
        f"An attained age cannot exceed {MAX_AGE} years",
        f"Check that the times are in {time_unit}, as `time_unit` says. If they are ages, pass "
        'time_scale="age" to hz.LifeTable.',
    )
