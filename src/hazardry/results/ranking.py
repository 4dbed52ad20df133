"""The result of comparing models."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Self, Unpack

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
lazy from matplotlib.axes import Axes

from hazardry.arrays import FloatArray
from hazardry.data.training_set import TrainingSet
from hazardry.errors import FitError, format_count, make_unknown_name_error
from hazardry.estimation.fitted_model import FittedModel
from hazardry.export.model_description import describe_size
from hazardry.export.summary import Summary, format_table, to_json
from hazardry.keywords import IntervalKeywords
from hazardry.prediction.data_builder import validate_given
from hazardry.prediction.intervals.frequentist import build_interval_method
from hazardry.prediction.request import PredictionRequest, build_request, get_contrast_function
from hazardry.prediction.roots.supported_crossings import find_supported_crossings
from hazardry.prediction.row_options import RowOptions
from hazardry.results.base import SerializableResult
from hazardry.results.fit import Fit
from hazardry.results.prediction import GroupColumns, PredictionMixin
from hazardry.results.regression import Regression
from hazardry.runtime.context import with_entry_points
lazy from hazardry.comparison.likelihood_ratio import tabulate_nested_tests
lazy from hazardry.prediction.model_averaging import compute_averaged_prediction
lazy from hazardry.prediction.roots.crossings import CROSSING_CURVES
lazy from hazardry.prediction.roots.root_finding import build_log_grid
lazy from hazardry.results.plotting.ranking import plot_ranking
lazy from hazardry.serialization.document import deserialize_table, serialize_table
lazy from hazardry.serialization.training_set import (
    deserialize_training_set,
    serialize_training_set,
)

# A model with less weight than this is left out of averages.
_MIN_WEIGHT = 1e-9
# A significant difference lasts longer than a mere sign, so a coarser search grid finds it.
_CROSSING_GRID_STRIDE = 4


@with_entry_points
@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class BaseRanking[Result: Regression](PredictionMixin, SerializableResult):
    """Models of the same rows, best first. `predict` and `contrast` average over them.

    Attributes:
        criterion: The criterion by which they are ranked and weighted.
    """

    criterion: str
    notes: tuple[str, ...]
    _table: pd.DataFrame
    _fits: dict[tuple[str, ...], Result]
    _training_set: TrainingSet

    @property
    def table(self) -> pd.DataFrame:
        """The table with a row for each requested model. Unranked models come last."""
        return self._table.copy()

    @property
    def fits(self) -> Mapping[tuple[str, ...], Result]:
        """The fits by (baseline, structure), and frailty if those were compared; best first."""
        return MappingProxyType(self._fits)

    @property
    def best(self) -> Result:
        """The first model of the table, which is never a failed or degenerate fit."""
        return next(iter(self._get_ranked_models().values()))[0]

    @property
    def _ranked_table(self) -> pd.DataFrame:
        """The rows of the table that were ranked and do not repeat an equivalent model."""
        table = self._table
        return table[table.delta.notna() & (table.get("same_as", "") == "")]

    def _get_ranked_models(self) -> dict[tuple[str, ...], tuple[Result, float]]:
        """Return the distinct ranked models by key, each with its weight."""
        table = self._ranked_table
        if table.empty:
            first = self._table.iloc[0]
            raise FitError(
                "No model could be ranked, since each failed or is degenerate. Compare simpler "
                f"models, or take one from `fits`. "
                f"For {' '.join(first[self._key_columns])}: {first.note}"
            )
        keys = table[self._key_columns].itertuples(index=False, name=None)
        return {
            key: (self._fits[key], weight) for key, weight in zip(keys, table.weight, strict=True)
        }

    @property
    def _training(self) -> TrainingSet:
        return self._training_set

    @property
    def _has_frailty(self) -> bool:
        return any(fit.frailty for fit in self._fits.values())

    @property
    def _primary_model(self) -> FittedModel:
        return self.best._model

    @property
    def _key_columns(self) -> list[str]:
        """The columns that name a model."""
        return [name for name in ("baseline", "structure", "frailty") if name in self._table]

    def crossings(
        self,
        *,
        between: Mapping[str, Any],
        of: str = "survival",
        data: object = None,
        within: ArrayLike | None = None,
        given: float | None = None,
        average: bool = True,
        by: GroupColumns = None,
        at: Mapping[str, Any] | None = None,
        **options: Unpack[IntervalKeywords],
    ) -> pd.DataFrame:
        """Find the crossings of two model-averaged curves that the data support.

        A crossing is supported if the interval of the difference lies on one side of 0 before it
        and on the other side after it. The arguments and columns are those of `Fit.crossings`, and
        `given` is as for `predict`.
        """
        if of not in CROSSING_CURVES:
            raise make_unknown_name_error("curve", of, CROSSING_CURVES)
        datasets = self._select_contrast_rows(
            data, between, RowOptions(given=given, average=average, by=by, at=at), options
        )
        first_time, last_time = self._training.time_range
        log_times = build_log_grid(within, max(first_time, validate_given(given)), last_time)
        # A hazard ratio has a more accurate interval than a difference of hazards.
        combine = get_contrast_function("ratio" if of == "hazard" else "difference", of)

        def compute_difference(times: FloatArray) -> FloatArray:
            values = self._compute_prediction(
                build_request(of, datasets, times=times, combine=combine), options
            )
            return values - 1 if of == "hazard" else values

        log_times = np.append(log_times[:-1:_CROSSING_GRID_STRIDE], log_times[-1])
        return find_supported_crossings(compute_difference, log_times, datasets[0].labels)

    def plot(self, kind: str = "survival", *, ax: Axes | None = None, **options: Any) -> Axes:
        """Overlay the `top` models' curves, or draw the averaged contrast or the "ranking"."""
        return plot_ranking(self, kind, ax, **options)

    def _serialize(self) -> dict[str, Any]:
        fits = [{"key": key, **fit._serialize_with_kind()} for key, fit in self._fits.items()]
        fields = {
            "criterion": self.criterion,
            "notes": self.notes,
            "table": serialize_table(self._table),
        }
        return serialize_training_set(self._training) | fields | {"fits": fits}

    @classmethod
    def _deserialize(cls, document: Mapping[str, Any], fits: Sequence[Result]) -> Self:
        keys = (tuple(fit_document["key"]) for fit_document in document["fits"])
        ranking = cls(
            criterion=document["criterion"],
            notes=tuple(document["notes"]),
            _table=deserialize_table(document["table"]),
            _fits=dict(zip(keys, fits, strict=True)),
            _training_set=deserialize_training_set(document),
        )
        if (
            len(ranking._ranked_table)
            and not sum(weight for _, weight in ranking._get_ranked_models().values()) > 0
        ):
            raise ValueError("the weights are not numbers")
        return ranking

    def to_json(self) -> str:
        """Return the criterion, notes and table as JSON, as `hazardry compare` prints them."""
        fields = {"formula": self._training.formula, "n": self.n, "n_events": self.n_events}
        fields |= {"criterion": self.criterion, "notes": self.notes}
        return to_json(fields | {"table": self._table.to_dict("records")})

    def _summarize_columns(self, numeric_columns: list[str], text_columns: list[str]) -> Summary:
        """Return the summary with those of the given columns that are not empty."""
        facts = [("Formula", self._training.formula), describe_size(self._training)]
        table = self._table.rename(columns={"n_parameters": "k"})
        for name in numeric_columns:
            template = "{:.3f}" if name == "weight" else "{:.2f}"
            table[name] = table[name].map(template.format).replace("nan", "")
        visible_columns = [
            name for name in (*numeric_columns, *text_columns) if (table[name] != "").any()
        ]
        cells = format_table(table[[*self._key_columns, "status", "k", *visible_columns]])
        return Summary(facts, cells, (*self.notes, *self._describe_unranked()))

    def _describe_unranked(self) -> list[str]:
        """Return a note on each model that failed, and one on those that each rule excluded."""
        table = self._table[self._table.delta.isna()]
        names = pd.Series(
            map(" ".join, table[self._key_columns].to_numpy()), table.index, dtype=str
        )
        has_separate_note = table.status.isin(["failed", "unbounded"]) | ("excluded" not in table)
        notes = (names + ": " + table.note)[has_separate_note].tolist()
        for reason, group in names[~has_separate_note].groupby(table.get("excluded", names)):
            notes.append(
                f"{format_count(len(group), 'model')} not ranked ({reason}): {'; '.join(group)}."
            )
        return notes


@with_entry_points
@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Ranking(BaseRanking[Fit]):
    """Fits ranked by an information criterion. Predictions are averaged by its weights."""

    def _compute_prediction(
        self, request: PredictionRequest, options: IntervalKeywords
    ) -> FloatArray:
        ranked_models = [
            pair for pair in self._get_ranked_models().values() if pair[1] > _MIN_WEIGHT
        ]
        models = [
            (
                fit._training.design,
                build_interval_method(
                    fit._model, options, is_averaged=request.datasets[0].groups is not None
                ),
            )
            for fit, _ in ranked_models
        ]
        return compute_averaged_prediction(request, models, [weight for _, weight in ranked_models])

    def tests(
        self,
        *,
        bootstrap: bool | None = False,
        draws: int = 199,
        seed: int = 0,
        client: object = None,
    ) -> pd.DataFrame:
        """Return the likelihood-ratio test of each pair of nested models that share a baseline.

        The arguments are those of `hz.lr_test`. By default a test that needs the bootstrap, which
        is slow, has no p-value; `bootstrap=None` runs it where it is needed.
        """
        models = {key: fit._model for key, fit in self._fits.items()}
        return tabulate_nested_tests(
            models, bootstrap=bootstrap, draws=draws, seed=seed, client=client
        )

    def _build_summary(self) -> Summary:
        return self._summarize_columns(
            [self.criterion, "delta", "weight", "aic_at_mean"], ["same_as"]
        )
