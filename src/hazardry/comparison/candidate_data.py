"""The rows that all the models of a comparison share, and each model's design for them."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass

from hazardry.comparison.grid import ModelKey
from hazardry.data.model_data import ModelData, build_model_data
from hazardry.data.options import parse_data_options, validate_roles
from hazardry.estimation.fitting import ModelDataCache
from hazardry.estimation.spec import ModelSpec
from hazardry.filesystem.paths import apply_encoding
from hazardry.keywords import ModelKeywords


@dataclass(frozen=True, eq=False)
class CandidateData:
    """Supplies the data of each candidate model. All of them have the same rows."""

    # The rows that are complete for every candidate, with a design that has all their blocks.
    shared: ModelData
    # None if every block has the formula's terms, so that all models share one design matrix.
    cache: ModelDataCache | None

    def build_model_data(self, spec: ModelSpec) -> ModelData:
        """Return the shared rows with the blocks and strata of `spec`."""
        shared = self.shared
        if self.cache is None:
            data = shared.with_blocks(spec.model.structure.blocks)
        else:
            # A "." in the formula must exclude the group column even in a model without a frailty.
            spec_with_roles = dataclasses.replace(spec, roles=shared.roles)
            data = self.cache.get_data(shared.formula, spec_with_roles)
        design = data.design.add_blocks(spec.block_columns)
        data = dataclasses.replace(data, design=design, notes=shared.notes)
        strata_column = spec.roles.get("strata")
        return data.stratify(strata_column) if strata_column and not design.strata else data


def read_candidate_data(
    formula: str, data: object, grid: Mapping[ModelKey, ModelSpec], keywords: ModelKeywords
) -> CandidateData:
    """Read and validate `data` once for all the models in `grid`, and issue its warnings."""
    blocks = dict.fromkeys(block for spec in grid.values() for block in spec.model.structure.blocks)
    terms = {block: text for spec in grid.values() for block, text in spec.terms.items()}
    roles = validate_roles(keywords)
    data = apply_encoding(data, keywords.get("encoding"))
    shared = build_model_data(formula, data, blocks, terms, roles, parse_data_options(keywords))
    shared.warn()
    if isinstance(reference := keywords.get("reference"), Mapping):
        # An invalid profile must raise here, and not be recorded as a failure of each model.
        shared.design.evaluate_profile(reference, shared.covariate_frame)
    # A worker process parses the formula again, and a "." in it needs every column.
    cache = ModelDataCache(shared.table.limit_pickle(None)) if terms else None
    return CandidateData(shared, cache)
