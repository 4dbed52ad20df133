"""Dual numbers: arrays that carry first derivatives, for delta-method standard errors."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hazardry.arrays import BoolArray, FloatArray
from hazardry.numerics.numpy_special import LOG_EPSILON

# The exponential overflows double precision just above 709.
_MAX_EXPONENT = 700


@dataclass(frozen=True)
class Dual:
    """An array of values with its directional derivatives.

    The derivatives have shape (direction_count, *value.shape), and direction_count may be 0.
    """

    value: FloatArray
    tangents: FloatArray

    @staticmethod
    def from_constant(value: FloatArray, direction_count: int = 0) -> Dual:
        """Return `value` with derivatives of 0."""
        return Dual(value, np.zeros((direction_count, *value.shape)))

    @property
    def standard_errors(self) -> FloatArray:
        """The standard errors, if the directions are independent errors of unit variance."""
        return np.asarray(np.sqrt(np.einsum("k...,k...->...", self.tangents, self.tangents)))

    def __add__(self, other: Dual | FloatArray | float) -> Dual:
        if isinstance(other, Dual):
            return Dual(self.value + other.value, self.tangents + other.tangents)
        return Dual(self.value + other, self.tangents)

    def __neg__(self) -> Dual:
        return Dual(-self.value, -self.tangents)

    def __sub__(self, other: Dual | FloatArray | float) -> Dual:
        return self + -other

    def __mul__(self, other: Dual | FloatArray | float) -> Dual:
        if not isinstance(other, Dual):
            return self.apply_chain_rule(self.value * other, np.asarray(other))
        left_term = _scale_tangents(self.tangents, other.value)
        right_term = _scale_tangents(other.tangents, self.value)
        return Dual(self.value * other.value, left_term + right_term)

    def __getitem__(self, index: Any) -> Dual:
        index = index if isinstance(index, tuple) else (index,)
        return Dual(self.value[index], self.tangents[:, *index])

    def reshape(self, *shape: int) -> Dual:
        """Return the values in `shape`. The derivatives keep their leading axis."""
        value = self.value.reshape(shape)
        return Dual(value, self.tangents.reshape(len(self.tangents), *value.shape))

    def dot(self, weights: FloatArray) -> Dual:
        """Return the weighted sum over the last axis."""
        return Dual(self.value @ weights, self.tangents @ weights)

    def apply_chain_rule(self, value: FloatArray, derivative: FloatArray) -> Dual:
        """Return `f(self)`, from the `value` and `derivative` of an elementwise function f."""
        return Dual(value, _scale_tangents(self.tangents, derivative))

    def replace_where(self, mask: BoolArray, value: FloatArray | float) -> Dual:
        """Return these values with the constant `value` substituted where `mask` is true."""
        if not mask.any():
            return self
        return Dual(np.where(mask, value, self.value), np.where(mask, 0, self.tangents))

    def exp(self) -> Dual:
        """Return the elementwise exponential."""
        value = np.exp(self.value)
        return self.apply_chain_rule(value, value)

    def log(self) -> Dual:
        """Return the elementwise logarithm, whose derivative at 0 is taken to be 0."""
        return self.apply_chain_rule(
            np.log(self.value), np.where(self.value == 0, 0, 1 / self.value)
        )


def _scale_tangents(tangents: FloatArray, factor: FloatArray) -> FloatArray:
    """Return `tangents * factor`, with 0 wherever `factor` is 0."""
    # Far in a tail, a derivative that has overflowed belongs to a term that has underflowed.
    is_zero = factor == 0
    return np.where(is_zero, 0, tangents * factor) if np.any(is_zero) else tangents * factor


def where(condition: BoolArray, if_true: Dual, if_false: Dual) -> Dual:
    """Select values and their derivatives elementwise, as `numpy.where` does."""
    return Dual(
        np.where(condition, if_true.value, if_false.value),
        np.where(condition, if_true.tangents, if_false.tangents),
    )


def concatenate(arrays: list[Dual], axis: int = 0) -> Dual:
    """Concatenate `arrays` along a non-negative `axis` of their values."""
    return Dual(
        np.concatenate([array.value for array in arrays], axis),
        np.concatenate([array.tangents for array in arrays], axis + 1),
    )


def log_add(left: Dual, right: Dual) -> Dual:
    """Return `log(exp(left) + exp(right))`, as `numpy.logaddexp` does."""
    total = np.logaddexp(left.value, right.value)
    shift = np.where(np.isfinite(total), total, 0)
    tangents = sum(
        _scale_tangents(term.tangents, np.exp(term.value - shift)) for term in (left, right)
    )
    return Dual(total, np.asarray(tangents))


def log_cdf(log_cumulative: Dual) -> Dual:
    """Return `log(1 - exp(-H))` from the log of the cumulative hazard H."""
    x = log_cumulative.value
    cumulative = np.exp(x)
    value = np.where(x < 0, np.log(-np.expm1(-cumulative)), np.log1p(-np.exp(-cumulative)))
    derivative = np.exp(np.minimum(x, _MAX_EXPONENT) - cumulative - value)
    is_negligible = x < LOG_EPSILON
    return log_cumulative.apply_chain_rule(
        np.where(is_negligible, x, value), np.where(is_negligible, 1, derivative)
    )


def log_odds(log_cumulative: Dual) -> Dual:
    """Return `log(exp(H) - 1)` from the log of the cumulative hazard H."""
    return log_cdf(log_cumulative) + log_cumulative.exp()
