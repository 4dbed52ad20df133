"""The command-line interface, and the summaries that it shares with the Python API."""

import io
import json
import shlex
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
from support import simulate_trial

import hazardry as hz
from hazardry.cli.main import main
from hazardry.cli.parser import make_parser

COMMANDS = ["fit", "sample", "compare", "predict", "simulate", "study", "report", "export"]
COLON_FORMULA = "Surv(time, status) ~ scale(age) + surg + etype"
FORMULA = "Surv(time, status) ~ arm + age"


@pytest.fixture
def data_path(tmp_path):
    data = simulate_trial(150).assign(site=lambda d: d.index % 30, w=lambda d: 1 + d.index % 2)
    data.to_csv(tmp_path / "trial.csv", index=False)
    return str(tmp_path / "trial.csv")


def test_fit_command_prints_colon_general_hazard_summary(tmp_path):
    hz.datasets.colon().to_csv(tmp_path / "colon.csv", index=False)
    command = [
        "fit",
        tmp_path / "colon.csv",
        COLON_FORMULA,
        "--baseline",
        "gll",
        "--structure",
        "gh",
    ]
    process = subprocess.run(
        [sys.executable, "-m", "hazardry", *command], capture_output=True, text=True
    )
    assert (process.returncode, process.stderr) == (0, "")
    for fragment in ("AIC 16262.32", "general hazard (gh)", "converged", "eta", "920 events"):
        assert fragment in process.stdout


def test_fit_flags_match_python_keywords(data_path, capsys):
    flags = "--baseline gll --structure yp --terms odds=age --fixed rho=0.5 --reference arm=drug"
    flags += " --reference age=1 --sampling-weights w --cluster site --format json"
    assert main(["fit", data_path, FORMULA, *flags.split()]) == 0
    output = json.loads(capsys.readouterr().out)
    fit = hz.fit(
        FORMULA,
        data_path,
        baseline="gll",
        structure="yp",
        terms={"odds": "age"},
        fixed={"rho": 0.5},
        reference={"arm": "drug", "age": 1},
        sampling_weights="w",
        cluster="site",
    )
    assert output == json.loads(fit.to_json())
    for name in ("log_likelihood", "n_parameters", "n", "n_events", "aic", "bic", "status"):
        assert output[name] == getattr(fit, name)
    assert list(output["coefficients"][0]) == list(fit.coefficients)


def test_fit_command_accepts_frailty_flags(data_path, capsys):
    flags = ["--frailty", "lognormal", "--group", "site", "--frailty-on", "time"]
    assert main(["fit", data_path, FORMULA, *flags]) == 0
    assert "lognormal on the time, shared in 30 groups" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "fragment"),
    [
        (["Surv(time, status) ~ agee"], "Did you mean 'age'"),
        (["Surv(time - 1, status) ~ age"], "cannot be negative"),
        ([FORMULA, "--fixed", "alpha"], "--fixed alpha=1"),
        ([FORMULA, "--fixed", "alpha=one"], "Give one number"),
    ],
)
def test_invalid_input_prints_one_line_and_exits_with_status_2(
    data_path, capsys, arguments, fragment
):
    assert main(["fit", data_path, *arguments]) == 2
    stdout, stderr = capsys.readouterr()
    assert (stdout, stderr.count("\n")) == ("", 1)
    assert fragment in stderr


def test_dropped_row_warning_goes_to_stderr_with_json_output(tmp_path, capsys):
    hz.datasets.lung().to_csv(tmp_path / "lung.csv", index=False)
    formula = "Surv(time, status == 2) ~ scale(ph.ecog)"
    assert main(["fit", str(tmp_path / "lung.csv"), formula, "--format", "json"]) == 0
    stdout, stderr = capsys.readouterr()
    assert json.loads(stdout)["n"] == 227
    assert "Dropped 1 row with missing values in ph.ecog (1): row 14." in stderr


def test_summaries_escape_html_and_control_characters():
    data = simulate_trial(80).replace("drug", "x<script>\x1b[2J")
    fit = hz.fit(FORMULA, data)
    assert "<script>" not in fit._repr_html_()
    assert "&lt;script&gt;" in fit._repr_html_()
    assert "\x1b" not in repr(fit)


def run_command(capsys, *arguments, status=0):
    """Assert that the command exits with `status`; return stdout if it is 0, else stderr."""
    assert main([str(argument) for argument in arguments]) == status
    captured = capsys.readouterr()
    return captured.err if status else captured.out


@pytest.fixture
def model_path(data_path, tmp_path):
    hz.fit(FORMULA, data_path).save(tmp_path / "model.json")
    return tmp_path / "model.json"


@pytest.mark.parametrize("command", COMMANDS)
def test_help_example_of_each_command_parses(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    example = capsys.readouterr().out.partition("example:\n")[2].partition("\n")[0]
    assert make_parser().parse_args(shlex.split(example)[1:]).command == command


def test_column_flags_replace_formula(data_path, tmp_path, capsys):
    data = pd.read_csv(data_path).rename(columns={"age": "age (z)"})
    data["joined"] = pd.Timestamp("2020-01-01")
    data["left"] = data.joined + pd.to_timedelta(data.time, "D")
    data.assign(status=data.status.map({0: "alive", 1: "not alive"})).to_csv(
        dated_path := tmp_path / "d.csv"
    )
    flags = [
        "--start",
        "joined",
        "--time",
        "left",
        "--event",
        "status=not alive",
        "--format",
        "json",
    ]
    actual = json.loads(
        run_command(capsys, "fit", dated_path, *flags, "--covariates", "arm", "age (z)")
    )
    assert actual["aic"] == pytest.approx(hz.fit(FORMULA, data_path).aic)
    assert "either a formula" in run_command(
        capsys, "fit", data_path, FORMULA, "--time", "time", status=2
    )


def test_compare_command_writes_table_and_saves_ranking_for_predict(data_path, tmp_path, capsys):
    grid_flags, ranking_path = (
        ["--baselines", "weibull,gll", "--structures", "ph", "aft"],
        tmp_path / "r.json",
    )
    assert not run_command(
        capsys,
        "compare",
        data_path,
        FORMULA,
        *grid_flags,
        "-o",
        tmp_path / "t.csv",
        "--save",
        ranking_path,
    )
    expected = hz.compare(
        FORMULA, data_path, baselines=["weibull", "gll"], structures=["ph", "aft"]
    )
    assert pd.read_csv(tmp_path / "t.csv").aic.tolist() == pytest.approx(
        expected.table.aic.tolist()
    )
    prediction_flags = [
        "--quantity",
        "rmst",
        "--times",
        "5",
        "--between",
        "arm=control,drug",
        "--format",
        "json",
    ]
    (row,) = json.loads(run_command(capsys, "predict", ranking_path, data_path, *prediction_flags))
    assert row["lower"] == pytest.approx(
        expected.contrast("rmst", between={"arm": ["control", "drug"]}, times=5).lower[0]
    )


def test_chunked_predict_preserves_row_order_and_identifiers(tmp_path, capsys, monkeypatch):
    data = simulate_trial(400).assign(
        site=lambda d: np.where(d.index < 380, np.where(d.index % 2, "01", "02"), "x")
    )
    (fit := hz.fit("Surv(time, status) ~ factor(site) + age", data)).save(
        model_path := tmp_path / "m.json"
    )
    data = data.assign(ID=["=1+1", "-5", "@a", *(f"{index:05}" for index in range(397, 0, -1))])
    data.assign(age=data.age.mask(data.index == 5)).to_csv(
        data_path := tmp_path / "new.csv", index=False
    )
    monkeypatch.setattr("hazardry.data.readers.delimited._BLOCK_SIZE", 4096)
    monkeypatch.setattr("hazardry.cli.score_file._MAX_OUTPUT_ROWS_PER_BATCH", 50)
    output = run_command(
        capsys, "predict", model_path, data_path, "--times", 1, 2, "--keep", "id", "time"
    )
    actual = pd.read_csv(io.StringIO(output), dtype={"id": str})
    assert list(actual) == ["id", "data_time", "row", "time", "estimate", "lower", "upper"]
    assert actual.id[::2].tolist() == ["'=1+1", "-5", "'@a", *data.ID[3:]]
    expected = fit.predict("survival", data, times=[1, 2]).upper.mask(actual.row == 6)
    assert actual.upper.to_numpy() == pytest.approx(expected, nan_ok=True, rel=1e-12)


def test_output_is_written_atomically_and_never_overwrites_input(
    data_path, model_path, tmp_path, capsys, monkeypatch
):
    pd.read_csv(data_path).assign(arm=lambda d: d.arm.mask(d.index == 140, "new")).to_csv(
        invalid_path := tmp_path / "bad.csv"
    )
    (output_path := tmp_path / "out.csv").write_text("earlier")
    monkeypatch.setattr("hazardry.cli.score_file._MAX_OUTPUT_ROWS_PER_BATCH", 50)
    assert "row 141" in run_command(
        capsys, "predict", model_path, invalid_path, "--times", 1, "-o", output_path, status=2
    )
    assert output_path.read_text() == "earlier"
    assert len(list(tmp_path.iterdir())) == 4
    for input_path in (data_path, model_path):
        assert "an input" in run_command(
            capsys, "predict", model_path, data_path, "--times", 1, "-o", input_path, status=2
        )
    assert "same file" in run_command(
        capsys, "fit", data_path, FORMULA, "-o", output_path, "--save", output_path, status=2
    )


def test_termination_signal_exits_with_status_130_and_removes_partial_output(
    data_path, model_path, tmp_path
):
    pd.concat([pd.read_csv(data_path)] * 1000).to_csv(large_path := tmp_path / "big.csv")
    arguments = [
        "predict",
        model_path,
        large_path,
        "--quantity",
        "rmst",
        "--times",
        *map(str, range(1, 30)),
        "-o",
        tmp_path / "out.csv",
    ]
    with subprocess.Popen(
        [sys.executable, "-m", "hazardry", *arguments], stderr=subprocess.PIPE
    ) as process:
        while not any(temporary_path.stat().st_size for temporary_path in tmp_path.glob(".*")):
            assert process.poll() is None
            time.sleep(0.05)
        process.terminate()
        assert (process.communicate()[1], process.returncode) == (b"", 130)
    assert len(list(tmp_path.iterdir())) == 3


def test_simulate_command_accepts_saved_model_or_parameter_values(data_path, model_path, capsys):
    actual = pd.read_csv(
        io.StringIO(run_command(capsys, "simulate", model_path, data_path, "--end", 4, "--seed", 2))
    )
    assert actual.time.to_numpy() == pytest.approx(
        hz.load(model_path).simulate(data=data_path, end=4, seed=2).time
    )
    model_flags = [
        "--parameters",
        "kappa=0.5",
        "--parameters",
        "hazard:x=1",
        "--baseline",
        "exponential",
    ]
    output = run_command(
        capsys,
        "simulate",
        "~ x",
        *model_flags,
        "--covariates",
        "x=bernoulli(0.5)",
        "--n",
        9,
        "--visits",
        2,
    )
    model = hz.Model(
        "x", {"kappa": 0.5, "hazard:x": 1}, {"x": "bernoulli(0.5)"}, baseline="exponential"
    )
    assert (
        pd.read_csv(io.StringIO(output)).upper.tolist()
        == model.simulate(9, visits=2).upper.tolist()
    )


def test_convention_export_and_at_flags_work_and_inapplicable_flag_is_rejected(
    data_path, model_path, tmp_path, capsys
):
    assert "Log(scale)" in run_command(capsys, "fit", data_path, FORMULA, "--convention", "survreg")
    for source in ([model_path], [data_path, FORMULA]):
        run_command(
            capsys,
            "export",
            *source,
            "--cycle",
            1,
            "--horizon",
            5,
            "-o",
            workbook_path := tmp_path / "m.xlsx",
        )
        assert len(pd.read_excel(workbook_path, header=5, engine="openpyxl")) == 6
    prediction_flags = ["--at", "arm=drug", "--at", "age=0.5", "--quantity", "median"]
    actual = pd.read_csv(
        io.StringIO(run_command(capsys, "predict", model_path, *prediction_flags))
    ).estimate[0]
    assert actual == pytest.approx(
        hz.load(model_path).predict("median", {"arm": "drug", "age": 0.5}).estimate[0]
    )
    assert "--start does not apply" in run_command(
        capsys, "predict", model_path, *prediction_flags, "--start", "ill", status=2
    )
