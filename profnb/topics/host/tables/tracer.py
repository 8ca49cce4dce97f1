"""The ops, modules, source lines and MSTX ranges around spans of host time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from profnb.model.diagnosis import ORIGIN, PATH_SEPARATOR
from profnb.query.intervals import joined
from profnb.query.nesting import Ints
from profnb.store.job import Job
from profnb.store.pieces import stage
from profnb.topics.host.tables import frames
from profnb.topics.host.tables.enclosing import (
    SPAN,
    STACKING,
    Paths,
    Ranges,
    Spans,
    Window,
    distinct,
    stretches,
    windows,
)

Origin = tuple[str | None, ...]

IS_OP = "kind = 'op' AND NOT starts_with(coalesce(name, ''), 'ProfilerStep#')"
# Markers that describe a collective or an operator's FLOPs are data, not regions.
IS_REGION = "dur_ns > 0 AND name NOT LIKE '{%' AND coalesce(domain, '') NOT IN ('communication', 'mfu_flops')"
REGION = f"event_id AS id, if(domain = 'Module', '{frames.MODULE}' || name, name) AS name"
HOST_REGIONS = f"""SELECT {REGION}, {SPAN} FROM mstx WHERE {IS_REGION}
    UNION ALL SELECT host_op_id, name, {SPAN} FROM host_op WHERE kind = 'mstx' AND dur_ns > 0 AND name NOT LIKE '{{%'
        AND NOT EXISTS (SELECT 1 FROM mstx m WHERE m.rank = host_op.rank AND m.name = host_op.name)"""


class Tracer:
    """Goes through the host ops once, window by window, and numbers the distinct origins that it is asked for."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.origins: dict[Origin, int] = {}
        # A large trace opens unread, so its table of stacks can turn out empty.
        self.has_stacks = job.has("stack_frame") and bool(job.rows("SELECT 1 FROM stack_frame LIMIT 1"))
        wanted = f"starts_with(name, '{frames.MODULE}')" if self.has_stacks else "NOT starts_with(name, '<built-in')"
        calls = f"SELECT host_op_id AS id, name, {SPAN} FROM host_op WHERE kind = 'python' AND {wanted}"
        self.calls = Ranges(job, "calls", calls)
        self.regions = Ranges(job, "mstx", HOST_REGIONS)
        stage(job, "pairs", _pairs(job))
        self.main = _main_threads(job)

    def trace(self, asked: Iterable[pa.Table]) -> Iterator[pa.Table]:
        """Spans in order of start, each with its `origin`. Without a `thread`, it is the one that last began an op."""
        sweep = windows(_ops(self.job), self._needed_later)
        window = next(sweep)
        for rows in asked:
            if not len(rows):
                yield rows.append_column("origin", [np.zeros(0, np.int64)])
            while len(rows):
                if not (count := int(np.searchsorted(rows["start_ns"].to_numpy(), window.high))):
                    window = next(sweep)
                    continue
                piece, rows = rows[:count], rows[count:]
                if "thread" not in piece.column_names:
                    begun = window.spans.start.searchsorted(piece["start_ns"].to_numpy(), "right")
                    piece = piece.append_column("thread", [joined(-1, window.spans.thread)[begun]])
                main = self.main[piece["rank"].to_numpy()]
                yield piece.append_column("origin", [self._trace(window, Spans.of(piece), main)])

    def number(
        self, ops: Sequence[str], modules: list[str], lines: list[str], ranges: Sequence[str], calls: Sequence[str] = ()
    ) -> int:
        ranges = [name for name in ranges if not name.startswith(frames.MODULE)]
        innermost = [path[-1] if path else None for path in (modules, lines, ranges)]
        paths = [
            PATH_SEPARATOR.join(name.replace(PATH_SEPARATOR, " > ") for name in path) or None
            for path in (ops, modules, lines, ranges)
        ]
        origin = (*frames.operators(ops), *innermost, frames.phase(ops, bool(modules), calls), *paths)
        return self.origins.setdefault(origin, len(self.origins))

    def table(self) -> pa.Table:
        """The origins so far, by number."""
        return pa.table({c.name: pa.array([row[i] for row in self.origins], pa.string()) for i, c in enumerate(ORIGIN)})

    def _needed_later(self, window: Window) -> NDArray[np.bool_]:
        """Open ops, forward ops before their backward and those around them, each thread's last stack, the last op."""
        needed = window.still_open()
        needed[-1] = True
        for _, rows in window.climb(np.flatnonzero(window.column("until_ns") >= window.high)):
            needed[rows] = True
        has_stack = window.column("stack_id") >= 0
        for members in window.lanes.values():
            needed[members[has_stack[members]][-1:]] = True
        return needed

    def _trace(self, window: Window, asked: Spans, main: Ints) -> Ints:
        own, inner = np.arange(len(asked.start)), window.innermost(asked)
        in_ops = window.paths(inner)
        is_backward = np.array([frames.phase(path, False) in ("backward", "recompute") for path in in_ops.paths])[
            in_ops.path
        ]

        # The forward ops of backward work are asked about too, after the spans themselves.
        forward_id, ids = window.inherited("forward_id", inner), window.column("id")
        forward = np.flatnonzero(np.isin(ids, forward_id))
        forward = forward[np.argsort(ids[forward])]
        cause = np.where(forward_id < 0, own, len(own) + np.searchsorted(ids[forward], forward_id))
        spans = asked.then(window.spans.take(forward))

        on_main = Spans(np.where(is_backward, main, -1), asked.start, asked.start)
        in_ranges = self.regions.around(spans.then(on_main))
        stacks = in_calls = self.calls.around(spans)
        callers = np.zeros(len(own), np.int64)
        if self.has_stacks:
            last = window.latest(on_main, window.column("stack_id") >= 0)
            stacks = _stacks(self.job, window.inherited("stack_id", joined(inner, forward, last)))
            callers = stacks.path[len(spans.start) :]

        keys = [in_ops.path, *(found.path[at] for found in (in_calls, stacks, in_ranges) for at in (own, cause))]
        keys += [callers, np.where(asked.thread == main, 0, in_ranges.path[len(spans.start) :])]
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
            ranges = regions[outer] + regions[region]
            numbers.append(self.number(in_ops.paths[op], modules, lines, ranges, calls[call] + stacks.paths[stack]))
        return np.array(numbers, np.int64)[which]


def _key(job: Job, column: str) -> str:
    """SQL for an id that no other rank of the job has."""
    return column if len(job.ranks) == 1 else f"rank * {2**40} + {column}"


def _pairs(job: Job) -> str:
    """A backward node has the `forward_id` of the last forward op with its sequence number, needed `until_ns`."""
    return f"""
        WITH numbered AS MATERIALIZED (
            SELECT rank, host_op_id, pid, sequence_number, {SPAN}, coalesce(fwd_thread_id, 0) > 0 AS is_backward
            FROM host_op WHERE {IS_OP} AND sequence_number >= 0),
        matched AS MATERIALIZED (
            SELECT rank, b.host_op_id, b.end_ns, f.host_op_id AS forward, f.thread, f.start_ns
            FROM (FROM numbered WHERE is_backward) b
            ASOF JOIN (FROM numbered WHERE NOT is_backward) f USING (rank, pid, sequence_number, start_ns))
        SELECT rank, host_op_id, {_key(job, "forward")} AS forward_id FROM matched
        UNION ALL BY NAME SELECT rank, forward AS host_op_id, thread, start_ns, max(end_ns) AS until_ns FROM matched
        GROUP BY ALL"""


def _main_threads(job: Job) -> Ints:
    """By rank, the thread that calls backward(). Autograd's thread works for it, and has no Python stack or ranges."""
    main = np.full(max(rank.rank for rank in job.ranks) + 1, -1)
    for ops in ("pairs", f"(SELECT rank, {SPAN} FROM host_op WHERE {IS_OP})"):
        if unknown := [rank.rank for rank in job.ranks if main[rank.rank] < 0]:
            query = f"SELECT rank, arg_min(thread, start_ns) FROM {ops} WHERE rank IN {unknown} GROUP BY rank"
            for rank, thread in job.rows(query):
                main[rank] = -1 if thread is None else thread
    return main


def _ops(job: Job) -> Iterator[pa.Table]:
    """Host ops in stacking order."""
    for ids, times in stretches(job, IS_OP):
        yield job.arrow(f"""
            SELECT {_key(job, "host_op_id")} AS id, name, {SPAN}, forward_id, until_ns,
                if(stack_id >= 0, {_key(job, "stack_id")}, -1) AS stack_id
            FROM host_op LEFT JOIN (SELECT rank, host_op_id, forward_id, until_ns FROM pairs WHERE {ids})
                USING (rank, host_op_id)
            WHERE {IS_OP} AND {ids} AND {times} ORDER BY {STACKING}""")


def _stacks(job: Job, stack_ids: Ints) -> Paths:
    """The frames of these stacks. Files give each op a stack of its own, so equal ones are merged first."""
    ids, positions = np.unique(stack_ids, return_inverse=True)
    job.connection.register("wanted_stacks", pa.table({"stack_id": ids}))
    wanted = f"""(SELECT {_key(job, "stack_id")} AS stack_id, depth, frame FROM stack_frame)
        WHERE stack_id IN (FROM wanted_stacks) GROUP BY stack_id"""
    firsts = job.arrow(f"""SELECT if(content IS NULL, -1, min(stack_id) OVER (PARTITION BY content)) FROM wanted_stacks
        LEFT JOIN (SELECT stack_id, bit_xor(hash(frame || depth)) AS content FROM {wanted}) USING (stack_id)
        ORDER BY stack_id""")[0].to_numpy()
    examples, path = np.unique(joined(-1, firsts), return_inverse=True)
    job.connection.register("wanted_stacks", pa.table({"stack_id": examples[1:]}))
    texts = job.rows(f"SELECT list(coalesce(frame, '') ORDER BY depth DESC) FROM {wanted} ORDER BY stack_id")
    return Paths(path[1:][positions], [(), *(tuple(text) for (text,) in texts)])
