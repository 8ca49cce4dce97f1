"""What a state still waits for. Each drawing takes up the background work that has ended, and starts the rest."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Protocol

import pandas as pd

from profnb.errors import ProfnbError
from profnb.query.arguments import one_of
from profnb.query.place import Place
from profnb.store import Selection, Store
from profnb.topics.timeline.search import Hits
from profnb.topics.timeline.tables.flows import KINDS
from profnb.topics.timeline.view import aligning, finding, moves, offline, totals
from profnb.topics.timeline.view.scene import Scene
from profnb.topics.timeline.view.state import State
from profnb.topics.timeline.view.trail import Trail
from profnb.topics.timeline.view.tree import Tree
from profnb.ui.base import View


class Paths(Protocol):
    """`topics.replay.path`, which lies in a layer above this one."""

    def critical_path(self, store: Store, steps: Selection = None) -> pd.DataFrame: ...

    def places(self, path: pd.DataFrame) -> list[Place]: ...


def lanes(view: View, scene: Scene, state: State) -> bool:
    """Read what the screen needs, a batch for each drawing. True while some is still to come."""
    while batch := scene.next_batch(Tree(scene, state).wanted()):
        if view.soon("lanes", (batch, scene.baselines), partial(scene.load_batch, batch), patience_s=0) is None:
            return True
    return False


def clocks(view: View, scene: Scene, state: State) -> State:
    if not state.aligns_clocks:
        return state
    offsets = view.soon("clocks", None, partial(aligning.offsets_of, scene.profile))
    return state if offsets is None else replace(aligning.by_clocks(state, offsets), notice=state.notice)


def path(view: View, scene: Scene, state: State, paths: Paths | None) -> State:
    """Once the critical path is found, the walk along it starts at the window's left edge."""
    if state.path_step is None or paths is None:
        return state
    try:
        frame = view.soon("path", state.path_step, partial(paths.critical_path, scene.profile, state.path_step))
    except ProfnbError as error:
        return replace(state, path_step=None, notice=str(error))
    if frame is None:
        return state
    if frame.empty:
        return replace(state, path_step=None, notice="This step has no recorded work, and so no critical path.")
    places = paths.places(frame)
    names = [f"{kind}: {name}" for kind, name in zip(frame["kind"], frame["name"], strict=True)]
    trail = Trail(places, "Critical path", names, " ".join(frame.attrs["notes"]))
    ends = ((place.end_ns or 0) + state.shift(place.rank) for place in places)
    window = state.window or scene.extent(state)
    stop = next((stop for stop, end in enumerate(ends) if end > window[0]), 0)
    return moves.lay_trail(replace(state, path_step=None), trail, stop, None)


def selection(view: View, scene: Scene, state: State) -> State:
    if state.target is not None:
        rows = view.soon("target", state.target, partial(finding.slices_for, scene, state.target))
        return state if rows is None else finding.to_target(scene, state, rows)
    if state.selection is not None and state.row is None:
        row = view.soon("row", (state.selection, scene.baselines), partial(scene.row, state.selection))
        return state if row is None else moves.bring(scene, state, row)
    return state


def hits(view: View, scene: Scene, state: State) -> Hits | None:
    if not state.query.text:
        return None
    search = finding.Search.of(scene, state)
    return view.soon("search", search, partial(search.run, scene))


def range_totals(view: View, scene: Scene, state: State) -> totals.Totals | None:
    if state.selected_range is None:
        return None
    return view.soon(
        "range", totals.inputs_of(scene, state), partial(totals.totals_of, scene, state, state.selected_range)
    )


def arrow_ranks(view: View, scene: Scene, state: State) -> list[int]:
    """Those whose arrows of the chosen kind can be drawn."""
    if not state.arrows:
        return []
    one_of(state.arrows, KINDS, "arrows")
    ranks = Tree(scene, state).open_ranks[: offline.MAX_RANKS]
    return view.soon("flows", (ranks, scene.baselines), partial(scene.load_arrows, ranks)) or []
