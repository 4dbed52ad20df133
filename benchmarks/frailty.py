"""The data of the frailty benchmarks."""

import numpy as np
import pandas as pd

COVARIATES = ["x1", "x2", "x3", "x4"]
FORMULA = f"Surv(time, status) ~ {' + '.join(COVARIATES)}"


def simulate_data(row_count, group_count, seed, is_unbalanced=False):
    """Return Weibull data with a normal group effect on the log hazard.

    If `is_unbalanced`, the group sizes follow Zipf's law.
    """
    rng = np.random.default_rng(seed)
    weights = 1 / np.arange(1, group_count + 1) ** (1.2 * is_unbalanced)
    group = rng.choice(group_count, row_count, p=weights / weights.sum())
    covariates = rng.normal(size=(row_count, 4))
    group_effects = 0.5 * rng.normal(size=group_count)
    hazard_ratio = np.exp(covariates @ [0.5, -0.3, 0.2, 0] + group_effects[group])
    failure = (rng.exponential(size=row_count) / hazard_ratio) ** (1 / 1.4)
    censoring = rng.exponential(3, row_count)
    outcome = {"time": np.minimum(failure, censoring), "status": 1 * (failure <= censoring)}
    return pd.DataFrame(covariates, columns=COVARIATES).assign(**outcome, group=group)
