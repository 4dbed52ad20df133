"""Intervals for any quantity: by the delta method, or from draws of the coefficients."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from hazardry.arrays import FloatArray, IndexArray
from hazardry.errors import make_unknown_name_error
from hazardry.estimation.cure_profile import ProfileTrace
from hazardry.estimation.fitted_model import FittedModel
from hazardry.estimation.mle import SecondaryMaximum
from hazardry.inference.bootstrap import bootstrap_coefficients
from hazardry.keywords import IntervalKeywords
from hazardry.model.parameters import LOG_ZERO
from hazardry.numerics.critical_values import compute_critical_value
from hazardry.numerics.dual import Dual
from hazardry.prediction.curves.parameter_values import ParameterValues, get_point_estimate
from hazardry.prediction.intervals.arguments import validate_draws, validate_interval_keywords
from hazardry.prediction.intervals.base import (
    IntervalMethod,
    JointEvaluator,
    QuantityEvaluator,
    evaluate_link_at_draws,
)
from hazardry.prediction.links import LinkedQuantity
from hazardry.runtime.rng import make_rng
lazy from hazardry.prediction.frailty.conditioning import (
    linearize_group_frailties,
    linearize_median_frailty,
)

# The default `draws` for each `interval`. Each bootstrap draw costs a refit, so it has fewer.
_DEFAULT_DRAW_COUNTS = {"delta": 0, "normal": 2000, "bootstrap": 500}
# The number of normal draws that replace the delta method where a quantity may be infinite.
_FALLBACK_DRAW_COUNT = 500
# Slices of a likelihood region. The nearest to any direction reaches 99.5% of the half-width.
_SLICE_ANGLES = np.linspace(0, np.pi, 17)


@dataclass(frozen=True)
class DeltaMethod(IntervalMethod):
    """Wald intervals on the link scale, widened where the likelihood is irregular."""

    # Flat directions are the last columns of the covariance factor. Draws do not move along them.
    flat_direction_count: int = 0
    secondary_maxima: Sequence[SecondaryMaximum] = ()
    # Computes `FittedModel.cure_trace`, which only some quantities need.
    get_cure_trace: Callable[[], ProfileTrace | None] = lambda: None

    def _compute_percentile_limits(self, sample: FloatArray) -> FloatArray:
        """Return the lower and upper percentiles of `sample` over its first axis.

        NaN values are ignored. They come from invalid draws, such as a spline that decreases.
        """
        indices = self.compute_limit_indices((~np.isnan(sample)).sum(axis=0))
        return np.take_along_axis(np.sort(sample, axis=0), np.array(indices), axis=0)

    def summarize_roots(
        self,
        log_times: FloatArray,
        compute_standard_errors: Callable[[], FloatArray],
        locate_roots: Callable[[ParameterValues], FloatArray],
    ) -> FloatArray:
        margins = compute_critical_value(self.level) * compute_standard_errors()
        return np.array([log_times, log_times - margins, log_times + margins])

    def summarize_jointly(self, methods: Sequence[Self], evaluate: JointEvaluator) -> FloatArray:
        points = [method.point for method in methods]
        quantity, (center, lower, upper) = self._compute_joint_limits(methods, evaluate)
        for index, method in enumerate(methods):
            # One model at a time moves to another maximum of its likelihood.
            for point, half_width in method.get_secondary_regions():
                link = evaluate([*points[:index], point, *points[index + 1 :]]).link
                limits = compute_wald_limits(link, half_width)[:, 0]
                lower, upper = np.fmin(lower, limits[0]), np.fmax(upper, limits[1])
        return quantity.to_natural_values(np.array([center, lower, upper]))

    def _compute_joint_limits(
        self, methods: Sequence[Self], evaluate: JointEvaluator
    ) -> tuple[LinkedQuantity, FloatArray]:
        """Return the quantity, and its estimate and two limits on the link scale."""
        quantity = evaluate([method.point for method in methods])
        limits = compute_wald_limits(quantity.link, compute_critical_value(self.level))[:, 0]
        return quantity, np.array([quantity.link.value[0], *limits])

    def summarize(self, evaluate: QuantityEvaluator, batch_size: int) -> FloatArray:
        quantity, link_limits = self.compute_limits(evaluate, batch_size)
        estimate = quantity.to_natural_values(quantity.link.value)
        first, second = (quantity.to_natural_values(limit) for limit in link_limits)
        # A decreasing inverse link, such as that of survival, reverses the order of the limits.
        return np.array([estimate, np.minimum(first, second), np.maximum(first, second)])

    def compute_limits(
        self, evaluate: QuantityEvaluator, batch_size: int
    ) -> tuple[LinkedQuantity, FloatArray]:
        """Return the quantity at the estimate, and its two limits on the link scale.

        The limits are Wald or profile limits, replaced by percentiles where draws are requested or
        needed, and then widened to cover any secondary maxima of the likelihood.
        """
        quantity = evaluate(self.point)
        if quantity.needs_cure_profile and len(quantity.link.tangents):
            limits = self._compute_profile_limits(evaluate, quantity.link.value)
        else:
            limits = compute_wald_limits(quantity.link, compute_critical_value(self.level))
        if self.draws or np.any(quantity.needs_simulation):
            simulated = self._compute_simulated_limits(evaluate, batch_size, quantity, limits)
            limits = np.where(bool(self.draws) | quantity.needs_simulation, simulated, limits)
        return quantity, self._widen_to_secondary_maxima(evaluate, limits)

    def _compute_simulated_limits(
        self,
        evaluate: QuantityEvaluator,
        batch_size: int,
        quantity: LinkedQuantity,
        analytic_limits: FloatArray,
    ) -> FloatArray:
        """Return percentile limits of the link, widened along any flat directions.

        The draws do not vary along those directions, so the result also covers the Wald interval
        along them or, for a quantity that needs the cure profile, the `analytic_limits`.
        """
        center = quantity.link.value
        draws = self.draws or self.sample_normal(_FALLBACK_DRAW_COUNT, make_rng(0))
        sample = evaluate_link_at_draws(draws, evaluate, batch_size).reshape(-1, *center.shape)
        limits = self._compute_percentile_limits(sample)
        if not self.flat_direction_count:
            return limits
        if quantity.needs_cure_profile:
            lower, upper = analytic_limits
        else:
            flat_tangents = quantity.link.tangents[-self.flat_direction_count :]
            margin = compute_critical_value(self.level) * np.linalg.norm(flat_tangents, axis=0)
            lower, upper = center - margin, center + margin
        return np.array([np.fmin(limits[0], lower), np.fmax(limits[1], upper)])

    def _widen_to_secondary_maxima(
        self, evaluate: QuantityEvaluator, limits: FloatArray
    ) -> FloatArray:
        """Return `limits` extended to cover the Wald interval around each secondary maximum."""
        lower, upper = limits
        for point, half_width in self.get_secondary_regions():
            link = evaluate(point).link
            margin = half_width * np.nan_to_num(link.standard_errors)
            lower = np.minimum(lower, link.value - margin)
            upper = np.maximum(upper, link.value + margin)
        return np.array([lower, upper])

    def get_secondary_regions(self) -> list[tuple[ParameterValues, float]]:
        """Return each other maximum in the likelihood region, and its radius in standard errors."""
        critical_deviance = compute_critical_value(self.level) ** 2
        return [
            (
                replace(
                    self.point,
                    coefficients=maximum.coefficients[None],
                    covariance_factor=maximum.covariance_factor,
                ),
                math.sqrt(critical_deviance - 2 * maximum.log_likelihood_gap),
            )
            for maximum in self.secondary_maxima
            if 2 * maximum.log_likelihood_gap < critical_deviance
        ]

    def _compute_profile_limits(
        self, evaluate: QuantityEvaluator, center: FloatArray
    ) -> FloatArray:
        """Return the range of the link over the likelihood region that the cure trace describes."""
        if (trace := self.get_cure_trace()) is None:
            return np.array([np.full_like(center, -np.inf), np.full_like(center, np.inf)])
        critical_value = compute_critical_value(self.level)
        lower = upper = center
        points, node_indices = trace.interpolate(critical_value * np.cos(_SLICE_ANGLES))
        for coefficients, node, angle in zip(points, node_indices, _SLICE_ANGLES, strict=True):
            factor = np.hstack([trace.factors[node], trace.flat_factors[node]])
            point = replace(self.point, coefficients=coefficients[None], covariance_factor=factor)
            link = evaluate(point).link
            margin = critical_value * math.sin(angle) * link.standard_errors
            lower, upper = np.fmin(lower, link.value - margin), np.fmax(upper, link.value + margin)
        return np.array([lower, upper])

    def sample_normal(self, draw_count: int, rng: np.random.Generator) -> ParameterValues:
        """Draw from the estimate's asymptotic distribution, which follows any cure trace."""
        layout = self.point.layout
        if trace := self.get_cure_trace():
            centers, node_indices = trace.interpolate(rng.normal(size=draw_count))
            steps = rng.normal(size=(draw_count, layout.size))
            for node, factor in enumerate(trace.factors):
                is_at_node = node_indices == node
                steps[is_at_node] = steps[is_at_node, : factor.shape[1]] @ factor.T
        else:
            error_count = self.point.covariance_factor.shape[1] - self.flat_direction_count
            centers = self.point.coefficients
            errors = rng.normal(size=(draw_count, error_count))
            steps = errors @ self.point.covariance_factor[:, :error_count].T
        coefficients = centers + steps
        # For a parameter x near 0, log(x) has a huge standard error and is far from normal, so
        # the step is taken in log(1 + x).
        log_centers = centers[:, layout.bounded_indices]
        log1p_steps = steps[:, layout.bounded_indices] / (1 + np.exp(-log_centers))
        log1p_draws = np.maximum(np.logaddexp(0, log_centers) + log1p_steps, np.exp(LOG_ZERO))
        coefficients[:, layout.bounded_indices] = log1p_draws + np.log(-np.expm1(-log1p_draws))
        return self.point.with_coefficients(coefficients)


@dataclass(frozen=True)
class SimulationMethod(DeltaMethod):
    """Percentile intervals from normal or bootstrap `draws` of the coefficients."""

    @classmethod
    def from_normal(
        cls, delta_method: DeltaMethod, draw_count: int, rng: np.random.Generator
    ) -> Self:
        """Take `draw_count` draws from the asymptotic distribution of the estimate."""
        return cls._from_draws(delta_method, delta_method.sample_normal(draw_count, rng))

    @classmethod
    def from_bootstrap(
        cls,
        delta_method: DeltaMethod,
        fitted_model: FittedModel,
        draw_count: int,
        rng: np.random.Generator,
        client: object,
    ) -> Self:
        """Refit the model to `draw_count` resamples, on any Dask `client`."""
        estimates = bootstrap_coefficients(fitted_model, draw_count, rng, client)
        point = delta_method.point
        frailty_error_count = len(point.covariance_factor) - point.layout.size
        frailty_errors = rng.normal(size=(draw_count, frailty_error_count))
        draws = point.with_coefficients(np.hstack([estimates, frailty_errors]))
        return cls._from_draws(delta_method, draws)

    @classmethod
    def _from_draws(cls, delta_method: DeltaMethod, draws: ParameterValues) -> Self:
        return cls(
            delta_method.point,
            delta_method.level,
            draws,
            delta_method.flat_direction_count,
            delta_method.secondary_maxima,
            delta_method.get_cure_trace,
        )

    def summarize_roots(
        self,
        log_times: FloatArray,
        compute_standard_errors: Callable[[], FloatArray],
        locate_roots: Callable[[ParameterValues], FloatArray],
    ) -> FloatArray:
        assert self.draws
        return np.vstack([log_times, self._compute_percentile_limits(locate_roots(self.draws))])

    def _compute_joint_limits(
        self, methods: Sequence[Self], evaluate: JointEvaluator
    ) -> tuple[LinkedQuantity, FloatArray]:
        quantity = evaluate([method.draws for method in methods if method.draws])
        center = evaluate([method.point.without_covariance for method in methods]).link.value[0]
        return quantity, np.array([center, *self._compute_percentile_limits(quantity.link.value)])


def compute_wald_limits(link: Dual, half_width: float) -> FloatArray:
    """Return the limits at `half_width` standard errors, shape (2, *link.value.shape)."""
    # A value that is infinite on this scale stays so under any small change.
    margins = np.where(np.isinf(link.value), 0, half_width * link.standard_errors)
    return np.array([link.value - margins, link.value + margins])


def build_interval_method(
    fitted_model: FittedModel,
    options: IntervalKeywords,
    *,
    is_averaged: bool,
    requested_groups: IndexArray | None = None,
) -> DeltaMethod:
    """Return the interval method that `options` select, conditional on any `frailty_at`.

    `is_averaged` is whether the prediction averages rows. `requested_groups` has the codes of the
    groups that frailty_at="group" needs, by default all.
    """
    validate_interval_keywords(options, "point")
    method_name, level = options.get("interval", "delta"), options.get("level", 0.95)
    if method_name not in _DEFAULT_DRAW_COUNTS:
        raise make_unknown_name_error("kind of interval", method_name, _DEFAULT_DRAW_COUNTS)
    compute_critical_value(level)  # Raises an error if `level` is invalid.
    point = get_point_estimate(fitted_model)
    frailty_at = options.get("frailty_at", "population")
    if frailty_at != "population" and point.layout.frailty:
        point = point.condition_on(
            linearize_median_frailty(fitted_model)
            if frailty_at == "typical"
            else linearize_group_frailties(
                fitted_model, is_averaged=is_averaged, requested_groups=requested_groups
            )
        )
    delta_method = DeltaMethod(
        point,
        level,
        flat_direction_count=len(fitted_model.estimate.flat_errors),
        secondary_maxima=() if point.frailty else fitted_model.estimate.secondary_maxima,
        get_cure_trace=lambda: None if point.frailty else fitted_model.cure_trace,
    )
    if method_name == "delta" or fitted_model.estimate.status == "unbounded":
        return delta_method
    draw_count, rng = validate_draws(
        options.get("draws", _DEFAULT_DRAW_COUNTS[method_name]), options.get("seed", 0)
    )
    if method_name == "normal":
        return SimulationMethod.from_normal(delta_method, draw_count, rng)
    return SimulationMethod.from_bootstrap(
        delta_method, fitted_model, draw_count, rng, options.get("client")
    )
