"""The block with the picture, and the state as the browser gets it. Its times count from the scene's origin."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from profnb.topics.timeline.chart import LABEL_INK, PALETTE
from profnb.topics.timeline.flows import Chain
from profnb.topics.timeline.view import offline
from profnb.topics.timeline.view.picture import Picture
from profnb.topics.timeline.view.scene import Scene
from profnb.topics.timeline.view.state import Row, Span, State
from profnb.topics.timeline.view.tree import METRICS, Tree
from profnb.ui.page import FILE_BUDGET, Html, Page

#: The traits that the browser gets and sets as they are.
SETTABLE = ("expanded", "pinned", "hidden", "search", "whole_name", "match_case", "search_all", "height")


@dataclass
class Overlay:
    """What background work has added to the picture so far."""

    found: str = ""  # what stands beside the search box
    linked: Chain = field(default_factory=lambda: Chain([], [], 0))
    arrow_ranks: list[int] = field(default_factory=list)  # those whose flows are built
    is_reading: bool = False


@dataclass
class Canvas:
    """`current` gives the state, which a pan changes without a new drawing."""

    scene: Scene
    current: Callable[[], State]
    overlay: Overlay
    answer: Callable[[dict[str, Any]], Any]

    def html(self, page: Page) -> Html:
        scene, state = self.scene, self.current()
        tree, window = Tree(scene, state), state.window or scene.extent(state)
        if page.mode == "static":
            marks = [(marker["start_ns"], marker["end_ns"], marker["name"]) for marker in state.markers]
            spans = [state.selected_range, state.shaded, state.on_axis(state.row) if state.row else None]
            return Picture(tree, window).html([*marks, *((*span, "") for span in spans if span)])
        data = message(scene, state, self.overlay)
        if page.mode == "export":
            helping = offline.for_file if page.budget >= FILE_BUDGET // 4 else offline.for_notebook
            data |= helping(tree, window, int(page.budget * 0.95))
        return page.mount("timeline", "timeline.js", data, self.answer, class_="pn-timeline")


def epoch(scene: Scene, state: State) -> int:
    """Strips of another epoch lie elsewhere on the axis, or show another baseline or trail."""
    return _number(state.shifts, state.base_shift, scene.baselines, state.walk and state.walk.trail.serial)


def version(scene: Scene, state: State) -> list[int]:
    """Of the tree: its shape, and how many parts were read."""
    return [_number(state.filter, state.hidden, state.pinned, state.ranks, epoch(scene, state)), len(scene.log)]


def _number(*values: object) -> int:
    return zlib.crc32(ascii(values).encode())


def relative(scene: Scene, span: Span | None) -> list[int] | None:
    return None if span is None else [time - scene.origin_ns for time in span]


def bar(scene: Scene, state: State, row: Row) -> dict[str, Any]:
    span = relative(scene, state.on_axis(row))
    return {"id": row["slice_id"], "track": row["track_id"], "depth": row["depth"], "span": span}


def message(scene: Scene, state: State, overlay: Overlay) -> dict[str, Any]:
    extent = scene.extent(state)
    markers = [
        {"name": m["name"], "color": m["color"], "span": relative(scene, (m["start_ns"], m["end_ns"]))}
        for m in state.markers
    ]
    has_panel = state.selection is not None or state.selected_range or state.notice or state.target
    return {
        **{name: getattr(state, name) for name in SETTABLE},
        "look": METRICS | {"palette": PALETTE, "ink": LABEL_INK},
        "version": version(scene, state),
        "epoch": epoch(scene, state),
        "reading": overlay.is_reading,
        "extent": relative(scene, extent),
        "window": relative(scene, state.window or extent),
        "moves": state.moves,
        "fits": state.fits,
        "focus": state.focus,
        "top": state.top,
        "severalRanks": len(state.own_ranks) > 1,
        "soughtName": state.search if state.sought_kind else None,
        "found": overlay.found,
        "selected": state.row and bar(scene, state, state.row),
        "linked": {"bars": [bar(scene, state, row) for row in overlay.linked.rows], "arrows": overlay.linked.arrows},
        "arrows": state.arrows and f"{state.arrows} {overlay.arrow_ranks}",
        "range": relative(scene, state.selected_range or state.shaded),
        "rangeTracks": state.selected_tracks if state.selected_range else [],
        "rangeKeys": state.range_keys if state.selected_range else None,
        "markers": markers,
        "hasTrail": state.walk is not None,
        "trailBar": _stop_bar(scene, state),
        "panel": _number(state.selection, state.selected_range, state.notice) if has_panel or state.walk else None,
    }


def _stop_bar(scene: Scene, state: State) -> dict[str, Any] | None:
    """Where the user is, on the trail's own lane."""
    if state.walk is None or (track := state.walk.trail.track_of(state.walk.stop)) is None:
        return None
    place = state.walk.trail.places[state.walk.stop]
    start = (place.start_ns or 0) + state.shift(place.rank)
    end = max(start, (place.end_ns or 0) + state.shift(place.rank))
    return {"track": track, "depth": 0, "span": relative(scene, (start, end))}
