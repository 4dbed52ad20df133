"""The HTML report of `hz.report` and `hazardry report`."""

import base64
import html
import json
import os
import re
import shlex
import shutil
import subprocess

import numpy as np
import pytest
from registry import LIFE_TABLE, RELATIVE_SURVIVAL_OPTIONS, simulate_patients
from support import mark_slow, simulate_trial

import hazardry as hz
from hazardry.cli.main import main
from hazardry.reporting.words import format_interval

SMALL_GRID = {"baselines": "weibull", "structures": ["ph", "yp"]}
FORMULA = "Surv(time, status) ~ `<script>` + age"
DATA = (
    simulate_trial(200)
    .rename(columns={"arm": "<script>"})
    .replace("drug", "x</svg><img src=x> $1 $2")
)


def read_visible_text(path):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", path.read_text(encoding="utf-8"))).split())


@pytest.fixture(scope="module")
def report_path(tmp_path_factory):
    directory = tmp_path_factory.mktemp("report")
    DATA.assign(age=DATA.age.mask(DATA.index == 3)).to_csv(directory / "my trial.csv")
    flags = ["--baselines", "weibull", "--structures", "ph", "yp", "-o", str(directory / "r.html")]
    assert main(["report", str(directory / "my trial.csv"), FORMULA, *flags]) == 0
    return directory / "r.html"


def test_report_contains_analysis_and_is_self_contained(report_path):
    source, text = report_path.read_text(encoding="utf-8"), read_visible_text(report_path)
    ranking = hz.compare(FORMULA, DATA.drop(index=3), **SMALL_GRID)
    horizon = float(re.search(r"Up to time ([\d.]+),", text)[1])
    rmst_difference = ranking.contrast(
        "rmst", between={"<script>": sorted(set(DATA["<script>"]))}, times=horizon
    )
    for phrase in (
        format_interval(rmst_difference.iloc[0]),
        f"{ranking.best.bic:.1f}",
        "Dropped 1 row",
        "Schoenfeld",
        hz.__version__,
    ):
        assert phrase in text
    assert "Left out" not in text
    images = [
        base64.b64decode(encoded).decode() for encoded in re.findall(r'base64,([^"]+)', source)
    ]
    assert len(images) == 12
    assert not any("<script" in markup or "<img src=x" in markup for markup in (source, *images))
    assert not re.search(r'(src|href)="(?!data:|#)', source)


def test_summary_describes_contrast_and_repeats_cautions(tmp_path):
    values = {"kappa": 0.15, "alpha": 1.8, "odds:arm": 2.5, "hazard:arm": -1.3}
    data = hz.Model("arm", values, {"arm": "bernoulli(0.5)"}, structure="yp").simulate(800, end=20)
    data["arm"] = np.where(data.arm, "drug", "placebo")
    options = {"baselines": "weibull", "time_unit": "months", "comparator": {"arm": "placebo"}}

    def write_summary(structures):
        formula, output = "Surv(time, status) ~ arm", tmp_path / "report.html"
        text = read_visible_text(hz.report(formula, data, output, structures=structures, **options))
        return text[text.index("The analysis is of") : text.index("Brackets hold")]

    flexible, proportional = write_summary(["ph", "yp"]), write_summary(["ph"])
    assert re.search(r"mean survival is [\d.]+ months longer with drug than with placebo", flexible)
    assert re.search("curves cross at .* survival is higher with drug", flexible)
    assert "Caution" not in flexible
    assert "cross" not in proportional
    assert "Even the best model fits badly" in proportional


def test_embedded_command_reproduces_report(report_path):
    original_source = report_path.read_text(encoding="utf-8")
    command = html.unescape(re.search("<pre>(.*)</pre>", original_source)[1])
    report_path.unlink()
    assert main(shlex.split(command)[1:]) == 0
    assert report_path.read_text(encoding="utf-8") == original_source


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_browser_renders_report_at_phone_width_and_prints_pdf(report_path, tmp_path):
    def run_chromium(*flags):
        disabled_features = ["gpu", "quic", "background-networking", "component-update", "sync"]
        command = [
            "chromium",
            "--headless",
            "--no-first-run",
            *(f"--disable-{name}" for name in disabled_features),
        ]
        if hasattr(os, "geteuid") and os.geteuid() == 0:
            command.append("--no-sandbox")
        command += [f"--user-data-dir={tmp_path / 'profile'}", *flags]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    # Scripts are disabled in the report, so an enclosing document takes the measurements.
    measurement_script = """const d = this.contentDocument; document.title = JSON.stringify([
        d.documentElement.scrollWidth - d.documentElement.clientWidth, d.scripts.length,
        [...d.images].filter(image => image.naturalWidth).length])"""
    (wrapper_path := tmp_path / "frame.html").write_text(
        f'<iframe width=360 src="{report_path.as_uri()}" onload="{measurement_script}"></iframe>'
    )
    dom = run_chromium("--allow-file-access-from-files", "--dump-dom", wrapper_path.as_uri())
    assert json.loads(re.search("<title>(.*)</title>", dom)[1]) == [0, 0, 12]
    run_chromium(f"--print-to-pdf={tmp_path / 'r.pdf'}", report_path.as_uri())
    assert 3 <= len(re.findall(rb"/Type /Page\b", (tmp_path / "r.pdf").read_bytes())) <= 8


def make_registry_data():
    rows = simulate_patients(150).assign(grade=lambda d: np.resize(["a", "b", "c"], 150), rate=0.02)
    rows = rows.join(simulate_trial(150)[["time", "status"]]).query("status == 1 or time > 1")
    return rows.assign(
        lower=rows.time // 1, upper=np.where(rows.status, np.ceil(rows.time), np.inf)
    )


@pytest.mark.parametrize(
    ("formula", "options", "expected_text"),
    [
        ("Interval(lower, upper) ~ 1", {}, "Left out: The Kaplan-Meier"),
        mark_slow("Surv(time, status) ~ x", {"cure": "1"}, "cured fraction"),
        mark_slow(
            "Surv(time, status) ~ x + grade", {"frailty": "gamma", "group": "site"}, "grade = c"
        ),
        mark_slow(
            "Surv(time / 3, time, status) ~ arm", {"cluster": "site", "strata": "sex"}, "sandwich"
        ),
        mark_slow("Surv(time, status) ~ arm", {"background": "rate"}, "excess hazard"),
        mark_slow("Surv(time, status) ~ arm", RELATIVE_SURVIVAL_OPTIONS, "excess hazard"),
        mark_slow(
            "Surv(time, status) ~ arm",
            {
                "mortality_floor": LIFE_TABLE,
                "time_unit": "years",
                "waning": (5, 9),
                "comparator": {"arm": "1"},
                "discount": 0.035,
            },
            "to that with arm = 1. Means are discounted at 3.5% a year",
        ),
    ],
    ids=str,
)
def test_report_describes_outcome_type_and_model_options(formula, options, expected_text, tmp_path):
    assert expected_text in read_visible_text(
        hz.report(formula, make_registry_data(), tmp_path / "r.html", **SMALL_GRID, **options)
    )


@pytest.mark.parametrize(
    ("options", "message"), [({"by": "age"}, "2 to 6 values"), ({"discount": 0.03}, "time_unit")]
)
def test_invalid_report_arguments_raise_and_write_no_file(options, message, tmp_path):
    with pytest.raises(hz.DataError, match=message):
        hz.report(FORMULA, DATA, tmp_path / "r.html", **SMALL_GRID, **options)
    assert not list(tmp_path.iterdir())
