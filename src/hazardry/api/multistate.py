"""`hz.competing_risks`, `hz.multistate` and `hz.aalen_johansen`."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from numpy.typing import ArrayLike

from hazardry.data.formula.parser import split_formula
from hazardry.data.groups import read_grouped_rows
from hazardry.data.options import validate_roles
from hazardry.data.table import Table
from hazardry.errors import DataError, FitError, make_unknown_name_error
from hazardry.filesystem.paths import apply_encoding
from hazardry.prediction.request import validate_grid
from hazardry.results.access import get_training_set
from hazardry.results.factories import build_multistate
from hazardry.results.multistate import MultiState
from hazardry.runtime.context import entry_point
from hazardry.transitions.data import (
    DEFAULT_CENSORED,
    MultiStateData,
    format_transition,
    split_by_cause,
    split_by_transition,
)
from hazardry.transitions.observed import tabulate_aalen_johansen
lazy from hazardry.api.fit import fit
lazy from hazardry.api.sample import sample

type TransitionKeywords = Mapping[Any, Mapping[str, Any]] | None


@entry_point
def competing_risks(
    formula: str,
    data: object,
    *,
    censored: object = DEFAULT_CENSORED,
    models: TransitionKeywords = None,
    method: str = "ml",
    **model: Any,
) -> MultiState:
    """Fit a model of each cause-specific hazard.

        hz.competing_risks("Surv(time, cause) ~ age", data, models={"relapse": {"baseline": "gll"}})

    Args:
        formula: Its event argument is a column that names each row's cause.
        censored: The value of that column for a censored row, or None if no row is censored.
        models: Keywords that apply to one cause, by cause. `formula` among them sets its terms.
        method: "ml", or "bayes" to sample each model.
        **model: The keywords of `fit` or of `sample`, for every cause.
    """
    table = Table(apply_encoding(data, model.get("encoding")))
    transitions = split_by_cause(formula, table, censored, model.get("weights"))
    return _fit_transitions(formula, transitions, "forward", models, method, model)


@entry_point
def multistate(
    formula: str,
    data: object,
    *,
    transition: Sequence[str] = ("from", "to"),
    clock: str = "forward",
    models: TransitionKeywords = None,
    method: str = "ml",
    **model: Any,
) -> MultiState:
    """Fit a model of the hazard of each transition between states.

        hz.multistate("Surv(start, stop, status) ~ age", data, models={(2, 3): {"baseline": "gll"}})

    Args:
        data: For each sojourn in a state, one row per possible destination state. Only the row of
            the observed destination has an event.
        transition: The columns that hold the source and destination states.
        clock: "forward" if hazards depend on the time since the origin, or "reset" if on the time
            since entering the state.
        models: Keywords that apply to one transition, by (from, to). `formula` sets its terms.

    The other arguments are as for `competing_risks`.
    """
    if clock not in ("forward", "reset"):
        raise make_unknown_name_error("clock", clock, ["forward", "reset"])
    table = Table(apply_encoding(data, model.get("encoding")))
    transitions = split_by_transition(
        formula, table, transition, model.get("weights"), is_clock_reset=clock == "reset"
    )
    return _fit_transitions(formula, transitions, clock, models, method, model)


@entry_point
def aalen_johansen(
    formula: str,
    data: object,
    *,
    times: ArrayLike,
    censored: object = DEFAULT_CENSORED,
    weights: str | None = None,
    sampling_weights: str | None = None,
    level: float = 0.95,
    encoding: str | None = None,
) -> pd.DataFrame:
    """Estimate each cause's cumulative incidence nonparametrically, in each group of the terms."""
    transitions = split_by_cause(formula, Table(apply_encoding(data, encoding)), censored, weights)
    terms = split_formula(formula)[1]
    roles = validate_roles({"weights": weights, "sampling_weights": sampling_weights})
    groups_by_cause = [
        read_grouped_rows(f"{transition.outcome} ~ {terms}", transition.table, roles)
        for transition in transitions.transitions
    ]
    groups_by_cause[0].rows.warn()
    time_grid = validate_grid("estimate", "times", times)
    return tabulate_aalen_johansen(transitions, groups_by_cause, 0, 0, time_grid, level)


def _fit_transitions(
    formula: str,
    transitions: MultiStateData,
    clock: str,
    models: TransitionKeywords,
    method: str,
    shared_keywords: Mapping[str, Any],
) -> MultiState:
    """Fit or sample each transition. Its entry in `models` overrides `shared_keywords`."""
    if method not in ("ml", "bayes"):
        raise make_unknown_name_error("method", method, ["ml", "bayes"])
    models = models or {}
    if not all(isinstance(keywords, Mapping) for keywords in models.values()):
        raise DataError(
            '`models` must map transitions to their keywords, as in {2: {"baseline": "gll"}}.'
        )
    overrides = {format_transition(key): keywords for key, keywords in models.items()}
    names = [format_transition(transition.key) for transition in transitions.transitions]
    for name in overrides.keys() - set(names):
        raise make_unknown_name_error("transition", name, names)
    fit_transition = sample if method == "bayes" else fit
    fits = {}
    for index, (name, transition) in enumerate(zip(names, transitions.transitions, strict=True)):
        keywords = {**shared_keywords, **overrides.get(name, {})}
        terms = str(keywords.pop("formula", formula)).rpartition("~")[2].strip()
        if method == "bayes" and isinstance(seed := keywords.get("seed", 0), int):
            # With a common seed, the draws of different transitions would be correlated.
            keywords["seed"] = seed * len(names) + index
        try:
            if keywords.get("background") is not None and clock == "reset" and transition.edge[0]:
                raise DataError(
                    'A `background` hazard depends on age, which clock="reset" does not track '
                    'after the initial state. Use clock="forward".'
                )
            fits[transition.key] = fit_transition(
                f"{transition.outcome} ~ {terms}", transition.table, **keywords
            )
        except (DataError, FitError) as error:
            raise type(error)(f"In the model for {name}: {error}") from error
    used_columns = [
        column for result in fits.values() for column in get_training_set(result).used_columns
    ]
    return build_multistate(clock, transitions.limit_pickle(used_columns), fits)
