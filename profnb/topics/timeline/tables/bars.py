"""Slices reduced to pixels: of those that start in one pixel of one row, the longest stands for all."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from profnb.query.intervals import joined
from profnb.query.nesting import Ints

DEPTH_BITS = 32


class Grid(NamedTuple):
    """Pixels of `pixel_ns` from `start_ns`; the last one holds `end_ns`."""

    start_ns: int
    end_ns: int
    pixel_ns: int

    @staticmethod
    def snapped(start_ns: int, end_ns: int, width: float) -> Grid:
        """Covers a window with pixels no larger than its `width`th part, placed where reduced levels can answer."""
        pixel = 1 << max(0, int((end_ns - start_ns) / width).bit_length() - 1)
        return Grid(start_ns // pixel * pixel, (end_ns // pixel + 1) * pixel - 1, pixel)

    @property
    def width(self) -> int:
        return (self.end_ns - self.start_ns) // self.pixel_ns + 1

    @property
    def shift(self) -> int:
        """Every edge of the grid is a multiple of 2 to this power."""
        edges = self.start_ns | (self.end_ns + 1) | self.pixel_ns
        return (edges & -edges).bit_length() - 1


def row_key(track_number: Any, depth: Any) -> Any:
    return (track_number << DEPTH_BITS) + depth


class Bars(NamedTuple):
    """By row, then by start. `merged` and `busy_ns` are the number and summed duration of the slices behind a bar."""

    row: Ints
    slice_id: Ints
    start_ns: Ints
    dur_ns: Ints
    merged: Ints
    busy_ns: Ints
    name: NDArray[Any]

    @staticmethod
    def joined(parts: Sequence[Bars]) -> Bars:
        """Of parts that follow each other in time."""
        if len(parts) == 1:
            return parts[0]
        empty = Bars._make(np.zeros(0, object if name == "name" else np.int64) for name in Bars._fields)
        return Bars._make(map(np.concatenate, zip(empty, *parts, strict=True))).by_row()

    def take(self, which: Any) -> Bars:
        return Bars._make(column[which] for column in self)

    def by_row(self) -> Bars:
        depth = self.row & ((1 << DEPTH_BITS) - 1)
        compact = (self.row >> DEPTH_BITS) * (depth.max(initial=0) + 1) + depth
        fits = compact.max(initial=0) < 2**16  # and so sorts in linear time
        return self.take(np.argsort(compact.astype(np.uint16) if fits else compact, kind="stable"))

    def of_row(self, row: int) -> Bars:
        return self.take(slice(*np.searchsorted(self.row, [row, row + 1])))

    def reduced(self, origin_ns: int, pixel_ns: int) -> Bars:
        pixel = (self.start_ns - origin_ns) // pixel_ns
        opens = np.ones(len(pixel), bool)
        opens[1:] = (pixel[1:] != pixel[:-1]) | (self.row[1:] != self.row[:-1])
        if opens.all():
            return self
        firsts, group = np.flatnonzero(opens), np.cumsum(opens) - 1
        longest = np.flatnonzero(self.dur_ns == np.maximum.reduceat(self.dur_ns, firsts)[group])
        kept = self.take(longest[joined(True, np.diff(group[longest]) > 0)])
        return kept._replace(merged=np.add.reduceat(self.merged, firsts), busy_ns=np.add.reduceat(self.busy_ns, firsts))

    def coverage(self, grid: Grid) -> NDArray[np.float64]:
        """For the bars of one row: the share of each pixel that their slices fill."""
        edges = np.arange(grid.width + 1) * grid.pixel_ns
        starts = self.start_ns - grid.start_ns
        begun = np.searchsorted(starts, edges)
        beyond = np.maximum(joined(0, starts + self.dur_ns)[begun] - edges, 0)
        return np.clip(np.diff(joined(0, np.cumsum(self.busy_ns))[begun] - beyond) / grid.pixel_ns, 0, 1)
