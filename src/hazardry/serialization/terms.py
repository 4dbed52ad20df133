"""Serializes the terms of a model, and their fitted state."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hazardry.data.columns.conversion import format_value
from hazardry.data.columns.value_labels import ValueLabel
from hazardry.data.formula.expression import Expression
from hazardry.data.formula.parser import parse_text
from hazardry.data.formula.terms import TermList
from hazardry.serialization.document import Document


def serialize_state(value: Any) -> Any:
    """Return levels or a fitted state in JSON's types. A level of another type becomes text."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "fiu":
        return {"array": value}
    if isinstance(value, ValueLabel):
        return {"label": str(value), "code": value.code}
    if isinstance(value, Mapping):
        return {"pairs": [[key, serialize_state(item)] for key, item in value.items()]}
    if isinstance(value, list | tuple | np.ndarray):
        return [serialize_state(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    return value if isinstance(value, str | int | float | None) else format_value(value)


def deserialize_state(value: Any) -> Any:
    """Return the levels or the fitted state that `serialize_state` wrote as `value`."""
    if isinstance(value, list):
        return [deserialize_state(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "array" in value:
        return np.array(value["array"], dtype=float)
    if "label" in value:
        return ValueLabel(value["label"], value["code"])
    return {key: deserialize_state(item) for key, item in value["pairs"]}


def serialize_terms(terms: TermList) -> Document:
    """Return the expressions of one block, and for each term those that it multiplies."""
    expressions = []
    for index, expression in enumerate(terms.expressions):
        record = {
            "text": expression.source,
            "columns": expression.columns,
            "is_offset": index in terms.offset_indices,
            "states": serialize_state(expression.states),
            "levels": serialize_state(terms.levels.get(index)),
            "label_codes": serialize_state(expression.label_codes),
        }
        # A label that follows from the text is omitted, so that loading detects an edited text: its
        # label no longer matches the column names.
        has_custom_label = expression.label != Expression(expression.node).label
        expressions.append(record | ({"label": expression.label} if has_custom_label else {}))
    pairs = zip(terms.term_indices, terms.terms, strict=True)
    return {
        "text": _format_terms(terms),
        "expressions": expressions,
        "terms": [{"expressions": indices, "columns": term.columns} for indices, term in pairs],
    }


def deserialize_terms(document: Document) -> TermList:
    """Return the terms that `serialize_terms` wrote. Raise `ValueError` if they are invalid."""
    expressions = [
        Expression(
            parse_text(record["text"], list(map(str, record["columns"])), "saved term"),
            deserialize_state(record["label_codes"]),
            deserialize_state(record["states"]),
            record.get("label"),
        )
        for record in document["expressions"]
    ]
    terms = TermList(
        expressions,
        [tuple(term["expressions"]) for term in document["terms"]],
        (index for index, record in enumerate(document["expressions"]) if record["is_offset"]),
    )
    for index, record in enumerate(document["expressions"]):
        if record["levels"] is not None:
            terms.levels[index] = list(deserialize_state(record["levels"]))
    terms.set_columns([list(map(str, term["columns"])) for term in document["terms"]])
    for term in terms.terms:
        if not all(label in name for label in term.expression_labels for name in term.columns):
            raise ValueError(f"the term {term.name} does not match its column names")
    if document.get("text", _format_terms(terms)) != _format_terms(terms):
        raise ValueError("the text of the terms is not allowed to differ from their expressions")
    return terms


def _format_terms(terms: TermList) -> str:
    return " + ".join(term.source for term in terms.terms) or "1"
