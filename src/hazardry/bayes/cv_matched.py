"""The prior on a rate mixture's mixing parameter that induces a given distribution of the cv.

The cv is the coefficient of variation of the survival time.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln

from hazardry.model.survival_model import SurvivalModel
from hazardry.numerics import special
from hazardry.priors import CvMatched


class CvDistribution(NamedTuple):
    """The distribution with tail probability `exp(-rate cv) cv ** -pareto_index`.

    One of the two fields is 0.
    """

    rate: Any
    pareto_index: Any


def build_cv_distribution(prior: CvMatched) -> CvDistribution:
    """Return the exponential or Pareto distribution on cv >= 1 whose mean is `prior.mean`."""
    rate = 1 / (prior.mean - 1)
    if prior.form == "pareto":
        return CvDistribution(np.float64(0), np.float64(prior.mean * rate))
    return CvDistribution(np.float64(rate), np.float64(0))


def compute_mixing_log_prior(
    model: SurvivalModel, cv_distribution: CvDistribution, theta: Array
) -> tuple[Array, Array]:
    """Return the constrained `theta`, and the log density of its last coordinate given the shape.

    `theta` has shape (stratum_count, parameter_count). Its last column, the mixing parameter, is
    mapped into the range in which the cv is finite.
    """
    assert model.frailty
    distribution = model.frailty.distribution
    name = distribution.name
    inverse_shape = jnp.exp(-theta[0, 1]) if model.frailty_slice.start > 1 else jnp.ones(())
    # A moment ratio is E[T ** 2] / E[T] ** 2, which is 1 + cv ** 2.
    log_weibull_ratio = gammaln(1 + 2 * inverse_shape) - 2 * gammaln(1 + inverse_shape)

    def constrain_coordinate(x: Array) -> Array:
        # 1 / variance stays above 2 / shape for the gamma, and above 1 for the inverse gamma.
        if name in ("gamma", "invgamma"):
            return x - special.softplus(x + (jnp.log(2 * inverse_shape) if name == "gamma" else 0))
        return x

    def compute_negative_log_tail(log_mixing_ratio: Array) -> Array:
        cv = jnp.sqrt(jnp.expm1(log_weibull_ratio + log_mixing_ratio))
        return jnp.asarray(cv_distribution.rate * cv + cv_distribution.pareto_index * jnp.log(cv))

    coordinate = theta[0, -1]
    # The distribution is truncated below at the cv of the Weibull without a frailty.
    at_min_cv = compute_negative_log_tail(jnp.zeros(()))
    negative_log_tail, derivative = jax.jvp(
        lambda x: compute_negative_log_tail(
            distribution.log_mixing_ratio(inverse_shape, constrain_coordinate(x))
        ),
        (coordinate,),
        (1.0,),
    )
    log_density = jnp.log(derivative) - (negative_log_tail - at_min_cv)
    # These two mixtures have a maximum cv, so the distribution is truncated above too.
    if name in ("invgamma", "invgauss"):
        log_invgauss_limit = (
            math.log(math.pi) / 2
            + gammaln(2 * inverse_shape + 0.5)
            - 2 * gammaln(inverse_shape + 0.5)
        )
        at_max_cv = compute_negative_log_tail(
            log_invgauss_limit if name == "invgauss" else log_weibull_ratio
        )
        log_density -= jnp.log(-jnp.expm1(at_min_cv - at_max_cv))
    return theta.at[:, -1].set(constrain_coordinate(coordinate)), log_density
