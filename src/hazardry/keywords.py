"""The keywords of the public calls, declared once for Python and the command line."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, TypedDict

if TYPE_CHECKING:
    from hazardry.data.population.life_table import LifeTable
    from hazardry.generators import Generator
    from hazardry.model.baselines.base import Baseline
    from hazardry.priors import Priors


class ModelKeywords(TypedDict, total=False):
    """The keywords that specify a model.

    Each annotation holds the type, the form of the command-line value, and the help text.
    """

    baseline: Annotated[
        "str | Baseline | None",
        "NAME",
        "exponential, weibull (default), gompertz, gamma, lognormal, loglogistic, gll, pgw, "
        "expweibull, mkw, gengamma, genf, hypertabastic, hypertabastic_scaled, or a spline "
        "such as spline:hazard:2",
    ]
    structure: Annotated[
        str | None,
        "NAME",
        "ph, po, aft, ah, ao, gh, go, yp or amoud (default: set by the baseline)",
    ]
    terms: Annotated[
        Mapping[str, str] | None,
        "BLOCK=TERMS",
        "separate covariates for one block (time, odds, hazard) or one baseline parameter",
    ]
    strata: Annotated[
        str | None, "COLUMN", "a factor whose levels each have their own baseline parameters"
    ]
    reference: Annotated[
        str | Mapping[str, object] | None,
        "zero|mean|COLUMN=VALUE",
        "the covariate profile to which the baseline refers (default: mean, if it affects the fit)",
    ]
    fixed: Annotated[
        Mapping[str, float] | None,
        "PARAMETER=VALUE",
        "fix a baseline parameter (alpha) or a coefficient (hazard:age) at a value",
    ]
    weights: Annotated[
        str | None, "COLUMN", "frequency weights: the number of subjects in each row"
    ]
    sampling_weights: Annotated[
        str | None, "COLUMN", "survey or matching weights, with sandwich standard errors"
    ]
    cluster: Annotated[str | None, "COLUMN", "groups for cluster-robust standard errors"]
    frailty: Annotated[
        str | None,
        "DISTRIBUTION",
        "gamma, invgauss, lognormal, stable, invgamma or exponential; one per row unless a "
        "group is given",
    ]
    group: Annotated[str | None, "COLUMN", "the groups that share a frailty"]
    frailty_on: Annotated[
        str | None,
        "hazard|time",
        "the quantity that a lognormal frailty multiplies (default: hazard)",
    ]
    slopes: Annotated[str | None, "TERMS", "terms with a random slope, for a lognormal frailty"]
    cure: Annotated[str | None, "TERMS", "the terms of the cure fraction; 1 for an intercept only"]
    cure_model: Annotated[
        str | None, "mixture|nonmixture", "the type of cure model (default: mixture)"
    ]
    background: Annotated[
        "str | LifeTable | None",
        "COLUMN|FILE",
        "a column of expected hazards or a life table; the model is of the excess hazard",
    ]
    time_unit: Annotated[
        str | None, "UNIT", "days, weeks, months or years, for a life table or a discount"
    ]
    subject: Annotated[
        str | None, "COLUMN", "the identifier that links a subject's start-stop rows"
    ]
    history: Annotated[
        str | None, "current|cumulative", "whether effects on time accumulate over a subject's rows"
    ]
    encoding: Annotated[
        str | None, "NAME", "the data file's encoding, such as cp1250 (default: detected)"
    ]


class SamplerKeywords(TypedDict, total=False):
    """The keywords of `sample` that control the priors and the sampler."""

    priors: Annotated[
        "Priors",
        "PRESET|NAME=PRIOR",
        'muse, cv_matched(MEAN, exponential|pareto), or one prior, as in arm="normal(0, 1)"',
    ]
    chains: Annotated[int, "N", "the number of chains (default: 4)"]
    draws: Annotated[int, "N", "the number of draws kept from each chain (default: 1000)"]
    warmup: Annotated[int, "N", "the number of warm-up iterations of each chain (default: 300)"]
    seed: Annotated[int, "N", "the random seed of the sampler (default: 0)"]


class SampleKeywords(ModelKeywords, SamplerKeywords, total=False):
    """All the keywords of `sample`."""


class GridKeywords(TypedDict, total=False):
    """The keywords that select the models that `compare` fits, and their ranking."""

    baselines: Annotated[Any, "NAME ...", "the baselines to fit (default: the standard grid)"]
    structures: Annotated[Any, "NAME ...", "the structures to fit (default: set by each baseline)"]
    frailties: Annotated[
        Any, "DISTRIBUTION ...", "the frailty distributions to fit; none for no frailty"
    ]
    criterion: Annotated[str, "NAME", "bic (default), aic, aicc, hqic or consistent_aic"]
    by: Annotated[
        str,
        "COLUMN",
        "the covariate whose values are compared (default: the first factor or 0/1 column)",
    ]


class ExtrapolationKeywords(TypedDict, total=False):
    """The assumptions that a prediction adds to the model."""

    background: Annotated["LifeTable", "FILE", "a life table whose mortality is added"]
    mortality_floor: Annotated[
        "LifeTable", "FILE", "a life table that is a lower bound on the hazard"
    ]
    waning: Annotated[
        Sequence[float],
        "TIME TIME",
        "the period over which the hazard changes evenly to the comparator's",
    ]
    comparator: Annotated[
        Mapping[str, Any],
        "COLUMN=VALUE",
        "the control's covariate values (default in a contrast: its first values)",
    ]
    discount: Annotated[
        float, "RATE", "the annual discount rate of the mean and rmst, such as 0.035"
    ]
    time_unit: Annotated[str, "UNIT", "days, weeks, months or years, if the model has no time unit"]


class IntervalKeywords(ExtrapolationKeywords, total=False):
    """The keywords that select the interval method and the curves to predict."""

    level: Annotated[float, "FRACTION", "the level of the intervals (default: 0.95)"]
    interval: Annotated[
        str,
        "KIND",
        "delta (default), normal or bootstrap; for a posterior, equal_tailed (default) or hpd",
    ]
    point: Annotated[str, "median|mean", "a posterior's point estimate (default: median)"]
    draws: Annotated[
        int, "N", "the number of draws (default: 2000, all of a posterior's, or 500 resamples)"
    ]
    seed: Annotated[int, "N", "the random seed of the draws (default: 0)"]
    client: Annotated[Any, None, "a Dask client to run a bootstrap on"]
    frailty_at: Annotated[
        str, "KIND", "population (default), typical for the median frailty, or group"
    ]
    net: Annotated[bool, "", "exclude the background hazard"]
    uncured: Annotated[bool, "", "in a cure model, condition on not being cured"]
    path: Annotated[
        str, "COLUMN", "the time from which each row applies; a subject's rows give one curve"
    ]
    standardise: Annotated[
        Mapping[str, Mapping[Any, float]],
        "COLUMN:LEVEL=WEIGHT",
        "the weights with which a column's levels are averaged",
    ]
    encoding: Annotated[str, "NAME", "the data file's encoding, such as cp1250 (default: detected)"]


class FollowUpKeywords(TypedDict, total=False):
    """The censoring and entry of simulated data. Without any keyword, every event is observed."""

    end: Annotated[float, "TIME", "the time at which follow-up ends"]
    accrual: Annotated[
        float, "TIME", "the length of uniform enrollment; all follow-up stops `end` after it begins"
    ]
    dropout: Annotated[
        "float | str | Generator",
        "RATE|DISTRIBUTION",
        "a drop-out rate, or a generator of drop-out times",
    ]
    censored: Annotated[
        float, "FRACTION", "the total fraction to censor, which sets the drop-out rate"
    ]
    visits: Annotated[
        float | Sequence[float], "TIME ...", "the examination times, or the interval between them"
    ]
    entry: Annotated[
        "str | Generator",
        "COLUMN|DISTRIBUTION",
        "the delayed entry times, as a column or a generator",
    ]


class WorkbookKeywords(TypedDict, total=False):
    """The keywords that control the contents of a workbook."""

    cycle: Annotated[
        float, "TIME", "the cycle length (default: 100 to 250 cycles span the horizon)"
    ]
    horizon: Annotated[float, "TIME", "the time horizon (default: three times follow-up)"]
    draws: Annotated[int, "N", "the number of parameter draws (default: 1000)"]
    seed: Annotated[int, "N", "the random seed of the draws (default: 0)"]


class ReportKeywords(TypedDict, total=False):
    """The keywords that control the contents of a report."""

    horizon: Annotated[float, "TIME", "the extrapolation horizon (default: three times follow-up)"]
    title: Annotated[str, "TEXT", "the title of the page"]
    seed: Annotated[int, "N", "the random seed of the residuals and of any draws (default: 0)"]
