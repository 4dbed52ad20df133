"""The public calls that wide.py times, their equivalents in R, and the data that they use."""

import functools
import tempfile
from pathlib import Path

import matplotlib.figure
import numpy as np
import pandas as pd

import hazardry as hz

ARMS = {"x0": [0, 1]}
TIMES = [1, 3]
ARM_FORMULA = "Surv(time, status) ~ x0"
LIFE_TABLE = hz.LifeTable({"age": range(110), "rate": np.exp(0.09 * np.arange(110) - 10)})
BACKGROUND_OPTIONS = {"background": LIFE_TABLE, "time_unit": "years"}


class Workload:
    """Simulated data of one size, and the fits to it that the calls use.

    The times are log-logistic, so a Weibull fit is misspecified. Further columns give the same
    outcome with heavy ties, 95% censoring, interval censoring and competing risks.
    """

    def __init__(self, row_count, covariate_count):
        rng = np.random.default_rng([row_count, covariate_count])
        covariates = rng.normal(size=(covariate_count, row_count))
        covariates[::2] = covariates[::2] > 0
        predictor = np.resize([0.4, -0.2], covariate_count) @ covariates / covariate_count**0.5
        failure = 3 * np.exp(0.6 * rng.logistic(size=row_count) + predictor)
        censoring = rng.uniform(1, 16, row_count)
        early_censoring = np.quantile(failure, 0.05)
        time = np.minimum(failure, censoring)
        status = failure <= censoring
        columns = {f"x{j}": column for j, column in enumerate(covariates)} | {
            "time": time,
            "status": 1 * status,
            "tied_time": np.ceil(time),
            "cause": status * rng.integers(1, 3, row_count),
            "early_time": np.minimum(failure, early_censoring),
            "early_status": 1 * (failure <= early_censoring),
            "lower": np.where(status, time / 1.3, time),
            "upper": np.where(status, time * 1.2, np.nan),
            "site": rng.integers(min(200, row_count // 10), size=row_count),
            "age": rng.uniform(40, 85, row_count),
        }
        self.data = pd.DataFrame(columns)
        self.terms = " + ".join(f"x{j}" for j in range(covariate_count))
        self.formula = f"Surv(time, status) ~ {self.terms}"

    @functools.cached_property
    def directory(self):
        """A temporary directory that is removed with the workload."""
        self._temporary_directory = tempfile.TemporaryDirectory()
        return Path(self._temporary_directory.name)

    def fit_model(self, outcome="Surv(time, status)", extra_terms="", **model):
        formula = f"{outcome} ~ {self.terms}{extra_terms}"
        return hz.fit(formula, self.data, **{"structure": "aft"} | model)

    def prepare_fits(self):
        """Fit and store the models whose methods `CALLS` times."""
        self.fit = self.fit_model()
        self.gll_fit = self.fit_model(baseline="gll")
        self.cox_fit = hz.cox(self.formula, self.data)
        self.competing_risks_fit = hz.competing_risks(
            f"Surv(time, cause) ~ {self.terms}", self.data
        )

    def save_plot(self, kind, **options):
        figure = matplotlib.figure.Figure()
        self.fit.plot(kind, ax=figure.subplots(), **options)
        figure.savefig(self.directory / "figure.png")

    def save_and_load(self):
        self.fit.save(self.directory / "model.json")
        return hz.load(self.directory / "model.json")


def format_survreg_call(outcome="Surv(time, status)", extra_terms=""):
    return f"survreg(as.formula(paste('{outcome} ~', terms, '{extra_terms}')), data)"


# Name: (a function of a `Workload`, the equivalent R expression or None).
CALLS = {
    "fit": (lambda workload: workload.fit_model(), format_survreg_call()),
    "fit, heavy ties": (
        lambda workload: workload.fit_model("Surv(tied_time, status)"),
        format_survreg_call("Surv(tied_time, status)"),
    ),
    "fit, 95% censored": (
        lambda workload: workload.fit_model("Surv(early_time, early_status)"),
        format_survreg_call("Surv(early_time, early_status)"),
    ),
    "fit, 200 levels": (
        lambda workload: workload.fit_model(extra_terms=" + factor(site)"),
        format_survreg_call(extra_terms="+ factor(site)"),
    ),
    "fit, intervals": (
        lambda workload: workload.fit_model("Interval(lower, upper)"),
        format_survreg_call('Surv(lower, upper, type = "interval2")'),
    ),
    "kaplan_meier": (
        lambda workload: hz.kaplan_meier(ARM_FORMULA, workload.data).table,
        f"survfit({ARM_FORMULA}, data)",
    ),
    "logrank": (
        lambda workload: hz.logrank(ARM_FORMULA, workload.data),
        f"survdiff({ARM_FORMULA}, data)",
    ),
    "aalen_johansen": (
        lambda workload: hz.aalen_johansen("Surv(time, cause) ~ x0", workload.data, times=TIMES),
        "survfit(Surv(time, factor(cause)) ~ x0, data)",
    ),
    "cox": (lambda workload: hz.cox(workload.formula, workload.data), "coxph(formula, data)"),
    "schoenfeld_test": (lambda workload: workload.cox_fit.schoenfeld_test(), "cox.zph(cox)"),
    "predict median": (
        lambda workload: workload.fit.predict("median", workload.data),
        "predict(fit, data, type = 'quantile', p = 0.5, se.fit = TRUE)",
    ),
    "residuals": (
        lambda workload: workload.fit.residuals("deviance"),
        "residuals(fit, 'deviance')",
    ),
    "score": (lambda workload: workload.fit.score(), "concordance(fit)"),
    "fit, GLL general hazard": (
        lambda workload: workload.fit_model(baseline="gll", structure="gh"),
        None,
    ),
    "fit, shared frailty": (
        lambda workload: workload.fit_model(frailty="gamma", group="site"),
        None,
    ),
    "fit, cure and life table": (
        lambda workload: workload.fit_model(cure="x0", **BACKGROUND_OPTIONS),
        None,
    ),
    "predict survival": (
        lambda workload: workload.fit.predict("survival", workload.data, times=TIMES),
        None,
    ),
    "predict mean": (lambda workload: workload.fit.predict("mean", workload.data), None),
    "contrast rmst": (lambda workload: workload.fit.contrast("rmst", between=ARMS, times=5), None),
    "life_years": (
        lambda workload: workload.fit.life_years(
            ARMS, horizon=30, discount=0.03, **BACKGROUND_OPTIONS
        ),
        None,
    ),
    "crossings": (lambda workload: workload.fit.crossings(between=ARMS), None),
    "phases": (lambda workload: workload.fit.phases(average=True), None),
    "elasticity": (lambda workload: workload.fit.elasticity("x0", times=TIMES), None),
    "calibration": (lambda workload: workload.fit.calibration(times=TIMES), None),
    "test": (lambda workload: workload.fit.test("x0", method="lr"), None),
    "profile": (lambda workload: workload.fit.profile("time:x0"), None),
    "lr_test": (lambda workload: hz.lr_test(workload.fit, workload.gll_fit), None),
    "simulate": (lambda workload: workload.fit.simulate(end=10), None),
    "plot": (lambda workload: workload.save_plot("survival", by="x0"), None),
    "save and load": (lambda workload: workload.save_and_load(), None),
    "to_excel": (lambda workload: workload.fit.to_excel(workload.directory / "model.xlsx"), None),
    "ttt": (lambda workload: hz.ttt(ARM_FORMULA, workload.data), None),
    "pohar_perme": (
        lambda workload: hz.pohar_perme(
            ARM_FORMULA, workload.data, times=TIMES, **BACKGROUND_OPTIONS
        ),
        None,
    ),
    "incidence": (
        lambda workload: workload.competing_risks_fit.predict("incidence", times=TIMES, by="x0"),
        None,
    ),
    "compare": (lambda workload: hz.compare(workload.formula, workload.data), None),
    "select": (lambda workload: hz.select(workload.formula, workload.data), None),
    "sample": (lambda workload: hz.sample(workload.formula, workload.data), None),
    "report": (
        lambda workload: hz.report(
            workload.formula, workload.data, workload.directory / "report.html"
        ),
        None,
    ),
}
