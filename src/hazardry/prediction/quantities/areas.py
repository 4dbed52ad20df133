"""The area under a survival curve S: restricted means and means.

The integral is over log time, in panels. S is non-increasing, so its values at a panel's ends bound
the panel's area. The bounds show which panels need quadrature, and no decrease between two nodes
can be missed.
"""

import numpy as np
from numpy.polynomial import chebyshev

from hazardry.arrays import BoolArray, FloatArray, IndexArray
from hazardry.numerics.dual import Dual
from hazardry.prediction.curves.row_curves import RowCurves

# The ends of the panels, as log times relative to the center of the data. Beyond the last, the
# tail is treated as a power law.
_POSITIVE_BREAKPOINTS = np.array([2.0, 6, 12, 22, 45, 100, 250, 600])
_PANEL_BREAKPOINTS = np.concatenate([-_POSITIVE_BREAKPOINTS[::-1], [0], _POSITIVE_BREAKPOINTS])
# A panel needs no quadrature if its bounds differ by less than this fraction of the total area.
_BOUND_TOLERANCE = 1e-10
# The allowed error of the rule with half the nodes, as a fraction of the total area. The full rule
# has about twice as many correct digits.
_QUADRATURE_TOLERANCE = 1e-6
# The limit on how often a panel is bisected, which ends the recursion at a discontinuity.
_MAX_BISECTION_DEPTH = 24
# Below this log of t S(t), near the underflow of exp, the area of the tail is 0.
_MIN_LOG_INTEGRAND = -700
# The mean is infinite if the power of the tail exceeds 1 by no more than this.
_TAIL_POWER_TOLERANCE = 1e-9


def _compute_clenshaw_curtis_weights(nodes: FloatArray) -> FloatArray:
    """Return the weights that integrate the polynomial through `nodes` exactly on [-1, 1]."""
    degrees = np.arange(len(nodes))
    moments = np.where(degrees % 2, 0, 2 / (1 - (degrees - degrees % 2) ** 2))
    return np.asarray(np.linalg.solve(chebyshev.chebvander(nodes, len(nodes) - 1).T, moments))


# Every second node forms a coarser rule, so the error estimate needs no further evaluations.
_NODES = -np.cos(np.linspace(0, np.pi, 17))
_WEIGHTS = _compute_clenshaw_curtis_weights(_NODES)
_COARSE_WEIGHTS = _compute_clenshaw_curtis_weights(_NODES[::2])


def compute_restricted_means(curves: RowCurves, times: FloatArray) -> Dual:
    """Return the area from 0 to each of `times`, which has shape (curve_count, time_count)."""
    time_count = times.shape[1]
    log_times = np.log(times)
    breakpoints = curves.follow_up.center + _PANEL_BREAKPOINTS
    breakpoints = breakpoints[: max(int(np.searchsorted(breakpoints, log_times.max())), 1)]
    curve_breakpoints = np.minimum(breakpoints, log_times.max(axis=1, keepdims=True))
    log_edges = np.maximum(np.hstack([log_times, curve_breakpoints]), breakpoints[0])
    order = np.argsort(log_edges, axis=1)
    log_edges = np.take_along_axis(log_edges, order, axis=1)
    log_cumulative, _ = curves.evaluate(log_edges)
    areas = _compute_cumulative_areas(curves, log_edges, log_cumulative, order < time_count)
    time_indices = np.argsort(order, axis=1)[:, :time_count]
    return areas[np.arange(curves.curve_count)[:, None], time_indices].replace_where(times == 0, 0)


def compute_means(curves: RowCurves) -> Dual:
    """Return the total area, shape (curve_count, 1): inf if S decays no faster than 1 / t."""
    log_edges = np.tile(curves.follow_up.center + _PANEL_BREAKPOINTS, (curves.curve_count, 1))
    log_cumulative, log_hazard = curves.evaluate(log_edges)
    # Where t h(t) has converged to a power a, the remaining area is t S(t) / (a - 1).
    excess_power = (log_hazard + log_edges)[:, -1:].exp() - 1
    log_integrand = (-log_cumulative.exp() + log_edges)[:, -1:]
    tail_area = (log_integrand - excess_power.log()).exp()
    tail_area = tail_area.replace_where(~(log_integrand.value > _MIN_LOG_INTEGRAND), 0)
    is_last = log_edges == log_edges.max()
    areas = _compute_cumulative_areas(curves, log_edges, log_cumulative, is_last)
    total_area = areas[:, -1:] + tail_area
    return total_area.replace_where(excess_power.value <= _TAIL_POWER_TOLERANCE, np.inf)


def _to_log_survival(log_cumulative: Dual) -> Dual:
    # NaN comes from overflow at extreme times, where S is 0.
    return (-log_cumulative.exp()).replace_where(np.isnan(log_cumulative.value), -np.inf)


def _compute_cumulative_areas(
    curves: RowCurves, log_edges: FloatArray, log_cumulative: Dual, is_requested: BoolArray
) -> Dual:
    """Return the area up to each of the sorted `log_edges`, accurate where `is_requested`.

    `log_cumulative` is log H at the edges. All arrays have shape (curve_count, edge_count).
    """
    log_survival = _to_log_survival(log_cumulative)
    log_widths = log_edges + np.log(-np.expm1(-np.diff(log_edges, axis=1, prepend=-np.inf)))
    # Each panel's area is initialized to its lower bound.
    areas = (log_survival + log_widths).exp()
    # A panel's tolerance is relative to the smallest requested area that includes it.
    scales = np.where(is_requested, np.cumsum(areas.value, axis=1), np.inf)
    scales = np.minimum.accumulate(scales[:, ::-1], axis=1)[:, ::-1]
    bound_gaps = np.exp(log_survival.value[:, :-1] + log_widths[:, 1:]) - areas.value[:, 1:]
    curve_indices, panel_indices = np.nonzero(bound_gaps > _BOUND_TOLERANCE * scales[:, 1:])
    panel_indices += 1
    panel_areas = _integrate_panels(
        curves,
        curve_indices,
        curve_indices // curves.row_count * log_edges.shape[1] + panel_indices,
        log_edges[curve_indices, panel_indices - 1],
        log_edges[curve_indices, panel_indices],
        scales[curve_indices, panel_indices],
    )
    areas.value[curve_indices, panel_indices] = panel_areas.value
    areas.tangents[:, curve_indices, panel_indices] = panel_areas.tangents
    return Dual(np.cumsum(areas.value, axis=1), np.cumsum(areas.tangents, axis=2))


def _integrate_panels(
    curves: RowCurves,
    curve_indices: IndexArray,
    group_codes: IndexArray,
    log_starts: FloatArray,
    log_ends: FloatArray,
    scales: FloatArray,
    depth: int = 0,
) -> Dual:
    """Return the area of each panel, bisecting those whose error is large relative to `scales`.

    Every array has shape (panel_count,). Panels with equal `group_codes` are summed in an average.
    """
    midpoints, half_widths = (log_starts + log_ends) / 2, (log_ends - log_starts) / 2
    log_times = midpoints[:, None] + half_widths[:, None] * _NODES
    integrand = (_to_log_survival(curves.evaluate(log_times, curve_indices)[0]) + log_times).exp()
    areas = integrand.dot(_WEIGHTS) * half_widths
    errors = areas.value - integrand.value[:, ::2] @ _COARSE_WEIGHTS * half_widths
    tolerances = _QUADRATURE_TOLERANCE * np.maximum(scales, areas.value)
    needs_bisection = np.abs(errors) > tolerances
    if curves.weights is not None and curves.population_hazard:
        # A life table puts a kink in each curve at every birthday, but the average is far smoother.
        group_codes = np.unique(group_codes, return_inverse=True)[1]
        weights = curves.weights[curve_indices % curves.row_count]
        group_errors = np.bincount(group_codes, weights * errors)
        group_tolerances = np.bincount(group_codes, weights * tolerances)
        needs_bisection &= ~(np.abs(group_errors) <= group_tolerances)[group_codes]
    split_indices = np.flatnonzero(needs_bisection)
    if len(split_indices) and depth < _MAX_BISECTION_DEPTH:
        parent_indices = np.tile(split_indices, 2)
        half_areas = _integrate_panels(
            curves,
            curve_indices[parent_indices],
            np.concatenate([2 * group_codes[split_indices], 2 * group_codes[split_indices] + 1]),
            np.concatenate([log_starts[split_indices], midpoints[split_indices]]),
            np.concatenate([midpoints[split_indices], log_ends[split_indices]]),
            scales[parent_indices],
            depth + 1,
        )
        refined_areas = half_areas[: len(split_indices)] + half_areas[len(split_indices) :]
        areas.value[split_indices] = refined_areas.value
        areas.tangents[:, split_indices] = refined_areas.tangents
    return areas
