"""Fixed-size tiles of log-likelihood terms, and differentiable sums over them.

The loops have a dynamic trip count, the number of tiles in use, so one compiled program serves
data of many sizes. JAX cannot differentiate such a loop in reverse mode, so each sum defines a
custom vector-Jacobian product.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hazardry.arrays import FloatArray, IndexArray
from hazardry.likelihood.blocks import RowBlock
from hazardry.model.padded_layout import round_up_to_power_of_two
from hazardry.runtime.compilation import get_platform

# A stack is padded to at least this many terms, so that all smaller data sets share one program.
MIN_TERM_CAPACITY = 8192
# The number of terms in a tile of small data. A larger tile would hold more padding.
_MIN_TILE_SIZE = 128
# On a CPU, a tile is at most this multiple of the minimum, so that it stays in the cache.
_MAX_CPU_TILE_MULTIPLE = 8
# With more than 16 columns, that multiple is reduced to this over the column count. This keeps a
# tile's matrix at 128 KB.
_CPU_COLUMN_BUDGET = 128
# An accelerator needs far larger tiles than a CPU to amortize the overhead of an iteration.
_MAX_ACCELERATOR_TILE_SIZE = 1 << 18


class Tile(NamedTuple):
    """Terms of one stratum, with the arrays of a `RowBlock` and the group of each term."""

    stratum: Any
    inputs: Any
    matrix: Any
    group_indices: Any
    # For a cumulative history: the changes of the covariates, shape (column_count, segment_count),
    # and the durations, shape (segment_count, term_count).
    history: tuple[Any, Any] | None = None


class TileStack(NamedTuple):
    """Tiles stacked along a first axis. Those after the first `used_count` are padding."""

    used_count: Any
    tiles: Tile

    def get_tile(self, index: Array) -> Tile:
        """Return the tile at a traced `index`."""
        tile: Tile = jax.tree.map(
            lambda array: lax.dynamic_index_in_dim(array, index, keepdims=False), self.tiles
        )
        return tile


def _select_tile_size(blocks: list[RowBlock], column_count: int) -> int:
    """Return the number of terms in a tile, which trades loop overhead against memory."""
    # The size of a history's durations is quadratic in the tile size.
    if blocks[0].history:
        return _MIN_TILE_SIZE
    mean_block_size = sum(block.inputs.shape[1] for block in blocks) // len(blocks)
    if get_platform() != "cpu":
        size = round_up_to_power_of_two(mean_block_size, _MIN_TILE_SIZE)
        return min(size, _MAX_ACCELERATOR_TILE_SIZE)
    if mean_block_size <= MIN_TERM_CAPACITY:
        return _MIN_TILE_SIZE
    return _MIN_TILE_SIZE * min(max(_CPU_COLUMN_BUDGET // column_count, 1), _MAX_CPU_TILE_MULTIPLE)


def make_tile_stack(
    grouped_blocks: Sequence[tuple[RowBlock, IndexArray | None]], column_count: int
) -> TileStack | None:
    """Split blocks with the same kernel into tiles, or return None if there are no blocks.

    Args:
        grouped_blocks: Each block with its terms' group indices, or None if they are independent.
        column_count: The number of rows to which each covariate matrix is padded.
    """
    if not grouped_blocks:
        return None
    blocks = [block for block, _ in grouped_blocks]
    tile_size = _select_tile_size(blocks, column_count)
    tile_counts = [math.ceil(block.inputs.shape[1] / tile_size) for block in blocks]
    capacity = round_up_to_power_of_two(sum(tile_counts), MIN_TERM_CAPACITY // tile_size)
    tiles = Tile(
        np.zeros(capacity, np.int32),
        np.zeros((capacity, len(blocks[0].inputs), tile_size)),
        np.zeros((capacity, column_count, tile_size)),
        np.zeros((capacity, tile_size), np.int32),
        _pack_histories(blocks, capacity, column_count) if blocks[0].history else None,
    )
    for (block, group_indices), tile_count, stop in zip(
        grouped_blocks, tile_counts, np.cumsum(tile_counts), strict=True
    ):
        tile_slice = slice(stop - tile_count, stop)
        term_count = block.inputs.shape[1]
        positions = np.arange(tile_count * tile_size).reshape(tile_count, tile_size)
        # The last tile is padded with copies of the last term, which have a weight of 0.
        term_indices = positions.clip(max=term_count - 1)
        tiles.stratum[tile_slice] = block.stratum
        tiles.inputs[tile_slice] = block.inputs[:, term_indices].transpose(1, 0, 2)
        tiles.inputs[tile_slice, 0] *= positions < term_count
        matrices = block.matrix[:, term_indices].transpose(1, 0, 2)
        tiles.matrix[tile_slice, : len(block.matrix)] = matrices
        if group_indices is not None:
            tiles.group_indices[tile_slice] = group_indices[term_indices]
    return TileStack(np.int32(sum(tile_counts)), tiles)


def _pack_histories(
    blocks: list[RowBlock], capacity: int, column_count: int
) -> tuple[FloatArray, FloatArray]:
    """Return the two arrays of `Tile.history` for a stack of `capacity` tiles."""
    tile_segments = [
        block.history.take(
            np.arange(start, start + _MIN_TILE_SIZE).clip(max=block.inputs.shape[1] - 1)
        ).earlier_segments
        for block in blocks
        for start in range(0, block.inputs.shape[1], _MIN_TILE_SIZE)
        if block.history
    ]
    max_segment_count = max(len(term_indices) for term_indices, *_ in tile_segments)
    segment_capacity = round_up_to_power_of_two(max_segment_count, _MIN_TILE_SIZE)
    changes = np.zeros((capacity, column_count, segment_capacity))
    durations = np.zeros((capacity, segment_capacity, _MIN_TILE_SIZE))
    for i, (term_indices, tile_durations, tile_changes) in enumerate(tile_segments):
        changes[i, : len(tile_changes), : len(term_indices)] = tile_changes
        durations[i, np.arange(len(term_indices)), term_indices] = tile_durations
    return changes, durations


def sum_tiles(
    function: Callable[[Any, None, Tile], Array], parameters: Any, stack: TileStack
) -> Array:
    """Return the sum of `function(parameters, None, tile)` over all the terms in `stack`.

    It is differentiable in `parameters`, which may be any pytree.
    """

    def sum_tile(parameters: Any, index: Array) -> Array:
        return function(parameters, None, stack.get_tile(index)).sum()

    @jax.custom_vjp
    def compute_sum(parameters: Any) -> Any:
        return lax.fori_loop(
            0, stack.used_count, lambda index, total: total + sum_tile(parameters, index), 0.0
        )

    def compute_sum_and_gradient(parameters: Any) -> Any:
        def add_tile(index: Array, totals: Any) -> Any:
            return _add_trees(totals, jax.value_and_grad(sum_tile)(parameters, index))

        zeros = 0.0, jax.tree.map(jnp.zeros_like, parameters)
        return lax.fori_loop(0, stack.used_count, add_tile, zeros)

    def compute_vjp(gradient: Any, cotangent: Array) -> Any:
        return (jax.tree.map(lambda array: array * cotangent, gradient),)

    compute_sum.defvjp(compute_sum_and_gradient, compute_vjp)
    return jnp.asarray(compute_sum(parameters))


def sum_tiles_by_group(
    function: Callable[[Any, Array, Tile], Any], parameters: Any, effects: Array, stack: TileStack
) -> Any:
    """Return each group's sum of `function(parameters, term_effects, tile)` over `stack`.

    The groups are on the last axis of `effects` and of each sum. The terms are on the last axis
    of `term_effects` and of the values of `function`. The sums are differentiable in `parameters`
    and in `effects`.
    """

    @jax.custom_vjp
    def compute_sums(parameters: Any, effects: Array) -> Any:
        def evaluate_tile(index: Array) -> Any:
            tile = stack.get_tile(index)
            return function(parameters, _gather_groups(effects, tile), tile)

        def add_tile(index: Array, sums: Any) -> Any:
            return _scatter_groups(sums, stack.get_tile(index), evaluate_tile(index))

        shapes = jax.eval_shape(evaluate_tile, stack.used_count)
        zeros = jax.tree.map(lambda leaf: jnp.zeros((*leaf.shape[:-1], effects.shape[-1])), shapes)
        return lax.fori_loop(0, stack.used_count, add_tile, zeros)

    def compute_vjp(primals: tuple[Any, Array], cotangents: Any) -> Any:
        def add_tile(index: Array, sums: Any) -> Any:
            tile = stack.get_tile(index)
            _, pullback = jax.vjp(
                lambda parameters, term_effects: function(parameters, term_effects, tile),
                primals[0],
                _gather_groups(primals[1], tile),
            )
            parameter_gradient, effect_gradient = pullback(_gather_groups(cotangents, tile))
            return (
                _add_trees(sums[0], parameter_gradient),
                _scatter_groups(sums[1], tile, effect_gradient),
            )

        return lax.fori_loop(0, stack.used_count, add_tile, jax.tree.map(jnp.zeros_like, primals))

    compute_sums.defvjp(lambda *primals: (compute_sums(*primals), primals), compute_vjp)
    return compute_sums(parameters, effects)


def _add_trees(first: Any, second: Any) -> Any:
    return jax.tree.map(jnp.add, first, second)


def _gather_groups(values: Any, tile: Tile) -> Any:
    """Index the last axis of each array in `values` by the group of each term in `tile`."""
    return jax.tree.map(
        lambda array: array.at[..., tile.group_indices].get(mode="promise_in_bounds"), values
    )


def _scatter_groups(sums: Any, tile: Tile, values: Any) -> Any:
    """Return `sums` with the `values` of each term in `tile` added to its group."""
    return jax.tree.map(
        lambda total, array: total.at[..., tile.group_indices].add(array, mode="promise_in_bounds"),
        sums,
        values,
    )
