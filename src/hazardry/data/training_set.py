"""The training data of a fitted model: a summary, and the rows if they are available."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from hazardry.arrays import FloatArray
from hazardry.data.dependence import EventlessLevel
from hazardry.data.design import Design
from hazardry.data.formula.outcome import OutcomeFormula
from hazardry.data.formula.parser import split_formula
from hazardry.data.formula.values import States
from hazardry.data.model_data import LikelihoodAdjustment, ModelData
from hazardry.data.rows import get_weight_columns, read_rows
from hazardry.data.table import Table
from hazardry.errors import DataError

_NO_ROWS_MESSAGE = (
    "A saved model has no data rows, and this call needs them. Give `data` if the call accepts "
    "it, or fit the model again."
)


@dataclass(frozen=True, kw_only=True, eq=False)
class TrainingSet:
    """A summary of the training rows, and access to them if they are available.

    The fields up to `log_event_time_sum` are copies of the attributes of `ModelData`.
    """

    formula: str
    roles: Mapping[str, str]
    design: Design
    # It is empty for a loaded model.
    covariance: FloatArray
    outcome_states: States = frozendict()  # type: ignore[assignment]
    notes: tuple[str, ...] = ()
    eventless_levels: tuple[EventlessLevel, ...] = ()
    totals: tuple[float, float] = (0.0, 0.0)
    time_range: tuple[float, float] = (0.0, 0.0)
    entry_range: tuple[float, float] = (0.0, 0.0)
    group_count: int = 0
    is_robust: bool = False
    likelihood_adjustment: LikelihoodAdjustment = field(default_factory=LikelihoodAdjustment)
    log_event_time_sum: float = 0.0
    # The rows, if they are in memory.
    data: ModelData | None = None
    # For partitioned data, a function that reads all the rows.
    load_data: Callable[[TrainingSet], ModelData] | None = None
    # For a model with specified values, the covariates for which it predicts by default.
    default_table: Table | None = None
    # The error message for a call that needs rows that are not available.
    no_rows_message: str = _NO_ROWS_MESSAGE

    @classmethod
    def from_data(cls, data: ModelData) -> TrainingSet:
        """Summarize `data`, and keep a reference to it."""
        return cls(
            formula=data.formula,
            roles=data.roles,
            design=data.design,
            covariance=data.covariance,
            outcome_states=data.outcome_states,
            notes=data.notes,
            eventless_levels=data.eventless_levels,
            totals=data.totals,
            time_range=data.time_range,
            entry_range=data.entry_range,
            group_count=data.group_count,
            is_robust=data.is_robust,
            likelihood_adjustment=data.likelihood_adjustment,
            log_event_time_sum=data.log_event_time_sum,
            data=data,
        )

    def require_data(self) -> ModelData:
        """Return the rows, reading any partitions once. Raise `DataError` if there are none."""
        return self.data or self._loaded_data

    @cached_property
    def _loaded_data(self) -> ModelData:
        if self.load_data is None:
            raise DataError(self.no_rows_message)
        return self.load_data(self)

    def require_table(self) -> Table:
        """Return the table for which the model predicts if the call has no `data`."""
        return self.require_data().table if self.default_table is None else self.default_table

    @property
    def weight_columns(self) -> list[str]:
        """The names of the columns of counts and of sampling weights."""
        return get_weight_columns(self.roles)

    def require_all_cause(self, purpose: str) -> None:
        """Raise `DataError`, citing `purpose`, if the background hazard is only a column.

        A column gives the hazard at each row's exit, and all-cause curves need it at all times.
        """
        if "background" in self.roles:
            raise DataError(
                f"{purpose} needs the expected hazard at all times, but a column has it at one "
                "time. Give `background` as an hz.LifeTable or, for a prediction, pass net=True."
            )

    def transform_new_data(self, data: object) -> ModelData:
        """Return `data` under the fitted design, with its weights if it has those columns."""
        new_data = self.read_new_rows(Table(data))
        new_data.warn()
        return new_data

    def read_new_rows(self, table: Table, optional_roles: Sequence[str] = ()) -> ModelData:
        """Return the rows of `table` as `transform_new_data` does, but without issuing warnings.

        The columns of `optional_roles` are also read if `table` has them.
        """
        roles = {
            role: name
            for role, name in self.roles.items()
            if (name in self.weight_columns or role in optional_roles) and name in table.names
        }
        if self.design.data_options.has_cumulative_history:
            roles["subject"] = self.roles["subject"]
        rows, _ = read_rows(self.formula, self.parse_outcome(table), table, self.design, roles)
        covariates = self.design.transform(rows.table.select(self.design.inputs))
        return ModelData(
            **vars(rows),
            covariates=covariates,
            design=self.design,
            covariance=self.covariance,
            eventless_levels=self.eventless_levels,
        ).attach_background_and_history()

    @property
    def used_columns(self) -> list[str]:
        """The names of all the data columns that the model reads."""
        outcome_formula = self.parse_outcome(self.require_table())
        return [*outcome_formula.columns, *self.design.inputs, *self.roles.values()]

    def parse_outcome(self, table: Table) -> OutcomeFormula:
        """Return the fitted outcome, for new rows in `table`."""
        return OutcomeFormula(split_formula(self.formula)[0], table.names, self.outcome_states)

    @property
    def has_background(self) -> bool:
        """Whether the model describes the excess over a background hazard."""
        return "background" in self.roles or self.design.data_options.life_table is not None
