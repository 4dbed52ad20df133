"""The default criterion, grid and reference profile of `hz.compare` and `hz.fit`."""

import numpy as np
import pandas as pd
import pytest
from registry import RELATIVE_SURVIVAL_OPTIONS, integrate_death_rate, simulate_patients
from support import load_dataset, simulate_trial

import hazardry as hz
from hazardry.comparison import grid
from hazardry.estimation import mle

FORMULA = "Surv(time, status) ~ arm + age"
DATA = simulate_trial(300)
ARMS = {"arm": ["control", "drug"]}


@pytest.fixture
def small_grid(monkeypatch):
    """Reduce the default grid to models that are quick to search."""
    monkeypatch.setattr(grid, "DEFAULT_BASELINES", ("exponential", "weibull", "spline:hazard:1"))
    monkeypatch.setattr(grid, "BASELINES_WITH_ALL_STRUCTURES", ("weibull",))
    monkeypatch.setattr(grid, "STRUCTURES", ("ph", "yp"))


def test_variants_equal_fits_with_keywords_in_their_labels(small_grid, tmp_path):
    ranking = hz.compare(FORMULA, DATA)
    options_by_variant = {
        ("weibull", "yp (odds: arm)"): {"structure": "yp", "terms": {"odds": "arm"}},
        ("weibull", "ph (strata: arm)"): {"strata": "arm"},
        ("spline:hazard:1", "ph (gamma1: arm)"): {"terms": {"gamma1": "arm"}},
        ("spline:hazard:1", "ph (strata: arm)"): {"strata": "arm"},
        ("weibull", "yp"): {"structure": "yp"},
    }
    assert len(ranking.fits) == 8
    ranking.save(tmp_path / "ranking.json")
    loaded = hz.load(tmp_path / "ranking.json")
    for key, options in options_by_variant.items():
        expected = hz.fit(FORMULA, DATA, baseline=key[0], **options)
        assert ranking.fits[key].bic == pytest.approx(expected.bic, abs=1e-6)
        pd.testing.assert_frame_equal(
            loaded.fits[key].predict("survival", DATA[:5], times=3),
            expected.predict("survival", DATA[:5], times=3),
            rtol=1e-5,
        )
    table = ranking.table
    assert ranking.criterion == "bic"
    assert table.delta.to_numpy() == pytest.approx(table.bic - table.bic.min())
    assert ranking.best is ranking.fits[table.baseline[0], table.structure[0]]


def test_by_argument_selects_compared_factor(small_grid):
    data = DATA.assign(site=DATA.index % 3)
    structures = hz.compare(FORMULA + " + factor(site)", data, by="site").table.structure
    assert {"yp (odds: site)", "ph (strata: site)"} <= set(structures)
    assert not structures.str.contains("arm").any()
    with pytest.raises(hz.DataError, match="2 to 6 values for `by` named 'age'"):
        hz.compare(FORMULA, DATA, by="age")


def test_default_grid_skips_models_with_too_few_events(small_grid):
    data = DATA.assign(status=DATA.status * (DATA.status.cumsum() <= 50))
    ranking = hz.compare(FORMULA, data)
    table = ranking.table.set_index(["baseline", "structure"])
    # 50 events allow 5 parameters: 2 for the baseline, 2 hazard effects and 1 more.
    assert table.n_parameters.max() == 5
    skipped_row = table.loc["weibull", "yp"]
    assert (skipped_row.status, skipped_row.weight, skipped_row.excluded) == (
        "skipped",
        0,
        "too few events",
    )
    assert "50 events for 6 parameters" in skipped_row.note
    assert "not ranked (too few events)" in repr(ranking)
    explicit_ranking = hz.compare(FORMULA, data, baselines="weibull", structures="yp")
    assert explicit_ranking.best.n_parameters == 6


@pytest.mark.parametrize("criterion", ["bic", "aic"])
def test_model_with_diverging_effects_is_never_best(criterion):
    # One Weibull and one log-logistic arm are only a limiting case of the GLL general hazard model.
    probabilities = (np.arange(200) + 0.5) / 200
    times = np.r_[(1.05 * probabilities) ** 0.4, (probabilities / (1 - probabilities)) ** 0.3]
    data = pd.DataFrame({"time": times, "arm": np.repeat([0, 1], 200)})
    options = {"baselines": "gll", "structures": ["ph", "gh"], "criterion": criterion}
    ranking = hz.compare("Surv(time) ~ arm", data, **options)
    table = ranking.table.set_index("structure")
    assert table[criterion].idxmin() == "gh"
    assert table.excluded.to_dict() == {"ph": "", "gh": "degenerate: diverging effects"}
    assert (ranking.best.structure, table.weight.tolist()) == ("ph", [1, 0])


def test_degenerate_density_is_excluded_but_boundary_fit_can_be_best():
    # The generalized gamma tends to a uniform as Q grows, with support ending at the largest time.
    data = {"time": (np.arange(60) + 0.5) / 60}
    ranking = hz.compare("Surv(time) ~ 1", data, baselines=["gengamma", "gll"])
    table = ranking.table.set_index("baseline")
    assert table.bic.idxmin() == "gengamma"
    assert table.excluded["gengamma"] == "degenerate: sharp edge"
    assert (ranking.best.baseline, ranking.best.status) == ("gll", "boundary")


@pytest.mark.parametrize("term", ["rare", "age + shifted"])
def test_separation_does_not_exclude_model(term):
    is_rare = (DATA.status == 0) & (DATA.index % 4 == 0)
    data = DATA.assign(rare=is_rare, shifted=DATA.age + is_rare)
    ranking = hz.compare(f"Surv(time, status) ~ {term}", data, baselines="weibull")
    assert ranking.best.status == "boundary"


def test_stratum_without_events_does_not_exclude_model():
    data = DATA.assign(site=(DATA.status == 0) & (DATA.index % 3 == 0))
    ranking = hz.compare(FORMULA, data, baselines="spline:hazard:1", strata="site")
    assert ranking.best.coefficients.std_error.iloc[-1] > 0


def test_numerical_failure_of_one_candidate_is_reported(monkeypatch):
    decompose_original = mle.decompose_curvature

    def fail_on_two_effects(objective, optimum):
        if len(objective.layout.effects) == 2 and objective.layout.model.baseline.name == "weibull":
            raise np.linalg.LinAlgError("Eigenvalues did not converge")
        return decompose_original(objective, optimum)

    monkeypatch.setattr(mle, "decompose_curvature", fail_on_two_effects)
    table = hz.compare(FORMULA, DATA, baselines=["weibull", "exponential"]).table
    assert table.status.tolist() == ["converged", "failed"]
    assert "did not converge" in table.note[1]
    notes = hz.select(FORMULA, DATA).notes
    assert any("was skipped" in note and "did not converge" in note for note in notes)


def test_default_reference_makes_fit_invariant_to_coding():
    recoded_data = DATA.assign(arm=np.where(DATA.arm == "control", 2, 1), age=70 + 9 * DATA.age)
    fits = [hz.fit(FORMULA, data, structure="yp") for data in (DATA, recoded_data)]
    expected, actual = (
        fit.contrast("rmst", between={"arm": arms}, times=20)
        for fit, arms in zip(fits, (ARMS["arm"], [2, 1]), strict=True)
    )
    pd.testing.assert_frame_equal(expected, actual, rtol=1e-6)
    zero_reference_fit = hz.fit(FORMULA, recoded_data, structure="yp", reference="zero")
    assert (fits[0].reference, zero_reference_fit.reference) == ("mean", "zero")
    assert abs(zero_reference_fit.log_likelihood - fits[1].log_likelihood) > 0.01


def test_ranking_is_invariant_to_scale_of_sampling_weights():
    weights = 1 + DATA.index % 3
    options = {"baselines": ["weibull", "loglogistic"], "sampling_weights": "weight"}
    original, rescaled, constant = (
        hz.compare(FORMULA, DATA.assign(weight=values), **options).table
        for values in (weights, 0.1 * weights, 7.0)
    )
    pd.testing.assert_frame_equal(original[["bic", "weight"]], rescaled[["bic", "weight"]])
    unweighted = hz.compare(FORMULA, DATA, baselines=options["baselines"]).table
    assert constant.aic.to_numpy() == pytest.approx(unweighted.aic)


def test_information_criteria_include_population_survival(tmp_path):
    data = simulate_patients(200).join(DATA[["time", "status"]])
    fit = hz.fit("Surv(time, status) ~ arm", data, **RELATIVE_SURVIVAL_OPTIONS)
    population_cumulative_hazard = sum(
        integrate_death_rate(row, row.time) for row in data.itertuples()
    )
    assert fit.aic == pytest.approx(
        -2 * (fit.log_likelihood - population_cumulative_hazard) + 2 * 3
    )
    assert fit.aic == pytest.approx(-2 * fit.score().estimate[0] + 2 * 3)
    fit.save(tmp_path / "fit.json")
    assert hz.load(tmp_path / "fit.json").aic == fit.aic
    with pytest.raises(hz.DataError, match="Only one of the fits has a `background`"):
        hz.lr_test(fit, hz.fit("Surv(time, status) ~ arm + x", data))


def test_model_average_stays_finite_when_low_weight_model_is_infinite():
    # The hazard decreases, so the fitted Gompertz distribution is improper.
    probabilities = (np.arange(60) + 0.5) / 60
    times = (-np.log1p(-probabilities)) ** (1 / 0.6)
    data = {"time": np.minimum(times, 1), "status": times < 1}
    ranking = hz.compare("Surv(time, status) ~ 1", data, baselines=["weibull", "gompertz"])
    assert 0.01 < ranking.table.weight[1] < 0.25
    for quantity, arguments in (("quantile", {"p": 0.9}), ("mean", {})):
        average, weibull, gompertz = (
            result.predict(quantity, average=True, **arguments).iloc[0]
            for result in (ranking, *ranking.fits.values())
        )
        assert gompertz.estimate == np.inf
        assert weibull.estimate < average.estimate < weibull.upper
    # The Gompertz difference of two infinite means is undefined.
    two_arm_data = pd.concat([pd.DataFrame(data).assign(arm=arm) for arm in (0, 1)])
    ranking = hz.compare(
        "Surv(time, status) ~ arm", two_arm_data, baselines=["weibull", "gompertz"]
    )
    difference = ranking.contrast("mean", between={"arm": [0, 1]}).iloc[0]
    assert difference.lower < difference.estimate == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("curve", ["survival", "hazard"])
def test_ranking_reports_only_supported_crossings(curve):
    parameters = {"kappa": 0.15, "alpha": 1.8, "odds:arm": 2.5, "hazard:arm": -1.3}
    data = hz.Model("arm", parameters, {"arm": "bernoulli(0.5)"}, structure="yp").simulate(
        800, end=20
    )
    request, options = {"between": {"arm": [0, 1]}, "of": curve}, {"baselines": "weibull"}
    ranking = hz.compare("Surv(time, status) ~ arm", data, structures=["ph", "yp"], **options)
    (crossing,) = ranking.crossings(**request).itertuples()
    (expected,) = ranking.best.crossings(**request).itertuples()
    assert (crossing.estimate, crossing.after) == (
        pytest.approx(expected.estimate, 1e-3),
        expected.after,
    )
    # At each confidence limit of the crossing time, one bound of the contrast is the null value.
    times = [crossing.lower, crossing.upper]
    scale, null_value = ("ratio", 1) if curve == "hazard" else ("difference", 0)
    contrasts = ranking.contrast(curve, between=request["between"], times=times, scale=scale)
    assert np.abs(contrasts[["lower", "upper"]] - null_value).min(axis=1).max() < 1e-3
    small_sample_ranking = hz.compare(
        "Surv(time, status) ~ arm", data[:16], structures="yp", **options
    )
    assert len(small_sample_ranking.best.crossings(**request)) == 1
    assert small_sample_ranking.crossings(level=0.9999, **request).empty


@pytest.mark.slow
def test_ipass_curves_cross_and_late_hazard_ratio_matches_cox():
    ranking, between = (
        hz.compare("Surv(time, status) ~ arm", load_dataset("ipass")),
        {"arm": [0, 1]},
    )
    assert ranking.crossings(between=between).estimate.between(5, 7).tolist() == [True]
    hazard_ratio = ranking.contrast("hazard", between=between, scale="ratio", times=15).estimate[0]
    assert 0.27 < hazard_ratio < 0.86


@pytest.mark.slow
def test_default_model_scores_near_weibull_on_held_out_rows():
    lung = hz.datasets.lung().dropna(subset=["ph.ecog", "wt.loss"])
    formula = "Surv(time, status == 2) ~ age + sex + ph.ecog + wt.loss"
    training_rows = lung.sample(frac=0.67, random_state=0)
    test_rows = lung.drop(training_rows.index)
    fits = hz.compare(formula, training_rows).best, hz.fit(formula, training_rows)
    best_score, weibull_score = (fit.score(test_rows).estimate[0] for fit in fits)
    assert best_score > weibull_score - 0.2 * len(test_rows)
