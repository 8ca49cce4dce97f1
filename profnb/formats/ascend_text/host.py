"""Host tables from the events of an Ascend trace."""

from __future__ import annotations

from profnb.formats.ascend_text.lanes import AscendTrace
from profnb.formats.ascend_text.trace_contents import CANN, COLLECTIONS, COMMUNICATION, DERIVED, HARDWARE
from profnb.formats.chrome import framework
from profnb.formats.chrome.framework import IS_OP, OPS_BY_START, QUEUE_LINKS
from profnb.formats.text_numbers import optional_id
from profnb.model.sqltext import integers

OTHER_LANES = (*CANN, *COMMUNICATION, *DERIVED, HARDWARE, COLLECTIONS)
IS_MSTX = """coalesce(contains(args, '"event_type"'), false)"""
#: msprof's lanes hold the process id above their last ten bits. No real id is that large.
PROCESS = "if(pid >= 1 << 22, pid >> 10, pid) AS pid"


def host_op(trace: AscendTrace) -> str:
    """MindSpore gives most of its events no category, so all that is in no other lane counts."""
    others = trace.is_among(lane for lane in trace.lanes if lane.name in OTHER_LANES or lane.label.startswith("NPU"))
    is_known = f"{IS_OP} OR cat IN ('python_function', 'enqueue', 'dequeue', 'mstx')"
    return framework.host_ops(trace, f"{is_known} OR NOT ({others}) AND cat <> 'gc' AND NOT {IS_MSTX}")


def host_link(trace: AscendTrace) -> str:
    """A flow's id is its end's start time, which two tasks can share: such flows pair up in file order."""
    device = trace.is_in(HARDWARE, *COMMUNICATION, any_device=True)
    ends = f"""(SELECT rank, ph, id, pid, tid, start_ns,
            row_number() OVER (PARTITION BY rank, id, ph ORDER BY event_id) AS nth
        FROM {trace.events} WHERE cat = 'async_npu')"""
    work = f"""(SELECT rank, pid, tid, start_ns, arg_max({optional_id("connection")}, dur_ns) AS connection_id
        FROM {trace.slices(device, {"connection": "connection_id"})} GROUP BY ALL)"""
    queue = trace.slices("cat IN ('enqueue', 'dequeue')", {"correlation": "correlation_id"})
    place = "USING (rank, pid, tid, start_ns)"
    return f"""
        WITH ends AS MATERIALIZED {ends}
        SELECT DISTINCT * FROM (
            SELECT rank, host_op_id, connection_id
            FROM (SELECT rank, id, nth, host_op_id FROM ends JOIN {OPS_BY_START} {place} WHERE ph = 's')
            JOIN (SELECT rank, id, nth, connection_id FROM ends JOIN {work} {place} WHERE ph = 'f')
                USING (rank, id, nth)
            UNION ALL SELECT rank, event_id, {QUEUE_LINKS} + {optional_id("correlation")} % {QUEUE_LINKS} FROM {queue}
            UNION ALL {framework.backward_links(trace)})
        WHERE connection_id NOT NULL ORDER BY ALL"""


def api_call(trace: AscendTrace) -> str:
    calls = trace.slices(trace.is_in(*CANN, any_device=True), {"level": "level", "connection": "connection_id"})
    return f"""
        SELECT rank, event_id AS call_id, regexp_replace(name, '^[^@]*@', '') AS name, level,
            {PROCESS}, tid, start_ns, dur_ns, {optional_id("connection")} AS connection_id
        FROM {calls}"""


def launch(trace: AscendTrace) -> str:
    """A Level0 trace has no CANN lane. There the op that launched the work stands for the call."""
    with_calls = {lane.rank for lane in trace.named(*CANN, any_device=True)}
    calls = [f"SELECT rank, connection_id, start_ns FROM ({api_call(trace)})"]
    if without := set(trace.staging.sources) - with_calls:
        calls.append(f"""SELECT rank, connection_id, start_ns FROM ({host_link(trace)})
            JOIN host_op USING (rank, host_op_id) WHERE rank IN ({integers(without)})""")
    return f"""SELECT rank, connection_id, min(start_ns) AS start_ns FROM ({" UNION ALL ".join(calls)})
        WHERE connection_id < {QUEUE_LINKS} GROUP BY ALL"""


def mstx(trace: AscendTrace) -> str:
    args = {"kind": "event_type", "domain": "domain", "connection": "connection_id"}
    on_host = f"NOT coalesce({trace.is_in(HARDWARE, any_device=True)}, false)"
    return f"""
        SELECT rank, event_id, name, domain, kind, {PROCESS}, tid, start_ns, dur_ns,
            {optional_id("connection")} AS connection_id
        FROM {trace.with_args(f"ph IN ('X', 'i', 'I') AND {IS_MSTX} AND {on_host}", args)}"""


def host_event(trace: AscendTrace) -> str:
    collections = trace.slices(f"cat = 'gc' OR {trace.is_in(COLLECTIONS, any_device=True)}")
    return f"""SELECT rank, event_id, 'Python GC' AS name, 'gc' AS kind, {PROCESS}, tid, start_ns, dur_ns
        FROM {collections}"""
