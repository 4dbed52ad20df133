"""Statuses, intervals and exported draws where the likelihood is not regular."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from support import get_coefficient_column, load_dataset, mark_slow_cases, simulate_trial

import hazardry as hz
from hazardry.estimation.mle import SecondaryMaximum

DATA = simulate_trial(200)
# The survival times of R's `ovarian` data.
EVENT_TIMES = [59, 115, 156, 268, 329, 353, 365, 431, 464, 475, 563, 638]
CENSORING_TIMES = [377, 421, 448, 477, 744, 769, 770, 803, 855, 1040, 1106, 1129, 1206, 1227]
OVARIAN = pd.DataFrame({"time": EVENT_TIMES + CENSORING_TIMES, "status": np.arange(26) < 12})


def read_draws(path):
    return pd.read_excel(path, sheet_name="Draws", engine="openpyxl").iloc[:, 1:]


def test_cure_fraction_without_a_plateau_has_a_profile_interval(tmp_path):
    deaths = hz.datasets.colon().query("etype == 2")
    fit = hz.fit("Surv(time / 365.25, status) ~ 1", deaths, baseline="loglogistic", cure="1")
    assert fit.status == "boundary"
    time, is_event = deaths.time.to_numpy() / 365.25, deaths.status.to_numpy() == 1

    def compute_deviance(fraction):
        def compute_loss(log_parameters):
            uncured = stats.fisk(np.exp(log_parameters[0]), scale=np.exp(log_parameters[1]))
            values = np.where(is_event, uncured.pdf(time), uncured.sf(time)) * (1 - fraction)
            return -np.log(values + fraction * ~is_event).sum()

        return 2 * (optimize.minimize(compute_loss, [0.5, 1]).fun + fit.log_likelihood)

    fit.save(tmp_path / "fit.json")
    for result, level in ((fit, 0.95), (hz.load(tmp_path / "fit.json"), 0.8)):
        table = result.predict("cure_fraction", {"x": [0]}, level=level)
        deviances = [compute_deviance(table[name][0]) for name in ("lower", "upper")]
        assert deviances == pytest.approx([stats.chi2.ppf(level, 1)] * 2, abs=0.02)
    limits = [get_coefficient_column(fit, name)["cure:intercept"] for name in ("lower", "upper")]
    assert list(map(compute_deviance, stats.logistic.cdf(limits))) == pytest.approx(
        [3.84] * 2, 0.01
    )
    fit.to_excel(tmp_path / "fit.xlsx", cycle=5, draws=5000)
    draws = read_draws(tmp_path / "fit.xlsx").iloc[:, -1]
    # The Wald limits are -0.58 and -0.14, so this tolerance distinguishes the profile limits.
    assert draws.quantile([0.025, 0.975]).tolist() == pytest.approx(limits, abs=0.015)


def test_plateau_check_treats_a_count_as_repeated_rows():
    # The small group has a low hazard, and determines the status only through its weight.
    fractions = (np.arange(100) + 0.5) / 100
    times = -np.log(np.maximum(1 - fractions / 0.7, 1e-9))
    times = np.r_[times, 12 * times[::20]]
    data = pd.DataFrame({"time": np.minimum(times, 8), "status": times < 8})
    data = data.assign(is_slow=data.index >= 100, count=np.where(data.index < 100, 1, 40))
    formula, model = "Surv(time, status) ~ is_slow", {"baseline": "exponential", "cure": "1"}
    model["fixed"] = {"hazard:is_slow": -np.log(12)}
    assert hz.fit(formula, data, **model).status == "converged"
    repeated = hz.fit(formula, data.loc[data.index.repeat(data["count"])], **model)
    assert hz.fit(formula, data, weights="count", **model).status == repeated.status == "boundary"


def test_level_without_events_has_a_one_sided_profile_interval():
    # With no events in an exposure of 10, the log-likelihood is -10 rate: -1.92 at the upper limit.
    data = {"time": [10, 1, 2, 3], "status": [0, 1, 1, 1], "level": list("abbb")}
    fit = hz.fit("Surv(time, status) ~ 1", data, baseline="exponential", strata="level")
    rate = fit.coefficients.iloc[0]
    assert np.isnan(rate.std_error)
    assert (rate.lower, rate.upper) == (0, pytest.approx(0.19207, rel=1e-3))


@pytest.mark.parametrize("baseline", mark_slow_cases(["gengamma", "genf"], "genf"))
def test_density_discontinuity_gives_no_wald_interval(baseline):
    data = OVARIAN if baseline == "genf" else {"time": np.arange(1, 61), "status": [1] * 60}
    fit = hz.fit("Surv(time, status) ~ 1", data, baseline=baseline)
    assert fit.status == "boundary"
    assert fit.coefficients[["std_error", "lower", "upper"]].isna().all(axis=None)


def test_effects_that_offset_a_zero_boundary_are_reported_as_diverging():
    formula = "Surv(time, status) ~ I(1000 / (temp + 273.15))"
    ranking = hz.compare(formula, load_dataset("imotor"), baselines="gll", structures=["ph", "gh"])
    assert ranking.table.excluded.tolist() == ["", "degenerate: diverging effects"]
    assert (
        get_coefficient_column(ranking.fits["gll", "gh"], "std_error")
        .filter(like="temp")
        .isna()
        .all()
    )


@pytest.mark.parametrize("baseline", ["weibull", "loglogistic", "gll"])
@pytest.mark.parametrize("terms", ["1", "x"])
def test_identical_event_times_give_unbounded_status(baseline, terms):
    data = {"time": np.full(500, 3.0), "x": np.linspace(-1, 1, 500)}
    assert hz.fit(f"Surv(time) ~ {terms}", data, baseline=baseline).status == "unbounded"


@pytest.mark.parametrize("value", [-1e5, -1e9, -1e20])
@pytest.mark.parametrize("estimator", [hz.fit, hz.cox])
def test_censored_outlier_with_zero_fitted_hazard_leaves_fit_unchanged(value, estimator):
    # Its fitted hazard is 0, so the maximum is that of the other rows.
    outlier = DATA[DATA.status == 0][:1].assign(age=value)
    formula = "Surv(time, status) ~ arm + age"
    fit = estimator(formula, pd.concat([DATA, outlier]))
    assert fit.status == "converged"
    pd.testing.assert_frame_equal(fit.coefficients, estimator(formula, DATA).coefficients)


def test_censored_outlier_that_contradicts_the_effect_influences_fit():
    outlier = DATA[DATA.status == 0][:1].assign(age=1e4)
    fit = hz.fit("Surv(time, status) ~ age", pd.concat([DATA, outlier]))
    assert abs(get_coefficient_column(fit)["hazard:age"]) < 1e-3
    assert fit.log_likelihood == pytest.approx(fit.score().estimate[0])


def test_exported_spline_draws_have_positive_hazards(tmp_path):
    fit = hz.fit("Surv(time / 365.25, status) ~ 1", OVARIAN, baseline="spline:hazard:2")
    fit.to_excel(tmp_path / "fit.xlsx", cycle=5, horizon=20)
    first_knot, *inner_knots, last_knot = np.log(fit.knots)
    log_times = np.linspace(first_knot - 1, last_knot + 1, 400)
    basis = [np.ones(400), log_times]
    for knot in inner_knots:
        weight = (last_knot - knot) / (last_knot - first_knot)
        cubes = np.maximum(log_times - np.array([[knot], [first_knot], [last_knot]]), 0) ** 3
        basis.append([1, -weight, weight - 1] @ cubes)
    draws = read_draws(tmp_path / "fit.xlsx")
    assert len(draws.drop_duplicates()) == 1000
    assert np.diff(draws.to_numpy() @ basis).min() > 0


@pytest.mark.parametrize("term", ["ns(age, 3)", "bs(age, df=4)", "poly(age, 2)"])
@pytest.mark.parametrize("estimator", [hz.fit, hz.cox])
def test_basis_columns_have_no_ratio(term, estimator):
    table = estimator(f"Surv(time, status) ~ arm + {term}", DATA).coefficients
    assert table.term[table.ratio.notna()].tolist() == ["arm[T.drug]"]


def test_custom_starts_do_not_change_invariance_notes():
    class ScaledExponential(hz.Baseline):
        parameters = (hz.Positive("rate"),)

        def log_cumulative_hazard(self, log_time, rate):
            return jnp.log(rate) + log_time

        def starts(self, times):
            return [(times.log_rate,)]

    fit = hz.fit("Surv(time, status) ~ age", DATA, baseline=ScaledExponential)
    assert (fit.notes, fit.depends_on_reference) == ((), False)


def test_multistate_intervals_cover_a_secondary_maximum():
    data = DATA.assign(cause=DATA.status * (1 + DATA.index % 2))
    model = hz.competing_risks("Surv(time, cause) ~ 1", data, baseline="exponential")
    fit, request = model.fits[1], {"times": 3, "average": True}
    estimate = fit._estimate
    # A second maximum with the same log-likelihood, three times the rate and zero covariance.
    secondary_maximum = SecondaryMaximum(
        estimate.coefficients + np.log(3), 0 * estimate.covariance_factor, 0
    )
    fitted = dataclasses.replace(
        fit._model, estimate=dataclasses.replace(estimate, secondary_maxima=(secondary_maximum,))
    )
    fits = {**model.fits, 1: dataclasses.replace(fit, _model=fitted)}
    table = dataclasses.replace(model, _fits=fits).predict("incidence", **request)
    rates = np.array([3, 1]) * [
        cause_fit.coefficients.estimate[0] for cause_fit in model.fits.values()
    ]
    incidence = rates[0] / rates.sum() * -np.expm1(-3 * rates.sum())
    assert model.predict("incidence", **request).upper[0] < incidence < table.upper[0]


@pytest.mark.slow
def test_posterior_converges_with_first_parameter_fixed():
    posterior = hz.sample("Surv(time, status) ~ age", DATA, fixed={"kappa": 0.2}, reference="mean")
    assert posterior.status == "converged"


@pytest.mark.slow
def test_multistate_posterior_has_no_aic():
    data = DATA.assign(cause=DATA.status * (1 + DATA.index % 2))
    model = hz.competing_risks("Surv(time, cause) ~ age", data, method="bayes")
    with pytest.raises(hz.DataError, match='`aic` is defined only for method="ml"'):
        _ = model.aic
