"""Predictions averaged over models, with model-averaged tail-area intervals."""

from collections.abc import Hashable, Sequence

import numpy as np
from scipy.special import ndtr, ndtri

from hazardry.arrays import FloatArray, IndexArray
from hazardry.data.design import Design
from hazardry.numerics.critical_values import compute_critical_value
from hazardry.prediction.intervals.frequentist import DeltaMethod
from hazardry.prediction.request import PredictionRequest, map_chunks

# Replaces infinite link values during the bisection.
_MAX_LINK = 1e100
# A quantile of larger magnitude comes from a replaced value, and is reported as infinite.
_INFINITY_THRESHOLD = 1e-6 * _MAX_LINK
# Replaces a standard error of 0 as a divisor.
_MIN_SCALE = 1e-300
# Each iteration halves the bracket, so this many reduce it to about 1e-15 of its width.
_BISECTION_ITERATIONS = 50
# A weighted mean whose tail probability is below this is replaced by the median.
_MIN_TAIL_PROBABILITY = 0.025
# The same threshold for durations, which have the heaviest tails and can be infinite.
_MIN_DURATION_TAIL_PROBABILITY = 0.25
# A result is NaN if it is undefined in models with at least this total weight.
_MAX_UNDEFINED_WEIGHT = 0.5


def compute_averaged_prediction(
    request: PredictionRequest,
    models: Sequence[tuple[Design, DeltaMethod]],
    weights: Sequence[float],
) -> FloatArray:
    """Return model-averaged estimates and limits, with shape (3, label_count, grid_size).

    The estimate is the weighted mean. At each limit, the weighted mean of the models' tail areas
    equals the nominal one (Turek and Fletcher, 2012).

    One model of small weight can dominate the mean of an unbounded quantity. If that mean lies
    far in a tail of the models' mixture, the mixture's median is the estimate.
    """
    # Encoding the rows costs more than evaluating a model, so equivalent designs share a request.
    encoding_keys = [_get_encoding_key(design) for design, _ in models]
    designs = dict(zip(encoding_keys, (design for design, _ in models), strict=True))
    requests = {key: request.with_design(design) for key, design in designs.items()}
    level = models[0][1].level
    critical_value = compute_critical_value(level)
    model_weights = np.reshape(weights, (-1, 1, 1)) / sum(weights)
    tail = _MIN_DURATION_TAIL_PROBABILITY if request.quantity.is_duration else _MIN_TAIL_PROBABILITY
    probabilities = np.reshape([(1 - level) / 2, tail, 0.5, 1 - tail, (1 + level) / 2], (-1, 1, 1))

    def summarize_chunk(label_indices: IndexArray, row_indices: IndexArray) -> FloatArray:
        quantities, link_summaries = [], []
        evaluators = {
            key: model_request.build_evaluator(label_indices, row_indices)
            for key, model_request in requests.items()
        }
        for key, (_, interval_method) in zip(encoding_keys, models, strict=True):
            quantity, limits = interval_method.compute_limits(*evaluators[key])
            quantities.append(quantity)
            link_summaries.append([quantity.link.value, *limits])
        summaries = np.array(link_summaries).clip(-_MAX_LINK, _MAX_LINK)
        # An undefined value, such as a difference of infinite means, gets an unbounded interval.
        is_undefined = np.isnan(summaries)
        unbounded_summary = np.reshape([0, -_MAX_LINK, _MAX_LINK], (3, 1, 1))
        summaries = np.where(is_undefined, unbounded_summary, summaries)
        link_quantiles = _solve_mixture_quantiles(
            summaries, critical_value, model_weights, probabilities
        )
        lower, central_lower, median, central_upper, upper = (
            quantities[0].to_natural_values(link) for link in link_quantiles
        )
        estimates = [quantity.to_natural_values(quantity.link.value) for quantity in quantities]
        mean = (model_weights * estimates).sum(axis=0)
        is_bounded = quantities[0].upper_bound is not None
        is_central = (mean >= central_lower) & (mean <= central_upper) | is_bounded
        estimate = np.where(is_central & np.isfinite(mean), mean, median)
        candidates = np.array([estimate, lower, upper])
        results = np.array([estimate, candidates.min(axis=0), candidates.max(axis=0)])
        undefined_weights = (model_weights[:, None] * is_undefined).sum(axis=0)
        return np.where(undefined_weights < _MAX_UNDEFINED_WEIGHT, results, np.nan)

    return map_chunks(request, request.curve_capacity, summarize_chunk, 3)


def _get_encoding_key(design: Design) -> Hashable:
    """Return a key that the copies of one design share if they differ only in their blocks."""
    return design.strata, *map(id, (design.means, design.data_options, *design.term_lists))


def _solve_mixture_quantiles(
    summaries: FloatArray, critical_value: float, weights: FloatArray, probabilities: FloatArray
) -> FloatArray:
    """Return quantiles of a mixture of normals that each have a separate scale on either side.

    Args:
        summaries: Each model's center and limits, shape (model_count, 3, label_count, grid_size).
        critical_value: The distance from the center to either limit, in standard errors.
        weights: The mixture weights, shape (model_count, 1, 1).
        probabilities: The cumulative probabilities, shape (quantile_count, 1, 1).
    """
    centers, lower_limits, upper_limits = summaries.transpose(1, 0, 2, 3)
    lower_scales = np.maximum((centers - lower_limits) / critical_value, _MIN_SCALE)
    upper_scales = np.maximum((upper_limits - centers) / critical_value, _MIN_SCALE)
    z_scores = ndtri(probabilities)[:, None]
    model_quantiles = centers + z_scores * np.where(z_scores < 0, lower_scales, upper_scales)
    # Bisection on the arcsinh scale resolves both huge and tiny values.
    left, right = np.arcsinh(model_quantiles.min(axis=1)), np.arcsinh(model_quantiles.max(axis=1))
    for _ in range(_BISECTION_ITERATIONS):
        middle = (left + right) / 2
        deviations = np.sinh(middle)[:, None] - centers
        scales = np.where(deviations < 0, lower_scales, upper_scales)
        is_above = (weights * ndtr(deviations / scales)).sum(axis=1) > probabilities
        left, right = np.where(is_above, left, middle), np.where(is_above, middle, right)
    quantiles = np.sinh(right)
    is_infinite = np.abs(quantiles) > _INFINITY_THRESHOLD
    return np.asarray(np.where(is_infinite, quantiles * np.inf, quantiles))
