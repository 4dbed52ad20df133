"""The floating-point and BLAS settings under which all numerical code runs.

Each public function or method enters them once, and so does each worker thread or process.
"""

import contextlib
import functools
import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from hazardry.runtime.progress import track_call

# A warning is attributed to the first frame outside the library and the decorators that it uses.
_INTERNAL_FILE_PREFIXES = (
    f"{Path(__file__).parents[1]}{os.sep}",
    *(str(module.__file__).removesuffix(".py") for module in (contextlib, functools)),
)
# These special methods are entry points too.
_ENTRY_METHODS = ("__init__", "__repr__", "_repr_html_")

# The BLAS limit is global to the process, so it is reference-counted across threads.
_blas_lock = threading.Lock()
_blas_user_count = 0
_blas_limiter: Any = None


@functools.cache
def _get_blas_controller(has_scipy_blas: bool) -> ThreadpoolController:
    """Return a controller of the loaded libraries. SciPy's own BLAS may load after NumPy's."""
    return ThreadpoolController()


@contextlib.contextmanager
def _limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread, so that it does not compete with the library's thread pool.

    The last context to exit restores the original limit.
    """
    global _blas_user_count, _blas_limiter
    with _blas_lock:
        if not _blas_user_count:
            _blas_limiter = _get_blas_controller("scipy.linalg" in sys.modules).limit(
                limits=1, user_api="blas"
            )
        _blas_user_count += 1
    try:
        yield
    finally:
        with _blas_lock:
            _blas_user_count -= 1
            if not _blas_user_count:
                _blas_limiter.restore_original_limits()


@contextlib.contextmanager
def numerical_context() -> Iterator[None]:
    """Ignore floating-point errors in this thread, and limit BLAS to one thread.

    Overflow and invalid values are routine far in the tails. The code tests its results for them.
    """
    with np.errstate(all="ignore"), _limit_blas_threads():
        yield


def entry_point[**Arguments, Result](
    function: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    """Return `function` wrapped to run in the numerical context, and to show its progress."""
    name = function.__qualname__

    @functools.wraps(function)
    def wrapper(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        is_silent = keywords.get("progress") is False
        with numerical_context(), track_call(_name_call(name, arguments), is_silent=is_silent):
            return function(*arguments, **keywords)

    return wrapper


def _name_call(qualified_name: str, arguments: Sequence[object]) -> str:
    """Return the name of a function, or of a method with its public class instead of a mixin."""
    owner, _, name = qualified_name.rpartition(".")
    return f"{type(arguments[0]).__name__}.{name}" if owner and arguments else name


def with_entry_points[Class: type](cls: Class) -> Class:
    """Make each public method and property that `cls` defines an entry point."""
    for name, member in list(vars(cls).items()):
        if name.startswith("_") and name not in _ENTRY_METHODS:
            continue
        if isinstance(member, FunctionType):
            setattr(cls, name, entry_point(member))
        elif isinstance(member, property) and member.fget:
            setattr(cls, name, property(entry_point(member.fget)))
        elif isinstance(member, functools.cached_property):
            member.func = entry_point(member.func)
    return cls


def warn_caller(message: str, category: type[Warning]) -> None:
    """Issue a warning that is attributed to the user's call."""
    warnings.warn(message, category, skip_file_prefixes=_INTERNAL_FILE_PREFIXES)
