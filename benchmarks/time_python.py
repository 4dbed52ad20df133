"""Time a fit by hazardry or lifelines, and print JSON. Other scripts import the timing functions.

Arguments: package, baseline, CSV file, formula, structure.
"""

import importlib
import json
import statistics
import sys
import time

import pandas as pd

# Calls are repeated until either limit is reached. time_calls.R has the same limits.
WARM_BUDGET_SECONDS = 3
MAX_CALL_COUNT = 41


def time_call(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def time_calls(function):
    """Return the seconds of repeated calls, of which the first is cold, and the last result."""
    seconds = []
    while len(seconds) < 2 or (
        sum(seconds[1:]) < WARM_BUDGET_SECONDS and len(seconds) < MAX_CALL_COUNT
    ):
        start = time.perf_counter()
        result = function()
        seconds.append(time.perf_counter() - start)
    return seconds, result


def time_warm_median(function):
    """Return the median seconds of repeated calls, excluding the first."""
    return statistics.median(time_calls(function)[0][1:])


def main(package, baseline, path, formula, structure):
    library = importlib.import_module(package)
    data = pd.read_csv(path)
    if package == "hazardry":
        library.fit  # noqa: B018 - resolves the lazy import before timing starts

    def fit_model():
        if package == "hazardry":
            return library.fit(formula, data, baseline=baseline, structure=structure).log_likelihood
        model = library.WeibullAFTFitter()
        return model.fit(data, "time", "status", formula=formula.split("~")[1]).log_likelihood_

    seconds, value = time_calls(fit_model)
    print(json.dumps({"seconds": seconds, "result": [value], "version": library.__version__}))


if __name__ == "__main__":
    main(*sys.argv[1:])
