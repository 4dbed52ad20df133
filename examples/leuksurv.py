"""Peter et al. (2023): a random intercept for the districts of the LeukSurv data."""

from example_utils import merge_estimates, parse_arguments, save_figure

import hazardry as hz

arguments = parse_arguments(__doc__, "LeukSurv as CSV, as in the R package spBayesSurv")
formula = "Surv(time / 365.25, cens) ~ scale(age) + sex + scale(wbc) + scale(tpi)"

fits = hz.compare(
    formula,
    arguments.data,
    baselines=["gll", "pgw", "mkw"],
    structures="ph",
    frailties=[None, "lognormal"],
    group="district",
    reference="zero",
    criterion="aic",
)
posterior = hz.sample(
    formula, arguments.data, baseline="gll", frailty="lognormal", group="district"
)
print(fits, fits.best.test("frailty"), merge_estimates(fits.best, posterior), sep="\n\n")

save_figure(arguments.figures, "leuksurv_survival", fits.best.plot("survival"))
save_figure(arguments.figures, "leuksurv_districts", fits.best.plot("frailties"))
save_figure(arguments.figures, "leuksurv_districts_posterior", posterior.plot("frailties"))
