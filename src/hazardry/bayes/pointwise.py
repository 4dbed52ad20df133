"""The log-likelihood of each row, or of each group with its frailty integrated out."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array, lax

from hazardry.arrays import FloatArray, IndexArray
from hazardry.bayes.posterior_density import needs_group_integrals, pack_grouped_data
from hazardry.data.columns.conversion import raise_for_invalid_rows
from hazardry.data.model_data import ModelData
from hazardry.errors import DataError
from hazardry.estimation.fitted_model import FittedModel
from hazardry.likelihood import kernels
from hazardry.likelihood.accumulator import DerivativeAccumulator
from hazardry.likelihood.blocks import make_blocks
from hazardry.likelihood.curves import evaluate_log_likelihood_terms
from hazardry.likelihood.traced.traced_likelihood import StaticConfig, TracedData, TracedLikelihood
from hazardry.model.layout import ParameterLayout
from hazardry.model.padded_layout import PaddedLayout
from hazardry.runtime.compilation import copy_to_device, run_program
from hazardry.runtime.progress import create_progress_bar
from hazardry.runtime.threads import get_thread_count, map_in_threads

# The number of units that are evaluated together, which bounds a (draw_count, unit_count) array.
_UNIT_CHUNK_SIZE = 512
# The number of draws in one compiled call. It is fixed, so that one program serves any draw count.
_DRAW_BATCH_SIZE = 50
# A thread's task evaluates as many draws as fill this many kernel calls.
_KERNEL_CALLS_PER_TASK = 4


def _compute_log_integrals(
    static_config: StaticConfig, traced_data: TracedData, padded_draws: Array
) -> Any:
    """Return each component's log integrals, with shape (draw_count, group_capacity)."""

    def integrate_groups(padded_coefficients: Array) -> list[Array]:
        return [
            TracedLikelihood(static_config, traced_data, padded_coefficients).compute_log_integrals(
                index
            )
            for index in range(len(traced_data.components))
        ]

    return lax.map(integrate_groups, padded_draws)


def _sample_effects_on_grid(
    static_config: StaticConfig, traced_data: TracedData, padded_draws: Array, uniforms: Array
) -> Any:
    """Sample each group's effects by inverting their distribution on a randomly shifted grid.

    `uniforms` has shape (draw_count, 1 + effect_count, group_capacity). Along its second axis, the
    first entry selects a node and the others shift the grid.
    """

    def sample_groups(arguments: tuple[Array, Array]) -> Array:
        padded_coefficients, uniform = arguments
        likelihood = TracedLikelihood(static_config, traced_data, padded_coefficients)
        log_weights, effects = likelihood.evaluate_on_grid(0, uniform[1:, None] - 0.5)
        cumulative = lax.associative_scan(jnp.add, jnp.exp(log_weights - log_weights.max(axis=0)))
        node_indices = (cumulative < uniform[0] * cumulative[-1]).sum(axis=0)
        return jnp.take_along_axis(effects, node_indices[None, None], axis=1)[:, 0].T

    return lax.map(sample_groups, (padded_draws, uniforms))


def _sum_by_unit(terms: FloatArray, unit_indices: IndexArray, chunk: slice) -> FloatArray:
    """Sum `terms` with shape (draw_count, row_count) into the units of `chunk`."""
    unit_count = chunk.stop - chunk.start
    flat_indices = np.arange(len(terms))[:, None] * unit_count + (unit_indices - chunk.start)
    sums = np.bincount(flat_indices.ravel(), terms.ravel(), len(terms) * unit_count)
    return np.asarray(sums, dtype=float).reshape(-1, unit_count)


class PointwiseLikelihood:
    """The log-likelihood of each unit that leave-one-out cross-validation omits.

    The units are the values of the column `by`. By default they are the model's groups or subjects
    if it has any, and otherwise its rows. Quadrature rules are centered at `mode_coefficients`.

    Attributes:
        kind: "row" or "group".
        labels: The label of each unit.
        counts: The frequency weight of each unit.
        chunks: Consecutive slices of the units, to be evaluated one at a time.
    """

    def __init__(
        self,
        layout: ParameterLayout,
        data: ModelData,
        mode_coefficients: FloatArray,
        by: str | None = None,
    ) -> None:
        self._layout = layout
        self._data = data
        self._mode_coefficients = mode_coefficients
        group_column = data.roles.get("group") or data.roles.get("subject")
        has_default_units = by in (None, group_column)
        self.kind = "row" if data.group is None else "group"
        self.labels = data.labels.to_flat_index() if data.group is None else data.group_labels
        self._unit_indices = np.arange(len(data.counts)) if data.group is None else data.group
        if not has_default_units:
            if layout.frailty and data.group is not None:
                raise DataError(
                    f"This model's likelihood factorizes only by {group_column!r}, but `by` is "
                    f"{by!r}. Omit `by`."
                )
            column = data.table.select([str(by)])[str(by)]
            self._unit_indices, labels = pd.factorize(column, sort=True)
            raise_for_invalid_rows(
                self._unit_indices < 0, column, "Every row needs a group", "Fill it in."
            )
            self.kind = "group"
            self.labels = pd.Index(np.asarray(labels))
        unit_count = len(self.labels)
        self._row_order = np.argsort(self._unit_indices, kind="stable")
        self._unit_starts = np.searchsorted(
            self._unit_indices[self._row_order], np.arange(unit_count + 1)
        )
        # A count replicates a row or a subject, but within a group it replicates only the member.
        counts_replicate_units = has_default_units and "group" not in data.roles
        self.counts = (
            data.counts[self._row_order[self._unit_starts[:-1]]]
            if counts_replicate_units
            else np.ones(unit_count)
        )
        edges = [*range(0, unit_count, _UNIT_CHUNK_SIZE), unit_count]
        self.chunks = [slice(*pair) for pair in itertools.pairwise(edges)]

    @classmethod
    def from_model(cls, fitted_model: FittedModel, by: str | None = None) -> PointwiseLikelihood:
        """Return the pointwise likelihood of the training data, centered at the estimate."""
        estimate = fitted_model.estimate
        return cls(estimate.layout, fitted_model.require_training_data(), estimate.coefficients, by)

    def iter_chunks(self, title: str) -> Iterator[slice]:
        """Yield `chunks`, with a progress bar that has this `title`."""
        with create_progress_bar(len(self.chunks), title) as progress_bar:
            for chunk in self.chunks:
                yield chunk
                progress_bar.update()

    def _get_row_indices(self, chunk: slice) -> IndexArray:
        return self._row_order[self._unit_starts[chunk.start] : self._unit_starts[chunk.stop]]

    def evaluate(self, coefficients: FloatArray, chunk: slice) -> FloatArray:
        """Return the log-likelihoods of the units in `chunk`, with shape (draw_count, unit_count).

        `coefficients` has shape (draw_count, coefficient_count).
        """
        row_indices = self._get_row_indices(chunk)
        data = self._data.take(row_indices)
        unit_indices = self._unit_indices[row_indices]
        row_weights = data.counts / self.counts[unit_indices]
        if needs_group_integrals(self._layout, data):
            log_integrals = self._evaluate_groups(coefficients, data)
            if data.group is not None:
                return log_integrals
            return _sum_by_unit(log_integrals * row_weights, unit_indices, chunk)
        values = np.zeros((len(coefficients), chunk.stop - chunk.start))
        for block in make_blocks(data.outcome, data.covariates, row_weights):
            batch_size = max(
                _KERNEL_CALLS_PER_TASK * kernels.KERNEL_CAPACITY // block.inputs.shape[1], 1
            )
            batches = np.split(coefficients, range(batch_size, len(coefficients), batch_size))
            terms = map_in_threads(
                functools.partial(evaluate_log_likelihood_terms, self._accumulator, block),
                batches,
                get_thread_count(),
            )
            values += _sum_by_unit(np.concatenate(terms), unit_indices[block.row_indices], chunk)
        return values

    @functools.cached_property
    def _accumulator(self) -> DerivativeAccumulator:
        return DerivativeAccumulator(self._layout, np.eye(self._layout.size))

    def _run_in_batches(
        self,
        program: Callable[..., Any],
        static_config: StaticConfig,
        traced_data: TracedData,
        coefficients: FloatArray,
        *per_draw_arrays: FloatArray,
    ) -> list[Any]:
        """Return the result of `program` for each batch of draws.

        The last batch is padded by repeating the last draw, and the caller must trim it.
        """
        padded_draws = PaddedLayout(self._layout).to_padded(coefficients)
        device_data = copy_to_device(traced_data)
        draw_count = len(padded_draws)

        def run_batch(start: int) -> Any:
            indices = np.arange(start, start + _DRAW_BATCH_SIZE).clip(max=draw_count - 1)
            arguments = (array[indices] for array in (padded_draws, *per_draw_arrays))
            return run_program(program, static_config, device_data, *arguments)

        return map_in_threads(run_batch, range(0, draw_count, _DRAW_BATCH_SIZE), get_thread_count())

    def _evaluate_groups(self, coefficients: FloatArray, data: ModelData) -> FloatArray:
        """Return each group's marginal log-likelihood, with shape (draw_count, group_count)."""
        static_config, traced_data, group_indices = pack_grouped_data(
            self._layout, data, self._mode_coefficients
        )
        values = np.zeros((len(coefficients), len(group_indices[0])))
        batches = self._run_in_batches(
            _compute_log_integrals, static_config, traced_data, coefficients
        )
        components = zip(*batches, strict=True)
        # A second component is the probability of surviving to entry, which divides the first.
        for sign, indices, component in zip((1, -1), group_indices, components, strict=False):
            values[:, indices] += sign * np.concatenate(component)[: len(values), : len(indices)]
        return values

    def sample_effects(self, coefficients: FloatArray, chunk: slice, seed: int) -> FloatArray:
        """Sample the frailty effects of the units in `chunk`, conditional on their rows.

        There is one sample for each row of `coefficients`, so the result has shape
        (draw_count, unit_count, effect_count).
        """
        data = self._data.take(self._get_row_indices(chunk))
        static_config, traced_data, group_indices = pack_grouped_data(
            self._layout, data, self._mode_coefficients
        )
        effect_count = 1 + len(self._layout.random_slopes)
        shape = len(coefficients), 1 + effect_count, len(traced_data.components[0].weights)
        uniforms = np.random.default_rng([seed, chunk.start]).random(shape)
        batches = self._run_in_batches(
            _sample_effects_on_grid, static_config, traced_data, coefficients, uniforms
        )
        return np.asarray(np.concatenate(batches)[: len(coefficients), : len(group_indices[0])])

    def compute_totals(self, coefficients: FloatArray) -> FloatArray:
        """Return the log-likelihood of all the data at each row of `coefficients`."""
        sums = [
            self.evaluate(coefficients, chunk) @ self.counts[chunk]
            for chunk in self.iter_chunks("Evaluating draws")
        ]
        return np.asarray(np.sum(sums, axis=0))
