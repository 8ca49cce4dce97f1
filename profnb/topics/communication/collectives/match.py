"""Giving the same number to the ops of all ranks that are one collective, or one send and its receive."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from profnb.query.intervals import Times
from profnb.topics.communication.collectives.align import (
    TOGETHER_NS,
    Clock,
    Index,
    Ops,
    align,
    likely_pairs,
    middle,
    nearest,
)

SEND, RECEIVE = 1, 2  # bits of an op's role; a collective has neither, and a batch of transfers both
POOR_CLOCK_NS = 100_000_000  # the most by which a clock from collectives is taken to be off
MOST_NAMESAKES = 8  # groups that may share one name, as they can where only three digits of it are recorded


def runs(*keys: Times) -> list[slice]:
    """The stretches in which all keys stay the same."""
    changes = np.flatnonzero(np.any([key[1:] != key[:-1] for key in keys], axis=0)) + 1
    return [slice(*ends) for ends in pairwise([0, *changes.tolist(), len(keys[0])])] if len(keys[0]) else []


def match(ops: Ops, role: NDArray[np.int8]) -> Index:
    """For ops in order of group, rank and end: the position of one op that stands for all its counterparts."""
    leader = np.arange(len(role))
    for members in _members(ops, np.flatnonzero(role == 0)):
        for _ in range(MOST_NAMESAKES):
            if len(members) < 2:
                break
            first, *rest = sorted(members, key=len, reverse=True)
            reference, members = ops.take(first), []
            for rows in rest:
                i, j = align(ops.take(rows), reference)
                leader[rows[i]] = first[j]
                if not len(i):
                    members.append(rows)
    if role.any():
        clocks = Clocks(ops.rank, ops.end, leader)
        for members in _members(ops, np.flatnonzero(role)):
            _pair_transfers(ops, role, members, clocks, leader)
    return leader


def _members(ops: Ops, rows: Index) -> Iterator[list[Index]]:
    """For each group, these rows rank by rank."""
    for group in runs(ops.group[rows]):
        yield [rows[group][rank] for rank in runs(ops.rank[rows[group]])]


class Clocks:
    """Each rank's clock against that of the lowest rank that matched ops connect it with, its `root`."""

    def __init__(self, rank: Times, end: Times, leader: Index) -> None:
        self.clock: dict[int, Clock] = {}
        self.root: dict[int, int] = {}
        self.error: dict[int, int] = {}
        led = np.flatnonzero(leader != np.arange(len(leader)))
        led = led[np.lexsort((end[led], rank[leader[led]], rank[led]))]
        links: dict[int, list[tuple[int, Index, Index]]] = defaultdict(list)
        for run in runs(rank[led], rank[leader[led]]):
            own, other = led[run], leader[led[run]]
            links[int(rank[other[0]])].append((int(rank[own[0]]), own, other))
            links[int(rank[own[0]])].append((int(rank[other[0]]), other, own))
        for root in np.unique(rank).tolist():
            self._spread(root, links, end)

    def _spread(self, root: int, links: dict[int, list[tuple[int, Index, Index]]], end: Times) -> None:
        """Reach each rank by the chain of links with the most ops."""
        queue = [(0.0, root, root, 0)]
        while queue:
            cost, rank, source, link = heapq.heappop(queue)
            if rank in self.root:
                continue
            clock, error = Clock(), 0
            if rank != root:
                _, own, other = links[source][link]
                true = self.clock[source].convert(end[other])
                clock = Clock.fit(end[own], true)
                error = self.error[source] + int(middle(np.abs(end[own] + clock.offset - true)))
            self.clock[rank], self.root[rank], self.error[rank] = clock, root, error
            for link, (neighbour, own, _) in enumerate(links[rank]):
                if neighbour not in self.root:
                    heapq.heappush(queue, (cost + 1 / len(own), neighbour, rank, link))


def _pair_transfers(ops: Ops, role: NDArray[np.int8], members: list[Index], clocks: Clocks, leader: Index) -> None:
    """A send and its receive end together. Neighbouring ranks, as in a pipeline or ring, are tried first."""
    rows = np.concatenate(members)
    ranks = [int(ops.rank[own[0]]) for own in members]
    ends = [clocks.clock[rank].convert(ops.end[own]) for rank, own in zip(ranks, members, strict=True)]
    shifts = {clocks.root[ranks[0]]: 0}
    for k, rank in enumerate(ranks):
        if clocks.root[rank] not in shifts:  # no collective ties this clock to the others
            shifts[clocks.root[rank]] = _shift(ends[k], role[members[k]], ends[k - 1], role[members[k - 1]])
        ends[k] = ends[k] + shifts[clocks.root[rank]]
    end, length, roles = np.concatenate(ends), ops.end[rows] - ops.start[rows], role[rows]
    owner, elements, free = ops.rank[rows], ops.elements[rows], np.ones(len(rows), bool)
    places = [np.arange(run.start, run.stop) for run in runs(owner)]
    neighbours = list(pairwise([*places, places[0]]))
    everyone = np.arange(len(rows))
    if len(members) == 2:
        for senders, receivers in neighbours:
            senders, receivers = senders[roles[senders] == SEND], receivers[roles[receivers] == RECEIVE]
            i, j = _in_order(senders, receivers, ops.step[rows], end, elements)
            leader[rows[j]] = rows[i]
            free[i] = free[j] = False
    for senders, receivers in [*(pair for a, b in neighbours for pair in ((a, b), (b, a))), (everyone, everyone)]:
        senders = senders[free[senders] & (roles[senders] & SEND > 0)]
        receivers = receivers[free[receivers] & (roles[receivers] & RECEIVE > 0)]
        i, j = nearest(end[senders], end[receivers])
        i, j = senders[i], receivers[j]
        together = np.abs(end[i] - end[j]) <= np.maximum(np.minimum(length[i], length[j]) // 4, 2 * TOGETHER_NS)
        same_size = (elements[i] == elements[j]) | (roles[i] == SEND | RECEIVE) | (roles[j] == SEND | RECEIVE)
        keep = together & same_size & (owner[i] != owner[j])
        keep &= ~np.isin(i, j[keep]) | (i < j)  # two batches find each other twice
        leader[rows[j[keep]]] = rows[i[keep]]
        free[i[keep]] = free[j[keep]] = False


def _in_order(senders: Index, receivers: Index, step: Times, end: Times, elements: Times) -> tuple[Index, Index]:
    """Between two ranks, what is sent in a step is received in the same order, if both recorded all of it.

    That holds even where collectives end far apart, and so give a poor clock.
    """
    sent = {int(step[senders[run.start]]): senders[run] for run in runs(step[senders])}
    pairs = [(np.arange(0), np.arange(0))]
    for run in runs(step[receivers]):
        j = receivers[run]
        i = sent.get(int(step[j[0]]), j[:0])
        if step[j[0]] < 0 or len(i) != len(j) or (elements[i] != elements[j]).any():
            continue
        if middle(np.abs(end[i] - end[j])) <= POOR_CLOCK_NS:
            pairs.append((i, j))
    return np.concatenate([i for i, _ in pairs]), np.concatenate([j for _, j in pairs])


def _shift(own: Times, own_roles: NDArray[np.int8], other: Times, other_roles: NDArray[np.int8]) -> int:
    """What to add to `own` so that the most sends and receives end together."""
    sides = [(own[own_roles & a > 0], other[other_roles & b > 0]) for a, b in ((SEND, RECEIVE), (RECEIVE, SEND))]
    sides = [(a, b) for a, b in sides if len(a) and len(b)]

    def meetings(shift: int) -> int:
        paired = ((a + shift, b, *nearest(a + shift, b)) for a, b in sides)
        return sum(int((np.abs(a[i] - b[j]) <= TOGETHER_NS).sum()) for a, b, i, j in paired)

    return max([0, *(int(b[j] - a[i]) for a, b in sides for i, j in likely_pairs(a, b))], key=meetings)
