"""Times whole commands on a trial of 137 rows, against an R script and against Python's imports."""

import statistics
import sys
from pathlib import Path

from peers import BENCHMARK_DIRECTORY, format_target, run_command, time_command

EXECUTABLE = Path(sys.executable).with_name("hazardry")
FORMULA = "Surv(time, status) ~ trt + karno"
STANDARD_BASELINES = (
    "exponential",
    "weibull",
    "gompertz",
    "gamma",
    "lognormal",
    "loglogistic",
    "gengamma",
)
# A cached time is the median of this many runs, which alternate with those of its reference.
ROUND_COUNT = 3


def benchmark_processes(rscript, directory):
    """Print each command's time with a filled and an empty cache, relative to its reference."""
    data_path = directory / "veteran.csv"
    export = "write.csv(survival::veteran, commandArgs(TRUE), row.names = FALSE)"
    run_command([rscript, "-e", export, data_path])
    references = {
        "R": [rscript, BENCHMARK_DIRECTORY / "compare_seven.R", data_path, FORMULA],
        "imports": [sys.executable, "-c", "import pandas, jax"],
    }
    # Title: (subcommand, further arguments, reference, target ratios when cached and when empty).
    commands = {
        "`compare`, seven distributions": (
            "compare",
            ["--baselines", *STANDARD_BASELINES],
            "R",
            (0.7, 2),
        ),
        "`compare`, default grid": ("compare", [], "R", (1.5, 5)),
        "`report`": ("report", ["--output", directory / "report.html"], "R", (3, None)),
        "`fit`": ("fit", [], "imports", (1.15, None)),
    }

    def time_subcommand(title):
        name, arguments, *_ = commands[title]
        cache_directory = directory / f"cache-{list(commands).index(title)}"
        return time_command([EXECUTABLE, name, data_path, FORMULA, *arguments], cache_directory)

    empty_seconds = {title: time_subcommand(title) for title in commands}
    rounds = [
        {name: time_command(command) for name, command in references.items()}
        | {title: time_subcommand(title) for title in commands}
        for _ in range(ROUND_COUNT)
    ]
    medians = {name: statistics.median(times[name] for times in rounds) for name in rounds[0]}
    print(f"R takes {medians['R']:.2f} s, and the imports {medians['imports']:.2f} s.\n")
    print("| Command | Cached | Empty cache |\n|---|---|---|")
    for title, (_, _, reference, targets) in commands.items():
        cells = []
        for seconds, target in zip((medians[title], empty_seconds[title]), targets, strict=True):
            ratio = seconds / medians[reference]
            remark = f" ({format_target(f'at most {target}', ratio <= target)})" if target else ""
            cells.append(f"{seconds:.1f} s, {ratio:.2f}x {reference}{remark}")
        print(f"| {title} | {' | '.join(cells)} |", flush=True)
