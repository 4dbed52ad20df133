"""Print lifelines' log-likelihood, or NA, for each file named INDEX.FAMILY.csv."""

import contextlib
import io
import sys
import warnings

import lifelines
import pandas as pd

FITTERS = {
    "weibull": lifelines.WeibullAFTFitter,
    "lognormal": lifelines.LogNormalAFTFitter,
    "loglogistic": lifelines.LogLogisticAFTFitter,
}


def fit_file(path):
    data = pd.read_csv(path)
    family = path.split(".")[-2]
    if family in FITTERS:
        return FITTERS[family]().fit(data, "time", "status")
    terms = {"mu_": " + ".join(data.filter(like="x")), "sigma_": "1", "lambda_": "1"}
    return lifelines.GeneralizedGammaRegressionFitter().fit(
        data, "time", "status", regressors=terms
    )


warnings.simplefilter("ignore")
for path in sys.argv[1:]:
    log_likelihood = "NA"
    with contextlib.suppress(Exception), contextlib.redirect_stdout(io.StringIO()):
        log_likelihood = fit_file(path).log_likelihood_
    print(log_likelihood)
