"""Fits and predictions compared with survreg, flexsurv, rstpm2, parfm, HazReg, MEGH, lifelines."""

import numpy as np
import pytest
from peers import format_case_outcome, load_case_data, load_peer_cases
from support import get_coefficient_column, load_shared_cases, mark_slow_cases

import hazardry as hz

PEER_TO_HAZARDRY_NAMES = {
    "weibullPH": "weibull",
    "llogis": "loglogistic",
    "lnorm": "lognormal",
    "exp": "exponential",
    "inverse-gaussian": "invgauss",
    "positive-stable": "stable",
    "power-generalised-weibull": "pgw",
    "exponentiated-weibull": "expweibull",
    "gengamma-stacy": "gengamma",
}
ANCILLARY = {"shape": "alpha"}


def fit_case(case, **options):
    baseline = PEER_TO_HAZARDRY_NAMES.get(case["baseline"], case["baseline"])
    if "internal_knots" in case:
        baseline = hz.Spline(knots=case["internal_knots"], scale=baseline.split("-")[-1])
    terms = {
        ANCILLARY.get(parameter, parameter): " + ".join(covariates)
        for parameter, covariates in case.get("ancillary", {}).items()
    }
    if "time_covariates" in case:
        terms["time"] = " + ".join(case["time_covariates"])
    structure = case["structure"].split()[0].lower()
    if "frailty" in case or structure.startswith("megh"):
        distribution = case.get("frailty", "lognormal")
        options |= {
            "frailty": PEER_TO_HAZARDRY_NAMES.get(distribution, distribution),
            "group": case["cluster"],
        }
    if structure.startswith("megh"):
        structure, options["frailty_on"] = "gh", "time" if structure == "megh-ii" else "hazard"
    right_hand_side = " + ".join(case["covariates"])
    if case["id"].startswith("cure"):
        options |= {"cure": right_hand_side, "cure_model": structure.replace("-", "")}
        right_hand_side, structure = (
            terms.pop("scale", "1"),
            "ph" if "PH" in case["baseline"] else "aft",
        )
    return hz.fit(
        f"{format_case_outcome(case)} ~ {right_hand_side}",
        load_case_data(case),
        baseline=baseline,
        structure=None if structure == "probit" else structure,
        terms=terms,
        reference="zero",
        weights=case.get("weights"),
        background=case.get("background_rate"),
        **options,
    )


def compute_peer_coefficient(case, estimates, name):
    """Return the peer's coefficient `name`, computed from hazardry's `estimates`."""
    baseline = {
        label.removeprefix("baseline:"): value
        for label, value in estimates.items()
        if label.startswith("baseline:")
    }
    peer, family = case["id"].split("-")[0], case["baseline"]
    if name in case["covariates"]:
        block = next(
            candidate
            for candidate in ("cure", "time", "hazard", "odds", "probit")
            if f"{candidate}:{name}" in estimates
        )
        has_opposite_sign = block == "time" and family != "gamma"
        return -estimates[f"{block}:{name}"] if has_opposite_sign else estimates[f"{block}:{name}"]
    if peer == "cure" and name in ("logit_theta", "loglog_theta", "scale(TRT)"):
        return estimates["hazard:TRT" if "TRT" in name else "cure:intercept"]
    if ":" in name:
        return estimates[name.replace("both:", "time:")]
    if name.endswith(")") and name != "(Intercept)":
        parameter, term = name[:-1].split("(")
        return estimates[f"{ANCILLARY.get(parameter, parameter)}:{term}"]
    if peer in ("rstpm2", "parfm", "megh"):
        alpha, frailty = baseline.get("alpha", 1), list(estimates.values())[-1]
        log_rate = alpha * np.log(baseline.get("kappa", 1))
        coefficients = dict.fromkeys(("(Intercept)", "log_lambda", "alpha"), log_rate)
        coefficients |= dict.fromkeys(("log_rho", "log_kappa"), np.log(alpha)) | {"shape": alpha}
        if name == "loglog_nu":
            return np.log(-np.log(1 - frailty))
        if name in ("logtheta", "log_theta", "log_sd_u"):
            return np.log(frailty) / (2 if name == "log_sd_u" else 1)
        if name in coefficients:
            return coefficients[name]
    if name in baseline:
        return baseline[name]
    location = baseline["mu"] if "mu" in baseline else -np.log(baseline["kappa"])
    log_scale = (
        np.log(baseline["sigma"]) if "sigma" in baseline else -np.log(baseline.get("alpha", 1))
    )
    if name == "log_scale" and peer != "survreg":
        return -location * baseline["alpha"] if family == "weibullPH" else location
    if name == "log_sigma" and "gamma" in baseline:
        return location
    if name in ("log_gamma", "log_P"):
        return np.log(baseline[name.removeprefix("log_")])
    return {
        **dict.fromkeys(("(Intercept)", "meanlog", "mu"), location),
        **dict.fromkeys(("log_scale", "log_sigma", "log_sdlog"), log_scale),
        **dict.fromkeys(("log_shape", "log_nu"), -log_scale),
        "log_rate": -location,
        "shape": baseline.get("a"),
    }[name]


def convert_to_peer_parameters(case, fit):
    """Return the estimates and delta-method standard errors of `fit` in the peer's parameters."""
    covariance = fit.covariance
    estimates = get_coefficient_column(fit)[covariance.index]

    def convert_values(values):
        values_by_label = dict(zip(estimates.index, values, strict=True))
        return np.array(
            [compute_peer_coefficient(case, values_by_label, name) for name in case["coef"]]
        )

    jacobian = np.array(
        [
            convert_values(estimates + 1e-30j * direction).imag / 1e-30
            for direction in np.eye(len(estimates))
        ]
    ).T
    return convert_values(estimates), np.sqrt(
        np.diag(jacobian @ covariance.to_numpy() @ jacobian.T)
    )


def assert_parameters_as_matches_peer(case, fit):
    peer = case["id"].split("-")[0].replace("spline", "flexsurv")
    if peer not in ("survreg", "flexsurv") or "ancillary" in case:
        return
    table = fit.parameters_as(peer)
    table = table.set_index(table.term.str.replace(r"\[T.True]", "", regex=True))
    for name, value in case["coef"].items():
        is_log_scale = name.startswith("log_") and peer == "flexsurv"
        row = table.loc[name[4:] if is_log_scale else name.replace("log_scale", "Log(scale)")]
        standard_error = row.std_error / row.estimate if is_log_scale else row.std_error
        assert standard_error == pytest.approx(case["se"][name], rel=0.005)
        actual = np.log(row.estimate) if is_log_scale else row.estimate
        assert actual == pytest.approx(value, abs=0.01 * standard_error)


# Estimates and standard errors from lifelines 0.30. For the generalized gamma, only estimates.
LIFELINES = {
    "weibull": {
        "lambda_:Intercept": (1.4655, 0.0633),
        "lambda_:age": (-0.1361, 0.07),
        "rho_:Intercept": (0.2761, 0.0624),
    },
    "lognormal": {
        "mu_:Intercept": (1.1257, 0.0804),
        "mu_:age": (-0.2666, 0.0849),
        "sigma_:Intercept": (0.0716, 0.0562),
    },
    "loglogistic": {
        "alpha_:Intercept": (1.1432, 0.0717),
        "alpha_:age": (-0.1628, 0.0785),
        "beta_:Intercept": (0.5474, 0.0655),
    },
    "gengamma": {
        "mu_:Intercept": (1.4921,),
        "mu_:age": (-0.1314,),
        "sigma_:Intercept": (-0.3049,),
        "lambda_:Intercept": (1.0839,),
    },
}


@pytest.mark.parametrize("baseline", mark_slow_cases(LIFELINES, "gengamma"))
def test_parameters_as_lifelines_matches_lifelines(baseline):
    formula = "Surv(time / 100, status == 2) ~ age"
    data = hz.datasets.lung().assign(age=lambda rows: (rows.age - 60) / 10)
    table = hz.fit(formula, data, baseline=baseline).parameters_as("lifelines").set_index("term")
    for term, expected in LIFELINES[baseline].items():
        assert table.loc[term].to_numpy()[: len(expected)] == pytest.approx(expected, abs=5e-4)
    with pytest.raises(hz.DataError, match="usual structures"):
        hz.fit(formula, data, baseline=baseline, structure="yp").parameters_as("lifelines")


CASES = load_peer_cases(
    "survreg", "flexsurv", "spline", "hazreg", "rstpm2", "parfm", "megh", "cure"
)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow_cases(r"(bcdeter|colon)-gamma|^cure.*l(norm|logis)|^megh|^hazreg|odds|normal")
def test_fit_matches_peer(case):
    fit = fit_case(case)
    assert fit.n_parameters == case["n_params"]
    assert fit.log_likelihood >= case["loglik"] - 1e-5
    if case["compare"] == "loglik_at_least":
        return
    assert fit.status == "converged"
    assert fit.log_likelihood == pytest.approx(case["loglik"], abs=1e-5)
    estimates, standard_errors = convert_to_peer_parameters(case, fit)
    expected_errors = np.array([case["se"][name] for name in case["coef"]])
    assert (estimates - list(case["coef"].values())) / expected_errors == pytest.approx(0, abs=0.01)
    assert standard_errors == pytest.approx(expected_errors, rel=0.005)
    assert_parameters_as_matches_peer(case, fit)
    if "knots_log_time" in case:
        assert np.log(fit.knots) == pytest.approx(case["knots_log_time"], abs=1e-9)
    if "se_cluster_robust" in case:
        _, robust_errors = convert_to_peer_parameters(case, fit_case(case, cluster=case["cluster"]))
        assert robust_errors == pytest.approx(list(case["se_cluster_robust"].values()), rel=0.005)


# The link functions on whose scale hazardry's intervals are symmetric.
LINKS = {
    "survival": lambda x, _: np.log(-np.log(x)),
    "rmst": lambda x, t: np.log(x / (t - x)),
    "survival_difference": lambda x, _: np.arctanh(x),
    "rmst_difference": lambda x, t: np.arctanh(x / t),
    **dict.fromkeys(("hazard", "median", "hazard_ratio"), lambda x, _: np.log(x)),
}


def assert_prediction_matches(actual, link, expected_estimates, expected_errors):
    times = actual.get("time")
    assert ((actual.estimate - expected_estimates) / expected_errors).to_numpy() == pytest.approx(
        0, abs=0.01
    )
    derivative = np.imag(link(actual.estimate + 1e-30j, times)) / 1e-30
    width = link(actual.upper, times) - link(actual.lower, times)
    assert (width / derivative / 2 / 1.959964).to_numpy() == pytest.approx(
        expected_errors, rel=0.005
    )


@pytest.mark.parametrize(
    "case", load_shared_cases("peers.json", lambda case: "predictions" in case)
)
def test_predictions_match_flexsurv(case):
    fit = fit_case(case)
    for expected in case["predictions"]:
        for quantity in ("survival", "hazard", "rmst", "median"):
            times = None if quantity == "median" else expected["times"]
            reference = expected[quantity]
            actual = fit.predict(quantity, expected["at"], times=times)
            assert_prediction_matches(
                actual, LINKS[quantity], reference["est"], reference["se_delta"]
            )
            # Both sets of limits carry Monte Carlo error: 0.06 standard errors from 2,000 draws.
            simulated = fit.predict(
                quantity, expected["at"], times=times, interval="normal", draws=10**4
            )
            for limit in ("lower", "upper"):
                gap = np.abs(simulated[limit] - reference[f"sim_{limit}"])
                assert (gap < 0.15 * np.abs(actual.estimate - reference[f"sim_{limit}"])).all()


@pytest.mark.parametrize("case", load_peer_cases("standsurv"))
def test_standardized_contrasts_match_standsurv(case):
    fit = fit_case(case | {"structure": "ph" if "PH" in case["baseline"] else "aft"})
    first_profile, second_profile = case["at"]
    between = {name: [first_profile[name], second_profile[name]] for name in first_profile}
    for key in ("survival_difference", "rmst_difference", "hazard_ratio"):
        (quantity, scale), reference = key.split("_"), case[key]
        for label, profile in (("at1", first_profile), ("at2", second_profile)):
            actual = fit.predict(quantity, times=case["times"], at=profile, average=True)
            assert_prediction_matches(
                actual, LINKS[quantity], reference[label], reference[f"{label}_se"]
            )
        actual = fit.contrast(quantity, between=between, scale=scale, times=case["times"])
        assert_prediction_matches(
            actual, LINKS[key], reference["contrast2_1"], reference["contrast2_1_se"]
        )
