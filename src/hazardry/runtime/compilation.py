"""Compilation of JAX functions, with caches in memory and on disk."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, cast

import jax
import numpy as np
from jax._src.config import enable_compilation_cache

from hazardry.arrays import FloatArray
from hazardry.errors import FitError
from hazardry.runtime.executable_cache import find_entry_path, load_executable, store_executable

_COMPILER_OPTIONS: dict[str, Any] = {
    # Kernels then compile faster, and those with a quadrature also run twice as fast.
    "xla_cpu_opt_preset": "CPU_OPT_PRESET_FAST_COMPILE",
    "xla_cpu_prefer_vector_width": 512,
    # At the size of a tile, dispatching to a library or to other threads costs more than it saves.
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}
# The options that the installed version of XLA does not accept.
_rejected_options: set[str] = set()
_program_cache_lock = threading.Lock()

# XLA reads a buffer with this alignment, in bytes, without copying it.
_ALIGNMENT = 64
# The number of compiled programs kept in memory. An evicted one must be loaded again.
_MAX_CACHED_PROGRAMS = 384

# glibc returns freed memory to the system until one large block has been freed (see
# M_MMAP_THRESHOLD in mallopt(3)). Until then, page faults on a kernel's buffers triple its time.
np.empty(16 << 20, np.uint8)


# JAX's defaults, by the name of each setting's context manager. They override the user's values.
_TRACING_SETTINGS = {
    "numpy_rank_promotion": "allow",
    "numpy_dtype_promotion": "standard",
    "default_prng_impl": "threefry2x32",
    "threefry_partitionable": True,
    "default_matmul_precision": None,
    "disable_jit": False,
    "check_tracer_leaks": False,
    "debug_key_reuse": False,
    "no_tracing": False,
}
_EXECUTION_SETTINGS = {
    "enable_x64": True,
    "debug_nans": False,
    "debug_infs": False,
    "transfer_guard_host_to_device": "allow",
    "transfer_guard_device_to_host": "allow",
}
# The process that first ran JAX. Its threads do not exist in a child that it forks.
_owner_pid: int | None = None


@contextlib.contextmanager
def _apply_settings(settings: Mapping[str, Any]) -> Iterator[None]:
    """Apply the JAX `settings` in this thread only. Raise `FitError` in a forked process."""
    global _owner_pid
    _owner_pid = _owner_pid or os.getpid()
    if _owner_pid != os.getpid():
        raise FitError(
            "This process was forked after hazardry had started JAX, which does not survive a "
            'fork. Start it with multiprocessing.get_context("spawn") or "forkserver".'
        )
    with contextlib.ExitStack() as stack:
        for name, value in settings.items():
            # None means that the setting is unset.
            if getattr(jax.config, f"jax_{name}") not in (value, None):
                stack.enter_context(getattr(jax, name)(value))
        yield


def get_platform() -> str:
    """Return the platform for kernels, which is "cpu" unless `jax_platforms` is set.

    By default JAX would select any GPU, and allocate most of its memory in each process.
    """
    return jax.default_backend() if jax.config.values["jax_platforms"] else "cpu"


def get_device() -> Any:
    """Return the first local device of the platform that kernels run on."""
    return jax.local_devices(backend=get_platform())[0]


def _compile_lowered(lowered: jax.stages.Lowered) -> jax.stages.Compiled:
    """Compile with `_COMPILER_OPTIONS`, retrying without each option that XLA rejects."""
    while True:
        options = {
            name: value
            for name, value in _COMPILER_OPTIONS.items()
            if name not in _rejected_options
        }
        try:
            return lowered.compile(options)
        except jax.errors.JaxRuntimeError as error:
            # XLA's options differ between versions, and none of these changes a result.
            rejected = [name for name in options if name in str(error)]
            if not rejected:
                raise
            _rejected_options.add(rejected[0])


def allocate_aligned_matrix(row_count: int, column_count: int) -> FloatArray:
    """Return an uninitialized matrix that is aligned so that XLA reads it without a copy."""
    size = row_count * column_count
    item_size = np.dtype(np.float64).itemsize
    buffer = np.empty(size + _ALIGNMENT // item_size)
    offset = -buffer.__array_interface__["data"][0] % _ALIGNMENT // item_size
    return buffer[offset : offset + size].reshape(row_count, column_count)


class _Program:
    """`function(static_config, *arguments)`, which is loaded or compiled on first use.

    The arguments form the pytree `tree`, and `leaves` has the shape and dtype of each. Threads
    compile different programs at once, and wait for one that another thread is compiling.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        static_config: Hashable,
        tree: Any,
        leaves: tuple[tuple[tuple[int, ...], np.dtype[Any]], ...],
    ) -> None:
        self._function = functools.partial(function, static_config)
        self._function.__name__ = function.__name__  # type: ignore[attr-defined]
        self._examples = jax.tree.unflatten(tree, [jax.ShapeDtypeStruct(*leaf) for leaf in leaves])
        self._key = function, static_config, repr((tree, leaves))
        self._lock = threading.Lock()
        self._executable: jax.stages.Compiled | None = None

    def get_executable(self) -> jax.stages.Compiled:
        """Return the executable from memory, from the disk cache or from the compiler."""
        with self._lock:
            self._executable = self._executable or self._load_or_compile()
            return self._executable

    def _load_or_compile(self) -> jax.stages.Compiled:
        device = get_device()
        path = find_entry_path(self._key, device)
        if path and (executable := load_executable(path, device)):
            return executable
        with _apply_settings(_TRACING_SETTINGS), jax.default_device(device):
            lowered = jax.jit(self._function).lower(*self._examples)
            if not path:
                return _compile_lowered(lowered)
            with enable_compilation_cache(False):
                executable = _compile_lowered(lowered)
        store_executable(path, executable)
        return executable


_get_program = functools.lru_cache(maxsize=_MAX_CACHED_PROGRAMS)(_Program)


def run_program(function: Callable[..., Any], static_config: Hashable, *arguments: Any) -> Any:
    """Return `function(static_config, *arguments)` as NumPy arrays.

    `function` is compiled once for each `static_config` and set of argument shapes and dtypes.
    """
    leaves, tree = jax.tree.flatten(arguments)
    with _apply_settings(_EXECUTION_SETTINGS):
        with _program_cache_lock:
            program = _get_program(
                function, static_config, tree, tuple((x.shape, x.dtype) for x in leaves)
            )
        return jax.tree.map(np.asarray, program.get_executable()(*arguments))


def copy_to_device[Tree](arrays: Tree) -> Tree:
    """Copy a pytree of `arrays` to the device, so that repeated calls do not transfer it again."""
    with _apply_settings(_EXECUTION_SETTINGS):
        return cast(Tree, jax.device_put(arrays, get_device()))
