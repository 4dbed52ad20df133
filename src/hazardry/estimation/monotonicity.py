"""Constraints that keep a spline's hazard positive. The likelihood does so only at the events."""

from dataclasses import replace

import numpy as np

from hazardry.arrays import FloatArray
from hazardry.data.design import Covariates
from hazardry.estimation.objective import Objective
from hazardry.model.layout import ParameterLayout
from hazardry.model.survival_model import PREDICTOR_COUNT
from hazardry.numerics.design_matrix import DesignMatrix
from hazardry.optimize.penalties import LinearConstraints, LogBarrier

# The weight of the log barrier during the search, and then in each stage of its removal.
BARRIER_WEIGHTS = (1e-2, 1e-3, 1e-4, 1e-5, 1e-6)
# How many random directions approximate the convex hull of the covariates. Each can add one row's
# constraints.
_RANDOM_DIRECTION_COUNT = 64


def build_monotonicity_constraints(
    layout: ParameterLayout, preconditioner_matrix: FloatArray, covariates: Covariates
) -> LinearConstraints | None:
    """Return the constraints on the coordinates under which H increases, or None if it always does.

    `preconditioner_matrix` maps coordinates to coefficients, with one row for each coordinate.
    """
    monotonicity_matrix = layout.model.build_monotonicity_matrix()
    if monotonicity_matrix is None:
        return None
    expansion = layout.expansion
    extreme_rows = _select_extreme_rows(layout, monotonicity_matrix, covariates.design_matrix)
    # The margins are affine, so their values at the origin and at each unit vector define them.
    coefficients = np.vstack([np.zeros(layout.size), preconditioner_matrix])
    expanded_coefficients = coefficients @ expansion.matrix
    stratum_margins = []
    for stratum in range(layout.stratum_count):
        predictors = expansion.compute_channels(
            expanded_coefficients[:, expansion.get_stratum_indices(stratum)], extreme_rows
        )
        theta = predictors[PREDICTOR_COUNT : PREDICTOR_COUNT + monotonicity_matrix.shape[1]]
        stratum_margins.append(
            np.einsum("bj,jkp->kbp", monotonicity_matrix, theta).reshape(len(coefficients), -1)
        )
    margins = np.hstack(stratum_margins)
    return LinearConstraints(margins[1:] - margins[0], margins[0])


def with_barrier(objective: Objective, covariates: Covariates, weight: float) -> Objective:
    """Return `objective` with a log barrier of this `weight`, if its model needs one."""
    constraints = build_monotonicity_constraints(
        objective.layout, objective.preconditioner.matrix, covariates
    )
    return replace(objective, penalties=[LogBarrier(constraints, weight)] if constraints else [])


def _select_extreme_rows(
    layout: ParameterLayout, monotonicity_matrix: FloatArray, design_matrix: DesignMatrix
) -> DesignMatrix:
    """Return the rows on the convex hull of the covariates that affect monotonicity.

    The constraints are linear, so they then hold for the rows in between.
    """
    blocks = {
        block
        for block, parameter_index in layout.ancillary_blocks.items()
        if monotonicity_matrix[:, parameter_index].any()
    }
    effects = (*layout.effects, *layout.fixed_effects)
    columns = sorted({effect.column + 1 for effect in effects if effect.block in blocks})
    if not columns:
        return design_matrix.take(slice(1))
    values = design_matrix.to_dense(np.array(columns))
    scales = values.std(axis=1, keepdims=True)
    scaled_values = values / np.where(scales > 0, scales, 1)
    axes = np.eye(len(columns))
    random_directions = np.random.default_rng(0).normal(
        size=(_RANDOM_DIRECTION_COUNT, len(columns))
    )
    row_indices = {
        int(np.argmax(direction @ scaled_values))
        for direction in (*axes, *-axes, *random_directions)
    }
    return design_matrix.take(np.array(sorted(row_indices)))
