"""Invalid input raises an error that names the cause and the remedy."""

import numpy as np
import pandas as pd
import pytest
from support import get_coefficient_column, simulate_trial

import hazardry as hz

FORMULA = "Surv(time, status) ~ arm + age"
DATA = simulate_trial(120)


def replace_values(column_name, value, rows=(17,)):
    """Return a copy of `DATA` in which `column_name` is `value` in `rows`."""
    data = DATA.astype({column_name: object if isinstance(value, str) else float})
    data.loc[list(rows), column_name] = value
    return data


EVENT_ROW = int(DATA.index[DATA.status == 1][0])
DELAYED_ENTRY_FORMULA = "Surv(entry, time, status) ~ arm"

# Each value is (formula, data, keywords of `hz.fit`, expected fragments of the message).
INVALID_INPUT_CASES = {
    "unknown column": ("Surv(time, status) ~ agee", DATA, {}, ["'agee'", "Did you mean 'age'"]),
    "unknown outcome": ("Surv(Time, status) ~ age", DATA, {}, ["'Time'", "Did you mean 'time'"]),
    "unknown function": ("Surv(time, status) ~ scal(age)", DATA, {}, ["Did you mean 'scale'"]),
    "unknown baseline": (FORMULA, DATA, {"baseline": "weibul"}, ["Did you mean 'weibull'"]),
    "unknown structure": (FORMULA, DATA, {"structure": "amud"}, ["Did you mean 'amoud'"]),
    "unknown keyword": (FORMULA, DATA, {"weight": "age"}, ["Did you mean 'weights'"]),
    "unknown block": (FORMULA, DATA, {"terms": {"time": "age"}}, ["'time'", "hazard, kappa"]),
    "unknown parameter": (FORMULA, DATA, {"fixed": {"alfa": 1}}, ["Did you mean 'alpha'"]),
    "unknown coefficient": (FORMULA, DATA, {"fixed": {"hazard:ag": 1}}, ["'hazard:age'"]),
    "unknown weights": (FORMULA, DATA, {"weights": "n"}, ["no column 'n'"]),
    "unknown reference": (FORMULA, DATA, {"reference": "median"}, ["Did you mean 'mean'"]),
    "reference level": (FORMULA, DATA, {"reference": {"arm": "drg"}}, ["'drg'", "control, drug"]),
    "negative time": (
        FORMULA,
        replace_values("time", -2.5, [17, 40]),
        {},
        ["negative", "row 17 has time = -2.5", "2 rows in all: 17, 40", "Correct or remove"],
    ),
    "infinite time": (
        FORMULA,
        replace_values("time", np.inf),
        {},
        ["row 17 has time = inf", "last time"],
    ),
    "text time": (FORMULA, replace_values("time", "lost"), {}, ["row 17 has time = 'lost'"]),
    "event at 0": (
        FORMULA,
        replace_values("time", 0, [EVENT_ROW]),
        {},
        [f"row {EVENT_ROW} has time = 0", "Interval(0, upper)"],
    ),
    "entry after exit": (
        DELAYED_ENTRY_FORMULA,
        DATA.assign(entry=np.where(DATA.index == 17, 99, 0)),
        {},
        ["row 17 has entry = 99 and time = ", "swapped"],
    ),
    "event at entry": (
        DELAYED_ENTRY_FORMULA,
        DATA.assign(entry=DATA.time.where(DATA.index == EVENT_ROW, 0)),
        {},
        ["later than its entry", f"row {EVENT_ROW} has entry"],
    ),
    "reversed interval": (
        "Interval(time, upper) ~ 1",
        DATA.assign(upper=DATA.time.where(DATA.index != 17, 0.0001)),
        {},
        ["row 17", "upper = 0.0001", "swapped"],
    ),
    "1/2 coding": (FORMULA, DATA.assign(status=DATA.status + 1), {}, ["1, 2", "status == 2"]),
    "text event coding": (
        FORMULA,
        DATA.assign(status=DATA.status.map({0: "alive", 1: "dead"})),
        {},
        ["'alive', 'dead'", "status == 'dead'"],
    ),
    "no events": (FORMULA, DATA.assign(status=0), {}, ["no events", "status holds 0"]),
    "no matching events": ("Surv(time, status == 2) ~ age", DATA, {}, ["status holds 0, 1"]),
    "negative weight": (
        FORMULA,
        DATA.assign(w=np.where(DATA.index == 17, -1, 1)),
        {"sampling_weights": "w"},
        ["row 17 has w = -1"],
    ),
    "constant": (FORMULA + " + k", DATA.assign(k=0.1), {}, ["k is constant", "0.1", "Remove"]),
    "constant zero": (FORMULA + " + k", DATA.assign(k=0), {}, ["k is constant"]),
    "constant scaled": (FORMULA + " + scale(k)", DATA.assign(k=0.1), {}, ["scale(k) is constant"]),
    "one level": (FORMULA, DATA.assign(arm="drug"), {}, ["arm has the same value", "Remove"]),
    "collinear": (
        FORMULA + " + months",
        DATA.assign(months=12 * DATA.age + 600),
        {},
        ["months is collinear with age", "Remove one"],
    ),
    "infinite covariate": (FORMULA, replace_values("age", np.inf), {}, ["row 17 has age = inf"]),
    "log of a negative": ("Surv(time, status) ~ log(age)", DATA, {}, ["log(age) must be finite"]),
    "text in numeric column": (
        FORMULA,
        replace_values("age", "unknown"),
        {},
        ["row 17 has age = 'unknown'"],
    ),
    "levels differing in case": (
        FORMULA,
        DATA.assign(arm=DATA.arm.where(DATA.index != 17, "Drug")),
        {},
        ["'Drug'"],
    ),
    "trailing period": (FORMULA, replace_values("arm", "drug."), {}, ["'drug', 'drug.'"]),
    "fullwidth characters": (
        "Surv(time) ~ 1",
        replace_values("arm", "\uff44rug"),
        {"strata": "arm"},
        ["uff44"],
    ),
    "unicode minus sign": (
        FORMULA,
        DATA.assign(age=DATA.age.astype(str).str.replace("-", "\u2212")),
        {},
        ["'age' looks like numbers"],
    ),
    "dates": (FORMULA, DATA.assign(age=pd.Timestamp("2020-01-01")), {}, ["'age' holds dates"]),
    "no tilde": ("Surv(time, status)", DATA, {}, ["one ~"]),
    "no outcome": ("time ~ age", DATA, {}, ["Write Surv(time)"]),
    "malformed terms": ("Surv(time, status) ~ age +* (", DATA, {}, ["Cannot read the terms"]),
    "no rows": (FORMULA, DATA[:0], {}, ["no rows"]),
    "all missing": (FORMULA, DATA.assign(age=np.nan), {}, ["No rows are left", "age (120)"]),
    "too few rows": (FORMULA, DATA[:4], {"baseline": "genf"}, ["6 parameters", "4 rows"]),
    "not a table": (FORMULA, 7, {}, ["must be a data frame"]),
    "no file": (FORMULA, "absent.csv", {}, ["Cannot open absent.csv"]),
    "one cluster": (FORMULA, DATA.assign(site=3), {"cluster": "site"}, ["site = 3"]),
    "weights as values": (FORMULA, DATA, {"weights": DATA.age}, ["name of one column"]),
    "negative shape": (FORMULA, DATA, {"fixed": {"alpha": -1}}, ["above 0"]),
    "malformed spline name": (FORMULA, DATA, {"baseline": "spline:2:hazard"}, ["spline:hazard:2"]),
    "too many knots": (FORMULA, DATA, {"baseline": "spline:hazard:21"}, ["0 to 20"]),
    "tied knots": (
        FORMULA,
        DATA.assign(time=1 + (DATA.time > 3)),
        {"baseline": "spline:hazard:3"},
        ["Use fewer knots"],
    ),
    "too many levels": (
        "Surv(time, status) ~ factor(id)",
        pd.DataFrame({"time": 1.0, "status": 1, "id": range(1001)}),
        {},
        ["1,001 levels"],
    ),
}


@pytest.mark.always_quick
@pytest.mark.parametrize("case_name", INVALID_INPUT_CASES)
def test_invalid_input_error_names_cause(case_name):
    formula, data, options, fragments = INVALID_INPUT_CASES[case_name]
    with pytest.raises(hz.DataError) as error_info:
        hz.fit(formula, data, **options)
    for fragment in fragments:
        assert fragment in str(error_info.value)


def test_rows_with_missing_values_are_dropped_before_transforms():
    data = DATA.astype({"status": float})
    data.loc[3, "status"], data.loc[[5, 8], "age"] = np.nan, np.nan
    formula = "Surv(time, status == 1) ~ arm + scale(age)"
    with pytest.warns(hz.DataWarning, match=r"Dropped 3 rows .* status \(1\), age \(2\).* 3, 5, 8"):
        fit = hz.fit(formula, data)
    assert fit.n == 117
    assert fit.notes[0].startswith("Dropped 3 rows")
    pd.testing.assert_frame_equal(fit.coefficients, hz.fit(formula, data.dropna()).coefficients)
    assert fit.predict("median").row.tolist() == data.dropna().index.tolist()


def test_censored_rows_with_no_time_at_risk_are_dropped():
    censored_rows = DATA.index[DATA.status == 0][:2]
    data = DATA.assign(entry=0.0)
    data.loc[censored_rows[0], "time"] = 0
    data.loc[censored_rows[1], "entry"] = data.time[censored_rows[1]]
    with pytest.warns(hz.DataWarning, match="Dropped 2 rows censored with no time at risk"):
        fit = hz.fit(DELAYED_ENTRY_FORMULA, data)
    expected = hz.fit("Surv(time, status) ~ arm", DATA.drop(censored_rows))
    assert (fit.n, fit.log_likelihood) == (118, pytest.approx(expected.log_likelihood))


@pytest.mark.parametrize("level", ["a", "z"])
@pytest.mark.parametrize(
    ("baseline", "structure"), [("weibull", "ph"), ("lognormal", "aft"), ("gll", "po")]
)
def test_level_without_events_gives_boundary_status(level, baseline, structure):
    is_event_free_level = DATA.index.isin(DATA.index[DATA.status == 0][:6])
    data = DATA.assign(arm=DATA.arm.where(~is_event_free_level, level))
    options = {"baseline": baseline, "structure": structure, "reference": "zero"}
    fit = hz.fit(FORMULA, data, **options)
    assert fit.status == "boundary"
    assert f"no events where arm = {level}" in fit.notes[0]
    # Level "a" sorts first and is the reference, so no contrast of `arm` has a finite estimate.
    p_values = get_coefficient_column(fit, "p_value").filter(like="T.z" if level == "z" else "arm")
    assert len(p_values)
    assert p_values.isna().all()
    if level == "z" or baseline != "gll":
        reduced_fit = hz.fit(FORMULA, DATA[~is_event_free_level], **options)
        assert fit.log_likelihood == pytest.approx(reduced_fit.log_likelihood, abs=1e-4)
        actual, expected = (
            result.predict("survival", DATA[:2], times=[2]) for result in (fit, reduced_fit)
        )
        pd.testing.assert_frame_equal(actual, expected, atol=2e-3)


def test_predict_rejects_unseen_level_and_propagates_missing_values():
    fit = hz.fit(FORMULA, DATA)
    with pytest.raises(hz.DataError, match=r"control, drug, but row 1 has arm = 'placebo'"):
        fit.predict("median", {"arm": ["drug", "placebo"], "age": [0, 0]})
    with pytest.raises(hz.DataError, match="no column 'age'"):
        fit.predict("median", {"arm": ["drug"]})
    new_data = {"arm": ["drug", None, "drug", "drug"], "age": [0, 0, np.nan, 0]}
    estimates = fit.predict("survival", new_data, times=[2]).estimate
    assert estimates.isna().tolist() == [False, True, True, False]
    assert estimates[0] == estimates[3]


@pytest.mark.parametrize(
    ("quantity", "arguments", "fragment"),
    [
        ("survial", {"times": [1]}, "Did you mean 'survival'"),
        ("survival", {}, "times=[12, 24]"),
        ("survival", {"times": [1, -1]}, "has -1"),
        ("survival", {"times": ["soon"]}, "list of numbers"),
        ("median", {"times": [1]}, "takes no `times`"),
        ("quantile", {"p": [50]}, "below 1"),
        ("median", {"level": 95}, "such as 0.95"),
        ("survival", {"times": np.ones(2_000_000)}, "240,000,000 predictions (9.6 GB)"),
    ],
)
def test_predict_rejects_invalid_arguments(quantity, arguments, fragment):
    with pytest.raises(hz.DataError) as error_info:
        hz.fit(FORMULA, DATA).predict(quantity, **arguments)
    assert fragment in str(error_info.value)


@pytest.mark.parametrize("sequence_type", [np.array, pd.Index, pd.Series, tuple])
def test_name_arguments_accept_any_sequence_type(sequence_type):
    data, formula = hz.datasets.rats(), "Surv(time, status) ~ rx + sex"
    fit, names = hz.fit(formula, data), ["rx", "sex"]
    for compute_table in (
        lambda to_sequence: fit.predict("median", by=to_sequence(names)),
        lambda to_sequence: fit.test(to_sequence(names)),
        lambda to_sequence: fit.profile(to_sequence(["rx", "alpha"])),
        lambda to_sequence: hz.select(formula, data, keep=to_sequence(names)).path,
        lambda to_sequence: (
            hz.compare(
                formula,
                data,
                baselines=to_sequence(["weibull"]),
                structures=to_sequence(["ph", "aft"]),
                frailties=to_sequence(["none", "exponential"]),
            ).table
        ),
    ):
        pd.testing.assert_frame_equal(compute_table(sequence_type), compute_table(list))
