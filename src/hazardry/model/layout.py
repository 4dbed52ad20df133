"""The index of each free parameter and covariate effect in the vector of coefficients."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hazardry.arrays import FloatArray, IndexArray, NumericArray
from hazardry.model import invariance
from hazardry.model.expansion import LinearExpansion
from hazardry.model.frailty.base import RandomSlope
from hazardry.model.frailty.frailty_model import FrailtyModel
from hazardry.model.structures import PROBIT, Structure, needs_odds_transform
from hazardry.model.survival_model import PREDICTOR_COUNT, SurvivalModel


@dataclass(frozen=True)
class Effect:
    """The coefficient of one design column in one block."""

    block: str
    column: int


@dataclass(frozen=True, kw_only=True, eq=False)
class ParameterLayout:
    """A coefficient vector holds each stratum's free baseline parameters, then `effects`.

    If the model is invariant to centering, the vector holds the baseline at the mean profile, which
    keeps it well scaled. `to_reference_profile` converts it to the user's reference profile.
    """

    model: SurvivalModel
    effects: Sequence[Effect]
    fixed_effects: Mapping[Effect, float]
    # The unconstrained value of each fixed parameter, by its index in `model.parameters`.
    fixed_parameters: Mapping[int, float]
    stratum_count: int
    # The mean and the reference value of each design column.
    means: FloatArray
    reference: FloatArray
    # The result of `model.compute_metric`.
    metric: FloatArray
    # Blocks that must not be centered, so that this layout has the same baseline as another one.
    uncentered_blocks: frozenset[str] = frozenset()

    @cached_property
    def free_parameters(self) -> list[int]:
        """The indices in `model.parameters` of the parameters that are estimated."""
        return [
            index
            for index in range(len(self.model.parameters))
            if index not in self.fixed_parameters
        ]

    @cached_property
    def parameter_indices(self) -> IndexArray:
        """The free parameters' coefficient indices, with shape (stratum_count, free_count).

        All strata share the frailty's parameters.
        """
        stratified_count = sum(
            index < self.model.frailty_slice.start for index in self.free_parameters
        )
        shared_start = self.stratum_count * stratified_count
        stratified_indices = np.arange(shared_start).reshape(self.stratum_count, stratified_count)
        shared_indices = shared_start + np.arange(len(self.free_parameters) - stratified_count)
        return np.hstack([stratified_indices, np.tile(shared_indices, (self.stratum_count, 1))])

    def get_parameter_indices(self, parameter_index: int) -> IndexArray:
        """Return each stratum's coefficient index for the free parameter `parameter_index`."""
        return self.parameter_indices[:, self.free_parameters.index(parameter_index)]

    @cached_property
    def bounded_indices(self) -> IndexArray:
        """The coefficient indices of the free parameters that have a boundary."""
        mask = [self.model.parameters[index].has_boundary for index in self.free_parameters]
        return np.unique(self.parameter_indices[:, np.array(mask, bool)])

    @cached_property
    def intercept_count(self) -> int:
        """The number of free baseline parameters over all strata."""
        return int(self.parameter_indices.max(initial=-1)) + 1

    @property
    def structure(self) -> Structure:
        """The model's regression structure."""
        return self.model.structure

    @property
    def frailty(self) -> FrailtyModel | None:
        """The model's frailty."""
        return self.model.frailty

    def with_structure(self, structure: Structure) -> ParameterLayout:
        """Return this layout under another `structure`."""
        return replace(self, model=replace(self.model, structure=structure))

    @property
    def is_unimodal(self) -> bool:
        """Whether the likelihood is known to have at most one maximum."""
        is_structural = self.ancillary_blocks.keys() <= self.structure.blocks.keys()
        return self.model.has_unimodal_structure and is_structural

    @cached_property
    def without_frailty(self) -> tuple[ParameterLayout, IndexArray]:
        """The layout without the frailty, and the indices of its coefficients in this layout."""
        frailty_start = self.model.frailty_slice.start
        layout = replace(
            self,
            model=self.model.without_frailty(),
            fixed_parameters={
                index: value
                for index, value in self.fixed_parameters.items()
                if index < frailty_start
            },
            metric=self.metric[:frailty_start, :frailty_start],
        )
        return layout, np.r_[: layout.intercept_count, self.intercept_count : self.size]

    @property
    def random_slopes(self) -> Sequence[RandomSlope]:
        """The design columns that have a random slope."""
        return self.frailty.distribution.random_slopes if self.frailty else ()

    @property
    def channel_count(self) -> int:
        """The number of channels: the predictors, the parameters and any random slopes' columns."""
        return PREDICTOR_COUNT + len(self.model.parameters) + len(self.random_slopes)

    @property
    def size(self) -> int:
        """The number of coefficients."""
        return self.intercept_count + len(self.effects)

    @cached_property
    def blocks(self) -> list[str]:
        """The names of the blocks that have any effect, fixed or free."""
        return list(dict.fromkeys(effect.block for effect in (*self.effects, *self.fixed_effects)))

    @cached_property
    def ancillary_blocks(self) -> dict[str, int]:
        """The blocks that act on a parameter, each with that parameter's index."""
        indices = {parameter.name: index for index, parameter in enumerate(self.model.parameters)}
        indices[PROBIT.name] = 0
        return {block: indices[block] for block in self.blocks if block in indices}

    @cached_property
    def uses_odds(self) -> bool:
        """Whether evaluating the structure needs the odds transform."""
        structure_blocks = [block for block in self.blocks if block not in self.ancillary_blocks]
        return needs_odds_transform(
            self.structure.blocks[block].predictor_weights for block in structure_blocks
        )

    @cached_property
    def acts_on_time(self) -> bool:
        """Whether any effect accelerates time, through the predictor u1."""
        return any(self.build_loading(block)[0] for block in self.blocks)

    @cached_property
    def centered_blocks(self) -> set[str]:
        """The blocks whose covariates are centered, because the model is invariant to that."""
        return {
            block
            for block in set(self.blocks) - self.uncentered_blocks
            if (
                self.ancillary_blocks[block] not in self.fixed_parameters
                if block in self.ancillary_blocks
                else invariance.is_shift_invariant(
                    self.model,
                    self.structure.blocks[block].predictor_weights,
                    uses_odds=self.uses_odds,
                    fixed_parameters=self.fixed_parameters,
                    varying_indices=self.ancillary_blocks.values(),
                )
            )
        }

    def get_effect_indices(self, block: str) -> IndexArray:
        """Return the coefficient indices of the free effects of `block`."""
        mask = [effect.block == block for effect in self.effects]
        return self.intercept_count + np.flatnonzero(mask)

    def get_columns(self, block: str) -> IndexArray:
        """Return the design column indices of the free effects of `block`."""
        columns = [effect.column for effect in self.effects if effect.block == block]
        return np.array(columns, dtype=np.intp)

    def compute_mean_offsets(self, block: str) -> FloatArray:
        """Return each column's mean minus its value where the predictor of `block` is 0."""
        return (
            np.zeros_like(self.means)
            if block in self.centered_blocks
            else self.means - self.reference
        )

    def build_loading(self, block: str) -> FloatArray:
        """Return the weight of the predictor of `block` in each channel."""
        loading = np.zeros(self.channel_count)
        if block in self.ancillary_blocks:
            loading[PREDICTOR_COUNT + self.ancillary_blocks[block]] = 1
        else:
            loading[:PREDICTOR_COUNT] = self.structure.blocks[block].predictor_weights
        return loading

    @cached_property
    def expansion(self) -> LinearExpansion:
        """The linear maps from these coefficients to the channels of a row."""
        return LinearExpansion(self)

    def to_theta(self, coefficients: NumericArray) -> NumericArray:
        """Return `theta`, with shape (parameter_count, point_count, stratum_count).

        `coefficients` has shape (point_count, coefficient_count).
        """
        shape = (len(coefficients), self.stratum_count)
        theta = np.empty((len(self.model.parameters), *shape), coefficients.dtype)
        theta[self.free_parameters] = coefficients[:, self.parameter_indices].transpose(2, 0, 1)
        for index, value in self.fixed_parameters.items():
            theta[index] = value
        return theta
