"""The terms of one block, turned into numeric columns by formulaic."""

import dataclasses
import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pandas as pd
from formulaic import Formula, ModelSpec, SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.materializers import NAAction
from formulaic.transforms.contrasts import C

from hazardry.arrays import BoolArray
from hazardry.data.columns.conversion import raise_for_invalid_rows
from hazardry.data.columns.levels import find_levels, to_categorical
from hazardry.data.formula.algebra import make_alias, parse_terms, replace_aliases
from hazardry.data.formula.expression import Expression, Scope, find_label_codes, merge_missing
from hazardry.data.formula.functions import OFFSET
from hazardry.data.formula.nodes import Call, Column, Node, format_node, quote_name
from hazardry.data.formula.transforms import BASIS_FUNCTIONS
from hazardry.data.formula.values import Factor, is_constant, to_numbers
from hazardry.errors import DataError
from hazardry.numerics.sparse_column import DesignColumn
from hazardry.numerics.sparse_design_matrix import get_sparse_column

# The limit on the number of design columns, which bounds the size of the design matrix.
MAX_COLUMNS = 2000
# A factor with this many levels is encoded sparsely. With fewer, dense products are faster.
_MIN_SPARSE_LEVEL_COUNT = 32
FACTOR_FUNCTIONS = ("factor", "as.factor", "as.character", "C", "relevel")


@dataclass(frozen=True)
class Term:
    """One term of a formula: the data columns that it reads and the design columns it makes."""

    name: str
    # The term in formula syntax.
    source: str = dataclasses.field(compare=False)
    # The labels of the expressions that it multiplies.
    expression_labels: frozenset[str]
    variables: tuple[str, ...]
    columns: tuple[str, ...]
    # Whether its coefficient is fixed, and whether its columns are a spline or polynomial basis.
    is_offset: bool
    is_basis: bool


class TermList:
    """The terms of one block, with the state that their expressions fitted on the training rows."""

    def __init__(
        self,
        expressions: Sequence[Expression],
        term_indices: Sequence[tuple[int, ...]],
        offset_indices: Iterable[int] = (),
    ) -> None:
        """Each item of `term_indices` lists the `expressions` that one term multiplies."""
        self.expressions, self.term_indices = expressions, term_indices
        self.offset_indices = sorted(offset_indices)
        self.variables = list(
            dict.fromkeys(
                name
                for term in term_indices
                for index in term
                for name in expressions[index].columns
            )
        )
        # `fit` fills these two. `levels` has the expressions that are factors, by index.
        self.terms: list[Term] = []
        self.levels: dict[int, list[Any]] = {}
        self._spec: ModelSpec | None = None

    @classmethod
    def from_text(
        cls, text: str, column_names: Sequence[str] | None, dot_columns: Iterable[str] = ()
    ) -> TermList:
        """Parse the right side of a formula. The arguments are those of `parse_terms`."""
        nodes, term_indices = parse_terms(text, column_names, dot_columns)
        interacting_indices = _find_interacting_indices(term_indices)
        expressions, offset_indices = [], []
        for index, node in enumerate(nodes):
            label_codes = find_label_codes(node, column_names)
            if (
                isinstance(node, Call)
                and node.function == OFFSET
                and index not in interacting_indices
            ):
                offset_indices.append(index)
                argument = Call("I", node.arguments, node.keywords)
                expressions.append(Expression(argument, label_codes, label=format_node(node)))
            else:
                expressions.append(Expression(node, label_codes))
        return cls(expressions, term_indices, offset_indices)

    @property
    def factor_columns(self) -> list[str]:
        """The data columns each of whose values is a level."""
        names = (find_factor_column(self.expressions[index].node) for index in self.levels)
        return [name for name in names if name is not None]

    @property
    def has_state(self) -> bool:
        """Whether any factor levels or call states were fitted on the training rows."""
        return bool(self.levels) or any(expression.states for expression in self.expressions)

    def find_missing(self, scope: Scope) -> dict[str, BoolArray]:
        """Return the rows in which a term is missing, by the column or expression responsible."""
        return merge_missing(*(expression.find_missing(scope) for expression in self.expressions))

    def evaluate(self, scope: Scope) -> list[Any]:
        """Return each expression as an array, a mapping of arrays or a `Factor`."""
        values = []
        for index, expression in enumerate(self.expressions):
            value = expression.evaluate(scope)
            if is_constant(value):
                raise DataError(
                    f"The term {expression.label} has the same value in every row, so its effect "
                    "cannot be estimated. Remove it from the formula."
                )
            if index in self.offset_indices:
                value = to_numbers(value, expression.label)
            values.append(Factor(value) if isinstance(value, pd.Series) else value)
        return values

    def fit(self, scope: Scope) -> dict[str, DesignColumn]:
        """Fit the terms on the rows in `scope`, and return their design columns by name."""
        values = self.evaluate(scope)
        self.levels = {
            index: find_levels(value.values)
            for index, value in enumerate(values)
            if isinstance(value, Factor)
        }
        self._check_size(values)
        columns = self._encode(values, scope.index)
        self.set_columns([list(term_columns) for term_columns in columns])
        return {name: column for term_columns in columns for name, column in term_columns.items()}

    def _check_size(self, values: Sequence[Any]) -> None:
        """Raise `DataError` if the terms have too many columns, before those are allocated."""
        widths = [len(value) if isinstance(value, Mapping) else 1 for value in values]
        for index, levels in self.levels.items():
            widths[index] = len(levels) - 1
        check_column_count(sum(math.prod(widths[i] for i in term) for term in self.term_indices))

    def set_columns(self, column_names: Sequence[Sequence[str]]) -> None:
        """Fill `terms`, given the names of each term's design columns."""
        self.terms = []
        for indices, names in zip(self.term_indices, column_names, strict=True):
            expressions = [self.expressions[index] for index in indices]
            is_offset = indices[0] in self.offset_indices
            sources = [
                _format_term_source(expression.node, is_offset) for expression in expressions
            ]
            functions = {call.function for expression in expressions for call in expression.calls}
            self.terms.append(
                Term(
                    name=":".join(expression.label for expression in expressions),
                    source=":".join(sources),
                    expression_labels=frozenset(expression.label for expression in expressions),
                    variables=tuple(
                        dict.fromkeys(
                            name for expression in expressions for name in expression.columns
                        )
                    ),
                    columns=tuple(names),
                    is_offset=is_offset,
                    is_basis=not functions.isdisjoint(BASIS_FUNCTIONS),
                )
            )

    def transform(self, scope: Scope) -> dict[str, DesignColumn]:
        """Return the design columns of the new rows in `scope`, by name."""
        columns = self._encode(self.evaluate(scope), scope.index)
        if [tuple(names) for names in columns] != [term.columns for term in self.terms]:
            raise DataError(
                "The terms do not make the model's columns. If it was loaded, its file was edited: "
                "save it again."
            )
        return {name: column for term_columns in columns for name, column in term_columns.items()}

    def _encode(self, values: Sequence[Any], index: pd.Index[Any]) -> list[dict[str, DesignColumn]]:
        """Return each term's design columns by name, from the `values` of the expressions."""
        labels = [expression.label for expression in self.expressions]
        interacting_indices = _find_interacting_indices(self.term_indices)
        context = {
            make_alias(i): self._prepare_factor(i, value) if i in self.levels else value
            for i, value in enumerate(values)
            # A numeric column that is in no interaction needs no encoding, and so no copy.
            if i in interacting_indices or i in self.levels or not isinstance(value, np.ndarray)
        }
        texts = [":".join(map(make_alias, term)) for term in self.term_indices]
        encoded_texts = [text for text in texts if text.partition(":")[0] in context]
        encoded = self._run_formulaic(encoded_texts, context, len(index)) if context else {}
        return [
            {
                replace_aliases(name, labels): column
                for name, column in encoded.get(text, {text: values[term[0]]}).items()
            }
            for text, term in zip(texts, self.term_indices, strict=True)
        ]

    def _prepare_factor(self, index: int, value: Any) -> Any:
        """Return the value of the expression at `index`, with the training rows' levels."""
        factor = value if isinstance(value, Factor) else Factor(pd.Series(value))
        column = to_categorical(factor.values, self.levels[index])
        rule = f"The term {self.expressions[index].label} must be known"
        raise_for_invalid_rows(column.isna().to_numpy(), column, rule, "Drop the row.")
        contrasts = factor.contrasts
        is_class_or_function = callable(contrasts)
        return C(column.reset_index(drop=True), contrasts() if is_class_or_function else contrasts)

    def _run_formulaic(
        self, texts: Sequence[str], context: Mapping[str, Any], row_count: int
    ) -> dict[str, dict[str, DesignColumn]]:
        """Return the columns of the terms in `texts`, whose factors are all looked up by name."""
        is_sparse = any(len(levels) >= _MIN_SPARSE_LEVEL_COUNT for levels in self.levels.values())
        # With an intercept, factors get one column fewer than their levels.
        spec = self._spec or ModelSpec(
            formula=cast(SimpleFormula, Formula.from_spec(["1", *texts])),
            na_action=NAAction.IGNORE,
            output="sparse" if is_sparse else "pandas",
        )
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", DeprecationWarning)
                frame = pd.DataFrame(index=pd.RangeIndex(row_count))
                matrix: Any = spec.get_model_matrix(frame, context=context)
        except (FormulaicError, ValueError, TypeError, LookupError) as error:
            labels = [expression.label for expression in self.expressions]
            reason = replace_aliases(str(error), labels)
            raise DataError(f"Cannot build the terms. {reason}") from error
        self._spec = matrix.model_spec
        names = matrix.model_spec.column_names
        columns: dict[str, DesignColumn]
        if spec.output == "sparse":
            values = matrix.astype(float)
            columns = {
                name: get_sparse_column(values, i, row_count) for i, name in enumerate(names)
            }
        else:
            columns = {name: matrix[name].to_numpy(float) for name in names[1:]}
        return {
            str(encoded_term.term): {name: columns[name] for name in encoded_term.columns}
            for encoded_term in matrix.model_spec.structure[1:]
        }


def check_column_count(count: int) -> None:
    """Raise `DataError` if `count` design columns exceed `MAX_COLUMNS`."""
    if count > MAX_COLUMNS:
        raise DataError(
            f"The terms make {count:,} columns, and a model may have {MAX_COLUMNS:,}. Use fewer "
            "terms or merge levels."
        )


def find_factor_column(node: Node) -> str | None:
    """Return the column that `node` is, or that it only declares to be a factor, if any."""
    while isinstance(node, Call) and node.function in FACTOR_FUNCTIONS:
        node = node.children[0]
    return node.name if isinstance(node, Column) else None


def _find_interacting_indices(term_indices: Iterable[tuple[int, ...]]) -> set[int]:
    return {index for term in term_indices if len(term) > 1 for index in term}


def _format_term_source(node: Node, is_offset: bool) -> str:
    """Return `node` as one factor of a term, with any operation enclosed in braces."""
    text = format_node(node, quote_name)
    if is_offset:
        return OFFSET + text.removeprefix("I")
    is_operation = isinstance(node, Call) and not node.function[0].isalpha()
    return f"{{{text}}}" if is_operation else text
