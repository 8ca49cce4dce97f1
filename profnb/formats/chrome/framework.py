"""PyTorch's host events, which are alike in traces from Ascend and from GPUs."""

from __future__ import annotations

from profnb.formats.chrome.trace import Trace
from profnb.formats.text_numbers import integer, optional_id

IS_OP = "cat IN ('cpu_op', 'user_annotation', 'operator')"
STEP_PREFIX = "ProfilerStep#"
IS_STEP = f"coalesce(starts_with(name, '{STEP_PREFIX}'), false)"
# Links between two host ops are numbered apart from connections to the device.
QUEUE_LINKS, BACKWARD_LINKS = 2**40, 2**41
#: A flow ends in the innermost op that begins at its time.
OPS_BY_START = """(SELECT rank, pid, tid, start_ns, arg_min(host_op_id, (dur_ns, -host_op_id)) AS host_op_id
    FROM host_op WHERE kind = 'op' GROUP BY ALL)"""


def host_ops(trace: Trace, condition: str) -> str:
    """The rows of `host_op` among the events that meet a condition."""
    return f"""
        SELECT rank, event_id AS host_op_id, name, pid, tid, start_ns, dur_ns,
            CASE WHEN {IS_STEP} THEN 'op' WHEN cat = 'python_function' THEN 'python'
                WHEN cat IN ('enqueue', 'dequeue') THEN 'queue' WHEN cat = 'mstx' THEN 'mstx' ELSE 'op' END AS kind
        FROM {trace.slices(condition)}"""


def _described_ops(trace: Trace) -> str:
    args = {
        "dims": "Input Dims",
        "types": "Input type",
        "sequence": "Sequence number",
        "forward": "Fwd thread id",
        "stack": "Call stack",
    }
    return f"""(SELECT *, (hash(nullif(stack, '')) >> 12)::BIGINT AS stack_hash
        FROM {trace.slices(IS_OP, args, "op_args")})"""


def _arguments(column: str) -> str:
    """`1,2;\\r\\n3` on Ascend and `[[1,2],[3]]` or `["float","int"]` from a GPU, as `1,2;3`."""
    entries = f"json_extract_string(TRY_CAST({column} AS JSON), '$[*]')"
    listed = rf"""array_to_string([regexp_replace(entry, '[\[\]" ]|\.0\b', '', 'g') FOR entry IN {entries}], ';')"""
    return f"CASE WHEN starts_with({column}, '[') THEN {listed} ELSE replace({column}, E'\\r\\n', '') END"


def host_op_detail(trace: Trace) -> str:
    return f"""
        SELECT rank, event_id AS host_op_id, nullif({_arguments("dims")}, '') AS input_shapes,
            nullif({_arguments("types")}, '') AS input_types, {optional_id("sequence")} AS sequence_number,
            {integer("forward")} AS fwd_thread_id, if(stack <> '', stack_hash, NULL) AS stack_id
        FROM {_described_ops(trace)}"""


def stack_frame(trace: Trace) -> str:
    return f"""
        SELECT rank, stack_id, generate_subscripts(frames, 1) - 1 AS depth, trim(unnest(frames), E' \\r\\n') AS frame
        FROM (SELECT rank, stack_hash AS stack_id, string_split(rtrim(any_value(stack), ';'), ';') AS frames
            FROM {_described_ops(trace)} WHERE stack <> '' GROUP BY rank, stack_hash)"""


def steps(ranges: str) -> str:
    """The rows of `step`, from ranges whose names end with the step's number. The first of a number counts."""
    number = integer(r"regexp_extract(name, '[# ](\d+)$', 1)")
    return f"""SELECT rank, {number} AS step, start_ns, dur_ns FROM {ranges} WHERE step NOT NULL
        QUALIFY row_number() OVER (PARTITION BY rank, step ORDER BY start_ns, dur_ns DESC) = 1 ORDER BY rank, step"""


def backward_links(trace: Trace) -> str:
    """Rows of `host_link` that pair forward ops with their backward ops."""
    return f"""SELECT rank, host_op_id, {BACKWARD_LINKS} + {optional_id("id")} % {QUEUE_LINKS} AS connection_id
        FROM (SELECT rank, id, pid, tid, start_ns FROM {trace.events} WHERE cat = 'fwdbwd')
        JOIN {OPS_BY_START} USING (rank, pid, tid, start_ns)"""
