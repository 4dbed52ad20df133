"""The result of comparing posteriors."""

from dataclasses import dataclass
from typing import Any

import pandas as pd
lazy from matplotlib.axes import Axes

from hazardry.arrays import FloatArray
from hazardry.export.summary import Summary
from hazardry.keywords import IntervalKeywords
from hazardry.prediction.intervals.credible import compute_stacked_prediction
from hazardry.prediction.request import PredictionRequest
from hazardry.results.posterior import Posterior
from hazardry.results.ranking import BaseRanking
from hazardry.runtime.context import with_entry_points
lazy from hazardry.results.plotting import posterior

# A model with a smaller stacking weight is left out of the pooled draws.
_MIN_WEIGHT = 1e-4


@with_entry_points
@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class PosteriorRanking(BaseRanking[Posterior]):
    """Posteriors ranked by leave-one-out. Predictions pool them by their stacking weights."""

    def _compute_prediction(
        self, request: PredictionRequest, options: IntervalKeywords
    ) -> FloatArray:
        ranked_models = [
            pair for pair in self._get_ranked_models().values() if pair[1] > _MIN_WEIGHT
        ]
        models = [
            (result._training.design, result._build_interval_method(request.datasets[0], options))
            for result, _ in ranked_models
        ]
        return compute_stacked_prediction(request, models, [weight for _, weight in ranked_models])

    def bayes_factors(self) -> pd.DataFrame:
        """Return the log Bayes factor and log pseudo-Bayes factor of each model over the best."""
        ranked_models = self._get_ranked_models()
        factors = [result.bayes_factor(self.best) for result, _ in ranked_models.values()]
        factors[0] *= 0
        return pd.DataFrame(list(ranked_models), columns=self._key_columns).join(
            pd.DataFrame(factors)
        )

    def plot(self, kind: str = "survival", *, ax: Axes | None = None, **options: Any) -> Axes:
        """Draw any plot of a `Ranking`, or "bayes_factors" against the pseudo-Bayes factors."""
        if kind == "bayes_factors":
            return posterior.plot_bayes_factors(self.bayes_factors(), ax, **options)
        if kind != "ranking":
            options = posterior.add_default_draw_count(self.best, options)
        return super().plot(kind, ax=ax, **options)

    def _build_summary(self) -> Summary:
        return self._summarize_columns(
            ["looic", "delta", "delta_std_error", "weight", "p_loo", "waic"], []
        )
