"""`hz.Model`, `simulate` and `hz.Distribution`."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy import stats
from support import BASELINES, STRUCTURES, get_coefficient_column, mark_slow, simulate_trial

import hazardry as hz
from hazardry.model.frailty.distributions import FRAILTY_DISTRIBUTIONS

WEIBULL = {"kappa": 0.2, "alpha": 1.5}
ARM = {"arm": "bernoulli(0.5)"}


@pytest.fixture(scope="module")
def model():
    return hz.Model("arm", WEIBULL | {"hazard:arm": -0.5}, ARM)


def build_model_from_fit(fit, data, **keywords):
    """Return an `hz.Model` whose parameter values are the estimates of `fit`."""
    values = get_coefficient_column(fit).drop("baseline:eta", errors="ignore").to_dict()
    specification = {"baseline": fit.baseline, "structure": fit.structure, "frailty": fit.frailty}
    return hz.Model(fit.formula, values, data, knots=fit.knots, **specification, **keywords)


def generate_baseline_structure_pairs():
    for index, baseline in enumerate(BASELINES):
        pair = baseline, STRUCTURES[index % 3 * 2]
        yield mark_slow(*pair) if baseline == "genf" else pair
    yield mark_slow("genf", "ph")
    yield "gll", "amoud"
    for baseline in BASELINES:
        yield pytest.param(baseline, "amoud", marks=pytest.mark.slow, id=f"slow-{baseline}")


@pytest.mark.parametrize(("baseline", "structure"), list(generate_baseline_structure_pairs()))
def test_simulated_times_invert_cumulative_hazard(baseline, structure):
    data = simulate_trial(300)
    fit = hz.fit(
        "Surv(entry, time, status) ~ arm",
        data.assign(entry=0),
        baseline=baseline,
        structure=structure,
        reference="zero",
    )
    model = build_model_from_fit(fit, data)
    rows = data[:50].assign(entry=np.resize([0, 0.7], 50))
    fit_hazard, model_hazard = (
        result.predict("hazard", rows, times=2).estimate for result in (fit, model)
    )
    assert fit_hazard.to_numpy() == pytest.approx(model_hazard, rel=1e-8)
    simulated = model.simulate(data=rows, entry="entry", end=1e6, seed=3)
    exponential_draws = np.random.default_rng(3).standard_exponential(50)
    residuals = model.residuals("cox_snell", simulated).residual
    is_event = simulated.status == 1
    assert residuals[is_event].to_numpy() == pytest.approx(exponential_draws[is_event], rel=1e-7)
    assert (residuals < exponential_draws)[~is_event].all()
    assert fit.simulate(data=rows, entry="entry", end=1e6, seed=3).time.tolist() == pytest.approx(
        simulated.time
    )


@pytest.mark.slow_cases(r"^lognormal")
@pytest.mark.parametrize("entry", [None, "uniform(0, 4)"])
@pytest.mark.parametrize("frailty", FRAILTY_DISTRIBUTIONS)
def test_individual_frailty_simulation_follows_marginal_survival(frailty, entry):
    values = {parameter.name: 0.6 for parameter in FRAILTY_DISTRIBUTIONS[frailty].parameters}
    formula = "Surv(entry, time, status) ~ 1" if entry else "Surv(time, status) ~ 1"
    model = hz.Model(formula, WEIBULL | values, frailty=frailty)
    residuals = model.residuals("cox_snell", model.simulate(3000, entry=entry)).residual
    assert stats.kstest(residuals, "expon").pvalue > 0.001


def test_left_truncation_selects_groups_with_lower_frailty():
    # Given a total cumulative hazard H at entry, a gamma frailty has mean 1 / (1 + variance H).
    values, covariates = {"kappa": 1, "variance": 0.5}, {"site": "clusters(size=20)"}
    model = hz.Model("1", values, covariates, baseline="exponential", frailty="gamma", group="site")
    data = model.simulate(20_000, entry="uniform(1, 1)")
    frailties = 19 / (data.time - 1).groupby(data.site).sum()
    assert frailties.mean() == pytest.approx(1 / 11, abs=3 * frailties.sem())


def test_random_slopes_have_specified_covariance():
    covariance_parameters = {"variance": 0.5, "variance[x]": 0.2, "correlation[intercept, x]": -0.6}
    covariates = {"site": "clusters(size=400)", "x": "normal(1, 2)"}
    keywords = {"baseline": "exponential", "frailty": "lognormal", "group": "site", "slopes": "x"}
    model = hz.Model("1", {"kappa": 1} | covariance_parameters, covariates, **keywords)
    assert model.coefficients.estimate[1:].tolist() == pytest.approx([0.5, -0.6, 0.2])
    data = model.simulate(800_000)
    site_coefficients = [
        np.polyfit(rows.x, -np.log(rows.time), 1) for _, rows in data.groupby("site")
    ]
    expected = [[0.2, -0.6 * 0.1**0.5], [-0.6 * 0.1**0.5, 0.5]]
    assert np.cov(np.transpose(site_coefficients)) == pytest.approx(np.array(expected), rel=0.1)


@pytest.mark.parametrize(
    "follow_up",
    [
        {"end": 6, "accrual": 4},
        {"dropout": "uniform(0, 12)", "entry": "exponential(0.5)"},
        {"visits": 1.5, "end": 9, "dropout": 0.05},
        {"visits": [1, 2, 4, 8], "entry": "uniform(0, 1)"},
    ],
    ids=str,
)
def test_fit_recovers_parameters_under_each_follow_up_scheme(model, follow_up):
    data = model.simulate(20_000, **follow_up)
    outcome = "Interval(lower, upper" if "visits" in follow_up else "Surv(time=time, event=status"
    if "entry" in data:
        outcome += ", entry=entry"
    informative_rows = (
        data
        if "time" in data
        else data[(data.lower > data.get("entry", 0)) | (data.upper < np.inf)]
    )
    fit = hz.fit(f"{outcome}) ~ arm", informative_rows)
    z_scores = (get_coefficient_column(fit) - [0.2, 1.5, -0.5]) / get_coefficient_column(
        fit, "std_error"
    )
    assert z_scores.abs().max() < 3.5


@pytest.mark.parametrize(
    "follow_up", [{}, {"end": 9, "accrual": 2}, {"entry": "uniform(0, 3)"}, {"visits": 1}]
)
def test_censoring_is_calibrated_to_requested_fraction(model, follow_up):
    data = model.simulate(200_000, censored=0.4, **follow_up)
    censored = 1 - data.status if "status" in data else np.isinf(data.upper)
    assert censored.mean() == pytest.approx(0.4, abs=0.006)


def test_covariate_generators_follow_specified_distributions():
    ages = hz.generators.Uniforms([30, 65, 75, 85], [0.25, 0.35, 0.4])
    generators = {"site": "clusters(7)", "arm": "levels([b, a], [0.3, 0.7], by=site)", "age": ages}
    model = hz.Model("arm + scale(age)", WEIBULL | {"hazard": [0.1, 0.2]}, generators)
    data = model.simulate(70_000)
    assert model.coefficients.term.tolist()[2:] == ["arm[T.a]", "scale(age)"]
    assert (data.age.mean(), data.age.std()) == pytest.approx((68.4, 14.0), abs=0.15)
    assert (
        data.groupby("site").arm.agg(["size", "nunique"]).to_numpy().tolist() == [[10_000, 1]] * 7
    )
    assert data.equals(model.simulate(70_000))


def test_model_round_trips_through_save_and_plots_survival(model, tmp_path):
    model.save(tmp_path / "model.json")
    loaded = hz.load(tmp_path / "model.json")
    assert repr(loaded) == repr(model)
    assert loaded.simulate(20, end=3).equals(model.simulate(20, end=3))
    pyplot.switch_backend("agg")
    assert len(model.plot("survival", by="arm").lines) == 2
    pyplot.close("all")


def test_fit_simulates_each_training_row_by_frequency_weight():
    data = simulate_trial(60).assign(w=lambda d: 1 + d.index % 2)
    simulated = hz.fit("Surv(time, status) ~ arm", data, weights="w").simulate()
    assert list(simulated) == ["time", "status", "arm"]
    assert simulated.index.value_counts().sort_index().tolist() == data.w.tolist()


def test_glioma_medians_follow_from_published_parameters():
    values = {"alpha": 0.0001312, "beta": 0.8343, "time": {"treated": 0.4387, "age": 0.0963}}
    model = hz.Model("treated + age", values, baseline="hypertabastic", structure="aft")
    medians = model.predict("median", {"treated": [1, 0], "age": [49, 49]})
    assert medians.estimate.tolist() == pytest.approx([289.95, 449.63], abs=0.01)


@pytest.mark.parametrize(
    ("baseline", "parameters", "reference"),
    [
        ("weibull", WEIBULL, stats.weibull_min(1.5, scale=5)),
        ("gamma", WEIBULL, stats.gamma(1.5, scale=5)),
        ("gll", WEIBULL | {"eta": 0.1}, stats.burr12(1.5, 2**1.5, scale=10)),
        ("gompertz", {"kappa": 0.2, "a": 0.5}, stats.gompertz(0.4, scale=2)),
        ("lognormal", {"mu": 1, "sigma": 0.5}, stats.lognorm(0.5, scale=np.e)),
    ],
)
def test_distribution_matches_scipy(baseline, parameters, reference):
    distribution = hz.Distribution(baseline, **parameters)
    times = np.array([[-1, 0, 0.3], [4, 9, np.inf]])
    for method in ("cdf", "sf", "logsf"):
        assert getattr(distribution, method)(times) == pytest.approx(
            getattr(reference, method)(times)
        )
    assert distribution.pdf([-1, 0.3, 9]) == pytest.approx(reference.pdf([-1, 0.3, 9]))
    probabilities = [0, 1e-9, 0.5, 0.999, 1, 2]
    assert distribution.ppf(probabilities) == pytest.approx(
        reference.ppf(probabilities), nan_ok=True
    )
    assert (distribution.mean(), distribution.isf(0.2)) == pytest.approx(
        (reference.mean(), reference.isf(0.2))
    )
    assert (
        stats.kstest(distribution.rvs((50, 40), random_state=1).ravel(), reference.cdf).pvalue
        > 0.001
    )
    assert isinstance(distribution.rvs(), float)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: hz.Model("arm", WEIBULL), "no value for hazard:arm"),
        (lambda _: hz.Model("1", {"kappa": 1, "alfa": 1}), "Did you mean 'alpha'"),
        (lambda _: hz.Model("1", {"kappa": -1, "alpha": 1}), "`parameters` sets kappa to -1"),
        (lambda _: hz.Model("a + b", WEIBULL | {"hazard": [1]}), "one value for each of a, b"),
        (lambda _: hz.Model("scale(a)", WEIBULL | {"hazard": 1}), "Give `covariates`"),
        (lambda _: hz.Model("1", {"gamma0": 0, "gamma1": 1}, baseline="spline:odds:0"), "knots"),
        (lambda _: hz.Model("a", WEIBULL | {"hazard": 1}).simulate(5), "no values of a"),
        (lambda _: hz.Model("1", {"kappa": 1, "a": -2}, baseline="gompertz").simulate(50), "end"),
        (lambda model: model.simulate(), "how many rows"),
        (lambda model: model.simulate(5, end=2, censored=0.1), "already censored"),
        (lambda model: model.simulate(5, accrual=2), "up to `end`"),
        (lambda model: model.simulate(5, entry="normal(0, 9)"), "cannot give times"),
        (lambda model: model.simulate(5, {"arm": "bernoulli(2)"}), "between 0 and 1"),
        (lambda model: model.simulate(data=pd.DataFrame({"arm": [1, None]})), "must be known"),
        (lambda model: model.residuals(), "no outcomes"),
    ],
)
def test_invalid_model_and_simulation_arguments_raise_data_error(model, call, message):
    with pytest.raises(hz.DataError, match=message):
        call(model)


def test_distribution_accepts_knots_as_array():
    values = {"gamma0": 0, "gamma1": 1, "gamma2": 0}
    distribution = hz.Distribution("spline:hazard:1", knots=np.array([1.0, 2, 3]), **values)
    assert distribution.sf(2) == pytest.approx(np.exp(-2))
