"""Proves without a search that one model is a linear restriction of another's effects.

A generic point of the null model is rewritten in the full model's blocks. If both models then have
the same likelihood, the rank of the full model's scores at that point shows whether the nesting is
regular. Only the kernels that fitted the two models are used.
"""

import math
from dataclasses import replace
from typing import Literal

import numpy as np

from hazardry.estimation.fitted_model import FittedModel
from hazardry.estimation.identification import build_generic_point, find_dependent_effects
from hazardry.estimation.problem import EstimationProblem
from hazardry.model.conversion import convert_coefficients

# Two log-likelihoods of the same curves differ by less than this fraction.
_RELATIVE_TOLERANCE = 1e-11


def classify_embedding(
    null_model: FittedModel, full_model: FittedModel, problem: EstimationProblem
) -> Literal["interior", "singular"] | None:
    """Return how `null_model` lies in `full_model`, or None if this method cannot tell.

    `problem` is that of `full_model`.
    """
    if not _differs_only_in_effects(null_model, full_model):
        return None
    # An unidentified effect adds nothing to the model, but the null model may be written in it.
    layout, redundant_effects = problem.objective.layout, problem.unidentified_effects
    layout = replace(layout, effects=[*layout.effects, *redundant_effects]).with_structure(
        full_model.spec.model.structure
    )
    full_objective = replace(problem.subsample or problem.objective, layout=layout)
    null_objective = replace(full_objective, layout=null_model.estimate.layout)
    null_point = build_generic_point(null_objective)
    null_coefficients = null_objective.preconditioner.to_coefficients(null_point[None])
    (full_point,) = full_objective.preconditioner.to_coordinates(
        convert_coefficients(null_coefficients, null_objective.layout, layout)
    )
    (null_value,) = null_objective(null_point[None]).values
    (full_value,) = full_objective(full_point[None]).values
    if not (
        math.isfinite(null_value)
        and math.isclose(null_value, full_value, rel_tol=_RELATIVE_TOLERANCE)
    ):
        return None
    if len(find_dependent_effects(full_objective, full_point)) == len(redundant_effects):
        return "interior"
    # A subsample may only have missed a rare level.
    return None if problem.subsample else "singular"


def _differs_only_in_effects(null_model: FittedModel, full_model: FittedModel) -> bool:
    """Return whether the models have the same design matrix, baseline and fixed values."""
    null_layout, full_layout = null_model.estimate.layout, full_model.estimate.layout
    null_rows, full_rows = (
        model.require_training_data().covariates for model in (null_model, full_model)
    )
    return (
        null_layout.model.compilation_key == full_layout.model.compilation_key
        and null_layout.fixed_parameters == full_layout.fixed_parameters
        and null_layout.fixed_effects == full_layout.fixed_effects
        and not (full_layout.frailty or null_rows.history or full_rows.history)
        and np.array_equal(
            null_layout.model.baseline.constants, full_layout.model.baseline.constants
        )
        and np.array_equal(np.asarray(null_rows.stratum), np.asarray(full_rows.stratum))
        and np.array_equal(null_layout.means, full_layout.means)
        and type(null_rows.design_matrix) is type(full_rows.design_matrix)
        and null_rows.design_matrix.has_same_values(full_rows.design_matrix)
    )
