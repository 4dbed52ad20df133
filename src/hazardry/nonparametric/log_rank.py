"""The log-rank test and its weighted variants."""

import numpy as np
import pandas as pd

from hazardry.arrays import FloatArray, IndexArray
from hazardry.data.groups import GroupedRows
from hazardry.data.risk_sets import RiskSets

# Each method's `at_risk_power` and `survival_power`.
LOG_RANK_METHODS = {"logrank": (0, 0), "wilcoxon": (1, 0), "tarone_ware": (0.5, 0), "peto": (0, 1)}
# Eigenvalues of the covariance below this fraction of the largest add no degree of freedom.
_RANK_TOLERANCE = 1e-10
# Groups that are never at risk together have a sandwich covariance of pure rounding error, so
# eigenvalues must also exceed this fraction of the sum of squared observed counts.
_ROUNDING_TOLERANCE = 1e-20


def compute_log_rank_statistic(
    data: GroupedRows, strata: IndexArray | None, at_risk_power: float, survival_power: float
) -> tuple[float, int, FloatArray, FloatArray]:
    """Return the chi-square, its degrees of freedom, and each group's observed and expected events.

    An event time's weight is the number at risk to `at_risk_power`, times the pooled survival just
    before it to `survival_power`. With sampling weights the covariance is the sandwich estimate, as
    in a Cox model's robust score test.
    """
    rows, groups, group_count = data.rows, data.groups, len(data.labels)
    risk_sets = RiskSets(rows.outcome, rows.weights, strata)
    at_risk, events, has_event = risk_sets.at_risk, risk_sets.events, risk_sets.has_event
    time_weights = at_risk**at_risk_power
    if survival_power:
        survival = pd.Series(1 - events / at_risk).groupby(risk_sets.time_strata).cumprod()
        previous_survival = survival.groupby(risk_sets.time_strata).shift(fill_value=1)
        time_weights *= previous_survival.to_numpy() ** survival_power
    # Each group's fraction of each risk set, shape (group_count, time_count).
    fractions = np.array(
        [
            risk_sets.sum_over_risk_sets(risk_sets.weights * (groups == group))
            for group in range(group_count)
        ]
    )
    fractions /= at_risk
    event_weights = risk_sets.weights[has_event] * time_weights[risk_sets.event_time_indices]
    observed = np.bincount(groups[has_event], event_weights, group_count)
    expected = fractions @ (time_weights * events)
    if rows.sampling_weights is None:
        # The hypergeometric variance, conditional on the risk set and its event count.
        variances = time_weights**2 * events * (at_risk - events)
        variances /= np.where(at_risk > 1, at_risk - 1, np.inf)
        covariance = np.diag(fractions @ variances) - (fractions * variances) @ fractions.T
    else:
        residuals = -np.array(
            [risk_sets.sum_residuals(time_weights * fraction) for fraction in fractions]
        )
        residuals[groups, np.arange(len(groups))] += risk_sets.sum_residuals(time_weights)
        scores = rows.sum_by_independent_unit(residuals * rows.weights)
        covariance = scores @ scores.T
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    rounding_error = _ROUNDING_TOLERANCE * (observed @ observed)
    is_positive = eigenvalues > max(_RANK_TOLERANCE * eigenvalues.max(), rounding_error)
    components = (observed - expected) @ eigenvectors[:, is_positive]
    statistic = components**2 @ (1 / eigenvalues[is_positive])
    return float(statistic), int(is_positive.sum()), np.asarray(observed, float), expected
