"""Restores a result from its saved document."""

from collections.abc import Callable
from typing import Any

from hazardry.serialization.document import Document
lazy from hazardry.results.cox import Cox
lazy from hazardry.results.fit import Fit
lazy from hazardry.results.hypothesis import Test
lazy from hazardry.results.kaplan_meier import KaplanMeier
lazy from hazardry.results.model import Model
lazy from hazardry.results.multistate import MultiState
lazy from hazardry.results.posterior import Posterior
lazy from hazardry.results.posterior_ranking import PosteriorRanking
lazy from hazardry.results.ranking import Ranking
lazy from hazardry.results.selection import Selection

# Returns the class for each value of a document's "kind", so that only that class is imported.
_CLASS_GETTERS: dict[str, Callable[[], Any]] = {
    "fit": lambda: Fit,
    "posterior": lambda: Posterior,
    "model": lambda: Model,
    "ranking": lambda: Ranking,
    "posteriorranking": lambda: PosteriorRanking,
    "multistate": lambda: MultiState,
    "selection": lambda: Selection,
    "cox": lambda: Cox,
    "kaplanmeier": lambda: KaplanMeier,
    "test": lambda: Test,
}


def restore_result(document: Document, baseline: object) -> Any:
    """Return the result that `document`, in the current format version, describes.

    `baseline` is the class of a user-defined baseline, if the model has one.
    """
    result_class = _CLASS_GETTERS[document["kind"]]()
    if "fits" not in document:
        return result_class._deserialize(document, baseline)
    fits = [
        _CLASS_GETTERS[fit_document["kind"]]()._deserialize(fit_document, baseline)
        for fit_document in document["fits"]
    ]
    return result_class._deserialize(document, fits)
