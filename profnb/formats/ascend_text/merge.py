"""Device work from a list of kernels, a trace, or both. What both hold is counted once.

Each relation has `id`, the list's `line` (NULL if it lacks the row), and `is_work`: whether the row is a kernel or a
communication op, and not merely a task.
"""

from __future__ import annotations

from collections.abc import Callable

from profnb.formats.ascend_text.export import Export

SAME_START_NS = 1000  # the two files round differently
IN_BOTH = ("name", "op_type", "core", "stream", "start_ns", "stream_task_id", "context_id", "model_id")
#: The columns of IN_BOTH that not every kind of event has.
BLANKS = """SELECT NULL::VARCHAR AS core, NULL::BIGINT AS stream, NULL::BIGINT AS stream_task_id,
    NULL::BIGINT AS context_id, NULL::BIGINT AS model_id WHERE false"""
PAIRS_BY_START = f"""
    SELECT min(line) AS line, event_id FROM (
        SELECT line, event_id
        FROM listed r JOIN (SELECT *, start_ns // {SAME_START_NS} + unnest([-1, 0, 1]) AS near FROM traced) e
            ON r.name = e.name AND r.start_ns // {SAME_START_NS} = e.near
        QUALIFY row_number() OVER (
            PARTITION BY line ORDER BY r.stream IS DISTINCT FROM e.stream, abs(r.start_ns - e.start_ns), event_id) = 1)
    GROUP BY event_id"""
PAIRS_BY_ORDER = """
    SELECT line, event_id
    FROM (SELECT line, name, row_number() OVER (PARTITION BY name ORDER BY line) AS nth FROM listed)
    JOIN (SELECT event_id, name, row_number() OVER (PARTITION BY name ORDER BY start_ns, event_id) AS nth FROM traced)
        USING (name, nth)"""


def merged(export: Export, name: str, which_rows: str, events: Callable[[Export], str], is_work: str) -> str:
    """The list's rows that meet a condition, and the trace's `events`, of which `is_work` tells the work."""

    def listed() -> str:
        return f"""(SELECT line, op_type IS NULL OR core IS NULL AS inferred, is_carrier, dur_ns, {", ".join(IN_BOTH)}
            FROM {export.listed} WHERE {which_rows})"""

    def with_trace() -> str:
        traced = f"({events(export)} UNION ALL BY NAME {BLANKS})"
        if export.sheets:
            return _joined(export, listed(), traced, is_work)
        return f"""SELECT *, event_id AS id, NULL::BIGINT AS line, true AS inferred, {is_work} AS is_work
            FROM {traced} ORDER BY start_ns"""

    if export.trace_files:
        return export.staged(f"{name}-{export.source.device}", with_trace)
    return f"""(SELECT *, line AS id, NOT is_carrier AS is_work, NULL::BIGINT AS connection_id,
        NULL::VARCHAR AS task_type, NULL::VARCHAR AS group_name FROM {listed()})"""


def _joined(export: Export, listed: str, traced: str, is_work: str) -> str:
    """An event without a row is work only if every row has found its event, so that nothing can count twice."""
    pairs, durations = PAIRS_BY_START, "r.dur_ns, e.dur_ns"
    if not export.list_has_times:
        pairs, durations = PAIRS_BY_ORDER, "e.dur_ns"
    return f"""
        WITH listed AS MATERIALIZED {listed}, traced AS MATERIALIZED {traced}, pairs AS MATERIALIZED ({pairs})
        SELECT e.* EXCLUDE (event_id, dur_ns, {", ".join(IN_BOTH)}),
            {", ".join(f"coalesce(r.{column}, e.{column}) AS {column}" for column in IN_BOTH)},
            coalesce({durations}) AS dur_ns, r.line, coalesce(r.inferred, true) AS inferred,
            coalesce(e.event_id, (SELECT count(*) FROM {export.events}) + r.line) AS id,
            coalesce(NOT r.is_carrier,
                {is_work} AND (SELECT count(dur_ns) FROM listed) <= (SELECT count(*) FROM pairs)) AS is_work
        FROM listed r LEFT JOIN pairs USING (line) FULL JOIN traced e USING (event_id)
        ORDER BY coalesce(r.start_ns, e.start_ns), id"""
