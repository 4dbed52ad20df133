"""The benchmark cases of peer_fits.py, and the simulated data that every package reads."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

COVARIATES = [f"x{j}" for j in range(1, 11)]
FORMULA = f"Surv(time, status) ~ {' + '.join(COVARIATES)}"
COLON_FORMULA = "Surv(time, status) ~ scale(age) + surg + etype"
COLON_ROW_COUNT = 1858


@dataclass(frozen=True)
class FitCase:
    """A model that hazardry and each package in `peers` fit to the same data."""

    title: str
    # None selects the bundled colon data.
    row_count: int | None
    baseline: str
    structure: str
    peers: tuple[str, ...]
    target_speedup: float
    # The peers to which `target_speedup` applies. Empty means all of `peers`.
    target_peers: tuple[str, ...] = ()

    @property
    def formula(self):
        return FORMULA if self.row_count else COLON_FORMULA


FIT_CASES = {
    "weibull-1e6": FitCase("Weibull AFT", 10**6, "weibull", "aft", ("survreg", "lifelines"), 10),
    "weibull-1e5": FitCase("Weibull AFT", 10**5, "weibull", "aft", ("survreg", "lifelines"), 6),
    "weibull-1e3": FitCase(
        "Weibull AFT", 1000, "weibull", "aft", ("survreg", "flexsurv"), 2, ("flexsurv",)
    ),
    "gengamma": FitCase("Generalised gamma AFT", 10**5, "gengamma", "aft", ("flexsurv",), 150),
    "spline": FitCase("Spline, 3 knots, PH", 10**5, "spline:hazard:3", "ph", ("flexsurv",), 50),
    "colon": FitCase("Colon GLL-GH", None, "gll", "gh", ("flexsurv",), 5),
}

# Name: (title, target speedup over flexsurv).
POST_FIT_CASES = {
    "survival": ("Generalised gamma survival at 20 times, with intervals", 100),
    "rmst": ("Standardised RMST difference, with interval", 25),
    "rank": ("Seven standard distributions ranked", 3),
}


def simulate_data(row_count, seed):
    """Return Weibull AFT data with five normal and five binary covariates, about 30% censored."""
    rng = np.random.default_rng(seed)
    covariates = np.hstack([rng.normal(size=(row_count, 5)), rng.integers(0, 2, (row_count, 5))])
    failure = 5 * rng.weibull(1.4, row_count) * np.exp(covariates @ np.linspace(-0.3, 0.3, 10))
    censoring = rng.exponential(20, row_count)
    outcome = {"time": np.minimum(failure, censoring), "status": (failure <= censoring) * 1}
    return pd.DataFrame(outcome | dict(zip(COVARIATES, covariates.T, strict=True)))
