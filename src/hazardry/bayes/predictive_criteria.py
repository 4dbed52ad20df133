"""Estimates of a posterior's out-of-sample predictive accuracy: PSIS-LOO, WAIC and DIC."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats
from scipy.optimize import minimize
from scipy.special import logsumexp

from hazardry.arrays import FloatArray
from hazardry.bayes.pointwise import PointwiseLikelihood
from hazardry.bayes.sampling import PosteriorDraws

# Above this, a unit's leave-one-out estimate is unreliable (Vehtari et al., 2024).
MAX_PARETO_K = 0.7
# Units whose log-likelihoods are equal at this many points are treated as duplicates.
_FINGERPRINT_POINT_COUNT = 4
# Added to a mixture's density, to keep its logarithm finite.
_MIN_MIXTURE_DENSITY = 1e-300
# The bounds of an unnormalized stacking weight. The upper one is inactive at the optimum.
_STACKING_WEIGHT_BOUNDS = (1e-12, 2)
# The optimizer's tolerance for the stacking loss, which is flat when models predict similarly.
_STACKING_TOLERANCE = 1e-14


@dataclass(frozen=True)
class PredictiveCriteria:
    """A `table` with a row for each unit, and the `criteria` that sum over the units."""

    table: pd.DataFrame
    criteria: dict[str, float]


def sum_with_standard_error(values: FloatArray, counts: FloatArray) -> tuple[float, float]:
    """Return the sum of `values` weighted by `counts`, and its sampling standard error."""
    total = float(values @ counts)
    unit_count = counts.sum()
    sum_of_squares = counts @ (values - total / unit_count) ** 2
    return total, math.sqrt(sum_of_squares * unit_count / max(unit_count - 1, 1))


def compute_predictive_criteria(
    pointwise: PointwiseLikelihood, draws: PosteriorDraws
) -> PredictiveCriteria:
    """Return PSIS-LOO, WAIC and DIC. The plug-in estimate of DIC is the posterior median."""
    points = np.vstack([np.median(draws.pooled, axis=0), draws.pooled])
    chunk_statistics = [
        _summarize_units(np.ascontiguousarray(pointwise.evaluate(points, chunk).T), draws)
        for chunk in pointwise.iter_chunks("Leave-one-out")
    ]
    elpd_loo, pareto_k, lppd, p_waic, mean, at_median = np.concatenate(chunk_statistics, axis=1)
    counts = pointwise.counts
    p_loo = lppd - elpd_loo
    elpd_waic = lppd - p_waic
    table = pd.DataFrame(
        {
            pointwise.kind: pointwise.labels,
            "count": counts,
            "elpd_loo": elpd_loo,
            "p_loo": p_loo,
            "pareto_k": pareto_k,
            "elpd_waic": elpd_waic,
        }
    )
    looic, looic_error = sum_with_standard_error(-2 * elpd_loo, counts)
    waic, waic_error = sum_with_standard_error(-2 * elpd_waic, counts)
    criteria = {
        "looic": looic,
        "looic_std_error": looic_error,
        "p_loo": float(p_loo @ counts),
        "waic": waic,
        "waic_std_error": waic_error,
        "p_waic": float(p_waic @ counts),
        "dic": float(-2 * (2 * mean - at_median) @ counts),
        "p_dic": float(2 * (at_median - mean) @ counts),
        "max_pareto_k": float(pareto_k.max()),
    }
    return PredictiveCriteria(table, criteria)


def _summarize_units(log_likelihoods: FloatArray, draws: PosteriorDraws) -> list[FloatArray]:
    """Return six statistics of each unit's log-likelihood.

    They are the leave-one-out log predictive density, the Pareto k, the in-sample log predictive
    density, the variance, the mean, and the value at the posterior median. `log_likelihoods` has
    shape (unit_count, 1 + draw_count), and its first column is at the median.
    """
    at_draws = log_likelihoods[:, 1:]
    # Duplicate units are smoothed only once.
    _, unique_indices, inverse_indices = np.unique(
        log_likelihoods[:, :_FINGERPRINT_POINT_COUNT],
        return_index=True,
        return_inverse=True,
        axis=0,
    )
    loo = np.array([_compute_unit_loo(x, draws.config.chains) for x in at_draws[unique_indices]])
    return [
        *loo[inverse_indices].T,
        logsumexp(at_draws, axis=1) - math.log(at_draws.shape[1]),
        at_draws.var(axis=1, ddof=1),
        at_draws.mean(axis=1),
        log_likelihoods[:, 0],
    ]


def _compute_unit_loo(log_likelihoods: FloatArray, chain_count: int) -> tuple[float, float]:
    """Return one unit's leave-one-out log predictive density, and the Pareto k of its weights."""
    if not np.isfinite(log_likelihoods).all():
        return -math.inf, math.inf
    try:
        loo = array_stats.loo(log_likelihoods.reshape(chain_count, -1))
    except ValueError:
        # The largest importance weights are all equal, so they have no tail to smooth.
        return float(math.log(len(log_likelihoods)) - logsumexp(-log_likelihoods)), 0.0
    return float(loo[0]), float(loo[1])


def compute_stacking_weights(elpd_by_model: Sequence[FloatArray], counts: FloatArray) -> FloatArray:
    """Return the model weights that maximize the leave-one-out log score (Yao et al., 2018).

    `elpd_by_model` has shape (model_count, unit_count), and `counts` weights the units.
    """
    densities = np.exp(np.array(elpd_by_model) - np.max(elpd_by_model, axis=0))
    unit_weights = counts / counts.sum()

    def compute_loss_and_gradient(weights: FloatArray) -> tuple[float, FloatArray]:
        # The term `weights.sum()` makes the optimal weights sum to 1 without a constraint.
        mixture = weights @ densities + _MIN_MIXTURE_DENSITY
        loss = float(weights.sum() - np.log(mixture) @ unit_weights)
        return loss, 1 - densities @ (unit_weights / mixture)

    model_count = len(densities)
    weights = minimize(
        compute_loss_and_gradient,
        np.full(model_count, 1 / model_count),
        jac=True,
        method="L-BFGS-B",
        bounds=[_STACKING_WEIGHT_BOUNDS] * model_count,
        tol=_STACKING_TOLERANCE,
    ).x
    return np.asarray(weights / weights.sum())
