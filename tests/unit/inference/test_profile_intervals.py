"""Profile likelihood intervals."""

import math

import numpy as np
import pytest
from scipy import optimize, stats
from support import simulate_trial

import hazardry as hz

DATA = simulate_trial(300).assign(site=lambda rows: rows.index % 3)
TWO_ARMS = {"time": [1, 3, 2, 4, 5, 7], "event": [1, 1, 1, 1, 0, 1], "x": [0, 0, 1, 1, 1, 1]}


def fit_model(model_name, terms="arm + age", **keywords):
    baseline, structure = model_name.split()
    formula = f"Surv(time, status) ~ {terms}"
    return hz.fit(formula, DATA, baseline=baseline, structure=structure, **keywords)


def test_profile_interval_of_exponential_rate_matches_closed_form():
    # With 5 events, the log-likelihood decreases by 5 (r - 1 - log r) at r times the estimate.
    fit = hz.fit("Surv(time, event) ~ 1", TWO_ARMS, baseline="exponential")
    rate_ratios = [
        optimize.brentq(lambda r: 10 * (r - 1 - math.log(r)) - stats.chi2.ppf(0.9, 1), *bracket)
        for bracket in ((0.01, 1), (1, 10))
    ]
    row = fit.profile(level=0.9).iloc[0]
    assert [row.lower, row.upper] == pytest.approx(np.array(rate_ratios) * 5 / 22, rel=1e-4)


@pytest.mark.parametrize("model_name", ["gll aft", "spline:hazard:1 ph", "gompertz po"])
def test_profile_limits_lower_log_likelihood_by_the_critical_gap(model_name):
    fit = fit_model(model_name, reference="zero")
    for row in fit.profile().itertuples():
        for value in (row.lower, row.upper):
            name = row.term if row.block == "baseline" else f"{row.block}:{row.term}"
            log_likelihood_gap = (
                fit.log_likelihood
                - fit_model(model_name, fixed={name: value}, reference="zero").log_likelihood
            )
            assert log_likelihood_gap == pytest.approx(1.920729, abs=1e-3), name


def test_profile_limit_is_infinite_when_the_critical_gap_is_never_reached():
    fit = fit_model("gll gh")
    assert (
        fit.log_likelihood - fit_model("gll gh", fixed={"hazard:arm[T.drug]": -8}).log_likelihood
        < 1.9
    )
    assert fit.profile("arm[T.drug]")[["lower", "upper"]].map(math.isinf).to_numpy().tolist() == [
        [False, True],
        [True, False],
    ]


def test_profile_interval_at_a_boundary_is_one_sided():
    times = {"time": np.linspace(0.1, 5, 60)}
    fit = hz.fit("Surv(time) ~ 1", times, baseline="gll")
    row = fit.profile("rho").iloc[0]
    constrained_fit = hz.fit("Surv(time) ~ 1", times, baseline="gll", fixed={"rho": row.upper})
    assert (row.estimate, row.lower) == (0, 0)
    assert fit.log_likelihood - constrained_fit.log_likelihood == pytest.approx(1.920729, abs=1e-3)

    # With 0 events in 10 units at risk against 3 in 6, the log-likelihood gap at hazard ratio r is
    # 3 log(1 + 10 r / 6).
    data = {"time": [1, 2, 3, 10], "event": [1, 1, 1, 0], "x": [0, 0, 0, 1]}
    row = hz.fit("Surv(time, event) ~ x", data, baseline="exponential").profile("x").iloc[0]
    assert (row.ratio_lower, row.ratio_upper) == (
        0,
        pytest.approx(0.6 * math.expm1(1.920729 / 3), rel=1e-4),
    )
