"""Device tables of a text export."""

from __future__ import annotations

from profnb.formats import groups, layout, names
from profnb.formats import text_numbers as numbers
from profnb.formats.ascend_text import kernel_list, lanes, side_files
from profnb.formats.ascend_text.export import Export
from profnb.formats.ascend_text.merge import merged
from profnb.formats.kineto import device as kineto
from profnb.model.sqltext import literal


def _tasks(export: Export) -> str:
    traced = kineto.tasks if export.paths("kineto") else lanes.tasks
    # The executions of a graph's task have the same numbers.
    replayable = "(1::BIGINT << 48) + (hash(model_id, stream, stream_task_id, context_id) >> 17)::BIGINT"
    return f"""(SELECT *, id AS task_id, if(model_id + stream_task_id IS NULL, id, {replayable}) AS global_task_id
        FROM {merged(export, "tasks", "NOT is_comm OR is_carrier", traced, "is_kernel")})"""


def kernel(export: Export) -> str:
    shapes = f"LEFT JOIN (SELECT line, input_shapes FROM {export.listed}) USING (line)" if export.sheets else ""
    return f"""SELECT * REPLACE (coalesce(op_type, {names.op_type_from("name")}) AS op_type)
        FROM {_tasks(export)} {shapes} WHERE is_work ORDER BY start_ns, task_id"""


def task(export: Export) -> str:
    return f"SELECT * REPLACE (coalesce(task_type, core) AS task_type) FROM {_tasks(export)}"


def _by_task(export: Export, rows: str) -> str:
    return f"(SELECT task_id, line FROM {_tasks(export)} WHERE dur_ns NOT NULL) JOIN {rows} USING (line)"


def kernel_detail(export: Export) -> str | None:
    if export.paths("kineto"):
        return kineto.kernel_detail(export)
    return f"FROM {_by_task(export, export.listed)}" if export.sheets else None


def pmu(export: Export) -> str:
    """A kernel that was not measured has zeros throughout."""
    measured = f"""SELECT task_id, COLUMNS('^pmu_(.*)') AS "\\1"
        FROM {_by_task(export, export.over_slices("metrics", kernel_list.metric_rows))}
        WHERE greatest(*COLUMNS('^pmu_')) > 0"""
    return f"FROM (UNPIVOT ({measured}) ON COLUMNS(* EXCLUDE task_id) INTO NAME metric VALUE value)"


def comm_op(export: Export) -> str:
    """Without a communicator's name, its hash or the three digits of it in the op's name stand for it."""
    traced = kineto.comm_ops if export.paths("kineto") else lanes.comm_ops
    known = {tag: h for path in export.paths("communication.json") for tag, h in side_files.group_hashes(path).items()}
    known |= layout.communicators(export.source.folder)
    named = " ".join(f"WHEN {literal(tag)} THEN {literal(group)}" for tag, group in known.items())
    tag = r"nullif(regexp_extract(name, '__(\d+)_\d+', 1), '')"
    return f"""
        SELECT * REPLACE (
            coalesce(op_type, {names.comm_type_from("name")}) AS op_type,
            coalesce(group_name, CASE lpad({tag}, 3, '0') WHEN '' THEN NULL {named} ELSE {tag} END) AS group_name),
            id AS op_id
        FROM {merged(export, "comm_ops", "is_comm AND NOT is_carrier", traced, "true")} WHERE is_work"""


def comm_group(export: Export) -> str:
    """A rank is the source of all its own notifications, which tells its position in the group."""
    seen = export.workspace.rows("""
        SELECT group_name, if(min(src_rank) = max(src_rank), min(src_rank), NULL), max(greatest(src_rank, dst_rank)) + 1
        FROM comm_task WHERE src_rank NOT NULL AND group_name NOT NULL GROUP BY 1""")
    return groups.as_sql(groups.described(export.source, seen), export.workspace)


def listed_steps(export: Export) -> str:
    """Steps as the device saw them, begun earlier by the time of preparing where that is known."""
    preparing = "(SELECT 0 AS step, 0 AS lead_ns WHERE false)"
    if export.paths(side_files.STEPS) and export.list_has_times:
        mine = f"WHERE device = '{export.source.device}'" if export.source.shared else ""
        preparing = f"""(SELECT {numbers.integer("step")} AS step, min({numbers.duration_ns("preparing")}) AS lead_ns
            FROM {export.side_file(side_files.STEPS)} {mine} GROUP BY 1)"""
    return f"""
        SELECT step, first_ns - coalesce(lead_ns, 0) AS start_ns,
            coalesce(span_ns + coalesce(lead_ns, 0), sum_ns) AS dur_ns
        FROM (SELECT step, min(start_ns) AS first_ns, max(start_ns + dur_ns) - first_ns AS span_ns,
            sum(dur_ns + coalesce(wait_ns, 0)) AS sum_ns
            FROM {export.listed} WHERE step + dur_ns NOT NULL GROUP BY step)
        LEFT JOIN {preparing} USING (step) ORDER BY step"""


def listed_launch(export: Export, key: str) -> str | None:
    """Without a trace, the list's own step numbers place its rows."""
    if export.trace_files or not any("step" in sheet.places for sheet in export.sheets):
        return None
    return f"SELECT line AS {key}, step, false AS replayed FROM {export.listed}"
