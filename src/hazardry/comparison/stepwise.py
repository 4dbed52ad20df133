"""Forward, backward and stepwise selection of terms."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import pandas as pd

from hazardry.comparison.criteria import compute_information_criteria, compute_model_criteria
from hazardry.comparison.term_space import TermSet, TermSpace, TermStep
from hazardry.data.formula.terms import Term
from hazardry.data.partitions.summary import ROW_SAMPLE_SIZE
from hazardry.errors import DataError, FitError, format_anonymously
from hazardry.estimation.fitted_model import FittedModel
from hazardry.estimation.fitting import EstimationResult
from hazardry.numerics.chi_square import compute_chi_square_p_value
from hazardry.summaries.coefficients import ReportedCoefficients

# For a concave log-likelihood, the Wald statistic exceeds the likelihood-ratio statistic by less
# than this factor, unless the hazard ratio is above about exp(40).
_MAX_WALD_INFLATION = 20
# Screening skips the fit without a term only if the criterion would increase by more than this.
_SCREENING_MARGIN = 1
# Improvements of the criterion that agree to this many decimal places are ties.
_IMPROVEMENT_DECIMALS = 4
# A smaller change of the criterion counts as no change.
_IMPROVEMENT_TOLERANCE = 1e-4


@dataclass(frozen=True)
class StepRule:
    """Decides which steps to take, by an information criterion or, for "lr", by p-values."""

    criterion: str
    # With "lr", a term is added below `enter_p_value` and dropped above `stay_p_value`.
    enter_p_value: float
    stay_p_value: float

    def score_step(
        self, current: FittedModel, candidate: FittedModel, action: str
    ) -> tuple[float, ...] | None:
        """Return a sort key that is larger for a better step, or None if the step is rejected."""
        candidate_criteria = compute_model_criteria(candidate)
        if current.estimate.status == "unbounded":
            return (-candidate_criteria["aic"],)
        if self.criterion != "lr":
            current_value = compute_model_criteria(current)[self.criterion]
            improvement = current_value - candidate_criteria[self.criterion]
            # An unidentified term leaves the criterion unchanged, and should be left out.
            threshold = _IMPROVEMENT_TOLERANCE if action == "add" else -_IMPROVEMENT_TOLERANCE
            return (round(improvement, _IMPROVEMENT_DECIMALS),) if improvement > threshold else None
        p_value = _compute_p_value(current, candidate)
        if action == "drop":
            return (1, p_value) if p_value > self.stay_p_value else None
        return (0, -p_value, -candidate_criteria["aic"]) if p_value < self.enter_p_value else None


@dataclass(frozen=True, kw_only=True, eq=False)
class SelectedTerms:
    """The final model of a selection, and the table of the steps that led to it."""

    estimation: EstimationResult
    # The formula text of each block.
    terms: Mapping[str, str]
    path: pd.DataFrame
    notes: tuple[str, ...]


def select_terms(space: TermSpace, direction: str, rule: StepRule) -> SelectedTerms:
    """Take the best step in `direction` until `rule` accepts none. No model is visited twice."""
    terms = space.all_terms if direction == "backward" else space.required_terms
    estimation = space.fit_model(terms)
    if rule.criterion == "lr":
        estimation.model.require_likelihood("Selection by tests", "Select by a criterion.")
    path_criterion = "aic" if rule.criterion == "lr" else rule.criterion
    records = [("start", "", "", *_summarize_fit(estimation.model, path_criterion), math.nan)]
    visited = {terms}
    failures: dict[str, str] = {}
    while True:
        current = estimation.model
        screened_out = {terms - {pair} for pair in _screen_terms_by_wald(current, terms, rule)}
        excluded = visited | screened_out
        steps = (
            step
            for step in space.iter_steps(terms, direction)
            if step.resulting_terms not in excluded
        )
        # A generator, because each fit holds a design matrix of all the rows.
        scored_steps = (
            (score, step, candidate)
            for step, candidate in _fit_steps(space, steps, failures)
            if (score := rule.score_step(current, candidate.model, step.action))
        )
        best = max(scored_steps, key=lambda scored_step: scored_step[0], default=None)
        if best is None:
            break
        _, best_step, estimation = best
        labels = best_step.action, best_step.block, best_step.term.name
        p_value = _compute_p_value(current, estimation.model)
        records.append((*labels, *_summarize_fit(estimation.model, path_criterion), p_value))
        terms = best_step.resulting_terms
        visited.add(terms)
    fit_columns = "n_parameters", "log_likelihood", path_criterion, "status"
    caveat = "The chosen model's intervals and p-values take no account of its selection."
    return SelectedTerms(
        estimation=estimation,
        terms=space.format_terms(terms),
        path=pd.DataFrame(records, columns=["action", "block", "term", *fit_columns, "p_value"]),
        notes=(*space.data.notes, *map(" ".join, failures.items()), caveat),
    )


def _fit_steps(
    space: TermSpace, steps: Iterator[TermStep], failures: dict[str, str]
) -> Iterator[tuple[TermStep, EstimationResult]]:
    """Yield each of `steps` with its fit. Add the reason to `failures` if it has no bounded fit."""
    for step in steps:
        label = f"The step to {step.action} {step.block}:{step.term.name} was skipped."
        try:
            estimation = space.fit_model(step.resulting_terms)
        except (DataError, FitError) as error:
            failures.setdefault(label, format_anonymously(error))
            continue
        if estimation.model.estimate.status == "unbounded":
            failures.setdefault(label, "Its likelihood is unbounded.")
        else:
            yield step, estimation


def _summarize_fit(fitted_model: FittedModel, criterion: str) -> tuple[int, float, float, str]:
    """Return the parameter count, log-likelihood, value of `criterion` and status."""
    estimate = fitted_model.estimate
    value = float(compute_model_criteria(fitted_model)[criterion])
    return estimate.layout.size, estimate.log_likelihood, value, estimate.status


def _compute_p_value(first: FittedModel, second: FittedModel) -> float:
    """Return the likelihood-ratio p-value of two nested models, or 1 if their sizes are equal."""
    null_estimate, full_estimate = sorted(
        (first.estimate, second.estimate), key=lambda estimate: estimate.layout.size
    )
    df = full_estimate.layout.size - null_estimate.layout.size
    statistic = 2 * (full_estimate.log_likelihood - null_estimate.log_likelihood)
    return compute_chi_square_p_value(statistic, df) if df else 1.0


def _screen_terms_by_wald(
    fitted_model: FittedModel, terms: TermSet, rule: StepRule
) -> Iterator[tuple[str, Term]]:
    """Yield the `terms` whose Wald statistics show that `rule` would not drop them.

    This saves the fit without each of them. It applies only to unimodal models of many rows.
    """
    estimate, training = fitted_model.estimate, fitted_model.training
    is_regular = estimate.status == "converged" and not training.is_robust
    if not (estimate.layout.is_unimodal and is_regular and training.totals[0] > ROW_SAMPLE_SIZE):
        return
    coefficients = ReportedCoefficients(estimate, training.design, training.eventless_levels)
    table = coefficients.tabulate().set_index(["block", "term"])
    wald_statistics = ((table.estimate / table.std_error) ** 2).dropna().to_dict()
    # An unidentified column could substitute for one that is dropped.
    if any(
        (block, column) not in wald_statistics for block, term in terms for column in term.columns
    ):
        return
    for block, term in terms:
        max_wald_statistic = max(wald_statistics[block, column] for column in term.columns)
        # A lower bound on the likelihood-ratio statistic for dropping the term.
        min_statistic = max_wald_statistic / _MAX_WALD_INFLATION
        df = len(term.columns)
        if rule.criterion == "lr":
            is_retained = compute_chi_square_p_value(min_statistic, df) < rule.stay_p_value
        else:
            reduced_criteria = compute_information_criteria(
                estimate.log_likelihood - min_statistic / 2, estimate.layout.size - df, training
            )
            current_value = compute_model_criteria(fitted_model)[rule.criterion]
            is_retained = reduced_criteria[rule.criterion] > current_value + _SCREENING_MARGIN
        if is_retained:
            yield block, term
