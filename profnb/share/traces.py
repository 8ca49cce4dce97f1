"""Steps or a window in Chrome's trace event format, which Perfetto reads."""

from __future__ import annotations

import gzip
import itertools
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from profnb.analysis.listing import whole, write_atomically
from profnb.analysis.steps import step_breakdown
from profnb.analysis.timeline.slices import tracks
from profnb.errors import ProfnbError
from profnb.share.privacy import Scrubber
from profnb.share.target import checked
from profnb.store import Selection, Store
from profnb.store.progress import progress
from profnb.store.selection import is_all
from profnb.store.timeline.families import FAMILIES

#: About 1.5 GB of JSON, more than a browser loads.
MAX_SLICES = 10_000_000
FOREVER = 2**62
KERNEL_ARGS = ("op_type", "core", "input_shapes")
Window = tuple[int, int]


class Anchor(NamedTuple):
    """A written slice that an arrow leaves or reaches."""

    place: str
    start_ns: int


def trace(
    profile: Store,
    out: str | os.PathLike[str] | None = None,
    *,
    ranks: Selection = None,
    steps: Selection = None,
    start_ns: int | None = None,
    end_ns: int | None = None,
    align: bool = False,
    anonymize: bool = False,
) -> Path:
    """Write the slices, flows and counters of some steps or a window as a Chrome trace.

    Slices that overlap the window are kept whole. Times count from the first of them, which is `otherData.origin_ns`.

    Args:
        out: by default NAME-trace.json. An ending of `.gz` compresses it.
        steps: each reaches from its start on the host to the end of the last work that it launched.
        start_ns, end_ns: the window, in recorded Unix nanoseconds.
        align: correct each rank's times by `clock_offsets`.
        anonymize: replace host names, addresses and home folders.
    """
    profile.need_times()
    chosen = profile.pick_ranks(ranks)
    windows = _windows(profile, chosen, steps, start_ns, end_ns)
    scrubber = Scrubber.of([profile], [profile.name] if anonymize else None)
    target = checked(f"{scrubber.text(profile.name)}-trace.json" if out is None else out, [profile])
    offsets = dict.fromkeys(chosen, 0) | (_offsets(profile) if align else {})
    lanes = tracks(profile, chosen)
    origin, names = _survey(profile, lanes, windows, offsets, anonymize)
    if anonymize:
        scrubber = Scrubber.of([profile], [profile.name, names, lanes["name"].tolist(), lanes["label"].tolist()])
    writer = Writer(profile, scrubber)

    def write(draft: Path) -> None:
        opened = gzip.open(draft, "wb", 4) if target.suffix.lower() == ".gz" else draft.open("wb")  # noqa: SIM115
        about = {"profile": scrubber.text(profile.name), "origin_ns": str(origin)}
        with opened as file, progress("Writing the trace", len(chosen)) as update:
            file.write(f'{{"displayTimeUnit":"ns","otherData":{json.dumps(about)},"traceEvents":['.encode())
            separators = itertools.chain(["\n"], itertools.repeat(",\n"))
            for done, (rank, own) in enumerate(lanes.groupby("rank"), 1):
                for event in writer.events(rank, own, windows[rank], origin - offsets[rank]) if windows[rank] else ():
                    file.write((next(separators) + event).encode())
                update(done)
            file.write(b"\n]}\n")

    return write_atomically(target, write)


def _offsets(profile: Store) -> dict[int, int]:
    from profnb.analysis.clocks import clock_offsets

    return clock_offsets(profile).set_index("rank")["offset_ns"].fillna(0).astype(int).to_dict()


def _windows(
    profile: Store, ranks: list[int], steps: Selection, start_ns: int | None, end_ns: int | None
) -> dict[int, list[Window]]:
    """For each rank, in order and apart."""
    first = 0 if start_ns is None else whole(start_ns, "start_ns", 0, FOREVER)
    last = FOREVER if end_ns is None else whole(end_ns, "end_ns", 0, FOREVER)
    if first > last:
        raise ProfnbError(f"start_ns={start_ns} is after end_ns={end_ns}. Swap them.")
    if is_all(steps):
        return {rank: [(first, last)] for rank in ranks}
    times = step_breakdown(profile, ranks, steps).sort_values("start_ns")
    ends = times["start_ns"] + times["step_ns"] - times["remainder_ns"].fillna(0).clip(upper=0).astype("int64")
    windows: dict[int, list[Window]] = {rank: [] for rank in ranks}
    for rank, start, end in zip(times["rank"], times["start_ns"].clip(lower=first), ends.clip(upper=last), strict=True):
        if windows[rank] and start <= windows[rank][-1][1]:
            windows[rank][-1] = windows[rank][-1][0], max(end, windows[rank][-1][1])
        elif start <= end:
            windows[rank].append((start, end))
    return windows


def _within(windows: list[Window], start: str = "start_ns", duration: str = "dur_ns") -> str:
    """SQL: whether something overlaps a window. An instant at a window's start counts."""
    each = (f"({start} < {max(b, a + 1)} AND {start} + greatest({duration}, 1) > {a})" for a, b in windows)
    return f"({' OR '.join(each)})"


def _survey(
    profile: Store, lanes: pd.DataFrame, windows: dict[int, list[Window]], offsets: dict[int, int], with_names: bool
) -> tuple[int, list[str]]:
    """The earliest time that will be written and, if asked, the names."""
    is_whole = all(spans == [(0, FOREVER)] for spans in windows.values())
    count = int(lanes.loc[lanes["kind"] != "counter", "count"].sum()) * is_whole
    starts: list[int] = []
    names: set[str] = set()
    for rank, spans in windows.items():
        if spans and count <= MAX_SLICES:
            query = f"""SELECT count(*), min(start_ns), {"list(DISTINCT name)" if with_names else "NULL"},
                (SELECT min(ts_ns) FROM counter WHERE {_within(spans, "ts_ns", "0")})
                FROM slice WHERE {_within(spans)}"""
            found, start, named, sampled = (column[0].as_py() for column in profile.arrow(query, ranks=rank).columns)
            count += found * (not is_whole)
            starts += [time + offsets[rank] for time in (start, sampled) if time is not None]
            names.update(named or ())
    if count > MAX_SLICES:
        raise ProfnbError(f"That is over {MAX_SLICES:,} slices, more than Perfetto loads. Choose fewer steps or ranks.")
    if not starts:
        raise ProfnbError(f"Nothing ran in that window. Times are Unix nanoseconds, here from {profile.origin_ns}.")
    return min(starts), list(names)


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
        query = f"""WITH kept AS (SELECT slice_id FROM slice WHERE {_within(windows)})
            SELECT kind, from_slice_id, to_slice_id FROM flow
            WHERE from_slice_id IN (FROM kept) AND to_slice_id IN (FROM kept) ORDER BY from_ns, to_ns, 1, 2, 3"""
        arrows = list(self._stream(rank, query))
        linked: dict[int, Any] = {id_: None for _, *ends in arrows for id_ in ends}
        query = f"""SELECT track_id, slice_id, s.name, s.start_ns, s.dur_ns, {", ".join(KERNEL_ARGS)}
            FROM slice s LEFT JOIN kernel ON slice_id = task_id + {FAMILIES["stream"].first_id(rank)}
            WHERE {_within(windows, "s.start_ns", "s.dur_ns")} ORDER BY track_id, s.start_ns, s.dur_ns DESC, depth"""
        for track, slices in itertools.groupby(self._stream(rank, query), lambda row: row[0]):
            lane = described[track]
            places: list[str] = []
            rows: list[list[int]] = []
            for _, id_, name, start, duration, *facts in slices:
                if (row := row_for(rows, start, start + duration)) == len(places):
                    places.append(f'"pid":{pids[lane.section]},"tid":{(tid := next(self._ids))}')
                    yield from self._name("thread", places[-1], _lane_name(lane) + f" ({row + 1})" * bool(row), tid)
                at = f'{places[row]},"ts":{_micros(start - origin)}'
                args = ",".join(f'"{k}":{self.quote(v)}' for k, v in zip(KERNEL_ARGS, facts, strict=True) if v)
                more = f',"args":{{{args}}}' if args else ""
                yield f'{{"ph":"X","name":{self.quote(name)},"cat":"{lane.kind}",{at},"dur":{_micros(duration)}{more}}}'
                if id_ in linked:
                    linked[id_] = Anchor(places[row], start - origin)
        for kind, source, end in arrows:
            yield from _arrow(kind, next(self._flow_ids), linked[source], linked[end])
        query = f"SELECT track_id, ts_ns, value FROM counter WHERE {_within(windows, 'ts_ns', '0')} ORDER BY 1, 2"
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


def _lane_name(lane: Any) -> str:
    if lane.kind == "counter":
        return lane.name if str(lane.label) in lane.name else f"{lane.label} {lane.name}"
    return lane.name if pd.isna(lane.tid) else f"{lane.name} · thread {int(lane.tid)}"
