"""Evaluates the log cumulative hazard and the log hazard. No other package runs a row kernel."""

import numpy as np

from hazardry.arrays import FloatArray
from hazardry.likelihood import kernels
from hazardry.likelihood.accumulator import DerivativeAccumulator
from hazardry.likelihood.blocks import RowBlock
from hazardry.model.layout import ParameterLayout
from hazardry.numerics.design_matrix import DesignMatrix
from hazardry.numerics.dual import Dual


def evaluate_log_curves(
    layout: ParameterLayout,
    coefficients: FloatArray,
    matrix: DesignMatrix | FloatArray,
    log_times: FloatArray,
    *,
    stratum: int = 0,
    conditional: bool = False,
) -> FloatArray:
    """Return log H and log h with shape (2, point_count, row_count, time_count).

    Args:
        coefficients: With shape (point_count, coefficient_count).
        matrix: The constant and the centered columns, shape (1 + column_count, row_count).
        log_times: With shape (time_count,) or (row_count, time_count).
        conditional: Whether to fix the frailty at 1 instead of integrating it out.
    """
    expansion = layout.expansion
    expanded = (coefficients @ expansion.matrix)[:, expansion.get_stratum_indices(stratum)]
    channels = expansion.compute_channels(expanded, matrix)
    shape = *channels.shape[1:], log_times.shape[-1]
    flat_log_times = np.broadcast_to(log_times, shape).reshape(1, -1, shape[-1])
    flat_channels = channels.reshape(len(channels), -1, 1)
    outputs = kernels.run_kernel(
        kernels.evaluate_curves, layout, flat_channels, flat_log_times, conditional=conditional
    )
    return outputs.reshape(2, *shape)


def differentiate_log_curves(
    layout: ParameterLayout,
    channels: FloatArray,
    log_times: FloatArray,
    tangent_matrix: FloatArray,
    *,
    conditional: bool = False,
    offsets: FloatArray | None = None,
) -> tuple[Dual, Dual]:
    """Return log H and log h with shape (curve_count, time_count), and their derivatives.

    Args:
        channels: With shape (channel_count, curve_count, 1).
        log_times: An array that broadcasts to (curve_count, time_count).
        tangent_matrix: The directions of differentiation, with shape
            (direction_count, channel_count). `direction_count` may be 0.
        conditional: Whether the channels include the frailty. Otherwise it is integrated out.
        offsets: The values that a cumulative history adds to each curve's times.
    """
    outputs = kernels.run_kernel(
        kernels.differentiate_curves if len(tangent_matrix) else kernels.evaluate_curves,
        layout,
        channels,
        log_times[None],
        tangent_matrix=tangent_matrix,
        conditional=conditional,
        offsets=offsets,
    )
    cumulative_tangents, hazard_tangents = np.split(outputs[2:], 2)
    return Dual(outputs[0], cumulative_tangents), Dual(outputs[1], hazard_tangents)


def evaluate_log_likelihood_terms(
    accumulator: DerivativeAccumulator, block: RowBlock, coefficients: FloatArray
) -> FloatArray:
    """Return each weighted term of `block` at `coefficients`, shape (point_count, term_count)."""
    layout = accumulator.layout
    expanded = coefficients @ layout.expansion.matrix
    outputs = kernels.run_kernel(
        block.kernel,
        layout,
        accumulator.compute_channels(block, expanded),
        block.inputs[:, None],
        tangent_matrix=layout.expansion.tangent_matrix[:0],
        offsets=accumulator.attach_time_offsets(block, expanded).offsets,
    )
    return np.asarray(outputs[0])
