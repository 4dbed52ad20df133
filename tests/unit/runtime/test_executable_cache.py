"""The disk cache of executables: its keys, and its handling of unusable entries."""

import os
import sys

import jax
import numpy as np
import pytest

import hazardry as hz
from hazardry.model.baselines.registry import BASELINES, find_baseline
from hazardry.runtime.compilation import get_device
from hazardry.runtime.executable_cache import find_entry_path, load_executable, store_executable

VALUES = np.arange(3, dtype=np.float32)


@pytest.fixture
def entry_path(tmp_path, monkeypatch):
    """Return the path of a stored executable that doubles its argument."""
    monkeypatch.setenv("HAZARDRY_CACHE", str(tmp_path / "cache"))
    path = find_entry_path("double", get_device())
    store_executable(path, jax.jit(lambda x: 2 * x).lower(VALUES).compile())
    return path


def test_loaded_executable_runs(entry_path):
    assert load_executable(entry_path, get_device())(VALUES).tolist() == [0, 2, 4]
    assert list(entry_path.parent.iterdir()) == [entry_path]


def test_entry_with_one_changed_bit_is_not_loaded(entry_path):
    contents = bytearray(entry_path.read_bytes())
    contents[len(contents) // 2] ^= 1
    entry_path.write_bytes(contents)
    assert load_executable(entry_path, get_device()) is None


def test_entry_of_another_key_is_not_loaded(entry_path):
    other_path = entry_path.rename(find_entry_path("triple", get_device()))
    assert load_executable(other_path, get_device()) is None


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no mode bits")
def test_entry_that_another_user_could_write_is_not_loaded(entry_path, monkeypatch):
    entry_path.chmod(0o660)
    assert load_executable(entry_path, get_device()) is None
    entry_path.chmod(0o600)
    monkeypatch.setattr(os, "getuid", lambda: entry_path.stat().st_uid + 1)
    assert load_executable(entry_path, get_device()) is None


def test_every_registered_baseline_has_distinct_entry():
    names = [*BASELINES, "spline:hazard:1", "spline:hazard:2", "spline:odds:1"]
    paths = {find_entry_path(find_baseline(name).compilation_key, get_device()) for name in names}
    assert None not in paths
    assert len(paths) == len(names)


def test_user_defined_baseline_has_no_entry():
    subclass = type("Weibull", (type(find_baseline("weibull")),), {})
    assert issubclass(subclass, hz.Baseline)
    assert find_entry_path(("kernel", subclass().compilation_key), get_device()) is None
