"""A dataset's folders and its trainers."""

from __future__ import annotations

import threading
import time
from array import array
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import pandas as pd
import traitlets

from profnb.epochs import chart, trainer_chart
from profnb.epochs.history import History
from profnb.epochs.schedule import Schedule
from profnb.epochs.settings import seconds
from profnb.epochs.status import DatasetFrames, When
from profnb.epochs.survey import Survey
from profnb.errors import ProfnbError
from profnb.model.units import counted, size
from profnb.query.arguments import one_of
from profnb.ui.base import View
from profnb.ui.blocks import Button, Card, Chart, Choice, Controls, Entry, Heading, Note, Row, Tile, Toggle
from profnb.ui.cells import Col
from profnb.ui.page import AnyView, Block
from profnb.ui.table import Table

TABS = {"calendar": "Calendar", "slices": "Slices", "sizes": "Sizes", "window": "Window", "lanes": "Lanes"}
POLL_SECONDS = 2
REBUILD_SECONDS = 30  # slices fall due, and the progress log grows, without an event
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


class _Scope(NamedTuple):
    start: When
    stop: When
    source: str | None
    late_after: float | None

    def has_slices_of(self, other: _Scope) -> bool:
        return (self.start, self.stop, self.source) == (other.start, other.stop, other.source)


class _Snapshot(NamedTuple):
    scope: _Scope
    survey: Survey
    history: History
    slices: pd.DataFrame
    status: pd.DataFrame
    notes: list[str]


class DatasetView(View):
    """The state of a dataset. Its traits are the arguments of `Dataset.view`."""

    tab = traitlets.Unicode("calendar")
    source = traitlets.Unicode(None, allow_none=True)
    start: Any = traitlets.Any()
    stop: Any = traitlets.Any()
    late_after = Typed(float)
    epoch: Any = traitlets.Any()
    workers = Typed(int)
    live = traitlets.Bool(True)

    def __init__(self, dataset: DatasetFrames, **traits: Any) -> None:
        self.dataset = dataset
        self._snapshot: _Snapshot | None = None
        self._follower: threading.Thread | None = None
        self._generation = 0  # counts snapshots
        self._taken_at = 0.0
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
            snapshot = self._take_snapshot(None if afresh else known)
        except ProfnbError:  # the redraw meets it again, and shows it
            self._snapshot = None
        else:
            if snapshot is known and not (self.tab == "lanes" and snapshot.history.is_running):
                return
            self._snapshot = snapshot
        self._generation += 1
        self._redraw()

    @property
    def _scope(self) -> _Scope:
        start = None if self.start == "" else self.start
        stop = None if self.stop == "" else self.stop
        return _Scope(start, stop, self.source, self.late_after)

    def _take_snapshot(self, before: _Snapshot | None) -> _Snapshot:
        """`before` itself if nothing has changed."""
        dataset, scope = self.dataset, self._scope
        history = dataset.history()
        if before and before.scope != scope and scope.has_slices_of(before.scope):
            survey = before.survey
        else:
            survey = dataset.survey(scope.start, scope.stop, scope.source, before.survey if before else None)
        if before and time.monotonic() - self._taken_at < REBUILD_SECONDS:
            is_same = before.scope == scope and history is before.history and survey.same_as(before.survey)
            if is_same:
                return before
        self._taken_at = time.monotonic()
        notes = []
        if absent := dataset.absent_log():
            notes.append(f"There is no log at {absent} yet.")
        try:
            finished = dataset.finished()
        except ProfnbError as error:
            finished = []
            notes.append(str(error))
        late_after = None if scope.late_after is None else seconds("late_after", scope.late_after)
        slices = survey.slices(history, late_after)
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
            now = self._snapshot = self._take_snapshot(now)
            self._generation += 1
        yield from self._cached("summary", None, lambda: self._summary(now))
        tabs = {
            "calendar": self._calendar,
            "slices": self._slices,
            "sizes": self._sizes,
            "window": self._window,
            "lanes": self._lanes,
        }
        tab_blocks = tabs[one_of(self.tab, TABS, "tab")]
        figure, *rest = self._cached(self.tab, self.workers, lambda: tab_blocks(now))
        yield figure
        if self.epoch is not None:
            yield Card(*self._cached("epoch", (self.epoch, self.workers), lambda: self._drill_down(now)))
        yield from rest

    def _cached(self, key: str, inputs: object, make: Callable[[], Iterator[Block | None]]) -> list[Block | None]:
        return self.memo(key, (self._generation, inputs), lambda: list(make()))

    def _shown_tables(self, blocks: Any = None) -> Iterator[tuple[View, Table]]:
        """The tab's own table is `frame`, although an opened epoch stands above it."""
        return iter(sorted(super()._shown_tables(blocks), key=lambda shown: shown[1].key in ("files", "records")))

    def _open_point(self, point: dict[str, Any]) -> None:
        if point.get("customdata") is not None:
            self.epoch = int(point["customdata"])

    def _open_row(self, row: dict[str, Any]) -> None:
        self.epoch = int(row["epoch"])

    def _epoch_table(self, key: str, rows: pd.DataFrame, *columns: Col | str, empty: str = "Nothing to show.") -> Table:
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
            out_of = f"of {counted(len(now.slices), 'slice')}"
            tiles.append(Tile(state.capitalize(), f"{count:,}", out_of, "worse" if count else ""))
        if status["records"].notna().any():
            skipped = f"{counted(status['skipped'].sum(), 'line')} skipped"
            tiles.append(Tile("Records", f"{status['records'].sum():,}", skipped))
        yield Row(*tiles)

    def _calendar(self, now: _Snapshot) -> Iterator[Block | None]:
        yield Chart("calendar", chart.calendar(now.status, self.dataset.schedule.epoch_seconds), self._open_point)
        if len(now.status):
            yield Note("Click an epoch for its files and first records.")
            counts: list[Col | str] = ["slices", "done", "late", "files", Col("bytes", "Size"), "records", "skipped"]
            errors = [Col("error", wrap=True)] if now.status["error"].notna().any() else []
            yield self._epoch_table("epochs", now.status.iloc[::-1], "state", *counts, *errors)

    def _slices(self, now: _Snapshot) -> Iterator[Block | None]:
        yield Chart("slices", chart.slices(now.slices), self._open_point)
        rows = now.slices.sort_values("state", key=lambda states: states.map(URGENCY), kind="stable")
        lag = Col("lag_ns", "Done after its end", format=trainer_chart.long_duration)
        yield self._epoch_table(
            "slices", rows, "source", "root", "directory", "state", "files", Col("bytes", "Size"), lag
        )

    def _sizes(self, now: _Snapshot) -> Iterator[Block | None]:
        balance = now.survey.balance(self.dataset.workers(self.workers))
        yield Row(Chart("sizes", chart.sizes(now.status), self._open_point), Chart("balance", chart.balance(balance)))
        for source, rows in balance.groupby("source"):
            if (ratio := rows["share"].max() * len(rows)) > UNEVEN:
                by_size = self.dataset[source].source.sharding == "size"
                advice = "Write more, smaller files." if by_size else "Set sharding: size to even it out."
                busiest = rows.loc[rows["share"].idxmax(), "rank"]
                finding = f"In {source}, rank {busiest} reads {ratio:.1f} times the mean"
                if idle := (rows["files"] == 0).sum():
                    finding += f", and {idle:,} of {len(rows):,} workers read nothing"
                yield Note(f"{finding}. {advice}", "warning")
        yield Table(
            "balance", balance, ["source", "rank", "files", Col("bytes", "Size", bar=True), "share"], page_size=10
        )

    def _window(self, now: _Snapshot) -> Iterator[Block | None]:
        rows = self.dataset.window(self.source)
        yield Chart("window", trainer_chart.window(rows, self.dataset.schedule), self._open_point)
        if len(rows):
            if rows["closed"].all():
                yield Note("The trainer has closed; this is its last window.")
            counts: list[Col | str] = ["files", Col("bytes", "Size"), "records", "skipped"]
            yield self._epoch_table(
                "window", rows, "source", "rank", "status", "fetched", *counts, Col("error", wrap=True)
            )

    def _lanes(self, now: _Snapshot) -> Iterator[Block | None]:
        rows, schedule = self.dataset.lanes(self.source), self.dataset.schedule
        if now.scope.start is not None or now.scope.stop is not None:
            rows = rows[rows["epoch"].isin(now.status["epoch"])]
        yield Chart("lanes", trainer_chart.lanes(rows, schedule), self._open_point)
        if rows.empty:
            return
        if not now.history.workers:
            yield Note("Inferred from the progress log and the done files, to the second.")

        def clock(ns: int) -> str:
            return f"{schedule.start(ns // 10**9):%m-%d %H:%M:%S}.{ns // 10**6 % 1000:03}"

        columns: list[Col | str] = [
            "source",
            "rank",
            Col("state", format=lambda state: trainer_chart.LANES[state].label),
            Col("start_ns", "Began", format=clock),
            Col("dur_ns", bar=True, format=trainer_chart.long_duration),
        ]
        longest_waits_first = trainer_chart.waiting_ns(rows).sort_values(ascending=False, kind="stable").index
        yield self._epoch_table("lanes", rows.loc[longest_waits_first], *columns)

    def _drill_down(self, now: _Snapshot) -> Iterator[Block | None]:
        dataset, epoch = self.dataset, self.dataset.schedule.epoch_id(self.epoch)
        files = dataset.files(epoch, self.source, self.workers)
        about = f"id {epoch}, {counted(len(files), 'file')}, {size(files['bytes'].sum())}"
        yield Heading(f"Epoch {epoch_column(dataset.schedule).text(epoch)}", about)
        troubled = now.slices[(now.slices["epoch"] == epoch) & (now.slices["state"] != "done")]
        if len(troubled):
            clauses = [f"{row.root.rstrip('/')}/{row.directory} is {row.state}" for row in troubled[:6].itertuples()]
            if len(troubled) > 6:
                clauses.append(f"and {len(troubled) - 6:,} more")
            yield Note("; ".join(clauses) + ".", "warning")
        columns: list[Col | str] = ["root", "directory", "file", Col("bytes", "Size", bar=True), "rank"]
        listing = Table("files", files, columns, page_size=6, empty="This epoch has no data files.")
        yield Row(listing, self.memo("head", (epoch, self.source, files.values.tolist()), lambda: self._head(epoch)))
        yield Controls(Button("Close epoch", lambda: setattr(self, "epoch", None)))

    def _head(self, epoch: int) -> Block:
        try:
            head = self.dataset.head(epoch, 6, self.source)
        except ProfnbError as error:
            return Note(str(error), "warning")
        hidden = ["file"] if head["source"].nunique() > 1 else ["file", "source"]
        head = head.drop(columns=hidden).map(_printable)
        return Table("records", head, page_size=6, empty="No records.", sortable=False)


class _Live(Toggle):
    def summary(self, view: AnyView) -> str:
        return ""  # a saved page is never live


def _printable(value: Any) -> str:
    if isinstance(value, array):
        value = " ".join(map(str, value[:32]))
    missing = value is None or (isinstance(value, tuple) and not value) or (isinstance(value, float) and value != value)
    return "" if missing else str(value)[:400].encode("utf-8", "replace").decode()
