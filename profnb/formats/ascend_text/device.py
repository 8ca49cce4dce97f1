"""Kernels and tasks of a text export."""

from __future__ import annotations

from profnb.formats import chip as noted_chip
from profnb.formats import names
from profnb.formats.ascend_text import connections, merge, summaries, traced
from profnb.formats.ascend_text.export import Export
from profnb.formats.ascend_text.side_files import SUMMARY_FILES

#: The executions of a graph's task have the same numbers.
REPLAYABLE_ID = "(1::BIGINT << 48) + (hash(model_id, stream, stream_task_id, context_id) >> 17)::BIGINT"
TASK_IDS = f"id AS task_id, if(model_id + stream_task_id IS NULL, id, {REPLAYABLE_ID}) AS global_task_id"
TYPED = f"* REPLACE (coalesce(op_type, {names.op_type_from('name')}) AS op_type)"


def kernel(export: Export) -> str:
    if merge.spares_trace(export):
        tasks = connections.renumbered(merge.listed(export, merge.TASKS))
    else:
        tasks = merge.merged(export, merge.TASKS)
    return f"SELECT {TYPED}, {TASK_IDS} FROM {tasks} WHERE is_work ORDER BY rank, start_ns, task_id"


def kernel_cost(export: Export) -> str | None:
    """From the list alone, if that is whole."""
    if merge.whole_lists(export, export.lists.counted, "calls") != set(export.sources):
        return None
    return f"SELECT {TYPED} FROM {export.lists.counted} WHERE NOT is_comm"


def task(export: Export) -> str:
    tasks = merge.merged(export, merge.TASKS)
    if merge.spares_trace(export):
        tasks = f"(FROM {connections.renumbered(tasks)} ORDER BY start_ns, id)"
    return f"SELECT * REPLACE (coalesce(task_type, core) AS task_type), {TASK_IDS} FROM {tasks}"


def _of_kernels(export: Export, rows: str) -> str:
    kernels = f"(FROM {export.lists.rows} WHERE NOT is_comm AND dur_ns NOT NULL)"
    return f"(SELECT *, line AS task_id FROM {rows} SEMI JOIN {kernels} USING (rank, line))"


def kernel_detail(export: Export) -> str | None:
    return f"FROM {_of_kernels(export, export.lists.details())}" if export.has_list else None


def pmu(export: Export) -> str:
    """A kernel that was not measured has zeros throughout."""
    measured = f"""SELECT rank, task_id, COLUMNS('^pmu_(.*)') AS "\\1"
        FROM {_of_kernels(export, export.lists.metrics())} WHERE greatest(*COLUMNS('^pmu_')) > 0"""
    return f"FROM (UNPIVOT ({measured}) ON COLUMNS(* EXCLUDE (rank, task_id)) INTO NAME metric VALUE value)"


def chip(export: Export) -> str:
    rows = (f"SELECT {rank} AS rank, * FROM ({noted_chip.select(source)})" for rank, source in export.sources.items())
    return " UNION ALL ".join(rows)


def left_out(export: Export) -> str | None:
    """It parses no trace that the list makes needless: such a list adds up to the profiler's own totals."""
    parts = [export.lists.left_out()] if export.has_list else []
    if export.has_trace and not merge.lists_suffice(export):
        parts.append(traced.left_out(export.trace))
        for kind, what in ((merge.TASKS, "kernels"), (merge.COMM_OPS, "communication ops")):
            parts.append(f"""SELECT rank, '{what}' AS what, count(*) AS count, true AS is_fault,
                    'they are in the trace, and match no row of the list of kernels' AS reason
                FROM {merge.merged(export, kind)} WHERE is_unlisted GROUP BY rank""")
    for role in SUMMARY_FILES:
        if export.has(role) and not summaries.usable(export, role):
            (rank,) = export.sources
            parts.append(f"""SELECT {rank} AS rank, 'summary' AS what, 1 AS count, true AS is_fault,
                '{role} is damaged' AS reason""")
    return " UNION ALL BY NAME ".join(f"({part})" for part in parts) or None
