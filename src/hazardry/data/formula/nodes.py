"""The syntax tree of an expression, and its text."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

# R's operator precedence. `%` and `//` are Python's, and bind as multiplication does.
COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
BINARY_PRECEDENCE = {
    "|": 1,
    "&": 2,
    **dict.fromkeys(COMPARISONS, 4),
    **dict.fromkeys(("+", "-"), 5),
    **dict.fromkeys(("*", "/", "%", "//"), 6),
    **dict.fromkeys(("%%", "%/%", "%in%"), 7),
    ":": 8,
    "**": 10,
}
UNARY_PRECEDENCE = {"!": 3, "-": 9, "+": 9}
_ATOM_PRECEDENCE = 11
# The function name of a bracketed list, as in [1, 2].
LIST = "[]"
NAME_PATTERN = r"[^\W\d][\w.\u0300-\u036f]*"


@dataclass(frozen=True)
class Literal:
    """A number, a logical value, a string or None."""

    value: bool | int | float | str | None


@dataclass(frozen=True)
class Constant:
    """A named value, such as NA or contr.sum."""

    name: str


@dataclass(frozen=True)
class Column:
    """A column of the data."""

    name: str


@dataclass(frozen=True)
class Call:
    """A function or an operator, applied to its arguments."""

    function: str
    arguments: tuple[Node, ...]
    keywords: tuple[tuple[str, Node], ...] = ()
    depth: int = field(init=False, compare=False)

    def __post_init__(self) -> None:
        depths = (child.depth for child in self.children if isinstance(child, Call))
        object.__setattr__(self, "depth", 1 + max(depths, default=0))

    @property
    def children(self) -> tuple[Node, ...]:
        """The positional arguments, then the values of the keywords."""
        return *self.arguments, *(value for _, value in self.keywords)


type Node = Literal | Constant | Column | Call


def walk_tree(node: Node) -> Iterator[Node]:
    """Return every node of the tree, each after its children, without recursion."""
    nodes, stack = [], [node]
    while stack:
        nodes.append(subnode := stack.pop())
        stack += subnode.children if isinstance(subnode, Call) else ()
    return reversed(nodes)


def find_columns(node: Node) -> list[str]:
    """Return the names of the columns under `node`, in order of first appearance."""
    return list(
        dict.fromkeys(subnode.name for subnode in walk_tree(node) if isinstance(subnode, Column))
    )


def quote_name(name: str) -> str:
    """Return the column `name` in formula syntax: in backquotes unless it is an identifier."""
    return name if re.fullmatch(NAME_PATTERN, name) else backquote_name(name)


def backquote_name(name: str) -> str:
    """Return the column `name` in backquotes."""
    return f"`{re.sub(r'([`\\])', r'\\\1', name)}`"


def _get_precedence(node: Node) -> int:
    if isinstance(node, Call):
        table = UNARY_PRECEDENCE if len(node.arguments) == 1 else BINARY_PRECEDENCE
        return table.get(node.function, _ATOM_PRECEDENCE)
    return _ATOM_PRECEDENCE


def format_node(node: Node, format_name: Callable[[str], str] = str) -> str:
    """Return the canonical text of `node`. `format_name` formats each column name."""
    match node:
        case Literal(value):
            return repr(value)
        case Constant(name):
            return name
        case Column(name):
            return format_name(name)
    function, precedence = node.function, _get_precedence(node)
    texts = [format_node(argument, format_name) for argument in node.arguments]
    if precedence == _ATOM_PRECEDENCE:
        texts += [f"{name}={format_node(value, format_name)}" for name, value in node.keywords]
        return f"[{', '.join(texts)}]" if function == LIST else f"{function}({', '.join(texts)})"
    # The minimum precedence at which each operand needs no parentheses.
    min_precedences = [precedence, precedence + 1]
    if function == "**":
        min_precedences.reverse()
    elif function in COMPARISONS:
        min_precedences[0] += 1
    for index, operand in enumerate(node.arguments):
        operand_precedence = _get_precedence(operand)
        # In Python, a comparison within & and | needs parentheses, so they are always written.
        is_comparison = operand_precedence == BINARY_PRECEDENCE["=="]
        if operand_precedence < min_precedences[index] or is_comparison:
            texts[index] = f"({texts[index]})"
    if len(texts) == 1:
        return function + texts[0]
    return ":".join(texts) if function == ":" else f" {function} ".join(texts)
