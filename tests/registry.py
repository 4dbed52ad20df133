"""A synthetic life table and cancer-registry patients, with fixed or time-varying covariates."""

import numpy as np
import pandas as pd

import hazardry as hz


def compute_death_rate(sex, age, year):
    """Return the population's annual death rate.

    It is constant within each year of age and calendar year, and from age 99 and year 2015 on.
    """
    age, year = np.minimum(np.floor(age), 99), np.minimum(np.floor(year), 2015)
    return np.exp(-9.5 + 0.09 * age - 0.01 * (year - 2000) + 0.4 * (sex == "m"))


def make_death_rate_table():
    """Return a data frame with the death rate for each sex, age and calendar year."""
    levels = [["f", "m"], range(100), range(1995, 2016)]
    table = pd.MultiIndex.from_product(levels, names=["sex", "age", "year"]).to_frame(index=False)
    return table.assign(rate=compute_death_rate(table.sex, table.age, table.year))


LIFE_TABLE = hz.LifeTable(make_death_rate_table())
RELATIVE_SURVIVAL_OPTIONS = {"background": LIFE_TABLE, "time_unit": "years"}


def integrate_death_rate(patient, time):
    """Return the population cumulative hazard of `patient` from 0 to `time`, in years.

    The integral is exact, since it is split wherever the age or the calendar year increments.
    """
    year_offsets = np.arange(1, np.ceil(time) + 2)
    breakpoints = np.r_[0, time, year_offsets - patient.age % 1, year_offsets - patient.year % 1]
    breakpoints = np.unique(breakpoints.clip(0, time))
    midpoints = (breakpoints[1:] + breakpoints[:-1]) / 2
    segment_rates = compute_death_rate(
        patient.sex, patient.age + midpoints, patient.year + midpoints
    )
    return segment_rates @ np.diff(breakpoints)


def simulate_patients(row_count, seed=0):
    """Simulate the covariates of `row_count` patients, with about ten patients per site."""
    rng = np.random.default_rng(seed)
    columns = {"sex": rng.choice(["f", "m"], row_count), "age": rng.uniform(50, 90, row_count)}
    columns |= {"year": rng.uniform(1998, 2010, row_count), "arm": rng.integers(0, 2, row_count)}
    return pd.DataFrame(columns).assign(
        x=rng.normal(size=row_count), site=np.arange(row_count) % (row_count // 10 or 1)
    )


def simulate_covariate_paths(subject_count, seed=0):
    """Simulate three segments per subject, each with a start time `start_times` and a value of `x`.

    The columns `age` and `year` hold the values at time 0.
    """
    rng = np.random.default_rng(seed)
    rows = simulate_patients(subject_count, seed).assign(id=range(subject_count))
    rows = rows.loc[rows.index.repeat(3)].reset_index(drop=True)
    segment_ends = np.cumsum(rng.uniform(0.3, 1.5, (subject_count, 3)), axis=1)
    return rows.assign(
        since=(segment_ends - segment_ends[:, :1]).ravel(), x=rng.normal(size=3 * subject_count)
    )
