"""Construction of a model from specified parameter values, without estimation."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd

from hazardry import generators
from hazardry.data.columns.conversion import normalize_column, raise_for_invalid_rows
from hazardry.data.formula.algebra import find_free_names
from hazardry.data.formula.expression import Scope
from hazardry.data.formula.parser import split_formula
from hazardry.data.model_data import (
    build_reference_profile,
    build_unfitted_design,
    compute_column_covariance,
)
from hazardry.data.table import Table
from hazardry.data.training_set import TrainingSet
from hazardry.errors import DataError
from hazardry.estimation.fitted_model import FittedModel
from hazardry.estimation.mle import MleResult
from hazardry.estimation.problem import find_offsets, label_effects
from hazardry.estimation.spec import ModelSpec, parse_model_spec, validate_mappings
from hazardry.filesystem.paths import apply_encoding
from hazardry.generators import generate_data_frame
from hazardry.keywords import ModelKeywords
from hazardry.likelihood.frailty.grouping import with_random_slopes
from hazardry.model.baselines.base import Baseline
from hazardry.model.baselines.spline import Spline
from hazardry.model.layout import ParameterLayout
from hazardry.model.named_values import build_coefficients
from hazardry.model.time_summaries import FollowUpSummary
from hazardry.prediction.curves.parameter_values import get_point_estimate
from hazardry.prediction.quantities.quantiles import estimate_follow_up
from hazardry.simulation.trials import CovariateSource, validate_covariate_source

# The number of generated rows that represent the population when the design is fitted.
_POPULATION_SAMPLE_SIZE = 5000
# The number of rows from whose quantiles the range of times is estimated.
_FOLLOW_UP_SAMPLE_SIZE = 200
# A spline may violate a monotonicity constraint by this much, to allow for rounding.
_MONOTONICITY_TOLERANCE = 1e-9

_NO_OUTCOMES_MESSAGE = (
    "A model with specified parameters has no outcomes. Give `data`, or `simulate` some."
)
_NO_COVARIATES_MESSAGE = "This model has no covariate values. Give `data`, or give it `covariates`."


def specify_model(
    formula: str,
    parameters: Mapping[str, Any],
    covariates: object,
    knots: Sequence[float] | None,
    keywords: ModelKeywords,
) -> tuple[FittedModel, CovariateSource, str]:
    """Return the model for the arguments of `hz.Model`, its covariates and its reference label."""
    if not isinstance(parameters, Mapping):
        raise DataError('`parameters` must be a mapping such as {"kappa": 0.1, "alpha": 1.5}.')
    if isinstance(formula, str):
        # Supply an outcome if the formula has none.
        formula = re.sub(r"^\s*~|^(?=[^~]*$)", "Surv(time, status) ~ ", formula)
    terms = split_formula(formula)[1]
    parameters = {**validate_mappings(keywords)[1], **parameters}
    spec = parse_model_spec(
        cast(ModelKeywords, {**keywords, "fixed": None}), _list_bare_names(parameters)
    )
    source = (
        None
        if covariates is None
        else validate_covariate_source(apply_encoding(covariates, spec.encoding))
    )
    column_names = [
        name for text in (terms, *spec.terms.values()) for name in find_free_names(text)
    ]
    if source is None and spec.data_options.life_table:
        raise DataError("A life table needs the patients' ages. Give `covariates`.")
    # Without `covariates`, standard normal placeholders let the design be built.
    population = {name: generators.Normal() for name in column_names} if source is None else source
    table = (
        population
        if isinstance(population, Table)
        else Table(
            generate_data_frame(population, _POPULATION_SAMPLE_SIZE, np.random.default_rng(0))
        )
    )
    training = _build_training_set(formula, terms, spec, table)
    estimate = _build_estimate(spec, training, table, parameters, knots)
    design = training.design
    if source is None and design.has_state:
        raise DataError("Factors, scalings and splines are fitted to data. Give `covariates`.")
    follow_up = estimate_follow_up(
        get_point_estimate(FittedModel(spec, training, estimate)),
        design.transform(table.select(design.inputs)[:_FOLLOW_UP_SAMPLE_SIZE]),
    )
    training = replace(training, time_range=(follow_up.first_time, follow_up.last_time))
    if source is None and design.inputs:
        training = replace(training, default_table=None, no_rows_message=_NO_COVARIATES_MESSAGE)
    elif not table.names:
        training = replace(training, default_table=Table(pd.DataFrame(index=[0])))
    fitted_model = FittedModel(spec, training, replace(estimate, follow_up=follow_up))
    reference = spec.reference or "zero"
    reference_label = reference if isinstance(reference, str) else str(dict(reference))
    return fitted_model, {} if source is None else source, reference_label


def _list_bare_names(parameters: Mapping[str, Any]) -> list[str]:
    """Return the keys of `parameters` without a "baseline:" prefix or a "[stratum]" suffix."""
    return [re.sub(r"^baseline:|\[.*", "", str(name)) for name in parameters]


def _build_training_set(formula: str, terms: str, spec: ModelSpec, table: Table) -> TrainingSet:
    """Return a training set without outcomes, whose design is fitted to the rows of `table`."""
    terms_by_block = dict.fromkeys(spec.model.structure.blocks, terms) | dict(spec.terms)
    covariate_names = [name for name in table.names if name not in spec.roles.values()]
    design = build_unfitted_design(
        terms, terms_by_block, table.names, covariate_names, spec.roles, spec.data_options
    )
    frame = table.select(design.inputs)
    columns = {name: normalize_column(frame[name]) for name in design.inputs}
    for name, mask in design.find_missing(Scope(columns, frame.index, np.ones(len(frame)))).items():
        inputs = [columns[name]] if name in columns else list(columns.values())
        raise_for_invalid_rows(mask, inputs, "A model's covariates must be known", "Drop it.")
    covariates = design.fit(columns, np.ones(len(frame)))
    covariance = compute_column_covariance(covariates.design_matrix, None)
    # A constant column gets a variance of 1, since every column needs a positive scale.
    covariance += np.diag(np.diag(covariance) <= 0)
    return TrainingSet(
        formula=formula,
        roles=spec.roles,
        design=design,
        covariance=covariance,
        default_table=table,
        no_rows_message=_NO_OUTCOMES_MESSAGE,
    )


def _build_estimate(
    spec: ModelSpec,
    training: TrainingSet,
    table: Table,
    parameters: Mapping[str, Any],
    knots: object,
) -> MleResult:
    """Return `parameters` as an estimate with no uncertainty and a placeholder `follow_up`."""
    design = training.design
    model = with_random_slopes(spec.model, design, training.covariance)
    model = replace(model, baseline=_with_knots(model.baseline, knots))
    offsets = find_offsets(spec, design)
    layout = ParameterLayout(
        model=model,
        effects=[effect for effect in label_effects(design).values() if effect not in offsets],
        fixed_effects=offsets,
        fixed_parameters={},
        stratum_count=len(design.stratum_levels) or 1,
        means=design.means,
        reference=build_reference_profile(design, spec.reference or "zero", table),
        metric=np.eye(len(model.parameters)),
        uncentered_blocks=frozenset(design.blocks),
    )
    coefficients = build_coefficients(layout, design.names, design.stratum_labels, parameters)
    if (constraint_matrix := model.build_monotonicity_matrix()) is not None:
        margins = constraint_matrix @ layout.to_theta(coefficients[None])[:, 0]
        if margins.min() < -_MONOTONICITY_TOLERANCE:
            raise DataError(
                "With these `parameters` the spline decreases, so survival would increase. Give "
                "values for which it is increasing."
            )
    empty_matrix = np.zeros((layout.size, 0))
    return MleResult(
        layout=layout,
        coefficients=coefficients,
        log_likelihood=math.nan,
        status="converged",
        covariance_factor=empty_matrix,
        flat_directions=empty_matrix,
        flat_errors=np.zeros(0),
        unit_steps=np.eye(layout.size),
        boundary_indices=(),
        follow_up=FollowUpSummary(0, 1, 1, 1, True if model.cure else None),
        secondary_maxima=(),
    )


def _with_knots(baseline: Baseline, knots: Any) -> Baseline:
    """Return `baseline` with validated `knots`, which only a spline accepts."""
    if not isinstance(baseline, Spline):
        if knots is not None and np.size(knots):
            raise DataError(f"The {baseline.name} baseline has no knots. Omit `knots`.")
        return baseline
    knot_count = len(baseline.parameters)
    log_knots = np.log(pd.to_numeric(np.ravel([] if knots is None else knots), errors="coerce"))
    if len(log_knots) != knot_count or not (
        np.isfinite(log_knots).all() and (np.diff(log_knots) > 0).all()
    ):
        raise DataError(
            f"This spline needs `knots`: {knot_count} increasing positive times, including the two "
            "boundary knots."
        )
    return baseline.with_constants(np.asarray(log_knots, dtype=float))
