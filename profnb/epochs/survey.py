"""The state of a dataset's folders, from listings alone."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from profnb.epochs.container import DatasetContainer
from profnb.epochs.folder import Entry, Folder
from profnb.epochs.history import History, lane_frame
from profnb.epochs.listing import DataFile, Listing
from profnb.epochs.progress import Finished
from profnb.epochs.schedule import DAY, Schedule, slice_starts
from profnb.epochs.shuffle import readers
from profnb.epochs.threads import in_parallel
from profnb.epochs.window import DatasetStatus
from profnb.errors import ProfnbError

DEFAULT_DAYS = 31
DEFAULT_SLICES = 100_000
MAX_SLICES = 1_000_000
USUAL_LAG_SLICES = 48
SLICE_STATES = ("done", "late", "unfinished", "missing", "pending", "unreadable")
_SECOND = 10**9


class Slice(NamedTuple):
    root: Folder
    epoch: int
    start: int
    directory: str
    listing: Listing | None
    error: str | None

    @property
    def is_done(self) -> bool:
        return bool(self.listing and self.listing.is_complete)

    @property
    def files(self) -> list[Entry]:
        return self.listing.files if self.listing else []

    @property
    def done_ns(self) -> int | None:
        return self.listing.done.mtime_ns if self.listing and self.listing.done else None


def choose_span(
    containers: list[DatasetContainer], schedule: Schedule, history: History, start: int | None, stop: int | None
) -> range:
    """The epochs to survey. An open end is the first or last that has a directory or an event, within a month."""
    step = schedule.epoch_seconds
    slices_per_day = sum(len(each.source.roots) * DAY / each.source.slice_seconds for each in containers)
    if start is None or stop is None:
        days = min(DEFAULT_DAYS, DEFAULT_SLICES / slices_per_day)
        longest = max(int(days * DAY) // step, 1) * step
        known = _known_moments(containers, history)
        if stop is None and known:
            now, last = int(time.time()), max(known)
            if 0 < now - last < DAY:  # a producer that just stopped shows as missing
                last = now
            stop = last // step * step + step
            if start is not None:
                stop = min(stop, start + longest)
        if start is None and stop is not None:
            earliest = min((moment for moment in known if moment >= stop - longest), default=stop)
            start = earliest // step * step
    if start is None or stop is None:
        return range(0, 0, step)
    if (stop - start) / DAY * slices_per_day > MAX_SLICES or (stop - start) // step > MAX_SLICES:
        raise ProfnbError(f"That is more than {MAX_SLICES:,} slices. Choose a later start or an earlier stop.")
    return range(start, max(stop, start), step)


def _known_moments(containers: list[DatasetContainer], history: History) -> list[int]:
    """The data times that have a directory or an event. Those far in the future count only if there are no others."""
    moments = [epoch for worker in history.workers.values() for epoch in worker.epochs]
    for container in containers:
        for root in container.source.roots:
            moments += container.layout.starts_in(root)
    tomorrow = time.time() + DAY
    return [moment for moment in moments if moment < tomorrow] or moments


class Survey:
    """The slices of a span of epochs. Those that are done are listed once, or taken from an earlier survey."""

    def __init__(
        self, containers: Mapping[str, DatasetContainer], schedule: Schedule, span: range, earlier: Survey | None
    ) -> None:
        self._containers, self._schedule, self.span = containers, schedule, span
        self._done: dict[tuple[str, Folder, int], Slice] = earlier._done if earlier else {}
        self._slices = {name: self._list(name, span) for name in containers}

    def same_as(self, other: Survey) -> bool:
        return (self.span, self._slices) == (other.span, other._slices)

    def _list(self, name: str, span: range) -> list[Slice]:
        source, layout = self._containers[name].source, self._containers[name].layout
        directories = []
        for epoch in span:
            for start, directory in layout.named(slice_starts(epoch, span.step, source.slice_seconds)):
                directories.append((epoch, start, directory))

        def list_one(place: tuple[Folder, int, int, str]) -> Slice:
            root, epoch, start, directory = place
            if known := self._done.get((name, root, start)):
                return known
            try:
                listed = Slice(root, epoch, start, directory, source.list_slice(root, directory), error=None)
            except ProfnbError as error:
                return Slice(root, epoch, start, directory, listing=None, error=str(error))
            if listed.is_done:
                self._done[name, root, start] = listed
            return listed

        places = [(root, *directory) for root in source.roots for directory in directories]
        return in_parallel(list_one, places, source.roots[0].listing_threads)

    def slices(self, history: History, late_after: float | None = None) -> pd.DataFrame:
        frames = [self._source_slices(name, history, late_after) for name in self._containers]
        return pd.concat([frame for frame in frames if len(frame)] or frames[:1], ignore_index=True)

    def _source_slices(self, name: str, history: History, late_after: float | None) -> pd.DataFrame:
        slices, period = self._slices[name], self._containers[name].source.slice_seconds
        starts = np.array([each.start for each in slices], np.int64)
        done_ns = pd.Series(pd.array(self._done_times(name, history), dtype="Int64"))
        lag_ns = done_ns - (starts + period) * _SECOND
        lag = lag_ns.astype("float64") / _SECOND
        late = np.zeros(len(slices), bool)
        for rows in np.array_split(np.arange(len(slices)), len(self._containers[name].source.roots)):
            root_lag = lag.iloc[rows]
            late[rows] = _unusually_late(root_lag, period) if late_after is None else root_lag > late_after
        done = np.array([each.is_done for each in slices], bool)
        conditions = {
            "unreadable": np.array([each.error is not None for each in slices], bool),
            "late": done & late,
            "done": done,
            "pending": starts + period + max(period, 60, late_after or 0) > time.time(),
            "unfinished": np.array([each.listing is not None for each in slices], bool),
        }
        columns = {
            "source": name,
            "root": [each.root.name for each in slices],
            "epoch": np.array([each.epoch for each in slices], np.int64),
            "start": self._schedule.times(pd.Series(starts)),
            "directory": [each.directory for each in slices],
            "state": np.select(list(conditions.values()), list(conditions), "missing"),
            "files": np.array([len(each.files) for each in slices], np.int64),
            "bytes": np.array([sum(file.size for file in each.files) for each in slices], np.int64),
            "done_ns": done_ns,
            "lag_ns": lag_ns,
            "error": pd.array([each.error for each in slices], dtype="string"),
        }
        return pd.DataFrame(columns)

    def _by_epoch(self, name: str) -> dict[int, list[int]]:
        positions: dict[int, list[int]] = {}
        for position, each in enumerate(self._slices[name]):
            positions.setdefault(each.epoch, []).append(position)
        return positions

    def _done_times(self, name: str, history: History) -> list[int | None]:
        """The times that a trainer logged come first. If no done file has its logged time, the folders are a copy."""
        on_disk = [each.done_ns for each in self._slices[name]]
        logged: dict[int, int] = {}
        for epoch, positions in self._by_epoch(name).items():
            moments = history.done_ns.get((name, epoch), [])
            if len(moments) == len(positions):
                pairs = zip(positions, moments, strict=True)
                logged.update((position, moment) for position, moment in pairs if type(moment) is int)
        is_copy = bool(logged) and all(on_disk[position] != moment for position, moment in logged.items())
        return [logged.get(position, None if is_copy else moment) for position, moment in enumerate(on_disk)]

    def data_files(self, name: str, epoch: int) -> list[DataFile]:
        listings = [each.listing for each in self._slices[name] if each.epoch == epoch and each.listing]
        return [file for listing in listings for file in listing.data_files()]

    def balance(self, world_size: int) -> pd.DataFrame:
        return pd.concat([self._source_balance(name, world_size) for name in self._containers], ignore_index=True)

    def _source_balance(self, name: str, world_size: int) -> pd.DataFrame:
        sharding = self._containers[name].source.sharding
        ranks, sizes = [], []
        for positions in self._by_epoch(name).values():
            slices = [self._slices[name][position] for position in positions]
            epoch_sizes = [file.size for each in slices for file in each.files]
            places_in_directory = [place for each in slices for place in range(len(each.files))]
            ranks += readers(places_in_directory, epoch_sizes, world_size, sharding)
            sizes += epoch_sizes
        owners = np.array(ranks, np.int64)
        rank_bytes = np.bincount(owners, weights=sizes, minlength=world_size).astype(np.int64)
        columns = {
            "source": name,
            "rank": np.arange(world_size),
            "files": np.bincount(owners, minlength=world_size),
            "bytes": rank_bytes,
            "share": rank_bytes / max(rank_bytes.sum(), 1),
        }
        return pd.DataFrame(columns)

    def status(self, slices: pd.DataFrame, history: History, finished: list[Finished]) -> pd.DataFrame:
        """One row per epoch, over the sources of this survey."""
        index = pd.Index(self.span, dtype="int64", name="epoch")
        counts = {state: slices["state"] == state for state in SLICE_STATES}
        summed = slices[["epoch", "files", "bytes"]].assign(slices=1, **counts).groupby("epoch").sum()
        frame = summed.reindex(index, fill_value=0).astype("int64")
        frame["done"] += frame["late"]
        rows = list(self._standings(history))
        loader = pd.DataFrame(rows, columns=["epoch", "status", "fetched", "records", "skipped", "error"])
        loader = loader.astype({"epoch": "int64", "records": "Int64", "skipped": "Int64", "error": "string"})
        loader = loader.set_index("epoch").reindex(index)
        status = loader["status"].where(loader["status"].notna(), "EMPTY").astype(str)
        listing_error = slices.groupby("epoch")["error"].first().reindex(index)
        error = loader["error"].where(loader["error"].notna(), listing_error)
        conditions = {
            "failed": error.notna(),
            "trained": loader["fetched"].eq(True) | index.isin([line.epoch for line in finished]),
            "ready": status == "READY",
            "downloading": status == "DOWNLOADING",
            "detected": status == "DETECTED",
            "complete": frame["done"] == frame["slices"],
            "pending": frame["done"] + frame["pending"] == frame["slices"],
            "missing": frame["done"] + frame["unfinished"] == 0,
        }
        state = np.select([each.to_numpy(bool) for each in conditions.values()], list(conditions), "incomplete")
        head = {"start": self._schedule.times(index.to_series()), "state": state, "status": status}
        frame = frame[["slices", "done", "late", "unfinished", "missing", "pending", "files", "bytes"]]
        tail = loader[["records", "skipped"]].assign(error=error)
        return pd.concat([pd.DataFrame(head, index), frame, tail], axis=1).reset_index()

    def _standings(self, history: History) -> Iterator[tuple]:
        """Each logged epoch's lowest status over sources and workers, and their totals."""
        workers = [worker for name in self._containers for worker in history.of_source(name)]
        for epoch in sorted({epoch for worker in workers for epoch in worker.epochs if epoch in self.span}):
            standings = [worker.epochs[epoch] for worker in workers if epoch in worker.epochs]
            sources = {worker.source for worker in workers if epoch in worker.epochs}
            everywhere = len(sources) == len(self._containers)
            status = min(DatasetStatus[each.status] for each in standings).name if everywhere else "EMPTY"
            loaded = [each for each in standings if each.records is not None]
            records = sum(each.records or 0 for each in loaded) if loaded else None
            skipped = sum(each.skipped or 0 for each in loaded) if loaded else None
            fetched = all(each.fetched for each in standings)
            error = next((each.error for each in standings if each.error), None)
            yield epoch, status, fetched, records, skipped, error


def _unusually_late(lag: pd.Series, period: int) -> np.ndarray:
    """Done over a slice later than the lag of those before it predicts, or than the slice after it.

    Only differences count, so a backfill or a copy, whose data time trails the clock, is not late.
    """
    known = lag.dropna()
    usual = known.rolling(USUAL_LAG_SLICES, min_periods=1).median().shift()
    late = (known - usual > period) | (known - known.shift(-1) > 2 * period)
    return late.reindex(lag.index, fill_value=False).to_numpy(bool)


def inferred_lanes(slices: pd.DataFrame, finished: list[Finished]) -> pd.DataFrame:
    """Lanes from the progress log alone: between two finishes the trainer waited until the last done file came."""
    arrivals = slices.dropna(subset="done_ns").sort_values("done_ns").drop_duplicates("epoch", keep="last")
    last = {epoch: (source, int(moment)) for epoch, source, moment in arrivals[["epoch", "source", "done_ns"]].values}
    spans = []
    for before, line in pairwise(finished):
        if line.epoch in last:
            begin, end = before.finished * _SECOND, line.finished * _SECOND
            source, arrived = last[line.epoch]
            if not begin < arrived < end + _SECOND:  # it was there already; a later time is that of a copy
                arrived = begin
            spans.append((source, 0, line.epoch, "waiting", begin, arrived - begin, False))
            spans.append((source, 0, line.epoch, "training", arrived, end - arrived, False))
    return lane_frame(spans)
