"""The formula functions that create, reorder and compare factor levels."""

import itertools
import math
import operator
from typing import Any

import numpy as np
import pandas as pd

from hazardry.arrays import FloatArray
from hazardry.data.columns.conversion import format_value, raise_for_invalid_rows
from hazardry.data.columns.levels import (
    MAX_LEVELS,
    build_categorical,
    encode_levels,
    find_levels,
    normalize_spelling,
)
from hazardry.data.columns.value_labels import ValueLabel
from hazardry.data.formula.nodes import COMPARISONS, Call, Column, Node
from hazardry.data.formula.values import (
    CallContext,
    Factor,
    apply_elementwise,
    get_training_sample,
    is_constant,
    is_text,
    propagate_missing,
    to_integer,
    to_numbers,
    to_vector,
)
from hazardry.errors import DataError, format_list, make_unknown_name_error

_OPERATORS = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)
_COMPARATORS = dict(zip(COMPARISONS, _OPERATORS, strict=True))
_LOGICAL_FUNCTIONS = {*COMPARISONS, "&", "|", "!", "%in%", "is.na", "np.isin", "np.isnan"}
# R's cut() widens a range that it divides by this fraction, so that both extremes lie inside.
_RANGE_MARGIN = 1e-3
# The limit on `dig.lab`: the number of significant digits that float64 always preserves.
_MAX_LABEL_DIGITS = 15
# This many significant digits distinguish any two float64 values.
_ROUND_TRIP_DIGITS = 17


def _is_logical(node: Node) -> bool:
    if isinstance(node, Call) and node.function == "I":
        return _is_logical(node.children[0])
    return isinstance(node, Call) and node.function in _LOGICAL_FUNCTIONS


def _to_series(context: CallContext, value: Any) -> pd.Series[Any]:
    """Return a column, or a scalar repeated in each row, as a Series of numbers or levels."""
    if isinstance(value, Factor | pd.Series):
        return value.values if isinstance(value, Factor) else value
    first_argument = context.call.children[0]
    name = first_argument.name if isinstance(first_argument, Column) else context.label
    if isinstance(value, str):
        return build_categorical(np.zeros(len(context.index), int), [value], context.index, name)
    if isinstance(value, tuple):
        raise DataError(f"{context.label} needs a column or one value, but is given a vector.")
    return pd.Series(to_numbers(value, context.label), context.index, name=name, copy=False)


def _check_labels(context: CallContext, labels: list[Any], levels: list[Any], name: Any) -> None:
    """With `requires_labels`, raise `DataError` if a string in `labels` is not in `levels`."""
    codes = encode_levels(pd.Series(labels, dtype=object), levels)
    for label, code in zip(labels, codes, strict=True):
        if context.requires_labels and code < 0 and isinstance(label, str):
            raise make_unknown_name_error(f"row in which {name} is", label, levels)


def make_factor(
    context: CallContext,
    x: Any,
    levels: Any = None,
    labels: Any = None,
    *,
    contrasts: Any = None,
) -> Factor:
    """Compute R's factor(). A value outside `levels` is missing, and the first is the reference."""
    if not isinstance(levels, tuple | str | int | float | None):
        levels, contrasts = None, levels
    column = _to_series(context, x)
    present_levels = find_levels(column)
    if levels is not None:
        new_levels = [
            int(level) if isinstance(level, float) and level % 1 == 0 else level
            for level in to_vector(levels)
        ]
        all_levels = column.cat.categories.tolist() if is_text(x) else present_levels
        _check_labels(context, new_levels, all_levels, column.name)
    elif _is_logical(context.call.children[0]):
        new_levels = [False, True]
    else:
        new_levels = present_levels
    codes = encode_levels(column, new_levels)
    if labels is not None:
        if levels is None and not context.is_probe:
            # New rows may lack some levels, so labels are matched to the training levels.
            new_levels = context.state.setdefault("levels", new_levels)
            codes = encode_levels(column, new_levels)
            rule = f"The model knows only the levels {format_list(new_levels, 12)}"
            raise_for_invalid_rows(
                (codes < 0) & column.notna().to_numpy(), column, rule, "Correct the value."
            )
        if len(to_vector(labels)) != len(new_levels) and not context.is_probe:
            raise DataError(
                f"{context.label} needs one label for each of the levels {format_list(new_levels)}."
            )
        merged_codes, unique_labels = pd.factorize(pd.Series(to_vector(labels), dtype=object))
        codes = np.where(codes < 0, -1, merged_codes.take(codes, mode="clip"))
        new_levels = unique_labels.tolist()
    if len(set(new_levels)) < len(new_levels):
        raise DataError(f"{context.label} lists a level twice. List each once.")
    return Factor(build_categorical(codes, new_levels, column.index, column.name), contrasts)


def make_coded_factor(
    context: CallContext, x: Any, contrasts: Any = None, *, levels: Any = None
) -> Factor:
    """Compute C(): a factor with one of formulaic's contrast codings."""
    return make_factor(context, x, levels, contrasts=contrasts)


def relevel_factor(context: CallContext, x: Any, ref: Any) -> Factor:
    """Compute R's relevel(). `ref` is the reference level's label or its position from 1."""
    if not is_text(x):
        raise DataError(f"{context.label} needs a factor. Write relevel(factor(x), ref='2').")
    column = _to_series(context, x)
    contrasts = x.contrasts if isinstance(x, Factor) else None
    if context.counts is None or context.is_probe:
        # New rows take the order of the training rows' levels.
        return Factor(column, contrasts)
    levels = find_levels(column)
    if isinstance(ref, str):
        if (index := int(encode_levels(pd.Series([ref]), levels)[0])) < 0:
            raise make_unknown_name_error(f"row in which {column.name} is", ref, levels)
    else:
        index = to_integer(ref, len(levels), f"In {context.label}, a position in `ref`") - 1
    levels.insert(0, levels.pop(index))
    codes = encode_levels(column, levels)
    return Factor(build_categorical(codes, levels, column.index, column.name), contrasts)


def cut_into_intervals(
    context: CallContext,
    x: Any,
    breaks: Any,
    labels: Any = None,
    include_lowest: Any = False,
    right: Any = True,
    dig_lab: Any = 3,
) -> Any:
    """Compute R's cut(). `breaks` is a vector, or a number of equal-width intervals."""
    column = _to_series(context, to_numbers(x, context.label))
    values = column.to_numpy()
    if isinstance(breaks, tuple):
        edges = np.sort(to_numbers(breaks, context.label))
    elif context.is_probe:
        return values
    else:
        edges = _compute_equal_breaks(context, values, breaks)
    if len(edges) < 2 or not (np.diff(edges) > 0).all():
        raise DataError(
            f"{context.label} needs two or more distinct breaks, but has "
            f"{format_list(map(format_value, edges.tolist()))}. Give other breaks."
        )
    codes = np.searchsorted(edges, values, "left" if right else "right") - 1
    if include_lowest:
        codes[values == edges[0 if right else -1]] = 0 if right else len(edges) - 2
    codes[codes == len(edges) - 1] = -1
    if labels is False:
        return np.where(codes < 0, np.nan, codes + 1.0)
    if labels is None:
        digits = to_integer(dig_lab, _MAX_LABEL_DIGITS, f"In {context.label}, `dig.lab`")
        labels = _format_intervals(edges, digits, bool(right), bool(include_lowest))
    if not len(set(to_vector(labels))) == len(to_vector(labels)) == len(edges) - 1:
        raise DataError(
            f"{context.label} needs {len(edges) - 1} distinct labels, one per interval."
        )
    return Factor(build_categorical(codes, to_vector(labels), column.index, column.name))


def _compute_equal_breaks(context: CallContext, values: FloatArray, count: object) -> FloatArray:
    """Return the edges of `count` equal-width intervals over the range of the training `values`."""
    count = to_integer(count, MAX_LEVELS, f"In {context.label}, a number of intervals", 2)
    if not context.state:
        sample = get_training_sample(context, values, np.array([0.0, 1.0]))[0]
        edges = np.linspace(sample.min(), sample.max(), count + 1)
        edges[[0, -1]] += np.array([-1, 1]) * _RANGE_MARGIN * np.ptp(edges)
        context.state["breaks"] = edges
    return np.asarray(context.state["breaks"])


def _format_intervals(edges: FloatArray, digits: int, right: bool, include_lowest: bool) -> Any:
    """Return labels such as "(0,5]", with more than `digits` digits if edges would look equal."""
    for precision in range(digits, _ROUND_TRIP_DIGITS + 1):
        texts = [f"{edge + 0:.{precision}g}".replace("inf", "Inf") for edge in edges]
        if len(set(texts)) == len(texts):
            break
    labels = []
    for index, (lower, upper) in enumerate(itertools.pairwise(texts)):
        is_closed = include_lowest and index == (0 if right else len(texts) - 2)
        opening, closing = "[]" if is_closed else "(]" if right else "[)"
        labels.append(f"{opening}{lower},{upper}{closing}")
    return tuple(labels)


def select_branch(context: CallContext, test: Any, yes: Any, no: Any) -> Any:
    """Compute R's ifelse(). A missing value in the branch that is not selected has no effect."""
    has_number = any(
        not is_text(value) and not (isinstance(value, float) and math.isnan(value))
        for value in (yes, no)
    )
    has_literal = isinstance(yes, str) or isinstance(no, str)
    if not (is_text(yes) or is_text(no)) or (has_number and not has_literal):
        return apply_elementwise(_select_numbers, (test, yes, no), context.label)
    condition = _to_series(context, to_numbers(test, context.label)).to_numpy()
    branches = [_to_series(context, value) for value in (yes, no)]
    all_levels = (
        level if isinstance(level, str) else format_value(level)
        for branch in branches
        for level in (branch.cat.categories if branch.dtype == "category" else find_levels(branch))
    )
    levels = list(dict.fromkeys(all_levels))
    levels = sorted(levels) if has_literal else levels
    codes = np.where(condition != 0, *(encode_levels(branch, levels) for branch in branches))
    codes[np.isnan(condition)] = -1
    return build_categorical(codes, levels, context.index, context.label)


def _select_numbers(test: FloatArray, yes: FloatArray, no: FloatArray) -> FloatArray:
    return np.where(np.isnan(test), np.nan, np.where(test != 0, yes, no))


def flag_missing(context: CallContext, x: Any) -> FloatArray:
    """Compute R's is.na(), as 1 or 0 in each row."""
    return np.asarray(_to_series(context, x).isna(), float)


def compare_values(context: CallContext, left: Any, right: Any) -> Any:
    """Apply the comparison operator of the call. A missing operand gives a missing result."""
    function, nodes = context.call.function, context.call.children
    if is_constant(left) and not is_constant(right) and function in ("==", "!="):
        left, right, nodes = right, left, nodes[::-1]
    has_scalar = isinstance(right, str | int | float) and not is_constant(left)
    if function in ("==", "!=") and has_scalar and not pd.isna(right):
        is_equal = _match_values(context, nodes[0], left, (right,))
        return is_equal if function == "==" else 1 - is_equal
    if function in ("==", "!=") and is_text(left) and is_text(right):
        first, second = _to_series(context, left), _to_series(context, right)
        is_same = first.cat.codes.to_numpy() == encode_levels(second, first.cat.categories.tolist())
        return np.where(first.isna() | second.isna(), np.nan, is_same == (function == "=="))
    if isinstance(left, str) or isinstance(right, str):
        raise DataError(
            f"{context.label} orders text, or compares it with a number. Write a number without "
            "quotes, or list the levels, as in x %in% c('II', 'III')."
        )
    compare = propagate_missing(_COMPARATORS[function])
    return apply_elementwise(compare, (left, right), context.label)


def flag_members(context: CallContext, x: Any, table: Any) -> FloatArray:
    """Compute R's %in%, which is FALSE for a missing `x` unless `table` lists NA."""
    has_missing = any(pd.isna(value) for value in to_vector(table))
    return np.nan_to_num(flag_nonmissing_members(context, x, table), nan=has_missing)


def flag_nonmissing_members(
    context: CallContext, x: Any, table: Any, invert: Any = False
) -> FloatArray:
    """Compute NumPy's isin(), with a missing result for a missing `x`."""
    targets = tuple(value for value in to_vector(table) if not pd.isna(value))
    is_member = _match_values(context, context.call.children[0], x, targets)
    return 1 - is_member if invert else is_member


def _match_values(context: CallContext, node: Node, x: Any, targets: tuple[Any, ...]) -> FloatArray:
    """Return 1 where `x` equals one of `targets`, 0 where it does not, and NaN if it is missing."""
    column = _to_series(context, x)
    texts = [value for value in targets if isinstance(value, str)]
    levels = column.cat.categories.tolist() if is_text(x) else []
    has_codes = isinstance(x, Factor) or any(isinstance(level, ValueLabel) for level in levels)
    if has_codes or (texts and len(texts) == len(targets) and is_text(x)):
        _check_labels(context, texts, levels, column.name)
        is_target = np.zeros(len(levels) + 1)
        is_target[encode_levels(pd.Series(targets, dtype=object), levels)] = 1
        if not isinstance(x, Factor):
            _check_letter_case(context, texts, levels, is_target)
        is_target[-1] = np.nan
        return np.asarray(is_target[column.cat.codes.to_numpy()])
    codes = context.label_codes.get(node.name, {}) if isinstance(node, Column) else {}
    # A column with no values has no type.
    for text in (text for text in texts if text not in codes and column.count()):
        if codes:
            raise make_unknown_name_error(f"label of {column.name} named", text, codes)
        raise DataError(
            f"{context.label} compares numbers with the text {text!r}, which never equals one. "
            "Write the number without quotes."
        )
    values = to_numbers(x, context.label) if is_text(x) else column.to_numpy()
    if np.isnan(values).all():
        return values
    target_numbers = to_numbers(tuple(codes.get(value, value) for value in targets), context.label)
    return np.where(np.isnan(values), np.nan, np.isin(values, target_numbers))


def _check_letter_case(
    context: CallContext, texts: list[str], levels: list[Any], is_target: FloatArray
) -> None:
    """Raise `DataError` if a non-target level equals one of `texts` after normalizing spelling."""
    spellings = {normalize_spelling(text).casefold(): text for text in texts}
    for level, is_matched in zip(levels, is_target, strict=False):
        text = spellings.get(normalize_spelling(str(level)).casefold())
        if text is not None and not is_matched:
            raise DataError(
                f"{context.label} tests for {text!r}, but some rows have {str(level)!r}, which "
                "differs only in letter case, spacing, markup or a trailing period. Use one "
                "spelling, list both after %in% or, if they are distinct levels, compare factor(x)."
            )
