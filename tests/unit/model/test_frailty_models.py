"""Frailty and random-effect models, compared with closed forms and brute-force integration."""

import functools
import math

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import integrate, special, stats
from support import BASELINES, STRUCTURES, get_coefficient_column, mark_slow, mark_slow_cases

import hazardry as hz
from hazardry.model.frailty.distributions import FRAILTY_DISTRIBUTIONS
from hazardry.runtime.context import entry_point

FORMULA = "Surv(time, status) ~ x"
INTERVAL_FORMULA = "Interval(lower, upper, entry=entry) ~ x"


def simulate_clustered_data(group_count=30, group_size=6, intercept_sd=0.8, slope_sd=0.0, seed=0):
    """Return shuffled, grouped Weibull times, with censoring intervals and delayed entry times."""
    rng = np.random.default_rng(seed)
    group_ids = rng.permutation(np.arange(group_count).repeat(group_size))
    x, effects = rng.normal(1, 1, len(group_ids)), rng.normal(size=(2, group_count))
    risk = np.exp(
        0.4 * x
        + intercept_sd * effects[0, group_ids]
        + slope_sd * effects[1, group_ids] * (x - 0.5)
    )
    failure_time, censoring_time = (
        (rng.exponential(size=len(group_ids)) / risk) ** (1 / 1.5),
        rng.uniform(0.5, 3, len(group_ids)),
    )
    data = pd.DataFrame(
        {
            "time": np.minimum(failure_time, censoring_time),
            "status": failure_time < censoring_time,
            "x": x,
            "g": group_ids,
        }
    )
    is_interval_censored = data.status & (data.index % 2 == 0)
    lower = data.time.where(~is_interval_censored, np.floor(data.time * 3) / 3)
    upper = data.time.where(~is_interval_censored, lower + 1 / 3).where(data.status)
    return data.assign(lower=lower, upper=upper, entry=lower * 0.3 * (data.index % 3 == 0))


DATA = simulate_clustered_data()


@functools.cache
def fit_shared_frailty(distribution):
    return hz.fit(FORMULA, DATA, frailty=distribution, group="g")


def build_log_frailty_grid(distribution, parameter):
    """Return a grid of log frailties and their probabilities, from SciPy's densities."""
    log_frailties = np.linspace(-45, 25, 7001)
    frailties = np.exp(log_frailties)
    if distribution == "stable":
        assert parameter == 0.5
    density = {
        "gamma": lambda: stats.gamma(1 / parameter, scale=parameter),
        "exponential": stats.expon,
        "invgauss": lambda: stats.invgauss(parameter, scale=1 / parameter),
        "invgamma": lambda: stats.invgamma(1 / parameter, scale=1 / parameter),
        "lognormal": lambda: stats.lognorm(math.sqrt(parameter)),
        "stable": lambda: stats.levy(scale=0.5),
    }[distribution]().pdf(frailties)
    return log_frailties, density * frailties * 0.01


def integrate_log_likelihood(fit, data, shifts, probabilities, frailty_on="hazard"):
    """Return the marginal log-likelihood of a Weibull proportional hazards model.

    `shifts` holds the random effects and broadcasts to `(node_count, row_count)`; `probabilities`
    holds the weight of each node.
    """
    kappa, alpha, beta = get_coefficient_column(fit)[:3]
    risk = np.exp(beta * data.x.to_numpy() + shifts * (alpha if frailty_on == "time" else 1))

    def compute_cumulative_hazard(t):
        return (kappa * t.to_numpy()) ** alpha * risk

    with np.errstate(all="ignore"):
        cumulative_lower = compute_cumulative_hazard(data.lower)
        log_interval_probability = np.log(
            -np.expm1(cumulative_lower - compute_cumulative_hazard(data.upper.fillna(np.inf)))
        )
        log_event_terms = np.where(
            data.lower == data.upper,
            np.log(alpha * cumulative_lower / data.lower.to_numpy()),
            log_interval_probability,
        )
        membership = pd.get_dummies(data.g).to_numpy(float)
        log_joint, log_entry_survival = (
            special.logsumexp(
                np.maximum(terms, -1e200) @ membership, b=probabilities[:, None], axis=0
            ).sum()
            for terms in (
                log_event_terms - cumulative_lower,
                -compute_cumulative_hazard(data.entry),
            )
        )
    return log_joint - (log_entry_survival if data.entry.any() else 0)


def list_frailty_cases(slow_names, excluded=None):
    return mark_slow_cases(
        [distribution for distribution in FRAILTY_DISTRIBUTIONS if distribution != excluded],
        *slow_names,
    )


@pytest.mark.parametrize("distribution", list_frailty_cases(slow_names=["invgamma", "invgauss"]))
@pytest.mark.parametrize("outcome_kind", ["exact", "truncated", "bracketed"])
@pytest.mark.parametrize("group", ["g", None])
@pytest.mark.slow_cases(r"bracketed-(lognormal|exponential)|None-exact-lognormal")
def test_likelihood_equals_integral_over_frailty(distribution, outcome_kind, group):
    data = DATA
    if outcome_kind != "bracketed":
        data = data.assign(lower=data.time, upper=data.time.where(data.status))
    # The stable distribution's tail is too heavy for the grid unless every row has exposure.
    data = data.assign(
        entry=0.0
        if outcome_kind == "exact"
        else data.lower * 0.1 + 1e-3 * (distribution == "stable")
    )
    if distribution == "stable":
        data = data.assign(lower=np.maximum(data.lower, 0.002))
    fixed = dict.fromkeys(
        (parameter.name for parameter in FRAILTY_DISTRIBUTIONS[distribution].parameters), 0.5
    )
    fit = hz.fit(INTERVAL_FORMULA, data, frailty=distribution, group=group, fixed=fixed)
    log_frailties, probabilities = build_log_frailty_grid(distribution, 0.5)
    expected = integrate_log_likelihood(
        fit, data.assign(g=data.g if group else data.index), log_frailties[:, None], probabilities
    )
    assert fit.log_likelihood == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("frailty_on", ["hazard", "time"])
@pytest.mark.slow
def test_random_slopes_match_brute_force_integration(frailty_on):
    data = simulate_clustered_data(40, 10, slope_sd=0.6)
    fit = hz.fit(
        INTERVAL_FORMULA, data, frailty="lognormal", group="g", slopes="x", frailty_on=frailty_on
    )
    assert (fit.status, fit.n_parameters) == ("converged", 6)
    intercept_variance, correlation, slope_variance = get_coefficient_column(fit)[3:]
    standard_deviations = np.sqrt([intercept_variance, slope_variance])
    cholesky_factor = standard_deviations[:, None] * np.linalg.cholesky(
        [[1, correlation], [correlation, 1]]
    )
    nodes = np.array(np.meshgrid(*[np.linspace(-6, 6, 101)] * 2)).reshape(2, -1)
    intercepts, slopes = cholesky_factor @ nodes
    shifts = intercepts[:, None] + np.outer(slopes, data.x)
    probabilities = stats.norm.pdf(nodes).prod(axis=0) * 0.12**2
    assert fit.log_likelihood == pytest.approx(
        integrate_log_likelihood(fit, data, shifts, probabilities, frailty_on), abs=1e-4
    )

    kappa, alpha, beta = get_coefficient_column(fit)[:3]
    risk = np.exp(2 * beta + (intercepts + 2 * slopes) * (alpha if frailty_on == "time" else 1))
    survival = fit.predict("survival", {"x": 2}, times=0.5).estimate[0]
    assert survival == pytest.approx(probabilities @ np.exp(-((kappa / 2) ** alpha) * risk))
    intercept_only_fit = hz.fit(
        INTERVAL_FORMULA, data, frailty="lognormal", group="g", frailty_on=frailty_on
    )
    assert hz.lr_test(intercept_only_fit, fit).law == "equal mixture of chi-squares on 1 and 2 df"
    effects = fit.frailties().query("group == 3").effect.to_numpy()
    group_hazard = fit.predict("hazard", {"x": 2, "g": 3}, times=1, frailty_at="group").estimate[0]
    shift = effects @ [1, 2] * (alpha if frailty_on == "time" else 1)
    assert group_hazard == pytest.approx(alpha * kappa**alpha * np.exp(2 * beta + shift))


@pytest.mark.parametrize("distribution", list_frailty_cases(slow_names=["stable", "exponential"]))
@pytest.mark.parametrize("formula", [FORMULA, INTERVAL_FORMULA], ids=["moments", "quadrature"])
@pytest.mark.slow_cases(r"quadrature-lognormal")
@entry_point
def test_frailty_derivatives_match_finite_differences(distribution, formula):
    data = DATA.assign(n=1 + DATA.index % 2, site=DATA.index % 2, w=1 + DATA.g % 3)
    model = {"weights": "n", "sampling_weights": "w", "strata": "site", "structure": "po"}
    fitted = hz.fit(formula, data, frailty=distribution, group="g", **model)._model
    objective = fitted.build_problem().objective
    point = fitted.build_starts(objective)[0] + 0.1
    steps = 1e-4 * np.eye(len(point))
    center, forward, backward = (
        objective(point[None]),
        objective(point + steps),
        objective(point - steps),
    )
    expected_gradient = (forward.values - backward.values) / 2e-4
    assert center.gradients[0] == pytest.approx(expected_gradient, rel=1e-4, abs=1e-4)
    assert center.hessians[0] == pytest.approx(
        (forward.gradients - backward.gradients) / 2e-4, rel=1e-4, abs=1e-3
    )
    assert sum(
        chunk.sum(axis=1) for _, chunk in objective.likelihood.iter_scores(point)
    ) == pytest.approx(center.gradients[0])


@pytest.mark.parametrize("sigma", [0.01, 1.5, 30])
@pytest.mark.slow
def test_individual_lognormal_frailty_is_accurate_in_both_tails(sigma):
    fixed = {"variance": sigma**2}
    fit = hz.fit("Surv(time) ~ 1", DATA, baseline="exponential", frailty="lognormal", fixed=fixed)
    baseline_cumulative_hazards = np.array([1e-20, 1e-3, 1, 1e4])
    log_frailties = sigma * np.linspace(-120, 30, 300_001)
    log_weights = stats.norm.logpdf(log_frailties / sigma) + np.log(0.0005)
    with np.errstate(all="ignore"):
        exposure = np.outer(baseline_cumulative_hazards, np.exp(log_frailties))
        log_cdf = special.logsumexp(log_weights + np.log(-np.expm1(-exposure)), axis=1)
        log_survival = special.logsumexp(log_weights - exposure, axis=1)
        expected = np.where(log_cdf < -1, -np.log1p(-np.exp(log_cdf)), -log_survival)
    actual = fit.predict(
        "cumulative_hazard",
        DATA[:1],
        times=baseline_cumulative_hazards / get_coefficient_column(fit).iloc[0],
    ).estimate
    assert actual.to_numpy() == pytest.approx(expected, rel=1e-7, abs=0)


@pytest.mark.slow
@pytest.mark.parametrize("variant", range(3))
@pytest.mark.parametrize("baseline", BASELINES)
def test_adding_frailty_never_lowers_log_likelihood(baseline, variant):
    model = {
        "baseline": baseline,
        "structure": STRUCTURES[(BASELINES.index(baseline) + 3 * variant) % 9],
    }
    formula, frailty = [
        (FORMULA, {"frailty": "gamma", "group": "g"}),
        (INTERVAL_FORMULA, {"frailty": "lognormal", "frailty_on": "time", "group": "g"}),
        (FORMULA, {"frailty": "invgauss"}),
    ][variant]
    fit = hz.fit(formula, DATA, **model, **frailty)
    assert fit.log_likelihood >= hz.fit(formula, DATA, **model).log_likelihood - 1e-3
    assert (
        fit.predict("survival", DATA[:2], times=1)
        .eval("0 <= lower <= estimate <= upper <= 1")
        .all()
    )


def test_weibull_with_individual_gamma_frailty_equals_gll():
    frailty_fit = hz.fit(INTERVAL_FORMULA, DATA, structure="aft", frailty="gamma")
    gll_fit = hz.fit(INTERVAL_FORMULA, DATA, baseline="gll", structure="aft")
    assert frailty_fit.log_likelihood == pytest.approx(gll_fit.log_likelihood, abs=1e-8)
    assert get_coefficient_column(frailty_fit)["frailty:variance"] == pytest.approx(
        get_coefficient_column(gll_fit)["baseline:rho"], rel=1e-5
    )
    actual, expected = (
        fit.predict("rmst", DATA[:2], times=2).iloc[:, -3:] for fit in (frailty_fit, gll_fit)
    )
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-5)


@pytest.mark.slow
def test_weibull_frailty_on_time_equals_frailty_on_hazard():
    for group in ("g", None):
        on_time = hz.fit(FORMULA, DATA, frailty="lognormal", frailty_on="time", group=group)
        on_hazard = hz.fit(FORMULA, DATA, frailty="lognormal", group=group)
        assert on_time.log_likelihood == pytest.approx(on_hazard.log_likelihood, abs=1e-5)
        actual, expected = (
            fit.predict("hazard", DATA[:2], times=[0.1, 2]) for fit in (on_time, on_hazard)
        )
        pd.testing.assert_frame_equal(actual, expected, rtol=1e-3)


@pytest.mark.parametrize(
    "distribution", list_frailty_cases(slow_names=["stable"], excluded="exponential")
)
@pytest.mark.parametrize("formula", [FORMULA, "Interval(lower, upper) ~ x"])
def test_identical_groups_give_boundary_fit_without_heterogeneity(distribution, formula):
    group_data = simulate_clustered_data(1, 25)
    data = pd.concat([group_data.assign(g=group_id) for group_id in range(8)], ignore_index=True)
    fit, fit_without_frailty = (
        hz.fit(formula, data, frailty=distribution, group="g"),
        hz.fit(formula, data),
    )
    assert (fit.status, fit.log_likelihood) == (
        "boundary",
        pytest.approx(fit_without_frailty.log_likelihood),
    )
    assert "differ no more" in fit.notes[0]
    tau = fit.heterogeneity().set_index("term").loc["kendalls_tau"]
    assert tau.estimate == tau.lower == 0 < tau.upper < 0.1
    for frailty_at in ("population", "typical", "group"):
        actual = fit.predict("survival", data[:3], times=1, frailty_at=frailty_at).drop(
            columns="frailty_at"
        )
        pd.testing.assert_frame_equal(
            actual, fit_without_frailty.predict("survival", data[:3], times=1)
        )
    assert fit.test("frailty").p_value[0] == 1
    assert (fit.frailties().estimate == 1).all()


@pytest.mark.parametrize(
    "distribution", ["gamma", "invgauss", "lognormal", mark_slow("stable"), "invgamma"]
)
def test_fit_converges_with_one_large_group_among_singletons(distribution):
    data = pd.concat(
        [simulate_clustered_data(1, 5000).assign(g=-1), simulate_clustered_data(60, 1)]
    ).assign(status=True)
    fit = hz.fit(FORMULA, data, frailty=distribution, group="g")
    assert fit.status == "converged"
    assert fit.log_likelihood > hz.fit(FORMULA, data).log_likelihood
    effects = fit.frailties()
    assert effects.std_error[0] == pytest.approx(5000**-0.5, rel=0.02)
    assert np.isfinite(effects.estimate).all()


@pytest.mark.parametrize(
    "model", [{"frailty": "gamma"}, {"frailty": "lognormal", "frailty_on": "time"}]
)
def test_frailty_fit_is_invariant_to_counts_row_order_and_episode_splitting(model):
    model = model | {"baseline": "loglogistic", "group": "g"}
    data = DATA.assign(n=1 + DATA.index % 2, id=DATA.index)
    formula = "Surv(entry, time, status) ~ x"
    repeated = hz.fit(formula, data.loc[data.index.repeat(data.n)].sort_values("g"), **model)
    weighted = hz.fit(formula, data, weights="n", **model)
    assert get_coefficient_column(weighted).to_numpy() == pytest.approx(
        get_coefficient_column(repeated), rel=1e-5
    )
    midpoint = (data.entry + data.time) / 2
    episodes = pd.concat([data.assign(entry=midpoint), data.assign(time=midpoint, status=False)])
    split = hz.fit(formula, episodes, subject="id", **model)
    assert get_coefficient_column(split).to_numpy() == pytest.approx(
        get_coefficient_column(hz.fit(formula, data, **model)), rel=1e-5
    )
    with pytest.raises(hz.DataError, match="subject='id'"):
        hz.fit(formula, episodes[episodes.index % 3 > 0], **model)


def test_gamma_frailty_results_match_closed_forms():
    fit = fit_shared_frailty("gamma")
    kappa, alpha, beta, variance = get_coefficient_column(fit)
    exposure = ((kappa * DATA.time) ** alpha * np.exp(beta * DATA.x)).groupby(DATA.g).sum()
    posterior = stats.gamma(
        1 / variance + DATA.status.groupby(DATA.g).sum(), scale=1 / (1 / variance + exposure)
    )
    table = fit.frailties()
    assert table.estimate.to_numpy() == pytest.approx(posterior.mean(), rel=1e-8)
    assert (
        pytest.approx(posterior.ppf([[0.025], [0.975]]), rel=1e-4)
        == table[["lower", "upper"]].to_numpy().T
    )

    cumulative_hazard = (kappa * 0.7) ** alpha * np.exp(beta)
    expected = {
        "population": (1 + variance * cumulative_hazard) ** (-1 / variance),
        "typical": np.exp(-cumulative_hazard * stats.gamma(1 / variance, scale=variance).median()),
        "group": np.exp(-cumulative_hazard * posterior.mean()[4]),
    }
    for frailty_at, survival in expected.items():
        row = fit.predict("survival", {"x": 1, "g": 4}, times=0.7, frailty_at=frailty_at).iloc[0]
        assert (row.frailty_at, row.estimate) == (frailty_at, pytest.approx(survival, rel=1e-5))

    row = fit.frailty_among_survivors({"x": 1}, times=0.7).iloc[0]
    survivor_distribution = stats.gamma(1 / variance, scale=1 / (1 / variance + cumulative_hazard))
    assert [row.estimate, row.q10, row.q90] == pytest.approx(
        [survivor_distribution.mean(), *survivor_distribution.ppf([0.1, 0.9])], rel=1e-4
    )

    table = fit.heterogeneity().set_index("term")
    variances = table.loc["variance"].to_numpy()
    assert table.loc["kendalls_tau"].to_numpy() == pytest.approx(variances / (variances + 2))
    ratios = stats.f(2 / variances, 2 / variances).ppf(0.75)
    assert table.loc["median_hazard_ratio"].to_numpy() == pytest.approx(ratios, rel=1e-6)
    for limit in variances[1:]:
        constrained_fit = hz.fit(
            FORMULA, DATA, frailty="gamma", group="g", fixed={"variance": limit}
        )
        assert fit.log_likelihood - constrained_fit.log_likelihood == pytest.approx(
            1.920729, abs=1e-3
        )


def test_stable_and_lognormal_heterogeneity_matches_closed_forms():
    stable, normal = (
        fit_shared_frailty(distribution).heterogeneity().set_index("term")
        for distribution in ("stable", "lognormal")
    )
    index = stable.loc["index"].to_numpy()[[0, 2, 1]]
    assert stable.loc["kendalls_tau"].to_numpy() == pytest.approx(1 - index, rel=1e-5)
    # Lamperti's distribution of the ratio of two stable variables.
    ratio = (np.sin(0.75 * np.pi * index) / np.sin(0.25 * np.pi * index)) ** (1 / index)
    assert stable.loc["median_hazard_ratio"].to_numpy() == pytest.approx(ratio, rel=1e-5)
    ratio = np.exp(math.sqrt(2) * stats.norm.ppf(0.75) * normal.loc["sigma"].to_numpy())
    assert normal.loc["median_hazard_ratio"].to_numpy() == pytest.approx(ratio, rel=1e-6)


@pytest.mark.parametrize("distribution", ["gamma", "lognormal"])
def test_large_group_interval_width_follows_its_event_count(distribution):
    # Five groups estimate the baseline imprecisely, but that error cancels in each group's rate.
    data = simulate_clustered_data(5, 400).assign(status=True)
    fit = hz.fit("Surv(time) ~ 1", data, baseline="exponential", frailty=distribution, group="g")
    for options in ({}, {"interval": "normal"}):
        table = fit.predict("hazard", times=1, by="g", frailty_at="group", **options)
        # The most extreme group is shrunk towards the others by about 1%.
        assert table.estimate.to_numpy() == pytest.approx(
            1 / data.groupby("g").time.mean(), rel=0.025
        )
        assert np.log(table.upper / table.lower).to_numpy() == pytest.approx(3.92 / 20, rel=0.1)
    pooled = fit.predict("cdf", times=1e-6, average=True, frailty_at="group").iloc[0]
    assert np.log(pooled.upper / pooled.lower) < 0.6 * 3.92 / 20


def test_heterogeneity_p_value_is_half_the_chi_square_tail():
    test = hz.lr_test(hz.fit(FORMULA, DATA), fit_shared_frailty("gamma"))
    assert test.p_value == pytest.approx(stats.chi2.sf(test.statistic, 1) / 2, rel=1e-9, abs=0)
    assert fit_shared_frailty("gamma").test("frailty").p_value[0] == pytest.approx(
        test.p_value, rel=1e-6, abs=0
    )
    with pytest.raises(hz.DataError, match="not a special case"):
        hz.lr_test(fit_shared_frailty("exponential"), fit_shared_frailty("lognormal"))


@pytest.mark.slow
def test_bootstrap_resamples_entire_groups():
    data = DATA.assign(z=DATA.g % 2)
    null_fit, full_fit = (
        hz.fit(FORMULA + extra_terms, data, frailty="gamma", group="g")
        for extra_terms in ("", " + z")
    )
    asymptotic_p_value, bootstrap_p_value = (
        hz.lr_test(null_fit, full_fit, bootstrap=use_bootstrap).p_value
        for use_bootstrap in (False, True)
    )
    assert bootstrap_p_value == pytest.approx(asymptotic_p_value, abs=0.1)
    delta, resampled = (
        full_fit.contrast(
            "survival", between={"z": [0, 1]}, times=0.5, interval=kind, draws=200
        ).iloc[0]
        for kind in ("delta", "bootstrap")
    )
    assert resampled.upper - resampled.lower == pytest.approx(delta.upper - delta.lower, rel=0.25)


@pytest.mark.parametrize("distribution", ["gamma", "invgauss", mark_slow("invgamma"), "lognormal"])
def test_rate_mixture_cv_matches_moments_of_predicted_density(distribution):
    data = simulate_clustered_data(400, 1, intercept_sd=0.5)
    fit = hz.fit(FORMULA, data, structure="aft", frailty=distribution)
    table = fit.rate_mixture().set_index("term").estimate
    log_times = np.linspace(-12, 25, 3000)
    density = fit.predict("density", {"x": 0}, times=np.exp(log_times)).estimate.to_numpy()
    first_moment, second_moment = (
        integrate.trapezoid(density * np.exp(k * log_times), log_times) for k in (2, 3)
    )
    assert table.cv == pytest.approx(math.sqrt(second_moment / first_moment**2 - 1), rel=1e-4)
    weibull = stats.weibull_min(table["shape"])
    assert table.R_cv == pytest.approx(table.cv / (weibull.std() / weibull.mean()))


def test_diverging_variance_has_only_a_lower_limit():
    formula, kidney = "Surv(time, status) ~ age + sex", hz.datasets.kidney()
    fit = hz.fit(formula, kidney, structure="aft", frailty="lognormal")
    limiting_log_likelihood = hz.fit(formula, kidney, baseline="lognormal").log_likelihood
    assert (fit.status, fit.log_likelihood) == (
        "boundary",
        pytest.approx(limiting_log_likelihood, abs=1e-4),
    )
    row = fit.coefficients.iloc[-1]
    constrained_fit = hz.fit(
        formula, kidney, structure="aft", frailty="lognormal", fixed={"variance": row.lower}
    )
    assert (row.upper, limiting_log_likelihood - constrained_fit.log_likelihood) == (
        np.inf,
        pytest.approx(1.920729, abs=2e-3),
    )


def test_undefined_cv_is_nan_with_a_note():
    fit = hz.fit(FORMULA, DATA, baseline="exponential", structure="aft", frailty="exponential")
    row = fit.rate_mixture().iloc[-1]
    assert math.isnan(row.estimate)
    assert "does not exist" in row.note


def test_compare_ranks_frailty_distributions_like_single_fits():
    ranking = hz.compare(
        FORMULA, DATA, baselines="weibull", frailties=[None, "gamma", "stable"], group="g"
    )
    table = ranking.table.set_index("frailty")
    expected = [
        hz.fit(FORMULA, DATA).aic,
        fit_shared_frailty("gamma").aic,
        fit_shared_frailty("stable").aic,
    ]
    assert table.aic[["none", "gamma", "stable"]].tolist() == pytest.approx(expected)
    assert ranking.tests().alternative.tolist() == ["ph gamma", "ph stable"]
    assert ranking.predict("median", {"x": 0}, frailty_at="typical").frailty_at[0] == "typical"
    assert "gamma" in repr(ranking)


@pytest.mark.parametrize(
    ("data", "model", "expected_message"),
    [
        (DATA.assign(g=3), {"frailty": "gamma", "group": "g"}, "one group, g = 3"),
        (
            DATA.assign(g=DATA.g.where(DATA.index != 7)),
            {"frailty": "gamma", "group": "g"},
            "row 7 has g = nan",
        ),
        (DATA, {"frailty": "stable"}, "not identified with the weibull"),
        (DATA.assign(g=DATA.index), {"frailty": "stable", "group": "g"}, "not identified"),
        (
            DATA,
            {"baseline": "lognormal", "frailty": "lognormal", "frailty_on": "time"},
            "not identified",
        ),
        (DATA, {"group": "g"}, "needs a frailty"),
        (DATA, {"frailty": "gama"}, "Did you mean 'gamma'"),
        (DATA, {"frailty": "gamma", "group": "g", "slopes": "x"}, 'use frailty="lognormal"'),
        (
            DATA.assign(w=DATA.x**2),
            {"frailty": "gamma", "group": "g", "sampling_weights": "w"},
            "one value",
        ),
        (
            DATA.assign(c=DATA.index % 7),
            {"frailty": "gamma", "group": "g", "cluster": "c"},
            "one value",
        ),
    ],
)
def test_invalid_frailty_model_error_names_the_cause(data, model, expected_message):
    with pytest.raises(hz.DataError) as error_info:
        hz.fit(FORMULA, data, **model)
    assert expected_message in str(error_info.value)


def test_predict_rejects_unknown_group_and_missing_frailty():
    with pytest.raises(hz.DataError, match="row 1 has g = 99"):
        fit_shared_frailty("gamma").predict(
            "median", {"x": [0, 0], "g": [1, 99]}, frailty_at="group"
        )
    with pytest.raises(hz.DataError, match="no frailty"):
        hz.fit(FORMULA, DATA).predict("median", frailty_at="typical")


def test_frailty_plots_state_conditioning_and_order_estimates():
    def draw_plot(kind, **options):
        return fit_shared_frailty("lognormal").plot(kind, ax=Figure().subplots(), **options)

    assert draw_plot("survival", frailty_at="typical").get_title("right") == "At the median frailty"
    assert (
        draw_plot("hazard_ratio", between={"x": [0, 1]}).get_title("right") == "In the population"
    )
    sorted_estimates = sorted(fit_shared_frailty("lognormal").frailties().estimate)
    assert draw_plot("frailties").lines[0].get_xdata().tolist() == sorted_estimates
    assert (
        np.diff(draw_plot("frailty_among_survivors", data={"x": 0}).lines[0].get_ydata()) < 0
    ).all()
