"""The device work and counters in an Ascend trace."""

from __future__ import annotations

import pyarrow as pa

from profnb.formats import names
from profnb.formats.ascend_text.lanes import AscendTrace
from profnb.formats.ascend_text.trace_contents import COMMUNICATION, DEVICE_BITS, HARDWARE
from profnb.formats.text_numbers import integer, optional_id, real

KERNEL_TYPES = "AI_CORE|AI_VECTOR_CORE|AI_CPU|MIX_AI[CV]|DSA_SQE|KERNEL_.*"
#: The types and names of the tasks that are no kernels. Chips keep adding types for those that are.
NO_KERNELS = (
    "(?i)(notify|event|stream|model|label|ccu|rdma)[ _]?(wait|record|reset|switch|active|execute|set|goto|send).*"
    "|(write|wait|mem)[ _](value|write|wait).*|reduce[ _](inline|async).*|(mem(cpy|set)_async|profil(ing|er)_).*"
    "|memcpy|sdma|rdma|ub|ubdma|ccu|cmo|mstx|nop|barrier|fusion|other|ffts_plus|communication|hccl|n/a|.*_sqe"
)
#: The runtime's other tasks are named as its constants are.
RUNTIME_CONSTANT = "[A-Z0-9]+(_[A-Z0-9]+)+"
#: A counter's family as the SQLite export has it, by its lane.
FAMILIES = {
    "AI Core Freq": "AI Core frequency",
    "NPU MEM": "NPU memory",
    "Acc PMU": "Accelerator PMU",
    "Stars Soc Info": "SoC bandwidth level",
}
UNITS = {"MB/s": ("B/s", 2**20), "KB": ("B", 2**10), "MB": ("B", 2**20)}
NO_NOTIFICATION = "'N/A', '-1', '9223372036854775807', '18446744073709551615'"


def tasks(trace: AscendTrace) -> str:
    """The hardware lane, with `is_work` for kernels.

    A kernel whose name was lost has its type for a name, and so has the task that wraps a mixed kernel. These, and
    events without a type, are kernels only in a trace that has no others.
    """
    args = {
        "kind": "Task Type",
        "stream_id": "Physic Stream Id",
        "own_id": "Task Id",
        "subtask": "Subtask Id",
        "model": "Model Id",
        "connection": "connection_id",
    }
    judged = f"""(
        SELECT *, coalesce(regexp_full_match(kind, '{KERNEL_TYPES}'), false) AS has_kernel_type,
            regexp_full_match(name, '{NO_KERNELS}') OR regexp_full_match(name, '{RUNTIME_CONSTANT}') AS has_task_name,
            coalesce(CASE WHEN name = kind OR kind IS NULL THEN false
                WHEN starts_with(name, 'hcom_') THEN suffix(name, 'Kernel')
                WHEN has_kernel_type THEN true
                WHEN has_task_name THEN false
                ELSE upper(kind) IN ('OTHER', 'FUSION') OR NOT regexp_full_match(kind, '{NO_KERNELS}') END, false)
                AS is_named_kernel,
            coalesce(if(kind IS NULL, NOT has_task_name, name = kind AND has_kernel_type), false) AS may_be_kernel
        FROM {trace.slices(f"{trace.is_in(HARDWARE)} AND cat NOT LIKE '% time'", args)})"""
    return f"""
        SELECT rank, event_id, name, pid, tid, start_ns, dur_ns, {optional_id("connection")} AS connection_id,
            is_named_kernel OR may_be_kernel AND NOT bool_or(is_named_kernel) OVER (PARTITION BY rank) AS is_work,
            if(is_named_kernel OR NOT regexp_full_match(name, '[A-Z_]+'), coalesce(kind, name), name) AS task_type,
            if(is_named_kernel OR may_be_kernel, {names.op_type_from("name")}, NULL) AS op_type,
            CASE WHEN (is_named_kernel OR may_be_kernel) AND kind <> 'Other'
                THEN {names.core_from("kind", optional_id("subtask"), "name")} END AS core,
            coalesce({integer("stream_id")}, tid) AS stream, {optional_id("own_id")} AS stream_task_id,
            {optional_id("subtask")} AS context_id, {optional_id("model")} AS model_id
        FROM {judged}"""


def left_out(trace: AscendTrace) -> str:
    """Rows of `left_out`: the tasks of devices that are no rank, and device events that are no stretch of time."""
    on_device = trace.is_in(HARDWARE, *COMMUNICATION)
    others = [lane for lane in trace.named(HARDWARE, any_device=True) if not trace.is_own(lane)]
    elsewhere = "false" if trace.staging.first.shared else trace.is_among(others)
    return f"""
        SELECT rank, 'tasks' AS what, count(*) AS count, true AS is_fault,
            'they ran on device ' || (pid & {DEVICE_BITS}) || ', which this process barely used' AS reason
        FROM {trace.slices(elsewhere)} GROUP BY rank, pid
        UNION ALL SELECT rank, 'tasks', count(*), true, 'the trace has their start and end as separate events'
        FROM {trace.events} WHERE ph = 'B' AND {on_device} GROUP BY rank"""


def _threads(trace: AscendTrace) -> str:
    """Communication threads. A group's planes follow its own thread."""
    return rf"""(
        SELECT rank, pid, tid, label, TRY_CAST(regexp_extract(label, '^Plane (-?\d+)', 1) AS BIGINT) AS plane,
            max(tid) FILTER (plane IS NULL) OVER (PARTITION BY rank, pid ORDER BY tid) AS group_tid
        FROM {trace.labels} WHERE name = 'thread_name' AND {trace.is_in(*COMMUNICATION)})"""


def comm_ops(trace: AscendTrace) -> str:
    args = {
        "connection": "connection_id",
        "data_type": "data_type",
        "algorithm": "alg_type",
        "elements": "count",
        "ranks": "rank_size",
        "relayed": "relay",
        "retried": "retry",
    }
    group = r"nullif(regexp_extract(label, '^Group (.*\D.*|\d{6,}) Communication$', 1), '')"
    return f"""
        SELECT rank, event_id, name, pid, tid, start_ns, dur_ns, {optional_id("connection")} AS connection_id,
            {names.comm_type_from("name")} AS op_type, nullif(data_type, 'N/A') AS data_type,
            nullif(algorithm, 'N/A') AS algorithm, {optional_id("elements")} AS count,
            {optional_id("ranks")} AS group_size, TRY_CAST(relayed AS BOOL) AS relay,
            TRY_CAST(retried AS BOOL) AS retry, {names.group_named(group)} AS group_name, true AS is_work
        FROM {trace.slices(trace.is_in(*COMMUNICATION), args)} LEFT JOIN {_threads(trace)} USING (rank, pid, tid)
        WHERE plane IS NULL"""


def transfers(trace: AscendTrace) -> str:
    """The events of the planes, with the thread of their group as `group_tid`.

    A trace has no RDMA operation, but of the sends only notifications have a `notify_id`.
    """
    texts = {"transport": "transport type", "link": "link type", "data_type": "data type"}
    ids = {"src_rank": "src rank", "dst_rank": "dst rank", "stream": "stream id", "context_id": "context id"}
    args = {**texts, **ids, "size": "size(Byte)", "notify": "notify_id", "operation": "rdma_type"}
    cells = [f"if({name} IN ('N/A', 'INVALID_TYPE'), NULL, {name}) AS {name}" for name in texts]
    cells += [f"{optional_id(name)} AS {name}" for name in ids]
    return f"""(
        SELECT rank, event_id, name AS task_type, pid, group_tid, plane, start_ns, dur_ns, {", ".join(cells)},
            if({integer("size")} >= 0, {integer("size")}, NULL) AS bytes,
            if(notify IN ({NO_NOTIFICATION}), NULL, notify) AS notify_id,
            CASE WHEN operation NOT IN ('N/A', 'INVALID_TYPE') THEN operation
                WHEN name = 'RDMASend' THEN if(notify_id IS NULL, 'RDMA_SEND_PAYLOAD', 'RDMA_SEND_NOTIFY') END
                AS rdma_type
        FROM {trace.slices(trace.is_in(*COMMUNICATION), args)} JOIN {_threads(trace)} USING (rank, pid, tid)
        WHERE plane NOT NULL)"""


def readings(trace: AscendTrace) -> str:
    """Each number among a counter event's arguments is a series; an id among them tells series apart."""
    lanes = [lane for lane in trace.lanes if not lane.label.startswith("NPU") or trace.is_own(lane)]
    rows = [(lane.rank, lane.pid, FAMILIES.get(lane.name, lane.name)) for lane in lanes]
    families = trace.staging.registered("counter_lanes", rows, {"pid": pa.int64(), "family": pa.string()})
    unit = " ".join(f"WHEN '{given}' THEN '{unit}'" for given, (unit, _) in UNITS.items())
    factor = " ".join(f"WHEN '{given}' THEN {factor}" for given, (_, factor) in UNITS.items())
    counters = f"""(
        SELECT rank, family, name, args, start_ns, list_filter(json_keys(args), lambda key: key <> 'acc_id') AS numbers
        FROM {trace.events} JOIN {families} USING (rank, pid) WHERE ph = 'C' AND dur_ns NOT NULL)"""
    return rf"""
        SELECT rank, family, CASE given {unit} ELSE given END AS unit, start_ns AS ts_ns,
            concat_ws(' ', name, args ->> 'acc_id', if(keys > 1, key, NULL)) AS series,
            {real("json_extract_string(args, '/' || replace(replace(key, '~', '~0'), '/', '~1'))")}
                * CASE given {factor} ELSE 1 END AS value
        FROM (SELECT *, regexp_extract(key, '(?:^|\()(MHz|[KM]B(?:/s)?|%)\)?$', 1) AS given
            FROM (SELECT *, unnest(numbers) AS key, len(numbers) AS keys FROM {counters}))
        WHERE value NOT NULL"""
