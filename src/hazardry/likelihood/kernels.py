"""The compiled row kernels. None is recompiled when the number of rows or covariates changes.

A kernel takes a model, the rows' `channels` (their linear predictors and parameters), their other
`inputs`, and a `tangent_matrix` with shape (direction_count, channel_count) whose rows are the
directions of differentiation. It returns an array with shape (output_count, row_count).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hazardry.arrays import FloatArray
from hazardry.errors import DataError
from hazardry.model.curve_function import CurveFunction
from hazardry.model.frailty.base import FrailtyDistribution
from hazardry.model.layout import ParameterLayout
from hazardry.model.survival_model import SurvivalModel
from hazardry.numerics.derivatives import (
    RowFunction,
    differentiate_first_order,
    differentiate_second_order,
)
from hazardry.numerics.special import log_add, log_cdf
from hazardry.runtime.compilation import allocate_aligned_matrix, get_platform, run_program

# The first argument is a `CurveFunction`, or a `FrailtyDistribution` for the frailty kernels.
type RowKernel = Callable[[Any, Sequence[Array], Array, Array], Array]

# A kernel processes this many rows at a time, which keeps its temporaries in the CPU cache and
# lets it skip the empty tiles.
_TILE_SIZE = 256
# The maximum number of rows in one call of a compiled kernel.
KERNEL_CAPACITY = 33 * _TILE_SIZE
# Kernels that integrate over a frailty use smaller tiles, since the quadrature nodes multiply the
# size of the temporaries and there may be only a few groups.
_QUADRATURE_TILE_SIZE = _TILE_SIZE // 8
# A marginal frailty model whose `relative_cost` exceeds this uses the smaller tiles.
_QUADRATURE_COST_THRESHOLD = 50
# Replaces the infinite log(H(upper) / H(lower)) of a left-censored row. exp(-100) is negligible.
_LEFT_CENSORED_LOG_RATIO = 100.0
# A smaller log(H(upper) / H(lower)) is rounding error.
_LOG_RATIO_TOLERANCE = 1e-15
# Replaces such a log ratio, so that its logarithm is finite.
_MIN_LOG_RATIO = 1e-300


def _stack_derivatives(
    function: RowFunction, channels: Sequence[Array], tangent_matrix: Array
) -> Array:
    """Stack the value of `function`, its first derivatives and its second derivatives."""
    if not len(tangent_matrix):
        return jnp.asarray(function(channels))[None]
    value, first_derivatives, second_derivatives = differentiate_second_order(
        function, channels, tangent_matrix
    )
    return jnp.concatenate([value[None], first_derivatives, second_derivatives])


def evaluate_point_terms(
    curves: CurveFunction, channels: Sequence[Array], inputs: Array, tangent_matrix: Array
) -> Array:
    """Return the weighted log-likelihood of exact and right-censored rows, and its derivatives.

    `inputs` holds the weight, the log time, the event indicator, and optionally the log of a
    background hazard, which is added to the model's. Delayed entry is a censored row with a
    negative weight.
    """
    weight, log_time, event, *log_background = inputs

    def compute_log_likelihood(channels: Sequence[Array]) -> Array:
        log_cumulative, log_hazard = curves(log_time, channels)
        if log_background:
            log_hazard = log_add(log_hazard, log_background[0])
        return jnp.where(event > 0, log_hazard, 0) - jnp.exp(log_cumulative)

    outputs = _stack_derivatives(compute_log_likelihood, channels, tangent_matrix)
    return jnp.multiply(weight, outputs)


def evaluate_interval_terms(
    curves: CurveFunction, channels: Sequence[Array], inputs: Array, tangent_matrix: Array
) -> Array:
    """Return the weighted log-likelihood of interval-censored rows, and its derivatives.

    `inputs` holds the weight, the logs of the lower and upper bounds, and optionally the log of
    the background hazard's integral between them. A left-censored row has `log_lower` = -inf.
    """
    weight, log_lower, log_upper, *log_background = inputs
    has_lower = jnp.isfinite(log_lower)
    log_bounds = jnp.stack([jnp.where(has_lower, log_lower, log_upper), log_upper])

    def compute_log_likelihood(channels: Sequence[Array]) -> Array:
        (log_cumulative_lower, log_cumulative_upper), _ = curves(
            log_bounds, [jnp.broadcast_to(channel, log_bounds.shape) for channel in channels]
        )
        # H(upper) - H(lower) = H(upper) (1 - exp(-log_ratio)).
        log_ratio = jnp.where(
            has_lower, log_cumulative_upper - log_cumulative_lower, _LEFT_CENSORED_LOG_RATIO
        )
        # Where H is constant the log ratio rounds to 0, yet a background hazard or another
        # frailty value may still give the row a positive probability.
        log_ratio = jnp.where(jnp.abs(log_ratio) < _LOG_RATIO_TOLERANCE, _MIN_LOG_RATIO, log_ratio)
        log_increment = log_cumulative_upper + log_cdf(jnp.log(log_ratio))
        if log_background:
            log_increment = log_add(log_increment, log_background[0])
        return log_cdf(log_increment) - jnp.where(has_lower, jnp.exp(log_cumulative_lower), 0)

    outputs = _stack_derivatives(compute_log_likelihood, channels, tangent_matrix)
    return jnp.multiply(weight, outputs)


def differentiate_curves(
    curves: CurveFunction, channels: Sequence[Array], inputs: Array, tangent_matrix: Array
) -> Array:
    """Return log H and log h at the log times `inputs[0]`, then the first derivatives of each."""
    values, derivatives = differentiate_first_order(
        lambda channels: curves(inputs[0], channels), channels, tangent_matrix
    )
    return jnp.concatenate([jnp.stack(values), *derivatives])


def evaluate_curves(
    curves: CurveFunction, channels: Sequence[Array], inputs: Array, tangent_matrix: Array
) -> Array:
    """Return log H and log h at the log times `inputs[0]`."""
    return jnp.stack(curves(inputs[0], channels))


def differentiate_log_moment(
    distribution: FrailtyDistribution,
    channels: Sequence[Array],
    inputs: Array,
    tangent_matrix: Array,
) -> Array:
    """Return `log E[Z^k exp(-sZ)]`, then its first and second derivatives in both channels.

    The channels are `log s` and the parameter of the frailty Z, and `k` is `inputs[0]`.
    """
    return _stack_derivatives(
        lambda pair: distribution.log_moment(inputs[0], *pair), channels, jnp.eye(2)
    )


def evaluate_log_moment(
    distribution: FrailtyDistribution,
    channels: Sequence[Array],
    inputs: Array,
    tangent_matrix: Array,
) -> Array:
    """Return the first output of `differentiate_log_moment`, without the derivatives."""
    return distribution.log_moment(inputs[0], *channels)[None]


def differentiate_log_density(
    distribution: FrailtyDistribution,
    channels: Sequence[Array],
    inputs: Array,
    tangent_matrix: Array,
) -> Array:
    """Return the log density of the log frailty, then its first and second derivatives.

    The channels are the log frailty and the parameter of `distribution`.
    """
    return _stack_derivatives(lambda pair: distribution.log_density(*pair), channels, jnp.eye(2))


def evaluate_log_mixing_ratio(
    distribution: FrailtyDistribution,
    channels: Sequence[Array],
    inputs: Array,
    tangent_matrix: Array,
) -> Array:
    """Return `FrailtyDistribution.log_mixing_ratio` of the two channels."""
    return distribution.log_mixing_ratio(*channels)[None]


def evaluate_marginal_curves(
    distribution: FrailtyDistribution,
    channels: Sequence[Array],
    inputs: Array,
    tangent_matrix: Array,
) -> Array:
    """Return `FrailtyDistribution.marginalize_curves` of the two channels."""
    return jnp.stack(distribution.marginalize_curves(*channels))


@dataclass(frozen=True, kw_only=True)
class _KernelSignature:
    """The cache key of a compiled kernel. `model_key` represents `model` in comparisons."""

    kernel: RowKernel
    model: SurvivalModel | FrailtyDistribution = field(compare=False)
    model_key: object
    tangent_shape: tuple[int, ...]
    uses_odds: bool = False
    is_conditional: bool = False
    has_time_offset: bool = False

    def bind_constants(self, constants: Array) -> CurveFunction | FrailtyDistribution:
        """Return the kernel's first argument, given the baseline's traced `constants`."""
        if isinstance(self.model, FrailtyDistribution):
            return self.model
        return self.model.build_curve_function(
            constants, self.uses_odds, self.is_conditional, self.has_time_offset
        )


def _evaluate_packed(signature: _KernelSignature, packed: Array) -> Array:
    """Evaluate a kernel on one `packed` array, since each argument adds call overhead.

    The array has shape (channel_count + input_count + 1, KERNEL_CAPACITY). Its last row is a
    header: the number of used columns, the flattened tangent matrix and the baseline's constants.
    """
    model = signature.model
    direction_count, channel_count = signature.tangent_shape
    if isinstance(model, FrailtyDistribution):
        constant_count = 0
        is_expensive = True
    else:
        constant_count = len(model.baseline.constants)
        is_expensive = (
            bool(model.frailty)
            and not signature.is_conditional
            and model.relative_cost > _QUADRATURE_COST_THRESHOLD
        )
    cpu_tile_size = _QUADRATURE_TILE_SIZE if is_expensive else _TILE_SIZE
    tile_size = cpu_tile_size if get_platform() == "cpu" else KERNEL_CAPACITY
    header_splits = np.cumsum([1, direction_count * channel_count, constant_count])
    row_count, tangents, constants, _ = jnp.split(packed[-1], header_splits)
    bound_model = signature.bind_constants(constants)

    @jax.jit
    def evaluate_tile(tile: Array) -> Array:
        return signature.kernel(
            bound_model,
            list(tile[:channel_count]),
            tile[channel_count:-1],
            tangents.reshape(direction_count, channel_count),
        )

    def update_outputs(index: Array, outputs: Array) -> Array:
        tile = lax.dynamic_slice(packed, (0, index * tile_size), (len(packed), tile_size))
        return lax.dynamic_update_slice(outputs, evaluate_tile(tile), (0, index * tile_size))

    try:
        output_count = len(evaluate_tile.eval_shape(packed[:, :tile_size]))
    except (TypeError, NotImplementedError) as error:
        name = model.name if isinstance(model, FrailtyDistribution) else model.baseline.name
        reason = str(error).partition("\n")[0]
        raise DataError(
            f"Cannot evaluate the baseline {name} ({type(error).__name__}: {reason}). "
            "It must define log_cumulative_hazard(self, log_time, ...) with one argument for each "
            "parameter, using jax.numpy functions and jax.numpy.where in place of `if`."
        ) from error
    outputs = lax.empty((output_count, KERNEL_CAPACITY), packed.dtype)
    tile_count = jnp.ceil(row_count[0] / tile_size).astype(int)
    return jnp.asarray(lax.fori_loop(0, tile_count, update_outputs, outputs))


def run_kernel(
    kernel: RowKernel,
    layout: ParameterLayout,
    channels: FloatArray,
    inputs: FloatArray,
    *,
    tangent_matrix: FloatArray | None = None,
    conditional: bool = False,
    offsets: FloatArray | None = None,
) -> FloatArray:
    """Return the outputs of `kernel`, with shape (output_count, *grid_shape).

    Args:
        channels: An array that broadcasts to (channel_count, *grid_shape). The grid has two axes.
        inputs: An array that broadcasts to (input_count, *grid_shape).
        tangent_matrix: The directions of differentiation. By default they are the layout's,
            followed by that of `offsets` if there are any.
        conditional: Whether to condition on the frailty instead of integrating it out.
        offsets: The values that a cumulative history adds to the times.
    """
    model = layout.model
    offset_direction_count = int(tangent_matrix is None)
    if tangent_matrix is None:
        tangent_matrix = layout.expansion.tangent_matrix
    # Frailty values may follow the layout's channels. Its directions are 0 along those.
    if extra_count := len(channels) - tangent_matrix.shape[1]:
        tangent_matrix = np.hstack([tangent_matrix, np.zeros((len(tangent_matrix), extra_count))])
    if offsets is not None:
        channels = np.concatenate([channels, np.broadcast_to(offsets, (1, *channels.shape[1:]))])
        tangent_matrix = np.pad(tangent_matrix, [(0, offset_direction_count), (0, 1)])
        tangent_matrix[len(tangent_matrix) - offset_direction_count :, -1] = 1
    # The signature omits what does not affect this kernel, which avoids needless compilations.
    if kernel is evaluate_curves:
        tangent_matrix = tangent_matrix[:0]
    signature = _KernelSignature(
        kernel=kernel,
        model=model,
        model_key=model.compilation_key,
        tangent_shape=tangent_matrix.shape,
        uses_odds=layout.uses_odds,
        is_conditional=conditional and model.frailty is not None,
        has_time_offset=offsets is not None,
    )
    header = np.append(tangent_matrix, model.baseline.constants)
    return _call_in_chunks(signature, header, channels, inputs)


def run_frailty_kernel(
    kernel: RowKernel,
    distribution: FrailtyDistribution,
    values: FloatArray,
    theta: FloatArray,
    event_counts: FloatArray | float = 0,
) -> FloatArray:
    """Return the outputs of a frailty `kernel`, with shape (output_count, *grid_shape).

    The two channels are `values` and the unconstrained parameter `theta`, which broadcast to a
    grid with two axes. `event_counts` gives the orders of the moments along its last axis.
    """
    signature = _KernelSignature(
        kernel=kernel,
        model=distribution,
        model_key=distribution.name,
        tangent_shape=(0, 2),
    )
    channels = np.array(np.broadcast_arrays(values, theta))
    inputs = np.reshape(event_counts, (1, 1, -1))
    return _call_in_chunks(signature, np.zeros(0), channels, inputs)


def _call_in_chunks(
    signature: _KernelSignature,
    header: FloatArray,
    channels: FloatArray,
    inputs: FloatArray,
) -> FloatArray:
    """Pack the arguments and call the kernel of `signature` on KERNEL_CAPACITY rows at a time."""
    grid_shape = np.broadcast_shapes(channels.shape[1:], inputs.shape[1:])
    row_count = grid_shape[0] * grid_shape[1]
    if row_count > KERNEL_CAPACITY:
        arrays = [np.broadcast_to(array, (len(array), *grid_shape)) for array in (channels, inputs)]
        axis = 1 if grid_shape[0] > 1 else 2
        chunk_size = max(KERNEL_CAPACITY // grid_shape[1], 1) if axis == 1 else KERNEL_CAPACITY
        splits = range(chunk_size, grid_shape[axis - 1], chunk_size)
        chunks = zip(*(np.split(array, splits, axis) for array in arrays), strict=True)
        return np.concatenate(
            [_call_in_chunks(signature, header, *chunk) for chunk in chunks], axis
        )
    packed = allocate_aligned_matrix(len(channels) + len(inputs) + 1, KERNEL_CAPACITY)
    body = packed[:-1, :row_count].reshape(len(packed) - 1, *grid_shape)
    body[: len(channels)] = channels
    body[len(channels) :] = inputs
    packed[:-1, row_count : row_count + _TILE_SIZE] = 0
    packed[-1, 0] = row_count
    packed[-1, 1 : 1 + len(header)] = header
    outputs: FloatArray = run_program(_evaluate_packed, signature, packed)
    return outputs[:, :row_count].reshape(len(outputs), *grid_shape)
