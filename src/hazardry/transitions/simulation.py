"""Simulates subjects' paths through a multi-state model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from hazardry.arrays import FloatArray
from hazardry.data.design import Covariates
from hazardry.errors import DataError
from hazardry.prediction.curves.parameter_values import ParameterValues
from hazardry.simulation.failure_times import draw_failure_times
from hazardry.transitions.occupation import MAX_PATH_LENGTH, TransitionGraph


def draw_sojourns(
    graph: TransitionGraph,
    models: Sequence[tuple[ParameterValues, Covariates]],
    start_state: int,
    censoring_times: FloatArray,
    rng: np.random.Generator,
    *,
    is_clock_reset: bool,
) -> FloatArray:
    """Draw each subject's sojourns, from `start_state` until absorption or censoring.

    Args:
        models: The parameters and the subjects' covariates, for each transition of `graph`.
        is_clock_reset: Whether the clock restarts on entry to each state.

    Returns:
        An array with shape (5, record_count), with one record for each sojourn and possible
        transition. It holds the subject, transition, entry time, exit time and event indicator.
    """
    subject_count = len(censoring_times)
    states = np.full(subject_count, start_state)
    current_times = np.zeros(subject_count)
    is_active = np.ones(subject_count, bool)
    chunks = [np.zeros((5, 0))]
    for _ in range(MAX_PATH_LENGTH):
        previous_states = states.copy()
        has_transitioned = np.zeros_like(is_active)
        for source in np.unique(states[is_active]):
            if not (outgoing := graph.get_outgoing(source)):
                continue
            subjects = np.flatnonzero(is_active & (previous_states == source))
            entry_times = current_times[subjects]
            latent_times = []
            for parameter_values, covariates in (models[transition] for transition in outgoing):
                clock_entries = np.zeros(len(subjects)) if is_clock_reset else entry_times
                clock_times = draw_failure_times(
                    parameter_values, covariates.take(subjects).take, clock_entries, None, rng
                )
                latent_times.append(clock_times + entry_times if is_clock_reset else clock_times)
            earliest = np.argmin(latent_times, axis=0)
            exit_times = np.minimum(np.min(latent_times, axis=0), censoring_times[subjects])
            if not np.isfinite(exit_times).all():
                raise DataError(
                    "In this model some subjects never leave their state. Pass `end` to limit "
                    "the follow-up."
                )
            for i, transition in enumerate(outgoing):
                is_event = (earliest == i) & (latent_times[i] < censoring_times[subjects])
                transitions = np.full(len(subjects), transition)
                chunks.append(np.array([subjects, transitions, entry_times, exit_times, is_event]))
                states[subjects[is_event]] = graph.edges[transition][1]
                has_transitioned[subjects[is_event]] = True
            current_times[subjects] = exit_times
        is_active = has_transitioned
        if not is_active.any():
            records = np.hstack(chunks)
            # Sort by subject, then by entry time, then by transition.
            return np.asarray(records[:, np.lexsort(records[[1, 2, 0]])])
    raise DataError(
        f"Some subjects make more than {MAX_PATH_LENGTH:,} transitions. Pass an earlier `end`."
    )


def tabulate_sojourns(
    records: FloatArray, graph: TransitionGraph, states: Sequence[Any], *, is_competing_risks: bool
) -> pd.DataFrame:
    """Return the `records` of `draw_sojourns` as a table in the format that a fit reads.

    It has one row per record, or with `is_competing_risks` one row per subject, with its
    time and cause.
    """
    subjects, transitions, status = records[[0, 1, 4]].astype(int)
    state_names = pd.Index(states, dtype=object)
    sources, destinations = np.array(graph.edges)[transitions].T
    table = pd.DataFrame(
        {"id": subjects + 1, "from": state_names[sources], "to": state_names[destinations]}
    )
    table = table.assign(entry=records[2], time=records[3], status=status)
    if not is_competing_risks:
        return table
    table = table.assign(cause=table.to.where(status == 1)).groupby("id")[["time", "cause"]].first()
    return table.assign(cause=table.cause.fillna("censored")).reset_index(drop=True)
