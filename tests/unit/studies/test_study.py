"""Simulation studies with `hz.study` and `hazardry study`."""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from matplotlib import pyplot
from scipy import stats

import hazardry as hz
from hazardry.cli.main import main
from hazardry.studies.design import read_study_design

DESIGN = """
seed = 4
replicates = 30
sizes = [40, 80]

[truth]
formula = "arm"
parameters = { kappa = 0.2, alpha = 1.5, hazard = [-0.5] }
covariates = { arm = "bernoulli(0.5)", noise = "normal(0, 1)" }
end = 10

[scenarios.effect]
[scenarios.none]
parameters = { hazard = [0] }

[models.weibull]
[models.exponential]
baseline = "exponential"
formula = "arm + noise"
"""


@pytest.fixture
def design_path(tmp_path):
    (tmp_path / "design.toml").write_text(DESIGN)
    return tmp_path / "design.toml"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    path = tmp_path_factory.mktemp("study") / "design.toml"
    path.write_text(DESIGN)
    return hz.study(path, workers=1)


@pytest.mark.slow
def test_exponential_bias_mse_and_coverage_match_closed_forms():
    n = 10
    truth = {"baseline": "exponential", "parameters": {"kappa": 2}}
    models = {"fit": {"baseline": "exponential"}}
    result = hz.study({"replicates": 1500, "sizes": n, "truth": truth, "models": models}, workers=1)
    row = result.parameters.iloc[0]
    # The estimate is n over a gamma variate, and its bounds are exp(+-1.96 / sqrt(n)) times that.
    coverage = np.diff(stats.gamma.cdf(n * np.exp(np.array([-1.96, 1.96]) / np.sqrt(n)), n))[0]
    expected = {"bias": 2 / (n - 1), "mse": 4 * (n + 2) / (n - 1) / (n - 2), "coverage": coverage}
    for name, value in expected.items():
        assert row[name] == pytest.approx(value, abs=3.5 * row[f"{name}_mcse"])
    assert row.coverage_mcse == pytest.approx(np.sqrt(coverage * (1 - coverage) / 1500), rel=0.2)
    assert result.hazards["mean"].tolist() == pytest.approx([row["mean"]] * 16, rel=1e-4)


def test_study_tables_summarize_replicates_and_plots_render(study):
    true_values = study.parameters.query("scenario == 'effect' and n == 40").truth
    assert true_values.tolist() == pytest.approx([0.2, 1.5, -0.5, np.nan, -0.5, 0], nan_ok=True)
    aics = study.replicates.query("scenario == 'none' and n == 80").pivot(
        index="replicate", columns="model", values="aic"
    )
    condition = "scenario == 'none' and n == 80 and model == 'weibull'"
    selection_fraction = study.choices.query(f"{condition} and criterion == 'aic'").share.item()
    assert selection_fraction == (aics.weibull < aics.exponential).mean()
    assert study.fits.query(condition).aic_sd.item() == pytest.approx(aics.weibull.std())
    pyplot.switch_backend("agg")
    for kind in ("bias", "coverage", "choices", "hazard"):
        assert study.plot(kind, scenario="effect").lines
    pyplot.close("all")


@pytest.mark.slow
def test_true_values_map_to_each_fitted_structure_and_failures_are_counted():
    values = {"kappa": 0.05, "alpha": 2, "rho": 3, "time": 0.4}
    truth = {"formula": "x", "baseline": "gll", "structure": "aft", "parameters": values, "end": 3}
    truth["covariates"] = {"x": "normal()"}
    models = {name: {"baseline": "gll", "structure": name} for name in ("gh", "ph")}
    result = hz.study({"replicates": 6, "sizes": [12, 900], "truth": truth, "models": models})
    effects = result.parameters.query("term == 'x' and n == 900")
    assert effects.truth.tolist() == pytest.approx([0.4, 0.4, np.nan], nan_ok=True)
    counts = result.fits[["converged", "boundary", "unbounded", "failed"]]
    assert (counts.sum(axis=1) == 6).all()
    assert counts.failed[0] > 0
    assert "There are no events" in repr(result)


def test_relabeling_events_as_censored_preserves_times():
    truth = {"parameters": {"kappa": 1, "alpha": 1}, "relabelled": 0.4}
    fits = hz.study({"replicates": 100, "sizes": 200, "truth": truth, "models": {"fit": {}}}).fits
    assert fits.censored[0] == pytest.approx(0.4)
    # Fitting two parameters adds 1 to the expected log-likelihood of an exponential with rate 0.6.
    expected = 120 * np.log(0.6) - 120 + 1
    assert fits.log_likelihood[0] == pytest.approx(expected, abs=3.5 * fits.log_likelihood_mcse[0])


@pytest.mark.slow
def test_bayesian_study_reports_ess_and_predictive_criteria():
    truth = {"parameters": {"kappa": 1, "alpha": 1}, "censored": 0.3}
    models = {"nuts": {"method": "bayes", "priors": "muse"}, "ml": {}}
    result = hz.study({"replicates": 4, "sizes": 50, "truth": truth, "models": models})
    assert (result.parameters.query("model == 'nuts'").ess_bulk > 1000).all()
    assert set(result.choices.query("model == 'nuts'").criterion) == {"looic", "waic", "dic"}


@pytest.mark.slow
def test_killed_parallel_study_resumes_with_identical_results(study, design_path, capsys):
    command = [sys.executable, "-m", "hazardry", "study", design_path, "--workers", "2"]
    results_path = design_path.with_suffix(".jsonl")
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not (
            results_path.exists() and results_path.stat().st_size > 9000
        ):
            time.sleep(0.01)
        process.kill()
    with results_path.open("a") as file:
        file.write('{"scenario": "eff')
    partial_lines = results_path.read_text().splitlines()[:-1]
    assert 1 < len(partial_lines) < 121
    assert f"{len(partial_lines) - 1} of 120" in repr(hz.load(results_path))
    assert main(["study", str(design_path), "--workers", "1", "--format", "json"]) == 0
    assert json.loads(capsys.readouterr().out) == json.loads(study.to_json())
    final_lines = results_path.read_text().splitlines()
    assert (len(final_lines), final_lines[: len(partial_lines)]) == (121, partial_lines)


def test_changed_design_or_unrelated_results_file_raises_without_overwriting(study, design_path):
    study.save(results_path := design_path.with_suffix(".jsonl"))
    original_text = results_path.read_text()
    design_path.write_text(f"# A comment does not change the design.\n{DESIGN}")
    assert hz.study(design_path).parameters.equals(study.parameters)
    design_path.write_text(DESIGN.replace("alpha = 1.5", "alpha = 1.6"))
    with pytest.raises(hz.DataError, match=r"differs in scenarios\.effect\.parameters\.alpha"):
        hz.study(design_path)
    (unrelated_path := design_path.with_name("other.txt")).write_text("notes")
    for target, message in (
        (unrelated_path, "does not hold a study's results"),
        (design_path, "would be lost"),
    ):
        with pytest.raises(hz.DataError, match=message):
            hz.study(design_path, results=target)
    assert results_path.read_text() == original_text


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("sizes", "size", "Did you mean 'sizes'"),
        ("replicates = 30", "replicates = 30000000", "whole numbers from 1"),
        ("end = 10", "end = ", "as TOML"),
        ("end = 10", "ends = 10", "Did you mean 'end'"),
        ('"exponential"', '"exponentiel"', "In scenario 'effect': In model 'exponential'"),
        ("arm + noise", "arm + age", "no column 'age'"),
        ("arm + noise", "np.save('x', arm)", "is not allowed"),
        ('formula = "arm"', 'formula = "I(arm.__class__)"', "is not allowed|no values|no column"),
    ],
)
def test_invalid_design_raises_before_any_replicate_runs(design_path, old, new, message):
    design_path.write_text(DESIGN.replace(old, new))
    with pytest.raises(hz.DataError, match=message):
        hz.study(design_path)
    assert list(design_path.parent.iterdir()) == [design_path]


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted((Path(__file__).parents[3] / "examples").glob("*.toml")))
def test_example_designs_are_valid(path):
    assert read_study_design(path).scenarios
