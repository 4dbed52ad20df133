"""Reading life tables in their publishers' layouts, and rejecting implausible ones."""

import itertools
import json

import numpy as np
import pandas as pd
import pyreadstat
import pytest
import xlsxwriter
from registry import LIFE_TABLE, compute_death_rate, make_death_rate_table
from support import get_coefficient_column, simulate_trial

import hazardry as hz
from hazardry.cli.main import main

RATES, AGES, YEARS = make_death_rate_table(), range(100), range(1995, 2016)
PATIENTS = simulate_trial(200).assign(
    age=lambda rows: 68 + 7 * rows.age,
    sex=lambda rows: np.where(rows.index % 2, "m", "f"),
    year=lambda rows: 1996.5 + rows.index % 9,
)
FORMULA = "Surv(time, status) ~ arm"


def fit_relative_survival(table, data=PATIENTS, formula=FORMULA):
    return hz.fit(formula, data, background=table, time_unit="years")


def write_hmd(directory):
    lines = [
        "Utopia, Death rates (period 1x1), \tLast modified: 12 Sep 2020;  Methods Protocol",
        "",
    ]
    lines.append("  Year          Age             Female            Male           Total")
    for year, age in itertools.product(YEARS, range(111)):
        female, male = (f"{compute_death_rate(sex, age, year):.15f}" for sex in "fm")
        female, male = (female, male) if age < 105 else ("0.000000", ".")
        lines.append(f"  {year}   {age:>9}{'+' if age == 110 else ' '}   {female}   {male:>9}    .")
    (path := directory / "Mx_1x1.txt").write_text("\n".join(lines))
    return path, {}


def write_ons(directory):
    with xlsxwriter.Workbook(path := directory / "national.xlsx") as workbook:
        workbook.add_worksheet("Contents").write_row(0, 0, ["Published", 2020])
        for year in reversed(YEARS):
            sheet = workbook.add_worksheet(f"{year - 1}-{year + 1}")
            sheet.write(0, 0, "National life tables")
            for first_column, sex, title in ((0, "m", "Males"), (7, "f", "Females")):
                sheet.write(4, first_column, title)
                sheet.write_row(5, first_column, ["age", "mx", "qx", "lx", "dx", "ex"])
                for age in AGES:
                    rate = compute_death_rate(sex, age, year)
                    sheet.write_row(6 + age, first_column, [age, rate, -np.expm1(-rate), 9, 1, 5])
    return path, {}


def write_popmort(directory):
    table = RATES.rename(columns={"age": "_age", "year": "_year"})
    table = table.assign(sex=(table.sex == "f") * 1, prob=np.exp(-table.pop("rate")))
    labels = {"sex": {0: "Males", 1: "Females"}}
    pyreadstat.write_dta(table, path := directory / "popmort.dta", variable_value_labels=labels)
    return path, {}


def write_r_long(directory):
    table = RATES.assign(sex=RATES.sex.map({"f": "female", "m": "male"}), Freq=RATES.rate / 365.25)
    table.drop(columns="rate").to_csv(path := directory / "survexp.csv")
    return path, {"rate_unit": "days"}


def write_r_wide(directory):
    table = {
        f"{name}.{year}": compute_death_rate(name[0], np.array(AGES), year) / 365.25
        for year, name in itertools.product(YEARS, ("male", "female"))
    }
    pd.DataFrame(table).to_csv(path := directory / "survexp.csv")
    return path, {"rate_unit": "days"}


@pytest.mark.parametrize(
    "write_table", [write_hmd, write_ons, write_popmort, write_r_long, write_r_wide]
)
def test_published_layout_gives_the_same_fit(write_table, tmp_path, capsys):
    path, options = write_table(tmp_path)
    expected = fit_relative_survival(LIFE_TABLE).log_likelihood
    assert fit_relative_survival(hz.LifeTable(path, **options)).log_likelihood == pytest.approx(
        expected
    )
    coded_patients = PATIENTS.assign(sex=1 + (PATIENTS.sex == "f")).rename(columns={"age": "agedx"})
    coded_patients.to_csv(data_path := tmp_path / "patients.csv")
    command = ["fit", str(data_path), FORMULA, f"--background={path}", "--time-unit=years"]
    command += ["--life-table-columns=age=agedx", "--format=json"]
    command += [f"--life-table={name}={value}" for name, value in options.items()]
    assert main(command) == 2
    assert main([*command, "--life-table-levels=sex:1=male", "--life-table-levels=sex:2=F"]) == 0
    assert json.loads(capsys.readouterr().out)["log_likelihood"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("values", "options", "remedy"),
    [
        (RATES.rate / 365.25, {}, {"rate_unit": "days"}),
        (RATES.rate / 12, {}, {"rate_unit": "months"}),
        (RATES.rate * 100, {}, {"per": 100}),
        (RATES.rate * 1e5, {}, {"per": 100_000}),
        (np.exp(-RATES.rate), {}, {"survival": "rate"}),
        (np.exp(-RATES.rate), {"probability": "rate"}, {"survival": "rate"}),
        (-np.expm1(-RATES.rate), {"survival": "rate"}, {"probability": "rate"}),
    ],
)
def test_implausible_mortality_error_names_the_correcting_argument(values, options, remedy):
    ((name, value),) = remedy.items()
    with pytest.raises(hz.DataError, match=f"pass {name}={value!r}"):
        hz.LifeTable(RATES.assign(rate=values), **options)
    corrected = hz.LifeTable(RATES.assign(rate=values), **remedy)
    np.testing.assert_allclose(corrected.state["rates"], LIFE_TABLE.state["rates"], rtol=1e-9)


def test_impossible_attained_ages_are_rejected():
    with pytest.raises(hz.DataError, match=r"attained age.*times are in years"):
        fit_relative_survival(LIFE_TABLE, formula="Surv(time * 365.25, status) ~ arm")
    with pytest.raises(hz.DataError, match="attained age"):
        hz.pohar_perme(
            "Surv(time * 12) ~ 1", PATIENTS, background=LIFE_TABLE, time_unit="years", times=1
        )
    # These ages stay below 130 even when they are counted twice.
    with pytest.raises(hz.DataError, match='time_scale="age"'):
        fit_relative_survival(
            LIFE_TABLE, PATIENTS.assign(age=PATIENTS.age / 2), "Surv(age, age + time, 1) ~ 1"
        )


def test_age_time_scale_equals_follow_up_time_scale_for_constant_excess_hazard(tmp_path):
    # With a constant excess hazard, the fit does not depend on the time origin.
    options = {"baseline": "exponential", "time_unit": "years"}
    expected = hz.fit(FORMULA, PATIENTS, background=LIFE_TABLE, **options)
    table = hz.LifeTable(RATES, time_scale="age")
    fit = hz.fit("Surv(age, age + time, status) ~ arm", PATIENTS, background=table, **options)
    pd.testing.assert_series_equal(
        get_coefficient_column(fit), get_coefficient_column(expected), rtol=1e-7
    )
    assert fit.aic == pytest.approx(expected.aic)
    fit.save(tmp_path / "model.json")
    patient = {"arm": "drug", "sex": "f", "age": 70, "year": 2000}
    actual = hz.load(tmp_path / "model.json").predict("survival", patient, times=75, given=70)
    assert actual.estimate[0] == pytest.approx(
        expected.predict("survival", patient, times=5).estimate[0]
    )
    undated = hz.LifeTable(RATES.query("year == 2000").drop(columns="year"), time_scale="age")
    assert undated.inputs == ["sex"]


def test_conflicting_value_labels_are_rejected(tmp_path):
    table, path = hz.LifeTable(write_popmort(tmp_path)[0]), tmp_path / "patients.dta"
    labels = {"sex": {0: "Female", 1: "Male"}}
    coded_patients = PATIENTS.assign(sex=(PATIENTS.sex == "m") * 1)
    pyreadstat.write_dta(coded_patients, path, variable_value_labels=labels)
    with pytest.raises(
        hz.DataError, match="sex = 0 is 'Female', but in the life table it is 'Males'"
    ):
        fit_relative_survival(table, path)
