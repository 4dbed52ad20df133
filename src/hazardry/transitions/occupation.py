"""Computes state occupation probabilities from the cumulative hazards of the transitions.

Only the increments of the cumulative hazards over short steps are used. So a hazard may be
infinite at time 0, and the probabilities sum to 1 exactly. Arrays of `increments` have shape
(transition_count, step_count, curve_count).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.signal import fftconvolve

from hazardry.arrays import FloatArray
from hazardry.errors import FitError

# From times to cumulative hazards with shape (transition_count, time_count, curve_count).
type CumulativeHazardFunction = Callable[[FloatArray], FloatArray]

# The limit on one subject's number of transitions, which is otherwise unbounded in a cyclic model.
MAX_PATH_LENGTH = 1000
# The forward solver's grid is uniform in this root of the elapsed time, so it is finest at the
# start, where a hazard may be singular.
_GRID_EXPONENT = 4
# The forward solver evaluates H at every half step.
FORWARD_EVALUATIONS_PER_STEP = 2
# The reset solver has no extrapolation, and divides each step by this instead.
_RESET_GRID_REFINEMENT = 8
# It evaluates H at every half step of that finer grid.
RESET_EVALUATIONS_PER_STEP = 2 * _RESET_GRID_REFINEMENT
# Its grid must be uniform, so only times within this ratio of each other share a grid.
_TIME_BAND_RATIO = 8
# All the shorter times share the grid of this band, which bounds the number of grids.
_MAX_TIME_BAND = 20
# Longer paths are ignored once their probability is below this.
_NEGLIGIBLE_PROBABILITY = 1e-12
# Replaces an increment that has overflowed. The source state is left with certainty either way.
_MAX_INCREMENT = 1e100
# Prevents division by 0 if every requested time is the start time.
_MIN_TIME_SPAN = 1e-300


@dataclass(frozen=True)
class TransitionGraph:
    """The directed graph of a multi-state model, whose states are numbered from 0."""

    state_count: int
    # The source and destination state of each transition.
    edges: Sequence[tuple[int, int]]

    @property
    def source_matrix(self) -> FloatArray:
        """The indicator of each transition's source, shape (state_count, transition_count)."""
        return np.eye(self.state_count)[:, [source for source, _ in self.edges]]

    @property
    def destination_matrix(self) -> FloatArray:
        """The indicator of each transition's destination, shape (state_count, transition_count)."""
        return np.eye(self.state_count)[:, [destination for _, destination in self.edges]]

    def get_outgoing(self, state: int) -> list[int]:
        """Return the indices of the transitions that leave `state`."""
        return [index for index, (source, _) in enumerate(self.edges) if source == state]

    def has_only_competing_risks(self, state: int) -> bool:
        """Return whether every transition from `state` leads to an absorbing state."""
        return not any(
            self.get_outgoing(self.edges[index][1]) for index in self.get_outgoing(state)
        )


def _compute_increments(
    cumulative_hazards: CumulativeHazardFunction, times: FloatArray
) -> FloatArray:
    increments = np.diff(cumulative_hazards(times), axis=1)
    return np.nan_to_num(increments, nan=_MAX_INCREMENT).clip(0, _MAX_INCREMENT)


def _sum_competing_increments(graph: TransitionGraph, increments: FloatArray) -> FloatArray:
    """Return, for each transition, the sum of the `increments` of all that share its source."""
    return np.tensordot(graph.source_matrix.T @ graph.source_matrix, increments, 1)


def _compute_step_probabilities(graph: TransitionGraph, increments: FloatArray) -> FloatArray:
    """Return each transition's probability in each step, given its source at the step's start."""
    totals = _sum_competing_increments(graph, increments)
    return np.where(totals > 0, -np.expm1(-totals) / totals, 0) * increments


def _compute_first_exit_probabilities(graph: TransitionGraph, increments: FloatArray) -> FloatArray:
    """Return the joint distribution of the transition and step that end a sojourn from step 0."""
    totals = _sum_competing_increments(graph, increments)
    cumulative = np.cumulative_sum(totals[:, :-1], axis=1, include_initial=True)
    return np.asarray(np.exp(-cumulative) * _compute_step_probabilities(graph, increments))


def _accumulate_flows(graph: TransitionGraph, start_state: int, flows: FloatArray) -> FloatArray:
    """Return the state probabilities, with shape (state_count, step_count + 1, curve_count).

    `flows` is the expected number of each transition in each step.
    """
    net_flows = np.tensordot(graph.destination_matrix - graph.source_matrix, flows, 1)
    probabilities = np.cumulative_sum(net_flows, axis=1, include_initial=True)
    probabilities[start_state] += 1
    return np.asarray(probabilities)


def _solve_markov(graph: TransitionGraph, start_state: int, increments: FloatArray) -> FloatArray:
    """Return the state probabilities, with shape (state_count, step_count + 1, curve_count).

    A transition within a step occurs at its midpoint, and may be followed by one more.
    """
    if graph.has_only_competing_risks(start_state):
        is_outgoing = graph.source_matrix[start_state, :, None, None]
        flows = _compute_first_exit_probabilities(graph, increments) * is_outgoing
        probabilities = _accumulate_flows(graph, start_state, flows)
        # One minus the flows would lose a small probability, and its derivatives, to rounding.
        total_increments = (increments * is_outgoing).sum(axis=0)
        probabilities[start_state, 1:] = np.exp(-np.cumsum(total_increments, axis=0))
        return probabilities
    full_step = _compute_step_probabilities(graph, increments)
    half_step = _compute_step_probabilities(graph, increments / 2)
    sources, destinations = graph.source_matrix.T, graph.destination_matrix
    successor_matrix = sources @ destinations
    incidence_matrix = destinations - sources.T
    _, step_count, curve_count = increments.shape
    probabilities = np.zeros((step_count + 1, graph.state_count, curve_count))
    probabilities[0, start_state] = 1
    for i in range(step_count):
        first_flows = full_step[:, i] * (sources @ probabilities[i])
        second_flows = half_step[:, i] * (successor_matrix @ first_flows)
        probabilities[i + 1] = probabilities[i] + incidence_matrix @ (first_flows + second_flows)
    return probabilities.transpose(1, 0, 2)


def _stack_with_integrals(probabilities: FloatArray, times: FloatArray) -> FloatArray:
    """Stack `probabilities` with their cumulative trapezoid integrals over `times`."""
    areas = (probabilities[:, 1:] + probabilities[:, :-1]) * np.diff(times)[:, None] / 2
    return np.array([probabilities, np.cumulative_sum(areas, axis=1, include_initial=True)])


def solve_clock_forward(
    graph: TransitionGraph,
    cumulative_hazards: CumulativeHazardFunction,
    start_state: int,
    start_time: float,
    times: FloatArray,
    step_count: int,
) -> FloatArray:
    """Return the probabilities and lengths of stay, when hazards depend on the total time.

    The result has shape (2, state_count, time_count, curve_count), and is conditional on being in
    `start_state` at `start_time`.
    """
    span = max(times.max() - start_time, _MIN_TIME_SPAN)
    requested_nodes = ((times - start_time) / span) ** (1 / _GRID_EXPONENT)
    coarse_nodes = np.union1d(np.linspace(0, 1, step_count + 1), requested_nodes)
    half_indices = np.arange(2 * len(coarse_nodes) - 1) / 2
    fine_nodes = np.interp(half_indices, range(len(coarse_nodes)), coarse_nodes)
    grid = start_time + span * fine_nodes**_GRID_EXPONENT
    increments = _compute_increments(cumulative_hazards, grid)
    coarse_increments = increments[:, ::2] + increments[:, 1::2]
    fine = _stack_with_integrals(_solve_markov(graph, start_state, increments), grid)
    coarse = _stack_with_integrals(_solve_markov(graph, start_state, coarse_increments), grid[::2])
    indices = np.searchsorted(coarse_nodes, requested_nodes)
    fine, coarse = fine[:, :, 2 * indices], coarse[:, :, indices]
    # Richardson extrapolation: halving the step divides the error by 4.
    extrapolated = np.maximum((4 * fine - coarse) / 3, 0)
    normalization = np.nan_to_num(fine.sum(axis=1) / extrapolated.sum(axis=1))
    return np.asarray(extrapolated * normalization[:, None])


def solve_clock_reset(
    graph: TransitionGraph,
    cumulative_hazards: CumulativeHazardFunction,
    start_state: int,
    start_time: float,
    times: FloatArray,
    step_count: int,
) -> FloatArray:
    """Return the probabilities and lengths of stay, when hazards depend on the time in the state.

    The result has shape (2, state_count, time_count, curve_count), and is conditional on entering
    `start_state` at `start_time`.
    """
    elapsed = times - start_time
    if graph.has_only_competing_risks(start_state):
        return solve_clock_forward(graph, cumulative_hazards, start_state, 0, elapsed, step_count)
    bands = np.floor(np.log(elapsed.max() / elapsed) / np.log(_TIME_BAND_RATIO))
    bands = np.nan_to_num(bands.clip(max=_MAX_TIME_BAND))
    result = None
    for band in np.unique(bands):
        is_in_band = bands == band
        span = max(elapsed[is_in_band].max(), _MIN_TIME_SPAN)
        grid = np.linspace(0, span, _RESET_GRID_REFINEMENT * step_count + 1)
        probabilities = _solve_semi_markov(graph, cumulative_hazards, start_state, grid)
        values = _stack_with_integrals(probabilities, grid)
        if result is None:
            result = np.empty((2, graph.state_count, len(times), values.shape[3]))
        positions = elapsed[is_in_band] / grid[1]
        indices = np.minimum(positions.astype(int), len(grid) - 2)
        left, right = values[:, :, indices], values[:, :, indices + 1]
        result[:, :, is_in_band] = left + (positions - indices)[:, None] * (right - left)
    return np.asarray(result).clip(min=0)


def _solve_semi_markov(
    graph: TransitionGraph,
    cumulative_hazards: CumulativeHazardFunction,
    start_state: int,
    grid: FloatArray,
) -> FloatArray:
    """Return the state probabilities on a uniform `grid`, by summing over the path length.

    Each further transition is a convolution of the arrivals with the distribution of a sojourn.
    A transition within a step occurs at its midpoint.
    """
    half_step_grid = np.linspace(0, grid[-1], 2 * len(grid) - 1)
    half_step_exits = _compute_first_exit_probabilities(
        graph, _compute_increments(cumulative_hazards, half_step_grid)
    )
    # The exit probabilities in each step, for a sojourn that starts at a midpoint.
    midpoint_exits = half_step_exits[:, ::2].copy()
    midpoint_exits[:, 1:] += half_step_exits[:, 1:-1:2]
    is_outgoing = graph.source_matrix[start_state, :, None, None]
    flows = total_flows = (half_step_exits[:, ::2] + half_step_exits[:, 1::2]) * is_outgoing
    successor_matrix = graph.source_matrix.T @ graph.destination_matrix
    for _ in range(MAX_PATH_LENGTH):
        arrivals = np.tensordot(successor_matrix, flows, 1)
        active = np.flatnonzero(arrivals.sum(axis=1).max(axis=1) > _NEGLIGIBLE_PROBABILITY)
        if not len(active):
            return _accumulate_flows(graph, start_state, total_flows)
        flows = np.zeros_like(flows)
        convolution = fftconvolve(arrivals[active], midpoint_exits[active], axes=1)
        flows[active] = convolution[:, : flows.shape[1]]
        total_flows = total_flows + flows
    raise FitError(
        f"Subjects make more than {MAX_PATH_LENGTH:,} transitions by the last of `times`. "
        "Pass earlier times."
    )
