"""The conditional distribution of each group's frailty, given the group's rows."""

import bisect
import dataclasses
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hazardry.arrays import FloatArray
from hazardry.data.model_data import ModelData
from hazardry.data.outcome import Outcome
from hazardry.errors import DataError
from hazardry.estimation.fitted_model import FittedModel
from hazardry.likelihood.frailty.batches import make_batches
from hazardry.likelihood.frailty.grouped import Grouping
from hazardry.likelihood.frailty.grouping import has_sufficient_statistics
from hazardry.likelihood.frailty.quadrature import (
    DENSE_ORDER,
    QuadratureLikelihood,
    get_node_counts,
)
from hazardry.likelihood.independent import IndependentLikelihood
from hazardry.model.frailty.base import LOG_VARIANCE_ZERO
from hazardry.numerics.complex_step import compute_complex_step_jacobian
from hazardry.numerics.critical_values import compute_critical_value
from hazardry.prediction.frailty.log_distribution import compute_grid_quantiles
from hazardry.prediction.prediction_data import PredictionData
from hazardry.runtime.progress import create_progress_bar

# The limit on rows times requested times. Each pair needs a separate dense quadrature.
_MAX_SURVIVOR_PREDICTIONS = 1_000_000
# The number of rows whose values at every quadrature node are in memory at once.
_BATCH_SIZE = 2048
# With this many events, a frailty on the hazard has a nearly normal conditional distribution.
_MIN_EVENTS_FOR_COARSE_RULE = 100
# A rule with at least this many nodes then gives the dense rule's moments to 1e-12.
_MIN_COARSE_NODE_COUNT = 27


@dataclass(frozen=True)
class GroupEffects:
    """The groups' random effects: the log frailty, then any slopes of standardized columns."""

    # Shape (group_count, effect_count).
    means: FloatArray
    # Shape (group_count, effect_count, effect_count).
    covariances: FloatArray
    # The effects that predictions use: with one effect the log of the mean frailty, else `means`.
    predictions: FloatArray
    # The derivatives of `predictions`, with shape (group_count, effect_count, coefficient_count).
    jacobian: FloatArray
    # Shape (group_count, probability_count). They are computed only for a single effect.
    quantiles: FloatArray


def _build_likelihood(
    fitted_model: FittedModel, data: ModelData, *, needs_quantiles: bool
) -> QuadratureLikelihood:
    """Return the unweighted likelihood of the groups in `data`, with the identity as its basis.

    `data` is not validated again, since a check of the whole data may fail on a few of its groups.
    """
    estimate, distribution = fitted_model.estimate, fitted_model.frailty.distribution
    layout, outcome = estimate.layout, data.outcome
    groups = np.arange(len(data.counts)) if data.group is None else data.group
    # Without a `group` column, a count replicates a whole subject with an independent frailty.
    counts = data.counts if "group" in data.roles else np.ones(len(groups))
    event_counts = np.bincount(groups, counts * outcome.is_exact)
    has_other_terms = outcome.background is not None or bool(outcome.is_interval_censored.any())
    is_nearly_normal = (
        has_sufficient_statistics(layout.model, has_other_terms, event_counts)
        and not distribution.is_heavy_tailed
        and event_counts.min() >= _MIN_EVENTS_FOR_COARSE_RULE
    )
    node_counts = get_node_counts(distribution)
    if distribution.effect_count > 1:
        order = min((estimate.quadrature_order or 0) + 1, len(node_counts) - 1)
    elif is_nearly_normal and not needs_quantiles:
        order = bisect.bisect_left(node_counts, _MIN_COARSE_NODE_COUNT)
    else:
        order = DENSE_ORDER
    grouping = Grouping(
        batches=[
            batch for batch in make_batches(data, groups, counts, _BATCH_SIZE) if batch.sign > 0
        ],
        weights=np.ones(len(event_counts)),
        quadrature_order=order,
        is_individual=data.group is None,
    )
    basis = np.eye(layout.size)
    return QuadratureLikelihood(layout, grouping, basis, IndependentLikelihood(layout, [], basis))


def estimate_group_effects(
    fitted_model: FittedModel, probabilities: FloatArray, data: ModelData | None = None
) -> GroupEffects:
    """Return the effects of the groups in `data`, with the parameters fixed at their estimates.

    `data` defaults to the training data. The quantiles are those at `probabilities`.
    """
    estimate, distribution = fitted_model.estimate, fitted_model.frailty.distribution
    layout, effect_count = estimate.layout, distribution.effect_count
    data = data or fitted_model.require_training_data()
    group_count = len(data.counts if data.group is None else data.group_labels)
    effects = GroupEffects(
        means=np.zeros((group_count, effect_count)),
        covariances=np.zeros((group_count, effect_count, effect_count)),
        predictions=np.zeros((group_count, effect_count)),
        jacobian=np.zeros((group_count, effect_count, layout.size)),
        quantiles=np.zeros((group_count, len(probabilities))),
    )
    if effect_count == 1 and fitted_model.frailty_theta[0] < LOG_VARIANCE_ZERO:
        return effects

    def compute_factors(coefficients: FloatArray) -> FloatArray:
        """Return the matrix that maps quadrature nodes to effects, at each point."""
        if not distribution.has_normal_effects:
            return np.ones((len(coefficients), 1, 1))
        theta = layout.to_theta(coefficients)[layout.model.frailty_slice, :, 0]
        return np.moveaxis(distribution.build_factor_matrix(theta), 2, 0)

    factor = compute_factors(estimate.coefficients[None])[0]
    factor_jacobian = compute_complex_step_jacobian(compute_factors, estimate.coefficients)
    likelihood = _build_likelihood(fitted_model, data, needs_quantiles=len(probabilities) > 0)
    batches = likelihood.grouping.batches
    # Subscripts: g is a group, k a node, i and j effects, and c a coefficient.
    with create_progress_bar(len(batches), "Predicting frailties") as progress_bar:
        for batch in batches:
            group_codes = batch.codes
            posterior = likelihood.compute_posterior(batch, estimate.coefficients)
            node_effects, weights = np.tensordot(factor, posterior.nodes, 1), posterior.weights
            means = np.einsum("ikg,kg->gi", node_effects, weights)
            deviations = node_effects - means.T[:, None]
            effects.means[group_codes] = effects.predictions[group_codes] = means
            effects.covariances[group_codes] = np.einsum(
                "ikg,jkg,kg->gij", deviations, deviations, weights
            )
            # The derivatives of the predictions in the nodes' log weights, and in their effects.
            log_weight_derivatives, effect_derivatives = deviations * weights, weights
            if effect_count == 1:
                if len(probabilities):
                    effects.quantiles[group_codes] = compute_grid_quantiles(
                        node_effects[0], weights, probabilities
                    ).T
                tilted_weights = np.where(weights > 0, weights * np.exp(deviations[0]), 0)
                effects.predictions[group_codes] += np.log(tilted_weights.sum(axis=0))[:, None]
                effect_derivatives = tilted_weights / tilted_weights.sum(axis=0)
                log_weight_derivatives = (effect_derivatives - weights)[None]
            # A coefficient changes the nodes' weights and, for normal effects, also their values.
            expanded_jacobian = np.einsum(
                "ikg,ckg->gic", log_weight_derivatives, posterior.gradients
            )
            weight_jacobian = expanded_jacobian @ layout.expansion.matrix.T
            mean_nodes = np.einsum("jkg,kg->gj", posterior.nodes, effect_derivatives)
            value_jacobian = np.einsum("cij,gj->gic", factor_jacobian, mean_nodes)
            effects.jacobian[group_codes] = weight_jacobian + value_jacobian
            progress_bar.update()
    return effects


def tabulate_frailties(fitted_model: FittedModel, level: float) -> pd.DataFrame:
    """Return a table with a row for each effect of each group, with intervals at `level`."""
    distribution = fitted_model.frailty.distribution
    critical_value = compute_critical_value(level)
    effects = estimate_group_effects(fitted_model, np.array([1 - level, 1 + level]) / 2)
    transform = distribution.unstandardize_matrix
    means = effects.means @ transform.T
    standard_errors = np.sqrt(np.einsum("ij,gjk,ik->gi", transform, effects.covariances, transform))
    if distribution.effect_count == 1:
        log_summary = np.array([effects.predictions, *effects.quantiles.T[:, :, None]])
    else:
        margins = critical_value * standard_errors
        log_summary = np.array([means + standard_errors**2 / 2, means - margins, means + margins])
    return build_frailty_table(fitted_model, log_summary, means, standard_errors)


def build_frailty_table(
    fitted_model: FittedModel,
    log_summary: FloatArray,
    means: FloatArray,
    standard_errors: FloatArray,
) -> pd.DataFrame:
    """Return the table of the training groups' frailties.

    `log_summary` has the logs of the estimates, lower limits and upper limits. Each of those, and
    the effects' `means` and `standard_errors`, has shape (group_count, effect_count).
    """
    data, distribution = fitted_model.require_training_data(), fitted_model.frailty.distribution
    group_codes = np.arange(len(data.counts)) if data.group is None else data.group
    labels = data.labels.to_flat_index() if data.group is None else data.group_labels
    counts = {"n": data.counts, "n_events": data.counts * data.outcome.has_event}
    summaries = dict(zip(("estimate", "lower", "upper"), np.exp(log_summary), strict=True))
    summaries |= {"effect": means, "std_error": standard_errors}
    return pd.DataFrame(
        {
            "group": labels.repeat(distribution.effect_count),
            "term": np.tile(distribution.effect_names, len(labels)),
            **{
                name: np.bincount(group_codes, values).repeat(distribution.effect_count)
                for name, values in counts.items()
            },
            **{name: values.ravel() for name, values in summaries.items()},
        }
    )


def tabulate_survivor_frailties(
    fitted_model: FittedModel,
    prediction_data: PredictionData,
    times: FloatArray,
    probabilities: FloatArray,
    level: float,
) -> pd.DataFrame:
    """Return the mean frailty and its quantiles among survivors, for each row and each of `times`.

    A subject who is alive at a time is equivalent to a group of one row that is censored then.
    """
    if fitted_model.frailty.distribution.effect_count > 1:
        raise DataError(
            "With `slopes`, a survivor has several random effects. Fit the model without `slopes`."
        )
    row_count = len(prediction_data.labels)
    if not (times > 0).all() or row_count * len(times) > _MAX_SURVIVOR_PREDICTIONS:
        raise DataError(
            "`times` must be above 0, and the number of rows multiplied by the number of times "
            f"must be at most {_MAX_SURVIVOR_PREDICTIONS:,}."
        )
    row_indices = np.arange(row_count).repeat(len(times))
    tiled_times = np.tile(times, row_count)
    is_complete = ~np.isnan(prediction_data.covariates.matrix[0, row_indices])
    complete_count = int(is_complete.sum())
    survivor_data = dataclasses.replace(
        fitted_model.require_training_data(),
        outcome=Outcome(tiled_times[is_complete], np.zeros(complete_count, bool)),
        covariates=prediction_data.covariates.take(row_indices[is_complete]),
        counts=np.ones(complete_count),
        sampling_weights=None,
        cluster=None,
        subject=None,
        group=None,
    )
    values = np.full((len(row_indices), 3 + len(probabilities)), np.nan)
    if complete_count:
        effects = estimate_group_effects(fitted_model, probabilities, survivor_data)
        tangents = effects.jacobian[:, 0] @ fitted_model.estimate.covariance_factor
        standard_errors = np.linalg.norm(tangents, axis=1)
        margins = np.outer(standard_errors, [0, -1, 1]) * compute_critical_value(level)
        values[is_complete] = np.exp(np.hstack([effects.predictions + margins, effects.quantiles]))
    quantile_names = (f"q{100 * probability:g}" for probability in probabilities)
    names = ["estimate", "lower", "upper", *quantile_names]
    labels = {"row": prediction_data.labels.row.array.repeat(len(times)), "time": tiled_times}
    return pd.DataFrame(labels | dict(zip(names, values.T, strict=True)))
