"""A parser for constructor calls written as text, such as "normal(0, 10)". It runs no code."""

import ast
import dataclasses
import re
from collections.abc import Mapping
from typing import Any

from hazardry.errors import DataError, make_unknown_name_error

# Arguments are truncated to this many characters, which bounds the parser's time and memory.
_MAX_ARGUMENTS_LENGTH = 10_000
# An error message quotes at most this many characters of an unknown name.
_MAX_QUOTED_NAME_LENGTH = 80
# An error message quotes at most this many characters of a malformed call.
_MAX_QUOTED_TEXT_LENGTH = 200


def _parse_argument(node: ast.expr) -> Any:
    """Return the value of a literal or a list. A bare name is read as a string."""
    if isinstance(node, ast.List):
        return list(map(_parse_argument, node.elts))
    return node.id if isinstance(node, ast.Name) else ast.literal_eval(node)


def parse_call(text: str, classes_by_name: Mapping[str, type], kind: str) -> Any:
    """Return an instance of the dataclass that `text` names, built from the arguments in `text`.

    Names ignore case, spaces, hyphens and underscores. `kind` is the noun for error messages.
    """
    name, parenthesis, arguments = (token.strip() for token in text.partition("("))
    classes_by_key = {key.replace("_", ""): cls for key, cls in classes_by_name.items()}
    if (cls := classes_by_key.get(re.sub("[ _-]", "", name.lower()))) is None:
        raise make_unknown_name_error(kind, name[:_MAX_QUOTED_NAME_LENGTH], classes_by_name)
    source = f"f({arguments[:_MAX_ARGUMENTS_LENGTH]}" if parenthesis else "f()"
    try:
        call = ast.parse(source, mode="eval").body
        if isinstance(call, ast.Call) and isinstance(call.func, ast.Name):
            keywords = {str(node.arg): _parse_argument(node.value) for node in call.keywords}
            return cls(*map(_parse_argument, call.args), **keywords)
    except DataError:
        raise
    except SyntaxError, ValueError, TypeError, RecursionError, MemoryError:
        pass
    field_names = ", ".join(field.name for field in dataclasses.fields(cls) if not field.kw_only)
    raise DataError(
        f"Cannot read the {kind} {text[:_MAX_QUOTED_TEXT_LENGTH]!r}. "
        f"Write it as {name}({field_names})."
    )
