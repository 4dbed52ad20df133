"""Detects covariates whose effects are not identified: constant, collinear or without events."""

import contextlib
from dataclasses import dataclass

import numpy as np

from hazardry.arrays import BoolArray, FloatArray, IndexArray
from hazardry.data.columns.conversion import format_value
from hazardry.data.design import Covariates, Design
from hazardry.data.formula.values import Columns
from hazardry.errors import DataError, format_list
from hazardry.numerics.sparse_column import DesignColumn, SparseColumn, to_dense_column

# Squares, and their sums over the rows, must neither overflow nor underflow.
_MAX_MAGNITUDE = 1e100
# A standard deviation below this fraction of the mean is rounding error in a constant column.
_CONSTANT_TOLERANCE = 1e-13
# A column is collinear if the earlier columns leave less than this fraction of its variance.
_COLLINEARITY_TOLERANCE = 1e-11
# The error names the earlier columns whose standardized regression coefficients exceed this.
_MIN_REPORTED_COEFFICIENT = 1e-4
# A continuous column shows a third value within this many rows, which avoids a pass over it.
_PROBE_ROW_COUNT = 16


@dataclass(frozen=True)
class EventlessLevel:
    """A level without events, and the design `columns` or the `stratum` that identify its rows."""

    label: str
    columns: tuple[str, ...] = ()
    stratum: int | None = None


def check_independence(design: Design, covariance: FloatArray) -> None:
    """Raise `DataError` if a design column is constant, badly scaled or collinear in its block.

    `covariance` is that of the design columns, with shape (column_count, column_count).
    """
    scales = np.sqrt(np.maximum(np.diag(covariance), 0))
    offsets = design.offset_columns
    for name, mean, scale in zip(design.names, design.means, scales, strict=True):
        if not scale < _MAX_MAGNITUDE or 0 < abs(mean) + scale < 1 / _MAX_MAGNITUDE:
            raise DataError(
                f"The values of the column {name} are too {'small' if scale < 1 else 'large'} to "
                f"compute with: their magnitude must lie between {1 / _MAX_MAGNITUDE:g} and "
                f"{_MAX_MAGNITUDE:g}. Rescale the column, or take its logarithm."
            )
        if scale <= _CONSTANT_TOLERANCE * abs(mean) and name not in offsets:
            raise DataError(
                f"The column {name} is constant (every row has {format_value(float(mean))}), so "
                "its effect cannot be estimated. Remove it from the formula."
            )
    scales = np.where(scales > 0, scales, 1)
    correlation = covariance / np.outer(scales, scales)
    index_by_name = {name: index for index, name in enumerate(design.names)}
    for block_names in dict.fromkeys(
        tuple(design.get_block_columns(block)) for block in design.blocks
    ):
        names = [name for name in block_names if name not in offsets]
        indices = [index_by_name[name] for name in names]
        _check_collinearity(names, correlation[np.ix_(indices, indices)])


def _check_collinearity(names: list[str], correlation: FloatArray) -> None:
    """Raise `DataError` for the first column that is a linear combination of the earlier ones."""
    with contextlib.suppress(np.linalg.LinAlgError):
        if (np.diag(np.linalg.cholesky(correlation)) ** 2 >= _COLLINEARITY_TOLERANCE).all():
            return
    # Gaussian elimination leaves each column's residual variance on the diagonal.
    residual = correlation.copy()
    for j, name in enumerate(names):
        if residual[j, j] < _COLLINEARITY_TOLERANCE:
            coefficients = np.linalg.solve(correlation[:j, :j], correlation[:j, j])
            indices = np.flatnonzero(np.abs(coefficients) > _MIN_REPORTED_COEFFICIENT)
            raise DataError(
                f"The column {name} is collinear with {format_list(names[i] for i in indices)}, so "
                "their effects are not identified. Remove one of them from the formula."
            )
        multipliers = residual[j, j + 1 :] / residual[j, j]
        residual[j + 1 :, j + 1 :] -= np.outer(residual[j + 1 :, j], multipliers)


def find_eventless_levels(
    design: Design, covariates: Covariates, columns: Columns, has_event: BoolArray
) -> list[EventlessLevel]:
    """Return the levels of factors, two-valued columns and strata that have no events."""
    levels = []
    matrix = covariates.design_matrix
    values = {name: matrix.get_stored_column(index) for index, name in enumerate(design.names, 1)}
    for term in (term for term in design.terms if not term.is_offset):
        level_rows: list[tuple[tuple[str, ...], IndexArray]] = [
            ((name,), rows)
            for name in term.columns
            if (rows := _find_indicated_rows(values[name])) is not None
        ]
        if len(level_rows) == len(term.columns):
            # The reference level has the rows that no indicator selects.
            is_reference = np.ones(len(has_event), bool)
            for _, rows in level_rows:
                is_reference[rows] = False
            level_rows.append((term.columns, np.flatnonzero(is_reference)))
        for names, rows in level_rows:
            if len(rows) and not has_event[rows].any():
                distinct = {name: columns[name].iloc[rows].unique() for name in term.variables}
                label = " and ".join(
                    f"{name} = {format_value(raw[0])}" for name, raw in distinct.items()
                )
                if any(len(raw) > 1 for raw in distinct.values()):
                    label = f"one level of {term.name}"
                levels.append(EventlessLevel(label, names))
    if covariates.stratum is not None and not design.data_options.is_nonparametric:
        event_counts = np.bincount(covariates.stratum, has_event)
        labels = design.stratum_labels
        levels += [
            EventlessLevel(labels[index], stratum=int(index))
            for index in np.flatnonzero(event_counts == 0)
        ]
    return levels


def _find_indicated_rows(column: DesignColumn) -> IndexArray | None:
    """Return the rows in which `column` has its maximum, or None if it has over two values."""
    if isinstance(column, SparseColumn) and column.is_indicator:
        return column.row_indices
    values = to_dense_column(column)
    if len(set(values[:_PROBE_ROW_COUNT].tolist())) > 2:
        return None
    is_maximum = values == values.max()
    return np.flatnonzero(is_maximum) if (is_maximum | (values == values.min())).all() else None
