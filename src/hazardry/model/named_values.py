"""Converts the named values of the `parameters` argument to a vector of coefficients."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from hazardry.arrays import FloatArray
from hazardry.errors import DataError, format_list, make_unknown_name_error
from hazardry.model.cure import CURE, INTERCEPT
from hazardry.model.layout import ParameterLayout

_ARGUMENT_NAME = "parameters"
# The user must supply every name that an error lists, so the list is longer than the default.
_MAX_LISTED_NAMES = 20
# It stands in for a missing value until all of them are reported. Every parameter type accepts it.
_PLACEHOLDER_VALUE = 1.0


def build_coefficients(
    layout: ParameterLayout,
    column_names: Sequence[str],
    stratum_labels: Sequence[str],
    named_values: Mapping[str, Any],
) -> FloatArray:
    """Return the coefficients for `named_values`, whose keys are labels of the coefficient table.

    No block of `layout` may be centered. An unknown, missing or invalid value raises `DataError`.
    """
    values = _flatten_blocks(layout, column_names, named_values)
    # The accepted labels of each required value. Errors show the first.
    required_labels: list[tuple[str, ...]] = []

    def get_value(*labels: str) -> float:
        required_labels.append(labels)
        value = next((values[label] for label in labels if label in values), _PLACEHOLDER_VALUE)
        if not (isinstance(value, Real) and math.isfinite(value)):
            raise DataError(f"{labels[0]} must be a finite number, but is {value!r}.")
        return float(value)

    coefficients = np.zeros(layout.size)
    for parameter_index, parameter in enumerate(layout.model.without_frailty().parameters):
        indices = layout.get_parameter_indices(parameter_index)
        for index, stratum in zip(indices, stratum_labels or [""], strict=True):
            value = get_value(*_build_parameter_labels(parameter.name, stratum))
            coefficients[index] = parameter.to_unconstrained(value, _ARGUMENT_NAME)
    for index, effect in enumerate(layout.effects, layout.intercept_count):
        coefficients[index] = get_value(f"{effect.block}:{column_names[effect.column]}")
    distribution = layout.frailty and layout.frailty.distribution
    frailty_values = [
        get_value(parameter.name, f"frailty:{parameter.name}")
        for parameter in (distribution.reported_parameters if distribution else ())
    ]

    _check_labels(set(values), required_labels)
    if distribution:
        theta = distribution.to_unconstrained(frailty_values, _ARGUMENT_NAME)
        coefficients[layout.intercept_count - len(theta) : layout.intercept_count] = theta
    return coefficients


def _build_parameter_labels(parameter_name: str, stratum: str) -> list[str]:
    """Return the labels that set a parameter in `stratum`, in order of precedence."""
    names = [f"{parameter_name}[{stratum}]", parameter_name] if stratum else [parameter_name]
    if parameter_name == CURE:
        return [f"{CURE}:{name.replace(CURE, INTERCEPT, 1)}" for name in names]
    return [label for name in names for label in (name, f"baseline:{name}")]


def _check_labels(supplied_labels: set[str], required_labels: Sequence[Sequence[str]]) -> None:
    """Raise `DataError` if a supplied label is unknown, or a required value has no label."""
    valid_labels = {label for labels in required_labels for label in labels}
    for label in supplied_labels - valid_labels:
        raise make_unknown_name_error(
            "parameter", label, dict.fromkeys(labels[0] for labels in required_labels)
        )
    missing_labels = [labels[0] for labels in required_labels if supplied_labels.isdisjoint(labels)]
    if missing_labels:
        raise DataError(
            f"`parameters` has no value for {format_list(missing_labels, _MAX_LISTED_NAMES)}. "
            "Give a value for each."
        )


def _flatten_blocks(
    layout: ParameterLayout, column_names: Sequence[str], named_values: Mapping[str, Any]
) -> dict[str, Any]:
    """Return `named_values` with each block's list or mapping as "block:column" entries."""
    values: dict[str, Any] = {}
    for name, value in named_values.items():
        # A list may be ragged, which NumPy accepts only with the object dtype.
        array = np.array(value, dtype=object)
        if isinstance(value, Mapping):
            values |= {f"{name}:{term}": number for term, number in value.items()}
        elif name in layout.blocks and (array.ndim or name not in layout.ancillary_blocks):
            block_columns = [column_names[column] for column in layout.get_columns(name)]
            if array.size != len(block_columns):
                raise DataError(
                    f"The block {name} needs one value for each of "
                    f"{format_list(block_columns, _MAX_LISTED_NAMES)}."
                )
            values |= zip((f"{name}:{column}" for column in block_columns), array.flat, strict=True)
        else:
            values[name] = value
    return values
