"""How slices stack in a lane: depth, parent and self time, by sweeps over arrays of int64 nanoseconds."""

from __future__ import annotations

import heapq
import itertools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
#: Rows are peeled off whole while one in this many slices is in the top row.
PEELED_SHARE = 24
FEW = 64


class Nesting(NamedTuple):
    """One entry for each slice, in the order given."""

    depth: Ints
    parent: Ints  # position of the slice one row up that holds it wholly, or -1
    self_ns: Ints  # duration less that of its children


def nest(starts: Ints, ends: Ints, lanes: NDArray[np.integer] | None = None) -> Nesting:
    """Stack slices, given in any order; those with different `lanes` values apart.

    By start, longer first, then as given, each takes the lowest row whose last slice has ended.
    """
    depth, parent = np.zeros(len(starts), np.int64), np.full(len(starts), -1, np.int64)
    for members in [np.arange(len(starts))] if lanes is None else groups(lanes):
        members = members[stacking_order(starts[members], ends[members])]
        begin, end = starts[members], ends[members]
        depth[members] = rows = depths(begin, end)
        above = parents(end, rows)
        parent[members] = np.where(above < 0, -1, members[above])
    return Nesting(depth, parent, self_times(ends - starts, parent))


def groups(keys: NDArray[np.integer]) -> list[Ints]:
    """The positions of each key, ascending, for the keys in ascending order."""
    if not len(keys):
        return []
    low = keys.min()
    order = np.argsort((keys - low).astype(np.uint16) if int(keys.max()) - int(low) < 2**16 else keys, kind="stable")
    keys = keys[order]
    return np.split(order, np.flatnonzero(keys[1:] != keys[:-1]) + 1)


def stacking_order(starts: Ints, ends: Ints) -> Ints:
    """The positions by start, longer first, then as given."""
    order = np.argsort(starts, kind="stable")
    same = np.diff(starts[order]) == 0
    if same.any():
        tied = np.flatnonzero(np.r_[same, False] | np.r_[False, same])
        order[tied] = order[tied][np.lexsort((-ends[order[tied]], starts[order[tied]]))]
    return order


def depths(starts: Ints, ends: Ints) -> Ints:
    """The rows of slices that are in stacking order."""
    heads = _heads(starts, ends)
    if heads.all():
        return np.zeros(len(starts), np.int64)
    # While slices nest, a slice's row is the number of those still open.
    lasting = ends > starts
    depth = np.cumsum(lasting) - lasting - np.searchsorted(np.sort(ends[lasting]), starts, "right")
    crossing = (depth > 0) & (parents(ends, depth) < 0)
    if not crossing.any():
        return depth
    cluster = np.cumsum(heads) - 1
    tangled = np.flatnonzero(np.bincount(cluster[crossing], minlength=cluster[-1] + 1)[cluster])
    starts, ends = starts[tangled], ends[tangled]
    below = ~_top_row(starts, ends)
    if len(tangled) > FEW and (~below).sum() * PEELED_SHARE >= len(tangled):
        depth[tangled] = 0
        depth[tangled[below]] = 1 + depths(starts[below], ends[below])
    else:
        depth[tangled] = _one_by_one(starts, ends)
    return depth


def parents(ends: Ints, depth: Ints) -> Ints:
    """For slices in stacking order: the position of the one a row up that holds each wholly, or -1."""
    parent = np.full(len(ends), -1, np.int64)
    rows = groups(depth)
    for above, row in itertools.pairwise(rows):
        latest = above[np.searchsorted(above, row) - 1]
        parent[row] = np.where(ends[latest] >= ends[row], latest, -1)
    return parent


def self_times(durations: Ints, parent: Ints) -> Ints:
    children = np.flatnonzero(parent >= 0)
    own = durations.copy()
    np.subtract.at(own, parent[children], durations[children])
    return own


def _heads(starts: Ints, ends: Ints) -> NDArray[np.bool_]:
    """The slices that start when all before them have ended."""
    heads = np.ones(len(starts), bool)
    heads[1:] = starts[1:] >= np.maximum.accumulate(ends)[:-1]
    return heads


def _top_row(starts: Ints, ends: Ints) -> NDArray[np.bool_]:
    """Row 0: from each head, hop to the first slice that starts after it; all clusters in step while they are many."""
    following = np.maximum(np.searchsorted(starts, ends), np.arange(1, len(starts) + 1))
    taken = np.r_[_heads(starts, ends), True]
    front = np.flatnonzero(taken[:-1])
    while len(front) > FEW:
        front = following[front]
        front = front[~taken[front]]
        taken[front] = True
    hops, marks = following.data, taken.data
    for at in front.tolist():
        while not marks[at := hops[at]]:
            marks[at] = True
    return taken[:-1]


def _one_by_one(starts: Ints, ends: Ints) -> list[int]:
    busy: list[tuple[int, int]] = []
    free: list[int] = []
    rows = []
    for start, end in zip(starts.tolist(), ends.tolist(), strict=True):
        while busy and busy[0][0] <= start:
            heapq.heappush(free, heapq.heappop(busy)[1])
        rows.append(heapq.heappop(free) if free else len(busy))
        heapq.heappush(busy, (end, rows[-1]))
    return rows
