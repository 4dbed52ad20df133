"""Estimate how often `goodness_of_fit` rejects a true model at the 5% level.

python benchmarks/goodness_of_fit.py --replicates 1000 --seed 1
"""

import argparse
import math
import warnings

import numpy as np

import hazardry as hz

WEIBULL = {"kappa": 0.3, "alpha": 1.4, "hazard:arm": -0.4, "hazard:x": 0.5}
GENERAL_HAZARD = WEIBULL | {"alpha": 2.5, "time:arm": 0.6, "time:x": 0.3}
LIFE_TABLE = hz.LifeTable({"age": range(110), "rate": np.exp(0.09 * np.arange(110) - 9.5)})
RIGHT_CENSORED = "Surv(time, status) ~ arm + x"
# Name: the arguments of `compute_rejection_rate` that differ from its defaults.
CASES = {
    "Weibull PH, 100 rows": {"row_count": 100},
    "Weibull PH, 500 rows": {},
    "Weibull PH, 3,000 rows": {"row_count": 3000},
    "no factor": {"formula": "Surv(time, status) ~ x", "values": WEIBULL | {"hazard:arm": 0}},
    "spline with a baseline for each arm": {
        "fit_keywords": {"baseline": "spline:hazard:2", "strata": "arm"}
    },
    "log-logistic general hazard": {
        "values": GENERAL_HAZARD,
        "keywords": {"baseline": "loglogistic", "structure": "gh", "reference": "zero"},
    },
    "cure": {"values": WEIBULL | {"cure:intercept": -1, "kappa": 0.7}, "keywords": {"cure": "1"}},
    "delayed entry": {
        "formula": "Surv(entry, time, status) ~ arm + x",
        "follow_up": {"entry": "uniform(0, 2)"},
    },
    "interval censoring": {
        "formula": "Interval(lower, upper) ~ arm + x",
        "follow_up": {"visits": 0.5},
    },
    "life table": {"keywords": {"background": LIFE_TABLE, "time_unit": "years"}},
    "sampling weights": {"fit_keywords": {"sampling_weights": "weight"}},
    "shared frailty": {
        "values": WEIBULL | {"variance": 0.5},
        "keywords": {"frailty": "gamma", "group": "site"},
    },
}


def compute_rejection_rate(
    replicate_count,
    seed,
    *,
    row_count=500,
    formula=RIGHT_CENSORED,
    values=WEIBULL,
    keywords=frozendict(),
    fit_keywords=frozendict(),
    follow_up=frozendict(),
):
    """Simulate from the model with `values` and `keywords`, and test its fit to each data set."""
    rng = np.random.default_rng(seed)
    rejection_count = 0
    covariates = {
        "arm": np.arange(row_count) % 2,
        "x": rng.normal(size=row_count),
        "age": rng.uniform(50, 85, row_count),
        "site": np.arange(row_count) // 10,
    }
    true_model = hz.Model("arm + x", values, covariates, **keywords)
    for _ in range(replicate_count):
        data = true_model.simulate(seed=int(rng.integers(1 << 62)), end=6, dropout=0.1, **follow_up)
        data["weight"] = rng.uniform(0.5, 2, row_count)
        fit = hz.fit(formula, data, **keywords, **fit_keywords)
        rejection_count += fit.goodness_of_fit().p_value < 0.05
    return rejection_count / replicate_count


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--replicates", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", hz.DataWarning)
    print(f"Monte Carlo error: {math.sqrt(0.05 * 0.95 / arguments.replicates):.1%}")
    for index, (name, case) in enumerate(CASES.items()):
        rate = compute_rejection_rate(arguments.replicates, [arguments.seed, index], **case)
        print(f"{name}: {rate:.1%}", flush=True)


if __name__ == "__main__":
    main()
