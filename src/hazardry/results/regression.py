"""The base class of `Fit`, `Posterior` and `Model`."""

import math
import os
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Unpack

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
lazy from matplotlib.axes import Axes

from hazardry.arrays import FloatArray
from hazardry.data.model_data import ModelData
from hazardry.data.training_set import TrainingSet
from hazardry.diagnostics.residuals import tabulate_residuals
from hazardry.diagnostics.scores import tabulate_calibration, tabulate_scores
from hazardry.errors import make_unknown_name_error
from hazardry.estimation.fitted_model import FittedModel
from hazardry.estimation.mle import MleResult
from hazardry.export.model_description import describe_model
from hazardry.filesystem.paths import check_output, register_input
from hazardry.keywords import FollowUpKeywords, IntervalKeywords, WorkbookKeywords
from hazardry.numerics.linear_algebra import compute_covariance_factor
from hazardry.prediction.curves.parameter_values import ParameterValues, get_point_estimate
from hazardry.prediction.elasticity import build_elasticity_request
from hazardry.prediction.intervals.arguments import validate_draws
from hazardry.prediction.intervals.base import IntervalMethod
from hazardry.prediction.intervals.frequentist import build_interval_method
from hazardry.prediction.prediction_data import PredictionData
from hazardry.prediction.request import PredictionRequest, compute_prediction, validate_grid
from hazardry.prediction.row_options import RowOptions
from hazardry.results.base import SerializableResult
from hazardry.results.prediction import GroupColumns, PredictionMixin
from hazardry.runtime.context import with_entry_points
from hazardry.runtime.rng import make_rng
from hazardry.summaries.coefficients import ReportedCoefficients
lazy from hazardry.export.workbook.contents import build_workbook_contents
lazy from hazardry.export.workbook.sheets import write_workbook
lazy from hazardry.prediction.frailty.group_effects import (
    tabulate_frailties,
    tabulate_survivor_frailties,
)
lazy from hazardry.prediction.roots.crossings import find_crossings
lazy from hazardry.prediction.roots.phases import find_phases
lazy from hazardry.results.plotting.fit import plot_fit
lazy from hazardry.serialization.fitted_model import (
    deserialize_fitted_model,
    serialize_fitted_model,
)
lazy from hazardry.simulation.follow_up import validate_follow_up
lazy from hazardry.simulation.resimulation import expand_table_by_count
lazy from hazardry.simulation.trials import (
    CovariateSource,
    TrialSimulator,
    validate_covariate_source,
)
lazy from hazardry.summaries.heterogeneity import build_heterogeneity_table
lazy from hazardry.summaries.rate_mixture import build_rate_mixture_table

# This many draws give the standard errors of a skewed distribution to about 1%.
_COVARIANCE_DRAWS = 10_000


@with_entry_points
@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Regression(PredictionMixin, SerializableResult):
    """A fitted model. It is immutable, and each table that it returns is a new frame.

    Attributes:
        reference: The covariate profile of the baseline: "zero", "mean" or the values given.
        depends_on_reference: Whether another profile would give another model.
        notes: Remarks on boundaries, dropped rows, equivalent models.
    """

    reference: str
    depends_on_reference: bool
    notes: tuple[str, ...]
    _model: FittedModel
    _coefficients: ReportedCoefficients
    # For a specified model, the covariates for which it simulates by default.
    _covariates: CovariateSource | None = None
    # Whether it has draws from a posterior.
    _is_sampled: ClassVar[bool] = False

    @property
    def _estimate(self) -> MleResult:
        return self._model.estimate

    @property
    def _training(self) -> TrainingSet:
        return self._model.training

    @property
    def _has_frailty(self) -> bool:
        return self.frailty is not None

    @property
    def _primary_model(self) -> FittedModel:
        return self._model

    def _build_interval_method(
        self, prediction_data: PredictionData, options: IntervalKeywords
    ) -> IntervalMethod:
        return build_interval_method(
            self._model,
            options,
            is_averaged=prediction_data.groups is not None,
            requested_groups=prediction_data.frailty_groups,
        )

    @property
    @abstractmethod
    def status(self) -> str:
        """The outcome of the estimation."""

    @property
    @abstractmethod
    def coefficients(self) -> pd.DataFrame:
        """The table of parameters with their 95% intervals."""

    def _compute_prediction(
        self, request: PredictionRequest, options: IntervalKeywords
    ) -> FloatArray:
        return compute_prediction(
            request, self._build_interval_method(request.datasets[0], options)
        )

    @property
    def formula(self) -> str:
        """The formula as given."""
        return self._training.formula

    @property
    def baseline(self) -> str:
        """The baseline's name."""
        return self._estimate.layout.model.baseline.name

    @property
    def structure(self) -> str:
        """The fitted structure. If the requested model equals a simpler one, it is the simpler."""
        return self._estimate.layout.structure.name

    @property
    def frailty(self) -> str | None:
        """The name of the frailty's distribution, or None."""
        frailty = self._estimate.layout.frailty
        return frailty.distribution.name if frailty else None

    @property
    def knots(self) -> tuple[float, ...]:
        """The times of a spline's knots, boundary knots included. Other baselines have none."""
        return tuple(math.exp(knot) for knot in self._estimate.layout.model.baseline.constants)

    @property
    def n_parameters(self) -> int:
        """The number of estimated, identified parameters."""
        return self._estimate.layout.size

    def crossings(
        self,
        *,
        between: Mapping[str, Any],
        of: str = "survival",
        data: object = None,
        within: ArrayLike | None = None,
        average: bool = True,
        by: GroupColumns = None,
        at: Mapping[str, Any] | None = None,
        **options: Unpack[IntervalKeywords],
    ) -> pd.DataFrame:
        """Find every time at which the two curves of a `contrast` cross, with an interval.

        Args:
            of: "survival" or "hazard".
            within: The start and end of the search; by default the first and last observed times.

        Returns:
            The columns row, estimate, lower, upper, and after: whether the second curve is then
            "above" or "below" the first. It has no rows if the curves do not cross.
        """
        datasets = self._select_contrast_rows(
            data, between, RowOptions(average=average, by=by, at=at), options
        )
        return find_crossings(
            datasets, of, within, self._build_interval_method(datasets[0], options)
        )

    def phases(
        self,
        data: object = None,
        *,
        within: ArrayLike | None = None,
        average: bool = False,
        by: GroupColumns = None,
        at: Mapping[str, Any] | None = None,
        **options: Unpack[IntervalKeywords],
    ) -> pd.DataFrame:
        """Find the periods in which each row's hazard rises or falls, and the time of its peak.

        Args:
            within: The start and end of the search; by default from 0 to the last observed time.

        Returns:
            One row for each phase: row, start, end with its interval, direction and pace; then
            the row's times of peak_hazard and peak_velocity with theirs, and a note where the
            greatest value lies at an end of the range.
        """
        prediction_data = self._select_rows(
            data, RowOptions(average=average, by=by, at=at), options
        )
        return find_phases(
            prediction_data, within, self._build_interval_method(prediction_data, options)
        )

    def elasticity(
        self,
        covariate: str,
        data: object = None,
        *,
        times: ArrayLike,
        average: bool = False,
        by: GroupColumns = None,
        at: Mapping[str, Any] | None = None,
        **options: Unpack[IntervalKeywords],
    ) -> pd.DataFrame:
        """Return the percentage change in the hazard when the column `covariate` grows by 1%.

        The other arguments and the result are as for `predict`.
        """
        request = build_elasticity_request(
            self._select_rows(data, RowOptions(average=average, by=by, at=at), options),
            covariate,
            times,
        )
        return request.tabulate(self._compute_prediction(request, options))

    @abstractmethod
    def _tabulate_frailty_parameters(self, level: float) -> pd.DataFrame: ...

    def heterogeneity(self, *, level: float = 0.95) -> pd.DataFrame:
        """Return the frailty's parameters, Kendall's tau and the median hazard or time ratio.

        Their intervals are from the profile likelihood, or are robust if the fit's errors are.
        """
        return build_heterogeneity_table(self._model, self._tabulate_frailty_parameters(level))

    def frailties(self, *, level: float = 0.95) -> pd.DataFrame:
        """Predict each group's frailty from its rows, or each row's for an individual frailty.

        Returns:
            group, term, n and n_events; estimate (the mean frailty), lower and upper; and effect
            and std_error, the mean and standard deviation of its log.
        """
        return tabulate_frailties(self._model, level)

    def frailty_among_survivors(
        self,
        data: object = None,
        *,
        times: ArrayLike,
        p: ArrayLike = (0.1, 0.5, 0.9),
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Summarize the frailty of the survivors at `times` who have each row's covariates.

        Returns:
            row and time; the mean as estimate, with lower and upper; and the quantiles at `p`,
            named as q10, q50 and q90 are.
        """
        grids = validate_grid("frailty", "times", times), validate_grid("frailty", "p", p)
        return tabulate_survivor_frailties(
            self._model,
            self._select_rows(data, RowOptions(net=self._training.has_background)),
            *grids,
            level,
        )

    def rate_mixture(self, *, level: float = 0.95) -> pd.DataFrame:
        """Express a Weibull or exponential frailty model as `H = Z (t exp(-x'beta)) ** shape`.

        Returns:
            Rows for the intercept, each beta, shape, the mixing parameter theta, the times'
            coefficient of variation cv, and R_cv, its ratio to the Weibull's.
        """
        return build_rate_mixture_table(self._model, self._coefficients, level)

    @property
    def _covariate_source(self) -> CovariateSource:
        """The default covariates of `simulate`: the fitted rows, repeated by their counts."""
        return (
            expand_table_by_count(self._training.require_data())
            if self._covariates is None
            else self._covariates
        )

    @cached_property
    def _simulator(self) -> TrialSimulator:
        return self._build_simulator(self._covariate_source)

    def _build_simulator(self, source: CovariateSource) -> TrialSimulator:
        training = self._training
        return TrialSimulator(
            get_point_estimate(self._model).without_covariance,
            training.design,
            training.roles,
            source,
        )

    def _sample_parameters(
        self, simulator: TrialSimulator, rng: np.random.Generator
    ) -> TrialSimulator:
        """Return `simulator` at the parameter values to simulate from."""
        return simulator

    def simulate(
        self,
        n: int | None = None,
        data: object = None,
        *,
        seed: int = 0,
        net: bool = False,
        path: str | None = None,
        **follow_up: Unpack[FollowUpKeywords],
    ) -> pd.DataFrame:
        """Draw new outcomes. Each group, or each row, gets a new frailty.

        Args:
            n: How many rows; by default those of the data. Another number resamples them.
            data: Rows of covariates, or a generator for each column; by default the model's own.
            seed: The same seed gives the same rows.
            net: Leave out any background hazard.
            path: As for `predict`. The result then has start-stop rows.
            **follow_up: `end`, `accrual`, `dropout`, `censored`, `visits` and `entry`. With none,
                nobody is censored.

        Returns:
            time and status, or lower and upper with `visits`; any entry; and the covariates.
        """
        validated_follow_up, rng = validate_follow_up(follow_up), make_rng(seed)
        simulator = (
            self._simulator
            if data is None
            else self._build_simulator(validate_covariate_source(data))
        )
        if net:
            simulator = replace(
                simulator, design=simulator.design.without_life_table, calibration_cache={}
            )
        else:
            self._training.require_all_cause("Simulating deaths from all causes")
        if path:
            return self._sample_parameters(simulator, rng).draw_along_paths(
                path, n, validated_follow_up, rng
            )
        return self._sample_parameters(simulator, rng).draw(
            n, simulator.calibrate_follow_up(validated_follow_up), rng
        )

    def _read_rows(self, data: object) -> ModelData:
        """Return the rows of `data`, or the training rows, with their outcomes."""
        self._training.require_all_cause("A residual or a score")
        return (
            self._training.require_data()
            if data is None
            else self._training.transform_new_data(data)
        )

    def residuals(
        self, kind: str = "martingale", data: object = None, *, seed: int = 0
    ) -> pd.DataFrame:
        """Return martingale, cox_snell, deviance or randomized quantile residuals.

        Returns:
            The columns row, time, event and residual, for the fitted rows or for new `data`.
        """
        return tabulate_residuals(self._model, self._read_rows(data), kind, seed)

    def score(
        self, data: object = None, *, times: ArrayLike | None = None, level: float = 0.95
    ) -> pd.DataFrame:
        """Return the log-likelihood and concordance of `data`, and the Brier score at `times`.

        Returns:
            The columns measure, time, estimate, lower and upper.
        """
        return tabulate_scores(self._model, self._read_rows(data), times, level)

    def calibration(
        self, data: object = None, *, times: ArrayLike, groups: int = 5, level: float = 0.95
    ) -> pd.DataFrame:
        """Compare predicted and observed survival at `times`, in `groups` of predicted risk."""
        return tabulate_calibration(self._model, self._read_rows(data), times, groups, level)

    def plot(self, kind: str = "survival", *, ax: Axes | None = None, **options: Any) -> Axes:
        """Draw on `ax`, or on a new figure, and return the axes.

        Args:
            kind: A curve that `predict` gives, loglog, log_odds or ttt: averaged `by` groups over
                what the data show, or for each row of `data`, or as a contrast `between` two
                values. Also hazard_ratio, odds_ratio, phases, forest, surface, calibration,
                residuals, cox_snell, martingale, deviance, histogram, box and violin; and with a
                frailty, frailties and frailty_among_survivors.
        """
        return plot_fit(self, kind, ax, **options)

    def to_excel(
        self, path: str | os.PathLike[str], data: object = None, **options: Unpack[WorkbookKeywords]
    ) -> None:
        """Write a workbook: parameters, their covariance and draws, and curves as live formulas.

        Args:
            data: Rows of covariates. By default, each combination of the first few factors and 0/1
                columns, with the other covariates at their means.
            **options: `cycle` and `horizon`, in the unit of the times; `draws` and `seed`.
        """
        for keyword in options.keys() - WorkbookKeywords.__annotations__.keys():
            raise make_unknown_name_error("keyword", keyword, WorkbookKeywords.__annotations__)
        register_input(data)
        check_output(path)
        count, rng = validate_draws(options.get("draws", 1000), options.get("seed", 0))
        point, draw_coefficients = self._build_coefficient_sampler(count, rng)
        times = options.get("cycle"), options.get("horizon")
        write_workbook(
            path,
            build_workbook_contents(
                point, draw_coefficients, self._training, data, *times, repr(self)
            ),
        )

    def _build_coefficient_sampler(
        self, count: int, rng: np.random.Generator
    ) -> tuple[ParameterValues, Callable[[], FloatArray]]:
        """Return the estimate with its covariance factor, and a function that draws from it."""
        method = build_interval_method(self._model, {}, is_averaged=False)
        factor = method.point.covariance_factor[
            :, : method.point.covariance_factor.shape[1] - method.flat_direction_count
        ]
        if self._model.cure_trace:
            factor = compute_covariance_factor(
                method.sample_normal(_COVARIANCE_DRAWS, rng).coefficients
            )
        return replace(
            method.point, covariance_factor=factor
        ), lambda: method.sample_normal(count, rng).coefficients

    def _serialize(self) -> dict[str, Any]:
        return (
            serialize_fitted_model(self._model)
            | {
                "reference": self.reference,
                "depends_on_reference": self.depends_on_reference,
                "notes": self.notes,
            }
            | self._serialize_estimator_fields()
        )

    @abstractmethod
    def _serialize_estimator_fields(self) -> dict[str, Any]:
        """Return the saved keys that only this kind of result has."""

    @staticmethod
    def _deserialize_fields(document: Mapping[str, Any], baseline: object) -> dict[str, Any]:
        """Return the constructor arguments that every kind of regression has."""
        model = deserialize_fitted_model(document, baseline)
        training = model.training
        return {
            "reference": str(document["reference"]),
            "depends_on_reference": bool(document["depends_on_reference"]),
            "notes": tuple(document["notes"]),
            "_model": model,
            "_coefficients": ReportedCoefficients(
                model.estimate, training.design, training.eventless_levels
            ),
        }

    @property
    def _json_fields(self) -> dict[str, Any]:
        names = ["formula", "baseline", "structure", "frailty", "reference", "knots", "status", "n"]
        return {name: getattr(self, name) for name in (*names, "n_events", "n_parameters", "notes")}

    @property
    def _summary_lines(self) -> list[tuple[str, str]]:
        return describe_model(self._model, self.reference, self.status)
