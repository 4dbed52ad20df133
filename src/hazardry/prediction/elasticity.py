"""The elasticity of the hazard with respect to a covariate."""

import numpy as np
from numpy.typing import ArrayLike

from hazardry.data.columns.conversion import normalize_column, to_float_array
from hazardry.errors import DataError, make_unknown_name_error
from hazardry.prediction import links
from hazardry.prediction.links import LinkedQuantity
from hazardry.prediction.prediction_data import PredictionData
from hazardry.prediction.request import PredictionRequest, build_request

# The central-difference step in the log of the raw column. Differencing the raw column accounts
# for any transform of it in the formula.
_DIFFERENCE_STEP = 1e-5


def build_elasticity_request(
    prediction_data: PredictionData, covariate: str, times: ArrayLike
) -> PredictionRequest:
    """Return the request for d(log h) / d(log x), where h is the hazard and x the `covariate`.

    This is the percentage by which the hazard increases when x increases by 1%.
    """
    design = prediction_data.design
    if covariate not in design.variables:
        raise make_unknown_name_error("covariate in the model named", covariate, design.variables)
    if covariate in design.factors:
        raise DataError(
            f"{covariate!r} is a factor, which has no elasticity. Compare its levels with "
            'contrast("hazard", between=..., scale="ratio").'
        )
    values = to_float_array(normalize_column(prediction_data.frame[covariate]), repr(covariate))
    datasets = [
        prediction_data.with_values({covariate: values * np.exp(step)})
        for step in (-_DIFFERENCE_STEP, _DIFFERENCE_STEP)
    ]
    return build_request("hazard", datasets, times=times, combine=_compute_central_difference)


def _compute_central_difference(
    backward: LinkedQuantity, forward: LinkedQuantity
) -> LinkedQuantity:
    return links.build_real_quantity((forward.link - backward.link) * (0.5 / _DIFFERENCE_STEP))
