"""Serializes the fitted design of a model, and the summary of its training rows."""

from typing import Any

import numpy as np

from hazardry.data.columns.name_lists import to_name_list
from hazardry.data.dependence import EventlessLevel
from hazardry.data.design import Design
from hazardry.data.formula.outcome import OutcomeFormula
from hazardry.data.formula.parser import split_formula
from hazardry.data.model_data import LikelihoodAdjustment
from hazardry.data.options import DataOptions
from hazardry.data.population.life_table import LifeTable
from hazardry.data.training_set import TrainingSet
from hazardry.serialization.document import Document, to_array
from hazardry.serialization.terms import (
    deserialize_state,
    deserialize_terms,
    serialize_state,
    serialize_terms,
)


def _serialize_design(design: Design) -> Document:
    term_lists = list(dict.fromkeys(design.blocks.values()))
    life_table = design.data_options.life_table
    return {
        "term_lists": [serialize_terms(terms) for terms in term_lists],
        "blocks": {block: term_lists.index(terms) for block, terms in design.blocks.items()},
        "levels": {name: serialize_state(levels) for name, levels in design.levels.items()},
        "strata": design.strata_columns if len(design.strata_columns) > 1 else design.strata,
        "stratum_levels": serialize_state(design.stratum_levels),
        "columns": design.names,
        "means": design.means,
        "life_table": life_table
        and life_table.state | {"levels": serialize_state(life_table.state["levels"])},
        "time_unit": design.data_options.time_unit,
        "cumulative": design.data_options.has_cumulative_history,
    }


def _deserialize_design(document: Document) -> Design:
    """Return the fitted design in `document`. Raise `ValueError` if it is inconsistent."""
    term_lists = [deserialize_terms(terms) for terms in document["term_lists"]]
    if life_table := document["life_table"]:
        life_table = LifeTable.from_state(
            life_table | {"levels": deserialize_state(life_table["levels"])}
        )
    options = DataOptions(life_table, document["time_unit"], bool(document["cumulative"]))
    blocks = {block: term_lists[index] for block, index in document["blocks"].items()}
    design = Design(blocks, to_name_list(document["strata"]), options)
    design.levels = {
        name: list(deserialize_state(levels)) for name, levels in document["levels"].items()
    }
    strata = deserialize_state(document["stratum_levels"])
    design.stratum_levels = [tuple(level) if isinstance(level, list) else level for level in strata]
    design.names = list(document["columns"])
    design.is_fitted = True
    for levels in (*design.levels.values(), design.stratum_levels):
        if len(set(levels)) < len(levels):
            raise ValueError("a factor has a duplicate level")
    # This raises `TypeError` if a column name is a list or a mapping.
    hash(tuple(design.inputs))
    design.means = to_array(document["means"], len(design.names))
    if set(design.names) != {name for term in design.terms for name in term.columns}:
        raise ValueError("the terms do not match the design's columns")
    return design


def serialize_training_set(training: TrainingSet) -> dict[str, Any]:
    """Return the formula, the design and the totals of `training`, without any rows."""
    summary: dict[str, Any] = {
        "n": training.totals[0],
        "n_events": training.totals[1],
        "n_groups": training.group_count,
        "first_time": training.time_range[0],
        "last_time": training.time_range[1],
        "robust": training.is_robust,
    }
    # These keys are optional, and are written only if they differ from their defaults.
    if training.entry_range[1]:
        summary["entry_range"] = training.entry_range
    if (adjustment := training.likelihood_adjustment) != LikelihoodAdjustment():
        summary["likelihood_adjustment"] = adjustment
    if training.outcome_states:
        summary["outcome_states"] = serialize_state(training.outcome_states)
    summary["dropped"] = training.notes
    summary["eventless"] = [
        {"label": level.label, "columns": level.columns, "stratum": level.stratum}
        for level in training.eventless_levels
    ]
    return {
        "formula": training.formula,
        "roles": training.roles,
        "data": summary,
        "design": _serialize_design(training.design),
    }


def deserialize_training_set(document: Document) -> TrainingSet:
    """Return the training set that `serialize_training_set` wrote, which has no rows."""
    summary = document["data"]
    design = _deserialize_design(document["design"])
    first_entry, last_entry = to_array(summary.get("entry_range", (0, 0)), 2).tolist()
    # Parsing rejects a formula whose left side was edited to something other than an outcome.
    OutcomeFormula(split_formula(document["formula"])[0], None)
    return TrainingSet(
        covariance=np.zeros((0, 0)),
        formula=str(document["formula"]),
        roles=dict(document["roles"]),
        design=design,
        outcome_states=deserialize_state(summary.get("outcome_states", {"pairs": []})),
        notes=tuple(summary["dropped"]),
        eventless_levels=tuple(
            EventlessLevel(level["label"], tuple(level["columns"]), level["stratum"])
            for level in summary["eventless"]
        ),
        totals=(summary["n"], summary["n_events"]),
        time_range=(float(summary["first_time"]), float(summary["last_time"])),
        entry_range=(first_entry, last_entry),
        likelihood_adjustment=LikelihoodAdjustment(
            *to_array(summary.get("likelihood_adjustment", LikelihoodAdjustment()), 3).tolist()
        ),
        group_count=int(summary["n_groups"]),
        is_robust=bool(summary["robust"]),
    )
