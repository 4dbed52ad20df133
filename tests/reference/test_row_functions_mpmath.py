"""Row functions compared with mpmath: values and two derivatives, in the bulk and both tails."""

import functools

import exact
import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from support import BASELINES

from hazardry.likelihood import kernels
from hazardry.model.baselines.registry import find_baseline
from hazardry.model.parameters import LOG_ZERO
from hazardry.model.structures import evaluate_structure
from hazardry.numerics.derivatives import differentiate_second_order

PARAMETERS = {
    "exponential": [(0.7,)],
    "weibull": [(0.7, 1.6), (2, 0.4)],
    "gompertz": [(0.3, 0.02), (0.3, -0.8), (0.3, 1e-9)],
    "gamma": [(0.7, 0.1), (1.3, 2.5), (90, 100)],
    "lognormal": [(0.3, 0.2), (-1, 2)],
    "loglogistic": [(0.7, 4), (2, 0.4)],
    "gll": [(0.7, 1.6, 1e-9), (0.7, 1.6, 0.3), (2, 8, 14)],
    "pgw": [(0.7, 1.6, 3), (0.5, 0.6, 0.4)],
    "expweibull": [(0.7, 1.2, 0.2), (2, 0.5, 30)],
    "mkw": [(6, 0.2, 4), (0.4, 1.1, 0.5)],
    "gengamma": [(0.3, 2, q) for q in (0.03, -0.03, 0.3, 1, -1, 2.5, -5)] + [(0.3, 8, 5)],
    "genf": [(0.3, 1.1, *s) for s in ((0.5, 1), (-1, 0.05), (0.01, 0.1), (3, 0.5), (-2, 20))],
    "hypertabastic": [(0.09, 0.43), (1.5, 0.9)],
    "hypertabastic_scaled": [(0.03, 0.53, 3.9)],
    **{f"spline:{scale}:1": [(-0.5, 1.4, 0.2)] for scale in ("hazard", "odds", "normal")},
}
LOG_TIMES = np.array([-25, -7, -2, -0.4, 0.35, 1.1, 3, 6.5])


def make_baseline(name):
    return find_baseline(name).with_constants(np.array(exact.KNOTS))


def to_unconstrained(baseline, values):
    return [
        np.log(value) if parameter.is_log_scale else value
        for parameter, value in zip(baseline.parameters, values, strict=True)
    ]


def make_exact_cumulative_hazard(name, theta):
    pairs = zip(make_baseline(name).parameters, theta, strict=True)
    values = [mp.exp(value) if parameter.is_log_scale else value for parameter, value in pairs]
    return lambda t: exact.CUMULATIVE_HAZARDS[name](t, *values)


def compute_finite_differences(function, point, first_direction, second_direction):
    """Return the value, the derivative along `first_direction` and the mixed second derivative.

    They are central differences of `function` at `point`, in mpmath's working precision.
    """
    step = mp.mpf("1e-12")

    def evaluate_at(i, j):
        components = zip(point, first_direction, second_direction, strict=True)
        return function(
            [mp.mpf(x) + step * (i * mp.mpf(a) + j * mp.mpf(b)) for x, a, b in components]
        )

    plus_plus, plus_minus, minus_plus, minus_minus = (
        evaluate_at(1, 1),
        evaluate_at(1, -1),
        evaluate_at(-1, 1),
        evaluate_at(-1, -1),
    )
    results = (
        (plus_plus + minus_minus) / 2,
        (plus_plus + plus_minus - minus_plus - minus_minus) / (4 * step),
        (plus_plus - plus_minus - minus_plus + minus_minus) / (4 * step**2),
    )
    return np.array(results, dtype=float)


def compute_exact_hazard(cumulative_hazard, t):
    step = mp.mpf("1e-15")
    return (cumulative_hazard(t * (1 + step)) - cumulative_hazard(t * (1 - step))) / (2 * step * t)


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64(True), mp.workdps(90):
        yield


@pytest.mark.parametrize("name", BASELINES)
@pytest.mark.always_quick
def test_baseline_matches_mpmath_in_both_tails(name):
    baseline = make_baseline(name)
    directions = np.random.default_rng(1).uniform(-1, 1, (2, len(baseline.parameters) + 1))

    @jax.jit
    def compute_derivatives(point):
        def evaluate_curves(x):
            return jnp.stack(baseline.log_curves(x[0], x[1:]))

        value, gradients, second_derivatives = differentiate_second_order(
            evaluate_curves, list(point), directions
        )
        return jnp.stack([value, gradients[0], second_derivatives[1]])

    def log_cumulative_hazard(x):
        return mp.log(make_exact_cumulative_hazard(name, x[1:])(mp.exp(x[0])))

    def log_hazard(x):
        return mp.log(compute_exact_hazard(make_exact_cumulative_hazard(name, x[1:]), mp.exp(x[0])))

    for values in PARAMETERS[name]:
        points = np.array(
            [[log_time, *to_unconstrained(baseline, values)] for log_time in LOG_TIMES]
        )
        actual = np.asarray(compute_derivatives(points.T))
        for i, point in enumerate(points):
            for k, function in enumerate((log_cumulative_hazard, log_hazard)):
                # Skip the hazard where it is negligible or the likelihood is below exp(-10,000).
                if k == 1 and not (
                    -1e4 < actual[0, 0, i] < 9.2 and actual[0, 1, i] > -60 + point[0]
                ):
                    continue
                expected = compute_finite_differences(function, point, *directions)
                case = values, i, k
                assert actual[:, k, i] == pytest.approx(expected, rel=1e-7, abs=1e-7), case
                assert actual[0, k, i] == pytest.approx(expected[0], rel=1e-11, abs=1e-11)


def test_spline_with_many_knots_matches_all_second_derivatives():
    knots, gammas = np.linspace(-2.3, 3.3, 8), [-0.5, 1.4, 0.02, -0.03, 0.01, 0.02, -0.01, 0.01]
    baseline = find_baseline("spline:hazard:6").with_constants(knots)
    directions = np.random.default_rng(3).uniform(-1, 1, (5, 9))

    def log_hazard(x):
        def compute_cumulative_hazard(t):
            return mp.exp(exact.evaluate_spline(t, *x[1:], knots=knots))

        return mp.log(compute_exact_hazard(compute_cumulative_hazard, mp.exp(x[0])))

    @jax.jit
    def compute_derivatives(point):
        return differentiate_second_order(
            lambda x: baseline.log_curves(x[0], x[1:])[1], list(point), directions
        )

    points = np.array([[log_time, *gammas] for log_time in LOG_TIMES])
    values, gradients, second_derivatives = map(np.asarray, compute_derivatives(points.T))
    for i, point in enumerate(points):
        for pair_index, (j, k) in enumerate(np.transpose(np.triu_indices(5))):
            expected = compute_finite_differences(log_hazard, point, directions[j], directions[k])
            actual = values[i], gradients[j, i], second_derivatives[pair_index, i]
            assert actual == pytest.approx(expected, rel=1e-7, abs=1e-7)


@pytest.mark.parametrize("name", ["weibull", "gll", "lognormal"])
@pytest.mark.parametrize("kind", ["event", "right", "left", "interval", "narrow"])
@pytest.mark.slow_cases(r"lognormal")
def test_amoud_row_likelihood_matches_its_definition(name, kind):
    baseline = make_baseline(name)
    point = [0.3, -0.8, 0.5, *to_unconstrained(baseline, PARAMETERS[name][-1])]
    directions = np.random.default_rng(2).uniform(-1, 1, (2, len(point)))
    widths = {"interval": 0.7, "narrow": 1e-4}

    def compute_exact_log_likelihood(x, z):
        def compute_cumulative_hazard(t):
            return exact.amoud_cumulative_hazard(
                make_exact_cumulative_hazard(name, x[3:]), t, *x[:3]
            )

        t = mp.exp(z)
        if kind == "left":
            return mp.log(-mp.expm1(-compute_cumulative_hazard(t)))
        if kind in widths:
            upper = mp.exp(z + widths[kind])
            hazard_increment = compute_cumulative_hazard(upper) - compute_cumulative_hazard(t)
            return mp.log(-mp.expm1(-hazard_increment)) - compute_cumulative_hazard(t)
        if kind == "right":
            return -compute_cumulative_hazard(t)
        log_hazard = mp.log(compute_exact_hazard(compute_cumulative_hazard, t))
        return log_hazard - compute_cumulative_hazard(t)

    z = LOG_TIMES
    ones = np.ones(len(LOG_TIMES))
    kernel, *inputs = {
        "event": (kernels.evaluate_point_terms, z, ones),
        "right": (kernels.evaluate_point_terms, z, 0 * ones),
        "left": (kernels.evaluate_interval_terms, -np.inf * ones, z),
    }.get(kind, (kernels.evaluate_interval_terms, z, z + widths.get(kind, 0)))
    compiled = jax.jit(
        functools.partial(kernel, functools.partial(evaluate_structure, baseline, True))
    )
    actual = np.asarray(compiled([x * ones for x in point], np.array([ones, *inputs]), directions))
    for i, log_time in enumerate(z):
        expected = compute_finite_differences(
            functools.partial(compute_exact_log_likelihood, z=log_time), point, *directions
        )
        assert actual[[0, 1, 4], i] == pytest.approx(expected, rel=1e-7, abs=1e-7), log_time


@pytest.mark.parametrize(
    ("general", "theta", "special", "special_theta"),
    [
        ("gll", (0.2, 0.5, LOG_ZERO), "weibull", (0.2, 0.5)),
        ("gll", (0.2, 0.5, 0), "loglogistic", (0.2, 0.5)),
        ("pgw", (0.2, 0.5, 0), "weibull", (0.2, 0.5)),
        ("expweibull", (0.2, 0.5, 0), "weibull", (0.2, 0.5)),
        ("gompertz", (0.2, 0), "exponential", (0.2,)),
        ("gengamma", (0.2, 0.5, 0), "lognormal", (0.2, 0.5)),
        ("gengamma", (0.2, 0.5, 1), "weibull", (-0.2, -0.5)),
        ("genf", (0.2, 0.5, -0.7, LOG_ZERO), "gengamma", (0.2, 0.5, -0.7)),
        ("genf", (0.2, 0.5, 0, 0), "loglogistic", (-0.2, np.log(2) / 2 - 0.5)),
    ],
)
def test_baseline_reduces_exactly_to_its_special_cases(general, theta, special, special_theta):
    def evaluate_curves(name, theta):
        ones = np.ones(len(LOG_TIMES))
        return np.array(
            jax.jit(make_baseline(name).log_curves)(LOG_TIMES, [x * ones for x in theta])
        )

    expected = evaluate_curves(special, special_theta)
    assert evaluate_curves(general, theta) == pytest.approx(expected, rel=1e-11, abs=1e-11)
