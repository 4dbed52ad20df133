"""Posteriors with a frailty, and the sampler's likelihood against that of `hz.fit`."""

import numpy as np
import pytest
from sampler_likelihood import assert_sampler_likelihood_matches_fit
from scipy import integrate, special, stats
from support import (
    BASELINES,
    STRUCTURES,
    get_coefficient_column,
    load_dataset,
    mark_slow,
    simulate_trial,
)

import hazardry as hz
from hazardry.bayes.posterior_density import PosteriorDensity
from hazardry.runtime.context import entry_point

RIGHT_CENSORED = "Surv(time, status) ~ arm + age"
LEFT_TRUNCATED = "Surv(entry, time, status) ~ arm + age"
INTERVAL_CENSORED = "Interval(lower, upper) ~ arm + age"


def make_clustered_data(row_count=240, group_count=12, seed=0):
    data, rng = simulate_trial(row_count, seed), np.random.default_rng(seed + 1)
    site = np.arange(row_count) % group_count
    time = data.time * np.exp(rng.normal(0, 0.5, (2, group_count))[:, site].T @ [1, 0.3])
    time *= np.exp(rng.normal(0, 0.3, group_count)[site] * data.age)
    is_interval_censored = (data.status == 1) & (data.index % 3 == 0)
    return data.assign(
        time=time,
        site=site,
        w=1 + data.index % 2,
        ward=data.index % 3,
        entry=np.where(data.index % 4, 0, time / 3),
        lower=np.where(is_interval_censored, np.floor(time), time),
        upper=np.where(is_interval_censored, np.ceil(time), np.where(data.status, time, np.inf)),
    )


BY_SITE = {"group": "site"}
MODELS = [
    (LEFT_TRUNCATED, {"baseline": "gll", "structure": "amoud", "weights": "w"}),
    (
        INTERVAL_CENSORED,
        {"strata": "ward", "terms": {"alpha": "age"}, "fixed": {"hazard:age": 0.1}},
    ),
    (LEFT_TRUNCATED, {"frailty": "gamma", "weights": "w", **BY_SITE}),
    (RIGHT_CENSORED, {"frailty": "lognormal", "frailty_on": "time", **BY_SITE}),
    *[mark_slow(RIGHT_CENSORED, {"baseline": name, "structure": "amoud"}) for name in BASELINES],
    *[
        mark_slow(formula, {"frailty": frailty, **options})
        for frailty in ("gamma", "invgauss", "lognormal", "invgamma", "exponential", "stable")
        for formula, options in (
            (LEFT_TRUNCATED, BY_SITE),
            (INTERVAL_CENSORED, BY_SITE),
            (LEFT_TRUNCATED, {"weights": "w"}),
        )
        if frailty != "stable" or (formula, options) == (LEFT_TRUNCATED, BY_SITE)
    ],
    mark_slow(
        LEFT_TRUNCATED, {"frailty": "lognormal", "slopes": "age", "strata": "ward", **BY_SITE}
    ),
    mark_slow(RIGHT_CENSORED, {"frailty": "lognormal", "slopes": "age + arm", **BY_SITE}),
    mark_slow(LEFT_TRUNCATED, {"frailty": "lognormal", "frailty_on": "time"}),
]


@pytest.mark.slow_cases(r"^Interval|'baseline'")
@pytest.mark.parametrize(("formula", "options"), MODELS, ids=str)
def test_sampler_likelihood_matches_fit(formula, options):
    fit = hz.fit(formula, make_clustered_data(), **options)
    assert_sampler_likelihood_matches_fit(fit._model)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        (LEFT_TRUNCATED, {"structure": "aft", "terms": {"alpha": "age"}}),
        *[
            mark_slow(LEFT_TRUNCATED, {"baseline": "lognormal", "structure": name})
            for name in STRUCTURES
        ],
        mark_slow(INTERVAL_CENSORED, {"cure": "arm", "fixed": {"hazard:age": 0.1}}),
        mark_slow(LEFT_TRUNCATED, {"frailty": "gamma", "weights": "w", **BY_SITE}),
        mark_slow(RIGHT_CENSORED, {"frailty": "lognormal", "slopes": "age", **BY_SITE}),
    ],
    ids=str,
)
def test_sampler_likelihood_specialized_for_large_data_matches_fit(formula, options):
    fit = hz.fit(formula, make_clustered_data(13_000, 60), **options)
    assert_sampler_likelihood_matches_fit(fit._model)


@pytest.mark.slow
def test_gamma_frailty_draws_follow_conjugate_distributions():
    data = make_clustered_data()
    posterior = hz.sample("Surv(time, status) ~ 1", data, frailty="gamma", group="site")
    draws = posterior.draws.posterior
    kappa, alpha = draws.baseline.to_numpy().reshape(-1, 2).T[:, :, None]
    theta = 1 / draws.frailty.to_numpy().reshape(-1, 1)
    site_indicators = np.eye(12)[data.site]
    shape = theta + data.status.to_numpy() @ site_indicators
    rate = theta + (kappa * data.time.to_numpy()) ** alpha @ site_indicators
    frailties = np.exp(draws.group_effects.to_numpy().reshape(-1, 12))
    assert stats.kstest(special.gammainc(shape, rate * frailties).ravel(), "uniform").pvalue > 0.001
    estimates = posterior.frailties().estimate.to_numpy()
    assert estimates == pytest.approx((shape / rate).mean(0), rel=0.02)
    conditional = posterior.predict("cumulative_hazard", {"site": 3}, times=2, frailty_at="group")
    expected = np.median(frailties[:, 3] * (kappa * 2).T ** alpha.T)
    assert conditional.estimate[0] == pytest.approx(expected)
    typical = posterior.predict("cumulative_hazard", {"site": 3}, times=2, frailty_at="typical")
    median = stats.gamma.median(theta, scale=1 / theta)
    assert typical.estimate[0] == pytest.approx(np.median(median * (kappa * 2) ** alpha), rel=1e-3)
    assert posterior.draws.log_likelihood.outcome.dims == ("chain", "draw", "group")
    assert posterior.heterogeneity().term.tolist()[1] == "kendalls_tau"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        (LEFT_TRUNCATED, {"frailty": "lognormal", "frailty_on": "time"}),
        (RIGHT_CENSORED, {"frailty": "lognormal", "slopes": "age"}),
        (INTERVAL_CENSORED, {"frailty": "gamma"}),
        (RIGHT_CENSORED, {"frailty": "stable"}),
    ],
    ids=str,
)
@entry_point
def test_latent_effect_sampling_matches_posterior_of_integrated_likelihood(formula, options):
    posterior = hz.sample(formula, make_clustered_data(), group="site", **options)
    target, draws = posterior._build_density(prior_only=False), posterior._draws.pooled
    proposal = stats.multivariate_t(draws.mean(axis=0), np.cov(draws.T), df=5, seed=0)
    # With random slopes, one of 6,000 points can have 3% of the weight: most of the tolerance.
    points = proposal.rvs(24_000 if "slopes" in options else 6000)
    log_weights = target.log_posterior(points) - proposal.logpdf(points)
    weights = special.softmax(log_weights)
    for probability in (0.1, 0.5, 0.9):
        is_below = points < np.quantile(draws, probability, axis=0)
        tolerance = 4 * np.sqrt(probability * (1 - probability) / 1000)
        assert weights @ is_below == pytest.approx(probability, abs=tolerance)
    expected = special.logsumexp(log_weights) - np.log(len(log_weights))
    assert posterior.marginal_likelihood().iloc[0] == pytest.approx(expected, abs=0.1)


def compute_moment_ratio(frailty, theta, power):
    """Return E[Z ** (-2 power)] / E[Z ** -power] ** 2 for a frailty Z with parameter `theta`."""
    if frailty == "lognormal":
        return np.exp(theta * power**2)
    if frailty == "invgauss":
        first, second, third = special.kve(0.5 + power * np.arange(3), 1 / theta)
        return first * third / second**2
    sign = -1 if frailty == "gamma" else 1
    return np.exp(special.gammaln(theta + power * np.arange(3) * sign) @ [1, -2, 1])


@pytest.mark.slow_cases(r"^lognormal")
@pytest.mark.parametrize("form", ["exponential", "pareto"])
@pytest.mark.parametrize("frailty", ["gamma", mark_slow("invgamma"), "invgauss", "lognormal"])
def test_cv_matched_prior_induces_requested_cv_distribution(frailty, form):
    alpha, mean, grid = 1.3, 2.5, np.linspace(-14, 22, 3601)
    options = {"structure": "aft", "frailty": frailty, "fixed": {"alpha": alpha}}
    fitted = hz.fit("Surv(time, status) ~ 1", simulate_trial(30), **options)._model
    prior = PosteriorDensity(fitted, hz.priors.CvMatched(mean, form), {}, prior_only=False).prior
    points, log_densities, _ = prior(np.column_stack([0 * grid, grid]))
    cdf = integrate.cumulative_simpson(np.nan_to_num(np.exp(log_densities)), x=grid, initial=0)
    assert cdf[-1] == pytest.approx(1, abs=1e-3)
    power, index = 1 / alpha, 1400
    weibull_ratio = special.gamma(1 + 2 * power) / special.gamma(1 + power) ** 2
    theta = np.exp(points[index, 1] * (-1 if "gamma" in frailty else 1))
    max_ratio = {
        "invgamma": weibull_ratio,
        "invgauss": compute_moment_ratio("invgauss", 1e8, power),
    }.get(frailty, np.inf)
    ratios = np.array([1, compute_moment_ratio(frailty, theta, power), max_ratio])
    cvs = np.sqrt(weibull_ratio * ratios - 1)
    tails = np.exp(-cvs / (mean - 1)) if form == "exponential" else cvs ** (-mean / (mean - 1))
    assert cdf[index] == pytest.approx((tails[0] - tails[1]) / (tails[0] - tails[2]), abs=1e-4)


@pytest.mark.slow
def test_rate_mixture_reports_cv_and_flags_outlier():
    data = simulate_trial(80).assign(status=lambda d: d.status | (d.index == 7))
    data.loc[7, "time"] = 400
    options = {"structure": "aft", "frailty": "gamma", "priors": "cv_matched(2)"}
    posterior = hz.sample("Surv(time, status) ~ 1", data, **options)
    draws = posterior.draws.posterior
    kappa, alpha = draws.baseline.to_numpy().reshape(-1, 2).T[:, :, None]
    theta, power = 1 / draws.frailty.to_numpy().reshape(-1, 1), 1 / alpha
    moments = [special.gamma(1 + k * power) * special.poch(theta, -k * power) for k in (1, 2)]
    cv = posterior.rate_mixture().set_index("term").estimate.cv
    assert cv == pytest.approx(np.median(np.sqrt(moments[1] / moments[0] ** 2 - 1)))
    cumulative_hazard = (kappa * data.time.to_numpy()) ** alpha
    status, median_theta = data.status.to_numpy(), np.median(theta)
    reference_frailty = np.where(status, 1, median_theta / (median_theta + 1))
    table = posterior.outliers()
    conditional_survival = np.exp(-reference_frailty * cumulative_hazard)
    ratios = conditional_survival * (1 + cumulative_hazard / theta) ** (theta + status)
    expected = ratios.mean(axis=0)
    assert table.bayes_factor.to_numpy() == pytest.approx(expected, rel=1e-5)
    assert table.row[table.bayes_factor.idxmin()] == 7
    assert (table.outlier == (expected < 1 / 3)).all()


@pytest.mark.slow
@pytest.mark.parametrize("baseline", BASELINES)
def test_posterior_mean_is_near_maximum_likelihood_estimate(baseline):
    formula, data = "Surv(time, status) ~ rx", load_dataset("colon").query("etype == 2")
    posterior = hz.sample(formula, data, baseline=baseline)
    fit = hz.fit(formula, data, baseline=baseline)
    label = posterior._coefficients.labels[-1]
    assert get_coefficient_column(posterior)[label] == pytest.approx(
        get_coefficient_column(fit)[label],
        abs=0.4 * get_coefficient_column(posterior, "std_error")[label],
    )
    assert posterior.marginal_likelihood().std_error < 0.1
