"""Aalen-Johansen estimates and multi-state probabilities against results from R."""

import numpy as np
import pytest
from multistate_data import read_mgus, to_state_matrix
from peers import load_peer_cases
from support import load_dataset

import hazardry as hz


@pytest.mark.parametrize("case", load_peer_cases("aj"))
def test_aalen_johansen_matches_r(case):
    for terms in ("1", "sex"):
        table = hz.aalen_johansen(
            f"Surv(months, cause) ~ {terms}", read_mgus(), times=case["times"]
        )
        for group, rows in table.groupby("sex" if terms == "sex" else "row"):
            reference = case["groups"][group]
            expected = np.ravel([reference[name] for name in ("event_free", "cif_1", "cif_2")])
            assert rows.estimate.to_numpy() == pytest.approx(expected, abs=1e-10)
            expected_std_errors = np.ravel([reference["se_cif_1"], reference["se_cif_2"]])
            assert rows.std_error[5:].to_numpy() == pytest.approx(expected_std_errors, rel=1e-8)


@pytest.mark.parametrize(
    "case",
    [
        param
        for param in load_peer_cases("multistate")
        if not param.values[0] or "fits" in param.values[0]
    ],
)
def test_state_probabilities_match_flexsurv(case):
    clock, baseline = case["id"].split("-")[-1], case["baseline"].replace("exp", "exponential")
    formula = "Surv(Tstart, Tstop, status) ~ 1"
    model = hz.multistate(formula, load_dataset(case["data"]), baseline=baseline, clock=clock)
    assert model.log_likelihood == pytest.approx(case["loglik"], abs=1e-5)
    # The flexsurv values for a reset clock are estimated from 200,000 simulated paths.
    tolerance = 1e-5 if clock == "forward" else 0.003
    for state_index, start in enumerate(model.states):
        request = {"times": case["times"], "start": start, "average": True}
        probabilities, lengths = (
            to_state_matrix(model.predict(quantity, **request))
            for quantity in ("probability", "length_of_stay")
        )
        assert probabilities == pytest.approx(
            np.array(case["pmatrix"])[:, state_index], abs=tolerance
        )
        if clock == "forward" or state_index == 0:
            expected = np.array(case["totlos"]).reshape(3, -1, 3)[:, state_index]
            assert lengths == pytest.approx(expected, abs=10 * tolerance)
