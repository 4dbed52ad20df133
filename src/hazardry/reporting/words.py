"""Formats numbers and describes models, for the sentences of the report."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from hazardry.data.columns.conversion import format_value
from hazardry.export.summary import MIN_DISPLAYED_P_VALUE
from hazardry.results.access import get_fitted_model, get_training_set
from hazardry.results.fit import Fit

_BASELINE_TITLES = {
    "lognormal": "log-normal",
    "loglogistic": "log-logistic",
    "gll": "generalised log-logistic",
    "pgw": "power generalised Weibull",
    "expweibull": "exponentiated Weibull",
    "mkw": "modified Kumaraswamy Weibull",
    "gengamma": "generalised gamma",
    "genf": "generalised F",
    "hypertabastic_scaled": "scaled hypertabastic",
    "weibull": "Weibull",
    "gompertz": "Gompertz",
}
# The predicate of a sentence whose subject is "Each covariate".
_STRUCTURE_EFFECTS = {
    "ph": "multiplies the hazard by a ratio that is constant over time.",
    "po": "multiplies the odds of having had the event by a ratio that is constant over time.",
    "aft": "multiplies every survival time by a constant ratio.",
    "ah": "rescales the time axis of the hazard, so curves may cross.",
    "ao": "rescales the time axis of the rate at which the odds increase, so curves may cross.",
    "gh": "rescales the time axis of the hazard and multiplies the hazard, so curves may cross.",
    "go": "rescales the time axis of the odds and multiplies the odds, so curves may cross.",
    "yp": "has a short-term and a long-term hazard ratio, so curves may cross.",
    "amoud": (
        "acts on the time scale, the odds and the hazard, so its effect may change in size and "
        "direction over time."
    ),
    "probit": "shifts the probit of having had the event by an amount that is constant over time.",
}
# The kinds of ratio that describe an effect completely.
_CONSTANT_RATIO_KINDS = ("hazard ratio", "odds ratio", "time ratio")
# Magnitudes in this range are shown as integers. The lower bound is the smallest number that
# rounds to 100 at three digits, and larger numbers than the upper bound have an exponent.
_INTEGER_FORMAT_RANGE = (99.95, 1e9)
# A level is shown without its covariate only if it has this many letters and is not generic.
_MIN_LEVEL_LETTER_COUNT = 3
_GENERIC_LEVELS = ("yes", "true", "false", "none", "other")


def format_number(value: float) -> str:
    """Return `value` to at least three digits, with a Unicode minus. NaN is "not reached"."""
    if not math.isfinite(value):
        return "not reached" if math.isnan(value) else "\N{INFINITY}"
    minimum, maximum = _INTEGER_FORMAT_RANGE
    text = f"{value:,.0f}" if minimum <= abs(value) < maximum or value == 0 else f"{value:#.3g}"
    return text.replace("-", "\N{MINUS SIGN}")


def format_interval(row: Mapping[Any, Any], column: str = "") -> str:
    """Return "estimate (lower to upper)" for `row`, or the estimate alone if both bounds are NaN.

    A `column` such as "ratio" selects the keys "ratio", "ratio_lower" and "ratio_upper" instead.
    """
    keys = (
        (column, f"{column}_lower", f"{column}_upper") if column else ("estimate", "lower", "upper")
    )
    estimate, lower, upper = (row[key] for key in keys)
    if math.isnan(lower) and math.isnan(upper):
        return format_number(estimate)
    return f"{format_number(estimate)} ({format_number(lower)} to {format_number(upper)})"


def format_p_value(p_value: float) -> str:
    """Return text such as "p = 0.042" or "p < 0.001"."""
    if p_value < MIN_DISPLAYED_P_VALUE:
        return f"p < {MIN_DISPLAYED_P_VALUE}"
    return f"p = {p_value:.3f}"


def join_with_and(items: list[str]) -> str:
    """Return "a, b and c" for ["a", "b", "c"]."""
    return " and ".join(filter(None, (", ".join(items[:-1]), *items[-1:])))


def format_level(covariate: str | None, level: object) -> str:
    """Return a self-explanatory `level`, such as "gefitinib", alone, and others as "arm = 1"."""
    if (
        isinstance(level, str)
        and sum(map(str.isalpha, level)) >= _MIN_LEVEL_LETTER_COUNT
        and level.casefold() not in _GENERIC_LEVELS
    ):
        return str(level)
    return f"{covariate} = {format_value(level)}"


def format_baseline_name(fit: Fit) -> str:
    """Return the unabbreviated name of the baseline of `fit`."""
    if fit.baseline.startswith("spline:"):
        _, scale, knot_count = fit.baseline.split(":")
        return f"{knot_count}-knot {scale} spline"
    return _BASELINE_TITLES.get(fit.baseline, fit.baseline)


def format_model_name(fit: Fit) -> str:
    """Return the baseline, structure, variant and frailty of `fit`, as a label for a table."""
    layout = get_fitted_model(fit).estimate.layout
    components = (
        format_baseline_name(fit),
        layout.structure.title if layout.blocks else "",
        _describe_variant(fit),
        f"{fit.frailty} frailty" if fit.frailty else "",
    )
    return ", ".join(filter(None, components))


def format_model_phrase(fit: Fit) -> str:
    """Return a noun phrase for `fit`, such as "the Weibull model with a gamma frailty"."""
    layout = get_fitted_model(fit).estimate.layout
    components = (
        f"the {layout.structure.title} structure" if layout.blocks else "",
        _describe_variant(fit),
        f"a {fit.frailty} frailty" if fit.frailty else "",
        "a cured fraction" if layout.model.cure else "",
    )
    phrase = f"the {format_baseline_name(fit)} model"
    if get_training_set(fit).has_background:
        phrase += " of the excess hazard"
    if any(components):
        phrase += f" with {join_with_and(list(filter(None, components)))}"
    return phrase


def _describe_variant(fit: Fit) -> str:
    """Return what distinguishes a variant in the default grid, or "" for any other model."""
    design, fitted_model = get_training_set(fit).design, get_fitted_model(fit)
    block_columns = fitted_model.spec.block_columns
    if not block_columns:
        return ""
    if block_columns.keys() == fitted_model.spec.model.structure.blocks.keys():
        return f"a separate baseline for each level of {design.strata}"
    column = next(iter(block_columns.values()))[0]
    (name,) = next(term.variables for term in design.terms if column in term.columns)
    if block_columns.keys() <= fitted_model.estimate.layout.ancillary_blocks.keys():
        return f"a time-varying effect of {name}"
    return f"only {name} acting on {join_with_and(list(block_columns))}"


def describe_structure(fit: Fit) -> str:
    """Return the sentences that state how the covariates of `fit` act, or "" if it has none."""
    layout = get_fitted_model(fit).estimate.layout
    if not _describe_variant(fit):
        return f"Each covariate {_STRUCTURE_EFFECTS[fit.structure]}" if layout.blocks else ""
    text = "The effect of the compared factor may change over time, so its curves may cross."
    if len(layout.structure.blocks) == 1 and len(get_training_set(fit).design.variables) > 1:
        return f"{text} Each other covariate {_STRUCTURE_EFFECTS[fit.structure]}"
    return text


def describe_effects(fit: Fit) -> Iterator[str]:
    """Yield a sentence for each effect that has a constant ratio and a standard error."""
    levels = get_training_set(fit).design.levels
    for row in fit.coefficients.to_dict("records"):
        is_constant = str(row["ratio_kind"]).partition(",")[0] in _CONSTANT_RATIO_KINDS
        if is_constant and not math.isnan(row["std_error"]):
            yield (
                f"The {row['ratio_kind']} for {_describe_term(row['term'], levels)} is "
                f"{format_interval(row, 'ratio')}, {format_p_value(row['p_value'])}."
            )


def _describe_term(term: str, levels: Mapping[str, list[Any]]) -> str:
    """Return the change that the coefficient of `term` measures, given each factor's `levels`."""
    if (match := re.fullmatch(r"([^:]+)\[T\.([^\]]*)\]", term)) and match[1] in levels:
        return f"{match[1]} = {match[2]} against {format_value(levels[match[1]][0])}"
    return term if "[" in term else f"each unit of {term}"
