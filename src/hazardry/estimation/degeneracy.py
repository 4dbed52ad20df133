"""Detects points at which the density has a point mass or a discontinuity at single events."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hazardry.arrays import FloatArray
from hazardry.estimation.preconditioner import DataScales, Preconditioner
from hazardry.likelihood import kernels
from hazardry.likelihood.blocks import RowBlock
from hazardry.likelihood.curves import evaluate_log_curves
from hazardry.model.layout import ParameterLayout

# Sharpness is the largest derivative of log H with respect to log time. Above this, in units of
# the scale of log time, the density has a discontinuity or a point mass that fits single events.
_MAX_SHARPNESS = 50.0

# A log odds ratio below minus this has the same result with a non-degenerate baseline: the hazard
# stays near 0 until the baseline's H has offset the ratio, and then increases abruptly.
_MAX_LOG_ODDS_REDUCTION = 15.0
# That log odds ratio is evaluated this many standard deviations from the mean covariates.
_EXTREME_ROW_DEVIATIONS = 2

# At a discontinuity the density of log time stays near 1 / scale. This multiple is a point mass.
_POINT_MASS_DENSITY = 1e4


@dataclass(frozen=True, eq=False)
class DegeneracyTest:
    """Tests for a degenerate density, at points in the coordinates of the `preconditioner`."""

    layout: ParameterLayout
    preconditioner: Preconditioner
    blocks: Sequence[RowBlock]
    scales: DataScales

    def compute_scores(
        self, points: FloatArray, strata: list[int] | slice = slice(None)
    ) -> FloatArray:
        """Return the log ratio of the sharpness in `strata` to the plausible maximum, by point.

        A positive score means that the baseline is degenerate.
        """
        theta = self.layout.to_theta(self.preconditioner.to_coefficients(points))[:, :, strata]
        log_sharpness = self.layout.model.compute_log_sharpness(theta).max(axis=1)
        if self.layout.uses_odds:
            is_extreme = self._compute_log_odds_reductions(points) > _MAX_LOG_ODDS_REDUCTION
            if is_extreme.any():
                log_sharpness[is_extreme] = np.maximum(
                    log_sharpness[is_extreme], self._compute_event_log_sharpness(points[is_extreme])
                )
        return np.asarray(log_sharpness + math.log(self.scales.times.scale / _MAX_SHARPNESS))

    def compute_score(self, point: FloatArray) -> float:
        """Return the result of `compute_scores` for one point."""
        return float(self.compute_scores(point[None])[0])

    def is_density_degenerate(self, point: FloatArray) -> bool:
        """Return whether the baseline, or the curve at any event, exceeds the sharpness limit.

        This is necessary for a point mass, since `t f(t)` is at most d log H / d log t.
        """
        log_limit = math.log(_MAX_SHARPNESS / self.scales.times.scale)
        return (
            bool(self._compute_event_log_sharpness(point[None])[0] > log_limit)
            or self.compute_score(point) > 0
        )

    def has_point_mass(self, point: FloatArray) -> bool:
        """Return whether the density of log time at any event is that of a point mass."""
        log_limit = math.log(_POINT_MASS_DENSITY / self.scales.times.scale)
        return any(
            (log_derivative + log_cumulative - np.exp(log_cumulative) > log_limit).any()
            for log_cumulative, log_derivative in self._evaluate_events(point[None])
        )

    @cached_property
    def _log_odds_matrix(self) -> FloatArray:
        """The map from a point to the coefficients of u2 - u1, the log odds ratio.

        They are the intercept, and then one for each standardized design column.
        """
        expansion = self.layout.expansion
        expanded_coefficients = self.preconditioner.matrix @ expansion.matrix
        column_scales = np.diag([1, *np.sqrt(np.diag(self.scales.covariance))])
        predictors = expansion.compute_channels(
            expanded_coefficients[:, expansion.get_stratum_indices(0)], column_scales
        )
        return np.asarray(predictors[1] - predictors[0])

    def _compute_log_odds_reductions(self, points: FloatArray) -> FloatArray:
        """Return minus the log odds ratio of an extreme row, ignoring correlations of columns."""
        coefficients = points @ self._log_odds_matrix
        deviations = np.sqrt(np.vecdot(coefficients[:, 1:], coefficients[:, 1:]))
        return np.asarray(_EXTREME_ROW_DEVIATIONS * deviations - coefficients[:, 0])

    def _compute_event_log_sharpness(self, points: FloatArray) -> FloatArray:
        """Return the log of the largest d log H / d log t over the exact events, by point."""
        maxima = np.full(len(points), -np.inf)
        for _, log_derivatives in self._evaluate_events(points):
            maxima = np.fmax(maxima, np.fmax.reduce(log_derivatives, axis=1, initial=-np.inf))
        return maxima

    def _evaluate_events(self, points: FloatArray) -> Iterator[tuple[FloatArray, FloatArray]]:
        """Yield log H and log(d log H / d log t) by block, shape (point_count, event_count)."""
        coefficients = self.preconditioner.to_coefficients(points)
        for block in self.blocks:
            if block.kernel is not kernels.evaluate_point_terms:
                continue
            log_time, is_event = block.inputs[1], block.inputs[2] > 0
            log_cumulative, log_hazard = evaluate_log_curves(
                self.layout,
                coefficients,
                block.design_matrix,
                log_time[:, None],
                stratum=block.stratum,
                conditional=True,
            )[:, :, is_event, 0]
            yield log_cumulative, log_time[is_event] + log_hazard - log_cumulative
