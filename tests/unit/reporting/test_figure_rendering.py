"""Figures that a worker process renders, compared with those rendered in this process."""

import contextlib
import sys

import pytest

from hazardry.reporting import rendering


def build_figure():
    figure = rendering.create_figure(5, 4)
    figure.subplots().plot([0, 1, 3], [1, 0.5, 0.2])
    return figure


@contextlib.contextmanager
def open_worker_renderer(monkeypatch):
    with contextlib.ExitStack() as stack:
        with monkeypatch.context() as patch:
            patch.delitem(sys.modules, "matplotlib")
            patch.setattr(rendering, "get_thread_count", lambda: 2)
            render = stack.enter_context(rendering.open_renderer())
        assert render is not rendering.render_locally
        yield render


@pytest.mark.slow
def test_worker_renders_the_same_svg(monkeypatch):
    expected = rendering.render_svg(build_figure())
    monkeypatch.setattr(rendering, "render_svg", lambda _: "rendered locally")
    with open_worker_renderer(monkeypatch) as render:
        results = [render(build_figure()) for _ in range(2)]
        assert [get_svg() for get_svg in results] == [expected, expected]


def test_figure_is_rendered_locally_if_the_worker_exits(monkeypatch):
    expected = rendering.render_svg(build_figure())
    monkeypatch.setattr(rendering, "_WORKER_SCRIPT", "pass")
    with open_worker_renderer(monkeypatch) as render:
        assert render(build_figure())() == expected
