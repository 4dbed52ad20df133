"""Likelihood-ratio, Wald and score tests, and the nesting of the models that they compare."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import get_coefficient_column, mark_slow, simulate_trial

import hazardry as hz
from hazardry.comparison.embedding import classify_embedding
from hazardry.comparison.nesting import classify_nesting
from hazardry.simulation.resimulation import OutcomeSimulator

FORMULA = "Surv(time, status) ~ arm + age"
DATA = simulate_trial(300).assign(site=lambda rows: rows.index % 3)
TWO_ARMS = {"time": [1, 3, 2, 4, 5, 7], "event": [1, 1, 1, 1, 0, 1], "x": [0, 0, 1, 1, 1, 1]}


def fit_model(model_name, terms="arm + age", **keywords):
    baseline, structure = model_name.split()
    formula = f"Surv(time, status) ~ {terms}"
    return hz.fit(formula, DATA, baseline=baseline, structure=structure, **keywords)


def test_colon_general_hazard_lr_statistics_against_submodels():
    formula, colon = "Surv(time, status) ~ scale(age) + surg + etype", hz.datasets.colon()
    full_fit = hz.fit(formula, colon, baseline="gll", structure="gh")
    for structure, statistic in (("ph", 102.1), ("ah", 84.5), ("aft", 32.2)):
        test = hz.lr_test(hz.fit(formula, colon, baseline="gll", structure=structure), full_fit)
        assert (round(test.statistic, 1), test.df, test.law) == (statistic, 3, "chi-square")
        assert test.p_value == pytest.approx(stats.chi2.sf(test.statistic, 3), rel=1e-9, abs=0)


@pytest.mark.parametrize(
    ("null_model", "full_model", "expected"),
    [
        ("exponential ph", "weibull aft", "interior"),
        ("exponential aft", "gompertz ph", "interior"),
        ("weibull ph", "weibull go", "interior"),
        mark_slow("weibull ph", "gengamma aft", "interior"),
        mark_slow("gamma aft", "gengamma aft", "interior"),
        ("lognormal aft", "spline:normal:2 probit", "interior"),
        ("loglogistic po", "gll aft", "interior"),
        ("spline:hazard:1 ph", "spline:hazard:3 ph", "interior"),
        mark_slow("gll ph", "gll amoud", "interior"),
        ("weibull aft", "gll ph", "boundary"),
        ("exponential ph", "gll aft", "boundary"),
        ("weibull yp", "gll yp", "boundary"),
        ("weibull ph", "gll gh", "singular"),
        ("weibull gh", "weibull amoud", "singular"),
        mark_slow("weibull ph", "pgw gh", "singular"),
        ("exponential ph", "gompertz gh", "singular"),
        ("loglogistic po", "gll go", "singular"),
        ("lognormal aft", "gll gh", None),
        ("weibull po", "gll gh", None),
        ("gll po", "gll gh", None),
        mark_slow("gamma ph", "gengamma aft", None),
        ("spline:hazard:1 ph", "spline:hazard:2 ph", None),
        mark_slow("gompertz ph", "spline:hazard:5 ph", None),
        ("exponential ph", "lognormal ph", None),
    ],
)
@pytest.mark.slow_cases(r"amoud|gll go")
def test_nesting_classifies_model_pairs(null_model, full_model, expected):
    with np.errstate(all="ignore"):
        assert (
            classify_nesting(fit_model(null_model)._model, fit_model(full_model)._model) == expected
        )


@pytest.mark.parametrize(
    ("null_name", "full_name", "expected"),
    [
        ("weibull ph", "weibull yp", "interior"),
        # The Weibull's time and hazard effects coincide until an odds effect separates them.
        ("weibull ph", "weibull amoud", "singular"),
        # The full model is fitted without its time effects, which the odds effects duplicate.
        ("loglogistic aft", "loglogistic amoud", "interior"),
        # Nested only through a reparameterization, and not nested: both need the search.
        ("weibull ph", "weibull go", None),
        ("weibull po", "weibull gh", None),
    ],
)
@pytest.mark.slow_cases(r"amoud")
def test_embedding_classifies_linear_restrictions(null_name, full_name, expected):
    null_model, full_model = fit_model(null_name)._model, fit_model(full_name)._model
    with np.errstate(all="ignore"):
        assert classify_embedding(null_model, full_model, full_model.build_problem()) == expected


def test_nesting_depends_on_terms_strata_and_reference():
    linear_fit = fit_model("weibull ph")
    assert hz.lr_test(linear_fit, fit_model("weibull ph", "arm + ns(age, 3)")).df == 2
    assert hz.lr_test(fit_model("weibull ph", "age", strata="arm"), linear_fit).df == 1
    for non_nested_fit in (
        fit_model("weibull ph", "arm + factor(site)"),
        fit_model("weibull ph", "age", strata="site"),
    ):
        with pytest.raises(hz.DataError, match="not a special case"):
            hz.lr_test(linear_fit, non_nested_fit)
    with pytest.raises(hz.DataError, match="not a special case"):
        hz.lr_test(fit_model("weibull po"), fit_model("weibull yp", reference="zero"))
    with pytest.raises(hz.DataError, match="same model"):
        hz.lr_test(linear_fit, fit_model("weibull aft"))


def test_lr_test_rejects_different_rows_and_robust_errors():
    for data in (DATA[1:], DATA.assign(time=DATA.time * 2), DATA.assign(status=1)):
        with pytest.raises(hz.DataError, match="different rows"):
            hz.lr_test(hz.fit("Surv(time, status) ~ arm", data), fit_model("weibull ph"))
    with pytest.raises(hz.DataError, match="needs independent rows"):
        hz.lr_test(fit_model("weibull ph", "arm"), fit_model("weibull ph", cluster="site"))


def test_boundary_parameter_gives_chi_square_mixture():
    full_fit = fit_model("gll aft")
    single_test, joint_test = (
        hz.lr_test(fit_model(f"{name} aft"), full_fit) for name in ("weibull", "exponential")
    )
    assert single_test.p_value == pytest.approx(stats.chi2.sf(single_test.statistic, 1) / 2)
    assert joint_test.p_value == pytest.approx(
        stats.chi2.sf(joint_test.statistic, [1, 2]).mean(), abs=0, rel=1e-9
    )


@pytest.mark.slow
def test_lr_test_bootstraps_when_a_parameter_is_unidentified_under_the_null():
    null_fit, full_fit = fit_model("weibull ph"), fit_model("gll gh")
    test = hz.lr_test(null_fit, full_fit, draws=19, seed=3)
    assert (test.law, "vanishes" in test.notes[0]) == ("parametric bootstrap, 19 draws", True)
    assert test.p_value == hz.lr_test(null_fit, full_fit, draws=19, seed=3).p_value
    assert math.isnan(hz.lr_test(null_fit, full_fit, bootstrap=False).p_value)


@pytest.mark.parametrize("kind", ["right", "entry", "interval"])
@pytest.mark.slow
def test_bootstrap_p_value_matches_chi_square_in_regular_case(kind):
    data = DATA[:150].assign(
        entry=lambda rows: rows.time / 2 * (kind == "entry"), n=lambda rows: 1 + rows.site
    )
    data = data.assign(lower=data.time, upper=data.time.where(data.status == 1))
    if kind == "interval":
        data = data.assign(lower=np.floor(data.time * 4) / 4, upper=np.ceil(data.upper * 4) / 4)
    null_fit, full_fit = (
        hz.fit(f"Interval(lower, upper, entry=entry) ~ {terms}", data, weights="n")
        for terms in ("arm", "arm + site")
    )
    asymptotic_p_value = hz.lr_test(null_fit, full_fit).p_value
    bootstrap_p_value = hz.lr_test(null_fit, full_fit, bootstrap=True, draws=399).p_value
    assert bootstrap_p_value == pytest.approx(
        asymptotic_p_value,
        abs=3 * math.sqrt(asymptotic_p_value * (1 - asymptotic_p_value) / 399) + 1 / 400,
    )


def test_simulated_outcomes_reproduce_observed_censoring():
    data = simulate_trial(4000)
    fit = hz.fit(FORMULA, data, baseline="gll", structure="gh")
    with np.errstate(all="ignore"):
        outcome = OutcomeSimulator(fit._model).draw(np.random.default_rng(0))
    assert outcome.is_exact.mean() == pytest.approx(data.status.mean(), abs=0.02)
    assert stats.ks_2samp(outcome.time, data.time).pvalue > 0.05


def test_wald_score_and_lr_statistics_match_exponential_closed_forms():
    # Events 2 and 3 in 4 and 18 units at risk; pooled, 5 in 22. The second arm's fraction of the
    # time at risk is 9/11, so its score is 3 - 45/11 with variance 5 (9/11) (2/11).
    fit = hz.fit("Surv(time, event) ~ x", TWO_ARMS, baseline="exponential")
    expected = {
        "wald": math.log(3) ** 2 / (5 / 6),
        "score": (12 / 11) ** 2 / (90 / 121),
        "lr": 2 * (2 * math.log(2 / 4) + 3 * math.log(3 / 18) - 5 * math.log(5 / 22)),
    }
    for method, statistic in expected.items():
        row = fit.test(method=method).iloc[0]
        assert (row.statistic, row.p_value) == pytest.approx(
            (statistic, stats.chi2.sf(statistic, 1))
        )


def test_lr_test_of_a_term_that_acts_only_on_a_baseline_parameter():
    fit = hz.fit("Surv(time, status) ~ 1", DATA, terms={"alpha": "age"})
    improvement = fit.log_likelihood - fit_model("weibull ph", "1").log_likelihood
    assert fit.test(method="lr").statistic[0] == pytest.approx(2 * improvement)


def test_terms_are_tested_by_block_or_jointly():
    full_fit = fit_model("lognormal gh", "arm + scale(age) + factor(site)")
    assert full_fit.test().df.tolist() == [2, 2, 4]
    row = full_fit.test(["site", "age"], method="lr").iloc[0]
    null_fit = fit_model("lognormal gh", "arm")
    assert (row.df, row.statistic) == (6, pytest.approx(hz.lr_test(null_fit, full_fit).statistic))
    block_p_value = full_fit.test("arm", block="time").p_value[0]
    assert block_p_value == pytest.approx(
        get_coefficient_column(full_fit, "p_value")["time:arm[T.drug]"]
    )
    with pytest.raises(hz.DataError, match="Did you mean 'arm'"):
        full_fit.test("arms")


@pytest.mark.parametrize("method", ["wald", "score"])
def test_robust_tests_are_invariant_to_duplicates_within_clusters(method):
    data = DATA.assign(id=DATA.index)
    original_fit, tripled_fit = (
        hz.fit(FORMULA, pd.concat([data] * copy_count), cluster="id") for copy_count in (1, 3)
    )
    pd.testing.assert_frame_equal(original_fit.test(method=method), tripled_fit.test(method=method))
