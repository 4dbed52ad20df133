"""Mixtures of Student t distributions that approximate a whitened posterior.

Every mixture has a defensive component (Hesterberg, 1995), which is wide and heavy-tailed. It
bounds the importance weights, and finds posterior mass that the other components miss.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hazardry.arrays import FloatArray

# The defensive component's weight beside the Laplace approximation. It is small because, if that
# approximation is accurate, most defensive proposals are rejected.
_LAPLACE_DEFENSIVE_WEIGHT = 0.04
# Its weight in a fitted mixture, whose posterior is known not to be normal.
_FITTED_DEFENSIVE_WEIGHT = 0.2
# Its degrees of freedom, which give heavier tails than those of a proper default prior.
_DEFENSIVE_DF = 3
# Its scale, in posterior standard deviations. It reaches the exponential tail of a log variance.
_DEFENSIVE_SCALE = 1.8
# A Student t with this many degrees of freedom is normal for the purpose of a proposal.
_NORMAL_DF = 1e6
# A fitted component has at least this many degrees of freedom for each dimension.
_MIN_DF_PER_DIMENSION = 4
# That number grows at this rate with the dimension, to limit the spread of the proposals' radii.
_DF_GROWTH_RATE = 0.5
# More components than this add little to the acceptance rate, and each adds to the cost.
_MAX_COMPONENT_COUNT = 5
# A mixture has at least this many effective points for each of its parameters.
_MIN_POINTS_PER_PARAMETER = 8
# A covariance is shrunk toward its prior value with the weight of this many points per dimension.
_SHRINKAGE_POINTS_PER_DIMENSION = 2
# The number of EM iterations. A proposal need not be the exact optimum.
_EM_ITERATION_COUNT = 12
# A mixture is fitted to at most this many distinct points, which bounds the cost of EM.
_MAX_FITTED_POINT_COUNT = 3000
# The floor on a component's total responsibility, which keeps its mean and log weight finite.
_MIN_COMPONENT_WEIGHT = 1e-12


@dataclass(frozen=True)
class StudentComponent:
    """The distribution of `center + cholesky_factor @ t`, for a spherical Student t vector t."""

    weight: float
    center: FloatArray
    cholesky_factor: FloatArray
    df: float

    def compute_log_density(self, positions: FloatArray) -> FloatArray:
        """Return the log of `weight` times the density at each row of `positions`."""
        size, df = len(self.center), self.df
        whitened = (positions - self.center) @ np.linalg.inv(self.cholesky_factor).T
        squared_distances = np.einsum("ij,ij->i", whitened, whitened)
        log_constant = (
            math.log(self.weight)
            + math.lgamma((df + size) / 2)
            - math.lgamma(df / 2)
            - size / 2 * math.log(df * math.pi)
            - np.log(np.diag(self.cholesky_factor)).sum()
        )
        return np.asarray(log_constant - (df + size) / 2 * np.log1p(squared_distances / df))

    def sample_positions(self, count: int, rng: np.random.Generator) -> FloatArray:
        """Return independent draws with shape (count, dimension)."""
        normal_draws = rng.normal(size=(count, len(self.center))) @ self.cholesky_factor.T
        scales = np.sqrt(self.df / rng.chisquare(self.df, (count, 1)))
        return np.asarray(self.center + scales * normal_draws)


@dataclass(frozen=True)
class StudentMixture:
    """A mixture of `components`, whose weights sum to 1."""

    components: Sequence[StudentComponent]

    def compute_log_density(self, positions: FloatArray) -> FloatArray:
        """Return the log density at each row of `positions`."""
        return _compute_responsibilities(self.components, positions)[1]

    def sample_positions(self, count: int, rng: np.random.Generator) -> FloatArray:
        """Return independent draws with shape (count, dimension)."""
        counts = rng.multinomial(count, [component.weight for component in self.components])
        positions = [
            component.sample_positions(int(component_count), rng)
            for component, component_count in zip(self.components, counts, strict=True)
        ]
        return np.concatenate(positions)[rng.permutation(count)]


def build_laplace_proposal(dimension: int) -> StudentMixture:
    """Return the standard normal distribution, with a defensive component."""
    normal = StudentComponent(1, np.zeros(dimension), np.eye(dimension), _NORMAL_DF)
    return _add_defensive_component([normal], normal, _LAPLACE_DEFENSIVE_WEIGHT)


def fit_proposal(
    positions: FloatArray, weights: FloatArray, rng: np.random.Generator
) -> StudentMixture:
    """Fit a mixture to the rows of `positions` by EM. Their `weights` sum to 1."""
    dimension = positions.shape[1]
    effective_count = 1 / (weights @ weights)
    shrinkage = _SHRINKAGE_POINTS_PER_DIMENSION * dimension / effective_count
    overall = _fit_component(positions, weights, np.eye(dimension), shrinkage)
    parameter_count = (dimension + 1) * (dimension + 2) / 2
    component_count = min(
        int(effective_count / (_MIN_POINTS_PER_PARAMETER * parameter_count)), _MAX_COMPONENT_COUNT
    )
    if component_count == 0:
        overall = _shrink_to_standard_normal(overall, effective_count)
    components = [overall]
    if component_count > 1:
        # Systematic resampling merges the points of low weight, and keeps every heavy one.
        boundaries = np.floor(np.cumsum(weights) * _MAX_FITTED_POINT_COUNT + rng.random())
        counts = np.diff(boundaries, prepend=0)
        positions, weights = positions[counts > 0], counts[counts > 0] / counts.sum()
        covariance = overall.cholesky_factor @ overall.cholesky_factor.T
        centers = positions[rng.choice(len(weights), component_count, replace=False, p=weights)]
        components = [replace(overall, center=center) for center in centers]
        for _ in range(_EM_ITERATION_COUNT):
            components = [
                _fit_component(positions, weights * responsibilities, covariance, shrinkage)
                for responsibilities in _compute_responsibilities(components, positions)[0]
            ]
    df = dimension * max(_MIN_DF_PER_DIMENSION, _DF_GROWTH_RATE * dimension)
    return _add_defensive_component(
        [replace(component, df=df) for component in components], overall, _FITTED_DEFENSIVE_WEIGHT
    )


def _fit_component(
    positions: FloatArray, weights: FloatArray, prior_covariance: FloatArray, shrinkage: float
) -> StudentComponent:
    """Return the normal distribution of `positions`, whose weight is the sum of `weights`.

    `shrinkage` is the weight of `prior_covariance`, on the scale of `weights`.
    """
    weight = max(float(weights.sum()), _MIN_COMPONENT_WEIGHT)
    center = weights @ positions / weight
    deviations = positions - center
    scatter = (deviations.T * weights) @ deviations + shrinkage * prior_covariance
    cholesky_factor = np.linalg.cholesky(scatter / (weight + shrinkage))
    return StudentComponent(weight, center, cholesky_factor, _NORMAL_DF)


def _shrink_to_standard_normal(
    component: StudentComponent, effective_count: float
) -> StudentComponent:
    """Return `component` without those departures from the standard normal that may be noise.

    In many dimensions, the noise would make a proposal worse than the Laplace approximation. The
    center gets the James-Stein estimate, and scales within the Marchenko-Pastur range become 1.
    """
    noise_variance = len(component.center) / effective_count
    center_factor = max(1 - noise_variance / (component.center @ component.center), 0)
    axes, scales, _ = np.linalg.svd(component.cholesky_factor)
    scales[np.abs(scales - 1) < math.sqrt(noise_variance)] = 1
    return replace(
        component,
        center=center_factor * component.center,
        cholesky_factor=np.linalg.cholesky((axes * scales**2) @ axes.T),
    )


def _compute_responsibilities(
    components: Sequence[StudentComponent], positions: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the components' probabilities at `positions`, and the mixture's log density.

    The probabilities have shape (component_count, point_count).
    """
    log_terms = np.array([component.compute_log_density(positions) for component in components])
    max_log_terms = log_terms.max(axis=0)
    terms = np.exp(log_terms - max_log_terms)
    totals = terms.sum(axis=0)
    return terms / totals, max_log_terms + np.log(totals)


def _add_defensive_component(
    components: Sequence[StudentComponent], overall: StudentComponent, defensive_weight: float
) -> StudentMixture:
    """Return the mixture of `components` and a widened copy of `overall`."""
    scale = (1 - defensive_weight) / sum(component.weight for component in components)
    defensive = StudentComponent(
        defensive_weight, overall.center, _DEFENSIVE_SCALE * overall.cholesky_factor, _DEFENSIVE_DF
    )
    rescaled = [replace(component, weight=scale * component.weight) for component in components]
    return StudentMixture([*rescaled, defensive])
