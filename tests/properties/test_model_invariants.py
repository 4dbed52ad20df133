"""Invariances and identities that hold for every baseline and structure, on seeded data."""

import functools

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import simpson
from support import (
    BASELINES,
    STRUCTURES,
    get_coefficient_column,
    mark_slow,
    mark_slow_cases,
    simulate_trial,
)

import hazardry as hz

FORMULA = "Surv(time, status) ~ arm + age"
DATA = simulate_trial(250)
NEW_DATA = pd.DataFrame({"arm": ["control", "drug"], "age": [-0.5, 1.0]})
TIMES = [0.5, 2.0, 6.0]

# Baselines that are expensive to compile, each with its only structure (if any) in the quick suite.
EXPENSIVE_BASELINES = {
    "gamma": "ph",
    "gengamma": "aft",
    "genf": None,
    "mkw": "ph",
    "hypertabastic_scaled": "aft",
    "expweibull": "go",
}
WITHOUT_TIME_SCALE = ("mkw", "hypertabastic")
CLOSED_UNDER_GH = ("exponential", "weibull", "gompertz", "gll")
SHIFT_INVARIANT = {
    "aft": [b for b in BASELINES if b not in WITHOUT_TIME_SCALE and not b.startswith("spline")],
    "ph": [*CLOSED_UNDER_GH, "mkw", "spline:hazard:1"],
    "ah": CLOSED_UNDER_GH,
    "gh": CLOSED_UNDER_GH,
    "po": ["loglogistic", "spline:odds:1"],
    "ao": ["loglogistic"],
    "go": ["loglogistic"],
}
NESTED_STRUCTURES = {
    "gh": ["ph", "ah", "aft"],
    "go": ["po", "ao", "aft"],
    "yp": ["ph", "po"],
    "amoud": ["gh", "go", "yp"],
}
NESTED_BASELINES = {
    "weibull": ["exponential"],
    "gompertz": ["exponential"],
    "gamma": ["exponential"],
    "gll": ["weibull", "loglogistic"],
    "pgw": ["weibull"],
    "expweibull": ["weibull"],
    "gengamma": ["weibull", "lognormal", "gamma"],
    "genf": ["gengamma", "loglogistic"],
    "hypertabastic_scaled": ["hypertabastic"],
    "spline:hazard:1": ["weibull"],
    "spline:odds:1": ["loglogistic"],
    "spline:normal:1": ["lognormal"],
}


def list_model_cases(quick_count):
    """Return all (baseline, structure) cases; all but `quick_count` per baseline are slow."""

    def is_quick(baseline, baseline_index, structure_index):
        if baseline in EXPENSIVE_BASELINES:
            return STRUCTURES[structure_index] == EXPENSIVE_BASELINES[baseline]
        return (structure_index - 4 * baseline_index) % 9 < quick_count

    return [
        (baseline, structure)
        if is_quick(baseline, baseline_index, structure_index)
        else mark_slow(baseline, structure)
        for baseline_index, baseline in enumerate(BASELINES)
        for structure_index, structure in enumerate(STRUCTURES)
    ]


def fit_with_zero_reference(formula, data, baseline, structure):
    return hz.fit(formula, data, baseline=baseline, structure=structure, reference="zero")


@functools.cache
def get_cached_fit(baseline, structure):
    return fit_with_zero_reference(FORMULA, DATA, baseline, structure)


def predict_survival(fit, new_data=NEW_DATA, times=TIMES):
    return fit.predict("survival", new_data, times=times).estimate.to_numpy()


def assert_same_fit(first, second):
    assert (first.status, first.n_parameters) == (second.status, second.n_parameters)
    # Along a flat direction the search stops at improvements below 1e-4, at arbitrary estimates.
    is_converged = first.status == "converged"
    assert first.log_likelihood == pytest.approx(
        second.log_likelihood, abs=1e-7 if is_converged else 1e-3
    )
    if is_converged:
        for name in ("estimate", "std_error"):
            actual = get_coefficient_column(first, name)
            assert actual.to_numpy() == pytest.approx(
                get_coefficient_column(second, name)[actual.index], rel=2e-4
            )


@pytest.mark.parametrize(("baseline", "structure"), list_model_cases(quick_count=9))
@pytest.mark.slow_cases(r"^(?!weibull|gll|exponential)")
def test_log_likelihood_is_at_least_that_of_each_submodel(baseline, structure):
    submodels = [(baseline, nested) for nested in NESTED_STRUCTURES.get(structure, [])]
    submodels += [(nested, structure) for nested in NESTED_BASELINES.get(baseline, [])]
    fit = get_cached_fit(baseline, structure)
    assert fit.status != "unbounded"
    for submodel in submodels:
        assert fit.log_likelihood >= get_cached_fit(*submodel).log_likelihood - 1e-5, submodel


@pytest.mark.parametrize(("baseline", "structure"), list_model_cases(quick_count=2))
@pytest.mark.slow_cases(r"^gamma")
def test_predicted_curves_are_mutually_consistent(baseline, structure):
    fit = get_cached_fit(baseline, structure)

    def predict_curve(quantity, times):
        return fit.predict(quantity, NEW_DATA, times=times).estimate.to_numpy().reshape(2, -1)

    grid = np.linspace(0.3, 7, 801)
    cumulative_hazard = predict_curve("cumulative_hazard", grid[[0, -1]])
    assert simpson(predict_curve("hazard", grid), x=grid) == pytest.approx(
        np.diff(cumulative_hazard)[:, 0], rel=1e-6
    )

    quantiles = fit.predict("quantile", NEW_DATA, p=[1e-6, 0.3, 0.6])
    for row, p, time in quantiles[["row", "p", "estimate"]].itertuples(index=False):
        assert predict_curve("cdf", [time])[row, 0] == pytest.approx(p, rel=1e-9)

    # The predicted density and survival at each row's time reproduce the log-likelihood.
    rows = pd.RangeIndex(len(DATA))
    diagonal_indices = rows * len(DATA) + rows
    density, survival_values = (
        fit.predict(quantity, times=DATA.time).estimate[diagonal_indices]
        for quantity in ("density", "survival")
    )
    log_likelihood = np.log(np.where(DATA.status, density, survival_values)).sum()
    assert log_likelihood == pytest.approx(fit.log_likelihood, abs=1e-6)


@pytest.mark.parametrize(("baseline", "structure"), list_model_cases(quick_count=1))
@pytest.mark.slow_cases(r"^gamma|gompertz-amoud")
def test_mean_reference_predictions_are_invariant_to_covariate_coding(baseline, structure):
    def recode_covariates(frame):
        return frame.assign(
            arm=frame.arm.map({"control": "z", "drug": "a"}), age=50 - 3 * frame.age
        )

    model = {"baseline": baseline, "structure": structure, "reference": "mean"}
    first, second = (
        hz.fit(FORMULA, DATA, **model),
        hz.fit(FORMULA, recode_covariates(DATA), **model),
    )
    tolerance = 1e-6 if first.status == "converged" else 1e-3
    assert predict_survival(first) == pytest.approx(
        predict_survival(second, recode_covariates(NEW_DATA)), abs=tolerance
    )


def test_random_starts_are_invariant_to_covariate_coding():
    def evaluate_random_starts(formula, data):
        fit = hz.fit(formula, data, baseline="lognormal", structure="yp", reference="mean")
        objective = fit._model.build_problem().objective
        steps = np.random.default_rng(0).normal(size=(5, objective.layout.size))
        return objective(
            objective.starts.initial_points + steps @ objective.starts.invariant_axes
        ).values

    data = DATA.assign(site=DATA.index % 3)
    recoded_data = data.assign(site=(data.site + 1) % 3, age=50 - 3 * data.age).iloc[::-1]
    values = evaluate_random_starts("Surv(time, status) ~ factor(site) + age", data)
    assert values == pytest.approx(
        evaluate_random_starts("Surv(time, status) ~ age + factor(site)", recoded_data)
    )
    assert np.ptp(values) > 100


@pytest.mark.parametrize(("baseline", "structure"), list_model_cases(quick_count=1))
@pytest.mark.slow_cases(r"^gamma|gompertz-amoud")
def test_count_of_two_equals_a_repeated_row(baseline, structure):
    weighted_data = DATA.assign(count=1 + (DATA.index % 3 == 0))
    formula = "Surv(time, status) ~ arm + scale(age)"
    model = {"baseline": baseline, "structure": structure}
    weighted_fit = hz.fit(formula, weighted_data, weights="count", **model)
    repeated_fit = hz.fit(
        formula, weighted_data.loc[weighted_data.index.repeat(weighted_data["count"])], **model
    )
    assert (weighted_fit.n, weighted_fit.n_events) == (repeated_fit.n, repeated_fit.n_events)
    assert_same_fit(weighted_fit, repeated_fit)


@pytest.mark.parametrize(("baseline", "structure"), list_model_cases(quick_count=1))
@pytest.mark.slow_cases(r"^gamma|gompertz-amoud")
def test_fit_is_invariant_to_row_and_column_order(baseline, structure):
    shuffled = DATA.sample(frac=1, random_state=1).iloc[:, ::-1]
    other_fit = fit_with_zero_reference(
        "Surv(time, status) ~ age + arm", shuffled, baseline, structure
    )
    assert_same_fit(get_cached_fit(baseline, structure), other_fit)


@pytest.mark.parametrize(("baseline", "structure"), list_model_cases(quick_count=1))
@pytest.mark.slow_cases(r"^gamma|gompertz-amoud")
def test_fit_is_invariant_to_time_unit_unless_noted(baseline, structure):
    fit = get_cached_fit(baseline, structure)
    assert ("time unit" in str(fit.notes)) == (baseline in WITHOUT_TIME_SCALE)
    for unit in (1e6, 1e-6):
        other_fit = fit_with_zero_reference(
            FORMULA, DATA.assign(time=DATA.time * unit), baseline, structure
        )
        change = other_fit.log_likelihood + fit.n_events * np.log(unit) - fit.log_likelihood
        if baseline in WITHOUT_TIME_SCALE:
            assert abs(change) > 1e-3
            continue
        assert other_fit.status == fit.status
        assert change == pytest.approx(0, abs=1e-6 if fit.status == "converged" else 1e-3)
        if fit.status == "converged":
            actual, expected = (
                result.coefficients.query("block != 'baseline'") for result in (fit, other_fit)
            )
            for name in ("estimate", "std_error"):
                assert actual[name].to_numpy() == pytest.approx(expected[name], rel=1e-4, abs=1e-6)


@pytest.mark.parametrize(("baseline", "structure"), list_model_cases(quick_count=9))
def test_fit_is_invariant_to_covariate_origin_unless_noted(baseline, structure):
    fit = get_cached_fit(baseline, structure)
    is_invariant = baseline in SHIFT_INVARIANT.get(structure, ())
    assert ("reference profile" not in str(fit.notes)) == is_invariant
    if not is_invariant:
        return

    def shift_age(frame):
        return frame.assign(age=20_000 + 10 * frame.age)

    other_fit = fit_with_zero_reference(FORMULA, shift_age(DATA), baseline, structure)
    assert other_fit.status == fit.status
    tolerance = 1e-6 if fit.status == "converged" else 1e-3
    assert other_fit.log_likelihood == pytest.approx(fit.log_likelihood, abs=tolerance)
    assert predict_survival(other_fit, shift_age(NEW_DATA)) == pytest.approx(
        predict_survival(fit), abs=tolerance
    )


@pytest.mark.parametrize("baseline", mark_slow_cases(BASELINES, *EXPENSIVE_BASELINES))
def test_fit_without_covariates_or_censoring_matches_its_density(baseline):
    times = DATA.time[DATA.status == 1]
    fit = hz.fit("Surv(time) ~ 1", times.to_frame(), baseline=baseline)
    assert fit.n_events == fit.n == len(times)
    densities = fit.predict("density", {"any": 0}, times=times).estimate
    assert np.log(densities).sum() == pytest.approx(fit.log_likelihood, abs=1e-6)
    assert fit.predict("median", {"any": 0}).estimate[0] == pytest.approx(times.median(), rel=0.3)


@pytest.mark.parametrize(("baseline", "structure"), list_model_cases(quick_count=1))
@pytest.mark.slow_cases(r"^gamma|gompertz-amoud")
def test_likelihood_of_each_censoring_type_matches_predicted_curves(baseline, structure):
    rng = np.random.default_rng(3)
    data = DATA.assign(lower=DATA.time, upper=DATA.time.where(DATA.status == 1))
    is_interval_censored = (data.status == 1) & (data.index % 2 == 0)
    data.loc[is_interval_censored, "lower"] = np.floor(data.time)
    data.loc[is_interval_censored, "upper"] = np.floor(data.time) + 1
    data["entry"] = data.lower * rng.uniform(0, 0.5, len(data)) * (data.index % 3 == 0)
    data["weight"] = rng.uniform(0.5, 2, len(data))
    fit = hz.fit(
        "Interval(lower, upper, entry=entry) ~ arm + age",
        data,
        baseline=baseline,
        structure=structure,
        sampling_weights="weight",
    )

    def predict_at_row_times(quantity, times):
        estimates = fit.predict(quantity, times=times.fillna(1)).estimate.to_numpy()
        return np.diag(estimates.reshape(len(data), -1))

    interval_probability = predict_at_row_times("survival", data.lower) - np.where(
        data.upper.isna(), 0, predict_at_row_times("survival", data.upper)
    )
    row_likelihoods = np.where(
        data.lower == data.upper, predict_at_row_times("density", data.lower), interval_probability
    )
    log_likelihood = data.weight @ np.log(
        row_likelihoods / predict_at_row_times("survival", data.entry)
    )
    assert log_likelihood == pytest.approx(fit.log_likelihood, abs=1e-6)
    assert fit.status != "unbounded"
