"""Concurrent fits, and the scheduling and cancellation of jobs in threads."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import jax.numpy as jnp
import pytest
from support import simulate_trial

import hazardry as hz
from hazardry.runtime.threads import get_thread_count, map_in_threads

FORMULA = "Surv(time, status) ~ arm + age"


def test_concurrent_fits_match_serial_fits_and_preserve_jax_precision():
    def compute_log_likelihood(seed):
        return hz.fit(FORMULA, simulate_trial(9000, seed % 2), baseline="gll").log_likelihood

    with ThreadPoolExecutor(4) as pool:
        values = list(pool.map(compute_log_likelihood, range(4)))
    assert values == pytest.approx(
        [compute_log_likelihood(0), compute_log_likelihood(1)] * 2, abs=1e-8
    )
    assert jnp.ones(1).dtype == jnp.float32


@pytest.mark.skipif(get_thread_count() < 2, reason="needs two cores")
@pytest.mark.parametrize("last_thread", ["caller", "worker"])
def test_last_running_job_can_use_core_of_finished_thread(last_thread):
    caller, start_barrier = threading.current_thread(), threading.Barrier(2, timeout=20)

    def can_run_nested_jobs_concurrently():
        nested_barrier = threading.Barrier(2, timeout=0.2)
        with contextlib.suppress(threading.BrokenBarrierError):
            return bool(map_in_threads(lambda _: nested_barrier.wait(), [0, 1], 2))

    def run_job(_):
        start_barrier.wait()
        is_first_to_finish = (threading.current_thread() is caller) != (last_thread == "caller")
        return is_first_to_finish or any(can_run_nested_jobs_concurrently() for _ in range(25))

    assert map_in_threads(run_job, [0, 1], 2) == [True, True]


@pytest.mark.skipif(get_thread_count() < 2, reason="needs two cores")
def test_keyboard_interrupt_cancels_job_in_worker_thread():
    caller, start_barrier = threading.current_thread(), threading.Barrier(2, timeout=20)
    worker_finished, iterations = threading.Event(), []

    def run_job(_):
        start_barrier.wait()
        if threading.current_thread() is caller:
            raise KeyboardInterrupt
        try:
            for _ in range(500):
                iterations.append(map_in_threads(worker_finished.wait, [0.01], 1))
        finally:
            worker_finished.set()

    with pytest.raises(KeyboardInterrupt):
        map_in_threads(run_job, [0, 1], 2)
    assert worker_finished.wait(60)
    assert len(iterations) < 500
