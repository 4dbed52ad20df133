"""Forward, backward and stepwise selection of terms with `hz.select`."""

import numpy as np
import pandas as pd
import pytest
from support import mark_slow

import hazardry as hz
from hazardry.comparison import stepwise
from hazardry.comparison.term_space import TermSpace


def simulate_time_and_hazard_effects(row_count=1500):
    """Simulate a time effect of `speed`, a hazard effect of `risk factor` and none of `noise`."""
    rng = np.random.default_rng(1)
    data = pd.DataFrame(rng.normal(size=(row_count, 3)), columns=["speed", "risk factor", "noise"])
    cumulative_hazard = rng.exponential(size=row_count) * np.exp(
        0.7 * data.speed - 0.5 * data["risk factor"]
    )
    event_times = np.expm1(cumulative_hazard) ** (1 / 2.5) * np.exp(-0.7 * data.speed)
    return data.assign(time=np.minimum(event_times, 6), status=event_times < 6)


@pytest.mark.parametrize("direction", ["forward", "backward", "stepwise"])
@pytest.mark.parametrize(
    "selection_options", [{"criterion": "bic"}, {"criterion": "lr", "enter": 0.005, "stay": 0.01}]
)
def test_selection_assigns_each_covariate_to_its_block(direction, selection_options):
    data, model_options = (
        simulate_time_and_hazard_effects(),
        {"baseline": "loglogistic", "structure": "gh"},
    )
    data.loc[:9, "noise"] = np.nan
    with pytest.warns(hz.DataWarning, match="Dropped 10 rows"):
        selection = hz.select(
            "Surv(time, status) ~ .",
            data,
            direction=direction,
            **selection_options,
            **model_options,
        )
    assert selection.terms == {"time": "speed", "hazard": "`risk factor`"}
    refit = hz.fit(selection.best.formula, data.dropna(), terms=selection.terms, **model_options)
    assert (selection.best.n, selection.best.log_likelihood) == (
        1490,
        pytest.approx(refit.log_likelihood),
    )
    assert selection.path.log_likelihood.iloc[-1] == selection.best.log_likelihood


@pytest.mark.parametrize("direction", ["backward", "stepwise"])
@pytest.mark.parametrize("criterion", ["aic", mark_slow("bic"), mark_slow("lr")])
def test_selection_screening_saves_fits_without_changing_path(direction, criterion, monkeypatch):
    rng, row_count = np.random.default_rng(2), 9000
    a, b, c, noise = rng.normal(size=(4, row_count))
    # `proxy` is added first and must be dropped later; `rare` has a large effect in three rows.
    rare, proxy = np.arange(row_count) < 3, a + b + 0.3 * rng.normal(size=row_count)
    time = rng.weibull(1.5, row_count) * np.exp(0.5 * (a + b) + 0.03 * c - 5 * rare)
    data = pd.DataFrame({"a": a, "b": b, "c": c, "noise": noise, "rare": rare, "proxy": proxy})
    fit_calls, original_fit = [], TermSpace.fit_model
    monkeypatch.setattr(
        TermSpace, "fit_model", lambda *arguments: fit_calls.append(0) or original_fit(*arguments)
    )

    def run_selection():
        fit_calls.clear()
        options = {"direction": direction, "criterion": criterion}
        return hz.select("Surv(time) ~ .", data.assign(time=time), **options).path, len(fit_calls)

    screened_path, screened_fit_count = run_selection()
    monkeypatch.setattr(stepwise, "ROW_SAMPLE_SIZE", row_count)
    exhaustive_path, exhaustive_fit_count = run_selection()
    pd.testing.assert_frame_equal(screened_path, exhaustive_path)
    assert "proxy" in exhaustive_path.query("action == 'drop'").term.tolist()
    assert screened_fit_count < exhaustive_fit_count


def test_selection_retains_keep_terms_and_main_effects_of_interactions():
    data = simulate_time_and_hazard_effects().assign(
        time=lambda d: d.time * np.exp(-d.noise * (d.speed > 0))
    )
    formula = "Surv(time, status) ~ I(speed > 0) * noise + I(noise**3)"
    selection = hz.select(formula, data, direction="backward", criterion="bic", structure="aft")
    assert selection.terms["time"].startswith("I(speed > 0) + noise")
    constrained_selection = hz.select(
        "Surv(time, status) ~ noise + `risk factor`",
        simulate_time_and_hazard_effects(),
        keep="noise",
    )
    assert constrained_selection.terms == {"hazard": "noise + `risk factor`"}
