"""Information criteria."""

import math

from hazardry.data.training_set import TrainingSet
from hazardry.estimation.fitted_model import FittedModel

CRITERIA = ("aic", "aicc", "bic", "hqic", "consistent_aic")
# The largest difference from the best criterion at each level of support (Burnham and Anderson).
_SUPPORT_LEVELS = ((2, "substantial"), (4, "some"), (7, "considerably less"), (10, "little"))


def compute_information_criteria(
    log_likelihood: float, parameter_count: int, training: TrainingSet
) -> dict[str, float]:
    """Return each of `CRITERIA` by name. Smaller values are better.

    In the formulas, `k` is the number of identified parameters and `n` is the sample size.
    """
    scale, offset, continuation_count = training.likelihood_adjustment
    adjusted_log_likelihood = scale * (log_likelihood + offset)
    k, n = parameter_count, training.totals[0] - continuation_count
    penalties = {
        "aic": 2 * k,
        "aicc": 2 * k * n / (n - k - 1) if n > k + 1 else math.inf,
        "bic": k * math.log(n),
        "hqic": 2 * k * math.log(math.log(n)) if n > 1 else math.nan,
        "consistent_aic": k * (math.log(n) + 1),
    }
    return {name: penalty - 2 * adjusted_log_likelihood for name, penalty in penalties.items()}


def compute_model_criteria(fitted_model: FittedModel) -> dict[str, float]:
    """Return each of `CRITERIA` at the maximum-likelihood estimate of `fitted_model`."""
    estimate = fitted_model.estimate
    return compute_information_criteria(
        estimate.log_likelihood, estimate.layout.size, fitted_model.training
    )


def classify_support(delta: float) -> str:
    """Return the support for a model whose criterion exceeds the best by `delta`; "" for NaN."""
    labels = (label for max_delta, label in _SUPPORT_LEVELS if delta <= max_delta)
    return next(labels, "none" if delta > 0 else "")
