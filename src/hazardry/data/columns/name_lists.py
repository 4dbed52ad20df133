"""Arguments that take one column name or several."""

from collections.abc import Iterable
from typing import Any


def to_name_list(argument: Any) -> list[Any]:
    """Return a list of names from None, one name or any iterable, such as a frame's columns."""
    if isinstance(argument, str) or not isinstance(argument, Iterable):
        return [] if argument is None else [argument]
    return [str(name) if isinstance(name, str) else name for name in argument]
