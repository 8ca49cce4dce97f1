"""Host tables from the events of a trace."""

from __future__ import annotations

from profnb.formats.ascend_text import lanes
from profnb.formats.ascend_text.export import Export
from profnb.formats.text_numbers import integer, optional_id
from profnb.model.sqltext import integers

CANN = ("CANN", "AscendCL", "GE", "Runtime")
OTHER_LANES = (*CANN, *lanes.COMMUNICATION, lanes.HARDWARE, "Overlap Analysis", "Python GC")
OPS = "cat IN ('cpu_op', 'user_annotation', 'operator')"
IS_MSTX = """coalesce(contains(args, '"event_type"'), false)"""
# Links between two host ops are numbered apart from connections to the device.
QUEUE_LINKS, BACKWARD_LINKS = 2**40, 2**41
#: A flow ends in the innermost op that begins at its time.
OPS_BY_START = """(SELECT pid, tid, start_ns, arg_min(host_op_id, (dur_ns, -host_op_id)) AS host_op_id
    FROM host_op WHERE kind = 'op' GROUP BY ALL)"""
#: msprof's lanes hold the process id above their last ten bits. No real id is that large.
PROCESS = "if(pid >= 1 << 22, pid >> 10, pid) AS pid"


def _framework(export: Export) -> str:
    """A condition: the events of the framework."""
    if export.paths("kineto"):
        return f"{OPS} OR cat = 'python_function'"
    others = [pid for pid, name, label in export.processes if name in OTHER_LANES or label.startswith("NPU")]
    return f"{OPS} OR cat IN ('python_function', 'enqueue', 'dequeue', 'mstx') OR " + (
        f"pid NOT IN ({integers([-1, *others])}) AND cat <> 'gc' AND NOT {IS_MSTX}"
    )


def host_op(export: Export) -> str:
    return f"""
        SELECT event_id AS host_op_id, name, pid, tid, start_ns, dur_ns,
            CASE WHEN cat = 'python_function' THEN 'python' WHEN cat IN ('enqueue', 'dequeue') THEN 'queue'
                WHEN cat = 'mstx' THEN 'mstx' ELSE 'op' END AS kind
        FROM {export.slices(_framework(export))}"""


def _described_ops(export: Export) -> str:
    args = {
        "dims": "Input Dims",
        "types": "Input type",
        "sequence": "Sequence number",
        "forward": "Fwd thread id",
        "stack": "Call stack",
    }
    return f"""(SELECT *, (hash(nullif(stack, '')) >> 12)::BIGINT AS stack_hash
        FROM {export.slices(OPS, args, "op_args")})"""


def _arguments(column: str) -> str:
    """`1,2;\\r\\n3` on Ascend and `[[1,2],[3]]` or `["float","int"]` from a GPU, as `1,2;3`."""
    entries = f"json_extract_string(TRY_CAST({column} AS JSON), '$[*]')"
    listed = rf"""array_to_string([regexp_replace(entry, '[\[\]" ]|\.0\b', '', 'g') FOR entry IN {entries}], ';')"""
    return f"CASE WHEN starts_with({column}, '[') THEN {listed} ELSE replace({column}, E'\\r\\n', '') END"


def host_op_detail(export: Export) -> str:
    return f"""
        SELECT event_id AS host_op_id, nullif({_arguments("dims")}, '') AS input_shapes,
            nullif({_arguments("types")}, '') AS input_types, {optional_id("sequence")} AS sequence_number,
            {integer("forward")} AS fwd_thread_id, if(stack <> '', stack_hash, NULL) AS stack_id
        FROM {_described_ops(export)}"""


def stack_frame(export: Export) -> str:
    return f"""
        SELECT stack_id, generate_subscripts(frames, 1) - 1 AS depth, trim(unnest(frames), E' \\r\\n') AS frame
        FROM (SELECT stack_hash AS stack_id, string_split(rtrim(any_value(stack), ';'), ';') AS frames
            FROM {_described_ops(export)} WHERE stack <> '' GROUP BY stack_hash)"""


def step(export: Export) -> str:
    steps = export.slices(f"{OPS} AND starts_with(name, 'ProfilerStep#')")
    return f"""SELECT {integer("name[14:]")} AS step, start_ns, dur_ns FROM {steps} WHERE step NOT NULL
        QUALIFY row_number() OVER (PARTITION BY step ORDER BY start_ns, event_id) = 1 ORDER BY step"""


def backward_links(export: Export) -> str:
    return f"""SELECT host_op_id, {BACKWARD_LINKS} + {optional_id("id")} % {QUEUE_LINKS} AS connection_id
        FROM (SELECT id, pid, tid, start_ns FROM {export.events} WHERE cat = 'fwdbwd')
        JOIN {OPS_BY_START} USING (pid, tid, start_ns)"""


def host_link(export: Export) -> str:
    """A flow's id is its end's start time, which two tasks can share: such flows pair up in file order."""
    device = export.lanes(lanes.HARDWARE, *lanes.COMMUNICATION, any_device=True)
    ends = f"""(SELECT ph, id, pid, tid, start_ns, row_number() OVER (PARTITION BY id, ph ORDER BY event_id) AS nth
        FROM {export.events} WHERE cat = 'async_npu')"""
    work = f"""(SELECT pid, tid, start_ns, arg_max({optional_id("connection")}, dur_ns) AS connection_id
        FROM {export.slices(device, {"connection": "connection_id"})} GROUP BY ALL)"""
    queue = export.slices("cat IN ('enqueue', 'dequeue')", {"correlation": "correlation_id"})
    return f"""
        WITH ends AS MATERIALIZED {ends}
        SELECT DISTINCT * FROM (
            SELECT host_op_id, connection_id
            FROM (SELECT id, nth, host_op_id FROM ends JOIN {OPS_BY_START} USING (pid, tid, start_ns) WHERE ph = 's')
            JOIN (SELECT id, nth, connection_id FROM ends JOIN {work} USING (pid, tid, start_ns) WHERE ph = 'f')
                USING (id, nth)
            UNION ALL SELECT event_id, {QUEUE_LINKS} + {optional_id("correlation")} % {QUEUE_LINKS} FROM {queue}
            UNION ALL {backward_links(export)})
        WHERE connection_id NOT NULL ORDER BY ALL"""


def api_call(export: Export) -> str:
    calls = export.slices(export.lanes(*CANN, any_device=True), {"level": "level", "connection": "connection_id"})
    return f"""
        SELECT event_id AS call_id, regexp_replace(name, '^[^@]*@', '') AS name, level,
            {PROCESS}, tid, start_ns, dur_ns, {optional_id("connection")} AS connection_id
        FROM {calls}"""


def launch(export: Export) -> str:
    """A Level0 trace has no CANN lane. There the op that launched the work stands for the call."""
    calls = "api_call"
    if not export.paths("kineto") and not any(name in CANN for _, name, _ in export.processes):
        calls = "host_link JOIN host_op USING (host_op_id)"
    return f"""SELECT connection_id, min(start_ns) AS start_ns FROM {calls}
        WHERE connection_id < {QUEUE_LINKS} GROUP BY 1"""


def mstx(export: Export) -> str:
    args = {"kind": "event_type", "domain": "domain", "connection": "connection_id"}
    on_host = f"NOT coalesce({export.lanes(lanes.HARDWARE, any_device=True)}, false)"
    return f"""
        SELECT event_id, name, domain, kind, {PROCESS}, tid, start_ns, dur_ns,
            {optional_id("connection")} AS connection_id
        FROM {export.with_args(f"ph IN ('X', 'i', 'I') AND {IS_MSTX} AND {on_host}", args)}"""


def host_event(export: Export) -> str:
    collections = export.slices(f"cat = 'gc' OR {export.lanes('Python GC', any_device=True)}")
    return f"""SELECT event_id, 'Python GC' AS name, 'gc' AS kind, {PROCESS}, tid,
        start_ns, dur_ns FROM {collections}"""
