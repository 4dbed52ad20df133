"""Draw the documentation's figures of baselines and structures: python docs/pictures/draw.py"""

from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

import hazardry as hz

TIMES = np.linspace(0.03, 4, 120)
BASELINE_PARAMETERS = {
    "weibull": [{"kappa": 0.5, "alpha": a} for a in (0.7, 1, 1.8)],
    "gompertz": [{"kappa": 0.4, "a": a} for a in (-0.6, 0.1, 0.35)],
    "gamma": [{"kappa": k, "alpha": a} for k, a in ((0.3, 0.6), (1.2, 2), (2.5, 6))],
    "lognormal": [{"mu": 0.4, "sigma": s} for s in (0.45, 0.8, 1.6)],
    "loglogistic": [{"kappa": 0.7, "alpha": a} for a in (0.8, 1.7, 3.5)],
    "gll": [{"kappa": 0.5, "alpha": 2, "rho": r} for r in (0.1, 1, 8)],
    "pgw": [{"kappa": k, "alpha": a, "gamma": g} for k, a, g in ((0.03, 0.6, 0.2), (2, 3, 4))],
    "gengamma": [{"mu": m, "sigma": 0.8, "Q": q} for m, q in ((0, -1), (0.5, 0.5), (1.3, 2.5))],
    "hypertabastic": [{"alpha": a, "beta": b} for a, b in ((3, 0.35), (1.2, 0.8), (0.6, 1.4))],
}
STRUCTURE_EFFECTS = {
    "ph": {"hazard": [-0.7]},
    "po": {"odds": [-1]},
    "aft": {"time": [-0.6]},
    "ah": {"time": [-0.8]},
    "ao": {"time": [-0.8]},
    "gh": {"time": [-0.8], "hazard": [-0.4]},
    "go": {"time": [-0.8], "odds": [0.8]},
    "yp": {"odds": [1.6], "hazard": [-0.7]},
    "amoud": {"time": [0.6], "odds": [-1.2], "hazard": [0.2]},
}
GLL_PARAMETERS = {"kappa": 1, "alpha": 2.2, "rho": 0.6}
COLORS = ("#0072B2", "#D55E00", "#009E73")


def save_panels(file_stem, hazards_by_title):
    """Save an SVG file beside this script, with one panel of hazard curves for each title."""
    figure = Figure((7.5, 5.6), layout="constrained")
    axes = figure.subplots(3, 3, sharex=True)
    for ax, (title, hazards) in zip(axes.flat, hazards_by_title.items(), strict=True):
        for hazard, color in zip(hazards, COLORS, strict=False):
            ax.plot(TIMES, hazard, color=color)
        ax.set(title=title, xticks=[], yticks=[], xlim=(0, 4), ylim=(0, None))
        ax.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("Time")
    figure.supylabel("Hazard")
    # A fixed hash salt and no date make the file reproducible.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "hazardry"}):
        figure.savefig(Path(__file__).with_name(f"{file_stem}.svg"), metadata={"Date": None})


def predict_hazards(model, data=None):
    """Return the hazard at `TIMES`, with shape (row_count, time_count)."""
    return model.predict("hazard", data, times=TIMES).estimate.to_numpy().reshape(-1, len(TIMES))


baseline_hazards = {
    name: [predict_hazards(hz.Model("1", values, baseline=name))[0] for values in parameter_sets]
    for name, parameter_sets in BASELINE_PARAMETERS.items()
}
save_panels("baselines", baseline_hazards)
structure_hazards = {
    name: predict_hazards(
        hz.Model("arm", GLL_PARAMETERS | effects, baseline="gll", structure=name), {"arm": [0, 1]}
    )
    for name, effects in STRUCTURE_EFFECTS.items()
}
save_panels("structures", structure_hazards)
