"""Relative survival: excess hazard models, life tables and the Pohar Perme estimator."""

import itertools

import numpy as np
import pandas as pd
import pytest
from registry import (
    LIFE_TABLE,
    RELATIVE_SURVIVAL_OPTIONS,
    compute_death_rate,
    integrate_death_rate,
    make_death_rate_table,
    simulate_patients,
)
from support import get_coefficient_column

import hazardry as hz
from hazardry.cli.main import main

FORMULA = "Surv(time, status) ~ x"
PARAMETERS = {"kappa": 0.5, "alpha": 1.3, "hazard:x": 0.4}


def predict_estimates(model, quantity, data=None, **options):
    return model.predict(quantity, data, **options).estimate.to_numpy()


@pytest.fixture(scope="module")
def true_model():
    return hz.Model(
        "x", PARAMETERS | {"kappa": 0.15}, simulate_patients(4000), **RELATIVE_SURVIVAL_OPTIONS
    )


@pytest.fixture(scope="module")
def registry_data(true_model):
    return true_model.simulate(end=10, dropout="exponential(0.05)", seed=1)


@pytest.fixture(scope="module")
def fit(registry_data):
    return hz.fit(FORMULA, registry_data, **RELATIVE_SURVIVAL_OPTIONS)


def test_life_table_joins_on_attained_age_and_year_in_any_time_unit(fit, registry_data):
    data = registry_data
    data_with_rates = data.assign(
        rate=compute_death_rate(data.sex, data.age + data.time, data.year + data.time)
    )
    rate_column_fit = hz.fit(FORMULA, data_with_rates, background="rate")
    assert get_coefficient_column(rate_column_fit).to_numpy() == pytest.approx(
        get_coefficient_column(fit).to_numpy()
    )
    with pytest.raises(hz.DataError, match="net=True"):
        rate_column_fit.predict("survival", times=1)
    net_survival = [
        predict_estimates(result, "survival", data[:3], times=2, net=True)
        for result in (rate_column_fit, fit)
    ]
    assert net_survival[0] == pytest.approx(net_survival[1])

    death_probabilities = (
        make_death_rate_table()
        .assign(q=lambda frame: -np.expm1(-frame.pop("rate")))
        .sample(frac=1, random_state=0)
    )
    life_table = hz.LifeTable(
        death_probabilities.drop(columns="rate", errors="ignore"),
        probability="q",
        columns={"age": "a"},
    )
    data_in_days = data.assign(time=data.time * 365.25).rename(columns={"age": "a"})
    fit_in_days = hz.fit(FORMULA, data_in_days, background=life_table, time_unit="days")
    assert get_coefficient_column(fit_in_days)["hazard:x"] == pytest.approx(
        get_coefficient_column(fit)["hazard:x"]
    )
    assert fit_in_days.log_likelihood == pytest.approx(
        fit.log_likelihood - fit.n_events * np.log(365.25)
    )


def test_all_cause_predictions_match_numerical_integration(true_model):
    new_data = pd.DataFrame({"sex": ["m"], "age": 88.3, "year": 2009.6, "x": 0.5})
    patient, times = next(new_data.itertuples()), np.array([1, 8, 20])
    expected_survival = np.exp([-integrate_death_rate(patient, t) for t in times])
    net_survival = np.exp(-np.exp(0.2) * (0.15 * times) ** 1.3)
    assert predict_estimates(
        true_model, "expected_survival", new_data, times=times
    ) == pytest.approx(expected_survival)
    assert predict_estimates(
        true_model, "survival", new_data, times=times, net=True
    ) == pytest.approx(net_survival)
    assert predict_estimates(true_model, "survival", new_data, times=times) == pytest.approx(
        net_survival * expected_survival
    )

    # Midpoint rule, on a grid that includes every increment of the age and of the calendar year.
    t = np.arange(0.0005, 60, 0.001)
    population_hazard, cumulative_excess_hazard = (
        compute_death_rate("m", 88.3 + t, 2009.6 + t),
        np.exp(0.2) * (0.15 * t) ** 1.3,
    )
    population_survival = np.exp(-0.001 * (np.cumsum(population_hazard) - population_hazard / 2))
    all_cause_survival = population_survival * np.exp(-cumulative_excess_hazard)
    crude_other = np.cumsum(0.001 * all_cause_survival * population_hazard)[times * 1000 - 1]
    assert predict_estimates(true_model, "crude_other", new_data, times=times) == pytest.approx(
        crude_other, abs=2e-5
    )
    crude_excess = predict_estimates(true_model, "crude_excess", new_data, times=times)
    assert crude_excess == pytest.approx(
        1 - net_survival * expected_survival - crude_other, abs=2e-5
    )
    assert predict_estimates(true_model, "mean", new_data) == pytest.approx(
        0.001 * all_cause_survival.sum(), rel=1e-5
    )
    life_lost = 0.001 * (population_survival - all_cause_survival).sum()
    assert predict_estimates(true_model, "life_lost", new_data) == pytest.approx(
        life_lost, rel=1e-4
    )


@pytest.mark.parametrize("quantity", ["survival", "crude_excess", "crude_other", "life_lost"])
def test_all_cause_delta_intervals_match_simulation_intervals(fit, quantity):
    options = {
        "data": simulate_patients(4),
        "average": True,
        "times": None if "life" in quantity else [5],
    }
    delta, simulated = (
        fit.predict(quantity, interval=method, **options) for method in ("delta", "normal")
    )
    for bound in ("lower", "upper"):
        assert abs(delta[bound] - simulated[bound])[0] < 0.06 * (delta.upper - delta.lower)[0]


def test_standardized_net_survival_is_weighted_mean_of_strata(fit, registry_data):
    data, weights = registry_data.assign(old=registry_data.age > 80), {False: 3, True: 1}
    stratum_estimates = predict_estimates(fit, "survival", data, times=5, by="old", net=True)
    standardized_estimate = predict_estimates(
        fit, "survival", data, times=5, net=True, standardise={"old": weights}
    )
    assert standardized_estimate == pytest.approx(stratum_estimates @ [0.75, 0.25])


def test_pohar_perme_matches_worked_example_and_true_net_survival(true_model, registry_data):
    life_table = hz.LifeTable({"age": [0, 0], "sex": ["f", "m"], "rate": [0, np.log(2)]})
    data = {"time": [1, 2, 2], "status": [1, 0, 0], "sex": ["m", "m", "f"], "age": 50}
    options = {"background": life_table, "time_unit": "years", "times": [1, 2]}
    # The weights total 3 at time 0. The two survivors have weights 2 and 1 at time 1, and 4 and 1
    # at time 2, so the estimates are 3 / 3 and 5 / 3.
    actual = hz.pohar_perme("Surv(time, status) ~ 1", data, **options)
    assert actual.estimate.to_numpy() == pytest.approx([1, 5 / 3])
    actual = hz.pohar_perme(
        "Surv(time, status) ~ sex", registry_data, times=[2, 5, 9], **RELATIVE_SURVIVAL_OPTIONS
    )
    expected = predict_estimates(true_model, "survival", times=[2, 5, 9], by="sex", net=True)
    assert (abs(actual.estimate - expected) < 3 * actual.std_error).all()
    assert (actual.std_error < 0.04).all()


@pytest.mark.parametrize("seed", range(3))
def test_pohar_perme_matches_row_by_row_definition(seed):
    rng, row_count = np.random.default_rng(seed), 300
    ages, years = np.array([0, 0.25, 1, 5, 6, 7, 9]), np.array([2000, 2001, 2004])
    annual_rates = rng.choice([0, 0.01, 0.2, 0.9, 3], (len(ages), len(years)))
    cells = {"age": ages.repeat(len(years)), "year": np.tile(years, len(ages))}
    life_table = hz.LifeTable(cells | {"rate": annual_rates.ravel()})
    entry = rng.uniform(0, 2, row_count) * (rng.random(row_count) < 0.3)
    data = pd.DataFrame({"entry": entry, "time": entry + rng.exponential(2, row_count)}).assign(
        status=rng.integers(2, size=row_count),
        age=rng.uniform(0, 10, row_count),
        year=rng.uniform(1999, 2005, row_count),
        count=rng.integers(1, 4, row_count),
    )

    def compute_weights(time):
        # `stop - start` is the time that each patient has spent in each cell of the life table.
        age_breakpoints, year_breakpoints = (
            np.array([-99, *edges[1:], 9999]) - data[name].to_numpy()[:, None]
            for edges, name in ((ages, "age"), (years, "year"))
        )
        start = np.maximum(age_breakpoints[:, :-1, None], year_breakpoints[:, None, :-1]).clip(
            min=0
        )
        stop = np.minimum(age_breakpoints[:, 1:, None], year_breakpoints[:, None, 1:]).clip(
            max=time
        )
        return data["count"].to_numpy() * np.exp(
            ((stop - start).clip(min=0) * annual_rates).sum((1, 2))
        )

    expected, grid = 1, np.unique([*data.entry, *data.time, 4])
    for start, stop in itertools.pairwise(grid[grid <= 4]):
        is_at_risk = (data.entry <= start) & (data.time > start)
        is_alive = is_at_risk & ~((data.time == stop) & (data.status == 1))
        expected *= compute_weights(stop)[is_alive].sum() / compute_weights(start)[is_at_risk].sum()
    options = {"background": life_table, "time_unit": "years", "times": 4, "weights": "count"}
    actual = hz.pohar_perme("Surv(entry, time, status) ~ 1", data, **options)
    assert actual.estimate.item() == pytest.approx(expected, rel=1e-8)


def test_saved_model_retains_cure_and_background(registry_data, tmp_path, capsys):
    registry_data[:500].to_csv(data_path := tmp_path / "registry.csv", index=False)
    make_death_rate_table().to_csv(life_table_path := tmp_path / "rates.csv", index=False)
    flags = [
        "--background",
        life_table_path,
        "--time-unit",
        "years",
        "--cure",
        "sex",
        "--save",
        tmp_path / "m",
    ]
    assert main(["fit", str(data_path), FORMULA, *map(str, flags)]) == 0
    fit, loaded = (
        hz.fit(FORMULA, data_path, cure="sex", **RELATIVE_SURVIVAL_OPTIONS),
        hz.load(tmp_path / "m"),
    )
    assert capsys.readouterr().out == f"{fit}\n" == f"{loaded}\n"
    pd.testing.assert_frame_equal(
        *(result.predict("life_lost", simulate_patients(2)) for result in (fit, loaded))
    )


@pytest.mark.parametrize(
    ("replaced_columns", "options", "pattern"),
    [
        ({"sex": "x"}, RELATIVE_SURVIVAL_OPTIONS, "life table has only"),
        ({"age": 25_000}, RELATIVE_SURVIVAL_OPTIONS, "must be in years"),
        ({"year": 98}, RELATIVE_SURVIVAL_OPTIONS, "2004.5"),
        ({}, {"background": LIFE_TABLE}, "time_unit"),
        ({"rate": -1}, {"background": "rate"}, "expected hazard"),
        ({}, {"cure_model": "mixture"}, "`cure`"),
        ({}, {"history": "cumulative"}, "`subject`"),
    ],
)
def test_invalid_background_cure_and_history_inputs_are_rejected(
    registry_data, replaced_columns, options, pattern
):
    with pytest.raises(hz.DataError, match=pattern):
        hz.fit(FORMULA, registry_data.assign(**replaced_columns), **options)


@pytest.mark.parametrize(
    ("table", "pattern"),
    [
        (make_death_rate_table().drop(index=30), "no rate for sex = f and age = 1 and year = 2004"),
        (pd.concat([make_death_rate_table(), make_death_rate_table()[:1]]), "each cell once"),
        (make_death_rate_table().assign(rate=lambda frame: frame.rate * 1000), "per 1,000"),
    ],
)
def test_invalid_life_table_error_names_cause(table, pattern):
    with pytest.raises(hz.DataError, match=pattern):
        hz.LifeTable(table)
