"""Validates the keywords that select an interval method."""

from numbers import Integral

import numpy as np

from hazardry.errors import DataError, make_unknown_name_error
from hazardry.keywords import IntervalKeywords
from hazardry.runtime.rng import make_rng

# The fewest draws with which a Monte Carlo test can reach p = 1 / (19 + 1) = 0.05.
_MIN_DRAWS = 19
# The upper limit on `draws`, which bounds the time and memory of an interval.
MAX_DRAWS = 100_000


def validate_interval_keywords(options: IntervalKeywords, *unsupported_names: str) -> None:
    """Raise an error for a key of `options` that is unknown or is in `unsupported_names`."""
    valid_names = [
        name for name in IntervalKeywords.__annotations__ if name not in unsupported_names
    ]
    for keyword in options.keys() - set(valid_names):
        raise make_unknown_name_error("keyword", keyword, valid_names)


def validate_draws(draws: object, seed: object) -> tuple[int, np.random.Generator]:
    """Return `draws` as an integer, and the random number generator for `seed`."""
    if not isinstance(draws, Integral) or not _MIN_DRAWS <= int(draws) <= MAX_DRAWS:
        raise DataError(
            f"`draws` must be an integer from {_MIN_DRAWS} to {MAX_DRAWS:,}, not {draws!r}."
        )
    return int(draws), make_rng(seed)
