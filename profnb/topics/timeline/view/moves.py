"""From one state to the next: the window, the selection, markers, and jumps along a trail."""

from __future__ import annotations

import bisect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from profnb.query.place import Place
from profnb.store.selection import is_all
from profnb.topics.timeline.view.scene import Scene
from profnb.topics.timeline.view.state import Focus, Named, Row, Span, State, Walk
from profnb.topics.timeline.view.trail import Trail
from profnb.topics.timeline.view.traits import checked_marker
from profnb.topics.timeline.view.tree import Tree, rank_of

#: A slice that is brought into view is zoomed in on if it is narrower than this share of the window.
VISIBLE_SHARE = 1 / 100
ZOOMED_SHARE = 1 / 12
LEAST_WINDOW_NS = 1000
#: What Back restores.
WHEREABOUTS = (
    *("window", "fits", "visited_rank", "filter", "hidden", "expanded", "top"),
    *("selection", "row", "shaded", "selected_range", "selected_tracks", "range_keys"),
)


def with_trait(state: State, name: str, value: Any) -> State:
    """One of `TRAITS` is set, with all that follows from it."""
    if value == getattr(state, name):
        return state
    changes = {name: value}
    if name == "window":
        changes |= {"fits": value is None, "moves": state.moves + 1}
    elif name == "selection":
        changes |= {"row": None, "target": None, "shaded": None}
    elif name in ("selected_range", "selected_tracks"):
        changes["range_keys"] = None
    elif name in ("search", "whole_name", "match_case"):
        changes |= {"sought_kind": "", "pending_hit": 0}
    elif name == "shifts":
        changes["aligns_clocks"] = False
    return replace(state, **changes)


def with_ranks(state: State, chosen: tuple[int, ...], base: tuple[int, ...]) -> State:
    """What was selected on a rank that is no longer shown goes with it."""
    if (chosen, base) == (state.chosen_ranks, state.base_ranks):
        return state
    is_first = not state.chosen_ranks
    visited = state.visited_rank if chosen == state.chosen_ranks else None
    state = replace(state, chosen_ranks=chosen, base_ranks=base, visited_rank=visited, wanted=None)
    return state if is_first else _within_ranks(state)


def _within_ranks(state: State) -> State:
    shown = set(state.ranks)
    is_in_baseline = state.selection is not None and state.selection < 0
    if (state.row and state.row["rank"] not in shown) or (is_in_baseline and not state.base_ranks):
        state = select(state, None)
    tracks = [track for track in state.selected_tracks if rank_of(f"#{track}") in shown]
    keys = state.range_keys and tuple(key for key in state.range_keys if rank_of(key) in shown)
    if (state.range_keys and not keys) or (state.selected_tracks and not tracks):
        return replace(state, selected_range=None, selected_tracks=[], range_keys=None)
    return replace(state, selected_tracks=tracks, range_keys=keys)


# The window


def move(state: State, span: Span, margin: float = 0.0) -> State:
    pad = int((span[1] - span[0]) * margin)
    window = span[0] - pad, max(span[1] + pad, span[0] + 1)
    return replace(state, window=window, fits=False, moves=state.moves + 1)


def to_steps(scene: Scene, state: State, steps: str, chosen: list[int] | None) -> State:
    """Move to the steps that the text `steps` chooses, which are `chosen`; all of them fit everything."""
    if not is_all(steps):
        rank = Tree(scene, state).open_ranks[0]
        bounds = scene.steps(rank)
        times = [time + state.shift(rank) for step in chosen or () for time in bounds.get(step, ())]
        if times:
            state = move(state, (min(times), max(times)), margin=0.02)
        else:
            state = replace(state, notice=f"Rank {rank} has no times for step {steps}.")
    else:
        state = replace(state, fits=True, moves=state.moves + 1)
    return replace(state, shown_steps=steps)


def step_near(scene: Scene, state: State, by: int) -> int | None:
    """The step that is `by` steps from the one in the middle of the window, or from before the first."""
    rank = Tree(scene, state).open_ranks[0]
    bounds = scene.steps(rank)
    at = -1
    if state.window and not state.fits:
        middle = sum(state.window) // 2 - state.shift(rank)
        at = bisect.bisect([start for start, _ in bounds.values()], middle) - 1
    return list(bounds)[min(max(at + by, 0), len(bounds) - 1)] if bounds else None


# The selection


def select(state: State, row: Row | None) -> State:
    return replace(state, selection=row["slice_id"] if row else None, row=row, target=None, shaded=None)


def bring(scene: Scene, state: State, row: Row) -> State:
    """Select a slice, and move no more than it takes to see it."""
    state = _framing(select(state, row), state.on_axis(row), state.window or scene.extent(state))
    rank, track = row["rank"], row["track_id"]
    if rank >= 0 and rank not in state.chosen_ranks:
        state = replace(state, visited_rank=rank)
    if not Tree(scene, state).way_to(rank, f"#{track}"):
        state = replace(state, filter="", hidden=[other for other in state.hidden if other != track])
    way = [node["key"] for node in Tree(scene, state).way_to(rank, f"#{track}")]
    if not way:  # a baseline's rank that is not shown
        return state
    opened = [] if track in state.pinned else way[:-1]
    if row["depth"]:
        opened = [*opened, way[-1]]
    expanded = state.expanded | dict.fromkeys(opened, True)
    focus = Focus(state.focus.serial + 1, way[-1], row["depth"])
    return replace(state, expanded=expanded, top=way[-2], focus=focus)


def _framing(state: State, span: Span, window: Span) -> State:
    length, width = span[1] - span[0], window[1] - window[0]
    if length > width:
        return move(state, span, margin=0.25)
    if length < width * VISIBLE_SHARE and width > LEAST_WINDOW_NS:
        width = max(int(length / ZOOMED_SHARE), LEAST_WINDOW_NS)
    elif window[0] <= span[0] and span[1] <= window[1]:
        return replace(state, window=window, fits=False, moves=state.moves + state.fits)
    left = span[0] - (width - length) // 2
    return move(state, (left, left + width))


def follow(scene: Scene, state: State, by: int) -> State:
    """To the slice that the selection's arrow leads to or, with -1, comes from."""
    if state.row is None:
        return replace(state, notice="Select a slice to follow its arrows.")
    rows, arrows, _ = scene.chain(scene.detail(state.row))
    if by > 0:
        ends = [end for start, end in arrows if start == state.selection]
    elif any(state.selection in arrow for arrow in arrows):
        ends = [start for start, end in arrows if end == state.selection]
    else:  # a part of an op, such as a transfer, leads back to the op
        ends = [end for _, end in arrows[-1:]]
    if not ends:
        return replace(state, notice=f"No arrow leads {'on from' if by > 0 else 'to'} this slice.")
    return bring(scene, state, next(row for row in rows if row["slice_id"] == ends[0]))


def search_name(state: State, row: Row) -> State:
    """Search for exactly this name, until the text is changed."""
    return replace(state, search=row["name"], sought_kind=row["kind"], pending_hit=0)


# Markers


def add_marker(state: State, **marker: Any) -> State:
    return replace(state, markers=[*state.markers, checked_marker(marker, len(state.markers) + 1)])


def carry_markers(state: State) -> State:
    """Markers that belong to a rank follow its shift."""
    shifts = {marker["rank"]: state.shift(marker["rank"]) for marker in state.markers if "rank" in marker}
    markers = []
    for marker in state.markers:
        rank = marker.get("rank")
        by = shifts[rank] - state.marker_shifts[rank] if rank in state.marker_shifts else 0
        markers.append(marker | {"start_ns": marker["start_ns"] + by, "end_ns": marker["end_ns"] + by})
    return replace(state, markers=markers, marker_shifts=shifts)


# Jumps


def lay_trail(state: State, trail: Trail, stop: int, on_back: Callable[[], object] | None) -> State:
    before = state.walk.before if state.walk else state
    return replace(state, walk=Walk(trail, stop, before, on_back))


def walk_by(scene: Scene, state: State, by: int) -> State:
    return walk_to(scene, state, state.walk.stop + by) if state.walk else state


def walk_to(scene: Scene, state: State, stop: int) -> State:
    if state.walk is None:
        return state
    places = state.walk.trail.places
    if not 0 <= stop < len(places):
        return replace(state, notice=f"This is the {'first' if stop < 0 else 'last'} one.")
    place = places[stop]
    state = replace(select(state, None), walk=state.walk._replace(stop=stop), selected_range=None)
    if place.table and place.row_id is not None:
        return replace(state, target=place)
    return to_stretch(scene, state, place)


def open_rank(state: State, rank: int) -> State:
    focus = Focus(state.focus.serial + 1, str(rank), -1)
    return replace(state, visited_rank=rank, expanded=state.expanded | {str(rank): True}, top=str(rank), focus=focus)


def to_stretch(scene: Scene, state: State, place: Place) -> State:
    """Open a place's rank, and shade its times or else its step."""
    state = open_rank(select(state, None), place.rank)
    if place.start_ns is not None:
        start, end = place.start_ns, max(place.end_ns or 0, place.start_ns)
    elif place.step is not None and place.step in scene.steps(place.rank):
        start, end = scene.steps(place.rank)[place.step]
    else:
        return state
    span = start + state.shift(place.rank), end + state.shift(place.rank)
    pad = max((end - start) // 4, LEAST_WINDOW_NS)
    if state.walk and len(state.walk.trail.places) > 1 and state.window and not state.fits:
        state = _framing(state, span, state.window)  # a walk keeps its scale where it can
    else:
        state = move(state, (span[0] - pad, span[1] + pad))
    return replace(state, shaded=span)


def to_named(scene: Scene, state: State, wanted: Named) -> State:
    state = to_stretch(scene, replace(state, walk=None), Place(wanted.rank, wanted.start_ns, wanted.end_ns))
    state = replace(state, search=wanted.text, sought_kind="", whole_name=False)
    return replace(state, target=wanted, shaded=None) if wanted.text else state


def go_back(state: State) -> State:
    """To where the user was before the walk."""
    if state.walk is None:
        return state
    before = state.walk.before
    state = replace(state, **{name: getattr(before, name) for name in WHEREABOUTS})
    focus = Focus(state.focus.serial + 1, before.top or str(state.ranks[0]), -1)
    return _within_ranks(replace(state, walk=None, target=None, moves=state.moves + 1, focus=focus))
