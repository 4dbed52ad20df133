"""Predicts for a file of any size, one chunk at a time."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hazardry.data.design import Design
from hazardry.data.table import Table
from hazardry.errors import DataError
from hazardry.results.access import get_training_set
lazy from hazardry.results.multistate import MultiState
lazy from hazardry.results.ranking import BaseRanking
lazy from hazardry.results.regression import Regression

# The limit on the output rows of one prediction call, which bounds the memory in use.
_MAX_OUTPUT_ROWS_PER_BATCH = 500_000
# These options combine rows, so the file cannot be split into chunks.
_AGGREGATING_OPTIONS = ("average", "by", "path", "standardise")
# Each of these options is a grid of values, or the name of a column.
_GRID_OPTIONS = ("given", "times", "horizon", "p")


def predict_in_chunks(
    result: Any,
    quantity: str,
    path: Path | None,
    id_columns: Sequence[str],
    options: Mapping[str, Any],
) -> Iterator[pd.DataFrame]:
    """Yield the predictions of `result` for the rows of the file at `path`, in the file's order.

    Each output row starts with the file's `id_columns`. `options` has the keywords of `predict`,
    or those of `contrast` if it includes `between`.
    """
    predict = result.contrast if "between" in options else result.predict
    is_averaged = options.get("average", "between" in options)
    if is_averaged or any(options.get(name) for name in _AGGREGATING_OPTIONS) or path is None:
        if id_columns:
            raise DataError("--keep applies only to per-row predictions for a file. Omit it.")
        yield predict(quantity, data=pd.DataFrame(index=[1]) if path is None else path, **options)
        return
    designs = _get_designs(result)
    grids: list[Any] = [options.get(name) for name in _GRID_OPTIONS]
    input_columns = {name for design in designs for name in design.inputs}
    input_columns |= {grid for grid in grids if isinstance(grid, str)}
    text_columns = _find_text_factors(designs)
    text_columns += [name for name in id_columns if name not in input_columns]
    batch_size = max(_MAX_OUTPUT_ROWS_PER_BATCH // max(np.size(grid) for grid in grids), 1)
    has_rows = False
    for chunk in Table.iter_file_chunks(path, text_columns):
        row_count = len(chunk.select([]))
        for start in range(0, row_count, batch_size):
            has_rows = True
            batch = chunk.take(np.arange(start, min(start + batch_size, row_count)))
            predictions = predict(quantity, data=batch, **options)
            yield _prepend_identifiers(predictions, batch.select(id_columns))
    if not has_rows:
        raise DataError(f"{path} has no rows.")


def _get_designs(result: Any) -> list[Design]:
    """Return the design of each model in `result`."""
    # Testing for a single model first avoids importing the other result classes.
    if not isinstance(result, Regression) and isinstance(result, BaseRanking | MultiState):
        return [get_training_set(fit).design for fit in result.fits.values()]
    return [get_training_set(result).design]


def _find_text_factors(designs: Sequence[Design]) -> list[str]:
    """Return the factor and stratum columns whose levels are text, or are not stored.

    They must be read as text, since a chunk may have only levels that look numeric, such as "01".
    """
    return [
        name
        for design in designs
        for name, levels in (*design.levels.items(), *design.get_levels_by_stratum_column().items())
        if not levels or any(type(level) is str for level in levels)
    ]


def _prepend_identifiers(predictions: pd.DataFrame, identifiers: pd.DataFrame) -> pd.DataFrame:
    """Join `identifiers` to `predictions` by row label, prefixing "data_" to a name in both."""
    aligned_identifiers = identifiers.loc[predictions.row].set_axis(predictions.index)
    return aligned_identifiers.rename(
        columns=lambda name: f"data_{name}" if name in predictions else name
    ).join(predictions)
