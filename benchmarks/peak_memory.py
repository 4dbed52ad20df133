"""Print the peak memory of large fits and predictions, in bytes, as a JSON object. Linux only."""

import ctypes
import json
import re
from pathlib import Path

import cases
import frailty
from large_problems import simulate_sites

import hazardry as hz


def read_status_bytes(field):
    return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def measure_peak_memory(function):
    """Return the peak increase in resident bytes while `function` runs, and its result."""
    # Release freed heap memory, which `function` could reuse without raising the resident size.
    ctypes.CDLL(None).malloc_trim(0)
    # Reset VmHWM, the peak resident size.
    Path("/proc/self/clear_refs").write_text("5")
    idle_bytes = read_status_bytes("VmRSS")
    result = function()
    return read_status_bytes("VmHWM") - idle_bytes, result


peaks = {}
hz.fit(f"{frailty.FORMULA} + site", simulate_sites(300_000, 1000, seed=1))
peaks["A 1,000-level factor on 300,000 rows, the whole process"] = read_status_bytes("VmHWM")
data = cases.simulate_data(10**6, seed=1)
hz.fit(cases.FORMULA, data[:200], structure="aft").predict("survival", times=1)
peaks["Weibull AFT on 1,000,000 rows by 10, whose design matrix has 80 MB"], fit = (
    measure_peak_memory(lambda: hz.fit(cases.FORMULA, data, structure="aft"))
)
peak_bytes, table = measure_peak_memory(lambda: fit.predict("survival", data, times=range(1, 11)))
peaks[f"Their survival at 10 times, a table of {table.memory_usage().sum() / 1e6:.0f} MB"] = (
    peak_bytes
)
print(json.dumps(peaks))
