"""The result of sampling."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Literal, Unpack

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes
lazy from xarray import DataTree

from hazardry.arrays import FloatArray
from hazardry.bayes import predictive_criteria
from hazardry.bayes.marginal_likelihood import check_comparable, estimate_marginal_likelihood
from hazardry.bayes.pointwise import PointwiseLikelihood
from hazardry.bayes.posterior_density import PosteriorDensity
from hazardry.bayes.sampling import (
    PosteriorDraws,
    SamplerName,
    build_model_at_mode,
    sample_posterior,
)
from hazardry.errors import DataError, SamplingWarning, format_count
from hazardry.export import posterior_notes
from hazardry.export.summary import Summary, format_coefficient_table, format_ratio_legend, to_json
from hazardry.keywords import IntervalKeywords
from hazardry.numerics.linear_algebra import compute_covariance_factor
from hazardry.prediction.curves.parameter_values import ParameterValues
from hazardry.prediction.frailty import posterior_draws
from hazardry.prediction.intervals.credible import CredibleIntervalMethod, build_credible_method
from hazardry.prediction.prediction_data import PredictionData
from hazardry.priors import Preset, Prior
from hazardry.results.regression import Regression
from hazardry.runtime.context import warn_caller, with_entry_points
from hazardry.serialization.document import deserialize_table, serialize_table
from hazardry.serialization.draws import (
    deserialize_draws,
    serialize_draws,
    serialize_sampler_config,
)
from hazardry.simulation.trials import TrialSimulator
from hazardry.summaries import rate_mixture
from hazardry.summaries.posterior_tables import (
    build_data_tree,
    build_posterior_table,
    to_natural_draws,
)
lazy from hazardry.results.plotting.posterior import plot_posterior


@with_entry_points
@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Posterior(Regression):
    """A model's posterior draws. Residuals and scores are those at the posterior mode."""

    _draws: PosteriorDraws
    _priors: pd.DataFrame
    # The preset and the priors by name, as the caller gave them.
    _prior_arguments: tuple[Preset | None, Mapping[str, Prior]]
    _is_sampled: ClassVar[bool] = True

    def _build_credible_method(self, options: IntervalKeywords) -> CredibleIntervalMethod:
        """Return the interval method for `options`, and warn if the chains are unreliable."""
        if self.status == "unreliable":
            warn_caller(posterior_notes.format_convergence_warning(self._draws), SamplingWarning)
        return build_credible_method(self._model, self._draws, options)

    def _build_interval_method(
        self, prediction_data: PredictionData, options: IntervalKeywords
    ) -> CredibleIntervalMethod:
        method, frailty_at = (
            self._build_credible_method(options),
            options.get("frailty_at", "population"),
        )
        if frailty_at == "population" or not self.frailty:
            return method
        return posterior_draws.condition_on_frailty(
            self._model, method, frailty_at, self._draws.seed, prediction_data.frailty_groups
        )

    def _build_coefficient_sampler(
        self, count: int, rng: np.random.Generator
    ) -> tuple[ParameterValues, Callable[[], FloatArray]]:
        parameter_values = self._build_credible_method({}).draws
        draws = parameter_values.coefficients
        mean, factor = draws.mean(axis=0, keepdims=True), compute_covariance_factor(draws)
        point = replace(parameter_values, coefficients=mean, covariance_factor=factor)
        return point, lambda: rng.choice(draws, count, replace=count > len(draws))

    def _sample_parameters(
        self, simulator: TrialSimulator, rng: np.random.Generator
    ) -> TrialSimulator:
        draws = self._build_credible_method({}).draws.coefficients
        return replace(
            simulator,
            parameter_values=simulator.parameter_values.with_coefficients(
                draws[rng.integers(len(draws), size=1)]
            ),
        )

    @property
    def status(self) -> Literal["converged", "unreliable"]:
        """Whether the chains passed their diagnostics. The notes give any failures."""
        return self._draws.status

    @property
    def sampler(self) -> SamplerName:
        """The sampler that made the draws: "independence" (Metropolis) or "nuts"."""
        return self._draws.sampler

    @property
    def priors(self) -> pd.DataFrame:
        """The table of each free parameter's prior, and whether it is the default."""
        return self._priors.copy()

    @property
    def divergences(self) -> int:
        """The number of draws whose trajectory diverged."""
        return int(self._draws.statistics["diverging"].sum())

    @cached_property
    def _table(self) -> pd.DataFrame:
        return build_posterior_table(
            self._coefficients, self._draws, build_credible_method(self._model, self._draws, {})
        )

    @property
    def coefficients(self) -> pd.DataFrame:
        """Posterior means and standard deviations, 95% intervals, R-hat and effective draws."""
        return self._table.drop(columns=["median", "mcse"])

    def summary(self, *, level: float = 0.95, interval: str = "equal_tailed") -> pd.DataFrame:
        """Return `coefficients` with medians, Monte Carlo errors, any `level` or "hpd" limits."""
        method = self._build_credible_method({"level": level, "interval": interval})
        return build_posterior_table(self._coefficients, self._draws, method)

    @property
    def covariance(self) -> pd.DataFrame:
        """The covariance of the free parameters in `coefficients`, labelled "block:term"."""
        values = to_natural_draws(self._coefficients, self._draws.pooled)
        free = [not (row.is_fixed or row.is_derived) for row in self._coefficients.rows]
        return pd.DataFrame(values, columns=self._coefficients.labels).loc[:, free].cov()

    @property
    def draws(self) -> DataTree:
        """The draws as ArviZ data. The pointwise log-likelihood is computed lazily, in chunks."""
        return build_data_tree(self._model, self._coefficients, self._draws)

    @cached_property
    def _predictive_criteria(self) -> dict[str | None, predictive_criteria.PredictiveCriteria]:
        return {}

    def _get_predictive_criteria(
        self, by: str | None = None
    ) -> predictive_criteria.PredictiveCriteria:
        self._require_data()
        if by not in self._predictive_criteria:
            self._predictive_criteria[by] = predictive_criteria.compute_predictive_criteria(
                PointwiseLikelihood.from_model(self._model, by), self._draws
            )
        return self._predictive_criteria[by]

    def _require_data(self) -> None:
        if self._draws.prior_only:
            raise DataError("These draws are from the prior. Sample without `prior_only`.")

    def _check_predictive_criteria(
        self, by: str | None = None
    ) -> predictive_criteria.PredictiveCriteria:
        """Return the criteria, with a warning if the chains or the Pareto k values are poor."""
        self._build_credible_method({})
        criteria = self._get_predictive_criteria(by)
        if message := posterior_notes.format_pareto_warning(criteria.table):
            warn_caller(message, SamplingWarning)
        return criteria

    @property
    def criteria(self) -> "pd.Series[float]":
        """The looic, waic and dic, with standard errors, effective parameters and max_pareto_k."""
        return pd.Series(self._check_predictive_criteria().criteria)

    @property
    def waic(self) -> float:
        """The widely applicable information criterion, on the scale of the deviance."""
        self._build_credible_method({})
        return self._get_predictive_criteria().criteria["waic"]

    def loo(self, *, by: str | None = None) -> pd.DataFrame:
        """Return each row's leave-one-out log predictive density, with its Pareto k.

        With a shared frailty or `subject`, whole groups are left out; `by` names other groups.
        """
        return self._check_predictive_criteria(by).table.copy()

    def _build_density(self, *, prior_only: bool) -> PosteriorDensity:
        return PosteriorDensity(self._model, *self._prior_arguments, prior_only=prior_only)

    @cached_property
    def _marginal_likelihood(self) -> tuple[float, float]:
        self._require_data()
        return estimate_marginal_likelihood(
            self._build_density(prior_only=False), self._draws, lambda: self.prior._draws
        )

    def marginal_likelihood(self) -> "pd.Series[float]":
        """Return the log marginal likelihood by bridge sampling, with its Monte Carlo error."""
        self._build_credible_method({})
        return pd.Series(self._marginal_likelihood, ["log_marginal_likelihood", "std_error"])

    def bayes_factor(self, other: Posterior) -> "pd.Series[float]":
        """Return the log Bayes factor and log pseudo-Bayes factor of this model over `other`."""
        if not isinstance(other, Posterior):
            raise DataError("A Bayes factor compares two results of `hz.sample`.")
        check_comparable(
            *(posterior._build_density(prior_only=False) for posterior in (self, other))
        )
        first_marginal, second_marginal = self.marginal_likelihood(), other.marginal_likelihood()
        groups = (posterior._training.roles.get("group") for posterior in (self, other))
        by = next(filter(None, groups), None)
        first, second = (
            posterior._check_predictive_criteria(by).criteria["looic"]
            for posterior in (self, other)
        )
        return pd.Series(
            {
                "log_bayes_factor": first_marginal.iloc[0] - second_marginal.iloc[0],
                "std_error": np.hypot(first_marginal.std_error, second_marginal.std_error),
                "log_pseudo_bayes_factor": (second - first) / 2,
            }
        )

    @cached_property
    def prior(self) -> Posterior:
        """Draws from the prior alone, whose predictions and plots are the prior predictive ones."""
        density, seed = self._build_density(prior_only=True), self._draws.seed
        draws = sample_posterior(
            density, self._draws.config, seed, self._coefficients.to_reported, False
        )
        notes = tuple(posterior_notes.describe_sampling(draws))
        return replace(self, _model=build_model_at_mode(density, draws), _draws=draws, notes=notes)

    def _tabulate_frailty_parameters(self, level: float) -> pd.DataFrame:
        table = self.summary(level=level)
        return table.assign(estimate=table["median"])[table.block == "frailty"]

    def frailties(self, **options: Unpack[IntervalKeywords]) -> pd.DataFrame:
        """Return the table of `Fit.frailties`, from draws of each group's frailty."""
        self._require_data()
        method = self._build_credible_method({"point": "mean", **options})
        return posterior_draws.tabulate_posterior_frailties(self._model, method, self._draws.seed)

    def rate_mixture(self, **options: Unpack[IntervalKeywords]) -> pd.DataFrame:
        """Return the table of `Fit.rate_mixture`, with posterior medians."""
        return rate_mixture.build_posterior_rate_mixture_table(
            self._model, self._coefficients, self._build_credible_method(options)
        )

    def outliers(self) -> pd.DataFrame:
        """Return each row's Bayes factor for an ordinary frailty, in a rate mixture."""
        self._require_data()
        return rate_mixture.build_outlier_table(
            self._model, self._build_credible_method({}).draws.coefficients
        )

    def plot(self, kind: str = "survival", *, ax: Axes | None = None, **options: Any) -> Axes:
        """Draw any plot of a fit, or one of those of a posterior.

        Args:
            kind: Also trace, posterior (densities), autocorrelation and pairs, which take
                `parameters` and return the first of their axes; posterior_predictive and
                prior_predictive, which take `by`; pareto_k; and outliers.
        """
        return plot_posterior(self, kind, ax, **options)

    def _serialize_estimator_fields(self) -> dict[str, Any]:
        return {"priors": serialize_table(self._priors), "draws": serialize_draws(self._draws)}

    @classmethod
    def _deserialize(cls, document: Mapping[str, Any], baseline: object) -> Posterior:
        fields = cls._deserialize_fields(document, baseline)
        draws = deserialize_draws(document["draws"], fields["_model"].estimate.layout.size)
        priors = deserialize_table(document["priors"])
        return cls(_draws=draws, _priors=priors, _prior_arguments=(None, {}), **fields)

    def to_json(self) -> str:
        """Return the attributes of this result as JSON, as `hazardry sample` prints them."""
        fields = (
            self._json_fields
            | serialize_sampler_config(self._draws.config)
            | {"seed": self._draws.seed, "sampler": self.sampler}
        )
        tables = {"coefficients": self._table, "priors": self._priors}
        fields |= {name: table.to_dict("records") for name, table in tables.items()}
        return to_json(fields | {"divergences": self.divergences})

    def _build_summary(self) -> Summary:
        config, table = self._draws.config, self.coefficients
        draws = (
            f"{format_count(config.chains, 'chain')} of {config.draws:,}, seed {self._draws.seed}"
        )
        facts = [
            *self._summary_lines,
            ("Draws", f"{draws}, {format_count(self.divergences, 'divergence')}"),
        ]
        legend = [*format_ratio_legend(table), *posterior_notes.format_prior_legend(self._priors)]
        return Summary(facts, format_coefficient_table(table), self.notes, legend)
