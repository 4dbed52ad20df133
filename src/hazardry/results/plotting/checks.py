"""Plots of coefficients, residuals and calibration, for parametric and Cox models."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.special import ndtri

from hazardry.arrays import FloatArray
from hazardry.data.columns.conversion import is_factor, normalize_column
from hazardry.data.model_data import ModelData
from hazardry.data.outcome import Outcome
from hazardry.data.risk_sets import RiskSets
from hazardry.errors import DataError, make_unknown_name_error
from hazardry.nonparametric.product_limit import ProductLimitEstimator
from hazardry.numerics.critical_values import compute_critical_value
from hazardry.plots import style
from hazardry.plots.checks import (
    draw_calibration,
    draw_cox_snell_residuals,
    draw_forest,
    draw_quantile_residuals,
    draw_residual_scatter,
    draw_schoenfeld_residuals,
)
from hazardry.results.plotting.observed import tabulate_observed_curve
lazy from hazardry.results.cox import Cox
lazy from hazardry.results.regression import Regression

RESIDUAL_KINDS: tuple[str, ...] = ("residuals", "cox_snell", "martingale", "deviance")
# The confidence level of the bands in residual plots.
_CONFIDENCE_LEVEL = 0.95
# A trend is a polynomial of at most this degree. A higher one would follow more of the noise.
_MAX_TREND_DEGREE = 3
# The number of points at which a trend is evaluated.
_TREND_POINT_COUNT = 100


def plot_forest(coefficients: pd.DataFrame, ax: Axes | None) -> Axes:
    """Plot the covariate effects in a table of `coefficients`, with their intervals."""
    effects = coefficients[~coefficients.block.isin(["baseline", "frailty"])]
    if effects.empty:
        raise DataError("The model has no covariate effects to plot. Add a term to the formula.")
    return draw_forest(effects, ax)


def plot_residuals(
    fit: Regression,
    kind: str,
    ax: Axes | None,
    *,
    data: object = None,
    against: str | None = None,
    seed: int = 0,
) -> Axes:
    """Plot residuals against the column `against`, or by default against the row number.

    Without `against`, quantile residuals (the kind "residuals") are compared with the standard
    normal distribution instead, and Cox-Snell residuals with the unit exponential.
    """
    model_data = fit._read_rows(data)
    weights = model_data.weights
    residual_kind = "quantile" if kind == "residuals" else kind
    residuals = fit.residuals(residual_kind, model_data.table, seed=seed).residual.to_numpy()
    if against is None and residual_kind == "quantile":
        order = np.argsort(residuals)
        probabilities = (np.cumsum(weights[order]) - weights[order] / 2) / weights.sum()
        return draw_quantile_residuals(ndtri(probabilities), residuals[order], ax)
    if against is None and residual_kind == "cox_snell":
        risk_sets = RiskSets(Outcome(residuals, model_data.outcome.has_event), weights)
        estimate = ProductLimitEstimator(risk_sets, compute_critical_value(_CONFIDENCE_LEVEL))
        return draw_cox_snell_residuals(tabulate_observed_curve("cumulative_hazard", estimate), ax)
    if against is None:
        x, categories = np.arange(1.0, len(residuals) + 1), None
    else:
        x, categories = _encode_column(model_data, against)
    is_finite = np.isfinite(x + residuals)
    name = "Cox-Snell" if residual_kind == "cox_snell" else style.format_quantity(residual_kind)
    return draw_residual_scatter(
        pd.DataFrame({"x": x, "residual": residuals, "has_event": model_data.outcome.has_event}),
        _fit_trend(x[is_finite], residuals[is_finite], weights[is_finite]),
        ax,
        xlabel=against or "Row",
        ylabel=f"{name} residual",
        categories=categories,
    )


def _encode_column(data: ModelData, name: str) -> tuple[FloatArray, list[object] | None]:
    """Return a numeric column's values and None, or a factor's codes and its categories."""
    column = normalize_column(data.table.select([name])[name])
    if not is_factor(column):
        return column.to_numpy(float), None
    return np.where(column.isna(), np.nan, column.cat.codes), list(column.cat.categories)


def _fit_trend(x: FloatArray, y: FloatArray, weights: FloatArray) -> pd.DataFrame | None:
    """Return the curve frame of a weighted least-squares polynomial, with sandwich intervals.

    Return None if `x` is constant, or has too few points to estimate the errors.
    """
    degree = min(_MAX_TREND_DEGREE, len(np.unique(x)) - 1)
    if degree < 1 or len(x) <= degree + 1:
        return None
    grid = np.linspace(x.min(), x.max(), _TREND_POINT_COUNT)
    basis, grid_basis = (
        np.polynomial.legendre.legvander(2 * (points - grid[0]) / np.ptp(grid) - 1, degree)
        for points in (x, grid)
    )
    inverse_gram = np.linalg.pinv((basis.T * weights) @ basis)
    coefficients = inverse_gram @ (basis.T @ (weights * y))
    influence = inverse_gram @ (basis.T * np.sqrt(weights) * (y - basis @ coefficients))
    std_errors = np.sqrt(np.einsum("gi,ij,gj->g", grid_basis, influence @ influence.T, grid_basis))
    trend = grid_basis @ coefficients
    margin = compute_critical_value(_CONFIDENCE_LEVEL) * std_errors
    return pd.DataFrame(
        {"x": grid, "estimate": trend, "lower": trend - margin, "upper": trend + margin}
    )


def plot_calibration(fit: Regression, ax: Axes | None, **options: Any) -> Axes:
    """Plot `fit.calibration(**options)`, by default at the median observed time."""
    options.setdefault("times", np.median(fit._training.require_data().outcome.time))
    return draw_calibration(fit.calibration(**options), ax)


def plot_cox(
    cox: Cox, kind: str, ax: Axes | None, *, term: str | None = None, transform: str = "km"
) -> Axes:
    """Plot a Cox model's effects, or the Schoenfeld residuals of one design column.

    `term` names that column, or a term whose first column it is. It defaults to the first term.
    """
    if kind == "forest":
        return plot_forest(cox.coefficients, ax)
    if kind != "schoenfeld":
        raise make_unknown_name_error("plot", kind, ["schoenfeld", "forest"])
    design_terms = cox._training.design.terms
    term_names_by_column = {
        column: design_term.name for design_term in design_terms for column in design_term.columns
    }
    columns_by_name = {design_term.name: design_term.columns[0] for design_term in design_terms}
    columns_by_name |= {column: column for column in term_names_by_column}
    if term is not None and term not in columns_by_name:
        raise make_unknown_name_error("term", term, columns_by_name)
    column_name = columns_by_name[term or design_terms[0].name]
    table = cox.schoenfeld_residuals(transform)
    table = table[table.term == column_name]
    x, y, weights = (table[name].to_numpy() for name in ("transformed", "residual", "weight"))
    tests = cox.schoenfeld_test(transform)
    return draw_schoenfeld_residuals(
        table,
        _fit_trend(x, y, weights),
        ax,
        column_name=column_name,
        coefficient=float(cox.coefficients.set_index("term").estimate[column_name]),
        p_value=tests.p_value[tests.term == term_names_by_column[column_name]].iloc[0],
        is_time_transformed=transform != "identity",
    )
