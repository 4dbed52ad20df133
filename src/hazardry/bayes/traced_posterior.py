"""A posterior as the arguments of the samplers' compiled programs."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hazardry.arrays import FloatArray
from hazardry.bayes.posterior_density import PosteriorDensity
from hazardry.bayes.prior_density import PriorArrays, PriorStaticConfig, compute_log_prior
from hazardry.likelihood.traced.traced_likelihood import StaticConfig, TracedData, TracedLikelihood
from hazardry.runtime.compilation import copy_to_device, run_program
from hazardry.runtime.threads import get_thread_count, map_in_threads

# The number of points that share one pass over the rows. Their channels must fit in the cache.
_POINTS_PER_PASS = 32
# The capacity of one compiled call, in passes. It is fixed, so that one program serves any count.
_PASS_CAPACITY = 16
# Rows times passes in one compiled call. The progress bar and Ctrl-C are handled between calls.
_MAX_COST_PER_CALL = 300_000


def _evaluate_log_posterior(
    static_configs: tuple[StaticConfig, PriorStaticConfig],
    arrays: tuple[TracedData, PriorArrays],
    padded_coordinates: Array,
    pass_count: Array,
) -> Any:
    """Return the log posterior for the first `pass_count` passes, and 0 for the others.

    `padded_coordinates` has shape (pass_capacity, points_per_pass, padded_size).
    """
    likelihood_config, prior_config = static_configs
    traced_data, prior_arrays = arrays

    def evaluate_pass(index: Array, values: Array) -> Array:
        coefficients, log_priors = jax.vmap(
            lambda coordinates: compute_log_prior(prior_config, prior_arrays, coordinates)
        )(padded_coordinates[index])
        totals = TracedLikelihood.evaluate_points(likelihood_config, traced_data, coefficients)
        # The likelihood may be undefined outside the support of the prior.
        return values.at[index].set(log_priors + jnp.where(jnp.isneginf(log_priors), 0, totals))

    return lax.fori_loop(0, pass_count, evaluate_pass, jnp.zeros(padded_coordinates.shape[:2]))


class TracedPosterior:
    """The priors and the data of `density`, packed and copied to the device.

    Attributes:
        latent_mask: For each random effect that NUTS samples, whether it is not padding. It is
            empty if there is no frailty, or if the frailty is integrated out.
        evaluation_cost: The number of rows times the relative cost of each.
    """

    def __init__(self, density: PosteriorDensity) -> None:
        self.density = density
        static_config, traced_data = density.pack_data()
        self.static_configs = static_config, density.prior.static_config
        self.arrays = copy_to_device((traced_data, density.prior.arrays))
        self.latent_mask = np.zeros(0, bool)
        # Only shared frailties are sampled as latent effects. An individual frailty is too strongly
        # confounded with the baseline's dispersion, and is integrated out.
        groups = traced_data.components[0]
        if (
            groups.approximation
            and not static_config.uses_moments[0]
            and density.fitted_model.has_shared_frailty
        ):
            self.latent_mask = np.tile(groups.weights > 0, len(groups.approximation.linear_term))
        row_count = len(density.fitted_model.require_training_data().counts)
        self.evaluation_cost = row_count * density.layout.model.without_frailty().relative_cost

    def compute_log_densities(
        self, coordinates: FloatArray, report_progress: Callable[[int], object]
    ) -> FloatArray:
        """Return the unnormalized log posterior at each row of `coordinates`.

        Any frailty is integrated out. `report_progress` receives the point count of each batch.
        """
        padded_layout = self.density.padded_layout
        pass_count = int(np.clip(_MAX_COST_PER_CALL // self.evaluation_cost, 1, _PASS_CAPACITY))
        batch_size = pass_count * _POINTS_PER_PASS
        point_indices = np.arange(_PASS_CAPACITY * _POINTS_PER_PASS).reshape(_PASS_CAPACITY, -1)

        def evaluate_batch(start: int) -> FloatArray:
            batch = padded_layout.to_padded(coordinates[start : start + batch_size])
            values = run_program(
                _evaluate_log_posterior,
                self.static_configs,
                self.arrays,
                batch[point_indices.clip(max=len(batch) - 1)],
                np.int64(math.ceil(len(batch) / _POINTS_PER_PASS)),
            )
            report_progress(len(batch))
            return np.asarray(values.ravel()[: len(batch)])

        starts = range(0, len(coordinates), batch_size)
        return np.concatenate(map_in_threads(evaluate_batch, starts, get_thread_count()))
