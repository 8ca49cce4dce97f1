"""The blocks around the picture for a state, and the moves that their buttons and rows make."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from profnb.model.units import counted
from profnb.topics.timeline.search import Hits
from profnb.topics.timeline.view import aligning, finding, moves, panels
from profnb.topics.timeline.view.canvas import Overlay
from profnb.topics.timeline.view.scene import Scene
from profnb.topics.timeline.view.state import Row, State
from profnb.topics.timeline.view.totals import Totals
from profnb.topics.timeline.view.tree import Tree
from profnb.ui.base import View
from profnb.ui.blocks import Button, Card, Control, Controls, Note, Text
from profnb.ui.page import Block

#: Applies a move to the state that is current by then.
Change = Callable[[Callable[[State], State]], None]
LISTED_ERRORS = 3


def walk_controls(scene: Scene, state: State, change: Change, back: Callable[[], None]) -> Controls | None:
    if state.walk is None:
        return None
    trail, stop = state.walk.trail, state.walk.stop
    count = len(trail.places)

    walk = partial(moves.walk_by, scene)
    controls: list[Control] = [Button("← Back", back)]
    if count > 1:
        controls += [
            Button("‹ Previous", partial(change, partial(walk, by=-1)), enabled=stop > 0),
            Button("Next ›", partial(change, partial(walk, by=1)), enabled=stop < count - 1),
            Text(f"{stop + 1:,} of {count:,}"),
        ]
    controls.append(Button("Done", partial(change, lambda now: replace(now, walk=None))))
    controls.append(Text(" · ".join(dict.fromkeys(filter(None, [trail.title, trail.names[stop]])))))
    return Controls(*controls)


def notes(scene: Scene, state: State, overlay: Overlay) -> Iterator[Block]:
    if state.notice:
        yield Note(state.notice, "warning")
    if state.filter.strip(", ") and not overlay.is_reading and not Tree(scene, state).has_lanes:
        yield Note(f"No lane's name or group contains “{state.filter}”.", "warning")
    if state.target is not None or (state.selection is not None and state.row is None):
        yield Note("Finding the slice…")
    if state.path_step is not None:
        yield Note("Finding the critical path…")
    for text in list(dict.fromkeys(list(scene.errors.values())))[:LISTED_ERRORS]:
        yield Note(scene.profile.without_location(text), "error")


def range_blocks(scene: Scene, state: State, totals: Totals | None, change: Change) -> Iterator[Block]:
    if state.selected_range and totals:
        search = partial(_search_name, change)
        yield from panels.range_blocks(totals, state.selected_range, scene.source(state.ranks[0]).platform, search)
    elif state.selected_range:
        yield Note("Adding up the range…")


def detail_card(view: View, scene: Scene, state: State, overlay: Overlay, change: Change) -> Card | None:
    """It also gives the overlay the selection's arrows."""
    row = state.row
    if row is None:
        return None
    key = row["slice_id"], scene.baselines
    detail = view.soon("detail", key, partial(scene.detail, row))
    chain = view.soon("chain", key, partial(scene.chain, detail)) if detail else None

    def go_to(linked: Row) -> None:
        start = int(linked["start_ns"])
        change(lambda now: moves.bring(scene, now, scene.row(int(linked["slice_id"]), (start, start))))

    buttons: list[Control] = [Button("Find this name", partial(_search_name, change, row))]
    if row["kind"] == "comm" and len(scene.store(row["rank"]).registry) > 1:
        align = partial(aligning.on_op, scene, slice_id=row["slice_id"])
        buttons.append(Button("Align ranks on this op", partial(change, align)))
    blocks = list(panels.detail_blocks(detail or row, state.on_axis(row)[0] - scene.origin_ns, buttons))
    if chain is None:
        blocks.append(Note("Reading its links…" if detail else "Reading its details…"))
    else:
        overlay.linked = chain
        blocks += panels.chain_blocks(chain, scene.origin_ns - state.shift(row["rank"]), go_to)
    return Card(*blocks, *panels.measured_blocks(detail or {}))


def found_text(view: View, state: State, hits: Hits | None) -> str:
    if hits is None:
        return "Searching…" if state.query.text else ""
    if state.row:
        before, is_hit = view.memo("hit number", (hits, state.selection), partial(finding.hit_number, hits, state))
        if is_hit:
            return f"{before + 1:,} of {hits.total:,}"
    return counted(hits.total, "hit") + (" with this very name" if state.sought_kind else "")


def hit_blocks(view: View, scene: Scene, state: State, hits: Hits, change: Change) -> Iterator[Block]:
    def go_to(hit: Row) -> None:
        change(lambda now: moves.bring(scene, now, finding.slice_of_hit(scene, hits, hit)))

    sentences = [panels.searched(hits)] if len(scene.profile.registry) > 1 else []
    if state.base_ranks:
        sentences.append("The baseline is not searched; its matching slices are only highlighted.")
    if any(map(scene.slow_kinds, hits.lanes.ranks)):
        sentences.append("Host lanes are not searched until “Host and tasks” is opened on every searched rank.")
    yield Note(" ".join(sentences))
    if hits.total:
        yield view.memo("hits", hits, partial(panels.hits_table, hits, scene.origin_ns, go_to))


def _search_name(change: Change, row: Row) -> None:
    change(lambda now: moves.search_name(now, row))
