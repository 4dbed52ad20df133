"""The notes of a posterior: its priors, and the diagnostics of its sampler."""

from collections.abc import Iterator

import pandas as pd

from hazardry.bayes.predictive_criteria import MAX_PARETO_K
from hazardry.bayes.prior_assignment import PriorAssignment
from hazardry.bayes.sampling import MAX_R_HAT, MIN_ESS, PosteriorDraws
from hazardry.errors import format_count, format_list
from hazardry.model.cure import CURE, INTERCEPT
from hazardry.model.layout import ParameterLayout
from hazardry.priors import CvMatched


def build_prior_table(assignment: PriorAssignment, layout: ParameterLayout) -> pd.DataFrame:
    """Return the table of `Posterior.priors`, which has one row per free parameter."""
    is_recentered = bool(layout.centered_blocks) and (layout.means != layout.reference).any()
    records = []
    for entry in assignment.priors:
        prior = entry.prior
        prior_text = (
            f"cv_matched({prior.mean:g}, {prior.form})"
            if isinstance(prior, CvMatched)
            else str(prior)
        )
        is_at_means = entry.block == "baseline" and entry.is_default and is_recentered
        note = "at the covariates' means" if is_at_means else ""
        label = (entry.block, entry.term)
        if label == ("baseline", CURE):
            label = (CURE, INTERCEPT)
        records.append((*label, prior_text, entry.is_default, note))
    return pd.DataFrame(records, columns=["block", "term", "prior", "default", "note"])


def format_prior_legend(priors: pd.DataFrame) -> Iterator[str]:
    """Yield a line of the summary's legend for each block and note of the table `priors`."""
    for (block, note), block_priors in priors.groupby(["block", "note"], sort=False):
        statements = "; ".join(block_priors.term + " ~ " + block_priors.prior)
        yield f"priors in block {block}{f' ({note})' if note else ''}: {statements}"


def format_convergence_warning(draws: PosteriorDraws) -> str:
    """Return the warning for `draws` whose last run failed the convergence diagnostics."""
    failures = draws.diagnostic_failures
    return (
        f"The draws are unreliable. After {format_count(len(failures), 'attempt')} the chains "
        f"still have {failures[-1]}; they need R-hat below {MAX_R_HAT}, an effective sample size "
        f"of {MIN_ESS} and no divergences. Increase `draws`, or use more informative priors or a "
        "simpler model."
    )


def describe_sampling(draws: PosteriorDraws) -> Iterator[str]:
    """Yield the notes on failed diagnostics, reruns, prior-only sampling and multimodality."""
    failures = draws.diagnostic_failures
    if failures[-1]:
        yield format_convergence_warning(draws)
    elif len(failures) > 1:
        yield f"The first run had {failures[0]}, so sampling was repeated with a smaller step size."
    if draws.prior_only:
        yield "These draws are from the prior alone."
    elif draws.mode_count > 1:
        yield (
            f"The posterior has {draws.mode_count} modes. Chains were initialized in each mode, "
            "and could move between modes."
        )


def format_pareto_warning(pointwise: pd.DataFrame) -> str:
    """Return a warning that lists the units whose Pareto k exceeds `MAX_PARETO_K`, or "".

    Importance sampling cannot approximate the removal of such a unit. The first column of
    `pointwise` has the labels of the units (rows or groups), and its name is their noun.
    """
    labels = pointwise.iloc[:, 0][pointwise.pareto_k > MAX_PARETO_K]
    if labels.empty:
        return ""
    return (
        f"Pareto k is above {MAX_PARETO_K} for {format_count(len(labels), str(labels.name))} "
        f"({format_list(labels)}), so leave-one-out and WAIC may overestimate the predictive "
        "accuracy of this model."
    )
