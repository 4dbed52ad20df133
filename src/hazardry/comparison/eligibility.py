"""Detects degenerate fits, whose high likelihood does not carry over to new rows."""

from typing import Literal

import numpy as np

from hazardry.arrays import BoolArray
from hazardry.data.model_data import ModelData, compute_column_covariance
from hazardry.estimation.mle import MleResult
from hazardry.model.cure import CURE

type Degeneracy = Literal["unbounded likelihood", "sharp edge", "diverging effects"]

# A linear combination of covariates is constant within a subset of the rows if its variance there,
# on the standardized scale, is below this.
_CONSTANT_TOLERANCE = 1e-9


def classify_degeneracy(estimate: MleResult, data: ModelData) -> Degeneracy | None:
    """Return how `estimate` is degenerate, or None if it can be ranked.

    A baseline parameter or a cure fraction at its bound is not degenerate. Nor is an effect that
    diverges because of separation, as for a level without events: it diverges in every model.
    """
    if estimate.status == "unbounded":
        return "unbounded likelihood"
    if estimate.is_degenerate:
        return "sharp edge"
    layout = estimate.layout
    is_diverging = estimate.flag_flat_coefficients()[layout.intercept_count :]
    columns = [
        effect.column
        for effect, is_flagged in zip(layout.effects, is_diverging, strict=True)
        if is_flagged and effect.block != CURE
    ]
    is_degenerate = columns and not _flag_separating_columns(data)[columns].all()
    return "diverging effects" if is_degenerate else None


def _flag_separating_columns(data: ModelData) -> BoolArray:
    """Flag the design columns in any combination that is constant among all the events, or among
    all the rows that are known to have survived for some time."""
    scales = np.sqrt(np.diag(data.covariance))
    is_separating = np.zeros(len(scales), bool)
    for is_included in (data.outcome.has_event, data.outcome.time > 0):
        if is_included.any():
            covariance = compute_column_covariance(
                data.covariates.design_matrix, is_included.astype(float)
            )
            variances, eigenvectors = np.linalg.eigh(covariance / np.outer(scales, scales))
            loadings = np.sum(eigenvectors[:, variances < _CONSTANT_TOLERANCE] ** 2, axis=1)
            is_separating |= loadings > _CONSTANT_TOLERANCE
    return is_separating
