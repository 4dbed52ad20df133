"""The result of Cox regression."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
lazy from matplotlib.axes import Axes

from hazardry.data.table import Table
from hazardry.data.training_set import TrainingSet
from hazardry.diagnostics.concordance import compute_concordance
from hazardry.errors import DataError, make_unknown_name_error
from hazardry.export.model_description import describe_size
from hazardry.export.summary import Summary, format_coefficient_table
from hazardry.nonparametric import cox_prediction, schoenfeld
from hazardry.nonparametric.cox import CoxEstimate
from hazardry.numerics.critical_values import compute_critical_value
from hazardry.prediction.data_builder import build_prediction_data
from hazardry.prediction.request import build_request
from hazardry.prediction.row_options import RowOptions
from hazardry.results.base import SerializableResult
from hazardry.runtime.context import with_entry_points
from hazardry.summaries.coefficients import CoefficientRow, build_wald_table
lazy from hazardry.results.plotting.checks import plot_cox
lazy from hazardry.serialization import document
lazy from hazardry.serialization.nonparametric import deserialize_cox, serialize_cox
lazy from hazardry.serialization.training_set import (
    deserialize_training_set,
    serialize_training_set,
)

_QUANTITIES = ("survival", "quantile", "median")


@with_entry_points
@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Cox(SerializableResult):
    """A fitted Cox model. Its partial likelihood cannot be compared with a parametric one."""

    ties: str
    notes: tuple[str, ...]
    _training: TrainingSet
    _estimate: CoxEstimate
    # A loaded model has no rows from which to compute `concordance`.
    _saved_concordance: float | None = None

    @property
    def n(self) -> float:
        """The number of rows used, weighted by their counts."""
        return self._training.totals[0]

    @property
    def n_events(self) -> float:
        """The number of those rows that had the event."""
        return self._training.totals[1]

    @property
    def status(self) -> str:
        """Either "converged" or, if some coefficient has no finite estimate, "boundary"."""
        return "boundary" if self._estimate.is_diverging.any() else "converged"

    @property
    def partial_log_likelihood(self) -> float:
        """The partial log-likelihood at the estimate."""
        return self._estimate.log_likelihood

    @property
    def null_partial_log_likelihood(self) -> float:
        """The partial log-likelihood with all the effects at 0."""
        return self._estimate.null_log_likelihood

    @property
    def covariance(self) -> pd.DataFrame:
        """The covariance of the coefficients, labelled "hazard:term"."""
        factor = np.where(
            self._estimate.is_diverging[:, None], np.nan, self._estimate.covariance_factor
        )
        labels = pd.Index([f"hazard:{name}" for name in self._training.design.names])
        return pd.DataFrame(factor @ factor.T, labels, labels)

    @property
    def coefficients(self) -> pd.DataFrame:
        """The log hazard ratios, with the columns that a parametric fit has."""
        names, basis = self._training.design.names, self._training.design.basis_columns
        rows = [
            CoefficientRow("hazard", name, ratio_kind=None if name in basis else "hazard ratio")
            for name in names
        ]
        errors = np.sqrt(np.diag(self.covariance))
        return build_wald_table(
            rows, self._estimate.coefficients, np.where(errors > 0, errors, np.nan)
        )

    @cached_property
    def concordance(self) -> float:
        """Harrell's concordance within strata."""
        if self._saved_concordance is not None:
            return self._saved_concordance
        covariates = self._training.require_data().covariates
        risk = self._estimate.coefficients @ covariates.matrix[1:]
        return compute_concordance(self._training.require_data(), risk, covariates.stratum)[0]

    def predict(
        self,
        quantity: str,
        data: object = None,
        *,
        times: ArrayLike | None = None,
        p: ArrayLike | None = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Predict survival, quantile or median. Values after the end of follow-up are missing."""
        if quantity not in _QUANTITIES:
            raise make_unknown_name_error("quantity of a Cox model named", quantity, _QUANTITIES)
        if self._estimate.baseline is None:
            raise DataError(
                "This Cox model was saved without its baseline hazard, from whose steps a "
                "patient's covariates can be recovered. To predict from the file, save it with "
                "cox.save(path, baseline_hazard=True), and protect it as you do the data."
            )
        training = self._training
        prediction_data = build_prediction_data(
            training.design,
            training.require_table() if data is None else Table(data),
            RowOptions(),
        )
        request = build_request(quantity, [prediction_data], times=times, p=p)
        return request.tabulate(
            cox_prediction.predict_curves(self._estimate, request, compute_critical_value(level))
        )

    def schoenfeld_test(self, transform: str = "km") -> pd.DataFrame:
        """Test each effect, and all together, for a trend in km, identity, log or rank time."""
        return schoenfeld.compute_proportionality_tests(
            self._estimate, self._training.require_data(), transform
        )

    def schoenfeld_residuals(self, transform: str = "km") -> pd.DataFrame:
        """Return scaled residuals, whose local mean is the log hazard ratio at that time."""
        return schoenfeld.compute_scaled_residuals(
            self._estimate, self._training.require_data(), transform
        )

    def plot(self, kind: str = "schoenfeld", *, ax: Axes | None = None, **options: Any) -> Axes:
        """Draw one `term`'s Schoenfeld residuals against a `transform` of time, or the forest."""
        return plot_cox(self, kind, ax, **options)

    def save(self, path: str | os.PathLike[str], *, baseline_hazard: bool = False) -> None:
        """Write this result as JSON, for `hz.load`.

        Args:
            baseline_hazard: Whether to include the baseline hazard and the strata's labels, which
                `predict` needs. A patient's covariates can be recovered from its steps.
        """
        document.write_document(path, "cox", self._serialize(baseline_hazard))

    def _serialize(self, has_baseline: bool = False) -> dict[str, Any]:
        fields = serialize_training_set(self._training)
        if not has_baseline:
            # Strata may be matched pairs, whose labels identify patients.
            fields["design"] = {**fields["design"], "stratum_levels": []}
        cox_fields = {"ties": self.ties, "notes": self.notes, "concordance": self.concordance}
        return fields | cox_fields | {"estimate": serialize_cox(self._estimate, has_baseline)}

    @classmethod
    def _deserialize(cls, saved: Mapping[str, Any], baseline: object) -> Cox:
        training, estimate = deserialize_training_set(saved), deserialize_cox(saved["estimate"])
        stratum_count = len(training.design.stratum_levels) or 1
        if estimate.baseline and len(estimate.baseline.origins) != stratum_count:
            raise ValueError("the baseline hazard does not have one entry for each stratum")
        return cls(
            _saved_concordance=float(np.array(saved["concordance"], float)),
            ties=saved["ties"],
            notes=tuple(saved["notes"]),
            _training=training,
            _estimate=estimate,
        )

    def _build_summary(self) -> Summary:
        statistic = 2 * (self.partial_log_likelihood - self.null_partial_log_likelihood)
        facts = [
            ("Formula", self._training.formula),
            ("Model", f"Cox, with {self.ties.capitalize()}'s method for ties"),
            describe_size(self._training),
            ("Status", self.status),
            (
                "Fit",
                f"partial log-likelihood {self.partial_log_likelihood:.2f}, "
                f"chi-square {statistic:.2f}",
            ),
        ]
        return Summary(facts, format_coefficient_table(self.coefficients), self.notes)
