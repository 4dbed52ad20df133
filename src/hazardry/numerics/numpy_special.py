"""NumPy conversions between log cumulative hazard and log odds, which need no compilation."""

import numpy as np

from hazardry.arrays import FloatArray

# Below this, exp(x) is negligible relative to 1 in double precision.
LOG_EPSILON = -37.0


def log_odds(log_cumulative: FloatArray) -> FloatArray:
    """Return `log(exp(H) - 1)` from the log of the cumulative hazard H."""
    cumulative = np.exp(log_cumulative)
    return np.where(
        log_cumulative < LOG_EPSILON, log_cumulative, cumulative + np.log(-np.expm1(-cumulative))
    )


def log_softplus(x: FloatArray) -> FloatArray:
    """Return `log(log(1 + exp(x)))`, which is the inverse of `log_odds`."""
    return np.where(x < LOG_EPSILON, x, np.log(np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))))
