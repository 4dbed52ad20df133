"""Serializes a fitted model: its components, its parameter layout and its estimate."""

from typing import Any

import numpy as np

from hazardry.data.design import Design
from hazardry.errors import DataError
from hazardry.estimation.cure_profile import ProfileTrace
from hazardry.estimation.fitted_model import FittedModel
from hazardry.estimation.mle import MleResult, SecondaryMaximum
from hazardry.estimation.search.context import SearchSummary
from hazardry.estimation.spec import ModelSpec, find_structure
from hazardry.model.baselines.registry import find_baseline, is_built_in
from hazardry.model.baselines.spline import Spline
from hazardry.model.cure import CURE_MODELS, CureModel
from hazardry.model.frailty.base import RandomSlope
from hazardry.model.frailty.distributions import FRAILTY_DISTRIBUTIONS
from hazardry.model.frailty.frailty_model import FRAILTY_TARGETS, FrailtyModel
from hazardry.model.frailty.lognormal import LogNormalFrailty
from hazardry.model.layout import Effect, ParameterLayout
from hazardry.model.survival_model import SurvivalModel
from hazardry.model.time_summaries import FollowUpSummary
from hazardry.serialization.document import Document, to_array
from hazardry.serialization.training_set import deserialize_training_set, serialize_training_set

# At most this many random slopes are read, which bounds the model that an edited file can build.
_MAX_LOADED_SLOPE_COUNT = 4


def _serialize_layout(layout: ParameterLayout) -> Document:
    baseline = layout.model.baseline
    frailty = layout.frailty
    slopes = [
        {"name": slope.name, "column": slope.column, "mean": slope.mean, "spread": slope.scale}
        for slope in layout.random_slopes
    ]
    return {
        "baseline": baseline.name,
        "own_baseline": not is_built_in(baseline),
        "parameters": [parameter.name for parameter in baseline.parameters],
        "log_knots": baseline.constants,
        "cure_model": layout.model.cure and layout.model.cure.kind,
        "frailty": frailty
        and {"law": frailty.distribution.name, "on": frailty.acts_on, "slopes": slopes},
        "structure": layout.structure.name,
        "effects": [_format_effect(effect) for effect in layout.effects],
        "held_effects": {
            _format_effect(effect): value for effect, value in layout.fixed_effects.items()
        },
        "held_parameters": {
            layout.model.parameters[index].name: value
            for index, value in layout.fixed_parameters.items()
        },
        "centred": sorted(layout.centered_blocks),
        "reference": layout.reference,
        "metric": layout.metric,
    }


def _format_effect(effect: Effect) -> str:
    return f"{effect.block}:{effect.column}"


def _parse_effect(label: str) -> Effect:
    block, _, column = label.rpartition(":")
    return Effect(block, int(column))


def _deserialize_model(document: Document, custom_baseline: object) -> SurvivalModel:
    """Return the saved model. `custom_baseline` is required if it has a user-defined baseline."""
    name = document["baseline"]
    parameter_names = document["parameters"]
    if document["own_baseline"] and custom_baseline is None:
        raise DataError(
            f"This model has a user-defined baseline, {name}, and a saved file holds no code. "
            f"Define the class and pass it, as in hz.load(path, baseline={name})."
        )
    baseline = find_baseline(custom_baseline if document["own_baseline"] else name).reparameterize(
        parameter_names
    )
    if [parameter.name for parameter in baseline.parameters] != parameter_names:
        raise DataError(
            f"The saved baseline, {name}, has the parameters {parameter_names}. "
            "Pass a `baseline` with the same parameters."
        )
    if isinstance(baseline, Spline):
        baseline = baseline.with_constants(to_array(document["log_knots"], len(parameter_names)))
    cure = (
        CureModel(CURE_MODELS[CURE_MODELS.index(document["cure_model"])])
        if document["cure_model"]
        else None
    )
    frailty = _deserialize_frailty(document["frailty"]) if document["frailty"] else None
    return SurvivalModel(baseline, find_structure(document["structure"], baseline), cure, frailty)


def _deserialize_frailty(document: Document) -> FrailtyModel:
    slopes = tuple(
        RandomSlope(
            name=slope["name"], column=slope["column"], mean=slope["mean"], scale=slope["spread"]
        )
        for slope in document["slopes"][:_MAX_LOADED_SLOPE_COUNT]
    )
    if document["on"] not in FRAILTY_TARGETS:
        raise KeyError(document["on"])
    return FrailtyModel(
        LogNormalFrailty(slopes) if slopes else FRAILTY_DISTRIBUTIONS[document["law"]],
        document["on"],
    )


def _deserialize_layout(
    document: Document, design: Design, custom_baseline: object
) -> ParameterLayout:
    """Return the saved layout for `design`. Raise `ValueError` if it is inconsistent."""
    model = _deserialize_model(document, custom_baseline)
    names = [parameter.name for parameter in model.parameters]
    layout = ParameterLayout(
        model=model,
        effects=[_parse_effect(label) for label in document["effects"]],
        fixed_effects={
            _parse_effect(label): float(value) for label, value in document["held_effects"].items()
        },
        fixed_parameters={
            names.index(name): float(value) for name, value in document["held_parameters"].items()
        },
        stratum_count=len(design.stratum_levels) or 1,
        means=design.means,
        reference=to_array(document["reference"], len(design.means)),
        metric=to_array(document["metric"], len(names), len(names)),
        uncentered_blocks=frozenset(design.blocks) - set(document["centred"]),
    )
    if np.linalg.eigvalsh(layout.metric)[0] <= 0:
        raise ValueError("the metric is not positive definite")
    if layout.centered_blocks != set(document["centred"]):
        raise ValueError("the baseline does not allow the saved centering")
    return layout


def serialize_fitted_model(fitted_model: FittedModel) -> dict[str, Any]:
    """Return everything in `fitted_model` that predictions need."""
    estimate = fitted_model.estimate
    follow_up = estimate.follow_up
    record: dict[str, Any] = {
        "status": estimate.status,
        "log_likelihood": estimate.log_likelihood,
        "coefficients": estimate.coefficients,
        "root": estimate.covariance_factor,
        "level_axes": estimate.flat_directions,
        "level_errors": estimate.flat_errors,
        "unit_steps": estimate.unit_steps,
        "at_limit": estimate.boundary_indices,
        "rivals": [
            {
                "coefficients": maximum.coefficients,
                "root": maximum.covariance_factor,
                "fall": maximum.log_likelihood_gap,
            }
            for maximum in estimate.secondary_maxima
        ],
    }
    if estimate.is_degenerate:
        record["sharp"] = True
    if summary := estimate.search_summary:
        record["search"] = {
            "start_count": summary.start_count,
            "iteration_count": summary.iteration_count,
            "gradient_norm": summary.gradient_norm,
        }
    record["span"] = {
        "centre": follow_up.center,
        "spread": follow_up.scale,
        "first": follow_up.first_time,
        "last": follow_up.last_time,
        "plateau": follow_up.has_plateau,
    }
    return {
        **serialize_training_set(fitted_model.training),
        "model": _serialize_layout(estimate.layout),
        "estimate": record,
    }


def serialize_cure_trace(trace: ProfileTrace | None) -> dict[str, Any]:
    """Return the optional key of a fit's document that holds `trace`."""
    if trace is None:
        return {}
    return {
        "cure_trace": {
            "signed_roots": trace.signed_roots,
            "coefficients": trace.coefficients,
            "factors": trace.factors,
            "flat_factors": trace.flat_factors,
        }
    }


def _deserialize_cure_trace(
    document: Document | None, coefficient_count: int
) -> ProfileTrace | None:
    if document is None:
        return None
    node_count = len(document["signed_roots"])
    trace = ProfileTrace(
        to_array(document["signed_roots"], node_count),
        to_array(document["coefficients"], node_count, coefficient_count),
        to_array(document["factors"], node_count, coefficient_count, -1),
        to_array(document["flat_factors"], node_count, coefficient_count, -1),
    )
    # This raises an error unless the nodes are finite and increasing.
    trace.interpolate(np.zeros(1))
    return trace


def _deserialize_search_summary(record: Document) -> SearchSummary:
    return SearchSummary(
        int(record["start_count"]),
        int(record["iteration_count"]),
        float(to_array(record["gradient_norm"])),
    )


def deserialize_fitted_model(document: Document, baseline: object) -> FittedModel:
    """Return the model in `document`. `baseline` is the user-defined one, if the model has one."""
    training = deserialize_training_set(document)
    record = document["estimate"]
    layout = _deserialize_layout(document["model"], training.design, baseline)
    coefficient_count = layout.size
    flat_direction_count = len(record["level_errors"])
    follow_up = record["span"]
    secondary_maxima = (
        SecondaryMaximum(
            to_array(maximum["coefficients"], coefficient_count),
            to_array(maximum["root"], coefficient_count, -1),
            float(maximum["fall"]),
        )
        for maximum in record["rivals"]
    )
    estimate = MleResult(
        layout=layout,
        status=record["status"],
        log_likelihood=float(to_array(record["log_likelihood"])),
        boundary_indices=tuple(map(int, record["at_limit"])),
        follow_up=FollowUpSummary(
            center=float(follow_up["centre"]),
            scale=float(follow_up["spread"]),
            first_time=float(follow_up["first"]),
            last_time=float(follow_up["last"]),
            has_plateau=follow_up["plateau"],
        ),
        secondary_maxima=tuple(secondary_maxima),
        is_degenerate=bool(record.get("sharp")),
        search_summary=_deserialize_search_summary(record["search"])
        if "search" in record
        else None,
        coefficients=to_array(record["coefficients"], coefficient_count),
        covariance_factor=to_array(record["root"], coefficient_count, -1),
        flat_directions=to_array(record["level_axes"], coefficient_count, flat_direction_count),
        flat_errors=to_array(record["level_errors"], flat_direction_count),
        unit_steps=to_array(record["unit_steps"], coefficient_count, coefficient_count),
    )
    spec = ModelSpec(
        model=layout.model,
        terms={},
        fixed={},
        reference=None,
        roles=training.roles,
    )
    trace = _deserialize_cure_trace(document.get("cure_trace"), coefficient_count)
    return FittedModel(spec, training, estimate, saved_cure_trace=trace)
