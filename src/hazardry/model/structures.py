"""The regression structures of the Amoud class.

With the baseline evaluated at `t exp(u1)` and `a = u2 - u1`, every structure is

    S = (1 + exp(a) R0) ** -exp(u3 - u1)

and differs only in which of the three linear predictors share a block of coefficients.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jax import Array, lax

from hazardry.arrays import FloatArray
from hazardry.model.baselines.base import Baseline
from hazardry.numerics import numpy_special
from hazardry.numerics.special import log_cdf, log_softplus, softplus

type PredictorWeights = tuple[int, int, int]


@dataclass(frozen=True)
class StructureBlock:
    """One vector of regression coefficients in a structure."""

    # The multiples of the block's linear predictor that are added to u1, u2 and u3.
    predictor_weights: PredictorWeights
    # The label of the ratio that a coefficient determines, or None if it determines none.
    ratio_kind: str | None = None


@dataclass(frozen=True)
class Structure:
    """A regression structure: a named set of coefficient blocks."""

    name: str
    title: str
    blocks: Mapping[str, StructureBlock]

    def __reduce__(self) -> tuple[Any, ...]:
        # Structures are compared by identity, so a registered one must unpickle to the same object.
        if _get_structure(self.name) is self:
            return _get_structure, (self.name,)
        return Structure, (self.name, self.title, self.blocks)

    def contains(self, other: Structure) -> bool:
        """Return whether `other` is this structure with some coefficients set equal or to 0."""
        weights = [
            block.predictor_weights for block in (*self.blocks.values(), *other.blocks.values())
        ]
        return bool(np.linalg.matrix_rank(weights) == len(self.blocks))


STRUCTURES = {
    structure.name: structure
    for structure in (
        Structure(
            "ph", "proportional hazards", {"hazard": StructureBlock((0, 0, 1), "hazard ratio")}
        ),
        Structure("po", "proportional odds", {"odds": StructureBlock((0, 1, 0), "odds ratio")}),
        Structure(
            "aft", "accelerated failure time", {"time": StructureBlock((1, 1, 1), "time ratio")}
        ),
        Structure(
            "ah",
            "accelerated hazards",
            {"time": StructureBlock((1, 1, 0), "time ratio of the hazard")},
        ),
        Structure(
            "ao",
            "accelerated odds",
            {"time": StructureBlock((1, 0, 1), "time ratio of the odds slope")},
        ),
        Structure(
            "gh",
            "general hazard",
            {
                "time": StructureBlock((1, 1, 0), "time ratio of the hazard"),
                "hazard": StructureBlock((0, 0, 1), "hazard ratio at matched time"),
            },
        ),
        Structure(
            "go",
            "general odds",
            {
                "time": StructureBlock((1, 0, 1), "time ratio of the odds slope"),
                "odds": StructureBlock((0, 1, 0), "odds slope ratio at matched time"),
            },
        ),
        Structure(
            "yp",
            "Yang-Prentice",
            {
                "odds": StructureBlock((0, 1, 0)),
                "hazard": StructureBlock((0, 0, 1), "long-term hazard ratio"),
            },
        ),
        Structure(
            "amoud",
            "Amoud class",
            {
                "time": StructureBlock((1, 0, 0)),
                "odds": StructureBlock((0, 1, 0)),
                "hazard": StructureBlock((0, 0, 1)),
            },
        ),
    )
}

# The normal-scale spline's default structure is outside the Amoud class: it shifts the spline.
PROBIT = Structure("probit", "probit shift", {"probit": StructureBlock((0, 0, 0))})


def _get_structure(name: str) -> Structure:
    return STRUCTURES.get(name, PROBIT)


def needs_odds_transform(block_weights: Iterable[PredictorWeights]) -> bool:
    """Return whether `u2` can differ from `u1`. If not, the odds need not be computed."""
    return any(time_weight != odds_weight for time_weight, odds_weight, _ in block_weights)


def evaluate_structure(
    baseline: Baseline, uses_odds: bool, log_time: Array, predictors: Sequence[Array]
) -> tuple[Array, Array]:
    """Return each row's log cumulative hazard and log hazard at `log_time`.

    `predictors` holds u1, u2, u3 and then the baseline's unconstrained parameters. `uses_odds` is
    the result of `needs_odds_transform`.
    """
    u1, u2, u3, *theta = predictors
    log_cumulative, log_hazard = baseline.log_curves(log_time + u1, theta)
    if uses_odds:
        log_failure = log_cdf(log_cumulative)
        log_odds = u2 - u1 + lax.exp(log_cumulative) + log_failure
        log_cumulative = log_softplus(log_odds)
        log_hazard = log_hazard - log_failure - softplus(-log_odds)
    return log_cumulative + (u3 - u1), log_hazard + u3


def invert_structure(
    baseline: Baseline, uses_odds: bool, log_cumulative: FloatArray, predictors: FloatArray
) -> FloatArray | None:
    """Return the log time at which each row's log cumulative hazard is `log_cumulative`.

    This inverts `evaluate_structure` in NumPy. It returns None if `baseline` has no closed-form
    inverse.
    """
    u1, u2, u3 = predictors[:3]
    baseline_log_cumulative = log_cumulative + (u1 - u3)
    if uses_odds:
        baseline_log_odds = u1 - u2 + numpy_special.log_odds(baseline_log_cumulative)
        baseline_log_cumulative = numpy_special.log_softplus(baseline_log_odds)
    theta = predictors[3 : 3 + len(baseline.parameters)]
    baseline_log_time = baseline.inverse(baseline_log_cumulative, theta)
    return None if baseline_log_time is None else baseline_log_time - u1
