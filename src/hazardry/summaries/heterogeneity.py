"""Interpretable measures of a frailty's dispersion: Kendall's tau and the median ratio."""

import numpy as np
import pandas as pd

from hazardry.estimation.fitted_model import FittedModel
from hazardry.prediction.frailty.log_distribution import LogFrailtyDistribution

_VALUE_COLUMNS = ["estimate", "lower", "upper"]
# From this unconstrained value of the frailty parameter upward, the measures take their limits.
_MAX_THETA = 12


def build_heterogeneity_table(
    fitted_model: FittedModel, frailty_table: pd.DataFrame
) -> pd.DataFrame:
    """Return `frailty_table`, the frailty's rows of the coefficients, with the derived measures.

    With random slopes, the measures describe the random intercept.
    """
    frailty = fitted_model.frailty
    distribution = frailty.distribution
    records = list(frailty_table[["term", *_VALUE_COLUMNS]].itertuples(index=False, name=None))
    # A distribution without a parameter has no row, and its measures have no limits.
    values = (
        frailty_table[_VALUE_COLUMNS].to_numpy()[0]
        if len(frailty_table)
        else np.array([1, np.nan, np.nan])
    )
    if distribution.has_normal_effects:
        records.append(("sigma", *np.sqrt(values)))
    # The dispersion decreases with the stable distribution's index, so its limits are swapped.
    thetas = np.log(1 / values[[0, 2, 1]] - 1 if distribution.name == "stable" else values)
    log_frailties = [
        LogFrailtyDistribution(distribution, theta) if theta < _MAX_THETA else None
        for theta in thetas
    ]
    nan_mask = np.where(np.isnan(thetas), np.nan, 1)
    if frailty.acts_on == "hazard":
        taus = [log_frailty.kendalls_tau if log_frailty else 1 for log_frailty in log_frailties]
        records.append(("kendalls_tau", *(taus * nan_mask)))
    ratios = [log_frailty.median_ratio if log_frailty else np.inf for log_frailty in log_frailties]
    records.append((f"median_{frailty.acts_on}_ratio", *(ratios * nan_mask)))
    return pd.DataFrame(records, columns=["term", *_VALUE_COLUMNS])
