"""The nonparametric and semiparametric methods that parametric models are checked against."""

import dataclasses
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from hazardry.arrays import IndexArray
from hazardry.data.columns.conversion import normalize_column
from hazardry.data.columns.name_lists import to_name_list
from hazardry.data.design import Design
from hazardry.data.groups import read_grouped_rows
from hazardry.data.model_data import build_model_data
from hazardry.data.options import NONPARAMETRIC_DATA_OPTIONS, parse_data_options, validate_roles
from hazardry.data.population.life_table import LifeTable
from hazardry.data.population.standard_population import encode_standard_levels, validate_standard
from hazardry.data.population.time_units import TIME_UNITS
from hazardry.data.risk_sets import iter_group_indices, require_exact_times
from hazardry.data.table import Table
from hazardry.errors import DataError, format_list, make_unknown_name_error
from hazardry.filesystem.paths import apply_encoding
from hazardry.nonparametric.cox import TIE_METHODS, maximize_partial_likelihood
from hazardry.nonparametric.log_rank import LOG_RANK_METHODS, compute_log_rank_statistic
from hazardry.nonparametric.pohar_perme import combine_net_survival, estimate_net_survival
from hazardry.nonparametric.product_limit import ProductLimitEstimator
from hazardry.numerics.chi_square import compute_chi_square_p_value
from hazardry.numerics.critical_values import compute_critical_value
from hazardry.prediction.request import validate_grid
from hazardry.results.cox import Cox
from hazardry.results.factories import build_cox, build_kaplan_meier, build_test
from hazardry.results.hypothesis import Test
from hazardry.results.kaplan_meier import KaplanMeier
from hazardry.runtime.context import entry_point


def _collect_roles(
    strata: str | Sequence[str] | None = None, **columns_by_role: str | None
) -> dict[str, str]:
    """Return the column of each role. Each strata column after the first has a numbered role."""
    strata_columns = [strata] if isinstance(strata, pd.Series) else to_name_list(strata) or [None]
    roles = validate_roles({"strata": strata_columns[0], **columns_by_role})
    for index, name in enumerate(strata_columns[1:], 2):
        roles[f"strata {index}"] = validate_roles({"strata": name})["strata"]
    return roles


def _read_columns(table: Table, names: Sequence[str]) -> dict[str, pd.Series[Any]]:
    return {str(name): normalize_column(column) for name, column in table.select(names).items()}


def _encode_strata(table: Table, names: Sequence[str]) -> IndexArray | None:
    """Return each row's index among the combinations of the columns `names`, if there are any."""
    columns = _read_columns(table, names)
    if not columns:
        return None
    design = Design({}, list(columns), NONPARAMETRIC_DATA_OPTIONS)
    design.fit_strata(columns)
    return design.encode_strata(columns)


@entry_point
def kaplan_meier(
    formula: str,
    data: object,
    *,
    weights: str | None = None,
    sampling_weights: str | None = None,
    level: float = 0.95,
    scale: str = "loglog",
    encoding: str | None = None,
) -> KaplanMeier:
    """Compute Kaplan-Meier and Nelson-Aalen estimates for each combination of the terms' values.

    Args:
        weights: A column of counts. Fractional counts are treated as `sampling_weights`.
        sampling_weights: A column of survey or matching weights. Standard errors are then robust.
        level: The confidence level of the intervals.
        scale: The scale on which the intervals are symmetric: "loglog", "log" (R's default) or
            "plain".
        encoding: The text encoding of a data file. By default it is detected.
    """
    roles = _collect_roles(weights=weights, sampling_weights=sampling_weights)
    groups = read_grouped_rows(formula, apply_encoding(data, encoding), roles)
    require_exact_times(groups.rows.outcome, "The Kaplan-Meier estimate")
    groups.rows.warn()
    critical_value = compute_critical_value(level)
    curves = [
        ProductLimitEstimator(risk_sets, critical_value, scale)
        for risk_sets in groups.iter_risk_sets()
    ]
    return build_kaplan_meier(groups, curves)


@entry_point
def pohar_perme(
    formula: str,
    data: object,
    *,
    background: LifeTable,
    time_unit: str,
    times: ArrayLike,
    weights: str | None = None,
    sampling_weights: str | None = None,
    standardise: Mapping[str, Mapping[Any, float]] | None = None,
    level: float = 0.95,
    encoding: str | None = None,
) -> pd.DataFrame:
    """Compute Pohar Perme's estimate of net survival at `times`, for each combination of the terms.

    `standardise` gives weights for averaging the estimates over the levels of one column, as in
    {"age_group": {"young": 0.4, "old": 0.6}}. The other arguments are as for `kaplan_meier`.
    """
    data_options = parse_data_options({"background": background, "time_unit": time_unit})
    if not (life_table := data_options.life_table):
        raise DataError("The Pohar Perme estimate needs `background` as an hz.LifeTable.")
    if life_table.time_scale == "age":
        raise DataError(
            "The Pohar Perme estimate is of survival since diagnosis. Pass the time since "
            'diagnosis, and a life table without time_scale="age".'
        )
    standard_column, level_weights = (
        (None, {}) if standardise is None else validate_standard(standardise)
    )
    roles = _collect_roles(standard_column, weights=weights, sampling_weights=sampling_weights)
    data_options = dataclasses.replace(data_options, is_nonparametric=True)
    groups = read_grouped_rows(formula, apply_encoding(data, encoding), roles, data_options)
    rows = groups.rows
    time_grid = validate_grid("estimate", "times", times)
    require_exact_times(rows.outcome, "The Pohar Perme estimate")
    rows.warn()
    population_hazard = life_table.build_population_hazard(
        _read_columns(rows.table, life_table.inputs), TIME_UNITS[time_unit], len(rows.counts)
    )
    critical_value = compute_critical_value(level)
    life_table.check_follow_up(rows.table, rows.outcome, time_unit)
    level_codes = np.zeros_like(groups.groups)
    if standard_column:
        level_codes = encode_standard_levels(
            rows.table, standard_column, level_weights, groups.groups
        )
    standard_weights = np.array(list(level_weights.values()) or [1], float)
    standard_weights /= standard_weights.sum()
    tables: list[Mapping[str, Any]] = []
    for group_indices in iter_group_indices(groups.groups, len(level_codes)):
        estimates = [
            estimate_net_survival(rows, population_hazard, group_indices[level_indices], time_grid)
            for level_indices in iter_group_indices(level_codes[group_indices], len(group_indices))
        ]
        tables.append(combine_net_survival(estimates, standard_weights, time_grid, critical_value))
    return groups.stack_tables(tables)


@entry_point
def ttt(
    formula: str,
    data: object,
    *,
    weights: str | None = None,
    sampling_weights: str | None = None,
    encoding: str | None = None,
) -> pd.DataFrame:
    """Compute the scaled total time on test of each group, allowing for censoring.

    As a function of `failed`, it is concave if the hazard increases and convex if it decreases.
    """
    data = apply_encoding(data, encoding)
    return kaplan_meier(formula, data, weights=weights, sampling_weights=sampling_weights).ttt


@entry_point
def logrank(
    formula: str,
    data: object,
    *,
    method: str = "logrank",
    rho: float = 0,
    strata: str | Sequence[str] | None = None,
    weights: str | None = None,
    sampling_weights: str | None = None,
    encoding: str | None = None,
) -> Test:
    """Test that groups have the same survival.

    Args:
        method: How event times are weighted: "logrank" (equally), "wilcoxon" (by the number at
            risk, as in SAS and Stata), "tarone_ware" (by its square root) or "peto" (by survival).
        rho: Multiplies the weights by this power of the pooled survival, as in R's survdiff; 1
            gives "peto".
        strata: One or more columns within whose combinations the groups are compared.

    The other arguments are as for `kaplan_meier`.
    """
    if method not in LOG_RANK_METHODS:
        raise make_unknown_name_error("method", method, LOG_RANK_METHODS)
    if not (isinstance(rho, Real) and 0 <= float(rho) < np.inf):
        raise DataError(f"`rho` must be a finite non-negative number, but is {rho!r}.")
    roles = _collect_roles(strata, weights=weights, sampling_weights=sampling_weights)
    groups = read_grouped_rows(formula, apply_encoding(data, encoding), roles)
    rows = groups.rows
    require_exact_times(rows.outcome, "The log-rank test")
    rows.warn()
    stratum = _encode_strata(rows.table, to_name_list(strata))
    at_risk_power, survival_power = LOG_RANK_METHODS[method]
    statistic, df, observed, expected = compute_log_rank_statistic(
        groups, stratum, at_risk_power, survival_power + rho
    )
    if not df:
        raise DataError(
            "The log-rank test needs two groups that are at risk together, but there are none "
            f"among: {format_list(groups.labels.row)}. Name the groups after the ~."
        )
    group_sizes = np.bincount(groups.groups, rows.counts)
    return build_test(
        name=f"{method}{f' with rho = {rho:g}' if rho else ''}, {formula}",
        statistic=statistic,
        df=df,
        p_value=compute_chi_square_p_value(statistic, df),
        null_distribution="chi-square",
        test_notes=rows.notes,
        table=groups.labels.assign(n=group_sizes, observed=observed, expected=expected),
    )


@entry_point
def cox(
    formula: str,
    data: object,
    *,
    ties: str = "efron",
    strata: str | Sequence[str] | None = None,
    weights: str | None = None,
    sampling_weights: str | None = None,
    cluster: str | None = None,
    encoding: str | None = None,
) -> Cox:
    """Fit Cox's proportional hazards model.

    `ties` is "efron" or "breslow", and `strata` may name several columns. Fractional `weights` are
    treated as `sampling_weights`. The other arguments are as for `fit`.
    """
    if ties not in TIE_METHODS:
        raise make_unknown_name_error("method for ties", ties, TIE_METHODS)
    roles = _collect_roles(
        strata, weights=weights, sampling_weights=sampling_weights, cluster=cluster
    )
    data = apply_encoding(data, encoding)
    model_data = build_model_data(formula, data, ["hazard"], {}, roles, NONPARAMETRIC_DATA_OPTIONS)
    require_exact_times(model_data.outcome, "A Cox model")
    if set(model_data.design.names) <= model_data.design.offset_columns:
        raise DataError("A Cox model needs a covariate. With none, use hz.kaplan_meier.")
    model_data.warn()
    return build_cox(model_data, maximize_partial_likelihood(model_data, ties), ties)
