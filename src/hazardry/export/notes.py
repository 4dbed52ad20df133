"""The notes of a fit: each states a condition that affects the estimates, and any remedy."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from hazardry.data.model_data import ModelData
from hazardry.data.partitions.partitioned_data import PartitionedData
from hazardry.errors import format_count, format_list
from hazardry.estimation.mle import MleResult
from hazardry.estimation.spec import ModelSpec
from hazardry.summaries.coefficients import ReportedCoefficients

# The significance level at which a goodness-of-fit test is reported as a misfit.
MISFIT_LEVEL = 0.05
# At most this many cells of a goodness-of-fit test are described.
_MAX_MISFIT_NOTES = 3
# A note truncates a longer list of diverging coefficients.
_MAX_LISTED_COEFFICIENTS = 12
# Sandwich errors are biased downward with few clusters. The note warns of that unless the
# clusters outnumber the parameters by this many.
_MIN_EXCESS_CLUSTER_COUNT = 20


def describe_identification(spec: ModelSpec, data: ModelData, estimate: MleResult) -> Iterator[str]:
    """Yield a note if effects of `spec` were dropped because they are not identified."""
    if not estimate.unidentified_effects:
        return
    baseline_name = spec.model.baseline.name
    requested_structure, fitted_structure = spec.model.structure, estimate.layout.structure
    if fitted_structure is not requested_structure:
        yield (
            f"With the {baseline_name} baseline, the {requested_structure.title} structure is not "
            f"identified: it is equivalent to {fitted_structure.title} ({fitted_structure.name}). "
            "The estimates and the parameter count are those of that structure."
        )
        return
    labels = format_list(
        f"{effect.block}:{data.design.names[effect.column]}"
        for effect in estimate.unidentified_effects
    )
    yield (
        f"Not identified, and so excluded from the model and its parameter count: {labels}. With "
        f"the {baseline_name} baseline, these effects are aliased with other parameters."
    )


def describe_cautions(
    data: ModelData, estimate: MleResult, coefficients: ReportedCoefficients
) -> Iterator[str]:
    """Yield every note on why a maximum-likelihood estimate may be unreliable."""
    yield from describe_eventless_levels(data)
    yield from _describe_irregularities(estimate, coefficients)
    yield from _describe_frailty(data, estimate)


def describe_eventless_levels(data: ModelData) -> Iterator[str]:
    """Yield a note for each factor level that has no events."""
    for level in data.eventless_levels:
        yield (
            f"There are no events where {level.label}, so its effect has no reliable estimate, "
            "standard error or p-value. Merge it with another level."
        )


def _describe_irregularities(
    estimate: MleResult, coefficients: ReportedCoefficients
) -> Iterator[str]:
    """Yield a note for each way in which `estimate` is not a unique, regular, interior maximum."""
    if estimate.status == "unbounded":
        yield (
            "The likelihood grows without limit as the density concentrates on a few event times, "
            "and the search found no regular maximum as high as those of the nested models. The "
            "estimates and information criteria are invalid. Use a simpler baseline or structure."
        )
        return
    model = estimate.layout.model
    for index in estimate.boundary_indices:
        if index < len(model.without_frailty().parameters):
            yield (
                f"{model.parameters[index].name} is at its boundary of 0, where the baseline "
                "reduces to a simpler distribution. The other standard errors treat it as fixed."
            )
    if estimate.follow_up.has_plateau is False:
        yield (
            "Follow-up shows no plateau: the cure fraction is nearly 0, or over 10% of the "
            "predicted events fall after the last observed time. Its estimate therefore depends on "
            "the choice of baseline, and has a profile-likelihood interval but no standard error."
        )
    if estimate.secondary_maxima:
        gap = estimate.secondary_maxima[0].log_likelihood_gap
        yield (
            f"The log-likelihood has another maximum only {gap:.2f} lower. The intervals of "
            "predictions account for it, but those of the coefficients do not."
        )
    if estimate.is_constrained:
        yield (
            "The spline's hazard touches 0, so this is the maximum subject to a non-negative "
            "hazard. Without that constraint, survival would increase over some interval. Fewer "
            "knots may avoid this."
        )
    if estimate.is_degenerate:
        yield (
            "The hazard tends to a limit that is discontinuous at an observed time. The likelihood "
            "is not regular there, so no parameter has an interval, and the intervals of "
            "predictions may be far too narrow. Use a simpler model."
        )
    yield from _describe_flat_directions(estimate, coefficients)


def _describe_flat_directions(
    estimate: MleResult, coefficients: ReportedCoefficients
) -> Iterator[str]:
    """Yield a note if the likelihood is flat in some direction at `estimate`."""
    has_flat_direction = len(estimate.flat_errors) > 0
    if coefficients.is_diverging.any():
        diverging_labels = np.array(coefficients.labels)[coefficients.is_diverging]
        labels = format_list(diverging_labels, _MAX_LISTED_COEFFICIENTS)
        note = (
            f"The likelihood has a flat ridge, with no unique maximum in {labels}. The estimates "
            "shown are one point on the ridge and have no standard errors; the log-likelihood and "
            "the curves are nearly constant along it."
        )
        if not estimate.is_degenerate:
            note += " Any interval shown for them is a profile-likelihood interval."
        yield note
    elif has_flat_direction and estimate.layout.random_slopes:
        yield (
            "The covariance of the random effects is singular: one is a linear combination of the "
            "others. A model with fewer random slopes fits equally well."
        )
    elif has_flat_direction and not any(row.is_eventless for row in coefficients.rows):
        yield (
            "The likelihood is nearly flat along a linear combination of the parameters. The "
            "standard errors exclude that direction, but the intervals of predictions include it."
        )


def _describe_frailty(data: ModelData, estimate: MleResult) -> Iterator[str]:
    """Yield the notes on a frailty that is on its boundary, individual or poorly integrated."""
    if estimate.layout.frailty is None:
        return
    first_frailty_index = estimate.layout.model.frailty_slice.start
    if any(index >= first_frailty_index for index in estimate.boundary_indices):
        units = "rows" if data.group is None else "groups"
        yield (
            f"The frailty is at its boundary of no heterogeneity: the {units} differ no more than "
            "the rest of the model explains. The estimates and predictions are those of the model "
            "without a frailty."
        )
    elif data.group is None:
        yield (
            "An individual frailty is identified only by the shape of the curves, so its estimate "
            "is valid only if the baseline and structure are correctly specified."
        )
    if estimate.quadrature_error:
        yield (
            "The quadrature over the frailty did not converge at the maximum number of nodes: the "
            f"last refinement changed the log-likelihood by {estimate.quadrature_error:.1g}."
        )


def describe_coding_dependence(
    coefficients: ReportedCoefficients,
    reference: str,
    *,
    depends_on_reference: bool,
    depends_on_unit: bool,
) -> Iterator[str]:
    """Yield the notes on how the fit depends on the origin of the covariates and the time unit.

    Args:
        reference: The description of the reference profile.
        depends_on_reference: Whether another reference profile would give a different model.
        depends_on_unit: Whether another time unit would give a different model.
    """
    if depends_on_reference:
        yield (
            "This model depends on the origin of the covariates. The reference profile, at which "
            f"the baseline applies, is {reference}; another `reference` would give a different fit."
        )
    if depends_on_unit:
        yield "This model depends on the time unit: rescaling the times would give a different fit."
    if coefficients.is_out_of_range:
        yield (
            "At the reference profile, a baseline parameter is too large or small to represent. "
            'Effects and predictions are unaffected. Pass reference="mean" to report the baseline '
            "at the covariate means."
        )


def describe_weighting(data: ModelData, parameter_count: int) -> Iterator[str]:
    """Yield the notes on how weights and clusters affect the standard errors and the criteria."""
    if (data.counts != np.rint(data.counts)).any():
        yield (
            "`weights` are treated as counts, but some are not integers. For survey or matching "
            "weights use `sampling_weights`, which gives valid standard errors."
        )
    if data.sampling_weights is not None:
        note = "With sampling weights the standard errors are sandwich estimates."
        if not data.design.data_options.is_nonparametric:
            note += (
                " The information criteria rescale the weights to sum to the effective sample size."
            )
        yield note
    if data.cluster is None:
        return
    if isinstance(data, PartitionedData):
        yield f"The standard errors are robust, clustered by {data.roles['cluster']}."
        return
    cluster_count = int(data.cluster.max()) + 1
    note = f"The standard errors are robust, from {format_count(cluster_count, 'cluster')}."
    if cluster_count < (min_cluster_count := _MIN_EXCESS_CLUSTER_COUNT + parameter_count):
        note += f" With fewer than {min_cluster_count} clusters, they may be much too small."
    yield note


def describe_misfit(cells: pd.DataFrame, p_value: float) -> Iterator[str]:
    """If the overall `p_value` rejects the model, describe the worst of a test's `cells`."""
    if not p_value < MISFIT_LEVEL:
        return
    worst_cells = cells.nsmallest(_MAX_MISFIT_NOTES, "p_value").to_dict("records")
    for rank, cell in enumerate(worst_cells):
        if rank and not cell["p_value"] < MISFIT_LEVEL:
            return
        group = "" if cell["row"] == "all" else f" with {cell['row']}"
        start, end = (f"{float(f'{cell[name]:.3g}'):,g}" for name in ("start", "end"))
        yield (
            f"From time {start} to {end}{group}, the model expects {cell['expected']:,.1f} events "
            f"and the data have {cell['observed']:,.0f}."
        )
