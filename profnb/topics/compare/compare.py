"""What changed between two runs, and is it more than noise?"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from profnb.errors import ProfnbError
from profnb.model.units import counted
from profnb.query.analysis import analysis
from profnb.query.arguments import amount, one_of
from profnb.query.baseline import Baseline, Comparison
from profnb.store import Selection, Store, remembered
from profnb.topics.compare.change_tree import change_tree
from profnb.topics.compare.like_steps import LikeSteps
from profnb.topics.compare.step_change import StepChange, levelled
from profnb.topics.compare.step_costs import COMMUNICATION, COMPUTE, IDLE, LEVELS, NOT_RECORDED, UNNAMED, Side

BEFORE, BETWEEN, AFTER = "before the first kernel", "between kernels", "after the last kernel"
#: What is left of each part beside its rows.
RESTS = {
    COMPUTE: "(kernels running at once)",
    COMMUNICATION: "(collectives running at once)",
    IDLE: "(device behind the host)",
}
#: With less kernel time than this in types that both runs have, they ran on different kinds of device.
LEAST_SHARED = 0.1
#: A step this many times shorter than the median is probably cut off.
SHORT_STEP = 2
#: A row that rose by this part of what stalls cost is where they happened.
STALL_SHARE = 0.25


@analysis
@remembered
def compare(
    profile: Store,
    baseline: Baseline = None,
    by: str | Sequence[str] | None = None,
    ranks: Selection = None,
    steps: Selection = None,
    *,
    base_ranks: Selection = None,
    base_steps: Selection = None,
    confidence: float = 0.95,
    tolerance: float = 0.01,
    causes: bool = True,
) -> pd.DataFrame:
    """The change in the mean step of a rank, as a tree in which children add up to their parent.

    Row 0 is the step. Below it are compute, exposed communication and idle; below those, largest change first,
    the levels of `by` and the causes of idle time. Serving steps are compared with steps of the same kind and
    batch, and runs without steps per call.

    Args:
        baseline: another run. Without one, `base_ranks` and `base_steps` choose from this run.
        by: `type`, `name`, `shape`, `op`, `module`, `source`, `phase`, `layer`, `block`, `direction` or
            `microbatch`, or a list of them, outermost first. By default `type` or, if the runs share next to no
            kernels, as on a GPU and an NPU, `op`.
        base_ranks, base_steps: by default `ranks` and `steps` where the baseline has them all, and else all it has.
        confidence: of the step's interval, and of all the other intervals together.
        tolerance: the least relative change that counts, since even equal runs differ by more than their steps.
        causes: False splits idle time by its place in the step, which needs no host calls to be read.

    Columns:
        node, parent, depth, children, part, level, name, path: the tree.
        time_ns_base, time_ns, time_ns_diff, change: per step and rank; `change` is the difference over the base.
        low_ns, high_ns: the interval of the difference; missing if either side has one step.
        verdict: `regression`, `improvement`, `noise` (the interval holds 0), `negligible` (below `tolerance`
            of its own time, or a tenth of that of the step), `stall` (the time of a few long steps)
            or, without an interval, `unknown`.
        count_base, count, status: calls per step and rank; `added`, `removed` or `both`.

    `attrs` has the step's `verdict`, `change`, `change_low` and `change_high` as fractions, `step_ns` and
    `step_ns_base`, the numbers of `steps` and `base_steps`, `by`, a one-line `summary`, and `notes`. For the median
    step it has `typical_ns`, `typical_ns_base`, `typical_change` and `typical_verdict`; `stalls` and `base_stalls` list
    each `step` that was far longer, with its `extra_ns`. `slowdown` is what a CI job should test.
    """
    confidence = amount(confidence, "confidence", most=0.999999)
    tolerance = 0 if tolerance == 0 else amount(tolerance, "tolerance", most=1)
    levels = _levels("type" if by is None else by)
    comparison = Comparison.of(profile, ranks, steps, baseline, base_ranks, base_steps)
    if comparison is None:
        raise ProfnbError("There is nothing to compare with. Give a baseline, base_steps or base_ranks.")
    like = LikeSteps.of(comparison)
    sides = _sides(comparison, like)
    places = [] if comparison.calls else _idle_places(sides)
    causes = bool(causes) and len(places) == 3 and all(side.store.has("host_op") for side in sides)
    costs = [side.costs(levels, causes=causes) for side in sides]
    notes = [*filter(None, [like.note, comparison.call_note()]), *_notes(sides, places, bool(comparison.calls))]
    if by is None and _share_few_kernels(costs) and all(side.store.has("host_op") for side in sides):
        levels = ["op"]
        costs = [side.costs(levels, causes=causes) for side in sides]
        notes.append("The runs have next to no kernel types in common, so they are compared by framework op.")
    _respell_collectives(costs[1], levels, comparison)
    notes += _fill_missing(costs, levels, sides)
    leaves = [_leaves(side, rows, places, causes) for side, rows in zip(sides, costs, strict=True)]
    times = [_step_times(side, places) for side in sides]
    if comparison.calls:
        leaves[1]["ns"] *= comparison.call_ratio
        times[1]["ns"] *= comparison.call_ratio
    sizes = [side.rows.groupby("batch").size().to_numpy(dtype=float) for side in sides]
    mixes = [side.mix(sides[0]) for side in sides]
    tree = change_tree(leaves, sizes, levels, 1 - confidence, tolerance, mixes)
    if sides[1].rows["like"].nunique() > 1:
        times[:] = levelled(times[0], times[1], mixes[1])
    change = StepChange.of(times[0], times[1], confidence, tolerance)
    _judge_step(tree, change, sides[0].step_count)
    tree.loc[0, "name"] = "step" if len(places) == 3 else "device time"
    if comparison.calls:
        tree.loc[0, "name"] = f"device time for {comparison.calls[0]:,.0f} calls"
    if not sides[0].timed:
        for column in ("part", "name", "path"):
            tree[column] = tree[column].str.replace(f"^{COMMUNICATION}", "communication", regex=True)
    tree.attrs = {
        **change.attrs(tree["name"][0]),
        "steps": sides[0].step_count,
        "base_steps": sides[1].step_count,
        "by": levels,
        "notes": [*notes, comparison.note()],
    }
    return tree


def _levels(by: Any) -> list[str]:
    if by == "shape":
        return ["type", "shape"]
    names = by if isinstance(by, (list, tuple)) and by else [by]
    return list(dict.fromkeys(one_of(name, LEVELS, "by") for name in names))


def _sides(comparison: Comparison, like: LikeSteps) -> list[Side]:
    """This run, then the baseline."""
    timed = all(scope.store.has_times for scope in comparison.sides)
    now = Side.of(*comparison.now, timed=timed, groups=like.groups[0])
    try:
        return [now, Side.of(*comparison.base, timed=timed, groups=like.groups[1])]
    except ProfnbError as error:
        raise ProfnbError(f"In the baseline: {error}") from None


def _idle_places(sides: list[Side]) -> list[str]:
    """The stretches of a step that both sides know. A step that only spans its kernels has no edges."""
    if not sides[0].timed:
        return []
    known = {
        place: len({bool(side.rows[column].any()) for side in sides}) == 1
        for place, column in ((BEFORE, "preparing_ns"), (AFTER, "remainder_ns"))
    }
    return [place for place in (BEFORE, BETWEEN, AFTER) if known.get(place, True)]


def _idle_times(rows: pd.DataFrame, places: list[str]) -> pd.DataFrame:
    """Time in which the device was still on earlier steps is taken from where it ran over."""

    if not places:
        return pd.DataFrame(index=rows.index)
    times = {
        BEFORE: rows["preparing_ns"] - rows["backlog_ns"],
        BETWEEN: rows["free_ns"] + rows["unrecorded_ns"],
        AFTER: rows["remainder_ns"] + rows["backlog_ns"],
    }
    return pd.DataFrame({place: times[place] for place in places})


def _share_few_kernels(costs: list[pd.DataFrame]) -> bool:
    now, base = (rows[rows["part"] == COMPUTE] for rows in costs)
    return now.loc[now["level0"].isin(base["level0"].dropna().unique()), "ns"].sum() < LEAST_SHARED * now["ns"].sum()


def _respell_collectives(base_costs: pd.DataFrame, levels: list[str], comparison: Comparison) -> None:
    is_collective = base_costs["part"] == COMMUNICATION
    for i, level in enumerate(levels):
        if LEVELS[level][1] == "op_type" and is_collective.any():
            names = base_costs.loc[is_collective, f"level{i}"]
            base_costs.loc[is_collective, f"level{i}"] = names.replace(comparison.comm_types)


def _fill_missing(costs: list[pd.DataFrame], levels: list[str], sides: list[Side]) -> list[str]:
    """A level that one side did not record is dropped from both, or all its rows would look new."""
    notes = []
    for i, level in enumerate(levels):
        column = f"level{i}"
        for rows in costs:
            rows[column] = rows[column].astype("string[pyarrow]")
        for part, what in ((COMPUTE, "kernels"), (COMMUNICATION, "collectives")):
            within = [rows["part"] == part for rows in costs]
            lacking = [
                side.store.name
                for side, rows, chosen in zip(sides, costs, within, strict=True)
                if chosen.any() and rows.loc[chosen, column].isna().all()
            ]
            for rows, chosen in zip(costs, within, strict=True):
                blank = chosen if lacking else chosen & rows[column].isna()
                rows.loc[blank, column] = NOT_RECORDED if lacking else UNNAMED.get(level, NOT_RECORDED)
            if lacking:
                notes.append(f"{lacking[0]} does not record the {level} of {what}, so they are not split by it.")
    return notes


def _leaves(side: Side, costs: pd.DataFrame, places: list[str], causes: bool) -> pd.DataFrame:
    """The costs, with idle time and with the rests that make each part add up. `kind` marks those rows."""

    idle = _idle_times(side.rows, places).groupby(side.rows["batch"]).sum()
    costs = costs.assign(kind=costs["part"].map({IDLE: "cause"}))
    if places and not causes:
        by_place = idle.reset_index().melt("batch", var_name="level0", value_name="ns")
        costs = pd.concat([costs, by_place.assign(part=IDLE, kind="place", count=0)])
    batches = side.rows.groupby("batch")
    totals = {COMPUTE: batches["compute_ns"].sum(), COMMUNICATION: batches["exposed_comm_ns"].sum()}
    totals |= {IDLE: idle.sum(axis=1)} if places else {}
    rests = []
    for part, total in totals.items():
        rest = total.sub(costs[costs["part"] == part].groupby("batch")["ns"].sum(), fill_value=0).astype("int64")
        rests.append(rest.reset_index(name="ns").assign(part=part, level0=RESTS[part], kind="rest", count=0))
    return pd.concat([costs, *rests], ignore_index=True)


def _notes(sides: list[Side], places: list[str], is_per_call: bool) -> Iterator[str]:
    if not sides[0].timed:
        yield "Start times are lost, so durations are summed: overlap and idle time are unknown."
    elif is_per_call:
        yield "Idle time is left out, since a loop's set-up and pauses do not grow with its number of calls."
    elif lost := [place for place in (BEFORE, AFTER) if place not in places]:
        yield f"Only one side records the time {' and '.join(lost)} of a step, so it is left out of both."
    for side, label in zip(sides, ("this run", "the baseline"), strict=True):
        if side.timed and not is_per_call and not side.store.has_steps():
            yield f"There are no steps in {label}, so all of it counts as one. Open it with step='name' to get some."
        if side.left_out:
            yield f"Left out of {label}: {counted(side.left_out, 'step')} in which a rank ran nothing."
        if side.timed and side.step_count > 2 and side.rows["like"].nunique() == 1:
            times = side.rows.groupby("step")["step_ns"].mean()
            if times.min() * SHORT_STEP < times.median():
                yield f"Step {times.idxmin()} of {label} takes {times.min() / times.median():.2f} times the median."


def _step_times(side: Side, places: list[str]) -> pd.DataFrame:
    """The `ns` of each rank and step, as far as both sides know it."""
    rows = side.rows
    return rows.assign(ns=rows["compute_ns"] + rows["exposed_comm_ns"] + _idle_times(rows, places).sum(axis=1))


def _judge_step(tree: pd.DataFrame, change: StepChange, step_count: int) -> None:
    """Give row 0 its interval and verdict, and mark the rows whose rise is no noise but a stall."""
    difference, noise = tree["time_ns_diff"][0], change.mean.noise_ns
    tree.loc[0, ["low_ns", "high_ns"]] = difference - noise, difference + noise
    if change.stalls:
        stalled_ns = sum(change.stalls.values()) / step_count
        holds_stall = (tree["verdict"] == "noise") & (tree["time_ns_diff"] >= STALL_SHARE * stalled_ns)
        tree.loc[holds_stall, "verdict"] = "stall"
    tree.loc[0, "verdict"] = change.verdict
