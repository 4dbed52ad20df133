"""Seeded random number generators."""

from numbers import Integral

import numpy as np

from hazardry.errors import DataError


def make_rng(seed: object) -> np.random.Generator:
    """Return a generator for the user's `seed`. Raise `DataError` if `seed` is invalid."""
    if not isinstance(seed, Integral) or int(seed) < 0:
        raise DataError(f"`seed` must be a non-negative integer, not {seed!r}.")
    return np.random.default_rng(int(seed))
