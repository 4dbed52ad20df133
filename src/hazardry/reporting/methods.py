"""The report's last section: the statistical methods, and how to reproduce the analysis."""

import hashlib
import os
import platform
from collections.abc import Iterator, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

from hazardry.data.population.life_table import LifeTable
from hazardry.errors import format_count
from hazardry.reporting.analysis import Analysis
from hazardry.reporting.blocks import Block, build_paragraph
from hazardry.reporting.words import format_baseline_name, join_with_and
from hazardry.results.access import get_fitted_model
from hazardry.version import __version__

# The number of hexadecimal digits shown of the data file's hash.
_DIGEST_LENGTH = 16


def format_call(formula: str, data: object, options: Mapping[str, Any]) -> str:
    """Return the source of the `hz.report` call, with a placeholder for a frame or a life table."""
    data_source = repr(os.fspath(data)) if isinstance(data, str | os.PathLike) else "data"
    keywords = (
        f"{name}={'life_table' if isinstance(value, LifeTable) else repr(value)}"
        for name, value in options.items()
    )
    return f"hz.report({', '.join([repr(formula), data_source, *keywords])})"


def write_methods(analysis: Analysis, data_path: Path | None, command: str) -> Iterator[Block]:
    """Yield the section's blocks, which end with the `command` that reproduces the report."""
    fits = analysis.ranking.fits.values()
    baselines = dict.fromkeys(map(format_baseline_name, fits))
    structures = dict.fromkeys(
        get_fitted_model(fit).estimate.layout.structure.title for fit in fits
    )
    criterion = analysis.ranking.criterion.upper()
    yield build_paragraph(
        f"We fitted {format_count(len(fits), 'parametric survival model')} by maximum likelihood, "
        "from multiple starting points where the likelihood may have several maxima.",
        f"The baselines were the {join_with_and(list(baselines))}.",
        f"The structures were {join_with_and(list(structures))}."
        if analysis.data.design.names
        else "",
        f"Models were ranked by {criterion}, and weights are proportional to "
        f"exp(\N{MINUS SIGN}\N{GREEK CAPITAL LETTER DELTA}{criterion} / 2). A degenerate fit has "
        "no weight.",
        "Intervals use the delta method, on scales that keep each quantity within its range"
        f"{', with sandwich standard errors' if analysis.data.is_robust else ''}.",
        "The intervals of contrasts and crossings average the models' tail areas by their weights, "
        "and so account for model selection. The intervals of a single model do not.",
        "A crossing is reported only if the difference is significant on both sides of it.",
        "Contrasts are standardised over the fitted rows.",
    )
    versions = ", ".join(
        f"{name} {metadata.version(name)}" for name in ("JAX", "NumPy", "SciPy", "pandas")
    )
    yield build_paragraph(
        f"The software was hazardry {__version__} on Python {platform.python_version()} "
        f"({versions}), with seed {analysis.seed}.",
        _describe_digest(data_path),
        "This command reproduces the analysis:",
    )
    yield Block("code", command)


def _describe_digest(data_path: Path | None) -> str:
    """Return a sentence with the hash of the file at `data_path`, or "" if there is no file."""
    if not (data_path and data_path.is_file()):
        return ""
    with data_path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return f"The data file's SHA-256 begins {digest[:_DIGEST_LENGTH]}."
