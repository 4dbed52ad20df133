"""Plots of a comparison of models."""

import itertools
from typing import Any

from matplotlib.axes import Axes

from hazardry.errors import DataError, make_unknown_name_error
from hazardry.plots.ranking import draw_ranking
from hazardry.results.plotting.contrasts import RATIO_KINDS, plot_contrast
from hazardry.results.plotting.curves import CURVE_KINDS, plot_curves
lazy from hazardry.results.ranking import BaseRanking

# By default only this many of the best models have curves, since the curves overlap.
_DEFAULT_MODEL_COUNT = 4


def plot_ranking(
    ranking: BaseRanking[Any], kind: str, ax: Axes | None, *, top: int | None = None, **options: Any
) -> Axes:
    """Plot the curves of the `top` best models, or their criterion for the kind "ranking".

    A contrast is that of the model average.
    """
    if kind in RATIO_KINDS or "between" in options:
        return plot_contrast(ranking, kind, ax, **options)
    if kind != "ranking" and kind not in CURVE_KINDS:
        raise make_unknown_name_error("plot", kind, ["ranking", *CURVE_KINDS, *RATIO_KINDS])
    if top is not None and not (isinstance(top, int) and top > 0):
        raise DataError(f"`top` must be a positive integer, but is {top!r}.")
    # For every kind, this raises if no model could be ranked.
    ranked_models = ranking._get_ranked_models().items()
    if kind != "ranking":
        results = {
            f"{' '.join(key)} (weight {weight:.2f})": result
            for key, (result, weight) in itertools.islice(
                ranked_models, top or _DEFAULT_MODEL_COUNT
            )
        }
        return plot_curves(results, kind, ax, **options)
    table = ranking._ranked_table[:top]
    labels = [" ".join(key) for key in table[ranking._key_columns].to_numpy()]
    criterion_label = (
        ranking.criterion.upper().replace("AICC", "AICc").replace("CONSISTENT_", "Consistent ")
    )
    return draw_ranking(table, labels, ax, criterion_label=criterion_label)
