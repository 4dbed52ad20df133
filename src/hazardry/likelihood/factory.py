"""Builds the likelihood that the data requires: independent, grouped or partitioned."""

from collections.abc import Sequence
from dataclasses import dataclass

from hazardry.arrays import FloatArray
from hazardry.data.partitions.sources import Partitions
from hazardry.likelihood.base import Likelihood
from hazardry.likelihood.blocks import RowBlock
from hazardry.likelihood.frailty.grouped import Grouping
from hazardry.likelihood.frailty.grouping import marginalize_frailty
from hazardry.likelihood.independent import IndependentLikelihood
from hazardry.model.layout import ParameterLayout
lazy from hazardry.likelihood.partitioned import PartitionedLikelihood, PartitionEvaluator


@dataclass(frozen=True, kw_only=True, eq=False)
class LikelihoodData:
    """The rows of a model, arranged for its kernels."""

    blocks: Sequence[RowBlock]
    # None unless there is a frailty that the row kernels cannot integrate out.
    grouping: Grouping | None = None
    # For partitioned data, all the rows. `blocks` and `grouping` then hold a sample.
    partitions: Partitions | None = None
    # The divisor of the partitions' weights. The weights in `blocks` are already divided by it.
    weight_scale: float = 1.0

    @property
    def quadrature_order(self) -> int | None:
        """The order of the quadrature over the frailty, or None if there is no quadrature."""
        return self.grouping.quadrature_order if self.grouping else None


def build_likelihood(
    layout: ParameterLayout, data: LikelihoodData, basis: FloatArray
) -> Likelihood:
    """Return the log-likelihood as a function of points `x` with the coefficients `x @ basis`."""
    is_grouped = bool(data.grouping)
    independent = IndependentLikelihood(layout, data.blocks, basis, conditional=is_grouped)
    likelihood = marginalize_frailty(independent, data.grouping, basis)
    if data.partitions is None:
        return likelihood
    evaluator = PartitionEvaluator(
        layout, basis, data.weight_scale, is_grouped, data.quadrature_order
    )
    return PartitionedLikelihood(likelihood, data.partitions, evaluator)
