"""A model with specified parameter values."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Unpack

import pandas as pd

from hazardry.export.summary import Summary, format_coefficient_table, format_ratio_legend
from hazardry.keywords import ModelKeywords
from hazardry.results.regression import Regression
from hazardry.runtime.context import with_entry_points
from hazardry.simulation.specified_model import specify_model
from hazardry.simulation.trials import validate_covariate_source
from hazardry.summaries.coefficients import ReportedCoefficients


@with_entry_points
class Model(Regression):
    """A model with specified values. It predicts, plots and simulates as a fit does.

        hz.Model("arm", {"kappa": 0.1, "alpha": 1.5, "hazard:arm": -0.4}, {"arm": "bernoulli(0.5)"})

    Args:
        formula: The terms, with or without an outcome and `~` before them.
        parameters: Values by the names that `coefficients` shows, such as "kappa", "hazard:arm"
            and "variance"; or a list for a whole block, as in {"hazard": [0.5, -1]}.
        covariates: Rows, or a generator for each column (see `hz.generators`). They define levels
            and scalings, and are the default `data`. Without them every column is a number.
        knots: For a spline, the times of all its knots, as `fit.knots` gives them.
        **model: As for `fit`. The reference profile is "zero" unless it is given.
    """

    def __init__(
        self,
        formula: str,
        parameters: Mapping[str, Any],
        covariates: object = None,
        *,
        knots: Sequence[float] | None = None,
        **model: Unpack[ModelKeywords],
    ) -> None:
        specified_model, source, reference = specify_model(
            formula, parameters, covariates, knots, model
        )
        super().__init__(
            reference=reference,
            depends_on_reference=True,
            notes=(),
            _model=specified_model,
            _coefficients=ReportedCoefficients(
                specified_model.estimate, specified_model.design, ()
            ),
            _covariates=source,
        )

    @property
    def status(self) -> str:
        """The constant "chosen", since nothing was estimated."""
        return "chosen"

    @property
    def coefficients(self) -> pd.DataFrame:
        """The table of parameters, with each specified value as its `estimate`."""
        return self._coefficients.tabulate()[["block", "term", "estimate", "ratio", "ratio_kind"]]

    @cached_property
    def _values(self) -> dict[tuple[str, str], float]:
        return {(block, term): value for block, term, value, *_ in self.coefficients.to_numpy()}

    def _tabulate_frailty_parameters(self, level: float) -> pd.DataFrame:
        return self._coefficients.tabulate().query("block == 'frailty'")

    def _serialize_estimator_fields(self) -> dict[str, Any]:
        generators = self._covariates if isinstance(self._covariates, Mapping) else {}
        return {"generators": {name: repr(generator) for name, generator in generators.items()}}

    @classmethod
    def _deserialize(cls, document: Mapping[str, Any], baseline: object) -> Model:
        model, fields = cls.__new__(cls), cls._deserialize_fields(document, baseline)
        Regression.__init__(
            model, **fields, _covariates=validate_covariate_source(document["generators"])
        )
        return model

    def _build_summary(self) -> Summary:
        facts = [fact for fact in self._summary_lines if fact[0] not in ("Data", "Status")]
        table = self._coefficients.tabulate()
        return Summary(facts, format_coefficient_table(table), (), format_ratio_legend(table))
