"""`hz.select`."""

from collections.abc import Sequence
from typing import Unpack

from hazardry.comparison.criteria import CRITERIA
from hazardry.comparison.stepwise import StepRule, select_terms
from hazardry.comparison.term_space import DIRECTIONS, TermSpace
from hazardry.data.columns.name_lists import to_name_list
from hazardry.errors import DataError, make_unknown_name_error
from hazardry.estimation.spec import parse_model_spec
from hazardry.keywords import ModelKeywords
from hazardry.numerics.failures import convert_numerical_errors
from hazardry.results.factories import build_selection
from hazardry.results.selection import Selection
from hazardry.runtime.context import entry_point


@entry_point
def select(
    formula: str,
    data: object,
    *,
    direction: str = "stepwise",
    criterion: str = "aic",
    enter: float = 0.05,
    stay: float = 0.10,
    keep: str | Sequence[str] = (),
    **model: Unpack[ModelKeywords],
) -> Selection:
    """Select the terms of each block by adding or dropping one at a time.

    The formula and `terms` define the largest model, whose complete rows are used at every step.
    A block contains an interaction only if it also contains the interaction's lower-order terms.

    Args:
        direction: "forward" starts from no terms and adds, "backward" starts from all and drops,
            and "stepwise" starts from none and may do either.
        criterion: aic, aicc, bic, hqic or consistent_aic; or "lr" for likelihood-ratio tests.
        enter: With "lr", the p-value below which a term is added.
        stay: With "lr", the p-value above which a term is dropped.
        keep: Terms that are never dropped, by name or as "block:term".
        **model: As for `fit`.
    """
    if direction not in DIRECTIONS:
        raise make_unknown_name_error("direction", direction, DIRECTIONS)
    if criterion not in (*CRITERIA, "lr"):
        raise make_unknown_name_error("criterion", criterion, (*CRITERIA, "lr"))
    if criterion == "lr" and not (0 < enter < 1 and 0 < stay < 1):
        raise DataError(f"`enter` and `stay` must be p-values, but are {enter} and {stay}.")
    space = TermSpace(formula, data, parse_model_spec(model), to_name_list(keep))
    space.data.warn()
    selected = select_terms(space, direction, StepRule(criterion, enter, stay))
    with convert_numerical_errors():
        return build_selection(selected)
