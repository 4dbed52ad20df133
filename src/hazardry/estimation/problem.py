"""Combines a model specification with its data into an identified optimization problem."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from hazardry.arrays import FloatArray
from hazardry.data.design import Design
from hazardry.data.model_data import ModelData
from hazardry.data.outcome import Outcome
from hazardry.data.partitions.partitioned_data import PartitionedData
from hazardry.errors import DataError, format_count, format_list, make_unknown_name_error
from hazardry.estimation.identification import (
    find_unidentified_effects,
    validate_frailty_identification,
)
from hazardry.estimation.objective import Objective
from hazardry.estimation.preconditioner import DataScales
from hazardry.estimation.search.subsampling import (
    INTERMEDIATE_SIZE_RATIO,
    MIN_SUBSAMPLING_RATIO,
    build_intermediate_blocks,
    compute_subsample_size,
    draw_subsample,
    scale_to_event_count,
)
from hazardry.estimation.spec import ModelSpec
from hazardry.likelihood.blocks import RowBlock, make_blocks
from hazardry.likelihood.factory import LikelihoodData
from hazardry.likelihood.frailty.grouping import build_grouping, with_random_slopes
from hazardry.model.baselines.spline import Spline
from hazardry.model.frailty.base import RANDOM_SLOPE_BLOCK
from hazardry.model.layout import Effect, ParameterLayout
from hazardry.model.structures import STRUCTURES, Structure
from hazardry.model.time_summaries import EventTimeSummary
from hazardry.numerics.failures import convert_numerical_errors
from hazardry.optimize.penalties import Penalty

# The optimizer decomposes a dense Hessian in every iteration, at a cost that is cubic in this.
MAX_COEFFICIENTS = 2000
# A smaller standard deviation of the log times means that they are all equal. The scale is then 1.
_MIN_LOG_TIME_SCALE = 1e-9
# The scale is at least this fraction of the standard deviation over all rows, in case the events
# are few or concentrated.
_MIN_SCALE_FRACTION = 0.5
# Added to the total exposure, so that the initial rate is finite.
_MIN_EXPOSURE = 1e-300


@dataclass(frozen=True, kw_only=True)
class EstimationProblem:
    """An identified model and its data. The weights are divided by `weight_scale`, their mean."""

    objective: Objective
    # The same model on a subsample, if there are many rows. The subsample splits groups, so with a
    # `grouping` only its `independent` likelihood is valid.
    subsample: Objective | None
    weight_scale: float
    unidentified_effects: tuple[Effect, ...]
    # Builds the blocks of a larger subsample. None unless the data far exceed the first subsample.
    build_intermediate_blocks: Callable[[], Sequence[RowBlock]] | None = None

    def transform(self, function: Callable[[Objective], Objective]) -> EstimationProblem:
        """Return the problem with `function` applied to the objective and to its subsample."""
        subsample = self.subsample and function(self.subsample)
        return dataclasses.replace(self, objective=function(self.objective), subsample=subsample)

    def with_layout(self, layout: ParameterLayout) -> EstimationProblem:
        """Return the problem of the model with this `layout`, on the same rows."""
        return self.transform(lambda objective: dataclasses.replace(objective, layout=layout))

    def with_penalties(self, *penalties: Penalty) -> EstimationProblem:
        """Return the problem with its penalties replaced by `penalties`."""
        return self.transform(lambda objective: dataclasses.replace(objective, penalties=penalties))


@convert_numerical_errors()
def build_problem(spec: ModelSpec, data: ModelData, reference: FloatArray) -> EstimationProblem:
    """Return the problem of fitting `spec` to `data`, without any unidentified effects.

    `reference` has the values of the design columns at which the baseline applies.
    """
    outcome, covariates = data.outcome, data.covariates
    weight_scale = float(data.weights.mean())
    weights = data.weights / weight_scale
    effects, fixed_effects = _split_effects(spec, data.design)

    # Each further stratum adds a copy of the baseline's parameters, which need rows as effects do.
    stratum_count = len(data.design.stratum_levels) or 1
    stratified_count = (stratum_count - 1) * len(spec.model.without_frailty().parameters)
    subsample_size = compute_subsample_size(len(effects) + stratified_count)
    subsample_indices, subsample_weights = None, weights
    if len(weights) > MIN_SUBSAMPLING_RATIO * subsample_size:
        subsample_indices, subsample_weights = draw_subsample(outcome, weights, subsample_size)
    partitioned_data = data if isinstance(data, PartitionedData) else None
    if partitioned_data:
        # The rows in memory are already a sample of the partitions.
        weights = weights * partitioned_data.summary.sample_weights
        subsample_indices = np.arange(len(weights))
        subsample_weights = scale_to_event_count(weights, outcome.has_event)
    subsample_outcome = outcome if subsample_indices is None else outcome.take(subsample_indices)

    times = _summarize_event_times(outcome, data.counts, subsample_outcome, subsample_weights)
    if partitioned_data and isinstance(spline := spec.model.baseline, Spline):
        log_event_times, counts = partitioned_data.summarize_event_times(len(spline.parameters))
        times = dataclasses.replace(times, log_event_times=log_event_times, counts=counts)
    model = with_random_slopes(spec.model, data.design, data.covariance)
    model = dataclasses.replace(model, baseline=model.baseline.fit_knots(times))
    names = [parameter.name for parameter in model.parameters]
    layout = ParameterLayout(
        model=model,
        effects=effects,
        fixed_effects=fixed_effects,
        fixed_parameters={
            names.index(name): value for name, value in spec.fixed.items() if name in names
        },
        stratum_count=stratum_count,
        means=data.design.means,
        reference=reference,
        metric=model.compute_metric(times),
    )
    _validate_parameter_count(layout, data)

    blocks = make_blocks(outcome, covariates, weights)
    grouping = build_grouping(model, data, weight_scale)
    if partitioned_data and grouping:
        is_individual = partitioned_data.summary.max_group_size <= 1
        grouping = dataclasses.replace(grouping, is_individual=is_individual)
    objective = Objective(
        layout=layout,
        data=LikelihoodData(blocks=blocks, grouping=grouping, weight_scale=weight_scale),
        scales=DataScales(times, data.covariance, float(data.counts.mean())),
    )
    subsample = build_intermediate = None
    if subsample_indices is not None:
        subsample = objective.with_blocks(
            make_blocks(subsample_outcome, covariates.take(subsample_indices), subsample_weights)
        )
        if len(weights) > INTERMEDIATE_SIZE_RATIO * len(subsample_indices):
            build_intermediate = functools.partial(
                build_intermediate_blocks, data, weights, subsample_size
            )

    unidentified_effects = find_unidentified_effects(subsample or objective)
    if unidentified_effects and subsample:
        # The subsample may only have missed a rare level.
        unidentified_effects = find_unidentified_effects(objective)
    if partitioned_data:
        likelihood_data = dataclasses.replace(
            objective.data, partitions=partitioned_data.partitions
        )
        objective = dataclasses.replace(objective, data=likelihood_data)
    problem = EstimationProblem(
        objective=objective,
        subsample=subsample,
        weight_scale=weight_scale,
        unidentified_effects=tuple(unidentified_effects),
        build_intermediate_blocks=build_intermediate,
    )
    if unidentified_effects:
        problem = problem.with_layout(_drop_effects(layout, unidentified_effects))
    validate_frailty_identification(
        problem.objective if grouping else problem.subsample or problem.objective
    )
    return problem


def label_effects(design: Design) -> dict[str, Effect]:
    """Return every effect of `design`, keyed by its "block:term" label."""
    column_indices = {name: index for index, name in enumerate(design.names)}
    return {
        f"{block}:{name}": Effect(block, column_indices[name])
        for block in design.blocks
        if block != RANDOM_SLOPE_BLOCK
        for name in design.get_block_columns(block)
    }


def find_offsets(spec: ModelSpec, design: Design) -> dict[Effect, float]:
    """Return the fixed coefficient of each offset() term in each block."""
    offsets = {}
    for term in (term for term in design.terms if term.is_offset):
        blocks = [block for block, terms in design.blocks.items() if term in terms.terms]
        if RANDOM_SLOPE_BLOCK in blocks:
            raise DataError(f"{term.name} has no coefficient to vary. Remove it from `slopes`.")
        shared_blocks = [block for block in blocks if block not in spec.terms]
        if len(shared_blocks) > 1:
            raise DataError(
                f"{term.name} would act in each of the blocks {format_list(shared_blocks)}. Give "
                f"it to one of them, as in terms={{{shared_blocks[-1]!r}: 'x + {term.name}'}}."
            )
        for block in blocks:
            # As in R, an offset adds to log time, whereas a positive time effect reduces it.
            offsets[Effect(block, design.names.index(term.name))] = -1.0 if block == "time" else 1.0
    return offsets


def _split_effects(spec: ModelSpec, design: Design) -> tuple[list[Effect], dict[Effect, float]]:
    """Return the effects to estimate, and the values of the fixed effects."""
    effects_by_label = label_effects(design)
    fixed_effects = find_offsets(spec, design)
    for label, value in spec.fixed.items():
        if ":" in label:
            if label not in effects_by_label:
                raise make_unknown_name_error("coefficient", label, effects_by_label)
            fixed_effects[effects_by_label[label]] = value
    names = design.names
    free_effects = [
        effect
        for effect in effects_by_label.values()
        if effect not in fixed_effects
        and names[effect.column] in spec.block_columns.get(effect.block, names)
    ]
    return free_effects, fixed_effects


def _validate_parameter_count(layout: ParameterLayout, data: ModelData) -> None:
    """Raise `DataError` if `layout` has no coefficients, or too many to estimate from `data`."""
    total_count = data.counts.sum()
    if layout.size > MAX_COEFFICIENTS:
        raise DataError(
            f"The model has {layout.size:,} parameters, but the limit is {MAX_COEFFICIENTS:,}. "
            "Use fewer terms or strata."
        )
    if layout.size > max(total_count, len(data.counts)):
        raise DataError(
            f"The model has {layout.size} parameters but the data only "
            f"{format_count(total_count, 'row')}. Use fewer terms or a simpler baseline."
        )
    if not layout.size:
        raise DataError(
            "`fixed` sets every parameter, which leaves nothing to fit. Remove one from `fixed`."
        )


def _drop_effects(layout: ParameterLayout, dropped_effects: list[Effect]) -> ParameterLayout:
    """Return `layout` without `dropped_effects`, with the structure of its remaining blocks."""
    effects = [effect for effect in layout.effects if effect not in dropped_effects]
    layout = dataclasses.replace(layout, effects=effects)
    empty_blocks = {effect.block for effect in dropped_effects} - set(layout.blocks)
    remaining_weights = {
        block: weights
        for block, weights in _get_predictor_weights(layout.structure).items()
        if block not in empty_blocks
    }
    for structure in STRUCTURES.values():
        if _get_predictor_weights(structure) == remaining_weights:
            return layout.with_structure(structure)
    return layout


def _get_predictor_weights(structure: Structure) -> Mapping[str, object]:
    return {name: block.predictor_weights for name, block in structure.blocks.items()}


def _summarize_event_times(
    outcome: Outcome, counts: FloatArray, subsample: Outcome, subsample_weights: FloatArray
) -> EventTimeSummary:
    """Return the event times of `outcome`, with an approximate Weibull fit to `subsample`.

    Knots need every event, but the subsample suffices for initial values and scales.
    """
    log_times, has_event = np.log(subsample.midpoints), subsample.has_event
    center, scale = _compute_mean_and_std(log_times[has_event], subsample_weights[has_event])
    scale = max(scale, _compute_mean_and_std(log_times, subsample_weights)[1] * _MIN_SCALE_FRACTION)
    scale = scale if scale > _MIN_LOG_TIME_SCALE else 1.0
    shape, max_log_time = 1 / scale, log_times.max()
    exposures = np.exp(shape * (log_times - max_log_time))
    if subsample.entry is not None:
        exposures *= 1 - (subsample.entry / np.exp(log_times)) ** shape
    rate = subsample_weights[has_event].sum() / (subsample_weights @ exposures + _MIN_EXPOSURE)
    return EventTimeSummary(
        log_event_times=np.log(outcome.midpoints[outcome.has_event]),
        counts=counts[outcome.has_event],
        log_rate=math.log(rate) / shape - max_log_time,
        shape=shape,
        center=center,
        scale=scale,
    )


def _compute_mean_and_std(values: FloatArray, weights: FloatArray) -> tuple[float, float]:
    mean = weights @ values / weights.sum()
    return float(mean), math.sqrt(weights @ (values - mean) ** 2 / weights.sum())
