"""Serializes the chains of a posterior."""

from typing import Any

from hazardry.bayes.sampling import PosteriorDraws, SamplerConfig
from hazardry.serialization.document import Document, to_array

# The sampler statistics that are not floats.
_STATISTIC_DTYPES = {"diverging": bool, "n_steps": int, "tree_depth": int}


def serialize_draws(draws: PosteriorDraws) -> Document:
    """Return `draws` without the sampler's coordinates, which are useful only with the data."""
    return {
        "coefficients": draws.coefficients,
        "statistics": draws.statistics,
        "effort": serialize_sampler_config(draws.config),
        "seed": draws.seed,
        "prior_only": draws.prior_only,
        "modes": draws.mode_count,
        "faults": draws.diagnostic_failures,
    }


def serialize_sampler_config(config: SamplerConfig) -> dict[str, Any]:
    """Return the settings with which the chains ran."""
    return {
        "chains": config.chains,
        "draws": config.draws,
        "warmup": config.warmup,
        "acceptance": config.target_acceptance,
        "thin": config.thin,
    }


def deserialize_draws(document: Document, coefficient_count: int) -> PosteriorDraws:
    """Return the draws that `serialize_draws` wrote, for `coefficient_count` coefficients."""
    settings = document["effort"]
    config = SamplerConfig(
        chains=settings["chains"],
        draws=settings["draws"],
        warmup=settings["warmup"],
        target_acceptance=settings["acceptance"],
        thin=settings["thin"],
    )
    shape = config.chains, config.draws
    coefficients = to_array(document["coefficients"], *shape, coefficient_count)
    return PosteriorDraws(
        coefficients=coefficients,
        coordinates=coefficients[:, :, :0],
        statistics={
            name: to_array(values, *shape).astype(_STATISTIC_DTYPES.get(name, float))
            for name, values in document["statistics"].items()
        },
        config=config,
        seed=int(document["seed"]),
        prior_only=bool(document["prior_only"]),
        mode_count=int(document["modes"]),
        diagnostic_failures=tuple(document["faults"]),
    )
