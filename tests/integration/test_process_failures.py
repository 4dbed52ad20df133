"""Handling of killed processes, crashed workers, a full disk and a fork after using JAX."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import simulate_trial

import hazardry as hz
from hazardry.filesystem.atomic import write_atomically
from hazardry.runtime.processes import map_in_processes

FORMULA = "Surv(time, status) ~ arm + age"
DATA = simulate_trial(80)
LINUX_ONLY = pytest.mark.skipif(sys.platform != "linux", reason="uses /proc, fork or /dev/full")


def run_python(code, *arguments, **options):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, stderr=subprocess.PIPE, text=True, timeout=120, **options)


def test_atomic_write_removes_temporary_file_of_killed_process(tmp_path):
    code = "import os, sys; from hazardry.filesystem.atomic import write_atomically\n"
    run_python(code + "with write_atomically(sys.argv[1]): os._exit(1)", tmp_path / "first.csv")
    assert len(list(tmp_path.iterdir())) == 1
    with write_atomically(tmp_path / "outer.csv") as temporary_path:
        with write_atomically(tmp_path / "inner.csv"):
            pass
        temporary_path.write_text("The temporary file of a write in progress is not removed.")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["inner.csv", "outer.csv"]


@LINUX_ONLY
def test_full_disk_prints_one_error_line(tmp_path):
    DATA.to_csv(path := tmp_path / "trial.csv")
    with open("/dev/full", "w") as full_device:
        result = run_python(
            "from hazardry.cli.main import run; run()", "fit", path, FORMULA, stdout=full_device
        )
    assert result.returncode == 2
    assert result.stderr == "hazardry: error: Cannot write the output: No space left on device.\n"


def test_worker_crash_raises_fit_error():
    with pytest.raises(hz.FitError, match="worker process died"):
        list(map_in_processes(os._exit, [1, 1], workers=2))


@LINUX_ONLY
def test_workers_exit_when_parent_is_killed(tmp_path):
    code = """
import os, sys, time
from hazardry.runtime.processes import map_in_processes
def kill_parent(path):
    with open(path, "w") as file:
        file.write(str(os.getpid()))
    os.kill(os.getppid(), 9)
    time.sleep(600)
list(map_in_processes(kill_parent, sys.argv[1:], workers=2))
"""
    # The call returns only once every process has closed its copy of the pipe.
    pid_path = tmp_path / "pid"
    assert run_python(code, pid_path).returncode == -9
    time.sleep(0.2)
    status_path = Path("/proc", pid_path.read_text(), "status")
    assert not status_path.exists() or "zombie" in status_path.read_text()


@LINUX_ONLY
def test_fit_is_isolated_from_jax_config_and_raises_after_fork(tmp_path):
    code = """
import os, sys, warnings, jax, hazardry as hz
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")
jax.config.update("jax_debug_nans", True)
jax.config.update("jax_transfer_guard", "disallow")
before = dict(jax.config.values)
arguments = "Surv(time, status == 2) ~ age", hz.datasets.lung()
assert hz.fit(*arguments, baseline="gengamma").status == "converged"
assert jax.config.values == before
warnings.simplefilter("ignore")
if not os.fork():
    try:
        hz.fit(*arguments, baseline="gengamma")
    except hz.FitError as error:
        print(error, file=sys.stderr, flush=True)
    os._exit(0)
os.wait()
"""
    result = run_python(code, env=os.environ | {"HAZARDRY_CACHE": str(tmp_path)})
    assert (result.returncode, "does not survive a fork" in result.stderr) == (0, True), (
        result.stderr
    )
    assert any(tmp_path.iterdir())
