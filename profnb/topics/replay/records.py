"""What a replay reads of a capture: device work, its launches, the host's waits and idle time, for some steps."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from profnb.errors import ProfnbError
from profnb.formats.communicating import KIND
from profnb.formats.stalls import STALLS
from profnb.model.diagnosis import CAUSES
from profnb.model.sqltext import integers, literal
from profnb.query.scope import Scope, among
from profnb.store import Store, remembered
from profnb.store.engine import to_frame
from profnb.store.excerpts import during
from profnb.topics.communication.clocks import clock_offsets
from profnb.topics.communication.groups import DESCRIBED_OPS, missing_ranks
from profnb.topics.communication.waiting import matched

#: The values of `kind`, for device work and for the nodes of a graph.
COMPUTE, COMMUNICATION, COPY, HOST, IDLE = range(5)
KINDS = ("compute", "communication", "copy", "host", "idle")
#: Stands for a time that was not recorded.
NEVER = -(2**62)
SYNCHRONISATION = "synchronisation"
#: The size of a sample of steps, and the most kernels and ops of a single step: a million take up to 2 GB.
MOST_STEPS, MOST_OPS, LARGEST_STEP = 200, 500_000, 5_000_000
#: A host that launches work this long before it starts runs far ahead of the device.
FAR_AHEAD_NS = 5_000_000
FIRST_LAUNCHES = 4
#: An op that takes this much longer than one that moves at least as much has waited for a rank that is missing.
WAITED_TIMES, WAITED_NS = 3, 200_000

#: A lean replay of a capture larger than this does without the task queue, for which all host ops are scanned.
LEAN_BYTES = 10**9

QUEUE = """(
    WITH entries AS (
        SELECT rank, connection_id, name, tid, start_ns, start_ns + dur_ns AS end_ns
        FROM host_op JOIN host_link USING (rank, host_op_id) WHERE kind = 'queue')
    SELECT rank, taken.tid, taken.start_ns, taken.end_ns, put.end_ns AS queued_ns, put.tid AS queue_thread
    FROM entries taken JOIN entries put USING (rank, connection_id)
    WHERE taken.name LIKE 'Dequeue%' AND put.name LIKE 'Enqueue%')"""
NO_QUEUE = """(SELECT 0 AS rank, 0 AS tid, 0::BIGINT AS start_ns, 0 AS end_ns, 0::BIGINT AS queued_ns, 0 AS queue_thread
    LIMIT 0)"""
#: A copy belongs to the step that launched it or, without a launch, that the device was working on.
COPIES = f"""(
    WITH copies AS (
        SELECT rank, task_id, stream, t.start_ns, dur_ns, min(launch.start_ns) AS launch_ns
        FROM task t LEFT JOIN launch USING (rank, connection_id)
        WHERE regexp_matches(task_type, '(?i)memcpy|memset') AND dur_ns >= 0 GROUP BY ALL)
    SELECT c.rank, step, {COPY}, task_id, coalesce(stream, -1), c.start_ns, dur_ns, launch_ns, -1
    FROM copies c ASOF JOIN ranges r ON c.rank = r.rank AND coalesce(launch_ns, c.start_ns) >= r.start_ns
    WHERE coalesce(launch_ns, c.start_ns) < r.end_ns AND c.start_ns >= if(launch_ns IS NULL, free_ns, r.start_ns))"""


class Records(NamedTuple):
    """Frames in order of step and rank. Times are on the clock of the lowest rank.

    Attributes:
        ranges: `step, rank`, the host's `start_ns` and `end_ns`, and `free_ns`, when earlier work had ended.
            `has_syncs` says whether the rank recorded a synchronising call in any step, and `has_backlog`
            whether that earlier work was launched before the capture, and so is not recorded.
        work: kernels, communication ops and copies, by start. `read_work` lists the columns.
        labels: what kernels are: `name, op_type, core, input_shapes, block`. `work.label` is a position here.
        ops: what communication ops are, with `work`'s index. `read_ops` lists the columns.
        syncs: `step, rank, thread, start_ns, end_ns` of calls that wait for the device.
        events: `step, rank, stream, start_ns` of a stream's waits for an event, or (`is_call`) of the calls for them.
            Both have `awaited_stream` and `awaited_ns`: where and when the event was recorded, if that is known.
        idle: `rank, start_ns, end_ns` and the time of each cause, or `lost_ns` of `lost_work`, by rank and start.
        clocks: `offset_ns` and `error_ns`, with the rank as index.
    """

    ranges: pd.DataFrame
    work: pd.DataFrame
    labels: pd.DataFrame
    ops: pd.DataFrame
    syncs: pd.DataFrame
    events: pd.DataFrame
    idle: pd.DataFrame
    clocks: pd.DataFrame


def _kernels(with_blocks: bool) -> str:
    """A kernel that also communicates is left out: it is replayed once, as a communication op in its stream."""
    return f"""(SELECT *, (hash(name, op_type, core, input_shapes, in_block) >> 1)::BIGINT AS label FROM (
        SELECT rank, step, task_id, stream, start_ns, dur_ns, launch_ns, name, op_type, core, input_shapes,
            {"block" if with_blocks else "NULL::VARCHAR"} AS in_block
        FROM kernel ANTI JOIN (SELECT rank, task_id FROM comm_op WHERE is_fused) USING (rank, task_id)))"""


def _work(with_blocks: bool) -> str:
    return f"""(FROM (
        SELECT rank, step, {COMPUTE} AS kind, task_id AS id, coalesce(stream, -1)::BIGINT AS stream, start_ns, dur_ns,
            launch_ns, label FROM {_kernels(with_blocks)}
        UNION ALL SELECT rank, step, {COMMUNICATION}, op_id, coalesce(stream, -1), start_ns, dur_ns, launch_ns, -1
        FROM comm_op LEFT JOIN (SELECT rank, task_id, stream FROM comm_kernel) USING (rank, task_id))
        WHERE start_ns NOT NULL AND dur_ns >= 0)"""


@remembered
def _ops_in_steps(store: Store) -> pd.DataFrame:
    query = """SELECT rank, step, count(*) AS ops
        FROM (SELECT rank, step FROM kernel UNION ALL SELECT rank, step FROM comm_op)
        WHERE step NOT NULL GROUP BY ALL"""
    return store.query(query, by_rank=True).groupby("step", as_index=False)["ops"].sum()


def sample_steps(store: Store, wanted: list[int] | None, most_steps: int = MOST_STEPS) -> tuple[list[int], int]:
    """Steps with device work, evenly spread and few enough to replay quickly; and how many there are in all."""
    counts = _ops_in_steps(store)
    if wanted is not None:
        counts = counts[counts["step"].isin(wanted)]
    if counts.empty:
        return [], 0
    count = max(1, min(len(counts), most_steps, int(MOST_OPS / counts["ops"].mean())))
    middles = (2 * np.arange(count) + 1) * len(counts) // (2 * count)
    sample = counts.iloc[middles]
    if sample["ops"].max() > LARGEST_STEP:
        raise ProfnbError(
            f"A step of {store.name} has {sample['ops'].max():,} kernels and ops, and replay takes at most "
            f"{LARGEST_STEP:,}. Open fewer ranks, or name the range that marks a step: profnb.open(path, step=...)."
        )
    return sample["step"].tolist(), len(counts)


def replayed_ranks(store: Store) -> list[int]:
    """A rank of which only a summary is at hand has its communication ops, but not what led up to them."""
    return sorted(store.ranks_with("kernel")) or store.pick_ranks(None)


def read(store: Store, steps: list[int], lean: bool = False) -> Records:
    ranks = replayed_ranks(store)
    chosen, sampled = among("step", steps), Scope(during(store, steps, ranks), ranks, steps)
    ranges = _read_ranges(sampled)
    with_blocks = not lean and len(store.arrow("SELECT 1 FROM layer_span LIMIT 1", ranks=ranks)) > 0
    kinds = f"""SELECT min(rank) AS rank, label, name, op_type, core, input_shapes, in_block AS block
        FROM {_kernels(with_blocks)} WHERE {chosen} GROUP BY ALL"""
    labels = store.query(kinds, ranks=ranks, by_rank=True).drop(columns="rank")
    labels = labels.drop_duplicates("label").sort_values("label", ignore_index=True)
    work = read_work(sampled, ranges, with_blocks, not (lean and store.source_bytes() > LEAN_BYTES))
    work["label"] = np.where(work["kind"] == COMPUTE, np.searchsorted(labels.pop("label"), work["label"]), -1)
    _allow_for_backlog(ranges, work)
    ops = read_ops(store, work)
    syncs, events = _read_syncs(sampled, ranges), _read_events(sampled, ranges)
    idle = _read_idle(sampled, ranges)
    has_syncs = f"SELECT DISTINCT rank FROM stall WHERE cause = '{SYNCHRONISATION}'"
    ranges["has_syncs"] = ranges["rank"].isin(store.query(has_syncs)["rank"])
    clocks = clock_offsets(store).set_index("rank")
    for frame in (ranges, work, syncs, events, idle):
        _to_one_clock(frame, clocks["offset_ns"])
    return Records(ranges, work, labels, ops, syncs, events, idle, clocks)


def _to_one_clock(frame: pd.DataFrame, offsets: pd.Series) -> None:
    offset = offsets.reindex(frame["rank"]).to_numpy()
    for column in ("start_ns", "end_ns", "free_ns", "last_ns", "launch_ns", "launched_ns", "queued_ns", "awaited_ns"):
        if column in frame:
            times = frame[column].to_numpy(np.int64)
            frame[column] = np.where(times == NEVER, NEVER, times + offset)


def _by_step(scope: Scope, query: str, ranges: pd.DataFrame | None = None) -> pd.DataFrame:
    """The rows of SQL that keeps ranks apart, by step and rank, and within those in the order that it gives."""
    tables = {} if ranges is None else {"ranges": pa.Table.from_pandas(ranges)}
    return to_frame(scope.store.arrow(query, ranks=scope.ranks, tables=tables, by_rank=True).sort_by("step"))


def _read_ranges(scope: Scope) -> pd.DataFrame:
    query = f"""
        WITH spans AS (
            SELECT rank, step, min(start_ns) AS first_ns, max(start_ns + dur_ns) AS last_ns
            FROM {_work(with_blocks=False)}
            GROUP BY rank, step, if(step IS NULL, start_ns, 0)),
        following AS (
            SELECT *, max(last_ns) OVER (PARTITION BY rank ORDER BY first_ns
                ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS earlier_ns,
                step = min(step) OVER (PARTITION BY rank) AS is_first
            FROM spans)
        SELECT step, rank, least(start_ns, first_ns) AS start_ns, start_ns + dur_ns AS end_ns,
            least(greatest(earlier_ns, start_ns), first_ns) AS free_ns, greatest(last_ns, start_ns + dur_ns) AS last_ns,
            is_first
        FROM step JOIN following USING (rank, step) WHERE {among("step", scope.steps)}"""
    return _by_step(scope, query)


def _allow_for_backlog(ranges: pd.DataFrame, work: pd.DataFrame) -> None:
    """If one of a capture's first launches waits long, the device was busy with work from before the capture."""
    keys = ["step", "rank"]
    first = work.groupby(keys).head(FIRST_LAUNCHES)
    ends = first.groupby(keys)["end_ns"].cummax()
    done = ends.groupby([first[key] for key in keys]).shift(fill_value=NEVER)
    has_waited = first["start_ns"] - np.maximum(first["launched_ns"], done) > FAR_AHEAD_NS
    late = first.loc[has_waited & (first["launch_ns"] != NEVER), [*keys, "start_ns"]].drop_duplicates(keys)
    began = ranges[keys].merge(late.astype({"start_ns": "Int64"}), "left", keys)["start_ns"]
    began = began.where(ranges.pop("is_first"))
    ranges["has_backlog"] = began.notna()
    ranges["free_ns"] = began.fillna(ranges["free_ns"]).astype("int64")


def read_work(scope: Scope, ranges: pd.DataFrame, with_blocks: bool, with_queue: bool) -> pd.DataFrame:
    """Device work.

    Columns:
        step, rank, kind, stream, start_ns, end_ns, label: what ran where, and when.
        id: its `task_id`, or the `op_id` of a communication op.
        launch_ns, launched_ns, thread: the start, end and thread of the call that launched it.
        queued_ns, queue_thread: when and by whom that call was put into the task queue.
    """
    queue = QUEUE if with_queue else NO_QUEUE
    chosen = among("step", scope.steps)
    query = f"""
        WITH work AS (
            SELECT w.* REPLACE (if(launch_ns >= r.start_ns, launch_ns, NULL) AS launch_ns)
            FROM (FROM {_work(with_blocks)} WHERE {chosen} UNION ALL FROM {COPIES}) w
            JOIN ranges r USING (rank, step)),
        calls AS (
            SELECT rank, start_ns AS launch_ns, max(start_ns + dur_ns) AS launched_ns, min(tid) AS thread
            FROM api_call c SEMI JOIN work w ON c.rank = w.rank AND c.start_ns = w.launch_ns GROUP BY ALL),
        queue AS {queue},
        launches AS (
            SELECT c.*, if(launch_ns <= q.end_ns, least(queued_ns, launch_ns), NULL) AS queued_ns, queue_thread
            FROM calls c ASOF LEFT JOIN queue q ON c.rank = q.rank AND c.thread = q.tid AND c.launch_ns >= q.start_ns)
        SELECT step, rank, kind::TINYINT AS kind, id, stream, start_ns, start_ns + dur_ns AS end_ns, label,
            coalesce(launch_ns, {NEVER}) AS launch_ns, coalesce(launched_ns, launch_ns, {NEVER}) AS launched_ns,
            coalesce(thread, -1) AS thread, coalesce(queued_ns, {NEVER}) AS queued_ns,
            coalesce(queue_thread, -1) AS queue_thread
        FROM work LEFT JOIN launches USING (rank, launch_ns) ORDER BY step, rank, start_ns, end_ns, kind, id"""
    return _by_step(scope, query, ranges)


def read_ops(store: Store, work: pd.DataFrame) -> pd.DataFrame:
    """The communication ops of `work`.

    Columns:
        name, op_type, dimension, group, role, collective: as in `matched` and `comm_groups`.
        plain_type: its type in one spelling, such as `allreduce`.
        incomplete: some of the ranks that took part are missing, or may be.
        absent_ns: how long it seems to have waited for those.
    """
    is_op = work["kind"] == COMMUNICATION
    wanted = work.loc[is_op, ["rank", "id"]].rename(columns={"id": "op_id"}).reset_index(names="position")
    query = f"""
        WITH described AS (
            SELECT rank, op_id, name, op_type, dimension, "group", role, collective, data_type, count, wait_ns,
                {KIND} AS plain_type, m.dur_ns - wait_ns AS transfer_ns,
                if(role > 0, ranks = 1, coalesce(ranks < known_size, ranks = 1 OR $lacks_ranks)) AS lacks_members,
                lacks_members OR (role = 0 AND known_size IS NULL AND NOT $has_size) AS may_lack_members,
                ranks > count(*) OVER (PARTITION BY collective) AS lacks_kernels
            FROM {DESCRIBED_OPS} JOIN matched m USING (rank, op_id) WHERE rank IN ({integers(replayed_ranks(store))})),
        compared AS (
            SELECT *, min(wait_ns) OVER (PARTITION BY collective) AS all_waited_ns,
                min(transfer_ns) OVER (PARTITION BY "group", plain_type, data_type ORDER BY count DESC) AS best_ns,
                may_lack_members AND (count NOT NULL OR role > 0) AND plain_type NOT LIKE '%alltoallv%'
                    AS is_comparable
            FROM described)
        SELECT position, name, op_type, plain_type, dimension, "group", role, collective,
            all_waited_ns + if(is_comparable AND transfer_ns > {WAITED_TIMES} * best_ns + {WAITED_NS},
                transfer_ns - best_ns, 0) AS absent_ns,
            lacks_members OR lacks_kernels OR absent_ns > 0 AS incomplete
        FROM compared JOIN wanted USING (rank, op_id) ORDER BY position"""
    missing = missing_ranks(store)
    params = {"lacks_ranks": len(missing) > 0, "has_size": bool(missing.attrs["is_recorded"])}
    return store.query(query, params, tables={"matched": matched(store), "wanted": wanted}).set_index("position")


def _calls(pattern: str) -> str:
    """The host calls of some names, in the steps of `ranges`, with what a GPU trace says that they wait for."""
    return f"""(SELECT r.step, c.rank, coalesce(tid, -1) AS thread, c.start_ns,
            least(c.start_ns + c.dur_ns, r.end_ns) AS end_ns, coalesce(s.stream, -1) AS stream,
            coalesce(if(s.kind = 'stream', s.stream, event_stream), -1) AS awaited_stream,
            coalesce(if(s.kind = 'stream', c.start_ns, recorded_ns), {NEVER}) AS awaited_ns
        FROM (SELECT rank, tid, start_ns, dur_ns, connection_id FROM api_call
            WHERE regexp_matches(name, {literal(pattern)})) c
        LEFT JOIN (
            SELECT rank, sync.connection_id, kind, stream, event_stream, recorded_ns FROM sync
            LEFT JOIN (SELECT rank, connection_id AS event_connection_id, start_ns AS recorded_ns FROM launch)
                USING (rank, event_connection_id)) s ON s.rank = c.rank AND s.connection_id = c.connection_id
        ASOF JOIN ranges r ON c.rank = r.rank AND c.start_ns >= r.start_ns WHERE c.start_ns < r.end_ns)"""


def _read_syncs(scope: Scope, ranges: pd.DataFrame) -> pd.DataFrame:
    calls = _calls(STALLS["api_call"][SYNCHRONISATION])
    return _by_step(scope, f"FROM {calls} ORDER BY start_ns", ranges)


def _read_events(scope: Scope, ranges: pd.DataFrame) -> pd.DataFrame:
    query = f"""
        WITH waits AS (
            SELECT step, t.rank, coalesce(stream, -1) AS stream, t.start_ns
            FROM (FROM task WHERE task_type = 'EVENT_WAIT') t
            ASOF JOIN ranges r ON t.rank = r.rank AND t.start_ns >= r.free_ns WHERE t.start_ns < last_ns)
        SELECT *, false AS is_call, -1 AS awaited_stream, {NEVER} AS awaited_ns FROM waits
        UNION ALL SELECT step, rank, stream, start_ns, true, awaited_stream, awaited_ns
        FROM {_calls("StreamWaitEvent")} ANTI JOIN waits USING (rank)
        ORDER BY start_ns"""
    return _by_step(scope, query, ranges)


def _read_idle(scope: Scope, ranges: pd.DataFrame) -> pd.DataFrame:
    """The rows that overlap the steps. They are found among those of the steps that do, which spares joining all."""
    overlaps = "i.rank = r.rank AND i.start_ns < r.last_ns AND i.start_ns + i.dur_ns > r.start_ns"
    query = f"""
        SELECT rank, start_ns, start_ns + dur_ns AS end_ns, {", ".join(CAUSES.values())}, lost_ns
        FROM (FROM idle WHERE step IS NULL OR step IN (SELECT step FROM step i SEMI JOIN ranges r ON {overlaps})
            UNION ALL BY NAME SELECT rank, start_ns, dur_ns, dur_ns AS lost_ns FROM lost_work) i
        SEMI JOIN ranges r ON {overlaps} ORDER BY rank, start_ns"""
    return scope.store.query(query, ranks=scope.ranks, tables={"ranges": ranges}, by_rank=True).fillna(0)
