"""Places to walk along, such as an operator's calls or a critical path, and the lanes that show them all."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from profnb.query.place import Place
from profnb.topics.timeline.tables.bars import Bars, Grid
from profnb.topics.timeline.tables.families import FAMILIES

MOST_LANES = 4  # the places of more ranks share one
_serials = itertools.count(1)


class Trail:
    """`names` labels each place's bar, in place of the title. `notes` says what limits them."""

    def __init__(self, places: Sequence[Place], title: str, names: Sequence[str] = (), notes: str = "") -> None:
        self.serial = next(_serials)
        self.places = places
        self.title = title
        self.notes = notes
        self.names = np.array(list(names) or [title] * len(places), object)
        timed = defaultdict(list)
        for stop, place in enumerate(places if len(places) > 1 else ()):
            if place.start_ns is not None:
                timed[place.rank].append(stop)
        self.is_by_rank = len(timed) <= MOST_LANES
        if not self.is_by_rank:
            timed = defaultdict(list, {min(timed): [stop for stops in timed.values() for stop in stops]})
        #: The stops on each lane. Real lanes are numbered from 1, so a rank's first id is free for its track.
        self.lanes = {FAMILIES["step"].first_id(rank): np.array(timed[rank]) for rank in sorted(timed)}
        self._ranks, self._rank_codes = np.unique([place.rank for place in places], return_inverse=True)
        self._starts = np.array([place.start_ns or 0 for place in places], np.int64)
        self._ends = np.maximum(self._starts, np.array([place.end_ns or 0 for place in places], np.int64))

    def track_of(self, stop: int) -> int | None:
        return next((track for track, stops in self.lanes.items() if stop in stops), None)

    def bars(self, track: int, grid: Grid, shift: Callable[[int], int]) -> Bars:
        """A lane's bars on the axis. Each has its stop as its id."""
        shifts = np.array([shift(rank) for rank in self._ranks.tolist()], np.int64)[self._rank_codes]
        stops = self.lanes[track]
        stops = stops[np.argsort((self._starts + shifts)[stops], kind="stable")]
        starts, ends = (self._starts + shifts)[stops], (self._ends + shifts)[stops]
        ends[:-1] = np.minimum(ends[:-1], starts[1:])  # one row holds no overlaps
        ones = np.ones(len(stops), np.int64)
        bars = Bars(ones, stops, starts, ends - starts, merged=ones, busy_ns=ends - starts, name=self.names[stops])
        return bars.take((starts <= grid.end_ns) & (ends >= grid.start_ns)).reduced(grid.start_ns, grid.pixel_ns)
