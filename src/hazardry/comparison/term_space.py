"""The models that stepwise selection can reach, and the steps between them."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from hazardry.data.formula.parser import split_formula
from hazardry.data.formula.terms import Term
from hazardry.errors import DataError, make_unknown_name_error
from hazardry.estimation.fitting import EstimationResult, estimate_model, read_model_data
from hazardry.estimation.spec import ModelSpec
from hazardry.model.frailty.base import RANDOM_SLOPE_BLOCK
from hazardry.numerics.failures import convert_numerical_errors

DIRECTIONS = ("forward", "backward", "stepwise")

# The (block, term) pairs that one model contains.
type TermSet = frozenset[tuple[str, Term]]


class TermStep(NamedTuple):
    """The addition or removal of one term in one block."""

    action: Literal["add", "drop"]
    block: str
    term: Term
    # The terms of the model after the step.
    resulting_terms: TermSet


class TermSpace:
    """The models that contain `required_terms` and are contained in `all_terms`.

    All of them are fitted to the rows of `data`, which are those complete for the largest model.
    """

    def __init__(self, formula: str, data: object, spec: ModelSpec, keep: Sequence[str]) -> None:
        self._spec = spec
        self._outcome = split_formula(formula)[0].strip()
        self.data = read_model_data(formula, data, spec)
        self._blocks = {
            name: block
            for name, block in self.data.design.blocks.items()
            if name != RANDOM_SLOPE_BLOCK
        }
        # Of two tied steps the first is taken, and a later block's ratio is easier to interpret.
        self._pairs = [
            (name, term) for name, block in reversed(self._blocks.items()) for term in block.terms
        ]
        self.all_terms: TermSet = frozenset(self._pairs)
        self.required_terms = self._find_required_terms(set(keep))

    def _find_required_terms(self, keep: set[str]) -> TermSet:
        """Return the terms in `keep`, offsets and fixed effects, with their lower-order terms."""
        labels = {(block, term): {term.name, f"{block}:{term.name}"} for block, term in self._pairs}
        valid_names = sorted(set().union(*labels.values()))
        for name in keep - set(valid_names):
            raise make_unknown_name_error("term to keep named", name, valid_names)
        forced_pairs = [
            (block, term)
            for (block, term), names in labels.items()
            if names & keep
            or term.is_offset
            or any(f"{block}:{column}" in self._spec.fixed for column in term.columns)
        ]
        return frozenset(
            (block, term)
            for block, term in self._pairs
            if any(
                block == forced_block and term.expression_labels <= forced_term.expression_labels
                for forced_block, forced_term in forced_pairs
            )
        )

    def iter_steps(self, terms: TermSet, direction: str) -> Iterator[TermStep]:
        """Yield each step from `terms` in `direction` that preserves the term hierarchy."""
        for block, term in self._pairs:
            block_terms = [other for other_block, other in self._pairs if other_block == block]
            included_terms = {other for other in block_terms if (block, other) in terms}
            if term not in included_terms:
                has_lower_order_terms = all(
                    other in included_terms
                    for other in block_terms
                    if other.expression_labels < term.expression_labels
                )
                if has_lower_order_terms and direction != "backward":
                    yield TermStep("add", block, term, terms | {(block, term)})
            else:
                is_required = (block, term) in self.required_terms or any(
                    term.expression_labels < other.expression_labels for other in included_terms
                )
                if not is_required and direction != "forward":
                    yield TermStep("drop", block, term, terms - {(block, term)})

    def format_terms(self, terms: TermSet) -> Mapping[str, str]:
        """Return the formula text of `terms` for each block, as the keyword `terms` takes it."""
        return {
            name: " + ".join(term.source for term in block.terms if (name, term) in terms) or "1"
            for name, block in self._blocks.items()
        }

    def fit_model(self, terms: TermSet) -> EstimationResult:
        """Return the maximum-likelihood fit of the model that has exactly `terms`."""
        sources = dict.fromkeys(
            term.source for block, term in self._pairs if (block, term) in terms
        )
        formula = f"{self._outcome} ~ {' + '.join(sources) or 1}"
        reference = self._spec.reference
        if isinstance(reference, Mapping):
            variables = {name for _, term in terms for name in term.variables}
            profile = {name: value for name, value in reference.items() if name in variables}
            reference = profile or "zero"
        spec = dataclasses.replace(
            self._spec, terms={**self._spec.terms, **self.format_terms(terms)}, reference=reference
        )
        data = read_model_data(formula, self.data.table, spec)
        if len(data.counts) != len(self.data.counts):
            raise DataError(
                "A term drops rows based on a statistic of the data, so the models would have "
                "different rows. Write its constants as numbers."
            )
        with convert_numerical_errors():
            return estimate_model(spec, dataclasses.replace(data, notes=self.data.notes))
