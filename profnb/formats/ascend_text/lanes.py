"""The device lanes and counters of an Ascend trace."""

from __future__ import annotations

from profnb.formats import names
from profnb.formats.ascend_text.export import Export
from profnb.formats.ascend_text.kernel_list import CARRIERS
from profnb.formats.chrome.probe import DEVICE_BITS
from profnb.formats.text_numbers import integer, optional_id, real
from profnb.model.sqltext import literal

HARDWARE = "Ascend Hardware"
COMMUNICATION = ("HCCL", "Communication")
KERNEL_TYPES = "AI_CORE|AI_VECTOR_CORE|AI_CPU|MIX_AI[CV]|DSA_SQE|KERNEL_.*"
#: A counter's family as the SQLite export has it, by its lane.
FAMILIES = {
    "AI Core Freq": "AI Core frequency",
    "NPU MEM": "NPU memory",
    "Acc PMU": "Accelerator PMU",
    "Stars Soc Info": "SoC bandwidth level",
}
UNITS = {"MB/s": ("B/s", 2**20), "KB": ("B", 2**10), "MB": ("B", 2**20)}


def tasks(export: Export) -> str:
    args = {
        "kind": "Task Type",
        "stream_id": "Physic Stream Id",
        "own_id": "Task Id",
        "subtask": "Subtask Id",
        "model": "Model Id",
        "connection": "connection_id",
    }
    return f"""
        SELECT event_id, name, pid, tid, start_ns, dur_ns, {optional_id("connection")} AS connection_id,
            coalesce(regexp_full_match(kind, '{KERNEL_TYPES}') AND name <> kind
                AND NOT regexp_full_match(name, 'hcom_.*|{CARRIERS}'), false) AS is_kernel,
            if(is_kernel OR NOT regexp_full_match(name, '[A-Z_]+'), coalesce(kind, name), name) AS task_type,
            if(is_kernel, {names.op_type_from("name")}, NULL) AS op_type,
            if(is_kernel, {names.core_from("kind", optional_id("subtask"), "name")}, NULL) AS core,
            coalesce({integer("stream_id")}, tid) AS stream, {optional_id("own_id")} AS stream_task_id,
            {optional_id("subtask")} AS context_id, {optional_id("model")} AS model_id
        FROM {export.slices(export.lanes(HARDWARE), args)}"""


def _threads(export: Export) -> str:
    """Communication threads. A group's planes follow its own thread."""
    return rf"""(
        SELECT pid, tid, label, TRY_CAST(regexp_extract(label, '^Plane (-?\d+)', 1) AS BIGINT) AS plane,
            max(tid) FILTER (plane IS NULL) OVER (PARTITION BY pid ORDER BY tid) AS group_tid
        FROM {export.labels} WHERE name = 'thread_name' AND {export.lanes(*COMMUNICATION)})"""


def comm_ops(export: Export) -> str:
    args = {
        "connection": "connection_id",
        "data_type": "data_type",
        "algorithm": "alg_type",
        "elements": "count",
        "ranks": "rank_size",
        "relayed": "relay",
        "retried": "retry",
    }
    return rf"""
        SELECT event_id, name, pid, tid, start_ns, dur_ns, {optional_id("connection")} AS connection_id,
            {names.comm_type_from("name")} AS op_type, nullif(data_type, 'N/A') AS data_type,
            nullif(algorithm, 'N/A') AS algorithm, {optional_id("elements")} AS count,
            {optional_id("ranks")} AS group_size, TRY_CAST(relayed AS BOOL) AS relay,
            TRY_CAST(retried AS BOOL) AS retry,
            nullif(regexp_extract(label, '^Group (.*\D.*|\d{{6,}}) Communication$', 1), '') AS group_name
        FROM {export.slices(export.lanes(*COMMUNICATION), args)} LEFT JOIN {_threads(export)} USING (pid, tid)
        WHERE plane IS NULL"""


def comm_task(export: Export) -> str:
    """A plane's event repeats a task of the hardware lane, and belongs to the op that its group began last."""
    texts = {"transport": "transport type", "link": "link type", "rdma_type": "rdma_type", "data_type": "data type"}
    ids = {"src_rank": "src rank", "dst_rank": "dst rank", "stream": "stream id", "context_id": "context id"}
    args = {**texts, **ids, "stream_task_id": "task id", "size": "size(Byte)", "notify": "notify_id"}
    cells = [f"if({name} IN ('N/A', 'INVALID_TYPE'), NULL, {name}) AS {name}" for name in texts]
    cells += [f"{optional_id(name)} AS {name}" for name in (*ids, "stream_task_id")]
    planes = f"""(
        SELECT event_id, name AS task_type, pid, group_tid, plane, start_ns, dur_ns, {", ".join(cells)},
            if({integer("size")} >= 0, {integer("size")}, NULL) AS bytes,
            if(notify IN ('N/A', '9223372036854775807', '18446744073709551615'), NULL, notify) AS notify_id
        FROM {export.slices(export.lanes(*COMMUNICATION), args)} JOIN {_threads(export)} USING (pid, tid)
        WHERE plane NOT NULL)"""
    return f"""
        SELECT p.*, coalesce(t.task_id, p.event_id) AS task_id, o.op_id, o.group_name
        FROM {planes} p
        LEFT JOIN (SELECT min(task_id) AS task_id, stream, start_ns, coalesce(context_id, -1) AS context
            FROM task GROUP BY ALL) t
            ON t.stream = p.stream AND t.start_ns = p.start_ns AND t.context = coalesce(p.context_id, -1)
        ASOF LEFT JOIN (SELECT op_id, group_name, pid, tid, c.start_ns AS from_ns FROM comm_op c
            JOIN (SELECT event_id, pid, tid FROM {export.events} WHERE {export.lanes(*COMMUNICATION)})
            ON event_id = op_id) o
            ON o.pid = p.pid AND o.tid = p.group_tid AND p.start_ns + 2 >= o.from_ns
        ORDER BY p.start_ns"""


def readings(export: Export) -> str:
    """Each number among a counter event's arguments is a series; an id among them tells series apart."""
    family = " ".join(
        f"WHEN pid = {pid} THEN {literal(FAMILIES.get(name, name))}"
        for pid, name, label in export.processes
        if not (export.source.shared and label.startswith("NPU") and pid & DEVICE_BITS != export.source.device)
    )
    unit = " ".join(f"WHEN '{given}' THEN '{unit}'" for given, (unit, _) in UNITS.items())
    factor = " ".join(f"WHEN '{given}' THEN {factor}" for given, (_, factor) in UNITS.items())
    return rf"""
        SELECT family, CASE given {unit} ELSE given END AS unit, start_ns AS ts_ns,
            concat_ws(' ', name, args ->> 'acc_id', if(keys > 1, key, NULL)) AS series,
            {real("json_extract_string(args, '/' || replace(replace(key, '~', '~0'), '/', '~1'))")}
                * CASE given {factor} ELSE 1 END AS value
        FROM (
            SELECT *, regexp_extract(key, '(?:^|\()(MHz|[KM]B(?:/s)?|%)\)?$', 1) AS given
            FROM (SELECT *, unnest(numbers) AS key, len(numbers) AS keys FROM (
                SELECT CASE WHEN false THEN '' {family} END AS family, name, args, start_ns,
                    list_filter(json_keys(args), lambda key: key <> 'acc_id') AS numbers
                FROM {export.events} WHERE ph = 'C' AND dur_ns NOT NULL)))
        WHERE family NOT NULL AND value NOT NULL"""
