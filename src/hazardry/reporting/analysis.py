"""The ranking that a report describes, and the settings that its sections share."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from hazardry.api.compare import compare
from hazardry.data.columns.conversion import format_value, normalize_column
from hazardry.data.columns.levels import encode_levels, find_levels
from hazardry.data.compared_factor import find_compared_factor
from hazardry.data.formula.nodes import quote_name
from hazardry.data.formula.parser import split_formula
from hazardry.data.groups import GroupedRows, group_by
from hazardry.data.model_data import ModelData
from hazardry.data.table import Table
from hazardry.errors import DataError, make_unknown_name_error
from hazardry.numerics.rounding import round_down
from hazardry.reporting.rendering import FigureRenderer, render_locally
from hazardry.reporting.words import format_interval, join_with_and
from hazardry.results.access import get_training_set, validate_prediction_options
from hazardry.results.fit import Fit
from hazardry.results.hypothesis import Test
from hazardry.results.ranking import Ranking
from hazardry.runtime.rng import make_rng

# The default `horizon` is this many lengths of follow-up after the earliest entry.
_DEFAULT_HORIZON_FACTOR = 3


@dataclass(frozen=True, kw_only=True)
class Analysis:
    """A ranking, with the settings of its report and the results that several sections use.

    Attributes:
        input_row_count: The number of rows read, before any were dropped.
        by: The covariate whose levels are compared, if any.
        levels: The levels of `by`, with the comparator first.
        horizon: The time at which the extrapolations end.
        extrapolation_options: The keywords of `predict` that apply only to the extrapolations.
    """

    ranking: Ranking
    input_row_count: int
    by: str | None
    levels: list[Any]
    horizon: float
    seed: int
    extrapolation_options: dict[str, Any]
    render_figure: FigureRenderer

    @property
    def best_fit(self) -> Fit:
        """The top-ranked model."""
        return self.ranking.best

    @property
    def data(self) -> ModelData:
        """The rows to which the models were fitted."""
        return get_training_set(self.ranking).require_data()

    @property
    def is_net(self) -> bool:
        """Whether curves are net of the background hazard, which a column of rates requires."""
        return "background" in self.data.roles

    @property
    def time_unit(self) -> str | None:
        """The unit of the times, if it was specified."""
        return self.data.design.data_options.time_unit

    @property
    def level_pairs(self) -> list[dict[str, Any]]:
        """The `between` argument that contrasts each other level with the first."""
        return [{str(self.by): [self.levels[0], level]} for level in self.levels[1:]]

    @cached_property
    def common_end_time(self) -> float:
        """The shortest follow-up of any group, rounded down."""
        outcome = self.data.outcome
        groups = (
            normalize_column(self.data.covariate_frame[self.by]).to_numpy()
            if self.by
            else 0 * outcome.time
        )
        return round_down(pd.Series(outcome.midpoints).groupby(groups).max().min())

    @cached_property
    def landmark_time(self) -> float:
        """The time to which results assume survival.

        It is 0, unless delayed entry leaves a group with too few rows at risk at the start.
        """
        data = self.data
        if not data.entry_range[1]:
            return 0.0
        keys = {self.by: normalize_column(data.covariate_frame[self.by])} if self.by else {}
        start = GroupedRows(data, *group_by(keys, len(data.counts), "all")).find_common_start()
        return start if start < self.common_end_time else 0.0

    @property
    def unconditional_options(self) -> dict[str, Any]:
        """The keywords that every prediction takes, other than `given`."""
        return {"seed": self.seed} | ({"net": True} if self.is_net else {})

    @property
    def prediction_options(self) -> dict[str, Any]:
        """The keywords that every prediction takes, with any `landmark_time` as `given`."""
        condition = {"given": self.landmark_time} if self.landmark_time else {}
        return self.unconditional_options | condition

    @property
    def nonparametric_arguments(self) -> dict[str, Any]:
        """The arguments of `kaplan_meier` and `logrank`, left-truncated at `landmark_time`."""
        data, outcome = self.data, self.data.outcome
        terms = quote_name(self.by) if self.by else "1"
        weights = self.get_role_columns("weights", "sampling_weights")
        if not self.landmark_time or outcome.is_interval_censored.any():
            formula = f"{split_formula(data.formula)[0]}~ {terms}"
            return {"formula": formula, "data": data.table, **weights}
        frame = data.table.select(filter(None, (self.by, *weights.values()))).assign(
            _entry=np.maximum(outcome.start, self.landmark_time),
            _time=outcome.time,
            _event=outcome.is_exact,
        )
        formula = f"Surv(_entry, _time, _event) ~ {terms}"
        return {"formula": formula, "data": frame[outcome.time > self.landmark_time], **weights}

    @cached_property
    def goodness_of_fit(self) -> Test | DataError:
        """The goodness-of-fit test of `best_fit`, or the error that prevents it."""
        try:
            return self.best_fit.goodness_of_fit(self.by)
        except DataError as error:
            return error

    @cached_property
    def survival_crossings(self) -> list[pd.DataFrame]:
        """The supported crossings of the survival curves, for each of `level_pairs`."""
        options = self.prediction_options
        return [self.ranking.crossings(between=between, **options) for between in self.level_pairs]

    def get_role_columns(self, *roles: str) -> dict[str, Any]:
        """Return the column name for each of `roles`, such as "weights", that the data have."""
        return {role: self.data.roles[role] for role in roles if role in self.data.roles}

    def drop_data_notes(self, notes: Sequence[str]) -> Sequence[str]:
        """Return a result's `notes` without the leading notes on the data, which have a section."""
        return notes[len(self.data.notes) :]

    def format_group(self, level: object) -> str:
        """Return the label of the group with this `level` of `by`, such as "arm = drug"."""
        return f"{self.by} = {format_value(level)}"

    def format_time(self, time: float) -> str:
        """Return `time` to four digits, with its unit."""
        return self._add_time_unit(f"{float(f'{time:.4g}'):,g}")

    def format_times(self, table: pd.DataFrame) -> str:
        """Return the times that `table` estimates, with their intervals."""
        return self._add_time_unit(
            join_with_and(list(map(format_interval, table.to_dict("records"))))
        )

    def _add_time_unit(self, text: str) -> str:
        return f"{text} {self.time_unit}" if self.time_unit else f"time {text}"


def run_analysis(
    formula: str,
    table: Table,
    report_options: Mapping[str, Any],
    compare_options: Mapping[str, Any],
    progress: bool | None,
    render_figure: FigureRenderer = render_locally,
) -> Analysis:
    """Validate `report_options`, rank the models of `compare_options`, and return the analysis."""
    horizon, seed = report_options.get("horizon"), report_options.get("seed", 0)
    # This rejects an invalid seed before any model is fitted.
    make_rng(seed)
    if not (horizon is None or (isinstance(horizon, Real) and 0 < float(horizon) < math.inf)):
        raise DataError(f"`horizon` must be a time above 0, but is {horizon!r}.")
    requested_by, comparator = report_options.get("by"), report_options.get("comparator")
    if comparator is not None:
        if (
            not isinstance(comparator, Mapping)
            or len(comparator) != 1
            or requested_by not in (None, *comparator)
        ):
            raise DataError(
                '`comparator` must be one value of the covariate in `by`, as in {"arm": "control"}.'
            )
        requested_by = next(iter(comparator))
    if compare_options.get("method", "ml") != "ml":
        raise DataError("The report supports only maximum-likelihood fits. Omit `method`.")

    ranking = compare(formula, table, by=requested_by, progress=progress, **compare_options)
    data = get_training_set(ranking).require_data()
    by = find_compared_factor(data, requested_by)
    levels = find_levels(normalize_column(data.covariate_frame[by])) if by else []
    extrapolation_options = {
        name: report_options[name]
        for name in ("mortality_floor", "waning", "discount")
        if name in report_options
    }
    if comparator:
        if (index := encode_levels(pd.Series([comparator[by]]), levels)[0]) < 0:
            raise make_unknown_name_error(f"value of {by} named", comparator[by], levels)
        levels.insert(0, levels.pop(index))
        if "waning" in extrapolation_options:
            extrapolation_options["comparator"] = {by: levels[0]}
    horizon = horizon or round_down(
        _DEFAULT_HORIZON_FACTOR * data.time_range[1]
        - (_DEFAULT_HORIZON_FACTOR - 1) * data.entry_range[0]
    )
    analysis = Analysis(
        ranking=ranking,
        input_row_count=len(table.select([])),
        by=by,
        levels=levels,
        horizon=float(horizon),
        seed=seed,
        extrapolation_options=extrapolation_options,
        render_figure=render_figure,
    )
    # An invalid option must raise here, rather than become a skipped section of the report.
    validate_prediction_options(
        analysis.best_fit, "rmst", analysis.unconditional_options | extrapolation_options
    )
    return analysis
