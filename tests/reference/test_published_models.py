"""The models of the source papers, compared with an independent multistart search."""

import numpy as np
import pytest
from support import get_coefficient_column, load_dataset, load_shared_cases

import hazardry as hz

BLOCKS = {"b1": "time", "b2": "odds", "b3": "hazard"}


def fit_case(case):
    recipe = case["recipe"]
    raw_data = load_dataset(recipe["file"])
    data = {
        "t": raw_data[recipe["time"]] / recipe.get("time_divisor", 1),
        "d": raw_data[recipe["event"]],
    }
    for covariate in recipe["covariates"]:
        values = raw_data[covariate["column"]]
        values = values == covariate["equals"] if "equals" in covariate else values
        center, scale = covariate.get("centre", 0), covariate.get("scale", 1)
        data[covariate["column"]] = (values - center) / scale
    model = {"structure": {"AM": "amoud"}.get(case["structure"], case["structure"].lower())}
    model["baseline"] = case["baseline"] + ("_scaled" if "_scaled_" in case["id"] else "")
    if case["model"] != "fixed_effects" and case.get("law") != "none":
        model["frailty"] = case.get("law", "lognormal").removesuffix("_unit")
        if "cluster" in recipe:
            data["g"], model["group"] = raw_data[recipe["cluster"]], "g"
    if "MEGH" in case["id"]:
        model |= {"terms": {"time": "age"}, "frailty_on": "time" if case["load"][0] else "hazard"}
    return hz.fit("Surv(t, d) ~ .", data, reference="zero", **model)


def relabel_reference(values, fit, terms):
    """Return the reference `values`, keyed by hazardry's "block:term" labels."""
    labeled = {f"baseline:{name}": value for name, value in values["baseline"].items()}
    for block, coefficients in values["coef"].items():
        block = BLOCKS.get(block, fit.coefficients.query("block != 'frailty'").block.iloc[-1])
        labeled |= {
            f"{block}:{term}": coefficient
            for term, coefficient in zip(terms, coefficients, strict=True)
        }
    return labeled


@pytest.mark.parametrize(
    "case",
    load_shared_cases(
        "papers.json", lambda case: case["model"] == "fixed_effects" and case["loglik"]
    ),
)
def test_published_model_matches_reference(case):
    fit = fit_case(case)
    assert fit.log_likelihood >= case["loglik"] - 0.001
    assert fit.log_likelihood <= case["loglik"] + 0.001
    assert (fit.n_parameters, fit.n, fit.n_events) == (
        case["n_parameters"],
        case["n"],
        case["events"],
    )
    assert fit.status == ("boundary" if case["boundary"] else "converged")
    if case["boundary"]:
        return
    terms = [covariate["column"] for covariate in case["recipe"]["covariates"]]
    expected = relabel_reference(case["estimates"], fit, terms)
    estimates, standard_errors = (
        get_coefficient_column(fit),
        get_coefficient_column(fit, "std_error"),
    )
    if not case.get("identifiable", True):
        assert any("not identified" in note for note in fit.notes)
        assert all(expected.pop(f"time:{term}") == 0 for term in terms)
    for label, value in expected.items():
        assert estimates[label] == pytest.approx(value, abs=0.01 * standard_errors[label]), label
    if case["standard_errors"]:
        for label, value in relabel_reference(case["standard_errors"], fit, terms).items():
            assert standard_errors[label] == pytest.approx(value, rel=0.005), label


def convert_to_reference_parameters(case, fit):
    """Return the estimates and standard errors of the frailty `fit`, then those of the `case`."""
    reference_estimates, reference_errors = case["estimates"], case["standard_errors"]
    if case["model"] == "rate_mixture":
        table = fit.rate_mixture()[:-2]
        parameter_names = [name for name in ("shape", "theta") if name in set(table.term)]
        expected = (
            [*reference["beta"], *(reference[name] for name in parameter_names)]
            for reference in (reference_estimates, reference_errors)
        )
        return table.estimate, table.std_error, *expected
    terms = [covariate["column"] for covariate in case["recipe"]["covariates"]]
    estimates, standard_errors = (
        get_coefficient_column(fit),
        get_coefficient_column(fit, "std_error"),
    )
    # The reference reports sigma for a normal intercept, and 1 / variance for a gamma frailty.
    power = 0.5 if "sigma" in reference_estimates else -1 if case["law"] == "gamma" else 1
    standard_errors.iloc[-1] *= abs(power) * estimates.iloc[-1] ** (power - 1)
    estimates.iloc[-1] **= power
    labels = [label for label in estimates.index[:-1] if label != "baseline:eta"]
    expected = (
        [
            *map(relabel_reference(reference, fit, terms).get, labels),
            reference.get("sigma", reference.get("theta")),
        ]
        for reference in (reference_estimates, reference_errors)
    )
    return (
        estimates[[*labels, estimates.index[-1]]],
        standard_errors[[*labels, estimates.index[-1]]],
        *expected,
    )


@pytest.mark.parametrize(
    "case", load_shared_cases("papers.json", lambda case: case["model"] != "fixed_effects")
)
@pytest.mark.slow_cases(r"leuksurv|RME")
def test_published_frailty_model_matches_reference(case):
    fit = fit_case(case)
    assert fit.log_likelihood == pytest.approx(case["loglik"], abs=0.001)
    assert fit.n_parameters == case["n_parameters"]
    assert fit.status == ("boundary" if case["boundary"] else "converged")
    if fit.frailty and not case["boundary"]:
        estimates, standard_errors, expected, expected_errors = map(
            np.array, convert_to_reference_parameters(case, fit)
        )
        assert (estimates - expected) / standard_errors == pytest.approx(0, abs=0.01)
        assert standard_errors == pytest.approx(expected_errors, rel=0.005)


def test_leukemia_district_frailty_matches_reference():
    formula = "Surv(time / 365.24, cens) ~ sex + age + wbc + tpi"
    fit = hz.fit(
        formula, load_dataset("leuksurv"), baseline="gll", frailty="lognormal", group="district"
    )
    assert fit.aic == pytest.approx(1570.48, abs=0.005)
    assert fit.test("frailty").statistic[0] == pytest.approx(8.448, abs=0.001)


def test_colon_aics_and_general_hazard_eta_match_reference():
    formula = "Surv(time, status) ~ scale(age) + surg + etype"
    fits = {
        structure: hz.fit(
            formula, hz.datasets.colon(), baseline="gll", structure=structure, reference="zero"
        )
        for structure in ("gh", "ph", "ah", "aft")
    }
    aics = [fit.aic for fit in fits.values()]
    assert aics == pytest.approx([16262.32, 16358.45, 16340.80, 16288.49], abs=0.005)
    assert get_coefficient_column(fits["gh"])["baseline:eta"] == pytest.approx(
        0.022947317, rel=1e-5
    )


def test_diverging_coefficients_give_convergent_survival_curves():
    # In the limit the control arm is Weibull and the treated arm is GLL, with a common alpha.
    fit = hz.fit("Surv(time, status) ~ arm", load_dataset("ipass"), baseline="gll", structure="gh")
    times = np.array([2.0, 6.0, 12.0])
    control = np.exp(-((0.1441 * times) ** 1.7293))
    treated = (1 + 1.7173 * (0.2307 * times) ** 1.7293) ** (-1 / 1.7173)
    curves = fit.predict("survival", {"arm": [0, 1]}, times=times)
    assert curves.estimate.to_numpy() == pytest.approx([*control, *treated], abs=3e-4)
    assert ((curves.upper - curves.lower).between(0.01, 0.1)).all()
    assert (
        get_coefficient_column(fit, "std_error")[["time:arm", "hazard:arm", "baseline:rho"]]
        .isna()
        .all()
    )
    assert get_coefficient_column(fit, "std_error")["baseline:alpha"] > 0


@pytest.mark.parametrize(("structure", "expected"), [("amoud", -2784.2371), ("go", -2784.8770)])
def test_changing_the_reference_arm_changes_the_model(structure, expected):
    fit = hz.fit(
        "Surv(time, status) ~ arm",
        load_dataset("ipass"),
        baseline="gll",
        structure=structure,
        reference={"arm": 1},
    )
    assert fit.log_likelihood == pytest.approx(expected, abs=1e-3)
    assert any("arm = 1" in note for note in fit.notes)
