"""The subsamples on which the search explores a large data set."""

import math

import numpy as np

from hazardry.arrays import BoolArray, FloatArray, IndexArray
from hazardry.data.model_data import ModelData
from hazardry.data.outcome import Outcome
from hazardry.likelihood.blocks import RowBlock, make_blocks

# The subsample's row count for a model with few effects. Fewer rows make each iteration cheaper,
# but leave more optima that are specific to the subsample.
_BASE_SUBSAMPLE_SIZE = 4096
# Larger models overfit more, so the subsample grows by the base size per this many effects.
_EFFECTS_PER_SIZE_INCREMENT = 40
# Data at most this many times the subsample's size are searched directly, since it saves little.
MIN_SUBSAMPLING_RATIO = 2
# Data over this many times the subsample's size pass through an intermediate subsample, whose size
# is the geometric mean of the two.
INTERMEDIATE_SIZE_RATIO = 16


def compute_subsample_size(effect_count: int) -> int:
    """Return the row count of the first subsample for a model with `effect_count` effects."""
    return _BASE_SUBSAMPLE_SIZE * (1 + effect_count // _EFFECTS_PER_SIZE_INCREMENT)


def draw_subsample(
    outcome: Outcome, weights: FloatArray, size: int
) -> tuple[IndexArray, FloatArray]:
    """Return the indices of at most `size` rows, stratified by event status, and their weights.

    The weights undo the stratification, and are then scaled by `scale_to_event_count`.
    """
    rng = np.random.default_rng(0)
    event_indices = np.flatnonzero(outcome.has_event)
    censored_indices = np.flatnonzero(~outcome.has_event)
    # Events carry most of the information, so they fill at least half the subsample if they can.
    proportional_count = round(size * len(event_indices) / len(weights))
    event_count = min(len(event_indices), max(size // 2, proportional_count), size - 1)
    index_arrays, weight_arrays = [], []
    for population, count in ((event_indices, event_count), (censored_indices, size - event_count)):
        sampled_indices = rng.choice(population, min(count, len(population)), replace=False)
        index_arrays.append(sampled_indices)
        weight_arrays.append(
            weights[sampled_indices] * len(population) / max(len(sampled_indices), 1)
        )
    indices = np.concatenate(index_arrays)
    return indices, scale_to_event_count(np.concatenate(weight_arrays), outcome.has_event[indices])


def build_intermediate_blocks(
    data: ModelData, weights: FloatArray, first_size: int
) -> list[RowBlock]:
    """Return the row blocks of a subsample between `first_size` rows and all rows.

    Its weights give the gap between two optima the same sampling error as in the first subsample,
    so that the same thresholds apply to both.
    """
    size = math.isqrt(first_size * len(weights))
    indices, subsample_weights = draw_subsample(data.outcome, weights, size)
    return make_blocks(
        data.outcome.take(indices),
        data.covariates.take(indices),
        subsample_weights * math.sqrt(first_size / size),
    )


def scale_to_event_count(weights: FloatArray, has_event: BoolArray) -> FloatArray:
    """Return `weights` scaled to a mean of 1 over the events.

    A subsample's log-likelihood then has the curvature that its own event count warrants.
    """
    return np.asarray(weights * has_event.sum() / weights[has_event].sum())
