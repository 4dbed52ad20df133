"""`hz.fit`."""

import dataclasses
import functools
from typing import Unpack

from hazardry.data.model_data import ModelData
from hazardry.data.partitions.partitioned_data import attach_partitions, build_partitioned_data
from hazardry.data.partitions.sources import PartitionedSource, open_partitioned_source
from hazardry.estimation.fitting import estimate_model, read_model_data
from hazardry.estimation.spec import ModelSpec, parse_model_spec
from hazardry.keywords import ModelKeywords
from hazardry.numerics.failures import convert_numerical_errors
from hazardry.results.factories import annotate_fit, build_fit
from hazardry.results.fit import Fit
from hazardry.runtime.context import entry_point
from hazardry.runtime.threads import get_thread_count, map_in_threads
from hazardry.summaries.annotated_model import AnnotatedModel


@entry_point
def fit(formula: str, data: object, **model: Unpack[ModelKeywords]) -> Fit:
    """Fit a parametric survival model by maximum likelihood.

        hz.fit("Surv(time, status) ~ rx + scale(age)", colon, baseline="gll", structure="gh")

    Args:
        formula: `Surv(time)`, `Surv(time, event)`, `Surv(entry, time, event)` or
            `Interval(lower, upper, entry=...)`, then `~` and the terms.
        data: Any data frame, a mapping of columns, or the path of a CSV file or of a Parquet file
            or directory. Dask frames and large Parquet data are processed in partitions.
        **model: `baseline`, `structure`, `terms`, `strata`, `reference`, `fixed`, `weights`,
            `sampling_weights`, `cluster`, `frailty`, `group`, `frailty_on`, `slopes` and
            `subject`; `hazardry fit --help` describes each.

    Raises:
        DataError: The data or the model specification is invalid.
        FitError: No estimate could be found.
    """
    spec = parse_model_spec(model)
    if source := open_partitioned_source(data):
        return build_fit(_fit_partitions(formula, source, spec))
    model_data = read_model_data(formula, data, spec)
    model_data.warn()
    return build_fit(_fit_model(spec, model_data))


@convert_numerical_errors()
def _fit_model(spec: ModelSpec, data: ModelData) -> AnnotatedModel:
    return annotate_fit(estimate_model(spec, data))


def _fit_partitions(formula: str, source: PartitionedSource, spec: ModelSpec) -> AnnotatedModel:
    """Fit all partitions of `source`. The result reads the rows again if it later needs them."""
    thread_count = get_thread_count()
    data = build_partitioned_data(
        formula,
        source,
        spec.model.structure.blocks,
        spec.terms,
        spec.roles,
        spec.data_options,
        functools.partial(map_in_threads, thread_count=thread_count),
        thread_count,
    )
    data.warn()
    annotated = _fit_model(spec, data)
    training = attach_partitions(annotated.model.training, data, source)
    return dataclasses.replace(
        annotated,
        model=dataclasses.replace(annotated.model, training=training),
        notes=(*annotated.notes, *data.partition_notes),
    )
