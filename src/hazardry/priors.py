"""Priors for `hz.sample`. Each may also be written as text, as in "normal(0, 10)".

A prior applies to a parameter on the scale that the coefficient table shows. If the parameter's
range is narrower than the distribution's support, the distribution is truncated to that range.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import ClassVar

from hazardry.calls import parse_call
from hazardry.errors import DataError, make_unknown_name_error

# The bound on a hyperparameter's magnitude, so that its square does not overflow.
_MAX_HYPERPARAMETER = 1e100
# The lower bound on a positive hyperparameter, so that its square does not underflow.
_MIN_POSITIVE_HYPERPARAMETER = 1e-100


@dataclass(frozen=True, repr=False)
class Prior:
    """The prior distribution of one parameter."""

    name: ClassVar[str]
    # Whether the support contains only positive values.
    has_positive_support: ClassVar[bool] = False

    def __post_init__(self) -> None:
        for field, value in vars(self).items():
            is_location = field.startswith("mean")
            minimum = -_MAX_HYPERPARAMETER if is_location else _MIN_POSITIVE_HYPERPARAMETER
            if not (isinstance(value, Real) and minimum < float(value) < _MAX_HYPERPARAMETER):
                requirement = "a finite number" if is_location else "a finite number above 0"
                raise DataError(
                    f"The {field} of a {self.name} prior must be {requirement}: {value!r}."
                )

    def __repr__(self) -> str:
        values = ", ".join(f"{value:.4g}" for value in vars(self).values())
        return f"{self.name}({values})" if values else self.name


@dataclass(frozen=True, repr=False)
class Normal(Prior):
    """A normal prior. `sd` is the standard deviation, not the variance."""

    name = "normal"
    mean: float
    sd: float


@dataclass(frozen=True, repr=False)
class StudentT(Prior):
    """A Student's t prior with `df` degrees of freedom, located at `mean`."""

    name = "student_t"
    df: float
    mean: float
    scale: float


@dataclass(frozen=True, repr=False)
class Gamma(Prior):
    """A gamma prior with mean `shape / rate`."""

    name = "gamma"
    has_positive_support = True
    shape: float
    rate: float


@dataclass(frozen=True, repr=False)
class LogNormal(Prior):
    """A prior under which the log of the parameter is normal with `mean_log` and `sd_log`."""

    name = "lognormal"
    has_positive_support = True
    mean_log: float
    sd_log: float


@dataclass(frozen=True, repr=False)
class HalfNormal(Prior):
    """The absolute value of a normal variable with mean 0 and standard deviation `sd`."""

    name = "half_normal"
    has_positive_support = True
    sd: float


@dataclass(frozen=True, repr=False)
class Exponential(Prior):
    """An exponential prior with mean `1 / rate`."""

    name = "exponential"
    has_positive_support = True
    rate: float


@dataclass(frozen=True, repr=False)
class Flat(Prior):
    """A uniform prior, on the log scale for a positive parameter.

    It is improper unless the parameter is bounded.
    """

    name = "flat"


@dataclass(frozen=True)
class Muse:
    """The priors of Muse et al. (2022).

    Each positive baseline parameter is gamma(10, 10), with the GLL's eta instead of rho, and every
    other parameter is normal(0, 10). The gamma prior is highly informative and depends on the unit
    of time, so use this preset only to reproduce their results.
    """

    name = "muse"


@dataclass(frozen=True)
class CvMatched:
    """The priors of Vallejos and Steel (2017) for a rate mixture.

    The coefficients have flat priors. The mixing parameter's prior is such that the coefficient of
    variation of the survival time has the distribution `form`, "exponential" or "pareto". `mean`
    is that distribution's mean for an exponential baseline, before truncation to the range that
    the mixture can attain. `shape` is the prior of the baseline's shape parameter.
    """

    name = "cv_matched"
    mean: float
    form: str = "exponential"
    shape: Prior = dataclasses.field(default_factory=lambda: Gamma(1, 1))

    def __post_init__(self) -> None:
        if not (isinstance(self.mean, Real) and 1 < float(self.mean) < math.inf):
            raise DataError(f"The prior mean of cv must be above 1, but is {self.mean!r}.")
        if self.form not in ("exponential", "pareto"):
            raise make_unknown_name_error(
                "form of the cv-matched prior", self.form, ["exponential", "pareto"]
            )
        if not isinstance(self.shape, Prior) or isinstance(self.shape, Flat):
            raise DataError("The cv-matched prior needs a proper `shape`, such as Gamma(4, 1).")


Preset = Muse | CvMatched
type PriorChoice = str | Preset | Mapping[str, str | Prior]
type Priors = PriorChoice | Sequence[PriorChoice] | None

_PRIORS_BY_NAME = {
    cls.name: cls for cls in (Normal, StudentT, Gamma, LogNormal, HalfNormal, Exponential, Flat)
}
_PRESETS_BY_NAME: Mapping[str, type[Preset]] = {"muse": Muse, "cv_matched": CvMatched}


def validate_priors(argument: Priors) -> tuple[Preset | None, dict[str, Prior]]:
    """Return the preset in a `priors` argument, if any, and the named priors that override it."""
    preset = None
    overrides = {}
    for choice in argument if isinstance(argument, list | tuple) else [argument]:
        if isinstance(choice, Mapping):
            for key, value in choice.items():
                prior = (
                    parse_call(value, _PRIORS_BY_NAME, "prior") if isinstance(value, str) else value
                )
                if not isinstance(prior, Prior):
                    raise DataError(f'Give the prior of {key} as in "normal(0, 10)": {value!r}.')
                overrides[str(key)] = prior
        elif choice is not None:
            candidate = (
                parse_call(choice, _PRESETS_BY_NAME, "preset")
                if isinstance(choice, str)
                else choice
            )
            if preset or not isinstance(candidate, Preset):
                raise DataError(
                    '`priors` takes a mapping such as {"arm": "normal(0, 1)"}, one preset, or a '
                    f"list of both, but has {choice!r}."
                )
            preset = candidate
    return preset, overrides
