"""The report's first section: the main results, and every caution about them."""

from collections.abc import Iterator, Mapping
from typing import Any

from hazardry.errors import DataError, format_count
from hazardry.export.notes import MISFIT_LEVEL, describe_cautions
from hazardry.reporting.analysis import Analysis
from hazardry.reporting.blocks import Block, build_list
from hazardry.reporting.words import (
    format_level,
    format_model_phrase,
    format_number,
    format_p_value,
)
from hazardry.results.access import (
    get_fitted_model,
    get_ranked_table,
    get_reported_coefficients,
    get_training_set,
)


def write_summary(analysis: Analysis) -> Iterator[Block]:
    """Yield the section's blocks. Its estimates are averages over the models."""
    ranking, best_fit = analysis.ranking, analysis.best_fit
    ranked_table = get_ranked_table(ranking)
    sentences = [
        f"The analysis is of {format_count(best_fit.n, 'row')} with "
        f"{format_count(best_fit.n_events, 'event')}.",
        f"The best of {format_count(len(ranked_table), 'model')} is "
        f"{format_model_phrase(best_fit)}. Its model weight is {ranked_table.weight.iloc[0]:.0%}.",
    ]
    for between, crossings in zip(analysis.level_pairs, analysis.survival_crossings, strict=True):
        first, second = (format_level(analysis.by, level) for level in between[str(analysis.by)])
        options = analysis.prediction_options
        difference = ranking.contrast(
            "rmst", between=between, times=analysis.common_end_time, **options
        )
        sentences.append(
            _describe_difference(analysis, difference.iloc[0].to_dict(), first, second)
        )
        if len(crossings):
            is_above = crossings.after.iloc[-1] == "above"
            sentences.append(
                f"Their survival curves cross at {analysis.format_times(crossings)}. After that, "
                f"survival is higher with {second if is_above else first}."
            )
    sentences += (f"Caution: {text}" for text in _collect_cautions(analysis))
    yield build_list(sentences)
    yield Block(
        "note",
        "Brackets hold 95% intervals. The comparisons average over the models by their weights, so "
        "their intervals account for model selection.",
    )


def _describe_difference(
    analysis: Analysis, difference: Mapping[Any, float], first: str, second: str
) -> str:
    """Return the sentence on the RMST `difference` of the level `second` from the level `first`."""

    def format_duration(value: float) -> str:
        unit = analysis.time_unit or "time units"
        return f"{format_number(abs(value))} {unit} {'shorter' if value < 0 else 'longer'}"

    estimate, lower, upper = (difference[name] for name in ("estimate", "lower", "upper"))
    if lower < 0 < upper:
        bounds = f"from {format_duration(lower)} to {format_duration(upper)}"
        conclusion = " The data do not establish a difference."
    else:
        bounds = " to ".join(map(format_number, sorted(map(abs, (lower, upper)))))
        conclusion = ""
    quantity = "mean net survival" if analysis.is_net else "mean survival"
    if analysis.landmark_time:
        quantity += f" among those alive at {analysis.format_time(analysis.landmark_time)}"
    return (
        f"Up to {analysis.format_time(analysis.common_end_time)}, {quantity} is "
        f"{format_duration(estimate)} with {second} than with {first} ({bounds}).{conclusion}"
    )


def _collect_cautions(analysis: Analysis) -> Iterator[str]:
    """Yield any misfit of the best model, its cautions, and the notes on the ranking."""
    test, best_fit = analysis.goodness_of_fit, analysis.best_fit
    if not isinstance(test, DataError) and test.p_value < MISFIT_LEVEL:
        yield (
            "Even the best model fits badly (goodness-of-fit test, "
            f"{format_p_value(test.p_value)}). {test.notes[0]} Compare the fitted curves with the "
            "observed ones before relying on them."
        )
    yield from describe_cautions(
        get_training_set(best_fit).require_data(),
        get_fitted_model(best_fit).estimate,
        get_reported_coefficients(best_fit),
    )
    yield from analysis.drop_data_notes(analysis.ranking.notes)
    if skipped_count := int((analysis.ranking.table.status == "skipped").sum()):
        yield (
            f"There are too few events to fit {format_count(skipped_count, 'flexible model')}, so "
            "a departure from the simpler models may be undetected."
        )
