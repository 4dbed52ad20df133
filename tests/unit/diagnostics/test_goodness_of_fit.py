"""The goodness-of-fit test, `Fit.goodness_of_fit`."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import load_benchmark, load_dataset, simulate_trial

import hazardry as hz

FORMULA = "Surv(time, status) ~ arm + age"
DATA = simulate_trial(400)
SIMULATION = load_benchmark("goodness_of_fit")


def test_exponential_statistic_equals_pearson_chi_square():
    # With a constant hazard for each arm, expected events are exposure times that arm's rate. The
    # only constraints are each arm's total, so the score test is Pearson's on cells - 2 df.
    test = hz.fit("Surv(time, status) ~ arm", DATA, baseline="exponential").goodness_of_fit()
    observed, expected = [], []
    for cell in test.table.itertuples():
        rows = DATA[DATA.arm == cell.row.removeprefix("arm=")]
        exposure = (rows.time.clip(cell.start, cell.end) - cell.start).sum()
        expected.append(exposure * rows.status.sum() / rows.time.sum())
        observed.append(rows.status[rows.time.between(cell.start, cell.end, "right")].sum())
    assert test.table.observed.tolist() == observed
    assert test.table.expected.to_numpy() == pytest.approx(expected)
    statistic, p_value = stats.chisquare(observed, expected, ddof=1)
    assert isinstance(test, hz.Test)
    assert (test.statistic, test.df) == (pytest.approx(statistic), len(observed) - 2)
    assert test.p_value == pytest.approx(p_value, rel=1e-4)


def test_notes_identify_the_cell_with_the_worst_fit():
    rng = np.random.default_rng(0)
    arm, times = np.repeat(["a", "b"], 600), rng.exponential(size=1200)
    # In one arm, a quarter of those alive at time 1.05 fail just before it instead.
    is_extra = (arm == "b") & (times > 1.05) & (rng.random(1200) < 0.25)
    times[is_extra] = rng.uniform(1, 1.05, is_extra.sum())
    test = hz.fit("Surv(time) ~ arm", {"time": times, "arm": arm}, strata="arm").goodness_of_fit()
    worst_cell = test.table.loc[test.table.p_value.idxmin()]
    assert (worst_cell.row, worst_cell.start < 1.03 < worst_cell.end) == ("arm=b", True)
    assert f"with arm=b, the model expects {worst_cell.expected:.1f} events" in test.notes[0]
    p_values = test.table.groupby("row").group_p_value.first()
    assert p_values["arm=b"] < test.p_value < 0.01 < p_values["arm=a"]


def test_statistic_is_invariant_to_time_unit_coding_counts_and_splitting():
    expected = hz.fit(FORMULA, pd.concat([DATA, DATA])).goodness_of_fit().statistic
    recoded = DATA.assign(time=DATA.time * 365, arm=DATA.arm == "control", count=2)
    fit = hz.fit(FORMULA, recoded, weights="count")
    assert fit.goodness_of_fit().statistic == pytest.approx(expected, rel=1e-6)
    episodes = [
        DATA.assign(start=0, time=DATA.time / 2, status=0),
        DATA.assign(start=DATA.time / 2),
    ]
    fit = hz.fit("Surv(start, time, status) ~ arm + age", pd.concat(episodes * 2))
    assert fit.goodness_of_fit().statistic == pytest.approx(expected, rel=1e-6)


def test_groups_follow_by_argument_or_predicted_risk():
    data = DATA.assign(site=np.where(DATA.index < 10, np.nan, DATA.index % 2))
    fit = hz.fit("Surv(time, status) ~ age", data)
    labels = {
        by: fit.goodness_of_fit(by).table.row.unique().tolist() for by in (None, "age", "site")
    }
    assert labels == {
        None: ["risk=low", "risk=middle", "risk=high"],
        "age": ["age=low", "age=middle", "age=high"],
        "site": ["site=0", "site=1"],
    }
    assert fit.goodness_of_fit("site").table.observed.sum() == data.status[10:].sum()


def test_too_few_events_raise_data_error():
    with pytest.raises(hz.DataError, match="5 events are too few"):
        hz.fit("Surv(time) ~ 1", {"time": [1, 2, 3, 5, 8]}).goodness_of_fit()


def test_weibull_proportional_hazards_is_rejected_on_ipass():
    assert (
        hz.fit("Surv(time, status) ~ arm", load_dataset("ipass")).goodness_of_fit().p_value < 1e-10
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", SIMULATION["CASES"])
# A subject who drops out before the first visit has no time at risk.
@pytest.mark.filterwarnings("ignore:Dropped .* no time at risk:hazardry.DataWarning")
def test_true_model_is_rejected_at_the_nominal_rate(name):
    # With sampling weights the rate is nearer 6%, which 400 replicates cannot tell from 8.3%.
    replicate_count = 2000 if name == "sampling weights" else 400
    rate = SIMULATION["compute_rejection_rate"](replicate_count, 7, **SIMULATION["CASES"][name])
    standard_error = (0.05 * 0.95 / replicate_count) ** 0.5
    assert rate == pytest.approx(0.05, abs=3 * standard_error)
