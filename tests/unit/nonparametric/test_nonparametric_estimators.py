"""Kaplan-Meier, log-rank and Cox, compared with closed forms and equivalent formulations."""

import numpy as np
import pandas as pd
import pytest
from support import get_coefficient_column, simulate_trial

import hazardry as hz

DATA = simulate_trial(150).assign(
    time=lambda rows: np.ceil(rows.time * 2), site=lambda rows: rows.index % 3
)
FORMULA = "Surv(time, status) ~ arm + age"


def make_approx(values):
    return pytest.approx(np.array(values, dtype=float), rel=1e-6, abs=1e-10, nan_ok=True)


def test_gehan_wilcoxon_statistic_matches_closed_form():
    # At times 1, 2, 3 the first group has 2 of 4, 1 of 3 and 1 of 2 at risk, and fails at 1 and 3:
    # the score is 2 - 1 + 1, and its variance 2 * 2 + 1 * 2 + 1 * 1.
    data = {"time": [1, 3, 2, 4], "arm": list("aabb")}
    assert hz.logrank("Surv(time) ~ arm", data, method="wilcoxon").statistic == pytest.approx(4 / 7)


def test_total_time_on_test_matches_closed_form():
    # Survival is 3/4 after time 1, 3/8 after 3 and 0 after 5, so the areas are 1, 2.5 and 3.25.
    table = hz.ttt("Surv(time, event) ~ 1", {"time": [1, 2, 3, 5], "event": [1, 0, 1, 1]})
    assert table.failed.tolist() == pytest.approx([0, 1 / 4, 5 / 8, 1])
    assert table.ttt.tolist() == pytest.approx([0, 1 / 3.25, 2.5 / 3.25, 1])


def test_times_that_differ_by_rounding_error_are_tied():
    table = hz.kaplan_meier("Surv(time) ~ 1", {"time": [0.1 + 0.2, 0.3, 1]}).table
    assert table.n_events.tolist() == [2, 1]


def test_logrank_groups_accept_expressions():
    group_sizes = hz.logrank("Surv(time, status) ~ arm + I(age > 0)", DATA).table.n
    assert group_sizes.tolist() == DATA.groupby(["arm", DATA.age > 0]).size().tolist()


def test_smoothed_hazard_is_constant_for_exponential_times():
    times = -np.log(np.linspace(1e-4, 1 - 1e-4, 5000)) / 0.4
    hazard = hz.kaplan_meier("Surv(time) ~ 1", {"time": times}).hazard().query("time < 8")
    assert hazard.estimate.to_numpy() == pytest.approx(0.4, rel=0.02)


def test_count_of_two_equals_a_repeated_row():
    data = DATA.assign(n=1 + DATA.index % 2)
    repeated = data.loc[data.index.repeat(data.n)]
    for estimator, terms, extract_values in (
        (hz.kaplan_meier, "arm", lambda curves: curves.table.iloc[:, 2:]),
        (hz.logrank, "arm", lambda test: test.statistic),
        (
            hz.cox,
            "arm + age",
            lambda fit: [*get_coefficient_column(fit, "std_error"), fit.concordance],
        ),
        (hz.cox, "arm + age", lambda fit: fit.schoenfeld_test("rank").statistic),
    ):
        formula = f"Surv(time, status) ~ {terms}"
        actual, expected = (
            extract_values(estimator(formula, data, weights="n")),
            extract_values(estimator(formula, repeated)),
        )
        assert np.array(actual) == make_approx(expected)


def test_strata_equal_non_overlapping_follow_up():
    disjoint_data = DATA.assign(entry=100 * DATA.site, time=DATA.time + 100 * DATA.site)
    for estimator, attribute in ((hz.logrank, "statistic"), (hz.cox, "partial_log_likelihood")):
        stratified = estimator("Surv(time, status) ~ arm", DATA, strata="site")
        disjoint = estimator("Surv(entry, time, status) ~ arm", disjoint_data)
        assert getattr(stratified, attribute) == pytest.approx(getattr(disjoint, attribute))


def test_cox_level_without_events_has_no_estimate():
    fit = hz.cox(
        FORMULA, DATA.assign(arm=DATA.arm.where((DATA.status == 1) | (DATA.index > 40), "z"))
    )
    assert fit.status == "boundary"
    assert get_coefficient_column(fit, "p_value").isna().tolist() == [False, True, False]
    assert "arm = z" in fit.notes[0]


def test_interval_censoring_is_rejected():
    data = pd.DataFrame({"lower": [1, 2, 3], "upper": [2, 2, 5], "x": [0, 1, 0]})
    for estimator in (hz.kaplan_meier, hz.logrank, hz.cox):
        with pytest.raises(hz.DataError, match=r"interval-censored\. Use hz\.fit"):
            estimator("Interval(lower, upper) ~ x", data)
