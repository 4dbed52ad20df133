"""Every estimator applies the same checks to its input data."""

import numpy as np
import pytest
from registry import RELATIVE_SURVIVAL_OPTIONS
from support import simulate_trial

import hazardry as hz

ENTRY_POINTS = {
    "fit": hz.fit,
    "compare": lambda *arguments: hz.compare(*arguments, baselines="weibull"),
    "select": hz.select,
    "cox": hz.cox,
    "kaplan_meier": hz.kaplan_meier,
    "logrank": hz.logrank,
    "pohar_perme": lambda *arguments: hz.pohar_perme(
        *arguments, times=1, **RELATIVE_SURVIVAL_OPTIONS
    ),
    "competing_risks": hz.competing_risks,
    "aalen_johansen": lambda *arguments: hz.aalen_johansen(*arguments, times=1),
}


@pytest.mark.parametrize("name", ENTRY_POINTS)
def test_every_entry_point_runs_the_same_checks(name):
    data = simulate_trial(60).assign(
        age=60.0, sex="f", year=2000, CNSR=lambda rows: 1 - rows.status
    )
    invalid_data_by_message = {
        "letter case": data.assign(arm=data.arm.mask(data.index == 3, "Drug")),
        "looks like numbers": data.assign(arm=(data.index % 3).map("{}0%".format)),
        "negative": data.assign(time=data.time.mask(data.index == 3, -1)),
    }
    for message, invalid_data in invalid_data_by_message.items():
        with pytest.raises(hz.DataError, match=message):
            ENTRY_POINTS[name]("Surv(time, status) ~ arm", invalid_data)
    with pytest.raises(hz.DataError, match="CDISC"):
        ENTRY_POINTS[name]("Surv(time, CNSR) ~ arm", data)
    sentinel_data = data.assign(grade=np.where(data.index < 6, 99, data.index % 3))
    with pytest.warns(hz.DataWarning, match="extreme value 99 in 6 rows"):
        ENTRY_POINTS[name]("Surv(time, status) ~ grade", sentinel_data)
