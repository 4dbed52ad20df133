"""The link scales on which intervals are symmetric. Each keeps its quantity within range."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hazardry.arrays import BoolArray, FloatArray
from hazardry.numerics import dual
from hazardry.numerics.dual import Dual

# Replaces an upper bound of 0, such as that of a restricted mean to time 0, as a divisor.
_MIN_UPPER_BOUND = 1e-300


@dataclass(frozen=True)
class LinkedQuantity:
    """A quantity on its link scale, with the inverse link function."""

    link: Dual
    inverse: Callable[[Dual], Dual]
    # Whether the quantity is positive, in which case `inverse` returns its log.
    is_positive: bool = True
    upper_bound: FloatArray | float | None = None
    # Where it is uncertain whether `link` is finite, which the delta method cannot express.
    needs_simulation: BoolArray | bool = False
    # Whether it depends on a cure fraction whose likelihood is too skewed for the delta method.
    needs_cure_profile: bool = False

    def to_natural(self, link: Dual) -> Dual:
        """Return the quantity on its natural scale at these values of the `link`."""
        return self.inverse(link).exp() if self.is_positive else self.inverse(link)

    def to_natural_values(self, link: FloatArray) -> FloatArray:
        """Return the values of `to_natural`, without tangents."""
        return self.to_natural(Dual.from_constant(link)).value


def build_positive_quantity(log_value: Dual) -> LinkedQuantity:
    """Return a positive quantity with the log link."""
    return LinkedQuantity(log_value, lambda link: link)


def build_real_quantity(value: Dual) -> LinkedQuantity:
    """Return an unbounded quantity with the identity link."""
    return LinkedQuantity(value, lambda link: link, is_positive=False)


def build_survival_quantity(log_cumulative: Dual) -> LinkedQuantity:
    """Return the survival probability, with the log cumulative hazard as its link."""
    return LinkedQuantity(log_cumulative, lambda link: -link.exp(), upper_bound=1.0)


def build_cdf_quantity(log_cumulative: Dual) -> LinkedQuantity:
    """Return the failure probability, with the log cumulative hazard as its link."""
    return LinkedQuantity(log_cumulative, dual.log_cdf, upper_bound=1.0)


def build_bounded_quantity(value: Dual, upper_bound: FloatArray) -> LinkedQuantity:
    """Return a quantity between 0 and `upper_bound`, with the logit link."""

    def invert_logit(link: Dual) -> Dual:
        return link.apply_chain_rule(
            np.log(upper_bound) - np.logaddexp(0, -link.value), 1 / (1 + np.exp(link.value))
        )

    logit = value.log() - (-value + upper_bound).log()
    logit = logit.replace_where(value.value >= upper_bound, np.inf)
    return LinkedQuantity(logit, invert_logit, upper_bound=upper_bound)


def compute_ratio(first: LinkedQuantity, second: LinkedQuantity) -> LinkedQuantity:
    """Return `second / first` for two positive quantities, with the log link."""
    return build_positive_quantity(second.inverse(second.link) - first.inverse(first.link))


def compute_difference(first: LinkedQuantity, second: LinkedQuantity) -> LinkedQuantity:
    """Return `second - first`, with Fisher's z as the link if the quantities are bounded."""
    difference = second.to_natural(second.link) - first.to_natural(first.link)
    if first.upper_bound is None:
        return build_real_quantity(difference)
    bound = np.maximum(first.upper_bound, _MIN_UPPER_BOUND)
    fraction = np.clip(difference.value / bound, -1, 1)

    def invert_fisher_z(link: Dual) -> Dual:
        return link.apply_chain_rule(bound * np.tanh(link.value), bound / np.cosh(link.value) ** 2)

    fisher_z = difference.apply_chain_rule(np.arctanh(fraction), 1 / bound / (1 - fraction**2))
    return LinkedQuantity(fisher_z, invert_fisher_z, is_positive=False, upper_bound=bound)
