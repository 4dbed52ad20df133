"""Wald, score and likelihood-ratio tests of the hypothesis that a set of effects is 0."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from hazardry.arrays import FloatArray
from hazardry.data.columns.name_lists import to_name_list
from hazardry.errors import DataError, make_unknown_name_error
from hazardry.estimation.covariance import compute_sandwich_factor
from hazardry.estimation.fitted_model import FittedModel
from hazardry.estimation.identification import find_dependent_effects
from hazardry.estimation.mle import maximize_likelihood
from hazardry.estimation.objective import Objective
from hazardry.estimation.problem import EstimationProblem
from hazardry.model.layout import Effect
from hazardry.numerics.chi_square import compute_boundary_p_value, compute_chi_square_p_value

METHODS = ("wald", "score", "lr")
_COLUMNS = ["term", "block", "method", "statistic", "df", "p_value", "note"]
_NONREGULAR_NOTE = (
    "The chi-square approximation may not hold here. Use hz.lr_test for a bootstrap p-value."
)
# An eigenvalue of the information matrix counts as 0 below this fraction of the largest.
_EIGENVALUE_TOLERANCE = 1e-9
# The same for the singular values of the tested effects' standardized covariance factor.
_RANK_TOLERANCE = 1e-7


def compute_term_tests(
    fitted_model: FittedModel, terms: str | Sequence[str] | None, method: str, block: str | None
) -> pd.DataFrame:
    """Return a table with one joint test of `terms`, or a test of each term if that is None.

    `block` restricts the tests to the effects in one block. The term "frailty" selects the
    likelihood-ratio test against the model without its frailty.
    """
    if method not in METHODS:
        raise make_unknown_name_error("test", method, METHODS)
    requested_names = None if terms is None else to_name_list(terms)
    layout, design = fitted_model.estimate.layout, fitted_model.design
    if requested_names == ["frailty"] and layout.frailty:
        return pd.DataFrame([_test_heterogeneity(fitted_model)], columns=_COLUMNS)
    if method == "lr":
        fitted_model.require_likelihood("A likelihood-ratio test", 'Use method="wald" or "score".')
    if block is not None and block not in layout.blocks:
        raise make_unknown_name_error("block with effects named", block, layout.blocks)
    candidate_effects = [effect for effect in layout.effects if block in (None, effect.block)]
    # A name may be that of a variable in the data, of a design column, or of a term.
    columns_by_name: dict[str, Sequence[str]] = {
        name: [column for term in design.terms if name in term.variables for column in term.columns]
        for name in design.variables
    }
    columns_by_name |= {name: [name] for name in design.names}
    columns_by_name |= {term.name: term.columns for term in design.terms}
    term_names = [term.name for term in design.terms]
    hypotheses = [[name] for name in term_names] if requested_names is None else [requested_names]
    records = []
    for names in hypotheses:
        for name in set(names) - columns_by_name.keys():
            raise make_unknown_name_error("term", name, term_names)
        columns = {column for name in names for column in columns_by_name[name]}
        effects = [effect for effect in candidate_effects if design.names[effect.column] in columns]
        if effects:
            statistic, note = _compute_statistic(fitted_model, effects, method)
            blocks = ", ".join(dict.fromkeys(effect.block for effect in effects))
            df = len(effects)
            p_value = compute_chi_square_p_value(statistic, df)
            records.append((" + ".join(names), blocks, method, statistic, df, p_value, note))
        elif requested_names is not None:
            raise DataError(f"{terms!r} has no estimated effect to test. Pass another term.")
    return pd.DataFrame(records, columns=_COLUMNS)


def _test_heterogeneity(fitted_model: FittedModel) -> tuple[object, ...]:
    """Return the table row of the likelihood-ratio test against the model without frailty."""
    fitted_model.require_likelihood(
        "The test of heterogeneity", "Use the frailty's robust interval."
    )
    estimate = fitted_model.estimate
    null_problem = fitted_model.build_problem().transform(Objective.without_frailty)
    null_estimate = maximize_likelihood(null_problem, fitted_model.require_training_data())
    if not (df := estimate.layout.size - null_estimate.layout.size):
        raise DataError(
            "The frailty has no free parameter to test. Compare the model's AIC with that of the "
            "model without a frailty."
        )
    statistic = max(2 * (estimate.log_likelihood - null_estimate.log_likelihood), 0)
    note = "" if df == 1 else "With several random effects, this p-value is an upper bound."
    if null_estimate.status != "converged":
        note = _NONREGULAR_NOTE
    return "frailty", "frailty", "lr", statistic, df, compute_boundary_p_value(statistic, df), note


def _compute_statistic(
    fitted_model: FittedModel, effects: Sequence[Effect], method: str
) -> tuple[float, str]:
    """Return the chi-square statistic of `effects` and a note. An undefined statistic is NaN."""
    estimate, layout = fitted_model.estimate, fitted_model.estimate.layout
    indices = [layout.intercept_count + layout.effects.index(effect) for effect in effects]
    if method == "wald":
        is_flat = estimate.flag_flat_coefficients()[indices].any()
        if is_flat or estimate.is_degenerate or estimate.status == "unbounded":
            return math.nan, 'These effects have no standard errors. Use method="lr".'
        return _compute_wald_statistic(
            estimate.coefficients[indices], estimate.covariance_factor[indices]
        )

    problem, data = fitted_model.build_problem(), fitted_model.require_training_data()
    null_estimate = maximize_likelihood(_fix_effects_at_zero(problem, effects), data)
    if null_estimate.status == "unbounded":
        return math.nan, "Without these effects the likelihood is unbounded."
    null_coefficients = np.zeros(layout.size)
    null_coefficients[np.delete(np.arange(layout.size), indices)] = null_estimate.coefficients
    objective = problem.objective
    point = objective.preconditioner.to_coordinates(null_coefficients)
    is_regular = null_estimate.status == "converged" and not find_dependent_effects(
        objective, point
    )
    if method == "lr":
        is_regular &= estimate.status == "converged"
        improvement = max(estimate.log_likelihood - null_estimate.log_likelihood, 0)
        return 2 * improvement, "" if is_regular else _NONREGULAR_NOTE

    # The score test is the Wald test of one Newton step from the null estimate.
    _, (gradient,), (hessian,) = objective(point[None])
    eigenvalues, eigenvectors = np.linalg.eigh(-hessian)
    threshold = _EIGENVALUE_TOLERANCE * np.abs(eigenvalues).max()
    if eigenvalues[0] < -threshold:
        return math.nan, 'The likelihood is not concave without these effects. Use method="lr".'
    is_positive = eigenvalues > threshold
    covariance_factor = eigenvectors[:, is_positive] / np.sqrt(eigenvalues[is_positive])
    basis = objective.preconditioner.matrix
    step = covariance_factor @ (gradient @ covariance_factor) @ basis
    if fitted_model.training.is_robust:
        covariance_factor = compute_sandwich_factor(objective, point, covariance_factor, data)
    else:
        covariance_factor = covariance_factor / math.sqrt(problem.weight_scale)
    statistic, note = _compute_wald_statistic(step[indices], (basis.T @ covariance_factor)[indices])
    return statistic, note or ("" if is_regular else _NONREGULAR_NOTE)


def _compute_wald_statistic(values: FloatArray, covariance_factor: FloatArray) -> tuple[float, str]:
    """Return the squared Mahalanobis norm of `values`, or NaN and a note if it is undefined."""
    standard_errors = np.linalg.norm(covariance_factor, axis=1)
    whitened, _, rank, _ = np.linalg.lstsq(
        covariance_factor / standard_errors[:, None],
        values / standard_errors,
        rcond=_RANK_TOLERANCE,
    )
    if rank < len(values):
        return math.nan, (
            "The covariance of these effects is singular: they are collinear, or there are too "
            "few clusters."
        )
    return float(whitened @ whitened), ""


def _fix_effects_at_zero(
    problem: EstimationProblem, effects: Sequence[Effect]
) -> EstimationProblem:
    layout = problem.objective.layout
    return problem.with_layout(
        dataclasses.replace(
            layout,
            effects=[effect for effect in layout.effects if effect not in effects],
            fixed_effects={**layout.fixed_effects, **dict.fromkeys(effects, 0.0)},
        )
    )
