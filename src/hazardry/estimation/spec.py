"""Parses and validates a model's keywords before any data is read."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real as Number

from hazardry.data.options import (
    DEFAULT_DATA_OPTIONS,
    DataOptions,
    parse_data_options,
    validate_roles,
)
from hazardry.errors import DataError, format_list, make_unknown_name_error
from hazardry.keywords import ModelKeywords
from hazardry.model.baselines.base import Baseline
from hazardry.model.baselines.registry import find_baseline
from hazardry.model.cure import CURE, CURE_MODELS, INTERCEPT, CureModel
from hazardry.model.frailty.base import RANDOM_SLOPE_BLOCK
from hazardry.model.frailty.distributions import FRAILTY_DISTRIBUTIONS
from hazardry.model.frailty.frailty_model import FRAILTY_TARGETS, FrailtyModel
from hazardry.model.frailty.lognormal import LogNormalFrailty
from hazardry.model.parameters import Parameter
from hazardry.model.structures import PROBIT, STRUCTURES, Structure
from hazardry.model.survival_model import SurvivalModel


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    """The validated keywords of one model."""

    model: SurvivalModel
    terms: Mapping[str, str]
    # Fixed parameters on their unconstrained scale, and fixed "block:term" coefficients.
    fixed: Mapping[str, float]
    # None selects the mean profile if the model depends on the profile, and otherwise zero.
    reference: str | Mapping[str, object] | None
    roles: Mapping[str, str]
    data_options: DataOptions = DEFAULT_DATA_OPTIONS
    # The text encoding of the data file, if the user specified one.
    encoding: str | None = None
    # For a variant in a comparison: the design columns to which each block is restricted.
    block_columns: Mapping[str, Sequence[str]] = frozendict()


def parse_model_spec(keywords: ModelKeywords, assigned_parameters: Sequence[str] = ()) -> ModelSpec:
    """Validate `keywords` and apply their defaults.

    `assigned_parameters` names parameters that the caller sets outside `terms` and `fixed`. The
    names in all three select the baseline's parameterization.
    """
    for keyword in keywords.keys() - ModelKeywords.__annotations__.keys():
        raise make_unknown_name_error("model keyword", keyword, ModelKeywords.__annotations__)
    for keyword in ("structure", "frailty", "frailty_on", "cure_model", "time_unit", "history"):
        if not isinstance(name := keywords.get(keyword), str | None):
            raise DataError(f"`{keyword}` must be a string, but is {name!r}.")
    terms, fixed = validate_mappings(keywords)
    fixed = {
        CURE if name == f"{CURE}:{INTERCEPT}" else name: value for name, value in fixed.items()
    }
    if RANDOM_SLOPE_BLOCK in terms:
        raise DataError("Pass the terms with a random slope as slopes=..., not in `terms`.")
    baseline = find_baseline(keywords.get("baseline") or "weibull").reparameterize(
        [*terms, *fixed, *assigned_parameters]
    )
    cure = _parse_cure(keywords, terms)
    frailty = _parse_frailty(baseline, keywords, terms)
    if slopes := keywords.get("slopes"):
        terms[RANDOM_SLOPE_BLOCK] = slopes
    structure = find_structure(keywords.get("structure") or baseline.default_structure, baseline)

    model = SurvivalModel(baseline, structure, cure, frailty)
    parameters = {parameter.name: parameter for parameter in model.parameters}
    for name in terms.keys() - {RANDOM_SLOPE_BLOCK}:
        if name not in structure.blocks and name not in parameters:
            kind = f"block or parameter of the {baseline.name} {structure.title} model named"
            raise make_unknown_name_error(kind, name, [*structure.blocks, *parameters])
    for name in fixed:
        if ":" not in name and name not in parameters:
            choices = [*parameters, *(parameter.name for parameter in baseline.derived_parameters)]
            raise make_unknown_name_error(f"{baseline.name} parameter", name, choices)

    reference = keywords.get("reference")
    if not (reference is None or isinstance(reference, Mapping) or reference in ("zero", "mean")):
        raise make_unknown_name_error(
            "reference", reference, ["zero", "mean", 'values such as {"age": 60}']
        )

    return ModelSpec(
        model=model,
        terms=terms,
        fixed={
            name: _parse_fixed_value(name, value, parameters.get(name))
            for name, value in fixed.items()
        },
        reference=reference,
        roles=validate_roles(keywords),
        data_options=parse_data_options(keywords),
        encoding=keywords.get("encoding"),
    )


def _parse_cure(keywords: ModelKeywords, terms: dict[str, str]) -> CureModel | None:
    """Return the cure model, if any, and add the cure fraction's terms to `terms` in place."""
    cure_terms, model_name = keywords.get("cure"), keywords.get("cure_model")
    if CURE in terms:
        raise DataError("Pass the terms of the cure fraction as cure=..., not in `terms`.")
    if cure_terms is None and model_name is None:
        return None
    if not isinstance(cure_terms, str):
        raise DataError(
            f'`cure` must be terms such as "arm", or "1" for none, but is {cure_terms!r}.'
        )
    if model_name is not None and model_name not in CURE_MODELS:
        raise make_unknown_name_error("cure_model", model_name, CURE_MODELS)
    terms[CURE] = cure_terms
    return CureModel(model_name or CURE_MODELS[0])


def _parse_frailty(
    baseline: Baseline, keywords: ModelKeywords, terms: Mapping[str, str]
) -> FrailtyModel | None:
    """Return the frailty model, if any, after validating it against `baseline` and `terms`."""
    name = keywords.get("frailty")
    acts_on, slopes = keywords.get("frailty_on"), keywords.get("slopes")
    if name is None:
        for keyword in ("group", "frailty_on", "slopes"):
            if keywords.get(keyword):
                raise DataError(
                    f'`{keyword}` needs a frailty: add frailty="gamma" or "lognormal". For robust '
                    "standard errors alone, use `cluster`."
                )
        return None
    if name not in FRAILTY_DISTRIBUTIONS:
        raise make_unknown_name_error("frailty", name, FRAILTY_DISTRIBUTIONS)
    if acts_on is not None and acts_on not in FRAILTY_TARGETS:
        raise make_unknown_name_error("frailty_on", acts_on, FRAILTY_TARGETS)
    if (acts_on == "time" or slopes) and name != LogNormalFrailty.name:
        raise DataError(
            '`slopes` and frailty_on="time" need normal random effects, but `frailty` is '
            f'{name!r}: use frailty="lognormal".'
        )
    if slopes is not None and not isinstance(slopes, str):
        raise DataError(f'`slopes` must be terms such as "arm + age", but is {slopes!r}.')
    frailty_names = {parameter.name for parameter in FRAILTY_DISTRIBUTIONS[name].parameters}
    if conflicts := frailty_names & {parameter.name for parameter in baseline.parameters}:
        raise DataError(
            f"The {baseline.name} baseline cannot use the name of the frailty parameter "
            f"{format_list(conflicts)}. Rename the baseline's parameter."
        )
    if conflicts := frailty_names & terms.keys():
        raise DataError(f"`terms` cannot include the frailty parameter {format_list(conflicts)}.")
    if slopes and frailty_names & (keywords.get("fixed") or {}).keys():
        raise DataError("With `slopes`, the variances cannot be fixed. Remove them from `fixed`.")
    return FrailtyModel(FRAILTY_DISTRIBUTIONS[name], acts_on or "hazard")


def validate_mappings(keywords: ModelKeywords) -> tuple[dict[str, str], dict[str, float]]:
    """Return validated copies of the `terms` and `fixed` keywords, which default to empty."""
    terms = _validate_mapping(keywords.get("terms"), "terms", str, '{"time": "age + sex"}')
    return terms, _validate_mapping(keywords.get("fixed"), "fixed", Number, '{"alpha": 1}')


def _validate_mapping[Value](
    argument: Mapping[str, Value] | None, keyword: str, value_type: type, example: str
) -> dict[str, Value]:
    """Return `argument` with string keys. Raise `DataError` unless it maps to `value_type`."""
    if argument is None:
        return {}
    if not isinstance(argument, Mapping) or not all(
        isinstance(value, value_type) for value in argument.values()
    ):
        raise DataError(f"`{keyword}` must be a mapping such as {example}, but is {argument!r}.")
    return {str(name): value for name, value in argument.items()}


def find_structure(name: object, baseline: Baseline) -> Structure:
    """Return the structure called `name`, ignoring case. Probit must be the baseline's default."""
    key = str(name).strip().lower()
    if key == PROBIT.name == baseline.default_structure:
        return PROBIT
    if key not in STRUCTURES:
        raise make_unknown_name_error("structure", name, STRUCTURES)
    return STRUCTURES[key]


def _parse_fixed_value(name: str, value: float, parameter: Parameter | None) -> float:
    """Return `value` on the unconstrained scale. `parameter` is None for a covariate's effect."""
    if not math.isfinite(value):
        raise DataError(f"`fixed` sets {name} to {value}. Use a finite number.")
    return parameter.to_unconstrained(value) if parameter else float(value)
