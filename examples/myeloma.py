"""Tabatabai et al. (2007): hypertabastic models of myeloma, and of glioma.

The glioma data is not public, so that model is rebuilt from its published parameters.
"""

import pandas as pd
from example_utils import merge_estimates, parse_arguments, save_figure

import hazardry as hz

arguments = parse_arguments(
    __doc__, "the 65 patients of Krall et al. (1975): Time, VStatus, LogBUN and HGB"
)
formula = "Surv(Time, VStatus) ~ LogBUN + HGB"
patient = pd.read_csv(arguments.data)[["LogBUN", "HGB"]].mean()

baselines = ["hypertabastic", "weibull", "lognormal", "loglogistic"]
fits = hz.compare(
    formula, arguments.data, baselines=baselines, structures="ph", reference="zero"
).fits
for (name, _), fit in fits.items():
    median = fit.predict("median", patient).estimate[0]
    print(
        f"{name}: -2 log L of log time {-2 * fit.log_time_log_likelihood:.2f}, median {median:.2f}"
    )
fit = fits["hypertabastic", "ph"]
posterior = hz.sample(
    formula, arguments.data, baseline="hypertabastic", structure="ph", reference="zero"
)
print(merge_estimates(fit, posterior), fit.phases(patient).iloc[:, 1:8], sep="\n\n")

values = {"alpha": 0.0001312, "beta": 0.8343, "time": {"treated": 0.4387, "age": 0.0963}}
glioma = hz.Model("treated + age", values, baseline="hypertabastic", structure="aft")
patients = {"treated": [1, 0], "age": [49, 49]}
print(glioma.predict("median", patients)[["row", "estimate"]])

save_figure(arguments.figures, "myeloma_phases", fit.plot("phases", data=patient))
save_figure(arguments.figures, "myeloma_survival", posterior.plot("survival"))
save_figure(arguments.figures, "glioma_hazard", glioma.plot("hazard", data=patients, times=1200))
