"""The moments of the positive stable distribution, which are finite sums of positive terms.

With the stability index `a = 1 / (1 + exp(t))`:

    m_k(s) = exp(-s**a) * sum over j of c[k, j] * s**(j a - k)
    c[k + 1, j] = a c[k, j - 1] + (k - j a) c[k, j]
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import logsumexp

from hazardry.arrays import FloatArray
from hazardry.numerics import special

# Lower bounds that keep a softmax defined if all its terms are 0.
_MIN_LOG_TERM = -1e300
_MIN_TERM_SUM = 1e-300
# It replaces the log of 0 in traced code, since minus infinity has no derivative.
_TRACED_LOG_ZERO = -1e30


def compute_stable_log_moments(k: FloatArray, log_s: FloatArray, t: float) -> FloatArray:
    """Return `log m_k(s)` and its derivatives for integer `k`, with shape (6, len(k)).

    With `x = log s`, the rows are the value and its derivatives in x, t, xx, xt and tt, which is
    the order of a kernel's outputs.
    """
    a = 1 / (1 + np.exp(t))
    complement = 1 / (1 + np.exp(-t))
    # The first and second derivatives of `a` in `t`.
    a_t = -a * complement
    a_tt = a * complement * (complement - a)
    outputs = np.zeros((6, len(k)))
    # log c[order, j] for j = 0, ..., order, and its first and second derivatives in `t`.
    log_c = np.zeros((3, 1))
    sorted_indices = np.argsort(k, kind="stable")
    bounds = np.searchsorted(k[sorted_indices], np.arange(k.max() + 2))
    for order in range(int(k.max()) + 1):
        j = np.arange(order + 1)
        if len(indices := sorted_indices[bounds[order] : bounds[order + 1]]):
            x = log_s[indices, None]
            log_terms = log_c[0] + (j * a - order) * x
            derivatives_x = j * a - order + 0 * x
            derivatives_t = log_c[1] + j * a_t * x
            # The derivatives of a log-sum-exp are moments under its softmax weights.
            log_sum, weights = _compute_softmax(log_terms, axis=1)
            mean_x = (weights * derivatives_x).sum(1)
            mean_t = (weights * derivatives_t).sum(1)
            deviations_x = derivatives_x - mean_x[:, None]
            deviations_t = derivatives_t - mean_t[:, None]
            second_order_terms = (
                deviations_x**2,
                deviations_x * deviations_t + j * a_t,
                deviations_t**2 + log_c[2] + j * a_tt * x,
            )
            second_derivatives = [(weights * terms).sum(1) for terms in second_order_terms]
            outputs[:, indices] = log_sum, mean_x, mean_t, *second_derivatives
        # The factor is `order - j a`, written so that it is accurate as `a` tends to 1.
        factor = order - j + j * complement
        log_factor_t = np.divide(-j * a_t, factor, out=np.zeros(len(j)), where=factor > 0)
        log_factor_tt = log_factor_t * (a - complement - log_factor_t)
        # The logs of the recurrence's two summands: (derivative order, summand, j).
        summands = np.zeros((3, 2, order + 2))
        summands[0] = -np.inf
        summands[:, 0, 1:] = log_c + np.array([[np.log(a)], [-complement], [a_t]])
        summands[:, 1, :-1] = log_c + np.array([np.log(factor), log_factor_t, log_factor_tt])
        log_sum, weights = _compute_softmax(summands[0], axis=0)
        log_sum_t = (weights * summands[1]).sum(0)
        log_sum_tt = (weights * (summands[2] + (summands[1] - log_sum_t) ** 2)).sum(0)
        log_c = np.array([log_sum, log_sum_t, log_sum_tt])
    x = log_s
    # `s**a` and its derivatives, each divided by `s**a`.
    relative_derivatives = (
        1 + 0 * x,
        a + 0 * x,
        a_t * x,
        a * a + 0 * x,
        a_t * (1 + a * x),
        a_tt * x + (a_t * x) ** 2,
    )
    return np.asarray(outputs - np.exp(a * log_s) * np.array(relative_derivatives))


def _compute_softmax(log_terms: FloatArray, axis: int) -> tuple[FloatArray, FloatArray]:
    """Return the log of the sum of the terms along `axis`, and each term's fraction of that sum."""
    log_maximum = np.maximum(log_terms.max(axis, keepdims=True), _MIN_LOG_TERM)
    terms = np.exp(log_terms - log_maximum)
    total = terms.sum(axis, keepdims=True)
    return (log_maximum + np.log(total)).squeeze(axis), terms / np.maximum(total, _MIN_TERM_SUM)


def trace_stable_log_moments(k: Array, log_s: Array, t: Array, max_order: int) -> Array:
    """Return `log m_k(s)` in traceable JAX, for `k` up to `max_order`. Only `t[0]` is read."""
    a = special.expit(-t[0])
    complement = special.expit(t[0])
    j = np.arange(max_order + 1)

    def apply_recurrence(log_c: Array, order: Array) -> tuple[Array, Array]:
        factor = jnp.where((j > order) | (order == 0), 1, order - j + j * complement)
        second_summand = jnp.where(order == 0, _TRACED_LOG_ZERO, log_c + jnp.log(factor))
        first_summand = jnp.append(_TRACED_LOG_ZERO, log_c[:-1] + jnp.log(a))
        return jnp.logaddexp(first_summand, second_summand), log_c

    initial_log_c = jnp.where(j == 0, 0.0, _TRACED_LOG_ZERO)
    log_c_table = lax.scan(apply_recurrence, initial_log_c, jnp.asarray(j))[1]
    log_terms = log_c_table[k.astype(int)] + (j * a - k[:, None]) * log_s[:, None]
    return jnp.asarray(logsumexp(log_terms, axis=1) - jnp.exp(a * log_s))
