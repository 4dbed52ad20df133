"""Confidence intervals attain their nominal coverage in simulation."""

import numpy as np
import pytest
from support import load_benchmark

import hazardry as hz

COVERAGE_STUDY = load_benchmark("interval_coverage")


@pytest.mark.slow
@pytest.mark.parametrize("model", COVERAGE_STUDY["TRUE_PARAMETERS"], ids=" ".join)
def test_95_percent_intervals_have_93_to_97_percent_coverage(model):
    coverage, _ = COVERAGE_STUDY["estimate_coverage"](model, replicate_count=2000, seed=1)
    assert ((coverage >= 0.93) & (coverage <= 0.97)).all(axis=None), coverage


def test_interval_covers_true_value_when_secondary_maximum_is_competitive():
    true_model = COVERAGE_STUDY["TRUE_PARAMETERS"]["weibull", "amoud"]
    data = COVERAGE_STUDY["simulate_trial"](true_model, np.random.default_rng([1, 520]))
    fit = hz.fit(COVERAGE_STUDY["FORMULA"], data, structure="amoud", reference="zero")
    assert "another maximum only" in fit.notes[0]
    row = fit.contrast("rmst", between={"arm": [0, 1]}, times=0.5).iloc[0]
    assert (
        row.lower
        < COVERAGE_STUDY["compute_true_values"](true_model, data)["RMST difference"][0]
        < row.upper
    )
