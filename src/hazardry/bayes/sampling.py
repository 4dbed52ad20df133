"""Posterior sampling: the choice of sampler, its convergence diagnostics, and its retries."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
lazy from arviz_stats.base import array_stats
lazy from tqdm import tqdm

from hazardry.arrays import FloatArray
from hazardry.errors import format_count
from hazardry.estimation.fitted_model import FittedModel
from hazardry.numerics.linear_algebra import compute_covariance_factor
from hazardry.runtime.progress import create_progress_bar
lazy from hazardry.bayes.chains import NutsSampler
lazy from hazardry.bayes.independence import IndependenceSampler
lazy from hazardry.bayes.posterior_density import PosteriorDensity
lazy from hazardry.bayes.traced_posterior import TracedPosterior

type SamplerName = Literal["nuts", "independence"]


class _AttemptSettings(NamedTuple):
    target_acceptance: float
    warmup_multiplier: int
    thin: int


# The limit on R-hat that Vehtari et al. (2021) recommend.
MAX_R_HAT = 1.01
# The effective sample size that they recommend, in the bulk and in the tails.
MIN_ESS = 400
# A parameter whose draws span no more than this is constant, and has no diagnostics.
CONSTANT_RANGE_TOLERANCE = 1e-12
# Each retry takes smaller steps, and more of them.
_ATTEMPTS = (
    _AttemptSettings(target_acceptance=0.85, warmup_multiplier=1, thin=1),
    _AttemptSettings(target_acceptance=0.95, warmup_multiplier=2, thin=2),
    _AttemptSettings(target_acceptance=0.99, warmup_multiplier=2, thin=3),
    _AttemptSettings(target_acceptance=0.998, warmup_multiplier=3, thin=3),
)
# After one retry, another follows only if the last evaluated at most this many row gradients.
_MAX_RETRY_GRADIENT_EVALUATIONS = 3e9
# Retries cannot make up for fewer draws than this in all, so only divergences justify a second one.
_MIN_DRAWS_FOR_RETRIES = 4 * MIN_ESS


@dataclass(frozen=True)
class SamplerConfig:
    """The settings of one attempt.

    `chains`, `draws` and `warmup` are the keywords of `hz.sample`. Each chain takes `thin` steps
    for each draw that it keeps. `target_acceptance` applies only to NUTS.
    """

    chains: int
    draws: int
    warmup: int
    target_acceptance: float = _ATTEMPTS[0].target_acceptance
    thin: int = 1

    @property
    def total_step_count(self) -> int:
        """The number of NUTS steps in all the chains, including the warm-up."""
        return self.chains * (self.warmup + self.draws * self.thin)


@dataclass(frozen=True, kw_only=True, eq=False)
class PosteriorDraws:
    """The draws of the last attempt. Every array has leading shape (chain_count, draw_count)."""

    coefficients: FloatArray
    # The same draws in the sampler's unconstrained coordinates.
    coordinates: FloatArray
    statistics: Mapping[str, FloatArray]
    config: SamplerConfig
    seed: int
    prior_only: bool
    mode_count: int
    # The diagnostics that each attempt failed. The last string is empty if that attempt passed.
    diagnostic_failures: tuple[str, ...]

    @property
    def status(self) -> Literal["converged", "unreliable"]:
        """Whether the last attempt passed the convergence diagnostics."""
        return "unreliable" if self.diagnostic_failures[-1] else "converged"

    @property
    def sampler(self) -> SamplerName:
        """The sampler that made the draws. Only NUTS takes leapfrog steps."""
        return "nuts" if self.statistics["n_steps"].any() else "independence"

    @property
    def pooled(self) -> FloatArray:
        """The coefficients, with shape (chain_count * draw_count, coefficient_count)."""
        return self.coefficients.reshape(-1, self.coefficients.shape[2])


def compute_mixing_diagnostics(values: FloatArray) -> dict[str, FloatArray]:
    """Return R-hat and the bulk and tail effective sample sizes of each parameter.

    `values` has shape (parameter_count, chain_count, draw_count). A single chain is split in two.
    """
    if values.shape[1] == 1:
        values = values[:, 0, values.shape[2] % 2 :].reshape(len(values), 2, -1)
    return {
        "r_hat": array_stats.rhat(values),
        "ess_bulk": array_stats.ess(values, method="bulk"),
        "ess_tail": array_stats.ess(values, method="tail", prob=(0.05, 0.95)),
    }


def _describe_diagnostic_failures(values: FloatArray, is_divergent: FloatArray) -> str:
    """Return a phrase that lists the failed diagnostics, or "" if the chains pass them all.

    `values` has shape (parameter_count, chain_count, draw_count).
    """
    # `values` includes the fixed parameters, which are constant.
    is_varying = np.ptp(values, axis=(1, 2)) > CONSTANT_RANGE_TOLERANCE
    if not is_varying.any():
        return "chains that never moved"
    diagnostics = compute_mixing_diagnostics(values[is_varying])
    r_hat = diagnostics["r_hat"].max()
    ess = min(diagnostics["ess_bulk"].min(), diagnostics["ess_tail"].min())
    failures = []
    # The comparisons are negated so that NaN fails them.
    if not r_hat < MAX_R_HAT:
        failures.append(f"R-hat {r_hat:.3f}")
    if not ess >= MIN_ESS:
        failures.append(f"only {ess:.0f} effective draws")
    if is_divergent.any():
        failures.append(format_count(is_divergent.sum(), "divergence"))
    return ", ".join(failures)


def sample_posterior(
    density: PosteriorDensity,
    config: SamplerConfig,
    seed: int,
    to_reported: Callable[[FloatArray], FloatArray],
    progress: bool | None,
) -> PosteriorDraws:
    """Sample `density` by the independence sampler if its draws pass all checks, or else by NUTS.

    The diagnostics apply to the parameters that `to_reported` computes from the coefficients.
    """
    with create_progress_bar(config.total_step_count, "Sampling", progress) as progress_bar:
        run = _SamplingRun(TracedPosterior(density), config, seed, to_reported, progress_bar)
        return run.try_independence_sampler() or run.run_nuts()


@dataclass(frozen=True)
class _SamplingRun:
    """The arguments of `sample_posterior`, which both samplers use."""

    posterior: TracedPosterior
    config: SamplerConfig
    seed: int
    to_reported: Callable[[FloatArray], FloatArray]
    progress_bar: tqdm[Any]

    def try_independence_sampler(self) -> PosteriorDraws | None:
        """Return the independence sampler's draws, or None unless they pass every diagnostic."""
        # Latent effects add too many dimensions, and several modes show an irregular posterior.
        if len(self.posterior.latent_mask) or len(self.posterior.density.modes) > 1:
            return None
        sampler = IndependenceSampler(
            self.posterior,
            np.random.default_rng(self.seed).spawn(1)[0],
            functools.partial(_start_stage, self.progress_bar),
            self.progress_bar.update,
        )
        if (chains := sampler.run_chains(self.config)) is None:
            return None
        coordinates, statistics, thin = chains
        config = dataclasses.replace(self.config, thin=thin)
        draws = self._build_draws(config, coordinates, statistics, ())
        return draws if draws.status == "converged" else None

    def run_nuts(self) -> PosteriorDraws:
        """Run NUTS, and retry with the next of `_ATTEMPTS` while the diagnostics fail."""
        density = self.posterior.density
        row_count = len(density.fitted_model.require_training_data().counts)
        rng = np.random.default_rng(self.seed)
        sampler = NutsSampler(self.posterior, self.progress_bar.update)
        failures: tuple[str, ...] = ()
        for attempt in _ATTEMPTS:
            config = dataclasses.replace(
                self.config,
                warmup=self.config.warmup * attempt.warmup_multiplier,
                target_acceptance=attempt.target_acceptance,
                thin=attempt.thin,
            )
            title = "Retrying with smaller steps" if failures else "Sampling by NUTS"
            _start_stage(self.progress_bar, title, config.total_step_count)
            coordinates, statistics = sampler.run_chains(density.modes, config, rng)
            draws = self._build_draws(config, coordinates, statistics, failures)
            failures = draws.diagnostic_failures
            if draws.status == "converged":
                break
            gradient_evaluations = (
                config.total_step_count
                * statistics["n_steps"].mean()
                * row_count
                * density.layout.model.relative_cost
            )
            is_too_expensive = gradient_evaluations > _MAX_RETRY_GRADIENT_EVALUATIONS
            has_too_few_draws = config.chains * config.draws < _MIN_DRAWS_FOR_RETRIES
            is_futile = has_too_few_draws and not self._find_divergences(statistics).any()
            if len(failures) > 1 and (is_futile or is_too_expensive):
                break
        return draws

    def _find_divergences(self, statistics: Mapping[str, Any]) -> FloatArray:
        """Return whether each draw has a divergence that counts as a failure."""
        density = self.posterior.density
        # In a spline's prior, a divergence is only a step rejected at a monotonicity constraint.
        counts_divergences = not (density.prior_only and density.constraints)
        return np.asarray(statistics["diverging"] & counts_divergences)

    def _build_draws(
        self,
        config: SamplerConfig,
        coordinates: FloatArray,
        statistics: Mapping[str, Any],
        earlier_failures: tuple[str, ...],
    ) -> PosteriorDraws:
        """Return one attempt's draws, with its failed diagnostics after `earlier_failures`."""
        density = self.posterior.density
        coefficients = density.prior.to_coefficients(coordinates.reshape(-1, coordinates.shape[2]))
        reported = self.to_reported(coefficients).T.reshape(-1, *coordinates.shape[:2])
        failures = _describe_diagnostic_failures(reported, self._find_divergences(statistics))
        return PosteriorDraws(
            coefficients=coefficients.reshape(coordinates.shape),
            coordinates=coordinates,
            statistics=statistics,
            config=config,
            seed=self.seed,
            prior_only=density.prior_only,
            mode_count=len(density.modes),
            diagnostic_failures=(*earlier_failures, failures),
        )


def _start_stage(progress_bar: tqdm[Any], title: str, step_count: int) -> None:
    """Extend `progress_bar` by a stage of `step_count` steps.

    Unlike `reset`, this does not display a bar whose delay has not passed.
    """
    progress_bar.total = progress_bar.n + step_count
    progress_bar.set_description(title, refresh=False)


def build_model_at_mode(density: PosteriorDensity, draws: PosteriorDraws) -> FittedModel:
    """Return the model at its posterior mode, with the covariance of `draws`."""
    estimate = density.fitted_model.estimate
    estimate = dataclasses.replace(
        estimate,
        coefficients=density.mode_coefficients,
        status="converged",
        covariance_factor=compute_covariance_factor(draws.pooled),
        flat_directions=estimate.flat_directions[:, :0],
        flat_errors=estimate.flat_errors[:0],
        boundary_indices=(),
        is_degenerate=False,
        secondary_maxima=(),
    )
    return dataclasses.replace(density.fitted_model, estimate=estimate)
