"""The named generators of starting points."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from hazardry.arrays import FloatArray
from hazardry.estimation.objective import Objective
from hazardry.estimation.search.candidates import Candidate, SubmodelResult
from hazardry.estimation.search.context import SearchContext
from hazardry.estimation.search.options import StartOptions
from hazardry.estimation.search.submodels import SIGN_AMBIGUOUS_STRUCTURES, Submodel

# Singular values of an orthonormal basis's rows that are below this are rounding error.
_RANK_TOLERANCE = 1e-9


@dataclass(frozen=True)
class StartRequest:
    """What a generator may use to propose starts for `submodel`."""

    objective: Objective
    context: SearchContext
    submodel: Submodel
    nested_results: Sequence[SubmodelResult]
    # For a sign-ambiguous structure, the maximum of the AFT model with the same baseline.
    aft_candidate: Candidate | None = None
    # The outcome of the submodel's runs so far, if there have been any.
    result: SubmodelResult | None = None

    @property
    def options(self) -> StartOptions:
        """The constants of the generators."""
        return self.context.options.starts

    @property
    def best_nested_point(self) -> FloatArray:
        """The highest nested optimum, moved off its boundaries."""
        best_nested = max(self.nested_results, key=lambda result: result.best_value)
        return best_nested.best_candidate.move_off_boundary(self.objective, self.submodel)

    @property
    def extends_nested_models(self) -> bool:
        """Whether the submodel has effects, and nested models that have fitted its baseline."""
        submodel = self.submodel
        has_ancillary = submodel.has_ancillary_effects and self.objective.layout.ancillary_blocks
        return bool((submodel.structure.blocks or has_ancillary) and self.nested_results)

    @property
    def has_many_initial_values(self) -> bool:
        """Whether the baseline proposes so many initial values that none is reliable."""
        initial_points = self.objective.starts.initial_points
        return len(initial_points) > self.options.max_reliable_initial_values

    def generate_starts(self, names: Sequence[str]) -> list[FloatArray]:
        """Return the starts of the enabled generators among `names`."""
        enabled_names = (name for name in names if name not in self.options.disabled_generators)
        return [point for name in enabled_names for point in GENERATORS[name](self)]

    def sample_random_starts(self, count: int, rng: np.random.Generator) -> list[FloatArray]:
        """Return `count` starts, shared among the enabled random generators."""
        options = self.options
        perturbations = {
            "narrow": (options.narrow_scales, options.narrow_baseline_factor),
            "wide": (options.wide_scales, options.wide_baseline_factor),
        }
        names = [name for name in perturbations if name not in options.disabled_generators]
        return [
            point
            for index, name in enumerate(names)
            for point in _perturb_centers(
                self, (count + index) // len(names), rng, *perturbations[name]
            )
        ]


def _select_initial_values(request: StartRequest) -> Sequence[FloatArray]:
    """Return the highest of the baseline's initial values, unless nested models replace them."""
    if request.extends_nested_models:
        return []
    objective, submodel, options = request.objective, request.submodel, request.options
    count = options.initial_value_count
    if submodel.fixed_parameters:
        count = 1
    elif request.has_many_initial_values:
        count = options.extended_initial_value_count
    points = submodel.project(objective.starts.initial_points)
    if len(points) > count:
        points = points[np.argsort(-objective(points).values, kind="stable")[:count]]
    return list(points)


def _select_second_best_optima(request: StartRequest) -> Sequence[FloatArray]:
    """Return each nested model's second-best maximum, which may lead to this submodel's best."""
    results = request.nested_results
    return [optimum.x for result in results for optimum in result.competing_optima[1:2]]


def _negate_effects(request: StartRequest) -> Sequence[FloatArray]:
    """Return the best nested optimum with every effect negated, if the signs are ambiguous."""
    structure = request.submodel.structure
    is_ambiguous = len(structure.blocks) > 1 or structure.name in SIGN_AMBIGUOUS_STRUCTURES
    if not (is_ambiguous and request.extends_nested_models):
        return []
    point = request.best_nested_point
    point[request.objective.layout.intercept_count :] *= -1
    return [point]


def _fit_effects_to_aft_baseline(request: StartRequest) -> Sequence[FloatArray]:
    """Return the submodel's best effects for the baseline of the AFT model's maximum."""
    objective, submodel, context = request.objective, request.submodel, request.context
    layout = objective.layout
    if not request.aft_candidate:
        return []
    point = request.aft_candidate.move_off_boundary(objective, submodel)
    for block in layout.structure.blocks:
        point[layout.get_effect_indices(block)] = 0
    _, singular_values, right_vectors = np.linalg.svd(submodel.basis[: layout.intercept_count])
    effect_basis = submodel.basis @ right_vectors[(singular_values > _RANK_TOLERANCE).sum() :].T
    limits = context.options.exploration.limits
    return [context.run_starts(objective, [submodel.project(point)], limits, [effect_basis])[0].x]


def _perturb_single_columns(request: StartRequest) -> Sequence[FloatArray]:
    """Return perturbations of the best nested optimum that each change one column's effects.

    Large effects of one column in several blocks can combine into a separate maximum. The columns
    with the largest effects are perturbed, so these starts depend on how factors are coded.
    """
    objective, options = request.objective, request.options
    layout, preconditioner = objective.layout, objective.preconditioner
    if not (
        len(request.submodel.structure.blocks) > 1
        and len(objective.scales.covariance) > options.many_columns
        and request.nested_results
        and request.result
        and len(request.result.local_maxima) > options.many_optima
    ):
        return []
    center = request.best_nested_point
    norms = np.linalg.norm(preconditioner.inverse_matrix, axis=1)
    scaled_coefficients = preconditioner.to_coefficients(center) * norms
    columns = np.array([-1] * layout.intercept_count + [effect.column for effect in layout.effects])
    # Which coefficients belong to each column, shape (column_count, coefficient_count).
    masks = columns == np.unique(columns[layout.intercept_count :])[:, None]
    order = np.argsort(-(masks @ np.abs(scaled_coefficients)), kind="stable")
    rng = np.random.default_rng(0)
    points = []
    for mask in masks[order[: options.max_single_column_starts]]:
        # The step takes the effect's sign, so that negating a column changes no start.
        sign = np.copysign(1, scaled_coefficients[mask].sum())
        step = options.single_column_scale * rng.normal(size=mask.sum()) * sign
        points.append(center + step / norms[mask] @ preconditioner.inverse_matrix[mask])
    return points


def _perturb_centers(
    request: StartRequest,
    count: int,
    rng: np.random.Generator,
    scales: Sequence[float],
    baseline_factor: float,
) -> FloatArray:
    """Return `count` random perturbations of the baseline's initial values and of the incumbent.

    They follow `invariant_axes`, so recoding a covariate changes none of them.
    """
    objective, submodel, options = request.objective, request.submodel, request.options
    layout, initial_points = objective.layout, objective.starts.initial_points
    intercept_count = layout.intercept_count
    centers = initial_points[rng.integers(len(initial_points), size=count)]
    incumbent_indices = slice(options.incumbent_period // 2, None, options.incumbent_period)
    if request.result:
        incumbent = request.result.best_candidate
        centers[incumbent_indices] = incumbent.move_off_boundary(objective, submodel)
    elif request.nested_results:
        centers[incumbent_indices] = request.best_nested_point
    steps = rng.normal(size=(count, layout.size)) * np.resize(scales, (count, 1))
    steps[:, :intercept_count] *= baseline_factor
    effect_count = max(layout.size - intercept_count, options.max_full_scale_effects)
    steps[:, intercept_count:] *= (options.max_full_scale_effects / effect_count) ** 0.5
    steps = steps @ objective.starts.invariant_axes
    # Most random splines are not monotone, and a start at one of them would be wasted.
    if (monotonicity_matrix := layout.model.build_monotonicity_matrix()) is not None:
        for _ in range(options.max_step_halvings):
            theta = layout.to_theta(objective.preconditioner.to_coefficients(centers + steps))
            is_decreasing = (np.tensordot(monotonicity_matrix, theta, 1) <= 0).any(axis=(0, 2))
            steps[is_decreasing, :intercept_count] /= 2
    return np.asarray(centers + steps)


# The generators other than the random "narrow" and "wide".
GENERATORS: Mapping[str, Callable[[StartRequest], Sequence[FloatArray]]] = {
    "initial_values": _select_initial_values,
    "second_best": _select_second_best_optima,
    "negated_effects": _negate_effects,
    "aft_baseline": _fit_effects_to_aft_baseline,
    "single_column": _perturb_single_columns,
}
