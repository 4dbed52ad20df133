"""Simulation-based calibration of the sampler (Talts et al., 2018).

A parameter drawn from the prior has a uniform rank among the posterior draws given data simulated
from it. Each `simulate_*` function returns the event times and the parameters that it drew.
"""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import hazardry as hz

REPLICATE_COUNT, ROW_COUNT, BIN_COUNT = 300, 80, 10
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::hazardry.SamplingWarning")]


def simulate_general_hazard(rng, x, unit_exponentials):
    kappa, alpha, eta = rng.gamma(10, 0.1, 3)
    time_effect, hazard_effect = rng.normal(0, 0.5, 2)
    rho = (eta / kappa) ** alpha
    time = (
        np.expm1(rho * unit_exponentials * np.exp((time_effect - hazard_effect) * x)) / rho
    ) ** (1 / alpha) / kappa
    return time * np.exp(-time_effect * x), [kappa, alpha, rho, eta, time_effect, hazard_effect]


def simulate_hypertabastic(rng, x, unit_exponentials):
    alpha, beta, effect = *rng.gamma(10, 0.1, 2), rng.normal(0, 0.5)
    targets = beta / alpha * np.arccosh(np.exp(unit_exponentials))
    y = [
        optimize.brentq(lambda y, target=target: y / np.tanh(y) - 1 - target, 1e-8, target + 2)
        for target in targets
    ]
    return np.power(y, 1 / beta) * np.exp(-effect * x), [alpha, beta, effect]


def simulate_shared_frailty(rng, x, unit_exponentials):
    kappa, alpha, effect = *rng.gamma(10, 0.1, 2), rng.normal(0, 0.5)
    sigma = abs(rng.normal(0, 0.7))
    group_effects = rng.normal(0, sigma, 10)[np.arange(ROW_COUNT) % 10]
    return (unit_exponentials * np.exp(-effect * x - group_effects)) ** (1 / alpha) / kappa, [
        kappa,
        alpha,
        effect,
        sigma**2,
    ]


@pytest.mark.parametrize(
    ("simulate", "options", "priors"),
    [
        (simulate_general_hazard, {"baseline": "gll", "structure": "gh", "reference": "zero"}, {}),
        (
            simulate_hypertabastic,
            {"baseline": "hypertabastic", "structure": "aft", "reference": "zero"},
            {},
        ),
        (
            simulate_shared_frailty,
            {"frailty": "lognormal", "group": "site"},
            {"sigma": "half_normal(0.7)"},
        ),
    ],
    ids=["gll-gh", "hypertabastic-aft", "frailty"],
)
def test_posterior_ranks_of_prior_draws_are_uniform(simulate, options, priors):
    ranks, priors = [], ["muse", {"effects": "normal(0, 0.5)", **priors}]
    for seed in range(REPLICATE_COUNT):
        rng = np.random.default_rng(seed)
        x = rng.normal(0.5, 1, ROW_COUNT)
        with np.errstate(over="ignore"):
            time, true_values = simulate(rng, x, rng.exponential(size=ROW_COUNT))
        data = pd.DataFrame({"time": time.clip(max=4), "status": time < 4, "x": x})
        data["site"] = data.index % 10
        posterior = hz.sample("Surv(time, status) ~ x", data, priors=priors, seed=seed, **options)
        blocks = posterior.draws.posterior.to_dataset().drop_vars("group_effects", errors="ignore")
        draws = np.concatenate([block.to_numpy() for block in blocks.values()], axis=2)
        ranks.append((draws < true_values).mean(axis=(0, 1)))
    bin_counts = [
        np.histogram(parameter_ranks, BIN_COUNT, (0, 1))[0]
        for parameter_ranks in np.transpose(ranks)
    ]
    p_values = stats.chisquare(bin_counts, axis=1).pvalue
    print(f"{simulate.__name__}: p-values {p_values.round(3)}")
    assert p_values.min() > 0.01 / len(p_values)
