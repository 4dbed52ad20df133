"""Summaries of the observed times, for starting values, knots and prediction ranges."""

import math
from dataclasses import dataclass

from hazardry.arrays import FloatArray


@dataclass(frozen=True)
class EventTimeSummary:
    """The event times, and the statistics from which starting values and knots are computed."""

    log_event_times: FloatArray
    counts: FloatArray
    # An approximate Weibull fit, H = (rate t) ** shape.
    log_rate: float
    shape: float
    # The mean and standard deviation of `log_event_times`.
    center: float
    scale: float

    @property
    def weibull_theta(self) -> tuple[float, float]:
        """The approximate Weibull's log rate and log shape."""
        return self.log_rate, math.log(self.shape)

    @property
    def log_cumulative_at_center(self) -> float:
        """The approximate Weibull's log H at the log time `center`."""
        return self.shape * (self.center + self.log_rate)


@dataclass(frozen=True)
class FollowUpSummary:
    """The location and range of the observed times, without any row-level data."""

    # As in `EventTimeSummary`.
    center: float
    scale: float
    # The earliest and the latest event or censoring time.
    first_time: float
    last_time: float
    # For a cure model, whether follow-up was long enough to identify the cure fraction.
    has_plateau: bool | None = None
