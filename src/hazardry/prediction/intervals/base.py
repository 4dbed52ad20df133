"""The interface through which every predicted quantity gets its interval."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from hazardry.arrays import FloatArray, IndexArray
from hazardry.prediction.curves.parameter_values import ParameterValues
from hazardry.prediction.links import LinkedQuantity
from hazardry.runtime.threads import get_thread_count, map_in_threads

# Computes a quantity at parameter values of one model, or of each of several models.
type QuantityEvaluator = Callable[[ParameterValues], LinkedQuantity]
type JointEvaluator = Callable[[Sequence[ParameterValues]], LinkedQuantity]

# Keeps a rank that is an integer in exact arithmetic from being rounded down.
_RANK_TOLERANCE = 1e-9


@dataclass(frozen=True)
class IntervalMethod(ABC):
    """A method of summarizing a quantity by its estimate, lower limit and upper limit.

    Each summary has those three along its first axis.
    """

    # The point estimate of the parameters.
    point: ParameterValues
    level: float
    # The parameter values from which the limits come, unless they are the delta method's.
    draws: ParameterValues | None = None

    @abstractmethod
    def summarize(self, evaluate: QuantityEvaluator, batch_size: int) -> FloatArray:
        """Summarize the quantity that `evaluate` computes, for `batch_size` draws at a time."""

    @abstractmethod
    def summarize_jointly(self, methods: Sequence[Self], evaluate: JointEvaluator) -> FloatArray:
        """Summarize a quantity of several independent models, which have these `methods`."""

    @abstractmethod
    def summarize_roots(
        self,
        log_times: FloatArray,
        compute_standard_errors: Callable[[], FloatArray],
        locate_roots: Callable[[ParameterValues], FloatArray],
    ) -> FloatArray:
        """Summarize, on the log scale, roots that lie at `log_times` for the estimate.

        `locate_roots` returns their log times at some draws, shape (draw_count, root_count).
        """

    def compute_limit_indices(self, draw_counts: IndexArray) -> tuple[IndexArray, IndexArray]:
        """Return the indices of the two equal-tailed limits among `draw_counts` sorted draws."""
        ranks = np.floor((draw_counts + 1) * (1 - self.level) / 2 + _RANK_TOLERANCE).astype(int)
        lower_indices = np.maximum(ranks - 1, 0)
        return lower_indices, draw_counts - 1 - lower_indices


def evaluate_link_at_draws(
    draws: ParameterValues, evaluate: QuantityEvaluator, batch_size: int
) -> FloatArray:
    """Return a quantity on its link scale at all `draws`, in parallel batches of `batch_size`."""
    starts = range(0, len(draws.coefficients), batch_size)
    batches = [draws.coefficients[start : start + batch_size] for start in starts]

    def evaluate_batch(coefficients: FloatArray) -> FloatArray:
        return evaluate(draws.with_coefficients(coefficients)).link.value

    return np.concatenate(map_in_threads(evaluate_batch, batches, get_thread_count()))
