"""The models nested in a model, each as an affine subspace of its coordinates.

They are searched from the smallest, and each one's maximum starts the next. A model's maximum is
therefore never below that of a nested model, and only the full model's kernel is compiled.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from hazardry.arrays import FloatArray
from hazardry.estimation.objective import Objective
from hazardry.model.layout import ParameterLayout
from hazardry.model.parameters import LOG_ZERO
from hazardry.model.reference_profile import to_reference_profile
from hazardry.model.structures import STRUCTURES, Structure
from hazardry.model.survival_model import PREDICTOR_COUNT
from hazardry.numerics.complex_step import compute_complex_step_jacobian

# These structures equal AFT for some baseline, but with effects that change sign as a shape passes
# 1. No path connects the two sides, so they also start from the AFT model's baseline.
SIGN_AMBIGUOUS_STRUCTURES = ("ah", "ao")

_NO_EFFECTS = Structure("none", "no effects", {})
# The entries of a structure's constraints are of order 1, so smaller ones are rounding error.
_CONSTRAINT_TOLERANCE = 1e-9
# Singular values of constraints with unit rows that are below this mark redundant constraints.
_RANK_TOLERANCE = 1e-11
# Added to the norm of a constraint, so that a row of zeros can be normalized.
_MIN_NORM = 1e-300


@dataclass(eq=False)
class Submodel:
    """The affine subspace `origin + basis @ y`, where `basis` has orthonormal columns."""

    structure: Structure
    # The values that define its special case of the baseline, by parameter index.
    fixed_parameters: Mapping[int, float]
    # False if the effects of covariates on the baseline's parameters are fixed at 0.
    has_ancillary_effects: bool
    origin: FloatArray
    basis: FloatArray
    # The maximal submodels nested in this one.
    children: list[Submodel] = field(default_factory=list)

    @property
    def key(self) -> tuple[str, tuple[tuple[int, float], ...], bool]:
        """An identifier that is the same in all models with this baseline."""
        return self.structure.name, tuple(self.fixed_parameters.items()), self.has_ancillary_effects

    @property
    def boundary_indices(self) -> list[int]:
        """The indices of the parameters that are fixed at their boundary of 0."""
        return [index for index, value in self.fixed_parameters.items() if value == LOG_ZERO]

    def project(self, points: FloatArray) -> FloatArray:
        """Return the orthogonal projection of `points`, whose last axis has the coordinates."""
        return np.asarray(self.origin + (points - self.origin) @ self.basis @ self.basis.T)


class _StructureSubspace(NamedTuple):
    """A nested structure as the coefficients that satisfy `constraints @ coefficients = 0`."""

    structure: Structure
    constraints: FloatArray
    # The null space of `constraints`, in columns.
    basis: FloatArray

    def contains(self, other: _StructureSubspace) -> bool:
        """Return whether every point of `other` satisfies these constraints."""
        return bool(np.abs(self.constraints @ other.basis).max(initial=0) < _CONSTRAINT_TOLERANCE)


def build_full_model(layout: ParameterLayout) -> Submodel:
    """Return the submodel that has no constraints."""
    return Submodel(layout.structure, {}, True, np.zeros(layout.size), np.eye(layout.size))


def build_boundary_basis(objective: Objective, boundary_indices: Sequence[int]) -> FloatArray:
    """Return a basis of the directions that keep the parameters at `boundary_indices` at 0."""
    fixed_parameters = dict.fromkeys(boundary_indices, LOG_ZERO)
    matrix, targets = _build_parameter_constraints(objective, fixed_parameters)
    return _solve_constraints(matrix @ objective.preconditioner.matrix.T, targets)[1]


def enumerate_submodels(objective: Objective) -> list[Submodel]:
    """Return all submodels, each after those that it contains.

    A submodel combines a nested structure, a special case of the baseline, and the presence or
    absence of ancillary effects.
    """
    layout = objective.layout
    subspaces = _find_nested_structures(layout)
    cases = _find_special_cases(layout)
    ancillary_indices = [
        index for block in layout.ancillary_blocks for index in layout.get_effect_indices(block)
    ]
    case_constraints = [_build_parameter_constraints(objective, case) for case in cases]
    submodels = {}
    for structure_index, case_index, has_ancillary in itertools.product(
        range(len(subspaces)), range(len(cases)), (False, True) if ancillary_indices else (True,)
    ):
        structure, structure_matrix, _ = subspaces[structure_index]
        case_matrix, case_targets = case_constraints[case_index]
        ancillary_matrix = np.eye(layout.size)[[] if has_ancillary else ancillary_indices]
        matrix = np.vstack([case_matrix, structure_matrix, ancillary_matrix])
        targets = np.concatenate([case_targets, np.zeros(len(matrix) - len(case_matrix))])
        origin, basis = _solve_constraints(matrix @ objective.preconditioner.matrix.T, targets)
        submodels[structure_index, case_index, has_ancillary] = Submodel(
            structure, cases[case_index], has_ancillary, origin, basis
        )

    structure_children = _find_children(
        [[outer.contains(inner) for inner in subspaces] for outer in subspaces]
    )
    case_children = _find_children(
        [[outer.items() <= inner.items() for inner in cases] for outer in cases]
    )
    for (structure_index, case_index, has_ancillary), submodel in submodels.items():
        keys = [(child, case_index, has_ancillary) for child in structure_children[structure_index]]
        keys += [(structure_index, child, has_ancillary) for child in case_children[case_index]]
        if has_ancillary and ancillary_indices:
            keys.append((structure_index, case_index, False))
        submodel.children = [submodels[key] for key in keys]
    return list(submodels.values())


def _find_children(contains: Sequence[Sequence[bool]]) -> list[list[int]]:
    """Return the transitive reduction of a partial order, as the indices of each item's children.

    `contains[i][j]` says whether item i contains item j.
    """
    strict_order = np.array(contains, dtype=int) - np.eye(len(contains), dtype=int)
    reduction = strict_order * (strict_order @ strict_order == 0)
    return [np.flatnonzero(row).tolist() for row in reduction]


def _find_nested_structures(layout: ParameterLayout) -> list[_StructureSubspace]:
    """Return the distinct structures nested in that of `layout`, from the smallest."""
    full_structure = layout.structure
    nested_structures = [
        structure
        for structure in STRUCTURES.values()
        if structure is not full_structure and full_structure.contains(structure)
    ]
    nested_structures.sort(key=lambda structure: len(structure.blocks))
    # Each coefficient's contribution to (u1, u2, u3), by design column.
    contributions = np.zeros((len(layout.means), PREDICTOR_COUNT, layout.size))
    for name in set(layout.blocks) - layout.ancillary_blocks.keys():
        columns, indices = layout.get_columns(name), layout.get_effect_indices(name)
        contributions[columns, :, indices] = full_structure.blocks[name].predictor_weights
    subspaces: list[_StructureSubspace] = []
    for structure in (_NO_EFFECTS, *nested_structures, full_structure):
        weights = np.array(
            [block.predictor_weights for block in structure.blocks.values()], dtype=float
        ).reshape(-1, PREDICTOR_COUNT)
        # The combinations of the predictors that no block of this structure can change.
        complement = _solve_constraints(weights, np.zeros(len(weights)))[1]
        matrix = (complement.T @ contributions).reshape(-1, layout.size)
        matrix = matrix[np.abs(matrix).max(axis=1, initial=0) > _CONSTRAINT_TOLERANCE]
        basis = _solve_constraints(matrix, np.zeros(len(matrix)))[1]
        subspace = _StructureSubspace(structure, matrix, basis)
        if not any(other.contains(subspace) and subspace.contains(other) for other in subspaces):
            subspaces.append(subspace)
    return subspaces


def _find_special_cases(layout: ParameterLayout) -> list[dict[int, float]]:
    """Return the special cases that agree with the fixed parameters, the general case last.

    Each maps the indices of the additional parameters that it fixes to their values.
    """
    names = [parameter.name for parameter in layout.model.parameters]
    fixed = layout.fixed_parameters
    cases: list[dict[int, float]] = []
    for special_case in (*layout.model.special_cases, {}):
        values = {names.index(name): value for name, value in special_case.items()}
        case = {index: value for index, value in values.items() if index not in fixed}
        is_consistent = all(fixed.get(index, value) == value for index, value in values.items())
        if is_consistent and case not in cases:
            cases.append(case)
    return sorted(cases, key=len, reverse=True)


def _build_parameter_constraints(
    objective: Objective, fixed_parameters: Mapping[int, float]
) -> tuple[FloatArray, FloatArray]:
    """Return `matrix` and `targets` of the linear constraints that impose `fixed_parameters`.

    The constraints are `matrix @ coefficients = targets`. They also set each fixed parameter's
    ancillary effects to 0.
    """
    layout = objective.layout
    identity = np.eye(layout.size)
    coefficients = objective.preconditioner.to_coefficients(objective.starts.initial_points[0])
    for index, value in fixed_parameters.items():
        coefficients[layout.get_parameter_indices(index)] = value
    matrices, targets = [np.zeros((0, layout.size))], [np.zeros(0)]
    for index, value in fixed_parameters.items():
        # A special case holds at the reference profile, but a boundary of 0 holds at every profile.
        to_theta = layout.to_theta if value == LOG_ZERO else partial(to_reference_profile, layout)
        matrices.append(compute_complex_step_jacobian(to_theta, coefficients)[index].T)
        targets.append(matrices[-1] @ coefficients)
        for block, parameter_index in layout.ancillary_blocks.items():
            if parameter_index == index:
                matrices.append(identity[layout.get_effect_indices(block)])
                targets.append(np.zeros(len(matrices[-1])))
    return np.vstack(matrices), np.concatenate(targets)


def _solve_constraints(matrix: FloatArray, targets: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the minimum-norm solution of `matrix @ x = targets`, and the null space's basis."""
    if not len(matrix):
        return np.zeros(matrix.shape[1]), np.eye(matrix.shape[1])
    norms = np.linalg.norm(matrix, axis=1) + _MIN_NORM
    left, singular_values, right = np.linalg.svd(matrix / norms[:, None])
    rank = int((singular_values > _RANK_TOLERANCE).sum())
    solution = (targets / norms) @ left[:, :rank] / singular_values[:rank] @ right[:rank]
    return solution, right[rank:].T
