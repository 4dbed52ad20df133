"""Builders of every kind of savable result, as used for the sample files in tests/saved."""

from pathlib import Path

import jax.numpy as jnp
import pandas as pd
from support import simulate_trial

import hazardry as hz

SAMPLE_DIRECTORY = Path(__file__).with_name("saved") / "1"


class Lomax(hz.Baseline):
    parameters = (hz.Positive("rate"), hz.Positive("power"))
    spreadsheet = "LN(power) + LN(LN(1 + rate * EXP(log_time)))"

    def log_cumulative_hazard(self, log_time, rate, power):
        return jnp.log(power) + jnp.log(jnp.log1p(rate * jnp.exp(log_time)))


def make_patients(row_count=200, seed=0):
    data = simulate_trial(row_count, seed).assign(
        site=lambda d: d.index % 8, sex=lambda d: d.index % 2 == 0
    )
    return data.assign(band=pd.cut(data.age, [-9, 0, 9]), **{"dose (mg)": data.index % 5 + 1.5})


FORMULA = "Surv(time, status) ~ arm + age"
LEFT_TRUNCATED_FORMULA = "Surv(time * site / 9, time, status) ~ arm"
NEW_PATIENTS = make_patients(3, seed=4)


def predict_survival(result):
    return result.predict("survival", NEW_PATIENTS, times=[1, 5])


def make_competing_risks_data():
    return make_patients().assign(status=lambda d: d.status * (1 + d.sex))


SAMPLER_OPTIONS = {"draws": 400, "chains": 4}
STUDY_DESIGN = {"replicates": 3, "sizes": [30], "truth": {"parameters": {"kappa": 1, "alpha": 2}}}
# For each kind, a function that builds a result and one that computes a table from a result.
RESULT_KINDS = {
    "fit": (
        lambda: hz.fit(FORMULA, make_patients(), baseline="gll", structure="gh"),
        predict_survival,
    ),
    "layers": (
        lambda: hz.fit(
            "Surv(time, status) ~ ns(age, 2)",
            make_patients(),
            baseline="spline",
            cure="arm",
            frailty="gamma",
            group="site",
        ),
        predict_survival,
    ),
    "posterior": (lambda: hz.sample(FORMULA, make_patients(), **SAMPLER_OPTIONS), predict_survival),
    "model": (
        lambda: hz.Model("age", {"kappa": 0.2, "alpha": 2, "hazard:age": 1}),
        predict_survival,
    ),
    "ranking": (
        lambda: hz.compare(FORMULA, make_patients(), baselines=["weibull", "gll"]),
        predict_survival,
    ),
    "posterior_ranking": (
        lambda: hz.compare(
            FORMULA,
            make_patients(),
            baselines="weibull",
            structures=["ph", "aft"],
            method="bayes",
            **SAMPLER_OPTIONS,
        ),
        predict_survival,
    ),
    "selection": (
        lambda: hz.select(FORMULA, make_patients()),
        lambda selection: predict_survival(selection.best),
    ),
    "cox": (lambda: hz.cox(FORMULA, make_patients(), strata="sex"), predict_survival),
    "kaplan_meier": (
        lambda: hz.kaplan_meier(LEFT_TRUNCATED_FORMULA, make_patients(), weights="dose (mg)"),
        lambda result: result.at([0, 1, 3, 5]),
    ),
    "test": (
        lambda: hz.logrank("Surv(time, status) ~ band", make_patients()),
        lambda result: result.table,
    ),
    "multistate": (
        lambda: hz.competing_risks(FORMULA, make_competing_risks_data()),
        lambda result: result.predict(data=NEW_PATIENTS, times=[1, 5]),
    ),
    "study": (
        lambda: hz.study(STUDY_DESIGN | {"models": {"weibull": {}}}),
        lambda result: result.parameters,
    ),
}
