"""Samples a model, with convergence checked on the parameters that are reported."""

from dataclasses import dataclass
from typing import Literal

from hazardry.bayes.pointwise import PointwiseLikelihood
from hazardry.bayes.posterior_density import PosteriorDensity
from hazardry.bayes.prior_assignment import PriorAssignment
from hazardry.bayes.request import SamplingRequest
from hazardry.bayes.sampling import PosteriorDraws, build_model_at_mode, sample_posterior
from hazardry.estimation.fitted_model import FittedModel
from hazardry.estimation.fitting import EstimationResult
from hazardry.model.layout import ParameterLayout
from hazardry.summaries.coefficients import ReportedCoefficients
lazy from hazardry.bayes.predictive_criteria import PredictiveCriteria, compute_predictive_criteria


@dataclass(frozen=True, kw_only=True, eq=False)
class SampledModel:
    """Posterior draws, with the model at the posterior mode and the settings that produced them."""

    request: SamplingRequest
    # The maximum-likelihood estimate from which the search for the posterior modes started.
    estimation: EstimationResult
    prior_assignment: PriorAssignment
    # The layout that `prior_assignment` refers to.
    prior_layout: ParameterLayout
    draws: PosteriorDraws
    model: FittedModel
    coefficients: ReportedCoefficients

    @property
    def status(self) -> Literal["converged", "unreliable"]:
        """Whether the chains passed the convergence diagnostics."""
        return self.draws.status

    def compute_criteria(self, group_column: str | None = None) -> PredictiveCriteria:
        """Return PSIS-LOO, WAIC and DIC, leaving out whole groups of any `group_column`."""
        likelihood = PointwiseLikelihood.from_model(self.model, group_column)
        return compute_predictive_criteria(likelihood, self.draws)


def sample_model(
    request: SamplingRequest,
    estimation: EstimationResult,
    density: PosteriorDensity,
    progress: bool | None,
) -> SampledModel:
    """Run NUTS on `density`, which is the posterior or prior of the model in `estimation`."""
    design = estimation.model.design
    to_reported = ReportedCoefficients(estimation.model.estimate, design, ()).to_reported
    draws = sample_posterior(density, request.config, request.seed, to_reported, progress)
    fitted_model = build_model_at_mode(density, draws)
    return SampledModel(
        request=request,
        estimation=estimation,
        prior_assignment=density.prior_assignment,
        prior_layout=density.layout,
        draws=draws,
        model=fitted_model,
        coefficients=ReportedCoefficients(fitted_model.estimate, design, ()),
    )
