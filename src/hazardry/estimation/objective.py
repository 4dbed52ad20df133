"""The function that estimation maximizes: a penalized log-likelihood in scaled coordinates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from hazardry.arrays import FloatArray
from hazardry.estimation.degeneracy import DegeneracyTest
from hazardry.estimation.initial_values import StartingPoints
from hazardry.estimation.preconditioner import DataScales, Preconditioner
from hazardry.likelihood.base import Likelihood
from hazardry.likelihood.blocks import RowBlock
from hazardry.likelihood.factory import LikelihoodData, build_likelihood
from hazardry.likelihood.frailty.grouped import Grouping
from hazardry.model.layout import ParameterLayout
from hazardry.optimize.evaluation import BatchEvaluation
from hazardry.optimize.penalties import PenalizedObjective, Penalty


@dataclass(frozen=True, kw_only=True, eq=False)
class Objective:
    """A likelihood with its preconditioner, penalties, initial values and degeneracy test.

    Calling it evaluates points with shape (point_count, coefficient_count).
    """

    layout: ParameterLayout
    data: LikelihoodData
    scales: DataScales
    penalties: Sequence[Penalty] = ()

    def __call__(self, points: FloatArray) -> BatchEvaluation:
        return PenalizedObjective(self.likelihood, self.penalties)(points)

    @cached_property
    def preconditioner(self) -> Preconditioner:
        """The map between the coordinates of points and the coefficients."""
        return Preconditioner(self.layout, self.scales.covariance)

    @cached_property
    def likelihood(self) -> Likelihood:
        """The log-likelihood without the penalties."""
        return build_likelihood(self.layout, self.data, self.preconditioner.matrix)

    @cached_property
    def starts(self) -> StartingPoints:
        """The initial values, and the axes along which random starts perturb them."""
        return StartingPoints(self.layout, self.preconditioner, self.data.blocks, self.scales)

    @cached_property
    def degeneracy(self) -> DegeneracyTest:
        """The tests for a degenerate density."""
        return DegeneracyTest(self.layout, self.preconditioner, self.data.blocks, self.scales)

    def with_blocks(self, blocks: Sequence[RowBlock]) -> Objective:
        """Return the same model on the rows of `blocks`."""
        return replace(self, data=replace(self.data, blocks=blocks))

    def with_grouping(self, grouping: Grouping | None) -> Objective:
        """Return the same model with another `grouping` of its rows."""
        return replace(self, data=replace(self.data, grouping=grouping))

    def with_quadrature_order(self, order: int | None) -> Objective:
        """Return the same model with another `order` of quadrature, if it has a grouping."""
        grouping = self.data.grouping
        return self.with_grouping(replace(grouping, quadrature_order=order)) if grouping else self

    def without_frailty(self) -> Objective:
        """Return the nested model without frailty, whose coordinates are a subset of these."""
        layout, indices = self.layout.without_frailty
        penalties = [penalty.restrict(indices) for penalty in self.penalties]
        return replace(self.with_grouping(None), layout=layout, penalties=penalties)
