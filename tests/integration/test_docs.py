"""The documentation's examples run, its links resolve and its API reference is complete."""

import inspect
import re
import shlex
from pathlib import Path

import matplotlib
import pytest
from matplotlib import pyplot
from support import simulate_trial

import hazardry as hz
from hazardry.cli.main import main
from hazardry.model.baselines.registry import BASELINES

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def extract_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_examples_run_and_relative_links_resolve(page, tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    namespace, data = {}, simulate_trial(150)
    for example in extract_code_blocks(page, "python"):
        exec(example, namespace)
    pyplot.close("all")
    data.to_csv("trial.csv")
    data.to_excel("trial.xlsx")
    data[:3].to_csv("patients.csv", index_label="id")
    Path("design.toml").write_text(
        "".join(extract_code_blocks(page, "toml")).replace("= 500", "= 2")
    )
    for command in re.findall(
        "^hazardry (.*)", "".join(extract_code_blocks(page, "sh")), re.MULTILINE
    ):
        assert main(shlex.split(command, comments=True)) == 0
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists()


def test_docs_list_every_page_and_public_name():
    assert all(page.name in (ROOT / "mkdocs.yml").read_text() for page in PAGES[1:])
    documented_names = re.findall(r"::: hazardry\.(\w+)", (ROOT / "docs/api.md").read_text())
    assert set(documented_names) == set(hz.__all__) - {"__version__"}


def test_contributing_example_baseline_fits_saves_and_exports(tmp_path, monkeypatch):
    exec(*extract_code_blocks(ROOT / "CONTRIBUTING.md", "python"), namespace := {})
    monkeypatch.setitem(BASELINES, "chen", namespace["Chen"]())
    true_model = hz.Model("1", {"rate": 0.2, "shape": 0.6}, baseline="chen")
    hz.fit("Surv(time) ~ 1", true_model.simulate(5000), baseline="chen").save(tmp_path / "m.json")
    (loaded := hz.load(tmp_path / "m.json")).to_excel(tmp_path / "m.xlsx")
    assert loaded.coefficients.estimate.tolist() == pytest.approx([0.2, 0.6], rel=0.05)


def test_every_public_function_has_inspectable_signature():
    public_objects = [getattr(hz, name) for name in hz.__all__]
    functions = [
        function
        for public_object in public_objects
        for _, function in inspect.getmembers(public_object, inspect.isfunction)
    ]
    functions += filter(inspect.isfunction, public_objects)
    signatures = {function: inspect.signature(function) for function in functions}
    assert list(signatures[hz.fit].parameters)[:2] == ["formula", "data"]
    assert hz.Posterior.bayes_factor in signatures
