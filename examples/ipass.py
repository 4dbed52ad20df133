"""Muse et al. (2022): the Amoud class on the IPASS trial, whose survival curves cross."""

from example_utils import merge_estimates, parse_arguments, save_figure

import hazardry as hz

arguments = parse_arguments(__doc__, "a CSV of time, status and arm, as in the R package AHSurv")
formula = "Surv(time, status) ~ arm"
structures = ["amoud", "gh", "go", "ah", "ph", "ao", "po", "aft"]
models = {"structures": structures, "reference": "zero"}

baselines = ["weibull", "loglogistic", "gll"]
fits = hz.compare(formula, arguments.data, baselines=baselines, criterion="aic", **models)
posteriors = hz.compare(
    formula, arguments.data, baselines="gll", method="bayes", priors="muse", **models
)
fit = fits.fits["gll", "amoud"]
posterior = posteriors.best
crossings = (result.crossings(between={"arm": [0, 1]}) for result in (fit, posterior))
print(fits, posteriors, merge_estimates(fit, posterior), *crossings, sep="\n\n")

save_figure(arguments.figures, "ipass_survival", fit.plot("survival", by="arm"))
save_figure(arguments.figures, "ipass_hazard_ratio", posterior.plot("hazard_ratio"))
save_figure(arguments.figures, "ipass_trace", posterior.plot("trace"))
