"""Frailties that are predicted for a few groups, against the dense rule on all of them."""

import numpy as np
import pandas as pd
import pytest

import hazardry as hz
from hazardry.prediction.frailty.conditioning import linearize_group_frailties
from hazardry.prediction.frailty.group_effects import estimate_group_effects
from hazardry.runtime.context import entry_point


@pytest.fixture(scope="module")
def fitted_model():
    """A gamma frailty model. Groups 0 and 1 are large, and each of the others has three rows."""
    rng = np.random.default_rng(0)
    group = np.r_[np.arange(240) % 2, 2 + np.arange(30) // 3]
    x = rng.normal(size=len(group))
    time = rng.exponential(size=len(group)) * np.exp(rng.normal(size=12)[group] + 0.3 * x)
    entry = np.where(np.arange(len(group)) < 20, time / 2, 0)
    # On its own, the last group would be taken for start-stop data that lacks its `subject`.
    entry[-1], time[-1] = time[-2], 2 * time[-2]
    data = pd.DataFrame({"entry": entry, "time": time, "status": 1, "x": x, "group": group})
    return hz.fit("Surv(entry, time, status) ~ x", data, frailty="gamma", group="group")._model


@pytest.mark.parametrize("codes", [[1], [11], [7, 0, 7], []], ids=str)
@entry_point
def test_requested_groups_match_dense_rule_on_all_groups(fitted_model, codes):
    expected = estimate_group_effects(fitted_model, np.array([0.5]))
    frailty = linearize_group_frailties(
        fitted_model, is_averaged=True, requested_groups=np.array(codes, int)
    )
    assert frailty.effects[codes] == pytest.approx(expected.predictions[codes], abs=1e-10)
    assert frailty.jacobian[codes] == pytest.approx(expected.jacobian[codes], abs=1e-9)
    assert frailty.covariance_factors[codes] ** 2 == pytest.approx(expected.covariances[codes])
    assert frailty.error_set_count == 12
    assert np.isnan(frailty.effects[5]).all()
