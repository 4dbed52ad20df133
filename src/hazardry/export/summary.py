"""Formats a result's summary as text, HTML or JSON."""

import html
import itertools
import json
import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from hazardry.runtime.context import with_entry_points
from hazardry.serialization.document import to_json_value

# The legend and the notes are wrapped at this column.
_LINE_WIDTH = 100
# Smaller p-values are shown as an inequality, since three decimals cannot resolve them.
MIN_DISPLAYED_P_VALUE = 0.001
# From this magnitude, a generic table shows two decimals instead of four significant digits.
_MIN_FIXED_POINT_VALUE = 100
# From this magnitude, fixed-point notation would show more digits than a float64 holds.
_MAX_FIXED_POINT_VALUE = 1e15
# From this magnitude, an estimate is shown with an exponent, to keep its column narrow.
_MAX_FIXED_POINT_ESTIMATE = 1e6

# The rows of a table, header first, and the number of leading columns that hold text.
type FormattedTable = tuple[list[list[str]], int]


@dataclass(frozen=True)
class Summary:
    """The formatted contents of a summary.

    Attributes:
        header: The (label, value) pairs above the table.
        legend: The lines between the tables and the notes, which explain the tables.
        more: The tables that follow `table`.
    """

    header: Sequence[tuple[str, str]]
    table: FormattedTable
    notes: Sequence[str]
    legend: Sequence[str] = ()
    extra_tables: Sequence[FormattedTable] = ()

    def to_text(self) -> str:
        """Return the summary as aligned text for a terminal."""
        label_width = max(len(label) for label, _ in self.header) + 2
        lines = [
            f"{_escape_unprintable(label):<{label_width}}{_escape_unprintable(value)}"
            for label, value in self.header
        ]
        for rows, text_column_count in (self.table, *self.extra_tables):
            lines += ["", *align_columns(rows, text_column_count)]
        for paragraphs, bullet in ((self.legend, ""), (self.notes, "- ")):
            if paragraphs:
                lines.append("")
            wrapper = textwrap.TextWrapper(
                _LINE_WIDTH, initial_indent=bullet, subsequent_indent="  "
            )
            lines += [wrapper.fill(_escape_unprintable(text)) for text in paragraphs]
        return "\n".join(lines)

    def to_html(self) -> str:
        """Return the summary as an HTML fragment for a notebook."""
        header = "".join(
            f"<tr>{_render_element('th', label)}{_render_element('td', value)}</tr>"
            for label, value in self.header
        )
        tables = "".join(_render_table(*rows) for rows, _ in (self.table, *self.extra_tables))
        items = "".join(_render_element("li", text) for text in (*self.legend, *self.notes))
        return f"<div><table>{header}</table>{tables}<ul>{items}</ul></div>"


@with_entry_points
class SummaryMixin:
    """A result whose `repr` is its summary, which a notebook shows as HTML."""

    def _build_summary(self) -> Summary:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self._build_summary().to_text()

    def _repr_html_(self) -> str:
        return self._build_summary().to_html()


def _render_element(tag: str, text: str) -> str:
    return f"<{tag}>{html.escape(text)}</{tag}>"


def _render_table(header: list[str], *rows: list[str]) -> str:
    head = "".join(_render_element("th", cell) for cell in header)
    body = "".join(
        f"<tr>{''.join(_render_element('td', cell) for cell in row)}</tr>" for row in rows
    )
    return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"


def align_columns(rows: list[list[str]], text_column_count: int) -> list[str]:
    """Return a line per row, left-aligned in the first `text_column_count` columns, else right."""
    escaped_rows = [[_escape_unprintable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*escaped_rows, strict=True)]
    return [
        "  ".join(
            cell.ljust(widths[index]) if index < text_column_count else cell.rjust(widths[index])
            for index, cell in enumerate(row)
        ).rstrip()
        for row in escaped_rows
    ]


def format_table(table: pd.DataFrame) -> FormattedTable:
    """Format any data frame, treating the columns before its first numeric one as text."""
    text_dtypes = itertools.takewhile(
        lambda dtype: not pd.api.types.is_numeric_dtype(dtype), table.dtypes
    )
    rows = ([_format_cell(value) for value in row] for row in table.itertuples(index=False))
    return [list(map(str, table)), *rows], len(list(text_dtypes))


def format_coefficient_table(coefficients: pd.DataFrame) -> FormattedTable:
    """Format the coefficient table of a fit or a posterior, omitting its empty columns."""
    header = ["block", "term", "estimate", "std error", "95% interval", "ratio", "95% interval"]
    header += ["p", "R-hat", "ESS"]
    rows = [
        [
            record["block"],
            record["term"],
            _format_estimate(record["estimate"]),
            _format_estimate(record["std_error"], digit_count=3),
            _format_bounds(record["lower"], record["upper"]),
            _format_estimate(record["ratio"], digit_count=3),
            _format_bounds(record["ratio_lower"], record["ratio_upper"]),
            _format_p_value(record.get("p_value", math.nan)),
            _format_estimate(record.get("r_hat", math.nan)),
            _format_estimate(record.get("ess_bulk", math.nan), digit_count=1),
        ]
        for record in coefficients.to_dict("records")
    ]
    nonempty_indices = [index for index in range(len(header)) if any(row[index] for row in rows)]
    return [[row[index] for index in nonempty_indices] for row in (header, *rows)], 2


def format_ratio_legend(coefficients: pd.DataFrame) -> list[str]:
    """Return a line per block that states the kind of its ratio, and its formula."""
    ratio_kinds = coefficients[["block", "ratio_kind"]].dropna().drop_duplicates()
    return [
        f"ratio in block {block}: {kind}, exp({'-' if kind.startswith('time') else ''}estimate)"
        for block, kind in ratio_kinds.to_numpy()
    ]


def _format_cell(value: Any) -> str:
    """Format a value of any type, giving "" for a missing one."""
    if not isinstance(value, float):
        return "" if pd.isna(value) else str(value)
    if value.is_integer() and abs(value) < _MAX_FIXED_POINT_VALUE:
        return f"{value:.0f}"
    if _MIN_FIXED_POINT_VALUE <= abs(value) < _MAX_FIXED_POINT_VALUE:
        return f"{value:.2f}"
    return _format_estimate(value)


def _format_estimate(value: float, digit_count: int = 4) -> str:
    """Return `value` to at least `digit_count` significant digits, or "" for NaN."""
    if math.isnan(value):
        return ""
    if value == 0 or 10 ** (digit_count - 1) <= abs(value) < _MAX_FIXED_POINT_ESTIMATE:
        return f"{value:.0f}"
    return f"{value:#.{digit_count}g}".rstrip(".")


def _format_bounds(lower: float, upper: float) -> str:
    if math.isnan(lower):
        return ""
    return f"{_format_estimate(lower, digit_count=3)} to {_format_estimate(upper, digit_count=3)}"


def _format_p_value(p_value: float) -> str:
    if math.isnan(p_value):
        return ""
    return f"<{MIN_DISPLAYED_P_VALUE}" if p_value < MIN_DISPLAYED_P_VALUE else f"{p_value:.3f}"


def _escape_unprintable(text: str) -> str:
    """Escape the unprintable characters of user-supplied `text`, which a terminal may interpret."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def to_json(value: Any, indent: int | None = 2) -> str:
    """Return `value` as strict JSON, in which a missing or infinite number is null."""
    return json.dumps(
        to_json_value(value, keep_infinite=False), indent=indent, allow_nan=False, default=str
    )
