"""Communication ops, their transfers and their groups, from a text export."""

from __future__ import annotations

from collections import defaultdict

import pyarrow as pa

from profnb.formats import groups, layout, names
from profnb.formats.ascend_text import merge, summaries, traced
from profnb.formats.ascend_text.export import Export
from profnb.formats.ascend_text.side_files import LINKS, OPS

#: The three digits of its communicator's hash that an op has in its name.
TAG = r"nullif(regexp_extract(name, '__(\d+)_\d+', 1), '')"
MOVED_BYTES = "list_sum([transit.bytes FOR transit IN transits])"


def comm_op(export: Export) -> str:
    if export.has_list or export.has_trace:
        return _described(export, merge.merged(export, merge.COMM_OPS))
    return f"""SELECT *, {names.comm_type_from("name")} AS op_type, true AS inferred, {MOVED_BYTES} AS moved_bytes,
            if(start_ns IS NULL, NULL, elapsed_ns) AS dur_ns
        FROM {summaries.of_ops(export)} ORDER BY rank, start_ns"""


def _described(export: Export, ops: str) -> str:
    """Without a communicator's name, its hash or the three digits of it in the op's name stand for it."""
    tags = [
        (rank, tag, name)
        for rank, source in export.sources.items()
        for tag, name in layout.communicators(source.folder).items()
    ]
    declared = export.registered("communicators", tags, {"tag": pa.string(), "declared_name": pa.string()})
    summed = "SELECT 0 AS rank, '' AS name, '' AS summed_name, 0 AS moved_bytes, 0 AS summed_ns WHERE false"
    if recorded := summaries.usable(export, OPS):
        summed = f"""SELECT rank, name, group_name AS summed_name, {MOVED_BYTES} AS moved_bytes, start_ns AS summed_ns
            FROM {recorded}"""
    # A replayed op keeps its name, so it takes the summary that starts nearest to it.
    return f"""
        SELECT o.* REPLACE (
                coalesce(op_type, {names.comm_type_from("o.name")}) AS op_type,
                coalesce(group_name, declared_name, summed_name, own_tag) AS group_name),
            id AS op_id, moved_bytes
        FROM (SELECT *, {TAG} AS own_tag FROM {ops} WHERE is_work) o
        LEFT JOIN {declared} d ON d.rank = o.rank AND d.tag = lpad(own_tag, 3, '0')
        ASOF LEFT JOIN ({summed}) s ON s.rank = o.rank AND s.name = o.name
            AND coalesce(o.start_ns + greatest(o.dur_ns, {merge.SAME_START_NS}), {2**63 - 2}) > s.summed_ns
        ORDER BY o.rank, o.start_ns, op_id"""


def comm_task(export: Export) -> str:
    """A plane's event repeats a task of the hardware lane, and belongs to the op that its group began last."""
    tasks = f"""(SELECT rank, min(id) AS task_id, stream, start_ns, coalesce(context_id, -1) AS context
        FROM {merge.merged(export, merge.TASKS)} GROUP BY ALL)"""
    ops = f"""(SELECT rank, op_id, group_name, pid, tid, start_ns AS from_ns FROM ({comm_op(export)})
        WHERE start_ns + pid NOT NULL)"""
    lines = "(SELECT 0 AS rank, 0 AS last_line WHERE false)"
    if export.has_list:
        lines = f"(SELECT rank, max(line) AS last_line FROM {export.lists.rows} GROUP BY rank)"
    return f"""
        SELECT p.*, coalesce(t.task_id, coalesce(last_line, 0) + p.event_id) AS task_id, o.op_id, o.group_name
        FROM {traced.transfers(export.trace)} p
        LEFT JOIN {lines} l ON l.rank = p.rank
        LEFT JOIN {tasks} t ON t.rank = p.rank AND t.stream = p.stream AND t.start_ns = p.start_ns
            AND t.context = coalesce(p.context_id, -1)
        ASOF LEFT JOIN {ops} o ON o.rank = p.rank AND o.pid = p.pid AND o.tid = p.group_tid
            AND p.start_ns + 2 >= o.from_ns
        ORDER BY p.rank, p.start_ns"""


def comm_group(export: Export) -> str:
    """A rank is the source of all its own notifications and copies, which tells its position in the group."""
    transfers = "comm_task"
    if "comm_task" not in export.first.tables and (links := summaries.usable(export, LINKS)):
        transfers = f"(SELECT rank, group_name, dst_rank, if(link = 'LOCAL', src_rank, NULL) AS src_rank FROM {links})"
    seen = defaultdict(list)
    for rank, *group in export.workspace.rows(f"""
        SELECT rank, group_name, if(min(src_rank) = max(src_rank), min(src_rank), NULL),
            max(greatest(src_rank, dst_rank)) + 1
        FROM {transfers} WHERE group_name NOT NULL GROUP BY rank, group_name HAVING count(src_rank) > 0"""):
        seen[rank].append(tuple(group))
    rows = [
        {"rank": rank, **row} for rank, source in export.sources.items() for row in groups.described(source, seen[rank])
    ]
    return groups.as_sql(rows, export.workspace)
