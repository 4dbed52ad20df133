"""The nonparametric estimator of state occupation probabilities (Aalen and Johansen, 1978)."""

from collections.abc import Sequence

import numpy as np

from hazardry.arrays import FloatArray
from hazardry.data.risk_sets import RiskSets, round_ties
from hazardry.transitions.occupation import TransitionGraph

# A smaller standard error is treated as 0, as at an estimate of 0 or 1, whose logit is infinite.
_MIN_STANDARD_ERROR = 1e-8


def estimate_aalen_johansen(
    graph: TransitionGraph,
    risk_sets: Sequence[RiskSets | None],
    start_state: int,
    start_time: float,
    times: FloatArray,
    critical_value: float,
) -> dict[str, FloatArray]:
    """Return the columns time, estimate, std_error, lower and upper, ordered by state and time.

    `risk_sets` has one item for each transition, which is None if it has no rows. The standard
    errors are Greenwood's, or the infinitesimal jackknife's with sampling weights. The limits are
    computed on the logit scale. Estimates after the last observed time are NaN.
    """
    observed = [(edge, sets) for edge, sets in zip(graph.edges, risk_sets, strict=True) if sets]
    observed_sets = [sets for _, sets in observed]
    step_times = np.unique(round_ties(np.concatenate([sets.times for sets in observed_sets])))
    # A `start_time` of 0 is no condition, so the events at time 0 are included.
    is_after_start = (step_times > start_time) | (start_time == 0)
    step_times = step_times[is_after_start & (step_times <= round_ties(times).max())]
    identity = np.eye(graph.state_count)
    transition_matrices = np.tile(identity, (len(step_times), 1, 1))
    at_risk = np.full((len(step_times), graph.state_count), np.inf)
    for (source, destination), sets in observed:
        rounded_times = round_ties(sets.times)
        is_used = np.isin(rounded_times, step_times)
        step_indices = np.searchsorted(step_times, rounded_times)[is_used]
        hazards = (sets.events / sets.at_risk)[is_used]
        transition_matrices[step_indices, source] += np.outer(
            hazards, identity[destination] - identity[source]
        )
        at_risk[step_indices, source] = sets.at_risk[is_used]

    probabilities, covariance = identity[start_state], 0 * identity
    steps = [(probabilities, probabilities * 0)]
    for matrix, counts in zip(transition_matrices, at_risk, strict=True):
        # The subjects at risk in each state are multinomial over their destinations.
        weights = probabilities**2 / counts
        covariance = matrix.T @ (covariance - np.diag(weights)) @ matrix + np.diag(weights @ matrix)
        probabilities = probabilities @ matrix
        steps.append((probabilities, np.diag(covariance)))
    last_time = max(sets.outcome.time.max() for sets in observed_sets)
    follow_up_mask = np.where(times <= last_time, 1, np.nan)
    selected_steps = np.array(steps)[np.searchsorted(step_times, round_ties(times), "right")]
    estimate, variance = (selected_steps.transpose(1, 2, 0) * follow_up_mask).reshape(2, -1)
    if observed_sets[0].squared_weights is not None:
        step_probabilities = np.array([probabilities for probabilities, _ in steps])
        robust_variances = [
            _compute_robust_variances(
                observed_sets, step_times[step_times <= round_ties(time)], step_probabilities
            )
            for time in times
        ]
        variance = (np.transpose(robust_variances) * follow_up_mask).ravel()

    errors = np.sqrt(np.maximum(variance, 0))
    logit_errors = np.where(errors > _MIN_STANDARD_ERROR, errors / estimate / (1 - estimate), 0)
    odds_ratios = np.exp(np.outer([critical_value, -critical_value], logit_errors))
    lower, upper = estimate / (estimate + (1 - estimate) * odds_ratios)
    return {
        "time": np.tile(times, graph.state_count),
        "estimate": estimate,
        "std_error": errors,
        "lower": lower,
        "upper": upper,
    }


def _compute_robust_variances(
    risk_sets: Sequence[RiskSets], step_times: FloatArray, probabilities: FloatArray
) -> FloatArray:
    """Return each state's infinitesimal jackknife variance after `step_times`, for competing risks.

    Args:
        risk_sets: Those of each cause, which all have the same rows.
        probabilities: The estimates before the first step and after each step, with shape
            (1 + step_count, state_count). They may extend beyond `step_times`.
    """
    squared_weights = risk_sets[0].squared_weights
    assert squared_weights is not None
    influences = np.zeros((len(risk_sets), len(risk_sets[0].weights)))
    for cause, sets in enumerate(risk_sets):
        is_used = np.isin(round_ties(sets.times), step_times)
        indices = np.searchsorted(step_times, round_ties(sets.times[is_used]))
        survival_before, after = probabilities[indices, 0], probabilities[indices + 1]
        for target in range(len(risk_sets)):
            # The incidence after each step, conditional on surviving that step.
            later_incidence = np.nan_to_num(
                (probabilities[len(step_times)] - after)[:, target + 1] / after[:, 0]
            )
            gradient = np.zeros(len(sets.times))
            gradient[is_used] = survival_before * ((cause == target) - later_incidence)
            influences[target] += sets.sum_residuals(gradient / sets.at_risk)
    return np.asarray(np.vstack([influences.sum(0), influences]) ** 2 @ squared_weights)
