"""Evaluates an expression by walking its syntax tree. No text is ever run as Python."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from formulaic.errors import FormulaicError

from hazardry.arrays import BoolArray, FloatArray
from hazardry.data.columns.conversion import is_factor
from hazardry.data.columns.names import ColumnNames
from hazardry.data.formula.functions import (
    CONSTANTS,
    get_function,
    normalize_keyword,
    validate_node,
)
from hazardry.data.formula.nodes import (
    Call,
    Column,
    Constant,
    Literal,
    Node,
    backquote_name,
    find_columns,
    format_node,
    quote_name,
    walk_tree,
)
from hazardry.data.formula.values import CallContext, Columns, Factor, States, is_constant
from hazardry.errors import DataError, escape_controls

# Evaluation and formatting are recursive, so the depth must stay within Python's recursion limit.
_MAX_EXPRESSION_DEPTH = 200

# For each numeric column of a labeled file, the code of each label.
type LabelCodes = Mapping[str, Mapping[str, float]]
# Binding a call's first argument and its values to this gives `CallContext.summarize`.
type Summarizer = Callable[
    [Expression, Any, FloatArray | None, bool], tuple[FloatArray, FloatArray]
]


@dataclass(frozen=True)
class Scope:
    """The rows that an expression is evaluated on. `CallContext` describes the options."""

    columns: Columns
    index: pd.Index[Any]
    counts: FloatArray | None = None
    is_probe: bool = False
    requires_labels: bool = False
    summarize: Summarizer | None = None


class Expression:
    """A validated syntax tree, with the state that its calls fitted on the training rows."""

    def __init__(
        self,
        node: Node,
        label_codes: LabelCodes = frozendict(),
        states: States | None = None,
        label: str | None = None,
    ) -> None:
        if isinstance(node, Call) and node.depth > _MAX_EXPRESSION_DEPTH:
            raise DataError(
                f"An expression may nest {_MAX_EXPRESSION_DEPTH} operations, but one has "
                f"{node.depth:,}. Add its subexpressions to the data as columns."
            )
        self.node, self.columns = node, find_columns(node)
        for subnode in walk_tree(node):
            validate_node(subnode)
        self.label_codes = label_codes
        self.states = {} if states is None else states
        # The name of its design columns.
        self.label = label or escape_controls(format_node(node))

    @property
    def source(self) -> str:
        """The text of the expression in formula syntax."""
        return format_node(self.node, quote_name)

    @property
    def calls(self) -> list[Call]:
        """The function and operator calls, in post-order."""
        return [subnode for subnode in walk_tree(self.node) if isinstance(subnode, Call)]

    @functools.cached_property
    def can_create_missing(self) -> bool:
        """Whether the value can be missing in a row where no input column is missing."""
        return any(map(_can_create_missing, walk_tree(self.node)))

    @property
    def is_stateful(self) -> bool:
        """Whether the expression centers, scales or reduces a column."""
        return any(get_function(call.function).is_stateful for call in self.calls)

    def evaluate(self, scope: Scope) -> Any:
        """Return the value on the rows of `scope`, as `values.py` represents it."""
        # The callers report values that are not finite, with their rows.
        return self._evaluate_node(self.node, scope)

    def _copy_with_states(self) -> Expression:
        states = {text: dict(state) for text, state in self.states.items()}
        return Expression(self.node, self.label_codes, states)

    def find_missing(self, scope: Scope) -> dict[str, BoolArray]:
        """Return the rows in which the value is missing, by the column or expression responsible.

        A NaN from arithmetic on non-missing values, as in log(-1), is not missing but an error.
        """
        masks = {name: pd.isna(scope.columns[name].array) for name in self.columns}
        masks = {name: mask for name, mask in masks.items() if mask.any()}
        if isinstance(self.node, Column) or not (masks or self.can_create_missing):
            return masks
        # States are fitted on the rows that remain, unless they determine which rows remain.
        expression = self if self.can_create_missing else self._copy_with_states()
        value = expression.evaluate(dataclasses.replace(scope, is_probe=scope.counts is not None))
        if isinstance(value, Factor | Mapping):
            value = value.values if isinstance(value, Factor) else next(iter(value.values()))
        is_missing = np.broadcast_to(
            not isinstance(value, tuple) and pd.isna(value), len(scope.index)
        )
        if self.can_create_missing:
            masks[self.label] = ~np.any([np.zeros_like(is_missing), *masks.values()], axis=0)
        return {
            name: overlap for name, mask in masks.items() if (overlap := mask & is_missing).any()
        }

    def check_labels(self, scope: Scope) -> None:
        """Raise `DataError` if a string literal is not a label of the column that it refers to."""
        literals = (
            subnode.value for subnode in walk_tree(self.node) if isinstance(subnode, Literal)
        )
        if any(isinstance(value, str) for value in literals):
            probe = dataclasses.replace(scope, is_probe=True, requires_labels=True)
            self._copy_with_states().evaluate(probe)

    def _evaluate_node(self, node: Node, scope: Scope) -> Any:
        match node:
            case Literal(value):
                return value
            case Constant(name):
                return CONSTANTS[name]
            case Column(name):
                column = scope.columns[name]
                return column if is_factor(column) else column.to_numpy()
        function = get_function(node.function)
        values = [self._evaluate_node(child, scope) for child in node.children]
        if not all(map(is_constant, values[function.row_argument_count :])):
            position = "every argument" if not function.row_argument_count else "each option"
            raise DataError(f"In {format_node(node)}, {position} must be a constant, not a column.")
        state_key = format_node(node, backquote_name)
        summarize = None
        if scope.summarize and values:
            argument = Expression(node.children[0], self.label_codes, self.states)
            summarize = functools.partial(scope.summarize, argument, values[0])
        context = CallContext(
            call=node,
            index=scope.index,
            counts=scope.counts,
            state=self.states.get(state_key, {}),
            is_probe=scope.is_probe,
            requires_labels=scope.requires_labels,
            label_codes=self.label_codes,
            summarize=summarize,
        )
        positional_count = len(node.arguments)
        keywords = (normalize_keyword(keyword) for keyword, _ in node.keywords)
        try:
            result = function.compute(
                context,
                *values[:positional_count],
                **dict(zip(keywords, values[positional_count:], strict=True)),
            )
        except DataError:
            raise
        except (ValueError, TypeError, LookupError, ArithmeticError, FormulaicError) as error:
            raise DataError(
                f"Cannot evaluate {context.label}: {str(error).rstrip('.')}."
            ) from error
        if context.state:
            self.states[state_key] = context.state
        return result


def _can_create_missing(node: Node) -> bool:
    """Return whether `node` itself can be missing where none of its arguments is."""
    if isinstance(node, Call):
        has_levels = "levels" in dict(node.keywords)
        is_factor_call = node.function in ("factor", "as.factor")
        return node.function == "cut" or has_levels or (is_factor_call and len(node.arguments) > 1)
    return isinstance(node, Constant) and node.name in ("NA", "NaN", "np.nan")


def find_label_codes(node: Node, column_names: Sequence[str] | None) -> LabelCodes:
    """Return the value labels that `column_names` records for the columns of `node`."""
    if not isinstance(column_names, ColumnNames) or isinstance(node, Column):
        return {}
    return {
        name: codes for name in find_columns(node) if (codes := column_names.get_label_codes(name))
    }


def merge_missing(*all_masks: Mapping[str, BoolArray]) -> dict[str, BoolArray]:
    """Return the union, for each name, of several results of `find_missing`."""
    merged: dict[str, BoolArray] = {}
    for name, mask in (item for masks in all_masks for item in masks.items()):
        merged[name] = merged[name] | mask if name in merged else mask
    return merged
