"""An assertion that the sampler's traced likelihood equals the one that `hz.fit` maximizes."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hazardry.bayes.pointwise import PointwiseLikelihood
from hazardry.bayes.posterior_density import PosteriorDensity
from hazardry.bayes.traced_posterior import TracedPosterior
from hazardry.likelihood.traced.traced_likelihood import TracedLikelihood
from hazardry.runtime.compilation import run_program
from hazardry.runtime.context import entry_point


def compute_value_and_gradient(config, arrays, padded_coefficients):
    def log_likelihood(coefficients):
        return TracedLikelihood(config, arrays, coefficients).log_likelihood(jnp.zeros(0))

    return jax.value_and_grad(log_likelihood)(padded_coefficients)


@entry_point
def assert_sampler_likelihood_matches_fit(fitted):
    """Compare the value, gradient and pointwise sum at a random point near the mode of `fitted`."""
    target = PosteriorDensity(fitted, None, {}, prior_only=False)
    mode, problem = target.modes[0], fitted.build_problem()
    point = mode.to_coordinates(0.7 * np.random.default_rng(0).normal(size=len(mode.center)))
    objective = problem.objective
    uses_quadrature = (
        objective.data.grouping and objective.data.grouping.quadrature_order is not None
    )
    if uses_quadrature:
        # The quadrature order must be at least the one that the fit required.
        quadrature_order = max(objective.data.grouping.quadrature_order, 3)
        grouping = dataclasses.replace(objective.data.grouping, quadrature_order=quadrature_order)
        objective = objective.with_grouping(grouping)
    expected = objective.likelihood((point @ objective.preconditioner.inverse_matrix)[None])
    value, gradient = run_program(
        compute_value_and_gradient, *target.pack_data(), target.padded_layout.to_padded(point)
    )
    # The sampler and the fit use different quadrature rules for a frailty with no closed form.
    tolerance = 1e-3 if uses_quadrature else 1e-6
    assert value == pytest.approx(expected.values[0] * problem.weight_scale, abs=tolerance)
    expected_gradient = (
        mode.scale_matrix
        @ objective.preconditioner.inverse_matrix
        @ expected.gradients[0]
        * problem.weight_scale
    )
    whitened_gradient = mode.scale_matrix @ target.padded_layout.scatter_matrix @ gradient
    assert whitened_gradient == pytest.approx(expected_gradient, abs=10 * tolerance)
    pointwise_sum = PointwiseLikelihood.from_model(
        fitted.with_coefficients(target.mode_coefficients)
    ).compute_totals(point[None])[0]
    assert pointwise_sum == pytest.approx(value, abs=tolerance)
    points = np.array([mode.center, point])
    log_densities = TracedPosterior(target).compute_log_densities(points, lambda _: None)
    assert log_densities[1] == pytest.approx(value + target.prior(points)[1][1], abs=1e-8)
