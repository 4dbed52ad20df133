"""The data-generating model of a scenario, and the true value of each fitted parameter."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from hazardry.estimation.fitted_model import FittedModel
from hazardry.keywords import ModelKeywords
from hazardry.model.cure import CURE
from hazardry.model.layout import ParameterLayout
from hazardry.model.survival_model import PREDICTOR_COUNT
from hazardry.prediction.curves.parameter_values import get_point_estimate
from hazardry.simulation.specified_model import specify_model
from hazardry.simulation.trials import TrialSimulator
from hazardry.summaries.coefficients import ReportedCoefficients, to_natural_scale

# The value of each frailty parameter at which there is no heterogeneity.
_NO_FRAILTY_VALUES = {"variance": 0.0, "dispersion": 0.0, "index": 1.0}
# The fitted blocks can represent a true effect if the least-squares residual is below this.
_RESIDUAL_TOLERANCE = 1e-12
# A true value is rounded to this many decimal places, to remove the solver's rounding error.
_TRUE_VALUE_DECIMALS = 14


@dataclass(frozen=True, eq=False)
class TrueModel:
    """A model with specified parameter values, and its simulator."""

    model: FittedModel
    simulator: TrialSimulator
    # The value of each parameter by (block, term), as `coefficients` reports it.
    values: Mapping[tuple[str, str], float]

    def compute_estimand(self, fitted_model: FittedModel, block: str, term: str) -> float:
        """Return the true value of one parameter of `fitted_model`, or NaN if it has none."""
        true_layout, layout = self.model.estimate.layout, fitted_model.estimate.layout
        if block == "frailty":
            return self._get_frailty_value(layout, term)
        if block == CURE:
            true_cure, cure = true_layout.model.cure, layout.model.cure
            is_same_kind = (true_cure and true_cure.kind) == (cure and cure.kind)
            return self.values.get((block, term), 0.0) if is_same_kind else math.nan
        baseline = layout.model.baseline
        is_baseline_block = block in ("baseline", *layout.ancillary_blocks)
        # A spline's coefficients depend on its knots, which differ between replicates.
        if is_baseline_block and (
            baseline.name != true_layout.model.baseline.name or len(baseline.constants)
        ):
            return math.nan
        if block == "baseline":
            return self.values.get((block, term), math.nan)
        true_design, design = self.model.design, fitted_model.design
        variables = next(entry.variables for entry in design.terms if term in entry.columns)
        # The true model uses these variables, but through other design columns.
        if term not in true_design.names and set(variables) & set(true_design.variables):
            return math.nan
        if is_baseline_block:
            return self.values.get((block, term), 0.0)
        return self._project_effect(fitted_model, block, term)

    def _get_frailty_value(self, layout: ParameterLayout, term: str) -> float:
        true_frailty, frailty = self.model.estimate.layout.frailty, layout.frailty
        if not true_frailty:
            return _NO_FRAILTY_VALUES.get(term, math.nan)
        is_same_frailty = frailty and frailty.compilation_key == true_frailty.compilation_key
        return self.values.get(("frailty", term), math.nan) if is_same_frailty else math.nan

    def _project_effect(self, fitted_model: FittedModel, block: str, term: str) -> float:
        """Return the coefficient in `block` that reproduces the true effect of the column `term`.

        The true effect on each linear predictor is expressed as a combination of the blocks in
        which the column was fitted. The result is NaN if no combination reproduces it.
        """
        true_layout, layout = self.model.estimate.layout, fitted_model.estimate.layout
        true_effects = sum(
            (
                self.values.get((name, term), 0) * true_layout.build_loading(name)[:PREDICTOR_COUNT]
                for name in true_layout.blocks
            ),
            np.zeros(PREDICTOR_COUNT),
        )
        column_index = fitted_model.design.names.index(term)
        fitted_blocks = [
            name
            for name in layout.blocks
            if name not in layout.ancillary_blocks and column_index in layout.get_columns(name)
        ]
        loadings = np.array(
            [layout.build_loading(name)[:PREDICTOR_COUNT] for name in fitted_blocks]
        )
        coefficients = np.linalg.solve(loadings @ loadings.T, loadings @ true_effects)
        if not np.abs(coefficients @ loadings - true_effects).max() < _RESIDUAL_TOLERANCE:
            return math.nan
        # Adding 0.0 turns -0.0 into 0.0.
        return round(float(coefficients[fitted_blocks.index(block)]), _TRUE_VALUE_DECIMALS) + 0.0


def build_true_model(terms: str, settings: Mapping[str, Any]) -> TrueModel:
    """Return the model that a scenario's `settings` specify, as the arguments of `hz.Model` do."""
    keywords = {key: settings[key] for key in ModelKeywords.__annotations__ if key in settings}
    model, covariate_source, _ = specify_model(
        terms,
        settings.get("parameters", {}),
        settings.get("covariates"),
        settings.get("knots"),
        cast(ModelKeywords, keywords),
    )
    model.training.require_all_cause("Simulating deaths from all causes")
    simulator = TrialSimulator(
        get_point_estimate(model).without_covariance,
        model.design,
        model.training.roles,
        covariate_source,
    )
    coefficients = ReportedCoefficients(model.estimate, model.design, ())
    labels = [(row.block, row.term) for row in coefficients.rows]
    values = to_natural_scale(coefficients.rows, coefficients.values).tolist()
    return TrueModel(model, simulator, dict(zip(labels, values, strict=True)))
