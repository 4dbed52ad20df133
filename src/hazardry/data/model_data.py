"""Builds the validated arrays of one fit from a formula and data."""

import copy
import dataclasses
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from hazardry.arrays import BoolArray, FloatArray, IndexArray
from hazardry.data.centering import compute_mean_weights, find_censored_outliers
from hazardry.data.checks import check_rows
from hazardry.data.columns.conversion import normalize_column
from hazardry.data.columns.names import ColumnNames
from hazardry.data.dependence import EventlessLevel, check_independence, find_eventless_levels
from hazardry.data.design import Covariates, Design
from hazardry.data.formula.outcome import OutcomeFormula
from hazardry.data.formula.parser import split_formula
from hazardry.data.formula.terms import TermList
from hazardry.data.formula.values import Columns
from hazardry.data.history import build_history
from hazardry.data.options import DEFAULT_DATA_OPTIONS, DataOptions
from hazardry.data.outcome import Outcome
from hazardry.data.rows import Rows, read_rows
from hazardry.data.table import Table
from hazardry.errors import DataError, format_list
from hazardry.numerics.design_matrix import DesignMatrix


class LikelihoodAdjustment(NamedTuple):
    """The corrections that information criteria need: `scale * (log_likelihood + offset)`."""

    # It rescales the sampling weights to sum to Kish's effective sample size.
    scale: float = 1.0
    # The log survival of a life table, which the likelihood of an excess hazard omits.
    offset: float = 0.0
    # The start-stop rows that continue a subject's earlier row. The sample size omits them.
    continuation_count: float = 0.0


@dataclass(frozen=True, kw_only=True)
class ModelData(Rows):
    """The rows that enter the likelihood, with their covariates."""

    design: Design
    covariates: Covariates
    # The covariance of the design columns, weighted by `counts`.
    covariance: FloatArray
    eventless_levels: tuple[EventlessLevel, ...]
    # The censored rows whose covariates lie far outside those of the events, if there are any.
    outlier_mask: BoolArray | None = None

    @property
    def covariate_frame(self) -> pd.DataFrame:
        """The raw columns that predictions need, with the user's row labels."""
        return self.table.select(self.design.inputs)

    @property
    def likelihood_adjustment(self) -> LikelihoodAdjustment:
        """The corrections that make the log-likelihood comparable across models of these rows."""
        if not (
            self.roles.keys() & {"sampling_weights", "subject"}
            or self.design.data_options.life_table
        ):
            return LikelihoodAdjustment()
        weight_sum, square_sum, *other_terms = self.sum_adjustment_terms().tolist()
        return LikelihoodAdjustment(weight_sum / square_sum, *other_terms)

    def sum_adjustment_terms(self) -> FloatArray:
        """Return the four sums behind `likelihood_adjustment`, which are additive over partitions.

        They are the sum and the sum of squares of the sampling weights, the `offset` and the
        `continuation_count`.
        """
        weights, outcome = self.weights, self.outcome
        offset = continuation_count = 0.0
        if population_hazard := self.covariates.population_hazard:
            bounds = np.column_stack([outcome.start, outcome.time])
            offset = -weights @ np.diff(population_hazard.compute_cumulative_hazard(bounds))[:, 0]
        if self.subject is not None and outcome.entry is not None:
            continuation_count = self.counts[pd.Index(self.subject).duplicated()].sum()
        return np.array(
            [weights.sum(), weights @ (weights / self.counts), offset, continuation_count]
        )

    def attach_background_and_history(self) -> ModelData:
        """Return these rows with any life table's hazard and any cumulative history attached."""
        outcome, covariates = self.outcome, self.covariates
        options = self.design.data_options
        if covariates.population_hazard and options.life_table and options.time_unit:
            options.life_table.check_follow_up(self.table, outcome, options.time_unit)
            outcome = covariates.population_hazard.attach_background(outcome)
        if options.has_cumulative_history:
            if outcome.entry is None or self.subject is None:
                raise DataError(
                    'history="cumulative" needs start-stop rows, as in Surv(start, stop, event).'
                )
            history = build_history(covariates.matrix, self.subject, outcome.entry)
            covariates = dataclasses.replace(covariates, history=history)
        return dataclasses.replace(self, outcome=outcome, covariates=covariates)

    def with_blocks(self, blocks: Iterable[str]) -> ModelData:
        """Return these rows for the `blocks` of another structure. All must share their terms."""
        return dataclasses.replace(self, design=self.design.with_blocks(blocks))

    def stratify(self, name: str) -> ModelData:
        """Return these rows with the covariate `name` as their strata. The matrix is shared."""
        design = copy.copy(self.design)
        column = normalize_column(self.table.select([name])[name])
        design.strata_columns = [name]
        design.fit_strata({name: column})
        stratum = design.encode_strata({name: column})
        return dataclasses.replace(
            self,
            design=design,
            covariates=dataclasses.replace(self.covariates, stratum=stratum),
            roles={**self.roles, "strata": name},
        )

    def build_profile(self, reference: str | Mapping[str, object]) -> FloatArray:
        """Return the value of each design column at the `reference` profile."""
        return build_reference_profile(self.design, reference, self.table)

    def take(self, indices: IndexArray) -> ModelData:
        """Return the rows at `indices`, renumbering groups and subjects. `table` is unchanged."""
        fields = {
            name: values[indices]
            for name in ("counts", "sampling_weights", "cluster", "subject", "outlier_mask")
            if (values := getattr(self, name)) is not None
        }
        if self.subject is not None:
            fields["subject"] = np.unique(fields["subject"], return_inverse=True)[1]
        if self.group is not None:
            group_codes, fields["group"] = np.unique(self.group[indices], return_inverse=True)
            fields["group_labels"] = self.group_labels[group_codes]
        return dataclasses.replace(
            self,
            outcome=self.outcome.take(indices),
            covariates=self.covariates.take(indices),
            **fields,
        )

    def drop_outliers(self) -> ModelData:
        """Return the rows outside `outlier_mask`, with the covariance recomputed from them."""
        assert self.outlier_mask is not None
        inliers = self.take(np.flatnonzero(~self.outlier_mask))
        covariance = compute_column_covariance(inliers.covariates.design_matrix, inliers.counts)
        check_independence(self.design, covariance)
        return dataclasses.replace(inliers, covariance=covariance, outlier_mask=None)


def read_design(
    formula: str,
    data: object,
    blocks: Iterable[str],
    terms: Mapping[str, str],
    roles: Mapping[str, str],
    options: DataOptions = DEFAULT_DATA_OPTIONS,
) -> tuple[Rows, Design, Columns]:
    """Return the usable rows of `data`, the unfitted design, and the normalized columns."""
    table = Table(data)
    outcome_formula, design = parse_formula(formula, table.names, blocks, terms, roles, options)
    rows, columns = read_rows(formula, outcome_formula, table, design, roles)
    rows = check_rows(outcome_formula, design, rows, columns)
    return rows, design, columns


def parse_formula(
    formula: str,
    column_names: list[str],
    blocks: Iterable[str],
    terms: Mapping[str, str],
    roles: Mapping[str, str],
    options: DataOptions = DEFAULT_DATA_OPTIONS,
) -> tuple[OutcomeFormula, Design]:
    """Return the outcome and the unfitted design of `formula`, for data with `column_names`."""
    outcome_text, formula_terms = split_formula(formula)
    outcome_formula = OutcomeFormula(outcome_text, column_names)
    resolve_name = column_names.resolve_name if isinstance(column_names, ColumnNames) else str
    reserved_names = set(map(resolve_name, (*outcome_formula.columns, *roles.values())))
    dot_columns = [name for name in column_names if name not in reserved_names]
    terms_by_block = dict.fromkeys(blocks, formula_terms) | dict(terms)
    return outcome_formula, build_unfitted_design(
        formula_terms, terms_by_block, column_names, dot_columns, roles, options
    )


def build_model_data(
    formula: str,
    data: object,
    blocks: Iterable[str],
    terms: Mapping[str, str],
    roles: Mapping[str, str],
    options: DataOptions = DEFAULT_DATA_OPTIONS,
) -> ModelData:
    """Validate `data`, drop the rows that cannot be used, and fit the design to the others.

    Each of `blocks` has the terms of `formula` unless `terms` overrides them. `roles` maps
    keywords such as `strata` and `weights` to column names.
    """
    rows, design, columns = read_design(formula, data, blocks, terms, roles, options)
    values = design.fit_terms(columns, rows.counts)
    outlier_mask = find_censored_outliers(values.values(), rows.outcome.has_event)
    covariates = design.fit_means(values, columns, compute_mean_weights(rows, outlier_mask))
    # Free the uncentered columns before the covariance allocates its temporaries.
    del values
    covariance = compute_column_covariance(
        covariates.design_matrix, rows.counts if "weights" in roles else None
    )
    check_independence(design, covariance)
    return ModelData(
        **vars(rows),
        design=design,
        covariates=covariates,
        covariance=covariance,
        eventless_levels=tuple(
            find_eventless_levels(design, covariates, columns, rows.outcome.has_event)
        ),
        outlier_mask=outlier_mask,
    ).attach_background_and_history()


def build_unfitted_design(
    formula_terms: str,
    terms_by_block: Mapping[str, str],
    column_names: list[str],
    dot_columns: list[str],
    roles: Mapping[str, str],
    options: DataOptions = DEFAULT_DATA_OPTIONS,
) -> Design:
    """Return the design of `terms_by_block`, in which the term "." expands to `dot_columns`.

    Raise `DataError` if a variable of `formula_terms`, the formula's right side, is in no block.
    """
    term_lists = {
        text: TermList.from_text(text, column_names, dot_columns)
        for text in dict.fromkeys((formula_terms, *terms_by_block.values()))
    }
    strata_columns = [name for role, name in roles.items() if role.startswith("strata")]
    blocks = {block: term_lists[text] for block, text in terms_by_block.items()}
    design = Design(blocks, strata_columns, options)
    unused_names = [
        name for name in term_lists[formula_terms].variables if name not in design.variables
    ]
    if unused_names:
        raise DataError(
            "`terms` replaces the formula's terms in every block, which leaves "
            f"{format_list(unused_names)} with no effect. Add them to a block in `terms`, or "
            "remove them from the formula."
        )
    return design


def compute_column_covariance(matrix: DesignMatrix, counts: FloatArray | None) -> FloatArray:
    """Return the covariance of the columns after the constant, weighted by any `counts`."""
    moments = matrix.compute_gram_matrix() if counts is None else matrix.sum_outer_products(counts)
    moments /= moments[0, 0]
    # The columns are centered only up to rounding error, or with different weights.
    return np.asarray(moments[1:, 1:] - np.outer(moments[0, 1:], moments[0, 1:]))


def build_reference_profile(
    design: Design, reference: str | Mapping[str, object], table: Table
) -> FloatArray:
    """Return each design column at `reference`: "mean", "zero" or values of columns of `table`."""
    if isinstance(reference, Mapping):
        return design.evaluate_profile(reference, table.select(design.inputs))
    return design.means if reference == "mean" else np.zeros_like(design.means)


def build_bare_rows(
    outcome: Outcome, counts: FloatArray, sampling_weights: FloatArray | None = None
) -> Rows:
    """Return independent rows that come from arrays, and so have no formula or columns."""
    return Rows(
        formula="",
        roles={},
        table=Table(pd.DataFrame(index=range(len(counts)))),
        outcome=outcome,
        counts=counts,
        sampling_weights=sampling_weights,
        cluster=None,
        subject=None,
        group=None,
        group_labels=pd.Index([]),
        notes=(),
    )
