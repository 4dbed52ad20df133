"""Jets compared with derivatives derived by hand."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from hazardry.numerics.jets import compute_jet


def evaluate_through_jet(point):
    jet = compute_jet(lambda point: point[0] ** 2 * point[1], lax.stop_gradient(list(point)))
    value = jnp.exp(jet.value)
    return jet.apply_chain_rule(value, value, value).attach_derivatives(list(point))


def test_attached_jet_is_twice_differentiable_in_reverse_and_forward_mode():
    # f = exp(g) with g = x**2 y. At (1, 2), g = 2, its gradient is (4, 1) and its Hessian is
    # ((4, 2), (2, 0)). The Hessian of f is f times that plus the gradient's outer product.
    with jax.enable_x64(True):
        point = np.array([1.0, 2.0])
        gradient = np.asarray(jax.jit(jax.grad(evaluate_through_jet))(point))
        hessian = np.asarray(jax.jit(jax.hessian(evaluate_through_jet))(point))
    assert gradient == pytest.approx(math.exp(2) * np.array([4, 1]), rel=1e-14)
    assert hessian == pytest.approx(math.exp(2) * np.array([[20, 6], [6, 1]]), rel=1e-14)
