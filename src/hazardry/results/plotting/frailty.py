"""Plots of a fitted frailty."""

from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from hazardry.errors import make_unknown_name_error
from hazardry.plots import style
from hazardry.plots.frailty import draw_caterpillar, draw_survivor_frailties
from hazardry.prediction.row_options import RowOptions
from hazardry.results.plotting.curves import build_time_grid, format_profile_labels
lazy from hazardry.results.regression import Regression


def plot_frailties(
    fit: Regression, ax: Axes | None, *, term: str = "intercept", level: float = 0.95
) -> Axes:
    """Plot each group's random effect of `term` with its interval, as a caterpillar plot."""
    table = fit.frailties(level=level)
    if term not in set(table.term):
        raise make_unknown_name_error("random effect", term, table.term.unique())
    label = "Hazard ratio" if fit._model.frailty.acts_on == "hazard" else "Speed-up of time"
    if term != "intercept":
        label += f" for each unit of {term}"
    return draw_caterpillar(
        table[table.term == term],
        ax,
        xlabel=f"{label} ({level:.0%} interval)",
        ylabel=fit._training.roles.get("group", "Row"),
    )


def plot_survivor_frailties(
    fit: Regression, ax: Axes | None, *, data: object = None, times: ArrayLike | None = None
) -> Axes:
    """Plot the frailty among survivors over time, for each distinct covariate profile of `data`."""
    covariates = fit._select_rows(data, RowOptions(net=fit._training.has_background)).frame
    grid = build_time_grid(fit, "hazard", times, data)
    profiles = covariates.drop_duplicates() if covariates.shape[1] else covariates[:1]
    style.check_curve_count(len(profiles))
    table = fit.frailty_among_survivors(profiles, times=grid)
    return draw_survivor_frailties(table, grid, format_profile_labels(profiles), ax)
