"""Predictions and intervals from mixture and non-mixture cure models."""

import numpy as np
import pytest
from registry import simulate_patients
from scipy.special import expit
from support import get_coefficient_column

import hazardry as hz

FORMULA = "Surv(time, status) ~ x"
TIMES = np.array([0.5, 2, 6])
PARAMETERS = {"kappa": 0.5, "alpha": 1.3, "hazard:x": 0.4}
CURE_PARAMETERS = PARAMETERS | {"cure:intercept": -0.5, "cure:arm": 0.8}


def predict_estimates(model, quantity, data=None, **options):
    return model.predict(quantity, data, **options).estimate.to_numpy()


@pytest.mark.parametrize("cure_model", ["mixture", "nonmixture"])
def test_cure_model_predictions_match_closed_forms(cure_model):
    model, patient = (
        hz.Model("x", CURE_PARAMETERS, cure="arm", cure_model=cure_model),
        {"x": 1, "arm": 1},
    )
    latent_survival = np.exp(-np.exp(0.4) * (0.5 * TIMES) ** 1.3)
    cure_fraction = expit(0.3) if cure_model == "mixture" else np.exp(-np.exp(0.3))
    survival = (
        cure_fraction + (1 - cure_fraction) * latent_survival
        if cure_model == "mixture"
        else cure_fraction ** (1 - latent_survival)
    )
    assert predict_estimates(model, "cure_fraction", patient) == pytest.approx(cure_fraction)
    assert predict_estimates(model, "survival", patient, times=TIMES) == pytest.approx(survival)
    assert predict_estimates(model, "cure_probability", patient, times=TIMES) == pytest.approx(
        cure_fraction / survival
    )
    assert predict_estimates(model, "cure_fraction", patient, given=2) == pytest.approx(
        cure_fraction / survival[1]
    )
    uncured_survival = predict_estimates(model, "survival", patient, times=TIMES, uncured=True)
    assert uncured_survival == pytest.approx((survival - cure_fraction) / (1 - cure_fraction))
    assert (
        predict_estimates(model, "mean", patient)
        == predict_estimates(model, "quantile", patient, p=0.99)
        == np.inf
    )
    median = predict_estimates(model, "median", patient, uncured=True)
    assert predict_estimates(model, "cdf", patient, times=median) == pytest.approx(
        (1 - cure_fraction) / 2
    )
    simulated_data = model.simulate(20_000, patient, end=50)
    assert 1 - simulated_data.status.mean() == pytest.approx(cure_fraction, abs=0.012)


def test_cure_fraction_interval_transforms_intercept_interval():
    data = hz.Model("x", CURE_PARAMETERS, simulate_patients(500), cure="arm").simulate(end=15)
    fit = hz.fit("Surv(time, status) ~ 1", data, cure="1", cure_model="nonmixture")
    intercept_values = [
        get_coefficient_column(fit, name)["cure:intercept"]
        for name in ("estimate", "upper", "lower")
    ]
    actual = fit.predict("cure_fraction", average=True)[["estimate", "lower", "upper"]]
    assert fit.status == "converged"
    assert actual.to_numpy()[0] == pytest.approx(np.exp(-np.exp(intercept_values)))


@pytest.mark.parametrize("cure_model", ["mixture", "nonmixture"])
@pytest.mark.parametrize("seed", range(3))
def test_cure_fraction_is_unidentified_with_short_follow_up(cure_model, seed):
    data = hz.Model("x", CURE_PARAMETERS, simulate_patients(400), cure="arm").simulate(
        end=1, seed=seed
    )
    fit = hz.fit(FORMULA, data, cure="1", cure_model=cure_model)
    assert fit.status == "boundary"
    assert any("no plateau" in note for note in fit.notes)
    cure_fraction, cdf = (
        fit.predict("cure_fraction", {"x": 0}),
        fit.predict("cdf", {"x": 0}, times=1),
    )
    # The likelihood is flat in the cure fraction from 0 to about the survival at the last time.
    assert cure_fraction.lower[0] < 1e-6
    assert 0.3 < cure_fraction.upper[0] < 1 - cdf.lower[0]
    assert 0 < cdf.upper[0] - cdf.lower[0] < 0.15
