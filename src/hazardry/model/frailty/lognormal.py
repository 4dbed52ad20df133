"""The log-normal frailty, with any random slopes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hazardry.arrays import FloatArray, NumericArray
from hazardry.errors import DataError
from hazardry.model.frailty.base import FrailtyDistribution, RandomSlope
from hazardry.model.parameters import LOG_ZERO, Correlation, Parameter, Positive, Real
from hazardry.numerics.special import LOG_SQRT_2PI


@dataclass(frozen=True)
class LogNormalFrailty(FrailtyDistribution):
    """A normal random intercept and any random slopes.

    The effects are `L e`, where `e` is standard normal and `L` is a Cholesky factor.
    """

    name = "lognormal"
    has_normal_effects = True
    random_slopes: tuple[RandomSlope, ...] = ()

    def compute_log_smoothing(self, theta: FloatArray) -> FloatArray:
        # A wide normal effect smooths both tails of a sharp baseline.
        return np.asarray(np.logaddexp(0, theta[0]) / 2)

    def to_unconstrained(self, values: Sequence[float], argument_name: str) -> list[float]:
        if not self.random_slopes:
            return super().to_unconstrained(values, argument_name)
        # `values` is a lower triangle with variances on the diagonal and correlations below it.
        lower = np.zeros((self.effect_count, self.effect_count))
        lower[np.tril_indices(self.effect_count)] = values
        standard_deviations = np.sqrt(np.diag(lower))
        correlations = np.tril(lower, -1) + np.tril(lower, -1).T + np.eye(self.effect_count)
        if np.isnan(standard_deviations).any() or np.linalg.eigvalsh(correlations)[0] <= 0:
            raise DataError(
                f"The frailty's variances and correlations in `{argument_name}` do not form a "
                "covariance matrix. Give non-negative variances and positive definite correlations."
            )
        original_factor = standard_deviations[:, None] * np.linalg.cholesky(correlations)
        factor = np.linalg.qr(np.linalg.solve(self.unstandardize_matrix, original_factor).T)[1].T
        factor *= np.copysign(1, np.diag(factor))
        np.fill_diagonal(factor, np.log(np.diag(factor) ** 2 + math.exp(LOG_ZERO)))
        return list(factor[np.tril_indices(self.effect_count)])

    @property
    def effect_count(self) -> int:  # type: ignore[override]
        return 1 + len(self.random_slopes)

    @property
    def effect_names(self) -> list[str]:
        return ["intercept", *(random_slope.name for random_slope in self.random_slopes)]

    @property
    def _lower_indices(self) -> list[tuple[int, int]]:
        """The row and column in `L` of each parameter."""
        return [(i, j) for i in range(self.effect_count) for j in range(i + 1)]

    @property
    def parameters(self) -> Sequence[Parameter]:
        # These are the squared diagonal entries of `L`, and its entries below the diagonal.
        names = self.effect_names
        return [
            Real(f"loading[{names[i]}, {names[j]}]")
            if i > j
            else Positive(
                f"own variance[{names[i]}]" if self.random_slopes else "variance", or_zero=True
            )
            for i, j in self._lower_indices
        ]

    @property
    def reported_parameters(self) -> Sequence[Parameter]:
        names = self.effect_names
        return [
            Correlation(f"correlation[{names[j]}, {names[i]}]")
            if i > j
            else Positive(f"variance[{names[i]}]" if i else "variance")
            for i, j in self._lower_indices
        ]

    def build_factor(self, theta: Sequence[Any], xp: Any = np) -> list[list[Any]]:
        """Return `L`, for the standardized columns."""
        entries = dict(zip(self._lower_indices, theta, strict=True))
        return [
            [
                xp.exp(entries[i, i] / 2) if i == j else entries.get((i, j), 0)
                for j in range(self.effect_count)
            ]
            for i in range(self.effect_count)
        ]

    @property
    def unstandardize_matrix(self) -> FloatArray:
        matrix = np.diag([1, *(1 / slope.scale for slope in self.random_slopes)]).astype(float)
        matrix[0, 1:] = [-slope.mean / slope.scale for slope in self.random_slopes]
        return matrix

    def to_reported(self, theta: Sequence[NumericArray]) -> Sequence[NumericArray]:
        if not self.random_slopes:
            return theta
        factor = np.tensordot(self.unstandardize_matrix, self.build_factor_matrix(theta), 1)
        covariance = np.einsum("ik...,jk...->ij...", factor, factor)
        return [
            np.log(covariance[i, i])
            if i == j
            else np.arctanh(covariance[i, j] / np.sqrt(covariance[i, i] * covariance[j, j]))
            for i, j in self._lower_indices
        ]

    def _compute_row_loadings(
        self, theta: Sequence[Array], slope_columns: Sequence[Array]
    ) -> list[Array]:
        """Return `[1, *slope_columns] @ L`: the weight of each of `e` in a row's log frailty."""
        pairs = list(zip([1, *slope_columns], self.build_factor(theta, jnp), strict=True))
        return [
            jnp.asarray(sum(covariate * factor_row[j] for covariate, factor_row in pairs[j:]))
            for j in range(self.effect_count)
        ]

    def compute_row_theta(self, theta: Sequence[Array], slope_columns: Sequence[Array]) -> Array:
        """Return the log of the variance of a row's log frailty."""
        if not self.random_slopes:
            return theta[0]
        loadings = self._compute_row_loadings(theta, slope_columns)
        return jnp.log(sum(loading * loading for loading in loadings))

    def compute_log_frailty(
        self, theta: Sequence[Array], slope_columns: Sequence[Array], node_values: Sequence[Array]
    ) -> Array:
        pairs = zip(self._compute_row_loadings(theta, slope_columns), node_values, strict=True)
        return jnp.asarray(sum(loading * value for loading, value in pairs))

    def draw_effects(
        self, rng: np.random.Generator, theta: FloatArray, group_count: int
    ) -> FloatArray:
        standard_draws = rng.normal(size=(group_count, self.effect_count))
        return np.asarray(standard_draws @ self.build_factor_matrix(theta).T)

    def log_density(self, v: Array, t: Array) -> Array:
        return -LOG_SQRT_2PI - t / 2 - v * v * lax.exp(-t) / 2

    def log_power_mean(self, k: Array, t: Array) -> Array:
        return k * k * lax.exp(t) / 2

    def _get_breakpoints(self, log_s: Array) -> tuple[Array, Array]:
        return -log_s, -log_s
