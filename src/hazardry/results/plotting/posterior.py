"""Plots of a posterior: its chains, its checks against the data, and Bayes factors."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from hazardry.bayes.predictive_criteria import MAX_PARETO_K
from hazardry.data.columns.name_lists import to_name_list
from hazardry.data.groups import GroupedRows
from hazardry.errors import DataError, make_unknown_name_error
from hazardry.nonparametric.product_limit import ProductLimitEstimator
from hazardry.plots import style
from hazardry.plots.chains import PANEL_KINDS, draw_chains, draw_pairs
from hazardry.plots.posterior import (
    draw_bayes_factors,
    draw_pointwise_diagnostic,
    draw_predictive_check,
    mark_unreliable,
)
from hazardry.prediction.intervals.arguments import validate_draws
from hazardry.prediction.row_options import RowOptions
from hazardry.results.plotting.contrasts import RATIO_KINDS
from hazardry.results.plotting.curves import CURVE_KINDS
from hazardry.results.plotting.fit import plot_fit
from hazardry.results.plotting.observed import tabulate_observed_curve
from hazardry.simulation.resimulation import OutcomeSimulator, expand_rows_by_count
from hazardry.summaries.coefficients import ReportedCoefficients
from hazardry.summaries.posterior_tables import to_natural_draws
lazy from hazardry.results.posterior import Posterior
lazy from hazardry.results.prediction import GroupColumns

_CHAIN_KINDS = (*PANEL_KINDS, "pairs")
_PREDICTIVE_KINDS = ("posterior_predictive", "prior_predictive")
_POSTERIOR_KINDS = (*_CHAIN_KINDS, *_PREDICTIVE_KINDS, "pareto_k", "outliers")
# The kinds of `plot_fit` that make predictions, and so take the option `draws`.
_PREDICTION_KINDS = {*CURVE_KINDS, *RATIO_KINDS, "phases", "surface", "velocity", "acceleration"}

# Each parameter adds a panel, or a row of panels, so this limits the size of a plot of the chains.
_MAX_PLOTTED_PARAMETERS = 12
# The default number of draws times the number of distinct rows, which determines a curve's cost.
_ROW_DRAW_BUDGET = 200_000
# Within these bounds on the number of draws, a band is smooth whatever that budget allows.
_DRAW_COUNT_BOUNDS = (200, 2000)
# A surface has many curves and no band, so it uses fewer draws.
_MAX_SURFACE_DRAWS = 50
# A row is flagged if the Bayes factor in favor of its being an outlier exceeds this.
_OUTLIER_BAYES_FACTOR = 3


def plot_posterior(posterior: Posterior, kind: str, ax: Axes | None, **options: Any) -> Axes:
    """Draw the plot of this `kind`, with a warning in the title if the draws are unreliable."""
    if kind in _CHAIN_KINDS:
        if ax is not None:
            raise DataError(f"The {kind} plot creates a panel for each parameter. Omit `ax`.")
        ax = _plot_chains(posterior, kind, **options)
    elif kind in _PREDICTIVE_KINDS:
        source = posterior.prior if kind == "prior_predictive" else posterior
        ax = _plot_predictive_check(source, ax, **options)
    elif kind == "pareto_k":
        table = posterior._get_predictive_criteria(options.pop("by", None)).table
        ax = draw_pointwise_diagnostic(
            table.iloc[:, 0], table.pareto_k.to_numpy(), MAX_PARETO_K, "Pareto k", ax, **options
        )
    elif kind == "outliers":
        table = posterior.outliers()
        evidence = -2 * np.log(table.bayes_factor.to_numpy())
        threshold = 2 * np.log(_OUTLIER_BAYES_FACTOR)
        ylabel = "Evidence of an outlier, -2 log Bayes factor"
        ax = draw_pointwise_diagnostic(table.row, evidence, threshold, ylabel, ax, **options)
    else:
        if kind in _PREDICTION_KINDS:
            options = add_default_draw_count(posterior, options)
        if kind == "surface":
            options["draws"] = min(options["draws"], _MAX_SURFACE_DRAWS)
        ax = plot_fit(posterior, kind, ax, others=_POSTERIOR_KINDS, **options)
    if posterior.status == "unreliable":
        mark_unreliable(ax)
    return ax


def add_default_draw_count(posterior: Posterior, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return `options` with a default for `draws`, which is smaller for an average of many rows."""
    if options.get("data") is None:
        profile_count = len(posterior._training.require_data().covariate_frame.drop_duplicates())
    else:
        profile_count = 1
    draw_count = np.clip(_ROW_DRAW_BUDGET // max(profile_count, 1), *_DRAW_COUNT_BOUNDS)
    return {"draws": int(draw_count), **options}


def _plot_chains(
    posterior: Posterior, kind: str, parameters: str | Sequence[str] | None = None
) -> Axes:
    """Plot the draws of `parameters` on a new figure, and return its first panel."""
    coefficients = posterior._coefficients
    indices = _select_parameter_indices(coefficients, parameters)
    min_count = 2 if kind == "pairs" else 1
    if not min_count <= len(indices) <= _MAX_PLOTTED_PARAMETERS:
        raise DataError(
            f"The {kind} plot takes {min_count} to {_MAX_PLOTTED_PARAMETERS} parameters, but got "
            f'{len(indices)}. Select them as in parameters=["baseline", "arm"].'
        )
    draws = to_natural_draws(coefficients, posterior._draws.pooled).T[indices]
    labels = [coefficients.labels[index] for index in indices]
    is_divergent = posterior._draws.statistics["diverging"]
    if kind == "pairs":
        return draw_pairs(draws, labels, is_divergent.ravel())
    return draw_chains(kind, draws.reshape(-1, *is_divergent.shape), labels, is_divergent)


def _select_parameter_indices(
    coefficients: ReportedCoefficients, parameters: str | Sequence[str] | None
) -> list[int]:
    """Return the indices of the free parameters whose label, block or term is in `parameters`.

    None selects every free parameter that is not derived from others.
    """
    free_rows = {index: row for index, row in enumerate(coefficients.rows) if not row.is_fixed}
    if parameters is None:
        return [index for index, row in free_rows.items() if not row.is_derived]
    names_by_index = {
        index: {coefficients.labels[index], row.block, row.term} for index, row in free_rows.items()
    }
    requested_names = set(to_name_list(parameters))
    for name in requested_names.difference(*names_by_index.values()):
        valid_names = [coefficients.labels[index] for index in free_rows]
        raise make_unknown_name_error("free parameter", name, valid_names)
    return [index for index, names in names_by_index.items() if names & requested_names]


def _plot_predictive_check(
    posterior: Posterior,
    ax: Axes | None,
    *,
    by: GroupColumns = None,
    draws: int = 50,
    seed: int = 0,
) -> Axes:
    """Plot the Kaplan-Meier curves of `draws` simulated data sets and of the training data."""
    draw_count, rng = validate_draws(draws, seed)
    data = posterior._training.require_data()
    prediction_data = posterior._select_rows(None, RowOptions(average=True, by=by))
    group_labels = prediction_data.labels
    style.check_curve_count(len(group_labels))
    assert prediction_data.groups is not None
    observed_curves = _tabulate_survival(GroupedRows(data, prediction_data.groups, group_labels))
    # A row with a count gets that many simulated outcomes.
    expanded_data = expand_rows_by_count(data)
    expanded_groups = prediction_data.groups.repeat(data.counts.astype(int))

    def iter_replicates() -> Iterator[list[pd.DataFrame]]:
        for coefficients in posterior._build_credible_method(
            {"draws": draw_count}
        ).draws.coefficients:
            outcome = OutcomeSimulator(posterior._model.with_coefficients(coefficients)).draw(rng)
            replicate = replace(expanded_data, outcome=outcome)
            yield _tabulate_survival(GroupedRows(replicate, expanded_groups, group_labels))

    source = "prior" if posterior._draws.prior_only else "posterior"
    labels = [
        label if to_name_list(by) else f"Simulated from the {source}" for label in group_labels.row
    ]
    end_time = data.time_range[1]
    return draw_predictive_check(observed_curves, iter_replicates(), labels, ax, end_time=end_time)


def _tabulate_survival(grouped_rows: GroupedRows) -> list[pd.DataFrame]:
    """Return the curve frame of each group's Kaplan-Meier estimate."""
    return [
        tabulate_observed_curve("survival", ProductLimitEstimator(risk_sets, 0))
        for risk_sets in grouped_rows.iter_risk_sets()
    ]


def plot_bayes_factors(table: pd.DataFrame, ax: Axes | None) -> Axes:
    """Plot a ranking's `table` of Bayes factors, labeled by the text columns that vary."""
    names = table.select_dtypes(exclude="number")
    names = names.loc[:, (names.nunique() > 1) | (len(names) == 1)]
    return draw_bayes_factors(table, [" ".join(row) for row in names.to_numpy()], ax)
