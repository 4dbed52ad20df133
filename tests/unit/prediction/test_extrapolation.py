"""Population mortality, waning and discounting, compared with numerical integration."""

import numpy as np
import pandas as pd
import pytest
from registry import LIFE_TABLE, compute_death_rate, simulate_patients
from support import mark_slow

import hazardry as hz

PARAMETERS = {"kappa": 0.15, "alpha": 0.7, "hazard:arm": -0.6}
TRUE_MODEL = hz.Model("arm", PARAMETERS, time_unit="years")
PATIENT = pd.DataFrame({"arm": [1], "sex": "f", "age": 61.3, "year": 2003.6})
ARMS = {"arm": [0, 1]}
COMPARATOR = {"comparator": {"arm": 0}}
TIME_GRID = np.linspace(0, 80, 800_001)


def compute_reference_curves(options):
    """Return the survival at the end of each step of `TIME_GRID`, and the step's mean hazard."""
    midpoints = TIME_GRID[1:] - 5e-5
    control_increments = np.diff((0.15 * TIME_GRID) ** 0.7)
    effect_fraction = np.interp(midpoints, options["waning"], [1, 0]) if "waning" in options else 1
    increments = control_increments * (1 - effect_fraction + effect_fraction * np.exp(-0.6))
    population_increments = 1e-4 * compute_death_rate("f", 61.3 + midpoints, 2003.6 + midpoints)
    if "mortality_floor" in options:
        increments = np.maximum(increments, population_increments)
    if "background" in options:
        increments = increments + population_increments
    return np.exp(-np.cumsum(increments)), increments * 1e4


@pytest.mark.parametrize(
    "options",
    [
        {"background": LIFE_TABLE},
        {"mortality_floor": LIFE_TABLE},
        {"waning": (2, 6), **COMPARATOR},
        {"waning": (0, 6), **COMPARATOR},
        {"waning": (3, 3), **COMPARATOR, "background": LIFE_TABLE},
        {"waning": (2, 6), **COMPARATOR, "mortality_floor": LIFE_TABLE},
    ],
    ids="-".join,
)
def test_extrapolated_predictions_match_numerical_integration(options):
    (survival, hazard), times = compute_reference_curves(options), np.array([1, 4, 10, 30])
    # The mortality floor is applied on a discrete grid, and the discontinuities of a life table's
    # hazard limit an integral to five digits.
    tolerance = 2e-4 if "mortality_floor" in options else 1e-5 if "background" in options else 2e-6
    actual = TRUE_MODEL.predict("survival", PATIENT, times=[0, *times], **options).estimate
    assert actual.to_numpy() == pytest.approx([1, *survival[times * 10_000 - 1]], abs=tolerance)
    actual = TRUE_MODEL.predict("hazard", PATIENT, times=times, **options).estimate
    assert actual.to_numpy() == pytest.approx(hazard[times * 10_000 - 1], rel=1e-4)
    area = np.trapezoid(np.append(1, survival) * 1.035**-TIME_GRID, TIME_GRID)
    actual = TRUE_MODEL.predict("rmst", PATIENT, times=80, discount=0.035, **options).estimate[0]
    assert actual == pytest.approx(area, rel=tolerance)
    median = TRUE_MODEL.predict("median", PATIENT, given=3, **options).estimate[0]
    assert np.interp(3 + median, TIME_GRID[1:], survival) == pytest.approx(
        survival[29_999] / 2, abs=tolerance
    )


def test_discounted_life_years_match_exponential_closed_form_in_months():
    data = {"time": [6, 18, 24, 24], "status": [1, 1, 1, 0], "arm": [0, 0, 1, 1]}
    fit = hz.fit("Surv(time, status) ~ arm", data, baseline="exponential", time_unit="months")
    # The yearly rates are 1 and 1 / 4, and follow-up ends at two years.
    discounted_rates = np.array([1, 0.25]) + np.log(1.05)
    actual, life_years, extrapolated_fractions = (
        fit.life_years(ARMS, discount=0.05),
        1 / discounted_rates,
        np.exp(-2 * discounted_rates),
    )
    assert actual.row.tolist() == ["arm=0", "arm=1", "difference"]
    assert actual.estimate.to_numpy() == pytest.approx([*life_years, np.diff(life_years)[0]])
    assert actual.beyond_follow_up.to_numpy() == pytest.approx(
        [
            *extrapolated_fractions,
            *np.diff(life_years * extrapolated_fractions) / np.diff(life_years),
        ]
    )
    # The log of a rate with d events has variance 1 / d.
    assert np.log(actual.upper / actual.estimate)[0] == pytest.approx(
        1.959964 * 0.5**0.5 / discounted_rates[0]
    )
    assert fit.life_years(ARMS, horizon=12).beyond_follow_up.tolist() == [0, 0, 0]


@pytest.fixture(scope="module")
def data():
    rows = simulate_patients(3000)
    return rows.join(TRUE_MODEL.simulate(data=rows, end=5)[["time", "status"]])


@pytest.mark.parametrize("mortality_keyword", ["background", mark_slow("mortality_floor")])
def test_life_years_delta_intervals_match_simulation_intervals(data, mortality_keyword):
    fit = hz.fit("Surv(time, status) ~ arm", data, time_unit="years")
    options = {"data": data[:3], "waning": (2, 6), "discount": 0.035, mortality_keyword: LIFE_TABLE}
    delta, simulated = (
        fit.life_years(ARMS, interval=method, draws=1000, **options)
        for method in ("delta", "normal")
    )
    for bound in ("lower", "upper"):
        assert (abs(delta[bound] - simulated[bound]) < 0.08 * (delta.upper - delta.lower)).all()


@pytest.mark.parametrize(("quantity", "times"), [("rmst", 25), ("mean", None)])
def test_average_area_equals_mean_of_row_areas(data, quantity, times):
    # The rows span more than one chunk, and each has different life-table breakpoints.
    rows = data.sample(3000, replace=True, random_state=0).assign(age=np.linspace(40, 90, 3000))
    options = {"times": times, "background": LIFE_TABLE, "discount": 0.03}
    per_row, average = (
        TRUE_MODEL.predict(quantity, rows, average=is_averaged, **options)
        for is_averaged in (False, True)
    )
    assert average.estimate.item() == pytest.approx(per_row.estimate.mean(), rel=2e-6)


def test_ranking_life_years_are_weighted_mean_of_models(data):
    ranking = hz.compare("Surv(time, status) ~ arm", data, baselines=["weibull", "gamma"])
    options = {"data": PATIENT, "background": LIFE_TABLE, "time_unit": "years", "horizon": 30}
    model_estimates = [fit.life_years(ARMS, **options).estimate for fit in ranking.fits.values()]
    expected = ranking.table.weight.to_numpy() @ model_estimates
    assert ranking.life_years(ARMS, **options).estimate.to_numpy() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("quantity", "options", "pattern"),
    [
        ("survival", {"discount": 0.03}, "Only the mean"),
        ("rmst", {"discount": 3.5}, "0.035"),
        ("rmst", {"waning": (2, 6)}, "comparator="),
        ("rmst", {"waning": (6, 2), **COMPARATOR}, "start and an end"),
        ("rmst", {"background": LIFE_TABLE, "mortality_floor": LIFE_TABLE}, "already"),
        ("rmst", {"time_unit": "days"}, "are in years"),
    ],
)
def test_invalid_extrapolation_options_are_rejected(quantity, options, pattern):
    with pytest.raises(hz.DataError, match=pattern):
        TRUE_MODEL.predict(quantity, PATIENT, times=5, **options)
