"""The times at which two survival curves, or two hazards, cross."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from hazardry.arrays import FloatArray, IndexArray
from hazardry.errors import make_unknown_name_error
from hazardry.numerics.dual import Dual
from hazardry.prediction.curves.parameter_values import ParameterValues
from hazardry.prediction.intervals.base import IntervalMethod
from hazardry.prediction.prediction_data import PredictionChunk, PredictionData
from hazardry.prediction.roots.root_finding import (
    AVERAGE_CHUNK_SIZE,
    ROW_CHUNK_SIZE,
    CurveFunction,
    build_log_grid,
    find_roots,
)
from hazardry.prediction.roots.scanning import scan_sign_changes

# For each curve, the index of the output of `Curves.evaluate` to compare (log H or log h), and the
# sign of the curve's derivative with respect to that output.
CROSSING_CURVES = {"survival": (0, -1), "hazard": (1, 1)}
# A smaller difference of two log curves is rounding error, and has no sign.
_ZERO_TOLERANCE = 1e-9


def find_crossings(
    datasets: Sequence[PredictionData],
    curve_name: str,
    within: ArrayLike | None,
    interval_method: IntervalMethod,
) -> pd.DataFrame:
    """Return a row for each time at which the curves of the two `datasets` cross.

    The column `after` says whether the second curve is then above or below the first.
    """
    if curve_name not in CROSSING_CURVES:
        raise make_unknown_name_error("curve", curve_name, CROSSING_CURVES)
    point = interval_method.point.without_covariance
    log_times = build_log_grid(within, point.follow_up.first_time, point.follow_up.last_time)
    root_labels = [np.zeros(0, np.intp)]
    log_summaries = [np.zeros((3, 0))]
    following_signs = [np.zeros(0)]
    for label_indices, row_indices in datasets[0].iter_chunks(ROW_CHUNK_SIZE):
        chunks = [dataset.build_chunk(label_indices, row_indices) for dataset in datasets]
        values = scan_sign_changes(
            partial(_evaluate_differences, curve_name, point), chunks, log_times
        )
        build_function = partial(_build_difference_function, curve_name, chunks)
        roots = find_roots(build_function, log_times, values, interval_method, _ZERO_TOLERANCE)
        root_labels.append(label_indices[roots.curve_indices])
        log_summaries.append(roots.log_times)
        following_signs.append(roots.following_signs)
    estimate, lower, upper = np.exp(np.hstack(log_summaries))
    labels = datasets[0].labels.iloc[np.concatenate(root_labels)].reset_index(drop=True)
    after = np.where(np.concatenate(following_signs) > 0, "above", "below")
    return labels.assign(estimate=estimate, lower=lower, upper=upper, after=after)


def _build_difference_function(
    curve_name: str, chunks: Sequence[PredictionChunk], parameter_values: ParameterValues
) -> CurveFunction:
    """Return a difference of logs that is positive where the second chunk's curve is higher."""
    curve_pair = [chunk.build_curves(parameter_values, AVERAGE_CHUNK_SIZE) for chunk in chunks]
    output_index, sign = CROSSING_CURVES[curve_name]

    def compute_difference(log_times: FloatArray, curve_indices: IndexArray) -> Dual:
        first, second = (
            curves.standardize(
                curves.evaluate(log_times, curve_indices)[output_index], curve_indices
            )
            for curves in curve_pair
        )
        return (second - first) * sign

    return compute_difference


def _evaluate_differences(
    curve_name: str,
    point: ParameterValues,
    chunks: Sequence[PredictionChunk],
    log_times: FloatArray,
) -> FloatArray:
    """Return the difference of each pair of curves, with shape (curve_count, time_count)."""
    compute_difference = _build_difference_function(curve_name, chunks, point)
    return compute_difference(log_times[None], np.arange(len(chunks[0].label_indices))).value
