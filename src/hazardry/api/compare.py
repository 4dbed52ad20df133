"""`hz.compare`."""

from collections.abc import Sequence
from typing import Any, Literal, Unpack, cast, overload

from hazardry.comparison.candidate_data import read_candidate_data
from hazardry.comparison.criteria import CRITERIA
from hazardry.comparison.grid import build_model_grid
from hazardry.comparison.rank_fits import rank_fits
from hazardry.errors import DataError, make_unknown_name_error
from hazardry.keywords import ModelKeywords, SampleKeywords
from hazardry.model.baselines.base import Baseline
from hazardry.results.factories import (
    annotate_fit,
    annotate_posterior,
    build_posterior_ranking,
    build_ranking,
)
from hazardry.results.ranking import Ranking
from hazardry.runtime.context import entry_point
from hazardry.runtime.processes import check_workers
lazy from hazardry.bayes.request import parse_sample_keywords
lazy from hazardry.comparison.rank_posteriors import rank_posteriors
lazy from hazardry.export.posterior_notes import format_pareto_warning
lazy from hazardry.results.posterior_ranking import PosteriorRanking

type Baselines = str | Baseline | Sequence[str | Baseline] | None
type Structures = str | Sequence[str] | None
type Frailties = str | Sequence[str | None] | None

# AIC selects overfitted models from a grid this large. See benchmarks/model_selection.py.
_DEFAULT_CRITERIA = {"ml": "bic", "bayes": "looic"}


@overload
def compare(
    formula: str,
    data: object,
    *,
    baselines: Baselines = None,
    structures: Structures = None,
    frailties: Frailties = None,
    method: Literal["ml"] = "ml",
    criterion: str | None = None,
    by: str | None = None,
    progress: bool | None = None,
    client: object = None,
    **model: Unpack[ModelKeywords],
) -> Ranking: ...
@overload
def compare(
    formula: str,
    data: object,
    *,
    baselines: Baselines = None,
    structures: Structures = None,
    frailties: Frailties = None,
    method: Literal["bayes"],
    progress: bool | None = None,
    client: object = None,
    **model: Unpack[SampleKeywords],
) -> PosteriorRanking: ...
@entry_point
def compare(
    formula: str,
    data: object,
    *,
    baselines: Baselines = None,
    structures: Structures = None,
    frailties: Frailties = None,
    method: str = "ml",
    criterion: str | None = None,
    by: str | None = None,
    progress: bool | None = None,
    client: object = None,
    **model: Any,
) -> Ranking | PosteriorRanking:
    """Fit combinations of baselines and structures to the same rows, and rank them.

    Without `baselines` and `structures`, it fits the default grid: the standard distributions and
    splines under their default structures, the Weibull, log-logistic and GLL under all nine, and
    variants in which only `by` has a flexible effect. A model with too few events for its
    parameters is skipped. That ranking is invariant to the covariates' coding and the time unit.

    Args:
        baselines: The baselines to fit; by default those of the default grid.
        structures: The structures to fit; by default each baseline's default structure.
        frailties: The frailty distributions to fit each model with. None among them means no
            frailty.
        method: "ml", or "bayes" to sample each model and rank by leave-one-out cross-validation.
        criterion: For "ml": bic (the default), aic, aicc, hqic or consistent_aic.
        by: For "ml", the compared factor. The default is the first factor of up to six levels, or
            two-valued column.
        progress: Whether to show a progress bar; by default in a terminal or notebook.
        client: A Dask client to fit the models on, instead of this machine's cores.
        **model: The other keywords of `fit` or of `sample`. `terms`, `fixed` and `priors` apply to
            the models that have the block or parameter.
    """
    valid_criteria = {"ml": CRITERIA, "bayes": ("looic",)}.get(method)
    if valid_criteria is None:
        raise make_unknown_name_error("method", method, ["ml", "bayes"])
    criterion = criterion or _DEFAULT_CRITERIA[method]
    if criterion not in valid_criteria:
        raise make_unknown_name_error("criterion", criterion, valid_criteria)
    if by is not None and method != "ml":
        raise DataError('`by` adds variants only for method="ml". Leave it out.')
    check_workers(client)
    keywords, request = cast(ModelKeywords, model), None
    if method == "bayes":
        keywords, request = parse_sample_keywords(model)
    grid = build_model_grid(baselines, structures, frailties, keywords)
    candidate_data = read_candidate_data(formula, data, grid, keywords)
    if request:
        ranked_posteriors = rank_posteriors(
            grid,
            candidate_data,
            request,
            annotate=annotate_posterior,
            describe_pareto_k=format_pareto_warning,
            progress=progress,
            client=client,
        )
        return build_posterior_ranking(ranked_posteriors, candidate_data.shared)
    ranked_fits = rank_fits(
        grid,
        candidate_data,
        criterion,
        by=by,
        is_default_grid=baselines is None and structures is None,
        is_customized=bool(keywords.get("terms") or keywords.get("fixed")),
        annotate=annotate_fit,
        progress=progress,
        client=client,
    )
    return build_ranking(ranked_fits, criterion, candidate_data.shared)
