"""The header of a summary, which describes the model and its data."""

import numpy as np

from hazardry.data.training_set import TrainingSet
from hazardry.errors import format_count, format_list
from hazardry.estimation.fitted_model import FittedModel

# The header truncates a longer list of knots.
_MAX_LISTED_KNOTS = 22


def describe_model(fitted_model: FittedModel, reference: str, status: str) -> list[tuple[str, str]]:
    """Return the (label, value) pairs of the header of a regression's summary."""
    layout, training = fitted_model.estimate.layout, fitted_model.training
    baseline_text = layout.model.baseline.name
    if knot_times := np.exp(layout.model.baseline.constants).tolist():
        knots = format_list((f"{time:.4g}" for time in knot_times), _MAX_LISTED_KNOTS)
        baseline_text += f" (knots at {knots})"
    header = [
        ("Formula", training.formula),
        ("Baseline", baseline_text),
        ("Structure", f"{layout.structure.title} ({layout.structure.name})"),
    ]
    setting = training.design.data_options
    if setting.has_cumulative_history:
        header.append(("History", "cumulative"))
    if training.has_background:
        background = (
            training.roles.get("background")
            or f"{setting.life_table}, times in {setting.time_unit}"
        )
        header.append(("Excess over", background))
    if cure := layout.model.cure:
        link = "logit(fraction)" if cure.kind == "mixture" else "log(-log fraction)"
        header.append(("Cure", f"{cure.kind}; its block is on {link}"))
    if frailty := layout.frailty:
        group_count = training.group_count
        sharing = f"shared in {format_count(group_count, 'group')}" if group_count else "individual"
        header.append(
            ("Frailty", f"{frailty.distribution.name} on the {frailty.acts_on}, {sharing}")
        )
    return [*header, ("Reference", reference), describe_size(training), ("Status", status)]


def describe_size(training: TrainingSet) -> tuple[str, str]:
    """Return the header's (label, value) pair with the row count and the event count."""
    row_count, event_count = training.totals
    return "Data", f"{format_count(row_count, 'row')}, {format_count(event_count, 'event')}"
