"""Fits are independent of the data frame type, the column names and the spelling of a formula."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support import get_coefficient_column, simulate_trial

import hazardry as hz

FORMULA = "Surv(time, status) ~ arm + age"
DATA = simulate_trial(120)


def assert_matches_reference_fit(fit, formula=FORMULA, data=DATA):
    expected = hz.fit(formula, data)
    assert fit.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-9)
    assert fit.coefficients.estimate.to_numpy() == pytest.approx(expected.coefficients.estimate)


FRAME_CONVERTERS = {
    "nullable": lambda d: d.convert_dtypes(),
    "arrow-backed": lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
    "categorical": lambda d: d.astype({"arm": pd.CategoricalDtype(["none", "control", "drug"])}),
    "objects": lambda d: d.astype(object),
    "boolean": lambda d: d.astype({"status": bool}),
    "repeated labels": lambda d: d.set_axis(d.index // 2),
    "arrow": pa.Table.from_pandas,
    "polars": pl.from_pandas,
    "polars categorical": lambda d: pl.from_pandas(d).cast({"arm": pl.Categorical}),
    "polars enum": lambda d: pl.from_pandas(d).cast({"arm": pl.Enum(["control", "drug"])}),
    "lazy polars": lambda d: pl.from_pandas(d).lazy(),
    "mapping": lambda d: d.to_dict("list"),
}


@pytest.mark.parametrize("frame_type", FRAME_CONVERTERS)
def test_fit_is_independent_of_frame_type(frame_type):
    fit = hz.fit(FORMULA, FRAME_CONVERTERS[frame_type](DATA))
    assert_matches_reference_fit(fit)
    medians = fit.predict("median", FRAME_CONVERTERS[frame_type](DATA)).estimate
    assert medians.to_numpy() == pytest.approx(fit.predict("median").estimate)

    incomplete_data = DATA.assign(
        age=DATA.age.where(DATA.index != 4), arm=DATA.arm.where(DATA.index != 9)
    )
    with pytest.warns(hz.DataWarning, match="Dropped 2 rows"):
        assert_matches_reference_fit(
            hz.fit(FORMULA, FRAME_CONVERTERS[frame_type](incomplete_data)),
            data=incomplete_data.dropna(),
        )


@pytest.mark.parametrize(
    ("column_name", "formula_name"),
    [
        ("âge", "âge"),
        ("age at entry", "`age at entry`"),
        ("ph.age", "ph.age"),
        ("scale", "scale"),
        ("lambda", "lambda"),
        ("age (y)", "`age (y)`"),
        ("年齢", "年齢"),
    ],
)
def test_formula_accepts_any_column_name(column_name, formula_name):
    data = DATA.rename(columns={"age": column_name, "time": "durée totale"})
    fit = hz.fit(f"Surv(`durée totale`, status) ~ arm + scale({formula_name})", data)
    assert_matches_reference_fit(fit, "Surv(time, status) ~ arm + scale(age)")
    assert fit.coefficients.term.iloc[-1] == f"scale({column_name})"


@pytest.mark.parametrize(
    "formula",
    [
        "Surv(time, status) ~ .",
        "Surv(time, status == TRUE) ~ factor(arm) + I(age^1)",
        "Surv(time = time * 2 / 2, event = !(status == 0)) ~ 1 + arm + age",
        "Surv(0, time, status == 1 | status == 2) ~ C(arm) + age",
        "Interval(time, ifelse(status == 1, time, np.inf)) ~ I(arm == 'drug') + age",
    ],
)
def test_equivalent_formulas_give_same_fit(formula):
    assert_matches_reference_fit(hz.fit(formula, DATA))


@pytest.mark.parametrize(
    "terms", ["ns(age, 3)", "bs(age, df=4)", "poly(age, 2)", "arm * scale(age)", "factor(age > 0)"]
)
def test_single_row_prediction_equals_batch_prediction(terms):
    fit = hz.fit(f"Surv(time, status) ~ {terms}", DATA)
    batch = fit.predict("hazard", times=[2]).set_index("row")
    single_row = fit.predict("hazard", DATA.loc[[7]], times=[2]).set_index("row")
    pd.testing.assert_frame_equal(single_row, batch.loc[[7]])
    extrapolated = fit.predict("hazard", {"arm": "drug", "age": DATA.age.max() + 0.5}, times=[2])
    assert np.isfinite(extrapolated.estimate).all()


def test_natural_spline_is_linear_beyond_boundary_knots():
    fit = hz.fit("Surv(time, status) ~ ns(age, 3)", DATA)
    log_hazards = np.log(fit.predict("hazard", {"age": [5, 6, 7, -1, 0, 1]}, times=[2]).estimate)
    assert np.diff(log_hazards[:3], 2) == pytest.approx(0, abs=1e-10)
    assert abs(np.diff(log_hazards[3:], 2)) > 1e-3


def test_scale_uses_sample_standard_deviation():
    scaled_effect = get_coefficient_column(hz.fit("Surv(time, status) ~ scale(age)", DATA))[
        "hazard:scale(age)"
    ]
    unscaled_effect = get_coefficient_column(hz.fit("Surv(time, status) ~ age", DATA))["hazard:age"]
    assert scaled_effect == pytest.approx(unscaled_effect * DATA.age.std(ddof=1))


def test_fit_neither_mutates_nor_aliases_input_data():
    data = DATA.copy()
    fit = hz.fit(FORMULA, data)
    pd.testing.assert_frame_equal(data, DATA)
    expected = fit.predict("median")
    data.loc[:, "age"] = 0.0
    pd.testing.assert_frame_equal(fit.predict("median"), expected)


def test_bundled_datasets_have_expected_row_counts():
    shapes = {name: getattr(hz.datasets, name)().shape for name in hz.datasets.NAMES}
    assert {name: shape[0] for name, shape in shapes.items()} == {
        "colon": 1858,
        "kidney": 76,
        "lung": 228,
        "heart": 172,
        "mgus2": 1384,
        "rats": 300,
    }
    assert hz.datasets.colon().status.sum() == 920
