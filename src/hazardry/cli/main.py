"""The `hazardry` command."""

import atexit
import contextlib
import gc
import os
import shlex
import signal
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence
from typing import NoReturn

from hazardry.cli.lazy_imports import defer_unused_imports
from hazardry.cli.parser import make_parser
from hazardry.errors import DataError, DataWarning, FitError, SamplingWarning, escape_controls
from hazardry.filesystem.paths import isolate_inputs
lazy from hazardry.cli.commands import run_command
lazy from hazardry.runtime.progress import print_message

_EXIT_INTERNAL_ERROR = 1
_EXIT_INVALID_INPUT = 2
_EXIT_NO_ESTIMATE = 3
# By the shell's convention, this is 128 plus the number of SIGINT.
_EXIT_INTERRUPTED = 130


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print_message(f"hazardry: warning: {escape_controls(str(message))}")


def _report_error(message: str, exit_status: int) -> int:
    print(f"hazardry: error: {escape_controls(message)}", file=sys.stderr)
    return exit_status


def _discard_output() -> None:
    """Redirect a broken standard output to the null device, so the flush at exit succeeds."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv` (by default `sys.argv[1:]`), and return its exit status."""
    return _execute_command(_parse_arguments(argv))


def _parse_arguments(argv: Sequence[str] | None) -> Namespace:
    arguments = make_parser().parse_args(argv)
    arguments.command_line = shlex.join(["hazardry", *(sys.argv[1:] if argv is None else argv)])
    return arguments


def _execute_command(arguments: Namespace) -> int:
    """Run the command, report any error, and return the exit status."""
    try:
        with warnings.catch_warnings(), isolate_inputs():
            for category in (DataWarning, SamplingWarning):
                warnings.simplefilter("default", category)
            warnings.showwarning = _show_warning
            run_command(arguments)
        sys.stdout.flush()
    except DataError as error:
        return _report_error(str(error), _EXIT_INVALID_INPUT)
    except FitError as error:
        return _report_error(str(error), _EXIT_NO_ESTIMATE)
    except KeyboardInterrupt:
        return _EXIT_INTERRUPTED
    except BrokenPipeError:
        # The consumer closed the pipe, as `| head` does, which is not an error.
        _discard_output()
    except OSError as error:
        _discard_output()
        return _report_error(
            f"{error.filename or 'Cannot write the output'}: {error.strerror or error}.",
            _EXIT_INVALID_INPUT,
        )
    except MemoryError:
        return _report_error(
            "There is not enough memory. Use fewer rows, terms or workers.", _EXIT_NO_ESTIMATE
        )
    except Exception as error:
        message = f"Unexpected {type(error).__name__}: {str(error).partition('\n')[0]}"
        return _report_error(
            f"{message}. This is a bug in hazardry. Make the same call in Python for a traceback.",
            _EXIT_INTERNAL_ERROR,
        )
    return 0


def _exit_without_teardown(exit_statuses: Sequence[int]) -> None:
    """End the process, if the command has finished, without freeing each module's objects."""
    for exit_status in exit_statuses:
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(OSError, ValueError, AttributeError):
                stream.flush()
        os._exit(exit_status)


def run() -> NoReturn:
    """Apply process-wide settings, then run the command and exit. This is the console script."""
    # Imports allocate many objects and no garbage, and collection would take a third of a run.
    gc.disable()
    # Each thread blocks on its kernel anyway, so asynchronous dispatch only adds latency.
    os.environ.setdefault("JAX_CPU_ENABLE_ASYNC_DISPATCH", "false")
    # Every call limits BLAS to one thread, so its thread pool need not start.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # SIGTERM then raises KeyboardInterrupt, as Ctrl-C does, so no partial file remains.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    arguments = _parse_arguments(None)
    # Exit handlers run in reverse order, so those of the libraries precede this one.
    exit_statuses: list[int] = []
    atexit.register(_exit_without_teardown, exit_statuses)
    defer_unused_imports()
    exit_statuses.append(_execute_command(arguments))
    sys.exit(exit_statuses[0])
