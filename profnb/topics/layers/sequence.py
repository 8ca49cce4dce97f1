"""A rank's device work in order of start, and look-ups in that order."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]
#: For more than one look-up in so many places, a table of all answers is quicker than searching.
MANY = 32


class Marks:
    """Some places in a sequence. Each look-up takes a place or an array of places."""

    def __init__(self, places: Ints, length: int) -> None:
        self.places, self._length = places, length
        self._padded = np.concatenate([[-1], places, [length]]).astype(np.int64)

    @classmethod
    def where(cls, flags: NDArray) -> Marks:
        return cls(np.flatnonzero(flags), len(flags))

    def __len__(self) -> int:
        return len(self.places)

    def next(self, place: Ints | int, skip: int = 0) -> Ints:
        """The first mark at or after the place, or the sequence's length."""
        return self._padded[np.minimum(self._count_before(place) + skip, len(self.places)) + 1]

    def previous(self, place: Ints | int) -> Ints:
        """The last mark before the place, or -1."""
        return self._padded[self._count_before(place)]

    def count(self, start: Ints | int, end: Ints | int) -> Ints:
        """The number of marks from `start` up to, not including, `end`."""
        return np.maximum(0, self._count_before(end) - self._count_before(start))

    def _count_before(self, place: Ints | int) -> NDArray:
        if np.size(place) * MANY < self._length:
            return self.places.searchsorted(place)
        return self._running_count.take(place, mode="clip")

    @cached_property
    def _running_count(self) -> NDArray[np.int32]:
        lengths = np.diff(np.concatenate([[-1], self.places, [self._length]]))
        return np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)


@dataclass(frozen=True)
class Sequence:
    """Kernels and communication ops in order."""

    token: NDArray[np.integer]  # equal for equal names
    role: NDArray[np.int32]  # bits of `Role`
    pause_ns: Ints  # how long the device was idle before each

    def __len__(self) -> int:
        return len(self.token)

    def take(self, places: Ints) -> Sequence:
        return Sequence(self.token[places], self.role[places], self.pause_ns[places])

    def marks(self, roles: int) -> Marks:
        """The places of the kernels that have any of these roles."""
        if roles not in self._marks:
            self._marks[roles] = Marks.where((self.role & roles) != 0)
        return self._marks[roles]

    def has(self, places: Ints, roles: int) -> Flags:
        """Whether each place has any of these roles. A place outside the sequence has none."""
        inside = (places >= 0) & (places < len(self))
        return inside & ((self.role[np.where(inside, places, 0)] & roles) != 0)

    def first_long_pauses(self, earliest: Ints, latest: Ints) -> Ints:
        """Where, from each `earliest` to its `latest`, the host turned to something else."""
        places, which = spread(np.minimum(earliest, latest), latest + 1)
        if not len(places):
            return latest
        pause_ns = self.pause_ns[places]
        longest_ns = np.maximum.reduceat(pause_ns, np.flatnonzero(changes(which)))
        is_long = 2 * pause_ns >= longest_ns[which]
        return places[is_long][changes(which[is_long])]

    @cached_property
    def _marks(self) -> dict[int, Marks]:
        return {}


def pauses(start_ns: Ints, dur_ns: Ints) -> Ints:
    """The idle time before each of these, which are in order of start."""
    busy_until = np.maximum.accumulate(start_ns + dur_ns)
    return np.maximum(0, start_ns - np.concatenate([start_ns[:1], busy_until[:-1]]))


def changes(*columns: NDArray) -> Flags:
    """True for the first row, and for each row that differs from the one before."""
    differs = np.zeros(len(columns[0]), bool)
    differs[:1] = True
    for column in columns:
        differs[1:] |= column[1:] != column[:-1]
    return differs


def spread(starts: Ints, ends: Ints) -> tuple[Ints, Ints]:
    """All places in these ranges, and for each the number of its range."""
    lengths = np.maximum(0, ends - starts)
    which = np.repeat(np.arange(len(starts)), lengths)
    return np.arange(len(which)) + (starts - (np.cumsum(lengths) - lengths))[which], which
