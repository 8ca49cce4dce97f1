"""What the events add up to: lanes of time, and where each epoch stands."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import pandas as pd

from profnb.epochs.events import HEARTBEAT_SECONDS, Event

TRAINER_STATES = ("waiting", "blocked", "training")
LANE_COLUMNS = ["source", "rank", "epoch", "state", "start_ns", "dur_ns", "open"]
_STATUS = {"detected": "DETECTED", "downloading": "DOWNLOADING", "ready": "READY", "failed": "DETECTED"}
_SLOT_STATE = {"downloading": "loading", "ready": "ready", "failed": "failed"}
#: What a trainer does that wants an epoch of this status.
_TRAINER_STATE = {"EMPTY": "waiting", "DETECTED": "blocked", "DOWNLOADING": "blocked", "READY": None}
#: A span that never ended stops this long after its worker's last event: the process is taken for dead.
_SILENT_WAIT_NS, _SILENT_NS = 10 * HEARTBEAT_SECONDS * 10**9, 86_400 * 10**9
_TRAINER = -1  # key of the trainer's lane, among the epochs' own


@dataclass
class EpochState:
    """One worker's latest word on one epoch of a source."""

    status: str = "EMPTY"
    fetched: bool = False
    files: int | None = None
    bytes: int | None = None
    records: int | None = None
    skipped: int | None = None
    error: str | None = None


class _OpenSpan(NamedTuple):
    epoch: int
    state: str
    start_ns: int


@dataclass
class Worker:
    """One source in one rank, replayed event by event."""

    source: str
    rank: int
    run: str = ""
    world_size: int = 1
    requested: int | None = None  # start of the window
    at_close: dict[int, str] | None = None  # the statuses that it closed with
    epochs: dict[int, EpochState] = field(default_factory=dict)
    spans: list[tuple] = field(default_factory=list)
    _open: dict[int, _OpenSpan] = field(default_factory=dict)  # by lane
    _last_ns: int = 0

    def _leave(self, lane: int) -> None:
        """Ends the lane's span at the latest event."""
        if span := self._open.pop(lane, None):
            self.spans.append(self._lane_row(span, self._last_ns, is_open=False))

    def _enter(self, lane: int, epoch: int, state: str | None) -> None:
        self._leave(lane)
        if state:
            self._open[lane] = _OpenSpan(epoch, state, self._last_ns)

    def _lane_row(self, span: _OpenSpan, end_ns: int, is_open: bool) -> tuple:
        return self.source, self.rank, span.epoch, span.state, span.start_ns, end_ns - span.start_ns, is_open

    def _end(self) -> None:
        for lane in list(self._open):
            self._leave(lane)
        self.at_close = {epoch: each.status for epoch, each in self.epochs.items() if each.status != "EMPTY"}
        for epoch in self.at_close:
            self.epochs[epoch].status = "EMPTY"

    def apply(self, event: Event) -> None:
        if event["run"] != self.run:  # the process before it died without closing
            self._end()
        self.run, self.world_size, self._last_ns = event["run"], event["world_size"], event["time_ns"]
        kind, epoch = event["event"], event["epoch"]
        standing = self.epochs.setdefault(epoch, EpochState())
        for name in ("files", "bytes", "records", "skipped", "error"):
            setattr(standing, name, event.get(name, getattr(standing, name)))
        if kind in _STATUS and "files" in event:  # a listing that fails leaves the epoch EMPTY
            standing.status = _STATUS[kind]
            if kind in ("detected", "ready"):
                standing.error = None
            self._enter(epoch, epoch, _SLOT_STATE.get(kind))
        elif kind == "dropped":
            standing.status = "EMPTY"
            self._leave(epoch)
        elif kind == "fetched":
            standing.fetched = True
            self._leave(epoch)
            self._enter(_TRAINER, epoch, "training")
        elif kind == "finished":
            self._leave(_TRAINER)
        elif kind == "closed":
            self._end()
        elif kind == "requested":
            self.requested, self.at_close = epoch, None
        trainer = self._open.get(_TRAINER)
        is_awaited = trainer is not None and trainer.epoch == epoch and trainer.state in ("waiting", "blocked")
        if kind == "requested" or (is_awaited and kind in ("detected", "ready")):
            self._enter(_TRAINER, epoch, _TRAINER_STATE[standing.status])

    def open_spans(self, now_ns: int) -> list[tuple]:
        is_waiting = any(span.state == "waiting" for span in self._open.values())
        end_ns = min(now_ns, self._last_ns + (_SILENT_WAIT_NS if is_waiting else _SILENT_NS))
        return [self._lane_row(span, end_ns, is_open=end_ns == now_ns) for span in self._open.values()]


class History:
    """All workers' events, replayed."""

    def __init__(self, events: Iterable[Event]) -> None:
        self.workers: dict[tuple[str, int], Worker] = {}
        self.done_ns: dict[tuple[str, int], list] = {}  # when an epoch's done files appeared, by source and epoch
        for event in events:
            key = event["source"], event["rank"]
            if key not in self.workers:
                self.workers[key] = Worker(*key)
            self.workers[key].apply(event)
            if "done_ns" in event:
                self.done_ns.setdefault((event["source"], event["epoch"]), event["done_ns"])

    @property
    def is_running(self) -> bool:
        return any(worker.at_close is None for worker in self.workers.values())

    def of_source(self, source: str) -> list[Worker]:
        return [worker for (name, _), worker in sorted(self.workers.items()) if name == source]

    def lanes(self, now_ns: int) -> pd.DataFrame:
        going = lane_frame(span for worker in self.workers.values() for span in worker.open_spans(now_ns))
        parts = [part for part in (self._ended, going) if len(part)] or [going]
        return pd.concat(parts).sort_values(["source", "rank", "start_ns"], kind="stable", ignore_index=True)

    @cached_property
    def _ended(self) -> pd.DataFrame:
        return lane_frame(span for worker in self.workers.values() for span in worker.spans)

    def window(self, prefetch: Mapping[str, int], epoch_seconds: int) -> pd.DataFrame:
        rows = []
        for source, slots in prefetch.items():
            for worker in self.of_source(source):
                if worker.requested is None:
                    continue
                for ahead in range(slots):
                    epoch = worker.requested + ahead * epoch_seconds
                    row = {"source": source, "rank": worker.rank, "ahead": ahead, "epoch": epoch}
                    row |= vars(worker.epochs.get(epoch, EpochState()))
                    row["closed"] = worker.at_close is not None
                    if worker.at_close and epoch in worker.at_close:
                        row["status"] = worker.at_close[epoch]
                    rows.append(row)
        frame = pd.DataFrame(rows, columns=["source", "rank", "ahead", "epoch", *vars(EpochState()), "closed"])
        numbers = dict.fromkeys(("rank", "ahead", "epoch"), "int64")
        return frame.astype(numbers | dict.fromkeys(("files", "bytes", "records", "skipped"), "Int64"))


def lane_frame(spans: Iterable[tuple]) -> pd.DataFrame:
    frame = pd.DataFrame(list(spans), columns=LANE_COLUMNS)
    frame = frame.astype({**dict.fromkeys(("rank", "epoch", "start_ns", "dur_ns"), "int64"), "open": bool})
    return frame[frame["dur_ns"] > 0].reset_index(drop=True)
