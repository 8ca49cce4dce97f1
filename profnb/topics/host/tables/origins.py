"""The framework op, module, source line and MSTX range behind device work, or at any host time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from profnb.query.nesting import Ints
from profnb.store import engine
from profnb.store.job import Job, RankJob
from profnb.store.pieces import spool, stage
from profnb.topics.host.tables import frames
from profnb.topics.host.tables.enclosing import SPAN, THREAD, Ranges, Spans
from profnb.topics.host.tables.tracer import IS_OP, IS_REGION, REGION, Tracer

DEVICE_REGIONS = f"""SELECT id, name, rank AS thread, start_ns, start_ns + dur_ns AS end_ns FROM task
    JOIN (SELECT rank, {REGION}, connection_id FROM mstx WHERE {IS_REGION}) USING (rank, connection_id)"""
WORK = """(
    SELECT rank, task_id AS id, 'kernel' AS kind, name, op_type, stream, start_ns, dur_ns, step, launch_ns, replayed,
        connection_id FROM kernel
    UNION ALL SELECT rank, op_id, 'comm_op', name, op_type, NULL, start_ns, dur_ns, step, launch_ns, replayed,
        connection_id FROM comm_op WHERE NOT is_fused)"""
IS_LINK = "l.rank = w.rank AND l.id = if(replayed, NULL, w.connection_id)"


def attribution(job: Job) -> str:
    tracer = Tracer(job)
    traced = tracer.trace(_links(job).pieces())
    spool(job, "op_links", (rows.select(["rank", "id", "host_op_id", "origin"]) for rows in traced))
    origin, unlinked = "l.origin", ""
    if job.has("mstx"):
        spool(job, "unlinked", _on_device(job, tracer))
        origin = "l.origin, u.origin"
        unlinked = "LEFT JOIN unlinked u ON u.thread = w.rank AND u.kind = w.kind AND u.id = w.id"
    nowhere = tracer.number((), [], [], ())
    job.connection.execute("DROP TABLE pairs")
    spool(job, "origins", [tracer.table().append_column("origin", [np.arange(len(tracer.origins))])])
    engine.release_memory()
    # An inner join to a small table of known size does not copy its long texts for every row.
    return f"""SELECT w.* EXCLUDE (connection_id), host_op_id, o.* EXCLUDE (origin) FROM {WORK} w
        LEFT JOIN op_links l ON {IS_LINK} {unlinked} JOIN origins o ON o.origin = coalesce({origin}, {nowhere})"""


def at_times(job: RankJob, times_ns: Sequence[int] | Ints) -> pa.Table:
    """The columns of `ORIGIN`, dictionary-encoded, for each host time, on the thread that last began an op."""
    times, position = np.unique(np.asarray(times_ns, np.int64), return_inverse=True)
    tracer = Tracer(job)
    traced = tracer.trace([pa.table({"rank": np.full(len(times), job.rank.rank), "start_ns": times, "end_ns": times})])
    which = np.concatenate([rows["origin"].to_numpy() for rows in traced])[position]
    origins = tracer.table()
    return pa.table({name: origins[name].dictionary_encode().take(which) for name in origins.column_names})


def _links(job: Job) -> Ranges:
    """For the connection `id` of each launch, the innermost op that is linked to it; without links, the launch call."""
    launched = """SEMI JOIN (SELECT rank, connection_id FROM kernel UNION ALL SELECT rank, connection_id FROM comm_op)
        USING (rank, connection_id)"""
    if job.has("mstx") and not job.has("host_link"):
        links = f"""SELECT rank, connection_id, NULL::BIGINT AS host_op_id, {THREAD} AS thread, start_ns,
            start_ns AS end_ns FROM api_call {launched}"""
    else:
        stage(job, "links", f"SELECT rank, connection_id, host_op_id FROM host_link {launched}")
        links = f"""SELECT rank, connection_id, host_op_id, {SPAN} FROM host_op JOIN links USING (rank, host_op_id)
            WHERE {IS_OP}"""
    stage(job, "links", links)
    # Few launches have several links. Grouping them all by more than their count takes far more memory.
    several = "(SELECT rank, connection_id FROM links GROUP BY ALL HAVING count(*) > 1) USING (rank, connection_id)"
    job.connection.execute(f"""DELETE FROM links WHERE rowid IN (SELECT links.rowid FROM links JOIN {several}
        QUALIFY row_number() OVER (PARTITION BY rank, connection_id ORDER BY start_ns DESC, end_ns, host_op_id) > 1)""")
    ordered = Ranges(job, "links", "SELECT connection_id AS id, * EXCLUDE (connection_id) FROM links")
    job.connection.execute("DROP TABLE links")
    return ordered


def _on_device(job: Job, tracer: Tracer) -> Iterator[pa.Table]:
    """Work without a link, as in a replayed graph, still lies within the device side of MSTX ranges."""
    query = f"""SELECT kind, id, rank AS thread, start_ns, start_ns AS end_ns FROM {WORK} w
        ANTI JOIN op_links l ON {IS_LINK}"""
    for work in Ranges(job, "unlinked", query).pieces():
        which = np.zeros(0, np.int64)
        if len(work):
            found = Ranges(job, "device", DEVICE_REGIONS).around(Spans.of(work))
            which = np.array([tracer.number((), frames.modules(path), [], path) for path in found.paths])[found.path]
        yield work.select(["thread", "kind", "id"]).append_column("origin", [which])
