"""The package's exceptions, and helpers that format their messages."""

import difflib
import re
from collections.abc import Iterable

# Terminals interpret these characters, and XML forbids them. Tabs and line feeds are harmless.
CONTROL_CHARACTERS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ufffe\uffff]")
# A list in a message is truncated after this many items, to keep the message short.
_MAX_LISTED_ITEMS = 8
# A list of valid choices may be longer, since the user must pick one of them.
_MAX_LISTED_CHOICES = 24


class DataError(ValueError):
    """The data or the model specification cannot be used. The message gives the remedy."""

    # The message without row labels or data values. None if the message contains neither.
    anonymous_message: str | None = None

    def __str__(self) -> str:
        return escape_controls(super().__str__())


class FitError(RuntimeError):
    """The input was valid, but no estimate could be found."""


class DataWarning(UserWarning):
    """Some rows were excluded from the fit."""


class SamplingWarning(UserWarning):
    """A posterior's draws, or a criterion computed from them, are unreliable."""


def escape_controls(text: str) -> str:
    """Return `text` with each control character written as an escape sequence."""
    return CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


def format_anonymously(error: Exception) -> str:
    """Return the message of `error` for a note, which must not hold a row's label or values."""
    return (isinstance(error, DataError) and error.anonymous_message) or str(error)


def format_list(items: Iterable[object], limit: int = _MAX_LISTED_ITEMS) -> str:
    """Return the first `limit` of `items` separated by commas, with "..." if there are more."""
    texts = [str(item) for item in items]
    return escape_controls(", ".join(texts[:limit])) + (", ..." if len(texts) > limit else "")


def format_count(number: float, noun: str) -> str:
    """Return `number` with the singular or plural of `noun`, as in "1 row" and "1,200 rows"."""
    return f"{number:,.10g} {noun}{'' if number == 1 else 's'}"


def make_unknown_name_error(kind: str, name: object, choices: Iterable[object]) -> DataError:
    """Return the error for a `name` that is not in `choices`, suggesting the closest match.

    `kind` is the noun for what was looked up, such as "baseline".
    """
    valid_names = [str(choice) for choice in choices]
    names_by_key = {choice.casefold(): choice for choice in valid_names}
    matches = difflib.get_close_matches(str(name).casefold(), names_by_key, n=1)
    suggestion = f" Did you mean {names_by_key[matches[0]]!r}?" if matches else ""
    options = (
        f" Choose from: {format_list(valid_names, _MAX_LISTED_CHOICES)}." if valid_names else ""
    )
    return DataError(f"There is no {kind} {name!r}.{suggestion}{options}")
