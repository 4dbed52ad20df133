"""The status line of long calls, and how it shares standard error with progress bars."""

import io
import threading
import time

import pytest

from hazardry.runtime import progress
from hazardry.runtime.context import entry_point

TIMEOUT = 30


class FakeTerminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def shorten_delays(monkeypatch):
    monkeypatch.setattr(progress, "_STATUS_DELAY", 0)
    monkeypatch.setattr(progress, "_BAR_DELAY", 0.001)
    monkeypatch.setattr(progress, "_REFRESH_INTERVAL", 0.001)
    monkeypatch.setattr(progress, "parent_process", lambda: None)


def install_terminal(monkeypatch):
    terminal = FakeTerminal()
    monkeypatch.setattr("sys.stderr", terminal)
    return terminal


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def get_visible_line(terminal):
    line = ""
    for text in terminal.getvalue().split("\n")[-1].split("\r"):
        line = text + line[len(text) :]
    return line.strip()


@entry_point
def run_task(task, *, progress=None):
    return task()


def test_status_line_names_the_call_and_is_erased_after_an_error(monkeypatch):
    terminal = install_terminal(monkeypatch)

    def fail_when_shown():
        wait_until(lambda: get_visible_line(terminal).startswith("hazardry: running run_task ("))
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_task(fail_when_shown)
    assert get_visible_line(terminal) == ""
    wait_until(lambda: all(thread.name != "hazardry-progress" for thread in threading.enumerate()))


def test_bar_replaces_the_status_line_before_its_first_step(monkeypatch):
    terminal = install_terminal(monkeypatch)

    def open_bar():
        wait_until(terminal.getvalue)
        with progress.create_progress_bar(5, "Fitting"):
            offset = len(terminal.getvalue())
            wait_until(lambda: "0/5" in terminal.getvalue()[offset:])
            return terminal.getvalue()[offset:]

    assert "running" not in run_task(open_bar)
    assert get_visible_line(terminal) == ""


@pytest.mark.parametrize(
    ("stream_type", "argument"),
    [(io.StringIO, None), (io.StringIO, True), (FakeTerminal, False)],
)
def test_logs_and_silent_calls_show_nothing(monkeypatch, stream_type, argument):
    stream = stream_type()
    monkeypatch.setattr("sys.stderr", stream)

    def run_nested_steps():
        if stream.isatty():
            progress._monitor._refresh()
        with progress.create_progress_bar(5, "Fitting") as bar:
            assert bar.disable

    run_task(lambda: run_task(run_nested_steps), progress=argument)
    assert stream.getvalue() == ""


def test_short_call_shows_nothing(monkeypatch):
    terminal = install_terminal(monkeypatch)
    monkeypatch.setattr(progress, "_STATUS_DELAY", TIMEOUT)
    run_task(progress._monitor._refresh)
    assert terminal.getvalue() == ""
