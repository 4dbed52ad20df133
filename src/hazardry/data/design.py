"""The design matrix of a model: fitted on the training rows, and applied to new rows."""

import copy
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from hazardry.arrays import BoolArray, FloatArray, IndexArray
from hazardry.data.columns.conversion import (
    format_value,
    is_factor,
    normalize_column,
    raise_for_invalid_rows,
    to_float_array,
)
from hazardry.data.columns.levels import MAX_LEVELS, encode_levels, find_levels, to_categorical
from hazardry.data.formula.expression import Expression, Scope, Summarizer, merge_missing
from hazardry.data.formula.terms import Term, TermList, check_column_count, find_factor_column
from hazardry.data.formula.values import Columns
from hazardry.data.history import History
from hazardry.data.options import DEFAULT_DATA_OPTIONS, DataOptions
from hazardry.data.population.population_hazard import PopulationHazard
from hazardry.data.population.time_units import TIME_UNITS
from hazardry.data.table import Table
from hazardry.errors import DataError, format_list, make_unknown_name_error
from hazardry.numerics.design_matrix import DenseDesignMatrix, DesignMatrix
from hazardry.numerics.sparse_column import DesignColumn, to_dense_column
from hazardry.numerics.sparse_design_matrix import build_design_matrix

# A text column with fewer rows per level may identify subjects, so its levels are stored only if it
# is a factor.
_MIN_ROWS_PER_LEVEL = 4
_MISSING_RULE = "A covariate must be known"


@dataclass(frozen=True)
class Covariates:
    """The numeric inputs of the likelihood and of predictions.

    `design_matrix` has the constant, then each design column minus its training mean. The centering
    does not change the model, because `ParameterLayout` undoes it exactly.
    """

    design_matrix: DesignMatrix
    stratum: IndexArray | None
    # For predictions that are conditional on each row's group.
    group: IndexArray | None = None
    # The general population's hazard for each row.
    population_hazard: PopulationHazard | None = None
    # The earlier covariates of each row's subject.
    history: History | None = None
    # The time-varying covariates of each row, for predictions.
    path: CovariatePath | None = None
    # The same rows under the comparator treatment, toward which a treatment effect wanes.
    comparator: Covariates | None = None

    @property
    def matrix(self) -> FloatArray:
        """`design_matrix` as an array with shape (1 + column_count, row_count).

        Each access expands any sparse columns, so select the rows first.
        """
        return self.design_matrix.to_dense()

    def take(self, rows: IndexArray | slice) -> Covariates:
        """Return the covariates of the selected `rows`."""
        return Covariates(
            self.design_matrix.take(rows),
            None if self.stratum is None else self.stratum[rows],
            None if self.group is None else self.group[rows],
            self.population_hazard and self.population_hazard.take(rows),
            self.history and self.history.take(rows),
            self.path and self.path.take(rows),
            self.comparator and self.comparator.take(rows),
        )


@dataclass(frozen=True)
class CovariatePath:
    """Piecewise constant covariates for each row.

    Row `i` has the `segments` from `start_indices[i]` up to `stop_indices[i]`, exclusive.
    Each segment applies from its time in `start_times`.
    """

    segments: Covariates
    start_times: FloatArray
    start_indices: IndexArray
    stop_indices: IndexArray

    def take(self, rows: IndexArray | slice) -> CovariatePath:
        """Return the paths of the selected `rows`. The segment arrays are shared."""
        return CovariatePath(
            self.segments, self.start_times, self.start_indices[rows], self.stop_indices[rows]
        )


class Design:
    """The transform from raw columns to covariates. It stores no data rows."""

    def __init__(
        self,
        blocks: Mapping[str, TermList],
        strata: Sequence[str] = (),
        options: DataOptions = DEFAULT_DATA_OPTIONS,
    ) -> None:
        """With several columns in `strata`, each stratum's level is a tuple of their values."""
        self.blocks = blocks
        self.strata_columns = list(strata)
        self.data_options = options
        self.term_lists = list(dict.fromkeys(blocks.values()))
        self.variables = list(
            dict.fromkeys(name for terms in self.term_lists for name in terms.variables)
        )
        # The levels of each text column. An empty list allows any text.
        self.levels: dict[str, list[Any]] = {}
        self.stratum_levels: list[Any] = []
        # The name and the training mean of each design column.
        self.names: list[str] = []
        self.means = np.zeros(0)
        self.is_fitted = False

    @property
    def strata(self) -> str | None:
        """The comma-separated names of the strata columns, or None without strata."""
        return ", ".join(self.strata_columns) or None

    @property
    def _required_inputs(self) -> list[str]:
        """The data columns that are read outside any term."""
        table = self.data_options.life_table
        return [*self.strata_columns, *(table.inputs if table else [])]

    @property
    def inputs(self) -> list[str]:
        """Every data column that a prediction needs."""
        return list(dict.fromkeys(self.variables + self._required_inputs))

    @property
    def without_life_table(self) -> Design:
        """This design without its life table, as net survival uses it."""
        return self.with_data_options(replace(self.data_options, life_table=None))

    def with_data_options(self, options: DataOptions) -> Design:
        """Return a design with the same terms and these `options`."""
        design = copy.copy(self)
        design.data_options = options
        return self if options == self.data_options else design

    def _match_life_table(self, columns: Columns, row_count: int) -> PopulationHazard | None:
        table, unit = self.data_options.life_table, self.data_options.time_unit
        return (
            table.build_population_hazard(columns, TIME_UNITS[unit], row_count)
            if table and unit
            else None
        )

    @property
    def terms(self) -> list[Term]:
        """The distinct terms of all blocks."""
        return list(dict.fromkeys(term for terms in self.term_lists for term in terms.terms))

    @property
    def expressions(self) -> list[Expression]:
        """The expressions of all blocks."""
        return [expression for terms in self.term_lists for expression in terms.expressions]

    @property
    def factors(self) -> set[str]:
        """The data columns that are read as levels."""
        return {*self.levels, *(name for terms in self.term_lists for name in terms.factor_columns)}

    @property
    def basis_columns(self) -> set[str]:
        """The design columns of splines and polynomials, which cannot vary independently."""
        return {name for term in self.terms if term.is_basis for name in term.columns}

    @property
    def offset_columns(self) -> set[str]:
        """The design columns whose coefficients are fixed."""
        return {name for term in self.terms if term.is_offset for name in term.columns}

    @property
    def has_state(self) -> bool:
        """Whether any level or transform depends on the training rows."""
        return any(terms.has_state for terms in self.term_lists)

    def with_blocks(self, blocks: Iterable[str]) -> Design:
        """Return a copy whose `blocks` all have this design's terms. It must have one term list."""
        design = copy.copy(self)
        design.blocks = dict.fromkeys(blocks, *self.term_lists)
        return design

    def merge_inputs(self, others: Iterable[Design]) -> Design:
        """Return a design for finding the inputs and incomplete rows of this one and `others`."""
        designs = [self, *others]
        term_lists = (terms for design in designs for terms in design.term_lists)
        required = (name for design in designs for name in design._required_inputs)
        blocks = {str(index): terms for index, terms in enumerate(term_lists)}
        merged = Design(blocks, list(dict.fromkeys(required)), self.data_options)
        merged.levels = dict(item for design in designs for item in design.levels.items())
        merged.is_fitted = True
        return merged

    def add_blocks(self, blocks: Iterable[str]) -> Design:
        """Return a copy in which any of `blocks` that is new has the first block's terms."""
        design = copy.copy(self)
        new_blocks = (block for block in blocks if block not in self.blocks)
        design.blocks = {**self.blocks, **dict.fromkeys(new_blocks, self.term_lists[0])}
        return design

    @property
    def stratum_labels(self) -> list[str]:
        """A label for each stratum, such as "sex=1"."""
        return [f"{self.strata}={format_value(level)}" for level in self.stratum_levels]

    def get_block_columns(self, block: str) -> list[str]:
        """Return the names of the design columns of `block`."""
        return [name for term in self.blocks[block].terms for name in term.columns]

    def find_missing(self, scope: Scope) -> dict[str, BoolArray]:
        """Return a mask of missing rows for each column or expression that has any."""
        if self.is_fitted:
            scope = replace(scope, counts=None)
        masks = {name: pd.isna(scope.columns[name].array) for name in self._required_inputs}
        return merge_missing(
            *(terms.find_missing(scope) for terms in self.term_lists),
            {name: mask for name, mask in masks.items() if mask.any()},
        )

    def flag_incomplete(self, frame: pd.DataFrame) -> BoolArray:
        """Return whether each of the new rows in `frame` lacks a covariate, shape (row_count,)."""
        return self._flag_incomplete(self._read_scope(frame))

    def _flag_incomplete(self, scope: Scope) -> BoolArray:
        masks = self.find_missing(scope).values()
        return np.asarray(np.any([np.zeros(len(scope.index), bool), *masks], axis=0))

    def fit(
        self, columns: Columns, counts: FloatArray, summarize: Summarizer | None = None
    ) -> Covariates:
        """Fit the levels, transforms and means, and return the training rows' covariates."""
        return self.fit_means(self.fit_terms(columns, counts, summarize), columns, counts)

    def fit_terms(
        self, columns: Columns, counts: FloatArray, summarize: Summarizer | None = None
    ) -> dict[str, DesignColumn]:
        """Fit the levels and transforms, and return the uncentered design columns by name."""
        factor_names = {find_factor_column(expression.node) for expression in self.expressions}
        for name in (name for name in self.variables if is_factor(columns[name])):
            levels = find_levels(columns[name], MAX_LEVELS if name in factor_names else math.inf)
            # Text that is only tested, as in is.na(note), may identify subjects.
            max_count = min(len(counts) / _MIN_ROWS_PER_LEVEL, MAX_LEVELS)
            self.levels[name] = levels if name in factor_names or len(levels) <= max_count else []
        self.fit_strata(columns)
        index = next((column.index for column in columns.values()), pd.RangeIndex(len(counts)))
        scope = Scope(self._coerce_columns(columns), index, counts, summarize=summarize)
        values = dict(item for terms in self.term_lists for item in terms.fit(scope).items())
        for term in self.terms:
            if not term.columns:
                raise DataError(
                    f"The term {term.name} has the same value in every row, so its effect cannot "
                    "be estimated. Remove it from the formula."
                )
        check_column_count(len(values))
        self.names = list(values)
        self.is_fitted = True
        return values

    def fit_strata(self, columns: Columns) -> None:
        """Set `stratum_levels` to the values, or combinations of values, that occur."""
        max_count = math.inf if self.data_options.is_nonparametric else MAX_LEVELS
        strata = [columns[name] for name in self.strata_columns]
        levels = [find_levels(column, max_count) for column in strata]
        if len(strata) > 1:
            codes = np.unique(
                list(map(encode_levels, strata, levels, strict=True)), axis=1
            ).T.tolist()
            levels = [[tuple(map(list.__getitem__, levels, row, strict=True)) for row in codes]]
        self.stratum_levels = levels[0] if levels else []

    def fit_means(
        self, values: Mapping[str, DesignColumn], columns: Columns, weights: FloatArray
    ) -> Covariates:
        """Fit the weighted means of the design columns in `values`, and return them centered."""
        self.means = np.array([column @ weights for column in values.values()]) / weights.sum()
        if not np.isfinite(self.means).all():
            self._check_finite(values, self._coerce_columns(columns))
        return Covariates(
            self._build_matrix(values, len(weights)),
            self.encode_strata(columns),
            population_hazard=self._match_life_table(columns, len(weights)),
        )

    def transform(self, frame: pd.DataFrame) -> Covariates:
        """Return the covariates of the new rows in `frame`, with NaN where an input is missing."""
        scope = self._read_scope(frame)
        is_complete = ~self._flag_incomplete(scope)
        if len(frame) and is_complete.all():
            return self._build_transform(scope)(slice(None))
        matrix: DesignMatrix = DenseDesignMatrix(np.empty((len(self.names) + 1, 0)))
        stratum = np.zeros(len(frame), np.intp) if self.strata else None
        if is_complete.any():
            covariates = self.without_life_table.build_chunk_transform(frame[is_complete])(
                slice(None)
            )
            matrix = covariates.design_matrix
            if stratum is not None and covariates.stratum is not None:
                stratum[is_complete] = covariates.stratum
        return Covariates(
            matrix.insert_missing_rows(is_complete),
            stratum,
            population_hazard=self._match_life_table(scope.columns, len(frame)),
        )

    def _read_scope(self, frame: pd.DataFrame) -> Scope:
        """Return the inputs of new rows. An unknown level is an error even in an incomplete row."""
        # A lookup by name would make pandas build a hash table of all the column names.
        raw_columns = dict(frame.items())
        columns = {name: normalize_column(raw_columns[name]) for name in self.inputs}
        return Scope({**columns, **self._coerce_columns(columns)}, frame.index)

    def build_chunk_transform(
        self, frame: pd.DataFrame
    ) -> Callable[[IndexArray | slice], Covariates]:
        """Return a function from row indices of `frame` to their covariates.

        Unlike `transform`, it requires complete rows, and builds a dense matrix only for the rows
        selected.
        """
        return self._build_transform(self._read_scope(frame))

    def _build_transform(self, scope: Scope) -> Callable[[IndexArray | slice], Covariates]:
        """Evaluate and validate the terms, and return a function that centers selected rows."""
        columns = scope.columns
        row_indices = range(len(scope.index))
        for column in (columns[name] for name in self._required_inputs):
            raise_for_invalid_rows(column.isna().to_numpy(), column, _MISSING_RULE, "Drop the row.")
        values = dict(item for terms in self.term_lists for item in terms.transform(scope).items())
        stratum = self.encode_strata(columns)
        hazard = self._match_life_table(columns, len(row_indices))
        # The sum is not finite if any value is missing or infinite.
        if not np.isfinite(sum(column.sum() for column in values.values())):
            self._check_finite(values, scope.columns)

        arrays = {name: column for name, column in values.items() if isinstance(column, np.ndarray)}
        if len(arrays) < len(values):
            # Sparse columns are compact, and selecting rows from each would cost more.
            matrix = self._build_matrix(values, len(row_indices))
            return Covariates(matrix, stratum, population_hazard=hazard).take

        def build_covariates(rows: IndexArray | slice) -> Covariates:
            row_count = len(row_indices[rows] if isinstance(rows, slice) else rows)
            chunk_values = {name: column[rows] for name, column in arrays.items()}
            return Covariates(
                self._build_matrix(chunk_values, row_count),
                None if stratum is None else stratum[rows],
                population_hazard=hazard and hazard.take(rows),
            )

        return build_covariates

    def evaluate_profile(self, values: Mapping[str, Any], example: pd.DataFrame) -> FloatArray:
        """Return the uncentered design columns at the covariate `values`, shape (column_count,).

        A term that reads none of the `values` is 0. The first row of `example` supplies the other
        inputs, so that the terms can be evaluated.
        """
        for name, value in values.items():
            if name not in self.variables:
                raise make_unknown_name_error(
                    "covariate in the model for the reference", name, self.variables
                )
            if np.ndim(value) or pd.isna(value):
                raise DataError(f"The reference needs one value of {name!r}, not {value!r}.")
        row = Table(dict(example.iloc[0]) | dict(values)).select(self.inputs)
        design_row = self.transform(row.set_axis(["'reference'"])).matrix[1:, 0] + self.means
        for term in self.terms:
            missing_names = [name for name in term.variables if name not in values]
            if len(missing_names) == len(term.variables):
                design_row[[self.names.index(name) for name in term.columns]] = 0
            elif missing_names:
                raise DataError(
                    f"The reference must also give {format_list(missing_names)}, for the term "
                    f"{term.name}."
                )
        return np.asarray(design_row)

    def _coerce_columns(self, columns: Columns) -> Columns:
        """Return the variables in `columns`, converted to their training types and levels."""
        coerced = {}
        for name in self.variables:
            column = columns[name]
            if self.levels.get(name):
                column = to_categorical(column, self.levels[name])
            elif name not in self.levels and is_factor(column):
                column = pd.Series(to_float_array(column, f"{name!r}"), column.index, name=name)
            coerced[name] = column
        return coerced

    def _check_finite(self, values: Mapping[str, DesignColumn], columns: Columns) -> None:
        """Raise `DataError`, naming the raw `columns`, if any of the `values` is not finite."""
        for term in self.terms:
            for name in term.columns:
                is_invalid = ~np.isfinite(to_dense_column(values[name]))
                inputs = [columns[variable] for variable in term.variables]
                for column in inputs if is_invalid.any() else ():
                    is_missing = is_invalid & column.isna().to_numpy()
                    raise_for_invalid_rows(is_missing, column, _MISSING_RULE, "Drop the row.")
                rule = f"The term {term.name} must be finite"
                raise_for_invalid_rows(
                    is_invalid, inputs, rule, "Correct the value, or change the term."
                )

    def _build_matrix(self, values: Mapping[str, DesignColumn], row_count: int) -> DesignMatrix:
        """Return `Covariates.design_matrix` for the uncentered design columns in `values`."""
        return build_design_matrix([values[name] for name in self.names], self.means, row_count)

    def get_levels_by_stratum_column(self) -> dict[str, Sequence[Any]]:
        """Return each strata column's value in each stratum."""
        if len(self.strata_columns) == 1:
            return {self.strata_columns[0]: self.stratum_levels}
        return dict(zip(self.strata_columns, zip(*self.stratum_levels, strict=True), strict=False))

    def encode_strata(self, columns: Columns) -> IndexArray | None:
        """Return each row's index into `stratum_levels`, or None without strata."""
        if not self.strata:
            return None
        strata = [columns[name] for name in self.strata_columns]
        if len(strata) == 1:
            return np.asarray(to_categorical(strata[0], self.stratum_levels).cat.codes, np.intp)
        stratum_codes, row_codes = [], []
        for column, values in zip(
            strata, self.get_levels_by_stratum_column().values(), strict=True
        ):
            levels = list(dict.fromkeys(values))
            stratum_codes.append(encode_levels(pd.Series(values, dtype=object), levels))
            row_codes.append(encode_levels(column, levels))
        stratum_keys = pd.MultiIndex.from_arrays(stratum_codes)
        indices = np.asarray(
            stratum_keys.get_indexer(pd.MultiIndex.from_arrays(row_codes)), np.intp
        )
        raise_for_invalid_rows(
            indices < 0,
            strata,
            "The stratum must occur in the training data",
            "Correct the values.",
        )
        return indices
