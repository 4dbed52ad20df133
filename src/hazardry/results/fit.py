"""The result of maximum likelihood."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from hazardry.comparison.criteria import compute_information_criteria
from hazardry.errors import format_count
from hazardry.estimation.mle import Status
from hazardry.estimation.search.context import SearchSummary
from hazardry.export.notes import describe_misfit
from hazardry.export.summary import Summary, format_coefficient_table, format_ratio_legend, to_json
from hazardry.inference.term_tests import compute_term_tests
from hazardry.results.regression import Regression
from hazardry.runtime.context import with_entry_points
from hazardry.summaries.profile_table import build_coefficient_table, build_profile_table
lazy from hazardry.diagnostics.check_groups import build_check_groups
lazy from hazardry.diagnostics.goodness_of_fit import compute_goodness_of_fit
lazy from hazardry.results.hypothesis import Test
lazy from hazardry.serialization.document import deserialize_table, serialize_table
lazy from hazardry.serialization.fitted_model import serialize_cure_trace
lazy from hazardry.summaries.conventions import convert_to_convention


@with_entry_points
@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Fit(Regression):
    """A model fitted by maximum likelihood."""

    # A loaded fit has no rows from which to compute these two.
    _saved_log_time_log_likelihood: float | None = None
    _saved_table: pd.DataFrame | None = None

    @property
    def status(self) -> Status:
        """One of "converged", "boundary" and "unbounded". The notes give the reason."""
        return self._estimate.status

    @property
    def search(self) -> SearchSummary | None:
        """The search's `start_count`, `iteration_count` and final `gradient_norm`.

        It is None for a fit from a file in format version 1.
        """
        return self._estimate.search_summary

    @property
    def log_likelihood(self) -> float:
        """The full log-likelihood, on the scale of time rather than of log time."""
        return self._estimate.log_likelihood

    @cached_property
    def log_time_log_likelihood(self) -> float:
        """The log-likelihood of log time, which SAS and Stata print."""
        if self._saved_log_time_log_likelihood is not None:
            return self._saved_log_time_log_likelihood
        return self.log_likelihood + self._training.log_event_time_sum

    @property
    def criteria(self) -> "pd.Series[float]":
        """The information criteria aic, aicc, bic, hqic and Bozdogan's consistent_aic."""
        return pd.Series(self._criteria)

    @cached_property
    def _criteria(self) -> dict[str, float]:
        return compute_information_criteria(self.log_likelihood, self.n_parameters, self._training)

    @property
    def aic(self) -> float:
        """Akaike's information criterion."""
        return self._criteria["aic"]

    @property
    def bic(self) -> float:
        """The Bayesian information criterion, with the rows or subjects as the sample size."""
        return self._criteria["bic"]

    @property
    def coefficients(self) -> pd.DataFrame:
        """The table of parameters, with 95% intervals and any ratios and p-values."""
        return self._table.copy()

    @cached_property
    def _table(self) -> pd.DataFrame:
        if self._saved_table is not None:
            return self._saved_table
        return build_coefficient_table(self._model, self._coefficients, 0.95)

    def _tabulate_frailty_parameters(self, level: float) -> pd.DataFrame:
        table = (
            self._table
            if level == 0.95
            else build_coefficient_table(
                self._model, self._coefficients, level, profile_irregular=False
            )
        )
        return table[table.block == "frailty"]

    @property
    def covariance(self) -> pd.DataFrame:
        """The covariance of the estimates in `coefficients`, labelled "block:term"."""
        return self._coefficients.compute_covariance()

    def test(
        self,
        terms: str | Sequence[str] | None = None,
        *,
        method: str = "wald",
        block: str | None = None,
    ) -> pd.DataFrame:
        """Test that terms have no effect.

        Args:
            terms: The terms to test together, by name or by the data column that they read. By
                default each term is tested in turn. "frailty" tests for no heterogeneity, by the
                likelihood ratio and its boundary mixture.
            method: "wald", "score" or "lr". The first two are robust if the fit's errors are.
            block: Test their effects in this block only.
        """
        return compute_term_tests(self._model, terms, method, block)

    def goodness_of_fit(self, by: str | None = None) -> Test:
        """Test the model against the fitted rows, by observed and expected events over time.

        Args:
            by: The column whose groups are tested. The default is the model's first factor or
                two-valued column, or else the tertiles of predicted risk.

        Returns:
            The overall test. Its table has the columns row, start, end, observed, expected, p_value
            and group_p_value, and its notes name the periods in which the model misfits.
        """
        groups, labels = build_check_groups(self._model, by)
        overall, table = compute_goodness_of_fit(self._model, groups, labels)
        return Test(
            name=f"goodness of fit of the {self.baseline} {self.structure} model",
            statistic=overall.statistic,
            df=overall.df,
            p_value=overall.p_value,
            law="chi-square",
            notes=tuple(describe_misfit(table, overall.p_value)),
            _table=table,
        )

    def profile(
        self, parameters: str | Sequence[str] | None = None, *, level: float = 0.95
    ) -> pd.DataFrame:
        """Return `coefficients` with profile-likelihood intervals for all or some `parameters`."""
        return build_profile_table(self._model, self._coefficients, parameters, level)

    def parameters_as(self, package: str) -> pd.DataFrame:
        """Return the parameters in the convention of "flexsurv", "survreg" or "lifelines"."""
        return convert_to_convention(self._model, package)

    def _serialize_estimator_fields(self) -> dict[str, Any]:
        log_likelihood = self.log_time_log_likelihood
        fields = {
            "log_time_log_likelihood": log_likelihood,
            "coefficients": serialize_table(self._table),
        }
        return fields | serialize_cure_trace(self._model.cure_trace)

    @classmethod
    def _deserialize(cls, document: Mapping[str, Any], baseline: object) -> Fit:
        return cls(
            **cls._deserialize_fields(document, baseline),
            _saved_log_time_log_likelihood=float(document["log_time_log_likelihood"]),
            _saved_table=deserialize_table(document["coefficients"]),
        )

    def to_json(self) -> str:
        """Return the attributes of this result as JSON, as `hazardry fit` prints them."""
        names = "log_likelihood", "aic", "bic"
        tables = {
            "criteria": self._criteria,
            "coefficients": self.coefficients.to_dict("records"),
            "covariance": self.covariance.to_dict("index"),
        }
        return to_json(self._json_fields | {name: getattr(self, name) for name in names} | tables)

    def _build_summary(self) -> Summary:
        counts = format_count(self.n_parameters, "parameter")
        criteria = f"AIC {self.aic:.2f}, BIC {self.bic:.2f}"
        if "background" in self._training.roles:
            criteria += " (comparable only with fits that have this background)"
        elif offset := self._training.likelihood_adjustment.offset:
            criteria += f" (with the life table's log-likelihood, {offset:.2f})"
        facts = [
            *self._summary_lines,
            ("Fit", f"log-likelihood {self.log_likelihood:.2f}, {counts}, {criteria}"),
        ]
        table = self.coefficients
        return Summary(
            facts, format_coefficient_table(table), self.notes, format_ratio_legend(table)
        )
