"""NumPyro versions of the Stan programs in stan/."""

import jax.numpy as jnp
import numpyro
from jax.nn import softplus
from jax.scipy.special import digamma, gammaln
from numpyro import distributions, sample


def sample_amoud(time, x, events, group):
    kappa, alpha, eta = baseline = sample("baseline", distributions.Gamma(10, 10).expand([3]))
    b = sample("b", distributions.Normal(0, 10).expand([3, x.shape[1]]))
    u1, u2, u3 = b @ x.T
    w = alpha * (jnp.log(time * eta) + u1)
    inverse_rho = (kappa / eta) ** alpha
    cumulative_hazard = inverse_rho * softplus(w)
    log1p_odds = jnp.log1p(jnp.exp(u2 - u1) * jnp.expm1(cumulative_hazard))
    log_hazard = jnp.log(alpha * inverse_rho) + u3 + u2 - 2 * u1 - softplus(-w)
    log_hazard += cumulative_hazard - log1p_odds
    numpyro.factor("log_likelihood", log_hazard[events].sum() - jnp.exp(u3 - u1) @ log1p_odds)
    numpyro.deterministic("reported", jnp.append(baseline, b))


def sample_intercept(time, x, events, group):
    kappa, alpha, eta = baseline = sample("baseline", distributions.LogNormal(0, 2).expand([3]))
    b = sample("b", distributions.Normal(0, 2.5).expand([x.shape[1]]))
    sigma = sample("sigma", distributions.HalfNormal(1))
    u = x @ b + sigma * sample("e", distributions.Normal().expand([group.max() + 1]))[group]
    w = alpha * jnp.log(time * eta)
    inverse_rho = (kappa / eta) ** alpha
    log_hazard = jnp.log(alpha * inverse_rho) + u + w - softplus(w)
    numpyro.factor(
        "log_likelihood", log_hazard[events].sum() - inverse_rho * jnp.exp(u) @ softplus(w)
    )
    numpyro.deterministic("reported", jnp.hstack([baseline, b, sigma**2]))


def sample_mixture(time, x, events, group):
    b = sample(
        "b", distributions.ImproperUniform(distributions.constraints.real, (), (x.shape[1] + 1,))
    )
    alpha = sample("alpha", distributions.Gamma(1, 1))
    excess = sample(
        "excess", distributions.ImproperUniform(distributions.constraints.positive, (), ())
    )
    theta = 2 / alpha + excess
    g = 1 / alpha
    w = alpha * (jnp.log(time) + b[0] + x @ b[1:])
    softplus_w = softplus(w - jnp.log(theta))
    numpyro.factor(
        "log_likelihood", (jnp.log(alpha) + w - softplus_w)[events].sum() - theta * softplus_w.sum()
    )
    weibull_ratio = jnp.exp(gammaln(1 + 2 * g) - 2 * gammaln(1 + g))
    ratio = weibull_ratio * jnp.exp(gammaln(theta) + gammaln(excess) - 2 * gammaln(theta - g))
    cv = jnp.sqrt(ratio - 1)
    log_ratio_derivative = 2 * digamma(theta - g) - digamma(theta) - digamma(excess)
    numpyro.factor(
        "cv_prior", jnp.sqrt(weibull_ratio - 1) - cv + jnp.log(ratio * log_ratio_derivative / cv)
    )
    numpyro.deterministic("reported", jnp.hstack([jnp.exp(b[0]), alpha, b[1:], 1 / theta]))
