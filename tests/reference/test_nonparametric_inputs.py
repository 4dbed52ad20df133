"""Events at time 0, sampling weights, offsets and several strata columns, compared with R."""

import json
from pathlib import Path

import numpy as np
import pytest

import hazardry as hz

R_RESULTS = json.loads((Path(__file__).parents[1] / "r" / "nonparametric.json").read_text())
TIMES = [0, 10, 30, 60]


def make_weighted_lung():
    data = hz.datasets.lung().dropna(subset="ph.ecog")
    row_number = np.arange(1, len(data) + 1)
    time, event = np.where(row_number % 25 == 0, 0, data.time // 10), (data.status == 2) * 1
    return data.assign(
        time=time,
        event=event,
        w=0.3 + row_number * 7 % 11 / 4,
        entry=row_number % 4 * (time // 5),
        cause=event * (1 + row_number % 2),
    )


LUNG = make_weighted_lung()
POSITIVE_TIME_LUNG = LUNG[LUNG.time > 0]
WEIGHTED = {"sampling_weights": "w"}


@pytest.mark.parametrize(
    ("name", "outcome", "data", "options"),
    [
        ("kaplan_meier", "time", LUNG, {}),
        ("weighted_kaplan_meier", "time", LUNG, WEIGHTED),
        ("weighted_kaplan_meier", "time", LUNG.assign(w=LUNG.w * 30.5), {"weights": "w"}),
        ("late_kaplan_meier", "entry, time", POSITIVE_TIME_LUNG, WEIGHTED),
    ],
)
def test_kaplan_meier_matches_r(name, outcome, data, options, tmp_path):
    curves = hz.kaplan_meier(f"Surv({outcome}, event) ~ 1", data, **options)
    curves.save(tmp_path / "curves.json")
    for result in (curves, hz.load(tmp_path / "curves.json")):
        table, area = result.at(TIMES), result.rmst(60)
        for key in ("survival", "std_error", "cumulative_hazard"):
            assert table[key].tolist() == pytest.approx(R_RESULTS[name][key], rel=1e-9)
        margins = np.log(table.cumulative_hazard_upper / table.cumulative_hazard)[1:]
        errors = margins * table.cumulative_hazard[1:] / 1.959963984540054
        assert errors.tolist() == pytest.approx(R_RESULTS[name]["hazard_error"][1:], rel=1e-9)
        assert area.estimate[0] == pytest.approx(R_RESULTS[name]["rmst"], rel=1e-9)
        if "rmst_error" in R_RESULTS[name]:
            assert area.std_error[0] == pytest.approx(R_RESULTS[name]["rmst_error"], rel=1e-9)


def test_logrank_matches_r():
    test = hz.logrank("Surv(time, event) ~ I(age > 65)", LUNG, strata=["sex", "ph.ecog"], rho=1)
    assert test.statistic == pytest.approx(R_RESULTS["logrank"], rel=1e-9)
    for data, options in ((LUNG, WEIGHTED), (LUNG.assign(w=LUNG.w / 77), {"weights": "w"})):
        test = hz.logrank("Surv(time, event) ~ pmin(ph.ecog, 2)", data, strata="sex", **options)
        assert (test.statistic, test.df) == (
            pytest.approx(R_RESULTS["weighted_logrank"], rel=1e-9),
            2,
        )
    assert "taken as sampling weights" in test.notes[0]


@pytest.mark.parametrize(
    ("name", "formula", "data", "options"),
    [
        ("cox", "Surv(time, event) ~ age", LUNG, {"strata": ["sex", "ph.ecog"]}),
        ("offset_cox", "Surv(time, event) ~ age + offset(ph.ecog / 2)", LUNG, {}),
        (
            "weighted_cox",
            "Surv(entry, time, event) ~ age + ph.ecog",
            POSITIVE_TIME_LUNG,
            {"weights": "w", "strata": "sex"},
        ),
    ],
)
def test_cox_matches_r(name, formula, data, options):
    fit = hz.cox(formula, data, **options)
    for key, expected in R_RESULTS[name].items():
        assert fit.coefficients[key][: np.size(expected)].tolist() == pytest.approx(
            np.ravel(expected), rel=1e-6
        )
    if name == "cox":
        assert fit.concordance == pytest.approx(R_RESULTS["concordance"])


def test_aft_offset_has_the_sign_convention_of_survreg():
    fit = hz.fit(
        "Surv(time, event) ~ age + offset(log(sex))", POSITIVE_TIME_LUNG, baseline="lognormal"
    )
    assert fit.log_likelihood == pytest.approx(R_RESULTS["offset_aft"], abs=1e-7)


def test_weighted_aalen_johansen_matches_r():
    table = hz.aalen_johansen("Surv(time, cause) ~ 1", LUNG, times=TIMES, **WEIGHTED)
    for key, expected in R_RESULTS["incidence"].items():
        assert table[key].tolist() == pytest.approx(expected, rel=1e-9)
