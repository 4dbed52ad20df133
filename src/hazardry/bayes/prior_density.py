"""The log prior density of the sampler's coordinates.

The families and hyperparameters of the priors are passed as arrays, so changing a prior needs no
recompilation.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special as sp

from hazardry import priors
from hazardry.arrays import FloatArray
from hazardry.bayes import cv_matched
from hazardry.bayes.prior_assignment import ParameterPrior, PriorAssignment
from hazardry.errors import DataError
from hazardry.model import invariance
from hazardry.model.padded_layout import PaddedLayout, PaddedShape, round_up_to_power_of_two
from hazardry.model.parameters import UnitInterval
from hazardry.model.survival_model import PREDICTOR_COUNT, SurvivalModel
from hazardry.numerics import special
from hazardry.optimize.penalties import LinearConstraints
from hazardry.runtime.compilation import run_program

# The number of points in one compiled call. It is fixed, so that one program serves any count.
_BATCH_SIZE = 64
# Constraints are padded to at least this count, so that similar splines share a compiled program.
_MIN_CONSTRAINT_CAPACITY = 64
# A Student t with this many degrees of freedom equals the normal distribution in double precision.
_NORMAL_DF = 1e30


class DensityTerms(NamedTuple):
    """The prior of each padded coefficient, in a form that covers every family.

    Let x be the coefficient times `power`. Let v be exp(x) if `is_log_scale`, expit(-x) if
    `is_unit_interval`, and x otherwise. The log density of x is

        constant + shape log(v) - rate v - (df + 1) / 2 log(1 + ((v - mean) inverse_scale)**2 / df)

    plus log(1 - v) if `is_unit_interval`. The defaults give a log density of 0.
    """

    constant: Any = 0.0
    shape: Any = 0.0
    rate: Any = 0.0
    mean: Any = 0.0
    inverse_scale: Any = 0.0
    df: Any = 1.0
    power: Any = 0.0
    is_log_scale: Any = 0.0
    is_unit_interval: Any = 0.0


@dataclass(frozen=True)
class PriorStaticConfig:
    """The cache key of the prior's compiled program, apart from the shapes of its arguments."""

    compilation_key: object
    shape: PaddedShape
    model: SurvivalModel = field(compare=False)


class PriorArrays(NamedTuple):
    """A model's priors, as the arguments of a compiled program."""

    terms: DensityTerms
    # These two map the effects to the shift of each linear predictor, from the mean profile to the
    # reference profile.
    loadings: Any
    reference_offsets: Any
    # Selects the variable that each prior applies to, among `_compute_candidate_variables`.
    selection_matrix: Any
    center: Any
    whitening_matrix: Any
    # 1 for each stratum that is not padding.
    stratum_mask: Any
    # A matrix and offsets. A spline increases if `padded_coefficients @ matrix + offsets > 0`.
    constraints: tuple[Any, Any] | None
    cv_distribution: cv_matched.CvDistribution | None


def _build_density_terms(parameter_prior: ParameterPrior) -> DensityTerms:
    """Return the terms of one prior, truncated to the range of its parameter."""
    prior = parameter_prior.prior
    is_unit_interval = isinstance(parameter_prior.parameter, UnitInterval)
    is_log_scale = parameter_prior.parameter.is_log_scale
    if isinstance(prior, priors.CvMatched):
        # `cv_matched.compute_mixing_log_prior` supplies this density.
        return DensityTerms()
    terms = DensityTerms(math.log(abs(parameter_prior.power)), power=parameter_prior.power)
    if isinstance(prior, priors.Flat) and not is_unit_interval:
        return terms
    if isinstance(prior, priors.LogNormal):
        if is_unit_interval:
            raise DataError(
                f"{parameter_prior.term} lies between 0 and 1, so it cannot have a lognormal "
                "prior. Use a flat, normal or gamma prior."
            )
        return _add_student_t(terms, _NORMAL_DF, prior.mean_log, prior.sd_log, -np.inf, np.inf)
    is_positive = is_unit_interval or is_log_scale
    lower = 0 if is_positive else -np.inf
    upper = 1 if is_unit_interval else np.inf
    # For a positive parameter, `shape` starts at 1 for the Jacobian of the transform.
    terms = terms._replace(
        is_log_scale=is_log_scale, is_unit_interval=is_unit_interval, shape=is_positive
    )
    match prior:
        case priors.Normal(mean, sd):
            return _add_student_t(terms, _NORMAL_DF, mean, sd, lower, upper)
        case priors.HalfNormal(sd):
            return _add_student_t(terms, _NORMAL_DF, 0, sd, lower, upper)
        case priors.StudentT(df, mean, scale):
            return _add_student_t(terms, df, mean, scale, lower, upper)
        case priors.Gamma(shape, rate):
            return _add_gamma(terms, shape, rate, upper)
        case priors.Exponential(rate):
            return _add_gamma(terms, 1, rate, upper)
    return terms


def _add_student_t(
    terms: DensityTerms, df: float, mean: float, scale: float, lower: float, upper: float
) -> DensityTerms:
    """Return `terms` with a Student t density that is truncated to (`lower`, `upper`)."""
    mass = sp.stdtr(df, (mean - lower) / scale) - sp.stdtr(df, (mean - upper) / scale)
    if not mass > 0:
        raise DataError(
            f"A prior with mean {mean:g} and scale {scale:g} has no mass in its parameter's range, "
            f"({lower:g}, {upper:g}). Move its mean or increase its scale."
        )
    log_constant = -sp.betaln(df / 2, 0.5) - math.log(df) / 2 - math.log(scale * mass)
    return terms._replace(
        constant=terms.constant + log_constant, mean=mean, inverse_scale=1 / scale, df=df
    )


def _add_gamma(terms: DensityTerms, shape: float, rate: float, upper: float) -> DensityTerms:
    """Return `terms` with a gamma density that is truncated at `upper`."""
    log_mass = np.log(sp.gammainc(shape, rate * upper))
    log_constant = shape * math.log(rate) - math.lgamma(shape) - log_mass
    return terms._replace(constant=terms.constant + log_constant, shape=shape, rate=rate)


def _pack_prior(
    padded_layout: PaddedLayout, assignment: PriorAssignment, constraints: LinearConstraints | None
) -> tuple[PriorStaticConfig, PriorArrays]:
    """Return the arguments of `compute_log_prior`. `constraints` apply to unpadded coefficients."""
    layout, shape, model = padded_layout.layout, padded_layout.shape, padded_layout.layout.model
    parameter_count = shape.parameter_count
    cv_distribution = None
    # A row for each padded coefficient, and a column for each field of `DensityTerms`.
    term_table = np.tile(np.array(DensityTerms(), dtype=float), (shape.size, 1))
    candidate_count = 2 * parameter_count + len(model.baseline.derived_parameters)
    selection_matrix = np.eye(candidate_count, parameter_count)
    for index, parameter_prior in assignment.parameters.items():
        stratum_count = 1 if parameter_prior.block == "frailty" else layout.stratum_count
        padded_indices = padded_layout.theta_indices[:stratum_count, index]
        term_table[padded_indices] = _build_density_terms(parameter_prior)
        # The whitening matrix is triangular, so its diagonal gives its Jacobian.
        term_table[padded_indices, 0] += np.log(assignment.whitening_matrix[index, index])
        if not parameter_prior.is_default:
            candidate_index = (
                2 * parameter_count if parameter_prior.is_derived else parameter_count + index
            )
            selection_matrix[:, index] = np.arange(candidate_count) == candidate_index
        if isinstance(parameter_prior.prior, priors.CvMatched):
            cv_distribution = cv_matched.build_cv_distribution(parameter_prior.prior)
    for effect, parameter_prior in assignment.effects.items():
        term_table[padded_layout.get_effect_index(effect)] = _build_density_terms(parameter_prior)
    arrays = PriorArrays(
        terms=DensityTerms(*term_table.T.copy()),
        loadings=padded_layout.loadings,
        reference_offsets=-padded_layout.compute_profile_distances(centered=True),
        selection_matrix=selection_matrix,
        center=assignment.center,
        whitening_matrix=assignment.whitening_matrix,
        stratum_mask=(np.arange(shape.stratum_capacity) < layout.stratum_count) * 1.0,
        constraints=_pad_constraints(padded_layout, constraints) if constraints else None,
        cv_distribution=cv_distribution,
    )
    return PriorStaticConfig(model.compilation_key, shape, model), arrays


def _pad_constraints(
    padded_layout: PaddedLayout, constraints: LinearConstraints
) -> tuple[FloatArray, FloatArray]:
    """Return the matrix and offsets for padded coefficients. Added constraints always hold."""
    count = len(constraints.offsets)
    capacity = round_up_to_power_of_two(count, _MIN_CONSTRAINT_CAPACITY)
    matrix, offsets = np.zeros((padded_layout.shape.size, capacity)), np.ones(capacity)
    matrix[padded_layout.coefficient_indices, :count] = constraints.matrix
    offsets[:count] = constraints.offsets
    return matrix, offsets


def compute_log_prior(
    static_config: PriorStaticConfig, arrays: PriorArrays, coordinates: Array
) -> tuple[Array, Array]:
    """Return the padded coefficients at padded `coordinates`, and the coordinates' log density."""
    model = static_config.model
    theta, effects = static_config.shape.split(coordinates)
    log_density = jnp.zeros(())
    if arrays.cv_distribution:
        theta, log_density = cv_matched.compute_mixing_log_prior(
            model, arrays.cv_distribution, theta
        )
    padded_coefficients = jnp.concatenate([theta.ravel(), effects.ravel()])
    shifts = (effects * arrays.reference_offsets).sum(axis=1) @ arrays.loadings
    # Each variable is linear in its own parameter, and their Jacobian is triangular, so a unit step
    # in each parameter gives the determinant exactly. The first row of `steps` is zero.
    steps = np.eye(theta.shape[1] + 1, theta.shape[1], -1)
    candidates = _compute_candidate_variables(model, theta + steps[:, None], shifts)
    variables = candidates @ arrays.selection_matrix
    jacobian_diagonal = ((variables[1:] - variables[0]) * steps[1:, None]).sum(axis=0)
    log_density += arrays.stratum_mask @ jnp.log(jnp.abs(jacobian_diagonal)).sum(axis=1)
    whitened = (variables[0] - arrays.center) @ arrays.whitening_matrix
    values = jnp.concatenate([whitened.ravel(), effects.ravel()])
    log_density += _evaluate_density_terms(arrays.terms, values).sum()
    if arrays.constraints:
        matrix, offsets = arrays.constraints
        log_density += jnp.where((padded_coefficients @ matrix + offsets > 0).all(), 0, -jnp.inf)
    return padded_coefficients, log_density


def _compute_candidate_variables(model: SurvivalModel, theta: Array, shifts: Array) -> Array:
    """Return the variables that a prior can apply to, concatenated along the last axis.

    They are `theta`, its values at the reference profile, and the derived parameters at that
    profile. `shifts` has the change in each linear predictor from the mean profile to it.
    """
    reference_theta: Sequence[Any] = list(
        jnp.moveaxis(theta + shifts[PREDICTOR_COUNT:][: theta.shape[-1]], -1, 0)
    )
    predictor_shifts: Any = shifts[:PREDICTOR_COUNT]
    time, odds, hazard = predictor_shifts
    for loading, amount in (
        ((1, 1, 1), time),
        ((0, 1, 0), odds - time),
        ((0, 0, 1), hazard - time),
    ):
        reference_theta = (
            invariance.absorb_shift(model, reference_theta, loading, amount) or reference_theta
        )
    at_reference = jnp.stack([*reference_theta, *model.derive_parameters(reference_theta)], -1)
    return jnp.concatenate([theta, at_reference], -1)


def _evaluate_density_terms(terms: DensityTerms, values: Array) -> Array:
    """Return the log density of each of `values`, by the formula of `DensityTerms`."""
    x = terms.power * values
    log_v = terms.is_log_scale * x - terms.is_unit_interval * special.softplus(x)
    v = jnp.where(terms.is_log_scale + terms.is_unit_interval > 0, jnp.exp(log_v), x)
    student_term = (
        (terms.df + 1) / 2 * jnp.log1p(((v - terms.mean) * terms.inverse_scale) ** 2 / terms.df)
    )
    gamma_term = terms.shape * log_v - terms.rate * v + terms.is_unit_interval * (x + log_v)
    return jnp.asarray(terms.constant + gamma_term - student_term)


def _evaluate_prior_batch(
    static_config: PriorStaticConfig, arrays: PriorArrays, points: Array, cotangents: Array
) -> Any:
    """Return the results of `PriorDensity.__call__`, for padded `points` and `cotangents`."""

    def add_linear_term(coordinates: Array, cotangent: Array) -> tuple[Array, tuple[Array, Array]]:
        coefficients, log_density = compute_log_prior(static_config, arrays, coordinates)
        return log_density + cotangent @ coefficients, (coefficients, log_density)

    compute_gradients = jax.vmap(jax.grad(add_linear_term, has_aux=True))
    gradients, (coefficients, log_densities) = compute_gradients(points, cotangents)
    return coefficients, log_densities, gradients


class PriorDensity:
    """The prior, as a function of NumPy arrays.

    The sampler's coordinates equal the coefficients, unless a cv-matched prior bounds one of them.
    """

    def __init__(
        self,
        padded_layout: PaddedLayout,
        assignment: PriorAssignment,
        constraints: LinearConstraints | None,
    ) -> None:
        self._padded_layout = padded_layout
        self.static_config, self.arrays = _pack_prior(padded_layout, assignment, constraints)

    def to_coefficients(self, coordinates: FloatArray) -> FloatArray:
        """Return the coefficients at each row of `coordinates`."""
        return self(coordinates)[0] if self.arrays.cv_distribution else coordinates.copy()

    def __call__(
        self, coordinates: FloatArray, cotangents: FloatArray | None = None
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the coefficients, log densities and gradients at each row of `coordinates`.

        The gradients are those of the log density plus `cotangents @ coefficients`. Both arguments
        have shape (point_count, coefficient_count).
        """
        padded_layout = self._padded_layout
        indices = padded_layout.coefficient_indices
        point_count = len(coordinates)
        batch_count = math.ceil(point_count / _BATCH_SIZE)
        arguments = np.zeros((2, batch_count * _BATCH_SIZE, padded_layout.shape.size))
        arguments[0, :point_count] = padded_layout.to_padded(coordinates)
        arguments[1, :point_count, indices] = 0 if cotangents is None else cotangents.T
        results = [
            run_program(_evaluate_prior_batch, self.static_config, self.arrays, *batch)
            for batch in np.split(arguments, batch_count, axis=1)
        ]
        coefficients, log_densities, gradients = (
            np.concatenate(values)[:point_count] for values in zip(*results, strict=True)
        )
        return coefficients[:, indices], log_densities, gradients @ padded_layout.scatter_matrix.T
