"""Parses the text of a formula into a syntax tree, with R's operator precedence."""

import ast
import math
import re
from collections.abc import Sequence

from hazardry.data.columns.names import ColumnNames
from hazardry.data.formula.nodes import (
    BINARY_PRECEDENCE,
    COMPARISONS,
    LIST,
    NAME_PATTERN,
    UNARY_PRECEDENCE,
    Call,
    Column,
    Constant,
    Literal,
    Node,
    quote_name,
)
from hazardry.errors import DataError, make_unknown_name_error

# The limit on the number of characters in a formula, which bounds the cost of parsing it.
_MAX_FORMULA_LENGTH = 100_000
# The function names of `{x + 1}`, which is I(x + 1), and of the dot for all other columns.
BRACES, DOT = "{}", "."

_TOKEN = re.compile(
    rf"""(?P<text>"(?:[^"\\]|\\[\\'"nrtxuU])*"|'(?:[^'\\]|\\[\\'"nrtxuU])*')
    |`(?P<quoted>(?:\\[`\\]|[^`])+)`
    |(?P<number>(?:\d[\d_]*\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)L?
    |(?P<name>{NAME_PATTERN})
    |(?P<symbol>%in%|%%|%/%|\*\*|//|[=!<>]=|&&|\|\||\S)""",
    re.VERBOSE,
)
_OPERATOR_ALIASES = {"^": "**", "&&": "&", "||": "|", "and": "&", "or": "|"}
_LITERALS = {"TRUE": True, "True": True, "FALSE": False, "False": False, "NULL": None, "None": None}
_CONSTANT_PATTERN = re.compile(r"NA|NaN|Inf|(np|contr)\..+")
# These names are constants only if the data is known to have no such column.
_UNRESERVED_NAMES: dict[str, Node] = {
    "T": Literal(True),
    "F": Literal(False),
    **{name: Constant(name) for name in ("pi", "Diff", "Helmert", "Poly", "Sum", "Treatment")},
}


def split_formula(formula: object) -> tuple[str, str]:
    """Return the text of the outcome and the text of the terms."""
    if isinstance(formula, str):
        tildes = [token.start() for token in _tokenize(formula) if token["symbol"] == "~"]
        if len(tildes) == 1:
            return formula[: tildes[0]], formula[tildes[0] + 1 :]
    argument = repr(formula) if isinstance(formula, str) else f"a {type(formula).__name__}"
    raise DataError(
        'The formula must be a string with one ~, such as "Surv(time, status) ~ arm + age" or '
        f'"Surv(time, status) ~ 1", but it is {argument}.'
    )


def parse_text(text: str, column_names: Sequence[str] | None, subject: str) -> Node:
    """Return the syntax tree of `text`, whose function names are not yet validated.

    Args:
        column_names: The columns of the data, or None to treat any name as a column.
        subject: What error messages call the text, such as "terms".
    """
    parser = _FormulaParser(text, column_names, subject)
    try:
        node = parser.parse_expression()
    except RecursionError:
        raise parser.build_error("its parentheses are nested too deeply") from None
    parser.expect("")
    return node


def _tokenize(text: str) -> list[re.Match[str]]:
    if len(text) > _MAX_FORMULA_LENGTH:
        raise DataError(
            f"The formula is longer than {_MAX_FORMULA_LENGTH:,} characters. Shorten it."
        )
    return list(_TOKEN.finditer(text))


class _FormulaParser:
    """A precedence-climbing parser."""

    def __init__(self, text: str, column_names: Sequence[str] | None, subject: str) -> None:
        self._text, self._subject = text.strip(), subject
        if column_names is not None and not isinstance(column_names, ColumnNames):
            column_names = ColumnNames(column_names)
        self._column_names = column_names
        self._tokens, self._index = _tokenize(text), 0

    def build_error(self, reason: str) -> DataError:
        return DataError(f"Cannot read the {self._subject} {self._text[:200]!r}: {reason}.")

    def _peek(self, offset: int = 0) -> str:
        """Return the text of a token that is not yet consumed, or "" past the end."""
        index = self._index + offset
        return self._tokens[index][0] if index < len(self._tokens) else ""

    def _accept(self, text: str) -> bool:
        """Consume the next token if it is `text`, and return whether it was."""
        is_next = self._peek() == text
        self._index += is_next
        return is_next

    def expect(self, text: str) -> None:
        """Consume the next token, which must be `text`. An empty `text` is the end of input."""
        if not self._accept(text):
            raise self._build_token_error(repr(text) if text else "an operator")

    def _build_token_error(self, expected: str) -> DataError:
        actual = repr(self._peek()) if self._peek() else "the end"
        advice = ". Write == to compare two values" if self._peek() == "=" else ""
        return self.build_error(f"expected {expected}, but found {actual}{advice}")

    def _peek_operator(self) -> str:
        return _OPERATOR_ALIASES.get(self._peek(), self._peek())

    def parse_expression(self, min_precedence: int = 0) -> Node:
        """Parse operands that are joined by operators of at least `min_precedence`."""
        node = self._parse_operand()
        while BINARY_PRECEDENCE.get(operator := self._peek_operator(), -1) >= min_precedence:
            self._index += 1
            # Only the power is right-associative.
            precedence = BINARY_PRECEDENCE[operator] + (operator != "**")
            node = Call(operator, (node, self.parse_expression(precedence)))
            if operator in COMPARISONS and self._peek() in COMPARISONS:
                raise self.build_error("comparisons cannot be chained. Write a < x & x < b")
        return node

    def _parse_operand(self) -> Node:
        text = self._peek()
        if text == "not" and text not in (self._column_names or ()):
            text = "!"
        if text in UNARY_PRECEDENCE:
            self._index += 1
            return Call(text, (self.parse_expression(UNARY_PRECEDENCE[text]),))
        if self._accept("("):
            node = self.parse_expression()
            if self._accept(","):
                return Call(LIST, (node, *self._parse_call(LIST, ")").children))
            self.expect(")")
            return node
        if self._accept("["):
            return self._parse_call(LIST, "]")
        if self._accept("{"):
            return self._parse_call(BRACES, "}")
        if self._accept("."):
            return Call(DOT, ())
        if not text or (token := self._tokens[self._index])["symbol"]:
            raise self._build_token_error("a column, a value or a function")
        self._index += 1
        if token["quoted"]:
            return self._resolve_column(re.sub(r"\\([`\\])", r"\1", token["quoted"]))
        if token["name"]:
            return self._parse_call(text, ")") if self._accept("(") else self._resolve_name(text)
        return self._parse_literal(token)

    def _parse_literal(self, token: re.Match[str]) -> Literal:
        try:
            if token["text"]:
                return Literal(ast.literal_eval(token["text"].replace("\n", r"\n")))
            value = float(token["number"])
        except SyntaxError, ValueError:
            raise self.build_error(f"{token[0]} is not a valid literal") from None
        if not math.isfinite(value):
            raise self.build_error(f"{token[0][:20]} is too large. Write Inf")
        return Literal(int(value) if token["number"].replace("_", "").isdigit() else value)

    def _parse_call(self, function: str, closing: str) -> Call:
        """Parse the arguments of `function`, up to and including the `closing` bracket."""
        arguments, keywords = [], {}
        while not self._accept(closing):
            if self._peek(1) == "=" and self._tokens[self._index]["name"]:
                if (keyword := self._peek()) in keywords:
                    raise self.build_error(f"the argument {keyword} is given twice")
                self._index += 2
                keywords[keyword] = self.parse_expression()
            else:
                arguments.append(self.parse_expression())
            if self._peek() != closing and not self._accept(","):
                raise self._build_token_error(f"',' or {closing!r}")
        return Call(function, tuple(arguments), tuple(keywords.items()))

    def _resolve_name(self, name: str) -> Node:
        """Return the column, literal or constant `name`. A column takes precedence."""
        if name not in (self._column_names or ()):
            if name in _LITERALS:
                return Literal(_LITERALS[name])
            if _CONSTANT_PATTERN.fullmatch(name):
                return Constant(name)
            if self._column_names is not None and name in _UNRESERVED_NAMES:
                return _UNRESERVED_NAMES[name]
        return self._resolve_column(name)

    def _resolve_column(self, name: str) -> Column:
        if self._column_names is None or name in self._column_names:
            return Column(name)
        needs_quotes = any(
            name in other and quote_name(other) != other for other in self._column_names
        )
        message = str(make_unknown_name_error("column", name, self._column_names))
        if needs_quotes:
            message += " Put a name with spaces or symbols in backquotes: `like this`."
        raise DataError(message)
