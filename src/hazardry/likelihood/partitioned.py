"""The log-likelihood of partitioned data, which is the sum of those of the partitions."""

import dataclasses
import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hazardry.arrays import FloatArray, IndexArray
from hazardry.data.model_data import ModelData
from hazardry.data.partitions.sources import Partitions
from hazardry.likelihood.base import Likelihood
from hazardry.likelihood.blocks import make_blocks
from hazardry.likelihood.frailty.grouping import build_grouping, marginalize_frailty
from hazardry.likelihood.independent import IndependentLikelihood
from hazardry.model.layout import ParameterLayout
from hazardry.numerics.linear_algebra import compute_qr_r_factor
from hazardry.optimize.evaluation import BatchEvaluation
from hazardry.runtime.threads import use_one_thread

# The index name of influences that are rows of a QR factor, and must not be summed by label.
_FACTOR_INDEX_NAME = "factor_row"


@dataclass(frozen=True)
class PartitionEvaluator:
    """The state that is sent to a worker to evaluate the likelihood of one partition.

    A `data` argument of None is an empty partition.
    """

    layout: ParameterLayout
    basis: FloatArray
    weight_scale: float
    is_grouped: bool
    quadrature_order: int | None

    def _build_likelihood(self, data: ModelData) -> Likelihood:
        blocks = make_blocks(data.outcome, data.covariates, data.weights / self.weight_scale)
        independent = IndependentLikelihood(
            self.layout, blocks, self.basis, conditional=self.is_grouped
        )
        grouping = None
        if self.is_grouped:
            by_quadrature = self.quadrature_order is not None
            grouping = build_grouping(
                self.layout.model, data, self.weight_scale, by_quadrature=by_quadrature
            )
            assert grouping
            grouping = dataclasses.replace(grouping, quadrature_order=self.quadrature_order)
        return marginalize_frailty(independent, grouping, self.basis)

    def evaluate(self, points: FloatArray, data: ModelData | None) -> BatchEvaluation:
        """Return the log-likelihood of `data` and its derivatives at `points`."""
        with use_one_thread():
            if not data:
                return BatchEvaluation.zeros(*points.shape)
            return self._build_likelihood(data)(points)

    def sum_influences(
        self, point: FloatArray, covariance_factor: FloatArray, data: ModelData | None
    ) -> pd.DataFrame | None:
        """Return rows whose outer products sum to the sandwich estimator's middle matrix.

        Rows that are indexed by cluster must first be summed by label across the partitions.
        """
        if data is None:
            return None
        with use_one_thread():
            sums = self._build_likelihood(data).sum_influences(point, covariance_factor, data).T
        if data.cluster is not None and data.group is not None:
            # The data is partitioned by group, so a cluster may span several partitions.
            cluster_labels = data.table.select([data.roles["cluster"]]).iloc[:, 0]
            return pd.DataFrame(sums, pd.unique(cluster_labels))
        return pd.DataFrame(compute_qr_r_factor(sums)).rename_axis(_FACTOR_INDEX_NAME)


class PartitionedLikelihood(Likelihood):
    """The log-likelihood of all the partitions. `sample` is that of the rows in memory."""

    def __init__(
        self, sample: Likelihood, partitions: Partitions, evaluator: PartitionEvaluator
    ) -> None:
        self._sample = sample
        self._partitions = partitions
        self._evaluator = evaluator
        self.term_count = sample.term_count

    @property
    def independent(self) -> IndependentLikelihood:
        return self._sample.independent

    def iter_scores(self, point: FloatArray) -> Iterator[tuple[IndexArray | slice, FloatArray]]:
        return self._sample.iter_scores(point)

    def __call__(self, points: FloatArray) -> BatchEvaluation:
        total = BatchEvaluation.zeros(*points.shape)
        evaluate = functools.partial(self._evaluator.evaluate, points)
        for evaluation in self._partitions.compute_results(evaluate):
            total = BatchEvaluation(*map(np.add, total, evaluation, strict=True))
        return total

    def sum_influences(
        self, point: FloatArray, covariance_factor: FloatArray, data: ModelData
    ) -> FloatArray:
        frames = self._partitions.compute_results(
            functools.partial(self._evaluator.sum_influences, point, covariance_factor)
        )
        sums = pd.concat(frame for frame in frames if frame is not None)
        if sums.index.name != _FACTOR_INDEX_NAME:
            sums = sums.groupby(level=0).sum()
        return sums.to_numpy(float).T
