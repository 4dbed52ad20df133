"""Predicted curves, quantiles, contrasts and crossings, against their closed forms."""

import functools

import numpy as np
import pandas as pd
import pytest
from scipy import special
from support import BASELINES, get_coefficient_column, load_dataset, simulate_trial

import hazardry as hz
from hazardry.prediction.quantities.registry import QUANTITIES
from hazardry.prediction.roots import scanning
from hazardry.prediction.row_options import RowOptions

# The later quantities require a cure model or a life table.
BASIC_QUANTITIES = list(QUANTITIES)[: list(QUANTITIES).index("cure_probability")]

FORMULA = "Surv(time, status) ~ arm + age"
DATA = simulate_trial(200)
PROFILES = pd.DataFrame({"arm": ["control", "drug"], "age": [-0.5, 1.0]})
ARMS = {"arm": ["control", "drug"]}
NO_COVARIATES = {"any": 0}
Z_975 = 1.959964


def test_exponential_curves_and_intervals_match_closed_forms():
    # Every quantity is monotone in the rate, whose log has variance 1 / events.
    fit = hz.fit("Surv(time, status) ~ 1", DATA, baseline="exponential")
    event_count, t = DATA.status.sum(), 1.5
    rates = (
        event_count / DATA.time.sum() * np.exp(np.array([0, -Z_975, Z_975]) / np.sqrt(event_count))
    )
    survival = np.exp(-rates * t)
    exact = {"survival": survival, "cdf": 1 - survival, "hazard": rates}
    exact |= {"cumulative_hazard": rates * t, "median": np.log(2) / rates}
    for quantity, (estimate, *bounds) in exact.items():
        row = fit.predict(quantity, NO_COVARIATES, times=None if quantity == "median" else t).iloc[
            0
        ]
        assert (row.estimate, row.lower, row.upper) == pytest.approx((estimate, *sorted(bounds)))
    first_order = {"density": rates * survival, "odds": 1 / survival - 1}
    first_order |= {"reversed_hazard": rates / (1 / survival - 1), "odds_slope": rates / survival}
    for quantity, (estimate, *bounds) in first_order.items():
        row = fit.predict(quantity, NO_COVARIATES, times=t).iloc[0]
        assert row.estimate == pytest.approx(estimate)
        assert row.upper / row.lower == pytest.approx(max(bounds) / min(bounds), rel=1e-3)


@pytest.mark.parametrize("baseline", [name for name in BASELINES if name != "genf"])
def test_survival_starts_at_one_and_decreases_within_unit_interval(baseline):
    fit = hz.fit("Surv(time, status) ~ age", DATA, baseline=baseline)
    table = fit.predict("survival", {"age": 0}, times=[0, 1e-12, 1, 1e3, 1e9])
    assert table.iloc[0, 2:5].tolist() == [1, 1, 1]
    assert (np.diff(table.estimate) <= 0).all()
    assert table.eval("0 <= lower <= estimate <= upper <= 1").all()


@pytest.mark.parametrize(("alpha", "expected"), [(0.7, np.inf), (1, None), (1.3, 0)])
def test_hazard_at_time_zero_equals_right_limit(alpha, expected):
    fit = hz.fit("Surv(time, status) ~ 1", DATA, fixed={"alpha": alpha})
    expected = get_coefficient_column(fit)["baseline:kappa"] if expected is None else expected
    assert fit.predict("hazard", NO_COVARIATES, times=0).estimate[0] == pytest.approx(expected)


def test_quantile_beyond_total_event_probability_is_infinite():
    fit = hz.fit("Surv(time, status) ~ 1", DATA, baseline="gompertz", fixed={"a": -0.5})
    kappa = get_coefficient_column(fit)["baseline:kappa"]
    event_probability = 1 - np.exp(-2 * kappa)
    times = fit.predict(
        "quantile", NO_COVARIATES, p=[event_probability - 0.01, event_probability + 0.01]
    ).estimate
    assert times[0] == pytest.approx(-2 * np.log1p(np.log(1.01 - event_probability) / 2 / kappa))
    assert times[1] == np.inf


def get_grid_argument(quantity):
    argument = QUANTITIES[quantity].argument
    return {"times": {"times": [1.5, 4]}, "p": {"p": [0.2, 0.7]}, None: {}}[argument]


@functools.cache
def fit_general_hazard_model():
    return hz.fit(FORMULA, simulate_trial(500, 2), baseline="gll", structure="gh")


@pytest.mark.parametrize("alpha", [0.15, 1, 30])
@pytest.mark.parametrize("age", [-20, 0, 20])
def test_weibull_mean_and_rmst_match_gamma_functions(alpha, age):
    fixed = {"alpha": alpha, "time:age": 0.5}
    fit = hz.fit("Surv(time, status) ~ age", DATA, structure="aft", fixed=fixed)
    kappa = get_coefficient_column(fit)["baseline:kappa"] * np.exp(0.5 * age)
    mean, horizons = special.gamma(1 + 1 / alpha) / kappa, np.array([0, 1e-9, 0.5, 7, 1e9])
    assert fit.predict("mean", {"age": age}).estimate[0] == pytest.approx(mean, rel=1e-8)
    with np.errstate(over="ignore"):
        cumulative_hazard = (kappa * horizons) ** alpha
    expected = np.where(
        cumulative_hazard < 1e-30, horizons, mean * special.gammainc(1 / alpha, cumulative_hazard)
    )
    table = fit.predict("rmst", {"age": age}, times=horizons)
    assert table.estimate.to_numpy() == pytest.approx(expected, rel=1e-8, abs=0)
    assert ((table.lower >= 0) & (table.upper <= horizons * (1 + 1e-14))).all()


@pytest.mark.parametrize("alpha", [0.8, 1, 1.001, 1.05, 3])
def test_log_logistic_mean_is_finite_only_for_shape_above_one(alpha):
    fit = hz.fit("Surv(time, status) ~ 1", DATA, baseline="loglogistic", fixed={"alpha": alpha})
    expected = (
        1 / np.sinc(1 / alpha) / get_coefficient_column(fit)["baseline:kappa"]
        if alpha > 1
        else np.inf
    )
    assert fit.predict("mean", NO_COVARIATES).estimate[0] == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize("a", [-0.5, -0.003])
def test_decreasing_gompertz_has_cure_fraction_and_infinite_mean(a):
    fit = hz.fit("Surv(time, status) ~ 1", DATA, baseline="gompertz", fixed={"a": a})
    expected = np.exp(get_coefficient_column(fit)["baseline:kappa"] / a)
    assert fit.predict("cure_fraction", NO_COVARIATES).estimate[0] == pytest.approx(
        expected, rel=1e-9, abs=0
    )
    assert fit.predict("mean", NO_COVARIATES).estimate[0] == np.inf
    assert fit_general_hazard_model().predict("cure_fraction", PROFILES).upper.tolist() == [0, 0]


@pytest.mark.parametrize("alpha", [0.95, 1.1])
@pytest.mark.parametrize("interval", ["delta", "normal"])
def test_possibly_infinite_mean_has_infinite_upper_bound(alpha, interval):
    data = {"time": np.exp(special.logit(np.arange(0.5, 60) / 60) / alpha)}
    fit = hz.fit("Surv(time) ~ 1", data, baseline="loglogistic")
    row = fit.predict("mean", NO_COVARIATES, interval=interval).iloc[0]
    assert 1 < row.lower < 10
    assert (np.isinf(row.estimate), row.upper) == (alpha < 1, np.inf)


def test_weibull_hazard_derivatives_match_closed_forms():
    fit = hz.fit("Surv(time, status) ~ 1", DATA)
    kappa, alpha = get_coefficient_column(fit)
    t = np.array([0.01, 1, 50])
    velocity = alpha * (alpha - 1) * kappa**alpha * t ** (alpha - 2)
    for quantity, expected in (
        ("velocity", velocity),
        ("acceleration", velocity * (alpha - 2) / t),
    ):
        actual = fit.predict(f"hazard_{quantity}", NO_COVARIATES, times=t).estimate
        assert actual.to_numpy() == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize("quantity", BASIC_QUANTITIES)
def test_exponential_predictions_are_memoryless(quantity):
    fit = hz.fit(FORMULA, DATA, baseline="exponential")
    grid = get_grid_argument(quantity)
    shifted_grid = {key: np.add(values, 2 if key == "times" else 0) for key, values in grid.items()}
    for average in (False, True):
        conditional = fit.predict(quantity, PROFILES, given=2, average=average, **shifted_grid)
        unconditional = fit.predict(quantity, PROFILES, average=average, **grid)
        for name in ("estimate", "lower", "upper"):
            assert conditional[name].to_numpy() == pytest.approx(
                unconditional[name], rel=1e-6, abs=1e-7
            )


def test_given_accepts_column_name():
    fit, rows = fit_general_hazard_model(), PROFILES.assign(tenure=[0, 3])
    survival = fit.predict("survival", PROFILES, times=[2, 3, 5]).estimate.to_numpy()
    conditional = fit.predict("survival", rows, times=[2, 3, 5], given="tenure").estimate
    assert conditional.tolist() == pytest.approx([*survival[:3], 1, 1, survival[5] / survival[4]])
    residual_median = fit.predict("median", rows, given="tenure").estimate[1]
    assert fit.predict("survival", rows, times=3 + residual_median).estimate[1] == pytest.approx(
        survival[4] / 2
    )
    row_rmst = fit.predict("rmst", rows, times=[2, 5], given="tenure").estimate.to_numpy()
    assert row_rmst[2] == 0
    average_rmst = fit.predict("rmst", rows, times=[2, 5], given="tenure", average=True).estimate
    assert average_rmst.to_numpy() == pytest.approx(row_rmst.reshape(2, 2).mean(axis=0))


def test_average_quantities_derive_from_mean_survival_curve():
    data = DATA.assign(n=1 + DATA.index % 3, site=DATA.index % 2)
    fit = hz.fit("Surv(time, status) ~ age", data, strata="arm", weights="n")

    def compute_mean(quantity, time, rows=data):
        return np.average(fit.predict(quantity, rows, times=time).estimate, weights=rows.n)

    for time in (1e-60, 1e-9, 2, 40):
        hazard = fit.predict("hazard", times=time, average=True).estimate[0]
        assert hazard == pytest.approx(
            compute_mean("density", time) / compute_mean("survival", time)
        )
        cdf = fit.predict("cdf", times=time, average=True).estimate[0]
        assert cdf == pytest.approx(compute_mean("cdf", time), rel=1e-9, abs=0)
    assert compute_mean("survival", fit.predict("median", average=True).estimate) == pytest.approx(
        0.5
    )
    table = fit.predict("rmst", times=3, by=["site", "arm"])
    assert table.row[1] == "site=0, arm=drug"
    expected = [compute_mean("rmst", 3, rows) for _, rows in data.groupby(["site", "arm"])]
    assert table.estimate.tolist() == pytest.approx(expected)


def test_average_over_many_rows_equals_mean_of_row_predictions():
    fit, rows = fit_general_hazard_model(), simulate_trial(40_000, 1)
    actual = fit.predict("survival", rows, times=[1, 3], average=True).estimate
    expected = fit.predict("survival", rows, times=[1, 3]).groupby("time").estimate.mean()
    assert actual.to_numpy() == pytest.approx(expected)


@pytest.mark.parametrize("quantity", [name for name in BASIC_QUANTITIES if name != "cure_fraction"])
@pytest.mark.parametrize("options", [{}, {"given": 1.0, "average": True}], ids=["rows", "average"])
def test_simulated_intervals_match_delta_method_for_large_samples(quantity, options):
    data = simulate_trial(400, 3).assign(n=1000)
    fit = hz.fit(FORMULA, data, baseline="lognormal", structure="gh", weights="n")
    delta = fit.predict(quantity, PROFILES, **get_grid_argument(quantity), **options)
    simulated = fit.predict(
        quantity, PROFILES, interval="normal", **get_grid_argument(quantity), **options
    )
    assert simulated.estimate.to_numpy() == pytest.approx(delta.estimate)
    # A 2.5% quantile of 2,000 draws has a standard error of 3% of the half-width.
    for bound in ("lower", "upper"):
        half_width_ratio = (simulated[bound] - delta.estimate) / (delta[bound] - delta.estimate)
        assert half_width_ratio.to_numpy() == pytest.approx(1, abs=0.12)


@pytest.mark.slow
def test_bootstrap_is_seeded_and_resamples_clusters():
    data = simulate_trial(300).assign(id=range(300))
    fit = hz.fit(FORMULA, pd.concat([data] * 4), cluster="id")

    def compute_bounds(**options):
        return fit.contrast("rmst", between=ARMS, times=5, **options).iloc[0][["lower", "upper"]]

    bounds = compute_bounds(interval="bootstrap", draws=300, seed=1)
    assert bounds.equals(compute_bounds(interval="bootstrap", draws=300, seed=1))
    assert not bounds.equals(compute_bounds(interval="bootstrap", draws=300, seed=2))
    assert np.ptp(bounds) == pytest.approx(np.ptp(compute_bounds()), rel=0.15)


@pytest.mark.slow_cases(r"^po")
@pytest.mark.parametrize(
    ("structure", "quantity"), [("ph", "hazard"), ("po", "odds"), ("aft", "mean")]
)
def test_conditional_ratio_contrast_equals_coefficient_ratio(structure, quantity):
    fit = hz.fit(FORMULA, DATA, baseline="gamma", structure=structure)
    table = fit.contrast(
        quantity, between=ARMS, data={"age": 1}, scale="ratio", **get_grid_argument(quantity)
    )
    expected = fit.coefficients.iloc[2][["ratio", "ratio_lower", "ratio_upper"]]
    assert table.iloc[-1][["estimate", "lower", "upper"]].tolist() == pytest.approx(
        expected.tolist()
    )


@pytest.mark.parametrize("quantity", ["survival", "rmst"])
def test_difference_contrast_starts_at_zero_and_has_bounded_interval(quantity):
    fit = hz.fit(FORMULA, DATA[:12])
    table = fit.contrast(quantity, between={"age": [-4, 4]}, times=[0, 1, 3, 8])
    assert table.iloc[0, 2:].tolist() == [0, 0, 0]
    limit = 1 if quantity == "survival" else table.time
    assert ((table.lower >= -limit) & (table.upper <= limit)).all()


def test_quantile_after_follow_up_is_flagged_as_extrapolated():
    fit = hz.fit("Surv(time, status) ~ rx", hz.datasets.rats())
    table = fit.predict("quantile", {"rx": 0}, p=[0.05, 0.5])
    assert table.extrapolated.tolist() == [False, True]
    assert 104 < table.estimate[1] < np.inf


def test_weibull_crossing_times_match_closed_forms():
    fit = hz.fit("Surv(time, status) ~ 1", DATA, terms={"kappa": "arm", "alpha": "arm"})
    kappa, alpha, kappa_effect, alpha_effect = get_coefficient_column(fit)
    kappas, alphas = kappa * np.exp([0, kappa_effect]), alpha * np.exp([0, alpha_effect])
    for quantity, constant in (("survival", 0), ("hazard", np.log(alphas))):
        expected = np.exp(-np.diff(alphas * np.log(kappas) + constant) / np.diff(alphas))
        table = fit.crossings(between=ARMS, of=quantity, within=(1e-12, 1e12))
        assert table.estimate.to_numpy() == pytest.approx(expected)
        assert table.after[0] == (
            "above" if (alpha_effect > 0) == (quantity == "hazard") else "below"
        )


@pytest.mark.parametrize("baseline", ["gll", "spline:hazard:6"])
@pytest.mark.slow
def test_adaptive_scan_of_many_rows_finds_same_roots_as_full_grid(baseline, monkeypatch):
    fit, rows = hz.fit(FORMULA, DATA, baseline=baseline, structure="gh"), simulate_trial(2500, 1)

    def find_roots():
        request = {"between": ARMS, "data": rows}
        tables = [fit.crossings(of=quantity, **request) for quantity in ("survival", "hazard")]
        return pd.concat([*tables, fit.phases(rows, average=True)], ignore_index=True)

    adaptive_roots = find_roots()
    assert len(adaptive_roots) > 3
    monkeypatch.setattr(scanning, "MAX_FULL_SCAN_ROWS", len(rows))
    pd.testing.assert_frame_equal(adaptive_roots, find_roots(), rtol=1e-6)


@pytest.mark.parametrize(
    ("width", "row_count_threshold"),
    [
        pytest.param(0.5, 0, id="narrow dip in every row"),
        pytest.param(9, 1000, id="wide dip in rare rows"),
    ],
)
def test_adaptive_scan_finds_dip_between_initial_grid_points(width, row_count_threshold):
    grid, evaluated_points = np.arange(300.0), []
    unit = (
        fit_general_hazard_model()
        ._select_rows(simulate_trial(2500, 1), RowOptions(average=True))
        .build_chunk([0], np.arange(2500))
    )

    def evaluate_dip(units, points):
        if len(units[0].given) > 1000:
            evaluated_points.extend(points)
        return 1 - 1.02 * np.exp(-(((points[None] - 100) / width) ** 2)) * (
            len(units[0].given) > row_count_threshold
        )

    assert grid[scanning.scan_sign_changes(evaluate_dip, [unit], grid)[0] < 0].mean() == 100
    assert len(evaluated_points) < len(grid) / 4


@pytest.mark.parametrize("structure", ["ph", "po", "aft"])
def test_ph_po_and_aft_survival_curves_have_no_crossings(structure):
    fit = hz.fit(FORMULA, DATA, baseline="gll", structure=structure)
    assert fit.crossings(between=ARMS).empty


def test_log_logistic_phases_match_closed_forms():
    data = simulate_trial(400).assign(n=1000)
    fit = hz.fit(
        "Surv(time, status) ~ 1", data, baseline="loglogistic", fixed={"alpha": 3}, weights="n"
    )
    scale = 1 / fit.coefficients.iloc[0][["estimate", "upper", "lower"]].to_numpy(float)
    # With y = (kappa t) ** 3, h' = 0 at y = 2, and h'' = 0 where y ** 2 - 7 y + 1 = 0.
    breakpoints = np.cbrt([(7 - np.sqrt(45)) / 2, 2, (7 + np.sqrt(45)) / 2])
    table = fit.phases(NO_COVARIATES)
    assert table.end[:3].to_numpy() == pytest.approx(breakpoints * scale[0])
    assert (table.direction + ", " + table.pace).tolist() == [
        "rising, speeding up",
        "rising, slowing down",
        "falling, speeding up",
        "falling, slowing down",
    ]
    assert table.filter(like="peak_hazard").iloc[0].to_numpy() == pytest.approx(
        breakpoints[1] * scale
    )
    assert table.filter(like="peak_velocity").iloc[0].to_numpy() == pytest.approx(
        breakpoints[0] * scale
    )
    simulated = fit.phases(NO_COVARIATES, interval="normal").filter(like="peak_hazard").iloc[0]
    assert simulated.to_numpy() == pytest.approx(breakpoints[1] * scale, abs=0.05 * np.ptp(scale))


@pytest.mark.parametrize(
    ("alpha", "phase", "note"),
    [
        (1, ["constant", "steady"], "The hazard is constant."),
        (1.5, ["rising", "slowing down"], "The velocity is greatest at the very start."),
        (2, ["rising", "steady"], "The hazard is still rising"),
        (0.5, ["falling", "slowing down"], "The hazard is greatest at the very start."),
    ],
)
def test_weibull_hazard_has_one_phase(alpha, phase, note):
    table = hz.fit(FORMULA, DATA, fixed={"alpha": alpha}).phases(PROFILES)
    assert table[["direction", "pace"]].to_numpy().tolist() == [phase] * 2
    assert note in table.note[0]


def test_elasticity_applies_chain_rule_to_transformed_covariate():
    fit = hz.fit("Surv(time, status) ~ arm + scale(age)", DATA)
    row = fit.coefficients.iloc[3][["estimate", "lower", "upper"]].to_numpy(float)
    table = fit.elasticity("age", {"arm": "drug", "age": 2}, times=1)
    assert table.iloc[0, 2:].tolist() == pytest.approx(2 * row / DATA.age.std())
    with pytest.raises(hz.DataError, match="is a factor"):
        fit.elasticity("arm", times=1)


def test_myeloma_median_and_log_time_likelihood_match_reference_values():
    data = load_dataset("myeloma")
    formula = "Surv(Time, VStatus) ~ LogBUN + HGB"
    fit = hz.fit(formula, data, baseline="hypertabastic", structure="ph", reference="zero")
    assert fit.predict("median", data.mean()).estimate[0] == pytest.approx(20.04, abs=0.005)
    assert fit.log_time_log_likelihood - fit.log_likelihood == pytest.approx(127.466374)


@pytest.mark.slow
def test_boundary_fit_intervals_are_consistent_with_kaplan_meier():
    data = load_dataset("ipass")
    fit = hz.fit("Surv(time, status) ~ arm", data, baseline="gll", structure="gh")
    assert fit.status == "boundary"
    for options in ({}, {"interval": "normal"}, {"interval": "bootstrap"}):
        table = fit.predict("survival", {"arm": [0, 1]}, times=6, **options)
        # The Kaplan-Meier intervals are 0.08 wide.
        assert (table.upper - table.lower).between(0.04, 0.09).all()
        crossing = fit.crossings(between={"arm": [0, 1]}, **options).iloc[-1]
        # The two Kaplan-Meier curves cross at about 6 months.
        assert 4.5 < crossing.lower < 6 < crossing.upper < 8


def test_extreme_times_do_not_overflow():
    gengamma_model = hz.Model("1", {"mu": 1, "sigma": 0.01, "Q": -5}, baseline="gengamma")
    assert gengamma_model.predict("survival", times=[0, 0.1]).estimate.tolist() == [1, 1]
    # The hazard of a gamma distribution tends to its rate at large times.
    gamma_model = hz.Model(
        "x", {"kappa": 2, "alpha": 3, "time:x": 900}, baseline="gamma", structure="ah"
    )
    assert gamma_model.predict("survival", {"x": 1}, times=1).estimate[0] == pytest.approx(
        np.exp(-2)
    )
    gompertz_model = hz.Model(
        "x", {"kappa": 1, "a": -2, "time:x": 900}, baseline="gompertz", structure="aft"
    )
    assert gompertz_model.predict("survival", {"x": 1}, times=1).estimate[0] == pytest.approx(
        np.exp(-0.5)
    )


@pytest.mark.parametrize("quantity", ["mean", "median"])
def test_deduplicated_predictions_match_row_by_row_predictions(quantity):
    fit = hz.fit("Surv(time, status) ~ arm + age", DATA)
    rows = DATA[:3].iloc[[0, 1, 0, 2, 2, 0, 1, 1, 0, 2]].assign(tenure=[0] * 8 + [1, 1])
    rows.iloc[4, rows.columns.get_loc("age")] = np.nan
    options = {"given": "tenure", "interval": "normal"}
    row_by_row = pd.concat(
        fit.predict(quantity, rows.iloc[[i]], **options) for i in range(len(rows))
    )
    batched = fit.predict(quantity, rows, **options)
    assert batched.estimate.nunique() == 5
    pd.testing.assert_frame_equal(batched, row_by_row.reset_index(drop=True), rtol=1e-8)
