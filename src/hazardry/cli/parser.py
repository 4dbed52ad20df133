"""The commands, their flags and their help texts. It imports no numerical library."""

import argparse
from pathlib import Path
from typing import Annotated, TypedDict

import hazardry
from hazardry import keywords
from hazardry.cli.flags import LifeTableFlags, OutcomeFlags, PredictionFlags, add_flags

_EXIT_STATUS_HELP = "exit status: 0 with a result, 2 for bad input, 3 if no estimate could be found"
_EXAMPLE_ARGUMENTS = 'trial.csv "Surv(time, status) ~ arm + scale(age)"'
_DATA_HELP = "a CSV, TSV, Excel, Parquet, SAS, Stata or SPSS file"
_CONVENTIONS = ("flexsurv", "survreg", "lifelines")


class _SimulationFlags(TypedDict, total=False):
    """The flags of `simulate` that define the rows and the true parameter values."""

    n: Annotated[int, "N", "the number of rows (default: that of the data)"]
    seed: Annotated[int, "N", "the same seed gives the same rows (default: 0)"]
    covariates: Annotated[
        str, "COLUMN=DISTRIBUTION", 'instead of a data file, such as arm="bernoulli(0.5)"'
    ]
    parameters: Annotated[str, "NAME=VALUE", "the true values, if MODEL is a list of terms"]


def _add_output_flags(
    parser: argparse.ArgumentParser, default_format: str, *, can_save: bool = False
) -> None:
    """Add --output and --format to `parser`, and --save if `can_save`."""
    group = parser.add_argument_group("output")
    group.add_argument("--output", "-o", type=Path, metavar="FILE", help="default: standard output")
    group.add_argument(
        "--format",
        choices=("text", "csv", "json"),
        help=f"default: the extension of --output, else {default_format}",
    )
    parser.set_defaults(default_format=default_format)
    if can_save:
        group.add_argument(
            "--save", type=Path, metavar="FILE", help="save the result for `predict`"
        )


def _add_model_arguments(parser: argparse.ArgumentParser, data_help: str = _DATA_HELP) -> None:
    """Add the data file, the formula and the flags that specify a model to `parser`."""
    parser.add_argument("data", type=Path, help=data_help)
    parser.add_argument("formula", nargs="?", help='such as "Surv(time, status) ~ arm + age"')
    add_flags(parser, "instead of the formula", OutcomeFlags)
    add_flags(parser, "model", keywords.ModelKeywords)
    add_flags(parser, "life table", LifeTableFlags)


def make_parser() -> argparse.ArgumentParser:
    """Return the parser of all commands. Its namespace has the command's name in `command`."""
    parser = argparse.ArgumentParser(prog="hazardry", description=hazardry.__doc__)
    parser.add_argument("--version", action="version", version=f"hazardry {hazardry.__version__}")
    subparsers = parser.add_subparsers(
        title="commands", required=True, metavar="COMMAND", dest="command"
    )

    def add_command(name: str, summary: str, *examples: str) -> argparse.ArgumentParser:
        lines = "".join(f"  hazardry {name} {example}\n" for example in examples)
        return subparsers.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            epilog=f"example:\n{lines}\n{_EXIT_STATUS_HELP}",
            usage="%(prog)s ARGUMENTS [FLAGS]",
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )

    fit_parser = add_command(
        "fit",
        "fit one model by maximum likelihood",
        f"{_EXAMPLE_ARGUMENTS} --baseline gll --structure gh --save model.json",
        "trial.xlsx --time months --event died --covariates arm age",
    )
    _add_model_arguments(fit_parser)
    fit_parser.add_argument(
        "--convention",
        choices=_CONVENTIONS,
        help="report the parameters as that package defines them",
    )
    _add_output_flags(fit_parser, "text", can_save=True)

    sample_parser = add_command(
        "sample",
        "sample one model's posterior",
        f'{_EXAMPLE_ARGUMENTS} --priors arm="normal(0, 1)" --seed 1',
    )
    _add_model_arguments(sample_parser)
    add_flags(sample_parser, "sampling", keywords.SamplerKeywords)
    _add_output_flags(sample_parser, "text", can_save=True)

    compare_parser = add_command(
        "compare",
        "fit many models and rank them",
        f"{_EXAMPLE_ARGUMENTS} --baselines weibull gll --structures ph gh",
    )
    _add_model_arguments(compare_parser)
    add_flags(compare_parser, "models to compare", keywords.GridKeywords)
    compare_parser.add_argument(
        "--method", choices=("ml", "bayes"), default="ml", help="default: ml"
    )
    add_flags(compare_parser, "sampling, with --method bayes", keywords.SamplerKeywords)
    _add_output_flags(compare_parser, "text", can_save=True)

    predict_parser = add_command(
        "predict",
        "predict from a saved result, for a file of any size",
        "model.json patients.csv --times 12 24 --keep id --output risks.csv",
        "model.json units.csv --quantity cdf --given tenure --horizon 3",
        "model.json trial.csv --quantity rmst --times 24 --between arm=control,drug",
    )
    predict_parser.add_argument("model", type=Path, help="a file that --save wrote")
    predict_parser.add_argument(
        "data", type=Path, nargs="?", help=f"{_DATA_HELP}; or set every covariate with --at"
    )
    predict_parser.add_argument(
        "--quantity",
        help="survival (default), hazard, median, quantile, mean, rmst, or any other of `predict`",
    )
    predict_parser.add_argument(
        "--keep",
        nargs="+",
        action="extend",
        default=[],
        metavar="COLUMN",
        help="identifiers to copy to the output",
    )
    add_flags(predict_parser, "prediction", PredictionFlags)
    add_flags(predict_parser, "intervals and extrapolation", keywords.IntervalKeywords)
    add_flags(predict_parser, "life table", LifeTableFlags)
    _add_output_flags(predict_parser, "csv")

    simulate_parser = add_command(
        "simulate",
        "draw new outcomes from a saved model, or from specified parameters",
        "model.json patients.csv --end 24 --seed 1 --output trial.csv",
        '"~ arm" --parameters kappa=0.1 --parameters alpha=1.5 --parameters hazard:arm=-0.4 \\\n'
        '      --covariates arm="bernoulli(0.5)" --n 500 --censored 0.3',
    )
    simulate_parser.add_argument("model", help="a file that --save wrote, or terms after a ~")
    simulate_parser.add_argument(
        "data", type=Path, nargs="?", help=f"the covariates, as {_DATA_HELP}"
    )
    add_flags(simulate_parser, "rows", _SimulationFlags)
    add_flags(simulate_parser, "follow-up", keywords.FollowUpKeywords)
    add_flags(simulate_parser, "curves", keywords.IntervalKeywords, include=("net", "path"))
    add_flags(simulate_parser, "model, if MODEL is a list of terms", keywords.ModelKeywords)
    add_flags(simulate_parser, "life table", LifeTableFlags)
    _add_output_flags(simulate_parser, "csv")

    study_parser = add_command(
        "study", "run a simulation study, or resume it", "design.toml --workers 4"
    )
    study_parser.add_argument("design", type=Path, help="a TOML file")
    study_parser.add_argument("--results", type=Path, metavar="FILE", help="default: DESIGN.jsonl")
    study_parser.add_argument(
        "--workers", type=int, metavar="N", help="processes (default: all cores)"
    )
    _add_output_flags(study_parser, "text")
    for command_parser in (compare_parser, study_parser):
        command_parser.add_argument(
            "--scheduler", metavar="ADDRESS", help="run on this Dask cluster"
        )

    report_parser = add_command(
        "report",
        "write the complete analysis as one HTML file",
        f"{_EXAMPLE_ARGUMENTS} --output report.html",
    )
    _add_model_arguments(report_parser)
    add_flags(report_parser, "models to compare", keywords.GridKeywords)
    add_flags(report_parser, "report", keywords.ReportKeywords)
    add_flags(
        report_parser,
        "extrapolation",
        keywords.ExtrapolationKeywords,
        include=("mortality_floor", "waning", "comparator", "discount"),
    )
    report_parser.add_argument(
        "--output",
        "-o",
        type=Path,
        metavar="FILE",
        default=Path("report.html"),
        help="default: report.html",
    )

    export_parser = add_command(
        "export",
        "write a workbook whose curves are live formulas",
        "model.json --profiles arms.csv --cycle 1 --horizon 480 --output model.xlsx",
        f"{_EXAMPLE_ARGUMENTS} --baseline gengamma --output model.xlsx",
    )
    _add_model_arguments(
        export_parser, f"a file that --save wrote; or, with a formula, {_DATA_HELP}"
    )
    export_parser.add_argument(
        "--profiles",
        type=Path,
        metavar="FILE",
        help="rows of covariates (default: each arm at the means)",
    )
    add_flags(export_parser, "workbook", keywords.WorkbookKeywords)
    export_parser.add_argument(
        "--output",
        "-o",
        type=Path,
        metavar="FILE",
        default=Path("model.xlsx"),
        help="default: model.xlsx",
    )
    return parser
