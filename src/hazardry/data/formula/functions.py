"""The allow-list of the functions, operators and constants that a formula may use."""

import functools
import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS

from hazardry.arrays import FloatArray
from hazardry.data.formula import factors, transforms
from hazardry.data.formula.nodes import COMPARISONS, LIST, Call, Constant, Node, format_node
from hazardry.data.formula.parser import BRACES, DOT
from hazardry.data.formula.values import (
    MAX_VECTOR_LENGTH,
    CallContext,
    Factor,
    apply_elementwise,
    propagate_missing,
    to_integer,
    to_numbers,
    to_vector,
)
from hazardry.errors import DataError, make_unknown_name_error

OFFSET = "offset"
# An argument count for functions all of whose arguments may differ by row.
_ANY_COUNT = 10**6
# The limit on the magnitude of `digits` in round(), so that 10 ** digits is within float64's range.
_MAX_ROUNDING_DIGITS = 300
# R's tolerance for rounding error in seq(), so that seq(0, 0.3, 0.1) ends at 0.3.
_SEQUENCE_TOLERANCE = 1e-10


@dataclass(frozen=True)
class Function:
    """A function whose result in a row depends only on that row and on the training rows."""

    # It takes a `CallContext`, and then the values of the arguments.
    compute: Callable[..., Any]
    # The number of leading arguments that may differ by row. The others must be constants.
    row_argument_count: int = 1
    # Whether it always fits a state on the training rows.
    is_stateful: bool = False


def _make_elementwise(function: Callable[..., Any], *argument_counts: int) -> Function:
    """Wrap a NumPy `function` whose number of arguments must be in `argument_counts`."""

    def compute(context: CallContext, *values: Any) -> Any:
        if len(values) not in argument_counts:
            expected = " or ".join(map(str, argument_counts))
            raise DataError(f"{context.label} has {len(values)} arguments, but takes {expected}.")
        return apply_elementwise(function, values, context.label)

    return Function(compute, _ANY_COUNT)


def _compute_and(left: FloatArray, right: FloatArray) -> FloatArray:
    """Return the three-valued conjunction, in which FALSE & NA is FALSE."""
    is_false = (left == 0) | (right == 0)
    return np.asarray(np.where(is_false, 0, propagate_missing(np.logical_and)(left, right)))


def _compute_or(left: FloatArray, right: FloatArray) -> FloatArray:
    """Return the three-valued disjunction, in which TRUE | NA is TRUE."""
    is_true = (np.abs(left) > 0) | (np.abs(right) > 0)
    return np.asarray(np.where(is_true, 1, propagate_missing(np.logical_or)(left, right)))


def _compute_log(context: CallContext, x: Any, base: Any = None) -> Any:
    if base is None:
        return apply_elementwise(np.log, (x,), context.label)
    return apply_elementwise(lambda a, b: np.log(a) / np.log(b), (x, base), context.label)


def _round_values(context: CallContext, x: Any, digits: Any = 0, *, decimals: Any = None) -> Any:
    digits = digits if decimals is None else decimals
    digits = to_integer(digits, _MAX_ROUNDING_DIGITS, "`digits`", -_MAX_ROUNDING_DIGITS)
    return apply_elementwise(lambda values: np.round(values, digits), (x,), context.label)


def _clip_values(context: CallContext, x: Any, a_min: Any = None, a_max: Any = None) -> Any:
    bounds = -math.inf if a_min is None else a_min, math.inf if a_max is None else a_max
    return apply_elementwise(np.clip, (x, *bounds), context.label)


def _digitize_values(context: CallContext, x: Any, bins: Any, right: Any = False) -> Any:
    digitize = functools.partial(np.digitize, bins=to_vector(bins), right=bool(right))
    return apply_elementwise(propagate_missing(digitize), (x,), context.label)


def _interpolate_values(context: CallContext, x: Any, xp: Any, fp: Any) -> Any:
    return apply_elementwise(lambda values: np.interp(values, xp, fp), (x,), context.label)


def _replace_missing(context: CallContext, x: Any, *, nan: float = 0.0) -> Any:
    return apply_elementwise(functools.partial(np.nan_to_num, nan=nan), (x,), context.label)


def _make_parallel_extreme(propagating_ufunc: np.ufunc, skipping_ufunc: np.ufunc) -> Function:
    """Return pmin() or pmax(), from NumPy's functions that do and do not propagate NaN."""

    def compute(context: CallContext, x: Any, *others: Any, na_rm: Any = False) -> Any:
        function = skipping_ufunc if na_rm is True else propagating_ufunc
        values = (x, *others)
        return apply_elementwise(
            lambda *arrays: functools.reduce(function, arrays), values, context.label
        )

    return Function(compute, _ANY_COUNT)


def _return_argument(context: CallContext, x: Any) -> Any:
    return x


def _convert_to_numbers(context: CallContext, x: Any) -> Any:
    return apply_elementwise(np.positive, (x,), context.label)


def _convert_to_text(context: CallContext, x: Any) -> Any:
    return x if isinstance(x, pd.Series | Factor) else factors.make_factor(context, x)


def _convert_to_days(context: CallContext, x: Any) -> Any:
    """Compute as.Date() of a string, in days since 1970. A date column is already converted."""
    if isinstance(x, str):
        return float((np.datetime64(x, "D") - np.datetime64(0, "D")).astype(int))
    return to_numbers(x, context.label)


def _make_list(context: CallContext, *values: Any) -> tuple[Any, ...]:
    return values


def _concatenate_values(context: CallContext, *values: Any) -> tuple[Any, ...]:
    length = sum(len(to_vector(value)) for value in values)
    to_integer(length, MAX_VECTOR_LENGTH, f"The length of {context.label[:40]}", 0)
    return tuple(item for value in values for item in to_vector(value))


def _make_sequence(
    context: CallContext, start: float, to: float, by: Any = None, *, length_out: Any = None
) -> tuple[float, ...]:
    """Compute R's seq(), or the operator start:to."""
    description = f"The length of {context.label}"
    if length_out is not None:
        count = to_integer(length_out, MAX_VECTOR_LENGTH, description)
        return tuple(np.linspace(start, to, count).tolist())
    step = math.copysign(1, to - start) if by is None else by
    step_count = math.floor((to - start) / step + _SEQUENCE_TOLERANCE)
    count = to_integer(step_count + 1, MAX_VECTOR_LENGTH, description)
    values = start + step * np.arange(count, dtype=float)
    return tuple(values.clip(min(start, to), max(start, to)).tolist())


def _make_moment(statistic: transforms.Statistic) -> Function:
    def compute(context: CallContext, x: Any, *, na_rm: Any = True) -> Any:
        return transforms.reduce_column(context, x, statistic)

    return Function(compute, is_stateful=True)


def _make_dispersion(power: float, default_ddof: int) -> Function:
    """Return the function for the variance or, with `power` 0.5, for the standard deviation."""

    def compute(
        context: CallContext, x: Any, *, ddof: float = default_ddof, na_rm: Any = True
    ) -> Any:
        return transforms.reduce_column(
            context,
            x,
            lambda values, counts: transforms.compute_variance(values, counts, ddof) ** power,
        )

    return Function(compute, is_stateful=True)


def _make_order_statistic(probabilities: Any, combine: Callable[[Any], float] = float) -> Function:
    """Return the function that applies `combine` to a column's quantiles at `probabilities`."""

    def compute(context: CallContext, x: Any, *, na_rm: Any = True) -> Any:
        return combine(transforms.compute_quantiles(context, x, probabilities))

    return Function(compute, is_stateful=True)


def _compute_r_quantiles(
    context: CallContext, x: Any, probs: Any = (0, 0.25, 0.5, 0.75, 1), *, na_rm: Any = True
) -> Any:
    return transforms.compute_quantiles(context, x, probs)


def _make_numpy_quantile(total: float) -> Function:
    """Return np.quantile() for a `total` of 1, or np.percentile() for 100."""

    def compute(context: CallContext, x: Any, q: Any) -> Any:
        return transforms.compute_quantiles(context, x, q, total)

    return Function(compute, is_stateful=True)


def _make_contrast_function(constructor: Callable[..., Any]) -> Function:
    return Function(lambda context, *values, **keywords: constructor(*values, **keywords), 0)


_CONTRASTS: dict[str, Any] = {
    **{name: TRANSFORMS[name] for name in ("Diff", "Helmert", "Poly", "Sum", "Treatment")},
    **{
        f"contr.{name}": getattr(TRANSFORMS["contr"], name)
        for name in ("SAS", "diff", "helmert", "poly", "sum", "treatment")
    },
}
CONSTANTS: dict[str, Any] = {
    **dict.fromkeys(("NA", "NaN", "np.nan"), math.nan),
    **dict.fromkeys(("Inf", "np.inf"), math.inf),
    **dict.fromkeys(("pi", "np.pi"), math.pi),
    "np.e": math.e,
    **_CONTRASTS,
}

_OPERATORS = {
    "+": _make_elementwise(lambda a, b=0: a + b, 1, 2),
    "-": _make_elementwise(lambda a, b=None: -a if b is None else a - b, 1, 2),
    "*": _make_elementwise(np.multiply, 2),
    "/": _make_elementwise(np.divide, 2),
    "**": _make_elementwise(np.power, 2),
    **dict.fromkeys(("%", "%%"), _make_elementwise(np.mod, 2)),
    **dict.fromkeys(("//", "%/%"), _make_elementwise(np.floor_divide, 2)),
    "&": _make_elementwise(_compute_and, 2),
    "|": _make_elementwise(_compute_or, 2),
    "!": _make_elementwise(propagate_missing(np.logical_not), 1),
    **dict.fromkeys(COMPARISONS, Function(factors.compare_values, 2)),
    "%in%": Function(factors.flag_members),
    ":": Function(_make_sequence, 0),
    LIST: Function(_make_list, 0),
    BRACES: Function(_return_argument),
}
_UNARY_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("abs", "sqrt", "exp", "exp2", "expm1", "log1p")},
    **{name: getattr(np, name) for name in ("log2", "log10", "floor", "trunc", "sign", "tanh")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "asin", "acos", "atan", "asinh")},
    "ceiling": np.ceil,
    "as.integer": np.trunc,
    "exp10": lambda x: 10**x,
    "plogis": lambda x: 1 / (1 + np.exp(-x)),
    "qlogis": lambda p: np.log(p / (1 - p)),
    "np.i0": np.i0,
    "np.sinc": np.sinc,
    "np.fix": np.trunc,
}
_ORDER_STATISTICS = {
    "median": _make_order_statistic(0.5),
    "min": _make_order_statistic(0),
    "max": _make_order_statistic(1),
}
_MOMENTS = {
    "mean": _make_moment(transforms.compute_mean),
    "sum": _make_moment(lambda values, counts: counts @ values),
}
_NUMPY_REDUCTIONS = {
    **_ORDER_STATISTICS,
    **_MOMENTS,
    "std": _make_dispersion(0.5, 0),
    "var": _make_dispersion(1, 0),
    "quantile": _make_numpy_quantile(1),
    "percentile": _make_numpy_quantile(100),
}
_FUNCTIONS: dict[str, Function] = {
    **{name: _make_elementwise(function, 1) for name, function in _UNARY_FUNCTIONS.items()},
    "I": Function(_return_argument),
    "log": Function(_compute_log, 2),
    **dict.fromkeys(("round", "np.round", "np.around"), Function(_round_values)),
    "pmin": _make_parallel_extreme(np.minimum, np.fmin),
    "pmax": _make_parallel_extreme(np.maximum, np.fmax),
    **dict.fromkeys(("ifelse", "np.where"), Function(factors.select_branch, 3)),
    "is.na": Function(factors.flag_missing),
    **dict.fromkeys(("as.numeric", "as.double", "np.float64"), Function(_convert_to_numbers)),
    "as.character": Function(_convert_to_text),
    "as.Date": Function(_convert_to_days),
    "c": Function(_concatenate_values, 0),
    "seq": Function(_make_sequence, 0),
    **dict.fromkeys(("factor", "as.factor"), Function(factors.make_factor)),
    "C": Function(factors.make_coded_factor),
    "relevel": Function(factors.relevel_factor),
    "cut": Function(factors.cut_into_intervals),
    "scale": Function(transforms.scale_column, is_stateful=True),
    "center": Function(
        lambda context, x: transforms.scale_column(context, x, scale=False), 1, True
    ),
    "standardize": Function(transforms.standardize_column, is_stateful=True),
    **dict.fromkeys(transforms.BASIS_FUNCTIONS, Function(transforms.build_formulaic_basis)),
    "ns": Function(transforms.build_natural_spline),
    **_ORDER_STATISTICS,
    **_MOMENTS,
    "sd": _make_dispersion(0.5, 1),
    "var": _make_dispersion(1, 1),
    "IQR": _make_order_statistic((0.25, 0.75), np.ptp),
    "quantile": Function(_compute_r_quantiles, is_stateful=True),
    **{f"np.{name}": function for name, function in _NUMPY_REDUCTIONS.items()},
    **{f"np.nan{name}": function for name, function in _NUMPY_REDUCTIONS.items()},
    "np.average": _MOMENTS["mean"],
    "np.amin": _ORDER_STATISTICS["min"],
    "np.amax": _ORDER_STATISTICS["max"],
    "np.ptp": _make_order_statistic((0, 1), np.ptp),
    "np.clip": Function(_clip_values, 3),
    "np.digitize": Function(_digitize_values),
    "np.interp": Function(_interpolate_values),
    "np.isclose": _make_elementwise(propagate_missing(np.isclose), 2),
    "np.isin": Function(factors.flag_nonmissing_members),
    "np.nan_to_num": Function(_replace_missing),
    "np.array": Function(_return_argument),
    **{name: _make_contrast_function(constructor) for name, constructor in _CONTRASTS.items()},
}
# These NumPy functions have a defined result where an argument is missing.
_DEFINED_FOR_MISSING = {"isnan", "isfinite", "fmin", "fmax"}
_KEYWORD_ALIASES = {"from": "start", "min": "a_min", "max": "a_max"}
_MISUSE_MESSAGES = {
    **{
        name: f"Give {name} as a keyword, {name}='column', rather than in the formula."
        for name in ("strata", "cluster")
    },
    OFFSET: "offset() must be a term of its own, as in ~ age + offset(log(dose)).",
    DOT: "A dot stands for all the other columns, and cannot be an argument. Name a column.",
}


@functools.cache
def get_function(name: str) -> Function:
    """Return the function or operator `name`, or raise DataError if it is not allowed."""
    if function := _OPERATORS.get(name) or _FUNCTIONS.get(name):
        return function
    ufunc = vars(np).get(name.removeprefix("np.")) if name.startswith("np.") else None
    if isinstance(ufunc, np.ufunc) and ufunc.signature is None and ufunc.nout == 1:
        is_defined = ufunc.__name__ in _DEFINED_FOR_MISSING
        return _make_elementwise(ufunc if is_defined else propagate_missing(ufunc), ufunc.nin)
    if name in _MISUSE_MESSAGES:
        raise DataError(_MISUSE_MESSAGES[name])
    raise DataError(
        f"{name}() is not allowed in a formula. Compute it as a column of the data. "
        f"{make_unknown_name_error('function', name, sorted(_FUNCTIONS))}"
    )


def normalize_keyword(keyword: str) -> str:
    """Return the Python parameter for R's `keyword`, such as na_rm for na.rm."""
    return _KEYWORD_ALIASES.get(keyword, keyword.replace(".", "_").lower())


def validate_node(node: Node) -> None:
    """Raise DataError if `node` is an unknown constant, or a call that its function rejects."""
    if isinstance(node, Constant) and node.name not in CONSTANTS:
        raise make_unknown_name_error("constant", node.name, CONSTANTS)
    if not isinstance(node, Call) or node.function in _OPERATORS.keys() - {BRACES}:
        return
    keywords = {normalize_keyword(keyword): value for keyword, value in node.keywords}
    signature = inspect.signature(get_function(node.function).compute)
    try:
        signature.bind(None, *node.arguments, **keywords)
    except TypeError as error:
        raise DataError(f"Cannot call {format_node(node)}: {error}.") from None
