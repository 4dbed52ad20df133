"""The sections of the report, each a function that yields its blocks."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from hazardry.api.nonparametric import cox, kaplan_meier, logrank
from hazardry.data.columns.conversion import format_value, is_factor, normalize_column
from hazardry.data.model_data import ModelData
from hazardry.errors import DataError, format_count, format_list
from hazardry.export.notes import MISFIT_LEVEL
from hazardry.export.summary import format_coefficient_table, format_ratio_legend
from hazardry.numerics.rounding import round_step
from hazardry.reporting.analysis import Analysis
from hazardry.reporting.blocks import (
    Block,
    build_figure,
    build_list,
    build_paragraph,
    build_table,
    skip_on_error,
)
from hazardry.reporting.summary import write_summary
from hazardry.reporting.words import (
    describe_effects,
    describe_structure,
    format_interval,
    format_model_name,
    format_model_phrase,
    format_number,
    format_p_value,
    join_with_and,
)
from hazardry.results.access import describe_unranked_models, get_ranked_table, get_weighted_fits
from hazardry.results.prediction import PredictionMixin

# The number of top-ranked models whose extrapolations are shown separately.
_MAX_EXTRAPOLATED_MODELS = 4
# The ranking table shows this many models, and collapses the rest.
_MAX_VISIBLE_MODELS = 12
# The table of covariates truncates a longer list of levels.
_MAX_LISTED_LEVELS = 12
# At most this many effects get a sentence. The table of parameters has them all.
_MAX_LISTED_EFFECTS = 30
# A model whose criterion is within this of the best is reported as indistinguishable from it.
_NEGLIGIBLE_CRITERION_DIFFERENCE = 2
# The significance level of the Schoenfeld tests.
_SCHOENFELD_LEVEL = 0.05
# The height in inches of a survival figure with a number-at-risk table, and of the one beside it.
_TALL_FIGURE_HEIGHT = 4.3
# The common follow-up is divided by each of these, and rounded, to give the times of contrasts.
_CONTRAST_TIME_DIVISORS = (2**3.7, 2**2.3, 2**0.7)


def _build_time_figure(
    analysis: Analysis, caption: str, plot: Callable[..., Any], kind: str, **options: Any
) -> Block:
    """Return a figure whose time axis is labeled with the unit of `analysis`."""
    return build_figure(
        analysis.render_figure, caption, plot, kind, time_unit=analysis.time_unit, **options
    )


def _write_data(analysis: Analysis) -> Iterator[Block]:
    """Yield the row counts, the notes on the data, and the distribution of each covariate."""
    data = analysis.data
    first_time, last_time = map(format_number, data.time_range)
    yield build_paragraph(
        f"Of {format_count(analysis.input_row_count, 'row')} read, {len(data.counts):,} were used.",
        f"They have {format_count(analysis.best_fit.n_events, 'event')}, and times from "
        f"{first_time} to {last_time}.",
        "No rows were dropped." if analysis.input_row_count == len(data.counts) else "",
    )
    if data.notes:
        yield build_list(data.notes)
    rows = [
        {"Covariate": name, "Values": _summarize_covariate(data, name)}
        for name in data.design.inputs
    ]
    if rows:
        yield build_table("The covariates", rows)


def _summarize_covariate(data: ModelData, name: str) -> str:
    """Return the level counts of the column `name`, or its quartiles if it is continuous."""
    column = normalize_column(data.covariate_frame[name])
    if is_factor(column) or name in data.design.factors or column.nunique() <= 2:
        counts = pd.Series(data.counts).groupby(column.reset_index(drop=True), observed=True).sum()
        return format_list(
            (f"{format_value(level)}: {count:,.10g}" for level, count in counts.items()),
            _MAX_LISTED_LEVELS,
        )
    is_present = column.notna().to_numpy()
    quartiles = np.quantile(
        column[is_present],
        [0.25, 0.5, 0.75],
        weights=data.counts[is_present],
        method="inverted_cdf",
    )
    lower, median, upper = map(format_number, quartiles)
    return f"median {median}, quartiles {lower} and {upper}"


@skip_on_error
def _write_observed_survival(analysis: Analysis) -> Iterator[Block]:
    """Yield the Kaplan-Meier estimates and the log-rank test."""
    arguments = analysis.nonparametric_arguments
    curves = kaplan_meier(**arguments)
    sentences = ["These estimates are nonparametric and unadjusted."]
    if analysis.landmark_time:
        landmark = analysis.format_time(analysis.landmark_time)
        sentences.append(f"They are conditional on survival to {landmark}.")
    if analysis.by:
        sentences.append(f"The log-rank test gives {format_p_value(logrank(**arguments).p_value)}.")
    yield build_paragraph(*sentences)
    captions = {"survival": "Kaplan-Meier survival.", "hazard": "The smoothed hazard."}
    for kind, caption in captions.items():
        yield _build_time_figure(analysis, caption, curves.plot, kind, height=_TALL_FIGURE_HEIGHT)
    medians = curves.medians.to_dict("records")
    means = curves.rmst(analysis.common_end_time).to_dict("records")
    header = ["Group", "Median", f"Mean up to {analysis.format_time(analysis.common_end_time)}"]
    rows = [
        [median["row"], format_interval(median), format_interval(mean)]
        for median, mean in zip(medians, means, strict=True)
    ]
    yield build_table("Observed survival", pd.DataFrame(rows, columns=header), text_column_count=1)


@skip_on_error
def _write_assumption_checks(analysis: Analysis) -> Iterator[Block]:
    """Yield the Schoenfeld tests, and the plots that check proportional hazards and odds."""
    data = analysis.data
    if not data.design.names:
        return
    role_columns = analysis.get_role_columns("weights", "sampling_weights", "strata")
    tests = cox(data.formula, data.table, **role_columns).schoenfeld_test()
    # The last row is the global test.
    global_p_value, term_tests = tests.p_value.iloc[-1], tests.iloc[:-1]
    time_varying_terms = term_tests.term[term_tests.p_value < _SCHOENFELD_LEVEL].tolist()
    verdict = "rejects" if global_p_value < _SCHOENFELD_LEVEL else "does not reject"
    yield build_paragraph(
        f"The Schoenfeld test {verdict} proportional hazards ({format_p_value(global_p_value)}).",
        f"It finds a trend over time in the effect of {join_with_and(time_varying_terms)}."
        if time_varying_terms
        else "",
    )
    tests = tests.rename(columns={"term": "Term", "statistic": "Chi-square"})
    tests["p"] = [
        format_p_value(p_value).removeprefix("p ").removeprefix("= ")
        for p_value in tests.pop("p_value")
    ]
    yield build_table("Tests for a trend", tests.replace({"Term": {"GLOBAL": "All terms"}}))
    if analysis.by:
        curves = kaplan_meier(**analysis.nonparametric_arguments)
        for kind, scale, baseline in (
            ("loglog", "hazards", "Weibull"),
            ("log_odds", "odds", "log-logistic"),
        ):
            caption = (
                f"These curves are parallel under proportional {scale}, and straight for a "
                f"{baseline} distribution."
            )
            yield _build_time_figure(analysis, caption, curves.plot, kind)


def _write_ranking(analysis: Analysis) -> Iterator[Block]:
    """Yield the table of ranked models, and the notes on the unranked ones."""
    ranking = analysis.ranking
    weighted_fits, ranked_table = get_weighted_fits(ranking), get_ranked_table(ranking)
    criterion, threshold = ranking.criterion.upper(), _NEGLIGIBLE_CRITERION_DIFFERENCE
    competitor_count = int((ranked_table.delta < threshold).sum()) - 1
    yield build_paragraph(
        f"{format_count(len(ranking.table), 'model')} gave "
        f"{format_count(len(ranked_table), 'distinct fit')} that could be ranked by {criterion}, "
        "where lower is better.",
        f"These data cannot distinguish the best from "
        f"{format_count(competitor_count, 'other model')} whose {criterion} is within {threshold} "
        "of it."
        if competitor_count
        else f"No other model has {criterion} within {threshold} of the best.",
    )
    rows = [
        {
            "Model": format_model_name(fit),
            "Status": fit.status,
            "Parameters": fit.n_parameters,
            criterion: f"{record[ranking.criterion]:.1f}",
            f"\N{GREEK CAPITAL LETTER DELTA}{criterion}": f"{record['delta']:.1f}",
            "Weight": f"{weight:.2f}",
        }
        for (fit, weight), record in zip(
            weighted_fits, ranked_table.to_dict("records"), strict=True
        )
    ]
    yield build_table("The top-ranked models", rows[:_MAX_VISIBLE_MODELS])
    if collapsed_rows := rows[_MAX_VISIBLE_MODELS:]:
        yield Block("collapsible", "The other models", [build_table("", collapsed_rows)])
    for note in (*analysis.drop_data_notes(ranking.notes), *describe_unranked_models(ranking)):
        yield Block("note", note)


def _write_best_model(analysis: Analysis) -> Iterator[Block]:
    """Yield the description, effects, curves and coefficients of the top-ranked model."""
    fit = analysis.best_fit
    yield build_paragraph(
        f"The top-ranked model is {format_model_phrase(fit)}.", describe_structure(fit)
    )
    if effects := list(describe_effects(fit)):
        yield build_list(effects[:_MAX_LISTED_EFFECTS])
    elif analysis.level_pairs:
        yield build_paragraph(
            "No single ratio describes an effect in this model. The next section shows the "
            "effects over time."
        )
    captions = {
        "survival": "Fitted survival, averaged over the rows of each group.",
        "hazard": "The fitted hazard.",
    }
    options = {"height": _TALL_FIGURE_HEIGHT, "by": analysis.by, **analysis.prediction_options}
    for kind, caption in captions.items():
        yield _build_time_figure(analysis, caption, fit.plot, kind, **options)
    yield Block("table", "Parameters", format_coefficient_table(fit.coefficients))
    for note in (*format_ratio_legend(fit.coefficients), *analysis.drop_data_notes(fit.notes)):
        yield Block("note", note[0].upper() + note[1:])


def _write_contrasts(analysis: Analysis) -> Iterator[Block]:
    """Yield the model-averaged contrasts and crossings of each level with the first."""
    ranking = analysis.ranking
    if analysis.level_pairs:
        yield build_paragraph(
            f"Every row is set to each value of {analysis.by} in turn, with its other covariates "
            "unchanged, and the two average curves are compared. The results are averages over "
            "the models."
        )
    for between, survival_crossings in zip(
        analysis.level_pairs, analysis.survival_crossings, strict=True
    ):
        first, second = map(analysis.format_group, between[str(analysis.by)])
        title = f"{second} against {first}"
        options = {"between": between, **analysis.prediction_options}
        captions = {
            "hazard_ratio": f"The hazard ratio of {title}.",
            "survival": f"The difference in survival, {title}.",
        }
        for kind, caption in captions.items():
            yield _build_time_figure(analysis, caption, ranking.plot, kind, **options)
        times = _select_contrast_times(analysis.landmark_time, analysis.common_end_time)
        contrasts = {
            "Hazard ratio": ranking.contrast("hazard", scale="ratio", times=times, **options),
            "Difference in survival": ranking.contrast("survival", times=times, **options),
            "Difference in restricted mean survival (RMST)": ranking.contrast(
                "rmst", times=times, **options
            ),
        }
        columns = {"Time": [f"{time:,g}" for time in times]} | {
            header: list(map(format_interval, contrast.to_dict("records")))
            for header, contrast in contrasts.items()
        }
        yield build_table(title, pd.DataFrame(columns), text_column_count=0)
        for curve_name, crossings in (
            ("survival curves", survival_crossings),
            ("hazards", ranking.crossings(of="hazard", **options)),
        ):
            yield build_paragraph(
                f"The {curve_name} cross at {analysis.format_times(crossings)}."
                if len(crossings)
                else f"The data do not establish a crossing of the {curve_name} during follow-up."
            )


def _select_contrast_times(start: float, end: float) -> list[float]:
    """Return up to four round times after `start`, in ascending order, of which `end` is last."""
    steps = (round_step((end - start) / divisor) for divisor in _CONTRAST_TIME_DIVISORS)
    return sorted({*(min(step * math.ceil(start / step + 1), end) for step in steps), end})


def _write_goodness_of_fit(analysis: Analysis) -> Iterator[Block]:
    """Yield the test of the top-ranked model, with its observed and expected event counts."""
    if isinstance(test := analysis.goodness_of_fit, DataError):
        yield Block("note", f"The goodness-of-fit test was left out: {test}")
        return
    verdict = "rejects" if test.p_value < MISFIT_LEVEL else "does not reject"
    yield build_paragraph(
        f"A test of observed against expected events {verdict} the chosen model (chi-square "
        f"{format_number(test.statistic)} on {test.df} df, {format_p_value(test.p_value)}).",
        *test.notes,
    )
    cells = test.table
    columns = {
        "Group": cells.row,
        "From": cells.start.map(format_number),
        "To": cells.end.map(format_number),
        "Observed": cells.observed.map("{:,.1f}".format),
        "Expected": cells.expected.map("{:,.1f}".format),
    }
    table = build_table("", pd.DataFrame(columns), text_column_count=1)
    yield Block("collapsible", "Events by group and period", [table])


@skip_on_error
def _write_residuals(analysis: Analysis) -> Iterator[Block]:
    """Yield the residual plots of the top-ranked model."""
    yield build_figure(
        analysis.render_figure,
        "Under a correctly specified model, the Cox-Snell residuals follow the diagonal.",
        analysis.best_fit.plot,
        "cox_snell",
    )
    yield build_figure(
        analysis.render_figure,
        "Under a correctly specified model, the randomised quantile residuals are standard normal.",
        analysis.best_fit.plot,
        "residuals",
        seed=analysis.seed,
    )


def _write_extrapolation(analysis: Analysis) -> Iterator[Block]:
    """Yield the curves and restricted means of the top-ranked models, up to the horizon."""
    ranking = analysis.ranking
    yield build_paragraph(*_describe_extrapolation(analysis))
    options = analysis.prediction_options | analysis.extrapolation_options
    plot_options: dict[str, Any] = {
        "by": analysis.by,
        "times": analysis.horizon,
        "top": _MAX_EXTRAPOLATED_MODELS,
    }
    plot_options |= {name: value for name, value in options.items() if name != "discount"}
    yield _build_time_figure(
        analysis,
        "Survival under the top-ranked models.",
        ranking.plot,
        "survival",
        at_risk=False,
        **plot_options,
    )
    yield _build_time_figure(
        analysis, "The hazard under the top-ranked models.", ranking.plot, "hazard", **plot_options
    )
    results: list[tuple[str, PredictionMixin]] = [
        (format_model_name(fit), fit)
        for fit, _ in get_weighted_fits(ranking)[:_MAX_EXTRAPOLATED_MODELS]
    ]
    if len(results) > 1:
        results.append(("Weighted average of all the models", ranking))
    # Passing `discount`, even as 0, adds the column beyond_follow_up to the predictions.
    rmst_options = {"times": analysis.horizon, "discount": 0, **options}
    rows = [
        {"Model": name, **_format_restricted_means(analysis, result, rmst_options)}
        for name, result in results
    ]
    caption = (
        f"Mean survival up to {analysis.format_time(analysis.horizon)}, and the percentage of it "
        "beyond follow-up"
    )
    yield build_table(caption, rows, text_column_count=1)


def _describe_extrapolation(analysis: Analysis) -> Iterator[str]:
    """Yield a sentence for each assumption of the extrapolations."""
    options = analysis.extrapolation_options
    yield (
        f"Follow-up ends at {analysis.format_time(analysis.data.time_range[1])}. Beyond it, the "
        "curves depend on each model's parametric form, so models that fit equally well may "
        "diverge."
    )
    if "mortality_floor" in options:
        yield "The life table's hazard is a lower bound on every hazard."
    if "waning" in options:
        start, end = map(analysis.format_time, options["waning"])
        comparator = analysis.format_group(analysis.levels[0])
        yield f"From {start} to {end}, each hazard converges to that with {comparator}."
    if analysis.landmark_time:
        landmark = analysis.format_time(analysis.landmark_time)
        yield f"Means are of the remaining lifetime at {landmark}."
    if "discount" in options:
        yield f"Means are discounted at {100 * options['discount']:g}% a year."


def _format_restricted_means(
    analysis: Analysis, result: PredictionMixin, options: dict[str, Any]
) -> dict[str, str]:
    """Return the table cells with the RMST of `result` for each group, and their differences."""
    covariates_by_group = {
        analysis.format_group(level): {str(analysis.by): level} for level in analysis.levels
    } or {"Everyone": {}}
    cells = {}
    for group, covariates in covariates_by_group.items():
        row = result.predict("rmst", average=True, at=covariates, **options).to_dict("records")[0]
        cells[group] = f"{format_interval(row)}; {row['beyond_follow_up']:.0%}"
    for between, group in zip(analysis.level_pairs, list(covariates_by_group)[1:], strict=True):
        header = "Difference" if len(analysis.level_pairs) == 1 else f"Difference for {group}"
        difference = result.contrast("rmst", between=between, **options)
        cells[header] = format_interval(difference.to_dict("records")[0])
    return cells


SECTIONS: dict[str, Callable[[Analysis], Iterator[Block]]] = {
    "Summary": write_summary,
    "The data": _write_data,
    "Observed survival": _write_observed_survival,
    "Checks of assumptions": _write_assumption_checks,
    "The ranking": _write_ranking,
    "The chosen model": _write_best_model,
    "Effects over time": _write_contrasts,
    "Goodness of fit": _write_goodness_of_fit,
    "Residuals": _write_residuals,
    "Extrapolation": _write_extrapolation,
}
