"""An estimate together with what is needed to fit its model again."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hazardry.arrays import FloatArray
from hazardry.data.design import Design
from hazardry.data.model_data import ModelData
from hazardry.data.training_set import TrainingSet
from hazardry.errors import DataError
from hazardry.estimation.cure_profile import ProfileTrace, trace_cure_profile
from hazardry.estimation.mle import MleResult, maximize_likelihood
from hazardry.estimation.monotonicity import BARRIER_WEIGHTS, with_barrier
from hazardry.estimation.objective import Objective
from hazardry.estimation.problem import EstimationProblem, build_problem
from hazardry.estimation.spec import ModelSpec
from hazardry.model.frailty.frailty_model import FrailtyModel
from hazardry.model.parameters import LOG_OFF_BOUNDARY
from hazardry.numerics.failures import NUMERICAL_ERRORS

# Runs that start from the estimate use one fixed barrier, the last but one of the search's weights.
_REFIT_BARRIER_WEIGHT = BARRIER_WEIGHTS[-2]


@dataclass(frozen=True)
class FittedModel:
    """A model specification, its training data and its estimate."""

    spec: ModelSpec
    training: TrainingSet
    estimate: MleResult
    # Whether the rows in `outlier_mask` add nothing to the log-likelihood at the estimate.
    ignores_outliers: bool = False
    # A loaded model has no rows from which to compute `cure_trace`.
    saved_cure_trace: ProfileTrace | None = None

    @property
    def design(self) -> Design:
        """The map from raw columns to design columns."""
        return self.training.design

    def require_training_data(self) -> ModelData:
        """Return the training data. Raise `DataError` for a loaded or a specified model."""
        return self.training.require_data()

    def with_data(self, data: ModelData) -> FittedModel:
        """Return the same estimate with `data` as its training data."""
        return replace(self, training=TrainingSet.from_data(data))

    @property
    def frailty(self) -> FrailtyModel:
        """The frailty model. Reading it raises `DataError` if the model has none."""
        if self.estimate.layout.frailty is None:
            raise DataError(
                'This model has no frailty. Fit one with frailty="gamma" or another distribution.'
            )
        return self.estimate.layout.frailty

    @property
    def has_shared_frailty(self) -> bool:
        """Whether there is a frailty that groups or subjects share."""
        return self.estimate.layout.frailty is not None and self.training.group_count > 0

    def require_rate_mixture(self, *, allow_no_frailty: bool = False) -> None:
        """Raise `DataError` unless the model is a rate mixture of Weibull distributions.

        `allow_no_frailty` also accepts the same model without a frailty.
        """
        layout = self.estimate.layout
        is_weibull_regression = (
            layout.model.baseline.name in ("weibull", "exponential")
            and layout.structure.name in ("aft", "ph")
            and layout.stratum_count == 1
            and not (layout.ancillary_blocks or layout.random_slopes)
            and not (layout.model.cure or self.training.has_background)
        )
        is_frailty_valid = allow_no_frailty
        if frailty := layout.frailty:
            is_frailty_valid = (
                frailty.distribution.name != "stable"
                and frailty.acts_on == "hazard"
                and "group" not in self.training.roles
            )
        if not (is_weibull_regression and is_frailty_valid):
            raise DataError(
                "A rate mixture is an individual frailty, other than the stable, on the hazard of "
                'a Weibull or exponential model, as with structure="aft", frailty="gamma".'
            )

    @property
    def frailty_theta(self) -> FloatArray:
        """The frailty's unconstrained parameters, or one 0 for a distribution that has none."""
        layout = self.estimate.layout
        theta = layout.to_theta(self.estimate.coefficients[None])[layout.model.frailty_slice, 0, 0]
        return theta if len(theta) else np.zeros(1)

    def with_coefficients(self, coefficients: FloatArray) -> FittedModel:
        """Return the same model with other `coefficients` in its estimate."""
        return replace(self, estimate=replace(self.estimate, coefficients=coefficients))

    def build_problem(self) -> EstimationProblem:
        """Rebuild the problem that was maximized, with the estimate's layout and quadrature."""
        data = self.require_training_data()
        if self.ignores_outliers:
            data = replace(data, covariance=data.drop_outliers().covariance)
        problem = build_problem(self.spec, data, self.estimate.layout.reference)
        return replace(
            problem,
            objective=problem.objective.with_quadrature_order(self.estimate.quadrature_order),
        )

    def build_constrained_problem(self) -> EstimationProblem:
        """Return `build_problem` with any barrier that keeps a spline's hazard positive."""
        problem = self.build_problem()
        covariates = self.require_training_data().covariates
        objective = with_barrier(problem.objective, covariates, _REFIT_BARRIER_WEIGHT)
        return replace(problem, objective=objective)

    @cached_property
    def cure_trace(self) -> ProfileTrace | None:
        """For a cure model without a plateau, the profile of its intercept, if available."""
        estimate, data = self.estimate, self.training.data
        if data is None or estimate.follow_up.has_plateau is not False or estimate.is_degenerate:
            return self.saved_cure_trace
        with suppress(*NUMERICAL_ERRORS):
            return trace_cure_profile(self.build_constrained_problem(), estimate, data)
        return None

    def refit(self, data: ModelData) -> MleResult:
        """Return the estimate of the same model on `data`, from a new search."""
        problem = build_problem(self.spec, data, self.estimate.layout.reference)
        return maximize_likelihood(problem, data)

    def build_starts(self, objective: Objective) -> list[FloatArray]:
        """Return starting points at the estimate, in the coordinates of `objective`.

        No run can leave a boundary of 0, so an estimate on one also gets a start just off it.
        """
        layout, coefficients = self.estimate.layout, self.estimate.coefficients
        off_boundary = coefficients.copy()
        for index in self.estimate.boundary_indices:
            off_boundary[layout.get_parameter_indices(index)] = LOG_OFF_BOUNDARY
        points = [coefficients, off_boundary] if self.estimate.boundary_indices else [coefficients]
        return [objective.preconditioner.to_coordinates(point) for point in points]

    def require_likelihood(self, purpose: str, remedy: str) -> None:
        """Raise `DataError` if this fit's likelihood ratios have no known distribution.

        `purpose` is the subject of the message, and `remedy` the advice for a robust fit.
        """
        if self.training.is_robust:
            raise DataError(
                f"{purpose} needs independent rows of equal weight, but this fit has `cluster` or "
                f"`sampling_weights`. {remedy}"
            )
        if self.estimate.status == "unbounded":
            raise DataError(
                f"{purpose} needs a maximum, but this likelihood is unbounded. Use a simpler model."
            )
