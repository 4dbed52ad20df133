"""Figures render, and show the same values as the result tables."""

import functools
import io

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure
from support import simulate_trial

import hazardry as hz

FORMULA = "Surv(time, status) ~ arm + age"
# Matplotlib would parse this level as invalid mathtext unless the dollar signs are escaped.
DRUG = r"$\nosuch$"
DATA = simulate_trial(200).replace("drug", DRUG)
ARMS = {"arm": ["control", DRUG]}


@functools.cache
def build_result(name):
    return {
        "fit": lambda: hz.fit(FORMULA, DATA, baseline="loglogistic", structure="gh"),
        "ranking": lambda: hz.compare(FORMULA, DATA, baselines=["weibull", "loglogistic"]),
        "km": lambda: hz.kaplan_meier("Surv(time, status) ~ arm", DATA),
        "cox": lambda: hz.cox(FORMULA, DATA),
    }[name]()


def plot_result(name, kind, **options):
    ax = Figure(layout="constrained").subplots()
    assert build_result(name).plot(kind, ax=ax, **options) is ax
    return ax


GROUPED_KINDS = ("survival", "hazard", "cumulative_hazard", "loglog", "log_odds", "ttt")
GROUPED_KINDS += ("histogram", "box", "violin")
PLOTS = [
    *[("fit", kind, {"by": "arm"}) for kind in (*GROUPED_KINDS, "hazard_velocity", "hazard_ratio")],
    *[("km", kind, {}) for kind in GROUPED_KINDS],
    *[("fit", kind, {}) for kind in ("phases", "hazard_acceleration", "forest", "surface")],
    *[("fit", kind, {}) for kind in ("residuals", "cox_snell", "deviance", "calibration")],
    ("fit", "martingale", {"against": "arm"}),
    ("fit", "density", {"data": DATA[:2]}),
    ("ranking", "ranking", {}),
    ("ranking", "survival", {"by": "arm"}),
    ("cox", "schoenfeld", {"term": "arm"}),
    ("cox", "forest", {}),
]


@pytest.mark.parametrize(("name", "kind", "options"), PLOTS)
def test_plot_renders_without_changing_rc_params(name, kind, options):
    original_rc_params = dict.copy(matplotlib.rcParams)
    ax = plot_result(name, kind, **options)
    ax.figure.savefig(io.BytesIO(), dpi=30)
    assert ax.has_data()
    assert ax.get_xlabel() or ax.get_ylabel()
    assert dict.copy(matplotlib.rcParams) == original_rc_params


def test_survival_plot_shows_kaplan_meier_fitted_curve_and_numbers_at_risk():
    ax = plot_result("fit", "survival", by="arm")
    control = DATA[DATA.arm == "control"]
    steps, curve = ax.lines[1].get_xydata(), ax.lines[3].get_xydata()
    observed = hz.kaplan_meier("Surv(time, status) ~ 1", control).at(steps[:, 0]).survival
    assert steps[:, 1] == pytest.approx(observed)
    predicted = build_result("fit").predict("survival", control, times=curve[:, 0], average=True)
    assert curve[:, 1] == pytest.approx(predicted.estimate)
    ticks = ax.get_xticks()
    at_risk = [str((control.time >= tick).sum()) for tick in ticks]
    assert [text.get_text() for text in ax.texts[-len(ticks) :]] == at_risk


def test_time_grid_is_coarser_only_for_an_average_of_many_rows():
    fit = hz.fit(FORMULA, simulate_trial(50_001))
    axes = (
        fit.plot("hazard", ax=Figure().subplots(), data=data) for data in (None, simulate_trial(1))
    )
    assert [len(ax.lines[-1].get_xdata()) for ax in axes] == [60, 150]


def test_hazard_ratio_plot_matches_contrast():
    times, ratios = plot_result("fit", "hazard_ratio", between=ARMS).lines[0].get_data()
    table = build_result("fit").contrast("hazard", between=ARMS, scale="ratio", times=times)
    assert np.array(ratios) == pytest.approx(table.estimate)


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("survivl", {}, "Did you mean 'survival'"),
        ("survival", {"by": "age"}, "200 curves"),
        ("hazard_ratio", {}, "between="),
        ("surface", {"over": "arm"}, "Choose from: age"),
    ],
)
def test_invalid_plot_arguments_raise_data_error(kind, options, message):
    with pytest.raises(hz.DataError, match=message):
        plot_result("fit", kind, **options)
