"""Conversion of a fit to the parameterizations of flexsurv, survreg and lifelines."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from hazardry.arrays import NumericArray
from hazardry.errors import DataError, format_list, make_unknown_name_error
from hazardry.estimation.fitted_model import FittedModel
from hazardry.numerics.complex_step import compute_complex_step_jacobian
from hazardry.summaries.coefficients import ReportedCoefficients

_COMMON_FAMILIES = ["exponential", "weibull", "lognormal", "loglogistic"]
_FAMILIES_BY_PACKAGE = {
    "flexsurv": [*_COMMON_FAMILIES, "gompertz", "gamma", "gengamma", "genf", "spline"],
    "survreg": _COMMON_FAMILIES,
    "lifelines": [*_COMMON_FAMILIES, "gengamma"],
}
# The structures under which a family equals the other packages' model. A family that is not listed
# needs its default structure.
_STRUCTURES_BY_FAMILY: dict[str, tuple[str, ...]] = {
    "exponential": ("ph", "aft"),
    "weibull": ("ph", "aft"),
    "gompertz": ("ph",),
    "loglogistic": ("aft", "po"),
}
# Replaces the log of a parameter that is 0, so that the complex step stays finite.
_MIN_LOG_VALUE = -1e300


def convert_to_convention(fitted_model: FittedModel, package: str) -> pd.DataFrame:
    """Return the parameters as `package` reports them, in columns term, estimate and std_error."""
    if package not in _FAMILIES_BY_PACKAGE:
        raise make_unknown_name_error("package", package, _FAMILIES_BY_PACKAGE)
    layout, training = fitted_model.estimate.layout, fitted_model.training
    family = layout.model.baseline.name.split(":")[0]
    families = _FAMILIES_BY_PACKAGE[package]
    structures = _STRUCTURES_BY_FAMILY.get(family, (layout.model.baseline.default_structure,))
    is_supported = (
        layout.model.is_baseline_only
        and layout.stratum_count == 1
        and set(layout.blocks) <= set(layout.structure.blocks)
        and family in families
        and (layout.structure.name in structures or not layout.blocks)
    )
    if not is_supported:
        raise DataError(
            f"Only these baselines can be converted to {package}, under their usual structures and "
            f"with no frailty, cure, strata or terms on a shape: {format_list(families, 12)}."
        )
    if layout.centered_blocks != set(layout.blocks) and layout.reference.any():
        raise DataError(f'{package} has its baseline at zero. Fit the model with reference="zero".')
    zero_reference_estimate = replace(
        fitted_model.estimate, layout=replace(layout, reference=0 * layout.reference)
    )
    coefficients = ReportedCoefficients(
        zero_reference_estimate, training.design, training.eventless_levels
    )
    parameter_count = len(layout.model.parameters)
    names = [row.term for row in coefficients.rows]

    def convert_values(values: NumericArray) -> dict[str, Any]:
        theta, effects = (
            dict(zip(names[segment], values[segment], strict=True))
            for segment in (slice(parameter_count), slice(parameter_count, None))
        )
        return _convert_parameters(package, family, layout.structure.name, theta, effects)

    values = coefficients.values.clip(min=_MIN_LOG_VALUE)
    jacobian = compute_complex_step_jacobian(
        lambda points: np.array([list(convert_values(point).values()) for point in points]), values
    ).T
    is_fixed = np.array([row.is_fixed for row in coefficients.rows])[:, None]
    covariance_factor = np.where(is_fixed, 0, coefficients.covariance_factor)
    # Zero derivatives are skipped, so that a NaN row affects only the terms that depend on it.
    standard_errors = [
        np.linalg.norm(gradient[gradient != 0] @ covariance_factor[gradient != 0]) or np.nan
        for gradient in jacobian
    ]
    estimates = convert_values(values)
    return pd.DataFrame(
        {
            "term": list(estimates),
            "estimate": list(estimates.values()),
            "std_error": standard_errors,
        }
    )


def _convert_parameters(
    package: str, family: str, structure: str, theta: Mapping[str, Any], effects: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the terms of `package` by name. In `theta`, positive parameters are logs."""
    if family == "spline":
        return _merge_terms(theta, effects)
    # log T = location + scale V, where V has a standard distribution.
    has_mu = "mu" in theta
    location = theta["mu"] if has_mu else -theta["kappa"]
    log_scale = theta.get("sigma", -theta.get("alpha", 0))
    scale = np.exp(log_scale)
    location_effects = {
        name: -effect * (1 if structure == "aft" else scale) for name, effect in effects.items()
    }
    if package == "survreg":
        terms = _merge_terms({"(Intercept)": location}, location_effects)
        return terms if family == "exponential" else terms | {"Log(scale)": log_scale}
    if package == "lifelines":
        if has_mu:
            location_name, shape_name = "mu_", "sigma_"
        elif family == "loglogistic":
            location_name, shape_name = "alpha_", "beta_"
        else:
            location_name, shape_name = "lambda_", "rho_"
        location_terms = _merge_terms({"Intercept": location}, location_effects)
        terms = {f"{location_name}:{name}": value for name, value in location_terms.items()}
        if family != "exponential":
            terms[f"{shape_name}:Intercept"] = log_scale if has_mu else -log_scale
        return terms | ({"lambda_:Intercept": theta["Q"]} if "Q" in theta else {})
    # The remaining cases are flexsurv's.
    if has_mu:
        names = ("meanlog", "sdlog") if family == "lognormal" else ("mu", "sigma")
        terms = dict(zip(names, (location, scale), strict=True))
        if "Q" in theta:
            terms["Q"] = theta["Q"]
        if "P" in theta:
            terms["P"] = np.exp(theta["P"])
        return _merge_terms(terms, location_effects)
    shape_terms = {} if family == "exponential" else {"shape": theta.get("a", 1 / scale)}
    if family not in ("weibull", "loglogistic"):
        return _merge_terms(shape_terms | {"rate": np.exp(-location)}, effects)
    if structure == "ph":
        return _merge_terms(shape_terms | {"scale": np.exp(-location / scale)}, effects)
    return _merge_terms(shape_terms | {"scale": np.exp(location)}, location_effects)


def _merge_terms(parameters: Mapping[str, Any], effects: Mapping[str, Any]) -> dict[str, Any]:
    """Return both mappings as one, with backticks around an effect that has a parameter's name."""
    quoted_effects = {
        f"`{name}`" if name in parameters else name: value for name, value in effects.items()
    }
    return {**parameters, **quoted_effects}
