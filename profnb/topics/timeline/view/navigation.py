"""Moving about the timeline: windows, steps, slices, hits, links and the alignment of ranks."""

from __future__ import annotations

import bisect
from typing import Any

import traitlets

from profnb.errors import ProfnbError
from profnb.store.selection import choose, is_all
from profnb.topics.communication.clocks import clock_offsets
from profnb.topics.timeline import drawing
from profnb.topics.timeline.detail import detailed
from profnb.topics.timeline.flows import chain
from profnb.topics.timeline.lanes import Lanes
from profnb.topics.timeline.search import Hits
from profnb.topics.timeline.view.scene import Scene, own, recorded_span, signed
from profnb.topics.timeline.view.state import TimelineState
from profnb.topics.timeline.view.tree import Shape, Tree

Row = dict[str, Any]
LINKED_SLICES = 24
VISIBLE_SHARE = 1 / 400  # of the window: a narrower slice is zoomed in on
REVEALED_NS = 1000


class Navigation(TimelineState):
    scene: Scene
    _fits = True  # the window follows the lanes as they are read, until someone moves it
    _moves = 0  # counts the moves that did not come from the browser
    _focus: tuple[int, str, int] = (0, "", 0)  # a count, and the node and depth to scroll to
    _top = ""  # the node at the top of the screen
    _row: Row | None = None  # the selected slice
    _target: tuple[Any, ...] | None = None  # a slice to select once it is found
    _revealed: tuple[int, int] | None = None  # a range that is shaded until the next selection
    _pending_hit = 0  # a move through the hits that waits for the search
    _shown_steps: str | None = None  # those that the window was last moved to
    _listed_hits: Hits | None = None
    _anchor: int | None = None  # the rank that stays put when clocks are aligned

    @property
    def tree(self) -> Tree:
        return Tree(self.scene, Shape(self.filter, frozenset(self.hidden), tuple(self.pinned)))

    @property
    def open_ranks(self) -> list[int]:
        tree = self.tree
        opened = [rank for rank in self.scene.ranks if self.expanded.get(str(rank), tree.opens(rank))]
        return opened if opened and opened[0] >= 0 else [self.scene.ranks[0], *opened]

    @traitlets.observe("window")
    def _window_was_set(self, change: Any) -> None:
        if not self.is_quiet:
            self._fits, self._moves = change.new is None, self._moves + 1

    def _move(self, start: int, end: int, margin: float = 0.0) -> None:
        pad = int((end - start) * margin)
        with self.quietly():
            self.window = start - pad, end + pad
        self._fits, self._moves = False, self._moves + 1

    def reveal(
        self, rank: int | None = None, start_ns: int | None = None, end_ns: int | None = None, search: str = ""
    ) -> None:
        """Open a rank, show a range of its own times, and select the first slice there whose name has `search`."""
        with self.batch():
            if rank is not None:
                rank = self.profile.pick_ranks(rank)[0]
                if rank not in (shown := self.profile.pick_ranks(self.ranks or None)):
                    self.ranks = sorted([*shown, rank])
                self.expanded = {**self.expanded, str(rank): True}
                self._anchor, self._top, self._focus = rank, str(rank), (self._focus[0] + 1, str(rank), -1)
            self.selection, self.search, self.whole_name = None, search, False
            if start_ns is not None:
                shift, length = self.scene.shift(rank or 0), 0 if end_ns is None else int(end_ns) - int(start_ns)
                start, pad = int(start_ns) + shift, max(length * (2 if search else 0.25), REVEALED_NS)
                self._move(start - int(pad), start + max(length, 0) + int(pad))
                self.selected_tracks = []
                self._revealed = None if search else (start, start + max(length, 0))
            self._target = (rank, start_ns, end_ns, search) if search else None
            self.refresh()

    def _find_target(self, rank: int | None, start_ns: int | None, end_ns: int | None, text: str) -> list[Row]:
        """Device lanes are tried first: they are quicker to build, and what tables are about."""
        for kinds in ("stream", "comm", None):
            lanes = Lanes.of(self.profile, None, self.scene.ranks[0] if rank is None else rank, kinds)
            hits = Hits(lanes, lanes.pick(start_ns, end_ns, text=text))
            if hits.total:
                at = 0 if start_ns is None else hits.position(int(start_ns))
                return [self._hit(hits, at if at < hits.total else 0)]
        return []

    def _hit(self, hits: Hits, position: int) -> Row:
        return self._located(hits.run(position, 1).to_dict("records")[0])

    def _located(self, row: Row) -> Row:
        return self.scene.row(int(row["slice_id"]), (int(row["start_ns"]),) * 2)

    def _select(self, row: Row | None, *, bring: bool = False) -> None:
        self._row, self._revealed = row, None
        with self.quietly():
            self.selection = row and row["slice_id"]
            if row and bring:
                self._bring(row)

    def go_to(self, row: Row) -> None:
        """Select a slice, given as a row with its `slice_id` and `start_ns`, and bring it into view."""
        with self.batch():
            self._select(self._located(row), bring=True)
            self.refresh()

    def _bring(self, row: Row) -> None:
        (start, end), (first, last) = self.scene.place(row), self.window or self.scene.extent
        span = last - first
        if end - start < span * VISIBLE_SHARE:
            span = min(span, max((end - start) * 12, REVEALED_NS))
        if span < last - first or not (first <= start <= last and (end <= last or end - start > span)):
            left = start - max(span - (end - start), span // 5) // 2
            self._move(left, left + span)
        if row["rank"] not in self.scene.ranks and row["rank"] >= 0:
            self.ranks = sorted([*self.profile.pick_ranks(self.ranks), row["rank"]])
            self._configure()
        lane = self.scene.by_track[row["track_id"]]
        if not self.tree.path(lane):
            self.filter, self.hidden = "", [track for track in self.hidden if track != row["track_id"]]
        path = self.tree.path(lane)
        if row["track_id"] not in self.pinned:
            self.expanded = {**self.expanded, **{node["key"]: True for node in path[:-1]}}
        if row["depth"]:
            self.expanded = {**self.expanded, path[-1]["key"]: True}
        self._top, self._focus = path[max(0, len(path) - 2)]["key"], (self._focus[0] + 1, path[-1]["key"], row["depth"])

    def _configure(self) -> None:
        """Make the scene follow the traits."""
        base = self.base
        for store in filter(None, [self.profile, base]):
            store.need_times()
        ranks = self.profile.pick_ranks(self.ranks or None)
        shared = [rank for rank in ranks if base and rank in base.registry.ranks and not is_all(self.ranks)]
        self.scene.show(ranks, base, base.pick_ranks(shared or None) if base else [])
        self.scene.shifts = self.shifts

    def _steps_of(self, rank: int) -> dict[int, tuple[int, int]]:
        store = self.scene.store(rank)
        return self.memo(f"steps {rank < 0}", (store.key, rank), lambda: drawing.step_bounds(store, own(rank)))

    def _show_steps(self) -> None:
        if self.steps == self._shown_steps:
            return
        if not is_all(self.steps):
            rank = self.open_ranks[0]
            bounds, shift = self._steps_of(rank), self.scene.shift(rank)
            times = [time + shift for step in choose(self.steps, bounds, "step") for time in bounds[step]]
            self._move(min(times), max(times), 0.02)
        elif self._shown_steps is not None:
            self._fits, self._moves = True, self._moves + 1
        self._shown_steps = self.steps

    def next_step(self, by: int = 1) -> None:
        """Show the step that is `by` steps from the one in the middle of the window."""
        rank = self.open_ranks[0]
        if bounds := self._steps_of(rank):
            starts = [start for start, _ in bounds.values()]
            at = -1 if self._fits else bisect.bisect(starts, sum(self.window) // 2 - self.scene.shift(rank)) - 1
            with self.batch():
                self.steps = list(bounds)[min(max(at + by, 0), len(bounds) - 1)]
                self._shown_steps = None
                self.refresh()

    def _base_shift(self) -> int:
        """Lays a step of the baseline on the chosen step: `base_step`, else the same in order."""
        first, base_first = self.scene.ranks[0], next(rank for rank in self.scene.ranks if rank < 0)
        ours, theirs = self._steps_of(first), self._steps_of(base_first)
        if not (ours and theirs):
            return self.scene.origin_ns - recorded_span(self.scene.store(base_first))[0]
        step = choose(self.steps, ours, "step")[0]
        other = list(theirs)[min(list(ours).index(step), len(theirs) - 1)]
        if self.base_step:
            other = choose(self.base_step, theirs, "baseline step")[0]
        return ours[step][0] - theirs[other][0]

    def _search(self) -> Hits | None:
        """None while it is under way."""
        ranks = [rank for rank in (self.scene.ranks if self.search_all else self.open_ranks) if rank >= 0]
        options = {"text": self.search, "whole": self.whole_name, "match_case": self.match_case}
        lanes = Lanes.of(self.profile, None, ranks, None, lambda family: family.searched)
        return self.soon("search", (ranks, options), lambda: Hits(lanes, lanes.pick(None, None, **options)))

    def _hit_number(self, hits: Hits) -> tuple[int, bool]:
        """How many hits come before the selection, or else the window; and whether the selection is one."""
        if (row := self._row) is None or row["rank"] < 0:
            return hits.position(self.window[0] - self.scene.shift(self.open_ranks[0])), False

        def place() -> tuple[int, bool]:
            before = hits.position(row["start_ns"], row["slice_id"])
            return before, hits.position(row["start_ns"], row["slice_id"] + 1) > before

        return self.memo("hit number", (hits, row["slice_id"]), place)

    def next_hit(self, by: int = 1) -> None:
        """Select the next slice that `search` finds or, with -1, the previous one."""
        with self.batch():
            self._pending_hit = by if self.search else 0
            self.refresh()

    def _step_through(self, hits: Hits, by: int) -> None:
        self._pending_hit = 0
        if hits.total:
            before, is_hit = self._hit_number(hits)
            position = (before + by - (by > 0 and not is_hit)) % hits.total
            self._select(row := self._hit(hits, position), bring=True)
            self.memo("hit number", (hits, row["slice_id"]), lambda: (position, True))

    def _read_detail(self, row: Row) -> Row:
        return signed(detailed(self.scene.store(row["rank"]), signed(row, row["rank"])), row["rank"])

    def _read_chain(self, detail: Row) -> tuple[list[Row], list[tuple[int, int]], int]:
        rank = detail["rank"]
        rows, arrows, left_out = chain(self.scene.store(rank), signed(detail, rank), LINKED_SLICES)
        for kind in {row["kind"] for row in rows}:
            self.scene.load(kind, rank)
        return [signed(row, rank) for row in rows], [(~a, ~b) if rank < 0 else (a, b) for a, b in arrows], left_out

    def follow(self, by: int = 1) -> None:
        """Select the slice that the selection's arrow leads to or, with -1, comes from."""
        if self._row:
            rows, arrows, _ = self._read_chain(self._read_detail(self._row))
            ends = [pair[by > 0] for pair in arrows if pair[by < 0] == self.selection]
            ends = ends or [b for _, b in arrows[-1:] if by < 0 and all(self.selection not in pair for pair in arrows)]
            for row in rows:
                if ends[:1] == [row["slice_id"]]:
                    self.go_to(row)

    def add_marker(self, start_ns: int, name: str = "", end_ns: int | None = None, color: str = "") -> None:
        """Mark a time on the axis or, with `end_ns`, a range."""
        self.markers = [*self.markers, {"name": name, "start_ns": start_ns, "end_ns": end_ns, "color": color}]

    def align_on(self, slice_id: int | None = None) -> None:
        """Shift the ranks so that a communication op, by default the selected one, ends at one time on all."""
        chosen = self.selection if slice_id is None else slice_id
        detail = self._read_detail(self.scene.row(chosen)) if chosen is not None else {}
        if detail.get("kind") != "comm":
            raise ProfnbError("Ranks are aligned on a communication op. Select one, or give its slice_id.")
        rank, end = detail["rank"], self.scene.place(detail)[1]
        ranks = [own(other) for other in self.scene.ranks if (other < 0) == (rank < 0)]
        ends = drawing.collective_ends(self.scene.store(rank), signed(detail, rank), ranks)
        base = self.scene.base_shift * (rank < 0)
        self.shifts = {**self.shifts, **{~r if rank < 0 else r: end - at - base for r, at in ends.items()}}

    def align_clocks(self) -> None:
        """Shift the ranks by `clock_offsets()`, so that the hosts' clocks agree."""
        self.shifts = self._around_anchor(self._clock_offsets())

    def _clock_offsets(self) -> dict[int, int]:
        offsets = clock_offsets(self.profile)
        return dict(offsets[["rank", "offset_ns"]].dropna().to_numpy().tolist())

    def _around_anchor(self, offsets: dict[int, int]) -> dict[int, int]:
        anchor = self.scene.ranks[0] if self._anchor is None else self._anchor
        common = self.scene.shift(anchor) - offsets.get(anchor, 0)
        return {rank: offset + common for rank, offset in offsets.items() if offset + common}
