"""Device work from a list of kernels, a trace, or both. What both hold is counted once.

Each relation has `id`, the list's `line` and the trace's `event_id` (NULL where that file lacks the row), and
`is_work`: whether the row is a kernel or a communication op, and not merely a task. A listed row's id is its line.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from profnb.formats.ascend_text import summaries, traced
from profnb.formats.ascend_text.export import Export
from profnb.formats.ascend_text.lanes import AscendTrace
from profnb.formats.ascend_text.side_files import STEPS
from profnb.formats.ascend_text.trace_contents import is_large
from profnb.formats.chrome.trace import ROLE as TRACE

SAME_START_NS = 1000  # the two files round differently
ROUNDING = 0.999
IN_BOTH = ("name", "op_type", "core", "stream", "start_ns", "stream_task_id", "context_id", "model_id")
#: The columns of IN_BOTH that not every kind of event has.
BLANKS = """SELECT NULL::VARCHAR AS core, NULL::BIGINT AS stream, NULL::BIGINT AS stream_task_id,
    NULL::BIGINT AS context_id, NULL::BIGINT AS model_id WHERE false"""
PAIRS_BY_START = f"""
    SELECT rank, min(line) AS line, event_id FROM (
        SELECT r.rank, line, event_id
        FROM listed r JOIN (SELECT *, start_ns // {SAME_START_NS} + unnest([-1, 0, 1]) AS near FROM traced) e
            ON r.rank = e.rank AND r.name = e.name AND r.start_ns // {SAME_START_NS} = e.near
        QUALIFY row_number() OVER (PARTITION BY r.rank, line
            ORDER BY r.stream IS DISTINCT FROM e.stream, abs(r.start_ns - e.start_ns), event_id) = 1)
    GROUP BY rank, event_id"""
PAIRS_BY_ORDER = """
    SELECT rank, line, event_id
    FROM (SELECT rank, line, name, row_number() OVER (PARTITION BY rank, name ORDER BY line) AS nth FROM listed)
    JOIN (SELECT rank, event_id, name, row_number() OVER (PARTITION BY rank, name ORDER BY start_ns, event_id) AS nth
        FROM traced) USING (rank, name, nth)"""


class Kind(NamedTuple):
    name: str
    is_listed: str  # a condition on the list's rows
    events: Callable[[AscendTrace], str]


TASKS = Kind("tasks", "NOT is_comm", traced.tasks)
COMM_OPS = Kind("comm_ops", "is_comm", traced.comm_ops)


def whole_lists(export: Export, rows: str, calls: str = "1") -> set[int]:
    """The ranks whose list holds all their work, so that the trace need not be read for it.

    People filter lists. One is whole if it adds up to the profiler's totals or, without those, if the trace is large.
    """
    if not export.has_trace:
        return set(export.sources)
    if not export.lists.has_times:
        return set()
    if totals := summaries.usable(export, STEPS):
        sums = f"""(SELECT rank, sum(if(is_comm, 0, dur_ns) * {calls}) AS kernels_ns,
            sum(if(is_comm, dur_ns, 0) * {calls}) AS ops_ns FROM {rows} GROUP BY rank)"""
        whole = export.fetch(f"""
            SELECT rank FROM {sums}
            JOIN (SELECT rank, sum(compute_ns) AS compute_ns, sum(comm_ns) AS comm_ns FROM {totals} GROUP BY rank)
                USING (rank)
            WHERE compute_ns > 0 AND kernels_ns >= {ROUNDING} * compute_ns
                AND ops_ns >= {ROUNDING} * coalesce(comm_ns, 0)""")
        return {rank for (rank,) in whole}
    return {rank for rank, source in export.sources.items() if is_large(source.paths(TRACE))}


def lists_suffice(export: Export) -> bool:
    return export.has_list and whole_lists(export, export.lists.rows) == set(export.sources)


def spares_trace(export: Export) -> bool:
    """Whether kernels and ops are read without parsing the trace."""
    return bool(export.first.slow_tables) and lists_suffice(export)


def listed(export: Export, kind: Kind) -> str:
    return f"""(SELECT *, line AS id, true AS is_work, NULL::BIGINT AS connection_id, NULL::VARCHAR AS task_type,
        NULL::VARCHAR AS group_name FROM {export.lists.rows} WHERE {kind.is_listed})"""


def merged(export: Export, kind: Kind) -> str:
    if not export.has_trace:
        return listed(export, kind)
    if kind is COMM_OPS and spares_trace(export):
        ops = _merged(export, kind, export.op_excerpt)
        if not export.fetch(f"SELECT 1 FROM {ops} WHERE event_id IS NULL LIMIT 1"):
            return ops
    return _merged(export, kind, export.trace)


def _merged(export: Export, kind: Kind, trace: AscendTrace) -> str:
    def query() -> str:
        events = f"({kind.events(trace)} UNION ALL BY NAME {BLANKS})"
        if export.has_list:
            return _joined(export, kind, events)
        return f"""SELECT *, event_id AS id, NULL::BIGINT AS line, true AS inferred, NULL::VARCHAR AS input_shapes,
            false AS is_unlisted FROM {events} ORDER BY rank, start_ns, id"""

    return export.staged(f"{trace.name}-{kind.name}", query)


def _joined(export: Export, kind: Kind, events: str) -> str:
    """An event without a row is work only if the list is not whole, and each of its rows has found its event.

    So nothing can count twice. Other such events are `is_unlisted`.
    """
    pairs, durations = PAIRS_BY_START, "r.dur_ns, e.dur_ns"
    if not export.lists.has_times:
        pairs, durations = PAIRS_BY_ORDER, "e.dur_ns"
    rows = export.lists.rows
    whole = ", ".join(map(str, [-1, *whole_lists(export, rows)]))
    return f"""
        WITH listed AS MATERIALIZED (FROM {rows} WHERE {kind.is_listed}), traced AS MATERIALIZED {events},
        pairs AS MATERIALIZED ({pairs}),
        unpaired AS (SELECT DISTINCT rank, true AS has_unpaired FROM listed ANTI JOIN pairs USING (rank, line)
            WHERE dur_ns NOT NULL),
        lines AS (SELECT rank, max(line) AS last_line FROM {rows} GROUP BY rank)
        SELECT rank, e.* EXCLUDE (rank, is_work, dur_ns, {", ".join(IN_BOTH)}),
            {", ".join(f"coalesce(r.{column}, e.{column}) AS {column}" for column in IN_BOTH)},
            coalesce({durations}) AS dur_ns, r.line, r.input_shapes, coalesce(r.inferred, true) AS inferred,
            coalesce(r.line, coalesce(last_line, 0) + e.event_id) AS id,
            r.line IS NULL AND e.is_work AND (rank IN ({whole}) OR has_unpaired NOT NULL) AS is_unlisted,
            r.line NOT NULL OR e.is_work AND NOT is_unlisted AS is_work
        FROM listed r LEFT JOIN pairs USING (rank, line) FULL JOIN traced e USING (rank, event_id)
        LEFT JOIN lines USING (rank) LEFT JOIN unpaired USING (rank)
        ORDER BY rank, coalesce(r.start_ns, e.start_ns), id"""
