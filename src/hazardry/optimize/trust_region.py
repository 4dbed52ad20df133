"""Newton's method in a trust region, from many starting points at once.

The runs advance together as stacked arrays, so an iteration makes one call to the objective, one
eigendecomposition and one termination test, however many runs there are.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from hazardry.arrays import BoolArray, FloatArray, IndexArray
from hazardry.optimize.evaluation import BatchFunction, Iterate
from hazardry.optimize.quadratic_model import QuadraticModel, Step, build_quadratic_model

# The radius. An improvement ratio is the actual improvement divided by the predicted one.
_INITIAL_RADIUS = 1.0
# A step is accepted if its improvement ratio exceeds this.
_MIN_ACCEPTED_RATIO = 1e-4
# Below this ratio the radius shrinks, to the step's length over `_SHRINK_DIVISOR`.
_SHRINK_RATIO = 0.1
# It also sets the radius of a correction step, and of each further refinement step.
_SHRINK_DIVISOR = 3
# Above this ratio the radius grows, to at least `_GROWTH_FACTOR` times the step's length.
_GROWTH_RATIO = 0.6
_GROWTH_FACTOR = 2.5
# Below this ratio a second step tries to correct the first. A straight step leaves a curved ridge,
# and a short step back onto it often recovers the loss.
_CORRECTION_RATIO = 0.25

# Termination.
# The relative rounding error of the objective's value.
_VALUE_ROUNDING_ERROR = 1e-14
# The convergence tolerance is widened by this multiple of the rounding error.
_ROUNDING_SAFETY_FACTOR = 10
# In a smaller region, a small predicted improvement shows convergence only for a Newton step.
_MIN_CONVERGED_RADIUS = 0.5
# A run fails if its radius falls below this.
_MIN_RADIUS = 1e-12
# A run has stalled if this many accepted steps together improve by less than the tolerance.
_STALL_STEP_COUNT = 10
# The remaining improvement is bounded by these multiples of the predicted one. A step that is not
# Newton's says less about the maximum, so its multiple is larger.
_NEWTON_BOUND_FACTOR = 5
_BOUNDARY_BOUND_FACTOR = 100

# `skip_final_evaluation` trusts a Newton step if the last improvement ratio was this close to 1,
_TRUSTED_RATIO_TOLERANCE = 0.1
# if the step is shorter than this,
_MAX_TRUSTED_STEP_LENGTH = 0.1
# and if its predicted improvement is below this multiple of the tolerance.
_TRUSTED_TOLERANCE_FACTOR = 100

# The last Newton steps of a converged run, which hardly change the value but move the Hessian.
# The radius of its first step.
_REFINEMENT_RADIUS = 0.05
# A shorter step is the last, and is taken without an evaluation.
_REFINEMENT_STEP_TOLERANCE = 1e-6
# A step is rejected if it lowers the value by this relative amount, which exceeds rounding error.
_REFINEMENT_VALUE_TOLERANCE = 1e-12


@dataclass(frozen=True, eq=False)
class OptimizeResult:
    """The final point `x` of an optimizer run, and the objective's `value` there."""

    x: FloatArray
    value: float
    # The last accepted iterate, from which `x` may differ by one short Newton step.
    last_iterate: Iterate
    # Its columns span the subspace that was searched.
    basis: FloatArray
    converged: bool
    iteration_count: int = 0

    def build_quadratic_model(self) -> QuadraticModel:
        """Return the expansion at `last_iterate`, in the subspace that was searched."""
        iterate = self.last_iterate
        return build_quadratic_model(iterate.gradient, iterate.hessian, self.basis)


class Progress(NamedTuple):
    """The state of each run that is still active, for a termination test."""

    # The index of each run among the starts.
    run_indices: IndexArray
    points: FloatArray
    values: FloatArray
    # A heuristic upper bound on the remaining improvement.
    improvement_bounds: FloatArray


type TerminationTest = Callable[[Progress], BoolArray]


class _Iterates(NamedTuple):
    """A stack of points, with the objective's derivatives and its quadratic model at each."""

    points: FloatArray
    values: FloatArray
    gradients: FloatArray
    hessians: FloatArray
    eigenvalues: FloatArray
    eigenvectors: FloatArray
    model_gradients: FloatArray

    @property
    def model(self) -> QuadraticModel:
        return QuadraticModel(self.eigenvalues, self.eigenvectors, self.model_gradients)

    def take(self, mask: BoolArray | IndexArray) -> Self:
        return type(self)(*(array[mask] for array in self))

    def replace_where(self, mask: BoolArray, other: Self) -> Self:
        """Return a stack with the entries of `other` where `mask` is true. It may be `other`."""
        if not mask.all():
            is_retained = ~mask
            for array, other_array in zip(self, other, strict=True):
                other_array[is_retained] = array[is_retained]
        return other


def _evaluate_iterates(
    objective: BatchFunction, points: FloatArray, bases: FloatArray | None
) -> _Iterates:
    """Return the iterates at `points`. A value is -inf if its model cannot be computed."""
    values, gradients, hessians = objective(points)
    if not (is_valid := values > -np.inf).all():
        hessians = np.where(is_valid[:, None, None], hessians, 0)
    model = build_quadratic_model(gradients, hessians, bases)
    is_valid &= np.isfinite(model.gradient.sum(axis=1))
    return _Iterates(points, np.where(is_valid, values, -np.inf), gradients, hessians, *model)


class _Runs:
    """The state of the active runs. Every array attribute has one leading entry for each."""

    def __init__(
        self, objective: BatchFunction, starts: FloatArray, bases: Sequence[FloatArray] | None
    ) -> None:
        run_count, dimension = starts.shape
        self._objective = objective
        self._all_bases = [np.eye(dimension)] * run_count if bases is None else list(bases)
        self._bases = _stack_bases(self._all_bases)
        self.results: dict[int, OptimizeResult] = {}
        self.indices = np.arange(run_count)
        self.current = self.evaluate(starts)
        self.radii = np.full(run_count, _INITIAL_RADIUS)
        self.improvement_ratios = np.zeros(run_count)
        self.iteration_counts = np.zeros(run_count, np.intp)
        # The values before the last `_STALL_STEP_COUNT` accepted steps, the earliest first.
        self.value_history = np.full((run_count, _STALL_STEP_COUNT), -np.inf)
        # A run that is correcting its last step evaluates `corrected_points` next. The three
        # columns of `step_summaries` are that step's initial value, prediction and length.
        self.is_correcting = np.zeros(run_count, bool)
        self.corrected_points = starts.copy()
        self.step_summaries = np.zeros((run_count, 3))
        self.is_refining = np.zeros(run_count, bool)
        self.refinement_radii = np.full(run_count, _REFINEMENT_RADIUS)

    def evaluate(self, points: FloatArray) -> _Iterates:
        """Return the iterates at `points`, each with a model in the subspace of its run."""
        return _evaluate_iterates(self._objective, points, self._bases)

    def remove_finished(
        self, is_finished: BoolArray, is_converged: BoolArray, step: Step, takes_step: BoolArray
    ) -> Step:
        """Record the results of the finished runs, and return the `step` of the remaining ones.

        A run for which `takes_step` is true ends after its step, which is not evaluated.
        """
        if not is_finished.any():
            return step
        current = self.current
        for index in np.flatnonzero(is_finished).tolist():
            x, value = current.points[index], float(current.values[index])
            # The copy releases the Hessians of the other runs.
            iterate = Iterate(x, value, current.gradients[index], current.hessians[index].copy())
            if takes_step[index]:
                x = x + step.displacement[index]
                value += float(step.predicted_improvement[index])
            run_index = int(self.indices[index])
            self.results[run_index] = OptimizeResult(
                x,
                value,
                iterate,
                self._all_bases[run_index],
                bool(is_converged[index]),
                int(self.iteration_counts[index]),
            )
        is_active = ~is_finished
        self.current = current.take(is_active)
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray):
                setattr(self, name, value[is_active])
        return Step(
            step.displacement[is_active],
            step.length[is_active],
            step.predicted_improvement[is_active],
            step.is_newton[is_active],
        )

    def advance(self, step: Step) -> None:
        """Evaluate each run's `step` or its pending correction, and update the trust regions."""
        current, was_correcting = self.current, self.is_correcting
        points = current.points + step.displacement
        summaries = np.array([current.values, step.predicted_improvement, step.length]).T
        if was_correcting.any():
            points[was_correcting] = self.corrected_points[was_correcting]
            summaries[was_correcting] = self.step_summaries[was_correcting]
        initial_values, predicted_improvements, lengths = summaries.T
        trial = self.evaluate(points)

        offsets = _VALUE_ROUNDING_ERROR * np.abs(initial_values) - initial_values
        ratios = (trial.values + offsets) / predicted_improvements
        self.is_correcting = (ratios < _CORRECTION_RATIO) & (ratios > -np.inf)
        self.is_correcting &= ~(was_correcting | self.is_refining)
        if self.is_correcting.any():
            correction = trial.model.solve_step(lengths / _SHRINK_DIVISOR)
            expected_ratios = ratios + correction.predicted_improvement / predicted_improvements
            self.is_correcting &= expected_ratios > _CORRECTION_RATIO
            self.corrected_points = points + correction.displacement
            self.step_summaries = summaries
        is_accepted = ratios > _MIN_ACCEPTED_RATIO
        if was_correcting.any():
            # The uncorrected step may have been accepted, and may be the better of the two.
            is_accepted &= ~was_correcting | (trial.values > current.values)
            best_ratios = np.maximum(ratios, (current.values + offsets) / predicted_improvements)
            ratios = np.where(was_correcting, best_ratios, ratios)
        if self.is_refining.any():
            min_values = current.values - _REFINEMENT_VALUE_TOLERANCE * (np.abs(current.values) + 1)
            is_accepted = np.where(self.is_refining, trial.values > min_values, is_accepted)
            next_radii = is_accepted * lengths / _SHRINK_DIVISOR
            self.refinement_radii = np.where(self.is_refining, next_radii, self.refinement_radii)

        radii = np.where(ratios > _GROWTH_RATIO, _GROWTH_FACTOR * lengths, 0)
        radii = np.where(
            ratios >= _SHRINK_RATIO, np.maximum(self.radii, radii), lengths / _SHRINK_DIVISOR
        )
        self.radii = np.where(self.is_correcting, self.radii, radii)
        self.improvement_ratios = ratios
        self.iteration_counts += ~self.is_correcting
        shifted_history = np.hstack([self.value_history[:, 1:], current.values[:, None]])
        self.value_history = np.where(is_accepted[:, None], shifted_history, self.value_history)
        self.current = current.replace_where(is_accepted, trial)


def maximize_trust_region(
    objective: BatchFunction,
    starts: FloatArray | Sequence[FloatArray],
    bases: Sequence[FloatArray] | None = None,
    *,
    tolerance: float,
    max_iterations: int,
    skip_final_evaluation: bool = False,
    stall_tolerance: float = 0,
    should_terminate: TerminationTest | None = None,
) -> list[OptimizeResult]:
    """Return the result of maximizing `objective` from each of `starts`.

    Args:
        starts: The initial points, with shape (run_count, dimension).
        bases: For each run, orthonormal columns that span the subspace in which it moves. By
            default every run moves in the full space.
        tolerance: A run has converged once its predicted improvement is below this.
        max_iterations: The limit on each run's number of trust-region iterations.
        skip_final_evaluation: Whether to omit the refinement, and to take the last Newton step
            without evaluating it once the quadratic model has proved accurate.
        stall_tolerance: A run ends unconverged if several steps together improve by less than
            this, or than `tolerance` if that is larger.
        should_terminate: It is called in each iteration, and returns a mask of the runs that end
            unconverged at their current points.
    """
    if not len(starts):
        return []
    runs = _Runs(objective, np.array(starts, dtype=float), bases)
    while len(runs.indices):
        values, radii = runs.current.values, runs.radii
        step = runs.current.model.solve_step(radii)
        improvements, is_newton = step.predicted_improvement, step.is_newton
        rounding_errors = _VALUE_ROUNDING_ERROR * np.abs(values)
        is_valid, is_ready = values > -np.inf, ~runs.is_correcting
        is_converged = (improvements < tolerance + _ROUNDING_SAFETY_FACTOR * rounding_errors) & (
            is_newton | (radii >= _MIN_CONVERGED_RADIUS)
        )
        is_converged = (is_converged | runs.is_refining) & is_valid & is_ready
        if skip_final_evaluation:
            takes_step = (
                is_newton
                & (np.abs(runs.improvement_ratios - 1) < _TRUSTED_RATIO_TOLERANCE)
                & (step.length < _MAX_TRUSTED_STEP_LENGTH)
                & (improvements < _TRUSTED_TOLERANCE_FACTOR * tolerance)
            )
            is_converged |= takes_step
        else:
            is_refinable = is_converged & is_newton & (step.length <= runs.refinement_radii)
            takes_step = is_refinable & (step.length < _REFINEMENT_STEP_TOLERANCE)
            runs.is_refining = is_refinable & ~takes_step
        is_stopped = (
            ~(is_valid & (improvements >= rounding_errors))
            | (radii < _MIN_RADIUS)
            | (values - runs.value_history[:, 0] < max(tolerance, stall_tolerance))
            | (runs.iteration_counts >= max_iterations)
        )
        if should_terminate:
            factors = np.where(
                is_newton, _NEWTON_BOUND_FACTOR, _BOUNDARY_BOUND_FACTOR / np.minimum(radii, 1)
            )
            is_stopped |= should_terminate(
                Progress(runs.indices, runs.current.points, values, factors * improvements)
            )
        is_finished = (is_converged | is_stopped) & is_ready & ~runs.is_refining
        step = runs.remove_finished(is_finished, is_converged, step, takes_step)
        if len(runs.indices):
            runs.advance(step)
    return [runs.results[run_index] for run_index in range(len(starts))]


def _stack_bases(bases: Sequence[FloatArray]) -> FloatArray | None:
    """Return `bases` padded with columns of zeros, or None if each spans the full space."""
    dimension, ranks = len(bases[0]), [basis.shape[1] for basis in bases]
    if min(ranks) == dimension:
        return None
    stack = np.zeros((len(bases), dimension, max(ranks)))
    for padded_basis, basis in zip(stack, bases, strict=True):
        padded_basis[:, : basis.shape[1]] = basis
    return stack
