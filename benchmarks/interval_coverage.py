"""Estimate the coverage of 95% intervals in seeded trials of 500 rows.

python benchmarks/interval_coverage.py --replicates 2000
"""

import argparse
import collections

import numpy as np
import pandas as pd
from scipy.integrate import quad_vec

import hazardry as hz

FORMULA = "Surv(time, status) ~ arm + age"
TIMES = np.array([0.5, 1.5, 3.0])
PATIENT = {"arm": 1, "age": 0.5}
# (baseline, structure): the baseline's (kappa, alpha, rho), and the effects of arm and age on the
# linear predictors u1, u2 and u3.
TRUE_PARAMETERS = {
    ("gll", "gh"): ((0.8, 1.4, 1.76), [[0.35, 0.25], [0.35, 0.25], [0.65, 0.55]]),
    ("weibull", "amoud"): ((0.5, 1.5, 0), [[0.3, 0.2], [1.5, -0.5], [-0.5, 0.4]]),
}


def compute_curves(parameters, covariates, times):
    """Return survival and hazard from the definition of the Amoud class, without hazardry."""
    (kappa, alpha, rho), effects = parameters
    u1, u2, u3 = np.array(effects) @ covariates
    scaled_times = times * np.exp(u1)
    power = (kappa * scaled_times) ** alpha
    baseline_survival = (1 + rho * power) ** (-1 / rho) if rho else np.exp(-power)
    baseline_hazard = alpha * power / scaled_times / (1 + rho * power)
    survival = (1 + np.exp(u2 - u1) * (1 / baseline_survival - 1)) ** -np.exp(u3 - u1)
    denominator = 1 - baseline_survival + np.exp(u1 - u2) * baseline_survival
    return survival, np.exp(u3) * baseline_hazard / denominator


def simulate_trial(parameters, rng, row_count=500):
    """Return a two-arm trial with uniform censoring, by inverting the survival function."""
    (kappa, alpha, rho), effects = parameters
    covariates = np.array([rng.integers(0, 2, row_count), rng.normal(size=row_count)])
    u1, u2, u3 = np.array(effects) @ covariates
    odds = np.expm1(rng.exponential(size=row_count) * np.exp(u1 - u3))
    cumulative_hazard = np.log1p(np.exp(u1 - u2) * odds)
    power = np.expm1(rho * cumulative_hazard) / rho if rho else cumulative_hazard
    failure = power ** (1 / alpha) / kappa * np.exp(-u1)
    censoring = rng.uniform(1, 6, row_count)
    outcome = {"time": np.minimum(failure, censoring), "status": failure <= censoring}
    return pd.DataFrame(outcome | {"arm": covariates[0], "age": covariates[1]})


def compute_true_values(parameters, data):
    """Return each quantity at `TIMES`. Contrasts are standardized over the ages in `data`."""

    def standardize_curves(arm, times):
        covariates = np.array([np.full(len(data), arm), data.age])
        survival, hazard = compute_curves(parameters, covariates, times[:, None])
        return survival.mean(axis=1), (survival * hazard).sum(axis=1) / survival.sum(axis=1)

    def compute_rmst_integrand(fraction):
        times = fraction * TIMES
        return TIMES * (standardize_curves(1, times)[0] - standardize_curves(0, times)[0])

    return {
        "survival": compute_curves(parameters, list(PATIENT.values()), TIMES)[0],
        "hazard ratio": standardize_curves(1, TIMES)[1] / standardize_curves(0, TIMES)[1],
        "RMST difference": quad_vec(compute_rmst_integrand, 0, 1, epsabs=1e-5)[0],
    }


def estimate_coverage(model, replicate_count, seed):
    """Return the coverage by time and quantity, and the number of fits with each status."""
    baseline, structure = model
    is_covered = collections.defaultdict(list)
    status_counts = collections.Counter()
    contrast_options = {"between": {"arm": [0, 1]}, "times": TIMES}
    for replicate in range(replicate_count):
        data = simulate_trial(TRUE_PARAMETERS[model], np.random.default_rng([seed, replicate]))
        fit = hz.fit(FORMULA, data, baseline=baseline, structure=structure, reference="zero")
        status_counts[fit.status] += 1
        intervals = {
            "survival": fit.predict("survival", PATIENT, times=TIMES),
            "hazard ratio": fit.contrast("hazard", scale="ratio", **contrast_options),
            "RMST difference": fit.contrast("rmst", **contrast_options),
        }
        for name, expected in compute_true_values(TRUE_PARAMETERS[model], data).items():
            interval = intervals[name]
            is_covered[name].append((interval.lower <= expected) & (expected <= interval.upper))
    coverage = {name: np.mean(masks, axis=0) for name, masks in is_covered.items()}
    return pd.DataFrame(coverage, TIMES), dict(status_counts)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--replicates", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--baseline", choices=[baseline for baseline, _ in TRUE_PARAMETERS])
    arguments = parser.parse_args()
    for model in TRUE_PARAMETERS:
        if arguments.baseline in (None, model[0]):
            coverage, status_counts = estimate_coverage(model, arguments.replicates, arguments.seed)
            print(*model, status_counts, f"\n{(100 * coverage).round(1)}", flush=True)


if __name__ == "__main__":
    main()
