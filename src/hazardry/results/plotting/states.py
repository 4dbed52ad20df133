"""Plots of competing-risks and multi-state models."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from hazardry.arrays import FloatArray
from hazardry.errors import DataError
from hazardry.plots import style
from hazardry.plots.states import draw_stacked_probabilities, draw_state_curves
from hazardry.prediction.request import validate_grid
lazy from hazardry.results.multistate import MultiState

# The default number of times in a predicted curve. More make it smoother and slower to compute.
_TIME_COUNT = 60
# An exponent above 1 concentrates those times near the start.
_GRID_EXPONENT = 1.5
# The Aalen-Johansen estimate is a step function, so it needs a finer grid.
_OBSERVED_TIME_COUNT = 400
# The default number of posterior draws. More make the bands smoother and slower to compute.
_DRAW_COUNT = 200


def plot_states(
    model: MultiState,
    kind: str,
    ax: Axes | None,
    *,
    times: ArrayLike | None = None,
    **options: Any,
) -> Axes:
    """Plot the quantity `kind` for each state, or for "stacked" the stacked state probabilities.

    `options` are passed to `predict`, or to `contrast` if they include `between`.
    """
    grid = _build_state_time_grid(model, times, options.get("given", 0))
    if model._is_sampled:
        options.setdefault("draws", _DRAW_COUNT)
    is_stacked = kind == "stacked"
    quantity = "probability" if is_stacked else kind
    ylabel = style.format_quantity(kind)
    reference_value = None
    if "between" in options:
        table = model.contrast(quantity, times=grid, **options)
        scale = options.get("scale", "difference")
        ylabel += f" {scale}"
        reference_value = 1.0 if scale == "ratio" else 0.0
    else:
        options.setdefault("average", options.get("data") is None)
        table = model.predict(quantity, times=grid, **options)
    group_count = len(table.row.unique())
    max_group_count = 1 if is_stacked else len(style.GROUP_LINE_STYLES)
    if group_count > max_group_count:
        raise DataError(
            f"The {kind} plot would have {group_count:,} groups; the limit is {max_group_count}. "
            "Pass fewer rows in `data`, or fewer groups in `by`."
        )
    states = list(model.states)
    style.check_curve_count(len(states))
    if is_stacked:
        probabilities = table.estimate.to_numpy().reshape(len(states), -1)
        return draw_stacked_probabilities(
            probabilities, grid, states, ax, reference_value=reference_value
        )
    observed = _estimate_observed_probabilities(model, kind, grid, options)
    if observed is not None:
        observed = observed[observed.state.isin(table.state)]
    return draw_state_curves(
        table, grid, states, ax, ylabel=ylabel, observed=observed, reference_value=reference_value
    )


def _build_state_time_grid(model: MultiState, times: ArrayLike | None, origin: float) -> FloatArray:
    """Return several `times` sorted, or a grid from `origin` to one time (by default the last)."""
    if times is None:
        grid = np.array([max(fit._training.time_range[1] for fit in model.fits.values())])
    else:
        grid = np.sort(validate_grid("plot", "times", times))
    if len(grid) == 1:
        grid = origin + (grid - origin) * np.linspace(0, 1, _TIME_COUNT) ** _GRID_EXPONENT
    return grid


def _estimate_observed_probabilities(
    model: MultiState, kind: str, grid: FloatArray, options: Mapping[str, Any]
) -> pd.DataFrame | None:
    """Return the Aalen-Johansen estimates over `grid`, or None if they are not comparable.

    They require probabilities for the unchanged training rows, with times from the origin.
    """
    transitions = model._transition_data
    is_comparable = (
        kind in ("probability", "incidence")
        and transitions
        and transitions.transitions[0].outcome_from_origin
        and not options.keys() & {"data", "at", "between", "standardise"}
    )
    if not is_comparable:
        return None
    row_options = {name: options[name] for name in ("by", "start", "given") if name in options}
    times = np.linspace(grid[0], grid[-1], _OBSERVED_TIME_COUNT)
    return model.aalen_johansen(times, **row_options)
