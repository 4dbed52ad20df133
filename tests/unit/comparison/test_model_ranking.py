"""Model ranking and model averaging with `hz.compare`."""

import functools
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import STRUCTURES, simulate_trial

import hazardry as hz

FORMULA = "Surv(time, status) ~ arm + age"
DATA = simulate_trial(300)
SIMPLE_BASELINES = ["exponential", "weibull", "loglogistic", "lognormal", "gompertz"]
NEW_DATA = pd.DataFrame({"arm": ["control", "drug"], "age": [-0.5, 1.0]})


@functools.cache
def get_cached_ranking():
    baselines = ["weibull", "loglogistic", "gll"]
    options = {"baselines": baselines, "structures": STRUCTURES, "reference": "zero"}
    return hz.compare(FORMULA, DATA, criterion="aic", **options)


@pytest.mark.slow
def test_each_ranking_row_matches_separate_fit():
    table = get_cached_ranking().table
    assert len(table) == 27
    assert table.delta.fillna(np.inf).is_monotonic_increasing
    assert table.delta.isna().equals(table.excluded != "")
    assert (
        get_cached_ranking().best
        is get_cached_ranking().fits[table.baseline[0], table.structure[0]]
    )
    for row in table.itertuples():
        options = {"baseline": row.baseline, "structure": row.structure}
        fit = hz.fit(FORMULA, DATA, reference="zero", **options)
        assert (row.n_parameters, row.status) == (fit.n_parameters, fit.status)
        assert (row.aic, row.hqic) == pytest.approx((fit.aic, fit.criteria.hqic), abs=2e-3)
        aic_at_mean = hz.fit(FORMULA, DATA, reference="mean", **options).aic
        expected = aic_at_mean if fit.depends_on_reference else np.nan
        assert row.aic_at_mean == pytest.approx(expected, abs=2e-3, nan_ok=True)


def test_equivalent_models_are_marked_and_weighted_once():
    table = get_cached_ranking().table.set_index(["baseline", "structure"])
    assert table.same_as[table.same_as != ""].to_dict() == {
        **{("weibull", name): "weibull ph" for name in ("aft", "ah", "gh")},
        **{("loglogistic", name): "loglogistic po" for name in ("aft", "ao", "go")},
        **{("loglogistic", name): "loglogistic gh" for name in ("yp", "amoud")},
    }
    relative_likelihoods = np.exp(-(table.aic - table.aic.min()) / 2) * (
        table.same_as + table.excluded == ""
    )
    assert table.weight.to_numpy() == pytest.approx(
        relative_likelihoods / relative_likelihoods.sum()
    )
    assert set(table.support[table.delta <= 2]) == {"substantial"}
    assert set(table.support[table.delta > 10]) == {"none"}


@pytest.mark.slow
def test_default_ranking_is_invariant_to_coding_and_time_unit():
    data = simulate_trial(150, 7)
    recoded_data = data.assign(
        arm=data.arm.map({"control": "z", "drug": "a"}), age=60 + 9 * data.age, time=data.time * 365
    )
    expected, actual = (hz.compare(FORMULA, frame).table for frame in (data, recoded_data))
    assert len(expected) == 59
    assert expected[["baseline", "structure", "same_as"]].equals(
        actual[["baseline", "structure", "same_as"]]
    )
    assert expected.delta.to_numpy() == pytest.approx(actual.delta, abs=2e-3, nan_ok=True)


def test_failed_and_unbounded_fits_are_listed_but_never_best():
    baselines = ["weibull", "spline:hazard:2", "exponential"]
    ranking = hz.compare("Surv(time) ~ 1", {"time": [2.0] * 10}, baselines=baselines)
    table = ranking.table
    assert table.status.tolist() == ["converged", "unbounded", "failed"]
    assert (ranking.best.baseline, table.weight.tolist()) == ("exponential", [1, 0, 0])
    assert "without limit" in table.note[1]
    assert "Use fewer knots" in repr(ranking)
    with pytest.raises(hz.FitError, match="No model could be ranked"):
        _ = hz.compare("Surv(time) ~ 1", {"time": [2.0] * 10}, baselines="weibull").best


def test_all_candidates_are_fitted_to_same_rows():
    data = DATA.assign(size=np.where(DATA.index < 20, np.nan, DATA.index % 7))
    with pytest.warns(hz.DataWarning, match="Dropped 20 rows") as warning_records:
        ranking = hz.compare(
            FORMULA, data, baselines="lognormal", structures=["ph", "gh"], terms={"time": "size"}
        )
    assert len(warning_records) == 1
    assert {fit.n for fit in ranking.fits.values()} == {280}
    assert ranking.tests().df.tolist() == [1]
    assert len(ranking.predict("median", data[-2:])) == 2


def test_model_average_weights_estimates_and_tail_areas():
    ranking = hz.compare(FORMULA, DATA, baselines=["gamma", "loglogistic", "gll"], criterion="aicc")
    weights = ranking.table.weight.to_numpy()
    predictions = [fit.predict("hazard", NEW_DATA, times=9) for fit in ranking.fits.values()]
    estimates, upper_bounds = (
        np.array([prediction[name] for prediction in predictions]) for name in ("estimate", "upper")
    )
    standard_errors = np.log(upper_bounds / estimates) / 1.959964
    table = pickle.loads(pickle.dumps(ranking)).predict("hazard", NEW_DATA, times=9)
    assert table.estimate.to_numpy() == pytest.approx(weights @ estimates)
    for bound, expected_area in (("lower", 0.025), ("upper", 0.975)):
        tail_areas = stats.norm.cdf(np.log(table[bound].to_numpy() / estimates) / standard_errors)
        assert weights @ tail_areas == pytest.approx([expected_area] * 2)


@pytest.mark.parametrize("quantity", ["survival", "rmst"])
def test_average_of_equivalent_models_equals_best_fit(quantity):
    ranking = hz.compare(FORMULA, DATA, baselines="weibull", structures=["ph", "aft"])
    for compute_table in (
        lambda result: result.predict(quantity, NEW_DATA, times=[0, 2]),
        lambda result: result.contrast(
            quantity, between={"arm": ["control", "drug"]}, times=[0, 2]
        ),
    ):
        pd.testing.assert_frame_equal(compute_table(ranking), compute_table(ranking.best))


def test_ranking_tests_nested_structures_by_likelihood_ratio():
    ranking = hz.compare(FORMULA, DATA, baselines="lognormal", structures=["ph", "po", "aft", "gh"])
    table, fits = ranking.tests(), ranking.fits
    assert table[["null", "alternative", "df"]].to_numpy().tolist() == [
        ["ph", "gh", 2],
        ["aft", "gh", 2],
    ]
    log_likelihood_difference = (
        fits["lognormal", "gh"].log_likelihood - fits["lognormal", "ph"].log_likelihood
    )
    assert table.p_value[0] == pytest.approx(np.exp(-log_likelihood_difference))


def test_progress_bar_counts_fits(capsys):
    hz.compare(FORMULA, DATA, baselines=["weibull", "lognormal"], progress=True)
    assert "2/2" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("function", "keywords"),
    [
        (hz.select, {"direction": "backward", "criterion": "lr", "stay": 0.5}),
        (
            hz.compare,
            {"baselines": SIMPLE_BASELINES, "structures": "aft", "fixed": {"time:x0": 0.5}},
        ),
        (
            hz.compare,
            {"baselines": SIMPLE_BASELINES, "structures": "aft", "terms": {"time": ". + x0:x1"}},
        ),
    ],
)
def test_candidates_share_one_copy_of_data(function, keywords):
    rng = np.random.default_rng(0)
    covariates = rng.normal(size=(50_000, 16))
    data = pd.DataFrame(covariates).add_prefix("x")
    data["time"] = np.exp(covariates.sum(axis=1) / 2 + rng.logistic(size=len(covariates)))
    # A warm-up call excludes the memory that compilation retains from the measurement.
    function("Surv(time) ~ .", data, **keywords)
    tracemalloc.start()
    try:
        result = function("Surv(time) ~ .", data, **keywords)
        retained_bytes, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert result.best.n == len(covariates)
    assert retained_bytes < 4 * covariates.nbytes
    assert peak_bytes < 10 * covariates.nbytes


@pytest.mark.parametrize("keywords", [{"terms": {"alpha": "arm"}}, {"fixed": {"alpha": 1.5}}])
def test_dot_term_excludes_group_column(keywords):
    data = DATA.assign(site=np.arange(len(DATA)) % 10)
    frailty_options = {"frailties": [None, "gamma"], "group": "site"}
    ranking = hz.compare(
        "Surv(time, status) ~ .", data, baselines="weibull", **frailty_options, **keywords
    )
    assert len(ranking.fits) == 2
    for fit in ranking.fits.values():
        assert "site" not in set(fit.coefficients.term)


def test_ranking_adds_note_when_best_model_has_secondary_maxima():
    rng = np.random.default_rng(18)
    covariates = rng.normal(size=(300, 4))
    times = np.exp(0.6 * rng.logistic(size=300) + 0.2 * covariates.sum(axis=1))
    data = pd.DataFrame(covariates).add_prefix("x").assign(time=times, status=1)
    options = {
        "baselines": ["loglogistic", "gll"],
        "structures": ["aft", "go"],
        "reference": "mean",
    }
    aic_ranking, bic_ranking = (
        hz.compare("Surv(time, status) ~ .", data, criterion=criterion, **options)
        for criterion in ("aic", "bic")
    )
    assert (aic_ranking.table.structure[0], bic_ranking.table.structure[0]) == ("go", "aft")
    assert "BIC prefers loglogistic aft" in aic_ranking.notes[0]
    assert not bic_ranking.notes
