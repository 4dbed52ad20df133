"""Assignment of a prior to each free parameter: the user's, a preset's or the default."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from hazardry import priors
from hazardry.arrays import FloatArray
from hazardry.data.design import Design
from hazardry.errors import DataError
from hazardry.estimation.objective import Objective
from hazardry.model.cure import CURE, INTERCEPT
from hazardry.model.layout import Effect, ParameterLayout
from hazardry.model.parameters import Parameter, Positive, Real, UnitInterval
from hazardry.priors import CvMatched, Muse, Preset, Prior

# The default prior standard deviation of an effect, per standard deviation of its column.
_EFFECT_SD = 2.5
# The same for an effect on a shape, or one that the data may identify only weakly.
_NARROW_EFFECT_SD = 1.0
# The default prior standard deviation of the log of a rate.
_LOG_RATE_SD = 3.0
# The default prior standard deviation of the log of a shape.
_LOG_SHAPE_SD = 1.5
# The prior of the preset `Muse` on a positive baseline parameter.
_MUSE_POSITIVE_PRIOR = priors.Gamma(10, 10)
# The prior of the preset `Muse` on a real parameter or an effect.
_MUSE_REAL_PRIOR = priors.Normal(0, 10)
# A difference of a derived parameter that is smaller than this is rounding error.
_LINEARITY_TOLERANCE = 1e-9


@dataclass(frozen=True)
class ParameterPrior:
    """The prior of one free coefficient, or of one baseline parameter in every stratum."""

    block: str
    term: str
    prior: Prior | CvMatched
    # The prior applies to the value of this parameter raised to `power`.
    parameter: Parameter
    power: float = 1
    is_default: bool = False
    # Whether the prior applies to the baseline's derived parameter, in place of this one.
    is_derived: bool = False


@dataclass(frozen=True)
class PriorAssignment:
    """A model's priors, by parameter index and by effect.

    A default prior applies to a baseline parameter as it is estimated, and any other prior to its
    value at the reference profile.
    """

    parameters: Mapping[int, ParameterPrior]
    effects: Mapping[Effect, ParameterPrior]
    # Default priors on correlated parameters, such as a spline's, apply to
    # `(theta - center) @ whitening_matrix`.
    center: FloatArray
    whitening_matrix: FloatArray
    # Every key of `priors` that would have matched a parameter of this model.
    valid_names: tuple[str, ...]

    @property
    def priors(self) -> list[ParameterPrior]:
        """All the priors, in the order of the coefficient table."""
        parameter_priors = [*self.parameters.values(), *self.effects.values()]
        return sorted(
            parameter_priors, key=lambda parameter_prior: parameter_prior.block == "frailty"
        )


class _PriorLookup:
    """The user's priors by name, with an ordered record of every name that was looked up."""

    def __init__(self, named_priors: Mapping[str, Prior]) -> None:
        self._named_priors = named_priors
        self.valid_names: dict[str, None] = {}

    def find_prior(self, *names: str) -> Prior | None:
        """Return the prior of the first of `names` that has one. List the most specific first."""
        self.valid_names |= dict.fromkeys(names)
        return next((self._named_priors[x] for x in names if x in self._named_priors), None)


def assign_priors(
    objective: Objective, design: Design, preset: Preset | None, named_priors: Mapping[str, Prior]
) -> PriorAssignment:
    """Return the prior of each free parameter, from `named_priors`, `preset` or the defaults.

    Names in `named_priors` that match no parameter of this model are ignored.
    """
    layout = objective.layout
    lookup = _PriorLookup(named_priors)
    parameters = _assign_baseline_priors(layout, preset, lookup)
    unassigned = [
        index for index in layout.without_frailty[0].free_parameters if index not in parameters
    ]
    default_priors, center, whitening_matrix = _build_default_baseline_priors(objective, unassigned)
    parameters |= default_priors | _assign_frailty_priors(layout, preset, lookup)
    # An unqualified name refers to a parameter first, then to a block, and only then to a term.
    reserved_names = set(lookup.valid_names) | {"effects"}
    effects = {}
    for effect in layout.effects:
        block, column = effect.block, design.names[effect.column]
        terms = [term.name for term in design.blocks[block].terms if column in term.columns]
        labels = list(dict.fromkeys([column, *terms]))
        names = [f"{prefix}:{label}" for prefix in (block, "*") for label in labels]
        names += [label for label in labels if label not in reserved_names | design.blocks.keys()]
        names += [f"{block}:*", *({block} - reserved_names), "effects"]
        requested_prior = lookup.find_prior(*names) or _get_preset_real_prior(preset)
        prior = requested_prior or priors.Normal(0, _compute_default_effect_sd(objective, effect))
        effects[effect] = ParameterPrior(
            block, column, prior, Real(column), is_default=not requested_prior
        )
    assignment = PriorAssignment(
        dict(sorted(parameters.items())),
        effects,
        center,
        whitening_matrix,
        tuple(lookup.valid_names),
    )
    for parameter_prior in assignment.priors:
        _check_support(parameter_prior)
    return assignment


def _get_preset_real_prior(preset: Preset | None) -> Prior | None:
    """Return the prior that `preset` gives to a real-valued parameter."""
    if preset is None:
        return None
    return _MUSE_REAL_PRIOR if isinstance(preset, Muse) else priors.Flat()


def _compute_default_effect_sd(objective: Objective, effect: Effect) -> float:
    """Return the default prior standard deviation of `effect`, in the units of its column."""
    layout = objective.layout
    column_sd = math.sqrt(objective.scales.covariance[effect.column, effect.column])
    if effect.block in (*layout.structure.blocks, CURE):
        # With all three blocks, the data may leave an effect on time almost unidentified.
        is_weakly_identified = effect.block == "time" and len(layout.structure.blocks) == 3
        return (_NARROW_EFFECT_SD if is_weakly_identified else _EFFECT_SD) / column_sd
    parameter_index = layout.ancillary_blocks[effect.block]
    return _NARROW_EFFECT_SD / column_sd / math.sqrt(np.diag(layout.metric)[parameter_index])


def _assign_baseline_priors(
    layout: ParameterLayout, preset: Preset | None, lookup: _PriorLookup
) -> dict[int, ParameterPrior]:
    """Return the priors that the user or `preset` gives to the baseline and the cure intercept."""
    baseline = layout.model.baseline
    free_parameters = {
        index: layout.model.parameters[index] for index in layout.without_frailty[0].free_parameters
    }
    named_priors = {
        index: lookup.find_prior(f"{CURE}:{INTERCEPT}")
        if parameter.name == CURE
        else lookup.find_prior(f"baseline:{parameter.name}", parameter.name)
        for index, parameter in free_parameters.items()
    }
    parameter_priors = {}
    for index, parameter in free_parameters.items():
        prior = named_priors[index]
        if not prior and parameter.name != CURE:
            prior = lookup.find_prior("baseline")
        if not prior and isinstance(preset, CvMatched):
            prior = preset.shape if index else priors.Flat()
        elif not prior and preset:
            prior = (
                _MUSE_POSITIVE_PRIOR if parameter.is_log_scale else _get_preset_real_prior(preset)
            )
        if prior:
            parameter_priors[index] = ParameterPrior("baseline", parameter.name, prior, parameter)
    for parameter in baseline.derived_parameters:
        prior = lookup.find_prior(f"baseline:{parameter.name}", parameter.name)
        replaceable = [
            index for index in _find_replaceable_parameters(layout) if not named_priors[index]
        ]
        if not prior and isinstance(preset, Muse) and parameter.name == "eta":
            replaces_rho = replaceable and free_parameters[replaceable[0]].name == "rho"
            if replaces_rho and not lookup.find_prior("baseline"):
                prior = _MUSE_POSITIVE_PRIOR
        if prior and not replaceable:
            raise DataError(
                f"{parameter.name} is derived from the other parameters of the {baseline.name} "
                "baseline, which all have a prior or are fixed. Remove one of them from `priors`."
            )
        if prior:
            parameter_priors[replaceable[0]] = ParameterPrior(
                "baseline", parameter.name, prior, parameter, is_derived=True
            )
    return parameter_priors


def _find_replaceable_parameters(layout: ParameterLayout) -> list[int]:
    """Return the indices, last first, of the free parameters that the derived one can replace.

    The derived parameter must be a non-constant linear function of such a parameter.
    """
    model = layout.model.without_frailty()
    identity = np.eye(len(model.parameters))
    indices = []
    for index in reversed(layout.without_frailty[0].free_parameters):
        # Three equally spaced points along this parameter's axis.
        theta = build_generic_theta(len(identity))[:, None] + np.outer(identity[index], range(3))
        first_step, second_step = np.diff(model.derive_parameters(list(theta))[0])
        if abs(first_step) > _LINEARITY_TOLERANCE > abs(first_step - second_step):
            indices.append(index)
    return indices


def build_generic_theta(parameter_count: int) -> FloatArray:
    """Return arbitrary, distinct and nonzero parameter values at which to probe a transform."""
    return 0.3 + 0.1 * np.arange(parameter_count)


def _build_default_baseline_priors(
    objective: Objective, indices: list[int]
) -> tuple[dict[int, ParameterPrior], FloatArray, FloatArray]:
    """Return default priors for the parameters at `indices`, with their center and whitening.

    The priors are normal on the unconstrained scale. They are centered at a rough estimate, which
    makes them equivariant to the unit of time.
    """
    layout, model = objective.layout, objective.layout.model
    candidates = np.array(model.build_prior_centers(objective.scales.times), dtype=float)
    log_likelihoods = (
        objective.likelihood.independent(objective.starts.to_points(candidates)).values
        if len(candidates) > 1
        else [0]
    )
    theta = candidates[np.argmax(log_likelihoods)]
    rescaled_theta = model.transform_baseline(
        model.baseline.rescale_time_unit, list(theta), np.array(1.0)
    )
    # If the baseline's profile is far from the data, its prior must also cover the effects' shifts.
    shift_sds = [
        layout.compute_mean_offsets(effect.block)[effect.column]
        * _compute_default_effect_sd(objective, effect)
        for effect in layout.effects
    ]
    log_rate_sd = math.hypot(_LOG_RATE_SD * max(objective.scales.times.scale, 1), *shift_sds)
    cholesky_factor = np.linalg.cholesky(layout.metric[np.ix_(indices, indices)])
    is_correlated = np.count_nonzero(cholesky_factor) > len(indices)
    center, whitening_matrix = np.zeros(len(theta)), np.eye(len(theta))
    if is_correlated:
        center[indices] = theta[indices]
        whitening_matrix[np.ix_(indices, indices)] = cholesky_factor
    parameter_priors = {}
    for index, metric_scale in zip(indices, np.diag(cholesky_factor), strict=True):
        parameter = model.parameters[index]
        if rescaled_theta is None:
            # Without a time-scale parameter, all but the slope in log time act as rates.
            is_rate = not _affects_sharpness(layout, theta, index)
        else:
            is_rate = bool(rescaled_theta[index] != theta[index])
        sd = log_rate_sd if is_rate and parameter.name != CURE else _LOG_SHAPE_SD
        prior_class = priors.LogNormal if parameter.is_log_scale else priors.Normal
        prior = (
            prior_class(0, sd)
            if is_correlated
            else prior_class(float(theta[index]), float(sd / metric_scale))
        )
        term = (
            f"spline direction {indices.index(index)}"
            if is_correlated and parameter.name != CURE
            else parameter.name
        )
        parameter_priors[index] = ParameterPrior(
            "baseline", term, prior, parameter, is_default=True
        )
    return parameter_priors, center, whitening_matrix


def _affects_sharpness(layout: ParameterLayout, theta: FloatArray, index: int) -> bool:
    """Return whether a unit step in `theta[index]` changes the baseline's slope in log time."""
    points = theta[:, None] + np.outer(np.arange(len(theta)) == index, [0, 1])
    before, after = layout.model.compute_log_sharpness(points)
    return bool(before != after)


def _assign_frailty_priors(
    layout: ParameterLayout, preset: Preset | None, lookup: _PriorLookup
) -> dict[int, ParameterPrior]:
    """Return the priors of the frailty's free parameters, including the defaults.

    A prior on a variance may be given on "sigma" or "theta" instead, which are powers of it.
    """
    if not (frailty := layout.frailty):
        return {}
    parameter_priors = {}
    reserved_names = set(lookup.valid_names)
    for index in layout.free_parameters:
        if index < layout.model.frailty_slice.start:
            continue
        parameter = layout.model.parameters[index]
        # The default prior applies to the first name.
        powers_by_name = {parameter.name: 1.0}
        default_prior: Prior = (
            priors.Flat() if isinstance(parameter, UnitInterval) else priors.Normal(0, 1)
        )
        if isinstance(parameter, Positive):
            sigma_name = "sigma" + "".join(parameter.name.partition("[")[1:])
            powers_by_name = {sigma_name: 0.5} | powers_by_name
            default_prior = priors.HalfNormal(1)
            if not frailty.distribution.random_slopes:
                is_inverse = frailty.distribution.name in ("gamma", "invgamma")
                powers_by_name["theta"] = -1 if is_inverse else 1
        named_priors = {
            name: named_prior
            for name in powers_by_name
            if (named_prior := lookup.find_prior(f"frailty:{name}", *({name} - reserved_names)))
        }
        if len(named_priors) > 1:
            raise DataError(
                f"`priors` has {' and '.join(named_priors)}, which are forms of one parameter. "
                "Keep only one of them."
            )
        name = next(iter(named_priors or powers_by_name))
        prior = named_priors.get(name)
        if not prior and not isinstance(parameter, Real):
            prior = lookup.find_prior("frailty")
        if not prior and isinstance(preset, CvMatched):
            parameter_priors[index] = ParameterPrior("frailty", "cv", preset, parameter)
        else:
            parameter_priors[index] = ParameterPrior(
                "frailty",
                name,
                prior or default_prior,
                parameter,
                powers_by_name[name],
                is_default=not prior,
            )
    return parameter_priors


def _check_support(parameter_prior: ParameterPrior) -> None:
    """Raise `DataError` if a real-valued parameter has a prior on positive values only."""
    prior = parameter_prior.prior
    if (
        isinstance(prior, Prior)
        and prior.has_positive_support
        and isinstance(parameter_prior.parameter, Real)
    ):
        raise DataError(
            f"{parameter_prior.block}:{parameter_prior.term} may be negative, but the prior "
            f"{prior} allows only values above 0. Use a normal, student_t or flat prior."
        )
