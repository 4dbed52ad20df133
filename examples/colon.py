"""Muse et al. (2022): the GLL general hazard model of the colon cancer trial.

As in the paper, each patient's two rows are treated as independent.
"""

from example_utils import merge_estimates, parse_arguments, save_figure

import hazardry as hz

arguments = parse_arguments(__doc__)
formula = "Surv(time, status) ~ scale(age) + surg + etype"
colon = hz.datasets.colon()
models = {"baselines": "gll", "structures": ["gh", "ph", "ah", "aft"], "reference": "zero"}

fits = hz.compare(formula, colon, **models, criterion="aic")
posteriors = hz.compare(formula, colon, **models, method="bayes", priors="muse")
print(fits, fits.tests(), posteriors, merge_estimates(fits.best, posteriors.best), sep="\n\n")

save_figure(arguments.figures, "colon_ttt", fits.best.plot("ttt"))
save_figure(arguments.figures, "colon_survival", fits.plot("survival", by="etype"))
for kind in ("trace", "posterior", "autocorrelation"):
    save_figure(arguments.figures, f"colon_{kind}", posteriors.best.plot(kind))
