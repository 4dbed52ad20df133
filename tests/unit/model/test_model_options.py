"""Each model keyword, compared with a closed form or an equivalent formulation."""

import math
import pickle

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from support import get_coefficient_column, mark_slow, simulate_trial

import hazardry as hz

FORMULA = "Surv(time, status) ~ arm + age"
DATA = simulate_trial(300)
NEW_DATA = pd.DataFrame({"arm": ["control", "drug"], "age": [-0.5, 1.0]})


def assert_same_model(first, second):
    assert first.n_parameters == second.n_parameters
    assert first.log_likelihood == pytest.approx(second.log_likelihood, abs=1e-7)
    actual, expected = (
        result.predict("survival", NEW_DATA, times=[1, 4]) for result in (first, second)
    )
    pd.testing.assert_frame_equal(actual, expected, atol=1e-6)


def test_delayed_entry_removes_unobserved_exposure():
    # Two events in 2 + (4 - 1) + 5 = 10 units at risk: rate 2/10, information 2 in its log.
    data = {"entry": [0, 1, 0], "time": [2, 4, 5], "event": [1, 1, 0]}
    fit = hz.fit("Surv(entry, time, event) ~ 1", data, baseline="exponential")
    assert fit.log_likelihood == pytest.approx(2 * math.log(0.2) - 2)
    row = fit.coefficients.iloc[0]
    assert (row.estimate, row.std_error) == pytest.approx((0.2, 0.2 / math.sqrt(2)))
    assert row.upper == pytest.approx(0.2 * math.exp(1.959964 / math.sqrt(2)))


def test_interval_bound_accepts_a_numeric_literal():
    data = {"upper": [1, 2, 3, np.inf]}
    with pytest.warns(hz.DataWarning):
        fit = hz.fit("Interval(0, upper) ~ 1", data, baseline="exponential")
    assert fit.n_events == 3


def test_gompertz_standard_error_scales_with_extreme_time_unit():
    original_errors, rescaled_errors = (
        get_coefficient_column(
            hz.fit(f"Surv(time * {unit}, status) ~ arm", simulate_trial(), baseline="gompertz"),
            "std_error",
        )
        for unit in (1, 1e15)
    )
    assert rescaled_errors["baseline:a"] * 1e15 == pytest.approx(
        original_errors["baseline:a"], rel=1e-4
    )


def test_current_status_likelihood_is_binomial():
    # Three of ten have failed by time 2, so exp(-2 kappa) = 0.7.
    data = {"lower": [None, 2], "upper": [2, None], "n": [3, 7]}
    fit = hz.fit("Interval(lower, upper) ~ 1", data, baseline="exponential", weights="n")
    assert (fit.n, fit.n_events) == (10, 3)
    assert get_coefficient_column(fit)["baseline:kappa"] == pytest.approx(-math.log(0.7) / 2)
    assert fit.log_likelihood == pytest.approx(3 * math.log(0.3) + 7 * math.log(0.7))
    k, n, deviance = 1, 10, -2 * fit.log_likelihood
    penalties = [2, 2 * n / (n - k - 1), math.log(n), 2 * math.log(math.log(n)), math.log(n) + 1]
    assert (fit.criteria - deviance).tolist() == pytest.approx(penalties)


def test_two_arm_exponential_ratio_matches_closed_form():
    # Rates 2/4 and 3/18: the hazard ratio is 1/3, and its log has variance 1/2 + 1/3.
    data = {"time": [1, 3, 2, 4, 5, 7], "event": [1, 1, 1, 1, 0, 1], "x": [0, 0, 1, 1, 1, 1]}
    for structure, ratio, kind in (("ph", 1 / 3, "hazard ratio"), ("aft", 3, "time ratio")):
        fit = hz.fit("Surv(time, event) ~ x", data, baseline="exponential", structure=structure)
        row = fit.coefficients.iloc[1]
        assert (row.ratio, row.ratio_kind) == (pytest.approx(ratio), kind)
        assert row.std_error == pytest.approx(math.sqrt(5 / 6))
        assert row.p_value == pytest.approx(math.erfc(math.log(3) / math.sqrt(5 / 3)))


def test_sandwich_standard_error_of_exponential_rate_matches_closed_form():
    # In log kappa a row's score is w (d - kappa t), and the information is sum(w d).
    data = DATA.assign(w=1 + DATA.age**2, site=DATA.index % 25, n=1 + DATA.index % 2)
    kappa = data.w @ data.status / (data.w @ data.time)
    scores = data.w * (data.status - kappa * data.time)
    model = {"baseline": "exponential", "sampling_weights": "w"}
    for cluster, cluster_scores in ((None, scores), ("site", scores.groupby(data.site).sum())):
        row = hz.fit("Surv(time, status) ~ 1", data, cluster=cluster, **model).coefficients.iloc[0]
        assert row.estimate == pytest.approx(kappa)
        assert row.std_error == pytest.approx(
            kappa * np.linalg.norm(cluster_scores) / (data.w @ data.status)
        )
        weighted = hz.fit(FORMULA, data, cluster=cluster, weights="n", **model)
        repeated = hz.fit(FORMULA, data.loc[data.index.repeat(data.n)], cluster=cluster, **model)
        pd.testing.assert_frame_equal(weighted.coefficients, repeated.coefficients)


@pytest.mark.parametrize(("baseline", "structure"), [("gll", "gh"), ("lognormal", "yp")])
def test_fit_is_invariant_to_splitting_follow_up(baseline, structure):
    unsplit = DATA.assign(start=0.0, id=DATA.index)
    split = pd.concat(
        [unsplit.assign(time=unsplit.time / 3, status=0), unsplit.assign(start=unsplit.time / 3)]
    )
    model = {"baseline": baseline, "structure": structure, "cluster": "id"}
    formula = "Surv(start, time, status) ~ arm + age"
    assert_same_model(hz.fit(formula, split, **model), hz.fit(formula, unsplit, **model))


@pytest.mark.parametrize("baseline", ["weibull", "gll", "gengamma"])
def test_strata_without_shared_effects_equal_separate_fits(baseline):
    fit = hz.fit("Surv(time, status) ~ 1", DATA, baseline=baseline, strata="arm")
    stratum_fits = {
        level: hz.fit("Surv(time, status) ~ 1", rows, baseline=baseline)
        for level, rows in DATA.groupby("arm")
    }
    assert fit.log_likelihood == pytest.approx(
        sum(separate_fit.log_likelihood for separate_fit in stratum_fits.values())
    )
    for arm, stratum_fit in stratum_fits.items():
        stratum_estimates = get_coefficient_column(fit).filter(like=f"[arm={arm}]")
        assert stratum_estimates.to_numpy() == pytest.approx(
            get_coefficient_column(stratum_fit), rel=1e-5
        )
        actual, expected = (result.predict("median", {"arm": arm}) for result in (fit, stratum_fit))
        pd.testing.assert_frame_equal(actual, expected, rtol=1e-5)


def test_one_stratum_can_reach_a_boundary_independently():
    # One arm is lighter-tailed than any Weibull, so its estimate of rho is 0; the other's is not.
    rng = np.random.default_rng(1)
    times = np.concatenate([rng.uniform(0, 5, 200), np.exp(rng.logistic(size=200) / 2)])
    data = pd.DataFrame({"time": times, "arm": np.repeat(["a", "b"], 200)})
    fit = hz.fit("Surv(time) ~ 1", data, baseline="gll", strata="arm")
    stratum_fits = [
        hz.fit("Surv(time) ~ 1", rows, baseline="gll") for _, rows in data.groupby("arm")
    ]
    assert [result.status for result in (fit, *stratum_fits)] == [
        "boundary",
        "boundary",
        "converged",
    ]
    assert fit.log_likelihood == pytest.approx(
        sum(stratum_fit.log_likelihood for stratum_fit in stratum_fits), abs=1e-5
    )


def test_covariates_on_every_parameter_equal_strata():
    terms = {"hazard": "age", "kappa": "arm", "alpha": "arm"}
    assert_same_model(
        hz.fit("Surv(time, status) ~ age", DATA, terms=terms),
        hz.fit("Surv(time, status) ~ age", DATA, strata="arm"),
    )


def test_covariate_on_spline_gamma1_equals_covariate_on_weibull_shape():
    spline = hz.fit(FORMULA, DATA, baseline="spline:hazard:0", terms={"gamma1": "arm"})
    assert_same_model(spline, hz.fit(FORMULA, DATA, terms={"alpha": "arm"}))
    assert get_coefficient_column(spline, "ratio").isna().tolist() == [
        True,
        True,
        True,
        False,
        True,
    ]


def test_block_specific_terms_equal_fixing_other_coefficients_at_zero():
    model = {"baseline": "lognormal", "structure": "gh"}
    restricted_fit = hz.fit(FORMULA, DATA, terms={"time": "arm"}, **model)
    assert_same_model(restricted_fit, hz.fit(FORMULA, DATA, fixed={"time:age": 0}, **model))
    empty_block_fit = hz.fit(FORMULA, DATA, terms={"time": "1"}, **model)
    assert_same_model(empty_block_fit, hz.fit(FORMULA, DATA, baseline="lognormal", structure="ph"))


@pytest.mark.parametrize(
    ("baseline", "fixed", "structure", "special_case"),
    [
        ("weibull", {"alpha": 1}, "ph", "exponential"),
        ("weibull", {"alpha": 1}, "gh", "exponential"),
        ("gll", {"rho": 0}, "aft", "weibull"),
        ("gll", {"rho": 1}, "gh", "loglogistic"),
        ("gll", {"rho": 1}, "go", "loglogistic"),
        mark_slow("gengamma", {"Q": 0}, "po", "lognormal"),
        mark_slow("genf", {"P": 0, "Q": 1}, "aft", "weibull"),
    ],
)
def test_fixed_parameter_gives_the_special_case(baseline, fixed, structure, special_case):
    fit = hz.fit(FORMULA, DATA, baseline=baseline, structure=structure, fixed=fixed)
    assert_same_model(fit, hz.fit(FORMULA, DATA, baseline=special_case, structure=structure))
    for name, value in fixed.items():
        assert get_coefficient_column(fit)[f"baseline:{name}"] == value
        assert f"baseline:{name}" not in fit.covariance


def test_fixing_a_parameter_at_its_estimate_preserves_other_estimates():
    model = {"baseline": "gll", "structure": "gh", "reference": "zero"}
    free_fit = hz.fit(FORMULA, DATA, **model)
    for label, value in get_coefficient_column(free_fit).items():
        constrained_fit = hz.fit(
            FORMULA, DATA, fixed={label.removeprefix("baseline:"): value}, **model
        )
        assert constrained_fit.n_parameters == free_fit.n_parameters - 1
        assert get_coefficient_column(constrained_fit)[
            get_coefficient_column(free_fit).index
        ].to_numpy() == pytest.approx(get_coefficient_column(free_fit), rel=1e-5)


def test_gll_eta_can_be_fixed():
    fit = hz.fit("Surv(time, status) ~ 1", DATA, baseline="gll", fixed={"eta": 1})
    kappa, alpha, rho = get_coefficient_column(fit)[
        ["baseline:kappa", "baseline:alpha", "baseline:rho"]
    ]
    assert rho == pytest.approx(kappa**-alpha)
    survival = fit.predict("survival", NEW_DATA[:1], times=[3]).estimate[0]
    assert survival == pytest.approx((1 + 3**alpha) ** (-1 / rho))


@pytest.mark.parametrize(
    ("baseline", "requested_structure", "expected_structure", "parameter_count"),
    [
        ("weibull", "gh", "ph", 4),
        ("exponential", "gh", "ph", 3),
        ("exponential", "ah", "ah", 1),
        ("loglogistic", "go", "po", 4),
        ("loglogistic", "amoud", "yp", 6),
        ("spline:hazard:0", "gh", "ph", 4),
    ],
)
def test_unidentified_structure_is_fitted_as_its_equivalent(
    baseline, requested_structure, expected_structure, parameter_count
):
    fit = hz.fit(FORMULA, DATA, baseline=baseline, structure=requested_structure)
    assert (fit.structure, fit.n_parameters, fit.status) == (
        expected_structure,
        parameter_count,
        "converged",
    )
    assert "not identified" in fit.notes[0].lower()


def test_reference_values_shift_the_covariate_origin():
    model = {"baseline": "weibull", "structure": "yp"}
    fit = hz.fit(FORMULA, DATA, reference={"arm": "drug", "age": 1}, **model)
    formula = "Surv(time, status) ~ I(arm == 'control') + I(age - 1)"
    shifted_fit = hz.fit(formula, DATA, reference="zero", **model)
    assert_same_model(fit, shifted_fit)
    assert get_coefficient_column(fit)["baseline:kappa"] == pytest.approx(
        get_coefficient_column(shifted_fit)["baseline:kappa"]
    )
    assert "is arm = drug, age = 1" in fit.notes[0]
    assert abs(fit.log_likelihood - hz.fit(FORMULA, DATA, **model).log_likelihood) > 0.01


def test_default_reference_is_the_mean_unless_model_is_shift_invariant():
    assert hz.fit(FORMULA, DATA, baseline="hypertabastic").reference == "mean"
    assert hz.fit(FORMULA, DATA, baseline="hypertabastic", structure="ph").reference == "mean"
    default_fit, explicit_fit = hz.fit(FORMULA, DATA), hz.fit(FORMULA, DATA, structure="ph")
    assert default_fit.reference == "zero"
    pd.testing.assert_frame_equal(default_fit.coefficients, explicit_fit.coefficients)


class CustomWeibull(hz.Baseline):
    parameters = (hz.Positive("scale"), hz.Positive("shape"))

    def log_cumulative_hazard(self, log_time, scale, shape):
        return shape * (log_time - jnp.log(scale))


class Rayleigh(hz.Baseline):
    """H(t) = t ** 2 + c t, which has no parameter that absorbs a change of time unit."""

    parameters = (hz.Positive("c"),)

    def log_cumulative_hazard(self, log_time, c):
        return jnp.logaddexp(2 * log_time, jnp.log(c) + log_time)


@pytest.mark.parametrize("structure", [None, "gh", "yp"])
@pytest.mark.parametrize("unit", [1, 1e4])
@pytest.mark.slow_cases(r"yp")
def test_custom_baseline_matches_built_in_weibull(structure, unit):
    data = DATA.assign(time=DATA.time * unit)
    custom_fit = hz.fit(FORMULA, data, baseline=CustomWeibull, structure=structure)
    built_in_fit = hz.fit(FORMULA, data, baseline="weibull", structure=structure)
    assert_same_model(custom_fit, built_in_fit)
    assert (custom_fit.reference, len(custom_fit.notes)) == (
        built_in_fit.reference,
        len(built_in_fit.notes),
    )
    pd.testing.assert_frame_equal(
        custom_fit.predict("median"), built_in_fit.predict("median"), rtol=1e-5
    )


def test_custom_baseline_dependence_on_time_unit_is_noted():
    assert "time unit" in str(hz.fit(FORMULA, DATA, baseline=Rayleigh()).notes)


def test_invalid_custom_baseline_error_names_the_cause():
    class UsesNumpy(CustomWeibull):
        def log_cumulative_hazard(self, log_time, scale, shape):
            return shape * (log_time - np.log(scale))

    class DecreasingCumulativeHazard(CustomWeibull):
        def log_cumulative_hazard(self, log_time, scale, shape):
            return -shape * (log_time - jnp.log(scale))

    with pytest.raises(hz.DataError, match=r"jax\.numpy"):
        hz.fit(FORMULA, DATA, baseline=UsesNumpy)
    with pytest.raises(hz.DataError, match="must list its parameters"):
        hz.fit(FORMULA, DATA, baseline=hz.Baseline)
    with pytest.raises(hz.FitError, match="must rise with time"):
        hz.fit(FORMULA, DATA, baseline=DecreasingCumulativeHazard)


def test_general_hazard_effects_have_no_standard_errors_at_the_weibull_boundary():
    # Lighter-tailed than any Weibull, so rho is 0, where only a combination of the time and
    # hazard coefficients is identified.
    times = np.linspace(0.1, 5, 60)
    data = {"time": [*times, *(2 * times)], "x": [0] * 60 + [1] * 60}
    fit = hz.fit("Surv(time) ~ x", data, baseline="gll", structure="gh")
    assert (fit.status, get_coefficient_column(fit)["baseline:rho"]) == ("boundary", 0)
    assert get_coefficient_column(fit, "std_error")[["time:x", "hazard:x"]].isna().all()
    actual, weibull_median = (
        result.predict("median", {"x": 1}) for result in (fit, hz.fit("Surv(time) ~ x", data))
    )
    pd.testing.assert_frame_equal(actual, weibull_median, rtol=1e-4)


def test_fit_is_immutable_and_picklable():
    fit = hz.fit("Surv(time, status) ~ factor(arm) + ns(age, 2)", DATA, baseline="spline:odds:1")
    with pytest.raises(AttributeError):
        fit.notes = ()
    table = fit.coefficients
    table.loc[0, "estimate"] = 99
    assert fit.coefficients.estimate[0] != 99
    unpickled = pickle.loads(pickle.dumps(fit))
    pd.testing.assert_frame_equal(
        unpickled.predict("median", NEW_DATA), fit.predict("median", NEW_DATA)
    )
