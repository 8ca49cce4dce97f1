"""Which ranks keep the others waiting."""

from __future__ import annotations

import numpy as np
import pandas as pd

from profnb.model.steps import WHOLE_CAPTURE
from profnb.model.units import counted, duration
from profnb.query.analysis import analysis
from profnb.query.scope import among
from profnb.store import Selection, Store, remembered
from profnb.topics.communication.collectives.blame import typical
from profnb.topics.communication.groups import missing_note, missing_ranks
from profnb.topics.communication.late_ops import charges, late_ops
from profnb.topics.communication.links import awaited_ranks
from profnb.topics.communication.waiting import matched, over_matched

STRAGGLER_SHARE = 0.02  # of the run's time, beyond the typical rank's delay
FEW_OPS = 2000  # on a rank; beyond them its transfers are read only to check an accusation
EXPLAINED_RANKS, NAMED_OPS = 3, 3


@analysis
@remembered
def stragglers(profile: Store, ranks: Selection = None, steps: Selection = None) -> pd.DataFrame:
    """Who came late to collectives, one row per rank, worst first. `attrs["notes"]` says what limits the answer.

    Each rank is compared with all loaded ranks that do the same work, as its pipeline stage; `ranks` only chooses
    the rows.

    Columns:
        rank: the key.
        delay_ns: how long the rank held its groups up through its own work. Each delay counts once, however many
            ranks and collectives waited. What it lost in other groups, and the jitter of a typical rank, are left out.
        delay_share: that over the time of the steps.
        is_straggler: its share is at least 2 points above that of the typical other rank. A late start of its first
            step does not count, nor does a delay if a rank that is not loaded is known to have been later.
        cause: `host` if most of the delay left its device idle, `device` if its kernels took longer.
        ops: for the three worst ranks with such a share, where the time went; `late_ops` lists any rank's.
        late_count: collectives to which it came last.
        caused_wait_ns: the waiting of all other ranks that goes back to it, also through other groups.
        inherited_ns: lateness that it only passed on.
        wait_ns, transfer_ns: its own time in collectives, before and after the last rank arrived.
    """
    profile.need_times()
    profile.read_together("comm_arrival", "comm_group")
    chosen, ops = profile.pick_steps(steps), charges(profile)
    ops = ops if chosen is None else ops[ops["step"].isin(chosen)]
    every = profile.pick_ranks(None)
    sums = {
        "plain": ops["delay_ns"] * ~ops["is_jitter"],
        "jitter": ops["delay_ns"] * ops["is_jitter"],
        "started_later": ops["started_later_ns"] * ~ops["is_jitter"],
        "charged": ops["delay_ns"],
        "on_device": np.minimum(ops["device_ns"], ops["delay_ns"]),
        "late_count": (ops["is_last"] & (ops["late_ns"] > 0)).astype("int64"),
        "inherited_ns": (ops["late_ns"] - ops["own_ns"]) * (ops["culprit"] != ops["rank"]),
    }
    frame = ops[["rank"]].assign(**sums).groupby("rank").sum()

    def above_others(values: pd.Series) -> pd.Series:
        return values - typical(np.zeros(len(values), np.int64), values.to_numpy(), upper=False) if len(ops) else values

    frame["delay_ns"] = frame["plain"] + above_others(frame["jitter"]).clip(lower=0)
    frame["excess"] = above_others(frame["delay_ns"])
    frame["caused_wait_ns"] = ops.groupby("culprit")["wait_ns"].sum().reindex(frame.index, fill_value=0)
    frame = frame.reindex(every, fill_value=0).join(_time_in_collectives(profile, chosen)).fillna(0)
    frame = frame.astype("int64").rename_axis("rank").reset_index()
    span = _span(profile, chosen, ops)
    frame["delay_share"] = frame["delay_ns"] / span
    frame["stands_out"] = frame["excess"] >= STRAGGLER_SHARE * span
    worth_reading = frame["stands_out"].any() or len(matched(profile)) <= FEW_OPS * len(every)
    absent_ns, absent = _absent_straggler(profile, steps, STRAGGLER_SHARE * span) if worth_reading else (0, "")
    frame["is_straggler"] = (frame["excess"] - frame["started_later"] >= STRAGGLER_SHARE * span) & (
        frame["delay_ns"] > absent_ns
    )
    starters = [
        f"Rank {row.rank} began its first step {duration(row.started_later)} late, perhaps as its profiler started."
        for row in frame.nlargest(1, "started_later").itertuples()
        if row.started_later >= STRAGGLER_SHARE * span
    ]
    cause = (2 * frame["on_device"] >= frame["charged"]).map({True: "device", False: "host"})
    is_told = set(every) <= {*profile.ranks_with("kernel"), *profile.ranks_with("launch")}
    frame["cause"] = cause.where((frame["delay_ns"] > 0) & is_told, "")
    frame = frame[frame["rank"].isin(profile.pick_ranks(ranks))]
    frame = frame.sort_values(["delay_ns", "caused_wait_ns"], ascending=False, kind="stable", ignore_index=True)
    worst = frame.loc[frame["stands_out"], "rank"].head(EXPLAINED_RANKS).tolist()
    frame["ops"] = [_named(late_ops(profile, rank, steps)) if rank in worst else "" for rank in frame["rank"]]
    columns = "rank delay_ns delay_share is_straggler cause ops late_count caused_wait_ns inherited_ns"
    frame = frame[[*columns.split(), "wait_ns", "transfer_ns"]]
    frame.attrs = {"notes": [note for note in (*_limits(profile), absent, *starters) if note]}
    return frame


def _time_in_collectives(profile: Store, steps: list[int] | None) -> pd.DataFrame:
    query = f"""SELECT rank, sum(wait_ns) AS wait_ns, sum(dur_ns - wait_ns) AS transfer_ns
        FROM matched JOIN comm_arrival USING (rank, op_id)
        WHERE role = 0 AND ranks > 1 AND {among("step", steps)} GROUP BY rank"""
    return over_matched(profile, query).set_index("rank")


@remembered
def _step_lengths(profile: Store) -> pd.DataFrame:
    return profile.query(f"SELECT rank, step, dur_ns FROM step WHERE found_by <> '{WHOLE_CAPTURE}'")


def _span(profile: Store, chosen: list[int] | None, ops: pd.DataFrame) -> float:
    """What delays are measured against: a typical rank's steps or, if longer, its collectives from end to end."""
    lengths = _step_lengths(profile)
    lengths = lengths if chosen is None else lengths[lengths["step"].isin(chosen)]
    of_steps = lengths.groupby("rank")["dur_ns"].sum().median() if len(lengths) else 0
    if ops.empty or (chosen is not None and of_steps):
        return max(float(of_steps), 1)
    by_rank = ops.assign(end_ns=ops["start_ns"] + ops["dur_ns"]).groupby("rank")
    spans = by_rank["end_ns"].max() - by_rank["start_ns"].min() + by_rank["compute_before_ns"].min()
    return max(float(of_steps), spans.median(), 1)


def _named(ops: pd.DataFrame) -> str:
    main = ops[ops["extra_ns"] >= ops["extra_ns"].max() / 10].head(NAMED_OPS)
    return ", ".join(f"{op.name} ({duration(op.extra_ns, signed=True)})" for op in main.itertuples())


def _absent_straggler(profile: Store, steps: Selection, least_ns: float) -> tuple[int, str]:
    """How long a rank that is not loaded was waited for, and a note on it. One rank's transfers show that."""
    witness = next((rank.rank for rank in profile.registry if "comm_task" in rank.source.tables), None)
    if witness is not None and len(missing_ranks(profile)):
        for row in awaited_ranks(profile, witness, steps).dropna(subset="awaited_rank").itertuples():
            if not row.is_loaded and row.wait_ns >= least_ns:
                return row.wait_ns, (
                    f"Rank {witness} waited {duration(row.wait_ns)} longer for rank {row.awaited_rank:.0f}, "
                    "which is not loaded, than for any other: load that one next."
                )
    return 0, ""


def _limits(profile: Store) -> list[str]:
    """What limits a comparison of ranks in this profile."""
    ops = matched(profile)
    if ops.empty:
        return ["The capture has no communication ops."]
    found = [missing_note(profile)]
    alone = int(((ops["ranks"] == 1) & (ops["role"] == 0)).sum())
    if len(profile.registry) < 2:
        found.append("One rank cannot be compared: open the folder that holds all ranks.")
    elif alone:
        found.append(f"{counted(alone, 'op')} of {len(ops):,} had no counterpart on any other loaded rank.")
    if len(profile.ranks_with("kernel")) < len(profile.pick_ranks(None)):
        found.append("Without a rank's kernels, its delay may count again for each collective that overlaps compute.")
    return found
