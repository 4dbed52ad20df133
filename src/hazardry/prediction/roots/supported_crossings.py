"""The crossings of model-averaged curves that the data support."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from hazardry.arrays import FloatArray

# Maps times with shape (time_count,) to the estimates, lower limits and upper limits of a
# difference, with shape (3, curve_count, time_count).
type DifferenceFunction = Callable[[FloatArray], FloatArray]

# Each root is bracketed on the search grid, then interpolated among this many times.
_REFINEMENT_COUNT = 12
# A difference whose limit is closer to 0 than this is rounding error.
_ZERO_TOLERANCE = 1e-12


def find_supported_crossings(
    compute_difference: DifferenceFunction, log_times: FloatArray, labels: pd.DataFrame
) -> pd.DataFrame:
    """Return a row for each change from a significant difference to one of the opposite sign.

    A crossing's interval runs from the last time at which the first difference is significant to
    the first time at which the second is. `labels` has a row for each curve.
    """
    values = compute_difference(np.exp(log_times))
    signs = (values[1] > _ZERO_TOLERANCE).astype(int) - (values[2] < -_ZERO_TOLERANCE)
    curve_indices, log_summaries, following_signs = [], [], []
    for curve_index, curve_signs in enumerate(signs):
        significant_indices = np.flatnonzero(curve_signs)
        for change_index in np.flatnonzero(np.diff(curve_signs[significant_indices])):
            left_index, right_index = significant_indices[change_index : change_index + 2]
            sign = curve_signs[right_index]
            estimates = values[0, curve_index, left_index + 1 : right_index + 1]
            root_index = left_index + np.argmax(sign * estimates > 0)
            # For the time's estimate, lower limit and upper limit: the start of its bracket, and
            # the output of `compute_difference` that is 0 there.
            start_indices = np.array([root_index, left_index, right_index - 1])
            output_indices = [0, 2, 1] if sign > 0 else [0, 1, 2]
            grids = np.linspace(
                log_times[start_indices], log_times[start_indices + 1], _REFINEMENT_COUNT
            ).T
            refined_values = compute_difference(np.exp(grids.ravel()))[:, curve_index]
            refined_values = refined_values.reshape(3, *grids.shape)[output_indices, range(3)]
            monotone_values = np.maximum.accumulate(sign * refined_values, axis=1)
            pairs = zip(monotone_values, grids, strict=True)
            log_summaries.append([np.interp(0, *pair) for pair in pairs])
            curve_indices.append(curve_index)
            following_signs.append(sign)
    estimate, lower, upper = np.exp(np.reshape(log_summaries, (-1, 3)).T)
    after = np.where(np.array(following_signs) > 0, "above", "below")
    table = labels.iloc[curve_indices].reset_index(drop=True)
    return table.assign(estimate=estimate, lower=lower, upper=upper, after=after)
