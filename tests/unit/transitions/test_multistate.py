"""Competing risks and multi-state models."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from multistate_data import read_mgus, to_state_matrix
from scipy.linalg import expm
from support import get_coefficient_column

import hazardry as hz

CAUSE_FORMULA = "Surv(years, cause) ~ sex"
SOJOURN_FORMULA = "Surv(start, stop, status) ~ 1"
TIMES = [0.3, 4, 25]


@pytest.fixture(scope="module")
def competing_risks_model():
    cause_models = {2: {"baseline": "gompertz", "formula": "sex + age"}}
    return hz.competing_risks(CAUSE_FORMULA, read_mgus(), models=cause_models)


def simulate_sojourns(subject_count=300):
    """Return the sojourns of an illness-death process with recovery, one row per transition."""
    rng, rows = np.random.default_rng(0), []
    for _ in range(subject_count):
        state, start = "well", 0
        while state != "dead" and start < 8:
            destinations = ["ill" if state == "well" else "well", "dead"]
            waiting_times = rng.weibull(1.3, 2) * ([2, 9] if state == "well" else [1.5, 3])
            stop = min(start + waiting_times.min(), 8)
            statuses = (waiting_times == waiting_times.min()) & (stop < 8)
            rows += [
                (state, destination, start, stop, status)
                for destination, status in zip(destinations, statuses, strict=True)
            ]
            state, start = destinations[waiting_times.argmin()], stop
    return pd.DataFrame(rows, columns=["from", "to", "start", "stop", "status"])


@pytest.mark.parametrize("clock", ["forward", "reset"])
def test_constant_rates_give_matrix_exponential_under_either_clock(clock):
    model = hz.multistate(SOJOURN_FORMULA, simulate_sojourns(), baseline="exponential", clock=clock)
    assert model.states == ("well", "ill", "dead")
    rates = np.zeros((3, 3))
    for transition, fit in model.fits.items():
        rates[*map(model.states.index, transition)] = get_coefficient_column(fit)["baseline:kappa"]
    rates -= np.diag(rates.sum(axis=1))
    probabilities = to_state_matrix(
        model.predict(times=np.add(TIMES, 1), start="ill", given=1, average=True)
    )
    assert probabilities == pytest.approx(np.array([expm(rates * t)[1] for t in TIMES]), abs=1e-4)
    assert probabilities.sum(axis=1) == pytest.approx(1, abs=1e-12)
    lengths = to_state_matrix(model.predict("length_of_stay", times=TIMES, average=True))
    assert lengths.sum(axis=1) == pytest.approx(TIMES)


@pytest.mark.parametrize("clock", ["forward", "reset"])
def test_simulated_transitions_match_predicted_probabilities(clock):
    model = hz.multistate(SOJOURN_FORMULA, simulate_sojourns(), clock=clock)
    refitted = hz.multistate(
        "Surv(entry, time, status) ~ 1", model.simulate(8000, end=6), clock=clock
    )
    observed, expected = refitted.aalen_johansen([1, 5]), model.predict(times=[1, 5], average=True)
    assert (abs(observed.estimate - expected.estimate) < 3.5 * observed.std_error).all()


def test_aalen_johansen_groups_by_terms_and_warns_of_dropped_rows():
    data = {"time": [1, 2, 3, 1, 2, 3, 1], "cause": [1, 2, 0, 2, 2, 1, 1]}
    data["age"] = [40, 45, 50, 70, 75, 80, np.nan]
    with pytest.warns(hz.DataWarning, match="Dropped 1 row"):
        table = hz.aalen_johansen("Surv(time, cause) ~ I(age > 60)", data, times=2)
    assert table.estimate.to_numpy() == pytest.approx(np.array([1, 1, 1, 1, 0, 2]) / 3)


def test_two_exponential_causes_match_closed_forms():
    data = {"time": [1, 2, 3, 4], "cause": ["relapse", "death", "relapse", "censored"]}
    model = hz.competing_risks("Surv(time, cause) ~ 1", data, baseline="exponential")
    event_probability, cause_fractions = 1 - np.exp(-0.3 * 5), np.array([1, 2]) / 3
    incidence, time_lost = (
        model.predict(quantity, times=5, average=True) for quantity in ("incidence", "time_lost")
    )
    assert list(incidence.state) == ["death", "relapse"]
    assert incidence.estimate.to_numpy() == pytest.approx(cause_fractions * event_probability)
    assert time_lost.estimate.to_numpy() == pytest.approx(
        cause_fractions * (5 - event_probability / 0.3), rel=1e-5
    )


@pytest.mark.parametrize("average", [False, True])
def test_incidence_interval_with_many_covariates_matches_analytic_delta_method(average):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(3000, 6))).add_prefix("x")
    data = data.assign(time=rng.exponential(np.exp(data.x0)), cause=rng.integers(3, size=3000))
    terms, rows = " + ".join(data.columns[:6]), data[: 3000 if average else 4]
    model = hz.competing_risks(f"Surv(time, cause) ~ {terms}", data, baseline="exponential")
    covariates, fits = rows.to_numpy()[:, :6], model.fits.values()
    estimates = [fit.coefficients.estimate.to_numpy() for fit in fits]
    # The rates of the two causes in each row.
    a, b = (estimate[0] * np.exp(covariates @ estimate[1:]) for estimate in estimates)
    event_probability = -np.expm1(-2 * (a + b))
    incidence = a / (a + b) * event_probability
    common_term = 2 * (1 - event_probability) * a / (a + b)
    # The derivatives of the incidence with respect to log(a) and log(b).
    derivatives = (
        a * (common_term + b * event_probability / (a + b) ** 2),
        b * (common_term - a * event_probability / (a + b) ** 2),
    )
    variance = 0
    for fit, estimate, derivative in zip(fits, estimates, derivatives, strict=True):
        gradients = derivative[:, None] * np.column_stack([1 / estimate[0] + 0 * a, covariates])
        gradients = gradients.mean(axis=0, keepdims=True) if average else gradients
        variance += (gradients @ fit.covariance.to_numpy() * gradients).sum(axis=1)
    incidence = incidence.mean() if average else incidence
    odds_ratio = np.exp(1.959964 * np.sqrt(variance) / incidence / (1 - incidence))
    table = model.predict("incidence", rows, times=2, average=average).query("state == 1")
    assert table.lower.to_numpy() == pytest.approx(
        incidence / (incidence + (1 - incidence) * odds_ratio), 1e-6
    )


def test_causes_are_fitted_separately_and_probabilities_sum_to_one(competing_risks_model):
    single_cause_fit = hz.fit(
        "Surv(years, cause == 2) ~ sex + age", read_mgus(), baseline="gompertz"
    )
    assert competing_risks_model.fits[2].log_likelihood == single_cause_fit.log_likelihood
    table = competing_risks_model.predict(data=read_mgus()[:5], times=TIMES)
    assert table.groupby(["row", "time"]).estimate.sum().to_numpy() == pytest.approx(1, abs=1e-12)
    cause_survivals = [
        fit.predict("survival", read_mgus()[:5], times=TIMES).estimate
        for fit in competing_risks_model.fits.values()
    ]
    assert table.estimate[table.state == "event-free"].to_numpy() == pytest.approx(
        np.prod(cause_survivals, 0), abs=1e-6
    )


def test_incidence_contrast_matches_predictions_and_simulated_interval(competing_risks_model):
    request = {"data": read_mgus()[:6], "times": [5, 20]}
    women, men = (
        competing_risks_model.predict("incidence", at={"sex": sex}, average=True, **request)
        for sex in "FM"
    )
    delta, simulated = (
        competing_risks_model.contrast(
            "incidence", between={"sex": ["F", "M"]}, interval=method, **request
        )
        for method in ("delta", "normal")
    )
    assert delta.estimate.to_numpy() == pytest.approx(men.estimate - women.estimate, abs=1e-6)
    for bound in ("lower", "upper"):
        assert (abs(delta[bound] - simulated[bound]) < 0.07 * (delta.upper - delta.lower)).all()


@pytest.mark.slow
def test_bayesian_competing_risks_match_maximum_likelihood():
    fit, posterior = (
        hz.competing_risks(CAUSE_FORMULA, read_mgus(), method=method) for method in ("ml", "bayes")
    )
    actual, expected = (
        model.predict("incidence", times=[5, 20], by="sex") for model in (posterior, fit)
    )
    for name in ("estimate", "lower", "upper"):
        assert (abs(actual[name] - expected[name]) < 0.1 * (expected.upper - expected.lower)).all()
    for quantity, total in (("probability", 1), ("length_of_stay", 20)):
        table = posterior.predict(quantity, read_mgus()[:1], times=20)
        assert table.estimate.sum() == pytest.approx(total)


def test_competing_risks_round_trip_through_save_and_pickle(competing_risks_model, tmp_path):
    competing_risks_model.save(tmp_path / "risks.json")
    request = {"data": read_mgus()[:2], "times": TIMES}
    for restored in (
        hz.load(tmp_path / "risks.json"),
        pickle.loads(pickle.dumps(competing_risks_model)),
    ):
        assert repr(restored) == repr(competing_risks_model)
        pd.testing.assert_frame_equal(
            restored.predict(**request), competing_risks_model.predict(**request)
        )


@pytest.mark.parametrize(
    ("kind", "options", "line_count"),
    [("incidence", {"by": "sex"}, 8), ("time_lost", {"between": {"sex": ["F", "M"]}}, 3)],
)
def test_competing_risks_plot_has_expected_line_count(
    competing_risks_model, kind, options, line_count
):
    assert len(competing_risks_model.plot(kind, **options).lines) == line_count
    plt.close("all")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hz.competing_risks("Surv(years, sex) ~ 1", read_mgus()), "censored="),
        (lambda: hz.competing_risks(CAUSE_FORMULA, read_mgus(), models={3: {}}), "transition"),
        (lambda: hz.competing_risks("Interval(years, years) ~ 1", read_mgus()), "exact or right"),
        (
            lambda: hz.multistate(SOJOURN_FORMULA, simulate_sojourns().query("status")),
            "unequal numbers",
        ),
        (
            lambda: hz.multistate("Surv(stop, status) ~ 1", simulate_sojourns()),
            "start of each sojourn",
        ),
    ],
)
def test_invalid_multistate_input_raises_data_error(call, message):
    with pytest.raises(hz.DataError, match=message):
        call()


def test_tiny_event_free_probability_and_interval_keep_relative_accuracy():
    data = read_mgus()
    model = hz.competing_risks("Surv(years, cause) ~ 1", data, baseline="exponential")
    # The total rate is events over exposure, and its variance is events over exposure squared.
    event_count, exposure, times = (data.cause > 0).sum(), data.years.sum(), np.array([5, 250, 400])
    table = model.predict(times=times)[:3]
    probabilities = np.exp(-event_count / exposure * times)
    logit_std_errors = times * np.sqrt(event_count) / exposure / (1 - probabilities)
    upper_odds = probabilities / (1 - probabilities) * np.exp(1.959964 * logit_std_errors)
    assert table.estimate.to_numpy() == pytest.approx(probabilities, rel=1e-6, abs=0)
    assert table.upper.to_numpy() == pytest.approx(upper_odds / (1 + upper_odds), rel=1e-4, abs=0)
