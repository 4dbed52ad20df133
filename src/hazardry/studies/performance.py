"""The performance measures of a simulation study, with Monte Carlo errors (Morris et al., 2019)."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

# The columns that identify one cell of a study's factorial design.
CELL_COLUMNS = ["scenario", "n", "model"]
# The fields of each parameter in the record of a fit, in their saved order.
PARAMETER_COLUMNS = ("block", "term", "truth", "estimate", "lower", "upper", "r_hat", "ess_bulk")
STATUSES = ("converged", "boundary", "unreliable", "unbounded", "failed")
# A fit with any other status has no meaningful estimates.
USABLE_STATUSES = STATUSES[:3]
# Models whose criteria are within this of the minimum are tied for selection.
_TIE_TOLERANCE = 1e-4


def _compute_group_means(values: pd.DataFrame, keys: Sequence[pd.Series[Any]]) -> pd.DataFrame:
    """Return each column's mean by `keys`, followed by its Monte Carlo error as `<name>_mcse`."""
    groups = values.groupby(list(keys), sort=False)
    means, standard_errors = groups.mean(), groups.sem().add_suffix("_mcse")
    columns = [column for name in values for column in (name, f"{name}_mcse")]
    return means.join(standard_errors)[columns]


def summarize_parameters(estimates: pd.DataFrame) -> pd.DataFrame:
    """Return the bias, mean squared error and interval measures of each parameter in each cell.

    Coverage, width and power are computed over the fits that have an interval.
    """
    table = estimates[estimates.status.isin(USABLE_STATUSES)]
    keys = [table[name] for name in (*CELL_COLUMNS, "block", "term")]
    error = table.estimate - table.truth
    has_interval = table.lower.notna() & table.upper.notna()
    is_covered = (table.lower <= table.truth) & (table.truth <= table.upper)
    is_tested = has_interval & ~table.block.isin(["baseline", "frailty"])
    measures = {
        "mean": table.estimate,
        "bias": error,
        "mse": error**2,
        "coverage": is_covered.astype(float).where(has_interval & table.truth.notna()),
        "width": table.upper - table.lower,
        "power": ((table.lower > 0) | (table.upper < 0)).astype(float).where(is_tested),
    }
    if table.r_hat.notna().any():
        measures |= {name: table[name] for name in ("r_hat", "ess_bulk")}
    groups = table.assign(interval=has_interval).groupby(keys, sort=False)
    counts = groups.agg(
        truth=("truth", "first"), fits=("status", "size"), intervals=("interval", "sum")
    )
    summary = counts.join(_compute_group_means(pd.DataFrame(measures), keys))
    return summary.assign(median=groups.estimate.median()).reset_index()


def summarize_fits(fits: pd.DataFrame, criteria: Sequence[str]) -> pd.DataFrame:
    """Return each cell's count of each status, and each criterion's mean and standard deviation."""
    keys = [fits[name] for name in CELL_COLUMNS]
    status_indicators = pd.DataFrame({status: fits.status == status for status in STATUSES})
    status_counts = status_indicators.groupby(keys, sort=False).sum()
    table = status_counts.join(_compute_group_means(fits[["censored"]], keys))
    for criterion in criteria:
        values = fits[[criterion]].where(fits.status.isin(USABLE_STATUSES), axis=0)
        groups = values[criterion].groupby(keys, sort=False)
        standard_deviation = groups.std()
        # Criteria can be very skewed, so the error of a standard deviation uses the fourth moment.
        squared_deviations = (values[criterion] - groups.transform("mean")) ** 2
        error = squared_deviations.groupby(keys, sort=False).sem() / (2 * standard_deviation)
        table = table.join(_compute_group_means(values, keys)).assign(
            **{f"{criterion}_sd": standard_deviation, f"{criterion}_sd_mcse": error}
        )
    return table.reset_index()


def summarize_choices(fits: pd.DataFrame, criteria: Sequence[str]) -> pd.DataFrame:
    """Return the fraction of the replicates in which each criterion selects each model.

    A replicate is divided equally among tied models.
    """
    replicate_keys = [fits[name] for name in ("scenario", "n", "replicate")]
    tables = []
    for criterion in criteria:
        if criterion == "log_likelihood":
            continue
        values = fits[criterion].where(fits.status.isin(USABLE_STATUSES))
        minimum = values.groupby(replicate_keys).transform("min")
        is_best = (values <= minimum + _TIE_TOLERANCE).astype(float)
        fractions = (is_best / is_best.groupby(replicate_keys).transform("sum")).to_frame("share")
        # Omit the models whose estimation method does not provide this criterion.
        fractions = fractions[values.notna().groupby(fits.model).transform("any")]
        keys = [fits.loc[fractions.index, name] for name in CELL_COLUMNS]
        means = _compute_group_means(fractions, keys)
        tables.append(means.reset_index().assign(criterion=criterion))
    columns = ["scenario", "n", "criterion", "model", "share", "share_mcse"]
    if not tables:
        return pd.DataFrame(columns=columns)
    return pd.concat(tables, ignore_index=True)[columns]


def summarize_hazards(
    hazards_by_cell: Mapping[tuple[Any, ...], Sequence[Any]], true_hazards: Mapping[str, Any]
) -> pd.DataFrame:
    """Return the true baseline hazard with the median, central 95% range and mean of the fitted.

    Args:
        hazards_by_cell: For each cell, the fitted hazards with shape `(fit_count, time_count)`.
        true_hazards: For each scenario, its "time" and "truth" with shape `(time_count,)`.
    """
    tables = []
    for cell, hazards in hazards_by_cell.items():
        values = pd.DataFrame(np.array(hazards, dtype=float))
        median, lower, upper = values.quantile([0.5, 0.025, 0.975]).to_numpy()
        truth = true_hazards[cell[0]]
        columns = {
            **dict(zip(CELL_COLUMNS, cell, strict=True)),
            **{name: np.array(column, dtype=float) for name, column in truth.items()},
            "median": median,
            "lower": lower,
            "upper": upper,
            "mean": values.mean().to_numpy(),
            "mean_mcse": values.sem().to_numpy(),
        }
        tables.append(pd.DataFrame(columns))
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=CELL_COLUMNS)
