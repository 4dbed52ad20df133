"""Rejection of priors under which the posterior may be improper.

A flat prior is allowed only where the likelihood is known to decay in every direction that the
prior leaves unconstrained. In the flexible models it tends to a positive constant instead, and the
chains would drift with no diagnostic to show it.
"""

import numpy as np

from hazardry.bayes.prior_assignment import ParameterPrior, PriorAssignment, build_generic_theta
from hazardry.data.model_data import ModelData
from hazardry.errors import DataError, format_list
from hazardry.estimation.fitted_model import FittedModel
from hazardry.model.layout import Effect, ParameterLayout
from hazardry.model.parameters import UnitInterval
from hazardry.priors import CvMatched, Flat, Preset

# Under these structures, an event's likelihood is a density in its linear predictor.
_LOCATION_STRUCTURES = ("ph", "po", "aft", "probit")
# Under these baselines, a left-truncated event stays informative about the scale in every limit.
_LIGHT_TAILED_BASELINES = ("exponential", "weibull", "gompertz")
# A singular value of the events' standardized design matrix below this counts as zero.
_RANK_TOLERANCE = 1e-8


def is_improper(parameter_prior: ParameterPrior) -> bool:
    """Return whether the prior has an infinite integral. A flat prior on (0, 1) is proper."""
    return isinstance(parameter_prior.prior, Flat) and not isinstance(
        parameter_prior.parameter, UnitInterval
    )


def _make_impropriety_error(parameter_priors: list[ParameterPrior], reason: str) -> DataError:
    labels = format_list(
        f"{parameter_prior.block}:{parameter_prior.term}" for parameter_prior in parameter_priors
    )
    return DataError(
        f"A flat prior on {labels} could leave the posterior improper: {reason}. Give a proper "
        'prior, such as "normal(0, 10)", or use the default.'
    )


def check_priors(
    fitted_model: FittedModel,
    assignment: PriorAssignment,
    preset: Preset | None,
    *,
    prior_only: bool,
) -> None:
    """Raise `DataError` if `preset` does not suit the model, or the posterior may be improper."""
    layout = fitted_model.estimate.layout
    data = fitted_model.require_training_data()
    if isinstance(preset, CvMatched):
        fitted_model.require_rate_mixture(allow_no_frailty=True)
        if layout.model.baseline.name == "weibull" and layout.structure.name != "aft":
            raise DataError('The cv-matched priors are on time ratios. Add structure="aft".')
    flat_parameters = {
        index: parameter_prior
        for index, parameter_prior in assignment.parameters.items()
        if is_improper(parameter_prior)
    }
    flat_effects = {
        effect: parameter_prior
        for effect, parameter_prior in assignment.effects.items()
        if is_improper(parameter_prior)
    }
    flat_priors = [*flat_parameters.values(), *flat_effects.values()]
    if not flat_priors:
        return
    if prior_only:
        raise DataError(
            "A flat prior is improper, so it has no draws. Give every parameter a proper prior."
        )
    if layout.model.cure or data.outcome.background is not None:
        raise _make_impropriety_error(
            flat_priors, "a cure fraction or a background hazard can explain every row by itself"
        )
    location_blocks = (
        layout.structure.blocks if layout.structure.name in _LOCATION_STRUCTURES else ()
    )
    other_effects = [
        parameter_prior
        for effect, parameter_prior in flat_effects.items()
        if effect.block not in location_blocks
    ]
    if other_effects:
        raise _make_impropriety_error(
            other_effects, "the likelihood can tend to a positive constant as such an effect grows"
        )
    scale_indices = _find_scale_parameters(layout)
    flat_shapes = [
        parameter_prior
        for index, parameter_prior in flat_parameters.items()
        if scale_indices != [index] or parameter_prior.is_derived
    ]
    if flat_shapes and not (layout.is_unimodal and fitted_model.estimate.status == "converged"):
        raise _make_impropriety_error(
            flat_shapes,
            "the likelihood can tend to a positive constant at a limit of such a parameter",
        )
    if not _has_identifying_events(
        layout, data, list(flat_effects), len(flat_shapes), has_flat_baseline=bool(flat_parameters)
    ):
        raise _make_impropriety_error(
            flat_priors,
            "the events observed from time 0 are too few or too collinear to identify them",
        )


def _find_scale_parameters(layout: ParameterLayout) -> list[int]:
    """Return the indices of the parameters that change when time is accelerated."""
    model = layout.model
    theta = build_generic_theta(len(model.parameters))
    accelerated = model.transform_baseline(model.baseline.accelerated, list(theta), np.array(1.0))
    return [] if accelerated is None else np.flatnonzero(np.array(accelerated) != theta).tolist()


def _has_identifying_events(
    layout: ParameterLayout,
    data: ModelData,
    flat_effects: list[Effect],
    flat_shape_count: int,
    *,
    has_flat_baseline: bool,
) -> bool:
    """Return whether the events identify every parameter that has a flat prior.

    The events must be at least as many as those parameters, and their design matrix must have full
    rank. It has an intercept for each stratum if `has_flat_baseline`.
    """
    outcome = data.outcome
    is_informative = outcome.is_exact | (outcome.is_interval_censored & (outcome.time > 0))
    if layout.frailty or layout.model.baseline.name not in _LIGHT_TAILED_BASELINES:
        is_informative &= outcome.start == 0
    columns = np.array([effect.column for effect in flat_effects], dtype=np.intp)
    matrix = data.covariates.matrix[np.ix_(columns + 1, is_informative)].T
    column_sds = np.sqrt(np.diag(data.covariance)[columns])
    matrix = (matrix + (layout.means - layout.reference)[columns]) / column_sds
    if has_flat_baseline:
        strata = data.covariates.stratum
        event_strata = np.zeros(len(matrix), np.intp) if strata is None else strata[is_informative]
        matrix = np.hstack([matrix, np.eye(layout.stratum_count)[event_strata]])
    column_count = matrix.shape[1]
    min_event_count = column_count + flat_shape_count * layout.stratum_count
    return bool(
        data.counts[is_informative].sum() >= min_event_count
        and np.linalg.matrix_rank(matrix, tol=_RANK_TOLERANCE) >= column_count
    )
