"""The search for the maximum of multimodal, constrained and unbounded likelihoods."""

import numpy as np
import pandas as pd
import pytest
from support import get_coefficient_column, load_benchmark, mark_slow

import hazardry as hz
from hazardry.estimation.search.restarts import count_required_starts

FORMULA = "Surv(time, status) ~ arm + age"
NEW_DATA = pd.DataFrame({"arm": ["control", "drug"], "age": [-0.5, 1.0]})
CONVERGENCE_BENCHMARK = load_benchmark("convergence_cases")


def test_search_keeps_spline_survival_non_increasing():
    # The unconstrained maximum has a negative hazard in the gap between the two clusters of events.
    rng = np.random.default_rng(2)
    times = np.concatenate([rng.uniform(1, 1.3, 40), rng.uniform(30, 40, 40)])
    fit = hz.fit("Surv(time) ~ 1", {"time": times}, baseline="spline:hazard:3")
    assert fit.status == "boundary"
    assert "touches 0" in fit.notes[0]
    survival = fit.predict("survival", NEW_DATA[:1], times=np.geomspace(0.5, 50, 2000)).estimate
    assert (np.diff(survival) <= 0).all()


def test_search_rejects_a_maximum_with_a_hazard_discontinuity_at_one_event():
    # With odds of exp(-6000), one arm's hazard could stay at 0 until its first event.
    study = load_benchmark("interval_coverage")
    data = study["simulate_trial"](
        study["TRUE_PARAMETERS"]["weibull", "amoud"], np.random.default_rng([1, 1320])
    )
    fit = hz.fit(FORMULA, data, structure="amoud", reference="zero")
    assert fit.status == "converged"
    assert get_coefficient_column(fit).abs().max() < 2


@pytest.mark.parametrize(
    ("case", "baseline", "structure", "fixed_near_maximum"),
    [
        # Starts near zero coefficients converge to log-likelihoods that are 107 and 41 lower.
        ((3, 1739), "loglogistic", "ah", {"time:x0": -10}),
        ((4, 1100), "hypertabastic", "po", {"odds:x1": -0.09}),
    ],
)
def test_search_finds_a_distant_maximum_on_large_data(
    case, baseline, structure, fixed_near_maximum
):
    data, model = (
        CONVERGENCE_BENCHMARK["generate_case"](*case)[0],
        {"baseline": baseline, "structure": structure},
    )
    model["reference"] = "zero"
    free_fit, constrained_fit = (
        hz.fit(CONVERGENCE_BENCHMARK["FORMULA"], data, fixed=fixed, **model)
        for fixed in ({}, fixed_near_maximum)
    )
    assert free_fit.log_likelihood > constrained_fit.log_likelihood


@pytest.mark.parametrize(
    ("case", "best_log_likelihood"),
    [
        pytest.param((3, 2038), -8.93, id="few events"),
        mark_slow((3, 1068), -9.73, id="most random splines are non-monotone"),
        pytest.param((4, 1307), -2.53, id="best run diverges to a density spike"),
        pytest.param((5, 791), -438.931, id="baseline with many initial guesses"),
        pytest.param((6, 621), -2772.12, id="best initial guesses give identical curves"),
        pytest.param((5, 1208), 113.328, id="many maxima"),
        mark_slow((4, 291), -262.68, id="many runs diverge slowly to a density spike"),
    ],
)
@pytest.mark.slow_cases(r"spike|guesses")
def test_search_matches_sixty_random_starts(case, best_log_likelihood):
    data, model, _ = CONVERGENCE_BENCHMARK["generate_case"](*case)
    fit = hz.fit(CONVERGENCE_BENCHMARK["FORMULA"], data, **model)
    assert fit.status != "unbounded"
    assert fit.log_likelihood > best_log_likelihood - 0.01


@pytest.mark.slow
def test_search_restarts_do_not_displace_a_refined_discontinuity():
    data, model, _ = CONVERGENCE_BENCHMARK["generate_case"](8, 27)
    fit = hz.fit(CONVERGENCE_BENCHMARK["FORMULA"], data, **model)
    assert fit.status == "boundary"
    # The value after 600 more iterations. A start near the discontinuity reaches -284.83.
    assert fit.log_likelihood == pytest.approx(-278.687, abs=0.01)


@pytest.mark.parametrize("baseline", ["weibull", "lognormal"])
def test_search_with_too_few_events_is_unbounded_unless_censoring_bounds_it(baseline):
    # The linear predictor fits both events exactly, so the density degenerates unless a censoring
    # time exceeds its fitted event time.
    data = {"time": [1, 2, 0.5, 1], "status": [1, 1, 0, 0], "x": [0, 1, 0, 1]}
    model = {"baseline": baseline, "structure": "aft"}
    assert hz.fit("Surv(time, status) ~ x", data, **model).status == "unbounded"
    late_censored_data = data | {"time": [1, 2, 1.001, 2.002]}
    fit = hz.fit("Surv(time, status) ~ x", late_censored_data, **model)
    assert fit.status == "converged"
    medians = fit.predict("median", {"x": [0, 1]}).estimate
    assert medians[1] / medians[0] == pytest.approx(2, rel=1e-9)


def test_search_reports_identical_times_as_unbounded():
    fit = hz.fit("Surv(time) ~ 1", {"time": [2.0] * 10})
    assert fit.status == "unbounded"
    assert fit.coefficients.std_error.isna().all()


@pytest.mark.parametrize(
    ("optimum_count", "tolerance", "expected"),
    [(1, 1, 2), (1, 0.01, 15), (3, 0.01, 36), (2, 0.2, 6)],
)
def test_stopping_rule_requires_least_sufficient_start_count(optimum_count, tolerance, expected):
    # For example, 2 / (15 * 14) is below 0.01, and 2 / (14 * 13) is not.
    assert count_required_starts(optimum_count, tolerance) == expected


def test_fit_reports_effort_of_search():
    arguments = "Surv(time, status == 2) ~ age + sex", hz.datasets.lung()
    unimodal, multimodal = (hz.fit(*arguments, structure=name).search for name in ("ph", "yp"))
    assert unimodal.start_count == 1
    assert 2 < unimodal.iteration_count < 15
    assert multimodal.iteration_count > multimodal.start_count > 10
    assert max(unimodal.gradient_norm, multimodal.gradient_norm) < 1e-3
