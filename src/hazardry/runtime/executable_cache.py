"""A disk cache of compiled executables, so that a second process traces and compiles nothing.

Loading an executable runs code, so only the user's own files are read. Any failure to read or write
an entry is a cache miss.
"""

import contextlib
import dataclasses
import functools
import hashlib
import importlib.metadata
import os
import pickle
import stat
import sys
import tempfile
import time
from collections.abc import Hashable
from pathlib import Path
from types import FunctionType
from typing import Any

import jax
import numpy as np
import platformdirs
from jax.experimental import serialize_executable
from jaxlib.xla_client import get_topology_for_devices

from hazardry.version import __version__

_SUFFIX = ".executable"
# The packages whose source can be traced, and the libraries that it calls while it is traced.
_TRACED_PACKAGES = ("bayes", "likelihood", "model", "numerics", "runtime")
_TRACED_LIBRARIES = ("blackjax", "jax", "jaxlib", "numpy", "scipy")
# Each upgrade leaves entries that no key reaches, so any entry of this age in seconds is deleted.
_MAX_ENTRY_AGE = 90 * 24 * 3600


class _UserDefinedCodeError(Exception):
    """A key refers to code outside this package, which can change without changing its name."""


def find_entry_path(key: Hashable, device: Any) -> Path | None:
    """Return the file for the executable of `key` on `device`, or None if it must not be cached.

    `key` consists of scalars, tuples, and the functions, classes and dataclasses of this package.
    """
    with contextlib.suppress(_UserDefinedCodeError, OSError, RuntimeError, ImportError):
        description = repr((_describe_key(key), _hash_environment(device)))
        directory = os.environ.get("HAZARDRY_CACHE") or platformdirs.user_cache_dir("hazardry")
        return Path(directory, hashlib.sha256(description.encode()).hexdigest() + _SUFFIX)
    return None


def load_executable(path: Path, device: Any) -> jax.stages.Compiled | None:
    """Return the executable in `path`, or None if it is missing, damaged or not the user's own."""
    with contextlib.suppress(Exception), path.open("rb") as file:
        if _is_private(os.fstat(file.fileno())):
            checksum, _, payload = file.read().partition(b"\n")
            if checksum == _compute_checksum(path, payload):
                serialized, input_tree, output_tree = pickle.loads(payload)
                executable: jax.stages.Compiled = serialize_executable.deserialize_and_load(
                    serialized,
                    input_tree,
                    output_tree,
                    backend=device.client,
                    execution_devices=[device],
                )
                return executable
    return None


def store_executable(path: Path, compiled: jax.stages.Compiled) -> None:
    """Write `compiled` to `path` atomically, readable only by the user.

    It must not have come from JAX's persistent cache, since it would serialize without its code.
    """
    with contextlib.suppress(Exception):
        payload = pickle.dumps(serialize_executable.serialize(compiled))
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(
            dir=path.parent, suffix=_SUFFIX, delete_on_close=False
        ) as file:
            file.write(_compute_checksum(path, payload) + b"\n" + payload)
            file.close()
            Path(file.name).replace(path)
        _delete_expired_entries(path.parent)


def _describe_key(key: object) -> object:
    """Return `key` as nested scalars whose `repr` is the same in every process."""
    if isinstance(key, np.generic):
        return key.item()
    if key is None or isinstance(key, (str, int, float)):
        return key
    if isinstance(key, (type, FunctionType)):
        if key.__module__.partition(".")[0] != "hazardry" or "<" in key.__qualname__:
            raise _UserDefinedCodeError
        return key.__module__, key.__qualname__
    if isinstance(key, tuple):
        return [_describe_key(item) for item in key]
    if dataclasses.is_dataclass(key):
        values = (getattr(key, field.name) for field in dataclasses.fields(key) if field.compare)
        return _describe_key((type(key), *values))
    raise _UserDefinedCodeError


@functools.cache
def _hash_environment(device: Any) -> str:
    """Return a hash of the traced source, the libraries, XLA's flags and the processor."""
    versions = [__version__, sys.version, *map(importlib.metadata.version, _TRACED_LIBRARIES)]
    processor = get_topology_for_devices([device]).fingerprint()
    digest = hashlib.sha256(repr((versions, processor, os.environ.get("XLA_FLAGS"))).encode())
    for package in _TRACED_PACKAGES:
        for path in sorted((Path(__file__).parents[1] / package).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()


def _compute_checksum(path: Path, payload: bytes) -> bytes:
    """Return a checksum that also fails if the entry was written for another key."""
    return hashlib.sha256(path.name.encode() + payload).hexdigest().encode()


def _is_private(status: os.stat_result) -> bool:
    """Return whether only the user can have written a file. Windows has no such mode bits."""
    return sys.platform == "win32" or (
        status.st_uid == os.getuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    )


@functools.cache
def _delete_expired_entries(directory: Path) -> None:
    for path in directory.glob(f"*{_SUFFIX}"):
        if time.time() - path.stat().st_mtime > _MAX_ENTRY_AGE:
            path.unlink()
