"""The blocks that make up a section. Their text is unescaped, since the template escapes it."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from hazardry.errors import DataError, FitError, format_anonymously
from hazardry.export.summary import format_table
from hazardry.reporting.rendering import FigureRenderer, create_figure

# The size of a figure in inches. The page shows two figures side by side.
_FIGURE_WIDTH = 5.4
_DEFAULT_FIGURE_HEIGHT = 3.9


@dataclass(frozen=True)
class Block:
    """An element of a section, which the template renders according to `kind`.

    Attributes:
        kind: "paragraph", "note", "code", "list", "table", "figure" or "collapsible".
        text: The text of the first three kinds, and the caption of the last three.
        content: The items of a list, a `FormattedTable`, a function that returns a figure as
            base64 SVG, or the blocks inside a collapsible element.
    """

    kind: str
    text: str = ""
    content: Any = None


def build_paragraph(*sentences: str) -> Block:
    """Return a paragraph of the non-empty `sentences`."""
    return Block("paragraph", " ".join(filter(None, sentences)))


def build_list(items: Sequence[str]) -> Block:
    """Return a bulleted list of `items`."""
    return Block("list", content=items)


def build_table(
    caption: str, rows: pd.DataFrame | Sequence[Any], text_column_count: int | None = None
) -> Block:
    """Return a table of `rows`, which are a data frame or its records.

    The first `text_column_count` columns are left-aligned: by default, those before the first
    numeric column.
    """
    cells, inferred_count = format_table(pd.DataFrame(rows))
    if text_column_count is None:
        text_column_count = inferred_count
    return Block("table", caption, (cells, text_column_count))


def build_figure(
    render: FigureRenderer,
    caption: str,
    plot: Callable[..., Any],
    kind: str,
    *,
    time_unit: str | None = None,
    height: float = _DEFAULT_FIGURE_HEIGHT,
    **options: Any,
) -> Block:
    """Return the figure that `plot(kind, **options)` draws, as an embedded SVG image."""
    figure = create_figure(_FIGURE_WIDTH, height)
    ax = plot(kind, ax=figure.subplots(), **options)
    if time_unit and ax.get_xlabel() == "Time":
        ax.set_xlabel(f"Time ({time_unit})")
    return Block("figure", caption, render(figure))


def skip_on_error[**Arguments](
    write_section: Callable[Arguments, Iterator[Block]],
) -> Callable[Arguments, Iterator[Block]]:
    """Decorate a section so that a `DataError` or `FitError` ends it with an explanatory note."""

    @functools.wraps(write_section)
    def wrapper(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Iterator[Block]:
        try:
            yield from write_section(*arguments, **keywords)
        except (DataError, FitError) as error:
            yield Block("note", f"Left out: {format_anonymously(error)}")

    return wrapper
