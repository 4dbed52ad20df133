"""Separates the right side of a formula into expressions, and has formulaic expand its terms."""

import functools
import re
from collections.abc import Iterable, Sequence

from formulaic import Formula
from formulaic.errors import FormulaicError

from hazardry.data.formula.nodes import (
    BINARY_PRECEDENCE,
    COMPARISONS,
    Call,
    Column,
    Literal,
    Node,
    find_columns,
)
from hazardry.data.formula.parser import BRACES, DOT, parse_text
from hazardry.errors import DataError

# formulaic's expansion takes time in proportion to this count, before duplicates are removed.
_MAX_EXPANDED_TERMS = 200_000
# An exponent of terms must be below this limit, so that the bound on their count stays small.
_POWER_LIMIT = 100
_ALIAS = re.compile(r"_hz(\d+)_")


def make_alias(index: int) -> str:
    """Return the name under which formulaic sees the expression at `index`."""
    return f"_hz{index}_"


def replace_aliases(text: str, replacements: Sequence[str]) -> str:
    """Return `text` with each alias replaced by the item at its index."""
    return _ALIAS.sub(lambda match: replacements[int(match[1])], text)


def parse_terms(
    text: str, column_names: Sequence[str] | None, dot_columns: Iterable[str] = ()
) -> tuple[list[Node], list[tuple[int, ...]]]:
    """Return the expressions in `text`, and for each term the indices of those that it multiplies.

    Args:
        column_names: The columns of the data, or None to treat any name as a column.
        dot_columns: The columns that a dot stands for.
    """
    text = text.strip().removeprefix("~")
    translator = _TermTranslator(dot_columns)
    try:
        tree = parse_text(text if text.strip() else "1", column_names, "terms")
        terms = expand_algebra(translator.translate(tree)[0])
    except (FormulaicError, RecursionError, ValueError) as error:
        if isinstance(error, DataError):
            raise
        reason = _ALIAS.sub("a term", str(error).splitlines()[0].rstrip("."))
        raise DataError(f"Cannot read the terms {text.strip()[:200]!r}: {reason}.") from error
    if () not in terms:
        raise DataError(
            f"The terms {text.strip()[:200]!r} remove the intercept, but the baseline is the "
            "intercept. Remove the -1 or 0. For a baseline for each level, use `strata`."
        )
    nodes = translator.nodes
    used_indices = sorted({index for term in terms for index in term})
    new_indices = {index: new_index for new_index, index in enumerate(used_indices)}
    term_indices = [tuple(new_indices[index] for index in term) for term in terms if term]
    return [nodes[index] for index in used_indices], term_indices


def find_free_names(text: str) -> list[str]:
    """Return the names in the terms `text` that can only be columns."""
    nodes = parse_terms(text, None)[0]
    return list(dict.fromkeys(name for node in nodes for name in find_columns(node)))


@functools.lru_cache(maxsize=256)
def expand_algebra(algebra: str) -> tuple[tuple[int, ...], ...]:
    """Return the alias indices of each term of `algebra`. The intercept is the empty tuple."""
    terms = (map(str, term.factors) for term in Formula.from_spec(algebra))
    return tuple(tuple(int(name[3:-1]) for name in term if name != "1") for term in terms)


class _TermTranslator:
    """Writes a syntax tree as term algebra in which every expression is an alias."""

    def __init__(self, dot_columns: Iterable[str]) -> None:
        self._dot_columns = list(dot_columns)
        self._indices: dict[Node, int] = {}

    @property
    def nodes(self) -> list[Node]:
        return list(self._indices)

    def _get_alias(self, node: Node) -> str:
        return make_alias(self._indices.setdefault(node, len(self._indices)))

    def translate(self, node: Node) -> tuple[str, float]:
        """Return the algebra of `node`, and an upper bound on its number of terms."""
        summands: list[tuple[str, Node]] = []
        # A long sum is a deep tree, so its left operands are not visited by recursion.
        while isinstance(node, Call) and node.function in ("+", "-") and len(node.arguments) == 2:
            summands.append((node.function, node.arguments[1]))
            node = node.arguments[0]
        text, count = self._translate_summand(node)
        tokens = [text]
        for sign, summand in reversed(summands):
            text, summand_count = self._translate_summand(summand)
            tokens += [sign, text]
            count += summand_count
        if count > _MAX_EXPANDED_TERMS:
            raise DataError(
                f"The formula expands to over {_MAX_EXPANDED_TERMS:,} terms. Use fewer "
                "interactions."
            )
        return " ".join(tokens), count

    def _translate_operand(self, node: Node) -> tuple[str, float]:
        text, count = self.translate(node)
        return f"({text})", count

    def _translate_summand(self, node: Node) -> tuple[str, float]:
        """Return the result of `translate` for one operand of a sum."""
        match node:
            case Literal(0 | 1 as value):
                return str(int(value)), 1
            case Call(function) if function == DOT:
                aliases = [self._get_alias(Column(name)) for name in self._dot_columns]
                return f"({' + '.join(aliases) or 1})", len(aliases)
            case Call("+" | "-" as sign, (operand,)):
                text, count = self._translate_summand(operand)
                return f"{sign} {text}", count
            case Call("+" | "-"):
                return self._translate_operand(node)
            case Call("**", (base, Literal(int(power)))) if 0 < power < _POWER_LIMIT:
                text, count = self._translate_operand(base)
                if power > 1 and _ALIAS.fullmatch(text[1:-1]):
                    raise DataError(
                        f"Among terms, ^{power} crosses a term with itself, which changes nothing. "
                        f"For a power, write I(x^{power})."
                    )
                return f"{text} ** {power}", count**power
            case Call("*" | ":" | "/" | "%in%" as operator, (left, right)) if find_columns(
                left
            ) or Call(DOT, ()) in (left, right):
                if operator != "%in%" or find_columns(right):
                    left_text, left_count = self._translate_operand(left)
                    right_text, right_count = self._translate_operand(right)
                    count = left_count * right_count + left_count + right_count
                    return f"{left_text} {operator} {right_text}", count
        return self._get_alias(_validate_term(node)), 1


def _validate_term(node: Node) -> Node:
    """Return the expression of one factor of a term. Arithmetic outside I() is an error."""
    if isinstance(node, Call) and node.function == BRACES and len(node.children) == 1:
        return node.children[0]
    is_operation = isinstance(node, Call) and node.function in BINARY_PRECEDENCE
    if isinstance(node, Call) and node.function in (*COMPARISONS, "%in%"):
        # In a + b > 1, the sum could be mistaken for two terms.
        is_operation = any(
            isinstance(child, Call) and child.function == "+" for child in node.children
        )
    if is_operation or not find_columns(node):
        raise DataError(
            "A term must be a column or a function of columns. Put arithmetic and logic inside "
            "I(), as in I(age / 10), and give random effects by `frailty` and `group`."
        )
    return node
