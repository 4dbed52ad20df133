"""Averages, plots and criteria with delayed entry and episode splitting."""

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from support import load_dataset, simulate_trial

import hazardry as hz

matplotlib.use("agg")
FORMULA = "Surv(entry, time, status) ~ high_risk"


def simulate_cohort(first_entry):
    """Simulate equal groups with hazards 1 and 0.2, left-truncated at or after `first_entry`."""
    rng = np.random.default_rng(0)
    high_risk = np.arange(8000) % 2
    times = first_entry + rng.exponential(size=8000) / np.where(high_risk, 1, 0.2)
    entry = first_entry + rng.uniform(0, 2, 8000)
    return pd.DataFrame({"entry": entry, "time": times, "status": 1, "high_risk": high_risk})[
        times > entry
    ]


def test_average_survival_corrects_for_left_truncation(tmp_path):
    data = simulate_cohort(0)
    fit, expected = hz.fit(FORMULA, data), (np.exp(-2) + np.exp(-0.4)) / 2
    average = fit.predict("survival", times=2, average=True)
    assert average.estimate[0] == pytest.approx(expected, abs=0.02)
    fit.save(tmp_path / "fit.json")
    loaded = hz.load(tmp_path / "fit.json")
    pd.testing.assert_frame_equal(loaded.predict("survival", data, times=2, average=True), average)
    # Rows without outcome columns are averaged with no correction for truncation.
    unweighted_average = fit.predict(
        "survival", data[["high_risk"]], times=2, average=True
    ).estimate[0]
    assert unweighted_average == pytest.approx(fit.predict("survival", times=2).estimate.mean())
    assert unweighted_average > expected + 0.06


def test_competing_risks_average_corrects_for_left_truncation():
    data = simulate_cohort(0)
    data["status"] = 1 + np.arange(len(data)) % 2
    model = hz.competing_risks(FORMULA, data, censored=None, baseline="exponential")
    event_free = model.predict(times=2, average=True).estimate[0]
    assert event_free == pytest.approx((np.exp(-2) + np.exp(-0.4)) / 2, abs=0.02)


def test_period_analysis_recovers_cohort_net_survival():
    data = load_dataset("colon_relsurv")
    diagnosis_year, years = data.yydx + (data.mmdx - 0.5) / 12, data.surv_mm / 12
    data = data.assign(
        entry=np.maximum(1990 - diagnosis_year, 0), exit=np.minimum(years, 1995 - diagnosis_year)
    )
    data = data.assign(died=data.status.str.startswith("Dead") & (data.exit == years))
    formula, options = "Surv(entry, exit, died) ~ stage + age", {"baseline": "spline:hazard:3"}
    fit = hz.fit(formula, data[data.exit > data.entry], background="rate", **options)
    net_survival = fit.predict("survival", times=5, average=True, net=True).estimate[0]
    # Pohar Perme's estimate is 0.51.
    assert net_survival == pytest.approx(0.51, abs=0.03)


def test_results_are_invariant_to_episode_splitting():
    data = simulate_trial(200).assign(id=range(200))
    episodes = data.merge(pd.DataFrame({"entry": np.arange(12.0)}), "cross").query("entry < time")
    exit_times = np.minimum(episodes.time, episodes.entry + 1)
    episodes = episodes.assign(
        status=episodes.status * (exit_times == episodes.time), time=exit_times
    )
    unsplit_fit = hz.fit("Surv(time, status) ~ arm + age", data, structure="yp")
    formula = "Surv(entry, time, status) ~ arm + age"
    split_fit = hz.fit(
        formula, episodes.sample(frac=1, random_state=0), structure="yp", subject="id"
    )
    pd.testing.assert_series_equal(split_fit.criteria, unsplit_fit.criteria)
    for arguments in ({"average": True}, {"by": "arm"}):
        expected = unsplit_fit.predict("survival", times=4, **arguments)
        for rows in (None, episodes):
            actual = split_fit.predict("survival", rows, times=4, **arguments)
            pd.testing.assert_frame_equal(actual, expected, rtol=1e-6)


def test_times_before_first_entry_are_flagged_and_plots_condition_on_entry():
    data = simulate_cohort(3)
    fit = hz.fit(FORMULA, data, baseline="exponential")
    medians = fit.predict("median", {"high_risk": [1, 0]})
    # The medians are near log(2) and 5 log(2), and the first entry is at 3.
    assert medians.extrapolated.tolist() == [True, False]
    ax = fit.plot("survival")
    (observed_times, observed), (times, fitted) = (line.get_data() for line in ax.lines)
    assert 3 < ax.get_xlim()[0] == times[0] < 3.05
    assert np.abs(np.interp(times, observed_times, observed) - fitted).max() < 0.04
    assert ax.get_title("right").startswith("Given survival to time 3.0")
    pyplot.close(ax.figure)
    calibration = fit.calibration(times=4, groups=5)
    assert calibration.predicted.to_numpy() == pytest.approx(calibration.observed, abs=0.05)
