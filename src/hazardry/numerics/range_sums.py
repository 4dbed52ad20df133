"""Sums over ranges of indices that use additions only.

The difference of two running sums loses every digit when the terms slot_slice many orders of
magnitude, as the relative risks of start-stop rows do. Here each range is split, at the index
within it that has the most trailing zero bits, into two subranges that start there and extend in
opposite directions (a disjoint sparse table). The subranges that share a start and a direction form
a segment, and one running sum along the segment gives all of their sums.
"""

import numpy as np

from hazardry.arrays import FloatArray, IndexArray


class RangeSums:
    """Row `i` covers the indices from `first[i]` up to, but not including, `last[i]`."""

    def __init__(
        self, first: IndexArray, last: IndexArray, size: int, *, shares_starts: bool
    ) -> None:
        """Index the ranges, which lie within `range(size)`.

        With `shares_starts`, ranges that overlap start at the same index, and so are not split.
        """
        self._size = size
        rows = np.flatnonzero(first < last)
        lowest = first[rows]
        highest = last[rows] - 1
        starts = lowest
        if not shares_starts:
            shift = np.maximum(np.frexp(lowest ^ highest)[1] - 1, 0)
            starts = (highest >> shift) << shift
        is_split = starts > lowest
        # A segment with an even key extends up from its start, and one with an odd key down.
        keys = np.append(2 * starts, 2 * starts[is_split] + 1)
        lengths = np.append(highest - starts + 1, (starts - lowest)[is_split])
        segment_lengths = np.zeros(2 * size, np.intp)
        np.maximum.at(segment_lengths, keys, lengths)

        # Segments of similar length form the rows of one matrix, each ordered toward its start.
        segments = np.flatnonzero(segment_lengths)
        length_classes = np.frexp(segment_lengths[segments])[1]
        segment_ends = np.zeros(2 * size, np.intp)
        slot_count = 0
        self._matrices: list[tuple[slice, int]] = []
        indices = [np.zeros(0, np.intp)]
        for length_class in np.unique(length_classes):
            group = segments[length_classes == length_class]
            width = int(segment_lengths[group].max())
            start, is_downward = np.divmod(group[:, None], 2)
            distances = np.arange(width)[::-1]
            indices.append(np.where(is_downward, start - 1 - distances, start + distances).ravel())
            segment_ends[group] = slot_count + width * np.arange(1, len(group) + 1)
            matrix_size = width * len(group)
            self._matrices.append((slice(slot_count, slot_count + matrix_size), width))
            slot_count += matrix_size
        # Padding lies beyond the longest subrange of its segment, so any valid index will do.
        self._indices = np.concatenate(indices).clip(0, max(size - 1, 0))
        # The slots of each row's upward and downward subranges. An extra slot marks an empty one.
        self._slots = np.full((1 + is_split.any(), len(first)), slot_count)
        slots = segment_ends[keys] - lengths
        self._slots[0, rows], self._slots[-1, rows[is_split]] = np.split(slots, [len(rows)])

    def sum_over_rows(self, values: FloatArray) -> FloatArray:
        """Return, for each index, the sum of the `values` of the rows that cover it."""
        sums = np.zeros(len(self._indices) + 1)
        for slots in self._slots:
            np.add.at(sums, slots, values)
        for slot_slice, width in self._matrices:
            matrix = sums[slot_slice].reshape(-1, width)
            np.cumsum(matrix, axis=1, out=matrix)
        return np.asarray(np.bincount(self._indices, sums[:-1], self._size), float)

    def sum_over_indices(self, values: FloatArray) -> FloatArray:
        """Return, for each row, the sum of the `values` at the indices that it covers."""
        sums = np.append(values[self._indices], 0.0)
        for slot_slice, width in self._matrices:
            matrix = sums[slot_slice].reshape(-1, width)[:, ::-1]
            np.cumsum(matrix, axis=1, out=matrix)
        return np.asarray(sums[self._slots].sum(axis=0))
