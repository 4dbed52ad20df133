"""Reads the design of a simulation study, and validates all of it before any replicate runs."""

import dataclasses
import hashlib
import json
import os
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd

from hazardry.arrays import FloatArray
from hazardry.data.population.life_table import LifeTable
from hazardry.data.table import Table
from hazardry.errors import DataError, make_unknown_name_error
from hazardry.estimation.spec import ModelSpec, parse_model_spec
from hazardry.filesystem.paths import register_input
from hazardry.keywords import FollowUpKeywords, ModelKeywords
from hazardry.model.baselines.base import Baseline
from hazardry.model.baselines.spline import Spline
from hazardry.runtime.context import entry_point
from hazardry.simulation.follow_up import FollowUp, validate_follow_up
from hazardry.simulation.trials import MAX_ROWS, validate_covariate_source
from hazardry.studies.true_model import TrueModel, build_true_model
lazy from hazardry.bayes.request import SamplingRequest, parse_sample_keywords
lazy from hazardry.estimation.fitting import read_model_data
lazy from hazardry.estimation.problem import build_problem

_DESIGN_KEYS = ("seed", "replicates", "sizes", "truth", "scenarios", "models")
_SCENARIO_KEYS = (
    *("formula", "parameters", "covariates", "knots", "relabelled"),
    *ModelKeywords.__annotations__,
    *FollowUpKeywords.__annotations__,
)
# The most characters that are read from a design file, in case a path names some other file.
_MAX_FILE_LENGTH = 1_000_000
# The limit on replicates times sizes times scenarios times models.
_MAX_FIT_COUNT = 10_000_000
# The size of the pilot data set, which validates each model and sets the range of the hazard times.
_PILOT_ROW_COUNT = 2000
# The number of times at which the fitted baseline hazards are compared with the true one.
_HAZARD_TIME_COUNT = 16
# The last of those times is this quantile of the pilot's observed times.
_HAZARD_TIME_QUANTILE = 0.95
# The times follow this power of a uniform grid. A value above 1 puts more of them near time 0.
_HAZARD_TIME_POWER = 1.5


@dataclass(frozen=True)
class StudyAnalysis:
    """One model that is fitted to every replicate of a scenario."""

    formula: str
    spec: ModelSpec
    # None for maximum likelihood.
    request: SamplingRequest | None


@dataclass(frozen=True)
class Scenario:
    """A data-generating model, its censoring mechanism, and the analyses of its replicates."""

    truth: TrueModel
    follow_up: FollowUp
    # The fraction of the events that are recorded as censored, with their times unchanged.
    relabeled_fraction: float
    # The times at which the baseline hazards are compared.
    hazard_times: FloatArray
    analyses: Mapping[str, StudyAnalysis]


@dataclass(frozen=True)
class StudyDesign:
    """A validated design."""

    # The design as JSON values. A results file is resumed only if it holds an equal document.
    document: Mapping[str, Any]
    seed: int
    replicates: int
    sizes: Sequence[int]
    scenarios: Mapping[str, Scenario]


@entry_point
def read_study_design(source: str | os.PathLike[str] | Mapping[str, Any]) -> StudyDesign:
    """Return the design in `source`, which is the path of a TOML file or an equivalent mapping."""
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    design = _validate_table(_read_toml(path) if path else source, "The design", _DESIGN_KEYS)
    seed = _validate_integer("seed", design.get("seed", 0), 0, 2**63)
    replicate_count = _validate_integer("replicates", design.get("replicates"), 1, _MAX_FIT_COUNT)
    sizes = [
        _validate_integer("sizes", size, 2, MAX_ROWS) for size in _to_list(design.get("sizes"))
    ]
    models = _validate_table(design.get("models"), "`models`")
    scenario_tables = _validate_table(design.get("scenarios") or {"main": {}}, "`scenarios`")
    fit_count = replicate_count * len(sizes) * len(scenario_tables) * len(models)
    if not 0 < fit_count <= _MAX_FIT_COUNT:
        raise DataError(f"A study takes from 1 to {_MAX_FIT_COUNT:,} fits, not {fit_count:,}.")
    defaults = _validate_table(design.get("truth", {}), "`truth`", _SCENARIO_KEYS)
    scenarios, settings_by_scenario = {}, {}
    for name, table in scenario_tables.items():
        with _prefix_errors(f"scenario {name!r}"):
            overrides = _validate_table(table, "The scenario", _SCENARIO_KEYS)
            settings = _merge_settings(defaults, overrides)
            if path and isinstance(settings.get("covariates"), str):
                settings["covariates"] = path.parent / settings["covariates"]
            if settings.get("covariates") is not None:
                settings["covariates"] = validate_covariate_source(settings["covariates"])
            scenarios[name] = _build_scenario(settings, models)
            settings_by_scenario[name] = settings
    sizes = list(dict.fromkeys(sizes))
    contents = {
        "seed": seed,
        "replicates": replicate_count,
        "sizes": sizes,
        "scenarios": settings_by_scenario,
        "models": models,
    }
    document = json.loads(json.dumps(contents, default=_serialize_value), parse_constant=str)
    return StudyDesign(document, seed, replicate_count, sizes, scenarios)


@contextmanager
def _prefix_errors(location: str) -> Iterator[None]:
    """Add `location`, a part of the design, to the message of any `DataError`."""
    try:
        yield
    except DataError as error:
        raise DataError(f"In {location}: {error}") from error


def _read_toml(path: Path) -> Any:
    register_input(path)
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_MAX_FILE_LENGTH + 1)
        if len(text) <= _MAX_FILE_LENGTH:
            return tomllib.loads(text)
    except OSError as error:
        raise DataError(f"Cannot open {path}: {error.strerror or error}.") from error
    except (ValueError, RecursionError) as error:
        raise DataError(f"Cannot read {path} as TOML in UTF-8: {error}.") from error
    raise DataError(
        f"{path} has over {_MAX_FILE_LENGTH:,} characters, too many for a study's design."
    )


def _validate_table(
    table: object, label: str, valid_keys: Sequence[str] | None = None
) -> dict[str, Any]:
    """Return `table` with string keys. It must be a mapping, with only `valid_keys` if given."""
    if not isinstance(table, Mapping):
        raise DataError(f"{label} must be a table of names and values, but is {table!r}.")
    for key in table.keys() - set(valid_keys or table):
        raise make_unknown_name_error("key", key, valid_keys or ())
    return {str(key): value for key, value in table.items()}


def _validate_integer(key: str, value: object, minimum: int, maximum: int) -> int:
    if not (isinstance(value, Integral) and minimum <= int(value) <= maximum):
        raise DataError(
            f"The design needs `{key}`, in whole numbers from {minimum} to {maximum:,}: {value!r}."
        )
    return int(value)


def _validate_terms(settings: Mapping[str, Any], default: str) -> str:
    """Return the right side of a formula from `settings["formula"]`, which may start with "~"."""
    terms = settings.get("formula", default)
    if not isinstance(terms, str) or "~" in terms.strip()[1:]:
        raise DataError(f'`formula` takes the terms alone, as in "arm + age", not {terms!r}.')
    return terms.strip().removeprefix("~")


def _to_list(value: Any) -> list[Any]:
    """Return the items of a non-empty sequence, and any other `value` as a list of one item."""
    is_sequence = isinstance(value, list | tuple | range | np.ndarray)
    return list(value) if is_sequence and len(value) else [value]


def _merge_settings(defaults: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return `defaults` with `overrides`. Parameters and covariates are merged by name."""
    settings = {**defaults, **overrides}
    for key in ("parameters", "covariates"):
        if isinstance(defaults.get(key), Mapping) and isinstance(overrides.get(key), Mapping):
            settings[key] = {**defaults[key], **overrides[key]}
    return settings


def _serialize_value(value: Any) -> Any:
    """Return a JSON form of `value` that identifies it. Data are represented by their hashes."""
    if isinstance(value, Table):
        hashes = pd.util.hash_pandas_object(value.select(value.names), index=False).to_numpy()
        return {"columns": value.names, "sha256": hashlib.sha256(hashes.tobytes()).hexdigest()}
    if isinstance(value, LifeTable):
        text = json.dumps(value.state, default=_serialize_value)
        return hashlib.sha256(text.encode()).hexdigest()
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Spline):
        return {"Spline": _serialize_spline(value)}
    if dataclasses.is_dataclass(value) or isinstance(value, Baseline):
        return {type(value).__name__: vars(value)}
    return getattr(value, "__qualname__", None) or repr(value)


def _serialize_spline(spline: Spline) -> dict[str, Any]:
    """Return the keys by which a results file identifies `spline`."""
    special_cases = {"special_cases": spline.special_cases} if spline.inner else {}
    return {
        "knots": spline.knots,
        "scale": spline.scale,
        "inner": spline.inner,
        "parameters": spline.parameters,
        "own_structure": spline.default_structure,
        "simple_structures": spline.unimodal_structures,
        **special_cases,
        "log_knots": spline.log_knots,
    }


def _build_scenario(settings: Mapping[str, Any], models: Mapping[str, Any]) -> Scenario:
    """Return the scenario for `settings`, with each of `models` validated on a pilot data set."""
    terms = _validate_terms(settings, "1")
    truth = build_true_model(terms, settings)
    follow_up_keywords = {
        key: settings[key] for key in FollowUpKeywords.__annotations__ if key in settings
    }
    follow_up = truth.simulator.calibrate_follow_up(
        validate_follow_up(cast(FollowUpKeywords, follow_up_keywords))
    )
    relabeled_fraction = settings.get("relabelled", 0)
    is_fraction = isinstance(relabeled_fraction, Real) and 0 <= float(relabeled_fraction) < 1
    if not is_fraction or (relabeled_fraction and follow_up.visits):
        raise DataError(
            f"`relabelled` must be a fraction below 1, with no `visits`: {relabeled_fraction!r}."
        )
    pilot_data = truth.simulator.draw(_PILOT_ROW_COUNT, follow_up, np.random.default_rng(0))
    outcome = _format_outcome(follow_up)
    analyses = {}
    for name, table in models.items():
        with _prefix_errors(f"model {name!r}"):
            model_settings = {
                "reference": settings.get("reference", "zero"),
                **_validate_table(table, "The model"),
            }
            formula = f"{outcome} ~ {_validate_terms(model_settings, terms)}"
            analyses[name] = _build_analysis(formula, model_settings, pilot_data)
    last_time = pilot_data["lower" if follow_up.visits else "time"].quantile(_HAZARD_TIME_QUANTILE)
    hazard_times = last_time * np.linspace(0, 1, _HAZARD_TIME_COUNT + 1)[1:] ** _HAZARD_TIME_POWER
    return Scenario(truth, follow_up, float(relabeled_fraction), hazard_times, analyses)


def _format_outcome(follow_up: FollowUp) -> str:
    """Return the left side of the formula for data simulated with `follow_up`."""
    if follow_up.visits:
        return (
            "Interval(lower, upper, entry=entry)" if follow_up.entry else "Interval(lower, upper)"
        )
    return "Surv(entry, time, status)" if follow_up.entry else "Surv(time, status)"


def _build_analysis(
    formula: str, settings: Mapping[str, Any], pilot_data: pd.DataFrame
) -> StudyAnalysis:
    """Return the analysis for one model's `settings`, after validating it on `pilot_data`."""
    keywords: Any = {
        key: value for key, value in settings.items() if key not in ("formula", "method")
    }
    request = None
    if (method := settings.get("method", "ml")) == "bayes":
        if "seed" in keywords:
            raise DataError("Each replicate has its own seed, from the study's. Leave `seed` out.")
        keywords, request = parse_sample_keywords(keywords)
    elif method != "ml":
        raise make_unknown_name_error("method", method, ["ml", "bayes"])
    # An invalid specification must raise here, and not be recorded as a failure of each replicate.
    spec = parse_model_spec(keywords)
    data = read_model_data(formula, pilot_data, spec)
    if request:
        _, density = request.prepare_model(spec, data)
        request.check_prior_names(density.prior_assignment.valid_names)
    else:
        build_problem(spec, data, data.build_profile(spec.reference or "zero"))
    return StudyAnalysis(formula, spec, request)
