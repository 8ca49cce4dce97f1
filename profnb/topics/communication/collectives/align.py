"""Lining up two ranks' collectives of one group.

Names are the first guess. But counters start when a rank's profiler does, may restart, and rows get lost, so a
guess must also fit the times: under one clock offset, the two sides of each collective overlap and end together.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from profnb.query.intervals import Times

Index = NDArray[np.intp]
Pairs = tuple[Index, Index]

TOGETHER_NS = 50_000  # ends this close count as simultaneous
CONVINCING = 0.75  # a mean score for each pair, of at most 1
MOST_DRIFT = 2e-4
PROBES, PROBE_SPAN_NS, PEAKS = 48, 10**9, 3


class Ops(NamedTuple):
    """Communication ops. Texts are hashed, and -1 is unknown."""

    rank: Times
    group: Times
    name: Times  # with its occurrence, so unique within a rank and group
    kind: Times
    elements: Times
    step: Times
    start: Times
    end: Times

    def take(self, rows: Index | slice) -> Ops:
        return Ops(*(column[rows] for column in self))


class Clock(NamedTuple):
    """What to add to one rank's times to get another's: `offset` at time `at`, changing by `drift` per ns."""

    offset: int = 0
    drift: float = 0.0
    at: int = 0

    @staticmethod
    def fit(own: Times, other: Times) -> Clock:
        """From the same instants on both clocks, in time order. Medians, so that wrong pairs do not count."""
        at, base = int(own[len(own) // 2]), int(other[0] - own[0])
        time, gap, third = own - at, other - own - base, len(own) // 3
        drift = 0.0
        if third >= 4 and (span := middle(time[-third:]) - middle(time[:third])) > PROBE_SPAN_NS / 10:
            drift = min(max((middle(gap[-third:]) - middle(gap[:third])) / span, -MOST_DRIFT), MOST_DRIFT)
        return Clock(base + round(middle(gap - drift * time)), drift, at)

    def convert(self, times: Times) -> Times:
        return times + self.offset + ((times - self.at) * self.drift).astype(np.int64)


def middle(values: NDArray[np.generic]) -> float:
    """The upper median, which is always one of the values."""
    return float(np.partition(values, len(values) // 2)[len(values) // 2])


class Guess:
    """A pairing of `own` with `other`, and how well it explains their times."""

    def __init__(self, own: Ops, other: Ops, pairs: Pairs) -> None:
        self.pairs = i, j = pairs
        self.clock = Clock.fit(own.end[i], other.end[j]) if len(i) else Clock()
        end = self.clock.convert(own.end[i])
        start, miss = end - (own.end[i] - own.start[i]), np.abs(end - other.end[j])
        overlap = (start <= other.end[j]) & (other.start[j] <= end)
        self.fits = (overlap | (miss <= TOGETHER_NS)) & (own.kind[i] == other.kind[j])
        same_size = own.elements[i] == other.elements[j]
        closeness = np.log2(1 + 100 / (1 + miss / 10_000)) / np.log2(101)  # 1 for equal ends, 0.15 at 1 ms
        self.score = float(np.where(self.fits, closeness * (0.5 + 0.5 * same_size), -0.25).sum())
        self.share = float(self.fits.sum()) / max(len(i), 1)
        known, same_step = (own.step[i] >= 0) & (other.step[j] >= 0), own.step[i] == other.step[j]
        self.same_steps = (known & same_step & same_size).sum() > 0.8 * len(i)
        if (known & ~same_step).sum() > 0.8 * len(i):  # possible, if ranks count steps from different starts
            self.score *= 0.7

    def kept(self) -> Pairs:
        return self.pairs[0][self.fits], self.pairs[1][self.fits]


def align(own: Ops, other: Ops) -> Pairs:
    """Positions of the same collectives in two ranks' ops of one group; none if nothing fits."""
    most = min(len(own.end), len(other.end))
    named = Guess(own, other, _by_name(own, other))
    complete = named.share == 1 and len(named.fits) == most
    if complete and (named.same_steps or named.score >= CONVINCING * most):
        return named.pairs
    best, best_score = named, named.score * (1.5 if named.share == 1 else 1)
    for pairs in _other_guesses(own, other):
        if (guess := Guess(own, other, pairs)).score > best_score:
            best, best_score = guess, guess.score
        if best.share == 1 and len(best.fits) == most and best.score >= CONVINCING * most:
            return best.pairs
    # Lost rows break a pairing by position, but its clock still finds the rest. Each round reaches further.
    while (guess := Guess(own, other, _by_time(own, other, best.clock))).score > best_score:
        best, best_score = guess, guess.score * 1.001
    if named.same_steps and (best is named or not _explains(own, other, best, 0.98)):
        return named.pairs  # the times are off in some other way, as when a clock was set midway
    found = next((guess for guess in (best, named) if guess.share >= 0.5 and _explains(own, other, guess, 0.7)), None)
    return found.kept() if found else (np.arange(0), np.arange(0))


def _explains(own: Ops, other: Ops, guess: Guess, share: float) -> bool:
    """Whether it pairs that share of the ops in the time that both ranks recorded, and enough of them to tell."""
    end = guess.clock.convert(own.end)
    first, last = max(end[0], other.end[0]), min(end[-1], other.end[-1])
    shared = min(((ends >= first) & (ends <= last)).sum() for ends in (end, other.end))
    return bool(guess.fits.sum() >= max(share * shared, min(len(end), len(other.end), 2)))


def _by_name(own: Ops, other: Ops) -> Pairs:
    if np.array_equal(own.name, other.name):
        return np.arange(len(own.name)), np.arange(len(own.name))
    _, i, j = np.intersect1d(own.name, other.name, return_indices=True)
    order = np.argsort(i)
    return i[order], j[order]


def _other_guesses(own: Ops, other: Ops) -> Iterator[Pairs]:
    def shifted(by: int) -> Pairs:
        i = np.arange(max(0, -by), min(len(own.end), len(other.end) - by))
        return i, i + by

    yield shifted(0)
    yield shifted(len(other.end) - len(own.end))
    yield _by_time(own, other, Clock())
    for i, j in likely_pairs(own.end, other.end):
        yield shifted(j - i)
        yield _by_time(own, other, Clock(int(other.end[j] - own.end[i])))


def _by_time(own: Ops, other: Ops, clock: Clock) -> Pairs:
    return nearest(clock.convert(own.end), other.end)


def nearest(own: Times, other: Times) -> Pairs:
    """Positions of the times that are each other's nearest."""

    def closest(times: Times, among: Times) -> Index:
        order = np.argsort(among, kind="stable")
        ordered = among[order]
        after = np.minimum(np.searchsorted(ordered, times), len(among) - 1)
        before = np.maximum(after - 1, 0)
        return order[np.where(times - ordered[before] <= ordered[after] - times, before, after)]

    if not (len(own) and len(other)):
        return np.arange(0), np.arange(0)
    j = closest(own, other)
    i = np.flatnonzero(closest(other, own)[j] == np.arange(len(own)))
    return i, j[i]


def likely_pairs(own: Times, other: Times) -> Iterator[tuple[int, int]]:
    """Positions (i, j) such that, if `own[i]` and `other[j]` are one instant, many more coincide. Best first."""
    centre = len(own) // 2
    reach = max(8, int(np.searchsorted(own, own[centre] + PROBE_SPAN_NS)) - centre)  # short, because clocks drift
    probes = np.unique(np.linspace(max(0, centre - reach), min(len(own) - 1, centre + reach), PROBES).astype(np.intp))
    offsets = (other[None, :] - own[probes, None]).ravel()
    order = np.argsort(offsets, kind="stable")
    offsets = offsets[order]
    votes = np.searchsorted(offsets, offsets + TOGETHER_NS, "right") - np.arange(len(offsets))
    for _ in range(PEAKS):
        peak = int(votes.argmax())
        if not votes[peak]:
            return
        probe, j = divmod(int(order[peak + votes[peak] // 2]), len(other))
        yield int(probes[probe]), j
        votes[np.abs(offsets - offsets[peak]) <= 2 * TOGETHER_NS] = 0
