"""The coefficient table and its covariance, in the parameterization that is reported.

A value is unconstrained if it is on the scale of estimation (the log, for a positive parameter),
and natural once it is transformed back.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hazardry.arrays import BoolArray, FloatArray, NumericArray
from hazardry.data.dependence import EventlessLevel
from hazardry.data.design import Design
from hazardry.estimation.mle import FLAT_TOLERANCE, MleResult
from hazardry.model.cure import CURE, INTERCEPT
from hazardry.model.layout import Effect, ParameterLayout
from hazardry.model.parameters import LOG_ZERO, Parameter, Real
from hazardry.model.reference_profile import to_reference_profile
from hazardry.numerics.complex_step import compute_complex_step_jacobian
from hazardry.numerics.critical_values import compute_critical_value
from hazardry.numerics.linear_map import LinearMap

_REAL_PARAMETER = Real("")
# The confidence level of a table whose limits the caller does not supply.
_DEFAULT_LEVEL = 0.95
# A log-scale parameter that is less sensitive than this to the coefficients is constant.
_MIN_LOG_SENSITIVITY = 1e-12
# The exponential of a larger magnitude is close to overflow or underflow in double precision.
_MAX_LOG_MAGNITUDE = 700


@dataclass(frozen=True)
class CoefficientRow:
    """The description of one row of the coefficient table."""

    block: str
    term: str
    # Transforms the row's unconstrained value to its natural scale.
    parameter: Parameter = _REAL_PARAMETER
    is_fixed: bool = False
    is_derived: bool = False
    # Whether the row belongs to a factor level or a stratum without events.
    is_eventless: bool = False
    ratio_kind: str | None = None

    @property
    def is_cure_intercept(self) -> bool:
        """Whether the row is the intercept of the cure block, in any stratum."""
        return self.block == CURE and self.term.partition("[")[0] == INTERCEPT


class ReportedCoefficients:
    """A fit's parameters: the baseline's at the reference profile, the effects, then the frailty's.

    Attributes:
        rows: The description of each parameter.
        values: The unconstrained estimates.
        covariance_factor: A factor F of their covariance F F', with a row for each parameter. The
            row is NaN if the parameter has no valid standard error.
        standard_errors: The norms of those rows.
        is_diverging: Whether each parameter changes along a flat direction of the likelihood, so
            that the data do not identify it.
    """

    def __init__(
        self, estimate: MleResult, design: Design, eventless_levels: Sequence[EventlessLevel]
    ) -> None:
        self._layout = layout = estimate.layout
        self._effects = effects = sorted(
            (*layout.effects, *layout.fixed_effects),
            key=lambda effect: (list(design.blocks).index(effect.block), effect.column),
        )
        self.rows = [
            *_build_baseline_rows(layout, design, eventless_levels),
            *_build_effect_rows(layout, effects, design, eventless_levels),
            *_build_frailty_rows(layout),
        ]
        self._is_log_scale = np.array([row.parameter.is_log_scale for row in self.rows])
        zero_indices = [
            *(index for index, value in layout.fixed_parameters.items() if value == LOG_ZERO),
            *estimate.boundary_indices,
        ]
        self.values = _to_reported(layout, effects, estimate.coefficients[None], zero_indices)[0]
        jacobian = LinearMap(compute_complex_step_jacobian(self.to_reported, estimate.coefficients))
        flat_sensitivity = np.linalg.norm(jacobian.apply(estimate.flat_directions.T).T, axis=1)
        sensitivity = np.linalg.norm(jacobian.apply(estimate.unit_steps.T).T, axis=1)
        is_finite = np.isfinite(self.values)
        self.is_diverging: BoolArray = (flat_sensitivity > FLAT_TOLERANCE * sensitivity) & is_finite
        has_error = is_finite & ~self.is_diverging
        has_error &= sensitivity > _MIN_LOG_SENSITIVITY * self._is_log_scale
        has_error &= [not (row.is_fixed or row.is_eventless) for row in self.rows]
        has_plateau = bool(estimate.follow_up.has_plateau)
        has_error &= [row.block != CURE or has_plateau for row in self.rows]
        has_error &= estimate.status != "unbounded" and not estimate.is_degenerate
        self.covariance_factor = np.where(
            has_error[:, None], jacobian.apply(estimate.covariance_factor.T).T, np.nan
        )
        if not estimate.covariance_factor.shape[1]:
            self.covariance_factor = np.full((len(self.rows), 1), np.nan)
        self.standard_errors: FloatArray = np.linalg.norm(self.covariance_factor, axis=1)

    def to_reported(self, coefficients: NumericArray) -> NumericArray:
        """Return the unconstrained parameters, with shape (point_count, parameter_count).

        `coefficients` has shape (point_count, coefficient_count).
        """
        return _to_reported(self._layout, self._effects, coefficients, [])

    @property
    def labels(self) -> list[str]:
        """The "block:term" label of each row, such as "baseline:kappa" or "hazard:age"."""
        return [f"{row.block}:{row.term}" for row in self.rows]

    @property
    def is_out_of_range(self) -> bool:
        """Whether a positive parameter is too large or too small for a floating-point number."""
        log_values = self.values[self._is_log_scale & ~self.is_diverging]
        return bool((np.abs(log_values[np.isfinite(log_values)]) > _MAX_LOG_MAGNITUDE).any())

    def tabulate(self, limits: FloatArray | None = None) -> pd.DataFrame:
        """Return the coefficient table, with Wald intervals unless `limits` replaces them.

        `limits` is unconstrained, and has shape (2, parameter_count).
        """
        return build_wald_table(self.rows, self.values, self.standard_errors, limits)

    def compute_covariance(self) -> pd.DataFrame:
        """Return the delta-method covariance of the estimated parameters, on the natural scale."""
        is_estimated = [not (row.is_fixed or row.is_derived) for row in self.rows]
        derivatives = _compute_transform_derivatives(self.rows, self.values)
        factor = (self.covariance_factor * derivatives[:, None])[is_estimated]
        labels = pd.Index(self.labels)[is_estimated]
        return pd.DataFrame(factor @ factor.T, index=labels, columns=labels)


def to_natural_scale(rows: Sequence[CoefficientRow], values: NumericArray) -> NumericArray:
    """Transform unconstrained `values`, whose first axis matches `rows`, to the natural scale."""
    return np.array(
        [row.parameter.to_constrained(value) for row, value in zip(rows, values, strict=True)]
    )


def _compute_transform_derivatives(
    rows: Sequence[CoefficientRow], values: FloatArray
) -> FloatArray:
    """Return the derivative of each row's natural value with respect to its unconstrained one."""
    return np.array(
        [
            compute_complex_step_jacobian(row.parameter.to_constrained, np.array([value]))[0, 0]
            for row, value in zip(rows, values, strict=True)
        ]
    )


def build_wald_table(
    rows: Sequence[CoefficientRow],
    values: FloatArray,
    standard_errors: FloatArray,
    limits: FloatArray | None = None,
) -> pd.DataFrame:
    """Return the coefficient table for unconstrained `values` and `standard_errors`.

    `limits`, also unconstrained and with shape (2, parameter_count), replaces the 95% Wald limits.
    """
    if limits is None:
        margins = compute_critical_value(_DEFAULT_LEVEL) * standard_errors
        limits = values + np.outer([-1, 1], margins)
    lower, upper = limits
    ratio_kinds = [row.ratio_kind for row in rows]
    # A time ratio is the reciprocal of an acceleration factor.
    signs = np.array(
        [np.nan if kind is None else -1 if kind.startswith("time") else 1 for kind in ratio_kinds]
    )
    is_tested = [
        row.block not in ("baseline", "frailty") and not row.is_cure_intercept for row in rows
    ]
    # A decreasing transform swaps the limits.
    natural_lower, natural_upper = np.sort(
        [to_natural_scale(rows, lower), to_natural_scale(rows, upper)], axis=0
    )
    z_scores = np.where(is_tested, np.abs(values) / standard_errors, np.nan)
    columns = {
        "block": [row.block for row in rows],
        "term": [row.term for row in rows],
        "estimate": to_natural_scale(rows, values),
        "std_error": standard_errors * np.abs(_compute_transform_derivatives(rows, values)),
        "lower": natural_lower,
        "upper": natural_upper,
        "ratio": np.exp(signs * values),
        "ratio_lower": np.exp(np.minimum(signs * lower, signs * upper)),
        "ratio_upper": np.exp(np.maximum(signs * lower, signs * upper)),
        "ratio_kind": ratio_kinds,
        "p_value": [math.erfc(z_score / math.sqrt(2)) for z_score in z_scores],
    }
    return pd.DataFrame(columns)


def _to_reported(
    layout: ParameterLayout,
    effects: Sequence[Effect],
    coefficients: NumericArray,
    zero_indices: Sequence[int],
) -> NumericArray:
    """Return the unconstrained parameters, with shape (point_count, parameter_count).

    The model's parameters at `zero_indices` are exactly 0, so their logs are -inf.
    """
    theta = to_reference_profile(layout, coefficients)
    theta[list(zero_indices)] = -np.inf
    frailty_start = layout.model.frailty_slice.start
    baseline = np.array([*theta[:frailty_start], *layout.model.derive_parameters(list(theta))])
    effect_indices = {
        effect: index for index, effect in enumerate(layout.effects, layout.intercept_count)
    }
    columns = list(baseline.transpose(2, 0, 1).reshape(-1, len(coefficients)))
    for effect in effects:
        if effect in effect_indices:
            columns.append(coefficients[:, effect_indices[effect]])
        else:
            columns.append(np.full(len(coefficients), layout.fixed_effects[effect]))
    if layout.frailty:
        columns += layout.frailty.distribution.to_reported(list(theta[frailty_start:, :, 0]))
    return np.array(columns).T


def _build_baseline_rows(
    layout: ParameterLayout, design: Design, eventless_levels: Sequence[EventlessLevel]
) -> list[CoefficientRow]:
    """Return the rows of the baseline, the cure intercept and derived parameters, by stratum."""
    parameters = layout.model.without_frailty().parameters
    return [
        CoefficientRow(
            CURE if parameter.name == CURE else "baseline",
            (INTERCEPT if parameter.name == CURE else parameter.name) + suffix,
            parameter=parameter,
            is_fixed=index in layout.fixed_parameters and index < len(parameters),
            is_derived=index >= len(parameters),
            is_eventless=any(level.stratum == stratum for level in eventless_levels),
        )
        for stratum, suffix in enumerate([f"[{label}]" for label in design.stratum_labels] or [""])
        for index, parameter in enumerate((*parameters, *layout.model.baseline.derived_parameters))
    ]


def _build_effect_rows(
    layout: ParameterLayout,
    effects: Sequence[Effect],
    design: Design,
    eventless_levels: Sequence[EventlessLevel],
) -> list[CoefficientRow]:
    """Return a row for each of `effects`, with the interpretation of its exponential, if any."""
    eventless_columns = {name for level in eventless_levels for name in level.columns}
    # A covariate that also acts on a baseline parameter has no constant ratio.
    ancillary_columns = {
        effect.column
        for effect in effects
        if effect.block in layout.ancillary_blocks.keys() - {CURE}
    }
    cure, basis_columns = layout.model.cure, design.basis_columns
    rows = []
    for effect in effects:
        ratio_kind: str | None
        if cure and effect.block == CURE:
            ratio_kind = "odds ratio of cure" if cure.kind == "mixture" else "hazard ratio"
        elif effect.block in layout.ancillary_blocks:
            parameter = layout.model.parameters[layout.ancillary_blocks[effect.block]]
            ratio_kind = f"ratio of {parameter.name}" if parameter.is_log_scale else None
        elif effect.column in ancillary_columns:
            ratio_kind = None
        else:
            ratio_kind = layout.structure.blocks[effect.block].ratio_kind
        name = design.names[effect.column]
        if name in basis_columns:
            ratio_kind = None
        if ratio_kind and cure and effect.block in layout.structure.blocks:
            ratio_kind += " among the uncured" if cure.kind == "mixture" else " of the latent times"
        if ratio_kind and layout.frailty:
            ratio_kind += ", conditional on the frailty"
        rows.append(
            CoefficientRow(
                effect.block,
                name,
                is_fixed=effect in layout.fixed_effects,
                is_eventless=name in eventless_columns,
                ratio_kind=ratio_kind,
            )
        )
    return rows


def _build_frailty_rows(layout: ParameterLayout) -> list[CoefficientRow]:
    if not layout.frailty:
        return []
    parameters = layout.frailty.distribution.reported_parameters
    return [
        CoefficientRow("frailty", parameter.name, parameter, index in layout.fixed_parameters)
        for index, parameter in enumerate(parameters, layout.model.frailty_slice.start)
    ]
