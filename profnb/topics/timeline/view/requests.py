"""What the browser asks: `READS` answer with data, and `CHANGES` give the next state."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from profnb.topics.timeline.flows import arrows_in
from profnb.topics.timeline.tables.families import NUMBER_BITS
from profnb.topics.timeline.view import canvas, moves, strips
from profnb.topics.timeline.view.scene import Scene, like, own, signed_chain
from profnb.topics.timeline.view.state import Focus, Span, State
from profnb.topics.timeline.view.traits import checked_marker
from profnb.topics.timeline.view.tree import Tree, rank_of
from profnb.ui.base import Reply

REPLY_BYTES = 950_000
MAX_ARROWS = 500
MARKER_CHARACTERS = 40


def _times(scene: Scene, span: list[float]) -> Span:
    start = math.floor(span[0])
    return scene.origin_ns + start, scene.origin_ns + max(math.ceil(span[1]), start + 1)


def read_tree(scene: Scene, state: State, version: list[int]) -> Reply:
    """The ranks that changed since the browser's version."""
    tree, now = Tree(scene, state), canvas.version(scene, state)
    is_whole = version[0] != now[0]
    changed = set(state.ranks if is_whole else scene.log[version[1] : now[1]])
    ranks = [tree.rank(rank) for rank in state.ranks if rank in changed]
    return Reply({"version": now, "whole": is_whole, "ranks": ranks, "pinned": tree.pinned()}, [])


def read_strips(scene: Scene, state: State, items: list[strips.Item], span: list[float], width: float) -> Reply:
    found = strips.read(scene, state, items, _times(scene, span), min(width, strips.MAX_WIDTH))
    header, buffers = strips.pack(found, scene.origin_ns, REPLY_BYTES)
    return Reply(header | {"epoch": canvas.epoch(scene, state)}, buffers)


def read_arrows(scene: Scene, state: State, ranks: list[int], span: list[float]) -> Reply:
    """The arrows of the chosen kind in a window, unless they are too many to read."""
    bars: list[dict[str, Any]] = []
    arrows: list[tuple[int, int]] = []
    left_out = 0
    for rank in ranks if state.arrows else ():
        window = state.own_times(_times(scene, span), rank)
        room = 0 if left_out else MAX_ARROWS - len(arrows)
        found = signed_chain(arrows_in(scene.store(rank), own(rank), state.arrows, window, room), rank)
        bars += [canvas.bar(scene, state, row) for row in found.rows]
        arrows += found.arrows
        left_out += found.left_out
    if left_out:
        return Reply({"note": f"{left_out + len(arrows):,} arrows: zoom in to see them."}, [])
    note = "No such arrows here." if ranks and not arrows else ""
    return Reply({"bars": bars, "arrows": arrows, "note": note}, [])


def look(scene: Scene, state: State, span: list[float], top: str, moves: int, fits: bool) -> State:
    """The user panned, zoomed or scrolled; ignored if Python has moved the window since."""
    if moves != state.moves:
        return state
    return replace(state, window=_times(scene, span), top=top, fits=fits, focus=Focus(state.focus.serial))


def want(scene: Scene, state: State, parts: list[list[Any]]) -> State:
    return replace(state, wanted=tuple((rank, kind) for rank, kind in parts))


def set_traits(scene: Scene, state: State, traits: dict[str, Any]) -> State:
    for name in canvas.SETTABLE:
        if name in traits:
            state = moves.with_trait(state, name, traits[name])
    return state


def select(
    scene: Scene, state: State, track: int | None = None, number: int = 0, near: list[float] | None = None
) -> State:
    if state.walk and track in state.walk.trail.lanes:
        return moves.walk_to(scene, state, number)
    row = None
    if track in scene.by_track and near:
        slice_id = (own(track) >> NUMBER_BITS << NUMBER_BITS) + number
        row = scene.row(like(track, slice_id), state.own_times(_times(scene, near), scene.by_track[track]["rank"]))
    return replace(moves.select(state, row), selected_range=None, selected_tracks=[], range_keys=None)


def select_range(scene: Scene, state: State, span: list[float], keys: list[str]) -> State:
    state = moves.select(state, None)
    return replace(state, selected_range=_times(scene, span), selected_tracks=[], range_keys=tuple(keys))


def hit(scene: Scene, state: State, by: int, search: str) -> State:
    state = moves.with_trait(state, "search", search)
    return replace(state, pending_hit=by if state.query.text else 0)


def mark(scene: Scene, state: State, time: float | None = None, rank: int | None = None) -> State:
    """At a time or, without one, on what is selected."""
    if time is not None:
        return moves.add_marker(state, start_ns=scene.origin_ns + round(time), rank=rank)
    if row := state.row:
        start, end = state.on_axis(row)
        name = row["name"][:MARKER_CHARACTERS]
        return moves.add_marker(state, start_ns=start, end_ns=end, name=name, rank=row["rank"])
    if span := state.selected_range or state.shaded:
        ranks = {rank_of(f"#{track}") for track in state.selected_tracks}
        return moves.add_marker(state, start_ns=span[0], end_ns=span[1], rank=min(ranks) if len(ranks) == 1 else None)
    return state


def edit_marker(scene: Scene, state: State, index: int, time: float, name: str = "", remove: bool = False) -> State:
    """`time` is the marker's as the browser knew it, so that no other that has taken its place is changed."""
    markers = list(state.markers)
    if index >= len(markers) or float(markers[index]["start_ns"] - scene.origin_ns) != time:
        return state
    if remove:
        del markers[index]
    else:
        markers[index] = checked_marker(markers[index] | {"name": name}, index + 1)
    return replace(state, markers=markers)


def shift(scene: Scene, state: State, rank: int, by: float) -> State:
    return moves.with_trait(state, "shifts", state.shifts | {rank: state.shifts.get(rank, 0) + round(by)})


READS: dict[str, Callable[..., Reply]] = {"tree": read_tree, "strips": read_strips, "arrows": read_arrows}
CHANGES: dict[str, Callable[..., State]] = {
    "look": look,
    "want": want,
    "set": set_traits,
    "select": select,
    "range": select_range,
    "hit": hit,
    "follow": moves.follow,
    "walk": moves.walk_by,
    "mark": mark,
    "edit_marker": edit_marker,
    "shift": shift,
}
