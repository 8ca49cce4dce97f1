"""A dataset's folders and its trainers."""

from __future__ import annotations

import threading
import time
from array import array
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import pandas as pd
import traitlets

from profnb.epochs import Dataset, Schedule
from profnb.epochs import chart as plot
from profnb.epochs.history import History
from profnb.epochs.settings import seconds
from profnb.epochs.survey import Survey
from profnb.errors import ProfnbError
from profnb.model.units import counted, size
from profnb.query.arguments import one_of
from profnb.ui.base import View
from profnb.ui.blocks import Button, Card, Chart, Choice, Controls, Entry, Heading, Note, Row, Tile, Toggle
from profnb.ui.cells import Col
from profnb.ui.page import Block
from profnb.ui.table import Table

TABS = {"calendar": "Calendar", "slices": "Slices", "sizes": "Sizes", "window": "Window", "lanes": "Lanes"}
POLL_SECONDS = 2
UNEVEN = 1.25  # the busiest worker's bytes over the mean
URGENCY = {"unreadable": 0, "missing": 1, "unfinished": 2, "late": 3, "pending": 4, "done": 5}


class Typed(traitlets.TraitType):
    """A number that a text box may set; blank is None. With `keep_text`, what is no number stays text."""

    def __init__(self, kind: type, keep_text: bool = False) -> None:
        super().__init__(None, allow_none=True)
        self.kind, self.keep_text = kind, keep_text

    def validate(self, obj: Any, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        try:
            return self.kind(value) if value.strip() else None
        except ValueError:
            if self.keep_text:
                return value.strip()
            raise ProfnbError(f"{self.name}={value!r} is not a number.") from None


def epoch_column(schedule: Schedule) -> Col:
    return Col("epoch", format=lambda epoch: f"{schedule.start(epoch):%Y-%m-%d %H:%M}")


class _Snapshot(NamedTuple):
    scope: tuple[Any, ...]  # start, stop, source and late_after
    survey: Survey
    history: History
    slices: pd.DataFrame
    status: pd.DataFrame
    notes: list[str]


class DatasetView(View):
    """The state of a dataset. It reads no records until an epoch is opened.

    Traits:
        tab: calendar, slices, sizes, window or lanes.
        source, start, stop, late_after: as for `Dataset.status`.
        epoch: the epoch whose files and first records are shown.
        workers: how many workers the balance assumes; by default as in the events.
        live: follow the folders and the events while the widget is on screen.
    """

    tab = traitlets.Unicode("calendar")
    source = traitlets.Unicode(None, allow_none=True)
    start: Any = traitlets.Any()
    stop: Any = traitlets.Any()
    late_after = Typed(float)
    epoch: Any = traitlets.Any()
    workers = Typed(int)
    live = traitlets.Bool(True)

    def __init__(self, dataset: Dataset, **traits: Any) -> None:
        self.dataset = dataset
        self._snapshot: _Snapshot | None = None
        self._follower: threading.Thread | None = None
        self._generation, self._taken = 0, 0.0
        super().__init__(**traits)

    def open(self) -> None:
        super().open()
        if self.comm is not None and self._follower is None:
            self._follower = threading.Thread(target=self._follow, name="profnb-dataset-view", daemon=True)
            self._follower.start()

    def _follow(self) -> None:
        """Polls until the widget is closed, using a tenth of the time at most."""
        cost = 0.0
        while True:
            time.sleep(max(POLL_SECONDS, 10 * cost))
            if self.comm is None:
                return
            began = time.monotonic()
            if self.live:
                self.poll()
            cost = time.monotonic() - began

    def poll(self, *, afresh: bool = False) -> None:
        """Look at the folders and the events again, and redraw if they have changed."""
        known = self._snapshot
        try:
            snapshot = self._take(None if afresh else known)
        except ProfnbError:  # the redraw meets it again, and shows it
            self._snapshot = None
        else:
            if snapshot is known and not (self.tab == "lanes" and snapshot.history.is_running):
                return
            self._snapshot = snapshot
        self._generation += 1
        self._redraw()

    @property
    def _scope(self) -> tuple[Any, ...]:
        return (*(None if moment == "" else moment for moment in (self.start, self.stop)), self.source, self.late_after)

    def _take(self, before: _Snapshot | None) -> _Snapshot:
        dataset, scope, history = self.dataset, self._scope, self.dataset.history()
        start, stop, source, late_after = scope
        if before and before.scope != scope and before.scope[:3] == scope[:3]:
            survey = before.survey
        else:
            survey = dataset.survey(start, stop, source, before.survey if before else None)
        is_recent = time.monotonic() - self._taken < 30  # slices fall due, and the progress log grows, unannounced
        if (
            before
            and is_recent
            and before.scope == scope
            and history is before.history
            and survey.same_as(before.survey)
        ):
            return before
        self._taken, absent = time.monotonic(), dataset.absent_log()
        notes = [f"There is no log at {absent} yet."] if absent else []
        try:
            finished = dataset.finished()
        except ProfnbError as error:
            finished, notes = [], [*notes, str(error)]
        slices = survey.slices(history, None if late_after is None else seconds("late_after", late_after))
        return _Snapshot(scope, survey, history, slices, survey.status(slices, history, finished), notes)

    def blocks(self) -> Iterator[Block | None]:
        sources = {None: "All sources"} | {name: name for name in self.dataset}
        yield Controls(Choice("tab", "", TABS, "tabs"))
        yield Controls(
            Choice("source", "Source", sources, "list") if len(self.dataset) > 1 else None,
            Entry("start", "From", "first slice", 11),
            Entry("stop", "Until", "last slice", 11),
            Entry("late_after", "Late after, s", "usual lag", 7) if self.tab in ("calendar", "slices") else None,
            Entry("workers", "Workers", str(self.dataset.workers()), 5) if self.tab == "sizes" else None,
            _Live("live", "Live", "Follow the folders and the events"),
            Button("Refresh", lambda: self.poll(afresh=True)),
        )
        now = self._snapshot
        if now is None or now.scope != self._scope:
            now = self._snapshot = self._take(now)
            self._generation += 1
        yield from self._kept("summary", None, lambda: self._summary(now))
        tab = getattr(self, f"_{one_of(self.tab, TABS, 'tab')}")
        chart, *rest = self._kept(self.tab, self.workers, lambda: tab(now))
        yield chart
        if self.epoch is not None:
            yield Card(*self._kept("epoch", (self.epoch, self.workers), lambda: self._drill_down(now)))
        yield from rest

    def _kept(self, key: str, inputs: object, make: Callable[[], Iterator[Block | None]]) -> list[Block | None]:
        return self.memo(key, (self._generation, inputs), lambda: list(make()))

    def _shown_tables(self, blocks: Any = None) -> Iterator[tuple[View, Table]]:
        """The tab's own table is `frame`, although an opened epoch stands above it."""
        return iter(sorted(super()._shown_tables(blocks), key=lambda shown: shown[1].key in ("files", "records")))

    def _open_point(self, point: dict[str, Any]) -> None:
        if point.get("customdata") is not None:
            self.epoch = int(point["customdata"])

    def _open_row(self, row: dict[str, Any]) -> None:
        self.epoch = int(row["epoch"])

    def _listing(self, key: str, rows: pd.DataFrame, *columns: Col | str, empty: str = "Nothing to show.") -> Table:
        return Table(key, rows, [epoch_column(self.dataset.schedule), *columns], self._open_row, None, 10, empty)

    def _summary(self, now: _Snapshot) -> Iterator[Block | None]:
        status, counts = now.status, now.slices["state"].value_counts()
        failed = status[status["state"] == "failed"]
        yield from (Note(note, "warning") for note in now.notes)
        for epoch, error in failed[["epoch", "error"]].values[:3]:
            yield Note(f"Epoch {epoch_column(self.dataset.schedule).text(epoch)} cannot be read: {error}", "error")
        if status.empty:
            return
        complete, trained = (status["done"] == status["slices"]).sum(), (status["state"] == "trained").sum()
        tiles = [Tile("Epochs", f"{len(status):,}", f"{complete:,} complete, {trained:,} trained")]
        tiles.append(Tile("On disk", size(status["bytes"].sum()), counted(status["files"].sum(), "file")))
        for state in ("missing", "unfinished", "late"):
            count = counts.get(state, 0)
            tiles.append(
                Tile(
                    state.capitalize(),
                    f"{count:,}",
                    f"of {counted(len(now.slices), 'slice')}",
                    "worse" if count else "",
                )
            )
        if status["records"].notna().any():
            tiles.append(
                Tile("Records", f"{status['records'].sum():,}", f"{counted(status['skipped'].sum(), 'line')} skipped")
            )
        yield Row(*tiles)

    def _calendar(self, now: _Snapshot) -> Iterator[Block | None]:
        yield Chart("calendar", plot.calendar(now.status, self.dataset.schedule.epoch_seconds), self._open_point)
        if len(now.status):
            yield Note("Click an epoch for its files and first records.")
            counts: list[Col | str] = ["slices", "done", "late", "files", Col("bytes", "Size"), "records", "skipped"]
            errors = [Col("error", wrap=True)] * bool(now.status["error"].notna().any())
            yield self._listing("epochs", now.status.iloc[::-1], "state", *counts, *errors)

    def _slices(self, now: _Snapshot) -> Iterator[Block | None]:
        yield Chart("slices", plot.slices(now.slices), self._open_point)
        rows = now.slices.sort_values("state", key=lambda states: states.map(URGENCY), kind="stable")
        lag = Col("lag_ns", "Done after its end", format=plot.long_duration)
        yield self._listing("slices", rows, "source", "root", "directory", "state", "files", Col("bytes", "Size"), lag)

    def _sizes(self, now: _Snapshot) -> Iterator[Block | None]:
        balance = now.survey.balance(self.dataset.workers(self.workers))
        yield Row(Chart("sizes", plot.sizes(now.status), self._open_point), Chart("balance", plot.balance(balance)))
        for source, rows in balance.groupby("source"):
            if (ratio := rows["share"].max() * len(rows)) > UNEVEN:
                by_size = self.dataset[source].source.sharding == "size"
                advice = "Write more, smaller files." if by_size else "Set sharding: size to even it out."
                busiest, idle = rows.loc[rows["share"].idxmax(), "rank"], (rows["files"] == 0).sum()
                unused = f", and {idle:,} of {len(rows):,} workers read nothing" * bool(idle)
                yield Note(f"In {source}, rank {busiest} reads {ratio:.1f} times the mean{unused}. {advice}", "warning")
        yield Table(
            "balance", balance, ["source", "rank", "files", Col("bytes", "Size", bar=True), "share"], page_size=10
        )

    def _window(self, now: _Snapshot) -> Iterator[Block | None]:
        rows = self.dataset.window(self.source)
        yield Chart("window", plot.window(rows, self.dataset.schedule), self._open_point)
        if len(rows):
            yield Note("The trainer has closed; this is its last window.") if rows["closed"].all() else None
            counts: list[Col | str] = ["files", Col("bytes", "Size"), "records", "skipped"]
            yield self._listing("window", rows, "source", "rank", "status", "fetched", *counts, Col("error", wrap=True))

    def _lanes(self, now: _Snapshot) -> Iterator[Block | None]:
        rows, schedule = self.dataset.lanes(self.source), self.dataset.schedule
        if self._scope[:2] != (None, None):
            rows = rows[rows["epoch"].isin(now.status["epoch"])]
        yield Chart("lanes", plot.lanes(rows, schedule), self._open_point)
        if len(rows):
            yield (
                None
                if now.history.workers
                else Note("Inferred from the progress log and the done files, to the second.")
            )
            began = Col(
                "start_ns",
                "Began",
                format=lambda ns: f"{schedule.start(ns // 10**9):%m-%d %H:%M:%S}.{ns // 10**6 % 1000:03}",
            )
            state = Col("state", format=lambda state: plot.LANES[state][1])
            stalled = rows["dur_ns"].where(rows["state"].isin(("waiting", "blocked")), 0)
            rows = rows.loc[stalled.sort_values(ascending=False, kind="stable").index]
            yield self._listing(
                "lanes", rows, "source", "rank", state, began, Col("dur_ns", bar=True, format=plot.long_duration)
            )

    def _drill_down(self, now: _Snapshot) -> Iterator[Block | None]:
        dataset, epoch = self.dataset, self.dataset.schedule.epoch_id(self.epoch)
        files = dataset.files(epoch, self.source, self.workers)
        about = f"id {epoch}, {counted(len(files), 'file')}, {size(files['bytes'].sum())}"
        yield Heading(f"Epoch {epoch_column(dataset.schedule).text(epoch)}", about)
        odd = now.slices[(now.slices["epoch"] == epoch) & (now.slices["state"] != "done")]
        if len(odd):
            told = [f"{row.root.rstrip('/')}/{row.directory} is {row.state}" for row in odd.head(6).itertuples()]
            yield Note("; ".join(told) + f"; and {len(odd) - 6:,} more" * (len(odd) > 6) + ".", "warning")
        columns: list[Col | str] = ["root", "directory", "file", Col("bytes", "Size", bar=True), "rank"]
        listing = Table("files", files, columns, page_size=6, empty="This epoch has no data files.")
        yield Row(listing, self.memo("head", (epoch, self.source, files.values.tolist()), lambda: self._head(epoch)))
        yield Controls(Button("Close epoch", lambda: setattr(self, "epoch", None)))

    def _head(self, epoch: int) -> Block:
        try:
            head = self.dataset.head(epoch, 6, self.source)
        except ProfnbError as error:
            return Note(str(error), "warning")
        head = head.drop(columns=["file", *["source"] * (head["source"].nunique() < 2)]).map(_printable)
        return Table("records", head, page_size=6, empty="No records.", sortable=False)


class _Live(Toggle):
    def summary(self, view: View) -> str:
        return ""  # a saved page is not


def _printable(value: Any) -> str:
    if isinstance(value, array):
        value = " ".join(map(str, value[:32]))
    missing = value is None or (isinstance(value, tuple) and not value) or (isinstance(value, float) and value != value)
    return "" if missing else str(value)[:400].encode("utf-8", "replace").decode()
