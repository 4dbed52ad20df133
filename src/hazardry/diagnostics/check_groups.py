"""The groups of training rows within which the goodness of fit is tested."""

import numpy as np
import pandas as pd

from hazardry.arrays import IndexArray
from hazardry.data.columns.conversion import is_factor, normalize_column
from hazardry.data.compared_factor import MAX_COMPARED_LEVELS, find_compared_factor
from hazardry.data.groups import group_by
from hazardry.data.risk_sets import round_ties
from hazardry.diagnostics.scores import compute_risk_scores
from hazardry.errors import DataError
from hazardry.estimation.fitted_model import FittedModel
from hazardry.numerics.weighted_quantiles import compute_weighted_quantiles

_TERTILE_LABELS = ("low", "middle", "high")


def build_check_groups(
    fitted_model: FittedModel, by: str | None
) -> tuple[IndexArray, pd.DataFrame]:
    """Return each training row's group index (-1 if `by` is missing), and the groups' labels.

    The default `by` is the compared factor or, without one, the predicted risk. A numeric column
    with many values is cut at its tertiles.
    """
    data = fitted_model.require_training_data()
    if not isinstance(by, str | None):
        raise DataError(f"`by` must be the name of one column, but is {by!r}.")
    if name := by or find_compared_factor(data, None):
        column = normalize_column(data.table.select([name])[name])
    elif data.design.names:
        name, column = "risk", pd.Series(round_ties(compute_risk_scores(fitted_model, data)))
    else:
        return group_by({}, len(data.counts), "all")
    has_value = column.notna().to_numpy()
    if not has_value.any():
        raise DataError(f"The column {name!r} in `by` has only missing values. Use another column.")
    column = column[has_value]
    is_discrete = is_factor(column) or name in data.design.factors
    if not is_discrete and column.nunique() > MAX_COMPARED_LEVELS:
        tertiles = compute_weighted_quantiles(
            column.to_numpy(), data.counts[has_value], np.array([1, 2]) / 3
        )
        codes = np.searchsorted(tertiles, column)
        column = pd.Series(pd.Categorical.from_codes(codes, pd.Index(_TERTILE_LABELS)))
    group_indices = np.full(len(has_value), -1)
    group_indices[has_value], labels = group_by({name: column}, len(column), "all")
    return group_indices, labels[["row"]]
