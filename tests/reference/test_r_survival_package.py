"""Kaplan-Meier, log-rank and Cox, compared with R's survival package."""

import numpy as np
import pytest
from peers import format_case_outcome, load_case_data, load_peer_cases
from support import get_coefficient_column

import hazardry as hz


def build_formula(case):
    return f"{format_case_outcome(case)} ~ {' + '.join(case['covariates']) or 1}"


def make_approx(values):
    return pytest.approx(np.array(values, dtype=float), rel=1e-6, abs=1e-10, nan_ok=True)


@pytest.mark.parametrize("case", load_peer_cases("km"))
@pytest.mark.parametrize("scale", ["log", "loglog", "plain"])
def test_kaplan_meier_matches_survfit(case, scale):
    curves = hz.kaplan_meier(build_formula(case), load_case_data(case), scale=scale)
    tables = curves.at(case["times"]), curves.medians, curves.rmst(case["times"][-1])
    for label, reference in zip(curves.medians.row, case["groups"].values(), strict=True):
        estimates, median, rmst = (table[table.row == label] for table in tables)
        limits = reference["limits_95"][scale]
        if "entry" in case:
            # Between exits, R gives the number at risk at the next one, late entrants included.
            entry, exit_time = (load_case_data(case)[case[key]] for key in ("entry", "time"))
            reference = reference | {
                "n_risk": [((entry < t) & (t <= exit_time)).sum() for t in case["times"]]
            }
        for column_name, key in (("n_risk",) * 2, ("survival",) * 2, ("std_error", "se_greenwood")):
            assert estimates[column_name].to_numpy() == make_approx(reference[key])
        assert estimates.cumulative_hazard.to_numpy() == make_approx(reference["nelson_aalen"])
        assert (
            make_approx([limits["lower"], limits["upper"]])
            == estimates[["lower", "upper"]].to_numpy().T
        )
        expected = [reference["median"], limits["median_lower"], limits["median_upper"]]
        assert median[["estimate", "lower", "upper"]].to_numpy()[0] == make_approx(expected)
        if area := reference["rmst_to_last_time"]:
            assert rmst[["estimate", "std_error"]].to_numpy()[0] == make_approx(list(area.values()))


@pytest.mark.parametrize("case", load_peer_cases("survdiff"))
def test_logrank_matches_survdiff(case):
    for reference in case["tests"]:
        test = hz.logrank(build_formula(case), load_case_data(case), rho=reference["rho"])
        assert (test.statistic, test.df) == (pytest.approx(reference["chisq"]), reference["df"])
        assert test.p_value == pytest.approx(reference["p"], rel=1e-6, abs=0)
        for name in ("observed", "expected"):
            assert test.table[name].to_numpy() == make_approx(reference[name])


@pytest.mark.parametrize("case", load_peer_cases("cox"))
def test_cox_matches_coxph(case):
    fit = hz.cox(build_formula(case), load_case_data(case), ties=case["ties"])
    assert (fit.n, fit.n_events, fit.status) == (case["n"], case["events"], "converged")
    assert fit.partial_log_likelihood == pytest.approx(case["partial_loglik"], abs=1e-7)
    assert fit.null_partial_log_likelihood == pytest.approx(case["partial_loglik_null"], abs=1e-7)
    assert get_coefficient_column(fit).to_numpy() == pytest.approx(
        list(case["coef"].values()), abs=1e-6
    )
    assert get_coefficient_column(fit, "std_error").to_numpy() == make_approx(
        list(case["se"].values())
    )
    assert fit.concordance == pytest.approx(case["concordance"])
    for transform, reference in case["cox_zph"].items():
        table = fit.schoenfeld_test(transform)
        assert table.statistic.to_numpy() == pytest.approx(
            list(reference["chisq"].values()), rel=1e-5
        )
    if "cluster" in case:
        robust_fit = hz.cox(
            build_formula(case), load_case_data(case), ties=case["ties"], cluster=case["cluster"]
        )
        expected_errors = list(case["se_cluster_robust"].values())
        assert get_coefficient_column(robust_fit, "std_error").to_numpy() == make_approx(
            expected_errors
        )


def test_cox_predictions_match_survfit():
    # survfit(coxph(Surv(time, status) ~ age + sex, lung), newdata, conf.type = "log-log")
    fit = hz.cox("Surv(time, status == 2) ~ age + sex", hz.datasets.lung())
    new_data = {"age": [50, 70, None], "sex": [2, 1, 1]}
    medians = fit.predict("median", new_data).iloc[:, 2:].to_numpy()
    assert medians == make_approx([[473, 353, 643], [246, 201, 303], [np.nan] * 3])
    survival = fit.predict("survival", new_data, times=365).iloc[:2, 2:].to_numpy()
    assert survival == make_approx(
        [[0.59307939, 0.46803684, 0.6980302], [0.29306897, 0.20781015, 0.38335713]]
    )
