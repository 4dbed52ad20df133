"""The coefficient table with profile-likelihood intervals."""

import contextlib
from collections.abc import Sequence

import numpy as np
import pandas as pd

from hazardry.arrays import FloatArray, NumericArray
from hazardry.data.columns.name_lists import to_name_list
from hazardry.errors import make_unknown_name_error
from hazardry.estimation.fitted_model import FittedModel
from hazardry.inference.profile import compute_profile_limits
from hazardry.model.parameters import Correlation
from hazardry.numerics.critical_values import compute_critical_value
from hazardry.numerics.failures import NUMERICAL_ERRORS
from hazardry.summaries.coefficients import CoefficientRow, ReportedCoefficients

# The cost of a profile is rows times coefficients, and at least this, for the Python overhead.
_MIN_PROFILE_COST = 20_000
# The budget for all the automatic profiles of one table, which takes a few seconds.
_MAX_PROFILE_COST = 1_000_000
# The approximate number of nodes in a frailty's quadrature.
_QUADRATURE_COST = 15
# From this many random slopes, a profile takes far longer than the fit, so it must be requested.
_MIN_EXPENSIVE_SLOPE_COUNT = 2

# The following are on the unconstrained scale. Beyond its search bounds, a frailty parameter is
# treated as being at the boundary of its range.
# A correlation is searched at least this far from 0 in both directions.
_CORRELATION_BOUND = 3.5
# A correlation is also searched at least this far from its estimate.
_CORRELATION_MARGIN = 0.5
# A variance is searched this far below its estimate or 0, whichever is less.
_VARIANCE_LOWER_MARGIN = 8
# A variance is searched at least this far above its estimate.
_VARIANCE_UPPER_MARGIN = 4
# A variance is also searched at least up to this value.
_VARIANCE_UPPER_BOUND = 10


def build_profile_table(
    fitted_model: FittedModel,
    coefficients: ReportedCoefficients,
    names: str | Sequence[str] | None,
    level: float,
) -> pd.DataFrame:
    """Return profile intervals for `names`, which are terms or "block:term" labels.

    If `names` is None, the table has every parameter that is not fixed.
    """
    fitted_model.require_likelihood(
        "A profile interval", "Use the robust intervals in `coefficients`."
    )
    rows, labels = coefficients.rows, coefficients.labels
    requested_names = set(labels if names is None else to_name_list(names))
    for name in requested_names - {*labels, *(row.term for row in rows)}:
        raise make_unknown_name_error("parameter", name, labels)
    indices = [
        index
        for index, row in enumerate(rows)
        if {labels[index], row.term} & requested_names and not row.is_fixed
    ]
    limits = _compute_limits(fitted_model, coefficients, indices, level)
    table = coefficients.tabulate(limits).drop(columns=["std_error", "p_value"])
    return table.iloc[indices].reset_index(drop=True)


def build_coefficient_table(
    fitted_model: FittedModel,
    coefficients: ReportedCoefficients,
    level: float,
    *,
    profile_irregular: bool = True,
) -> pd.DataFrame:
    """Return the table of all the parameters, with profile limits where Wald's are invalid.

    `profile_irregular` includes the parameters on a ridge or at a boundary.
    """
    indices = _find_irregular_parameters(fitted_model, coefficients) if profile_irregular else []
    limits = compute_coefficient_limits(fitted_model, coefficients, level, indices)
    return coefficients.tabulate(limits)


def _find_irregular_parameters(
    fitted_model: FittedModel, coefficients: ReportedCoefficients
) -> list[int]:
    """Return the estimated rows with no standard error, or none if profiling them is too costly."""
    data, estimate = fitted_model.training.data, fitted_model.estimate
    if estimate.status != "boundary" or estimate.is_degenerate or data is None:
        return []
    indices = [
        index
        for index, row in enumerate(coefficients.rows)
        if np.isnan(coefficients.standard_errors[index])
        and not row.is_fixed
        and row.block != "frailty"
    ]
    cost: float = max(len(data.counts) * estimate.layout.size, _MIN_PROFILE_COST)
    cost *= estimate.layout.model.relative_cost * (
        1 if estimate.quadrature_order is None else _QUADRATURE_COST
    )
    return indices if cost * len(indices) <= _MAX_PROFILE_COST else []


def compute_coefficient_limits(
    fitted_model: FittedModel,
    coefficients: ReportedCoefficients,
    level: float,
    indices: Sequence[int] = (),
) -> FloatArray:
    """Return unconstrained confidence limits, with shape (2, parameter_count).

    They are profile limits for the frailty's parameters and the rows at `indices`, if the fit
    allows profiling, and Wald limits otherwise.
    """
    training, estimate = fitted_model.training, fitted_model.estimate
    can_profile = (
        not training.is_robust
        and estimate.status != "unbounded"
        and len(estimate.layout.random_slopes) < _MIN_EXPENSIVE_SLOPE_COUNT
        and training.data is not None
    )
    frailty_indices = [
        index
        for index, row in enumerate(coefficients.rows)
        if row.block == "frailty" and not row.is_fixed
    ]
    profiled_indices = [*frailty_indices, *indices] if can_profile else []
    return _compute_limits(fitted_model, coefficients, profiled_indices, level)


def _compute_limits(
    fitted_model: FittedModel,
    coefficients: ReportedCoefficients,
    profiled_indices: Sequence[int],
    level: float,
) -> FloatArray:
    """Return profile limits for the rows at `profiled_indices`, and Wald limits for the others."""
    values, standard_errors = coefficients.values, coefficients.standard_errors
    critical_value = compute_critical_value(level)
    limits: FloatArray = values + np.outer([-1, 1], critical_value * standard_errors)
    if not profiled_indices:
        return limits
    problem = fitted_model.build_constrained_problem()
    objective = problem.objective
    critical_gap = critical_value**2 / 2 / problem.weight_scale
    starts = fitted_model.build_starts(objective)
    for index in profiled_indices:
        if np.isnan(values[index]):
            continue

        def compute_parameter(points: NumericArray, index: int = index) -> NumericArray:
            return coefficients.to_reported(points)[:, index]

        bounds = _compute_search_bounds(coefficients.rows[index], values[index])
        # A profile that fails numerically leaves its limits missing.
        limits[:, index] = np.nan
        with contextlib.suppress(*NUMERICAL_ERRORS):
            limits[:, index] = compute_profile_limits(
                objective, starts, compute_parameter, critical_gap, standard_errors[index], bounds
            )
    return limits


def _compute_search_bounds(row: CoefficientRow, value: float) -> tuple[float, float] | None:
    """Return the bounds of a frailty parameter's profile, given its unconstrained `value`."""
    if row.block != "frailty":
        return None
    if isinstance(row.parameter, Correlation):
        return (
            min(value - _CORRELATION_MARGIN, -_CORRELATION_BOUND),
            max(value + _CORRELATION_MARGIN, _CORRELATION_BOUND),
        )
    value = value if np.isfinite(value) else 0.0
    return (
        min(value, 0) - _VARIANCE_LOWER_MARGIN,
        max(value + _VARIANCE_UPPER_MARGIN, _VARIANCE_UPPER_BOUND),
    )
