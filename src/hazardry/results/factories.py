"""Builds results from the records of the lower layers.

The imports are lazy so that a maximum-likelihood fit loads neither the sampler, xarray nor SciPy.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from hazardry.data.columns.conversion import format_value
from hazardry.data.model_data import ModelData
from hazardry.data.training_set import TrainingSet
from hazardry.errors import format_list
from hazardry.estimation.fitted_model import FittedModel
from hazardry.estimation.fitting import EstimationResult, Reference
from hazardry.export import notes
from hazardry.summaries.annotated_model import AnnotatedModel
from hazardry.summaries.coefficients import ReportedCoefficients
lazy from hazardry.comparison.rank_fits import RankedFits
lazy from hazardry.comparison.rank_posteriors import RankedPosteriors
lazy from hazardry.comparison.stepwise import SelectedTerms
lazy from hazardry.data.groups import GroupedRows
lazy from hazardry.export import posterior_notes
lazy from hazardry.nonparametric.cox import CoxEstimate
lazy from hazardry.nonparametric.product_limit import ProductLimitEstimator
lazy from hazardry.results.cox import Cox
lazy from hazardry.results.fit import Fit
lazy from hazardry.results.hypothesis import Test
lazy from hazardry.results.kaplan_meier import KaplanMeier
lazy from hazardry.results.multistate import MultiState
lazy from hazardry.results.posterior import Posterior
lazy from hazardry.results.posterior_ranking import PosteriorRanking
lazy from hazardry.results.ranking import Ranking
lazy from hazardry.results.regression import Regression
lazy from hazardry.results.selection import Selection
lazy from hazardry.results.study import Study
lazy from hazardry.serialization.document import Document
lazy from hazardry.serialization.journal import StudyRecords
lazy from hazardry.summaries.sampled_model import SampledModel
lazy from hazardry.transitions.data import MultiStateData
lazy from hazardry.transitions.occupation import TransitionGraph


def annotate_fit(estimation: EstimationResult) -> AnnotatedModel:
    """Return the coefficients and notes of a maximum-likelihood fit whose rows are in memory."""
    estimate, data = estimation.model.estimate, estimation.model.require_training_data()
    coefficients = ReportedCoefficients(estimate, data.design, data.eventless_levels)
    cautions = notes.describe_cautions(data, estimate, coefficients)
    return _annotate_model(estimation, estimation.model, coefficients, cautions)


def annotate_posterior(sampled: SampledModel) -> AnnotatedModel:
    """Return the model at the posterior mode, with the notes on its sampling."""
    sampler_notes = posterior_notes.describe_sampling(sampled.draws)
    return _annotate_model(sampled.estimation, sampled.model, sampled.coefficients, sampler_notes)


def _annotate_model(
    estimation: EstimationResult,
    fitted_model: FittedModel,
    coefficients: ReportedCoefficients,
    method_notes: Iterable[str],
) -> AnnotatedModel:
    """Combine `method_notes` with the notes that do not depend on the estimation method."""
    estimate, data = estimation.model.estimate, estimation.model.require_training_data()
    return AnnotatedModel(
        model=fitted_model,
        coefficients=coefficients,
        reference_label=_label_reference(estimation.reference),
        depends_on_reference=estimation.depends_on_reference,
        notes=(
            *data.notes,
            *notes.describe_identification(estimation.model.spec, data, estimate),
            *method_notes,
            *notes.describe_coding_dependence(
                coefficients,
                _describe_reference(estimation.reference),
                depends_on_reference=estimation.depends_on_reference,
                depends_on_unit=estimation.depends_on_unit,
            ),
            *notes.describe_weighting(data, estimate.layout.size),
        ),
    )


def _label_reference(reference: Reference) -> str:
    if isinstance(reference, str):
        return reference
    return ", ".join(f"{name} = {format_value(value)}" for name, value in reference.items())


def _describe_reference(reference: Reference) -> str:
    if reference == "zero":
        return "zero (each numeric column at 0, each factor at its first level)"
    return "the mean of every design column" if reference == "mean" else _label_reference(reference)


def build_fit(annotated: AnnotatedModel) -> Fit:
    """Return the result of `hz.fit`."""
    return Fit(
        reference=annotated.reference_label,
        depends_on_reference=annotated.depends_on_reference,
        notes=annotated.notes,
        _model=annotated.model,
        _coefficients=annotated.coefficients,
    )


def build_posterior(sampled: SampledModel, annotated: AnnotatedModel) -> Posterior:
    """Return the result of `hz.sample`. `annotated` is `annotate_posterior(sampled)`."""
    return Posterior(
        reference=annotated.reference_label,
        depends_on_reference=annotated.depends_on_reference,
        notes=annotated.notes,
        _model=annotated.model,
        _coefficients=annotated.coefficients,
        _draws=sampled.draws,
        _priors=posterior_notes.build_prior_table(sampled.prior_assignment, sampled.prior_layout),
        _prior_arguments=(sampled.request.preset, sampled.request.priors_by_name),
    )


def build_ranking(ranked: RankedFits, criterion: str, data: ModelData) -> Ranking:
    """Return the result of `hz.compare` for maximum-likelihood fits to `data`."""
    return Ranking(
        criterion=criterion,
        notes=ranked.notes,
        _table=ranked.table,
        _fits={key: build_fit(annotated) for key, annotated in ranked.fits.items()},
        _training_set=TrainingSet.from_data(data),
    )


def build_posterior_ranking(ranked: RankedPosteriors, data: ModelData) -> PosteriorRanking:
    """Return the result of `hz.compare` for posteriors of `data`."""
    posteriors = {}
    for key, candidate in ranked.candidates.items():
        posterior = build_posterior(candidate.sampled, candidate.annotated)
        # Leave-one-out is expensive, so each posterior caches the values that it was ranked by.
        posterior._predictive_criteria[ranked.group_column] = candidate.predictive
        posteriors[key] = posterior
    return PosteriorRanking(
        criterion="looic",
        notes=ranked.notes,
        _table=ranked.table,
        _fits=posteriors,
        _training_set=TrainingSet.from_data(data),
    )


def build_selection(selected: SelectedTerms) -> Selection:
    """Return the result of `hz.select`."""
    return Selection(
        best=build_fit(annotate_fit(selected.estimation)),
        terms=selected.terms,
        notes=selected.notes,
        _path=selected.path,
    )


def build_test(
    *,
    name: str,
    statistic: float,
    df: int,
    p_value: float,
    null_distribution: str,
    test_notes: Iterable[str],
    table: pd.DataFrame,
) -> Test:
    """Return the result of a hypothesis test. `table` lists the compared groups or models."""
    return Test(
        name=name,
        statistic=statistic,
        df=df,
        p_value=p_value,
        law=null_distribution,
        notes=tuple(test_notes),
        _table=table,
    )


def build_kaplan_meier(groups: GroupedRows, curves: list[ProductLimitEstimator]) -> KaplanMeier:
    """Return the result of `hz.kaplan_meier`, which has one of `curves` for each group."""
    return KaplanMeier(groups, curves)


def build_cox(data: ModelData, estimate: CoxEstimate, ties: str) -> Cox:
    """Return the result of `hz.cox`, with its notes."""
    column_names = data.design.names
    cox_notes = [*data.notes, *notes.describe_eventless_levels(data)]
    if estimate.is_diverging.any():
        diverging_names = format_list(np.array(column_names)[estimate.is_diverging])
        cox_notes.append(
            f"The data give no finite estimate for {diverging_names}: it either orders the events "
            "perfectly or is constant within every risk set."
        )
    cox_notes += notes.describe_weighting(data, len(column_names))
    return Cox(
        ties=ties,
        notes=tuple(cox_notes),
        _training=TrainingSet.from_data(data),
        _estimate=estimate,
    )


def build_multistate(
    clock: str, transitions: MultiStateData, fits: Mapping[Any, Regression]
) -> MultiState:
    """Return the multi-state model that has one of `fits` for each of `transitions`."""
    graph = TransitionGraph(
        len(transitions.states), [transition.edge for transition in transitions.transitions]
    )
    return MultiState(
        clock=clock,
        states=transitions.states,
        _graph=graph,
        _fits=dict(fits),
        _transition_data=transitions,
    )


def build_study(header: Document, records: StudyRecords) -> Study:
    """Return the result of `hz.study` from the contents of its results file."""
    return Study(header, records)
