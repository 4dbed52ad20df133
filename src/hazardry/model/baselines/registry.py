"""The registry of built-in baselines, and validation of user-defined ones."""

import copy
import re

from hazardry.errors import DataError, make_unknown_name_error
from hazardry.model.baselines import gamma, hypertabastic, loglogistic, weibull
from hazardry.model.baselines.base import Baseline
from hazardry.model.baselines.spline import Spline
from hazardry.model.parameters import Parameter

BASELINES: dict[str, Baseline] = {
    baseline.name: baseline
    for baseline in (
        weibull.ExponentialBaseline(),
        weibull.WeibullBaseline(),
        weibull.GompertzBaseline(),
        gamma.GammaBaseline(),
        gamma.LogNormalBaseline(),
        loglogistic.LogLogisticBaseline(),
        loglogistic.GeneralizedLogLogisticBaseline(),
        weibull.PowerGeneralizedWeibullBaseline(),
        weibull.ExponentiatedWeibullBaseline(),
        weibull.ModifiedKumaraswamyWeibullBaseline(),
        gamma.GeneralizedGammaBaseline(),
        gamma.GeneralizedFBaseline(),
        hypertabastic.HypertabasticBaseline(),
        hypertabastic.ScaledHypertabasticBaseline(),
    )
}

# Names that a parameter cannot have, because they identify other blocks of coefficients.
_RESERVED_NAMES = {"baseline", "time", "odds", "hazard", "probit", "frailty", "slopes", "cure"}


def is_built_in(baseline: Baseline) -> bool:
    """Return whether `baseline` is in `BASELINES` or a spline, rather than user-defined."""
    return type(baseline) in {Spline, *map(type, BASELINES.values())}


def find_baseline(choice: object) -> Baseline:
    """Return the baseline for a name, a string like "spline:hazard:2", a class or an instance."""
    if isinstance(choice, type) and issubclass(choice, Baseline):
        choice = choice()
    if isinstance(choice, Baseline):
        # A copy, so that a later change to the user's object cannot alter a finished fit.
        return _validate_baseline(copy.deepcopy(choice))
    name = str(choice).strip().lower()
    if name in BASELINES:
        return BASELINES[name]
    if not name.startswith("spline"):
        raise make_unknown_name_error("baseline", choice, [*BASELINES, "spline:hazard:2"])
    match = re.fullmatch(r"spline(?::([a-z]+))?(?::([0-9]{1,6}))?", name)
    if match is None:
        raise DataError(
            f"Cannot read the baseline {choice!r}. Write a spline as spline:SCALE:KNOTS, "
            "such as spline:hazard:2."
        )
    scale, knot_count = match.groups()
    return Spline(int(knot_count or 2), scale or "hazard")


def _validate_baseline(baseline: Baseline) -> Baseline:
    """Return `baseline` if it has parameters, all with distinct names that are not reserved."""
    parameters = baseline.parameters
    if not isinstance(parameters, tuple | list) or not all(
        isinstance(parameter, Parameter) for parameter in parameters or [None]
    ):
        raise DataError(
            f"The baseline {baseline.name} must list its parameters, as in "
            'parameters = (hz.Positive("rate"), hz.Real("shift")).'
        )
    names = [parameter.name for parameter in parameters]
    if len(set(names) - _RESERVED_NAMES) < len(names):
        raise DataError(
            f"The parameters of {baseline.name} are named {names}. Give each a distinct name, "
            f"other than {', '.join(sorted(_RESERVED_NAMES))}."
        )
    return baseline
