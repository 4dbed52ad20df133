"""Reads the data of one model, chooses its reference profile and estimates it."""

import contextlib
import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from hazardry.data.centering import OUTLIER_TOLERANCE
from hazardry.data.model_data import ModelData, build_model_data
from hazardry.data.training_set import TrainingSet
from hazardry.errors import DataError, FitError
from hazardry.estimation import coding_sensitivity
from hazardry.estimation.fitted_model import FittedModel
from hazardry.estimation.mle import MleResult, maximize_likelihood
from hazardry.estimation.problem import build_problem
from hazardry.estimation.search.warm_start import WarmStartCache
from hazardry.estimation.spec import ModelSpec
from hazardry.filesystem.paths import apply_encoding
from hazardry.likelihood.accumulator import DerivativeAccumulator
from hazardry.likelihood.blocks import make_blocks
from hazardry.likelihood.curves import evaluate_log_likelihood_terms

type Reference = str | Mapping[str, object]

# Invariance is tested numerically at these standardized log times, which cover most events.
_INVARIANCE_TEST_GRID = np.linspace(-2, 2, 24)


def read_model_data(formula: str, data: object, spec: ModelSpec) -> ModelData:
    """Return the outcome and covariates that `formula` and `spec` select from the source `data`."""
    source = apply_encoding(data, spec.encoding)
    return build_model_data(
        formula, source, spec.model.structure.blocks, spec.terms, spec.roles, spec.data_options
    )


class ModelDataCache:
    """Reads one data source for many models. Those with the same terms share their arrays."""

    def __init__(self, data: object) -> None:
        self._source = data
        self._entries: dict[object, ModelData] = {}

    def get_data(self, formula: str, spec: ModelSpec) -> ModelData:
        """Return the result of `read_model_data`, reusing an earlier one if possible."""
        blocks, terms = tuple(spec.model.structure.blocks), tuple(spec.terms.items())
        # Without `terms` every block has the same columns, so all structures share one entry.
        key = formula, spec.data_options, tuple(spec.roles.items()), terms, blocks if terms else ()
        if key not in self._entries:
            self._entries[key] = read_model_data(formula, self._source, spec)
        return self._entries[key] if terms else self._entries[key].with_blocks(blocks)


@dataclass(frozen=True)
class EstimationResult:
    """A fitted model, its reference profile, and its sensitivity to the coding of the data."""

    model: FittedModel
    reference: Reference
    depends_on_reference: bool
    depends_on_unit: bool


def estimate_model(
    spec: ModelSpec, data: ModelData, cache: WarmStartCache | None = None
) -> EstimationResult:
    """Fit the model of `spec` to `data` by maximum likelihood.

    The reference profile defaults to the mean if the model depends on it, and otherwise to zero.
    """
    if data.outlier_mask is not None:
        # A censored row adds at most 0 to the log-likelihood. If the outliers add 0 at the maximum
        # of the other rows, then that is the maximum of all the rows.
        with contextlib.suppress(DataError, FitError):
            result = estimate_model(spec, data.drop_outliers(), cache)
            fitted_model = dataclasses.replace(result.model.with_data(data), ignores_outliers=True)
            outliers = data.take(np.flatnonzero(data.outlier_mask))
            if _compute_log_likelihood(fitted_model.estimate, outliers) > -OUTLIER_TOLERANCE:
                return dataclasses.replace(result, model=fitted_model)
    reference = spec.reference or "mean"
    problem = build_problem(spec, data, data.build_profile(reference))
    estimate = maximize_likelihood(problem, data, cache)
    times = problem.objective.scales.times
    log_times = times.center + times.scale * _INVARIANCE_TEST_GRID
    conditional_layout, indices = estimate.layout.without_frailty
    coefficients = estimate.coefficients[indices]
    depends_on_reference = coding_sensitivity.depends_on_reference(
        conditional_layout, coefficients, log_times
    )
    if spec.reference is None and not depends_on_reference:
        # Any profile gives the same model, so report the baseline at the conventional one.
        reference = "zero"
        zero_profile = data.build_profile(reference)
        if estimate.layout.centered_blocks == set(estimate.layout.blocks):
            layout = dataclasses.replace(estimate.layout, reference=zero_profile)
            estimate = dataclasses.replace(estimate, layout=layout)
        else:
            estimate = maximize_likelihood(build_problem(spec, data, zero_profile), data)
    return EstimationResult(
        FittedModel(spec, TrainingSet.from_data(data), estimate),
        reference,
        depends_on_reference,
        coding_sensitivity.depends_on_unit(conditional_layout, coefficients, log_times),
    )


def may_depend_on_reference(spec: ModelSpec, data: ModelData) -> bool:
    """Return False if the baseline is known to absorb any shift of the covariates."""
    layout = build_problem(spec, data, data.design.means).objective.layout
    return layout.centered_blocks != set(layout.blocks)


def _compute_log_likelihood(estimate: MleResult, data: ModelData) -> float:
    """Return the log-likelihood of `data` at `estimate`, treating any frailty as individual."""
    accumulator = DerivativeAccumulator(estimate.layout, np.eye(estimate.layout.size))
    blocks = make_blocks(data.outcome, data.covariates, data.weights)
    points = estimate.coefficients[None]
    return float(
        sum(evaluate_log_likelihood_terms(accumulator, block, points).sum() for block in blocks)
    )
