"""Formula expressions follow R's semantics, and evaluate row-wise before and after saving."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import get_coefficient_column, simulate_trial

import hazardry as hz
from hazardry.data.formula import functions
from hazardry.data.formula.expression import Expression
from hazardry.data.formula.parser import parse_text
from hazardry.data.model_data import read_design
from hazardry.runtime.context import entry_point
from hazardry.serialization.document import to_json_value
from hazardry.serialization.terms import deserialize_terms, serialize_terms

R_DIRECTORY = Path(__file__).parents[2] / "r"
R_CASES = json.loads((R_DIRECTORY / "model_matrices.json").read_text())["cases"]
R_DATA = pd.read_csv(R_DIRECTORY / "expression_data.csv").assign(time=1.0)

SMALL_DATA = pd.DataFrame(
    {
        "t": [5, 8, 12, 3, 9, 14, 2, 7, 11, 4, 6, 13],
        "d": [1, 1, 0, 1, 1, 0, 1, 1, 1, 1, 0, 1],
        "age": [66, 58, 49, 71, 63, 55, 68, 52, 61, 74, 57, 65],
        "arm": [0, 1, 1, 0, 1, 1, 1, 0, 0, 1, 0, 0],
        "state": list("DDADDADDDDAD"),
    }
).replace({"D": "Dead", "A": "Alive"})


@entry_point
def fit_design(terms, data=R_DATA):
    """Return the retained rows, the fitted design and its columns by name."""
    rows, design, columns = read_design(f"Surv(time) ~ {terms}", data, ["hazard"], {}, {})
    values = design.fit_terms(columns, rows.counts)
    design.means = np.zeros(len(values))
    return rows, design, values


@entry_point
def assert_rows_are_independent(design, rows, values):
    """Assert that single rows, and reversed rows after serializing the terms, give `values`."""
    expected = np.full((len(values), len(R_DATA)), np.nan)
    expected[:, rows.labels] = list(values.values())
    for index in rows.labels[::5]:
        actual = design.transform(R_DATA[index : index + 1]).matrix[1:, 0]
        np.testing.assert_allclose(actual, expected[:, index], rtol=1e-12, atol=1e-14)
    record = to_json_value(serialize_terms(design.blocks["hazard"]))
    design.term_lists = [deserialize_terms(json.loads(json.dumps(record)))]
    actual = design.transform(R_DATA[::-1].loc[rows.labels[::-1]]).matrix[1:, ::-1]
    np.testing.assert_allclose(actual, expected[:, rows.labels], rtol=1e-12, atol=1e-14)


def test_at_least_100_generated_expressions_are_compared():
    assert sum(case["terms"].startswith("I(as.numeric") for case in R_CASES) >= 100


@pytest.mark.parametrize("case", R_CASES, ids=lambda case: case["terms"][:60])
def test_design_matrix_equals_r_model_matrix(case):
    rows, design, values = fit_design(case["terms"])
    assert rows.labels.tolist() == case["rows"]
    np.testing.assert_allclose(list(values.values()), case["columns"], rtol=1e-11, atol=1e-13)
    if case["terms"].startswith(("cut(", "factor(", "relevel(")):
        levels = [re.search(r"\[T\.(.*)\]", name) for name in values]
        for level, r_name in zip(levels, case["names"], strict=True):
            assert not level or level[1] in r_name
    assert_rows_are_independent(design, rows, values)


@pytest.mark.parametrize("case", R_CASES[::3], ids=lambda case: case["terms"][:60])
def test_canonical_text_parses_to_same_tree(case):
    node = parse_text(case["terms"], None, "terms")
    if case["terms"].startswith("I("):
        assert parse_text(Expression(node).source, None, "terms") == node
    sources = " + ".join(term.source for term in fit_design(case["terms"])[1].terms)
    assert list(fit_design(sources)[2]) == list(fit_design(case["terms"])[2])


# The arguments of each function that cannot be called with just one numeric column.
FUNCTION_ARGUMENTS = {
    **dict.fromkeys(("ifelse", "np.where"), "(age > 60, dose, 1)"),
    **dict.fromkeys(("pmin", "pmax", "np.isclose"), "(age, 60)"),
    **dict.fromkeys(("ns", "cr", "cs", "cc", "poly", "cut"), "(age, 3)"),
    **dict.fromkeys(("factor", "as.factor", "as.character", "C"), "(grade)"),
    **dict.fromkeys(("np.quantile", "np.nanquantile"), "(age, 0.3)"),
    **dict.fromkeys(("np.percentile", "np.nanpercentile"), "(age, 30)"),
    **dict.fromkeys(("np.digitize", "np.isin"), "(grade, [2, 3])"),
    "bs": "(age, df=4)",
    "quantile": "(age, 0.3)",
    "relevel": "(factor(grade), '2')",
    "np.clip": "(age, 50, 70)",
    "np.interp": "(age, [50, 70], [0, 1])",
}
CONSTANT_FUNCTIONS = {"c", "seq", *functions._CONTRASTS}


@pytest.mark.parametrize(
    "name", sorted(functions._FUNCTIONS.keys() - CONSTANT_FUNCTIONS | {"np.cbrt", "np.log"})
)
def test_every_function_is_row_wise_or_stores_fitted_state(name):
    call = name + FUNCTION_ARGUMENTS.get(name, "(age / 100)")
    is_reduction = functions.get_function(name).is_stateful and name not in (
        "scale",
        "center",
        "standardize",
    )
    rows, design, values = fit_design(f"I(dose - {call})" if is_reduction else call)
    assert_rows_are_independent(design, rows, values)


@pytest.mark.parametrize(
    "call",
    [
        *(f"np.{name}(age)" for name in ("mean", "median", "std", "var", "min", "ptp", "sum")),
        "np.std(age, ddof=1)",
        "np.percentile(age, 20)",
        "np.arctan2(age, dose)",
        "np.round(dose, 1)",
        "np.sign(dose) * np.pi",
        "np.where(age > 60, dose, 0)",
        "age // 7 * 2 % 3",
    ],
)
def test_numpy_functions_match_numpy_with_frequency_weights(call):
    data = R_DATA.assign(count=1 + R_DATA.index % 3)
    repeated_data = data.loc[data.index.repeat(data["count"])]
    arrays = {name: repeated_data[name].to_numpy() for name in ("age", "dose")}
    expected = arrays["age"] + eval(call, {"np": np, **arrays})
    formula = f"Surv(time) ~ I(age + {call})"
    rows, design, columns = read_design(formula, data, ["hazard"], {}, {"weights": "count"})
    (actual,) = design.fit_terms(columns, rows.counts).values()
    np.testing.assert_allclose(actual.repeat(data["count"]), expected, rtol=1e-12)


def test_outcome_expressions_follow_r_semantics():
    # Values from R's survreg.
    data = SMALL_DATA.assign(
        relapse=SMALL_DATA.t.where(SMALL_DATA.d == 1), follow_up=SMALL_DATA.t + SMALL_DATA.d
    )
    fit = hz.fit("Surv(ifelse(d == 1, relapse, follow_up), d) ~ arm", data)
    assert (fit.n, fit.log_likelihood) == (12, pytest.approx(-28.122033))
    assert hz.fit("Surv(t, (age > 60) + (arm == 1) == 2) ~ 1", data).n_events == 3
    assert hz.fit("Surv(t, !is.na(relapse)) ~ 1", data).n_events == 9


def test_reduction_in_outcome_is_reused_for_new_rows(tmp_path):
    fit = hz.fit("Surv(t / max(t), d) ~ age", SMALL_DATA)
    fit.save(tmp_path / "model.json")
    expected = hz.fit("Surv(t / 14, d) ~ age", SMALL_DATA).score(SMALL_DATA[:5])
    for result in (fit, hz.load(tmp_path / "model.json")):
        pd.testing.assert_frame_equal(result.score(SMALL_DATA[:5]), expected)


def test_missing_indicator_retains_rows_in_fit_and_average():
    data = simulate_trial(120).assign(lab=lambda d: (d.age**2).where(d.index % 5 > 0))
    fit = hz.fit("Surv(time, status) ~ arm + is.na(lab) + ifelse(is.na(lab), 0, lab)", data)
    imputed_data = data.assign(absent=data.lab.isna(), lab=data.lab.fillna(0))
    expected = hz.fit("Surv(time, status) ~ arm + absent + lab", imputed_data)
    assert fit.log_likelihood == pytest.approx(expected.log_likelihood)
    for options in ({}, {"by": "arm"}):
        actual_table, expected_table = (
            result.predict("survival", times=2, **options) for result in (fit, expected)
        )
        pd.testing.assert_frame_equal(actual_table, expected_table)


def test_offset_equals_coefficient_fixed_at_one(tmp_path):
    fit = hz.fit("Surv(t, d) ~ age + offset(arm)", SMALL_DATA)
    expected = hz.fit("Surv(t, d) ~ age + arm", SMALL_DATA, fixed={"hazard:arm": 1})
    fit.save(tmp_path / "model.json")
    for result in (fit, hz.load(tmp_path / "model.json")):
        assert result.n_parameters == 3
        pd.testing.assert_frame_equal(
            *(candidate.predict("median", SMALL_DATA) for candidate in (result, expected))
        )
    offset_fit, no_offset_fit = (
        hz.fit(f"Surv(t, d) ~ age{offset}", SMALL_DATA) for offset in (" + offset(age / 10)", "")
    )
    assert get_coefficient_column(offset_fit)["hazard:age"] == pytest.approx(
        get_coefficient_column(no_offset_fit)["hazard:age"] - 0.1
    )
    assert "offset(arm)" in hz.select("Surv(t, d) ~ age + offset(arm)", SMALL_DATA).best.formula
    model = hz.Model("offset(x)", {"kappa": 1, "alpha": 1})
    assert model.predict("hazard", {"x": 2}, times=1).estimate[0] == pytest.approx(np.exp(2))
    with pytest.raises(hz.DataError, match="Give it to one of them"):
        hz.fit("Surv(t, d) ~ age + offset(arm)", SMALL_DATA, baseline="gll", structure="gh")


@pytest.mark.parametrize(
    ("formula", "pattern"),
    [
        ("Surv(t, d) ~ age - 1", "baseline is the intercept"),
        ("Surv(t, d) ~ 0 + age", "baseline is the intercept"),
        ("Surv(t, d) ~ age^2", r"I\(x\^2\)"),
        ("Surv(t, d) ~ age / 10", r"inside I\(\)"),
        ("Surv(t, d) ~ age + (1 | arm)", "`frailty`"),
        ("Surv(t, d) ~ arm + age > 60", r"inside I\(\)"),
        ("Surv(t, d) ~ I(50 < age < 60)", "cannot be chained"),
        ("Surv(t, d) ~ I(arm == c(0, 1))", "%in%"),
        ("Surv(t, d) ~ I(factor(arm) + 1)", "given a factor"),
        ("Surv(t, d) ~ I(state > 'B')", "orders text"),
        ("Surv(t, d) ~ np.cumsum(age)", "not allowed"),
        ("Surv(t, d) ~ np.maximum(age, 60, arm)", "takes 2"),
        ("Surv(t, d) ~ np.exp(age, out=arm)", "unexpected keyword"),
        ("Surv(t, d) ~ I(age.__class__)", "no column"),
        ("Surv(t, d) ~ ns(age, arm)", "must be a constant"),
        ("Surv(t, d) ~ poly(age, 10**9)", "from 1 to 1,000"),
        ("Surv(t, d) ~ I(age %in% 1:1e9)", "from 1 to 10,000"),
        ("Surv(t, d) ~ age:offset(arm)", "term of its own"),
        ("Surv(t, d) ~ (age + arm + state + t)^30", "expands to over"),
        ("Surv(t, d) ~ I(" + "(" * 5000 + "age" + ")" * 5001, "nested too deeply"),
        ("Surv(t, d != '1') ~ age", "compares numbers with the text '1'"),
        ("Surv(t, d %in% c('1')) ~ age", "compares numbers with the text '1'"),
        ("Surv(t, state == 1) ~ age", "must be a number, but row 0 has state = 'Dead'"),
        ("Surv(t, state != 'Alvie') ~ age", "Did you mean 'Alive'"),
        ("Surv(t, state %in% c('Dead', 'Lost')) ~ age", "no row in which state is 'Lost'"),
        ("Surv(t, d) ~ I(state == 'Gone' | age > 60)", "no row in which state is 'Gone'"),
        ("Surv(t, d) ~ factor(state, c('Dead', 'Gone'))", "no row in which state is 'Gone'"),
        ("Surv(t, mixed == 'Dead') ~ age", "some rows have 'dead'"),
        ("Surv(t, d) ~ I(mixed != 'Dead')", "some rows have 'dead'"),
        ("Surv(t, CNSR) ~ age", "CNSR == 0"),
        ("Interval(t, t + sqrt(age - 60)) ~ 1", "must be defined, but row 1"),
        ("Surv(t, d) ~ I(age * 1e200)", "too large"),
        ("Surv(t, d) ~ I(age * 1e-200)", "too small"),
    ],
    ids=lambda text: text[:50],
)
def test_invalid_formula_error_names_cause(formula, pattern):
    data = SMALL_DATA.assign(
        CNSR=1 - SMALL_DATA.d, mixed=SMALL_DATA.state.mask(SMALL_DATA.index == 1, "dead")
    )
    with pytest.raises(hz.DataError, match=pattern):
        hz.fit(formula, data)


@pytest.mark.parametrize("cell", ["DEAD.", "<b>Dead</b>&nbsp;", "**Dead**", "\x1b[32mDead\x1b[0m"])
def test_event_label_with_markup_is_rejected(cell):
    with pytest.raises(hz.DataError, match="differs only in"):
        hz.fit(
            "Surv(t, state == 'Dead') ~ 1",
            SMALL_DATA.assign(state=SMALL_DATA.state.mask(SMALL_DATA.t == 5, cell)),
        )


def test_case_variants_are_accepted_when_listed_or_wrapped_in_factor():
    data = SMALL_DATA.assign(state=SMALL_DATA.state.mask(SMALL_DATA.index == 1, "dead"))
    assert hz.fit("Surv(t, state %in% c('Dead', 'dead')) ~ 1", data).n_events == 9
    assert hz.fit("Surv(t, factor(state) == 'Dead') ~ 1", data).n_events == 8


def test_interaction_of_large_factors_is_rejected_before_allocation():
    index = np.arange(200_000)
    data = pd.DataFrame({"time": 1.0, "a": index % 900, "b": index % 899})
    with pytest.raises(hz.DataError, match="809,099 columns"):
        hz.fit("Surv(time) ~ factor(a) * factor(b)", data)


def test_sum_of_many_terms_is_parsed():
    names = [f"x{index}" for index in range(1500)]
    data = pd.DataFrame(np.eye(2, 1500), columns=names).assign(time=1.0)
    assert list(fit_design(" + ".join(names), data)[2]) == names


def test_kaplan_meier_groups_by_evaluated_levels():
    curves = hz.kaplan_meier("Surv(t, d) ~ cut(age, c(0, 60, 100)) + factor(arm, 1:0)", SMALL_DATA)
    assert curves.medians.arm.tolist() == [1, 0, 1, 0]
    assert curves.medians["cut(age, c(0, 60, 100))"].tolist()[1:3] == ["(0,60]", "(60,100]"]
