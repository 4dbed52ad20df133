"""Solves for the time at which a cumulative hazard H reaches a target."""

import numpy as np

from hazardry.arrays import FloatArray
from hazardry.data.design import Covariates
from hazardry.errors import DataError
from hazardry.model.time_summaries import FollowUpSummary
from hazardry.numerics.dual import Dual
from hazardry.prediction.curves.parameter_values import ParameterValues
from hazardry.prediction.curves.row_curves import Curves, RowCurves

# A log time of larger magnitude is near the range of floating point, and counts as infinite.
_MAX_LOG_TIME = 700.0
# The iteration limit, which ends the search if a curve is too irregular to converge.
_MAX_ITERATIONS = 200
# Until a root is bracketed, the step limit doubles on each iteration, this many times at most.
_MAX_STEP_DOUBLINGS = 9
# Newton's method converges slowly on a doubly exponential curve, so one iteration in this many
# bisects regardless.
_BISECTION_PERIOD = 8
# At extreme times a hazard may have lost its precision. A Newton step below this would look like
# convergence, so it is accepted only if the residual is small too.
_MIN_NEWTON_STEP = 1e-9
# The residual in log H below which such a step is accepted.
_RESIDUAL_TOLERANCE = 1e-3
# A root has converged when its step is below this, relative to 1 + |log time|.
_STEP_TOLERANCE = 1e-13
# The failure probabilities whose quantiles stand in for observed event times. The first is small
# so that it gives an early first event time.
_FOLLOW_UP_PROBABILITIES = np.array([0.002, *np.linspace(0.025, 0.975, 20)])
# The quantile of those times that stands in for the end of follow-up.
_LAST_TIME_PROBABILITY = 0.95


def solve_log_quantiles(curves: Curves, log_targets: FloatArray) -> Dual:
    """Return the log time at which log H reaches each target, or inf if it never does.

    `log_targets` and the result have shape (curve_count, target_count).
    """
    log_times = _solve_in_closed_form(curves, log_targets)
    if log_times is None:
        log_times = _solve_by_newton(curves, log_targets, curves.follow_up.center)
    clipped_log_times = np.clip(log_times, -_MAX_LOG_TIME, _MAX_LOG_TIME)
    log_cumulative, log_hazard = curves.evaluate(clipped_log_times)
    # By implicit differentiation: the target is fixed, so an increase in log H decreases the time.
    derivative = np.exp(clipped_log_times + log_hazard.value - log_cumulative.value)
    tangents = -log_cumulative.tangents / derivative
    return Dual(log_times, tangents).replace_where(np.isinf(log_times), log_times)


def _solve_in_closed_form(curves: Curves, log_targets: FloatArray) -> FloatArray | None:
    """Return the log times for `log_targets`, or None if the curves have no closed-form inverse."""
    if not isinstance(curves, RowCurves) or curves.given.any():
        return None
    first_times = curves.invert(log_targets[:, 0])
    if first_times is None:
        return None
    return np.asarray(np.log(np.array([first_times, *map(curves.invert, log_targets.T[1:])])).T)


def _solve_by_newton(
    curves: Curves, log_targets: FloatArray, initial_log_time: float
) -> FloatArray:
    """Return the log times for `log_targets`, by Newton's method safeguarded by bisection."""
    targets = log_targets.ravel()
    log_times = np.full(len(targets), float(initial_log_time))
    lower_bounds, upper_bounds = np.full(len(targets), -np.inf), np.full(len(targets), np.inf)
    active_indices = np.arange(len(targets))
    for iteration in range(_MAX_ITERATIONS):
        current, active_targets = log_times[active_indices], targets[active_indices]
        curve_indices = active_indices // log_targets.shape[1]
        log_cumulative, log_hazard = (
            curve.value[:, 0] for curve in curves.evaluate(current[:, None], curve_indices)
        )
        # NaN comes from overflow at an extreme time, which is treated as beyond the root.
        is_below = np.where(
            np.isnan(log_cumulative), current < initial_log_time, log_cumulative < active_targets
        )
        lower_bounds[active_indices[is_below]] = current[is_below]
        upper_bounds[active_indices[~is_below]] = current[~is_below]
        lower, upper = lower_bounds[active_indices], upper_bounds[active_indices]
        is_out_of_range = (lower >= _MAX_LOG_TIME) | (upper <= -_MAX_LOG_TIME)
        max_step = 2 * 2.0 ** min(iteration + 1, _MAX_STEP_DOUBLINGS)
        lower = np.where(np.isfinite(lower), lower, current - max_step)
        upper = np.where(np.isfinite(upper), upper, current + max_step)
        residual = active_targets - log_cumulative
        step = residual / np.exp(current + log_hazard - log_cumulative)
        newton_point = current + step
        is_accepted = (newton_point >= lower) & (newton_point <= upper)
        is_accepted &= (iteration + 1) % _BISECTION_PERIOD != 0
        is_accepted &= (np.abs(step) > _MIN_NEWTON_STEP) | (np.abs(residual) < _RESIDUAL_TOLERANCE)
        updated = np.where(is_accepted, newton_point, (lower + upper) / 2)
        log_times[active_indices] = np.where(
            is_out_of_range, current * np.inf, np.clip(updated, -_MAX_LOG_TIME, _MAX_LOG_TIME)
        )
        has_moved = np.abs(updated - current) > _STEP_TOLERANCE * (1 + np.abs(current))
        active_indices = active_indices[~is_out_of_range & has_moved]
        if not len(active_indices):
            break
    return log_times.reshape(log_targets.shape)


def estimate_follow_up(point: ParameterValues, covariates: Covariates) -> FollowUpSummary:
    """Summarize the event times that `point` implies for `covariates`, at a frailty of 1."""
    layout, indices = point.layout.without_frailty
    point = ParameterValues(
        layout, point.follow_up, point.coefficients[:, indices], point.covariance_factor[indices]
    )
    curves = RowCurves(
        point.without_covariance,
        covariates,
        np.zeros(covariates.design_matrix.row_count),
        remaining=False,
    )
    log_targets = np.tile(np.log(-np.log1p(-_FOLLOW_UP_PROBABILITIES)), (curves.curve_count, 1))
    log_times = _solve_by_newton(curves, log_targets, 0)
    log_times = log_times[np.isfinite(log_times)]
    if not len(log_times):
        raise DataError(
            "With these parameter values every event time is 0 or infinite. Check the values."
        )
    # For a normal distribution, the 16% and 84% quantiles are one standard deviation from the mean.
    lower, center, upper, last = np.quantile(log_times, [0.16, 0.5, 0.84, _LAST_TIME_PROBABILITY])
    scale = (upper - lower) / 2 or 1
    return FollowUpSummary(
        center, scale, np.exp(log_times.min()), np.exp(last), point.follow_up.has_plateau
    )
