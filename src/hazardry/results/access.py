"""Gives the higher layers the records behind a result, which are not part of the public API."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from hazardry.data.training_set import TrainingSet
from hazardry.estimation.fitted_model import FittedModel
lazy from hazardry.prediction.row_options import RowOptions
lazy from hazardry.results.fit import Fit
lazy from hazardry.results.prediction import PredictionMixin
lazy from hazardry.results.ranking import Ranking
lazy from hazardry.results.regression import Regression
lazy from hazardry.summaries.coefficients import ReportedCoefficients


def get_fitted_model(result: Regression) -> FittedModel:
    """Return the fitted model of a fit, a posterior or a specified model."""
    return result._model


def get_training_set(result: PredictionMixin) -> TrainingSet:
    """Return what `result` keeps of its training data."""
    return result._training


def get_reported_coefficients(result: Regression) -> ReportedCoefficients:
    """Return the coefficients of `result` as reported, at its reference profile."""
    return result._coefficients


def get_ranked_table(ranking: Ranking) -> pd.DataFrame:
    """Return the rows of `ranking.table` that were ranked and do not duplicate another model."""
    return ranking._ranked_table


def get_weighted_fits(ranking: Ranking) -> list[tuple[Fit, float]]:
    """Return the fit and the model weight for each row of `get_ranked_table`, best first."""
    return list(ranking._get_ranked_models().values())


def describe_unranked_models(ranking: Ranking) -> list[str]:
    """Return the notes on the models of `ranking` that failed or were excluded."""
    return ranking._describe_unranked()


def validate_prediction_options(
    result: PredictionMixin, quantity: str, options: Mapping[str, Any]
) -> None:
    """Raise `DataError` if `result` cannot predict `quantity` for its own rows under `options`."""
    result._select_rows(None, RowOptions(), options, quantity=quantity)
