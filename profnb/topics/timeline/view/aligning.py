"""Shifting ranks, and the baseline, so that what happened together lies together."""

from __future__ import annotations

from dataclasses import replace

from profnb.errors import ProfnbError
from profnb.query.baseline import Comparison
from profnb.store import Store
from profnb.store.selection import spell
from profnb.topics.communication.clocks import clock_offsets
from profnb.topics.timeline import drawing
from profnb.topics.timeline.view import moves
from profnb.topics.timeline.view.scene import Scene, like, own, recorded_span, signed
from profnb.topics.timeline.view.state import State
from profnb.topics.timeline.view.tree import Tree


def clocks_differ(profile: Store) -> bool:
    """Whether hosts' captures do not even overlap, so that on one axis each would be a sliver."""
    sources = [rank.source for rank in profile.registry if rank.source.start_ns and rank.source.end_ns]
    if len({source.host_id for source in sources}) < 2 or not profile.ranks_with("comm_op"):
        return False
    return max(source.start_ns or 0 for source in sources) > min(source.end_ns or 0 for source in sources)


def offsets_of(profile: Store) -> dict[int, int]:
    offsets = clock_offsets(profile)
    return dict(offsets[["rank", "offset_ns"]].dropna().to_numpy().tolist())


def by_clocks(state: State, offsets: dict[int, int]) -> State:
    """The rank that the user is looking at stays where it is."""
    anchor = state.row["rank"] if state.row and state.row["rank"] >= 0 else state.visited_rank
    anchor = state.own_ranks[0] if anchor is None else anchor
    common = state.shift(anchor) - offsets.get(anchor, 0)
    shifts = {rank: offset + common for rank, offset in offsets.items() if offset + common}
    notice = "" if shifts else "The collectives show no difference between the hosts' clocks."
    return replace(state, shifts=shifts, aligns_clocks=False, notice=notice)


def on_op(scene: Scene, state: State, slice_id: int | None) -> State:
    """So that a communication op ends at one time on all ranks of its side."""
    op = {} if slice_id is None else scene.detail(scene.row(slice_id))
    if op.get("kind") != "comm":
        raise ProfnbError("Ranks are aligned on a communication op. Select one, or give its slice_id.")
    rank = op["rank"]
    side = [own(other) for other in (state.base_ranks if rank < 0 else state.own_ranks)]
    ends = drawing.collective_ends(scene.store(rank), signed(op, rank), side)
    if len(ends) < 2:
        return replace(state, notice="No other rank that is shown has this op, so nothing was shifted.")
    end = op["start_ns"] + op["dur_ns"] + state.shifts.get(rank, 0)
    state = moves.with_trait(state, "shifts", state.shifts | {like(rank, other): end - ends[other] for other in ends})
    lacking = set(side) - ends.keys()
    return replace(state, notice=f"Not shifted, for lack of this op: rank {spell(lacking, 8)}." if lacking else "")


def with_baseline(scene: Scene, state: State, comparison: Comparison) -> tuple[State, str]:
    """With the baseline's ranks laid below; and a sentence that says how."""
    base = comparison.base
    base.store.need_times()
    if scene.baseline not in (None, base.store):  # ids of the old baseline mean nothing in the new one
        state = moves.with_ranks(state, state.chosen_ranks, ())
        pinned, hidden = ([track for track in tracks if track >= 0] for tracks in (state.pinned, state.hidden))
        state = replace(state, pinned=pinned, hidden=hidden)
    scene.use_baseline(base.store)
    state = moves.with_ranks(state, state.chosen_ranks, tuple(~rank for rank in base.ranks))
    shift, sentence = _baseline_shift(scene, state, comparison)
    return replace(state, base_shift=shift), sentence


def _baseline_shift(scene: Scene, state: State, comparison: Comparison) -> tuple[int, str]:
    """The first chosen steps lie together. Where none of the baseline's is chosen, it is the same one in order."""
    rank, base_rank = Tree(scene, state).first_ranks
    ours, theirs = scene.steps(rank), scene.steps(base_rank)
    name = comparison.base.store.name
    if not (ours and theirs):
        return scene.origin_ns - recorded_span(comparison.base.store)[0], f"The baseline, {name}, starts with this run."
    step = next((step for step in comparison.now.steps or () if step in ours), next(iter(ours)))
    in_order = list(theirs)[min(list(ours).index(step), len(theirs) - 1)]
    base_step = next((step for step in comparison.base.steps or () if step in theirs), in_order)
    return ours[step][0] - theirs[base_step][0], f"Step {base_step} of the baseline, {name}, lies under step {step}."
