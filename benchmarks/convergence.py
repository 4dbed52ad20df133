"""Run the convergence benchmark on all cores, then flexsurv and lifelines on the models they have.

    python benchmarks/convergence.py --fits 2142 --real 459 --seed 1 --records convergence.jsonl

Cases that are already in the --records file are not run again.
"""

import argparse
import functools
import json
import sys
import tempfile
from pathlib import Path

import pandas as pd
from convergence_cases import BASELINE_NAMES, FIRST_REAL_INDEX, generate_case, run_case
from peers import BENCHMARK_DIRECTORY, PEER_DIRECTORY, install_peers, run_command

from hazardry.runtime.processes import map_in_processes

# Log-likelihoods that differ by less than this count as the same maximum.
LOG_LIKELIHOOD_TOLERANCE = 0.01
# (baseline, structure): the family that the peer's `fit_each` script fits.
FLEXSURV_FAMILIES = {
    **{("exponential", structure): "exp" for structure in ("ph", "aft")},
    **{("loglogistic", structure): "llogis" for structure in ("po", "aft")},
    **{(name, "aft"): name for name in ("weibull", "gamma", "lognormal", "gengamma", "genf")},
    ("weibull", "ph"): "weibullPH",
    ("gompertz", "ph"): "gompertz",
    ("spline:hazard:2", "ph"): "hazard",
    ("spline:odds:1", "po"): "odds",
}
LIFELINES_FAMILIES = {
    (baseline, structure): baseline
    for baseline, structure in FLEXSURV_FAMILIES
    if baseline in ("weibull", "lognormal", "loglogistic", "gengamma")
}


def collect_records(arguments):
    """Return one row per requested case, after running those missing from `arguments.records`."""
    lines = arguments.records.read_text().splitlines() if arguments.records.exists() else []
    records = {record["index"]: record for record in map(json.loads, lines)}
    requested_indices = [
        index
        for index in (
            *range(arguments.fits),
            *range(FIRST_REAL_INDEX, FIRST_REAL_INDEX + arguments.real),
        )
        if BASELINE_NAMES[index % len(BASELINE_NAMES)] not in arguments.without
    ]
    pending_indices = [index for index in requested_indices if index not in records]
    with arguments.records.open("a") as file:
        run_seeded_case = functools.partial(run_case, arguments.seed, row_count=arguments.rows)
        for index, record in map_in_processes(run_seeded_case, pending_indices):
            records[index] = record
            print(json.dumps(record), file=file, flush=True)
    return pd.DataFrame([records[index] for index in requested_indices]).set_index("index")


def is_failure(records):
    """Return a mask of the fits that did not reach the best regular maximum.

    An unbounded fit fails too: a degenerate density exceeds every maximum but gives no estimate.
    """
    is_suboptimal = records.ours < records.best - LOG_LIKELIHOOD_TOLERANCE
    return is_suboptimal | (records.status == "unbounded")


def compare_with_peer(peer, command, families, records, arguments):
    """Print the failure rates of `peer` and hazardry on the cases that have a regular maximum."""
    models = zip(records.baseline, records.structure, strict=True)
    records = records.assign(family=[families.get(model) for model in models])
    supported = records[records.index < FIRST_REAL_INDEX].dropna(subset=["family", "best"])
    with tempfile.TemporaryDirectory() as directory:
        paths = [
            Path(directory, f"{index}.{family}.csv") for index, family in supported.family.items()
        ]
        for index, path in zip(supported.index, paths, strict=True):
            generate_case(arguments.seed, index, arguments.rows)[0].to_csv(path, index=False)
        peer_output = run_command([*command, *paths]).decode()
    peer_values = pd.to_numeric(peer_output.split(), errors="coerce")
    error_count = pd.isna(peer_values).sum()
    suboptimal_count = (peer_values < supported.best - LOG_LIKELIHOOD_TOLERANCE).sum()
    print(
        f"- {peer}, on {len(supported)} fits: {error_count} errors and {suboptimal_count} "
        f"suboptimal, {(error_count + suboptimal_count) / len(supported):.1%}; "
        f"hazardry {is_failure(supported).mean():.1%}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--fits", type=int, default=2142)
    parser.add_argument("--real", type=int, default=0, help="further fits, to real data's subsets")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--rows", type=int, help="row count of every case, to check subsampling")
    parser.add_argument("--without", nargs="+", default=[], choices=BASELINE_NAMES)
    parser.add_argument("--records", type=Path, default=Path("convergence.jsonl"))
    parser.add_argument("--peers", type=Path, default=PEER_DIRECTORY)
    parser.add_argument("--alone", action="store_true", help="skip flexsurv and lifelines")
    arguments = parser.parse_args()
    records = collect_records(arguments)
    regular = records.dropna(subset="best").assign(gap=lambda table: table.best - table.ours)
    failures = regular[is_failure(regular)]
    violations = records.faults.explode().dropna()
    is_higher_boundary = (regular.status == "boundary") & (regular.gap < -LOG_LIKELIHOOD_TOLERANCE)
    print(records.status.value_counts().to_string(), violations.to_string(), sep="\n\n")
    print(failures[["baseline", "structure", "rows", "events", "status", "gap"]].to_string())
    for is_real, group in regular.groupby(regular.index >= FIRST_REAL_INDEX):
        print(
            f"- Reached the best regular maximum of {'real' if is_real else 'simulated'} data: "
            f"{1 - is_failure(group).mean():.2%} of {len(group):,} fits"
        )
    print(f"- At a boundary above that maximum: {is_higher_boundary.sum()}")
    median, mean, longest = records.seconds.agg(["median", "mean", "max"])
    print(f"- Median {median:.2f} s, mean {mean:.2f} s, longest {longest:.0f} s", flush=True)
    if not arguments.alone:
        rscript, python = install_peers(arguments.peers.resolve())
        for peer, command, families in (
            ("flexsurv", [rscript, BENCHMARK_DIRECTORY / "fit_each.R"], FLEXSURV_FAMILIES),
            ("lifelines", [python, BENCHMARK_DIRECTORY / "fit_each.py"], LIFELINES_FAMILIES),
        ):
            compare_with_peer(peer, command, families, records, arguments)
    sys.exit(bool(len(violations) or (records.status == "crash").any()))


if __name__ == "__main__":
    main()
