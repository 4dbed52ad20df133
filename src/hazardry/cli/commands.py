"""Runs each command through the public API, and writes its output."""

import contextlib
import gc
import inspect
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TextIO

lazy from distributed import Client

import hazardry
from hazardry import keywords
from hazardry.cli.flags import OutcomeFlags, parse_keywords, pop_keywords
from hazardry.errors import DataError
from hazardry.filesystem.atomic import write_atomically
from hazardry.filesystem.paths import apply_encoding, check_output, register_input
from hazardry.runtime.progress import track_call
lazy from hazardry.cli.formula import build_formula
lazy from hazardry.cli.score_file import predict_in_chunks
lazy from hazardry.data.columns.names import ColumnNames
lazy from hazardry.data.partitions.sources import open_partitioned_source
lazy from hazardry.data.table import Table
lazy from hazardry.export.tables import write_table
lazy from hazardry.results.cox import Cox
lazy from hazardry.results.multistate import MultiState
lazy from hazardry.results.ranking import BaseRanking
lazy from hazardry.results.regression import Regression
lazy from hazardry.results.selection import Selection

# How long to wait for a connection to the Dask scheduler.
_SCHEDULER_TIMEOUT_SECONDS = 20


def run_command(arguments: Namespace) -> None:
    """Validate the paths and the output format in `arguments`, then run `arguments.command`."""
    for name in ("data", "profiles"):
        if name in arguments:
            path = getattr(arguments, name)
            setattr(arguments, name, apply_encoding(path, getattr(arguments, "encoding", None)))
    _validate_output_paths(arguments)
    if "format" in arguments and not arguments.format:
        arguments.format = _infer_output_format(arguments)
    _COMMANDS[arguments.command](arguments)


def _validate_output_paths(arguments: Namespace) -> None:
    """Raise `DataError` if an output would overwrite an input or another output."""
    for name in ("data", "model", "design", "profiles", "background", "mortality_floor"):
        register_input(getattr(arguments, name, None))
    paths = [path for name in ("output", "save") if (path := getattr(arguments, name, None))]
    if arguments.command == "study":
        paths.append(arguments.results or arguments.design.with_suffix(".jsonl"))
    for path in paths:
        check_output(path)
    if len({path.resolve() for path in paths}) < len(paths):
        raise DataError("Two of the outputs are the same file. Pass a different path for each.")


def _infer_output_format(arguments: Namespace) -> str:
    """Return the format for the extension of --output, or else the command's default."""
    extension = arguments.output.suffix.lower()[1:] if arguments.output else ""
    formats = {"": arguments.default_format, "txt": "text", "csv": "csv", "json": "json"}
    if extension not in formats:
        raise DataError(
            f"--output must be text, CSV or JSON, not {extension}. Use the extension .txt, .csv "
            "or .json, or pass --format."
        )
    return str(formats[extension])


def _resolve_formula(arguments: Namespace, options: dict[str, Any]) -> str:
    """Return the formula argument, or build one from the `OutcomeFlags` popped from `options`."""
    flags = pop_keywords(options, OutcomeFlags)
    if bool(arguments.formula) == bool(flags) or (flags and "time" not in flags):
        raise DataError(
            'Pass either a formula, such as "Surv(time, status) ~ arm", or --time with any --event '
            "and --covariates."
        )
    if arguments.formula:
        return str(arguments.formula)
    source: Any = open_partitioned_source(arguments.data)
    if source is None:
        # The table replaces the path, so that the file is read only once.
        arguments.data = source = Table(arguments.data)
    return build_formula(flags, ColumnNames(source.names, ignore_case=True))


@contextlib.contextmanager
def _open_output(arguments: Namespace) -> Iterator[TextIO]:
    """Yield a stream that writes --output atomically, or else standard output."""
    if arguments.output:
        with (
            write_atomically(arguments.output) as temporary_path,
            temporary_path.open("w", encoding="utf-8", newline="") as file,
        ):
            yield file
    else:
        yield sys.stdout
        sys.stdout.flush()


def _write_chunks(arguments: Namespace, chunks: Iterable[Any]) -> None:
    # Each chunk is a short call. Without --output, the rows themselves show the progress.
    with (
        track_call(arguments.command) if arguments.output else contextlib.nullcontext(),
        _open_output(arguments) as stream,
    ):
        write_table(chunks, arguments.format, stream)


def _write_result(arguments: Namespace, result: Any, table_attribute: str) -> None:
    """Save `result` if --save was passed, and write it to the output even if saving fails.

    The CSV format has only the table that `table_attribute` names.
    """
    convention = getattr(arguments, "convention", None)
    try:
        if getattr(arguments, "save", None):
            result.save(arguments.save)
    finally:
        if convention:
            _write_chunks(arguments, [result.parameters_as(convention)])
        elif arguments.format == "csv":
            _write_chunks(arguments, [getattr(result, table_attribute)])
        else:
            with _open_output(arguments) as stream:
                print(result.to_json() if arguments.format == "json" else result, file=stream)
    # A table omits the status and the notes, so they go to standard error.
    is_table = convention or arguments.format == "csv"
    if is_table and isinstance(result, Regression) and result.status != "converged":
        notes = " ".join(result.notes)
        print(f"hazardry: warning: the status is {result.status}. {notes}", file=sys.stderr)


def _connect_scheduler(address: str | None) -> contextlib.AbstractContextManager[Any]:
    """Return a context that gives a Dask client for `address`, or None without an address."""
    if address is None:
        return contextlib.nullcontext()
    try:
        return Client(address, timeout=_SCHEDULER_TIMEOUT_SECONDS)
    except ImportError as error:
        raise DataError('--scheduler needs Dask. Run: pip install "hazardry[dask]"') from error
    except (OSError, ValueError) as error:
        raise DataError(f"Cannot reach a Dask scheduler at {address}: {error}") from error


def _import_and_enable_gc(name: str) -> Any:
    """Import and return the public function `name`, then enable garbage collection.

    `run` disables collection for the imports, but a long-running command does create garbage.
    """
    function = getattr(hazardry, name)
    gc.freeze()
    gc.enable()
    return function


def _load_result(path: Any, method_name: str) -> Any:
    """Return the result saved at `path`, or its best model if only that has `method_name`.

    `method_name` is "predict", "contrast", "simulate" or "to_excel".
    """
    result = _import_and_enable_gc("load")(path)
    # A single model has all four methods. Testing it first avoids importing the other classes.
    if isinstance(result, Regression):
        return result
    if isinstance(result, BaseRanking):
        return result if method_name in ("predict", "contrast") else result.best
    if isinstance(result, Selection):
        return result.best
    if isinstance(result, MultiState) and method_name != "to_excel":
        return result
    if isinstance(result, Cox) and method_name == "predict":
        return result
    raise DataError(
        f"{path} holds a {type(result).__name__}, which has no `{method_name}`. Pass a saved fit."
    )


def _is_multistate(result: object) -> bool:
    # Testing for a single model first avoids importing `MultiState`.
    return not isinstance(result, Regression) and isinstance(result, MultiState)


def _reject_unsupported_flags(
    method: Callable[..., Any], options: dict[str, Any], variadic_keywords: type
) -> None:
    """Raise `DataError` for any of `options` that `method` does not accept.

    `variadic_keywords` is the TypedDict of its `**options`, if it has that parameter.
    """
    parameters = inspect.signature(method).parameters
    valid_names = set(parameters)
    if any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values()):
        valid_names.update(variadic_keywords.__annotations__)
    for name in options.keys() - valid_names:
        raise DataError(f"--{name.replace('_', '-')} does not apply here. Omit it.")


def _run_fit_or_sample(arguments: Namespace) -> None:
    options = parse_keywords(arguments)
    formula = _resolve_formula(arguments, options)
    result = getattr(hazardry, arguments.command)(formula, arguments.data, **options)
    _write_result(arguments, result, "coefficients")


def _run_compare(arguments: Namespace) -> None:
    options = parse_keywords(arguments)
    formula = _resolve_formula(arguments, options)
    with _connect_scheduler(arguments.scheduler) as client:
        ranking = _import_and_enable_gc("compare")(
            formula, arguments.data, method=arguments.method, client=client, **options
        )
    _write_result(arguments, ranking, "table")
    # This raises FitError, and so sets the exit status, if no model could be ranked.
    _ = ranking.best


def _run_study(arguments: Namespace) -> None:
    with _connect_scheduler(arguments.scheduler) as client:
        result = _import_and_enable_gc("study")(
            arguments.design, results=arguments.results, workers=arguments.workers, client=client
        )
    _write_result(arguments, result, "parameters")


def _run_predict(arguments: Namespace) -> None:
    options = parse_keywords(arguments)
    method_name = "contrast" if "between" in options else "predict"
    result = _load_result(arguments.model, method_name)
    _reject_unsupported_flags(getattr(result, method_name), options, keywords.IntervalKeywords)
    quantity = arguments.quantity or ("probability" if _is_multistate(result) else "survival")
    id_columns = [name for text in arguments.keep for name in text.split(",")]
    chunks = predict_in_chunks(result, quantity, arguments.data, id_columns, options)
    _write_chunks(arguments, chunks)


def _run_simulate(arguments: Namespace) -> None:
    options = parse_keywords(arguments)
    generators = options.pop("covariates", None)
    if generators and arguments.data:
        raise DataError("Pass the covariates either as a file or with --covariates, not both.")
    data = generators or arguments.data
    if "visits" in options and len(options["visits"]) == 1:
        options["visits"] = options["visits"][0]
    if "parameters" in options:
        parameters = options.pop("parameters")
        model_options = pop_keywords(options, keywords.ModelKeywords)
        model = hazardry.Model(arguments.model, parameters, data, **model_options)
    else:
        model = _load_result(arguments.model, "simulate")
        # Only a saved `hz.Model` can supply its own covariates, which None selects.
        is_specified = not _is_multistate(model) and model.status == "chosen"
        options["data"] = data or (None if is_specified else {})
    _reject_unsupported_flags(model.simulate, options, keywords.FollowUpKeywords)
    _write_chunks(arguments, [model.simulate(**options)])


def _run_report(arguments: Namespace) -> None:
    print(f"Reading {arguments.data}", file=sys.stderr, flush=True)
    options = parse_keywords(arguments)
    formula = _resolve_formula(arguments, options)
    report_path = _import_and_enable_gc("report")(
        formula,
        arguments.data,
        arguments.output,
        progress=True,
        command=arguments.command_line,
        **options,
    )
    print(report_path)


def _run_export(arguments: Namespace) -> None:
    options = parse_keywords(arguments)
    workbook_options = pop_keywords(options, keywords.WorkbookKeywords)
    if arguments.formula or options:
        formula = _resolve_formula(arguments, options)
        result = hazardry.fit(formula, arguments.data, **options)
    else:
        result = _load_result(arguments.data, "to_excel")
    result.to_excel(arguments.output, arguments.profiles, **workbook_options)
    print(arguments.output)


_COMMANDS = {
    "fit": _run_fit_or_sample,
    "sample": _run_fit_or_sample,
    "compare": _run_compare,
    "predict": _run_predict,
    "simulate": _run_simulate,
    "study": _run_study,
    "report": _run_report,
    "export": _run_export,
}
