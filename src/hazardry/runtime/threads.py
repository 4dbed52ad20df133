"""Runs work on a thread pool, with one budget of cores for all nested calls."""

import collections
import contextlib
import contextvars
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor

from hazardry.runtime.context import numerical_context

# The limit on the number of threads that compute at once, however many cores there are.
_MAX_THREAD_COUNT = 8
# The pool has more threads than cores, because a thread that waits for its workers releases its
# core to theirs.
_POOL_THREADS_PER_CORE = 2

_is_single_threaded = contextvars.ContextVar("is_single_threaded", default=False)
# In a worker: an event for each enclosing `map_in_threads`, which is set when that call exits.
_exit_events = contextvars.ContextVar[tuple[threading.Event, ...]]("exit_events", default=())


def get_thread_count() -> int:
    """Return the number of threads that the current context may use."""
    return 1 if _is_single_threaded.get() else _count_cores()


@contextlib.contextmanager
def use_one_thread() -> Iterator[None]:
    """Enter the numerical context with one thread, for a task that is itself run in parallel."""
    token = _is_single_threaded.set(True)
    try:
        with numerical_context():
            yield
    finally:
        _is_single_threaded.reset(token)


@functools.cache
def _count_cores() -> int:
    get_affinity = getattr(os, "sched_getaffinity", None)
    return min(len(get_affinity(0)) if get_affinity else os.cpu_count() or 1, _MAX_THREAD_COUNT)


@functools.cache
def _get_pool() -> ThreadPoolExecutor:
    thread_count = _POOL_THREADS_PER_CORE * _count_cores()
    return ThreadPoolExecutor(thread_count, thread_name_prefix="hazardry")


# A forked child has none of the pool's threads.
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_get_pool.cache_clear)


class _CoreBudget:
    """A non-blocking semaphore for the cores beyond the first, which nested calls share."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._used_count = 0

    def acquire_cores(self, requested_count: int) -> int:
        """Reserve up to `requested_count` idle cores, and return the number reserved."""
        with self._lock:
            idle_count = max(_count_cores() - 1, 1) - self._used_count
            granted_count = max(min(requested_count, idle_count), 0)
            self._used_count += granted_count
            return granted_count

    def release_cores(self, count: int) -> None:
        """Mark `count` reserved cores as idle."""
        with self._lock:
            self._used_count -= count

    @contextlib.contextmanager
    def release_while_waiting(self) -> Iterator[None]:
        """Mark the calling thread's core as idle within the context."""
        self.release_cores(1)
        try:
            yield
        finally:
            with self._lock:
                self._used_count += 1


_core_budget = _CoreBudget()


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], thread_count: int
) -> list[Result]:
    """Return `function` of each of `items`, in order, computed on up to `thread_count` threads.

    The calling thread processes items too, so a nested call cannot deadlock.
    """
    pending_items = collections.deque(enumerate(items))
    results = {}
    enclosing_exit_events = _exit_events.get()
    exit_event = threading.Event()

    def process_items() -> None:
        try:
            while pending_items:
                # Every pass over the rows reaches this check, so a long job ends soon after Ctrl-C.
                if any(event.is_set() for event in enclosing_exit_events):
                    raise CancelledError
                try:
                    index, item = pending_items.popleft()
                except IndexError:
                    return
                results[index] = function(item)
        finally:
            # After an error or Ctrl-C, the other threads must not start another item.
            pending_items.clear()

    def run_worker() -> None:
        _exit_events.set((*enclosing_exit_events, exit_event))
        try:
            with numerical_context():
                process_items()
        finally:
            _core_budget.release_cores(1)

    worker_count = _core_budget.acquire_cores(min(thread_count, len(items)) - 1)
    futures = [_get_pool().submit(run_worker) for _ in range(worker_count)]
    try:
        try:
            process_items()
        finally:
            started_futures = [future for future in futures if not future.cancel()]
            _core_budget.release_cores(len(futures) - len(started_futures))
        with _core_budget.release_while_waiting():
            for future in started_futures:
                future.result()
    finally:
        exit_event.set()
    return [results[index] for index in range(len(items))]
