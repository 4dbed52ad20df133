"""A Weibull model with an individual frailty, as a rate mixture (Vallejos and Steel, 2017).

Their cumulative hazard is `H = Z (t exp(-x'beta)) ** shape`. Their inverse Gaussian has mean theta
and their inverse gamma has scale 1, so for those two their Z is ours times the exponential of the
frailty's unconstrained parameter.
"""

import numpy as np
import pandas as pd
from scipy.special import gammaln, logsumexp

from hazardry.arrays import FloatArray
from hazardry.errors import DataError
from hazardry.estimation.fitted_model import FittedModel
from hazardry.likelihood import kernels
from hazardry.likelihood.curves import evaluate_log_curves
from hazardry.model.frailty.base import LOG_VARIANCE_ZERO
from hazardry.numerics.critical_values import compute_critical_value
from hazardry.prediction.frailty.log_distribution import LogFrailtyDistribution
from hazardry.prediction.intervals.credible import CredibleIntervalMethod
from hazardry.summaries.coefficients import ReportedCoefficients

_RESCALED_DISTRIBUTIONS = ("invgauss", "invgamma")
_UNDEFINED_CV_NOTE = (
    "It does not exist{}: theta is at most 2 / shape, so the times have no variance."
)
# The step of the central differences for the delta method, in standard errors.
_DIFFERENCE_STEP = 1e-4
# A log cumulative hazard so low that a conditional moment of the frailty is the unconditional one.
_LOG_NEGLIGIBLE_HAZARD = -200.0
# The number of rows that are evaluated together, which bounds a (draw_count, row_count) array.
_ROW_CHUNK_SIZE = 128
# Kass and Raftery (1995) call odds of 3 to 1 positive evidence.
_OUTLIER_ODDS = 3


class _RateMixtureParameters:
    """The map from a model's coefficients to the `terms` of the rate-mixture table."""

    def __init__(self, fitted_model: FittedModel, coefficients: ReportedCoefficients) -> None:
        fitted_model.require_rate_mixture()
        self._layout = layout = fitted_model.estimate.layout
        self._distribution = fitted_model.frailty.distribution
        self._coefficients = coefficients
        rows = coefficients.rows
        self._effect_indices = [
            index for index, row in enumerate(rows) if row.block in layout.blocks
        ]
        self._has_shape = layout.model.baseline.name == "weibull"
        self._has_theta = bool(self._distribution.parameters)
        self.terms = ["intercept", *(rows[index].term for index in self._effect_indices)]
        if self._has_shape:
            self.terms.append("shape")
        if self._has_theta:
            self.terms.append("theta")
        self.terms += ["cv", "R_cv"]
        self.is_log_scale = np.arange(len(self.terms)) > len(self._effect_indices)

    def evaluate(self, points: FloatArray) -> FloatArray:
        """Return the terms with shape (point_count, term_count), the positive ones as logs."""
        reported = self._coefficients.to_reported(points).T
        name = self._distribution.name
        log_shape = reported[1] if self._has_shape else 0 * reported[0]
        frailty_theta = reported[-1] * self._has_theta
        inverse_shape = np.exp(-log_shape)
        intercept = -reported[0] + (
            inverse_shape * frailty_theta if name in _RESCALED_DISTRIBUTIONS else 0
        )
        effect_scale = inverse_shape if self._layout.structure.name == "ph" else 1
        columns = [intercept, *(-reported[self._effect_indices] * effect_scale)]
        if self._has_shape:
            columns.append(log_shape)
        if self._has_theta:
            columns.append(-frailty_theta if name in ("gamma", "invgamma") else frailty_theta)
        # 1 + cv ** 2 is the product of the Weibull's and the mixing distribution's moment ratios.
        log_weibull_ratio = gammaln(1 + 2 * inverse_shape) - 2 * gammaln(1 + inverse_shape)
        log_mixing_ratio = kernels.run_frailty_kernel(
            kernels.evaluate_log_mixing_ratio,
            self._distribution,
            inverse_shape[None],
            frailty_theta[None],
        )[0, 0]
        log_mixing_ratio = np.where(frailty_theta < LOG_VARIANCE_ZERO, 0, log_mixing_ratio)
        log_cv = np.log(np.expm1(log_weibull_ratio + log_mixing_ratio)) / 2
        log_cv_ratio = log_cv - np.log(np.expm1(log_weibull_ratio)) / 2
        return np.array([*columns, log_cv, log_cv_ratio]).T

    def to_natural_scale(self, values: FloatArray) -> FloatArray:
        return np.where(self.is_log_scale, np.exp(values), values)

    def build_table(
        self, intervals: FloatArray, standard_errors: FloatArray, notes: list[str]
    ) -> pd.DataFrame:
        """Return the table, given the estimates, lower and upper limits as rows of `intervals`."""
        return pd.DataFrame(
            {
                "term": self.terms,
                "estimate": intervals[0],
                "std_error": standard_errors,
                "lower": intervals[1],
                "upper": intervals[2],
                "note": notes,
            }
        )


def build_rate_mixture_table(
    fitted_model: FittedModel, coefficients: ReportedCoefficients, level: float
) -> pd.DataFrame:
    """Return the rate-mixture table of a maximum-likelihood fit, with delta-method intervals."""
    parameters = _RateMixtureParameters(fitted_model, coefficients)
    estimate = fitted_model.estimate
    steps = _DIFFERENCE_STEP * estimate.covariance_factor.T
    values = parameters.evaluate(
        estimate.coefficients + np.vstack([0 * estimate.coefficients, steps, -steps])
    )
    center = values[0]
    forward, backward = np.split(values[1:], 2)
    standard_errors = np.linalg.norm(forward - backward, axis=0) / (2 * _DIFFERENCE_STEP)
    standard_errors[(standard_errors == 0) | bool(len(estimate.flat_errors))] = np.nan
    margins = compute_critical_value(level) * standard_errors
    intervals = parameters.to_natural_scale(np.array([center, center - margins, center + margins]))
    notes = [
        _UNDEFINED_CV_NOTE.format("") if is_undefined else ""
        for is_undefined in np.isnan(center) & parameters.is_log_scale
    ]
    natural_errors = standard_errors * np.where(parameters.is_log_scale, intervals[0], 1)
    return parameters.build_table(intervals, natural_errors, notes)


def build_posterior_rate_mixture_table(
    fitted_model: FittedModel,
    coefficients: ReportedCoefficients,
    interval_method: CredibleIntervalMethod,
) -> pd.DataFrame:
    """Return the rate-mixture table of a posterior. An undefined cv counts as infinite."""
    parameters = _RateMixtureParameters(fitted_model, coefficients)
    values = parameters.to_natural_scale(parameters.evaluate(interval_method.draws.coefficients))
    notes = [
        _UNDEFINED_CV_NOTE.format(f" in {fraction:.1%} of the draws") if fraction else ""
        for fraction in np.isnan(values).mean(axis=0)
    ]
    values[np.isnan(values)] = np.inf
    intervals = interval_method.summarize_sample(values)
    return parameters.build_table(intervals, values.std(axis=0, ddof=1), notes)


def build_outlier_table(fitted_model: FittedModel, draws: FloatArray) -> pd.DataFrame:
    """Return each row's Bayes factor for a frailty fixed at a reference value against a free one.

    `draws` has shape (draw_count, coefficient_count).
    """
    fitted_model.require_rate_mixture()
    data = fitted_model.require_training_data()
    outcome = data.outcome
    layout = fitted_model.estimate.layout
    distribution = fitted_model.frailty.distribution
    if outcome.upper is not None or outcome.entry is not None:
        raise DataError(
            "`outliers` supports only exact and right-censored rows with no entry time."
        )
    frailty_theta = layout.to_theta(draws)[-1] * bool(distribution.parameters)
    median_theta = np.median(frailty_theta, axis=0, keepdims=True)

    def log_moment(order: FloatArray | float, log_s: FloatArray, theta: FloatArray) -> FloatArray:
        """Return log E[Z ** order exp(-s Z)], where s is the conditional cumulative hazard."""
        kernel = kernels.evaluate_log_moment
        return np.asarray(kernels.run_frailty_kernel(kernel, distribution, log_s, theta, order)[0])

    # The reference frailty is the mean at the posterior medians, or the median if there is no mean.
    log_reference = log_moment(1, np.full((1, 1), _LOG_NEGLIGIBLE_HAZARD), median_theta)
    if distribution.name == "invgamma" and median_theta >= 0:
        log_frailty = LogFrailtyDistribution(distribution, median_theta.item())
        log_reference = log_frailty.compute_quantiles(np.array([0.5]))
    is_rescaled = distribution.name in _RESCALED_DISTRIBUTIONS
    log_reference = log_reference + (median_theta - frailty_theta) * is_rescaled
    points = np.vstack([np.median(draws, axis=0), draws])
    log_bayes_factors = np.empty(len(data.counts))
    for start in range(0, len(log_bayes_factors), _ROW_CHUNK_SIZE):
        chunk = slice(start, start + _ROW_CHUNK_SIZE)
        is_event = outcome.is_exact[chunk]
        log_times = np.log(outcome.time[chunk, None])
        log_cumulative = evaluate_log_curves(
            layout, points, data.covariates.design_matrix.take(chunk), log_times, conditional=True
        )[0, :, :, 0]
        at_median, at_draws = log_cumulative[:1], log_cumulative[1:]
        # Censoring is evidence of a lower frailty than an event is, so its reference is lower.
        log_moments = [log_moment(order, at_median, median_theta) for order in range(3)]
        log_correction = 2 * log_moments[1] - log_moments[0] - log_moments[2]
        row_log_reference = log_reference + np.where(is_event, 0, log_correction)
        log_ratios = (
            is_event * row_log_reference
            - np.exp(row_log_reference + at_draws)
            - log_moment(is_event.astype(float), at_draws, frailty_theta)
        )
        log_bayes_factors[chunk] = logsumexp(log_ratios, axis=0) - np.log(len(draws))
    return pd.DataFrame(
        {
            "row": data.labels.to_flat_index(),
            "time": outcome.time,
            "event": outcome.is_exact,
            "bayes_factor": np.exp(log_bayes_factors),
            "outlier": log_bayes_factors < -np.log(_OUTLIER_ODDS),
        }
    )
