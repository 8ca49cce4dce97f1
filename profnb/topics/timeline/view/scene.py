"""What has been read of the profile and its baseline: their lanes and steps. It holds none of the user's choices."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from concurrent.futures import CancelledError
from typing import Any

from profnb.formats.source import Source
from profnb.store import Store, engine
from profnb.topics.timeline import detail, drawing, flows
from profnb.topics.timeline.lanes import locate
from profnb.topics.timeline.slices import extent
from profnb.topics.timeline.tables.families import families_of
from profnb.topics.timeline.tables.flows import flow_file
from profnb.topics.timeline.view.state import Row, Span, State
from profnb.ui.base import describe

Lane = dict[str, Any]
#: A rank and the kind of one of its families.
Part = tuple[int, str]
ID_COLUMNS = ("rank", "track_id", "slice_id")
LINKED_SLICES = 24
KINDS_WITH_ARROWS = ("stream", "task", "comm", "framework", "cann", "mstx")


def own(id_: int) -> int:
    """The id as its own profile knows it."""
    return ~id_ if id_ < 0 else id_


def like(other: int, id_: int) -> int:
    """A profile's id, on the side of `other`."""
    return ~id_ if other < 0 else id_


def signed(row: Row, other: int) -> Row:
    """A profile's row with its ids on the side of `other`; or such a row as its profile knows it."""
    return row | {name: like(other, row[name]) for name in ID_COLUMNS if name in row}


class Scene:
    def __init__(self, profile: Store) -> None:
        self.profile = profile
        self.baseline: Store | None = None
        self.baselines = 0  # how many there have been
        self.origin_ns = recorded_span(profile)[0]
        self.lanes: dict[Part, list[Lane]] = {}
        self.by_track: dict[int, Lane] = {}
        self.errors: dict[Part, str] = {}
        #: The rank of each part that was read, in order; the browser asks what came after the last one it saw.
        self.log: list[int] = []
        self._steps: dict[int, dict[int, Span]] = {}
        self._lock = threading.Lock()

    def use_baseline(self, baseline: Store) -> None:
        with self._lock:
            if baseline is not self.baseline:
                self.baseline = baseline
                self.baselines += 1
                self.lanes = {part: lanes for part, lanes in self.lanes.items() if part[0] >= 0}
                self.errors = {part: error for part, error in self.errors.items() if part[0] >= 0}
                self.by_track = {track: lane for track, lane in self.by_track.items() if track >= 0}
                self._steps = {rank: steps for rank, steps in self._steps.items() if rank >= 0}

    def store(self, id_: int) -> Store:
        return self.baseline if id_ < 0 and self.baseline is not None else self.profile

    def source(self, rank: int) -> Source:
        return self.store(rank).registry.ranks[own(rank)].source

    def kinds(self, rank: int) -> list[str]:
        """The rank's families, without `slow_kinds`."""
        slow = self.slow_kinds(rank)
        return [family.kind for family in families_of(self.source(rank)) if family.kind not in slow]

    def slow_kinds(self, rank: int) -> list[str]:
        """The families that are not read until the user asks for them."""
        source = self.source(rank)
        if not source.slow_tables:
            return []
        kinds = [family.kind for family in families_of(source) if family.is_slow(source)]
        return [kind for kind in kinds if self.is_missing((rank, kind))]

    def is_missing(self, part: Part) -> bool:
        return part not in self.lanes and part not in self.errors

    def part_of(self, id_: int, what: str) -> Part:
        """That of a `track` or `slice`."""
        rank, family, _ = locate(self.store(id_), own(id_) if self.baseline else id_, what)
        return like(id_, rank), family.kind

    def extent(self, state: State) -> Span:
        """Of the lanes read so far. Counters are sampled long before and after the work, and count only alone."""
        shown = set(state.ranks)
        lanes = [lane for lane in list(self.by_track.values()) if lane["count"] and lane["rank"] in shown]
        lanes = [lane for lane in lanes if lane["kind"] != "counter"] or lanes
        spans = [[lane[edge] + state.shift(lane["rank"]) for edge in ("start_ns", "end_ns")] for lane in lanes]
        first, last = extent(spans) if spans else recorded_span(self.profile)
        return first, max(last, first + 1)

    # Reading, on the calling thread

    def load(self, kind: str, *ranks: int) -> None:
        """Build a family of some ranks of one side."""
        missing = sorted({own(rank) for rank in ranks if (rank, kind) not in self.lanes})
        if not missing:
            return
        store = self.store(ranks[0])
        found = store.per_rank(drawing.prepare, kind, ranks=missing, label="Reading lanes")
        with self._lock:
            if store is not self.store(ranks[0]):
                return
            for number in missing:
                rank = like(ranks[0], number)
                if number in found:
                    lanes = [signed(lane, rank) for lane in found[number]]
                    self.by_track |= {lane["track_id"]: lane for lane in lanes}
                    self.lanes[rank, kind] = lanes
                else:
                    self.errors[rank, kind] = store.damaged[number]
                self.log.append(rank)

    def next_batch(self, wanted: Iterable[Part]) -> list[Part]:
        """The first part that is missing, and as many like it as leave half the cores to the user."""
        missing = [part for part in dict.fromkeys(wanted) if self.is_missing(part)]
        alike = [(rank, kind) for rank, kind in missing if kind == missing[0][1] and (rank < 0) == (missing[0][0] < 0)]
        return alike[: max(1, engine.CORES // 2)]

    def load_batch(self, batch: list[Part]) -> list[Part]:
        """A failure is kept in `errors`, and spares the other lanes."""
        try:
            self.load(batch[0][1], *(rank for rank, _ in batch))
        except CancelledError:
            raise
        except Exception as error:
            with self._lock:
                self.errors |= dict.fromkeys(batch, describe(error))
                self.log += [rank for rank, _ in batch]
        return batch

    def load_arrows(self, ranks: list[int]) -> list[int]:
        for rank in ranks:
            self.store(rank).per_rank(flow_file, ranks=own(rank), label="Reading flows")
            for family in families_of(self.source(rank)):
                if family.kind in KINDS_WITH_ARROWS:
                    self.load(family.kind, rank)
        return ranks

    def steps(self, rank: int) -> dict[int, Span]:
        """Each step's start and end in the rank's own time, in order."""
        if rank not in self._steps:
            self._steps[rank] = drawing.step_bounds(self.store(rank), own(rank))
        return self._steps[rank]

    def row(self, slice_id: int, near: Span | None = None) -> Row:
        """A slice, whose lane is then loaded. `near` is some of its rank's own time that it touches."""
        rank, kind = self.part_of(slice_id, "slice")
        self.load(kind, rank)
        return signed(detail.slice_row(self.store(rank), own(slice_id), near), rank)

    def detail(self, row: Row) -> Row:
        rank = row["rank"]
        return signed(detail.detailed(self.store(rank), signed(row, rank)), rank)

    def chain(self, detailed: Row) -> flows.Chain:
        rank = detailed["rank"]
        chain = flows.chain(self.store(rank), signed(detailed, rank), LINKED_SLICES)
        for kind in {row["kind"] for row in chain.rows}:
            self.load(kind, rank)
        return signed_chain(chain, rank)


def signed_chain(chain: flows.Chain, rank: int) -> flows.Chain:
    rows = [signed(row, rank) for row in chain.rows]
    return chain._replace(rows=rows, arrows=[(like(rank, start), like(rank, end)) for start, end in chain.arrows])


def recorded_span(profile: Store) -> Span:
    sources = [rank.source for rank in profile.registry]
    return extent((time, time) for source in sources for time in (source.start_ns, source.end_ns) if time)
