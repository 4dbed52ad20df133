"""Validates the groups that share a frailty, and selects how the frailty is integrated out."""

import dataclasses

import numpy as np
import pandas as pd

from hazardry.arrays import FloatArray, IndexArray
from hazardry.data.columns.conversion import raise_for_invalid_rows
from hazardry.data.design import Design
from hazardry.data.model_data import ModelData
from hazardry.data.risk_sets import round_ties
from hazardry.errors import DataError
from hazardry.likelihood import kernels
from hazardry.likelihood.base import Likelihood
from hazardry.likelihood.frailty.batches import make_batches
from hazardry.likelihood.frailty.grouped import Grouping, MomentLikelihood
from hazardry.likelihood.frailty.quadrature import QuadratureLikelihood
from hazardry.likelihood.independent import IndependentLikelihood
from hazardry.model.frailty.base import RANDOM_SLOPE_BLOCK, RandomSlope
from hazardry.model.frailty.frailty_model import FrailtyModel
from hazardry.model.frailty.lognormal import LogNormalFrailty
from hazardry.model.survival_model import SurvivalModel

# The number of quadrature nodes grows exponentially with the number of random slopes.
MAX_SLOPES = 3
# The cost of the stable distribution's moment series is quadratic in a group's event count.
MAX_STABLE_EVENTS = 10_000
# The number of rows in a quadrature batch, whose values at every node are in memory at once.
_QUADRATURE_BATCH_SIZE = 2048
# The stable distribution has a sharp mode and a heavy tail, which a lower order would miss.
_HEAVY_TAILED_QUADRATURE_ORDER = 2
# The relative difference up to which a group's rows are considered to have the same value.
_GROUP_VALUE_TOLERANCE = 1e-12
# If a larger fraction of the delayed entries equals an exit time in the same group, the rows are
# taken for start-stop data that lacks its `subject` column.
_MAX_CONTINUATION_FRACTION = 0.9


def with_random_slopes(
    model: SurvivalModel, design: Design, covariance: FloatArray
) -> SurvivalModel:
    """Return `model` with the design columns that have random slopes, scaled by `covariance`."""
    if RANDOM_SLOPE_BLOCK not in design.blocks or not model.frailty:
        return model
    names = design.get_block_columns(RANDOM_SLOPE_BLOCK)
    if len(names) > MAX_SLOPES:
        raise DataError(
            f"`slopes` expands to {len(names)} columns, but the limit is {MAX_SLOPES}. "
            "Use fewer terms."
        )
    standard_deviations = np.sqrt(np.diag(covariance))
    slopes = tuple(
        RandomSlope(design.names[column], column, design.means[column], standard_deviations[column])
        for column in map(design.names.index, names)
    )
    return dataclasses.replace(
        model, frailty=FrailtyModel(LogNormalFrailty(slopes), model.frailty.acts_on)
    )


def has_sufficient_statistics(
    model: SurvivalModel, has_other_terms: bool, event_counts: FloatArray
) -> bool:
    """Return whether each group's integral follows from its event count and total H.

    It is then a moment of the frailty's distribution. Otherwise it needs quadrature.
    `has_other_terms` says whether any row is interval-censored or has a background hazard.
    """
    if has_other_terms or not (model.frailty and model.has_multiplicative_frailty):
        return False
    return not (model.frailty.distribution.has_summed_moments and (event_counts % 1).any())


def build_grouping(
    model: SurvivalModel, data: ModelData, weight_scale: float, *, by_quadrature: bool = False
) -> Grouping | None:
    """Return the groups of `data` that each share a frailty, or None if none are needed.

    The row kernels suffice without a frailty, and with an individual frailty on the hazard.

    Args:
        weight_scale: The divisor of the groups' weights.
        by_quadrature: Whether to use quadrature even where the integral has a closed form.
    """
    if (frailty := model.frailty) is None:
        return None
    distribution = frailty.distribution
    by_quadrature |= frailty.acts_on == "time" or distribution.effect_count > 1
    if data.group is None and not by_quadrature:
        return None
    groups, counts, group_weights = _assign_groups(data)
    if data.group is not None:
        _check_nesting(data, data.group)
    outcome = data.outcome
    exact_counts = np.bincount(groups, counts * outcome.is_exact)
    has_other_terms = outcome.background is not None or bool(outcome.is_interval_censored.any())
    by_quadrature |= bool(data.covariates.history) or not has_sufficient_statistics(
        model, has_other_terms, exact_counts
    )
    if (
        distribution.has_summed_moments
        and not by_quadrature
        and exact_counts.max() > MAX_STABLE_EVENTS
    ):
        raise DataError(
            f"A group has {exact_counts.max():,.0f} events, but the limit for a stable frailty is "
            f'{MAX_STABLE_EVENTS:,}. Use frailty="gamma", "invgauss" or "lognormal".'
        )
    batch_size = _QUADRATURE_BATCH_SIZE if by_quadrature else kernels.KERNEL_CAPACITY
    initial_order = _HEAVY_TAILED_QUADRATURE_ORDER if distribution.is_heavy_tailed else 0
    # A subject may have several rows, so with subjects the size of a group is its event count.
    group_sizes = np.bincount(
        groups, counts if data.subject is None else counts * outcome.has_event
    )
    return Grouping(
        batches=make_batches(data, groups, counts, batch_size),
        weights=group_weights / weight_scale,
        quadrature_order=initial_order if by_quadrature else None,
        is_individual=bool(group_sizes.max() <= 1),
    )


def _assign_groups(data: ModelData) -> tuple[IndexArray, FloatArray, FloatArray]:
    """Return each row's group, each row's count within its group, and each group's weight."""
    row_count = len(data.counts)
    if data.group is None:
        # A frequency weight represents that many subjects, with independent frailties.
        return np.arange(row_count), np.ones(row_count), data.weights
    groups = data.group
    if "group" in data.roles:
        weights = _get_group_values(data, "sampling_weights", data.weights / data.counts, groups)
        return groups, data.counts, weights
    frequencies = _get_group_values(data, "weights", data.counts, groups)
    weights = _get_group_values(data, "sampling_weights", data.weights / data.counts, groups)
    return groups, np.ones(row_count), frequencies * weights


def reweight_groups(grouping: Grouping, data: ModelData, multiplicities: FloatArray) -> Grouping:
    """Multiply each group's weight by the value that its rows have in `multiplicities`."""
    factors = grouping.weights.copy()
    factors[np.arange(len(multiplicities)) if data.group is None else data.group] = multiplicities
    return dataclasses.replace(grouping, weights=grouping.weights * factors)


def _get_group_values(
    data: ModelData, role: str, values: FloatArray | IndexArray, groups: IndexArray
) -> FloatArray:
    """Return each group's value of the column `role`, or raise if `values` varies in a group."""
    group_values = np.zeros(groups.max() + 1)
    group_values[groups[::-1]] = values[::-1]
    invalid_mask = ~np.isclose(values, group_values[groups], rtol=_GROUP_VALUE_TOLERANCE, atol=0)
    if invalid_mask.any():
        unit = "subject" if role == "group" or "group" not in data.roles else "group"
        columns = data.table.select([data.roles[unit], data.roles[role]])
        raise_for_invalid_rows(
            invalid_mask,
            [columns[name] for name in columns],
            f"With a frailty, `{role}` must be the same in all the rows of one {unit}",
            f"Give each {unit} one value.",
        )
    return group_values


def _check_nesting(data: ModelData, groups: IndexArray) -> None:
    """Check that subjects nest in `groups`, groups in clusters, and start-stop rows in subjects."""
    if data.cluster is not None:
        _get_group_values(data, "cluster", data.cluster, groups)
    outcome = data.outcome
    if data.subject is not None:
        _get_group_values(data, "group", groups, data.subject)
    elif outcome.entry is not None and 0 < (is_truncated := outcome.entry > 0).sum() < len(groups):
        entries = pd.MultiIndex.from_arrays(
            [groups[is_truncated], round_ties(outcome.entry[is_truncated])]
        )
        exits = pd.MultiIndex.from_arrays([groups, round_ties(outcome.time)])
        if entries.isin(exits).mean() > _MAX_CONTINUATION_FRACTION:
            raise DataError(
                "The entry times equal the exit times of other rows in the same group, as in "
                "start-stop data, but a frailty model would treat each row as a separate subject "
                "with delayed entry. Pass the column that identifies the subject, as in "
                "subject='id'. If every row is a different subject, pass a column of unique values."
            )


def marginalize_frailty(
    independent: IndependentLikelihood, grouping: Grouping | None, basis: FloatArray
) -> Likelihood:
    """Return the likelihood with each group's frailty integrated out, if there is a `grouping`."""
    if grouping is None:
        return independent
    if grouping.quadrature_order is None:
        return MomentLikelihood(independent.layout, grouping, basis, independent)
    return QuadratureLikelihood(independent.layout, grouping, basis, independent)
