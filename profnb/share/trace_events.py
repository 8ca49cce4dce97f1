"""A rank's slices, flows and counters as events of Chrome's trace format."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import pandas as pd

from profnb.store import Store
from profnb.topics.timeline.tables.families import FAMILIES
from profnb.ui.export.privacy import Scrubber

KERNEL_ARGS = ("op_type", "core", "input_shapes")
Window = tuple[int, int]


class Anchor(NamedTuple):
    """A written slice that an arrow leaves or reaches."""

    place: str
    start_ns: int


def within(windows: list[Window], start: str = "start_ns", duration: str = "dur_ns") -> str:
    """SQL: whether something overlaps a window. An instant at a window's start counts."""
    each = (f"({start} < {max(b, a + 1)} AND {start} + greatest({duration}, 1) > {a})" for a, b in windows)
    return f"({' OR '.join(each)})"


def _micros(ns: int) -> str:
    return f"{ns // 1000}.{ns % 1000:03}"


def row_for(rows: list[list[int]], start: int, end: int) -> int:
    """The first row in which a slice nests: the format allows no partial overlap in one.

    `rows` has the ends of each row's open slices. Slices come by start, the longer first.
    """
    for number, ends in enumerate(rows):
        while ends and ends[-1] <= start:
            ends.pop()
        if not ends or end <= ends[-1]:
            ends.append(end)
            return number
    rows.append([end])
    return len(rows) - 1


class Writer:
    """A process for each section of a rank, and a thread for each row of a lane. All ids are small."""

    def __init__(self, profile: Store, scrubber: Scrubber) -> None:
        self.profile, self.scrubber = profile, scrubber
        self._ids, self._flow_ids = itertools.count(1), itertools.count(1)
        self._quoted: dict[Any, str] = {}

    def quote(self, text: Any) -> str:
        """As UTF-8: Perfetto shows Unicode escapes as they are written."""
        if text not in self._quoted:
            self._quoted[text] = json.dumps(self.scrubber.text(text or "(unnamed)"), ensure_ascii=False)
        return self._quoted[text]

    def _name(self, kind: str, place: str, name: str, order: int) -> Iterator[str]:
        yield f'{{"ph":"M","name":"{kind}_name",{place},"args":{{"name":{self.quote(name)}}}}}'
        yield f'{{"ph":"M","name":"{kind}_sort_index",{place},"args":{{"sort_index":{order}}}}}'

    def events(self, rank: int, lanes: pd.DataFrame, windows: list[Window], origin: int) -> Iterator[str]:
        pids = {section: next(self._ids) for section in lanes["section"].unique()}
        for section, pid in pids.items():
            yield from self._name("process", f'"pid":{pid}', f"Rank {rank} {section}", pid)
        described = {lane.track_id: lane for lane in lanes.itertuples()}
        query = f"""WITH kept AS (SELECT slice_id FROM slice WHERE {within(windows)})
            SELECT kind, from_slice_id, to_slice_id FROM flow
            WHERE from_slice_id IN (FROM kept) AND to_slice_id IN (FROM kept) ORDER BY from_ns, to_ns, 1, 2, 3"""
        arrows = list(self._stream(rank, query))
        linked: dict[int, Any] = {id_: None for _, *ends in arrows for id_ in ends}  # anchors, once written
        query = f"""SELECT track_id, slice_id, s.name, s.start_ns, s.dur_ns, {", ".join(KERNEL_ARGS)}
            FROM slice s LEFT JOIN kernel ON slice_id = task_id + {FAMILIES["stream"].first_id(rank)}
            WHERE {within(windows, "s.start_ns", "s.dur_ns")} ORDER BY track_id, s.start_ns, s.dur_ns DESC, depth"""
        for track, slices in itertools.groupby(self._stream(rank, query), lambda row: row[0]):
            lane = described[track]
            places: list[str] = []
            rows: list[list[int]] = []
            for _, id_, name, start, duration, *facts in slices:
                if (row := row_for(rows, start, start + duration)) == len(places):
                    places.append(f'"pid":{pids[lane.section]},"tid":{(tid := next(self._ids))}')
                    yield from self._name("thread", places[-1], _lane_name(lane, row), tid)
                at = f'{places[row]},"ts":{_micros(start - origin)}'
                args = ",".join(f'"{k}":{self.quote(v)}' for k, v in zip(KERNEL_ARGS, facts, strict=True) if v)
                more = f',"args":{{{args}}}' if args else ""
                yield f'{{"ph":"X","name":{self.quote(name)},"cat":"{lane.kind}",{at},"dur":{_micros(duration)}{more}}}'
                if id_ in linked:
                    linked[id_] = Anchor(places[row], start - origin)
        for kind, source, end in arrows:
            yield from _arrow(kind, next(self._flow_ids), linked[source], linked[end])
        query = f"SELECT track_id, ts_ns, value FROM counter WHERE {within(windows, 'ts_ns', '0')} ORDER BY 1, 2"
        for track, time, value in self._stream(rank, query):
            lane = described[track]
            unit = self.quote(lane.unit if isinstance(lane.unit, str) and lane.unit else "value")
            place = f'"pid":{pids[lane.section]},"ts":{_micros(time - origin)}'
            yield f'{{"ph":"C","name":{self.quote(_lane_name(lane))},{place},"args":{{{unit}:{value!r}}}}}'

    def _stream(self, rank: int, query: str) -> Iterator[tuple[Any, ...]]:
        for batch in self.profile.arrow(query, ranks=rank).to_batches(50_000):
            yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)


def _arrow(kind: str, id_: int, source: Anchor, end: Anchor) -> Iterator[str]:
    """Where the device's clock runs early an arrow points back in time. Perfetto would drop it, so it is turned."""
    source, end = (end, source) if end.start_ns < source.start_ns else (source, end)
    flow = f'"name":"{kind}","cat":"{kind}","id":{id_}'
    yield f'{{"ph":"s",{flow},{source.place},"ts":{_micros(source.start_ns)}}}'
    yield f'{{"ph":"f","bp":"e",{flow},{end.place},"ts":{_micros(end.start_ns)}}}'


def _lane_name(lane: Any, row: int = 0) -> str:
    if lane.kind == "counter":
        return lane.name if str(lane.label) in lane.name else f"{lane.label} {lane.name}"
    name = lane.name if pd.isna(lane.tid) else f"{lane.name} · thread {int(lane.tid)}"
    return f"{name} ({row + 1})" if row else name
