"""P-values from the chi-square distribution and its mixture at a boundary."""

# SciPy takes longer to import than most fits take to run.
lazy from scipy.special import chdtrc

# A statistic up to this size counts as 0: a maximum on the boundary differs from the null model's
# only by rounding error.
_ZERO_STATISTIC_TOLERANCE = 2e-6


def compute_chi_square_p_value(statistic: float, df: int) -> float:
    """Return `P(X >= statistic)` for a chi-square X, which is a point mass at 0 if `df` is 0."""
    return float(chdtrc(df, max(statistic, 0))) if df else float(statistic <= 0)


def compute_boundary_p_value(statistic: float, df: int) -> float:
    """Return the p-value when one of the `df` constraints fixes a parameter on its boundary.

    The null distribution is an equal mixture of chi-squares with `df - 1` and `df` degrees of
    freedom.
    """
    statistic = statistic if statistic > _ZERO_STATISTIC_TOLERANCE else 0
    return (
        compute_chi_square_p_value(statistic, df - 1) + compute_chi_square_p_value(statistic, df)
    ) / 2
