"""Fits on streamed Parquet data and on a multiprocess Dask cluster."""

import os
import threading

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, SchedulerPlugin
from support import simulate_trial

import hazardry as hz
from hazardry.data.partitions import sources, summary

FORMULA_PREFIX = "Surv(time, status) ~ "
MODELS = [
    (
        FORMULA_PREFIX + "arm * scale(age) + factor(year) + rare",
        {"structure": "aft", "weights": "w"},
    ),
    (
        FORMULA_PREFIX + "ns(age, 3) + bs(dose, df=4)",
        {"baseline": "spline:hazard:2", "reference": "mean"},
    ),
    (FORMULA_PREFIX + "arm + age", {"baseline": "gll", "structure": "gh", "cluster": "site"}),
    (FORMULA_PREFIX + "arm", {"frailty": "gamma", "group": "site", "cluster": "region"}),
    ("Interval(lower, upper, entry=entry) ~ age", {"strata": "arm", "sampling_weights": "w"}),
]


@pytest.fixture(scope="module")
def data():
    rows, rng = simulate_trial(6000), np.random.default_rng(1)
    site = rng.integers(150, size=len(rows))
    time = rows.time * np.exp(rng.normal(0, 0.3, 150))[site]
    return rows.assign(
        time=time,
        site=site,
        region=site % 30,
        # Sorted, so that the partitions differ in their levels and in their means.
        year=2000 + rows.index // 1500,
        age=rows.age + rows.index / 3000,
        dose=rng.gamma(2, size=len(rows)),
        rare=np.where(rows.index > 5990, "yes", "no"),
        w=1 + rows.index % 3,
        entry=np.floor(time) / 4,
        lower=np.where(rows.status, np.floor(time), time),
        upper=np.where(rows.status, np.ceil(time), np.inf),
    )


@pytest.fixture
def small_partitions(monkeypatch):
    monkeypatch.setattr(sources, "MAX_IN_MEMORY_CELLS", 0)
    monkeypatch.setattr(sources, "_PARTITION_CELL_COUNT", 12_000)
    monkeypatch.setattr(summary, "ROW_SAMPLE_SIZE", 400)


def assert_same_fit(actual, expected, data):
    columns = ["estimate", "std_error"]
    assert actual.coefficients.term.equals(expected.coefficients.term)
    expected_values = expected.coefficients[columns].to_numpy()
    assert actual.coefficients.estimate.to_numpy() == pytest.approx(
        expected_values[:, 0], abs=1e-8, rel=1e-8
    )
    assert actual.coefficients.std_error.to_numpy() == pytest.approx(
        expected_values[:, 1], rel=1e-5
    )
    assert (actual.n, actual.n_events, actual.status) == (
        expected.n,
        expected.n_events,
        expected.status,
    )
    assert actual.log_time_log_likelihood == pytest.approx(
        expected.log_time_log_likelihood, abs=1e-8
    )
    actual_medians, expected_medians = (
        fit.predict("median", data[-2:]) for fit in (actual, expected)
    )
    pd.testing.assert_frame_equal(actual_medians, expected_medians, rtol=1e-6)


@pytest.mark.parametrize(("formula", "model"), MODELS, ids=str)
@pytest.mark.slow_cases(r"gll")
def test_streamed_directory_fit_equals_in_memory_fit(
    formula, model, data, small_partitions, tmp_path
):
    data.to_parquet(tmp_path / "rows", partition_cols=["year"], row_group_size=700)
    streamed = hz.fit(formula, tmp_path / "rows", **model)
    assert streamed._training.data is None
    assert_same_fit(streamed, hz.fit(formula, data, **model), data)


def test_streamed_rows_are_validated_and_can_be_reread(data, small_partitions, tmp_path):
    path, formula = tmp_path / "rows.parquet", FORMULA_PREFIX + "age"
    data.assign(age=data.age.where(data.index > 1200)).to_parquet(path)
    with pytest.warns(hz.DataWarning, match="Dropped 1,201 rows"):
        fit = hz.fit(formula, path)
    assert fit.residuals().residual.sum() == pytest.approx(0, abs=1e-6)
    fit.save(tmp_path / "model.json")
    assert hz.load(tmp_path / "model.json").n == 4799
    data.assign(time=data.time.where(data.index != 5000, -1)).to_parquet(path)
    with pytest.raises(hz.DataError, match="row 5001 has time = -1"):
        hz.fit(formula, path)


@pytest.fixture(scope="module")
def client():
    cluster_options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **cluster_options) as cluster,
        Client(cluster) as cluster_client,
    ):
        yield cluster_client


@pytest.mark.parametrize(("formula", "model"), MODELS[:4], ids=str)
@pytest.mark.slow_cases(r"gll")
def test_dask_frame_fit_equals_in_memory_fit(formula, model, data, small_partitions, client):
    distributed_fit = hz.fit(formula, dd.from_pandas(data, npartitions=4), **model)
    assert_same_fit(distributed_fit, hz.fit(formula, data, **model), data)


class WorkerKiller(SchedulerPlugin):
    """Kill the worker process `pid` after `task_count` tasks have finished."""

    def __init__(self, task_count, pid):
        self.remaining_task_count = task_count
        self.pid = pid

    def transition(self, key, start, finish, *args, **kwargs):
        self.remaining_task_count -= finish == "memory"
        if self.remaining_task_count == 0 and self.pid:
            threading.Thread(target=os.kill, args=(self.pid, 9)).start()
            self.pid = None


@pytest.mark.parametrize("workload", ["fit", "study"])
@pytest.mark.slow
def test_worker_loss_does_not_change_results(workload, data, client):
    client.wait_for_workers(2)
    pid = next(iter(client.run(os.getpid).values()))
    client.register_plugin(WorkerKiller(20 if workload == "fit" else 4, pid), name=workload)
    if workload == "fit":
        formula, model = MODELS[0]
        distributed_fit = hz.fit(formula, dd.from_pandas(data, npartitions=4), **model)
        assert_same_fit(distributed_fit, hz.fit(formula, data, **model), data)
    else:
        truth = {"parameters": {"kappa": 1, "alpha": 2}, "censored": 0.2}
        design = {"replicates": 60, "sizes": 50, "truth": truth, "models": {"fit": {}}}
        assert hz.study(design, client=client).to_json() == hz.study(design, workers=1).to_json()
    assert pid not in client.run(os.getpid).values()


def test_comparisons_and_bootstraps_on_a_cluster_match_local_results(client):
    data, formula = simulate_trial(200), FORMULA_PREFIX + "arm"
    models = {"baselines": ["exponential", "weibull"], "structures": ["ph", "aft"]}
    actual, expected = (
        hz.compare(formula, data, client=executor, **models) for executor in (client, None)
    )
    pd.testing.assert_frame_equal(actual.table, expected.table)
    request = {"by": "arm", "interval": "bootstrap", "draws": 39}
    assert actual.best.predict("median", client=client, **request).equals(
        expected.best.predict("median", **request)
    )
    nested_fits = actual.fits["exponential", "ph"], actual.fits["weibull", "ph"]
    tests = (
        hz.lr_test(*nested_fits, bootstrap=True, draws=19, client=executor)
        for executor in (client, None)
    )
    assert len(set(map(repr, tests))) == 1
