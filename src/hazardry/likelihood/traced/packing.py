"""Packs a model's rows into the static configuration and arrays of a traced likelihood."""

from collections.abc import Sequence

import numpy as np

from hazardry.arrays import FloatArray, IndexArray
from hazardry.likelihood.blocks import RowBlock
from hazardry.likelihood.frailty.batches import GroupBatch
from hazardry.likelihood.frailty.grouped import Grouping
from hazardry.likelihood.frailty.grouping import has_sufficient_statistics
from hazardry.likelihood.frailty.quadrature import QuadratureLikelihood
from hazardry.likelihood.traced.random_effects import GaussianApproximation
from hazardry.likelihood.traced.tiles import MIN_TERM_CAPACITY, TileStack, make_tile_stack
from hazardry.likelihood.traced.traced_likelihood import (
    KERNELS,
    StaticConfig,
    TracedComponent,
    TracedData,
)
from hazardry.model.padded_layout import PaddedLayout, round_up_to_power_of_two
from hazardry.model.survival_model import PREDICTOR_COUNT

# With more events in a group, the stable moment series costs more than sampling the frailty.
_MAX_STABLE_SERIES_EVENTS = 256
# The length of that series is padded to at least this, so that similar data sets share a program.
_MIN_EVENT_CAPACITY = 4
# The number of groups is padded to at least this, for the same reason.
_MIN_GROUP_CAPACITY = 32
# The floor on a standardized effect's posterior variance, which keeps its precision finite.
_MIN_POSTERIOR_VARIANCE = 1e-12
# The number of a kernel's inputs without a background hazard.
_BASE_INPUT_COUNT = 3


def pack_rows(
    padded_layout: PaddedLayout, blocks: Sequence[RowBlock]
) -> tuple[StaticConfig, TracedData]:
    """Return the arguments of a `TracedLikelihood` for the independent rows in `blocks`."""
    stacks = _make_stacks(padded_layout, [(block.deduplicate(), None) for block in blocks])
    return _pack_components(padded_layout, [TracedComponent(stacks)], (False,), 0)


def pack_groups(
    padded_layout: PaddedLayout, likelihood: QuadratureLikelihood, coefficients: FloatArray
) -> tuple[StaticConfig, TracedData]:
    """Return the arguments of a `TracedLikelihood` for groups that share a frailty.

    The groups' Gaussian approximations are made at `coefficients`. The basis of `likelihood` must
    be the identity matrix.
    """
    layout, grouping = padded_layout.layout, likelihood.grouping
    assert layout.frailty
    components, moment_flags = [], []
    event_capacity = 0
    for sign in (1, -1):
        if not (batches := [batch for batch in grouping.batches if batch.sign == sign]):
            continue
        approximations = [
            _fit_approximation(padded_layout, likelihood, batch, coefficients) for batch in batches
        ]
        component = _build_grouped_component(padded_layout, grouping, batches, approximations)
        has_background = any(
            len(block.terms.inputs) > _BASE_INPUT_COUNT
            for batch in batches
            for block in batch.blocks
        )
        has_other_terms = has_background or bool(component.stacks[1])
        is_moment = has_sufficient_statistics(layout.model, has_other_terms, component.event_counts)
        if is_moment and layout.frailty.distribution.has_summed_moments:
            max_event_count = component.event_counts.max()
            is_moment = bool(max_event_count <= _MAX_STABLE_SERIES_EVENTS)
            if is_moment:
                capacity = round_up_to_power_of_two(int(max_event_count), _MIN_EVENT_CAPACITY)
                event_capacity = max(event_capacity, capacity)
        components.append(component)
        moment_flags.append(is_moment)
    return _pack_components(padded_layout, components, tuple(moment_flags), event_capacity)


def _pack_components(
    padded_layout: PaddedLayout,
    components: Sequence[TracedComponent],
    moment_flags: tuple[bool, ...],
    event_capacity: int,
) -> tuple[StaticConfig, TracedData]:
    """Combine `components` with the layout's matrices. The last two arguments are static."""
    layout, model = padded_layout.layout, padded_layout.layout.model
    random_slope_matrix = np.zeros((layout.channel_count, padded_layout.shape.column_capacity))
    random_slope_matrix[:, : len(layout.means) + 1] = layout.expansion.random_slope_matrix
    mean_offsets = padded_layout.compute_profile_distances(centered=False)
    block_loadings = padded_layout.loadings
    has_covariates = np.abs(np.vstack([block_loadings, random_slope_matrix.T])).sum(axis=0) > 0
    # On small data, a compilation for each structure would cost more than multiplying by zeros.
    has_covariates[:PREDICTOR_COUNT] |= all(
        stack.tiles.group_indices.size <= MIN_TERM_CAPACITY
        for component in components
        for stack in component.stacks
        if stack
    )
    config = StaticConfig(
        model.compilation_key,
        layout.uses_odds,
        padded_layout.shape,
        tuple(has_covariates.tolist()),
        moment_flags,
        event_capacity,
        model,
    )
    data = TracedData(
        model.baseline.constants, block_loadings, mean_offsets, random_slope_matrix, components
    )
    return config, data


def _make_stacks(
    padded_layout: PaddedLayout, blocks: Sequence[tuple[RowBlock, IndexArray | None]]
) -> list[TileStack | None]:
    """Return the tiles of each of `KERNELS`, from pairs of a block and its terms' groups."""
    return [
        make_tile_stack(
            [(block, groups) for block, groups in blocks if block.kernel is kernel],
            padded_layout.shape.column_capacity,
        )
        for kernel in KERNELS
    ]


def _build_grouped_component(
    padded_layout: PaddedLayout,
    grouping: Grouping,
    batches: Sequence[GroupBatch],
    approximations: Sequence[GaussianApproximation],
) -> TracedComponent:
    """Concatenate `batches`, and pad them to a power of two with groups of weight 0."""
    group_starts = np.cumsum([0, *(len(batch.codes) for batch in batches)])
    group_count = int(group_starts[-1])
    padding_count = round_up_to_power_of_two(group_count, _MIN_GROUP_CAPACITY) - group_count

    def concatenate_padded(arrays: Sequence[FloatArray]) -> FloatArray:
        return np.concatenate([*arrays, np.zeros((*arrays[0].shape[:-1], padding_count))], axis=-1)

    blocks = [
        (block.terms, block.group_indices + start)
        for batch, start in zip(batches, group_starts, strict=False)
        for block in batch.blocks
    ]
    return TracedComponent(
        _make_stacks(padded_layout, blocks),
        concatenate_padded([batch.sign * grouping.weights[batch.codes] for batch in batches]),
        concatenate_padded([batch.event_counts for batch in batches]),
        GaussianApproximation(*map(concatenate_padded, zip(*approximations, strict=True))),
    )


def _fit_approximation(
    padded_layout: PaddedLayout,
    likelihood: QuadratureLikelihood,
    batch: GroupBatch,
    coefficients: FloatArray,
) -> GaussianApproximation:
    """Return the quadratic that matches each group's posterior moments at `coefficients`."""
    layout, distribution = padded_layout.layout, likelihood.distribution
    theta = layout.to_theta(coefficients[None])[layout.model.frailty_slice.start :, 0, 0]
    if not distribution.parameters:
        theta = np.append(theta, 0.0)
    posterior = likelihood.compute_posterior(batch, coefficients)
    inverse_factor = np.linalg.inv(distribution.build_factor_matrix(theta))
    standardized_nodes = posterior.nodes
    if not distribution.has_normal_effects:
        standardized_nodes = standardized_nodes * inverse_factor[0, 0]
    means = np.einsum("ikg,kg->gi", standardized_nodes, posterior.weights)
    deviations = standardized_nodes - means.T[:, None]
    covariances = np.einsum("ikg,jkg,kg->gij", deviations, deviations, posterior.weights)
    variances, eigenvectors = np.linalg.eigh(covariances)
    # The prior variance is 1, so this upper limit keeps the quadratic concave.
    variances = variances.clip(_MIN_POSTERIOR_VARIANCE, 1)
    precision = (eigenvectors / variances[:, None]) @ eigenvectors.transpose(0, 2, 1)
    mean_jacobian = (
        np.einsum("ikg,ckg->gic", deviations * posterior.weights, posterior.gradients)
        @ layout.expansion.matrix.T
    )
    # The frailty parameters act through the prior density, so the quadratic excludes them.
    non_frailty_indices = layout.without_frailty[1]
    jacobian = np.zeros((*means.shape, padded_layout.shape.size))
    jacobian[:, :, padded_layout.coefficient_indices[non_frailty_indices]] = (
        inverse_factor.T @ precision @ mean_jacobian[:, :, non_frailty_indices]
    )
    current_linear_term = (inverse_factor.T @ precision @ means[:, :, None])[:, :, 0]
    intercept = current_linear_term - jacobian @ padded_layout.to_padded(coefficients)
    data_precision = precision - np.eye(distribution.effect_count)
    return GaussianApproximation(
        (inverse_factor.T @ data_precision @ inverse_factor).T, intercept.T, jacobian.T
    )
