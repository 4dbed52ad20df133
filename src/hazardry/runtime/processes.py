"""A parallel map over local worker processes or a Dask cluster.

Each task runs on one thread, so its result does not depend on which process runs it.
"""

import collections
import functools
import os
import pickle
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from numbers import Integral
from typing import Any, Protocol, runtime_checkable

lazy import loky
lazy from cloudpickle.cloudpickle import dumps
lazy from distributed import KilledWorker, wait

from hazardry.errors import DataError, FitError
from hazardry.runtime.threads import get_thread_count, use_one_thread

# The estimated remaining work, in seconds, that justifies the cost of starting processes.
_MIN_PARALLEL_SECONDS = 5.0
# That estimate uses the median duration of this many recent tasks, since the first may compile.
_TIMING_WINDOW = 5
# The target duration of a batch. Longer batches have less overhead, but balance the load worse.
_BATCH_SECONDS = 0.25
# The lower bound on a measured duration, which prevents division by zero.
_MIN_ELAPSED_SECONDS = 1e-6
# Each worker has a second batch queued, so that it is not idle between batches.
_BATCHES_PER_WORKER = 2
# A local batch lasts at least one second for this many bytes of the function sent with it.
_SERIALIZED_BYTES_PER_SECOND = 2e7
# The seconds for which an idle worker stays available to the next call.
_IDLE_TIMEOUT = 30
# The seconds between a worker's checks that its parent process is alive.
_PARENT_POLL_INTERVAL = 0.5
# The largest accepted value of `workers`.
_MAX_WORKER_COUNT = 1024
_WORKER_ENVIRONMENT = {
    "JAX_CPU_ENABLE_ASYNC_DISPATCH": "false",
    "OPENBLAS_NUM_THREADS": "1",
    # On a GPU, the first worker would leave no memory for the second.
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    # By default loky restarts a worker that grows by 300 MB, which compiled kernels or one large
    # fit can cause.
    "LOKY_MAX_MEMORY_LEAK_SIZE": "4e9",
}


@runtime_checkable
class _DaskClient(Protocol):
    """The methods that identify a `dask.distributed.Client` without importing Dask."""

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any: ...

    def nthreads(self) -> Any: ...


def check_workers(client: object, workers: object = None) -> None:
    """Raise `DataError` unless `client` is a Dask client and `workers` a process count, if set."""
    if client is not None and not isinstance(client, _DaskClient):
        raise DataError(f"`client` must be a dask.distributed.Client, not {client!r}.")
    if workers is not None and not (
        isinstance(workers, Integral) and 0 < int(workers) <= _MAX_WORKER_COUNT
    ):
        raise DataError(
            f"`workers` must be a number of processes from 1 to {_MAX_WORKER_COUNT:,}: {workers!r}."
        )


def map_in_processes[Item, Result](
    function: Callable[[Item], Result],
    items: Sequence[Item],
    *,
    client: Any = None,
    workers: int | None = None,
) -> Iterator[tuple[Item, Result]]:
    """Yield `(item, function(item))` for each of `items`, in order of completion.

    The tasks run on the Dask `client` if there is one, and otherwise in `workers` processes. With
    neither, they run in this process until the remaining work justifies starting others.
    """
    check_workers(client, workers)
    pending_items = collections.deque(items)
    durations: collections.deque[float] = collections.deque(maxlen=_TIMING_WINDOW)
    is_serial = (workers or get_thread_count()) == 1
    while pending_items and client is None and (is_serial or not workers):
        item = pending_items.popleft()
        (result,), elapsed_seconds = _run_batch(function, [item])
        yield item, result
        durations.append(elapsed_seconds)
        median_duration = sorted(durations)[(len(durations) - 1) // 2]
        remaining_seconds = median_duration * len(pending_items)
        if not is_serial and len(durations) > 1 and remaining_seconds > _MIN_PARALLEL_SECONDS:
            break
    if pending_items:
        executor = _DaskExecutor(function, client) if client else _LocalExecutor(function, workers)
        yield from _map_in_batches(executor, pending_items)


def _run_batch[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item]
) -> tuple[list[Result], float]:
    """Return the results of `function` for `items`, on one thread, and the elapsed seconds."""
    start_time = time.perf_counter()
    with use_one_thread():
        return [function(item) for item in items], time.perf_counter() - start_time


def _map_in_batches(
    executor: _LocalExecutor | _DaskExecutor, pending_items: collections.deque[Any]
) -> Iterator[Any]:
    """Yield `(item, result)` pairs, adapting the batch size to `executor.batch_seconds`."""
    batches_by_future: dict[Any, list[Any]] = {}
    max_batch_count = _BATCHES_PER_WORKER * executor.worker_count
    batch_size = 1
    try:
        while pending_items or batches_by_future:
            while pending_items and len(batches_by_future) < max_batch_count:
                item_count = max(min(batch_size, len(pending_items) // max_batch_count), 1)
                batch = [pending_items.popleft() for _ in range(item_count)]
                batches_by_future[executor.submit_batch(batch)] = batch
            for future in executor.wait_for_any(list(batches_by_future)):
                results, elapsed_seconds = future.result()
                elapsed_seconds = max(elapsed_seconds, _MIN_ELAPSED_SECONDS)
                target_size = int(executor.batch_seconds * len(results) / elapsed_seconds)
                batch_size = min(target_size, 2 * batch_size + 1)
                yield from zip(batches_by_future.pop(future), results, strict=True)
    except executor.worker_error as error:
        raise FitError(
            "A worker process died, most often because the system ran out of memory. Use fewer "
            "workers or fewer rows. A study resumes from its results file when it is run again."
        ) from error
    finally:
        if batches_by_future:
            executor.cancel_batches(list(batches_by_future))


def _serialize_function(function: Callable[..., Any]) -> bytes:
    return bytes(dumps(function))


# Cached, so that any state that the function keeps between items persists across batches.
@functools.lru_cache(maxsize=1)
def _deserialize_function(serialized_function: bytes) -> Any:
    return pickle.loads(serialized_function)


def _run_serialized_batch(serialized_function: bytes, items: Sequence[Any]) -> Any:
    return _run_batch(_deserialize_function(serialized_function), items)


def _initialize_worker(parent_pid: int) -> None:
    """Leave Ctrl-C to the parent process, and exit if that is killed."""

    def wait_for_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(_PARENT_POLL_INTERVAL)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=wait_for_parent, daemon=True).start()


class _LocalExecutor:
    """Runs batches in loky's processes, which unlike multiprocessing's do not rerun `__main__`."""

    def __init__(self, function: Callable[..., Any], workers: int | None) -> None:
        self._serialized_function = _serialize_function(function)
        self.worker_count = workers or loky.cpu_count()
        self.worker_error: type[Exception] = futures.BrokenExecutor
        self.batch_seconds = max(
            _BATCH_SECONDS, len(self._serialized_function) / _SERIALIZED_BYTES_PER_SECOND
        )
        self._executor = loky.get_reusable_executor(
            self.worker_count,
            timeout=_IDLE_TIMEOUT,
            env=_WORKER_ENVIRONMENT,
            initializer=_initialize_worker,
            initargs=(os.getpid(),),
        )

    def submit_batch(self, batch: list[Any]) -> Any:
        return self._executor.submit(_run_serialized_batch, self._serialized_function, batch)

    def wait_for_any(self, pending_futures: list[Any]) -> Any:
        return futures.wait(pending_futures, return_when=futures.FIRST_COMPLETED).done

    def cancel_batches(self, _: list[Any]) -> None:
        self._executor.shutdown(wait=False, kill_workers=True)


class _DaskExecutor:
    """Runs batches on a Dask cluster, which reruns the tasks of a worker that dies."""

    batch_seconds = 2 * _BATCH_SECONDS

    def __init__(self, function: Callable[..., Any], client: Any) -> None:
        self._client = client
        self.worker_count = max(sum(client.nthreads().values()), 1)
        self.worker_error: type[Exception] = KilledWorker
        # Dask can recompute the result of a task after losing a worker, but not scattered data.
        self._serialized_function = client.submit(bytes, _serialize_function(function), pure=False)

    def submit_batch(self, batch: list[Any]) -> Any:
        return self._client.submit(
            _run_serialized_batch, self._serialized_function, batch, pure=False
        )

    def wait_for_any(self, pending_futures: list[Any]) -> Any:
        return wait(pending_futures, return_when="FIRST_COMPLETED").done

    def cancel_batches(self, pending_futures: list[Any]) -> None:
        self._client.cancel(pending_futures)
