"""A fitted model with the coefficients and notes that are reported for it."""

from dataclasses import dataclass

from hazardry.estimation.fitted_model import FittedModel
from hazardry.summaries.coefficients import ReportedCoefficients


@dataclass(frozen=True, kw_only=True, eq=False)
class AnnotatedModel:
    """The contents that the results of maximum likelihood and of sampling have in common."""

    model: FittedModel
    coefficients: ReportedCoefficients
    # "zero", "mean", or the covariate values of the reference profile as text.
    reference_label: str
    depends_on_reference: bool
    # The notes on the training data come first.
    notes: tuple[str, ...]

    @property
    def model_notes(self) -> tuple[str, ...]:
        """The notes on the model, without those on its training data."""
        return self.notes[len(self.model.training.notes) :]
