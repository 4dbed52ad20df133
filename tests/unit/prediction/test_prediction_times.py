"""Per-row prediction times: `horizon`, and a column name in `times`."""

import functools

import numpy as np
import pandas as pd
import pytest
from registry import RELATIVE_SURVIVAL_OPTIONS, simulate_patients
from support import get_coefficient_column, simulate_trial

import hazardry as hz
from hazardry.cli.main import main

DATA = simulate_trial(200)
UNITS = pd.DataFrame({"arm": ["control", "drug", "drug"], "age": [0.5, -1, -1]}).assign(
    tenure=[0, 4, 6.5], due=[2, 4, 12], period=[1, 2, 3]
)


@functools.cache
def fit_weibull():
    return hz.fit("Surv(time, status) ~ arm + age", DATA)


def compute_risks(end_times):
    """Return each unit's Weibull probability of failure by `end_times`, given its tenure."""
    kappa, alpha, drug_effect, age_effect = get_coefficient_column(fit_weibull())
    hazard_ratio = np.exp(drug_effect * (UNITS.arm == "drug") + age_effect * UNITS.age)
    hazard_increment = (kappa * end_times) ** alpha - (kappa * UNITS.tenure) ** alpha
    return -np.expm1(-hazard_ratio * hazard_increment).to_numpy()


@pytest.mark.parametrize(
    ("arguments", "end_times"),
    [
        ({"horizon": 3}, UNITS.tenure + 3),
        ({"horizon": "period"}, UNITS.tenure + UNITS.period),
        ({"times": "due"}, UNITS.due),
    ],
)
def test_prediction_uses_per_row_times(arguments, end_times):
    table = fit_weibull().predict("cdf", UNITS, given="tenure", **arguments)
    assert table.time.tolist() == end_times.tolist()
    assert table.estimate.to_numpy() == pytest.approx(compute_risks(end_times))
    average = fit_weibull().predict("cdf", UNITS, given="tenure", average=True, **arguments)
    assert average.estimate[0] == pytest.approx(compute_risks(end_times).mean())
    assert ("horizon" in table) == ("horizon" in average) == ("horizon" in arguments)


@pytest.mark.parametrize(
    ("quantity", "options"),
    [
        ("survival", {"interval": "normal", "draws": 50}),
        ("hazard", {}),
        ("hazard_velocity", {}),
        ("rmst", {"discount": 0.03}),
        ("crude_excess", {}),
        ("expected_survival", {}),
    ],
)
def test_horizon_matches_single_row_prediction_at_absolute_time(quantity, options):
    data = simulate_patients(200).join(DATA[["time", "status"]])
    fit = hz.fit("Surv(time, status) ~ arm", data, **RELATIVE_SURVIVAL_OPTIONS)
    units = data[:3].assign(tenure=[0, 4, 9])
    table = fit.predict(quantity, units, given="tenure", horizon=[1, 5], **options)
    expected = [
        fit.predict(
            quantity, units[i : i + 1], given=tenure, times=[tenure + 1.0, tenure + 5], **options
        )
        for i, tenure in enumerate(units.tenure)
    ]
    assert table.pop("horizon").tolist() == [1, 5] * 3
    pd.testing.assert_frame_equal(table, pd.concat(expected, ignore_index=True), rtol=1e-6)


def test_missing_time_gives_missing_estimate():
    table = fit_weibull().predict("cdf", UNITS.assign(due=[2, None, 0]), times="due")
    assert table.estimate.isna().tolist() == [False, True, False]
    assert table.estimate[2] == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"times": 3}, "precedes `given` in 2 of 3 rows.*horizon="),
        ({"times": 9, "horizon": 3}, "only one"),
        ({"horizon": -1}, "`horizon` must be finite and not negative"),
        ({"times": "age"}, "`times` must be finite and not negative"),
    ],
)
def test_invalid_times_raise_data_error(arguments, message):
    with pytest.raises(hz.DataError, match=message):
        fit_weibull().predict("cdf", UNITS, given="tenure", **arguments)


@pytest.mark.parametrize(
    ("flags", "end_times"),
    [(["--horizon", "3"], UNITS.tenure + 3), (["--times", "due"], UNITS.due)],
)
def test_predict_command_accepts_horizon_and_time_column(flags, end_times, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fit_weibull().save("model.json")
    UNITS.to_csv("units.csv")
    request = ["--quantity", "cdf", "--given", "tenure", *flags, "--output", "risks.csv"]
    assert main(["predict", "model.json", "units.csv", *request]) == 0
    assert pd.read_csv("risks.csv").estimate.to_numpy() == pytest.approx(compute_risks(end_times))


def test_waning_contrast_names_waning_arm():
    for arms in (["control", "drug"], ["drug", "control"]):
        table = fit_weibull().contrast("rmst", between={"arm": arms}, times=9, waning=(2, 4))
        assert table.waning.tolist() == [f"arm={arms[1]} wanes to arm={arms[0]}"]
