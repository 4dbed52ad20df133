"""Derives command-line flags from the annotated Python keywords, and parses their values.

A keyword is annotated with its type, its syntax and its help text. The syntax is the flag's
metavar, and determines how the value is parsed: "" is a boolean, "NAME=VALUE" is a repeatable pair,
"TIME ..." is a list, and "TIME|COLUMN" is either of two. The syntax None means no flag.
"""

import argparse
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, TypedDict, get_args

import hazardry
from hazardry.errors import DataError, make_unknown_name_error

_NUMERIC_METAVARS = {"TIME", "RATE", "FRACTION", "N"}
# A COLUMN|FILE value that contains one of these is a file.
_DATA_FILE_EXTENSIONS = (
    ".csv",
    ".tsv",
    ".txt",
    ".gz",
    ".parquet",
    ".xls",
    ".ods",
    ".dta",
    ".sav",
    ".sas7bdat",
    ".xpt",
)
# What the error for a malformed pair shows instead of the flag's syntax.
_PAIR_EXAMPLES = {"terms": "time=age+sex", "fixed": "alpha=1"}


class OutcomeFlags(TypedDict, total=False):
    """The flags that can replace a formula."""

    time: Annotated[str, "COLUMN", "the time of the event or of censoring; with --start, its date"]
    event: Annotated[str, "COLUMN", '0/1 for the event, or a comparison such as "status == 2"']
    covariates: Annotated[str, "COLUMN ...", "default: none"]
    start: Annotated[str, "COLUMN", "the date of the time origin; times are then in days"]
    entry: Annotated[str, "COLUMN", "the time or date of delayed entry"]


class PredictionFlags(TypedDict, total=False):
    """The arguments of `predict` and of `contrast`."""

    times: Annotated[str, "TIME|COLUMN ...", "from the origin, or a column with each row's time"]
    horizon: Annotated[str, "TIME|COLUMN ...", "instead of --times: durations after --given"]
    p: Annotated[str, "FRACTION ...", "for quantiles, the cumulative event probabilities"]
    given: Annotated[str, "TIME|COLUMN", "condition on survival to this time"]
    average: Annotated[bool, "", "average over the rows (the default for a contrast)"]
    by: Annotated[str, "COLUMN ...", "average within each group of these columns"]
    at: Annotated[str, "COLUMN=VALUE", "set a covariate in every row"]
    between: Annotated[str, "COLUMN=FIRST,SECOND", "contrast the second value with the first"]
    scale: Annotated[str, "difference|ratio", "the scale of a contrast (default: difference)"]
    start: Annotated[str, "STATE", "the initial state of a multi-state model"]


class LifeTableFlags(TypedDict, total=False):
    """The arguments of `hz.LifeTable`, which apply to every life table of a command."""

    life_table: Annotated[
        str,
        "OPTION=VALUE",
        "rate_unit=days, per=1000, time_scale=age, or its column for rate, probability, survival, "
        "age, year or strata",
    ]
    life_table_columns: Annotated[
        str, "NAME=COLUMN", "the data column for a life-table variable, as in age=agedx"
    ]
    life_table_levels: Annotated[
        str, "NAME:VALUE=LEVEL", "the life-table level for a data value, as in sex:1=male"
    ]


def add_flags(
    parser: argparse.ArgumentParser, title: str, keywords: type, include: Collection[str] = ()
) -> None:
    """Add the group `title` to `parser`, with a flag for each key of the TypedDict `keywords`.

    If `include` is not empty, the other keys are skipped. The syntax of each flag is recorded in
    the namespace's `flag_syntax`, for `parse_keywords`.
    """
    group = parser.add_argument_group(title)
    flag_syntax = dict(parser.get_default("flag_syntax") or {})
    for name, annotation in keywords.__annotations__.items():
        _, syntax, help_text = get_args(annotation)
        if syntax is None or (include and name not in include):
            continue
        options: dict[str, Any] = (
            {"metavar": syntax.split()[0]} if syntax else {"action": argparse.BooleanOptionalAction}
        )
        if "=" in syntax:
            options["action"] = "append"
            help_text += "; repeat the flag for each pair"
        elif " " in syntax:
            options |= {"nargs": "+", "action": "extend"}
        spellings = dict.fromkeys([f"--{name.replace('_', '-')}", f"--{name}"])
        group.add_argument(*spellings, help=help_text, **options)
        flag_syntax[name] = syntax
    parser.set_defaults(flag_syntax=flag_syntax)


def parse_keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the Python keywords for the flags that were passed, with any life tables loaded."""
    values = {
        name: _parse_value(name, syntax, raw_value)
        for name, syntax in arguments.flag_syntax.items()
        if (raw_value := getattr(arguments, name)) is not None
    }
    # `run_command` has already attached the encoding to the path of the data.
    values.pop("encoding", None)
    life_table_flags = pop_keywords(values, LifeTableFlags)
    paths = {name: value for name, value in values.items() if isinstance(value, Path)}
    if life_table_flags and not paths:
        raise DataError("The --life-table flags need a life table. Pass --background FILE.")
    return values | {name: _read_life_table(path, life_table_flags) for name, path in paths.items()}


def pop_keywords(values: dict[str, Any], keywords: type) -> dict[str, Any]:
    """Remove the keys of the TypedDict `keywords` from `values`, and return their items."""
    return {name: values.pop(name) for name in keywords.__annotations__ if name in values}


def _read_life_table(path: Path, flags: Mapping[str, Any]) -> Any:
    """Return the `hz.LifeTable` at `path`, with the options of the `LifeTableFlags` in `flags`."""
    options = dict(flags.get("life_table", {}))
    parameter_names = inspect.signature(hazardry.LifeTable).parameters.keys()
    valid_names = parameter_names - {"data", "columns", "levels"}
    for name in options.keys() - valid_names:
        raise make_unknown_name_error("--life-table option", name, sorted(valid_names))
    if "per" in options:
        options["per"] = _parse_number("life-table per", options["per"])
    if "strata" in options:
        options["strata"] = options["strata"].split(",")
    levels = _nest_pairs(flags.get("life_table_levels", {}))
    return hazardry.LifeTable(
        path, columns=flags.get("life_table_columns"), levels=levels, **options
    )


def _parse_value(name: str, syntax: str, raw_value: Any) -> Any:
    """Convert argparse's `raw_value` for the keyword `name`, according to `syntax`."""
    flag = name.replace("_", "-")
    if "=" in syntax:
        if name in _PAIR_PARSERS:
            return _PAIR_PARSERS[name](flag, raw_value, syntax)
        return _parse_pairs(flag, raw_value, syntax)
    if " " in syntax:
        return _parse_list(name, syntax, raw_value)
    if syntax in _NUMERIC_METAVARS:
        return _parse_number(flag, raw_value, int if syntax == "N" else float)
    if syntax == "FILE" or (syntax == "COLUMN|FILE" and _is_file_name(raw_value)):
        return Path(raw_value)
    if syntax.partition("|")[0] in _NUMERIC_METAVARS:
        try:
            return float(raw_value)
        except ValueError:
            return raw_value
    return None if (name, raw_value) == ("frailties", "none") else raw_value


def _parse_list(name: str, syntax: str, texts: Sequence[str]) -> Any:
    """Return the values of a list flag, or the column name that replaces a list of times."""
    if name == "covariates":
        # Whether a comma belongs to a name depends on the columns of the data.
        return texts
    # Commas also separate values, except in a function call.
    items = [
        item.strip() for text in texts for item in ([text] if "(" in text else text.split(","))
    ]
    values = [_parse_value(name, syntax.split()[0], item) for item in items if item]
    is_column = syntax.startswith("TIME|") and len(values) == 1 and isinstance(values[0], str)
    return values[0] if is_column else values


def _is_file_name(text: str) -> bool:
    return "/" in text or any(extension in text.lower() for extension in _DATA_FILE_EXTENSIONS)


def _parse_number(flag: str, text: str, number_type: type = float) -> Any:
    try:
        return number_type(text)
    except ValueError:
        expected = "whole number" if number_type is int else "number"
        raise DataError(f"--{flag} has the invalid value {text!r}. Give one {expected}.") from None


def _parse_pairs(
    flag: str, items: Sequence[str], syntax: str, *, split_at_last: bool = False
) -> dict[str, Any]:
    """Return the NAME=VALUE `items` as a dict. With `split_at_last`, a name may contain "="."""
    pairs = {}
    for item in items:
        name, separator, value = map(
            str.strip, item.rpartition("=") if split_at_last else item.partition("=")
        )
        if not (name and separator and value):
            example = _PAIR_EXAMPLES.get(flag, syntax)
            raise DataError(f"Cannot read --{flag} {item!r}. Write it as in --{flag} {example}")
        if name in pairs:
            raise DataError(f"--{flag} names {name} twice. Pass it once.")
        pairs[name] = value
    return pairs


def _parse_numeric_pairs(flag: str, items: Sequence[str], syntax: str) -> dict[str, float]:
    pairs = _parse_pairs(flag, items, syntax, split_at_last=True)
    return {name: _parse_number(flag, text) for name, text in pairs.items()}


def _parse_reference(flag: str, items: Sequence[str], syntax: str) -> Any:
    """Return a named reference profile, such as "mean", or a dict of covariate values."""
    if len(items) == 1 and "=" not in items[0]:
        return items[0]
    return _parse_pairs(flag, items, "age=60")


def _parse_priors(flag: str, items: Sequence[str], syntax: str) -> list[Any]:
    """Return the presets among `items`, followed by a dict of the priors for single terms."""
    presets = [item for item in items if "=" not in item]
    pairs = [item for item in items if "=" in item]
    return [*presets, _parse_pairs(flag, pairs, 'arm="normal(0, 1)"', split_at_last=True)]


def _parse_between(flag: str, items: Sequence[str], syntax: str) -> dict[str, list[str]]:
    """Return {"arm": ["control", "drug"]} for "arm=control,drug"."""
    return {
        name: [value.strip() for value in text.split(",")]
        for name, text in _parse_pairs(flag, items, syntax).items()
    }


def _parse_level_weights(
    flag: str, items: Sequence[str], syntax: str
) -> dict[str, dict[str, float]]:
    """Return {"sex": {"male": 0.5}} for "sex:male=0.5"."""
    return _nest_pairs(_parse_numeric_pairs(flag, items, syntax))


def _nest_pairs[Value](pairs: Mapping[str, Value]) -> dict[str, dict[str, Value]]:
    """Return {"sex": {"1": value}} for {"sex:1": value}."""
    nested: dict[str, dict[str, Value]] = {}
    for key, value in pairs.items():
        column, _, level = key.partition(":")
        nested.setdefault(column, {})[level] = value
    return nested


# The keywords whose pairs need more than `_parse_pairs`.
_PAIR_PARSERS: dict[str, Callable[[str, Sequence[str], str], Any]] = {
    "fixed": _parse_numeric_pairs,
    "parameters": _parse_numeric_pairs,
    "reference": _parse_reference,
    "priors": _parse_priors,
    "between": _parse_between,
    "standardise": _parse_level_weights,
}
