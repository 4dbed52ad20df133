"""The Kaplan-Meier and Nelson-Aalen estimates of one group, and their derived quantities."""

import numpy as np

from hazardry.arrays import FloatArray
from hazardry.data.risk_sets import RiskSets
from hazardry.errors import make_unknown_name_error

_INTERVAL_SCALES = ("loglog", "log", "plain")
# Survival within this of a quantile's target equals it, which allows for rounding in the product.
_QUANTILE_TOLERANCE = 1e-9
# The default bandwidth is this factor times the standard deviation of the event times, times their
# effective count to the power -1/5.
_BANDWIDTH_FACTOR = 0.75
# The smoothed hazard's resolution. Its kernel matrix has the square of this many elements.
_HAZARD_BIN_COUNT = 500
# The smoothed hazard is too noisy to report with fewer rows at risk than this.
_MIN_ROWS_AT_RISK = 10
# For a small group, that minimum is lowered to this fraction of its largest risk set.
_MIN_FRACTION_AT_RISK = 0.25


def _accumulate_from_zero(values: FloatArray) -> FloatArray:
    return np.asarray(np.cumulative_sum(values, include_initial=True))


def _sum_squared_influences(risk_sets: RiskSets, denominators: FloatArray) -> FloatArray:
    """Return the infinitesimal jackknife variance before any event time and after each.

    The estimate's increment at each time is the sum of the martingale increments over its
    denominator: the number of survivors for log survival, and the number at risk for the hazard.
    """
    squared_weights = risk_sets.squared_weights
    assert squared_weights is not None
    jumps = np.where(denominators > 0, 1 / denominators, 0)
    compensator = _accumulate_from_zero(jumps * risk_sets.events / risk_sets.at_risk)
    at_entry, current = compensator[risk_sets.start_indices], compensator[1:]
    # A row at risk has the influence `at_entry - current`, plus the jump if it has its event then.
    # Expanding the square gives sums of the powers of `at_entry`.
    risk_moments = [
        risk_sets.sum_over_risk_sets(squared_weights * at_entry**power) for power in range(3)
    ]
    event_moments = [
        risk_sets.sum_over_events(squared_weights * at_entry**power) for power in range(2)
    ]
    at_risk_sums = risk_moments[2] - 2 * current * risk_moments[1] + current**2 * risk_moments[0]
    at_risk_sums += jumps * (2 * event_moments[1] + (jumps - 2 * current) * event_moments[0])
    final_squares = squared_weights * risk_sets.sum_residuals(jumps) ** 2
    exit_sums = np.bincount(risk_sets.stop_indices, final_squares, len(compensator))
    return np.append(0, np.maximum(at_risk_sums, 0) + np.cumsum(exit_sums)[:-1])


class ProductLimitEstimator:
    """The survival and cumulative hazard of one group. Its methods return the columns of a table.

    Confidence intervals extend `critical_value` standard errors to each side. `scale` is the
    transformation of survival on which they are symmetric.
    """

    def __init__(self, risk_sets: RiskSets, critical_value: float, scale: str = "loglog") -> None:
        if scale not in _INTERVAL_SCALES:
            raise make_unknown_name_error("scale", scale, _INTERVAL_SCALES)
        self.risk_sets = risk_sets
        self.critical_value = critical_value
        self.scale = scale
        self.end_time = float(risk_sets.outcome.time.max())
        survival, events, at_risk = risk_sets.survival, risk_sets.events, risk_sets.at_risk
        self._greenwood_terms = events / at_risk / (at_risk - events)
        if risk_sets.squared_weights is None:
            log_survival_variances = _accumulate_from_zero(self._greenwood_terms)
            hazard_variances = _accumulate_from_zero(events / at_risk**2)
        else:
            log_survival_variances = _sum_squared_influences(risk_sets, at_risk - events)
            hazard_variances = _sum_squared_influences(risk_sets, at_risk)
        relative_errors = np.sqrt(log_survival_variances)
        margins = np.array([[-critical_value], [critical_value]]) * relative_errors
        if scale == "loglog":
            bounds = survival ** np.exp(margins / np.log(survival))
        else:
            bounds = survival * (np.exp(margins) if scale == "log" else 1 + margins)
        lower, upper = np.where(survival > 0, bounds.clip(0, 1), np.nan)
        cumulative_hazard = _accumulate_from_zero(events / at_risk)
        error_factor = np.exp(
            np.nan_to_num(critical_value * np.sqrt(hazard_variances) / cumulative_hazard)
        )
        # Each has its value before the first event time, and then its value after each.
        self._step_functions = {
            "survival": survival,
            "std_error": survival * relative_errors,
            "lower": lower,
            "upper": upper,
            "cumulative_hazard": cumulative_hazard,
            "cumulative_hazard_lower": cumulative_hazard / error_factor,
            "cumulative_hazard_upper": cumulative_hazard * error_factor,
        }

    def _build_follow_up_mask(self, times: FloatArray) -> FloatArray:
        """Return NaN for `times` after follow-up, unless survival has reached 0, else 1."""
        is_defined = (times <= self.end_time) | (self.risk_sets.survival[-1] == 0)
        return np.asarray(np.where(is_defined, 1, np.nan))

    def evaluate(self, times: FloatArray) -> dict[str, FloatArray]:
        """Return the number at risk and the estimates at `times`."""
        step_indices, mask = (
            self.risk_sets.count_event_times(times),
            self._build_follow_up_mask(times),
        )
        columns = {
            name: values[step_indices] * mask for name, values in self._step_functions.items()
        }
        return {"time": times, "n_risk": self.risk_sets.compute_weight_at_risk(times), **columns}

    def tabulate(self) -> dict[str, FloatArray]:
        """Return the counts and the estimates at each event time."""
        risk_sets = self.risk_sets
        return {
            "time": risk_sets.times,
            "n_risk": risk_sets.at_risk,
            "n_events": risk_sets.events,
            **{name: values[1:] for name, values in self._step_functions.items()},
        }

    def compute_quantiles(self, probabilities: FloatArray) -> dict[str, FloatArray]:
        """Return the times at which survival and its limits cross `1 - probabilities`.

        If a curve is constant at exactly that value, the result is the midpoint of that segment.
        """
        times = np.append(self.risk_sets.times, np.nan)
        columns = {"p": probabilities}
        for column, curve in (("estimate", "survival"), ("lower", "lower"), ("upper", "upper")):
            running_minimum = np.fmin.accumulate(self._step_functions[curve])[1:]
            segment_starts, segment_ends = (
                times[np.searchsorted(-running_minimum, probabilities - 1 + offset)]
                for offset in (-_QUANTILE_TOLERANCE, _QUANTILE_TOLERANCE)
            )
            segment_ends = np.where(np.isnan(segment_ends), self.end_time, segment_ends)
            columns[column] = (segment_starts + segment_ends) / 2
        return columns

    def _integrate_survival(self, times: FloatArray) -> FloatArray:
        """Return the area under the survival curve from 0 to each of the `times`."""
        edges, survival = np.append(0, self.risk_sets.times), self.risk_sets.survival
        indices = self.risk_sets.count_event_times(times)
        edge_areas = _accumulate_from_zero(survival[:-1] * np.diff(edges))
        return np.asarray(edge_areas[indices] + survival[indices] * (times - edges[indices]))

    def compute_restricted_means(self, horizons: FloatArray) -> dict[str, FloatArray]:
        """Return the restricted mean survival time up to each of the `horizons`."""
        areas = self._integrate_survival(horizons) * self._build_follow_up_mask(horizons)
        event_areas = self._integrate_survival(self.risk_sets.times)
        errors = np.sqrt(
            [self._compute_area_variance(np.maximum(area - event_areas, 0)) for area in areas]
        )
        return {
            "time": horizons,
            "estimate": areas,
            "std_error": errors,
            "lower": np.maximum(areas - self.critical_value * errors, 0),
            "upper": np.minimum(areas + self.critical_value * errors, horizons),
        }

    def _compute_area_variance(self, remaining_areas: FloatArray) -> float:
        """Return an area's variance, from the `remaining_areas` after each event time."""
        risk_sets = self.risk_sets
        if risk_sets.squared_weights is None:
            return float(remaining_areas**2 @ np.nan_to_num(self._greenwood_terms, posinf=0))
        survivors = risk_sets.at_risk - risk_sets.events
        influences = risk_sets.sum_residuals(
            remaining_areas / np.where(survivors > 0, survivors, np.inf)
        )
        return float(influences**2 @ risk_sets.squared_weights)

    def compute_total_time_on_test(self) -> dict[str, FloatArray]:
        """Return the total time on test and the failure probability, each scaled to end at 1."""
        times = np.append(0, self.risk_sets.times)
        probabilities, areas = 1 - self.risk_sets.survival, self._integrate_survival(times)
        return {
            "time": times,
            "failed": probabilities / probabilities[-1],
            "ttt": areas / areas[-1],
        }

    def estimate_smoothed_hazard(self, bandwidth: float | None = None) -> dict[str, FloatArray]:
        """Return the hazard as the ratio of kernel-smoothed events to kernel-smoothed exposure.

        The ratio needs no boundary correction. `bandwidth` is the standard deviation of the
        Gaussian kernel, in units of time.
        """
        risk_sets = self.risk_sets
        if len(risk_sets.times) < 2:
            return dict.fromkeys(("time", "estimate", "lower", "upper"), np.zeros(0))
        event_variances = risk_sets.events
        if risk_sets.squared_weights is not None:
            event_variances = risk_sets.sum_over_events(risk_sets.squared_weights)
        if bandwidth is None:
            deviation = np.sqrt(np.cov(risk_sets.times, aweights=risk_sets.events, ddof=0))
            effective_count = risk_sets.events.sum() ** 2 / event_variances.sum()
            bandwidth = float(_BANDWIDTH_FACTOR * deviation * effective_count**-0.2)
        edges = np.linspace(0, self.end_time, _HAZARD_BIN_COUNT + 1)
        times, bin_width = (edges[1:] + edges[:-1]) / 2, edges[1]
        bin_events, bin_variances = (
            np.histogram(risk_sets.times, edges, weights=weights)[0]
            for weights in (risk_sets.events, event_variances)
        )
        at_risk = risk_sets.compute_weight_at_risk(times)
        kernel = np.exp(-0.5 * (np.subtract.outer(times, times) / bandwidth) ** 2)
        smoothed_events = kernel @ bin_events
        hazard = smoothed_events / (kernel @ at_risk * bin_width)
        error_factor = np.exp(
            self.critical_value * np.sqrt(kernel**2 @ bin_variances) / smoothed_events
        )
        columns = {
            "time": times,
            "estimate": hazard,
            "lower": hazard / error_factor,
            "upper": hazard * error_factor,
        }
        is_reliable = at_risk >= min(
            _MIN_ROWS_AT_RISK * risk_sets.weights.min(), at_risk.max() * _MIN_FRACTION_AT_RISK
        )
        return {name: values[is_reliable] for name, values in columns.items()}
