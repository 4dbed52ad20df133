"""The grid of candidate models that a comparison fits."""

from collections.abc import Sequence

import numpy as np

from hazardry.data.columns.name_lists import to_name_list
from hazardry.data.model_data import ModelData
from hazardry.errors import DataError, format_count, make_unknown_name_error
from hazardry.estimation.spec import ModelSpec, find_structure, parse_model_spec, validate_mappings
from hazardry.keywords import ModelKeywords
from hazardry.model.baselines.base import Baseline
from hazardry.model.baselines.registry import find_baseline
from hazardry.model.cure import CURE
from hazardry.model.frailty.distributions import FRAILTY_DISTRIBUTIONS
from hazardry.model.structures import STRUCTURES

# (baseline, structure), followed by the frailty if frailties are compared.
type ModelKey = tuple[str, ...]
# The columns of a ranking table that hold the parts of a `ModelKey`.
KEY_COLUMNS = ("baseline", "structure", "frailty")

# The default grid omits the baselines whose fit depends on the time unit.
DEFAULT_BASELINES = (
    *("exponential", "weibull", "gompertz", "gamma", "lognormal", "loglogistic", "gll"),
    *("gengamma", "hypertabastic_scaled", "spline:hazard:1", "spline:hazard:2", "spline:hazard:3"),
)
BASELINES_WITH_ALL_STRUCTURES = ("weibull", "loglogistic", "gll")
# The events per parameter that a model of the default grid requires. With fewer, it overfits.
_MIN_EVENTS_PER_PARAMETER = 10
# Lower limits for baselines under their usual structures. An overfitted shape harms the log-normal
# and Gompertz tails more than the Weibull and log-logistic, and the exponential has no shape.
_MIN_EVENTS_BY_BASELINE = {
    "exponential": 0,
    "weibull": 2,
    "loglogistic": 2,
    "gompertz": 5,
    "gamma": 5,
    "lognormal": 5,
}


def build_model_grid(
    baselines: str | Baseline | Sequence[str | Baseline] | None,
    structures: str | Sequence[str] | None,
    frailties: str | Sequence[str | None] | None,
    keywords: ModelKeywords,
) -> dict[ModelKey, ModelSpec]:
    """Return the specification of each candidate model, for the arguments of `hz.compare`."""
    if frailties is None:
        return _cross_baselines_and_structures(baselines, structures, keywords)
    frailty_names = to_name_list(frailties)
    if keywords.get("frailty") or not frailty_names:
        raise DataError(
            'Pass the distributions to compare as frailties=[None, "gamma"], without `frailty`.'
        )
    grid: dict[ModelKey, ModelSpec] = {}
    for frailty_name in frailty_names:
        frailty_keywords = keywords.copy()
        frailty_keywords["frailty"] = None if frailty_name == "none" else frailty_name
        if frailty_name != "lognormal":
            frailty_keywords["frailty_on"] = frailty_keywords["slopes"] = None
        if not frailty_keywords["frailty"]:
            frailty_keywords["group"] = None
        specs = _cross_baselines_and_structures(baselines, structures, frailty_keywords)
        grid |= {(*key, frailty_name or "none"): spec for key, spec in specs.items()}
    return grid


def explain_too_few_events(spec: ModelSpec, data: ModelData) -> str:
    """Return why `data` has too few events for a model of the default grid, or else ""."""
    model, baseline, design = spec.model, spec.model.baseline, data.design
    events_per_parameter = _MIN_EVENTS_PER_PARAMETER
    usual_structures = baseline.default_structure, *baseline.unimodal_structures
    is_standard = model.structure.name in usual_structures or not design.names
    if is_standard and not spec.block_columns:
        events_per_parameter = _MIN_EVENTS_BY_BASELINE.get(baseline.name, events_per_parameter)
    effect_count = sum(
        len(spec.block_columns.get(block, design.get_block_columns(block)))
        for block in design.blocks
    )
    baseline_count = len(model.parameters) * max(len(design.stratum_levels), 1)
    requirements = [("The data have", data.totals[1], baseline_count + effect_count)]
    if spec.block_columns and (stratum := data.covariates.stratum) is not None:
        event_counts = np.bincount(stratum, data.counts * data.outcome.has_event)
        subject = f"The level {design.stratum_labels[event_counts.argmin()]} has"
        requirements.append((subject, event_counts.min(), model.frailty_slice.start))
    for subject, event_count, parameter_count in requirements:
        if event_count < events_per_parameter * parameter_count:
            return (
                f"Too few events. {subject} {format_count(event_count, 'event')} for "
                f"{format_count(parameter_count, 'parameter')}, and the default grid requires "
                f"{events_per_parameter} events per parameter. Use hz.fit to fit it regardless."
            )
    return ""


def _cross_baselines_and_structures(
    baselines: str | Baseline | Sequence[str | Baseline] | None,
    structures: str | Sequence[str] | None,
    keywords: ModelKeywords,
) -> dict[ModelKey, ModelSpec]:
    """Return a model for each pair, with the entries of `terms` and `fixed` that apply to it."""
    for keyword in keywords.keys() & {"baseline", "structure"}:
        raise DataError(f"`compare` takes a list, as {keyword}s=[...], in place of `{keyword}`.")
    requested_structures = None if structures is None else to_name_list(structures)
    terms, fixed = validate_mappings(keywords)
    grid: dict[ModelKey, ModelSpec] = {}
    all_valid_names: set[str] = set()
    for baseline_argument in to_name_list(DEFAULT_BASELINES if baselines is None else baselines):
        baseline = find_baseline(baseline_argument)
        label = _make_unique_label(baseline.name, {key[0] for key in grid})
        default_structures = [baseline.default_structure]
        if baselines is None and baseline.name in BASELINES_WITH_ALL_STRUCTURES:
            default_structures = list(dict.fromkeys([*default_structures, *STRUCTURES]))
        for name in default_structures if requested_structures is None else requested_structures:
            structure = find_structure(name, baseline)
            valid_names = {*structure.blocks, *_get_parameter_names(baseline, keywords)}
            model_keywords = keywords.copy()
            model_keywords["baseline"] = baseline
            model_keywords["structure"] = structure.name
            model_keywords["terms"] = {
                block: text for block, text in terms.items() if block in valid_names
            }
            model_keywords["fixed"] = {
                key: value for key, value in fixed.items() if key.partition(":")[0] in valid_names
            }
            grid[label, structure.name] = parse_model_spec(model_keywords)
            all_valid_names |= valid_names
    if not grid:
        raise DataError("`baselines` or `structures` is empty. Leave it out for the default.")
    for name in {*terms, *(key.partition(":")[0] for key in fixed)} - all_valid_names:
        raise make_unknown_name_error(
            "block or parameter in any of the models named", name, sorted(all_valid_names)
        )
    return grid


def _make_unique_label(name: str, used_labels: set[str]) -> str:
    """Return `name`, with a number appended if it is among `used_labels`."""
    if name not in used_labels:
        return name
    return f"{name} #{1 + sum(label.startswith(name) for label in used_labels)}"


def _get_parameter_names(baseline: Baseline, keywords: ModelKeywords) -> set[str]:
    """Return the names of the baseline, cure and frailty parameters of a model."""
    parameters = [*baseline.parameters, *baseline.derived_parameters]
    if distribution := FRAILTY_DISTRIBUTIONS.get(keywords.get("frailty") or ""):
        parameters += distribution.parameters
    names = {parameter.name for parameter in parameters}
    return names | {CURE} if keywords.get("cure") else names
