"""Data and helpers that the competing risks and multi-state tests share."""

import numpy as np
from support import load_dataset


def read_mgus():
    """Return the MGUS data, with `cause` 1 for progression, 2 for death and 0 for censoring."""
    data = load_dataset("mgus2")
    months = data.ptime.where(data.pstat == 1, data.futime)
    cause = np.where(data.pstat, 1, 2 * data.death)
    return data.assign(months=months, years=months / 12, cause=cause)


def to_state_matrix(table):
    """Return the estimates of `table` with shape `(time_count, state_count)`."""
    return table.estimate.to_numpy().reshape(table.state.nunique(), -1).T
