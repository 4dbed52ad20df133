"""The fraction of a mean or a restricted mean that lies beyond the last observed time."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from hazardry.arrays import FloatArray
from hazardry.keywords import IntervalKeywords
from hazardry.prediction.request import PredictionRequest, build_request


def tabulate_with_follow_up_fraction(
    request: PredictionRequest,
    predict: Callable[[PredictionRequest, IntervalKeywords], FloatArray],
    options: IntervalKeywords,
    last_time: float,
) -> pd.DataFrame:
    """Return the table of `predict`, with the fraction of each area that lies after `last_time`."""
    # Only the estimate of the area within follow-up is used, so it needs no draws.
    delta_options = options.copy()
    if delta_options.get("interval") in ("normal", "bootstrap"):
        delta_options["interval"] = "delta"
    if not request.grid_column:
        rmst_request = build_request(
            "rmst", request.datasets, times=last_time, combine=request.combine
        )
        results = predict(request, options)
        within_follow_up = predict(rmst_request, delta_options)
    elif (time_offsets := request.datasets[0].time_offsets) is None:
        # The integral to the largest time passes `last_time`, so one request gives both areas.
        times = np.append(request.grid, min(last_time, request.grid.max()))
        extended_results = predict(replace(request, grid=times), options)
        results, within_follow_up = np.split(extended_results, [-1], axis=2)
        within_follow_up = np.where(request.grid <= last_time, results, within_follow_up)
    else:
        results = predict(request, options)
        within_follow_up = results.copy()
        for index, times in enumerate(time_offsets + request.grid[:, None]):
            # A group in which only some rows end after `last_time` reduces to NaN, which is not 0.
            is_beyond = request.datasets[0].reduce_to_labels(1.0 * (times > last_time)) != 0
            datasets = [
                replace(dataset, time_offsets=times.clip(max=last_time))
                for dataset in request.datasets
            ]
            areas = predict(replace(request, grid=np.zeros(1), datasets=datasets), delta_options)
            within_follow_up[:, is_beyond, index] = areas[:, is_beyond, 0]
    fractions = np.where(within_follow_up[0] == results[0], 0, 1 - within_follow_up[0] / results[0])
    return request.tabulate(results, beyond_follow_up=fractions)
