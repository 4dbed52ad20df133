"""Cure, background hazard, covariate history and frailty, separately and in combination."""

import functools

import numpy as np
import pandas as pd
import pytest
from registry import (
    RELATIVE_SURVIVAL_OPTIONS,
    compute_death_rate,
    integrate_death_rate,
    simulate_covariate_paths,
    simulate_patients,
)
from sampler_likelihood import assert_sampler_likelihood_matches_fit
from scipy import stats
from scipy.special import expit, logsumexp
from support import BASELINES, STRUCTURES, get_coefficient_column, mark_slow

import hazardry as hz
from hazardry.runtime.context import entry_point

TRUE_PARAMETERS = {"kappa": 0.5, "alpha": 1.4, "time:x": 0.5, "odds:x": -0.3, "hazard:x": 0.3}
CURE_PARAMETERS = {"cure:intercept": -0.7, "cure:arm": 0.6}
MIXTURE, NONMIXTURE = {"cure": "arm"}, {"cure": "arm", "cure_model": "nonmixture"}
HISTORY = {"subject": "id", "history": "cumulative"}
SHARED_FRAILTY = {"frailty": "gamma", "group": "site"}


@functools.cache
def simulate_data(kind):
    truth = {
        "structure": "amoud",
        **MIXTURE,
        **SHARED_FRAILTY,
        **RELATIVE_SURVIVAL_OPTIONS,
        **HISTORY,
    }
    model = hz.Model(
        "x",
        TRUE_PARAMETERS | CURE_PARAMETERS | {"variance": 0.4},
        simulate_covariate_paths(400),
        **truth,
    )
    data = model.simulate(path="since", end=12, dropout="exponential(0.05)", seed=1)
    if kind == "episodes":
        # Drop the first episode of every fourth subject, to create delayed entry.
        return data[(data.entry > 0) | (data.id % 4 > 0)], "Surv(entry, time, status) ~ x"
    data = data.groupby("id").last()
    data = data.assign(entry=np.where(data.index % 4, 0, data.time / 3))
    if kind == "truncated":
        return data, "Surv(entry, time, status) ~ x"
    is_interval_censored = (data.status == 1) & (data.index % 2 == 1)
    upper = np.where(
        is_interval_censored, np.ceil(data.time), np.where(data.status, data.time, np.inf)
    )
    lower = data.time.mask(is_interval_censored, data.time // 1)
    return data.assign(lower=lower, upper=upper), "Interval(lower, upper) ~ x"


def compute_log_likelihood(data, model, estimates):
    """Return the log-likelihood of a Weibull baseline under the Amoud structure, using NumPy only.

    `u1`, `u2` and `u3` are the linear predictors of the time, odds and hazard blocks.
    """
    u1, u2, u3 = (
        estimates.get(f"{block}:x", 0) * data.x.to_numpy() for block in ("time", "odds", "hazard")
    )
    cure_predictor = (
        estimates.get("cure:intercept", 0) + estimates.get("cure:arm", 0) * data.arm.to_numpy()
    )
    start = data.entry.to_numpy() if "lower" not in data else np.zeros(len(data))
    is_first_episode = (
        ~data.id.duplicated().to_numpy() if "id" in data else np.ones(len(data), bool)
    )
    time_offset = np.zeros(len(data))
    for i in np.flatnonzero(~is_first_episode) if "history" in model else ():
        time_offset[i] = time_offset[i - 1] + start[i] * (np.exp(u1[i - 1]) - np.exp(u1[i]))
    log_frailties, log_weights = np.zeros((1, 1)), np.zeros(1)
    if "frailty" in model:
        log_frailties, variance = np.linspace(-45, 5, 1001)[:, None], estimates["frailty:variance"]
        log_density = stats.loggamma(1 / variance, np.log(variance)).logpdf(log_frailties[:, 0])
        log_weights = log_density - logsumexp(log_density)

    def compute_cumulative_hazard(t):
        scaled_time = estimates["baseline:kappa"] * (t * np.exp(u1) + time_offset)
        baseline = scaled_time ** estimates["baseline:alpha"]
        odds_term = np.log(np.exp(-baseline) - np.exp(u2 - u1) * np.expm1(-baseline))
        uncured = np.exp(u3 - u1) * (baseline + odds_term)
        if "cure_model" in model:
            return np.exp(cure_predictor + log_frailties) * (1 - np.exp(-uncured))
        uncured = uncured * np.exp(log_frailties)
        return (
            -np.log(expit(cure_predictor) + expit(-cure_predictor) * np.exp(-uncured))
            if "cure" in model
            else uncured
        )

    time = data.get("lower", data.time).to_numpy()
    upper = data.upper.to_numpy() if "upper" in data else np.where(data.status, time, np.inf)
    is_exact, is_interval = upper == time, (upper > time) & (upper < np.inf)
    upper = np.where(is_interval, upper, time + 1)
    hazard = compute_cumulative_hazard(np.where(is_exact, time, 1) + 1e-30j).imag / 1e-30
    hazard_increment = compute_cumulative_hazard(upper) - compute_cumulative_hazard(time)
    if "background" in model:
        hazard = hazard + compute_death_rate(data.sex, data.age + time, data.year + time).to_numpy()
        intervals = zip(data.itertuples(), time, upper, strict=True)
        hazard_increment += [
            integrate_death_rate(row, right) - integrate_death_rate(row, left)
            for row, left, right in intervals
        ]
    with np.errstate(all="ignore"):
        log_terms = np.where(
            is_exact, np.log(hazard), np.where(is_interval, np.log(-np.expm1(-hazard_increment)), 0)
        )
    # At the most extreme frailties a probability underflows to 0.
    log_terms = np.nan_to_num(log_terms, nan=-1e3, neginf=-1e3)
    cumulative_at_start = np.where(is_first_episode, 0, compute_cumulative_hazard(start))
    log_terms += cumulative_at_start - compute_cumulative_hazard(time)
    log_entry_terms = np.where(is_first_episode, -compute_cumulative_hazard(start), 0)
    groups = data.site.to_numpy() if "group" in model else np.arange(len(data))
    membership = groups[:, None] == np.unique(groups)
    log_joint, log_entry_survival = (
        logsumexp(terms @ membership + log_weights[:, None], axis=0)
        for terms in (log_terms, log_entry_terms)
    )
    return (log_joint - log_entry_survival).sum()


CASES = [
    ("truncated", MIXTURE | RELATIVE_SURVIVAL_OPTIONS),
    ("visits", NONMIXTURE | RELATIVE_SURVIVAL_OPTIONS),
    ("episodes", HISTORY),
    mark_slow("episodes", HISTORY | MIXTURE | RELATIVE_SURVIVAL_OPTIONS | SHARED_FRAILTY),
    mark_slow("episodes", HISTORY | SHARED_FRAILTY),
    mark_slow("episodes", {"subject": "id"} | NONMIXTURE | SHARED_FRAILTY),
    mark_slow("truncated", RELATIVE_SURVIVAL_OPTIONS | SHARED_FRAILTY),
    mark_slow("truncated", RELATIVE_SURVIVAL_OPTIONS | {"frailty": "gamma"}),
    mark_slow("truncated", MIXTURE | {"frailty": "gamma"}),
    mark_slow("truncated", NONMIXTURE | {"frailty": "gamma"}),
    mark_slow("visits", MIXTURE | SHARED_FRAILTY),
    mark_slow("visits", NONMIXTURE | SHARED_FRAILTY | RELATIVE_SURVIVAL_OPTIONS),
]


@pytest.mark.parametrize(
    ("kind", "model"), CASES, ids=lambda value: value if isinstance(value, str) else "-".join(value)
)
@pytest.mark.slow_cases(r"^visits")
@entry_point
def test_likelihood_and_derivatives_match_independent_computation(kind, model):
    data, formula = simulate_data(kind)
    # Fix the variance away from 0, where the integral over the frailty would be degenerate.
    fixed = {"variance": 0.4} if "frailty" in model else {}
    fit = hz.fit(formula, data, structure="amoud", reference="zero", fixed=fixed, **model)
    assert fit.log_likelihood == pytest.approx(
        compute_log_likelihood(data, model, get_coefficient_column(fit)), abs=2e-4
    )

    objective = fit._model.build_problem().objective
    if objective.data.grouping and objective.data.grouping.quadrature_order is not None:
        objective = objective.with_quadrature_order(3)
    point = fit._model.build_starts(objective)[0] + 0.1
    steps = 1e-4 * np.eye(len(point))
    center, forward, backward = (
        objective(point[None]),
        objective(point + steps),
        objective(point - steps),
    )
    expected_gradient = (forward.values - backward.values) / 2e-4
    assert center.gradients[0] == pytest.approx(expected_gradient, rel=1e-4, abs=1e-4)
    expected_hessian = (forward.gradients - backward.gradients) / 2e-4
    assert center.hessians[0] == pytest.approx(expected_hessian, rel=1e-4, abs=1e-3)
    scores = sum(chunk.sum(axis=1) for _, chunk in objective.likelihood.iter_scores(point))
    assert scores == pytest.approx(center.gradients[0])
    assert_sampler_likelihood_matches_fit(fit._model)


def assert_parameters_recovered(fit, values):
    assert fit.status == "converged"
    estimates, standard_errors = (
        get_coefficient_column(fit),
        get_coefficient_column(fit, "std_error"),
    )
    for name, value in values.items():
        (label,) = [label for label in estimates.index if f":{label}".endswith(f":{name}")]
        assert abs(estimates[label] - value) < 3 * standard_errors[label] < 0.6, name


def test_general_hazard_with_cure_is_recovered_from_interval_censored_data():
    model = {"baseline": "loglogistic", "structure": "gh", "reference": "zero", **MIXTURE}
    values = {"kappa": 0.6, "alpha": 2.5, "time:x": 0.5, "hazard:x": -0.3} | CURE_PARAMETERS
    data = hz.Model("x", values, simulate_patients(6000), **model).simulate(
        visits=0.5, end=15, seed=2
    )
    assert_parameters_recovered(hz.fit("Interval(lower, upper) ~ x", data, **model), values)


@pytest.mark.slow
def test_amoud_with_background_hazard_and_frailty_is_recovered():
    model, values = (
        {"structure": "amoud", "reference": "zero", **RELATIVE_SURVIVAL_OPTIONS, **SHARED_FRAILTY},
        TRUE_PARAMETERS | {"variance": 0.4},
    )
    data = hz.Model("x", values, simulate_patients(20_000), **model).simulate(end=10, seed=3)
    assert_parameters_recovered(hz.fit("Surv(time, status) ~ x", data, **model), values)


def test_cumulative_history_is_recovered_and_fits_better_than_current():
    model = {"baseline": "loglogistic", "structure": "aft", **HISTORY}
    values = {"kappa": 0.4, "alpha": 3.0, "time:x": 0.7}
    data = hz.Model("x", values, simulate_covariate_paths(3000), **model).simulate(
        path="since", end=6, seed=4
    )
    fit = hz.fit(formula := "Surv(entry, time, status) ~ x", data, **model)
    assert_parameters_recovered(fit, values)
    assert hz.fit(formula, data, **model | {"history": "current"}).aic > fit.aic + 50


@pytest.mark.parametrize(
    "model",
    [HISTORY, {"subject": "id"} | SHARED_FRAILTY, HISTORY | MIXTURE | RELATIVE_SURVIVAL_OPTIONS],
    ids="-".join,
)
def test_fit_is_invariant_to_splitting_and_shuffling_episodes(model):
    data, formula = simulate_data("episodes")
    midpoint = (data.entry + data.time) / 2
    split_data = pd.concat([data.assign(time=midpoint, status=0), data.assign(entry=midpoint)])
    original_fit, split_fit = (
        hz.fit(formula, frame, structure="gh", baseline="loglogistic", **model)
        for frame in (data, split_data.sample(frac=1, random_state=0))
    )
    assert split_fit.log_likelihood == pytest.approx(original_fit.log_likelihood, abs=1e-7)
    assert get_coefficient_column(split_fit).to_numpy() == pytest.approx(
        get_coefficient_column(original_fit).to_numpy(), rel=1e-4
    )


def test_overlapping_episodes_error_names_the_subject():
    data = {"id": ["ann", "bob", "bob"], "a": [0, 0, 2], "b": [4, 3, 5], "d": [1, 0, 1]}
    with pytest.raises(hz.DataError, match=r"cannot overlap.*bob"):
        hz.fit("Surv(a, b, d) ~ 1", data, subject="id")


@pytest.mark.parametrize("history", ["current", "cumulative"])
def test_covariate_path_prediction_matches_closed_form(history):
    values, path = {"kappa": 0.5, "alpha": 2, "time:x": np.log(3)}, {"x": [0, 1], "since": [0, 1]}
    model = hz.Model("x", values, structure="aft", subject="id", history=history)
    # Cumulative: the accelerated time is 1 at time 1 and then grows at rate 3. Current: the hazard
    # after time 1 is that of a subject whose acceleration factor was always 3.
    expected = (0.5 * 4) ** 2 if history == "cumulative" else 0.25 + (0.5 * 6) ** 2 - (0.5 * 3) ** 2
    actual = model.predict("cumulative_hazard", path, times=[0.5, 2], path="since")
    assert actual.estimate.to_numpy() == pytest.approx([0.0625, expected])
    quantile = model.predict("quantile", path, p=1 - np.exp(-expected), path="since")
    assert quantile.estimate[0] == pytest.approx(2)


@pytest.mark.parametrize(
    "model",
    [HISTORY | MIXTURE | RELATIVE_SURVIVAL_OPTIONS, {"subject": "id"} | SHARED_FRAILTY],
    ids=str,
)
def test_constant_covariate_path_predicts_like_a_single_row(model):
    fit = hz.fit(*simulate_data("episodes")[::-1], structure="gh", baseline="loglogistic", **model)
    subject = simulate_patients(1)
    path = pd.concat([subject, subject]).assign(since=[0, 1.5])
    for quantity in ("survival", "hazard", "rmst"):
        actual = fit.predict(quantity, path, times=[1, 4], path="since").iloc[:, 1:]
        pd.testing.assert_frame_equal(
            actual, fit.predict(quantity, subject, times=[1, 4]).iloc[:, 1:]
        )


@pytest.mark.parametrize(
    ("baseline", "structure"),
    [
        (b, s) if (b, s) == ("weibull", "ph") else mark_slow(b, s)
        for i, b in enumerate(BASELINES)
        for j, s in enumerate(STRUCTURES)
        if (j - i) % 3 == 0 or (b, s) == ("weibull", "ph")
    ],
)
def test_every_model_supports_cure_background_and_history(baseline, structure):
    data, formula = simulate_data("episodes")
    model = {"baseline": baseline, "structure": structure, **HISTORY, **RELATIVE_SURVIVAL_OPTIONS}
    fit_without_cure, cure_fit = (
        hz.fit(formula, data, **model),
        hz.fit(formula, data, **model, **MIXTURE),
    )
    assert cure_fit.log_likelihood > fit_without_cure.log_likelihood - 1e-3
    prediction = cure_fit.predict("survival", simulate_patients(2), times=[1, 5])
    assert (
        (prediction.lower <= prediction.estimate) & (prediction.estimate <= prediction.upper)
    ).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "model"), [getattr(case, "values", case) for case in CASES[:5]], ids=str
)
def test_posterior_predictions_are_close_to_maximum_likelihood(kind, model):
    data, formula = simulate_data(kind)
    fit, posterior = (
        estimator(formula, data, structure="aft", **model) for estimator in (hz.fit, hz.sample)
    )
    assert posterior.status == "converged"
    actual, expected = (
        result.predict("survival", simulate_patients(3), times=[2, 6])
        for result in (posterior, fit)
    )
    assert (abs(actual.estimate - expected.estimate) < (actual.upper - actual.lower) / 4).all()
    assert np.isfinite(posterior.criteria).all()
