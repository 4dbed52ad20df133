"""The models of the default grid in which only the compared factor has a flexible effect."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

from hazardry.comparison.grid import ModelKey
from hazardry.data.model_data import ModelData
from hazardry.estimation.spec import ModelSpec
from hazardry.model.baselines.spline import Spline

# For each (baseline, structure), the block that keeps every covariate. A pair that is equivalent to
# another is omitted.
_MAIN_BLOCKS = {
    ("weibull", "go"): "odds",
    ("weibull", "yp"): "hazard",
    ("weibull", "amoud"): "hazard",
    ("loglogistic", "gh"): "hazard",
    ("loglogistic", "yp"): "odds",
    ("gll", "gh"): "hazard",
    ("gll", "go"): "odds",
    ("gll", "yp"): "hazard",
    ("gll", "amoud"): "hazard",
}
# The spline coefficient of log time. An effect on it varies with time.
_LOG_TIME_COEFFICIENT = "gamma1"


def build_variants(
    grid: Mapping[ModelKey, ModelSpec], data: ModelData, by: str
) -> dict[ModelKey, ModelSpec]:
    """Return the variants of the models in `grid` for the compared factor `by`.

    A variant's key has its label after the structure, as in ("gll", "gh (time: arm)").
    """
    design = data.design
    factor_columns = [
        column for term in design.terms if term.variables == (by,) for column in term.columns
    ]
    return {
        (baseline, f"{structure} ({label}: {by})", *frailty): variant
        for (baseline, structure, *frailty), spec in grid.items()
        for label, variant in _generate_variants(spec, data, by, factor_columns)
    }


def _generate_variants(
    spec: ModelSpec, data: ModelData, by: str, factor_columns: Sequence[str]
) -> Iterator[tuple[str, ModelSpec]]:
    """Yield each variant of `spec`, with the names of the blocks, or "strata", that `by` enters."""
    baseline, structure = spec.model.baseline, spec.model.structure
    formula_columns = data.design.get_block_columns(next(iter(data.design.blocks)))
    other_columns = [name for name in formula_columns if name not in factor_columns]
    if not factor_columns or not set(factor_columns) <= set(formula_columns):
        return
    main_block = _MAIN_BLOCKS.get((baseline.name, structure.name))
    if main_block and other_columns:
        columns = {block: factor_columns for block in structure.blocks if block != main_block}
        yield ", ".join(columns), dataclasses.replace(spec, block_columns=columns)
    if structure.name != baseline.default_structure:
        return
    if isinstance(baseline, Spline):
        columns = {_LOG_TIME_COEFFICIENT: factor_columns}
        yield _LOG_TIME_COEFFICIENT, dataclasses.replace(spec, block_columns=columns)
    # With one parameter, a baseline for each level is the model that the grid already has.
    if len(baseline.parameters) > 1 and "strata" not in spec.roles:
        roles = {**spec.roles, "strata": by}
        columns = dict.fromkeys(structure.blocks, other_columns)
        yield "strata", dataclasses.replace(spec, roles=roles, block_columns=columns)
