"""Frailty moment kernels, compared with mpmath and with numerical integration."""

import math

import mpmath
import numpy as np
import pytest
from scipy import integrate

from hazardry.likelihood import kernels
from hazardry.model.frailty.distributions import FRAILTY_DISTRIBUTIONS
from hazardry.model.frailty.stable import compute_stable_log_moments


@pytest.mark.parametrize(
    ("k", "s", "variance"),
    [(0, 1e-6, 0.5), (1, 3, 1e-8), (2, 0.01, 9), (7, 1e3, 2), (5000, 4000, 1)],
)
def test_moment_kernel_matches_closed_forms(k, s, variance):
    mpmath.mp.dps = 40
    k, s, a = mpmath.mpf(k), mpmath.mpf(s), 1 / mpmath.mpf(variance)
    r = mpmath.sqrt(a * a + 2 * s * a)
    expected_moments = {"gamma": mpmath.rf(a, k) * a**-k * (1 + s / a) ** -(a + k)}
    expected_moments["invgauss"] = (
        mpmath.exp(a - r) * (a / r) ** k * mpmath.besselk(k - 0.5, r) / mpmath.besselk(0.5, r)
    )
    if variance > 1e-3:
        bessel = mpmath.besselk(a - k, 2 * mpmath.sqrt(a * s))
        expected_moments["invgamma"] = (
            2 * a**k * (a * s) ** ((a - k) / 2) * bessel / mpmath.gamma(a)
        )
    for distribution, moment in expected_moments.items():
        actual = kernels.run_frailty_kernel(
            kernels.differentiate_log_moment,
            FRAILTY_DISTRIBUTIONS[distribution],
            np.log([[float(s)]]),
            np.log([[variance]]),
            float(k),
        )
        assert actual[0, 0, 0] == pytest.approx(float(mpmath.log(moment)), rel=1e-11, abs=1e-9), (
            distribution
        )


@pytest.mark.parametrize("index", [0.2, 0.7, 0.97])
def test_stable_moment_series_equals_integral_of_density(index):
    parameter, k, s = (
        math.log(1 / index - 1),
        np.array([0.0, 1, 4, 40]),
        np.array([0.5, 0.1, 3, 20]),
    )
    log_frailties = np.sinh(np.linspace(-8, 8, 4001)) / 20
    log_density = kernels.run_frailty_kernel(
        kernels.differentiate_log_density,
        FRAILTY_DISTRIBUTIONS["stable"],
        log_frailties[None],
        np.full((1, 1), parameter),
    )[0, 0]
    with np.errstate(all="ignore"):
        actual = compute_stable_log_moments(k, np.log(s), parameter)[0]
        integrand = np.nan_to_num(
            np.exp(log_density + np.outer(k, log_frailties) - np.outer(s, np.exp(log_frailties)))
        )
    assert actual[0] == pytest.approx(-(0.5**index))
    assert actual == pytest.approx(np.log(integrate.simpson(integrand, x=log_frailties)), abs=1e-6)
