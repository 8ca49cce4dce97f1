"""The framework op, module, source line and MSTX range behind device work, or at any host time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from profnb.model.diagnosis import ORIGIN, PATH_SEPARATOR
from profnb.store import engine
from profnb.store.derived import frames
from profnb.store.nesting import Ints
from profnb.store.pieces import spool
from profnb.store.scopes import SPAN, THREAD, Paths, Ranges, Spans, Window, distinct, latest

if TYPE_CHECKING:
    from profnb.store.job import RankJob

Origin = tuple[str | None, ...]

IS_OP = "kind = 'op' AND NOT starts_with(coalesce(name, ''), 'ProfilerStep#')"
# A backward node has the `forward_id` of the last forward op with its sequence number, which is needed `until_ns`.
OPS = f"""
    WITH numbered AS MATERIALIZED (
        SELECT host_op_id, pid, sequence_number, start_ns, dur_ns, coalesce(fwd_thread_id, 0) > 0 AS is_backward
        FROM host_op WHERE {IS_OP} AND sequence_number >= 0),
    pairs AS MATERIALIZED (
        SELECT b.host_op_id, f.host_op_id AS forward_id, b.start_ns + b.dur_ns AS end_ns
        FROM (FROM numbered WHERE is_backward) b ASOF JOIN (FROM numbered WHERE NOT is_backward) f
        ON b.pid = f.pid AND b.sequence_number = f.sequence_number AND b.start_ns >= f.start_ns)
    SELECT host_op_id AS id, name, {SPAN}, stack_id, forward_id, until_ns FROM host_op LEFT JOIN (
        SELECT host_op_id, forward_id, NULL AS until_ns FROM pairs
        UNION ALL SELECT forward_id, NULL, max(end_ns) FROM pairs GROUP BY forward_id) USING (host_op_id)
    WHERE {IS_OP}"""
# Markers that describe a collective or an operator's FLOPs are data, not regions.
IS_REGION = "dur_ns > 0 AND name NOT LIKE '{%' AND coalesce(domain, '') NOT IN ('communication', 'mfu_flops')"
REGION = f"event_id AS id, if(domain = 'Module', '{frames.MODULE}' || name, name) AS name"
HOST_REGIONS = f"""SELECT {REGION}, {SPAN} FROM mstx WHERE {IS_REGION}
    UNION ALL SELECT host_op_id, name, {SPAN} FROM host_op WHERE kind = 'mstx' AND dur_ns > 0 AND name NOT LIKE '{{%'
        AND name NOT IN (SELECT name FROM mstx WHERE name NOT NULL)"""
DEVICE_REGIONS = f"""SELECT id, name, 0::BIGINT AS thread, start_ns, start_ns + dur_ns AS end_ns FROM task
    JOIN (SELECT {REGION}, connection_id FROM mstx WHERE {IS_REGION}) USING (connection_id)"""
WORK = """(
    SELECT task_id AS id, 'kernel' AS kind, name, op_type, stream, start_ns, dur_ns, step, launch_ns, replayed,
        connection_id FROM kernel
    UNION ALL SELECT op_id, 'comm_op', name, op_type, NULL, start_ns, dur_ns, step, launch_ns, replayed, connection_id
    FROM comm_op)"""


def attribution(job: RankJob) -> str:
    tracer = Tracer(job)
    traced = tracer.trace(rows for rows, _ in _links(job, tracer.ops).pieces())
    spool(job, "op_links", (rows.select(["id", "host_op_id", "origin"]) for rows in traced))
    origin, unlinked = "l.origin", ""
    if job.ready("mstx") != []:
        spool(job, "unlinked", _on_device(job, tracer))
        origin, unlinked = "coalesce(l.origin, u.origin)", "LEFT JOIN unlinked u ON u.kind = w.kind AND u.id = w.id"
    job.connection.register("origins", tracer.table().append_column("origin", [np.arange(len(tracer.origins))]))
    return f"""SELECT w.* EXCLUDE (connection_id), host_op_id, o.* EXCLUDE (origin) FROM {WORK} w
        LEFT JOIN op_links l ON l.id = if(replayed, NULL, w.connection_id) {unlinked}
        LEFT JOIN origins o ON o.origin = {origin}"""


def at_times(job: RankJob, times_ns: Sequence[int] | Ints) -> pa.Table:
    """The columns of `ORIGIN`, dictionary-encoded, for each host time, on the thread that last began an op."""
    times, position = np.unique(np.asarray(times_ns, np.int64), return_inverse=True)
    tracer = Tracer(job)
    traced = tracer.trace([pa.table({"start_ns": times, "end_ns": times})])
    which = np.concatenate([rows["origin"].to_numpy() for rows in traced])[position]
    origins = tracer.table()
    return pa.table({name: origins[name].dictionary_encode().take(which) for name in origins.column_names})


def _links(job: RankJob, ops: Ranges) -> Ranges:
    """For the connection `id` of each launch, the innermost op that is linked to it; without links, the launch call."""
    linked = f"host_link JOIN (SELECT id AS host_op_id, thread, start_ns, end_ns FROM {engine.scan([ops.path])})"
    linked += " USING (host_op_id)"
    if job.ready("mstx") != [] and job.ready("host_link") == []:
        linked = f"""(SELECT connection_id, NULL::BIGINT AS host_op_id, {THREAD} AS thread, start_ns, start_ns AS end_ns
            FROM api_call)"""
    # The order is one number, since DuckDB cannot move groups that hold a tuple to disk.
    cells = (f"arg_max({name}, inner_last) AS {name}" for name in ("host_op_id", "thread", "start_ns", "end_ns"))
    query = f"""SELECT connection_id AS id, {", ".join(cells)} FROM (
            SELECT *, start_ns::HUGEINT * {2**63} - end_ns AS inner_last FROM {linked}
            WHERE connection_id IN (SELECT connection_id FROM {WORK} WHERE NOT replayed))
        GROUP BY connection_id"""
    return Ranges(job, "scopes.links", query)


def _on_device(job: RankJob, tracer: Tracer) -> Iterator[pa.Table]:
    """Work without a link, as in a replayed graph, still lies within the device side of MSTX ranges."""
    query = f"""SELECT kind, id, 0::BIGINT AS thread, start_ns, start_ns AS end_ns FROM {WORK} w
        ANTI JOIN op_links l ON l.id = if(replayed, NULL, w.connection_id)"""
    for work, _ in Ranges(job, "scopes.unlinked", query).pieces():
        which = np.zeros(0, np.int64)
        if len(work):
            found = Ranges(job, "scopes.device", DEVICE_REGIONS).around(Spans.of(work))
            which = np.array([tracer.number((), frames.modules(path), [], path) for path in found.paths])[found.path]
        yield work.select(["kind", "id"]).append_column("origin", [which])


class Tracer:
    """Goes through a rank's host ops once, window by window, and numbers the distinct origins that it is asked for."""

    def __init__(self, job: RankJob) -> None:
        self.job = job
        self.origins: dict[Origin, int] = {}
        self.has_stacks = job.ready("stack_frame") != []
        wanted = f"starts_with(name, '{frames.MODULE}')" if self.has_stacks else "NOT starts_with(name, '<built-in')"
        calls = f"SELECT host_op_id AS id, name, {SPAN} FROM host_op WHERE kind = 'python' AND {wanted}"
        self.ops = Ranges(job, "scopes.ops", OPS)
        self.calls = Ranges(job, "scopes.calls", calls)
        self.regions = Ranges(job, "scopes.mstx", HOST_REGIONS)
        # Autograd's thread has no Python stack or ranges: it works for the main thread, which called backward().
        self.main = job.rows(f"""SELECT coalesce(arg_min(thread, start_ns) FILTER (until_ns NOT NULL),
            arg_min(thread, start_ns), 0) FROM {engine.scan([self.ops.path])}""")[0][0]

    def trace(self, asked: Iterable[pa.Table]) -> Iterator[pa.Table]:
        """Spans in order of start, each with its `origin`. Without a `thread`, it is the one that last began an op."""
        windows = self.ops.windows(self._needed_later)
        window = next(windows)
        for rows in asked:
            if not len(rows):
                yield rows.append_column("origin", [np.zeros(0, np.int64)])
            while len(rows):
                if not (count := int(np.searchsorted(rows["start_ns"].to_numpy(), window.high))):
                    window = next(windows)
                    continue
                piece, rows = rows[:count], rows[count:]
                if "thread" not in piece.column_names:
                    threads = latest(window.spans.start, window.spans.thread, piece["start_ns"].to_numpy())
                    piece = piece.append_column("thread", [threads])
                yield piece.append_column("origin", [self._trace(window, Spans.of(piece))])

    def number(self, ops: Sequence[str], modules: list[str], lines: list[str], ranges: Sequence[str]) -> int:
        ranges = [name for name in ranges if not name.startswith(frames.MODULE)]
        innermost = [path[-1] if path else None for path in (modules, lines, ranges)]
        paths = [
            PATH_SEPARATOR.join(name.replace(PATH_SEPARATOR, " > ") for name in path) or None
            for path in (ops, modules, lines, ranges)
        ]
        origin = (*frames.operators(ops), *innermost, frames.phase(ops, bool(modules)), *paths)
        return self.origins.setdefault(origin, len(self.origins))

    def table(self) -> pa.Table:
        """The origins so far, by number."""
        return pa.table({c.name: pa.array([row[i] for row in self.origins], pa.string()) for i, c in enumerate(ORIGIN)})

    def _with_stack(self, window: Window) -> Ints:
        """The main thread's ops that have a stack."""
        return np.flatnonzero((window.spans.thread == self.main) & (window.column("stack_id") >= 0))

    def _needed_later(self, window: Window) -> NDArray[np.bool_]:
        """Open ops, forward ops whose backward is to come with those around them, and the main thread's last stack."""
        needed = window.still_open()
        for _, rows in window.climb(np.flatnonzero(window.column("until_ns") >= window.high)):
            needed[rows] = True
        needed[self._with_stack(window)[-1:]] = True
        return needed

    def _trace(self, window: Window, asked: Spans) -> Ints:
        own, inner = np.arange(len(asked.start)), window.innermost(asked)
        in_ops = window.paths(inner)
        is_backward = np.array([frames.phase(path, False) == "backward" for path in in_ops.paths])[in_ops.path]

        # The forward ops of backward work are asked about too, after the spans themselves.
        forward_id, ids = window.inherited("forward_id", inner), window.column("id")
        forward = np.flatnonzero(np.isin(ids, forward_id))
        forward = forward[np.argsort(ids[forward])]
        cause = np.where(forward_id < 0, own, len(own) + np.searchsorted(ids[forward], forward_id))
        spans = asked.then(window.spans.take(forward))

        on_main = np.where(is_backward & (asked.thread != self.main), self.main, -1)
        in_ranges = self.regions.around(spans.then(Spans(on_main, asked.start, asked.start)))
        stacks = in_calls = self.calls.around(spans)
        callers = np.zeros(len(own), np.int64)
        if self.has_stacks:
            stacked = self._with_stack(window)
            last = latest(window.spans.start[stacked], window.column("stack_id")[stacked], asked.start)
            stack_ids = window.inherited("stack_id", np.append(inner, forward))
            stacks = _stacks(self.job, np.append(stack_ids, np.where(is_backward, last, -1)))
            callers = stacks.path[len(spans.start) :]

        keys = [in_ops.path, *(found.path[at] for found in (in_calls, stacks, in_ranges) for at in (own, cause))]
        keys += [callers, in_ranges.path[len(spans.start) :]]
        examples, which = distinct(keys)
        numbers = []
        for op, call, fwd_call, stack, fwd_stack, region, fwd_region, caller, outer in zip(
            *(key[examples].tolist() for key in keys), strict=True
        ):
            calls, regions = in_calls.paths, in_ranges.paths
            around = calls[call], regions[region], calls[fwd_call], regions[fwd_region]
            modules = next(filter(None, map(frames.modules, around)), [])
            lines = frames.user_lines(stacks.paths[stack]) or frames.user_lines(stacks.paths[fwd_stack])
            if not lines and frames.starts_backward(stacks.paths[caller]):
                lines = frames.user_lines(stacks.paths[caller])
            numbers.append(self.number(in_ops.paths[op], modules, lines, regions[outer] + regions[region]))
        return np.array(numbers, np.int64)[which]


def _stacks(job: RankJob, stack_ids: Ints) -> Paths:
    """The frames of these stacks. Files give each op a stack of its own, so equal ones are merged first."""
    ids, positions = np.unique(stack_ids, return_inverse=True)
    job.connection.register("wanted_stacks", pa.table({"stack_id": ids}))
    firsts = job.arrow("""
        SELECT if(content IS NULL, -1, min(stack_id) OVER (PARTITION BY content)) FROM wanted_stacks LEFT JOIN (
            SELECT stack_id, bit_xor(hash(frame || depth)) AS content FROM stack_frame
            WHERE stack_id IN (FROM wanted_stacks) GROUP BY ALL) USING (stack_id) ORDER BY stack_id""")[0].to_numpy()
    examples, path = np.unique(np.r_[-1, firsts], return_inverse=True)
    job.connection.register("wanted_stacks", pa.table({"stack_id": examples[1:]}))
    texts = job.rows("""SELECT list(coalesce(frame, '') ORDER BY depth DESC) FROM stack_frame
        WHERE stack_id IN (FROM wanted_stacks) GROUP BY stack_id ORDER BY stack_id""")
    return Paths(path[1:][positions], [(), *(tuple(text) for (text,) in texts)])
