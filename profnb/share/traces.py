"""Steps or a window in Chrome's trace event format, which Perfetto reads."""

from __future__ import annotations

import gzip
import itertools
import json
import os
from pathlib import Path

import pandas as pd

from profnb.errors import ProfnbError
from profnb.query.arguments import whole
from profnb.query.export import TRACE_OPENING, destination, write_atomically
from profnb.share.trace_events import Window, Writer, within
from profnb.store import Selection, Store
from profnb.store.progress import progress
from profnb.store.selection import is_all
from profnb.topics.communication.clocks import clock_offsets
from profnb.topics.steps.breakdown import step_breakdown
from profnb.topics.timeline.slices import tracks
from profnb.ui.export.privacy import Scrubber

#: About 1.5 GB of JSON, more than a browser loads.
MAX_SLICES = 10_000_000
FOREVER = 2**62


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
    """
    profile.need_times()
    chosen = profile.pick_ranks(ranks)
    windows = _windows(profile, chosen, steps, start_ns, end_ns)
    scrubber = Scrubber.of([profile], [profile.name] if anonymize else None)
    target = destination(f"{scrubber.text(profile.name)}-trace.json" if out is None else out)
    offsets = dict.fromkeys(chosen, 0) | (_offsets(profile) if align else {})
    lanes = tracks(profile, chosen)
    origin, names = _survey(profile, lanes, windows, offsets, anonymize)
    if anonymize:
        scrubber = Scrubber.of([profile], [profile.name, names, lanes["name"].tolist(), lanes["label"].tolist()])
    writer = Writer(profile, scrubber)

    def write(draft: Path) -> None:
        opened = gzip.open(draft, "wb", 4) if target.suffix.lower() == ".gz" else draft.open("wb")  # noqa: SIM115
        name = json.dumps(scrubber.text(profile.name))
        with opened as file, progress("Writing the trace", len(chosen)) as update:
            file.write(f'{TRACE_OPENING}{name}, "origin_ns": "{origin}"}},"traceEvents":['.encode())
            separators = itertools.chain(["\n"], itertools.repeat(",\n"))
            for done, (rank, own) in enumerate(lanes.groupby("rank"), 1):
                for event in writer.events(rank, own, windows[rank], origin - offsets[rank]) if windows[rank] else ():
                    file.write((next(separators) + event).encode())
                update(done)
            file.write(b"\n]}\n")

    return write_atomically(target, write)


def _offsets(profile: Store) -> dict[int, int]:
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


def _survey(
    profile: Store, lanes: pd.DataFrame, windows: dict[int, list[Window]], offsets: dict[int, int], with_names: bool
) -> tuple[int, list[str]]:
    """The earliest time that will be written and, if asked, the names."""
    is_whole = all(spans == [(0, FOREVER)] for spans in windows.values())
    count = int(lanes.loc[lanes["kind"] != "counter", "count"].sum()) if is_whole else 0
    starts: list[int] = []
    names: set[str] = set()
    for rank, spans in windows.items():
        if spans and count <= MAX_SLICES:
            query = f"""SELECT count(*), min(start_ns), {"list(DISTINCT name)" if with_names else "NULL"},
                (SELECT min(ts_ns) FROM counter WHERE {within(spans, "ts_ns", "0")})
                FROM slice WHERE {within(spans)}"""
            found, start, named, sampled = (column[0].as_py() for column in profile.arrow(query, ranks=rank).columns)
            count += 0 if is_whole else found
            starts += [time + offsets[rank] for time in (start, sampled) if time is not None]
            names.update(named or ())
    if count > MAX_SLICES:
        raise ProfnbError(f"That is over {MAX_SLICES:,} slices, more than Perfetto loads. Choose fewer steps or ranks.")
    if not starts:
        raise ProfnbError(f"Nothing ran in that window. Times are Unix nanoseconds, here from {profile.origin_ns}.")
    return min(starts), list(names)
