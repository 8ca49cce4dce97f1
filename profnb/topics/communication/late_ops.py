"""Where a late rank lost its time: its kernels and host ops beside those of a rank that was on time."""

from __future__ import annotations

import numpy as np
import pandas as pd

from profnb.model.steps import WHOLE_CAPTURE
from profnb.query.analysis import analysis, noted
from profnb.query.intervals import Intervals
from profnb.query.nesting import nest, self_times
from profnb.store import RankJob, Selection, Store, remembered
from profnb.topics.communication.collectives.blame import blame
from profnb.topics.communication.waiting import over_matched
from profnb.topics.layout.ranks import same_work

MOST_STRETCHES = 200
OUTSIDE, STARTED_LATER = "(outside any recorded op)", "(started later)"
WITHOUT_ADDRESS = "regexp_replace(name, ' at 0x[0-9a-f]+', '')"  # Python's names of built-ins differ by process
CHARGE_COLUMNS = dict.fromkeys(("late_ns", "own_ns", "device_ns", "delay_ns", "started_later_ns"), "int64")
CHARGE_COLUMNS |= {"is_jitter": "bool", "since": "int64", "is_last": "bool", "culprit": "int64"}


@remembered
def charges(profile: Store) -> pd.DataFrame:
    """The collectives that several ranks have, as in `matched` and `comm_arrival`, with the columns of `blame`.

    A rank is compared with those that do the same work, so each stage's part of a collective counts as one of its own.
    """
    query = f"""
        SELECT * EXCLUDE (work) REPLACE (dense_rank() OVER (ORDER BY collective, work) - 1 AS collective),
            start_ns - begun_ns AS run_up_ns
        FROM (FROM matched JOIN alike USING (rank) WHERE role = 0
            QUALIFY count(*) OVER (PARTITION BY collective, work) > 1)
        JOIN comm_arrival USING (rank, op_id)
        LEFT JOIN (SELECT rank, min(start_ns) AS begun_ns FROM step
            WHERE found_by <> '{WHOLE_CAPTURE}' GROUP BY rank) USING (rank)
        ORDER BY rank, start_ns, op_id"""
    profile.need_times()
    work = same_work(profile)
    if work.value_counts().min() < 2:  # a stage of one rank can only be set beside the other stages
        work = work * 0
    ops = over_matched(profile, query, alike=work.reset_index())
    return blame(ops) if len(ops) else ops.assign(**dict.fromkeys(CHARGE_COLUMNS, 0)).astype(CHARGE_COLUMNS)


@analysis
@remembered
def late_ops(profile: Store, rank: int, steps: Selection = None) -> pd.DataFrame:
    """The ops that took longer on a rank than on a peer, in the stretches before it came latest. Most extra first.

    Columns:
        side, name: `device` and a kernel, or `host` and an op or call.
        extra_ns: `total_ns` less `peer_ns`.
        total_ns, peer_ns: its time on the rank and on the peer; on the host, without the ops inside it.
        peer_rank: the member of the same group that was charged least.
        start_ns, dur_ns: on the rank, the stretch with the largest delay.
    """

    (rank,), chosen, ops = profile.pick_ranks([rank]), profile.pick_steps(steps), charges(profile)
    own = ops[(ops["rank"] == rank) & (ops["delay_ns"] > 0) & (chosen is None or ops["step"].isin(chosen))]
    columns = ["side", "name", "extra_ns", "total_ns", "peer_ns", "peer_rank", "start_ns", "dur_ns"]
    nothing = pd.DataFrame(columns=columns).astype(dict.fromkeys(columns[2:], "int64"))
    if own.empty:
        return nothing
    own = own[own["group"] == own.groupby("group")["delay_ns"].sum().idxmax()]
    own = own[own["delay_ns"] >= own["delay_ns"].max() / 10].nlargest(MOST_STRETCHES, "delay_ns")
    others = ops[ops["collective"].isin(own["collective"]) & (ops["rank"] != rank)]
    others = others[others["rank"].isin(_recorded_alike(profile, rank))]
    if others.empty:
        return noted(nothing, f"The ranks that wait for rank {rank} recorded less than it, so it has no peer.")
    scores = others.groupby("rank").agg(shared=("rank", "size"), late=("late_ns", "sum"), waited=("wait_ns", "sum"))
    peer = int(scores.sort_values(["shared", "late", "waited"], ascending=[False, True, False]).index[0])
    theirs = others[others["rank"] == peer]
    own = own[own["collective"].isin(theirs["collective"])]
    on_device = own["device_ns"].clip(upper=own["delay_ns"]).sum() / own["delay_ns"].sum()
    frames = []
    for side, share in (("device", on_device), ("host", 1 - on_device)):
        if share < 0.25:  # a slow device also holds its host up, and the reverse
            continue
        mine, peers = (
            profile.per_rank(_times, side, _stretches(ops, rows, side), ranks=who)[who]
            for who, rows in ((rank, own), (peer, theirs))
        )
        if side == "host":
            mine[STARTED_LATER] = int(own["started_later_ns"].sum())
        times = pd.DataFrame({"total_ns": pd.Series(mine, dtype="Int64"), "peer_ns": pd.Series(peers, dtype="Int64")})
        frames.append(times.fillna(0).astype("int64").rename_axis("name").reset_index().assign(side=side))
    frame = pd.concat(frames).assign(extra_ns=lambda f: f["total_ns"] - f["peer_ns"], peer_rank=peer)
    end, since = int(own["start_ns"].iloc[0]), int(own["since"].iloc[0])
    start = int(ops["start_ns"].iloc[since]) if since >= 0 else profile.registry.ranks[rank].source.start_ns or end
    frame = frame[frame["extra_ns"] > 0].assign(start_ns=start, dur_ns=end - start)
    return frame.sort_values(["extra_ns", "name"], ascending=[False, True], ignore_index=True)[columns]


def _recorded_alike(store: Store, rank: int) -> list[int]:
    """The ranks that have the kinds of ops that this one has. Beside any other, all its ops would seem extra."""
    needed = store.registry.ranks[rank].source.tables & {"kernel", "host_op", "api_call"}
    return [other.rank for other in store.registry if needed <= other.source.tables]


def _stretches(ops: pd.DataFrame, rows: pd.DataFrame, side: str) -> Intervals:
    """From the op at which each row's stretch began to the row's op: between their launches, for the host."""

    times = (ops["launch_ns"].fillna(ops["start_ns"]) if side == "host" else ops["start_ns"]).to_numpy(np.int64)
    since = rows["since"].to_numpy()
    return Intervals.union(np.where(since >= 0, times[since], 0), times[rows.index])


def _times(job: RankJob, side: str, stretches: Intervals) -> dict[str, int]:
    """Each name's time within the stretches."""

    columns = "name, start_ns, dur_ns, tid"
    if side == "device":
        rows = "SELECT name, start_ns, dur_ns, 0 AS tid FROM kernel"
    else:
        table = "host_op" if "host_op" in job.rank.source.tables else "api_call"
        rows = f"SELECT {columns} FROM {table} UNION ALL SELECT {columns} FROM host_event WHERE kind = 'gc'"
    job.connection.register("stretch", pd.DataFrame({"from_ns": stretches.starts, "to_ns": stretches.ends}))
    found = job.arrow(
        f"""SELECT if(name LIKE 'ProfilerStep#%' OR name IS NULL, $outside, {WITHOUT_ADDRESS}),
            start_ns, dur_ns, coalesce(tid, 0)
        FROM ({rows}) r ASOF JOIN stretch ON r.start_ns + r.dur_ns >= from_ns
        WHERE start_ns < to_ns AND start_ns < $end AND start_ns + dur_ns > $start""",
        outside=OUTSIDE,
        start=int(stretches.starts[0]) if len(stretches.starts) else 0,
        end=int(stretches.ends[-1]) if len(stretches.starts) else 0,
    )
    names, starts, durations, threads = (column.to_numpy() for column in found.columns)
    within = stretches.covered(starts, starts + durations)
    if side == "host":
        within = self_times(within, nest(starts, starts + durations, threads).parent)
    return {name: int(total) for name, total in pd.Series(within).groupby(names).sum().items()}
