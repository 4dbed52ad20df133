"""Cox's partial likelihood, with Efron's or Breslow's treatment of ties."""

import contextlib
import functools
from dataclasses import dataclass

import numpy as np

from hazardry.arrays import BoolArray, FloatArray, IndexArray
from hazardry.data.centering import OUTLIER_TOLERANCE
from hazardry.data.model_data import ModelData
from hazardry.data.risk_sets import RiskSets
from hazardry.errors import DataError, FitError
from hazardry.optimize.evaluation import BatchEvaluation
from hazardry.optimize.trust_region import maximize_trust_region

TIE_METHODS = ("efron", "breslow")
# Efron's method stores several values for each event, so this limit bounds its memory.
_MAX_EVENTS = 50_000_000
# The square of a sum of relative risks with this log is still finite.
_MAX_LOG_RISK = 300
# The predicted improvement at which the optimizer stops.
_OPTIMIZER_TOLERANCE = 1e-10
# The log-likelihood is concave, so only a diverging coefficient should reach this limit.
_MAX_ITERATIONS = 100
# The smallest curvature that is inverted, for rows of weight 1.
_CURVATURE_FLOOR = 1e-8
# A direction is flat if its curvature is within this factor of the floor.
_FLAT_CURVATURE_FACTOR = 1e3
# Newton's step vanishes at a maximum, so a direction with a longer step than this is also flat.
_MAX_NEWTON_STEP = 0.01
# A coefficient diverges if flat directions change it by this fraction of what any direction can.
_FLAT_TOLERANCE = 1e-3


class CoxData:
    """The risk sets of all strata, and the steps in which tied events leave them.

    Efron's method removes d tied events in d steps, each of which takes 1 / d of every event's
    risk. Breslow's method has one step for each event time.
    """

    def __init__(self, data: ModelData, ties: str) -> None:
        # With shape (column_count, row_count).
        self.matrix = data.covariates.matrix[1:]
        self.strata = data.covariates.stratum
        self.stratum_count = len(data.design.stratum_levels) or 1
        self.risk_sets = risk_sets = RiskSets(data.outcome, data.weights, self.strata)
        step_counts = np.ones(len(risk_sets.times), np.intp)
        if ties == "efron":
            step_counts = risk_sets.sum_over_events(data.counts).astype(np.intp)
        if step_counts.sum() > _MAX_EVENTS:
            raise DataError(f'With over {_MAX_EVENTS:,} events, use ties="breslow".')
        # For each step: its event time, the fraction of the tied events' risk that earlier steps
        # removed, and its part of their weight.
        self.step_time_indices = time_indices = np.arange(len(step_counts)).repeat(step_counts)
        first_steps = np.cumsum(step_counts) - step_counts
        step_ranks = np.arange(step_counts.sum()) - first_steps[time_indices]
        self.removed_fractions = step_ranks / step_counts[time_indices]
        self.step_weights = (risk_sets.events / step_counts)[time_indices]

    def compute_stratum_maxima(self, values: FloatArray) -> FloatArray:
        """Return the maximum of the rows' `values` in each stratum."""
        if self.strata is None:
            return np.asarray(values.max(keepdims=True))
        maxima = np.full(self.stratum_count, -np.inf)
        np.maximum.at(maxima, self.strata, values)
        return maxima


class PartialLikelihood:
    """The log partial likelihood at one vector of coefficients, with its derivatives."""

    def __init__(self, data: CoxData, coefficients: FloatArray) -> None:
        self.risk_sets = risk_sets = data.risk_sets
        self.matrix = data.matrix
        predictor = coefficients @ self.matrix
        # Relative risks and the baseline hazard refer to a row whose predictor is its stratum's
        # origin. That is the midrange, so that neither extreme underflows or overflows.
        maxima = data.compute_stratum_maxima(predictor)
        minima = -data.compute_stratum_maxima(-predictor)
        self.origins = maxima - np.minimum((maxima - minima) / 2, _MAX_LOG_RISK)
        predictor -= self.origins[0 if data.strata is None else data.strata]
        self.relative_risks = np.exp(predictor)
        weighted_risks = risk_sets.weights * self.relative_risks
        time_indices, removed_fractions = data.step_time_indices, data.removed_fractions
        denominators = (
            risk_sets.sum_over_risk_sets(weighted_risks)[time_indices]
            - removed_fractions * risk_sets.sum_over_events(weighted_risks)[time_indices]
        )
        self._event_weights = risk_sets.weights * risk_sets.has_event
        self.value = self._event_weights @ predictor - data.step_weights @ np.log(denominators)

        def sum_over_steps(power: int) -> list[FloatArray]:
            """Return each time's sum of weight * fraction**k / denominator**power, k <= power."""
            terms = data.step_weights / denominators**power
            sums = (
                np.bincount(time_indices, terms * removed_fractions**k, len(risk_sets.times))
                for k in range(power + 1)
            )
            return [np.asarray(values, float) for values in sums]

        # The baseline hazard's jumps, and the part of each to which its own events are not exposed.
        self.jumps, self._tie_corrections = sum_over_steps(1)
        self.jump_variances, linear_sums, quadratic_sums = sum_over_steps(2)
        # Risk-weighted sums of the covariates, with shape (column_count, time_count).
        weighted_columns = weighted_risks * self.matrix
        self._risk_set_sums, self._event_sums = (
            np.array([sum_rows(column) for column in weighted_columns]).reshape(
                len(self.matrix), -1
            )
            for sum_rows in (risk_sets.sum_over_risk_sets, risk_sets.sum_over_events)
        )
        # The jumps and their corrections, each times the mean covariates of the risk set.
        self.mean_jumps = self.jump_variances * self._risk_set_sums - linear_sums * self._event_sums
        self._mean_tie_corrections = (
            linear_sums * self._risk_set_sums - quadratic_sums * self._event_sums
        )

    def _accumulate_jumps(self, jumps: FloatArray, tie_corrections: FloatArray) -> FloatArray:
        """Return each row's relative risk times the sum of `jumps` over its time at risk."""
        risk_sets = self.risk_sets
        sums = risk_sets.sum_over_times_at_risk(jumps)
        sums[..., risk_sets.has_event] -= tie_corrections[..., risk_sets.event_time_indices]
        return np.asarray(sums * self.relative_risks)

    def compute_derivatives(
        self, time_weights: FloatArray | float = 1.0
    ) -> tuple[FloatArray, FloatArray]:
        """Return the score and the information, with the event times weighted by `time_weights`."""
        risk_sets = self.risk_sets
        weights = np.broadcast_to(time_weights, len(self.jumps))
        expected = risk_sets.weights * self._accumulate_jumps(
            weights * self.jumps, weights * self._tie_corrections
        )
        observed = self._event_weights * np.append(0, weights)[risk_sets.stop_indices]
        mean_products = (weights * self.mean_jumps) @ self._risk_set_sums.T
        mean_products -= (weights * self._mean_tie_corrections) @ self._event_sums.T
        score = self.matrix @ (observed - expected)
        return score, (self.matrix * expected) @ self.matrix.T - mean_products

    def compute_schoenfeld_residuals(self) -> FloatArray:
        """Return the covariates minus their risk set's mean, shape (column_count, event_count)."""
        risk_sets = self.risk_sets
        sums = self.jumps * self._risk_set_sums - self._tie_corrections * self._event_sums
        means = sums / risk_sets.events
        return np.asarray(
            self.matrix[:, risk_sets.has_event] - means[:, risk_sets.event_time_indices]
        )

    def compute_score_residuals(self, time_weights: FloatArray | float = 1.0) -> FloatArray:
        """Return each row's weighted contribution to the score, shape (column_count, row_count).

        The event times are weighted by `time_weights`.
        """
        risk_sets = self.risk_sets
        weights = np.broadcast_to(time_weights, len(self.jumps))
        residuals = self._accumulate_jumps(
            weights * self.mean_jumps, weights * self._mean_tie_corrections
        )
        residuals -= self.matrix * self._accumulate_jumps(
            weights * self.jumps, weights * self._tie_corrections
        )
        residuals[:, risk_sets.has_event] += (
            self.compute_schoenfeld_residuals() * weights[risk_sets.event_time_indices]
        )
        return residuals * risk_sets.weights


@dataclass(frozen=True, kw_only=True)
class BaselineHazard:
    """The jumps of the cumulative baseline hazard at the event times, concatenated over strata."""

    # These three have shape (time_count,).
    times: FloatArray
    jumps: FloatArray
    jump_variances: FloatArray
    # Each jump times the mean covariates of its risk set, shape (column_count, time_count).
    mean_jumps: FloatArray
    # The index of each stratum's first time, followed by `time_count`.
    bounds: IndexArray
    # For each stratum: the predictor at which the baseline applies, and the end of follow-up.
    origins: FloatArray
    end_times: FloatArray

    def get_stratum(self, index: int) -> BaselineHazard:
        """Return the baseline of the stratum at `index`."""
        start, stop = self.bounds[index : index + 2]
        return BaselineHazard(
            times=self.times[start:stop],
            jumps=self.jumps[start:stop],
            jump_variances=self.jump_variances[start:stop],
            mean_jumps=self.mean_jumps[:, start:stop],
            bounds=np.array([0, stop - start]),
            origins=self.origins[index : index + 1],
            end_times=self.end_times[index : index + 1],
        )


@dataclass(frozen=True, kw_only=True)
class CoxEstimate:
    """The maximum of the partial likelihood."""

    coefficients: FloatArray
    inverse_information: FloatArray
    # A factor F of the covariance `F @ F.T`, which is the sandwich estimate for a robust fit.
    covariance_factor: FloatArray
    # A mask of the coefficients that have no finite estimate.
    is_diverging: BoolArray
    log_likelihood: float
    null_log_likelihood: float
    # A loaded model has no partial likelihood, and a `baseline` only if it was saved with one.
    partial_likelihood: PartialLikelihood | None
    baseline: BaselineHazard | None


def maximize_partial_likelihood(data: ModelData, ties: str) -> CoxEstimate:
    """Maximize the partial likelihood of `data`, with `ties` as "efron" or "breslow".

    Newton's method runs in coordinates in which the covariates are orthonormal.
    """
    cox_data, design = CoxData(data, ties), data.design
    # An offset's coefficient is fixed at 1, and the others start from 0.
    null_coefficients = np.isin(design.names, list(design.offset_columns)).astype(float)
    is_free = null_coefficients == 0
    covariance, start = data.covariance, null_coefficients
    null_value = None
    if data.outlier_mask is not None:
        # A censored row can only lower the partial likelihood. If the outliers do not lower the
        # maximum of the other rows, then that is the maximum of all the rows.
        with contextlib.suppress(DataError, FitError):
            inliers = data.drop_outliers()
            estimate = maximize_partial_likelihood(inliers, ties)
            value = PartialLikelihood(cox_data, estimate.coefficients).value
            if value > estimate.log_likelihood - OUTLIER_TOLERANCE:
                null_value = PartialLikelihood(cox_data, null_coefficients).value
                covariance, start = inliers.covariance, estimate.coefficients
    cholesky_factor = np.linalg.cholesky(covariance[np.ix_(is_free, is_free)])
    # Maps coordinates to coefficients, with shape (free_count, column_count).
    basis = np.linalg.inv(cholesky_factor) @ np.eye(len(is_free))[is_free]
    value_history: list[float] = []

    @functools.lru_cache(maxsize=1)
    def build_likelihood(*point: float) -> PartialLikelihood:
        return PartialLikelihood(cox_data, null_coefficients + np.array(point) @ basis)

    def evaluate_objective(points: FloatArray) -> BatchEvaluation:
        likelihood = build_likelihood(*points[0])
        score, information = likelihood.compute_derivatives()
        is_finite = np.isfinite(likelihood.value + np.sum(information))
        value_history.append(float(likelihood.value) if is_finite else -np.inf)
        hessian = -(basis @ information @ basis.T)
        return BatchEvaluation(np.array(value_history[-1:]), (basis @ score)[None], hessian[None])

    (optimum,) = maximize_trust_region(
        evaluate_objective,
        [start[is_free] @ cholesky_factor],
        tolerance=_OPTIMIZER_TOLERANCE,
        max_iterations=_MAX_ITERATIONS,
    )
    if optimum.value == -np.inf:
        raise FitError("The partial likelihood is not defined. Check the weights and covariates.")

    model = optimum.build_quadratic_model()
    curvature_floor = _CURVATURE_FLOOR * data.weights.mean()
    curvatures = np.maximum(model.eigenvalues, curvature_floor)
    is_flat = model.eigenvalues < _FLAT_CURVATURE_FACTOR * curvature_floor
    is_flat |= np.abs(model.gradient) > _MAX_NEWTON_STEP * curvatures
    directions = basis.T @ model.eigenvectors
    flat_changes = np.linalg.norm(directions[:, is_flat], axis=1)
    factor = (directions / np.sqrt(curvatures))[:, ~is_flat]
    inverse_information = factor @ factor.T
    likelihood = build_likelihood(*optimum.x)
    if data.is_robust:
        influences = inverse_information @ likelihood.compute_score_residuals()
        factor = np.linalg.qr(data.sum_by_independent_unit(influences).T)[1].T
    risk_sets = cox_data.risk_sets
    baseline = BaselineHazard(
        times=risk_sets.times,
        jumps=likelihood.jumps,
        jump_variances=likelihood.jump_variances,
        mean_jumps=likelihood.mean_jumps,
        bounds=np.searchsorted(risk_sets.time_strata, np.arange(cox_data.stratum_count + 1)),
        origins=likelihood.origins,
        end_times=cox_data.compute_stratum_maxima(data.outcome.time),
    )
    return CoxEstimate(
        coefficients=null_coefficients + optimum.x @ basis,
        inverse_information=inverse_information,
        covariance_factor=factor,
        is_diverging=flat_changes > _FLAT_TOLERANCE * np.linalg.norm(directions, axis=1),
        log_likelihood=optimum.value,
        null_log_likelihood=value_history[0] if null_value is None else float(null_value),
        partial_likelihood=likelihood,
        baseline=baseline,
    )
