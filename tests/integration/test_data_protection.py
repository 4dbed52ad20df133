"""Outputs never overwrite an input file, and contain no identifier or raw control character."""

import json
import pickle
import re
import xml.etree.ElementTree as ET
import zipfile

import numpy as np
import pandas as pd
import pytest
from registry import make_death_rate_table
from support import simulate_trial

import hazardry as hz
from hazardry.cli.main import main

FORMULA = "Surv(time, status) ~ arm + age"
DATA = simulate_trial(80)


def test_writers_never_overwrite_input_files(tmp_path):
    DATA.to_excel(data_path := tmp_path / "trial.xlsx")
    make_death_rate_table().to_csv(life_table_path := tmp_path / "rates.csv", index=False)
    (link_path := tmp_path / "link.xlsx").hardlink_to(data_path)
    contents = {path: path.read_bytes() for path in tmp_path.iterdir()}
    fit, _ = hz.fit(FORMULA, f"{data_path}#Sheet1"), hz.LifeTable(life_table_path)
    writers = [fit.save, fit.to_excel, hz.cox(FORMULA, data_path).save]
    writers.append(lambda path: hz.report(FORMULA, DATA, path, baselines="weibull"))
    for write in writers:
        for path in (data_path, life_table_path, link_path):
            with pytest.raises(hz.DataError, match="would be lost"):
                write(path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == contents
    fit.save(model_path := tmp_path / "model.json")
    hz.load(model_path).save(model_path)
    with pytest.raises(hz.DataError, match="would be lost"):
        hz.load(model_path).to_excel(model_path)


@pytest.mark.parametrize("flag", ["--output", "--results"])
def test_study_command_never_overwrites_covariate_file(flag, tmp_path, capsys):
    DATA[["age"]].to_csv(covariates_path := tmp_path / "covariates.csv", index=False)
    (design_path := tmp_path / "design.toml").write_text(
        'replicates = 1\nsizes = [30]\n[models.weibull]\n[truth]\ncovariates = "covariates.csv"\n'
        'formula = "age"\nparameters = {kappa = 1, alpha = 2, "hazard:age" = 0.5}'
    )
    original_text = covariates_path.read_text()
    assert main(["study", str(design_path), flag, str(covariates_path)]) == 2
    assert "would be lost" in capsys.readouterr().err
    assert covariates_path.read_text() == original_text


def make_identified_data():
    data = DATA.assign(age=DATA.age.mask(DATA.index < 3), surname="Secretname")
    return data.assign(cause=data.status * (1 + data.index % 2)).set_axis(data.index + 7_654_300)


def test_row_labels_appear_only_in_warning(tmp_path):
    data = make_identified_data()
    with pytest.warns(hz.DataWarning, match="rows 7654300, 7654301, 7654302"):  # noqa: PT031
        fit = hz.fit(FORMULA, data)
        results = [fit, hz.cox(FORMULA, data), hz.kaplan_meier("Surv(time) ~ I(age > 0)", data)]
        hz.report(FORMULA, data, tmp_path / "report.html", baselines="weibull")
    texts = [re.sub(r"base64,[^\"]*", "", (tmp_path / "report.html").read_text()), fit.to_json()]
    for result in results:
        result.save(tmp_path / "result.json")
        texts += [(tmp_path / "result.json").read_text(), repr(result)]
    fit.to_excel(tmp_path / "model.xlsx", draws=20)
    with zipfile.ZipFile(tmp_path / "model.xlsx") as workbook:
        texts.append(workbook.read("xl/sharedStrings.xml").decode())
    for text in texts:
        assert "Dropped 3 rows" in text
        assert not re.search(r"(?<![\d.])76543\d\d|Secretname", text)


@pytest.mark.filterwarnings("ignore::hazardry.DataWarning")
def test_pickle_excludes_unused_columns():
    data = make_identified_data()
    competing_risks = hz.competing_risks("Surv(time, cause) ~ age", data)
    results = [
        hz.fit(FORMULA, data),
        competing_risks,
        hz.cox(FORMULA, data),
        hz.select(FORMULA, data),
    ]
    results += [hz.compare(FORMULA, data, baselines="weibull"), hz.kaplan_meier(FORMULA, data)]
    for result in results:
        assert b"Secretname" not in pickle.dumps(result), type(result)
    unpickled = pickle.loads(pickle.dumps(results[0]))
    pd.testing.assert_frame_equal(unpickled.predict("median"), results[0].predict("median"))


def test_saved_model_excludes_identifiers_not_named_in_formula(tmp_path):
    data, path = DATA.assign(id=DATA.index.map("patient {}".format)), tmp_path / "model.json"
    (fit := hz.fit(f"{FORMULA} + I(id %in% c('patient 1', 'patient 2'))", data)).save(path)
    assert "patient 3" not in path.read_text()
    actual = hz.load(path).predict("median", data[2:4].replace("patient 3", "new")).estimate
    assert actual.tolist() == pytest.approx(fit.predict("median").estimate[2:4])


def test_saved_cox_model_excludes_per_time_and_per_stratum_values(tmp_path):
    data, path = DATA.assign(pair=[f"patient {index // 2}" for index in DATA.index]), tmp_path / "c"
    (model := hz.cox(FORMULA, data, strata="pair")).save(path)
    assert "patient" not in path.read_text()
    assert max(map(np.size, json.loads(path.read_text())["estimate"].values())) == 4
    pd.testing.assert_frame_equal(hz.load(path).coefficients, model.coefficients)
    with pytest.raises(hz.DataError, match="baseline_hazard=True"):
        hz.load(path).predict("median", data)


def test_control_characters_are_escaped_in_errors_and_plots(tmp_path):
    data = DATA.assign(arm=DATA.arm.replace("drug", "\x1b[31mdrug"))
    for rows in (data, data.astype({"arm": "category"})):
        fit = hz.fit(FORMULA, rows)
        assert fit.predict("median", rows).estimate.notna().all()
        with pytest.raises(hz.DataError, match=re.escape(r"\x1b[31mdrug, control")):
            fit.predict("median", {"arm": "other", "age": 0})
    fit.plot("survival", by="arm").figure.savefig(tmp_path / "plot.svg")
    assert ET.parse(tmp_path / "plot.svg").getroot().tag.endswith("svg")


@pytest.mark.parametrize("kind", ["survival", "hazard", "residuals"])
def test_plot_rejects_empty_data(kind):
    with pytest.raises(hz.DataError, match="no rows"):
        hz.fit(FORMULA, DATA).plot(kind, data=DATA[:0])
