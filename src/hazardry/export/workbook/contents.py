"""Validates the arguments of `to_excel`, and computes the values that the workbook shows."""

import math
from collections.abc import Callable
from numbers import Real

import numpy as np

from hazardry.arrays import FloatArray
from hazardry.data.design import Covariates
from hazardry.data.training_set import TrainingSet
from hazardry.errors import DataError
from hazardry.estimation.monotonicity import build_monotonicity_constraints
from hazardry.export.workbook.profiles import build_profiles
from hazardry.export.workbook.sheets import WorkbookContents
from hazardry.model.layout import ParameterLayout
from hazardry.numerics.rounding import round_step
from hazardry.prediction.curves.parameter_values import ParameterValues
from hazardry.prediction.curves.row_curves import RowCurves

# The limit on cycle_count * profile_count, which is the number of rows of formulas.
MAX_TOTAL_CYCLES = 100_000
# The limit on draw_count * coefficient_count, which is the size of the Draws sheet.
MAX_DRAWN_VALUES = 5_000_000
# Rejection sampling fails for a spline if fewer than 1 in this many draws is valid.
_MAX_DRAW_BATCHES = 200
# The default `horizon`, as a multiple of the last observed time.
_DEFAULT_HORIZON_FACTOR = 3
# The default `cycle` is `horizon` divided by this, rounded down to 1, 2 or 5 times a power of ten.
_TARGET_CYCLE_COUNT = 100
# Keeps a rounding error in horizon / cycle from adding a cycle.
_CYCLE_COUNT_TOLERANCE = 1e-9


def build_workbook_contents(
    parameter_values: ParameterValues,
    draw_coefficients: Callable[[], FloatArray],
    training: TrainingSet,
    data: object,
    cycle: float | None,
    horizon: float | None,
    summary: str,
) -> WorkbookContents:
    """Return the values for a workbook with a curve for each profile in `data`.

    Args:
        parameter_values: The estimate, with a factor of its covariance.
        draw_coefficients: Returns new draws, of shape (draw_count, coefficient_count), per call.
        data: The covariates of the profiles, or None for the default profiles.
        summary: The text summary of the result.
    """
    layout = parameter_values.layout
    if layout.frailty:
        raise DataError(
            "A workbook cannot represent a frailty model, since a cell formula cannot integrate "
            "over the frailty. Fit the model without `frailty`."
        )
    if not np.isfinite(parameter_values.covariance_factor).all():
        raise DataError(
            "The likelihood is unbounded, so the estimates are invalid and cannot be exported. "
            "Use a simpler model."
        )
    for name, value in (("cycle", cycle), ("horizon", horizon)):
        if not (value is None or (isinstance(value, Real) and 0 < float(value) < math.inf)):
            raise DataError(f"`{name}` must be a time above 0, but is {value!r}.")
    horizon = horizon or _DEFAULT_HORIZON_FACTOR * training.time_range[1]
    cycle = cycle or round_step(horizon / _TARGET_CYCLE_COUNT)
    labels, covariates = build_profiles(training, data)
    draws = draw_coefficients()
    total_cycles = horizon / cycle * len(labels)
    if total_cycles > MAX_TOTAL_CYCLES or draws.size > MAX_DRAWN_VALUES:
        raise DataError(
            f"The workbook would have {total_cycles:,.0f} cycles over all profiles (limit "
            f"{MAX_TOTAL_CYCLES:,}) and {draws.size:,} drawn values (limit {MAX_DRAWN_VALUES:,}). "
            "Pass a longer `cycle`, an earlier `horizon` or fewer `draws`."
        )
    cycle_count = max(math.ceil(horizon / cycle - _CYCLE_COUNT_TOLERANCE), 1)
    times = cycle * np.arange(cycle_count + 1.0)
    curves = RowCurves(
        parameter_values.without_covariance, covariates, np.zeros(len(labels)), remaining=False
    )
    cumulative_hazard = np.nan_to_num(
        np.exp(curves.evaluate(np.log(times[None, 1:]))[0].value), nan=np.inf
    )
    covariate_sets = [covariates, training.data.covariates] if training.data else [covariates]
    if "background" in training.roles:
        labels = [f"net, {label}" for label in labels]
    return WorkbookContents(
        layout=layout,
        design=training.design,
        coefficients=parameter_values.coefficients[0],
        covariance_factor=parameter_values.covariance_factor,
        draws=_replace_invalid_draws(draws, draw_coefficients, layout, covariate_sets),
        profile_labels=labels,
        covariates=covariates,
        times=times,
        cumulative_hazard=np.pad(cumulative_hazard, [(0, 0), (1, 0)]),
        summary=summary,
    )


def _replace_invalid_draws(
    draws: FloatArray,
    draw_coefficients: Callable[[], FloatArray],
    layout: ParameterLayout,
    covariate_sets: list[Covariates],
) -> FloatArray:
    """Redraw the `draws` under which a spline's hazard is negative for any of `covariate_sets`."""
    identity, draw_count = np.eye(layout.size), len(draws)
    constraint_sets = [
        build_monotonicity_constraints(layout, identity, covariates)
        for covariates in covariate_sets
    ]
    valid_draws = draws[:0]
    for _ in range(_MAX_DRAW_BATCHES):
        for constraints in filter(None, constraint_sets):
            draws = draws[(constraints.compute_margins(draws) >= 0).all(axis=1)]
        valid_draws = np.vstack([valid_draws, draws])
        if len(valid_draws) >= draw_count:
            return valid_draws[:draw_count]
        draws = draw_coefficients()
    raise DataError(
        f"The spline's hazard is positive in only {len(valid_draws):,} of "
        f"{draw_count * _MAX_DRAW_BATCHES:,} draws. Use fewer knots, or profiles within the range "
        "of the training data."
    )
