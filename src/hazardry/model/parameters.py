"""Parameter types, and their transforms to and from the unconstrained scale."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from hazardry.arrays import NumericArray
from hazardry.errors import DataError

# The log of a parameter on its boundary at 0. In double precision it gives the same curves as 0.
LOG_ZERO = -100.0
# The initial log value of a parameter that is moved off that boundary.
LOG_OFF_BOUNDARY = -2.5


@dataclass(frozen=True)
class Parameter:
    """A named parameter, which is optimized as an unconstrained real value, `theta`."""

    name: str
    # Whether `theta` is the log of the value.
    is_log_scale: ClassVar[bool] = False

    @property
    def has_boundary(self) -> bool:
        """Whether the model is still defined where `theta` is minus infinity."""
        return False

    def to_constrained(self, theta: NumericArray) -> NumericArray:
        """Return the parameter's value for the unconstrained `theta`."""
        return theta

    def to_unconstrained(self, value: float, argument_name: str = "fixed") -> float:
        """Return `theta` for `value`. If it is out of range, the error cites `argument_name`."""
        return float(value)


@dataclass(frozen=True)
class Real(Parameter):
    """A parameter that takes any real value. Covariate effects are added to it."""


@dataclass(frozen=True)
class Positive(Parameter):
    """A positive parameter, or non-negative with `or_zero`. Covariate effects add to its log."""

    or_zero: bool = False
    is_log_scale: ClassVar[bool] = True

    @property
    def has_boundary(self) -> bool:
        return self.or_zero

    def to_constrained(self, theta: NumericArray) -> NumericArray:
        return np.exp(theta)

    def to_unconstrained(self, value: float, argument_name: str = "fixed") -> float:
        if value == 0 and self.or_zero:
            return LOG_ZERO
        if value <= 0:
            requirement = "at least 0" if self.or_zero else "above 0"
            raise DataError(
                f"`{argument_name}` sets {self.name} to {value:g}. Give a value {requirement}."
            )
        return math.log(value)


@dataclass(frozen=True)
class UnitInterval(Parameter):
    """A parameter in (0, 1], equal to `1 / (1 + exp(theta))`, so that its boundary is at 1."""

    @property
    def has_boundary(self) -> bool:
        return True

    def to_constrained(self, theta: NumericArray) -> NumericArray:
        return np.asarray(1 / (1 + np.exp(theta)))

    def to_unconstrained(self, value: float, argument_name: str = "fixed") -> float:
        if not 0 < value <= 1:
            raise DataError(
                f"`{argument_name}` sets {self.name} to {value:g}. Give a value in (0, 1]."
            )
        return LOG_ZERO if value == 1 else math.log(1 / value - 1)


@dataclass(frozen=True)
class Correlation(Parameter):
    """A parameter in (-1, 1), equal to `tanh(theta)`."""

    def to_constrained(self, theta: NumericArray) -> NumericArray:
        return np.tanh(theta)
