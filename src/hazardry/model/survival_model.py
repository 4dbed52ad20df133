"""A baseline with its regression structure, and any cure fraction and frailty."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import jax.numpy as jnp
import numpy as np
from jax import Array

from hazardry.arrays import FloatArray, NumericArray
from hazardry.model.baselines.base import Baseline
from hazardry.model.cure import CURE, CureModel
from hazardry.model.curve_function import CurveFunction
from hazardry.model.frailty.frailty_model import FrailtyModel
from hazardry.model.parameters import Parameter, Real
from hazardry.model.structures import Structure, evaluate_structure
from hazardry.model.time_summaries import EventTimeSummary

# The linear predictors u1, u2 and u3 precede the parameters among a row's channels.
PREDICTOR_COUNT = 3


@dataclass(frozen=True, eq=False)
class SurvivalModel:
    """The components of a model, which share one vector `theta` of unconstrained parameters.

    `theta` holds the baseline's parameters, then the cure parameter, then the frailty's parameters.
    """

    baseline: Baseline
    structure: Structure
    cure: CureModel | None = None
    frailty: FrailtyModel | None = None

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        """The entries of `theta`."""
        cure = (Real(CURE),) if self.cure else ()
        frailty = self.frailty.distribution.parameters if self.frailty else ()
        return *self.baseline.parameters, *cure, *frailty

    @cached_property
    def baseline_slice(self) -> slice:
        """The baseline's entries of `theta`. Any cure parameter has the index `stop`."""
        return slice(0, len(self.baseline.parameters))

    @cached_property
    def frailty_slice(self) -> slice:
        """The frailty's entries of `theta`, which are the last ones."""
        return slice(self.baseline_slice.stop + bool(self.cure), len(self.parameters))

    def without_frailty(self) -> SurvivalModel:
        """Return the nested model that has no frailty."""
        return replace(self, frailty=None)

    @property
    def is_baseline_only(self) -> bool:
        """Whether the model has neither a cure fraction nor a frailty."""
        return not (self.cure or self.frailty)

    @property
    def has_unimodal_structure(self) -> bool:
        """Whether the likelihood has at most one maximum, if no parameter has covariates."""
        return self.is_baseline_only and self.structure.name in self.baseline.unimodal_structures

    @property
    def has_mixture_cure(self) -> bool:
        """Whether the model is a mixture, in which a frailty acts only on the uncured."""
        return self.cure is not None and self.cure.is_mixture

    @property
    def has_multiplicative_frailty(self) -> bool:
        """Whether one random factor multiplies a row's entire hazard."""
        if self.frailty is None or self.has_mixture_cure:
            return False
        return self.frailty.acts_on == "hazard" and self.frailty.distribution.effect_count == 1

    @property
    def frailty_channels(self) -> tuple[int, ...]:
        """The indices of the channels to which the log frailty is added."""
        if self.frailty and self.frailty.acts_on == "time":
            return 0, 1, 2
        # A non-mixture's cure parameter is the log of a factor on its hazard.
        is_nonmixture = self.cure and not self.cure.is_mixture
        return (PREDICTOR_COUNT + self.baseline_slice.stop,) if is_nonmixture else (2,)

    @cached_property
    def compilation_key(self) -> object:
        """A key such that models with equal keys share compiled code, whatever their structures."""
        return (
            self.baseline.compilation_key,
            self.cure,
            self.frailty and self.frailty.compilation_key,
        )

    @property
    def relative_cost(self) -> float:
        """The approximate time to evaluate one row, relative to a closed form."""
        return (
            self.frailty.extend_cost(self.baseline.relative_cost)
            if self.frailty
            else self.baseline.relative_cost
        )

    @property
    def special_cases(self) -> Sequence[Mapping[str, float]]:
        """The nested families, as the entries of `theta` that they fix."""
        cases = self.baseline.special_cases
        if not (self.frailty and (null_theta := self.frailty.distribution.null_theta)):
            return cases
        return *({**case, **null_theta} for case in (*cases, {})), *cases

    def build_curve_function(
        self, constants: Array, uses_odds: bool, conditional: bool, has_time_offset: bool = False
    ) -> CurveFunction:
        """Compose the components into one traceable function from log times to log H and log h.

        Args:
            constants: The baseline's knots, which are arguments of the compiled code.
            uses_odds: Whether the structure acts on the odds.
            conditional: Whether to condition on the frailty instead of integrating it out.
            has_time_offset: Whether the last channel is an offset to add to the time.
        """
        baseline = self.baseline.with_constants(constants)
        cure_channel = PREDICTOR_COUNT + self.baseline_slice.stop

        def evaluate_baseline(log_time: Array, channels: Sequence[Array]) -> tuple[Array, Array]:
            return evaluate_structure(baseline, uses_odds, log_time, channels[:cure_channel])

        curves: CurveFunction = evaluate_baseline
        if self.cure and not self.cure.is_mixture:
            curves = partial(self.cure.evaluate_curves, curves, cure_channel)
        if self.frailty:
            indices = PREDICTOR_COUNT + self.frailty_slice.start, self.frailty_channels
            curves = partial(
                self.frailty.evaluate_curves, curves, *indices, conditional=conditional
            )
        if self.cure and self.cure.is_mixture:
            curves = partial(self.cure.evaluate_curves, curves, cure_channel)
        if not has_time_offset:
            return curves
        return lambda log_time, channels: curves(
            log_time + jnp.log1p(channels[-1] * jnp.exp(-log_time)), channels[:-1]
        )

    def build_starts(self, times: EventTimeSummary) -> Sequence[Sequence[float]]:
        """Return candidate initial values of `theta`."""
        get_starts = self.baseline.starts
        starts = self.cure.extend_starts(get_starts, times) if self.cure else get_starts(times)
        return self.frailty.extend_starts(starts) if self.frailty else starts

    def build_prior_centers(self, times: EventTimeSummary) -> Sequence[Sequence[float]]:
        """Return candidate values of `theta` on which default priors are centered."""
        centers = self.baseline.get_prior_centers(times)
        if self.cure:
            starts = self.cure.extend_starts(self.baseline.get_prior_centers, times)
            centers = [(*start[:-1], 0.0) for start in starts]
        frailty_center = self.frailty.prior_center if self.frailty else []
        return [(*center, *frailty_center) for center in centers]

    def compute_metric(self, times: EventTimeSummary) -> FloatArray:
        """Return the baseline's metric, extended by the identity for the other parameters."""
        metric = np.eye(len(self.parameters))
        metric[self.baseline_slice, self.baseline_slice] = self.baseline.compute_metric(times)
        return metric

    def compute_log_sharpness(self, theta: FloatArray) -> FloatArray:
        """Return the baseline's log sharpness, less any smoothing by the frailty."""
        sharpness = self.baseline.log_sharpness(theta[self.baseline_slice])
        if self.frailty is None:
            return sharpness
        return sharpness - self.frailty.distribution.compute_log_smoothing(
            theta[self.frailty_slice]
        )

    def build_monotonicity_matrix(self) -> FloatArray | None:
        """Return rows `a` such that H increases if all `a @ theta > 0`; None if it always does."""
        matrix = self.baseline.build_monotonicity_matrix()
        padding = len(self.parameters) - self.baseline_slice.stop
        return None if matrix is None else np.pad(matrix, [(0, 0), (0, padding)])

    def derive_parameters(self, theta: Sequence[NumericArray]) -> Sequence[NumericArray]:
        """Return the baseline's derived parameters."""
        return self.baseline.derive_parameters(theta[self.baseline_slice])

    def transform_baseline(
        self,
        transform: Callable[[Sequence[NumericArray], NumericArray], Sequence[NumericArray] | None],
        theta: Sequence[NumericArray],
        shift: NumericArray,
    ) -> Sequence[NumericArray] | None:
        """Apply `transform`, such as the baseline's `accelerated`, to its slice of `theta`."""
        transformed = transform(theta[self.baseline_slice], shift)
        return None if transformed is None else (*transformed, *theta[self.baseline_slice.stop :])
