"""The log-likelihood of independent rows, with its exact gradient and Hessian."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial

import numpy as np

from hazardry.arrays import FloatArray, IndexArray
from hazardry.data.model_data import ModelData
from hazardry.likelihood import kernels
from hazardry.likelihood.accumulator import DerivativeAccumulator
from hazardry.likelihood.base import Likelihood
from hazardry.likelihood.block_packing import pack_blocks
from hazardry.likelihood.blocks import RowBlock
from hazardry.likelihood.frailty.batches import sort_by_group
from hazardry.model.layout import ParameterLayout
from hazardry.numerics.derivatives import build_pair_indices
from hazardry.optimize.evaluation import BatchEvaluation
from hazardry.runtime.threads import get_thread_count, map_in_threads

# Below this cost (terms times points times `relative_cost`), synchronizing threads takes longer
# than they save.
_THREADING_COST_THRESHOLD = 3 * kernels.KERNEL_CAPACITY
# A sum is rejected if its terms' magnitudes exceed it by this factor. Cancellation has then
# removed six of its digits.
_MAX_CANCELLATION_RATIO = 1e6


class IndependentLikelihood(Likelihood):
    """The log-likelihood of independent rows at points `x`, whose coefficients are `x @ basis`.

    With `conditional`, any frailty is fixed at 1. Otherwise it is integrated out of each row.
    """

    def __init__(
        self,
        layout: ParameterLayout,
        blocks: Sequence[RowBlock],
        basis: FloatArray,
        *,
        conditional: bool = False,
    ) -> None:
        self.layout = layout
        self.blocks = blocks
        self.term_count = sum(block.term_count for block in blocks)
        self.has_delayed_entry = any(block.inputs[0].min() < 0 for block in blocks)
        self._is_conditional = conditional
        self._accumulator = DerivativeAccumulator(layout, basis)

    @cached_property
    def _packed_blocks(self) -> list[RowBlock]:
        """The distinct terms of `blocks`, in as few blocks as the kernels allow."""
        return pack_blocks([block.deduplicate() for block in self.blocks])

    @cached_property
    def _cost_per_point(self) -> float:
        distinct_count = sum(block.term_count for block in self._packed_blocks)
        return distinct_count * self.layout.model.relative_cost

    def __call__(self, points: FloatArray) -> BatchEvaluation:
        expanded = points @ self._accumulator.point_expansion
        is_threaded = self._cost_per_point * len(points) > _THREADING_COST_THRESHOLD
        thread_count = get_thread_count() if is_threaded else 1
        tasks = self._split_tasks(len(points), thread_count)
        if not is_threaded:
            results = [self._run_tasks(expanded, tasks)]
        else:
            # A static assignment fixes the order of summation, so results do not depend on timing.
            assignments = [tasks[i::thread_count] for i in range(min(thread_count, len(tasks)))]
            results = map_in_threads(partial(self._run_tasks, expanded), assignments, thread_count)
        total = self._accumulator.finalize([subtotal for subtotal, _ in results])
        if self.has_delayed_entry:
            reject_cancellation(total, sum(magnitude for _, magnitude in results), self.term_count)
        return total

    @property
    def independent(self) -> IndependentLikelihood:
        return self

    def _split_tasks(self, point_count: int, thread_count: int) -> list[tuple[RowBlock, slice]]:
        """Return pairs of a block and a slice of the points, of about one kernel call each."""
        tasks = []
        for block in self._packed_blocks:
            points_per_call = max(kernels.KERNEL_CAPACITY // block.term_count, 1)
            task_count = math.ceil(point_count / points_per_call)
            if len(self._packed_blocks) < thread_count:
                task_count = min(math.ceil(task_count / thread_count) * thread_count, point_count)
            bounds = [point_count * i // task_count for i in range(task_count + 1)]
            tasks += [(block, slice(*pair)) for pair in itertools.pairwise(bounds)]
        return tasks

    def _evaluate_block(self, block: RowBlock, expanded: FloatArray) -> FloatArray:
        """Return the kernel's outputs, with shape (output_count, point_count, term_count)."""
        return kernels.run_kernel(
            block.kernel,
            self.layout,
            self._accumulator.compute_channels(block, expanded),
            block.inputs[:, None],
            conditional=self._is_conditional,
            offsets=block.offsets,
        )

    def _run_tasks(
        self, expanded: FloatArray, tasks: Sequence[tuple[RowBlock, slice]]
    ) -> tuple[BatchEvaluation, FloatArray]:
        """Return the sum over `tasks`, with derivatives in the `expanded` coefficients.

        With delayed entry, the second result is each point's sum of absolute terms.
        """
        total = BatchEvaluation.zeros(*expanded.shape)
        magnitudes = np.zeros(len(expanded))
        for task_block, point_slice in tasks:
            block = self._accumulator.attach_time_offsets(task_block, expanded[point_slice])
            outputs = self._evaluate_block(block, expanded[point_slice])
            self._accumulator.accumulate(total, point_slice, block, outputs)
            if self.has_delayed_entry:
                magnitudes[point_slice] += np.abs(outputs[0]).sum(axis=1)
        return total, magnitudes

    def iter_scores(self, point: FloatArray) -> Iterator[tuple[IndexArray | slice, FloatArray]]:
        accumulator = self._accumulator
        expanded = point[None] @ accumulator.point_expansion
        for block in (accumulator.attach_time_offsets(block, expanded) for block in self.blocks):
            outputs = self._evaluate_block(block, expanded)
            jacobian = accumulator.point_expansion[
                :, accumulator.get_stratum_selection(block.stratum)
            ]
            gradients = accumulator.expand_gradients(block, outputs[1:])[:, 0]
            yield block.row_indices, jacobian @ gradients

    def sum_influences(
        self, point: FloatArray, covariance_factor: FloatArray, data: ModelData
    ) -> FloatArray:
        """Avoid the dense scores of every row if the design matrix is sparse."""
        if data.covariates.design_matrix.sparse_column_count:
            if data.independent_units is not None:
                return np.asarray(
                    covariance_factor.T @ self._sum_unit_scores(point, data.independent_units)
                )
            if not self.has_delayed_entry:
                # Each row is one term. A count stands for that many rows, which divide its score.
                middle = self._sum_products(
                    point,
                    self.blocks,
                    lambda block, scores: scores / np.sqrt(data.counts[block.row_indices]),
                )
                variances, axes = np.linalg.eigh(covariance_factor.T @ middle @ covariance_factor)
                return np.asarray(axes * np.sqrt(np.maximum(variances, 0)))
        return super().sum_influences(point, covariance_factor, data)

    def _sum_unit_scores(self, point: FloatArray, units: IndexArray) -> FloatArray:
        """Return the scores summed by the codes `units`, shape (coefficient_count, unit_count)."""
        accumulator = self._accumulator
        expanded = point[None] @ accumulator.point_expansion
        sums = np.zeros((accumulator.expanded_count, 1, units.max() + 1))
        for unit_block in (sort_by_group(block, units) for block in self.blocks):
            block = accumulator.attach_time_offsets(unit_block.terms, expanded)
            derivatives = self._evaluate_block(block, expanded)[1:]
            unit_block.add_group_sums(
                sums,
                accumulator.sum_gradients(block, derivatives, unit_block.group_starts),
                accumulator.get_stratum_selection(block.stratum),
            )
        return np.asarray(accumulator.point_expansion @ sums[:, 0])

    def sum_normalized_score_products(self, point: FloatArray) -> FloatArray:
        """Return the sum of the outer products of the terms' scores at `point`.

        Each term is scaled so that its directional derivatives have unit norm, and is omitted if
        they are not finite.
        """

        def normalize_scores(_: RowBlock, scores: FloatArray) -> FloatArray:
            normalized = scores / np.linalg.norm(scores, axis=0)
            return np.where(np.isfinite(normalized).all(axis=0), normalized, 0)

        return self._sum_products(point, self._packed_blocks, normalize_scores)

    def _sum_products(
        self,
        point: FloatArray,
        blocks: Sequence[RowBlock],
        rescale: Callable[[RowBlock, FloatArray], FloatArray],
    ) -> FloatArray:
        """Return the sum of the outer products of the scores of `blocks`, at the cost of a Hessian.

        `rescale` receives the directional derivatives, shape (direction_count, 1, term_count).
        """
        accumulator = self._accumulator
        expanded = point[None] @ accumulator.point_expansion
        total = BatchEvaluation.zeros(*expanded.shape)
        for block in (accumulator.attach_time_offsets(block, expanded) for block in blocks):
            outputs = self._evaluate_block(block, expanded)
            count = len(self.layout.expansion.tangent_matrix) + bool(block.time_offset)
            scores = rescale(block, outputs[1 : 1 + count])
            # In place of the second derivatives, the products take the same chain rule.
            products = np.zeros(outputs.shape)
            left, right = np.triu_indices(count)
            pair_outputs = 1 + count + build_pair_indices(count)[left, right]
            products[pair_outputs] = scores[left] * scores[right]
            accumulator.accumulate(total, slice(None), block, products)
        return np.asarray(accumulator.finalize([total]).hessians[0])


def reject_cancellation(
    total: BatchEvaluation, magnitudes: FloatArray | float, term_count: int
) -> None:
    """Set to -inf the values of `total` that are far smaller than their sums of absolute terms.

    H(exit) - H(entry) is rounding error when both are very large, and can give a false maximum.
    """
    is_accurate = magnitudes < _MAX_CANCELLATION_RATIO * (np.abs(total.values) + term_count)
    total.values[~is_accurate] = -np.inf
