"""Distributions of the covariates, entry times and drop-out times in a simulation.

Each may also be written as text, as in "normal(60, 10)". With `by`, a value is drawn once for each
value of that earlier column, as for a treatment that is given to whole clusters.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hazardry.calls import parse_call
from hazardry.errors import DataError, make_unknown_name_error


@dataclass(frozen=True, repr=False)
class Generator:
    """The distribution of one column.

    The error for invalid arguments quotes the subclass's docstring, which must state their range.
    """

    name: ClassVar[str]
    by: str | None = dataclasses.field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        try:
            # A trial draw lets NumPy and pandas reject what `_is_valid` does not check.
            rng = np.random.default_rng(0)
            is_valid = self._is_valid() and not pd.isna(self.draw(rng, 2)).any()
        except ValueError, TypeError, ZeroDivisionError, OverflowError:
            is_valid = False
        if not is_valid:
            raise DataError(f"Cannot draw from {self}. {self.__doc__}")

    def _is_valid(self) -> bool:
        return True

    def draw(self, rng: np.random.Generator, row_count: int) -> Any:
        """Return `row_count` values from this distribution."""
        raise NotImplementedError

    def __repr__(self) -> str:
        arguments = (
            f"{name}={np.asarray(value).tolist()!r}"
            for name, value in vars(self).items()
            if value is not None
        )
        return f"{self.name}({', '.join(arguments)})"


@dataclass(frozen=True, repr=False)
class Normal(Generator):
    """A normal distribution takes a `mean` and a non-negative standard deviation `sd`."""

    name = "normal"
    mean: float = 0
    sd: float = 1

    def draw(self, rng: np.random.Generator, row_count: int) -> NDArray[Any]:
        return rng.normal(float(self.mean), float(self.sd), row_count)


@dataclass(frozen=True, repr=False)
class Bernoulli(Generator):
    """A Bernoulli variable is 1 with a probability `p` between 0 and 1, and otherwise 0."""

    name = "bernoulli"
    p: float = 0.5

    def _is_valid(self) -> bool:
        return 0 <= self.p <= 1

    def draw(self, rng: np.random.Generator, row_count: int) -> NDArray[Any]:
        return (rng.random(row_count) < self.p).astype(int)


@dataclass(frozen=True, repr=False)
class Uniform(Generator):
    """A uniform distribution takes bounds with `lower` <= `upper`."""

    name = "uniform"
    lower: float = 0
    upper: float = 1

    def _is_valid(self) -> bool:
        return self.lower <= self.upper

    def draw(self, rng: np.random.Generator, row_count: int) -> NDArray[Any]:
        return rng.uniform(self.lower, self.upper, row_count)


@dataclass(frozen=True, repr=False)
class Uniforms(Generator):
    """A mixture of uniforms takes sorted `edges`, and `shares`, one per interval, that sum to 1."""

    name = "uniforms"
    edges: Sequence[float]
    shares: Sequence[float]

    def _is_valid(self) -> bool:
        return bool((np.diff(self.edges) >= 0).all())

    def draw(self, rng: np.random.Generator, row_count: int) -> NDArray[Any]:
        indices = rng.choice(len(self.edges) - 1, row_count, p=self.shares)
        edges = np.array(self.edges)
        return np.asarray(rng.uniform(edges[indices], edges[indices + 1]))


@dataclass(frozen=True, repr=False)
class Exponential(Generator):
    """An exponential distribution takes a `rate` above 0."""

    name = "exponential"
    rate: float

    def draw(self, rng: np.random.Generator, row_count: int) -> NDArray[Any]:
        return rng.exponential(1 / self.rate, row_count)


@dataclass(frozen=True, repr=False)
class Levels(Generator):
    """A factor takes a list of `levels` and, optionally, their `shares`, which sum to 1."""

    name = "levels"
    levels: Sequence[Any]
    shares: Sequence[float] | None = None

    def draw(self, rng: np.random.Generator, row_count: int) -> Any:
        codes = rng.choice(len(self.levels), row_count, p=self.shares)
        return pd.Categorical.from_codes(codes, pd.Index(self.levels))


@dataclass(frozen=True, repr=False)
class Clusters(Generator):
    """Equal-sized clusters, numbered from 1, take either a positive integer `count` or `size`."""

    name = "clusters"
    count: int | None = None
    size: int | None = None

    def _is_valid(self) -> bool:
        value = self.count or self.size
        return None in (self.count, self.size) and isinstance(value, Integral) and int(value) > 0

    def draw(self, rng: np.random.Generator, row_count: int) -> NDArray[Any]:
        indices = np.arange(row_count)
        return 1 + (
            indices * self.count // row_count if self.count else indices // (self.size or 1)
        )


_GENERATORS_BY_NAME = {
    cls.name: cls for cls in (Normal, Bernoulli, Uniform, Uniforms, Exponential, Levels, Clusters)
}


def validate_generator(argument: object) -> Generator:
    """Return `argument` as a generator, parsing it if it is text."""
    if isinstance(argument, str):
        argument = parse_call(argument, _GENERATORS_BY_NAME, "generator")
    if not isinstance(argument, Generator):
        raise DataError(
            f'Give a distribution such as "normal(60, 10)" or "uniform(0, 5)", not {argument!r}.'
        )
    return argument


def generate_data_frame(
    generators: Mapping[str, Generator], row_count: int, rng: np.random.Generator
) -> pd.DataFrame:
    """Return a data frame with one column drawn from each of `generators`, in order."""
    columns: dict[str, Any] = {}
    for name, generator in generators.items():
        if generator.by is None:
            columns[name] = generator.draw(rng, row_count)
        elif generator.by in columns:
            codes, groups = pd.factorize(columns[generator.by])
            columns[name] = generator.draw(rng, len(groups))[codes]
        else:
            raise make_unknown_name_error(f"column before {name} named", generator.by, columns)
    return pd.DataFrame(columns, pd.RangeIndex(row_count), copy=False)
