"""The nonparametric bootstrap of a fitted model's coefficients."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hazardry.arrays import FloatArray
from hazardry.data.model_data import ModelData
from hazardry.errors import FitError
from hazardry.estimation.fitted_model import FittedModel
from hazardry.estimation.monotonicity import BARRIER_WEIGHTS, with_barrier
from hazardry.estimation.problem import EstimationProblem
from hazardry.likelihood.blocks import make_blocks
from hazardry.likelihood.frailty.grouping import reweight_groups
from hazardry.optimize.trust_region import maximize_trust_region
from hazardry.runtime.processes import map_in_processes
from hazardry.runtime.progress import create_progress_bar

# Percentiles omit failed resamples, which biases them if many fail.
_MAX_FAILURE_FRACTION = 0.05
# The optimizer's tolerance in a refit. A smaller value costs iterations in every resample.
_REFIT_TOLERANCE = 1e-4
# The iteration limit of a refit, which bounds the time spent on a resample that diverges.
_MAX_REFIT_ITERATIONS = 100


def bootstrap_coefficients(
    fitted_model: FittedModel, resample_count: int, rng: np.random.Generator, client: object
) -> FloatArray:
    """Return coefficients with shape (resample_count, coefficient_count), NaN for a failed refit.

    Each refit starts from the estimate, and keeps its knots and scalings. `client` is passed to
    `map_in_processes`.
    """
    resampler = _Resampler(fitted_model, int(rng.integers(1 << 62)))
    results = {}
    with create_progress_bar(resample_count, "Resampling") as progress_bar:
        for index, result in map_in_processes(resampler, range(resample_count), client=client):
            results[index] = result
            progress_bar.update()
    coefficients = np.array([results[index] for index in range(resample_count)])
    failure_count = int(np.isnan(coefficients[:, 0]).sum())
    if failure_count > _MAX_FAILURE_FRACTION * resample_count:
        raise FitError(
            f"{failure_count} of {resample_count} resamples could not be fitted. "
            'Use interval="normal".'
        )
    return coefficients


@dataclass(frozen=True)
class _Resampler:
    """A picklable function from the index of a resample to its refitted coefficients."""

    fitted_model: FittedModel
    seed: int

    @cached_property
    def _problem(self) -> EstimationProblem:
        return self.fitted_model.build_problem()

    def __reduce__(self) -> tuple[Any, ...]:
        # Omit the cached `_problem`, which each worker rebuilds.
        return _Resampler, (self.fitted_model, self.seed)

    def __call__(self, index: int) -> FloatArray:
        data = self.fitted_model.require_training_data()
        objective = self._problem.objective
        multiplicities = _draw_multiplicities(data, np.random.default_rng([self.seed, index]))
        weights = data.weights * multiplicities / self._problem.weight_scale
        row_indices = np.flatnonzero(weights)
        blocks = make_blocks(
            data.outcome.take(row_indices), data.covariates.take(row_indices), weights[row_indices]
        )
        grouping = objective.data.grouping
        grouping = grouping and reweight_groups(grouping, data, multiplicities)
        resampled = objective.with_blocks(blocks).with_grouping(grouping)
        resampled = with_barrier(resampled, data.covariates, BARRIER_WEIGHTS[2])
        optima = maximize_trust_region(
            resampled,
            self.fitted_model.build_starts(objective),
            tolerance=_REFIT_TOLERANCE,
            max_iterations=_MAX_REFIT_ITERATIONS,
            skip_final_evaluation=True,
        )
        optimum = max(optima, key=lambda result: result.value)
        coefficients = objective.preconditioner.to_coefficients(optimum.x)
        return np.where(optimum.value > -np.inf, coefficients, np.nan)


def _draw_multiplicities(data: ModelData, rng: np.random.Generator) -> FloatArray:
    """Return the factor by which one resample multiplies each row's weight.

    Independent units are drawn with all their rows. Without units, a frequency weight represents
    that many rows, which are drawn separately.
    """
    units, counts = data.independent_units, data.counts
    if units is not None:
        unit_count = units.max() + 1
        drawn_units = rng.integers(unit_count, size=unit_count)
        return np.bincount(drawn_units, minlength=unit_count)[units].astype(float)
    return rng.multinomial(max(round(counts.sum()), 1), counts / counts.sum()) / counts
