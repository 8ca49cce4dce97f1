"""The timeline's widget."""

from __future__ import annotations

import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import pandas as pd

from profnb.errors import ProfnbError
from profnb.model.units import counted
from profnb.query.arguments import one_of
from profnb.store import Store
from profnb.store.selection import spell
from profnb.topics.timeline import slices
from profnb.topics.timeline.lanes import Lanes
from profnb.topics.timeline.ranges import pooled, range_totals
from profnb.topics.timeline.tables.bars import Grid
from profnb.topics.timeline.tables.flows import KINDS, flow_file
from profnb.topics.timeline.view import offline, panels
from profnb.topics.timeline.view.canvas import Canvas
from profnb.topics.timeline.view.navigation import Navigation, Row
from profnb.topics.timeline.view.scene import Scene, own
from profnb.ui.blocks import Button, Card, Choice, Control, Controls, Entry, Note
from profnb.ui.delay import Delay
from profnb.ui.page import Block, Html, Page, tag
from profnb.ui.table import TableState

FRAME_PIXELS = 1000
FRAME_PATIENCE_S = 3600
SAVE_AFTER_S = 1.5
MARKER_CONTROLS = 20
ARROW_LABELS = [
    "Of the selection",
    "Op → device",
    "Launch → device",
    "Enqueue → dequeue",
    "Forward → backward",
    "MSTX",
    "Call → task",
]


class TimelineView(Navigation):
    """Every lane of every rank on one time axis. Times are Unix nanoseconds, after a rank's shift.

    Traits, which can be given here, read and set:
        window: the (start_ns, end_ns) on screen; set None to fit everything.
        selection: the selected `slice_id`. Setting it brings the slice into view.
        selected_range, selected_tracks: the range whose statistics show, and its lanes (none: the open ranks').
        search, whole_name, match_case, search_all: the search; without `search_all` only in open ranks.
        ranks, steps: the ranks shown, and the steps to jump to.
        filter, pinned, hidden: text that lanes' names contain (several: with commas), and lists of `track_id`.
        shifts: nanoseconds added to each rank's times. See `align_on` and `align_clocks`.
        markers: dicts with `start_ns`, `end_ns`, `name` and `color`. See `add_marker`.
        arrows: a kind of flow to draw throughout the window.
        baseline, base_step: a profile laid below, and its step that lies on the chosen one. Its ids read `~id`.
        height: in pixels.
    """

    def __init__(self, profile: Store, **traits: Any) -> None:
        self.scene = Scene(profile, self._redraw)
        self._canvas = Canvas(self)
        self._tasks, self._threads, self._asked = {}, [], set()
        self._flow_ranks: list[int] = []
        self._saving = Delay(SAVE_AFTER_S, self._update_static)
        self._aligning = "shifts" not in traits and _clocks_differ(profile)
        every = list(profile.registry.ranks)
        traits.setdefault("search_all", offline.small_ranks(self.scene, every) == every)
        super().__init__(profile, **traits)

    @property
    def frame(self) -> pd.DataFrame:
        """The first table on screen or, if there is none, the bars of the profile's lanes on screen."""
        self.settle(FRAME_PATIENCE_S)
        if any(self._shown_tables()):
            return super().frame
        tracks = [line.node["track"] for line in self._canvas.lines() if line.node.get("track", -1) >= 0]
        frames = [
            slices.bars(
                Lanes.of(self.profile, tracks, rank, None),
                Grid.snapped(*self._own_times(self.window, rank), FRAME_PIXELS),
            )
            for rank in sorted({self.scene.by_track[track]["rank"] for track in tracks} or self.scene.ranks[:1])
        ]
        return pd.concat(frames, ignore_index=True)

    @property
    def detail(self) -> Row | None:
        """`slice_detail` of the selection."""
        if self.selection is None:
            return None
        is_known = self._row and self._row["slice_id"] == self.selection
        return self._read_detail(self._row if is_known and self._row else self.scene.row(self.selection))

    def _own_times(self, span: tuple[int, int], rank: int) -> tuple[int, int]:
        return span[0] - self.scene.shift(rank), span[1] - self.scene.shift(rank)

    def settle(self, timeout: float | None = None) -> None:
        deadline = None if timeout is None else time.monotonic() + timeout
        while running := [thread for thread in (*self._threads, self.scene.worker) if thread and thread.is_alive()]:
            running[0].join(deadline and max(0, deadline - time.monotonic()))
            if running[0].is_alive():
                return
        if timeout is None and self.scene.ranks:  # there may be no kernel later to read the rest
            offline.read_all(self.scene, offline.small_ranks(self.scene, self.scene.ranks))
            self._redraw()

    def was_looked_at(self) -> None:
        """Keep the notebook's saved form as the user left the view; after a pause, since drawing it takes a moment."""
        self._saving.start()

    def _update_static(self) -> None:
        view: Any = self
        while view is not None:
            view._static.update()
            view = view.parent_view

    def content(self) -> Iterator[Block | None]:
        self._asked.clear()
        yield Controls(*self._controls())
        self._configure()
        scene = self.scene
        if not any(map(scene.kinds, scene.ranks)):
            yield Note("This capture has nothing to draw. run.missing() names the profiler options that record it.")
            return
        failure = None
        try:
            self._follow_traits()
        except ProfnbError as error:
            failure = error
        if self._fits or self.window is None:
            with self.quietly():
                self.window = scene.extent
        yield self._canvas
        scene.want(self._canvas.wanted())
        if failure:
            raise failure
        for text in [*dict.fromkeys(list(scene.errors.values()))][:3]:
            yield Note(scene.profile.without_location(text), "error")
        if self.markers:
            yield Controls(*(MarkerControl(self, i) for i in range(len(self.markers))[-MARKER_CONTROLS:]))
        self._canvas.linked, self._canvas.found = ([], []), ""
        hits = list(self._hit_blocks()) if self.search else []
        if self.selected_range:
            yield from self._range_blocks(self.selected_range)
        if self._row:
            yield Card(*self._detail_blocks(self._row))
        yield from hits

    def _controls(self) -> Iterator[Control | None]:
        yield self.rank_picker()
        yield self.step_picker()
        if self.profile.has("step"):
            yield Button("‹ Step", partial(self.next_step, -1))
            yield Button("Step ›", self.next_step)
        yield Entry("filter", "Lanes", "Filter lanes", 9, instant=True)
        yield ArrowChoice("arrows", "Arrows", dict(zip(["", *KINDS], ARROW_LABELS, strict=True)), "list")
        yield self.compare_toggle()
        if self.base is not None and self.base.has("step"):
            yield Entry("base_step", "Baseline step", "in order", 6)
        if self.shifts:
            yield Button("Undo shifts", partial(setattr, self, "shifts", {}))
        elif len({rank.source.host_id for rank in self.profile.registry}) > 1:
            yield Button("Align clocks", self.align_clocks)
        if self.hidden:
            yield Button(f"Show {counted(len(self.hidden), 'hidden lane')}", partial(setattr, self, "hidden", []))

    def _follow_traits(self) -> None:
        """Do what changed traits ask for. Whatever has to wait for lanes is tried again at the next drawing."""
        scene = self.scene
        if self._aligning and (offsets := self.soon("clocks", None, self._clock_offsets)) is not None:
            with self.quietly():
                scene.shifts = self.shifts = self.shifts or self._around_anchor(offsets)
            self._aligning = False
        self._show_steps()
        scene.base_shift = self._base_shift() if scene.baseline else 0
        if self._row and (self._row["slice_id"] != self.selection or self._row["track_id"] not in scene.by_track):
            self._row = None
        if self.selection is not None and self._row is None:
            if row := self.soon("row", (self.selection, scene.baseline), partial(scene.row, self.selection)):
                self._select(row, bring=True)
        elif (
            self._target
            and (rows := self.soon("target", self._target, partial(self._find_target, *self._target))) is not None
        ):
            self._target = None
            self._select(next(iter(rows), None), bring=True)
        if self.arrows and one_of(self.arrows, KINDS, "arrows"):
            ranks = self.open_ranks[: offline.MAX_RANKS]
            self._flow_ranks = self.soon("flows", (ranks, scene.baseline), partial(self._build_flows, ranks)) or []

    def _build_flows(self, ranks: list[int]) -> list[int]:
        for rank in ranks:
            self.scene.store(rank).per_rank(flow_file, ranks=own(rank), label="Reading flows")
            for kind in {"stream", "comm", "framework", "cann", "mstx"}.intersection(self.scene.kinds(rank)):
                self.scene.load(kind, rank)
        return ranks

    def _detail_blocks(self, row: Row) -> Iterator[Block | None]:
        scene, key = self.scene, (row["slice_id"], self.scene.baseline)
        detail = self.soon("detail", key, partial(self._read_detail, row))
        linked = detail and self.soon("chain", key, partial(self._read_chain, detail))
        yield from panels.detail_blocks(detail or row, scene.place(row)[0] - scene.origin_ns)
        can_align = row["kind"] == "comm" and len(scene.store(row["rank"]).registry) > 1
        align = Button("Align ranks on this op", self.align_on) if can_align else None
        yield Controls(Button("Find this name", partial(self._search_for, row)), align)
        if not detail or not linked:
            yield Note("Reading its links…" if detail else "Reading its details…")
        elif len(linked[0]) > 1:
            self._canvas.linked = linked[:2]
            yield panels.chain_table(linked[0], scene.origin_ns - scene.shift(row["rank"]), self.go_to)
            yield Note(f"And {linked[2]:,} more: see run.flows(slice_id=…).") if linked[2] else None
        yield from panels.measured_blocks(detail or {})

    def _search_for(self, row: Row) -> None:
        self.search, self.whole_name = row["name"], True

    def _range_blocks(self, span: tuple[int, int]) -> Iterator[Block]:
        scene, tracks = self.scene, self.selected_tracks
        ranks = {scene.part_of(track, "track")[0] for track in tracks if track >= 0 or scene.baseline}
        spans = {rank: self._own_times(span, rank) for rank in sorted(ranks or self.open_ranks)}
        for side in ("", "Baseline"):
            if chosen := {rank: times for rank, times in spans.items() if (rank < 0) == bool(side)}:
                inputs = chosen, tracks, scene.baseline
                stats = self.soon(f"range{side}", inputs, partial(self._range_stats, chosen, tracks))
                if stats is None:
                    yield Note("Adding up the range…")
                else:
                    yield from panels.range_blocks(stats, side, span, self._search_for)

    def _range_stats(self, spans: dict[int, tuple[int, int]], tracks: list[int]) -> pd.DataFrame:
        parts = []
        for rank, span in spans.items():
            ids = [own(track) for track in tracks if (track < 0) == (rank < 0)] or None
            lanes = Lanes.of(self.scene.store(rank), ids, own(rank), None, lambda family: not family.derived)
            parts += lanes.each(range_totals, lanes.pick(*(max(0, time) for time in span)))
        return pooled(parts)

    def _hit_blocks(self) -> Iterator[Block]:
        hits = self._search()
        if hits is None:
            self._canvas.found = "Searching…"
            return
        if self._pending_hit:
            self._step_through(hits, self._pending_hit)
        before, is_hit = self._hit_number(hits) if self._row else (0, False)
        self._canvas.found = f"{before + 1:,} of {hits.total:,}" if is_hit else counted(hits.total, "hit")
        if hits.total:
            if hits is not self._listed_hits:
                self._listed_hits, self._tables["hits"] = hits, TableState()
            yield self.memo("hits", hits, lambda: panels.hits_table(hits, self.scene.origin_ns, self.go_to))
        if len(self.profile.registry) > 1:
            searched = f"Searched rank{'s' * (len(hits.lanes.ranks) > 1)} {spell(hits.lanes.ranks)}"
            yield Note(f"{searched}: {panels.hit_counts(hits) or 'no hits'}.")


class ArrowChoice(Choice):
    def summary(self, view: Any) -> str:
        return ""  # they are drawn only with a kernel


class MarkerControl(Control):
    """A marker's name, which can be edited, and buttons to go to it and to remove it."""

    def __init__(self, view: TimelineView, index: int) -> None:
        super().__init__(f"marker {index}", "")
        self.view, self.index, self.marker = view, index, view.markers[index]

    def summary(self, view: Any) -> str:
        return f"{self.marker['name']}: {panels.instant(self.marker['start_ns'] - self.view.scene.origin_ns)}"

    def html(self, page: Page) -> Html:
        rename = page.action(f"{self.trait} name", lambda name: self._replace(self.marker | {"name": name}))
        name = tag("input", type="text", value=self.marker["name"], data_action=rename, aria_label="Marker", size=12)
        buttons = Button("Go", self._go, f"{self.trait} go"), Button("×", self._replace, f"{self.trait} remove")
        return tag("span", name, page.render(buttons), class_="pn-buttons", title=self.summary(self.view))

    def _replace(self, *markers: Row) -> None:
        self.view.markers = [*self.view.markers[: self.index], *markers, *self.view.markers[self.index + 1 :]]

    def _go(self) -> None:
        start, end = self.marker["start_ns"], self.marker["end_ns"]
        pad = (end - start) // 4 or (self.view.window[1] - self.view.window[0]) // 2
        self.view.window = start - pad, end + pad


def _clocks_differ(profile: Store) -> bool:
    """Whether hosts' captures do not even overlap, so that on one axis each would be a sliver."""
    sources = [rank.source for rank in profile.registry if rank.source.start_ns and rank.source.end_ns]
    if len({source.host_id for source in sources}) < 2 or not profile.has("comm_op"):
        return False
    return max(source.start_ns or 0 for source in sources) > min(source.end_ns or 0 for source in sources)
