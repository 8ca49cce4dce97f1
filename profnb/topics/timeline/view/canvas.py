"""The block with the picture: its state for the browser, and the answers to the browser's requests."""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import dropwhile
from typing import TYPE_CHECKING, Any

from profnb.topics.timeline.chart import LABEL_INK, PALETTE
from profnb.topics.timeline.flows import arrows_in
from profnb.topics.timeline.tables.families import NUMBER_BITS
from profnb.topics.timeline.view import offline, strips
from profnb.topics.timeline.view.picture import Picture
from profnb.topics.timeline.view.scene import Part, own, signed
from profnb.topics.timeline.view.tree import METRICS, URGENCY, Line, unfolded, wanted_by
from profnb.ui.base import Reply
from profnb.ui.page import FILE_BUDGET, Html, Page

if TYPE_CHECKING:
    from profnb.topics.timeline.view.view import TimelineView

REPLY_BYTES = 950_000
HEAD_PIXELS = 50
MAX_ARROWS = 500
#: The traits that the browser sets as they are.
SETTABLE = {"expanded", "pinned", "hidden", "search", "whole_name", "match_case", "search_all", "height"}


class Canvas:
    def __init__(self, view: TimelineView) -> None:
        self.view, self.scene = view, view.scene
        self.linked: tuple[list[dict[str, Any]], list[tuple[int, int]]] = [], []
        self.found = ""  # what the search box says
        self.seen_by_browser: list[Part] | None = None
        self._counts: dict[str, tuple[object, int]] = {}

    def lines(self) -> list[Line]:
        """The rows on screen."""
        view, tree = self.view, self.view.tree
        lines = list(unfolded(tree.pinned(), view.expanded))
        top_rank = self.scene.by_track.get(int(view._top[1:]), {}).get("rank") if view._top[:1] == "#" else None
        top = view._top.split("/")[0] if top_rank is None else str(top_rank)
        ranks = list(dropwhile(lambda rank: str(rank) != top, self.scene.ranks)) or self.scene.ranks
        first = list(tree.lines(view.expanded, ranks[:1]))
        scrolled = list(dropwhile(lambda line: line.node["key"] != view._top, first[1:]))
        room = view.height - HEAD_PIXELS - sum(line.height for line in lines)
        for part in (first[:1], scrolled or first[1:], tree.lines(view.expanded, ranks[1:])):
            for line in part:
                if room <= 0:
                    return lines
                lines.append(line)
                room -= line.height
        return lines

    def wanted(self) -> list[Part]:
        """What the screen needs read: as the browser last said, or else as far as Python knows the screen."""
        scene = self.scene
        parts = wanted_by(self.lines()) if self.seen_by_browser is None else self.seen_by_browser
        places = {rank: i for i, rank in enumerate(dict.fromkeys(rank for rank, _ in parts))}
        parts = sorted(parts, key=lambda p: (URGENCY.index(p[1]) > URGENCY.index("overlap"), places[p[0]]))
        pinned = [scene.part_of(track, "track") for track in self.view.pinned if track >= 0 or scene.baseline]
        overview = wanted_by([Line(self.view.tree.rank(scene.ranks[0]), 0, False)])
        shown = set(scene.ranks)
        return [*pinned, *(part for part in parts if part[0] in shown), *overview]

    def html(self, page: Page) -> Html:
        view, scene = self.view, self.scene
        window = view.window or scene.extent
        if page.mode == "static":
            marks = [(marker["start_ns"], marker["end_ns"], marker["name"]) for marker in view.markers]
            spans = [view.selected_range, view._revealed, view._row and scene.place(view._row)]
            return Picture(scene, self.lines(), window).html([*marks, *((*span, "") for span in spans if span)])
        extra = {}
        if page.mode == "export" and page.budget >= FILE_BUDGET // 4:
            extra = offline.for_file(view.tree, view.open_ranks, window, int(page.budget * 0.95))
        elif page.mode == "export":
            extra = offline.for_notebook(view.tree, self.lines(), window, int(page.budget * 0.95))
        return page.mount("timeline", "timeline.js", self._state() | extra, self.answer, class_="pn-timeline")

    def _changes(self, name: str, value: object) -> int:
        """How often a value has changed."""
        last, count = self._counts.get(name, (value, 0))
        self._counts[name] = value, (count := count + (value != last))
        return count

    @property
    def _epoch(self) -> int:
        """Strips of another epoch lie elsewhere on the axis, or show another baseline."""
        scene = self.scene
        return self._changes("epoch", (scene.shifts, scene.base_shift, scene.baseline))

    @property
    def _shape(self) -> int:
        return self._changes("shape", (self.view.tree.shape, self.scene.ranks, self._epoch))

    def _relative(self, span: Any) -> list[int] | None:
        return span and [time - self.scene.origin_ns for time in span]

    def _bar(self, row: dict[str, Any]) -> dict[str, Any]:
        times = self._relative(self.scene.place(row))
        return {"id": row["slice_id"], "track": row["track_id"], "depth": row["depth"], "span": times}

    def _state(self) -> dict[str, Any]:
        view, (rows, arrows) = self.view, self.linked
        return {
            **{name: getattr(view, name) for name in sorted(SETTABLE)},
            "look": METRICS | {"palette": PALETTE, "ink": LABEL_INK},
            "extent": self._relative(self.scene.extent),
            "window": self._relative(view.window or self.scene.extent),
            "moves": view._moves,
            "fits": view._fits,
            "focus": view._focus,
            "top": view._top,
            "version": [self._shape, len(self.scene.log)],
            "epoch": self._epoch,
            "severalRanks": sum(rank >= 0 for rank in self.scene.ranks) > 1,
            "found": self.found,
            "selected": view._row and self._bar(view._row),
            "linked": {"bars": [self._bar(row) for row in rows], "arrows": arrows},
            "arrows": view.arrows and f"{view.arrows} {view._flow_ranks}",
            "range": self._relative(view.selected_range or view._revealed),
            "rangeTracks": view.selected_tracks if view.selected_range else [],
            "markers": [
                {"name": m["name"], "color": m["color"], "span": self._relative((m["start_ns"], m["end_ns"]))}
                for m in view.markers
            ],
        }

    def answer(self, request: dict[str, Any]) -> Any:
        handler: Callable[..., Any] = getattr(self, f"on_{request.pop('do')}")
        return handler(**request)

    def _times(self, span: list[float]) -> tuple[int, int]:
        return self.scene.origin_ns + math.floor(span[0]), self.scene.origin_ns + math.ceil(span[1])

    def on_tree(self, version: list[int]) -> Reply:
        """The ranks that changed since the browser's version."""
        scene, tree = self.scene, self.view.tree
        now = [self._shape, len(scene.log)]
        changed = set(scene.ranks if version[0] != now[0] else scene.log[version[1] : now[1]])
        ranks = [tree.rank(rank) for rank in scene.ranks if rank in changed]
        return Reply({"version": now, "whole": version[0] != now[0], "ranks": ranks, "pinned": tree.pinned()}, [])

    def on_want(self, parts: list[list[Any]]) -> None:
        self.seen_by_browser = [(rank, kind) for rank, kind in parts]
        self.scene.want(self.wanted())

    def on_strips(self, items: list[strips.Item], span: list[float], width: float) -> Reply:
        found = strips.read(self.scene, items, self._times(span), min(width, strips.MAX_WIDTH))
        header, buffers = strips.pack(found, self.scene.origin_ns, REPLY_BYTES)
        return Reply(header | {"epoch": self._epoch}, buffers)

    def on_arrows(self, ranks: list[int], span: list[float]) -> Reply:
        """The arrows of the chosen kind in a window, unless they are too many to read."""
        scene, bars, pairs, total = self.scene, [], [], 0
        for rank in set(ranks).intersection(self.view._flow_ranks):
            window = [time - scene.shift(rank) for time in self._times(span)]
            count, ends, arrows = arrows_in(scene.store(rank), own(rank), self.view.arrows, window, MAX_ARROWS - total)
            total += count
            bars += [self._bar(signed(row, rank)) for row in ends]
            pairs += [(~a, ~b) if rank < 0 else (a, b) for a, b in arrows]
        note = f"{total:,} arrows: zoom in to see them." * (total > MAX_ARROWS)
        return Reply({"bars": [] if note else bars, "arrows": [] if note else pairs, "note": note}, [])

    def on_look(self, span: list[float], top: str, moves: int, fits: bool) -> None:
        """The user panned, zoomed or scrolled; ignored if Python has moved the window since."""
        view = self.view
        if moves == view._moves:
            with view.quietly():
                view.window, view._top, view._fits = self._times(span), top, fits
            view.was_looked_at()

    def on_set(self, traits: dict[str, Any]) -> None:
        for name in SETTABLE & traits.keys():
            setattr(self.view, name, traits[name])

    def on_select(self, track: int | None = None, number: int = 0, near: list[float] | None = None) -> None:
        view, row = self.view, None
        if track is not None and near:
            slice_id = (own(track) >> NUMBER_BITS << NUMBER_BITS) + number
            first, last = (time - self.scene.shift(self.scene.by_track[track]["rank"]) for time in self._times(near))
            row = self.scene.row(~slice_id if track < 0 else slice_id, (first, last))
        view._select(row)
        view.selected_range = None
        view.refresh()

    def on_range(self, span: list[float], tracks: list[int]) -> None:
        self.view._select(None)
        self.view.selected_range, self.view.selected_tracks = self._times(span), tracks

    def on_hit(self, by: int, search: str) -> None:
        self.view.search = search
        self.view.next_hit(by)

    def on_follow(self, by: int) -> None:
        self.view.follow(by)

    def on_mark(self, time: float | None) -> None:
        """At a time or, without one, on what is selected."""
        view = self.view
        span = view.selected_range or (view._row and self.scene.place(view._row))
        if time is not None:
            view.add_marker(self.scene.origin_ns + round(time))
        elif span:
            view.add_marker(span[0], view._row["name"][:40] if view._row else "", span[1])

    def on_shift(self, rank: int, by: float) -> None:
        self.view.shifts = {**self.view.shifts, rank: self.view.shifts.get(rank, 0) + round(by)}
