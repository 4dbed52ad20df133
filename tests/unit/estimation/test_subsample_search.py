"""The search on large data sets, which starts on a subsample of the rows."""

import numpy as np
import pytest
from support import load_benchmark, simulate_trial

import hazardry as hz
from hazardry.estimation.search.candidates import Candidate, SampleResult, SubmodelResult
from hazardry.estimation.search.options import DEFAULT_SEARCH_OPTIONS
from hazardry.estimation.search.promotion import select_competitive_submodels
from hazardry.estimation.search.submodels import Submodel
from hazardry.model.structures import STRUCTURES
from hazardry.optimize.evaluation import Iterate
from hazardry.optimize.trust_region import OptimizeResult

FORMULA = "Surv(time, status) ~ arm + age"
CONVERGENCE_BENCHMARK = load_benchmark("convergence_cases")


@pytest.mark.parametrize(
    ("baseline", "structure"), [("weibull", "aft"), ("gll", "gh"), ("gll", "ah")]
)
@pytest.mark.parametrize("count", [30, 150], ids=["one subsample", "two subsamples"])
def test_subsample_search_reaches_the_full_data_maximum(baseline, structure, count):
    # Frequency weights give the same likelihood with too few rows to trigger subsampling.
    data = simulate_trial(500, seed=4).assign(count=count, site="common")
    data.loc[data.index[data.status == 1][:3], ["site", "count"]] = "rare", 1
    model = {"baseline": baseline, "structure": structure}
    model |= {"terms": {"hazard": "arm + age + site"}} if structure == "gh" else {}
    formula = FORMULA if structure == "gh" else FORMULA + " + site"
    repeated_fit = hz.fit(formula, data.loc[data.index.repeat(data["count"])], **model)
    weighted_fit = hz.fit(formula, data, weights="count", **model)
    assert (repeated_fit.status, repeated_fit.n) == (weighted_fit.status, weighted_fit.n)
    assert repeated_fit.log_likelihood == pytest.approx(weighted_fit.log_likelihood, abs=1e-5)


@pytest.mark.slow
def test_subsample_spline_that_is_non_monotone_on_full_data_still_beats_submodel():
    data, model, _ = CONVERGENCE_BENCHMARK["generate_case"](7, 116, 20_000)
    assert model == {"baseline": "spline:hazard:2", "structure": "go", "reference": "zero"}
    fit, submodel_fit = (
        hz.fit(CONVERGENCE_BENCHMARK["FORMULA"], data, **model | {"structure": name})
        for name in ("go", "ao")
    )
    assert fit.log_likelihood > submodel_fit.log_likelihood


def test_monotonicity_repair_of_subsample_spline_preserves_the_best_maximum():
    data, model, _ = CONVERGENCE_BENCHMARK["generate_case"](9, 66, 20_000)
    fit = hz.fit(CONVERGENCE_BENCHMARK["FORMULA"], data, **model)
    # From a search without subsampling. The next maximum is at -7085.23.
    assert fit.log_likelihood == pytest.approx(-7026.062, abs=0.01)


def test_discontinuity_with_large_initial_improvement_has_boundary_status():
    data, model, _ = CONVERGENCE_BENCHMARK["generate_case"](7, 7, 20_000)
    fit = hz.fit(CONVERGENCE_BENCHMARK["FORMULA"], data, **model)
    assert fit.status == "boundary"
    # From a search without subsampling.
    assert fit.log_likelihood == pytest.approx(-23593.372, abs=0.01)


@pytest.mark.slow
def test_slow_convergence_to_a_boundary_is_not_reported_as_unbounded():
    data, model, _ = CONVERGENCE_BENCHMARK["generate_case"](7, 8, 20_000)
    assert hz.fit(CONVERGENCE_BENCHMARK["FORMULA"], data, **model).status == "boundary"


@pytest.mark.slow
def test_maxima_unresolved_by_the_subsample_trigger_restarts():
    data, model, _ = CONVERGENCE_BENCHMARK["generate_case"](7, 65, 20_000)
    fit = hz.fit(CONVERGENCE_BENCHMARK["FORMULA"], data, **model)
    # From a search without subsampling. Starts at the subsample's maxima reach only -6686.19.
    assert fit.log_likelihood == pytest.approx(-6685.570, abs=0.01)


@pytest.mark.parametrize(
    ("row_count", "column_count", "secondary_log_likelihood"),
    [
        (30_001, 10, -56347.27),
        (60_000, 50, -106473.69),
        pytest.param(1_000_000, 50, -1780378.38, id="basin of attraction of one column"),
    ],
)
@pytest.mark.slow
def test_maxima_that_overfit_the_subsample_do_not_displace_other_candidates(
    row_count, column_count, secondary_log_likelihood
):
    case = load_benchmark("wide_calls")["Workload"](row_count, column_count)
    fit = case.fit_model(structure="amoud", reference="mean")
    assert fit.status == "converged"
    assert fit.log_likelihood > secondary_log_likelihood + 1


def test_compare_on_large_data_matches_single_fits():
    data, grid = simulate_trial(12_000, seed=2), {"baselines": ["loglogistic", "gll"]}
    table = hz.compare(FORMULA, data, structures=["ah", "aft", "ph", "gh"], **grid).table
    assert len(table) == 8
    for row in table.itertuples():
        single_fit = hz.fit(FORMULA, data, baseline=row.baseline, structure=row.structure)
        assert row.log_likelihood == pytest.approx(single_fit.log_likelihood, abs=1e-4)


def make_submodel_result(first_coordinate, value, free_count):
    """Return a search result with one optimum in ten coordinates, whose Hessian is -I."""
    x = np.eye(10)[0] * first_coordinate
    optimum = OptimizeResult(
        x, value, Iterate(x, value, 0 * x, -np.eye(10)), np.eye(10)[:, :free_count], True
    )
    submodel = Submodel(STRUCTURES["aft"], {}, True, 0 * x, optimum.basis)
    return SubmodelResult(submodel, [Candidate(optimum, submodel)])


@pytest.mark.parametrize(
    ("distance", "log_likelihood_gap", "free_count", "is_competitive"),
    [
        pytest.param(8, 32, 2, False, id="same basin of attraction"),
        pytest.param(30, 32, 2, True, id="different basin of attraction"),
        pytest.param(30, 32, 9, False, id="gap too large for one extra parameter"),
        pytest.param(30, -20, 2, False, id="degenerate submodel above the full model"),
    ],
)
def test_submodel_stays_competitive_when_its_gap_is_within_sampling_error(
    distance, log_likelihood_gap, free_count, is_competitive
):
    submodel = make_submodel_result(distance, -log_likelihood_gap, free_count)
    result = SampleResult(make_submodel_result(0, 0, 10), [submodel], None)
    assert len(select_competitive_submodels(result, DEFAULT_SEARCH_OPTIONS)) == is_competitive
