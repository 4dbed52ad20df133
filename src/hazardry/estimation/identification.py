"""Finds the coefficients that are structurally unidentified.

A coefficient is unidentified if, at a generic point, its score is the same linear combination of
the other scores in every row. That covers the Weibull under GH, a shape fixed at 1, a covariate
that is also the stratum, and custom baselines, without a table of special cases.
"""

from dataclasses import replace

import numpy as np

from hazardry.arrays import FloatArray
from hazardry.errors import DataError
from hazardry.estimation.objective import Objective
from hazardry.likelihood.base import Likelihood
from hazardry.likelihood.frailty.quadrature import get_node_counts
from hazardry.model.layout import Effect
from hazardry.numerics.cholesky import factorize_positive_definite
from hazardry.numerics.linear_algebra import compute_qr_r_factor

# Of two equivalent blocks the earlier one is retained, since its ratios are easier to interpret.
_BLOCK_PRIORITY = ("hazard", "odds", "probit", "time")
# A score is linearly dependent if its residual is below this fraction of the largest score's norm.
_RANK_TOLERANCE = 1e-10
# The same for a frailty's scores, which may include quadrature error.
_FRAILTY_RANK_TOLERANCE = 1e-7
# The frailty check uses this quadrature order to reduce that error, and only this many batches of
# groups to limit the cost.
_FRAILTY_QUADRATURE_ORDER = 3
_FRAILTY_BATCH_COUNT = 2
# The range of a generic point's distance from an initial value in each coordinate: far enough to
# avoid special values, and near enough to be plausible.
_GENERIC_OFFSET_RANGE = (0.2, 0.4)
# A point shows nothing about identification unless more than this fraction of its scores is finite.
_MIN_VALID_SCORE_FRACTION = 0.5
# From this many coefficients, a test of the scores' Gram matrix precedes their QR decomposition.
_MIN_SCREENED_SIZE = 32
# That test requires eigenvalues above this fraction of the largest squared norm, which far exceeds
# both the Gram matrix's rounding error and the squares of the rank tolerances.
_GRAM_TOLERANCE = 1e-11
# The QR factor is updated once there are this many new rows for each of its columns, since an
# update costs at least as much as one row for each.
_QR_UPDATE_ROW_RATIO = 4


def find_unidentified_effects(objective: Objective) -> list[Effect]:
    """Return the effects to drop so that the remaining coefficients are identified."""
    layout = objective.layout
    # One block of independent columns in a baseline's natural structure is always identified.
    is_always_identified = (
        layout.model.without_frailty().has_unimodal_structure
        and layout.stratum_count == 1
        and not layout.ancillary_blocks
    )
    if is_always_identified or not layout.effects:
        return []
    return find_dependent_effects(objective, build_generic_point(objective))


def find_dependent_effects(objective: Objective, point: FloatArray) -> list[Effect]:
    """Return the effects whose scores at `point` depend linearly on earlier coefficients'."""
    layout = objective.layout
    return [
        layout.effects[index - layout.intercept_count]
        for index in _find_dependent_indices(
            objective, objective.likelihood.independent, point, _RANK_TOLERANCE
        )
        if index >= layout.intercept_count
    ]


def validate_frailty_identification(objective: Objective) -> None:
    """Raise `DataError` if an individual frailty only reparameterizes the model without it."""
    layout, grouping = objective.layout, objective.data.grouping
    if (frailty := layout.frailty) is None or (grouping and not grouping.is_individual):
        return
    frailty_indices = set(range(layout.size)) - set(layout.without_frailty[1])
    if grouping and grouping.quadrature_order is not None:
        order = min(_FRAILTY_QUADRATURE_ORDER, len(get_node_counts(frailty.distribution)) - 1)
        batches = grouping.batches[:_FRAILTY_BATCH_COUNT]
        objective = objective.with_grouping(
            replace(grouping, quadrature_order=order, batches=batches)
        )
    dependent_indices = _find_dependent_indices(
        objective, objective.likelihood, build_generic_point(objective), _FRAILTY_RANK_TOLERANCE
    )
    if frailty_indices & set(dependent_indices):
        raise DataError(
            f"An individual {frailty.distribution.name} frailty is not identified with the "
            f"{layout.model.baseline.name} baseline: the marginal distribution belongs to the same "
            "family. Pass the `group` that shares the frailty, choose another `frailty` or "
            "`baseline`, or set a parameter in `fixed`."
        )


def _has_full_rank(objective: Objective, point: FloatArray) -> bool:
    """Return True if the independent rows' scores at `point` are far from linearly dependent."""
    layout = objective.layout
    gram_matrix = objective.likelihood.independent.sum_normalized_score_products(point)
    # The preconditioner amplifies rounding error by the variance inflation of collinear columns.
    variances = np.diag(objective.scales.covariance)[[effect.column for effect in layout.effects]]
    effect_steps = objective.preconditioner.matrix[:, layout.intercept_count :]
    inflation = (effect_steps**2 @ variances).max(initial=1)
    margin = _GRAM_TOLERANCE * inflation * np.diag(gram_matrix).max()
    return factorize_positive_definite(gram_matrix, -margin) is not None


def _find_dependent_indices(
    objective: Objective, likelihood: Likelihood, point: FloatArray, tolerance: float
) -> list[int]:
    """Return the coefficients whose scores at `point` depend on earlier ones, by Gram-Schmidt.

    The order is the baseline's parameters, the effects by `_BLOCK_PRIORITY`, and then the frailty's
    parameters. `tolerance` is relative to the largest column norm.
    """
    layout = objective.layout
    is_screened = layout.size >= _MIN_SCREENED_SIZE and likelihood is likelihood.independent
    if is_screened and _has_full_rank(objective, point):
        return []
    blocks = sorted(layout.blocks, key=lambda block: (*_BLOCK_PRIORITY, block).index(block))
    frailty_start = (layout.without_frailty[0] if layout.frailty else layout).intercept_count
    effect_indices = (index for block in blocks for index in layout.get_effect_indices(block))
    order = [*range(frailty_start), *effect_indices, *range(frailty_start, layout.intercept_count)]
    residuals = _compute_score_factor(likelihood, point)[:, order]
    threshold = tolerance * np.linalg.norm(residuals, axis=0).max()
    dependent_indices = []
    for position, coefficient_index in enumerate(order):
        column, later_columns = residuals[:, position], residuals[:, position + 1 :]
        norm = np.linalg.norm(column)
        if norm > threshold:
            later_columns -= np.outer(column, column @ later_columns / norm**2)
        else:
            dependent_indices.append(int(coefficient_index))
    return dependent_indices


def build_generic_point(objective: Objective, distance: float = 1) -> FloatArray:
    """Return a point near an initial value at which no effect is 0 and no shape is 1.

    `distance` multiplies the offset from the initial value.
    """
    rng = np.random.default_rng(0)
    size, intercept_count = objective.layout.size, objective.layout.intercept_count
    offset = rng.uniform(*_GENERIC_OFFSET_RANGE, size) * rng.choice([-1, 1], size)
    offset[intercept_count:] /= np.sqrt(max(size - intercept_count, 1))
    # If the log times vary little, the same shift of log time changes the likelihood far more.
    offset *= distance * min(1.0, objective.scales.times.scale)
    points = objective.starts.initial_points + offset
    if len(points) == 1:
        return np.asarray(points[0])
    return np.asarray(points[np.argmax(objective.likelihood.independent(points).values)])


def _compute_score_factor(likelihood: Likelihood, point: FloatArray) -> FloatArray:
    """Return the R factor of the rows' normalized scores, which has the same column dependencies.

    If most scores are undefined at `point`, return the identity, which has no dependencies.
    """
    parts = [np.zeros((0, len(point)))]
    valid_count = term_count = factored_count = 0
    for _, scores in likelihood.iter_scores(point):
        # Normalized, so that no extreme row dominates the others.
        norms = np.linalg.norm(scores, axis=0)
        is_valid = np.isfinite(norms) & (norms > 0)
        valid_count += int(is_valid.sum())
        term_count += len(is_valid)
        parts.append((scores[:, is_valid] / norms[is_valid]).T)
        if valid_count - factored_count >= _QR_UPDATE_ROW_RATIO * len(point):
            parts, factored_count = [compute_qr_r_factor(np.vstack(parts))], valid_count
    if valid_count <= _MIN_VALID_SCORE_FRACTION * term_count:
        return np.eye(len(point))
    return compute_qr_r_factor(np.vstack(parts)) if len(parts) > 1 else parts[0]
