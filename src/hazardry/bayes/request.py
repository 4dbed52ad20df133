"""The validated priors and sampler settings of a call that samples one or more models."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any, cast

from hazardry.bayes.posterior_density import PosteriorDensity
from hazardry.bayes.sampling import SamplerConfig
from hazardry.data.model_data import ModelData
from hazardry.errors import DataError, make_unknown_name_error
from hazardry.estimation.fitted_model import FittedModel
from hazardry.estimation.fitting import EstimationResult, estimate_model
from hazardry.estimation.spec import ModelSpec
from hazardry.keywords import ModelKeywords, SampleKeywords, SamplerKeywords
from hazardry.priors import Preset, Prior, validate_priors

# The (default, minimum, maximum) of each integer keyword.
_INTEGER_KEYWORDS = {
    "chains": (4, 1, 64),
    "draws": (1000, 20, 100_000),
    "warmup": (300, 20, 100_000),
    "seed": (0, 0, 2**64),
}
# The limit on chains times draws times coefficients, which bounds the memory that the draws take.
_MAX_STORED_VALUES = 100_000_000


@dataclass(frozen=True)
class SamplingRequest:
    """Priors and sampler settings that apply to any model."""

    preset: Preset | None
    priors_by_name: Mapping[str, Prior]
    config: SamplerConfig
    seed: int

    def check_prior_names(self, valid_names: Iterable[str]) -> None:
        """Raise `DataError` if the name of any prior is not among `valid_names`."""
        unique_names = dict.fromkeys(valid_names)
        for name in self.priors_by_name.keys() - unique_names.keys():
            # Names without a "block:" prefix are listed first.
            suggestions = sorted(unique_names, key=lambda valid_name: ":" in valid_name)
            raise make_unknown_name_error(
                "free parameter, block or term for a prior named", name, suggestions
            )

    def build_density(
        self, fitted_model: FittedModel, *, prior_only: bool = False
    ) -> PosteriorDensity:
        """Return the posterior density of `fitted_model` under these priors."""
        return PosteriorDensity(
            fitted_model, self.preset, self.priors_by_name, prior_only=prior_only
        )

    def prepare_model(
        self, spec: ModelSpec, data: ModelData, *, prior_only: bool = False
    ) -> tuple[EstimationResult, PosteriorDensity]:
        """Return the posterior density, after the maximum-likelihood fit that initializes it."""
        estimation = estimate_model(spec, data)
        coefficient_count = estimation.model.estimate.layout.size
        value_count = self.config.chains * self.config.draws * coefficient_count
        if value_count > _MAX_STORED_VALUES:
            raise DataError(
                f"The draws would hold {value_count:,} values; the limit is "
                f"{_MAX_STORED_VALUES:,}. Reduce `chains` or `draws`."
            )
        return estimation, self.build_density(estimation.model, prior_only=prior_only)


def parse_sample_keywords(keywords: Mapping[str, Any]) -> tuple[ModelKeywords, SamplingRequest]:
    """Split the `keywords` of `hz.sample` into those of the model and a validated request."""
    for keyword in keywords.keys() - SampleKeywords.__annotations__.keys():
        raise make_unknown_name_error("keyword", keyword, SampleKeywords.__annotations__)
    for role in ("cluster", "sampling_weights"):
        if keywords.get(role) is not None:
            raise DataError(
                f"`{role}` requires sandwich errors, which a posterior does not have. Use "
                '`hz.fit`, or model the clusters, as in frailty="gamma", group="centre".'
            )
    settings = {}
    for name, (default, minimum, maximum) in _INTEGER_KEYWORDS.items():
        value = default if keywords.get(name) is None else keywords[name]
        if not (isinstance(value, Integral) and minimum <= int(value) <= maximum):
            raise DataError(
                f"`{name}` must be a whole number from {minimum} to {maximum:,}: {value!r}."
            )
        settings[name] = int(value)
    seed = settings.pop("seed")
    model_keywords = {
        name: value
        for name, value in keywords.items()
        if name not in SamplerKeywords.__annotations__
    }
    preset, priors_by_name = validate_priors(keywords.get("priors"))
    request = SamplingRequest(preset, priors_by_name, SamplerConfig(**settings), seed)
    return cast(ModelKeywords, model_keywords), request
