"""`hz.report`, which runs an analysis and renders it as HTML."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from hazardry import keywords
from hazardry.data.table import Table
from hazardry.filesystem.atomic import write_atomically
from hazardry.filesystem.paths import apply_encoding, check_output, register_input
from hazardry.reporting.analysis import run_analysis
from hazardry.reporting.blocks import Block
from hazardry.reporting.methods import format_call, write_methods
from hazardry.reporting.rendering import open_renderer
from hazardry.reporting.sections import SECTIONS
from hazardry.runtime.context import entry_point
from hazardry.runtime.progress import is_interactive, print_message

# The keywords that the report itself uses. All others are passed to `compare`.
_REPORT_KEYWORDS = (
    *keywords.ReportKeywords.__annotations__,
    "by",
    "mortality_floor",
    "waning",
    "discount",
    "comparator",
)


@entry_point
def report(
    formula: str,
    data: object,
    output: str | os.PathLike[str] = "report.html",
    *,
    progress: bool | None = None,
    command: str | None = None,
    **options: Any,
) -> Path:
    """Compare models, write the analysis as one self-contained HTML file, and return its path.

        hz.report("Surv(time, status) ~ arm + age", "trial.xlsx", "report.html")

    Args:
        progress: Whether to print the name of each stage. The default is True in a terminal or
            a notebook.
        command: The command that the report shows for reproducing it. The default is this call.
        **options: `by`, the covariate whose values are compared, or a `comparator` among them;
            `horizon`, `waning`, `discount` and `mortality_floor`, for the extrapolations; `title`
            and `seed`; and the keywords of `compare`, by maximum likelihood.
    """
    register_input(data)
    check_output(output)
    show_progress = is_interactive() if progress is None else progress

    def print_stage(stage: str) -> None:
        if show_progress:
            print_message(stage)

    report_options = {
        name: options[name] for name in _REPORT_KEYWORDS if options.get(name) is not None
    }
    compare_options = {
        name: value for name, value in options.items() if name not in _REPORT_KEYWORDS
    }
    print_stage("Fitting the models")
    table = Table(apply_encoding(data, options.get("encoding")))
    # `progress=True` does not force the progress bar of `compare`, which needs a terminal.
    compare_progress = None if progress else progress
    with open_renderer() as render_figure:
        analysis = run_analysis(
            formula, table, report_options, compare_options, compare_progress, render_figure
        )
        sections = []
        for title, write_section in SECTIONS.items():
            print_stage(f"Writing: {title}")
            if blocks := list(write_section(analysis)):
                sections.append((title, blocks))
        data_path = table.metadata.path if table.metadata else None
        command = command or format_call(formula, data, options)
        sections.append(("Methods", list(write_methods(analysis, data_path, command))))
        page = _render_page(report_options.get("title", "Survival analysis"), formula, sections)
    with write_atomically(output) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8")
    return Path(output)


def _render_page(title: str, formula: str, sections: Sequence[tuple[str, list[Block]]]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("hazardry.reporting", ""),
        autoescape=True,
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    template = environment.get_template("report.html.jinja")
    return template.render(title=title, formula=formula, sections=sections)
