"""What ran on the host: CUDA calls and NVTX ranges, among which `emit_nvtx` puts PyTorch's ops."""

from __future__ import annotations

from profnb.formats.host_ranges import enclosing_ops, numbered_steps
from profnb.formats.nsight.export import CALLS, RANGES, Export
from profnb.formats.sqlite.fields import Field, Integer, StringId, Text

MARK, PUSH_POP, START_END, NEW_DOMAIN = 34, 59, 60, 75
RANGE_KINDS = f"MAP {{{MARK}: 'marker', {PUSH_POP}: 'push/pop', {START_END}: 'start/end'}}"
#: What `emit_nvtx` adds to an op's name, as in `aten::mm, seq = 3, op_id = 7, sizes = [[2, 4], [4, 8]]`.
OP_NOTES = ", (seq|op_id|sizes) = .*"


def api_call(export: Export) -> str:
    """A call's name ends in the CUDA version that defined it, as in `cudaMemcpyAsync_v3020`."""
    calls = export.host_events(CALLS, {"symbol": StringId("nameId"), "connection_id": Integer("correlationId")})
    return rf"""SELECT *, number AS call_id, regexp_replace(symbol, '_v\d{{4,}}$', '') AS name,
        if(starts_with(symbol, 'cuda'), 'runtime', 'driver') AS level FROM {calls}"""


def launch(export: Export) -> str:
    return """SELECT connection_id, min(start_ns) AS start_ns FROM api_call WHERE connection_id NOT NULL
        GROUP BY connection_id"""


def _events(export: Export) -> str:
    fields: dict[str, Field] = {
        "own_text": Text("text"),
        "registered_text": StringId("textId"),
        "type": Integer("eventType"),
        "domain_id": Integer("domainId"),
    }
    events = export.host_events(RANGES, fields, end=f"if(type = {MARK}, began, ended)")
    return export.copied(f"""
        SELECT number, type, domain_id, pid, tid, start_ns, dur_ns, coalesce(own_text, registered_text) AS message,
            regexp_replace(message, '{OP_NOTES}', '') AS name, coalesce(name <> message, false) AS is_op
        FROM {events}""")


def host_op(export: Export) -> str:
    """The user's own ranges count as ops. Those of libraries, in domains of their own, are only in `mstx`."""
    return f"""SELECT *, number AS host_op_id, 'op' AS kind FROM {_events(export)}
        WHERE type = {PUSH_POP} AND coalesce(domain_id, 0) = 0 ORDER BY number"""


def host_op_inputs(export: Export) -> str:
    sizes = r"regexp_extract(message, 'sizes = \[(\[.*?\])\](, [a-z]|$)', 1)"
    shapes = rf"regexp_replace(replace({sizes}, '], [', ';'), '[\[\] ]', '', 'g')"
    return f"SELECT number AS host_op_id, nullif({shapes}, '') AS input_shapes FROM {_events(export)} WHERE is_op"


def host_op_detail(export: Export) -> str:
    sequence = r"TRY_CAST(regexp_extract(message, ', seq = (\d+)', 1) AS BIGINT)"
    return f"SELECT number AS host_op_id, {sequence} AS sequence_number FROM {_events(export)} WHERE is_op"


def host_link(export: Export) -> str:
    return f"FROM {enclosing_ops('api_call', 'host_op', export.workspace)}"


def mstx(export: Export) -> str:
    events = _events(export)
    domains = f"SELECT domain_id, min(name) AS domain FROM {events} WHERE type = {NEW_DOMAIN} GROUP BY domain_id"
    return f"""SELECT *, number AS event_id, {RANGE_KINDS}[type] AS kind
        FROM {events} LEFT JOIN ({domains}) USING (domain_id) WHERE kind NOT NULL AND NOT is_op ORDER BY number"""


def step(export: Export) -> str:
    return numbered_steps(f"(SELECT {export.rank} AS rank, * FROM {_events(export)})")
