"""The numeric formula functions that fit a state on the training rows."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from formulaic import FactorValues
from formulaic.transforms import TRANSFORMS

from hazardry.arrays import FloatArray
from hazardry.data.formula.nodes import Call
from hazardry.data.formula.values import (
    CallContext,
    get_training_sample,
    is_constant,
    to_integer,
    to_numbers,
    to_vector,
)
from hazardry.errors import DataError
from hazardry.model.baselines.spline import evaluate_natural_spline_basis
from hazardry.numerics.weighted_quantiles import compute_weighted_quantiles

BASIS_FUNCTIONS = ("ns", "bs", "cr", "cs", "cc", "poly")
# The limit on the `df` or `degree` of a formulaic basis, checked before its columns are allocated.
_MAX_BASIS_SIZE = 1000
# The same limit for ns().
_MAX_NATURAL_SPLINE_SIZE = 100
# A standard deviation up to this fraction of the center is rounding error in a constant column.
_CONSTANT_COLUMN_TOLERANCE = 1e-14

# A function of the finite training values and their counts, both of shape (value_count,).
type Statistic = Callable[[FloatArray, FloatArray], Any]


def _get_column(context: CallContext, x: Any) -> FloatArray:
    if is_constant(x):
        raise DataError(f"The first argument of {context.label} must be a column of the data.")
    return to_numbers(x, context.label)


def compute_mean(values: FloatArray, counts: FloatArray) -> float:
    """Return the mean of the `values`, each repeated by its count."""
    return float(counts @ values / counts.sum())


def compute_variance(values: FloatArray, counts: FloatArray, ddof: float) -> float:
    """Return the variance of the repeated `values`, with `ddof` subtracted from the total count."""
    return float(counts @ (values - compute_mean(values, counts)) ** 2 / (counts.sum() - ddof))


def reduce_column(
    context: CallContext, x: Any, statistic: Statistic, probabilities: FloatArray | None = None
) -> Any:
    """Return `statistic` of the training values of `x`, as a float or a tuple."""
    values = _get_column(context, x)
    if not context.state:
        if context.is_probe and not np.isfinite(values).any():
            return np.nan
        sample = get_training_sample(context, values, probabilities)
        context.state["value"] = np.array(statistic(*sample), float, ndmin=1)
    value = context.state["value"].tolist()
    return tuple(value) if len(value) > 1 else value[0]


def compute_quantiles(context: CallContext, x: Any, probabilities: Any, total: float = 1) -> Any:
    """Return R's and NumPy's default quantiles, at `probabilities` out of `total`."""
    fractions = to_numbers(to_vector(probabilities), context.label) / total
    if not ((fractions >= 0) & (fractions <= 1)).all():
        raise DataError(f"The probabilities in {context.label} must lie from 0 to {total}.")
    return reduce_column(
        context,
        x,
        lambda values, counts: compute_weighted_quantiles(values, counts, fractions),
        fractions,
    )


def scale_column(context: CallContext, x: Any, center: Any = True, scale: Any = True) -> FloatArray:
    """Compute R's scale(). A number for `center` or `scale` replaces the sample's statistic."""
    values, state = _get_column(context, x), context.state
    if not state:
        if context.is_probe and not np.isfinite(values).any():
            return values
        sample, counts = get_training_sample(context, values)
        origin = compute_mean(sample, counts) if center is True else float(center)
        # In this unit, squares neither overflow nor underflow.
        unit = np.exp2(np.frexp(np.abs(sample - origin).max())[1])
        scaled_variance = counts @ ((sample - origin) / unit) ** 2 / (counts.sum() - 1)
        standard_deviation = unit * np.sqrt(scaled_variance)
        if not standard_deviation > _CONSTANT_COLUMN_TOLERANCE * abs(origin):
            standard_deviation = 1.0
        state.update(
            center=origin, scale=standard_deviation if scale is True else float(scale) or 1.0
        )
    return np.asarray((values - state["center"]) / state["scale"])


def build_natural_spline(
    context: CallContext, x: Any, df: Any = 2, knots: Any = None, *, boundary_knots: Any = None
) -> Any:
    """Compute ns(): the columns of a natural cubic spline on R's knots, keyed from 1.

    Each column is 0 at the first knot, and linear outside the boundary knots.
    """
    values, state = _get_column(context, x), context.state
    if not state:
        if context.is_probe:
            return values
        size = df if knots is None else len(to_vector(knots)) + 1
        size = to_integer(size, _MAX_NATURAL_SPLINE_SIZE, "The degrees of freedom of ns()")
        if boundary_knots is not None:
            lower, upper = to_numbers(boundary_knots, context.label)
            context = dataclasses.replace(context, summarize=None)
        probabilities = np.linspace(0, 1, size + 1)
        sample, counts = get_training_sample(context, values, probabilities)
        if boundary_knots is not None:
            is_inside = (sample >= lower) & (sample <= upper)
            sample, counts = sample[is_inside], counts[is_inside]
        all_knots = compute_weighted_quantiles(sample, counts, probabilities)
        if boundary_knots is not None:
            all_knots[[0, -1]] = lower, upper
        if knots is not None:
            all_knots[1:-1] = np.sort(to_numbers(to_vector(knots), context.label))
        if not (np.diff(all_knots) > 0).all():
            raise DataError(
                f"The knots of ns() must differ and lie inside the data, but are {all_knots}. "
                "Use fewer degrees of freedom, or give other knots."
            )
        state["knots"] = all_knots
    first_knot = state["knots"][0]
    width = state["knots"][-1] - first_knot
    fraction = (values - first_knot) / width
    cubic_columns = evaluate_natural_spline_basis(fraction, (state["knots"] - first_knot) / width)[
        0
    ]
    return dict(enumerate([fraction, *cubic_columns], start=1))


def standardize_column(
    context: CallContext, x: Any, center: Any = True, rescale: Any = True, ddof: float = 0
) -> FloatArray:
    """Compute formulaic's standardize(): scale() with `ddof` degrees of freedom removed."""
    is_unfitted = not context.state
    scale_column(context, x, center, rescale)
    if is_unfitted and context.state and rescale is True:
        total = get_training_sample(context, _get_column(context, x))[1].sum()
        context.state["scale"] *= np.sqrt((total - 1) / (total - ddof))
    return scale_column(context, x, center, rescale)


def build_formulaic_basis(context: CallContext, x: Any, *options: Any, **keywords: Any) -> Any:
    """Return the columns of formulaic's bs(), cr(), cs(), cc() or poly(), which ignore counts."""
    values, name = _get_column(context, x), context.call.function
    if context.is_probe:
        return values
    description = f"The size of the basis {context.label}"
    arguments = [*(to_integer(size, _MAX_BASIS_SIZE, description) for size in options[:1])]
    arguments += options[1:]
    for keyword in keywords.keys() & {"df", "degree"}:
        keywords[keyword] = to_integer(keywords[keyword], _MAX_BASIS_SIZE, description, 0)
    if keywords.get("knots") is not None:
        keywords["knots"] = list(to_vector(keywords["knots"]))
    if "boundary_knots" in keywords:
        keywords["lower_bound"], keywords["upper_bound"] = keywords.pop("boundary_knots")
    if name == "bs":
        # As in R, the spline continues past the range of the training rows.
        keywords.setdefault("extrapolation", "extend")
    elif name != "poly":
        # Unconstrained, the columns sum to 1, which duplicates the baseline's intercept.
        keywords.setdefault("constraints", "center")

    def evaluate_basis(sample: FloatArray) -> Any:
        return TRANSFORMS[name](sample, *arguments, **keywords, _state=context.state)

    is_finite = np.isfinite(values)
    if context.counts is not None and not context.state:
        if context.summarize or not is_finite.all():
            evaluate_basis(values[is_finite])
        if context.summarize and not is_fitted_on_sample(context.call):
            # Equally spaced quantiles are their own quantiles, so fitting on them gives the knots.
            probabilities = np.linspace(0, 1, len(set(context.state["knots"])))
            context.state.clear()
            evaluate_basis(
                compute_weighted_quantiles(*context.summarize(probabilities, False), probabilities)
            )
    fill_value = values[is_finite][0] if is_finite.any() else 0
    basis = evaluate_basis(np.where(is_finite, values, fill_value))
    # Raw powers are returned as an unlabeled matrix, whose columns formulaic numbers from 0.
    metadata = FactorValues(basis).__formulaic_metadata__
    if not isinstance(basis, Mapping):
        matrix = np.asarray(basis)
        basis = dict(zip(metadata.column_names or range(matrix.shape[1]), matrix.T, strict=True))
    columns = {key: np.where(is_finite, column, np.nan) for key, column in basis.items()}
    return FactorValues(columns, metadata=metadata)


def is_fitted_on_sample(call: Call) -> bool:
    """Return whether, for partitioned data, `call` takes its basis from a sample of the rows."""
    has_bounds = any("bound" in keyword.lower() for keyword, _ in call.keywords)
    return call.function in BASIS_FUNCTIONS and (has_bounds or call.function not in ("ns", "bs"))
