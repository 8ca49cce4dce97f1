"""Finding slices for the view: a search's hits, and where a jump leads."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from profnb.query.place import Place
from profnb.topics.timeline.lanes import Lanes
from profnb.topics.timeline.places import slices_at
from profnb.topics.timeline.search import Hits
from profnb.topics.timeline.tables.families import FAMILIES
from profnb.topics.timeline.view import moves
from profnb.topics.timeline.view.scene import Scene
from profnb.topics.timeline.view.state import Named, Query, Row, State
from profnb.topics.timeline.view.tree import Tree


class Search(NamedTuple):
    """All that decides the hits."""

    query: Query
    ranks: list[int]
    kinds: list[str]
    shifts: dict[int, int]

    @staticmethod
    def of(scene: Scene, state: State) -> Search:
        ranks = state.own_ranks if state.search_all else [rank for rank in Tree(scene, state).open_ranks if rank >= 0]
        unread = {kind for rank in ranks for kind in scene.slow_kinds(rank)}
        kinds = [kind for kind, family in FAMILIES.items() if family.searched and kind not in unread]
        if state.sought_kind and state.sought_kind not in kinds:
            kinds.append(state.sought_kind)
        return Search(state.query, ranks, kinds, state.shifts)

    def run(self, scene: Scene) -> Hits:
        lanes = Lanes.of(scene.profile, None, self.ranks, self.kinds)
        return Hits(lanes, lanes.pick(None, None, **self.query._asdict()), self.shifts)


def hit_number(hits: Hits, state: State) -> tuple[int, bool]:
    """How many hits come before the selection, or else the window; and whether the selection is one."""
    row = state.row
    if row is None or row["rank"] < 0:
        return (hits.position(state.window[0]) if state.window else 0), False
    start = state.on_axis(row)[0]
    before = hits.position(start, row["slice_id"])
    return before, hits.position(start, row["slice_id"] + 1) > before


def slice_of_hit(scene: Scene, hits: Hits, hit: Row) -> Row:
    start = int(hit["start_ns"]) - hits.shifts.get(int(hit["rank"]), 0)
    return scene.row(int(hit["slice_id"]), (start, start))


def _nth_hit(scene: Scene, hits: Hits, position: int) -> Row:
    return slice_of_hit(scene, hits, hits.run(position, 1).to_dict("records")[0])


def to_pending_hit(scene: Scene, state: State, hits: Hits) -> State:
    by = state.pending_hit
    state = replace(state, pending_hit=0)
    if not hits.total:
        return state
    before, is_hit = hit_number(hits, state)
    if by > 0 and not is_hit:  # the first hit after the selection is number `before` already
        by -= 1
    return moves.bring(scene, state, _nth_hit(scene, hits, (before + by) % hits.total))


def slices_for(scene: Scene, target: Place | Named) -> list[Row]:
    """The slice, with its lane loaded, or none."""
    if isinstance(target, Place):
        rows = slices_at(scene.profile, target)
        for row in rows:
            scene.load(row["kind"], row["rank"])
        return rows
    for kinds in ("stream", "comm", scene.kinds(target.rank)):  # the device's lanes are quicker to build
        lanes = Lanes.of(scene.profile, None, target.rank, kinds)
        hits = Hits(lanes, lanes.pick(target.start_ns, target.end_ns, text=target.text))
        if hits.total:
            at = 0 if target.start_ns is None else hits.position(target.start_ns)
            return [_nth_hit(scene, hits, at % hits.total)]
    return []


def to_target(scene: Scene, state: State, rows: list[Row]) -> State:
    """`rows` are those of `slices_for`."""
    target = state.target
    if rows:
        return moves.bring(scene, state, rows[0])
    if isinstance(target, Place):
        return replace(moves.to_stretch(scene, state, target), notice="No lane shows this row, so its time is shaded.")
    return replace(state, target=None, notice="No slice there has that name.")
