"""Workbooks from `to_excel`, recalculated from their formulas by LibreOffice."""

import functools
import shutil
import subprocess

import numpy as np
import openpyxl
import pandas as pd
import pytest
from registry import RELATIVE_SURVIVAL_OPTIONS, simulate_patients
from saved_results import Lomax
from support import BASELINES, STRUCTURES, get_coefficient_column, simulate_trial

import hazardry as hz

FORMULA = "Surv(time, status) ~ arm + age"
DATA = simulate_trial(250)
PROFILES = pd.DataFrame({"arm": ["control", "drug"], "age": [-0.5, 1.0], "site": [0, 1]})
EXPORT_OPTIONS = {"cycle": 0.7, "horizon": 42, "draws": 20}
read_excel = functools.partial(pd.read_excel, engine="openpyxl")
requires_libreoffice = pytest.mark.skipif(not shutil.which("soffice"), reason="needs LibreOffice")


def recalculate_workbooks(directory, edit_workbook=lambda workbook: None):
    """Apply `edit_workbook` to each file in `directory` and return its Survival sheet."""
    paths = sorted(directory.glob("*.xlsx"))
    for path in paths:
        edit_workbook(workbook := openpyxl.load_workbook(path))
        # openpyxl drops the cached values, so LibreOffice must evaluate every formula.
        workbook.save(path)
    profile_flag = f"-env:UserInstallation={(directory / 'profile').as_uri()}"
    command = [
        "soffice",
        profile_flag,
        "--headless",
        "--convert-to",
        "xlsx",
        "--outdir",
        directory / "recalculated",
    ]
    subprocess.run([*command, *paths], check=True, capture_output=True)
    return {
        path.stem: read_excel(directory / "recalculated" / path.name, header=5) for path in paths
    }


def assert_sheet_matches_model(sheet, model, rows, name=""):
    survival, transition_probabilities = (
        sheet.filter(like=f"{prefix}:").to_numpy(float).T for prefix in ("survival", "transition")
    )
    table = model.predict("cumulative_hazard", rows, times=sheet.time)
    cumulative_hazard = table.estimate.to_numpy().reshape(len(rows), -1)
    assert survival == pytest.approx(np.exp(-cumulative_hazard), abs=1e-8), name
    has_survivors = cumulative_hazard[:, :-1] < 200
    expected = -np.expm1(-np.diff(np.minimum(cumulative_hazard, 1e300)))
    assert transition_probabilities[:, 1:][has_survivors] == pytest.approx(
        expected[has_survivors], abs=1e-8
    ), name
    assert np.isfinite(transition_probabilities[:, 1:]).all(), name


def assert_workbooks_match_models(models, directory):
    for index, model in enumerate(models.values()):
        model.to_excel(directory / f"{index}.xlsx", PROFILES, **EXPORT_OPTIONS)
    sheets = recalculate_workbooks(directory)
    for index, (name, model) in enumerate(models.items()):
        assert_sheet_matches_model(sheets[str(index)], model, PROFILES, name)


@requires_libreoffice
@pytest.mark.slow
@pytest.mark.parametrize("baseline", BASELINES)
def test_workbook_matches_fit_for_every_baseline_and_structure(baseline, tmp_path):
    assert_workbooks_match_models(
        {
            structure: hz.fit(FORMULA, DATA, baseline=baseline, structure=structure)
            for structure in STRUCTURES
        },
        tmp_path,
    )


@requires_libreoffice
@pytest.mark.slow
def test_workbook_matches_model_at_extreme_parameters_and_with_extensions(tmp_path):
    rate_shape, location_scale = {"kappa": 0.3, "alpha": 1.6}, {"mu": 1, "sigma": 0.4}
    cases = [
        ("exponential", {"kappa": 0.3}),
        *((name, rate_shape) for name in ("weibull", "loglogistic")),
        *(("gamma", {"kappa": kappa, "alpha": alpha}) for kappa, alpha in ((3, 0.05), (10, 50))),
        *(("gompertz", {"kappa": 0.1, "a": a}) for a in (-0.2, 0, 0.9)),
        *(("gll", rate_shape | shape) for shape in ({"rho": 0}, {"rho": 40}, {"eta": 1})),
        *(
            (name, rate_shape | {"gamma": gamma})
            for name in ("pgw", "expweibull")
            for gamma in (0.02, 1e4)
        ),
        ("mkw", {"lam": 0.2, "alpha": 0.7, "gamma": 9}),
        ("lognormal", location_scale | {"sigma": 0.1}),
        *(("gengamma", location_scale | {"Q": q}) for q in (-3, -0.002, 0, 0.004, 0.5, 8)),
        *(
            ("genf", location_scale | {"Q": q, "P": p})
            for q, p in ((1, 0), (-1, 1e-4), (0, 1), (3, 30))
        ),
        ("hypertabastic", {"alpha": 0.2, "beta": 1.4}),
        ("hypertabastic_scaled", {"alpha": 3e4, "beta": 0.9, "kappa": 1e-3}),
    ]
    effects = {"time": [0.3, 0.2], "odds": [-2, 0.4], "hazard": [0.6, -0.7]}
    models = {
        str((baseline, parameters)): hz.Model(
            "arm + age", parameters | effects, DATA, baseline=baseline, structure="amoud"
        )
        for baseline, parameters in cases
    }
    fit_options = [
        *({"baseline": f"spline:{scale}:1"} for scale in ("hazard", "odds", "normal")),
        {"strata": "site", "terms": {"alpha": "age"}, "fixed": {"hazard:age": 0.2}},
        {"cure": "arm", "structure": "aft"},
        {"cure": "1", "cure_model": "nonmixture", "fixed": {"alpha": 1.5}},
        {"baseline": Lomax, "reference": "mean", "fixed": {"power": 2}},
    ]
    data = DATA.assign(site=DATA.index % 2)
    assert_workbooks_match_models(
        models | {str(options): hz.fit(FORMULA, data, **options) for options in fit_options},
        tmp_path,
    )


@requires_libreoffice
def test_workbook_responds_to_edited_inputs_and_includes_life_table(tmp_path):
    fit, patients = hz.fit(FORMULA, DATA.assign(age=DATA.age + 2000)), simulate_patients(2)
    fit.to_excel(tmp_path / "fit.xlsx", PROFILES[1:], **EXPORT_OPTIONS)
    excess_model = hz.Model(
        "x", {"kappa": 0.2, "alpha": 1.2, "hazard:x": 0.5}, patients, **RELATIVE_SURVIVAL_OPTIONS
    )
    excess_model.to_excel(tmp_path / "excess.xlsx", patients, **EXPORT_OPTIONS)
    draws = read_excel(tmp_path / "fit.xlsx", "Draws", index_col=0)

    def edit_inputs(workbook):
        if workbook["Profiles"]["A3"].value == "age":
            workbook["Survival"]["B3"] = 0.1  # The cycle length.
            workbook["Survival"]["B4"] = 7  # The draw number.
            workbook["Profiles"]["D3"] = 2001  # The age.

    sheets = recalculate_workbooks(tmp_path, edit_inputs)
    log_kappa, log_alpha, arm_effect, age_effect = draws.loc[7]
    assert_sheet_matches_model(sheets["excess"], excess_model, patients)
    hazard_ratio = np.exp(
        arm_effect * (1 - (DATA.arm == "drug").mean()) + age_effect * (1 - DATA.age.mean())
    )
    expected = np.exp(
        -hazard_ratio * (np.exp(log_kappa) * 0.1 * np.arange(61)) ** np.exp(log_alpha)
    )
    assert sheets["fit"].iloc[:, 2].to_numpy() == pytest.approx(expected, abs=1e-8)


def test_workbook_stores_parameter_uncertainty_and_escapes_formula_like_text(tmp_path):
    fit = hz.fit(FORMULA, DATA.replace("drug", "=1+1"), structure="aft")
    path = tmp_path / "m.xlsx"
    fit.to_excel(path, draws=5000, seed=3)
    sheets = read_excel(path, None, index_col=0)
    covariance, cholesky_factor = (sheets[name].to_numpy() for name in ("Covariance", "Cholesky"))
    assert cholesky_factor == pytest.approx(np.linalg.cholesky(covariance))
    assert covariance[2:, 2:] == pytest.approx(fit.covariance.to_numpy()[2:, 2:])
    assert sheets["Parameters"].estimate[2:].to_numpy() == pytest.approx(
        get_coefficient_column(fit).to_numpy()[2:]
    )
    whitened_draws = np.linalg.solve(
        cholesky_factor, (sheets["Draws"] - sheets["Parameters"].estimate.to_numpy()).T
    )
    assert np.cov(whitened_draws) == pytest.approx(np.eye(4), abs=0.06)
    survival_sheet = read_excel(path, header=5)
    assert_sheet_matches_model(
        survival_sheet,
        fit,
        pd.DataFrame({"arm": ["=1+1", "control"], "age": float(f"{DATA.age.mean():.6g}")}),
    )

    hz.fit("Surv(time, status) ~ `=1+1`", DATA.rename(columns={"age": "=1+1"})).to_excel(path)
    cells = [
        cell
        for sheet in openpyxl.load_workbook(path)
        for row in sheet
        for cell in row
        if "=1+1" in str(cell.value)
    ]
    assert {cell.data_type for cell in cells} == {"s"}
    assert "=1+1" in {cell.value for cell in cells}


@pytest.mark.parametrize(
    ("fit_options", "export_options", "message"),
    [
        ({"frailty": "gamma"}, {}, "frailty"),
        ({}, {"cycle": 1e-9}, "longer `cycle`"),
        ({}, {"data": DATA}, "to 50 rows"),
    ],
)
def test_unsupported_export_raises_and_writes_no_file(
    tmp_path, fit_options, export_options, message
):
    with pytest.raises(hz.DataError, match=message):
        hz.fit(FORMULA, DATA, **fit_options).to_excel(tmp_path / "m.xlsx", **export_options)
    assert not list(tmp_path.iterdir())
