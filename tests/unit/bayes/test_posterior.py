"""`hz.sample` against posteriors that are known in closed form or by importance sampling."""

import json
import pickle

import arviz_stats
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy import special, stats
from support import get_coefficient_column, simulate_trial

import hazardry as hz
from hazardry import priors
from hazardry.bayes import independence, sampling
from hazardry.bayes.modes import Mode
from hazardry.bayes.posterior_density import PosteriorDensity
from hazardry.cli.main import main

pyplot.switch_backend("agg")

FORMULA = "Surv(time, status) ~ arm + age"
PRIOR_SHAPE = 2.5
PRIOR_RATE = 4.0


@pytest.fixture(scope="module")
def weighted_data():
    return simulate_trial(40, seed=3).assign(w=lambda d: 1 + d.index % 3)


@pytest.fixture(scope="module")
def conjugate_posterior(weighted_data):
    return hz.sample(
        "Surv(time, status) ~ 1",
        weighted_data,
        baseline="exponential",
        weights="w",
        priors={"kappa": priors.Gamma(PRIOR_SHAPE, PRIOR_RATE)},
        draws=5000,
    )


@pytest.fixture(scope="module")
def weibull_posterior():
    return hz.sample(FORMULA, simulate_trial(200), seed=1)


def compute_gamma_posterior(data):
    """Return the shape and rate of the conjugate posterior of an exponential rate."""
    return PRIOR_SHAPE + data.w @ data.status, PRIOR_RATE + data.w @ data.time


def test_exponential_with_gamma_prior_has_gamma_posterior(conjugate_posterior, weighted_data):
    shape, rate = compute_gamma_posterior(weighted_data)
    exact = stats.gamma(shape, scale=1 / rate)
    row = conjugate_posterior.summary().iloc[0]
    assert row.estimate == pytest.approx(exact.mean(), abs=4 * row.mcse)
    assert row.mcse == pytest.approx(exact.std() / np.sqrt(row.ess_bulk), rel=0.1)
    assert row.std_error == pytest.approx(exact.std(), rel=0.03)
    assert exact.cdf([row.lower, row["median"], row.upper]) == pytest.approx(
        [0.025, 0.5, 0.975], abs=0.015
    )
    hpd = conjugate_posterior.summary(interval="hpd", level=0.8).iloc[0]
    assert exact.cdf(hpd.upper) - exact.cdf(hpd.lower) == pytest.approx(0.8, abs=0.02)
    # HPD bounds converge only as the cube root of the draw count, so test the definition instead.
    sorted_draws = np.sort(conjugate_posterior.draws.posterior["baseline"].to_numpy().ravel())
    inside_count = (
        (sorted_draws >= hpd.lower * (1 - 1e-12)) & (sorted_draws <= hpd.upper * (1 + 1e-12))
    ).sum()
    assert inside_count / len(sorted_draws) == pytest.approx(
        exact.cdf(hpd.upper) - exact.cdf(hpd.lower), abs=0.015
    )
    assert hpd.upper - hpd.lower == pytest.approx(
        (sorted_draws[inside_count - 1 :] - sorted_draws[: 1 - inside_count]).min()
    )
    # The mean of exp(-kappa t) is the Laplace transform of the gamma distribution.
    mean = conjugate_posterior.predict("survival", times=6, average=True, point="mean").estimate[0]
    assert mean == pytest.approx((rate / (rate + 6)) ** shape, abs=0.002)
    median = conjugate_posterior.predict("median", average=True).iloc[0]
    expected = np.log(2) / exact.ppf([0.5, 0.975, 0.025])
    assert [median.estimate, median.lower, median.upper] == pytest.approx(expected, rel=0.015)


def test_conjugate_marginal_likelihood_loo_and_dic_match_closed_forms(
    conjugate_posterior, weighted_data
):
    def log_normalizer(shape, rate):
        return special.gammaln(shape) - shape * np.log(rate)

    shape, rate = compute_gamma_posterior(weighted_data)
    log_marginal_likelihood, std_error = conjugate_posterior.marginal_likelihood()
    assert std_error < 0.005
    expected = log_normalizer(shape, rate) - log_normalizer(PRIOR_SHAPE, PRIOR_RATE)
    assert log_marginal_likelihood == pytest.approx(expected, abs=4 * std_error)
    expected_elpd = log_normalizer(shape, rate) - log_normalizer(
        shape - weighted_data.status, rate - weighted_data.time
    )
    assert conjugate_posterior.loo().elpd_loo.to_numpy() == pytest.approx(expected_elpd, abs=0.015)
    expected_looic = -2 * expected_elpd @ weighted_data.w
    assert conjugate_posterior.criteria.looic == pytest.approx(expected_looic, abs=0.15)
    # The mean of log kappa is digamma(shape) - log(rate).
    event_count, exposure = shape - PRIOR_SHAPE, rate - PRIOR_RATE
    median = stats.gamma.median(shape, scale=1 / rate)
    mean_log_likelihood = (
        event_count * (special.digamma(shape) - np.log(rate)) - exposure * shape / rate
    )
    expected_dic = -4 * mean_log_likelihood + 2 * (event_count * np.log(median) - exposure * median)
    assert conjugate_posterior.criteria.dic == pytest.approx(expected_dic, abs=0.15)
    predictive_table = conjugate_posterior._get_predictive_criteria("arm").table
    assert predictive_table.group.tolist() == ["control", "drug"]


def estimate_by_importance_sampling(posterior, log_density, point_count=200_000):
    """Return the means and log integral of `log_density`, on the scale of the summary table."""
    blocks = posterior.draws.posterior.values()
    draws = pd.concat(
        [block.stack(s=("chain", "draw")).T.to_pandas() for block in blocks], axis=1
    ).drop(columns="rho", errors="ignore")
    proposal = stats.multivariate_t(draws.mean(), 1.3 * draws.cov(), df=6, seed=0)
    points = proposal.rvs(point_count)
    with np.errstate(all="ignore"):
        log_densities = np.nan_to_num(log_density(*points.T[:, :, None]), nan=-np.inf)
        log_weights = log_densities - proposal.logpdf(points)
    log_integral = special.logsumexp(log_weights) - np.log(point_count)
    return special.softmax(log_weights) @ points, log_integral


@pytest.mark.slow
def test_priors_at_reference_profile_and_on_eta_include_jacobians():
    data = simulate_trial(25, seed=1).assign(age=lambda d: d.age + 2)
    prior_specs = {"kappa": "gamma(3, 6)", "alpha": "student_t(4, 1, 1)", "eta": "exponential(2)"}
    prior_specs |= {"age": "normal(0.2, 0.3)"}
    posterior = hz.sample(
        "Surv(time, status) ~ age", data, baseline="gll", priors=prior_specs, draws=3000
    )
    time, status, age = data[["time", "status", "age"]].to_numpy().T

    def log_density(kappa, alpha, eta, beta):
        hazard = alpha * kappa * (kappa * time) ** (alpha - 1) / (1 + (eta * time) ** alpha)
        cumulative_hazard = (kappa / eta) ** alpha * np.log1p((eta * time) ** alpha)
        log_prior = stats.gamma.logpdf(kappa, 3, scale=1 / 6) + stats.expon.logpdf(eta, scale=0.5)
        log_prior += stats.t.logpdf(alpha, 4, 1) - stats.t.logsf(0, 4, 1) + np.log(alpha > 0)
        log_prior += stats.norm.logpdf(beta, 0.2, 0.3)
        pointwise = status * (np.log(hazard) + beta * age) - cumulative_hazard * np.exp(beta * age)
        return log_prior[:, 0] + pointwise.sum(1)

    means, log_integral = estimate_by_importance_sampling(posterior, log_density)
    table = posterior.summary().query("term != 'rho'")
    assert (np.abs(table.estimate - means) < 5 * table.mcse).all()
    assert posterior.marginal_likelihood().iloc[0] == pytest.approx(log_integral, abs=0.05)


def test_default_priors_are_equivariant_to_time_and_covariate_units(weibull_posterior):
    data = simulate_trial(200)
    rescaled = hz.sample(FORMULA, data.assign(time=data.time * 365, age=data.age * 12 + 60), seed=2)
    table, rescaled_table = weibull_posterior.summary().iloc[1:], rescaled.summary().iloc[1:]
    factors = np.array([1, 1, 12])
    mcse = np.hypot(table.mcse, rescaled_table.mcse * factors)
    assert (np.abs(table.estimate - rescaled_table.estimate * factors) < 4 * mcse).all()
    difference = weibull_posterior.marginal_likelihood() - rescaled.marginal_likelihood()
    assert difference.iloc[0] == pytest.approx(data.status.sum() * np.log(365), abs=0.04)


def test_nuts_replaces_independence_sampler_with_unreliable_weights(weibull_posterior, monkeypatch):
    monkeypatch.setattr(independence, "has_reliable_weights", lambda *_: False)
    fallback = hz.sample(FORMULA, simulate_trial(200), seed=1)
    assert (weibull_posterior.sampler, fallback.sampler) == ("independence", "nuts")
    table, nuts_table = weibull_posterior.summary(), fallback.summary()
    mcse = np.hypot(table.mcse, nuts_table.mcse)
    assert (np.abs(table.estimate - nuts_table.estimate) < 4 * mcse).all()
    assert table.std_error.to_numpy() == pytest.approx(nuts_table.std_error, rel=0.07)
    assert set(weibull_posterior.draws.sample_stats) == set(fallback.draws.sample_stats)


def test_seed_determines_draws(weibull_posterior):
    same_seed = hz.sample(FORMULA, simulate_trial(200), seed=1)
    assert same_seed.draws.posterior.hazard.equals(weibull_posterior.draws.posterior.hazard)
    different_seed = hz.sample(FORMULA, simulate_trial(200), seed=2)
    assert not different_seed.coefficients.equals(weibull_posterior.coefficients)


@pytest.mark.slow
def test_prior_only_draws_have_prior_means():
    prior_specs = {
        "kappa": "lognormal(-1, 0.5)",
        "alpha": "half_normal(2)",
        "effects": "normal(1, 0.1)",
    }
    prior_sample = hz.sample(FORMULA, simulate_trial(200), priors=prior_specs, prior_only=True)
    table = prior_sample.summary()
    means = [np.exp(-1 + 0.125), 2 * np.sqrt(2 / np.pi), 1, 1]
    assert (np.abs(table.estimate - means) < 4 * table.mcse).all()
    with pytest.raises(hz.DataError, match="from the prior"):
        prior_sample.loo()


def test_posterior_predictions_are_computed_from_draws(weibull_posterior):
    draws = weibull_posterior.draws.posterior
    kappa, alpha = draws.baseline.to_numpy().reshape(-1, 2).T
    arm_effect, age_effect = draws.hazard.to_numpy().reshape(-1, 2).T
    survival = [
        np.exp(-((kappa * 3) ** alpha) * np.exp(arm * arm_effect + age_effect)) for arm in (0, 1)
    ]
    between = {"arm": ["control", "drug"]}
    row = weibull_posterior.contrast("survival", between=between, data={"age": 1}, times=3).iloc[0]
    expected = np.quantile(survival[1] - survival[0], [0.5, 0.025, 0.975])
    assert [row.estimate, row.lower, row.upper] == pytest.approx(expected, abs=1e-3)
    assert weibull_posterior.crossings(between=between, draws=50).empty
    phases = weibull_posterior.phases({"arm": "drug", "age": 0}, draws=50)
    assert phases.direction.tolist() == ["rising"]


def test_arviz_reproduces_loo_and_ess_from_draws(weibull_posterior):
    draws = weibull_posterior.draws
    subset = draws.log_likelihood.outcome.isel(chain=1, draw=slice(5, 9), row=[7, 3]).to_numpy()
    assert (subset == draws.log_likelihood.outcome.to_numpy()[1, 5:9][:, [7, 3]]).all()
    looic = -2 * arviz_stats.loo(draws).elpd
    assert looic == pytest.approx(weibull_posterior.criteria.looic, abs=0.01)
    ess = arviz_stats.ess(draws.posterior.to_dataset())["hazard"].to_numpy()
    assert ess == pytest.approx(weibull_posterior.coefficients.ess_bulk[2:])


def test_failed_diagnostics_cause_retry_and_are_flagged_in_every_output():
    with pytest.warns(hz.SamplingWarning, match="After 2 attempts"):
        posterior = hz.sample(FORMULA, simulate_trial(200), draws=30, chains=2)
    assert posterior.status == "unreliable"
    for text in (repr(posterior), posterior._repr_html_(), posterior.to_json()):
        assert "The draws are unreliable" in text
    with pytest.warns(hz.SamplingWarning):
        posterior.predict("median", average=True)
    assert posterior.plot("trace").get_title("left") == "Unreliable draws"
    pyplot.close("all")


@pytest.mark.slow
def test_switching_whitening_transforms_preserves_posterior(conjugate_posterior, weighted_data):
    target = PosteriorDensity(
        conjugate_posterior._model, *conjugate_posterior._prior_arguments, prior_only=False
    )
    (mode,) = target.modes
    target.modes = [
        Mode(mode.to_coordinates(np.array([shift])), mode.scale_matrix * scale, 0.5)
        for shift, scale in ((2, 3), (0, 0.4))
    ]
    draws = sampling.sample_posterior(
        target, sampling.SamplerConfig(4, 4000, 20), 0, lambda x: x, False
    ).pooled
    shape, rate = compute_gamma_posterior(weighted_data)
    assert stats.kstest(np.exp(draws[::4, 0]), "gamma", (shape, 0, 1 / rate)).statistic < 0.03


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"priors": {"agee": "normal(0, 1)"}}, "Did you mean 'age'"),
        ({"priors": {"age": "gamma(1, 1)"}}, "hazard:age may be negative"),
        ({"priors": {"age": "normal(0)"}}, r"normal\(mean, sd\)"),
        ({"priors": {"age": "normal(0, -1)"}}, "sd of a normal prior"),
        ({"priors": {"age": 3}}, "Give the prior of age"),
        ({"priors": "cv_matched(0.5)"}, "above 1"),
        ({"priors": "cv_matched(2)"}, 'structure="aft"'),
        ({"priors": "cv_matched(2)", "baseline": "gll"}, "A rate mixture is"),
        ({"priors": {"effects": "flat"}, "baseline": "gll", "structure": "gh"}, "improper"),
        ({"priors": {"rho": "flat"}, "baseline": "gll"}, "improper"),
        ({"priors": {"sigma": "flat"}, "frailty": "gamma"}, "improper"),
        ({"priors": {"effects": "flat"}, "prior_only": True}, "no draws"),
        (
            {"priors": dict.fromkeys(["kappa", "rho", "eta"], "gamma(1,1)"), "baseline": "gll"},
            "eta",
        ),
        ({"cluster": "arm"}, "sandwich"),
        ({"draws": 2.5}, "whole number"),
        ({"chain": 2}, "Did you mean 'chains'"),
    ],
)
def test_invalid_sample_arguments_raise_data_error(keywords, message):
    with pytest.raises(hz.DataError, match=message):
        hz.sample(FORMULA, simulate_trial(100), **keywords)


def test_flat_prior_requires_events_at_every_level():
    data = simulate_trial(100)
    assert hz.sample(FORMULA, data, priors={"effects": "flat", "baseline": "flat"}).divergences == 0
    no_drug_events = data.assign(status=data.status * (data.arm == "control"))
    with pytest.raises(hz.DataError, match="too few or too collinear"):
        hz.sample(FORMULA, no_drug_events, priors={"arm": "flat"})
    assert (
        get_coefficient_column(hz.sample(FORMULA, no_drug_events), "upper")["hazard:arm[T.drug]"]
        < -2
    )


# ArviZ triggers this pandas warning internally.
@pytest.mark.filterwarnings("ignore:The inplace keyword")
def test_posterior_ranking_sorts_by_loo_and_stacks_predictions():
    data = simulate_trial(200)
    baselines = ["exponential", "weibull"]
    ranking = hz.compare(
        FORMULA, data, baselines=baselines, method="bayes", priors={"alpha": "gamma(2, 1)"}
    )
    table = ranking.table
    best, worst = ranking.fits.values()
    assert table.baseline.tolist() == baselines[::-1]
    differences = 2 * (best.loo().elpd_loo - worst.loo().elpd_loo)
    assert table.delta[1] == pytest.approx(differences.sum())
    assert table.delta_std_error[1] == pytest.approx(differences.std() * np.sqrt(len(data)))
    arviz_weights = arviz_stats.compare({"best": best.draws, "worst": worst.draws}).weight
    assert table.weight.to_numpy() == pytest.approx(arviz_weights.to_numpy(), abs=0.01)
    request = {"times": 0.5, "average": True, "point": "mean"}
    means = [posterior.predict("cdf", **request).estimate[0] for posterior in (best, worst)]
    stacked_mean = ranking.predict("cdf", **request).estimate[0]
    assert stacked_mean == pytest.approx(means @ table.weight, 0.01)
    log_pseudo_bayes_factor = ranking.bayes_factors().log_pseudo_bayes_factor[1]
    assert log_pseudo_bayes_factor == pytest.approx(-differences.sum() / 2)
    assert all(ranking.plot(kind).lines for kind in ("ranking", "bayes_factors"))
    pyplot.close("all")
    flat_prior_posterior = hz.sample(FORMULA, data, priors={"age": "flat"})
    with pytest.raises(hz.DataError, match="flat prior has no scale"):
        flat_prior_posterior.bayes_factor(best)
    with pytest.raises(hz.DataError, match="same rows"):
        hz.sample(FORMULA, data[1:]).bayes_factor(best)


@pytest.mark.slow_cases(r"prior_predictive")
@pytest.mark.parametrize(
    ("kind", "panel_count"),
    [
        *[(kind, 4) for kind in ("trace", "posterior", "autocorrelation")],
        ("pairs", 6),
        *[(kind, 1) for kind in ("posterior_predictive", "prior_predictive", "pareto_k", "hazard")],
    ],
)
def test_posterior_plot_has_expected_panel_count(weibull_posterior, kind, panel_count):
    ax = weibull_posterior.plot(kind)
    assert len(ax.figure.axes) == panel_count
    assert ax.lines
    pyplot.close("all")


def test_posterior_round_trips_through_save_and_pickle(weibull_posterior, tmp_path):
    weibull_posterior.save(tmp_path / "model.json")
    rows = simulate_trial(5, seed=9)
    expected = weibull_posterior.predict("rmst", rows, times=4)
    unpickled = pickle.loads(pickle.dumps(weibull_posterior))
    for restored in (hz.load(tmp_path / "model.json"), unpickled):
        assert repr(restored) == repr(weibull_posterior)
        assert restored.sampler == weibull_posterior.sampler
        assert restored.predict("rmst", rows, times=4).equals(expected)
        assert restored.draws.sample_stats.equals(weibull_posterior.draws.sample_stats)


def test_sample_command_matches_python_api(tmp_path, capsys):
    path = tmp_path / "trial.csv"
    simulate_trial(100).to_csv(path, index=False)
    flags = ["--priors", "muse", "--priors", "age=student_t(3, 0, 1)", "--seed", "5"]
    assert main(["sample", str(path), FORMULA, *flags, "--format", "json"]) == 0
    output = json.loads(capsys.readouterr().out)
    posterior = hz.sample(FORMULA, path, priors=["muse", {"age": priors.StudentT(3, 0, 1)}], seed=5)
    assert output == json.loads(posterior.to_json())
    assert posterior.priors.prior.tolist()[1:] == [
        "gamma(10, 10)",
        "normal(0, 10)",
        "student_t(3, 0, 1)",
    ]
