"""The framework op, module, source line and MSTX range behind device work, or at any host time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from profnb.model.diagnosis import ORIGIN, PATH_SEPARATOR
from profnb.store import engine
from profnb.store.derived import frames
from profnb.store.nesting import Ints
from profnb.store.scopes import SPAN, THREAD, Enclosing, Spans, enclosing

if TYPE_CHECKING:
    from profnb.store.job import RankJob

IS_OP = "kind = 'op' AND NOT starts_with(coalesce(name, ''), 'ProfilerStep#')"
# Markers that describe a collective or an operator's FLOPs are data, not regions.
IS_REGION = "dur_ns > 0 AND name NOT LIKE '{%' AND coalesce(domain, '') NOT IN ('communication', 'mfu_flops')"
MSTX_MODULE = f"if(domain = 'Module', '{frames.MODULE}' || name, name) AS name"
WORK = """(
    SELECT task_id AS id, 'kernel' AS kind, name, op_type, stream, start_ns, dur_ns, step, launch_ns, replayed,
        connection_id FROM kernel
    UNION ALL SELECT op_id, 'comm_op', name, op_type, NULL, start_ns, dur_ns, step, launch_ns, replayed, connection_id
    FROM comm_op)"""


def attribution(job: RankJob) -> str:
    ops = _ops(job)
    by_call = (
        f"""UNION ALL SELECT connection_id, NULL, {THREAD}, start_ns, start_ns, 1 FROM api_call
        WHERE connection_id IN (FROM launched)"""
        if job.ready("mstx") != [] and job.ready("host_link") == []
        else ""
    )
    links = job.arrow(f"""
        WITH launched AS (SELECT connection_id FROM {WORK} WHERE NOT replayed)
        SELECT connection_id, unnest(arg_max({{'host_op_id': host_op_id, 'thread': thread, 'start_ns': start_ns,
            'end_ns': end_ns}}, (start_ns, -end_ns)))
        FROM (SELECT connection_id, host_op_id, thread, start_ns, end_ns, 0 FROM host_link JOIN {ops} USING (host_op_id)
            WHERE connection_id IN (FROM launched) {by_call})
        GROUP BY connection_id""")
    which, origins = _origins(job, Spans.of(links))
    job.connection.register("op_links", links.select(["connection_id", "host_op_id"]).append_column("origin", [which]))
    unlinked, origins = _on_device(job, origins)
    job.connection.register("unlinked", unlinked)
    job.connection.register("origins", origins.append_column("origin", [np.arange(len(origins))]))
    return f"""SELECT w.* EXCLUDE (connection_id), host_op_id, o.* EXCLUDE (origin) FROM {WORK} w
        LEFT JOIN op_links l ON l.connection_id = if(replayed, NULL, w.connection_id)
        LEFT JOIN unlinked u USING (kind, id) LEFT JOIN origins o ON o.origin = coalesce(l.origin, u.origin)"""


def at_times(job: RankJob, times_ns: Sequence[int] | Ints) -> pa.Table:
    """The columns of `ORIGIN` for each host time, on the thread that last began an op."""
    times = np.asarray(times_ns, np.int64)
    job.connection.register("asked", pa.table({"position": np.arange(len(times)), "at_ns": times}))
    threads = job.arrow(f"""SELECT coalesce(thread, 0) FROM asked ASOF LEFT JOIN {_ops(job)} ON at_ns >= start_ns
        ORDER BY position""")[0].to_numpy()
    which, origins = _origins(job, Spans(threads, times, times))
    return origins.take(which)


def _ops(job: RankJob) -> str:
    """Host ops. A backward node has the `forward_id` of the last forward op with its sequence number."""
    numbered = f"SELECT host_op_id, pid, sequence_number, start_ns FROM host_op WHERE {IS_OP} AND sequence_number >= 0"
    return engine.scan(
        [
            job.save(
                "scopes.ops",
                lambda: (
                    f"""
                SELECT host_op_id, name, {SPAN}, stack_id, forward_id FROM host_op LEFT JOIN (
                    SELECT b.host_op_id, f.host_op_id AS forward_id FROM ({numbered} AND fwd_thread_id > 0) b
                    ASOF JOIN ({numbered} AND coalesce(fwd_thread_id, 0) = 0) f
                    ON b.pid = f.pid AND b.sequence_number = f.sequence_number AND b.start_ns >= f.start_ns
                ) USING (host_op_id) WHERE {IS_OP} AND start_ns NOT NULL"""
                ),
            )
        ]
    )


def _origins(job: RankJob, asked: Spans) -> tuple[Ints, pa.Table]:
    """The distinct origins, and the position there of each span's."""
    ops, count = _ops(job), len(asked.start)
    forward = job.arrow(f"""SELECT host_op_id, thread, start_ns, end_ns FROM {ops}
        WHERE host_op_id IN (SELECT forward_id FROM {ops}) ORDER BY host_op_id""")
    spans = Spans(*(np.r_[a, b] for a, b in zip(asked, Spans.of(forward), strict=True)))
    in_ops = enclosing(job, "scopes.ops", f"FROM {ops}", spans, ["stack_id", "forward_id"])
    is_backward = np.array([frames.phase(path, False) == "backward" for path in in_ops.paths])[in_ops.path[:count]]

    has_stacks = job.ready("stack_frame") != []
    wanted = f"starts_with(name, '{frames.MODULE}')" if has_stacks else "NOT starts_with(name, '<built-in')"
    in_calls = enclosing(
        job, "scopes.calls", f"SELECT name, {SPAN} FROM host_op WHERE kind = 'python' AND {wanted}", spans
    )

    # Autograd's thread has no Python stack or ranges: it works for the thread that called backward().
    main = _main_thread(job, ops)
    stack_ids = in_ops.inherited["stack_id"]
    stacks = _stacks(job, np.r_[stack_ids, _last_stack(job, ops, main, asked.start)]) if has_stacks else in_calls
    regions = f"""SELECT {MSTX_MODULE}, {SPAN} FROM mstx WHERE {IS_REGION}
        UNION ALL SELECT name, {SPAN} FROM host_op WHERE kind = 'mstx' AND dur_ns > 0 AND name NOT LIKE '{{%'
            AND name NOT IN (SELECT name FROM mstx WHERE name NOT NULL)"""
    on_main = Spans(np.where(is_backward & (asked.thread != main), main, -1), asked.start, asked.start)
    in_ranges = enclosing(
        job, "scopes.mstx", regions, Spans(*(np.r_[a, b] for a, b in zip(spans, on_main, strict=True)))
    )

    forward_id = in_ops.inherited["forward_id"][:count]
    cause = np.where(forward_id < 0, np.arange(count), count + np.searchsorted(forward[0].to_numpy(), forward_id))
    keys = [
        in_ops.path[:count],
        *(found.path[at] for found in (in_calls, stacks, in_ranges) for at in (slice(count), cause)),
        np.where(is_backward, stacks.path[len(spans.start) :], 0) if has_stacks else np.zeros(count, np.int64),
        in_ranges.path[len(spans.start) :],
    ]
    which = np.zeros(count, np.int64)
    for key in keys:
        _, examples, which = np.unique(which * (key.max(initial=0) + 1) + key, return_index=True, return_inverse=True)

    rows = []
    for op, call, fwd_call, stack, fwd_stack, own, fwd_own, caller, outer in zip(
        *(key[examples].tolist() for key in keys), strict=True
    ):
        around = in_calls.paths[call], in_ranges.paths[own], in_calls.paths[fwd_call], in_ranges.paths[fwd_own]
        modules = next(filter(None, map(frames.modules, around)), [])
        lines = frames.user_lines(stacks.paths[stack]) or frames.user_lines(stacks.paths[fwd_stack])
        if not lines and frames.starts_backward(stacks.paths[caller]):
            lines = frames.user_lines(stacks.paths[caller])
        ranges = in_ranges.paths[outer] + in_ranges.paths[own]
        rows.append(_origin(in_ops.paths[op], modules, lines, ranges))
    return which, _table(rows)


def _origin(ops: Sequence[str], modules: list[str], lines: list[str], ranges: Sequence[str]) -> list[str | None]:
    ranges = [name for name in ranges if not name.startswith(frames.MODULE)]
    innermost = [path[-1] if path else None for path in (modules, lines, ranges)]
    paths = [
        PATH_SEPARATOR.join(name.replace(PATH_SEPARATOR, " > ") for name in path) or None
        for path in (ops, modules, lines, ranges)
    ]
    return [*frames.operators(ops), *innermost, frames.phase(ops, bool(modules)), *paths]


def _table(rows: list[list[str | None]]) -> pa.Table:
    return pa.table({column.name: pa.array([row[i] for row in rows], pa.string()) for i, column in enumerate(ORIGIN)})


def _main_thread(job: RankJob, ops: str) -> int:
    query = f"""SELECT coalesce(arg_min(thread, start_ns) FILTER (host_op_id IN (SELECT forward_id FROM {ops})),
        arg_min(thread, start_ns), 0) FROM {ops}"""
    return job.rows(query)[0][0]


def _last_stack(job: RankJob, ops: str, thread: int, times: Ints) -> Ints:
    """The stack of the thread's latest op before each time."""
    rows = job.arrow(f"SELECT start_ns, stack_id FROM {ops} WHERE thread = {thread} AND stack_id >= 0 ORDER BY 1")
    return np.r_[-1, rows[1].to_numpy()][np.searchsorted(rows[0].to_numpy(), times, "right")]


def _stacks(job: RankJob, stack_ids: Ints) -> Enclosing:
    """The frames of these stacks. Files give each op a stack of its own, so equal ones are merged first."""
    ids, positions = np.unique(stack_ids, return_inverse=True)
    job.connection.register("wanted_stacks", pa.table({"stack_id": ids}))
    firsts = job.arrow("""
        SELECT if(content IS NULL, -1, min(stack_id) OVER (PARTITION BY content)) FROM wanted_stacks LEFT JOIN (
            SELECT stack_id, bit_xor(hash(frame || depth)) AS content FROM stack_frame
            WHERE stack_id IN (FROM wanted_stacks) GROUP BY ALL) USING (stack_id) ORDER BY stack_id""")[0].to_numpy()
    distinct, path = np.unique(np.r_[-1, firsts], return_inverse=True)
    job.connection.register("wanted_stacks", pa.table({"stack_id": distinct[1:]}))
    texts = job.rows("""SELECT list(coalesce(frame, '') ORDER BY depth DESC) FROM stack_frame
        WHERE stack_id IN (FROM wanted_stacks) GROUP BY stack_id ORDER BY stack_id""")
    return Enclosing(path[1:][positions], [(), *(tuple(text) for (text,) in texts)], {})


def _on_device(job: RankJob, origins: pa.Table) -> tuple[pa.Table, pa.Table]:
    """Work without a link, as in a replayed graph, still lies within the device side of MSTX ranges."""
    linked = "SELECT connection_id FROM op_links"
    wanted = "false" if job.ready("mstx") == [] else f"replayed OR coalesce(connection_id NOT IN ({linked}), true)"
    work = job.arrow(f"""SELECT kind, id, 0::BIGINT AS thread, start_ns, start_ns AS end_ns FROM {WORK} w
        WHERE start_ns NOT NULL AND ({wanted})""")
    which = np.zeros(len(work), np.int64)
    if len(work):
        regions = f"""SELECT name, 0::BIGINT AS thread, start_ns, start_ns + dur_ns AS end_ns FROM task
            JOIN (SELECT {MSTX_MODULE}, connection_id FROM mstx WHERE {IS_REGION}) USING (connection_id)"""
        found = enclosing(job, "scopes.device", regions, Spans.of(work))
        which = found.path + len(origins)
        origins = pa.concat_tables([origins, _table([_origin((), frames.modules(p), [], p) for p in found.paths])])
    return work.select(["kind", "id"]).append_column("origin", [which]), origins
