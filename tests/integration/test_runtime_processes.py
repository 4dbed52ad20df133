"""Compilation counts, the compilation cache and lazy imports, in fresh interpreters."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import hazardry as hz

KERNEL_COMPILATION_SCRIPT = """
import json, jax, numpy as np, pandas as pd, hazardry as hz
compiled = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, *_, **__: compiled.append(event) if "backend_compile" in event else None
)
counts = []
for row_count, column_count, structure in ((50, 1, "ph"), (700, 4, "aft"), (20_000, 2, "ah")):
    rng = np.random.default_rng(row_count)
    data = pd.DataFrame(rng.normal(size=(row_count, column_count))).add_prefix("x")
    data["time"] = rng.weibull(2, row_count)
    fit = hz.fit("Surv(time) ~ .", data, structure=structure)
    fit.predict("survival", times=np.arange(1, column_count + 2))
    fit.predict("median", data[:column_count])
    counts.append(len(compiled))
print(json.dumps(counts))
"""
SAMPLER_COMPILATION_SCRIPT = """
import json, jax, numpy as np, pandas as pd, hazardry as hz
compiled = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, *_, **__: compiled.append(event) if "backend_compile" in event else None
)
counts = []
cases = (300, 1, None), (900, 3, "muse"), (70, 2, {"x0": "flat"})
for row_count, column_count, priors in cases:
    rng = np.random.default_rng(row_count)
    data = pd.DataFrame(rng.normal(size=(row_count, column_count))).add_prefix("x")
    data["time"] = rng.weibull(2, row_count)
    hz.sample("Surv(time) ~ .", data, priors=priors)
    counts.append(len(compiled))
print(json.dumps(counts))
"""
FIT_SCRIPT = """
import hazardry as hz
print(hz.fit("Surv(time, status) ~ rx", hz.datasets.rats()).log_likelihood)
"""


def run_script(script, cache_directory):
    process = subprocess.run(
        [sys.executable, "-W", "error", "-c", script],
        env=os.environ | {"HAZARDRY_CACHE": str(cache_directory)},
        capture_output=True,
        text=True,
    )
    assert (process.returncode, process.stderr) == (0, "")
    return json.loads(process.stdout)


def compute_rats_log_likelihood():
    return hz.fit("Surv(time, status) ~ rx", hz.datasets.rats()).log_likelihood


def test_kernels_are_not_recompiled_for_new_data_shapes(tmp_path):
    first_count, *later_counts = run_script(KERNEL_COMPILATION_SCRIPT, tmp_path)
    # One likelihood kernel and one curve kernel, plus a retry if a compiler option is rejected.
    assert first_count in (2, 3)
    assert later_counts == [first_count, first_count]
    assert run_script(KERNEL_COMPILATION_SCRIPT, tmp_path) == [0, 0, 0]


@pytest.mark.slow
def test_sampler_is_not_recompiled_for_new_priors_or_data(tmp_path):
    first_count, *later_counts = run_script(SAMPLER_COMPILATION_SCRIPT, tmp_path)
    assert first_count > 0
    assert later_counts == [first_count, first_count]
    assert run_script(SAMPLER_COMPILATION_SCRIPT, tmp_path) == [0, 0, 0]


@pytest.mark.slow
def test_corrupt_or_unwritable_cache_does_not_change_results(tmp_path):
    expected = run_script(FIT_SCRIPT, tmp_path)
    (entry,) = tmp_path.glob("*.executable")
    entry.write_bytes(entry.read_bytes()[:100])
    assert run_script(FIT_SCRIPT, tmp_path) == run_script(FIT_SCRIPT, tmp_path) == expected
    assert entry.stat().st_size > 100
    assert run_script(FIT_SCRIPT, entry / "inside a file") == expected


def test_help_command_imports_no_numerical_library(tmp_path):
    script = """
import contextlib, io, json, sys, hazardry.cli.main
with contextlib.suppress(SystemExit), contextlib.redirect_stdout(io.StringIO()):
    hazardry.cli.main.main(["fit", "--help"])
print(json.dumps([name for name in ("jax", "numpy", "pandas") if name in sys.modules]))
"""
    assert run_script(script, tmp_path) == []


def test_fit_does_not_import_unused_libraries(tmp_path):
    script = """
import json, sys, hazardry as hz
hz.fit("Surv(time, status) ~ rx", hz.datasets.rats())
unused = ("arviz_stats", "blackjax", "dask", "loky", "matplotlib", "scipy.special", "xarray")
print(json.dumps([name for name in unused if name in sys.modules]))
"""
    assert run_script(script, tmp_path) == []


# The default device may be a GPU.
@pytest.mark.slow
def test_no_array_is_allocated_on_default_device(tmp_path):
    script = """
import jax
jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_default_device", second_device := jax.devices()[1])
import hazardry as hz
hz.sample("Surv(time, status) ~ rx", hz.datasets.rats()).predict("median")
print(sum(second_device in array.devices() for array in jax.live_arrays()))
"""
    assert run_script(script, tmp_path) == 0


@pytest.mark.slow
def test_concurrent_processes_can_share_empty_cache(tmp_path):
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(run_script, [FIT_SCRIPT] * 2, [tmp_path] * 2))
    expected = compute_rats_log_likelihood()
    assert results == [run_script(FIT_SCRIPT, tmp_path)] * 2 == pytest.approx([expected] * 2)


def test_fit_succeeds_with_unwritable_home_directory(tmp_path):
    # No user, not even root, can create a directory inside a regular file.
    (home := tmp_path / "home").touch()
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("XDG_", "HAZARDRY_"))
    }
    process = subprocess.run(
        [sys.executable, "-c", FIT_SCRIPT],
        env=environment | {"HOME": str(home)},
        capture_output=True,
    )
    assert process.stderr == b""
    assert float(process.stdout) == pytest.approx(compute_rats_log_likelihood())
