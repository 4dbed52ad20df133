"""A posterior's parameters as a coefficient table, and as an ArviZ data tree."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.base import array_stats
from xarray.core import indexing

from hazardry.arrays import FloatArray
from hazardry.bayes.pointwise import PointwiseLikelihood
from hazardry.bayes.sampling import (
    CONSTANT_RANGE_TOLERANCE,
    PosteriorDraws,
    compute_mixing_diagnostics,
)
from hazardry.estimation.fitted_model import FittedModel
from hazardry.prediction.intervals.credible import CredibleIntervalMethod
from hazardry.runtime.context import entry_point
from hazardry.summaries.coefficients import ReportedCoefficients, build_wald_table, to_natural_scale


def to_natural_draws(coefficients: ReportedCoefficients, draws: FloatArray) -> FloatArray:
    """Return `draws` of the coefficients as reported parameters, on their natural scale.

    The result has shape (draw_count, parameter_count).
    """
    return np.asarray(to_natural_scale(coefficients.rows, coefficients.to_reported(draws).T).T)


def build_posterior_table(
    coefficients: ReportedCoefficients,
    draws: PosteriorDraws,
    interval_method: CredibleIntervalMethod,
) -> pd.DataFrame:
    """Return each parameter's posterior mean, standard deviation, interval and diagnostics."""
    rows = coefficients.rows
    unconstrained = coefficients.to_reported(draws.pooled)
    natural = to_natural_draws(coefficients, draws.pooled)
    is_free = np.ptp(unconstrained, axis=0) > CONSTANT_RANGE_TOLERANCE
    is_free &= [not row.is_fixed for row in rows]
    # The ratios come from the unconstrained summaries. The other columns are replaced below.
    limits = np.where(is_free, interval_method.summarize_sample(unconstrained)[1:], np.nan)
    table = build_wald_table(rows, unconstrained.mean(axis=0), np.zeros(len(rows)), limits)
    table = table.drop(columns="p_value")
    table["estimate"] = np.where(is_free, natural.mean(axis=0), natural[0])
    table["std_error"] = np.where(is_free, natural.std(axis=0, ddof=1), np.nan)
    natural_limits = interval_method.summarize_sample(natural)[1:]
    table[["lower", "upper"]] = np.where(is_free, natural_limits, np.nan).T
    sample_shape = draws.coefficients.shape[:2]
    diagnostics = compute_mixing_diagnostics(unconstrained.T[is_free].reshape(-1, *sample_shape))
    for name, column in diagnostics.items():
        table.loc[is_free, name] = column
    table["median"] = np.median(natural, axis=0)
    has_mcse = is_free & np.isfinite(table.std_error)
    table.loc[has_mcse, "mcse"] = array_stats.mcse(natural.T[has_mcse].reshape(-1, *sample_shape))
    return table


class _LazyUnitArray(xr.backends.BackendArray):
    """An array with shape (chain_count, draw_count, unit_count, ...) that is computed on access.

    `compute_chunk` returns the pooled draws for one of the `chunks` of units. It is called only for
    the chunks that an index touches.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        chunks: list[slice],
        compute_chunk: Callable[[slice], FloatArray],
    ) -> None:
        self.shape = shape
        self.dtype = np.dtype(float)
        self._chunks = chunks
        self._compute_chunk = compute_chunk

    def __getitem__(self, key: Any) -> Any:
        support = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._compute_selection)

    @entry_point
    def _compute_selection(self, key: tuple[Any, ...]) -> FloatArray:
        """Return the values at an outer index, which has one independent indexer for each axis."""
        axis_indices = [np.arange(size)[index] for size, index in zip(self.shape, key, strict=True)]
        chains, draws, units, *trailing = map(np.atleast_1d, axis_indices)
        selection = np.empty([len(indices) for indices in (chains, draws, units, *trailing)])
        for chunk in self._chunks:
            if (is_in_chunk := (units >= chunk.start) & (units < chunk.stop)).any():
                values = self._compute_chunk(chunk).reshape(*self.shape[:2], -1, *self.shape[3:])
                chunk_units = units[is_in_chunk] - chunk.start
                selection[:, :, is_in_chunk] = values[np.ix_(chains, draws, chunk_units, *trailing)]
        return selection.reshape([len(indices) for indices in axis_indices if indices.ndim])

    def to_variable(self, *dimensions: str) -> xr.Variable[Any, Any]:
        """Return a lazy, cached variable whose `dimensions` follow "chain" and "draw"."""
        array = indexing.MemoryCachedArray(indexing.LazilyIndexedArray(self))
        return xr.Variable(("chain", "draw", *dimensions), array)


def _sample_unstandardized_effects(
    pointwise: PointwiseLikelihood,
    draws: PosteriorDraws,
    unstandardize_matrix: FloatArray,
    chunk: slice,
) -> FloatArray:
    """Return the group effects of `chunk` at each draw, in the units of the raw covariates."""
    effects = pointwise.sample_effects(draws.pooled, chunk, draws.seed)
    return np.asarray(effects @ unstandardize_matrix.T)


def build_data_tree(
    fitted_model: FittedModel, coefficients: ReportedCoefficients, draws: PosteriorDraws
) -> xr.DataTree:
    """Return the draws in ArviZ's schema, with one posterior variable for each block.

    The log-likelihood and the group effects are included only if the model has its training data
    and the draws are not from the prior alone.
    """
    sample_shape = draws.coefficients.shape[:2]
    rows = coefficients.rows
    values = to_natural_draws(coefficients, draws.pooled).reshape(*sample_shape, -1)
    sample_coords = {"chain": np.arange(sample_shape[0]), "draw": np.arange(sample_shape[1])}
    posterior = xr.Dataset(coords=sample_coords)
    for block in dict.fromkeys(row.block for row in rows if not row.is_fixed):
        indices = [
            index for index, row in enumerate(rows) if row.block == block and not row.is_fixed
        ]
        posterior.coords[f"{block}_term"] = [rows[index].term for index in indices]
        posterior[block] = ("chain", "draw", f"{block}_term"), values[:, :, indices]
    statistics = {
        name: (("chain", "draw"), statistic.copy()) for name, statistic in draws.statistics.items()
    }
    groups = {"posterior": posterior, "sample_stats": xr.Dataset(statistics, sample_coords)}
    if fitted_model.training.data is not None and not draws.prior_only:
        pointwise = PointwiseLikelihood.from_model(fitted_model)
        unit_coords = {pointwise.kind: pointwise.labels.to_numpy()}
        shape = (*sample_shape, len(pointwise.labels))
        log_likelihood = _LazyUnitArray(
            shape, pointwise.chunks, functools.partial(pointwise.evaluate, draws.pooled)
        )
        groups["log_likelihood"] = xr.Dataset(
            {"outcome": log_likelihood.to_variable(pointwise.kind)}, sample_coords | unit_coords
        )
        groups["constant_data"] = xr.Dataset(
            {"count": (pointwise.kind, pointwise.counts)}, unit_coords
        )
        if fitted_model.has_shared_frailty:
            distribution = fitted_model.frailty.distribution
            sample_chunk = functools.partial(
                _sample_unstandardized_effects, pointwise, draws, distribution.unstandardize_matrix
            )
            effects = _LazyUnitArray(
                (*shape, distribution.effect_count), pointwise.chunks, sample_chunk
            )
            posterior.coords.update(unit_coords | {"effect": distribution.effect_names})
            posterior["group_effects"] = effects.to_variable(pointwise.kind, "effect")
    return xr.DataTree.from_dict(groups)
