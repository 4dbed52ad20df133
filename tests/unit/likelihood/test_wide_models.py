"""Sparse factors and packed strata give the results of dense columns and separate strata."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import get_coefficient_column, mark_slow

import hazardry as hz
from hazardry.data.formula import terms
from hazardry.estimation.fitting import read_model_data
from hazardry.estimation.identification import build_generic_point
from hazardry.estimation.problem import build_problem
from hazardry.estimation.spec import parse_model_spec
from hazardry.likelihood import independent
from hazardry.numerics import sparse_design_matrix
from hazardry.runtime.context import entry_point

LEVEL_COUNT = 36


def simulate_sites(row_count=900, level_count=LEVEL_COUNT):
    rng = np.random.default_rng(0)
    x, sites = rng.normal(size=row_count), np.arange(row_count) % level_count
    risks = np.exp(0.4 * x + rng.normal(0, 0.3, level_count)[sites])
    times = (rng.exponential(size=row_count) / risks) ** 0.8
    status = (rng.random(row_count) < 0.8).astype(int)
    is_interval = rng.random(row_count) < 0.3
    return pd.DataFrame(
        {
            "time": times,
            "status": status,
            "entry": np.where(rng.random(row_count) < 0.3, times / 3, 0),
            "upper": np.where(status, np.where(is_interval, 2 * times, times), np.inf),
            "month": np.ceil(times),
            "x": x,
            "site": [f"s{site:03}" for site in sites],
            "region": rng.integers(3, size=row_count),
            "count": 1 + np.arange(row_count) % 2,
            "family": rng.integers(40, size=row_count),
        }
    )


def evaluate_both_storages(monkeypatch, evaluate):
    """Return the results of `evaluate(is_sparse)` with sparse storage, and then without."""
    monkeypatch.setattr(sparse_design_matrix, "_MIN_SPARSE_CELL_COUNT", 1)
    actual = evaluate(True)
    monkeypatch.setattr(terms, "_MIN_SPARSE_LEVEL_COUNT", np.inf)
    monkeypatch.setattr(independent, "pack_blocks", list)
    return actual, evaluate(False)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("Surv(time, status) ~ x + site", {}),
        ("Surv(month, status) ~ site", {}),
        ("Surv(entry, time, status) ~ x * site", {"strata": "region"}),
        ("Surv(time, status) ~ C(site, contr.sum) + x", {"fixed": {"hazard:x": 0.3}}),
        mark_slow("Interval(time, upper) ~ site + x", {"strata": "region"}),
        mark_slow("Surv(time, status) ~ x + site", {"baseline": "gll", "structure": "gh"}),
        mark_slow("Surv(time, status) ~ site", {"terms": {"alpha": "x"}, "strata": "region"}),
        mark_slow("Surv(time, status) ~ x + site", {"frailty": "gamma", "strata": "region"}),
        mark_slow("Surv(time, status) ~ x + site", {"frailty": "gamma", "group": "family"}),
        mark_slow("Interval(time, upper) ~ site", {"frailty": "lognormal", "group": "family"}),
    ],
)
def test_derivatives_do_not_depend_on_storage(monkeypatch, formula, options):
    @entry_point
    def evaluate(is_sparse):
        spec = parse_model_spec({"baseline": "weibull", "structure": "ph"} | options)
        data = read_model_data(formula, simulate_sites(), spec)
        assert bool(data.covariates.design_matrix.sparse_column_count) == is_sparse
        objective = build_problem(spec, data, data.design.means).objective
        points = np.array([build_generic_point(objective, distance) for distance in (0.5, 1)])
        return objective(points)

    actual, expected = evaluate_both_storages(monkeypatch, evaluate)
    assert np.isfinite(expected.values).all()
    for actual_array, expected_array in zip(actual, expected, strict=True):
        assert_allclose(actual_array, expected_array, rtol=1e-9, atol=1e-8)


@pytest.mark.parametrize(
    "options", [{"cluster": "family"}, {"weights": "count", "sampling_weights": "month"}]
)
def test_fit_results_do_not_depend_on_storage(monkeypatch, tmp_path, options):
    data = simulate_sites()
    new_rows = data[:50].assign(x=data.x.mask(data.index == 3))

    def evaluate(_):
        formula = "Surv(time, status) ~ x + site"
        fit = hz.fit(formula, data, baseline="weibull", strata="region", **options)
        fit.save(tmp_path / "fit.json")
        tables = [
            fit.predict("survival", new_rows, times=[0.5, 1]),
            fit.predict("survival", times=[1], average=True),
            hz.load(tmp_path / "fit.json").predict("hazard", data[:1], times=[1]),
        ]
        return [
            get_coefficient_column(fit),
            get_coefficient_column(fit, "std_error"),
            *(table[["estimate", "lower", "upper"]] for table in tables),
        ]

    for actual, expected in zip(*evaluate_both_storages(monkeypatch, evaluate), strict=True):
        assert_allclose(actual, expected, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("level", ["s000", "s007"])
def test_sparse_level_without_events_is_reported(monkeypatch, level):
    monkeypatch.setattr(sparse_design_matrix, "_MIN_SPARSE_CELL_COUNT", 1)
    data = simulate_sites()
    data.loc[data.site == level, "status"] = 0
    model_data = read_model_data("Surv(time, status) ~ site", data, parse_model_spec({}))
    assert [eventless.label for eventless in model_data.eventless_levels] == [f"site = {level}"]


def test_effect_that_is_constant_in_each_of_many_strata_is_dropped():
    data = simulate_sites()
    data["size"] = data.groupby("site").x.transform("mean")
    options = {"baseline": "weibull", "strata": "site"}
    with_size = hz.fit("Surv(time, status) ~ x + size", data, **options)
    expected = hz.fit("Surv(time, status) ~ x", data, **options)
    assert with_size.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-8)
    assert_allclose(
        get_coefficient_column(with_size, "std_error"),
        get_coefficient_column(expected, "std_error"),
    )


def test_many_exponential_strata_have_closed_form_estimates():
    # Each rate is events / exposure, and its standard error is rate / sqrt(events).
    data = simulate_sites(3000, 250)
    totals = data.groupby("site")[["status", "time"]].sum()
    rates = totals.status / totals.time
    fit = hz.fit("Surv(time, status) ~ 1", data, baseline="exponential", strata="site")
    assert fit.status == "converged"
    assert_allclose(get_coefficient_column(fit), rates, rtol=1e-8)
    assert_allclose(
        get_coefficient_column(fit, "std_error"), rates / np.sqrt(totals.status), rtol=1e-5
    )
