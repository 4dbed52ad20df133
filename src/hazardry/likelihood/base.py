"""The abstract base class of the log-likelihoods."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

from hazardry.arrays import FloatArray, IndexArray
from hazardry.data.model_data import ModelData
from hazardry.optimize.evaluation import BatchEvaluation
lazy from hazardry.likelihood.independent import IndependentLikelihood


class Likelihood(ABC):
    """A log-likelihood with its exact gradient and Hessian."""

    # The number of log-likelihood terms in memory.
    term_count: int

    @abstractmethod
    def __call__(self, points: FloatArray) -> BatchEvaluation:
        """Evaluate at `points`, shape (point_count, coefficient_count)."""

    @abstractmethod
    def iter_scores(self, point: FloatArray) -> Iterator[tuple[IndexArray | slice, FloatArray]]:
        """Yield each block's row indices and weighted scores at `point`.

        The scores have shape (coefficient_count, term_count).
        """

    @property
    @abstractmethod
    def independent(self) -> IndependentLikelihood:
        """The likelihood of the rows in memory, with any shared frailty fixed at 1."""

    def sum_influences(
        self, point: FloatArray, covariance_factor: FloatArray, data: ModelData
    ) -> FloatArray:
        """Return a factor of the sandwich estimator's middle matrix at `point`.

        The scores are projected on the columns of `covariance_factor`, and summed within each
        independent unit of `data`. The result has one row for each of those columns.
        """
        all_indices = np.arange(len(data.counts))
        influences = np.zeros((covariance_factor.shape[1], len(all_indices)))
        for row_indices, scores in self.iter_scores(point):
            for total, influence in zip(influences, covariance_factor.T @ scores, strict=True):
                np.add.at(total, all_indices[row_indices], influence)
        return data.sum_by_independent_unit(influences)
