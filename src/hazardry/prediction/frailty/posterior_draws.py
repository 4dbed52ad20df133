"""The median frailty and each group's frailty, at each posterior draw."""

import numpy as np
import pandas as pd

from hazardry.arrays import IndexArray
from hazardry.bayes.pointwise import PointwiseLikelihood
from hazardry.estimation.fitted_model import FittedModel
from hazardry.prediction.frailty.group_effects import build_frailty_table
from hazardry.prediction.frailty.log_distribution import LogFrailtyDistribution
from hazardry.prediction.intervals.credible import CredibleIntervalMethod

# The number of sampled effects, over all groups and draws, above which the draws are thinned.
_MAX_BUFFERED_EFFECTS = 20_000_000
# Thinning leaves at least this many draws, to limit the Monte Carlo error.
_MIN_DRAW_COUNT = 200
# The number of draws for a heavy-tailed frailty, whose effects are expensive to sample.
_HEAVY_TAIL_DRAW_COUNT = 400
# The median frailty is computed at this many quantiles of its parameter, and interpolated.
_INTERPOLATION_NODE_COUNT = 65


def _limit_draw_count(
    fitted_model: FittedModel, interval_method: CredibleIntervalMethod
) -> CredibleIntervalMethod:
    """Thin the draws to bound the time and memory of sampling every group's effects."""
    distribution, data = fitted_model.frailty.distribution, fitted_model.require_training_data()
    if distribution.is_heavy_tailed:
        return interval_method.thin(_HEAVY_TAIL_DRAW_COUNT)
    effects_per_draw = (data.group_count or len(data.counts)) * distribution.effect_count
    return interval_method.thin(max(_MAX_BUFFERED_EFFECTS // effects_per_draw, _MIN_DRAW_COUNT))


def condition_on_frailty(
    fitted_model: FittedModel,
    interval_method: CredibleIntervalMethod,
    frailty_at: str,
    seed: int,
    requested_groups: IndexArray | None,
) -> CredibleIntervalMethod:
    """Return `interval_method` conditional on `frailty_at`, which is "typical" or "group".

    If `requested_groups` has group codes, the effects of other groups may be NaN.
    """
    distribution = fitted_model.frailty.distribution
    if frailty_at == "group":
        interval_method = _limit_draw_count(fitted_model, interval_method)
        likelihood = PointwiseLikelihood.from_model(fitted_model)
        coefficients = interval_method.draws.coefficients
        shape = len(coefficients), len(likelihood.labels), distribution.effect_count
        effects = np.full(shape, np.nan)
        is_requested = np.zeros(len(likelihood.labels), bool)
        is_requested[slice(None) if requested_groups is None else requested_groups] = True
        # Each chunk has its own random stream, so a group's draws do not depend on the request.
        for chunk in likelihood.iter_chunks("Sampling frailties"):
            if is_requested[chunk].any():
                effects[:, chunk] = likelihood.sample_effects(coefficients, chunk, seed)
        return interval_method.condition_on(effects)
    thetas = fitted_model.estimate.layout.to_theta(interval_method.draws.coefficients)[-1, :, 0]
    thetas = thetas * bool(distribution.parameters)
    medians = np.zeros((len(thetas), 1, distribution.effect_count))
    if not distribution.has_normal_effects:
        nodes = np.unique(np.quantile(thetas, np.linspace(0, 1, _INTERPOLATION_NODE_COUNT)))
        node_medians = [
            LogFrailtyDistribution(distribution, theta).compute_quantiles(np.array([0.5]))[0]
            for theta in nodes
        ]
        medians[:, 0, 0] = np.interp(thetas, nodes, node_medians)
    return interval_method.condition_on(medians)


def tabulate_posterior_frailties(
    fitted_model: FittedModel, interval_method: CredibleIntervalMethod, seed: int
) -> pd.DataFrame:
    """Return the table of `tabulate_frailties`, including the uncertainty of the parameters."""
    interval_method = _limit_draw_count(fitted_model, interval_method)
    likelihood = PointwiseLikelihood.from_model(fitted_model)
    transform = fitted_model.frailty.distribution.unstandardize_matrix
    chunk_summaries = []
    for chunk in likelihood.iter_chunks("Sampling frailties"):
        effects = likelihood.sample_effects(interval_method.draws.coefficients, chunk, seed)
        effects = effects @ transform.T
        log_summary = np.log(interval_method.summarize_sample(np.exp(effects)))
        chunk_summaries.append([*log_summary, effects.mean(axis=0), effects.std(axis=0, ddof=1)])
    summaries = np.concatenate(chunk_summaries, axis=1)
    return build_frailty_table(fitted_model, summaries[:3], *summaries[3:])
