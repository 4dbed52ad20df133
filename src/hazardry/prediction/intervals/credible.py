"""Estimates and credible intervals from posterior draws."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from hazardry.arrays import FloatArray, IndexArray
from hazardry.bayes.sampling import PosteriorDraws
from hazardry.data.design import Design
from hazardry.errors import make_unknown_name_error
from hazardry.estimation.fitted_model import FittedModel
from hazardry.keywords import IntervalKeywords
from hazardry.numerics.critical_values import compute_critical_value
from hazardry.prediction.curves.parameter_values import ParameterValues, SampledFrailty
from hazardry.prediction.intervals.arguments import validate_draws, validate_interval_keywords
from hazardry.prediction.intervals.base import (
    IntervalMethod,
    JointEvaluator,
    QuantityEvaluator,
    evaluate_link_at_draws,
)
from hazardry.prediction.request import PredictionRequest, compute_chunk_size, map_chunks

# The valid values of two keywords, with the default first.
_KEYWORD_CHOICES = {"interval": ("equal_tailed", "hpd"), "point": ("median", "mean")}


@dataclass(frozen=True, kw_only=True)
class CredibleIntervalMethod(IntervalMethod):
    """Summaries of posterior `draws`. `point` is the mode, at which roots are first located."""

    draws: ParameterValues
    # Whether intervals have the highest posterior density, rather than equal tails.
    uses_hpd: bool
    # Whether the estimate is the posterior mean, rather than the median.
    uses_mean: bool

    def summarize_sample(self, sample: FloatArray) -> FloatArray:
        """Return the estimates and both limits of `sample` over its first axis, ignoring NaN."""
        sorted_sample = np.sort(sample, axis=0)
        valid_counts = (~np.isnan(sample)).sum(axis=0)

        def get_order_statistics(*indices: IndexArray) -> FloatArray:
            return np.take_along_axis(sorted_sample, np.array(indices), axis=0)

        if self.uses_mean:
            estimate = np.nansum(sample, axis=0) / valid_counts
        else:
            estimate = get_order_statistics((valid_counts - 1) // 2, valid_counts // 2).mean(axis=0)
        if self.uses_hpd:
            index_span = min(int(self.level * len(sample)), len(sample) - 1)
            widths = sorted_sample[index_span:] - sorted_sample[: len(sample) - index_span]
            lower_indices = np.argmin(np.nan_to_num(widths, nan=np.inf), axis=0)
            upper_indices = np.minimum(lower_indices + index_span, valid_counts - 1)
        else:
            lower_indices, upper_indices = self.compute_limit_indices(valid_counts)
        return np.array([estimate, *get_order_statistics(lower_indices, upper_indices)])

    def summarize_jointly(self, methods: Sequence[Self], evaluate: JointEvaluator) -> FloatArray:
        quantity = evaluate([method.draws for method in methods])
        return self.summarize_sample(quantity.to_natural_values(quantity.link.value))

    def summarize_roots(
        self,
        log_times: FloatArray,
        compute_standard_errors: Callable[[], FloatArray],
        locate_roots: Callable[[ParameterValues], FloatArray],
    ) -> FloatArray:
        summary = np.log(self.summarize_sample(np.exp(locate_roots(self.draws))))
        # If most draws have no root in range, the estimate falls back to the root at the mode.
        return np.vstack([np.where(np.isfinite(summary[0]), summary[0], log_times), summary[1:]])

    def sample_quantity(self, evaluate: QuantityEvaluator, batch_size: int) -> FloatArray:
        """Return a quantity at every draw, with shape (draw_count, label_count, grid_size)."""
        quantity = evaluate(self.point)
        link_sample = evaluate_link_at_draws(self.draws, evaluate, batch_size)
        return quantity.to_natural_values(link_sample.reshape(-1, *quantity.link.value.shape))

    def summarize(self, evaluate: QuantityEvaluator, batch_size: int) -> FloatArray:
        return self.summarize_sample(self.sample_quantity(evaluate, batch_size))

    def thin(self, max_draw_count: int) -> CredibleIntervalMethod:
        """Return this method with at most `max_draw_count` evenly spaced draws."""
        coefficients = self.draws.coefficients
        draw_count = min(max_draw_count, len(coefficients))
        draw_indices = np.linspace(0, len(coefficients) - 1, draw_count).astype(int)
        return replace(self, draws=self.draws.with_coefficients(coefficients[draw_indices]))

    def condition_on(self, effects: FloatArray) -> CredibleIntervalMethod:
        """Condition each draw on its `effects`, shape (draw_count, group_count, effect_count).

        The mode is conditioned on the mean of the effects.
        """
        frailty = SampledFrailty(np.concatenate([effects.mean(axis=0, keepdims=True), effects]))
        coefficients = np.vstack([self.point.coefficients, self.draws.coefficients])
        coefficients = np.column_stack([coefficients, np.arange(len(coefficients))])
        point = replace(
            self.point,
            coefficients=coefficients[:1],
            covariance_factor=coefficients[:0].T,
            frailty=frailty,
        )
        return replace(self, point=point, draws=point.with_coefficients(coefficients[1:]))


def build_credible_method(
    fitted_model: FittedModel, draws: PosteriorDraws, options: IntervalKeywords
) -> CredibleIntervalMethod:
    """Return the interval method that `options` select. The caller applies any `frailty_at`."""
    validate_interval_keywords(options, "seed", "client")
    for keyword, names in _KEYWORD_CHOICES.items():
        if (name := options.get(keyword, names[0])) not in names:
            raise make_unknown_name_error(f"kind of posterior {keyword}", name, names)
    level = options.get("level", 0.95)
    compute_critical_value(level)  # Raises an error if `level` is invalid.
    estimate = fitted_model.estimate
    point = ParameterValues(
        estimate.layout, estimate.follow_up, estimate.coefficients[None], estimate.covariance_factor
    ).without_covariance
    method = CredibleIntervalMethod(
        point,
        level,
        draws=point.with_coefficients(draws.pooled),
        uses_hpd=options.get("interval") == "hpd",
        uses_mean=options.get("point") == "mean",
    )
    return method.thin(validate_draws(options["draws"], 0)[0]) if "draws" in options else method


def compute_stacked_prediction(
    request: PredictionRequest,
    models: Sequence[tuple[Design, CredibleIntervalMethod]],
    weights: Sequence[float],
) -> FloatArray:
    """Summarize the draws of `models`, pooled in proportion to `weights`.

    The result has shape (3, label_count, grid_size).
    """
    total_draw_count = min(len(method.draws.coefficients) for _, method in models)
    draw_counts = (round(total_draw_count * weight / sum(weights)) for weight in weights)
    components = [
        (request.with_design(design), method.thin(draw_count))
        for (design, method), draw_count in zip(models, draw_counts, strict=True)
        if draw_count
    ]

    def summarize_chunk(label_indices: IndexArray, row_indices: IndexArray) -> FloatArray:
        samples = [
            method.sample_quantity(*model_request.build_evaluator(label_indices, row_indices))
            for model_request, method in components
        ]
        return components[0][1].summarize_sample(np.concatenate(samples))

    return map_chunks(request, compute_chunk_size(request, total_draw_count), summarize_chunk, 3)
