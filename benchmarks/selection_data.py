"""The real and simulated data sets on which the default model is evaluated."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.integrate import trapezoid
from scipy.special import ndtr, ndtri

DATA_DIRECTORY = Path(__file__).resolve().parents[2] / "shared" / "data"
# Name: (file stem, row filter, formula).
REAL_DATA = {
    "alloauto": ("alloauto", None, "Surv(time, delta) ~ type"),
    "bc": ("bc", None, "Surv(recyrs, censrec) ~ group"),
    "bcdeter": ("bcdeter", None, "Interval(lower, upper) ~ treat"),
    "cetux": ("cetux", None, "Surv(years, d) ~ treat"),
    "channing": ("channing", "age > ageentry", "Surv(ageentry, age, death) ~ gender"),
    "colon_death": ("colon", "etype == 2", "Surv(time, status) ~ rx + age + sex + node4"),
    "colon_recurrence": (
        "colon",
        "etype == 1",
        "Surv(time, status) ~ rx + age + obstruct + adhere + extent + surg + node4",
    ),
    "e1684": ("e1684", "AGE == AGE", "Surv(FAILTIME, FAILCENS) ~ TRT + AGE + SEX"),
    "eortc": ("eortc", None, "Surv(y, uncens) ~ trt"),
    "gastric": ("gastric", None, "Surv(time, status) ~ trt"),
    "genfan": ("genfan", None, "Surv(hours, status) ~ 1"),
    "heart": ("heart", None, "Surv(start, stop, event) ~ transplant + age + surgery"),
    "imotor": ("imotor", None, "Surv(time, status) ~ I(1000 / (temp + 273.15))"),
    "ipass": ("ipass", None, "Surv(time, status) ~ arm"),
    "kidney": ("kidney", None, "Surv(time, status) ~ sex + age + disease"),
    "leuksurv": ("leuksurv", None, "Surv(time, cens) ~ age + sex + wbc + tpi"),
    "lung": (
        "lung",
        "`ph.ecog` == `ph.ecog` and `wt.loss` == `wt.loss`",
        "Surv(time, status == 2) ~ age + sex + ph.ecog + wt.loss",
    ),
    "mgus2": ("mgus2", "hgb == hgb", "Surv(futime, death) ~ age + sex + hgb"),
    "myeloma": ("myeloma", None, "Surv(Time, VStatus) ~ LogBUN + HGB"),
    "rats": ("rats", None, "Surv(time, status) ~ rx + sex"),
}
TRUTH_KINDS = ("ph", "aft", "gh", "crossing")
MAX_FOLLOW_UP = 5.0


def read_real_data(name):
    """Return the formula and the data frame of an entry of `REAL_DATA`."""
    stem, row_filter, formula = REAL_DATA[name]
    data = pd.read_csv(DATA_DIRECTORY / f"{stem}.csv")
    return formula, data.query(row_filter) if row_filter else data


@dataclass(frozen=True)
class TrueModel:
    """The data-generating model of a two-arm trial, implemented without hazardry.

    With baseline cumulative hazard H0, a row has H(t) = exp(v) H0((t exp(u)) ** power). `u` and `v`
    are linear in the covariates, and `power` depends on the arm.
    """

    kind: str
    baseline: str
    shape: float
    # Both have shape (covariate_count,), and index 0 is the arm.
    time_effects: np.ndarray
    hazard_effects: np.ndarray
    arm_power: float

    def _compute_predictors(self, covariates):
        power = self.shape * np.where(covariates[:, 0] == 1, self.arm_power, 1)
        return covariates @ self.time_effects - np.log(2), covariates @ self.hazard_effects, power

    def compute_survival(self, covariates, times):
        """Return survival with shape (time_count, row_count)."""
        u, v, power = self._compute_predictors(covariates)
        w = power * (np.log(times)[:, None] + u)
        if self.baseline == "weibull":
            return np.exp(-np.exp(v + w))
        return (1 / (1 + np.exp(w)) if self.baseline == "loglogistic" else ndtr(-w)) ** np.exp(v)

    def compute_rmst_difference(self, data, horizon):
        """Return the RMST of arm 1 minus that of arm 0, standardized over the rows of `data`."""
        covariates = data.drop(columns=["time", "status"]).to_numpy(float, copy=True)
        times = horizon * np.linspace(1e-4, 1, 801) ** 2
        areas = []
        for arm in (0, 1):
            covariates[:, 0] = arm
            areas.append(trapezoid(self.compute_survival(covariates, times).mean(axis=1), times))
        return areas[1] - areas[0]

    def simulate_trial(self, row_count, rng):
        """Return the formula and `row_count` rows with uniform censoring."""
        covariates = rng.normal(size=(row_count, len(self.time_effects)))
        covariates[:, ::3] = covariates[:, ::3] > 0
        u, v, power = self._compute_predictors(covariates)
        cumulative = rng.exponential(size=row_count) * np.exp(-v)
        if self.baseline == "weibull":
            w = np.log(cumulative)
        elif self.baseline == "loglogistic":
            w = cumulative + np.log(-np.expm1(-cumulative))
        else:
            w = -ndtri(np.exp(-cumulative))
        failure = np.exp(w / power - u)
        censoring = np.minimum(rng.uniform(1, 2 * MAX_FOLLOW_UP, row_count), MAX_FOLLOW_UP)
        names = ["arm", *(f"x{j}" for j in range(1, covariates.shape[1]))]
        data = pd.DataFrame(covariates, columns=names)
        data = data.assign(time=np.minimum(failure, censoring), status=failure <= censoring)
        return f"Surv(time, status) ~ {' + '.join(names)}", data


def draw_true_model(kind, covariate_count, rng):
    """Return a `TrueModel` of one of `TRUTH_KINDS` with random shapes and effects."""
    effects = rng.normal(size=covariate_count) * 0.5 / np.sqrt(covariate_count)
    effects[0] = -rng.uniform(0.2, 0.6)
    zeros = np.zeros(covariate_count)
    if kind == "ph":
        baseline = rng.choice(["weibull", "weibull", "loglogistic"])
        return TrueModel(kind, baseline, rng.uniform(0.8, 2), zeros, effects, 1)
    if kind == "aft":
        baseline = rng.choice(["lognormal", "loglogistic"])
        return TrueModel(kind, baseline, rng.uniform(1, 2), effects, zeros, 1)
    if kind == "gh":
        # The arm reaches its peak hazard earlier, and that hazard is lower.
        time_effects = rng.normal(size=covariate_count) * 0.5 / np.sqrt(covariate_count)
        time_effects[0] = rng.uniform(0.6, 1)
        effects[0] = -time_effects[0] - rng.uniform(0.2, 0.5)
        return TrueModel(kind, "loglogistic", rng.uniform(2, 3), time_effects, effects, 1)
    # Two Weibull arms with different shapes, whose curves cross near the median.
    effects[0] = -rng.uniform(0, 0.3)
    return TrueModel(
        kind, "weibull", rng.uniform(1.3, 1.8), zeros, effects, rng.uniform(0.45, 0.65)
    )
