"""Builds a formula from --time, --event, --covariates, --start and --entry."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from hazardry.data.columns.names import ColumnNames
from hazardry.data.formula.nodes import quote_name


def build_formula(flags: Mapping[str, Any], column_names: ColumnNames) -> str:
    """Return the formula for the `OutcomeFlags` in `flags`, never parsing a column's exact name."""
    start_offset = f" - {quote_name(flags['start'])}" if "start" in flags else ""
    outcome_arguments = [
        quote_name(flags[name]) + start_offset for name in ("entry", "time") if name in flags
    ]
    if "event" in flags or "entry" in flags:
        outcome_arguments.append(
            _format_event(flags["event"], column_names) if "event" in flags else "1"
        )
    terms = (
        term for text in flags.get("covariates", ()) for term in _format_terms(text, column_names)
    )
    return f"Surv({', '.join(outcome_arguments)}) ~ {' + '.join(terms) or 1}"


def _format_event(text: str, column_names: ColumnNames) -> str:
    """Convert --event to an expression. `text` is a column or a comparison, quoted or not."""
    operators = [] if text in column_names else list(re.finditer(r"\s*([=!<>]=|[=<>])\s*", text))
    if not operators:
        return quote_name(text)
    # The column name may itself contain an operator, as in "age>65 == 1".
    operator = next(
        (match for match in operators if text[: match.start()].strip("`") in column_names),
        operators[0],
    )
    name, value = text[: operator.start()].strip("`"), text[operator.end() :]
    if not re.fullmatch(r"[-\d.]+|'.*'|\".*\"|TRUE|FALSE|True|False", value):
        value = repr(value)
    return f"{quote_name(name)} {'==' if operator[1] == '=' else operator[1]} {value}"


def _format_terms(text: str, column_names: ColumnNames) -> Iterator[str]:
    """Yield the terms of `text`, which is a column, a function call or comma-separated columns."""
    items = [item.strip() for item in text.split(",") if item.strip()]
    if text in column_names:
        yield quote_name(text)
    elif re.fullmatch(r"[\w.]+\(.*\)", text) and not all(item in column_names for item in items):
        yield text
    else:
        yield from map(quote_name, items)
