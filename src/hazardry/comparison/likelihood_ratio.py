"""Likelihood-ratio tests of nested models."""

import contextlib
import dataclasses
import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hazardry.comparison.grid import ModelKey
from hazardry.comparison.nesting import Nesting, classify_nesting
from hazardry.data.model_data import ModelData
from hazardry.errors import DataError, FitError, format_count
from hazardry.estimation.fitted_model import FittedModel
from hazardry.estimation.mle import MleResult
from hazardry.model.structures import STRUCTURES
from hazardry.numerics.chi_square import compute_boundary_p_value, compute_chi_square_p_value
from hazardry.prediction.intervals.arguments import validate_draws
from hazardry.runtime.processes import map_in_processes
from hazardry.runtime.progress import create_progress_bar
from hazardry.simulation.resimulation import OutcomeSimulator, expand_rows_by_count

# The accuracy of a log-likelihood that is maximized along a ridge. Smaller differences are ties.
_LOG_LIKELIHOOD_TOLERANCE = 1e-3
# A bootstrap fails unless both models can be fitted to this fraction of the simulated data sets.
_MIN_FITTED_FRACTION = 0.5


class NotNestedError(DataError):
    """Neither model contains the other."""


@dataclass(frozen=True, kw_only=True, eq=False)
class LikelihoodRatioTest:
    """The test of `null_model` against `full_model`, which contains it."""

    null_model: FittedModel
    full_model: FittedModel
    statistic: float
    df: int
    p_value: float
    null_distribution: str
    notes: tuple[str, ...]

    @property
    def name(self) -> str:
        """The name of the test and of the two models."""
        null_label, full_label = _label_model(self.null_model), _label_model(self.full_model)
        return f"likelihood ratio, {null_label} within {full_label}"

    def tabulate_models(self) -> pd.DataFrame:
        """Return one row for the null model and one for the full model."""
        return pd.DataFrame(
            {
                "baseline": fitted_model.estimate.layout.model.baseline.name,
                "structure": fitted_model.estimate.layout.structure.name,
                "formula": fitted_model.training.formula,
                "n_parameters": fitted_model.estimate.layout.size,
                "log_likelihood": fitted_model.estimate.log_likelihood,
                "status": fitted_model.estimate.status,
            }
            for fitted_model in (self.null_model, self.full_model)
        )


def compute_likelihood_ratio_test(
    first: FittedModel,
    second: FittedModel,
    *,
    bootstrap: bool | None,
    draws: int,
    seed: int,
    client: object,
) -> LikelihoodRatioTest:
    """Test the model with fewer parameters against the other. The options are `hz.lr_test`'s.

    Raises:
        NotNestedError: The larger model does not contain the smaller.
        DataError: The likelihoods of the two models are not comparable.
    """
    _require_likelihood(first)
    _require_likelihood(second)
    null_model, full_model = sorted((first, second), key=_count_parameters)
    _require_same_data(null_model, full_model)
    draw_count, rng = validate_draws(draws, seed)
    relation = classify_nesting(null_model, full_model)
    if relation is None:
        raise NotNestedError(
            f"The {_label_model(null_model)} model is not a special case of the "
            f"{_label_model(full_model)} model with these terms and reference profiles. Compare "
            "them by AIC instead."
        )
    null_estimate, full_estimate = null_model.estimate, full_model.estimate
    df = full_estimate.layout.size - null_estimate.layout.size
    if not df:
        raise DataError("The two fits are the same model, so there is nothing to test.")
    statistic = max(2 * (full_estimate.log_likelihood - null_estimate.log_likelihood), 0)
    notes = _describe_irregularities(relation, null_estimate, full_estimate)
    if bootstrap or (notes and bootstrap is None):
        p_value, null_distribution = _run_bootstrap(
            null_model, full_model, statistic, draw_count, rng, client
        )
    elif notes:
        p_value, null_distribution = math.nan, "needs the bootstrap"
    elif relation == "boundary":
        p_value = compute_boundary_p_value(statistic, df)
        null_distribution = f"equal mixture of chi-squares on {df - 1} and {df} df"
        notes = ["The smaller model has one of the larger one's parameters at its limit of 0."]
    else:
        p_value, null_distribution = compute_chi_square_p_value(statistic, df), "chi-square"
    if full_estimate.log_likelihood < null_estimate.log_likelihood - _LOG_LIKELIHOOD_TOLERANCE:
        notes.append(
            "The larger model's log-likelihood is below the smaller's, so it is not at its maximum."
        )
    return LikelihoodRatioTest(
        null_model=null_model,
        full_model=full_model,
        statistic=statistic,
        df=df,
        p_value=p_value,
        null_distribution=null_distribution,
        notes=tuple(notes),
    )


def tabulate_nested_tests(models: Mapping[ModelKey, FittedModel], **options: Any) -> pd.DataFrame:
    """Return the test of each pair of nested `models` that have the same baseline.

    `options` are the keywords of `compute_likelihood_ratio_test`. Variants and unbounded fits are
    omitted.
    """
    testable_models = {
        key: fitted_model
        for key, fitted_model in models.items()
        if key[1] in STRUCTURES and fitted_model.estimate.status != "unbounded"
    }
    for fitted_model in testable_models.values():
        _require_likelihood(fitted_model)
    keys = sorted(
        testable_models, key=lambda key: (key[0], list(STRUCTURES).index(key[1]), key[2:])
    )
    records = []
    for full_key, null_key in itertools.product(keys, keys):
        null_model, full_model = testable_models[null_key], testable_models[full_key]
        is_smaller = _count_parameters(null_model) < _count_parameters(full_model)
        if not (is_smaller and _is_key_nested(null_key, full_key)):
            continue
        try:
            test = compute_likelihood_ratio_test(null_model, full_model, **options)
        except NotNestedError:
            # If blocks have different `terms`, nested structures need not give nested models.
            continue
        labels = null_key[0], " ".join(null_key[1:]), " ".join(full_key[1:])
        records.append((*labels, test.statistic, test.df, test.p_value, test.null_distribution))
    columns = ["baseline", "null", "alternative", "statistic", "df", "p_value", "law"]
    return pd.DataFrame(records, columns=columns)


def _is_key_nested(null_key: ModelKey, full_key: ModelKey) -> bool:
    """Return whether `full_key` either extends the structure of `null_key` or adds a frailty."""
    return (
        full_key[0] == null_key[0]
        and STRUCTURES[full_key[1]].contains(STRUCTURES[null_key[1]])
        and (null_key[2:] == full_key[2:] or null_key[1:] == (full_key[1], "none"))
    )


def _count_parameters(fitted_model: FittedModel) -> int:
    return fitted_model.estimate.layout.size


def _label_model(fitted_model: FittedModel) -> str:
    layout = fitted_model.estimate.layout
    return f"{layout.model.baseline.name} {layout.structure.name}"


def _require_likelihood(fitted_model: FittedModel) -> None:
    fitted_model.require_likelihood("A likelihood-ratio test", "Use fit.test, a robust test.")


def _require_same_data(null_model: FittedModel, full_model: FittedModel) -> None:
    """Raise `DataError` unless the outcomes match, and both or neither have a background hazard."""
    null_training, full_training = null_model.training, full_model.training
    if not null_training.require_data().has_same_outcomes(full_training.require_data()):
        null_size = format_count(null_training.totals[0], "row")
        full_size = format_count(full_training.totals[0], "row")
        raise DataError(
            f"The fits have different rows, times or counts ({null_size} against {full_size}), so "
            "their likelihoods cannot be compared. Drop rows with missing values first, and fit "
            "both to the same data in the same order."
        )
    if null_training.has_background != full_training.has_background:
        raise DataError(
            "Only one of the fits has a `background`, so neither contains the other. To compare "
            "their criteria, pass it as an hz.LifeTable: a column of rates omits a constant."
        )


def _describe_irregularities(
    relation: Nesting, null_estimate: MleResult, full_estimate: MleResult
) -> list[str]:
    """Return a note for each reason why the statistic has no chi-square distribution or mixture."""
    has_unexpected_boundary = full_estimate.boundary_indices and relation != "boundary"
    conditions = {
        "a parameter of the larger model vanishes under the smaller": relation == "singular",
        "the smaller model's fit is on a boundary": null_estimate.status != "converged",
        "the larger model's fit is on a boundary": (
            len(full_estimate.flat_errors)
            or full_estimate.is_constrained
            or has_unexpected_boundary
        ),
    }
    return [
        f"No chi-square distribution applies: {reason}."
        for reason, is_met in conditions.items()
        if is_met
    ]


def _run_bootstrap(
    null_model: FittedModel,
    full_model: FittedModel,
    statistic: float,
    draw_count: int,
    rng: np.random.Generator,
    client: object,
) -> tuple[float, str]:
    """Return the parametric-bootstrap p-value of `statistic`, and the text for `Test.law`."""
    models_with_data = [
        (fitted_model, expand_rows_by_count(fitted_model.require_training_data()))
        for fitted_model in (null_model, full_model)
    ]
    simulate_statistic = functools.partial(
        _simulate_statistic,
        OutcomeSimulator(null_model),
        models_with_data,
        int(rng.integers(1 << 62)),
    )
    null_statistics = []
    with create_progress_bar(draw_count, "Bootstrap") as progress_bar:
        for _, value in map_in_processes(simulate_statistic, range(draw_count), client=client):
            if value is not None:
                null_statistics.append(value)
            progress_bar.update()
    fitted_count = len(null_statistics)
    if fitted_count < _MIN_FITTED_FRACTION * draw_count:
        raise FitError(f"Only {fitted_count} of {draw_count} simulated data sets could be fitted.")
    extreme_count = sum(value >= statistic - _LOG_LIKELIHOOD_TOLERANCE for value in null_statistics)
    description = f"parametric bootstrap, {fitted_count} draws"
    if fitted_count < draw_count:
        description += f", {draw_count - fitted_count} more could not be fitted"
    return (extreme_count + 1) / (fitted_count + 1), description


def _simulate_statistic(
    simulator: OutcomeSimulator,
    models_with_data: Sequence[tuple[FittedModel, ModelData]],
    seed: int,
    draw_index: int,
) -> float | None:
    """Return the statistic for one data set simulated under the null, or None if a fit fails."""
    outcome = simulator.draw(np.random.default_rng([seed, draw_index]))
    # A simulated data set may have no events, or too few for a spline's knots.
    with contextlib.suppress(DataError, FitError):
        if outcome.has_event.any():
            null_estimate, full_estimate = (
                fitted_model.refit(dataclasses.replace(data, outcome=outcome))
                for fitted_model, data in models_with_data
            )
            return 2 * (full_estimate.log_likelihood - null_estimate.log_likelihood)
    return None
