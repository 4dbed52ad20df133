"""The result of a simulation study."""

import collections
import copy
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd
lazy from matplotlib.axes import Axes

from hazardry.errors import format_count
from hazardry.export.summary import Summary, SummaryMixin, format_table, to_json
from hazardry.runtime.context import with_entry_points
from hazardry.serialization.document import Document
from hazardry.serialization.journal import StudyRecords, write_journal
from hazardry.studies import performance
from hazardry.studies.performance import CELL_COLUMNS, PARAMETER_COLUMNS, STATUSES, USABLE_STATUSES
lazy from hazardry.results.plotting.study import plot_study

_REPLICATE = [*CELL_COLUMNS, "replicate", "status"]


@with_entry_points
@dataclass(frozen=True, eq=False, repr=False)
class Study(SummaryMixin):
    """The results of a study. Each measure has its Monte Carlo error in a column `*_mcse`."""

    _header: Document
    _records: StudyRecords

    @property
    def design(self) -> dict[str, Any]:
        """The design as it was run, with the truth merged into each scenario."""
        return copy.deepcopy(dict(self._header["design"]))

    def _iter_fits(self) -> Iterator[tuple[list[Any], Document, Document]]:
        """Yield each fit's labels, its replicate's record and its own, in the design's order."""
        design = self._header["design"]
        scenario_indices = {name: index for index, name in enumerate(design["scenarios"])}
        for key in sorted(self._records, key=lambda key: (scenario_indices[key[0]], *key[1:])):
            for model, fit in (record := self._records[key])["fits"].items():
                yield [*key[:2], model, key[2], fit["status"]], record, fit

    @cached_property
    def _fits(self) -> tuple[pd.DataFrame, list[str]]:
        fits = list(self._iter_fits())
        criteria = pd.DataFrame([fit.get("criteria", {}) for *_, fit in fits], dtype=float)
        rows = [[*labels, record["censored"], fit.get("note", "")] for labels, record, fit in fits]
        table = pd.DataFrame(rows, columns=[*_REPLICATE, "censored", "note"])
        return table.join(criteria), list(map(str, criteria))

    @property
    def replicates(self) -> pd.DataFrame:
        """The table with the status, the criteria and any error message of every fit."""
        return self._fits[0].copy()

    @property
    def estimates(self) -> pd.DataFrame:
        """The table with the truth and the 95% interval of every parameter of every fit."""
        rows = [
            [*labels, *parameter]
            for labels, _, fit in self._iter_fits()
            for parameter in fit.get("parameters", ())
        ]
        table = pd.DataFrame(rows, columns=[*_REPLICATE, *PARAMETER_COLUMNS])
        return table.astype(dict.fromkeys(PARAMETER_COLUMNS[2:], float))

    @cached_property
    def _parameters(self) -> pd.DataFrame:
        return performance.summarize_parameters(self.estimates)

    @property
    def parameters(self) -> pd.DataFrame:
        """The mean, bias, mse, coverage, width and power; for NUTS, also r_hat and ess_bulk."""
        return self._parameters.copy()

    @property
    def fits(self) -> pd.DataFrame:
        """The number of fits with each status, and the mean and sd of each criterion."""
        return performance.summarize_fits(*self._fits)

    @property
    def choices(self) -> pd.DataFrame:
        """The fraction of the replicates in which each criterion selected each model."""
        return performance.summarize_choices(*self._fits)

    @property
    def hazards(self) -> pd.DataFrame:
        """The fitted baseline hazards against the true one."""
        curves = collections.defaultdict(list)
        for labels, _, fit in self._iter_fits():
            if fit["status"] in USABLE_STATUSES:
                curves[tuple(labels[:3])].append(fit["hazard"])
        return performance.summarize_hazards(curves, self._header["hazards"])

    def plot(self, kind: str = "bias", *, ax: Axes | None = None, **options: Any) -> Axes:
        """Draw a measure of `parameters`, the "choices" of a `criterion`, or the baseline "hazard".

        `scenario`, `n`, `model`, `block` and `term` each take one value or a list, to draw less.
        """
        return plot_study(self, kind, ax, **options)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the results as a running study does, for `hz.load`."""
        write_journal(path, self._header, (self._records[key] for key in sorted(self._records)))

    def to_json(self) -> str:
        """Return the design and the four tables as JSON."""
        names = "parameters", "fits", "choices", "hazards"
        return to_json(
            {"design": self.design} | {k: getattr(self, k).to_dict("records") for k in names}
        )

    def _build_summary(self) -> Summary:
        design, fits = self._header["design"], self.fits
        replicate_count = design["replicates"] * len(design["sizes"]) * len(design["scenarios"])
        outcomes = (f"{fits[name].sum():,} {name}" for name in STATUSES if fits[name].any())
        facts = [
            ("Replicates", f"{len(self._records):,} of {replicate_count:,}, seed {design['seed']}"),
            ("Fits", ", ".join(outcomes)),
        ]
        failures = self._fits[0].query("status == 'failed'").groupby("model").note
        notes = [
            f"{model}: {format_count(len(messages), 'fit')} failed. "
            f"The first error was: {messages.iloc[0]}"
            for model, messages in failures
        ]
        ranking_criteria = [name for name in ("aic", "looic") if name in fits]
        for name in ranking_criteria:
            choices = self.choices.query("criterion == @name")[[*CELL_COLUMNS, "share"]]
            fits = fits.merge(choices.rename(columns={"share": f"{name}_picks"}), how="left")
        criteria = [
            "log_likelihood",
            "log_likelihood_sd",
            *(c for k in ranking_criteria for c in (k, f"{k}_picks")),
        ]
        fit_table = fits.filter(
            [*CELL_COLUMNS, *(name for name in STATUSES if fits[name].any()), *criteria]
        )
        measures = ["truth", "mean", "bias", "bias_mcse", "mse", "coverage", "width", "power"]
        with_truth = self._parameters[self._parameters.truth.notna()]
        parameter_table = with_truth.filter(
            [*CELL_COLUMNS, "block", "term", *measures, "r_hat", "ess_bulk"]
        )
        tables = [format_table(table.astype({"n": str})) for table in (fit_table, parameter_table)]
        return Summary(facts, tables[0], notes, extra_tables=tables[1 : 1 + bool(len(with_truth))])
