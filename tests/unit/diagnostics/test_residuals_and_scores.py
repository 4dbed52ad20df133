"""Residuals, calibration tables and predictive scores on new data."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, optimize, stats
from support import get_coefficient_column, simulate_trial

import hazardry as hz

FORMULA = "Surv(time, status) ~ arm + age"
DATA = simulate_trial(300)


def test_residuals_match_closed_forms_for_each_censoring_type():
    # The rows are exact, right-censored, left-truncated, left-censored and interval-censored.
    data = {"entry": [0, 0, 1, 0, 0], "lower": [1, 2, 4, 0, 1], "upper": [1, None, 4, 2, 3]}
    fit = hz.fit("Interval(lower, upper, entry=entry) ~ 1", data, baseline="exponential")
    rate = get_coefficient_column(fit)["baseline:kappa"]

    def compute_truncated_mean(lower, upper):
        return integrate.quad(lambda h: h * np.exp(-h), lower, upper)[0] / (
            np.exp(-lower) - np.exp(-upper)
        )

    cox_snell = [
        rate,
        2 * rate,
        3 * rate,
        compute_truncated_mean(0, 2 * rate),
        compute_truncated_mean(rate, 3 * rate),
    ]
    martingale = np.array([1, 0, 1, 1, 1]) - cox_snell
    assert fit.residuals("cox_snell").residual.tolist() == pytest.approx(cox_snell)
    assert fit.residuals("martingale").residual.to_numpy() == pytest.approx(martingale)
    # Martingale residuals are the score contributions for the log rate, which sum to 0 at the MLE.
    assert martingale.sum() == pytest.approx(0, abs=1e-9)

    def compute_interval_log_likelihood(candidate_rate):
        return np.log(np.exp(-candidate_rate) - np.exp(-3 * candidate_rate))

    saturated_log_likelihood = -optimize.minimize_scalar(
        lambda candidate_rate: -compute_interval_log_likelihood(candidate_rate), bounds=(0.01, 5)
    ).fun
    half_deviances = [rate - 1 - np.log(rate), 2 * rate, 3 * rate - 1 - np.log(3 * rate)]
    half_deviances += [
        -np.log(1 - np.exp(-2 * rate)),
        saturated_log_likelihood - compute_interval_log_likelihood(rate),
    ]
    deviance = np.sign(martingale) * np.sqrt(2 * np.array(half_deviances))
    assert fit.residuals("deviance").residual.to_numpy() == pytest.approx(deviance)


def test_quantile_residuals_are_normal_only_under_true_model():
    data = simulate_trial(5000).assign(
        lower=lambda d: d.time, upper=lambda d: d.time.where(d.status == 1)
    )
    is_left_censored = data.upper < 0.5
    data.loc[is_left_censored, "lower"], data.loc[is_left_censored, "upper"] = 0, 0.5
    formula = "Interval(lower, upper) ~ arm + age"
    true_fit, misspecified_fit = (
        hz.fit(formula, data, baseline="gll", structure="gh"),
        hz.fit(formula, data),
    )
    p_values = [
        stats.kstest(fit.residuals("quantile").residual, "norm").pvalue
        for fit in (true_fit, misspecified_fit)
    ]
    assert p_values[1] < 0.01 < p_values[0]
    assert true_fit.residuals("quantile", seed=4).equals(true_fit.residuals("quantile", seed=4))


def test_scores_on_new_data_match_definitions():
    fit, new_data = hz.fit(FORMULA, DATA), simulate_trial(200, 9)
    assert fit.score().estimate[0] == pytest.approx(fit.log_likelihood)
    table = fit.score(new_data, times=3).set_index("measure")
    assert table.eval("lower < estimate < upper").all()
    kappa, alpha, drug_effect, age_effect = get_coefficient_column(fit)
    hazard_ratios = np.exp(
        drug_effect * (new_data.arm == "drug") + age_effect * new_data.age
    ).to_numpy()
    distribution = stats.weibull_min(alpha, scale=hazard_ratios ** (-1 / alpha) / kappa)
    log_likelihood = np.where(
        new_data.status, distribution.logpdf(new_data.time), distribution.logsf(new_data.time)
    ).sum()
    assert table.estimate.log_likelihood == pytest.approx(log_likelihood)

    is_comparable = (
        np.less.outer(new_data.time.to_numpy(), new_data.time.to_numpy())
        & (new_data.status.to_numpy() == 1)[:, None]
    )
    assert table.estimate.concordance == pytest.approx(
        np.greater.outer(hazard_ratios, hazard_ratios)[is_comparable].mean()
    )

    censoring_survival = stats.ecdf(
        stats.CensoredData.right_censored(new_data.time, new_data.status == 1)
    ).sf.evaluate
    losses = np.where(
        new_data.time > 3,
        distribution.cdf(3) ** 2 / censoring_survival(3),
        distribution.sf(3) ** 2 * new_data.status / censoring_survival(new_data.time - 1e-9),
    )
    assert table.estimate.brier == pytest.approx(losses.mean())


@pytest.mark.parametrize("row_count", [2, 3, 5, 60])
def test_concordance_weights_pairs_with_ties_and_delayed_entry(row_count):
    training_data, rng = DATA.assign(entry=0, w=1.0), np.random.default_rng(row_count)
    fit = hz.fit("Surv(entry, time, status) ~ age", training_data, sampling_weights="w")
    for _ in range(20):
        entry, duration, age, status = rng.integers([3, 4, 9, 2], size=(row_count, 4)).T
        time, weights = entry + duration + 1, rng.uniform(0.2, 3, row_count)
        new_data = {"entry": entry, "time": time, "status": status, "age": age, "w": weights}
        # Entry (i, j) is true if row j is at risk at the time of row i and has no event then.
        is_comparable = (time[:, None] < time + 0.5 * (1 - status)) & (time[:, None] > entry)
        pair_weights = is_comparable * np.outer(weights * status, weights)
        pair_concordance = (
            1 + np.sign(get_coefficient_column(fit).iloc[-1] * (age[:, None] - age))
        ) / 2
        expected = (
            np.average(pair_concordance, weights=pair_weights) if pair_weights.any() else np.nan
        )
        assert fit.score(new_data).estimate[1] == pytest.approx(expected, nan_ok=True)


def test_concordance_standard_error_matches_r_survival():
    # concordance(coxph(Surv(time, status) ~ age, lung)) is 0.5502398 with standard error 0.0251421.
    fit = hz.fit("Surv(time, status == 2) ~ age", hz.datasets.lung())
    row = fit.score().set_index("measure").loc["concordance"]
    logits = np.log(row[["lower", "upper"]] / (1 - row[["lower", "upper"]]))
    standard_error = np.ptp(logits) / 2 / 1.959964 * row.estimate * (1 - row.estimate)
    assert (row.estimate, standard_error) == pytest.approx((0.5502398, 0.0251421), rel=1e-5)


def test_calibration_table_matches_predictions_and_kaplan_meier():
    fit = hz.fit("Surv(time, status) ~ arm", DATA)
    table = fit.calibration(times=2).sort_values("n")
    observed = hz.kaplan_meier("Surv(time, status) ~ arm", DATA).at(2)
    observed = observed.assign(n=DATA.groupby("arm").size().to_numpy()).sort_values("n")
    assert table.observed.tolist() == pytest.approx(observed.survival.tolist())
    assert table.predicted.tolist() == pytest.approx(
        fit.predict("survival", observed, times=2).estimate
    )


def test_new_data_is_validated_like_training_data():
    fit = hz.fit(FORMULA, DATA)
    with pytest.raises(hz.DataError, match="no column 'status'"):
        fit.score(DATA.drop(columns="status"))
    with pytest.warns(hz.DataWarning, match="Dropped 1 row"):
        table = fit.residuals(data=DATA[:3].assign(age=[np.nan, *DATA.age[1:3]]))
    pd.testing.assert_frame_equal(table, fit.residuals()[1:3].reset_index(drop=True))
