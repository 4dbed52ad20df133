"""Time hazardry on one post-fit case, and print JSON. Arguments: case name, CSV file, formula."""

import json
import sys

import numpy as np
import pandas as pd
from time_python import time_calls

import hazardry as hz

BASELINES = ["exponential", "weibull", "gompertz", "gamma", "lognormal", "loglogistic", "gengamma"]


def main(case_name, path, formula):
    data = pd.read_csv(path)
    baseline = "weibull" if case_name == "rmst" else "gengamma"
    fit = None if case_name == "rank" else hz.fit(formula, data, baseline=baseline)
    functions = {
        "survival": lambda: fit.predict("survival", data, times=np.arange(1, 21) / 2).estimate,
        "rmst": lambda: fit.contrast("rmst", between={"x6": [0, 1]}, data=data, times=5).estimate,
        "rank": lambda: hz.compare(formula, data, baselines=BASELINES).table.aic,
    }
    seconds, result = time_calls(functions[case_name])
    print(json.dumps({"seconds": seconds, "result": result.tolist()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
