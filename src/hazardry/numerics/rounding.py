"""Rounding of default values that are displayed, such as time grids."""

import math

# Keeps a value that already has two digits from being rounded down by floating-point error.
_ROUNDING_TOLERANCE = 1e-9


def round_step(max_step: float) -> float:
    """Return the largest of 1, 2 or 5 times a power of ten that does not exceed `max_step`."""
    exponent = math.floor(math.log10(max_step))
    steps = (float(f"{mantissa}e{exponent}") for mantissa in (5, 2, 1, 0.5))
    return next(step for step in steps if step <= max_step)


def round_down(value: float) -> float:
    """Return a positive `value` rounded down to two significant digits."""
    exponent = math.floor(math.log10(value)) - 1
    return float(f"{math.floor(value / 10**exponent + _ROUNDING_TOLERANCE)}e{exponent}")
