"""Profile-likelihood confidence limits for any function of the coefficients.

A quadratic penalty holds the function near a target value. The penalized maximum is an exact point
of the profile, at the value that the function takes there. So no constraint has to be solved, and
the function need not be one of the coordinates.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from hazardry.arrays import FloatArray, NumericArray
from hazardry.estimation.objective import Objective
from hazardry.numerics.complex_step import compute_complex_step_jacobian
from hazardry.optimize.penalties import PenalizedObjective, QuadraticPenalty
from hazardry.optimize.trust_region import maximize_trust_region

# From coefficients with shape (point_count, coefficient_count) to one value for each point.
type CoefficientFunction = Callable[[NumericArray], NumericArray]

# A limit is infinite if it is not bracketed within this many unit steps or standard errors.
_MAX_DISTANCE = 25.0
# The distance of the first target, in standard errors. It is close to a 95% Wald limit.
_INITIAL_DISTANCE = 2
# The maximum factor by which the distance grows until the limit is bracketed.
_MAX_GROWTH_FACTOR = 2
# In this many iterations, the distance is extrapolated linearly instead.
_EXTRAPOLATION_ITERATIONS = 2
# The extrapolation overshoots by this factor, so that it is likely to bracket the limit.
_EXTRAPOLATION_FACTOR = 1.05
# Prevents division by 0 in the extrapolation where the profile is flat.
_MIN_SQRT_GAP_RATIO = 1e-9
# The iteration limit of the search for one limit.
_MAX_SEARCH_ITERATIONS = 80
# The search ends with a secant step once `sqrt_gap_ratio` is this close to 1.
_RATIO_TOLERANCE = 2e-3
# It also ends once the bracket is this narrow, in standard errors, as at a jump in the profile.
_BRACKET_TOLERANCE = 1e-6
# Linear interpolation is safeguarded unless `sqrt_gap_ratio` is this close to 1.
_SAFEGUARD_THRESHOLD = 0.05
# A safeguarded target is at least this fraction of the way through the bracket.
_MIN_BRACKET_FRACTION = 0.2
# It is at most this fraction of the way, so that the bracket shrinks from either end.
_MAX_BRACKET_FRACTION = 0.8
# A gap above this multiple of the critical gap may come from a poor start, so it is recomputed.
_RETRY_GAP_RATIO = 2
# The penalty's weight, in critical gaps per squared standard error. A larger weight gives values
# closer to the target, and a worse conditioned problem.
_RELATIVE_PENALTY_WEIGHT = 1e3
# The optimizer's tolerance, as a fraction of the critical gap.
_RELATIVE_OPTIMIZER_TOLERANCE = 1e-5
# The iteration limit of each penalized maximization.
_MAX_OPTIMIZER_ITERATIONS = 80
# An estimate that is more than this many unit steps from the interior start is on the boundary.
_BOUNDARY_DISTANCE = 10
# The upper limit's bracket then begins this many unit steps below the interior start.
_BOUNDARY_BRACKET_DISTANCE = 30
# The profile lowers the quadrature order by one, but only from orders above this.
_MIN_REDUCED_QUADRATURE_ORDER = 2


class _ProfilePoint(NamedTuple):
    """A value of the function, and `sqrt(log_likelihood_gap / critical_gap)` at that value.

    The latter is nearly linear in the value, and is 1 at a confidence limit.
    """

    value: float
    sqrt_gap_ratio: float


def compute_profile_limits(
    objective: Objective,
    starts: list[FloatArray],
    function: CoefficientFunction,
    critical_gap: float,
    standard_error: float,
    bounds: Sequence[float] | None = None,
) -> tuple[float, float]:
    """Return the two values of `function` whose profile is `critical_gap` below the maximum.

    Args:
        starts: The maximum, in the coordinates of `objective`. If it is on a boundary, the last
            start is a point in the interior.
        standard_error: That of `function`. Unless it is positive, a default scale replaces it.
        bounds: The range of the search. A limit outside it is reported as infinite.
    """
    if order := objective.data.quadrature_order:
        # The quadrature error is nearly constant along the profile, so a lower order suffices.
        objective = objective.with_quadrature_order(
            max(order - 1, min(order, _MIN_REDUCED_QUADRATURE_ORDER))
        )
    search = _ProfileSearch(objective, starts, function, critical_gap, standard_error)
    return search.find_limit(-1, bounds), search.find_limit(1, bounds)


class _ProfileSearch:
    """The root search along the profile of one function. See `compute_profile_limits`."""

    def __init__(
        self,
        objective: Objective,
        starts: list[FloatArray],
        function: CoefficientFunction,
        critical_gap: float,
        standard_error: float,
    ) -> None:
        self._objective = objective
        self._starts = starts
        self._function = function
        self._critical_gap = critical_gap
        (self._max_log_likelihood,), _, (hessian,) = objective(starts[0][None])
        # The greatest change of the function over a unit step in the coordinates.
        self._unit_step = float(
            np.linalg.norm(compute_complex_step_jacobian(self._evaluate_function, starts[-1]))
        )
        has_error = standard_error > 0
        self._scale = standard_error if has_error else self._unit_step / 2
        # At the maximum, the derivative of the profile's point with respect to the function.
        gradient = compute_complex_step_jacobian(self._evaluate_function, starts[0])
        tangent = np.linalg.lstsq(-hessian, gradient)[0] if has_error else 0 * gradient
        self._initial_tangent = np.nan_to_num(tangent / (gradient @ tangent))

    def _evaluate_function(self, points: NumericArray) -> NumericArray:
        return self._function(self._objective.preconditioner.to_coefficients(points))

    def _evaluate_at(self, point: FloatArray) -> float:
        return float(self._evaluate_function(point[None])[0])

    def _maximize_constrained(
        self, target: float, initial_points: list[FloatArray]
    ) -> tuple[float, float, FloatArray]:
        """Maximize the likelihood with the function held near `target`.

        Returns:
            The function's value, the log-likelihood's gap to its maximum, and the point.
        """
        weight = _RELATIVE_PENALTY_WEIGHT * self._critical_gap / self._scale**2
        penalty = QuadraticPenalty(self._evaluate_function, target, weight)
        penalized = PenalizedObjective(self._objective, [penalty])
        optima = maximize_trust_region(
            penalized,
            [*initial_points, *self._starts[1:]],
            tolerance=_RELATIVE_OPTIMIZER_TOLERANCE * self._critical_gap,
            max_iterations=_MAX_OPTIMIZER_ITERATIONS,
            skip_final_evaluation=True,
        )
        optimum = max(optima, key=lambda result: result.value)
        value = self._evaluate_at(optimum.x)
        gap = self._max_log_likelihood - optimum.value - weight * (value - target) ** 2 / 2
        return value, gap, optimum.x

    def find_limit(self, side: int, bounds: Sequence[float] | None) -> float:
        """Return the lower limit if `side` is -1, and the upper limit if it is 1."""
        origin = self._evaluate_at(self._starts[-1])
        # `inner` and `outer` bracket the limit, and `inner_x` is the point of `inner`.
        previous = inner = _ProfilePoint(origin, 0.0)
        outer = None
        inner_x, tangent = self._starts[0], self._initial_tangent
        if bounds:
            max_distance = abs(bounds[side > 0] - origin)
        else:
            max_distance = _MAX_DISTANCE * max(self._unit_step, self._scale)
        distance = min(_INITIAL_DISTANCE * self._scale, max_distance)
        target = origin + side * distance
        if (
            len(self._starts) > 1
            and abs(self._evaluate_at(inner_x) - origin) > _BOUNDARY_DISTANCE * self._unit_step
        ):
            # The estimate is on the boundary at 0, and `origin` is just inside it.
            if side < 0:
                return -math.inf
            inner = _ProfilePoint(origin - _BOUNDARY_BRACKET_DISTANCE * self._unit_step, 0.0)
        for iteration in range(_MAX_SEARCH_ITERATIONS):
            # Start on the profile's tangent. If that gives a poor maximum, also try `inner_x`.
            start = inner_x + tangent * (target - inner.value)
            value, gap, x = self._maximize_constrained(target, [start])
            if not gap < _RETRY_GAP_RATIO * self._critical_gap and tangent.any():
                value, gap, x = self._maximize_constrained(target, [inner_x, x])
            ratio = math.sqrt(max(gap, 0) / self._critical_gap)
            if abs(ratio - 1) < _RATIO_TOLERANCE and ratio != previous.sqrt_gap_ratio:
                ratio_change = ratio - previous.sqrt_gap_ratio
                return value + (1 - ratio) * (value - previous.value) / ratio_change
            previous = _ProfilePoint(value, ratio)
            if ratio < 1:
                tangent = np.nan_to_num((x - inner_x) / (value - inner.value))
                inner, inner_x = previous, x
            else:
                outer = previous
            if outer is None:
                if distance >= max_distance:
                    return side * math.inf
                distance = min(distance * _compute_growth_factor(ratio, iteration), max_distance)
                target = origin + side * distance
                continue
            # The penalty leaves `value` slightly short of `target`, so keep that difference.
            target += _interpolate_limit(inner, outer, ratio) - value
            if abs(outer.value - inner.value) < _BRACKET_TOLERANCE * self._scale:
                break
        return inner.value


def _compute_growth_factor(sqrt_gap_ratio: float, iteration: int) -> float:
    """Return the factor by which the distance grows while the limit is not yet bracketed."""
    if iteration >= _EXTRAPOLATION_ITERATIONS:
        return _MAX_GROWTH_FACTOR
    return min(_EXTRAPOLATION_FACTOR / max(sqrt_gap_ratio, _MIN_SQRT_GAP_RATIO), _MAX_GROWTH_FACTOR)


def _interpolate_limit(inner: _ProfilePoint, outer: _ProfilePoint, latest_ratio: float) -> float:
    """Estimate the limit by false position, with a safeguard if `latest_ratio` is far from 1."""
    fraction = (1 - inner.sqrt_gap_ratio) / (outer.sqrt_gap_ratio - inner.sqrt_gap_ratio)
    if not abs(latest_ratio - 1) < _SAFEGUARD_THRESHOLD:
        fraction = min(max(fraction, _MIN_BRACKET_FRACTION), _MAX_BRACKET_FRACTION)
    return inner.value + fraction * (outer.value - inner.value)
