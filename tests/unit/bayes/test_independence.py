"""The independence sampler and its proposals, on densities that are known in closed form."""

from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
from scipy import stats

from hazardry.bayes.independence import (
    IndependenceSampler,
    has_reliable_weights,
    run_metropolis,
    select_thinning,
)
from hazardry.bayes.modes import Mode
from hazardry.bayes.proposal import StudentComponent, StudentMixture, fit_proposal
from hazardry.bayes.sampling import SamplerConfig
from hazardry.runtime.context import entry_point


@entry_point
def run_sampler(log_density, dimension):
    """Sample `log_density`, with the standard normal as its Laplace approximation."""
    posterior = SimpleNamespace(
        density=SimpleNamespace(modes=[Mode(np.zeros(dimension), np.eye(dimension), 1)]),
        evaluation_cost=1e6,
        compute_log_densities=lambda coordinates, _: log_density(coordinates),
    )
    sampler = IndependenceSampler(posterior, np.random.default_rng(0), Mock(), Mock())
    return sampler.run_chains(SamplerConfig(chains=4, draws=1500, warmup=300))


def test_mixture_density_and_draws_match_scipy():
    factor, center = np.array([[2, 0], [1, 0.5]]), np.array([1.0, -2])
    mixture = StudentMixture(
        [StudentComponent(0.3, center, factor, 3), StudentComponent(0.7, -center, np.eye(2), 9)]
    )
    positions = mixture.sample_positions(20_000, np.random.default_rng(0))
    expected = 0.3 * stats.multivariate_t(center, factor @ factor.T, 3).pdf(positions)
    expected += 0.7 * stats.multivariate_t(-center, df=9).pdf(positions)
    assert mixture.compute_log_density(positions) == pytest.approx(np.log(expected))

    def compute_marginal_cdf(x):
        return 0.3 * stats.t.cdf(x, 3, -2, np.hypot(1, 0.5)) + 0.7 * stats.t.cdf(x, 9, 2)

    # Any part of the draws must follow the mixture, since each chain takes consecutive ones.
    assert stats.kstest(positions[:5000, 1], compute_marginal_cdf).pvalue > 0.01


def test_fit_in_many_dimensions_keeps_signal_and_discards_noise():
    rng = np.random.default_rng(0)
    positions = rng.normal(size=(600, 40)) * np.r_[3, np.ones(39)]
    factor = fit_proposal(positions, np.full(600, 1 / 600), rng).components[0].cholesky_factor
    scales = np.linalg.svd(factor, compute_uv=False)
    assert scales[0] == pytest.approx(3, rel=0.15)
    assert scales[1:] == pytest.approx(1)


def test_metropolis_visits_states_in_proportion_to_weights():
    # Equally likely proposals with weights 0, 1 and 3 have probabilities 0, 1/4 and 3/4.
    rng = np.random.default_rng(0)
    states = np.r_[1, rng.integers(3, size=40_000)]
    indices = run_metropolis(np.array([-np.inf, 0, np.log(3)])[states], rng)
    assert np.bincount(states[indices]) / len(states) == pytest.approx([0, 0.25, 0.75], abs=0.015)


@pytest.mark.parametrize(("rejection_rate", "expected"), [(0, 1), (0.2, 2), (0.5, 4), (0.9, None)])
def test_thinning_bounds_autocorrelation_time(rejection_rate, expected):
    # With weights of 0 or 1, (1 + r ** thin) / (1 - r ** thin) < 1.2 means r ** thin < 1 / 11.
    log_weights = np.where(np.arange(1000) < 1000 * rejection_rate, -np.inf, 0)
    assert select_thinning(log_weights) == expected


def test_weights_are_unreliable_with_heavy_tail_or_dominant_proposal():
    probabilities = (np.arange(4000) + 0.5) / 4000
    # The tail of 1 + scale * p ** -k has the Pareto index k.
    assert has_reliable_weights(np.log1p(0.2 * probabilities**-0.4), 1)
    assert not has_reliable_weights(np.log1p(0.001 * probabilities**-0.95), 1)
    assert has_reliable_weights(np.log1p(1e-5 * probabilities**-0.95), 1)
    assert not has_reliable_weights(np.r_[np.log(50), -probabilities], 1)


def test_normal_posterior_needs_no_thinning():
    coordinates, statistics, thin = run_sampler(lambda x: -(x**2).sum(axis=1) / 2, 30)
    assert thin == 1
    assert statistics["energy"] == pytest.approx((coordinates**2).sum(axis=2) / 2)
    assert stats.kstest(2 * statistics["energy"].ravel(), stats.chi2(30).cdf).statistic < 0.025


def test_skewed_dependent_posterior_is_sampled_exactly():
    # exp(x) is exponential, and y given x is normal with mean x / 2.
    def log_density(coordinates):
        x, y = coordinates.T
        return x - np.exp(x) - (y - x / 2) ** 2 / 2

    x, y = run_sampler(log_density, 2)[0].reshape(-1, 2).T
    assert stats.kstest(np.exp(x), "expon").statistic < 0.025
    assert stats.kstest(y - x / 2, "norm").statistic < 0.025
    assert np.mean(x < np.log(0.01)) == pytest.approx(0.01, abs=0.004)


def compute_funnel_log_density(coordinates):
    log_variance, effects = 3 * coordinates[:, 0], coordinates[:, 1:]
    squared_norms = (effects**2).sum(axis=1) * np.exp(-log_variance)
    return -(coordinates[:, 0] ** 2 + squared_norms + effects.shape[1] * log_variance) / 2


@pytest.mark.parametrize(
    "log_density",
    [
        compute_funnel_log_density,
        lambda x: np.where(x[:, 0] > 1.5, np.nan, -(x**2).sum(axis=1) / 2),
        lambda x: np.full(len(x), -np.inf),
    ],
    ids=["funnel", "undefined", "zero"],
)
def test_sampler_declines_posterior_that_proposals_do_not_cover(log_density):
    assert run_sampler(log_density, 8) is None
