"""Critical values of the standard normal distribution."""

from statistics import NormalDist

from hazardry.errors import DataError


def compute_critical_value(level: float) -> float:
    """Return the number of standard errors on each side of an interval with this `level`."""
    if not (isinstance(level, float) and 0 < level < 1):
        raise DataError(f"`level` must be between 0 and 1, such as 0.95, but is {level!r}.")
    return NormalDist().inv_cdf((1 + level) / 2)
