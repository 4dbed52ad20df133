"""Marginal likelihoods by bridge sampling, and the conditions for a valid Bayes factor."""

import math
from collections.abc import Callable

import numpy as np
from arviz_stats.base import array_stats
from scipy.optimize import brentq
from scipy.special import expit

from hazardry.arrays import FloatArray
from hazardry.bayes.pointwise import PointwiseLikelihood
from hazardry.bayes.posterior_density import PosteriorDensity
from hazardry.bayes.propriety import is_improper
from hazardry.bayes.sampling import PosteriorDraws
from hazardry.errors import DataError, FitError

# The proposal's covariance is estimated from at least this many draws for each coefficient.
_MIN_PROPOSAL_DRAWS_PER_COEFFICIENT = 5
# The log integral is sought within this distance of the median log ratio of density to proposal.
_BRACKET_HALF_WIDTH = 500


def estimate_marginal_likelihood(
    density: PosteriorDensity,
    draws: PosteriorDraws,
    get_prior_draws: Callable[[], PosteriorDraws],
) -> tuple[float, float]:
    """Return the log marginal likelihood and its Monte Carlo standard error.

    A flat prior counts as a density of 1. `get_prior_draws` is called only if monotonicity
    constraints truncate a proper prior.
    """
    pointwise = PointwiseLikelihood.from_model(density.fitted_model)

    def compute_log_posterior(coordinates: FloatArray) -> FloatArray:
        coefficients, log_prior, _ = density.prior(coordinates)
        return log_prior + pointwise.compute_totals(coefficients)

    log_integral, error = _estimate_log_integral(compute_log_posterior, draws)
    if density.constraints and not any(map(is_improper, density.prior_assignment.priors)):
        # A spline's prior is truncated to increasing curves, so it integrates to less than 1.
        log_prior_mass, prior_error = _estimate_log_integral(
            lambda coordinates: density.prior(coordinates)[1], get_prior_draws()
        )
        return log_integral - log_prior_mass, math.hypot(error, prior_error)
    return log_integral, error


def check_comparable(first: PosteriorDensity, second: PosteriorDensity) -> None:
    """Raise `DataError` unless both models have the same outcomes and their flat priors cancel."""
    first_data = first.fitted_model.require_training_data()
    second_data = second.fitted_model.require_training_data()
    has_same_background = np.array_equal(
        np.asarray(first_data.outcome.background), np.asarray(second_data.outcome.background)
    )
    if not (first_data.has_same_outcomes(second_data) and has_same_background):
        raise DataError("A Bayes factor compares models of the same rows and the same outcome.")
    if _find_flat_prior_terms(first) != _find_flat_prior_terms(second):
        raise DataError(
            "A flat prior has no scale, so it allows a Bayes factor only between models that have "
            "it on the same coefficients. Give proper priors, or compare by `criteria`."
        )


def _find_flat_prior_terms(density: PosteriorDensity) -> set[tuple[str, ...]]:
    """Return a (block or structure, term) key for each parameter that has an improper prior."""
    layout = density.layout
    # The exponential's hazard ratios equal its acceleration factors.
    structure = "aft" if layout.model.baseline.name == "exponential" else layout.structure.name
    return {
        (
            parameter_prior.block if parameter_prior.block == "baseline" else structure,
            parameter_prior.term,
        )
        for parameter_prior in density.prior_assignment.priors
        if is_improper(parameter_prior)
    }


def _estimate_log_integral(
    log_density: Callable[[FloatArray], FloatArray], draws: PosteriorDraws
) -> tuple[float, float]:
    """Return the log normalizing constant of `log_density`, and its Monte Carlo standard error.

    This is Meng and Wong's (1996) optimal bridge between `draws` and a normal proposal, which is
    fitted to the first half of each chain. The error is Fruehwirth-Schnatter's (2004).
    """
    chain_count, draw_count, coefficient_count = draws.coordinates.shape
    fitting_draws, bridge_draws = (
        half.reshape(-1, coefficient_count)
        for half in np.split(draws.coordinates, [draw_count // 2], axis=1)
    )
    min_fitting_count = _MIN_PROPOSAL_DRAWS_PER_COEFFICIENT * coefficient_count
    if len(fitting_draws) < min_fitting_count:
        raise FitError(
            f"Bridge sampling needs at least {2 * min_fitting_count:,} draws for this model, but "
            f"there are {chain_count * draw_count:,}. Increase `draws`."
        )
    mean = fitting_draws.mean(axis=0)
    cholesky_factor = np.linalg.cholesky(np.atleast_2d(np.cov(fitting_draws.T)))
    proposal_draws = np.random.default_rng([draws.seed, 1]).normal(size=bridge_draws.shape)
    whitened = np.vstack(
        [np.linalg.solve(cholesky_factor, (bridge_draws - mean).T).T, proposal_draws]
    )
    log_proposal = (
        -(whitened**2 + math.log(2 * math.pi)).sum(axis=1) / 2
        - np.log(np.diag(cholesky_factor)).sum()
    )
    log_ratios = log_density(mean + whitened @ cholesky_factor.T) - log_proposal
    posterior_log_ratios, proposal_log_ratios = np.split(
        np.where(np.isfinite(log_ratios), log_ratios, -np.inf), 2
    )

    def compute_bridge_terms(log_integral: float) -> tuple[FloatArray, FloatArray]:
        """Return the terms of the two samples, whose means are equal at the optimal estimate."""
        return expit(log_integral - posterior_log_ratios), expit(proposal_log_ratios - log_integral)

    median_log_ratio = float(np.median(posterior_log_ratios))
    log_integral = brentq(
        lambda x: np.subtract(*compute_bridge_terms(x)).mean(),
        median_log_ratio - _BRACKET_HALF_WIDTH,
        median_log_ratio + _BRACKET_HALF_WIDTH,
    )
    posterior_terms, proposal_terms = compute_bridge_terms(log_integral)
    ess = float(array_stats.ess(posterior_terms.reshape(chain_count, -1), method="mean"))
    variance = (
        posterior_terms.var() / posterior_terms.mean() ** 2 / ess
        + proposal_terms.var() / proposal_terms.mean() ** 2 / len(proposal_terms)
    )
    return float(log_integral), math.sqrt(variance)
