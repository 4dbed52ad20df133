"""Converts a document of format version 1 to version 2.

Version 1 holds its terms as Python, in which each column is an alias. They were evaluated by NumPy
and pandas, so each becomes the expression that has the same value under R's rules. Its label, and
so the name of each coefficient, stays as it was. The Python is parsed, and never run.
"""

import ast
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from formulaic import Formula
from formulaic.errors import FormulaicError

from hazardry.data.formula.algebra import replace_aliases
from hazardry.data.formula.expression import Expression
from hazardry.data.formula.nodes import (
    COMPARISONS,
    LIST,
    Call,
    Column,
    Constant,
    Literal,
    Node,
    backquote_name,
    format_node,
    quote_name,
)
from hazardry.data.formula.parser import parse_text, split_formula
from hazardry.errors import DataError
from hazardry.serialization.document import Document
from hazardry.serialization.terms import deserialize_state, serialize_state

_OPERATORS = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.Pow: "**",
    ast.Mod: "%",
    ast.FloorDiv: "//",
    ast.BitAnd: "&",
    ast.BitOr: "|",
    ast.UAdd: "+",
    ast.USub: "-",
    ast.Invert: "!",
    ast.Not: "!",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
}
# These functions gave booleans if all their values were booleans.
_BOOLEAN_PRESERVING = {"I", "abs", "pmin", "pmax", "*", "ifelse", "np.where"}
_BOOLEAN_PRESERVING |= {f"np.{name}" for name in ("abs", "absolute", "minimum", "maximum")}
_UNARY_UFUNCS = ("abs", "sqrt", "exp", "exp2", "log", "log1p", "log2", "log10")
# An error message quotes at most this many characters of an expression.
_MAX_QUOTED_LENGTH = 200


def migrate_document(document: Document) -> Document:
    """Return the version 2 form of a result's `document`, and of any fits within it."""
    migrated = {key: _migrate_member(value) for key, value in document.items()}
    if "design" in document:
        design = document["design"]
        term_lists = [_migrate_terms(terms, design["levels"]) for terms in design["term_lists"]]
        migrated["design"] = {**design, "term_lists": term_lists}
        migrated["formula"] = _migrate_outcome(document["formula"])
    return migrated


def _migrate_member(value: Any) -> Any:
    if isinstance(value, list) and value and isinstance(value[0], Mapping):
        return list(map(_migrate_member, value))
    return migrate_document(value) if isinstance(value, Mapping) and "design" in value else value


def _migrate_outcome(formula: str) -> str:
    """Return `formula` with its outcome's calls converted. Its precedence was already R's."""

    def convert_node(node: Node) -> Node:
        if not isinstance(node, Call):
            return node
        keywords = tuple((name, convert_node(value)) for name, value in node.keywords)
        return _build_call(node.function, tuple(map(convert_node, node.arguments)), keywords)

    left, right = split_formula(formula)
    node = parse_text(left, None, "saved outcome")
    converted = convert_node(node)
    return formula if converted == node else f"{format_node(converted, quote_name)} ~{right}"


def _migrate_terms(document: Document, levels: Mapping[str, Sequence[Any]]) -> Document:
    """Return the version 2 form of one term list. `levels` holds each factor column's levels."""
    fitted_state = deserialize_state(document["learnt"])
    try:
        parsed_terms = [term for term in Formula.from_spec(document["text"]) if term.degree > 0]
    except (FormulaicError, SyntaxError, RecursionError) as error:
        raise ValueError("the terms cannot be parsed") from error
    texts = list(dict.fromkeys(factor.expr for term in parsed_terms for factor in term.factors))
    expressions = []
    for text in texts:
        converter = _PythonFactorConverter(
            document["columns"], levels, fitted_state.get("transforms", {})
        )
        expression = Expression(converter.convert_tree(ast.parse(text, mode="eval").body))
        expressions.append(
            {
                "text": expression.source,
                "columns": expression.columns,
                "label": replace_aliases(text, document["columns"]),
                "is_offset": False,
                "states": serialize_state(converter.states),
                "levels": fitted_state.get("levels", {}).get(text),
                "label_codes": serialize_state({}),
            }
        )
    terms = [
        {
            "expressions": [texts.index(factor.expr) for factor in term.factors],
            "columns": old_term["columns"],
        }
        for term, old_term in zip(parsed_terms, document["terms"], strict=True)
    ]
    return {"expressions": expressions, "terms": terms}


class _PythonFactorConverter:
    """Converts Python's syntax tree of one factor, and collects the `states` of its calls."""

    def __init__(
        self, columns: Sequence[str], levels: Mapping[str, Sequence[Any]], states: Document
    ) -> None:
        self._columns = columns
        self._levels = levels
        self._old_states = states
        self.states: dict[str, Any] = {}

    def convert_tree(self, tree: ast.expr) -> Node:
        """Return the formula node that has the same value as the Python expression `tree`."""
        match tree:
            case ast.Constant(bool() | int() | float() | str() | None as value):
                return Literal(value)
            case ast.Name(name) if alias := re.fullmatch(r"_hz(\d+)_", name):
                return Column(self._columns[int(alias[1])])
            case ast.Name() | ast.Attribute():
                return Constant(ast.unparse(tree))
            case ast.List(items) | ast.Tuple(items):
                return Call(LIST, tuple(map(self.convert_tree, items)))
            case ast.UnaryOp(operator, operand):
                return _build_call(_OPERATORS[type(operator)], (self.convert_tree(operand),))
            case ast.BinOp(left, operator, right) | ast.Compare(left, [operator], [right]):
                function, operands = _OPERATORS[type(operator)], (left, right)
                return self._convert_operation(function, tuple(map(self.convert_tree, operands)))
            case ast.Call(ast.Name() | ast.Attribute()):
                return self._convert_call(tree)
        text = replace_aliases(ast.unparse(tree)[:_MAX_QUOTED_LENGTH], self._columns)
        raise DataError(f"{text} is not allowed in a formula. Save the model again.")

    def _is_text(self, node: Node) -> bool | None:
        """Return whether a column or a literal is text, or None for any other `node`."""
        if isinstance(node, Column):
            return all(isinstance(level, str) for level in self._levels.get(node.name, [0]))
        return isinstance(node.value, str) if isinstance(node, Literal) else None

    def _convert_operation(self, function: str, operands: tuple[Node, ...]) -> Node:
        if function in ("==", "!=") and set(map(self._is_text, operands)) == {True, False}:
            # In version 1, a number never equaled a string.
            return Literal(function == "!=")
        if function in ("==", "!="):
            # Labels that differ only in case were distinct, as they still are in a factor().
            operands = tuple(map(self._declare_factor, operands))
        return _build_call(function, operands)

    def _declare_factor(self, node: Node) -> Node:
        return Call("factor", (node,)) if isinstance(node, Column) and self._is_text(node) else node

    def _convert_call(self, tree: ast.Call) -> Node:
        function, arguments = ast.unparse(tree.func), tuple(map(self.convert_tree, tree.args))
        keywords = tuple(
            (str(keyword.arg), self.convert_tree(keyword.value)) for keyword in tree.keywords
        )
        state = self._old_states.get(ast.unparse(tree))
        if function in ("factor", "C"):
            # The second argument was always the contrasts, and the term keeps the levels.
            return Call("C", arguments, keywords)
        if function == "np.isin" and isinstance(candidates := arguments[-1], Call):
            # NumPy converted a list with any string to strings, which never equaled a number.
            is_comparable = bool(self._is_text(arguments[0])) == any(
                map(self._is_text, candidates.arguments)
            )
            items = candidates.arguments if is_comparable else ()
            arguments = self._declare_factor(arguments[0]), Call(candidates.function, items)
        if function == "standardize" and state:
            center, scale = (state[key] for key in ("center", "scale"))
            state = {"center": 0 if center is None else center, "scale": scale or 1}
        node = _build_call(function, arguments, keywords)
        if state:
            self.states[format_node(node, backquote_name)] = state
        return node


def _is_boolean(node: Node) -> bool:
    """Return whether `node` had a boolean dtype under NumPy's rules."""
    if not isinstance(node, Call):
        return isinstance(node, Literal) and isinstance(node.value, bool)
    if node.function in (*COMPARISONS, "&", "|", "!", "np.isin"):
        return True
    values = node.arguments[node.function in ("ifelse", "np.where") :]
    return node.function in _BOOLEAN_PRESERVING and all(map(_is_boolean, values))


def _build_call(
    function: str, arguments: tuple[Node, ...], keywords: tuple[tuple[str, Node], ...] = ()
) -> Node:
    """Return the node that computes what NumPy and pandas did for this call."""
    is_logical = all(map(_is_boolean, arguments)) and not all(
        isinstance(argument, Literal) for argument in arguments
    )
    if is_logical and (function, len(arguments)) in (("+", 2), ("-", 1)):
        return Call("|" if function == "+" else "!", arguments)
    if function == "exp10":
        # formulaic's function had its operands reversed.
        return Call("**", (*arguments, Literal(10)))
    name = {"pmin": "minimum", "pmax": "maximum"}.get(function, function.removeprefix("np."))
    if name != function or function in _UNARY_UFUNCS:
        ufunc = vars(np).get(name)
        # NumPy treated any further argument as `out`.
        arguments = arguments[: ufunc.nin] if isinstance(ufunc, np.ufunc) else arguments
    return Call(function, arguments, keywords)
