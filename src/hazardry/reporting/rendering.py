"""Renders figures as SVG, in a second process while the report computes its next section.

Layout and drawing are pure Python, so a thread would not run them in parallel.
"""

import base64
import contextlib
import io
import os
import pickle
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

lazy import matplotlib
lazy from matplotlib.backends.backend_svg import FigureCanvasSVG
lazy from matplotlib.figure import Figure
lazy from matplotlib.layout_engine import ConstrainedLayoutEngine

lazy from hazardry.runtime.threads import get_thread_count

# Starts to render a figure, and returns a function that waits for its base64 SVG.
type FigureRenderer = Callable[[Figure], Callable[[], str]]

# SVG is measured in points, so the layout must use this resolution too.
_SVG_DPI = 72
_WORKER_SCRIPT = f"from {__name__} import serve_requests; serve_requests()"


def create_figure(width: float, height: float) -> Figure:
    """Return an empty figure for `render_svg`, with this size in inches."""
    # With a layout engine of its own, the figure would be drawn twice when it is saved.
    return Figure((width, height), dpi=_SVG_DPI, layout="none")  # type: ignore[arg-type]


def render_svg(figure: Figure) -> str:
    """Lay out `figure`, and return it as base64 SVG."""
    buffer = io.BytesIO()
    # Text stays text, since the browser's fonts cover every script. A fixed hash salt and no
    # metadata make the output reproducible byte for byte.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "hazardry"}):
        FigureCanvasSVG(figure)
        ConstrainedLayoutEngine().execute(figure)
        figure.savefig(
            buffer, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
        )
    return base64.b64encode(buffer.getvalue()).decode()


def render_locally(figure: Figure) -> Callable[[], str]:
    """Render `figure` in this process, as a `FigureRenderer`."""
    svg = render_svg(figure)
    return lambda: svg


@contextlib.contextmanager
def open_renderer() -> Iterator[FigureRenderer]:
    """Yield a renderer whose results must be collected within the context.

    A figure that the worker does not return, for any reason, is rendered in this process.
    """
    worker = _start_worker()
    if worker is None:
        yield render_locally
        return
    executor = ThreadPoolExecutor(1, thread_name_prefix="hazardry-figures")

    def submit_figure(figure: Figure) -> Callable[[], str]:
        future = executor.submit(_request_svg, worker, figure)
        return lambda: future.result() or render_svg(figure)

    try:
        yield submit_figure
    finally:
        worker.kill()
        executor.shutdown(cancel_futures=True)
        # This closes the pipes, which fails if a request was still buffered.
        with contextlib.suppress(OSError), worker:
            pass


def _start_worker() -> subprocess.Popen[bytes] | None:
    """Start a process that runs `serve_requests`, or return None if none should or can run."""
    # Once Matplotlib is imported, it may have styles and fonts that a new process would lack.
    if "matplotlib" in sys.modules or get_thread_count() == 1 or "frozen" in vars(sys):
        return None
    try:
        return subprocess.Popen(
            [sys.executable, "-P", "-c", _WORKER_SCRIPT],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
        )
    except OSError:
        return None


def _request_svg(worker: subprocess.Popen[bytes], figure: Figure) -> str:
    """Return the worker's SVG of `figure`, or an empty string if it fails."""
    assert worker.stdin
    assert worker.stdout
    with contextlib.suppress(OSError, TypeError, ValueError, pickle.PicklingError):
        worker.stdin.write(pickle.dumps(figure))
        worker.stdin.flush()
        line = worker.stdout.readline().decode()
        return line.strip() if line.endswith("\n") else ""
    return ""


def serve_requests() -> None:
    """Print a line of SVG for each pickled figure on standard input, until that is closed."""
    # This loads the fonts and the parser of exponents while the models are fitted.
    figure = create_figure(*matplotlib.rcParams["figure.figsize"])
    figure.subplots().set_xscale("log")
    render_svg(figure)
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        figure = pickle.load(sys.stdin.buffer)
        with warnings.catch_warnings(record=True) as caught_warnings:
            svg = render_svg(figure)
        # The parent process then renders the figure itself, and so issues the warnings.
        print("" if caught_warnings else svg, flush=True)
