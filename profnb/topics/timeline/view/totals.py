"""Adding up the selected range."""

from __future__ import annotations

from itertools import groupby
from typing import NamedTuple

import numpy as np
import pandas as pd

from profnb.store.job import RankJob
from profnb.topics.timeline import drawing
from profnb.topics.timeline.lanes import Lanes, unknown
from profnb.topics.timeline.ranges import pooled, range_totals
from profnb.topics.timeline.tables.families import FAMILIES
from profnb.topics.timeline.view.scene import Lane, Scene, own
from profnb.topics.timeline.view.state import Row, Span, State
from profnb.topics.timeline.view.tree import Tree, lanes_in, rank_label, rank_of


class Totals(NamedTuple):
    tracks: list[int]
    #: `range_stats` under "" for this side and "Baseline", where each has lanes of slices in the range.
    slices: dict[str, pd.DataFrame]
    counters: list[Row]


def inputs_of(scene: Scene, state: State) -> object:
    """All that decides the totals."""
    lanes = state.selected_tracks or Tree(scene, state).open_ranks
    if state.range_keys is not None:
        return state.selected_range, state.shifts, state.base_shift, state.range_keys, state.filter, state.hidden
    return state.selected_range, state.shifts, state.base_shift, lanes, scene.baselines


def totals_of(scene: Scene, state: State, span: Span) -> Totals:
    lanes = sorted(_chosen_lanes(scene, state), key=lambda lane: (lane["rank"] < 0, own(lane["track_id"])))
    parts: dict[str, list[object]] = {}
    for rank, its in groupby((lane for lane in lanes if lane["kind"] != "counter"), lambda lane: lane["rank"]):
        chosen = Lanes.of(scene.store(rank), [own(lane["track_id"]) for lane in its], own(rank), None)
        pick = chosen.pick(*(max(0, time) for time in state.own_times(span, rank)))
        parts.setdefault("Baseline" if rank < 0 else "", []).extend(chosen.each(range_totals, pick))
    counters = [_counter(scene, state, lane, span) for lane in lanes if lane["kind"] == "counter"]
    return Totals([lane["track_id"] for lane in lanes], {side: pooled(its) for side, its in parts.items()}, counters)


def _chosen_lanes(scene: Scene, state: State) -> list[Lane]:
    if state.range_keys is None and state.selected_tracks:
        for track in state.selected_tracks:
            rank, kind = scene.part_of(track, "track")
            scene.load(kind, rank)
            if track not in scene.by_track:
                raise unknown(track, "track")
        return [scene.by_track[track] for track in set(state.selected_tracks)]
    keys = state.range_keys
    if keys is None:
        keys = tuple(map(str, Tree(scene, state).open_ranks))
    lanes = {lane["track_id"]: lane for key in keys for lane in _lanes_under(scene, state, key, len(keys) == 1)}
    return list(lanes.values())


def _lanes_under(scene: Scene, state: State, key: str, is_alone: bool) -> list[Lane]:
    """A lane, or those of a group. A group's derived lanes and counters count only if the range has no others."""
    if key.startswith("#"):
        return list(filter(None, [scene.by_track.get(int(key[1:]))]))
    rank, section = rank_of(key), key.split("/")[1:2]
    kinds = [kind for kind in scene.kinds(rank) if not section or FAMILIES[kind].section == section[0]]
    for kind in [kind for kind in kinds if _adds_up(kind)] or kinds:
        scene.load(kind, rank)
    nodes = Tree(scene, state).way_to(rank, key)[-1:]
    lanes = [scene.by_track[lane["track"]] for node in nodes for lane in lanes_in(node)]
    return [lane for lane in lanes if _adds_up(lane["kind"])] or (lanes if is_alone else [])


def _adds_up(kind: str) -> bool:
    return FAMILIES[kind].has_slices and not FAMILIES[kind].derived


def _counter(scene: Scene, state: State, lane: Lane, span: Span) -> Row:
    rank = own(lane["rank"])
    own_span = state.own_times(span, lane["rank"])
    values = scene.store(lane["rank"]).per_rank(_values, own(lane["track_id"]), own_span, ranks=rank)[rank]
    return {"name": f"{rank_label(lane['rank'])} · {lane['label']} · {lane['name']}", "unit": lane["unit"]} | values


def _values(job: RankJob, track: int, span: Span) -> Row:
    """A counter holds each value until its next sample, so the one before the range counts too."""
    times, values, _ = drawing.samples(job, track)
    first, end = np.searchsorted(times, span, "right")
    held = values[max(first - 1, 0) : end]
    if not len(held):
        return dict.fromkeys(("first", "last", "lowest", "highest"))
    return {"first": held[0], "last": held[-1], "lowest": held.min(), "highest": held.max()}
