"""Weights, strata and time-varying covariates in the nonparametric estimators."""

import numpy as np
import pandas as pd
import pytest
from registry import RELATIVE_SURVIVAL_OPTIONS
from support import simulate_trial

import hazardry as hz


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
WEIGHTED = {"sampling_weights": "w"}


def test_weight_scale_does_not_affect_tests_or_intervals():
    def compute_tables(factor):
        data, formula = LUNG.assign(w=LUNG.w * factor), "Surv(time, event) ~ scale(age) + sex"
        model = hz.cox(formula, data, weights="w")
        hazard = hz.kaplan_meier("Surv(time, event) ~ 1", data, weights="w").hazard()
        return model.coefficients, model.schoenfeld_test(), hazard

    for first, second in zip(compute_tables(1), compute_tables(0.013), strict=True):
        pd.testing.assert_frame_equal(first, second, rtol=1e-6)


def test_robust_schoenfeld_p_values_are_calibrated_under_the_null():
    rng, p_values = np.random.default_rng(0), []
    for _ in range(100):
        x = rng.normal(size=300)
        data = {"time": rng.exponential(np.exp(-0.5 * x)), "x": x, "w": rng.uniform(0.2, 3, 300)}
        p_values.append(hz.cox("Surv(time) ~ x", data, **WEIGHTED).schoenfeld_test().p_value[0])
    # Three standard errors of the mean of 100 uniform values.
    assert np.mean(p_values) == pytest.approx(0.5, abs=0.087)


def test_cox_supports_thousands_of_matched_pairs(tmp_path):
    # The treated member fails first in 800 pairs and second in 400.
    treated = [1, 0] * 800 + [0, 1] * 400
    data = pd.DataFrame({"pair": np.arange(2400) // 2, "t": [1, 2] * 1200, "treated": treated})
    data = data.assign(site=(data.pair // 40).map("S{}".format), block=data.pair % 40)
    for strata in ("pair", ["site", "block"]):
        fit = hz.cox("Surv(t) ~ treated", data, strata=strata)
        assert fit.coefficients.estimate[0] == pytest.approx(np.log(2))
        assert fit.coefficients.std_error[0] == pytest.approx(np.sqrt(1 / 800 + 1 / 400))
        assert fit.concordance == pytest.approx(2 / 3)
        statistic = hz.logrank("Surv(t) ~ treated", data, strata=strata).statistic
        assert statistic == pytest.approx(400**2 / 1200)
        fit.save(tmp_path / "cox.json", baseline_hazard=True)
        # The first jump is 1 / (2 + 1), and the relative risks are 2 and 1.
        survival = hz.load(tmp_path / "cox.json").predict("survival", data[-2:], times=1).estimate
        assert survival.tolist() == pytest.approx(np.exp([-1 / 3, -2 / 3]))


@pytest.mark.parametrize("slope", [0, 15, 30, 200])
def test_cox_is_invariant_to_a_time_trend_common_to_all_subjects(slope):
    data = simulate_trial(40).assign(
        time=lambda rows: np.ceil(rows.time * 2).astype(int), age=lambda rows: 8 * rows.age
    )
    rows = data.loc[data.index.repeat(data.time)]
    rows = rows.assign(start=rows.groupby(level=0).cumcount())
    formula = f"Surv(start, start + 1, status & start + 1 == time) ~ I(age + {slope} * start)"
    fit, expected = hz.cox(formula, rows), hz.cox("Surv(time, status) ~ age", data)
    assert fit.status == "converged"
    for key in ("estimate", "std_error"):
        assert fit.coefficients[key][0] == pytest.approx(expected.coefficients[key][0], rel=1e-6)


def test_pohar_perme_supports_standardization_and_weights():
    data = simulate_trial(200).assign(age=lambda rows: 65 + 8 * rows.age, sex="f", year=2000, w=2.5)
    data = data.assign(band=np.where(data.age > 65, "old", "young"))
    options = {**RELATIVE_SURVIVAL_OPTIONS, "times": [0, 1, 3]}
    standard = {"band": {"young": 3, "old": 1}}
    actual = hz.pohar_perme("Surv(time, status) ~ arm", data, standardise=standard, **options)
    cells = hz.pohar_perme("Surv(time, status) ~ band + arm", data, **options)
    old, young = cells[:6], cells[6:].reset_index()
    assert actual.estimate.tolist() == pytest.approx(0.25 * old.estimate + 0.75 * young.estimate)
    expected_errors = np.hypot(0.25 * old.std_error, 0.75 * young.std_error)
    assert actual.std_error.tolist() == pytest.approx(expected_errors)
    weighted = hz.pohar_perme("Surv(time, status) ~ band + arm", data, **options, **WEIGHTED)
    pd.testing.assert_frame_equal(weighted.drop(columns="n_risk"), cells.drop(columns="n_risk"))
    data.loc[:9, ["time", "status"]] = 0, 1
    assert hz.pohar_perme("Surv(time, status) ~ 1", data, **options).estimate[0] == pytest.approx(
        0.95
    )
