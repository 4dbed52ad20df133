"""`hz.sample` on the data sets of published Bayesian analyses."""

import pytest
from support import load_dataset

import hazardry as hz


@pytest.mark.slow
def test_colon_waic_matches_published_value():
    formula = "Surv(time, status) ~ scale(age) + surg + etype"
    posterior = hz.sample(
        formula,
        load_dataset("colon"),
        baseline="gll",
        structure="gh",
        reference="zero",
        priors="muse",
    )
    assert posterior.waic == pytest.approx(16274, abs=1.5)


@pytest.mark.slow
def test_ipass_ranking_matches_published_result():
    structures = ["ph", "po", "aft", "ah", "ao", "gh", "go", "amoud"]
    options = {"baselines": "gll", "structures": structures, "reference": "zero", "priors": "muse"}
    ranking = hz.compare(
        "Surv(time, status) ~ arm", load_dataset("ipass"), method="bayes", **options
    )
    assert ranking.best.structure == "amoud"
    assert ranking.table.waic.min() == ranking.best.waic == pytest.approx(5559.5, abs=1.5)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["gll gh", "gll ph", "weibull amoud"])
@pytest.mark.parametrize(
    ("dataset", "formula"),
    [
        ("ipass", "Surv(time, status) ~ arm"),
        ("colon", "Surv(time, status) ~ scale(age) + surg + etype"),
        ("leuksurv", "Surv(time, cens) ~ scale(age) + sex + scale(wbc) + scale(tpi)"),
    ],
)
def test_default_sampler_passes_diagnostics_on_published_data(dataset, formula, model):
    baseline, structure = model.split()
    posterior = hz.sample(formula, load_dataset(dataset), baseline=baseline, structure=structure)
    assert posterior.coefficients.r_hat.max() < 1.01
    assert posterior.divergences == 0
