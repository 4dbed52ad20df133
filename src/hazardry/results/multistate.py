"""The result of a competing-risks or multi-state model."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Unpack

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
lazy from matplotlib.axes import Axes

from hazardry.data.columns.levels import encode_levels
from hazardry.data.design import Design
from hazardry.data.table import Table
from hazardry.errors import DataError, format_count, make_unknown_name_error
from hazardry.export.summary import Summary, format_coefficient_table, format_ratio_legend
from hazardry.keywords import FollowUpKeywords, IntervalKeywords
from hazardry.prediction.cohort_weights import estimate_competing_weights
from hazardry.prediction.data_builder import build_prediction_data, validate_covariate_values
from hazardry.prediction.links import LinkedQuantity, compute_ratio
from hazardry.prediction.request import (
    MAX_PREDICTIONS,
    get_contrast_function,
    parse_contrast_settings,
    validate_grid,
)
from hazardry.prediction.row_options import RowOptions
from hazardry.results.base import SerializableResult
from hazardry.results.prediction import GroupColumns
from hazardry.results.regression import Regression
from hazardry.runtime.context import with_entry_points
from hazardry.runtime.rng import make_rng
from hazardry.simulation.follow_up import validate_follow_up
from hazardry.simulation.trials import draw_covariates, validate_covariate_source
from hazardry.transitions.data import MultiStateData, format_transition
from hazardry.transitions.observed import group_transition_rows, tabulate_aalen_johansen
from hazardry.transitions.occupation import TransitionGraph
from hazardry.transitions.prediction import StatePredictionRequest, compute_state_prediction
from hazardry.transitions.simulation import draw_sojourns, tabulate_sojourns
lazy from hazardry.results.plotting.states import plot_states

# Whether each is a length of time, and whether it leaves out the state that is started in.
_QUANTITIES = {"probability": (0, False), "length_of_stay": (1, False)}
_QUANTITIES |= {"incidence": (0, True), "time_lost": (1, True)}
_INTERVAL_KEYWORDS = {"level", "interval", "point", "draws", "seed", "client", "standardise"}


@with_entry_points
@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class MultiState(SerializableResult):
    """One model for each transition. Competing risks leave the state "event-free".

    Attributes:
        clock: "forward" if hazards run from time 0, or "reset" if from the entry to each state.
        states: The first is where predictions start by default.
    """

    clock: str
    states: tuple[Any, ...]
    _graph: TransitionGraph
    _fits: dict[Any, Regression]
    # None for a loaded model.
    _transition_data: MultiStateData | None

    @property
    def fits(self) -> Mapping[Any, Regression]:
        """Each transition's fit or posterior, by its cause or by (from, to)."""
        return MappingProxyType(self._fits)

    @property
    def _is_sampled(self) -> bool:
        return all(fit._is_sampled for fit in self._fits.values())

    @property
    def _is_competing_risks(self) -> bool:
        """Whether these are competing risks, whose transitions are named by their causes."""
        return not isinstance(next(iter(self._fits)), tuple)

    @property
    def _transition_names(self) -> list[str]:
        return list(map(format_transition, self._fits))

    @property
    def coefficients(self) -> pd.DataFrame:
        """The coefficient tables of all the transitions, concatenated."""
        tables = {
            name: fit.coefficients
            for name, fit in zip(self._transition_names, self._fits.values(), strict=True)
        }
        return pd.concat(tables, names=["transition"]).reset_index(0).reset_index(drop=True)

    def _sum_over_transitions(self, name: str) -> Any:
        if self._is_sampled and name != "n_parameters":
            raise DataError(
                f'`{name}` is defined only for method="ml". For posteriors, use the `criteria` of '
                "each of `fits`."
            )
        return sum(getattr(fit, name) for fit in self._fits.values())

    @property
    def log_likelihood(self) -> float:
        """The sum of the transitions' log-likelihoods, for maximum likelihood."""
        return float(self._sum_over_transitions("log_likelihood"))

    @property
    def n_parameters(self) -> int:
        """The number of parameters of all the transitions."""
        return int(self._sum_over_transitions("n_parameters"))

    @property
    def aic(self) -> float:
        """The sum of the transitions' AICs, for maximum likelihood."""
        return float(self._sum_over_transitions("aic"))

    @property
    def status(self) -> str:
        """The least favourable of the transitions' statuses."""
        statuses = {fit.status for fit in self._fits.values()}
        return next(
            status
            for status in ("unbounded", "unreliable", "boundary", "converged")
            if status in statuses
        )

    def _get_state_index(self, start: object) -> int:
        (index,) = encode_levels(
            pd.Series([self.states[0] if start is None else start]), self.states
        )
        if index < 0:
            raise make_unknown_name_error("state", start, self.states)
        return int(index)

    def _read_table(self, data: object) -> Table:
        if data is not None:
            return Table(data)
        if self._transition_data is None:
            raise DataError("A saved model has no data rows. Give `data`.")
        return self._fits[next(iter(self._fits))]._training.require_table()

    @property
    def _design(self) -> Design:
        """A design whose inputs are the columns that any transition reads."""
        designs = [fit._training.design for fit in self._fits.values()]
        return designs[0].merge_inputs(designs[1:])

    def _predict_states(
        self,
        quantity: str,
        data: object,
        times: ArrayLike,
        settings: Sequence[Mapping[str, Any]],
        combine: Callable[..., LinkedQuantity],
        options: Mapping[str, Any],
    ) -> pd.DataFrame:
        """Return the table of `quantity`, with its values under `settings` given to `combine`."""
        if quantity not in _QUANTITIES:
            raise make_unknown_name_error("quantity", quantity, _QUANTITIES)
        keywords: Any = dict(options)
        start, given = self._get_state_index(keywords.pop("start")), keywords.pop("given")
        row_options = RowOptions(
            at=settings[0],
            average=keywords.pop("average"),
            by=keywords.pop("by"),
            standardise=keywords.pop("standardise", None),
        )
        for keyword in keywords.keys() - _INTERVAL_KEYWORDS:
            raise make_unknown_name_error("keyword", keyword, sorted(_INTERVAL_KEYWORDS))
        grid, fits = validate_grid(quantity, "times", times), list(self._fits.values())
        if self._is_sampled and combine is not compute_ratio:
            # Posterior means add up over the states, as medians do not. A ratio may have no mean.
            keywords.setdefault("point", "mean")
        if grid.min() < (given := float(validate_grid(quantity, "given", given)[0])):
            raise DataError(
                f"`times` count from the origin, so none can be before given={given:g}."
            )
        for fit in fits:
            fit._training.require_all_cause("A state probability")
        weights = fits[0]._training.weight_columns
        covariate_table = self._read_table(data)
        cohort_weights = None
        if (
            row_options.is_averaged
            and self._is_competing_risks
            and fits[0]._training.entry_range[1]
        ):
            models = [fit._model for fit in fits]
            cohort_weights = estimate_competing_weights(models, covariate_table, given)
        prediction_data = build_prediction_data(
            self._design,
            covariate_table,
            row_options,
            weight_columns=weights,
            cohort_weights=cohort_weights,
        )
        if len(prediction_data.labels) * len(grid) * len(self.states) > MAX_PREDICTIONS:
            raise DataError(
                f"The rows, times and states make more than {MAX_PREDICTIONS:,} predictions. "
                "Predict for fewer rows or `times` in one call."
            )
        datasets = [
            [
                dataclasses.replace(
                    prediction_data.with_values(values), design=fit._training.design
                )
                for fit in fits
            ]
            for values in settings
        ]
        is_duration, omits_start = _QUANTITIES[quantity]
        request = StatePredictionRequest(
            self._graph, self.clock == "reset", start, given, grid, is_duration, datasets, combine
        )
        keywords_by_fit = [keywords] * len(fits)
        if keywords.get("interval") in ("normal", "bootstrap"):
            # With one seed, the transitions' draws would move together.
            seed = make_rng(keywords.get("seed", 0)).integers(1 << 32)
            keywords_by_fit = [keywords | {"seed": seed + i} for i in range(len(fits))]
        interval_methods = [
            fit._build_interval_method(prediction_data, fit_keywords)
            for fit, fit_keywords in zip(fits, keywords_by_fit, strict=True)
        ]
        summary = compute_state_prediction(request, interval_methods).reshape(3, -1)
        table = prediction_data.labels.loc[
            prediction_data.labels.index.repeat(len(self.states) * len(grid))
        ].reset_index(drop=True)
        codes = np.resize(np.arange(len(self.states)).repeat(len(grid)), len(table))
        table = table.assign(state=pd.Index(self.states)[codes], time=np.resize(grid, len(table)))
        table[["estimate", "lower", "upper"]] = summary.T
        return table[codes != start].reset_index(drop=True) if omits_start else table

    def predict(
        self,
        quantity: str = "probability",
        data: object = None,
        *,
        times: ArrayLike,
        start: object = None,
        given: float = 0,
        average: bool = False,
        by: GroupColumns = None,
        at: Mapping[str, Any] | None = None,
        **options: Unpack[IntervalKeywords],
    ) -> pd.DataFrame:
        """Predict each state's "probability" at `times`, or the "length_of_stay" up to them.

        For competing risks, "incidence" and "time_lost" are those two for the causes alone.

        Args:
            start: The state that subjects are in at the time `given`, and under a reset clock have
                just entered.

        The other arguments are those of a fit's `predict`.

        Returns:
            The columns row, state, time, estimate, lower and upper.
        """
        arguments = {"start": start, "given": given, "average": average, "by": by, **options}
        return self._predict_states(
            quantity, data, times, [at or {}], lambda values: values, arguments
        )

    def contrast(
        self,
        quantity: str = "probability",
        *,
        between: Mapping[str, Any],
        times: ArrayLike,
        data: object = None,
        scale: str = "difference",
        start: object = None,
        given: float = 0,
        average: bool = True,
        by: GroupColumns = None,
        at: Mapping[str, Any] | None = None,
        **options: Unpack[IntervalKeywords],
    ) -> pd.DataFrame:
        """Compare `predict` with all rows at a covariate's second value and at its first value."""
        settings = [
            {**(at or {}), **validate_covariate_values(self._design, values, "between")}
            for values in parse_contrast_settings(between)
        ]
        arguments = {"start": start, "given": given, "average": average, "by": by, **options}
        return self._predict_states(
            quantity, data, times, settings, get_contrast_function(scale, quantity), arguments
        )

    def aalen_johansen(
        self,
        times: ArrayLike,
        *,
        by: GroupColumns = None,
        start: object = None,
        given: float = 0,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Return the nonparametric estimate of the state probabilities of the fitted rows."""
        if self._transition_data is None:
            raise DataError("A saved model has no data rows. Fit it again to use aalen_johansen.")
        grid = validate_grid("estimate", "times", times)
        grouped_rows = group_transition_rows(self._transition_data, by)
        return tabulate_aalen_johansen(
            self._transition_data, grouped_rows, self._get_state_index(start), given, grid, level
        )

    def simulate(
        self,
        n: int | None = None,
        data: object = None,
        *,
        start: object = None,
        seed: int = 0,
        **follow_up: Unpack[FollowUpKeywords],
    ) -> pd.DataFrame:
        """Simulate transitions as a fit's `simulate` does, with `end`, `accrual` and `dropout`.

        Returns:
            id, from, to, entry, time and status, with a row for each transition that was
            possible in each sojourn; for competing risks, time and cause. Then the covariates.
        """
        validated_follow_up, rng, fits = (
            validate_follow_up(follow_up),
            make_rng(seed),
            self._fits.values(),
        )
        if validated_follow_up.entry or validated_follow_up.visits or validated_follow_up.censored:
            raise DataError(
                "Transitions between states are simulated with `end`, `accrual` and `dropout`."
            )
        source = self._read_table(None) if data is None else validate_covariate_source(data)
        frame, models = draw_covariates(source, n, self._design.inputs, (), rng), []
        for fit in fits:
            fit._training.require_all_cause("Simulating deaths from all causes")
            simulator = fit._sample_parameters(fit._build_simulator({}), rng)
            models.append(
                (
                    simulator.parameter_values,
                    simulator.design.build_chunk_transform(frame)(slice(None)),
                )
            )
        censoring_times = np.zeros(len(frame)) + validated_follow_up.draw_censoring_times(
            np.zeros(len(frame)), rng
        )
        sojourns = draw_sojourns(
            self._graph,
            models,
            self._get_state_index(start),
            censoring_times,
            rng,
            is_clock_reset=self.clock == "reset",
        )
        rows = tabulate_sojourns(
            sojourns, self._graph, self.states, is_competing_risks=self._is_competing_risks
        )
        subject_indices = (
            np.arange(len(frame)) if self._is_competing_risks else rows["id"].to_numpy() - 1
        )
        return pd.concat(
            [rows, frame.take(subject_indices).reset_index(drop=True)], axis=1
        ).infer_objects()

    def plot(self, kind: str = "probability", *, ax: Axes | None = None, **options: Any) -> Axes:
        """Draw a quantity over the Aalen-Johansen estimate, `by` groups or as a contrast `between`
        two values; or the probabilities "stacked"."""
        return plot_states(self, kind, ax, **options)

    def _serialize(self) -> dict[str, Any]:
        fields = {"clock": self.clock, "states": self.states, "moves": self._graph.edges}
        return fields | {
            "causes": self._is_competing_risks,
            "fits": [fit._serialize_with_kind() for fit in self._fits.values()],
        }

    @classmethod
    def _deserialize(cls, document: Mapping[str, Any], fits: Sequence[Regression]) -> MultiState:
        states, transitions = (
            tuple(document["states"]),
            [(int(source), int(target)) for source, target in document["moves"]],
        )
        keys = [
            states[target] if document["causes"] else (states[source], states[target])
            for source, target in transitions
        ]
        if (
            len(set(keys)) < len(keys)
            or len(set(states)) < len(states)
            or min(map(min, transitions)) < 0
            or document["clock"] not in ("forward", "reset")
            or any(source == target or source >= len(states) for source, target in transitions)
        ):
            raise ValueError("the transitions do not match the states")
        graph, fits_by_key = (
            TransitionGraph(len(states), transitions),
            dict(zip(keys, fits, strict=True)),
        )
        return cls(
            clock=document["clock"],
            states=states,
            _graph=graph,
            _fits=fits_by_key,
            _transition_data=None,
        )

    def _build_summary(self) -> Summary:
        pairs, table = (
            list(zip(self._transition_names, self._fits.values(), strict=True)),
            self.coefficients,
        )
        facts = [("Clock", self.clock), ("Status", self.status)]
        facts += [
            (
                name,
                f"{fit.formula}; {fit.baseline} {fit.structure}; "
                f"{format_count(fit.n_events, 'event')}",
            )
            for name, fit in pairs
        ]
        if not self._is_sampled:
            facts.append(("Fit", f"log-likelihood {self.log_likelihood:.2f}, AIC {self.aic:.2f}"))
        cells, text_column_count = format_coefficient_table(table)
        cells = [
            [name, *row] for name, row in zip(["transition", *table.transition], cells, strict=True)
        ]
        notes = [f"{name}: {note}" for name, fit in pairs for note in fit.notes]
        return Summary(facts, (cells, text_column_count + 1), notes, format_ratio_legend(table))
