"""Sharmin and Khan (2017): rate mixtures for bone marrow transplants and kidney infections.

As in the paper, each kidney patient's two rows are treated as independent.
"""

from example_utils import parse_arguments, save_figure

import hazardry as hz

arguments = parse_arguments(__doc__, "alloauto as CSV, as in the R package KMsurv")
cases = {
    "transplants": ("Surv(time, delta) ~ factor(type)", arguments.data),
    "kidney": ("Surv(time, status) ~ age + factor(sex)", hz.datasets.kidney()),
}
frailties = [None, "exponential", "gamma", "invgamma", "invgauss", "lognormal"]
models = {
    "baselines": "exponential",
    "structures": "aft",
    "frailties": frailties,
    "reference": "zero",
}

for name, (formula, data) in cases.items():
    fits = hz.compare(formula, data, **models, criterion="aic")
    posteriors = hz.compare(formula, data, **models, method="bayes", priors="cv_matched(2)")
    table = fits.table[["frailty", "log_likelihood", "aic"]].merge(
        posteriors.table[["frailty", "dic"]]
    )
    print(
        name,
        table.merge(posteriors.bayes_factors()).drop(columns=["baseline", "structure"]),
        sep="\n",
    )
    fit, posterior = (result.fits["exponential", "aft", "gamma"] for result in (fits, posteriors))
    print(fit.rate_mixture().iloc[:, :5], posterior.rate_mixture().iloc[:, :5], sep="\n\n")

    save_figure(arguments.figures, f"{name}_bayes_factors", posteriors.plot("bayes_factors"))
    save_figure(arguments.figures, f"{name}_outliers", posterior.plot("outliers"))
