"""The cumulative hazard of each baseline from its textbook definition, evaluated with mpmath."""

import mpmath as mp

mp.mp.dps = 60


def compute_cumulative_hazard(cdf, survival):
    """Return -log S from the smaller tail. `cdf` and `survival` are functions of no arguments."""
    lower_tail = cdf()
    return -mp.log1p(-lower_tail) if lower_tail < 0.5 else -mp.log(survival())


def normal_cumulative_hazard(z):
    return compute_cumulative_hazard(lambda: mp.ncdf(z), lambda: mp.ncdf(-z))


def make_gamma_tails(shape, y):
    """Return functions for the lower and upper regularized incomplete gamma functions at `y`."""
    return (
        lambda: mp.gammainc(shape, 0, y, regularized=True),
        lambda: mp.gammainc(shape, y, mp.inf, regularized=True),
    )


def expweibull_cumulative_hazard(t, kappa, alpha, gamma):
    weibull_cumulative_hazard = (kappa * t) ** alpha
    log_cdf = gamma * (
        mp.log(-mp.expm1(-weibull_cumulative_hazard))
        if weibull_cumulative_hazard < 1
        else mp.log1p(-mp.exp(-weibull_cumulative_hazard))
    )
    return compute_cumulative_hazard(lambda: mp.exp(log_cdf), lambda: -mp.expm1(log_cdf))


def gengamma_cumulative_hazard(t, mu, sigma, q):
    shape = q**-2
    lower_tail, upper_tail = make_gamma_tails(shape, shape * mp.exp(q * (mp.log(t) - mu) / sigma))
    return (
        compute_cumulative_hazard(lower_tail, upper_tail)
        if q > 0
        else compute_cumulative_hazard(upper_tail, lower_tail)
    )


def genf_cumulative_hazard(t, mu, sigma, q, p):
    delta = mp.sqrt(q**2 + 2 * p)
    s1, s2 = 2 / (delta * (delta + q)), 2 / (delta * (delta - q))
    log_odds = delta * (mp.log(t) - mu) / sigma + mp.log(s1 / s2)
    if log_odds < 0:
        cdf = mp.betainc(s1, s2, 0, 1 / (1 + mp.exp(-log_odds)), regularized=True)
        return -mp.log1p(-cdf)
    return -mp.log(mp.betainc(s2, s1, 0, 1 / (1 + mp.exp(log_odds)), regularized=True))


def hypertabastic_cumulative_hazard(t, alpha, beta):
    with mp.extradps(60):
        y = t**beta
        w = alpha / beta * (y * mp.coth(y) - 1)
        return mp.log1p(2 * mp.sinh(w / 2) ** 2)


KNOTS = (-1.0, 0.2, 1.5)


def evaluate_spline(t, gamma0, gamma1, *gammas, knots=KNOTS):
    """Return the natural cubic spline in log(`t`) with one of `gammas` per interior knot."""
    log_time = mp.log(t)
    first_knot, *interior_knots, last_knot = map(mp.mpf, knots)
    total = gamma0 + gamma1 * log_time
    for gamma, interior_knot in zip(gammas, interior_knots, strict=True):
        weight = (last_knot - interior_knot) / (last_knot - first_knot)
        cubes = [max(log_time - knot, 0) ** 3 for knot in (interior_knot, first_knot, last_knot)]
        total += gamma * (cubes[0] - weight * cubes[1] - (1 - weight) * cubes[2])
    return total


CUMULATIVE_HAZARDS = {
    "exponential": lambda t, kappa: kappa * t,
    "weibull": lambda t, kappa, alpha: (kappa * t) ** alpha,
    "gompertz": lambda t, kappa, a: kappa * mp.expm1(a * t) / a,
    "gamma": lambda t, kappa, alpha: compute_cumulative_hazard(*make_gamma_tails(alpha, kappa * t)),
    "lognormal": lambda t, mu, sigma: normal_cumulative_hazard((mp.log(t) - mu) / sigma),
    "loglogistic": lambda t, kappa, alpha: mp.log1p((kappa * t) ** alpha),
    "gll": lambda t, kappa, alpha, rho: mp.log1p(rho * (kappa * t) ** alpha) / rho,
    "pgw": lambda t, kappa, alpha, gamma: mp.expm1(mp.log1p((kappa * t) ** alpha) / gamma),
    "expweibull": expweibull_cumulative_hazard,
    "mkw": lambda t, lam, alpha, gamma: lam * expweibull_cumulative_hazard(t, 1, alpha, gamma),
    "gengamma": gengamma_cumulative_hazard,
    "genf": genf_cumulative_hazard,
    "hypertabastic": hypertabastic_cumulative_hazard,
    "hypertabastic_scaled": lambda t, alpha, beta, kappa: hypertabastic_cumulative_hazard(
        kappa * t, alpha, beta
    ),
    "spline:hazard:1": lambda t, *gamma: mp.exp(evaluate_spline(t, *gamma)),
    "spline:odds:1": lambda t, *gamma: mp.log1p(mp.exp(evaluate_spline(t, *gamma))),
    "spline:normal:1": lambda t, *gamma: normal_cumulative_hazard(evaluate_spline(t, *gamma)),
}


def amoud_cumulative_hazard(baseline_cumulative_hazard, t, u1, u2, u3):
    """Return -log S for S = (1 + exp(u2 - u1) R0(t exp(u1))) ** -exp(u3 - u1).

    R0 is the baseline odds of failure, and `u1`, `u2` and `u3` are the linear predictors.
    """
    odds = mp.expm1(baseline_cumulative_hazard(t * mp.exp(u1)))
    return mp.exp(u3 - u1) * mp.log1p(mp.exp(u2 - u1) * odds)
