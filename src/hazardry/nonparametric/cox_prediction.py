"""Survival probabilities and quantiles from a Cox model."""

import numpy as np

from hazardry.arrays import FloatArray, IndexArray
from hazardry.data.risk_sets import iter_group_indices, round_ties, search_sorted
from hazardry.nonparametric.cox import BaselineHazard, CoxEstimate
from hazardry.prediction.request import PredictionRequest

# The signs of the margin on log H that give the estimate, and the lower and the upper confidence
# limit, of survival or of a quantile.
_MARGIN_SIGNS = (0, 1, -1)


class CoxCurves:
    """The step functions log H of rows in one stratum, with their confidence limits.

    `baseline` is that stratum's, and `matrix` has shape (column_count, row_count).
    """

    def __init__(
        self,
        estimate: CoxEstimate,
        baseline: BaselineHazard,
        matrix: FloatArray,
        critical_value: float,
    ) -> None:
        self._baseline = baseline
        self._critical_value = critical_value
        self._predictor = (estimate.coefficients @ matrix - baseline.origins)[:, None]
        cumulative_hazard, variances, weighted_means = (
            np.cumulative_sum(jumps, axis=-1, include_initial=True)
            for jumps in (baseline.jumps, baseline.jump_variances, baseline.mean_jumps)
        )
        self._log_cumulative_hazard = np.log(cumulative_hazard)
        self._log_variances = np.nan_to_num(variances / cumulative_hazard**2)
        # After this projection, the coefficients add a squared distance to the variance of log H.
        self._projected_means = np.nan_to_num(
            estimate.covariance_factor.T @ weighted_means / cumulative_hazard
        )
        self._projected_rows = (estimate.covariance_factor.T @ matrix)[:, :, None]

    def _evaluate_log_cumulative(self, step_indices: IndexArray, sign: int) -> FloatArray:
        """Return log H after `step_indices` event times, plus `sign` times its margin of error."""
        squared_distances = sum(
            (rows - means[step_indices]) ** 2
            for rows, means in zip(self._projected_rows, self._projected_means, strict=True)
        )
        variances = self._log_variances[step_indices] + squared_distances
        margin = self._critical_value * np.sqrt(variances)
        return np.asarray(
            self._log_cumulative_hazard[step_indices] + self._predictor + sign * margin
        )

    def compute_survival(self, times: FloatArray) -> FloatArray:
        """Return survival and its lower and upper limits, shape (3, row_count, time_count).

        The values are NaN after the end of follow-up.
        """
        event_times = round_ties(self._baseline.times)
        step_indices = search_sorted(event_times, round_ties(times), "right")[None]
        log_cumulative = [
            self._evaluate_log_cumulative(step_indices, sign) for sign in _MARGIN_SIGNS
        ]
        survival = np.exp(-np.exp(log_cumulative))
        return np.asarray(np.where(times <= self._baseline.end_times, survival, np.nan))

    def compute_quantiles(self, probabilities: FloatArray) -> FloatArray:
        """Return the first event times at which survival and its limits reach `1 - probabilities`.

        The shape is (3, row_count, probability_count), with NaN where a curve never does.
        """
        times = np.append(self._baseline.times, np.nan)
        targets = np.log(-np.log1p(-probabilities))
        quantiles = []
        for sign in _MARGIN_SIGNS:
            # A vectorized binary search for the last step at which log H is below the target.
            indices = np.zeros((len(self._predictor), len(probabilities)), np.intp)
            for bit in reversed(range(len(times).bit_length())):
                trial_indices = np.minimum(indices + (1 << bit), len(times) - 1)
                is_below = self._evaluate_log_cumulative(trial_indices, sign) < targets
                indices = np.where(is_below, trial_indices, indices)
            quantiles.append(times[indices])
        return np.array(quantiles)


def predict_curves(
    estimate: CoxEstimate, request: PredictionRequest, critical_value: float
) -> FloatArray:
    """Return survival or quantiles with lower and upper limits, shape (3, row_count, grid_size).

    Rows with a missing covariate get NaN.
    """
    covariates = request.datasets[0].covariates
    is_complete = covariates.design_matrix.flag_complete_rows()
    results = np.full((3, len(is_complete), len(request.grid)), np.nan)
    assert estimate.baseline
    for stratum, indices in enumerate(iter_group_indices(covariates.stratum, len(is_complete))):
        if not len(rows := indices[is_complete[indices]]):
            continue
        baseline = estimate.baseline.get_stratum(stratum)
        curves = CoxCurves(estimate, baseline, covariates.take(rows).matrix[1:], critical_value)
        compute = (
            curves.compute_quantiles if request.grid_column == "p" else curves.compute_survival
        )
        results[:, rows] = compute(request.grid)
    return results
