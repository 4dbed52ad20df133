"""Royston and Parmar's (2002) natural cubic splines in log time."""

import copy
import itertools
from collections.abc import Sequence
from numbers import Integral
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hazardry.arrays import FloatArray, NumericArray
from hazardry.errors import DataError, format_list, make_unknown_name_error
from hazardry.model.baselines.base import Baseline
from hazardry.model.parameters import Real
from hazardry.model.time_summaries import EventTimeSummary
from hazardry.numerics import special
from hazardry.numerics.weighted_quantiles import compute_weighted_quantiles

# The largest accepted number of inner knots. Each knot adds one parameter.
_MAX_KNOT_COUNT = 20
_DEFAULT_STRUCTURES = {"hazard": "ph", "odds": "po", "normal": "probit"}
# The initial spline is linear: the approximate Weibull's log H times a factor, plus an offset.
_INITIAL_FACTOR_AND_OFFSET = {"hazard": (1, 0), "odds": (1.2, 0.5), "normal": (0.7, 0.3)}
# The points per knot interval over which the metric averages.
_METRIC_SUBDIVISIONS = 4
# The segments per knot interval in the monotonicity constraints. More segments exclude fewer
# increasing splines, but add constraints.
_CONSTRAINT_SUBDIVISIONS = 16
# Keeps the log of a zero derivative finite.
_DERIVATIVE_FLOOR = 1e-300


def evaluate_natural_spline_basis(x: Any, knots: Any, xp: Any = np) -> tuple[list[Any], list[Any]]:
    """Return the nonlinear basis functions of a natural cubic spline at `x`, and their derivatives.

    Each list has one array per inner knot. `knots` includes the two boundary knots, and `xp` is
    `numpy` or `jax.numpy`.
    """
    first_knot, last_knot = knots[0], knots[-1]
    # Beyond the last knot the cubic terms cancel, so extrapolate linearly instead of subtracting.
    clipped_x = xp.where(x < last_knot, x, last_knot)
    first_offset = xp.maximum(clipped_x - first_knot, 0)
    values, derivatives = [], []
    for j in range(1, len(knots) - 1):
        weight = (last_knot - knots[j]) / (last_knot - first_knot)
        offset = xp.maximum(clipped_x - knots[j], 0)
        derivatives.append(3 * (offset**2 - weight * first_offset**2))
        values.append(offset**3 - weight * first_offset**3 + derivatives[-1] * (x - clipped_x))
    return values, derivatives


def _evaluate_cubic_terms(x: Array, knots: Array, gammas: Sequence[Array]) -> tuple[Array, Array]:
    """Return the sum of the nonlinear basis functions weighted by `gammas`, and its derivative.

    The sum is evaluated as its Taylor cubic about `x`. The cubic's four coefficients are linear in
    `gammas`, so no second derivative needs a sum over the knots.
    """
    x, *gammas = jnp.broadcast_arrays(x, *gammas)
    center = lax.stop_gradient(x)
    ones = jnp.ones_like(x)

    def compute_second_derivatives(point: Array) -> Any:
        return jax.jvp(
            lambda y: evaluate_natural_spline_basis(y, knots, jnp)[1], (point,), (ones,)
        )[1]

    basis_by_order = (
        *evaluate_natural_spline_basis(center, knots, jnp),
        *jax.jvp(compute_second_derivatives, (center,), (ones,)),
    )
    value, derivative, second_derivative, third_derivative = (
        (jnp.stack(gammas) * jnp.stack(basis)).sum(axis=0) for basis in basis_by_order
    )
    step = x - center
    return (
        value + step * (derivative + step * (second_derivative / 2 + step * third_derivative / 6)),
        derivative + step * (second_derivative + step * third_derivative / 2),
    )


class Spline(Baseline):
    """A spline for the log cumulative hazard, the log odds of failure or its probit.

    `knots` is the number of inner knots, which are placed at equally spaced quantiles of the log
    event times, or a list of their times. `scale` is "hazard", "odds" or "normal".
    """

    def __init__(self, knots: int | Sequence[float] = 2, scale: str = "hazard") -> None:
        if scale not in _DEFAULT_STRUCTURES:
            raise make_unknown_name_error("spline scale", scale, _DEFAULT_STRUCTURES)
        # The names of the instance attributes are part of the fingerprint of a study's design.
        self.knots = knots
        self.scale = scale
        knot_count = len(knots) if np.ndim(knots) == 1 else knots  # type: ignore[arg-type]
        if not isinstance(knot_count, Integral) or not 0 <= int(knot_count) <= _MAX_KNOT_COUNT:
            raise DataError(
                f"A spline takes from 0 to {_MAX_KNOT_COUNT} inner knots, as an integer or a list "
                f"of times, but knots={knots!r}."
            )
        self.inner = int(knot_count)
        self.parameters = tuple(Real(f"gamma{j}") for j in range(self.inner + 2))
        self.default_structure = _DEFAULT_STRUCTURES[scale]
        self.unimodal_structures = (self.default_structure,)
        if self.inner:
            self.special_cases = ({parameter.name: 0.0 for parameter in self.parameters[2:]},)
        self.log_knots: Any = np.zeros(0)

    def __repr__(self) -> str:
        return f"Spline(knots={self.knots!r}, scale={self.scale!r})"

    @property
    def name(self) -> str:
        return f"spline:{self.scale}:{self.inner}"

    @property
    def compilation_key(self) -> object:
        return type(self), self.name

    @property
    def constants(self) -> FloatArray:
        return np.asarray(self.log_knots)

    def with_constants(self, constants: Array | FloatArray) -> Self:
        spline = copy.copy(self)
        spline.log_knots = constants
        return spline

    def fit_knots(self, times: EventTimeSummary) -> Self:
        probabilities = np.linspace(0, 1, self.inner + 2)
        log_knots = compute_weighted_quantiles(times.log_event_times, times.counts, probabilities)
        if np.ndim(self.knots):
            log_knots[1:-1] = np.log(np.sort(self.knots))
        if self.inner and not (np.diff(log_knots) > 0).all():
            raise DataError(
                "A spline's knots must differ and lie between the first and last event, but they "
                f"fall at times {format_list(f'{time:g}' for time in np.exp(log_knots))}. Use "
                "fewer knots, or give their times, as in Spline(knots=[6, 12])."
            )
        return self.with_constants(log_knots)

    def log_curves(self, z: Array, theta: Sequence[Array]) -> tuple[Array, Array]:
        value = theta[0] + theta[1] * z
        derivative = theta[1]
        if self.inner:
            cubic_value, cubic_derivative = _evaluate_cubic_terms(z, self.log_knots, theta[2:])
            value = value + cubic_value
            derivative = derivative + cubic_derivative
        if self.scale == "hazard":
            log_cumulative, log_hazard = value, value
        elif self.scale == "odds":
            log_cumulative, log_hazard = special.log_softplus(value), -special.softplus(-value)
        else:
            log_cumulative, log_hazard = special.compute_normal_curves(value)
        return log_cumulative, log_hazard + special.log(derivative) - z

    def starts(self, times: EventTimeSummary) -> Sequence[Sequence[float]]:
        factor, offset = _INITIAL_FACTOR_AND_OFFSET[self.scale]
        gamma1 = factor * times.shape
        return [(gamma1 * times.log_rate + offset, gamma1, *[0.0] * self.inner)]

    def compute_metric(self, times: EventTimeSummary) -> FloatArray:
        # The mean squared change in the spline, over a range slightly wider than its knots.
        bounds = [self.log_knots[0] - times.scale / 2, self.log_knots[-1] + times.scale / 2]
        grid = np.concatenate([self._subdivide_knots(_METRIC_SUBDIVISIONS), bounds])
        basis = np.array(
            [np.ones_like(grid), grid, *evaluate_natural_spline_basis(grid, self.log_knots)[0]]
        )
        return np.asarray(basis @ basis.T / len(grid))

    def log_sharpness(self, theta: FloatArray) -> FloatArray:
        derivatives = np.tensordot(self._differentiate_basis(self.log_knots), theta, axes=1)
        return np.asarray(np.log(np.abs(derivatives).max(axis=0) + _DERIVATIVE_FLOOR))

    def build_monotonicity_matrix(self) -> FloatArray:
        # The derivative is quadratic on each segment, so the segment's smallest Bernstein
        # coefficient is a lower bound. Those at interior grid points average their neighbors.
        grid = self._subdivide_knots(_CONSTRAINT_SUBDIVISIONS)
        at_grid = self._differentiate_basis(grid)
        at_midpoints = self._differentiate_basis((grid[1:] + grid[:-1]) / 2)
        middle_coefficients = 2 * at_midpoints - (at_grid[1:] + at_grid[:-1]) / 2
        return np.concatenate([at_grid[[0, -1]], middle_coefficients])

    def _subdivide_knots(self, segment_count: int) -> FloatArray:
        """Return log times that split each knot interval into `segment_count` equal segments."""
        grids = [
            np.linspace(left, right, segment_count, endpoint=False)
            for left, right in itertools.pairwise(self.log_knots)
        ]
        return np.concatenate([*grids, self.log_knots[-1:]])

    def _differentiate_basis(self, log_times: FloatArray) -> FloatArray:
        """Return the basis functions' derivatives, with shape (time_count, parameter_count)."""
        _, cubic_derivatives = evaluate_natural_spline_basis(log_times, self.log_knots)
        return np.array([np.zeros_like(log_times), np.ones_like(log_times), *cubic_derivatives]).T

    def accelerated(
        self, theta: Sequence[NumericArray], u: NumericArray
    ) -> Sequence[NumericArray] | None:
        # The knots are fixed when covariates rescale time, but shift with a change of unit.
        return None if self.inner else self.rescale_time_unit(theta, u)

    def rescale_time_unit(
        self, theta: Sequence[NumericArray], u: NumericArray
    ) -> Sequence[NumericArray]:
        return (theta[0] + theta[1] * u, *theta[1:])

    def scale_hazard(
        self, theta: Sequence[NumericArray], u: NumericArray
    ) -> Sequence[NumericArray] | None:
        return (theta[0] + u, *theta[1:]) if self.scale == "hazard" else None

    def scale_odds(
        self, theta: Sequence[NumericArray], u: NumericArray
    ) -> Sequence[NumericArray] | None:
        return (theta[0] + u, *theta[1:]) if self.scale == "odds" else None
