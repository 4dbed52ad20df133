"""The marginal log-likelihood of groups that share a frailty, built on the row kernels."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from hazardry.arrays import FloatArray, IndexArray
from hazardry.likelihood import kernels
from hazardry.likelihood.accumulator import DerivativeAccumulator
from hazardry.likelihood.base import Likelihood
from hazardry.likelihood.frailty.batches import GroupBatch, GroupBlock
from hazardry.likelihood.independent import IndependentLikelihood, reject_cancellation
from hazardry.model.layout import ParameterLayout
from hazardry.optimize.evaluation import BatchEvaluation
from hazardry.runtime.threads import get_thread_count, map_in_threads


@dataclass(frozen=True)
class Grouping:
    """Groups of rows, and the method that integrates their frailty out."""

    batches: Sequence[GroupBatch]
    # The weight of each group, indexed by its code.
    weights: FloatArray
    # An index into `get_node_counts`, or None if the frailty's moments give the integral.
    quadrature_order: int | None
    # Whether each group is one subject, so that only the curves' shape identifies the frailty.
    is_individual: bool


class GroupLikelihood(Likelihood):
    """The base class of the integration methods. `independent` has the frailty fixed at 1."""

    def __init__(
        self,
        layout: ParameterLayout,
        grouping: Grouping,
        basis: FloatArray,
        independent: IndependentLikelihood,
    ) -> None:
        assert layout.frailty
        self.layout = layout
        self.grouping = grouping
        self.distribution = layout.frailty.distribution
        self.term_count = independent.term_count
        self._independent = independent
        self._basis = basis
        self._accumulator = DerivativeAccumulator(layout, basis)
        self._frailty_start = layout.model.frailty_slice.start
        # The index of the first frailty parameter among the expanded coefficients, if it is free.
        self._theta_index: int | None = None
        free_parameters = layout.free_parameters
        if self._frailty_start in free_parameters:
            index_from_end = free_parameters.index(self._frailty_start) - len(free_parameters)
            self._theta_index = int(layout.expansion.stratum_cells[0, index_from_end])

    @abstractmethod
    def _evaluate_batch(
        self, batch: GroupBatch, expanded: FloatArray, theta: FloatArray, *, with_scores: bool
    ) -> tuple[BatchEvaluation, FloatArray]:
        """Return the log-likelihood of `batch`, and each group's weighted score.

        Derivatives are in the `expanded` coefficients, and `theta` is the first frailty parameter
        at each point. The scores have shape (expanded_count, point_count, group_count), and may
        be empty unless `with_scores` is true.
        """

    @property
    def independent(self) -> IndependentLikelihood:
        return self._independent

    def _accumulate_gradients(
        self, sums: FloatArray, block: GroupBlock, derivatives: FloatArray
    ) -> None:
        """Add each group's gradient to `sums`, given its terms' directional `derivatives`."""
        block.add_group_sums(
            sums,
            self._accumulator.sum_gradients(block.terms, derivatives, block.group_starts),
            self._accumulator.get_stratum_selection(block.terms.stratum),
        )

    def _get_signed_weights(self, batch: GroupBatch) -> FloatArray:
        return np.asarray(batch.sign * self.grouping.weights[batch.codes])

    def _compute_frailty_theta(self, points: FloatArray) -> FloatArray:
        """Return the frailty's unconstrained parameters, shape (parameter_count, point_count).

        A distribution without parameters gets one row of zeros.
        """
        theta = self.layout.to_theta(points @ self._basis)[self._frailty_start :, :, 0]
        return theta if len(theta) else np.zeros((1, len(points)))

    def __call__(self, points: FloatArray) -> BatchEvaluation:
        theta = self._compute_frailty_theta(points)
        is_negligible = self.distribution.is_negligible(theta)
        evaluations = []
        if is_negligible.any():
            evaluations.append((is_negligible, self._independent(points[is_negligible])))
        if not is_negligible.all():
            marginal = self._evaluate_marginal(points[~is_negligible], theta[0, ~is_negligible])
            evaluations.append((~is_negligible, marginal))
        total = BatchEvaluation.zeros(*points.shape)
        for point_mask, evaluation in evaluations:
            for destination, values in zip(total, evaluation, strict=True):
                destination[point_mask] = values
        return total

    def _evaluate_marginal(self, points: FloatArray, theta: FloatArray) -> BatchEvaluation:
        """Return the sum over all the batches, at `points` whose frailty is not negligible."""
        expanded = points @ self._accumulator.point_expansion

        def evaluate_batch(batch: GroupBatch) -> BatchEvaluation:
            return self._evaluate_batch(batch, expanded, theta, with_scores=False)[0]

        thread_count = get_thread_count() if self.term_count > kernels.KERNEL_CAPACITY else 1
        subtotals = map_in_threads(evaluate_batch, self.grouping.batches, thread_count)
        total = self._accumulator.finalize(subtotals)
        magnitudes = sum(np.abs(subtotal.values) for subtotal in subtotals)
        reject_cancellation(total, magnitudes, self.term_count)
        return total

    def iter_scores(self, point: FloatArray) -> Iterator[tuple[IndexArray | slice, FloatArray]]:
        """Yield one weighted score for each group, which is attributed to its first row."""
        theta = self._compute_frailty_theta(point[None])
        expanded = point[None] @ self._accumulator.point_expansion
        if self.distribution.is_negligible(theta)[0]:
            yield from self._independent.iter_scores(point)
            return
        for batch in self.grouping.batches:
            scores = self._evaluate_batch(batch, expanded, theta[0], with_scores=True)[1][:, 0]
            yield batch.first_rows, self._accumulator.point_expansion @ scores


class MomentLikelihood(GroupLikelihood):
    """The marginal likelihood for a frailty Z on the hazard of exact and right-censored rows.

    A group contributes `sum(d log h) + log E[Z^D exp(-sZ)]`, where d is a row's event indicator, D
    is the group's event count and its exposure s is the sum of its cumulative hazards.
    """

    def _evaluate_batch(
        self, batch: GroupBatch, expanded: FloatArray, theta: FloatArray, *, with_scores: bool
    ) -> tuple[BatchEvaluation, FloatArray]:
        weights = self._get_signed_weights(batch)
        block_channels = [
            self._accumulator.compute_channels(block.terms, expanded) for block in batch.blocks
        ]
        exposure, log_exposure_gradients = self._sum_exposures(batch, block_channels)
        # The derivatives of the log moment are in log(exposure) and in theta.
        (
            log_moment,
            exposure_derivative,
            theta_derivative,
            exposure_curvature,
            mixed_derivative,
            theta_curvature,
        ) = self._differentiate_log_moments(batch, np.log(exposure), theta)

        # With each group's hazards multiplied by its posterior mean frailty, the rows' derivatives
        # sum to the group's, apart from the curvature of the log moment.
        log_mean = np.log(-exposure_derivative / exposure)
        total = BatchEvaluation.zeros(*expanded.shape)
        scores = np.zeros_like(log_exposure_gradients[: None if with_scores else 0])
        for block, channels in zip(batch.blocks, block_channels, strict=True):
            channels[self.layout.model.frailty_channels] += log_mean[:, block.group_indices]
            inputs = block.terms.inputs[:, None].copy()
            inputs[0] *= weights[block.group_indices]
            outputs = kernels.run_kernel(
                block.terms.kernel, self.layout, channels, inputs, conditional=True
            )
            self._accumulator.accumulate(total, slice(None), block.terms, outputs)
            if with_scores:
                self._accumulate_gradients(scores, block, outputs[1:])
        corrections = log_moment - batch.event_counts * log_mean - exposure_derivative
        total.values[:] += corrections @ weights
        gradients = log_exposure_gradients.transpose(1, 0, 2)
        curvature_weights = weights * (exposure_curvature - exposure_derivative)
        total.hessians[:] += (gradients * curvature_weights[:, None]) @ gradients.transpose(0, 2, 1)
        if (index := self._theta_index) is not None:
            total.gradients[:, index] += theta_derivative @ weights
            cross_terms = (gradients * (weights * mixed_derivative)[:, None]).sum(axis=2)
            total.hessians[:, index] += cross_terms
            total.hessians[:, :, index] += cross_terms
            total.hessians[:, index, index] += theta_curvature @ weights
            if with_scores:
                scores[index] += theta_derivative * weights
        return total, scores

    def _sum_exposures(
        self, batch: GroupBatch, block_channels: Sequence[FloatArray]
    ) -> tuple[FloatArray, FloatArray]:
        """Return each group's total H, shape (point_count, group_count), and its log's gradient.

        The gradient has shape (expanded_count, point_count, group_count).
        """
        direction_count = len(self.layout.expansion.tangent_matrix)
        exposure = np.zeros((1, block_channels[0].shape[1], len(batch.codes)))
        gradients = np.zeros((self._accumulator.expanded_count, *exposure.shape[1:]))
        for block, channels in zip(batch.blocks, block_channels, strict=True):
            weight, log_time, _ = block.terms.inputs[:, None, None]
            outputs = kernels.run_kernel(
                kernels.differentiate_curves, self.layout, channels, log_time, conditional=True
            )
            cumulative = weight * np.exp(outputs[:1])
            block.accumulate_by_group(exposure, cumulative)
            derivatives = outputs[2 : 2 + direction_count] * cumulative
            self._accumulate_gradients(gradients, block, derivatives)
        return exposure[0], gradients / exposure

    def _differentiate_log_moments(
        self, batch: GroupBatch, log_exposure: FloatArray, theta: FloatArray
    ) -> FloatArray:
        """Return the log moments and their derivatives, shape (6, point_count, group_count)."""
        if self.distribution.has_summed_moments:
            outputs = [
                self.distribution.sum_log_moments(batch.event_counts, point_exposure, point_theta)
                for point_exposure, point_theta in zip(log_exposure, theta, strict=True)
            ]
            return np.stack(outputs, axis=1)
        return kernels.run_frailty_kernel(
            kernels.differentiate_log_moment,
            self.distribution,
            log_exposure,
            theta[:, None],
            batch.event_counts,
        )
