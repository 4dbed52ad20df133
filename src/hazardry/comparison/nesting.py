"""Determines whether one model is nested in another, and whether the nesting is regular.

The full model is fitted to the exact expected counts of the null model at generic parameter values.
It contains the null model if it reproduces them, and the curvature of its likelihood there
determines the distribution of their likelihood ratio. This needs no table of families, so it also
covers equivalent structures, recoded terms, strata, fixed values and user-defined baselines.
The search is skipped where `classify_embedding` decides the question.
"""

import dataclasses
from typing import Literal

import numpy as np

from hazardry.arrays import FloatArray, IndexArray
from hazardry.comparison.embedding import classify_embedding
from hazardry.data.design import Covariates
from hazardry.data.outcome import Outcome
from hazardry.data.risk_sets import iter_group_indices
from hazardry.estimation.fitted_model import FittedModel
from hazardry.estimation.identification import build_generic_point
from hazardry.estimation.mle import MleResult, maximize_likelihood
from hazardry.estimation.objective import Objective
from hazardry.estimation.problem import EstimationProblem
from hazardry.likelihood.blocks import make_blocks
from hazardry.model.frailty.distributions import GammaFrailty
from hazardry.optimize.quadratic_model import build_quadratic_model
from hazardry.prediction.curves.parameter_values import get_point_estimate
from hazardry.prediction.curves.row_curves import RowCurves

# The null model is in the interior of the full model, on its boundary in one parameter, or at a
# point where some parameter is not identified.
type Nesting = Literal["interior", "boundary", "singular"]

# The breakpoints of the time intervals include these standardized log times.
_STANDARDIZED_BREAKPOINTS = np.linspace(-3, 2, 7)
# They also include equally spaced quantiles of the event times, between these probabilities.
_QUANTILE_RANGE = (0.02, 0.98)
# The number of quantiles is this plus twice the number of the full model's parameters.
_MIN_QUANTILE_COUNT = 6
# A breakpoint is dropped if it follows another by less than this, in standardized log time.
_MIN_BREAKPOINT_SPACING = 0.02
# An interval with a smaller probability is omitted from the expected counts.
_MIN_INTERVAL_PROBABILITY = 1e-14
# The expected counts are scaled to this total.
_TOTAL_EXPECTED_COUNT = 1000
# The full model reproduces the counts if its log-likelihood is within this of the saturated one.
_LOG_LIKELIHOOD_TOLERANCE = 1e-7
# The number of random probe rows is this plus twice the number of design columns.
_MIN_RANDOM_ROW_COUNT = 10
# The number of additional random probe rows from each stratum.
_ROWS_PER_STRATUM = 4
# The distances of the generic point from the initial values, tried until its curves are valid.
_GENERIC_POINT_DISTANCES = 2.0 ** np.arange(1, -8, -1)
# The number of successive Newton iterates at which the curvature is measured.
_NEWTON_ITERATION_COUNT = 4
# The trust radius of each of those Newton steps.
_NEWTON_TRUST_RADIUS = 0.1
# At a quadratic maximum, the ratio of the smallest to the largest eigenvalue exceeds this.
_MIN_EIGENVALUE_RATIO = 1e-11
# That ratio also changes by less than this fraction in the last Newton step.
_EIGENVALUE_RATIO_TOLERANCE = 0.01


def classify_nesting(null_model: FittedModel, full_model: FittedModel) -> Nesting | None:
    """Return how `null_model` is nested in `full_model`, or None if it is not.

    Both models must be fitted to the same rows.
    """
    null_data, full_data = null_model.require_training_data(), full_model.require_training_data()
    null_background, full_background = (
        np.asarray(data.outcome.background) for data in (null_data, full_data)
    )
    if not np.array_equal(null_background, full_background):
        return None
    if not _has_compatible_history(null_model, full_model):
        return None
    problem = full_model.build_problem()
    if (
        problem.objective.data.grouping
        or null_model.estimate.quadrature_order is not None
        or null_model.has_shared_frailty
    ):
        return _classify_frailty_nesting(null_model, full_model)
    if relation := classify_embedding(null_model, full_model, problem):
        return relation
    expected_problem, saturated_value = _build_expected_problem(null_model, full_model, problem)
    estimate = maximize_likelihood(expected_problem, full_data)
    if estimate.log_likelihood < saturated_value - _LOG_LIKELIHOOD_TOLERANCE:
        return None
    if full_model.estimate.layout.model.cure and not null_model.estimate.layout.model.cure:
        return "singular"
    objective = expected_problem.objective
    boundary_count = sum(
        len(set(objective.layout.get_parameter_indices(index)))
        for index in estimate.boundary_indices
    )
    if boundary_count > 1 or not _is_maximum_quadratic(objective, estimate):
        return "singular"
    return "boundary" if boundary_count else "interior"


def _has_compatible_history(null_model: FittedModel, full_model: FittedModel) -> bool:
    """Return False if the models' treatment of time-varying covariates rules out nesting.

    The expected counts cannot show this, because they are computed for constant covariates.
    """
    null_layout, full_layout = null_model.estimate.layout, full_model.estimate.layout
    uses_history = [
        bool(
            fitted_model.require_training_data().covariates.history
            and fitted_model.estimate.layout.acts_on_time
        )
        for fitted_model in (null_model, full_model)
    ]
    if not any(uses_history):
        return True
    is_structure_nested = full_layout.structure.contains(null_layout.structure)
    return is_structure_nested and (all(uses_history) or not null_layout.acts_on_time)


def _build_expected_problem(
    null_model: FittedModel, full_model: FittedModel, problem: EstimationProblem
) -> tuple[EstimationProblem, float]:
    """Return the full model's `problem` with the null model's expected counts as its data.

    The counts are interval-censored. The second value is their saturated log-likelihood.
    """
    probe_rows = _select_probe_rows(
        [model.require_training_data().covariates for model in (null_model, full_model)]
    )
    log_breakpoints = _choose_log_breakpoints(problem.objective, full_model)
    probabilities = _compute_interval_probabilities(null_model, probe_rows, log_breakpoints)
    row_indices, interval_indices = np.nonzero(probabilities > _MIN_INTERVAL_PROBABILITY)
    probabilities = probabilities[row_indices, interval_indices]
    bounds = np.array([0, *np.exp(log_breakpoints), np.inf])
    is_exact = np.zeros(len(interval_indices), bool)
    outcome = Outcome(bounds[interval_indices], is_exact, bounds[interval_indices + 1])
    expected_counts = probabilities * _TOTAL_EXPECTED_COUNT / probabilities.sum()
    covariates = _get_static_covariates(full_model).take(probe_rows[row_indices])
    objective = dataclasses.replace(
        problem.objective.with_blocks(make_blocks(outcome, covariates, expected_counts)),
        scales=dataclasses.replace(problem.objective.scales, mean_count=1.0),
    )
    problem = dataclasses.replace(problem, objective=objective, subsample=None, weight_scale=1.0)
    return problem, float(expected_counts @ np.log(probabilities))


def _choose_log_breakpoints(objective: Objective, full_model: FittedModel) -> FloatArray:
    """Return the increasing log times that divide follow-up into intervals."""
    times = objective.scales.times
    quantile_count = _MIN_QUANTILE_COUNT + 2 * len(full_model.estimate.layout.model.parameters)
    quantiles = np.quantile(times.log_event_times, np.linspace(*_QUANTILE_RANGE, quantile_count))
    log_times = np.unique([*(times.center + times.scale * _STANDARDIZED_BREAKPOINTS), *quantiles])
    is_distinct = np.diff(log_times, prepend=-np.inf) > _MIN_BREAKPOINT_SPACING * times.scale
    return np.asarray(log_times[is_distinct])


def _classify_frailty_nesting(null_model: FittedModel, full_model: FittedModel) -> Nesting | None:
    """Return the nesting of models whose marginal curves do not show what their rows share.

    The frailties and the models without them must each be nested.
    """
    added_count = _count_added_random_effects(null_model, full_model)
    if added_count is None:
        return None
    relation = classify_nesting(_remove_frailty(null_model), _remove_frailty(full_model))
    if relation is None:
        return None
    boundary_count = added_count + (relation == "boundary")
    if boundary_count > 1 or relation == "singular":
        return "singular"
    return "boundary" if boundary_count else relation


def _count_added_random_effects(null_model: FittedModel, full_model: FittedModel) -> int | None:
    """Return how many random effects `full_model` adds, or None if the frailties are not nested."""
    null_layout, full_layout = null_model.estimate.layout, full_model.estimate.layout
    null_frailty, full_frailty = null_layout.frailty, full_layout.frailty
    if full_frailty is None:
        return None
    # A distribution without parameters is a gamma whose log variance is fixed at 0.
    fixed_value = full_layout.fixed_parameters.get(
        full_layout.model.frailty_slice.start, None if full_frailty.distribution.parameters else 0
    )
    if null_frailty is None:
        return full_frailty.distribution.effect_count if fixed_value is None else None
    null_slopes, full_slopes = (
        {slope.name for slope in layout.random_slopes} for layout in (null_layout, full_layout)
    )
    distribution_types = {
        type(frailty.distribution) if frailty.distribution.parameters else GammaFrailty
        for frailty in (null_frailty, full_frailty)
    }
    null_groups, full_groups = (
        np.asarray(model.require_training_data().group) for model in (null_model, full_model)
    )
    is_nested = (
        len(distribution_types) == 1
        and null_frailty.acts_on == full_frailty.acts_on
        and np.array_equal(null_groups, full_groups)
        and null_slopes <= full_slopes
        and fixed_value in (None, null_model.frailty_theta[0])
    )
    return len(full_slopes - null_slopes) if is_nested else None


def _remove_frailty(fitted_model: FittedModel) -> FittedModel:
    """Return `fitted_model` without its frailty, and with its other coefficients unchanged."""
    spec, estimate = fitted_model.spec, fitted_model.estimate
    layout, retained_indices = estimate.layout.without_frailty
    estimate = dataclasses.replace(
        estimate,
        layout=layout,
        coefficients=estimate.coefficients[retained_indices],
        covariance_factor=estimate.covariance_factor[retained_indices],
        flat_directions=estimate.flat_directions[retained_indices],
        quadrature_order=None,
    )
    spec = dataclasses.replace(spec, model=spec.model.without_frailty())
    return FittedModel(spec, fitted_model.training, estimate)


def _get_static_covariates(fitted_model: FittedModel) -> Covariates:
    """Return the training covariates without their history or population hazard."""
    return dataclasses.replace(
        fitted_model.require_training_data().covariates, population_hazard=None, history=None
    )


def _select_probe_rows(covariate_sets: list[Covariates]) -> IndexArray:
    """Return the indices of a few distinct rows on which different linear predictors disagree.

    They are the extremes of each design column, a random sample, and a sample of each stratum.
    """
    matrix = np.vstack([covariates.matrix for covariates in covariate_sets])
    rng = np.random.default_rng(0)
    index_arrays = [matrix.argmax(axis=1), matrix.argmin(axis=1)]
    index_arrays.append(rng.permutation(matrix.shape[1])[: 2 * len(matrix) + _MIN_RANDOM_ROW_COUNT])
    strata = [covariates.stratum for covariates in covariate_sets if covariates.stratum is not None]
    index_arrays += [
        rng.permutation(stratum_indices)[:_ROWS_PER_STRATUM]
        for stratum_codes in strata
        for stratum_indices in iter_group_indices(stratum_codes, 0)
    ]
    indices = np.concatenate(index_arrays)
    profiles = np.vstack([matrix[:, indices], *(codes[indices] for codes in strata)])
    return np.asarray(indices[np.unique(profiles, axis=1, return_index=True)[1]])


def _compute_interval_probabilities(
    fitted_model: FittedModel, row_indices: IndexArray, log_breakpoints: FloatArray
) -> FloatArray:
    """Return the probability of an event in each interval, at generic parameter values.

    The shape is `(row_count, breakpoint_count + 1)`.
    """
    objective = fitted_model.build_problem().objective
    covariates = _get_static_covariates(fitted_model).take(row_indices)
    for distance in _GENERIC_POINT_DISTANCES:
        parameter_values = get_point_estimate(fitted_model).with_coefficients(
            build_generic_point(objective, distance)[None] @ objective.preconditioner.matrix
        )
        curves = RowCurves(
            parameter_values, covariates, np.zeros(len(row_indices)), remaining=False
        )
        log_cumulative_hazard, log_hazard = curves.evaluate(log_breakpoints[None])
        survival = np.exp(-np.exp(log_cumulative_hazard.value))
        probabilities = -np.diff(survival, prepend=1, append=0)
        # A large perturbation can make a spline's cumulative hazard decrease.
        if (probabilities >= 0).all() and not np.isnan(log_hazard.value).any():
            break
    return np.asarray(probabilities)


def _is_maximum_quadratic(objective: Objective, estimate: MleResult) -> bool:
    """Return whether the maximum at `estimate` has a nonsingular Hessian.

    Near a flatter maximum, each Newton step reduces the smallest eigenvalue of the Hessian.
    """
    coordinates = objective.preconditioner.to_coordinates(estimate.coefficients)
    directions = np.hstack([estimate.covariance_factor, estimate.flat_directions])
    basis = np.linalg.qr(objective.preconditioner.inverse_matrix.T @ directions)[0]
    eigenvalue_ratios = []
    for _ in range(_NEWTON_ITERATION_COUNT):
        (value,), (gradient,), (hessian,) = objective(coordinates[None])
        if value == -np.inf:
            return False
        quadratic = build_quadratic_model(gradient, hessian, basis)
        eigenvalue_ratios.append(quadratic.eigenvalues[0] / quadratic.eigenvalues[-1])
        coordinates = coordinates + quadratic.solve_step(_NEWTON_TRUST_RADIUS).displacement
    previous_ratio, last_ratio = eigenvalue_ratios[-2:]
    return bool(
        last_ratio > _MIN_EIGENVALUE_RATIO
        and abs(previous_ratio / last_ratio - 1) < _EIGENVALUE_RATIO_TOLERANCE
    )
