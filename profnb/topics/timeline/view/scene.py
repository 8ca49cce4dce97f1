"""The ranks on the axis and the lanes read so far. A background thread builds those that are wanted.

A baseline's ranks, tracks and slices have their ids complemented (`~id`), so that one number names either side.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from typing import Any

from profnb.store import Store, engine
from profnb.store.progress import listener
from profnb.topics.timeline import detail, drawing
from profnb.topics.timeline.lanes import locate
from profnb.topics.timeline.slices import extent
from profnb.topics.timeline.tables.families import FAMILIES, families_of
from profnb.ui.base import describe

Lane = dict[str, Any]
#: A rank and the kind of one of its families.
Part = tuple[int, str]
ID_COLUMNS = ("rank", "track_id", "slice_id")


def own(id_: int) -> int:
    """The id as its own profile knows it."""
    return ~id_ if id_ < 0 else id_


def signed(row: dict[str, Any], like: int) -> dict[str, Any]:
    """A row of a profile, with its ids on the side of `like`."""
    return row | {name: ~row[name] for name in ID_COLUMNS if like < 0 and name in row}


class Scene:
    def __init__(self, profile: Store, on_change: Callable[[], object]) -> None:
        self.profile = profile
        self.baseline: Store | None = None
        self.ranks: list[int] = []
        self.origin_ns = recorded_span(profile)[0]
        self.lanes: dict[Part, list[Lane]] = {}
        self.by_track: dict[int, Lane] = {}
        self.errors: dict[Part, str] = {}
        #: The rank of each part that was read, in order; the browser asks what came after the last one it saw.
        self.log: list[int] = []
        self.shifts: dict[int, int] = {}
        self.base_shift = 0
        self.worker: threading.Thread | None = None
        self._on_change = on_change
        self._wanted: list[Part] = []
        self._lock = threading.Lock()

    def show(self, ranks: list[int], baseline: Store | None, base_ranks: list[int]) -> None:
        with self._lock:
            if baseline is not self.baseline:
                self.lanes = {part: lanes for part, lanes in self.lanes.items() if part[0] >= 0}
                self.by_track = {track: lane for track, lane in self.by_track.items() if track >= 0}
                self.errors, self._wanted = {}, []
            self.baseline, self.ranks = baseline, [*ranks, *(~rank for rank in base_ranks)]

    def store(self, id_: int) -> Store:
        return self.baseline if id_ < 0 and self.baseline is not None else self.profile

    def kinds(self, rank: int) -> list[str]:
        store = self.store(rank)
        return [family.kind for family in families_of(store.registry.ranks[own(rank)], store.settings)]

    def shift(self, rank: int) -> int:
        """What is added to a rank's times on the axis."""
        return self.shifts.get(rank, 0) + (self.base_shift if rank < 0 else 0)

    def place(self, row: dict[str, Any]) -> tuple[int, int]:
        """A slice's start and end on the axis."""
        start = row["start_ns"] + self.shift(row["rank"])
        return start, start + row["dur_ns"]

    @property
    def extent(self) -> tuple[int, int]:
        """Of the lanes read so far. Counters are sampled long before and after the work, and count only alone."""
        shown = set(self.ranks)
        lanes = [lane for lane in list(self.by_track.values()) if lane["count"] and lane["rank"] in shown]
        lanes = [lane for lane in lanes if lane["kind"] != "counter"] or lanes
        spans = [[lane[edge] + self.shift(lane["rank"]) for edge in ("start_ns", "end_ns")] for lane in lanes]
        first, last = extent(spans) if spans else recorded_span(self.profile)
        return first, max(last, first + 1)

    def is_missing(self, part: Part) -> bool:
        return part not in self.lanes and part not in self.errors

    def load(self, kind: str, *ranks: int) -> None:
        """Build a family of some ranks of one side, on this thread."""
        if not (missing := sorted({own(rank) for rank in ranks if (rank, kind) not in self.lanes})):
            return
        store = self.store(ranks[0])
        found = list(
            store.per_rank(drawing.prepare, kind, ranks=missing, label=f"Reading {FAMILIES[kind].section}").values()
        )
        with self._lock:
            for number, lanes in zip(missing, found if store is self.store(ranks[0]) else (), strict=False):
                rank, lanes = ~number if ranks[0] < 0 else number, [signed(lane, ranks[0]) for lane in lanes]
                self.by_track |= {lane["track_id"]: lane for lane in lanes}
                self.lanes[rank, kind] = lanes
                self.log.append(rank)

    def part_of(self, id_: int, what: str) -> Part:
        rank, family, _ = locate(self.store(id_), own(id_) if self.baseline else id_, what)
        return ~rank if id_ < 0 else rank, family.kind

    def row(self, slice_id: int, near: tuple[int, int] | None = None) -> dict[str, Any]:
        """A slice, whose lane is then loaded."""
        rank, kind = self.part_of(slice_id, "slice")
        self.load(kind, rank)
        return signed(detail.slice_row(self.store(rank), own(slice_id), near), rank)

    def want(self, parts: Iterable[Part]) -> None:
        """Build these in the background, in order, in place of those wanted before."""
        with self._lock:
            self._wanted = [part for part in dict.fromkeys(parts) if self.is_missing(part)]
            if self._wanted and not (self.worker and self.worker.is_alive()):
                self.worker = threading.Thread(target=self._work, name="profnb-timeline")
                self.worker.start()

    def _work(self) -> None:
        listener.set(lambda _: None)  # the lanes say that they are being read
        while batch := self._next():
            try:
                self.load(batch[0][1], *(rank for rank, _ in batch))
            except Exception as error:
                with self._lock:
                    self.errors |= dict.fromkeys(batch, describe(error))
                    self.log += [rank for rank, _ in batch]
            self._on_change()

    def _next(self) -> list[Part]:
        """The first wanted part, and as many like it as leave half the cores to the user."""
        with self._lock:
            wanted = [part for part in self._wanted if self.is_missing(part) and threading.main_thread().is_alive()]
            if not wanted:
                self.worker = None
                return []
            rank, kind = wanted[0]
            return [part for part in wanted if part[1] == kind and (part[0] < 0) == (rank < 0)][
                : engine.CORES // 2 or 1
            ]


def recorded_span(profile: Store) -> tuple[int, int]:
    sources = [rank.source for rank in profile.registry]
    return extent((time, time) for source in sources for time in (source.start_ns, source.end_ns) if time)
