"""Progress on standard error: bars for work of a known size, and a status line for any other call.

Public calls and bars register here. While any is active, one monitor thread keeps the innermost bar
up to date, or else names the call. Neither appears in a log, unless a bar is requested.
"""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
lazy from multiprocessing import parent_process

lazy from tqdm import tqdm

# By default a bar appears only after this many seconds, so that short calls print nothing.
_BAR_DELAY = 1
# The status line appears after this many seconds.
_STATUS_DELAY = 2
# The seconds between the monitor's updates.
_REFRESH_INTERVAL = 0.2


def is_interactive() -> bool:
    """Return whether standard error is a terminal or a notebook, rather than a log."""
    stream = sys.stderr
    try:
        return stream is not None and (stream.isatty() or "ipykernel" in sys.modules)
    except AttributeError, ValueError:
        # The stream is closed, or is a logger that only has `write`.
        return False


@dataclass(frozen=True, eq=False)
class _Activity:
    """A running call, or an open `bar`."""

    name: str
    is_silent: bool = False
    bar: tqdm[Any] | None = None
    start_time: float = field(default_factory=time.monotonic)


class _ProgressMonitor:
    """The activities of all threads, oldest first, and the status line that describes them."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Forget all activities. A forked child has neither them nor the thread."""
        self._lock = threading.RLock()
        self._activities: list[_Activity] = []
        self._is_running = False
        self._line_width = 0

    @property
    def is_silenced(self) -> bool:
        """Whether a running call has `progress=False`."""
        with self._lock:
            return any(activity.is_silent for activity in self._activities)

    @contextlib.contextmanager
    def track(self, activity: _Activity) -> Iterator[None]:
        """Register `activity` within the context."""
        try:
            with self._lock:
                self._activities.append(activity)
                if not self._is_running:
                    threading.Thread(
                        target=self._run, name="hazardry-progress", daemon=True
                    ).start()
                    self._is_running = True
            yield
        finally:
            with self._lock:
                self._activities = [other for other in self._activities if other is not activity]
                if not self._activities:
                    self._write_line("")

    @contextlib.contextmanager
    def clear_line(self) -> Iterator[None]:
        """Erase the status line, and keep it erased within the context."""
        with self._lock:
            self._write_line("")
            yield

    def _run(self) -> None:
        """Refresh the display until no activity remains. Successive short calls share a thread."""
        while True:
            time.sleep(_REFRESH_INTERVAL)
            with self._lock:
                if not self._activities:
                    self._is_running = False
                    return
                self._refresh()

    def _refresh(self) -> None:
        first, last = self._activities[0], self._activities[-1]
        elapsed_seconds = time.monotonic() - first.start_time
        bars = [activity.bar for activity in self._activities if activity.bar is not None]
        if bars:
            # A bar is otherwise drawn only when a step ends, and the first step may compile.
            bars[-1].update(0)
        # The parent of a worker process shows the progress.
        elif elapsed_seconds >= _STATUS_DELAY and not self.is_silenced and not parent_process():
            names = " > ".join(dict.fromkeys((first.name, last.name)))
            self._write_line(f"hazardry: running {names} ({elapsed_seconds:.0f} s)")

    def _write_line(self, text: str) -> None:
        """Replace the status line. The cursor returns to its start, so other output covers it."""
        if text or self._line_width:
            with contextlib.suppress(OSError, ValueError):
                print(f"\r{text:{self._line_width}}", end="\r", file=sys.stderr, flush=True)
            self._line_width = len(text)


_monitor = _ProgressMonitor()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_monitor.reset)


def track_call(name: str, *, is_silent: bool = False) -> contextlib.AbstractContextManager[None]:
    """Return a context that shows `name` once it has lasted two seconds, when interactive.

    With `is_silent` it shows nothing, and nor do the calls and default bars within it.
    """
    if not is_interactive():
        return contextlib.nullcontext()
    return _monitor.track(_Activity(name, is_silent))


def print_message(text: str) -> None:
    """Print a line of `text` on standard error, in place of any status line."""
    with _monitor.clear_line():
        print(text, file=sys.stderr, flush=True)


@contextlib.contextmanager
def create_progress_bar(
    total: int, title: str, is_enabled: bool | None = None
) -> Iterator[tqdm[Any]]:
    """Yield a bar of `total` steps. If `is_enabled` is None, it shows only when interactive."""
    options: dict[str, Any] = {"disable": not is_enabled}
    if is_enabled is None:
        is_disabled = not is_interactive() or _monitor.is_silenced
        options = {"disable": is_disabled, "delay": _BAR_DELAY, "leave": False}
    with contextlib.ExitStack() as stack:
        with _monitor.clear_line():
            # The monitor's empty updates would distort a smoothed rate, so the mean is shown.
            bar = tqdm(total=total, desc=title, miniters=0, smoothing=0, **options)
            if is_interactive() and not bar.disable:
                stack.enter_context(_monitor.track(_Activity(title, bar=bar)))
            stack.callback(_close_bar, bar)
        yield bar


def _close_bar(bar: tqdm[Any]) -> None:
    # The lock prevents the monitor from redrawing a bar that has just been erased.
    with _monitor.clear_line():
        bar.close()
