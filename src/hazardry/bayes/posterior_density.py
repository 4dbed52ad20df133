"""A model's unnormalized posterior, its modes, and its data packed for the compiled sampler."""

import dataclasses
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from hazardry.arrays import FloatArray, IndexArray
from hazardry.bayes.modes import LogPosterior, Mode, find_modes
from hazardry.bayes.prior_assignment import assign_priors
from hazardry.bayes.prior_density import PriorDensity
from hazardry.bayes.propriety import check_priors
from hazardry.data.model_data import ModelData
from hazardry.estimation.fitted_model import FittedModel
from hazardry.estimation.monotonicity import build_monotonicity_constraints
from hazardry.likelihood.blocks import make_blocks
from hazardry.likelihood.frailty.grouping import build_grouping, has_sufficient_statistics
from hazardry.likelihood.frailty.quadrature import QuadratureLikelihood
from hazardry.likelihood.independent import IndependentLikelihood
from hazardry.likelihood.traced.packing import pack_groups, pack_rows
from hazardry.likelihood.traced.traced_likelihood import StaticConfig, TracedData
from hazardry.model.layout import ParameterLayout
from hazardry.model.padded_layout import PaddedLayout
from hazardry.model.parameters import LOG_OFF_BOUNDARY
from hazardry.priors import Preset, Prior

# The number of the objective's default initial points that also start the search for modes.
_DEFAULT_START_COUNT = 3
# The number of random starts for a model that may be multimodal.
_RANDOM_START_COUNT = 8
# The cap on the expected squared length of a random start's offset, so that it does not grow with
# the number of coefficients.
_MAX_SQUARED_START_DISTANCE = 4


class PosteriorDensity:
    """The posterior of a model, or its prior alone if `prior_only` is true.

    `fitted_model` supplies the model, the training data and the first starts of the search for
    modes. `named_priors` take precedence over `preset`.
    """

    def __init__(
        self,
        fitted_model: FittedModel,
        preset: Preset | None,
        named_priors: Mapping[str, Prior],
        *,
        prior_only: bool,
    ) -> None:
        self.fitted_model = fitted_model
        self.prior_only = prior_only
        problem = fitted_model.build_problem()
        data = fitted_model.require_training_data()
        self.objective = problem.objective
        self.layout = problem.objective.layout
        self.prior_assignment = assign_priors(self.objective, data.design, preset, named_priors)
        check_priors(fitted_model, self.prior_assignment, preset, prior_only=prior_only)
        self.padded_layout = PaddedLayout(self.layout)
        self.constraints = build_monotonicity_constraints(
            self.layout, np.eye(self.layout.size), data.covariates
        )
        self.prior = PriorDensity(self.padded_layout, self.prior_assignment, self.constraints)
        likelihood_weight = 0 if prior_only else problem.weight_scale
        self._log_posterior = LogPosterior(self.objective, likelihood_weight, self.prior)
        self._is_small_sample = problem.subsample is None

    @cached_property
    def modes(self) -> list[Mode]:
        """The modes, by decreasing weight.

        The search starts from the likelihood's local maxima, and also from random points if the
        sample is small and the model may be multimodal.
        """
        objective, layout, estimate = self.objective, self.layout, self.fitted_model.estimate
        optima = np.array([estimate.coefficients, *estimate.competing_optima])
        optima[:, layout.bounded_indices] = optima[:, layout.bounded_indices].clip(
            min=2 * LOG_OFF_BOUNDARY
        )
        starts = list(objective.preconditioner.to_coordinates(optima))
        if estimate.status != "converged" or self._is_small_sample:
            starts += list(objective.starts.initial_points[:_DEFAULT_START_COUNT])
        is_unimodal = layout.model.has_unimodal_structure
        if self._is_small_sample and not is_unimodal and not objective.data.grouping:
            offsets = (
                np.random.default_rng(0).normal(size=(_RANDOM_START_COUNT, layout.size))
                @ objective.starts.invariant_axes
            )
            scale = min(1.0, (_MAX_SQUARED_START_DISTANCE / layout.size) ** 0.5)
            starts += list(objective.starts.initial_points[0] + offsets * scale)
        return find_modes(self._log_posterior, starts)

    def log_posterior(self, coordinates: FloatArray) -> FloatArray:
        """Return the unnormalized log posterior at each row of `coordinates`.

        This also computes Hessians, so it suits only a few points.
        """
        points = self.objective.preconditioner.to_coordinates(coordinates)
        return self._log_posterior(points).values

    @cached_property
    def mode_coefficients(self) -> FloatArray:
        """The coefficients at the mode with the greatest weight."""
        return np.asarray(self.prior.to_coefficients(self.modes[0].center[None])[0])

    def pack_data(self) -> tuple[StaticConfig, TracedData]:
        """Return the training data for the traced likelihood, with no rows if `prior_only`."""
        data = self.fitted_model.require_training_data()
        if self.prior_only:
            return pack_rows(self.padded_layout, [])
        if needs_group_integrals(self.layout, data):
            return pack_grouped_data(self.layout, data, self.mode_coefficients)[:2]
        return pack_rows(
            self.padded_layout, make_blocks(data.outcome, data.covariates, data.weights)
        )


def needs_group_integrals(layout: ParameterLayout, data: ModelData) -> bool:
    """Return whether the likelihood integrates over groups, rather than using marginal curves."""
    if (frailty := layout.frailty) is None:
        return False
    if data.group is not None or frailty.acts_on == "time":
        return True
    # A row's single moment costs a fraction of the two integrals that give its marginal curves.
    has_other_terms = data.outcome.background is not None or bool(
        data.outcome.is_interval_censored.any()
    )
    return frailty.distribution.relative_cost > 1 and has_sufficient_statistics(
        layout.model, has_other_terms, np.zeros(0)
    )


def pack_grouped_data(
    layout: ParameterLayout, data: ModelData, mode_coefficients: FloatArray
) -> tuple[StaticConfig, TracedData, list[IndexArray]]:
    """Pack `data` by group, with quadrature rules centered at `mode_coefficients`.

    The last result has the indices of the groups in each component. If `data.group` is None, each
    row is a group.
    """
    grouping = build_grouping(layout.model, data, 1, by_quadrature=True)
    assert grouping
    basis = np.eye(layout.size)
    finer_grouping = dataclasses.replace(
        grouping, quadrature_order=(grouping.quadrature_order or 0) + 1
    )
    likelihood = QuadratureLikelihood(
        layout, finer_grouping, basis, IndependentLikelihood(layout, [], basis)
    )
    indices_by_sign = (
        [batch.codes for batch in grouping.batches if batch.sign == sign] for sign in (1, -1)
    )
    group_indices = [np.concatenate(indices) for indices in indices_by_sign if indices]
    return *pack_groups(PaddedLayout(layout), likelihood, mode_coefficients), group_indices
