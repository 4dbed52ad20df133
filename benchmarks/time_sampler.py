"""Time one sampler on one model, and print the seconds and the draws of each run as JSON.

    python time_sampler.py hazardry|stan|numpyro MODEL DATA.csv [CMDSTAN]

The first run includes compilation. Each `prepare_*` function returns the package's version, a
function of the seed for each setting (the default setting last), and a function that extracts
draws with shape (chain_count, draw_count, parameter_count) from a run's result.
"""

import functools
import json
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

# One cold run, and three warm ones for a median.
RUN_COUNT = 4
BASELINE_PRIORS = dict.fromkeys(["kappa", "alpha", "eta"], "lognormal(0, 2)")
MODELS = {
    "amoud": {"baseline": "gll", "structure": "amoud", "priors": "muse", "reference": "zero"},
    "intercept": {
        "baseline": "gll",
        "frailty": "lognormal",
        "group": "group",
        "priors": BASELINE_PRIORS | {"effects": "normal(0, 2.5)", "sigma": "half_normal(1)"},
    },
    "mixture": {"structure": "aft", "frailty": "gamma", "priors": "cv_matched(2)"},
}


def prepare_hazardry(model_name, data):
    import hazardry as hz

    formula = f"Surv(time, status) ~ {' + '.join(data.filter(like='x'))}"
    # Resolve the lazy import before timing starts.
    sample = hz.sample

    def run_sampler(seed):
        return sample(formula, data, seed=seed, **MODELS[model_name])

    def extract_draws(posterior):
        dataset = posterior.draws.posterior.to_dataset().drop_vars("group_effects", errors="ignore")
        dataset = dataset.drop_sel(baseline_term="rho", errors="ignore")
        return np.concatenate([values.to_numpy() for values in dataset.values()], axis=2)

    return hz.__version__, {"": run_sampler}, extract_draws


def to_arrays(data):
    """Return the times, the covariate matrix, the indices of the events and the group codes."""
    covariates = data.filter(like="x").to_numpy(float)
    event_indices = np.flatnonzero(data.status)
    return data.time.to_numpy(), covariates, event_indices, pd.factorize(data.group)[0]


def prepare_stan(model_name, data):
    import cmdstanpy

    cmdstanpy.set_cmdstan_path(sys.argv[4])
    cmdstanpy.disable_logging()
    times, covariates, event_indices, group = to_arrays(data)
    stan_data = {
        "n": len(covariates),
        "p": covariates.shape[1],
        "time": times,
        "x": covariates,
        "n_events": len(event_indices),
        "events": event_indices + 1,
        "group": group + 1,
        "n_groups": group.max() + 1,
    }
    source = Path(__file__).with_name("stan") / f"{model_name}.stan"
    stan_file = shutil.copy(source, tempfile.mkdtemp())

    @functools.cache
    def compile_model():
        options = {"stanc_options": {"O1": True}, "cpp_options": {"STAN_NO_RANGE_CHECKS": True}}
        return cmdstanpy.CmdStanModel(stan_file=stan_file, **options)

    def run_sampler(metric, seed):
        options = {"parallel_chains": os.cpu_count(), "show_progress": False}
        return compile_model().sample(stan_data, metric=metric, seed=seed + 1, inits=0.5, **options)

    samplers = {metric: functools.partial(run_sampler, metric) for metric in ("dense_e", "diag_e")}
    version = ".".join(map(str, cmdstanpy.cmdstan_version()))
    return version, samplers, lambda fit: fit.stan_variable("reported").reshape(4, 1000, -1)


def prepare_numpyro(model_name, data):
    import numpyro

    numpyro.set_host_device_count(4)
    numpyro.enable_x64()
    import jax
    import numpyro_models

    # Every run uses the same objects, so that NumPyro reuses its compiled program.
    model_arguments = to_arrays(data)
    kernel = numpyro.infer.NUTS(getattr(numpyro_models, f"sample_{model_name}"))
    mcmc = numpyro.infer.MCMC(
        kernel, num_warmup=1000, num_samples=1000, num_chains=4, progress_bar=False
    )

    def run_sampler(seed):
        mcmc.run(jax.random.key(seed), *model_arguments)
        return np.asarray(mcmc.get_samples(group_by_chain=True)["reported"])

    return numpyro.__version__, {"": run_sampler}, lambda draws: draws


def main():
    package, model_name, path = sys.argv[1:4]
    preparers = {"hazardry": prepare_hazardry, "stan": prepare_stan, "numpyro": prepare_numpyro}
    version, samplers, extract_draws = preparers[package](model_name, pd.read_csv(path))
    runs = {}
    for setting, run_sampler in samplers.items():
        runs[setting] = []
        for seed in range(RUN_COUNT):
            start = time.perf_counter()
            result = run_sampler(seed)
            runs[setting].append((time.perf_counter() - start, extract_draws(result).tolist()))
    print(json.dumps({"version": version, "runs": runs}))


if __name__ == "__main__":
    main()
