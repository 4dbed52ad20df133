"""The log-logistic baseline, and its generalization that also contains the Weibull."""

from collections.abc import Sequence
from typing import Any, Self

from jax import Array

from hazardry.arrays import FloatArray, NumericArray
from hazardry.errors import DataError
from hazardry.model.baselines.base import RateBaseline, weibull_curves, weibull_inverse
from hazardry.model.parameters import LOG_ZERO, Positive
from hazardry.model.time_summaries import EventTimeSummary
from hazardry.numerics import numpy_special
from hazardry.numerics.special import exp, log_softplus, softplus

# The log-logistic's initial offsets from the approximate Weibull: one to shape * log(rate), and one
# to log(shape).
_LOGLOGISTIC_OFFSETS = (0.4, 0.2)
# The same two offsets and log(rho), for initial values near the Weibull, at the log-logistic, and
# with a heavier tail.
_GENERALIZED_OFFSETS = ((0, 0, -2.0), (*_LOGLOGISTIC_OFFSETS, 0.0), (1.2, 1.0, 2.3))


class LogLogisticBaseline(RateBaseline):
    """The odds of failure are (kappa t) ** alpha."""

    name = "loglogistic"
    parameters = (Positive("kappa"), Positive("alpha"))
    unimodal_structures = ("aft", "po")

    def log_curves(self, z: Array, theta: Sequence[Array]) -> tuple[Array, Array]:
        log_weibull_cumulative, log_weibull_hazard = weibull_curves(z, *theta)
        return log_softplus(log_weibull_cumulative), log_weibull_hazard - softplus(
            log_weibull_cumulative
        )

    def inverse(self, log_cumulative: FloatArray, theta: FloatArray) -> FloatArray:
        return weibull_inverse(numpy_special.log_odds(log_cumulative), *theta)

    def starts(self, times: EventTimeSummary) -> Sequence[Sequence[float]]:
        log_rate, log_shape = times.weibull_theta
        rate_offset, shape_offset = _LOGLOGISTIC_OFFSETS
        return [(log_rate + rate_offset / times.shape, log_shape + shape_offset)]

    def scale_odds(self, theta: Sequence[NumericArray], u: NumericArray) -> Sequence[NumericArray]:
        return theta[0] + u * exp(-theta[1]), theta[1]


class GeneralizedLogLogisticBaseline(RateBaseline):
    """H = log(1 + rho (kappa t) ** alpha) / rho, where rho = (eta / kappa) ** alpha.

    Alpha and any two of kappa, rho and eta determine it. `derived_name` names the remaining one.
    """

    name = "gll"
    default_structure = "ph"

    def __init__(self, derived_name: str = "eta") -> None:
        self.derived_name = derived_name
        rate = Positive("eta" if derived_name == "kappa" else "kappa")
        tail = (
            Positive("eta")
            if derived_name == "rho"
            else Positive("rho", or_zero=derived_name == "eta")
        )
        self.parameters = (rate, Positive("alpha"), tail)
        self.derived_parameters = (Positive(derived_name),)
        if derived_name == "eta":
            self.families = {"weibull": {"rho": LOG_ZERO}, "loglogistic": {"rho": 0.0}}
            self.special_cases = tuple(self.families.values())

    @property
    def compilation_key(self) -> object:
        return type(self), self.derived_name

    def reparameterize(self, names: Sequence[str]) -> Self:
        derived_name = next((name for name in ("eta", "rho", "kappa") if name not in names), None)
        if derived_name is None:
            raise DataError(
                "kappa, rho and eta are related by rho = (eta / kappa) ** alpha. "
                "Name at most two of them in `fixed`, `terms` and `parameters`."
            )
        return type(self)(derived_name)

    def _compute_log_values(self, theta: Sequence[Any]) -> dict[str, Any]:
        """Return the logs of kappa, alpha, rho and eta, by name."""
        log_values = {
            parameter.name: value for parameter, value in zip(self.parameters, theta, strict=True)
        }
        if self.derived_name == "rho":
            log_values["rho"] = exp(log_values["alpha"]) * (log_values["eta"] - log_values["kappa"])
        elif self.derived_name == "eta":
            log_values["eta"] = log_values["kappa"] + log_values["rho"] * exp(-log_values["alpha"])
        else:
            log_values["kappa"] = log_values["eta"] - log_values["rho"] * exp(-log_values["alpha"])
        return log_values

    def _shift_parameters(
        self, theta: Sequence[NumericArray], **offsets: NumericArray
    ) -> Sequence[NumericArray]:
        """Return `theta` plus the `offsets` of those parameters that are not derived."""
        return [
            value + offsets.get(parameter.name, 0)
            for parameter, value in zip(self.parameters, theta, strict=True)
        ]

    def log_curves(self, z: Array, theta: Sequence[Array]) -> tuple[Array, Array]:
        log_values = self._compute_log_values(theta)
        log_weibull_cumulative, log_weibull_hazard = weibull_curves(
            z, log_values["kappa"], log_values["alpha"]
        )
        log_rho = log_values["rho"]
        log_cumulative = log_softplus(log_weibull_cumulative + log_rho) - log_rho
        return log_cumulative, log_weibull_hazard - softplus(log_weibull_cumulative + log_rho)

    def inverse(self, log_cumulative: FloatArray, theta: FloatArray) -> FloatArray:
        log_values = self._compute_log_values(list(theta))
        log_weibull_cumulative = (
            numpy_special.log_odds(log_cumulative + log_values["rho"]) - log_values["rho"]
        )
        return weibull_inverse(log_weibull_cumulative, log_values["kappa"], log_values["alpha"])

    def starts(self, times: EventTimeSummary) -> Sequence[Sequence[float]]:
        log_rate, log_shape = times.weibull_theta
        default_form = GeneralizedLogLogisticBaseline()
        initial_values = []
        for rate_offset, shape_offset, log_rho in _GENERALIZED_OFFSETS:
            theta = (log_rate + rate_offset / times.shape, log_shape + shape_offset, log_rho)
            log_values = default_form._compute_log_values(theta)
            initial_values.append([log_values[parameter.name] for parameter in self.parameters])
        return initial_values

    def get_prior_centers(self, times: EventTimeSummary) -> Sequence[Sequence[float]]:
        # The log-logistic member.
        return self.starts(times)[1:2]

    def derive_parameters(self, theta: Sequence[NumericArray]) -> Sequence[NumericArray]:
        return (self._compute_log_values(theta)[self.derived_name],)

    def accelerated(self, theta: Sequence[NumericArray], u: NumericArray) -> Sequence[NumericArray]:
        return self._shift_parameters(theta, kappa=u, eta=u)

    def scale_hazard(
        self, theta: Sequence[NumericArray], u: NumericArray
    ) -> Sequence[NumericArray]:
        return self._shift_parameters(theta, kappa=u * exp(-theta[1]), rho=-u)
