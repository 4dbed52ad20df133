"""`hz.sample`."""

from typing import Unpack

from hazardry.bayes.request import parse_sample_keywords
from hazardry.errors import SamplingWarning
from hazardry.estimation.fitting import read_model_data
from hazardry.estimation.spec import parse_model_spec
from hazardry.export import posterior_notes
from hazardry.keywords import SampleKeywords
from hazardry.results.factories import annotate_posterior, build_posterior
from hazardry.results.posterior import Posterior
from hazardry.runtime.context import entry_point, warn_caller
from hazardry.summaries.sampled_model import sample_model


@entry_point
def sample(
    formula: str,
    data: object,
    *,
    prior_only: bool = False,
    progress: bool | None = None,
    **keywords: Unpack[SampleKeywords],
) -> Posterior:
    """Sample the posterior of a parametric survival model by MCMC.

        hz.sample("Surv(time, status) ~ rx", colon, baseline="gll", structure="gh", seed=1)

    Args:
        formula: As for `fit`.
        data: As for `fit`.
        prior_only: Sample the prior. The data then only determine its location and scale.
        progress: Whether to show a progress bar; by default in a terminal or notebook.
        **keywords: Those of `fit`; `priors`, a mapping such as {"arm": "normal(0, 1)"}, a preset
            or a list of both (see `hz.priors`); `chains`, `draws`, `warmup` and `seed`.

    Raises:
        DataError: The data, the model specification or the priors are invalid.
        FitError: The posterior density is zero at every starting point.
    """
    model_keywords, request = parse_sample_keywords(keywords)
    spec = parse_model_spec(model_keywords)
    model_data = read_model_data(formula, data, spec)
    model_data.warn()
    estimation, density = request.prepare_model(spec, model_data, prior_only=prior_only)
    request.check_prior_names(density.prior_assignment.valid_names)
    sampled = sample_model(request, estimation, density, progress)
    if sampled.status == "unreliable":
        warn_caller(posterior_notes.format_convergence_warning(sampled.draws), SamplingWarning)
    return build_posterior(sampled, annotate_posterior(sampled))
