"""The collectives of NCCL and RCCL, and their groups."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from profnb.formats import gpu_names, layout
from profnb.formats.chrome.framework import IS_OP
from profnb.formats.chrome.probe import TraceProbe
from profnb.formats.kineto.device import IS_COLLECTIVE
from profnb.formats.kineto.header import distributed
from profnb.formats.kineto.trace import GpuTrace
from profnb.formats.text_numbers import integer, optional_id

#: Newer traces have these on the kernel; older ones only on the op `record_param_comms` around its launch.
FACTS = {
    "collective": "Collective name",
    "dtype": "dtype",
    "elements_in": "In msg nelems",
    "elements_out": "Out msg nelems",
    "size": "Group size",
    "group_name": "Process Group Name",
    "listed": "Process Group Ranks",
    "source": "Src Rank",
    "destination": "Dst Rank",
}
#: By PyTorch's two spellings, in lower case.
DATA_TYPES = """MAP {'float': 'FP32', 'half': 'FP16', 'bfloat16': 'BFP16', 'double': 'FP64', 'long': 'INT64',
    'long int': 'INT64', 'int': 'INT32', 'short': 'INT16', 'short int': 'INT16', 'char': 'INT8',
    'signed char': 'INT8', 'byte': 'UINT8', 'unsigned char': 'UINT8', 'bool': 'UINT8',
    'float8_e4m3fn': 'FP8E4M3', 'float8_e5m2': 'FP8E5M2'}"""
IS_CALL_OF_NCCL = f"{IS_OP} AND starts_with(name, 'nccl:')"
IS_RECORD = f"{IS_OP} AND name = 'record_param_comms'"
SIZED_BY_INPUT = "'AllReduce', 'AllGather', 'Broadcast', 'Reduce', 'Send', 'Recv'"


def _collectives(trace: GpuTrace) -> str:
    """Each kernel with the `FACTS`, and with the name and first input of the `nccl:` op that launched it."""

    def query() -> str:
        kernels = trace.on_device(IS_COLLECTIVE, FACTS)
        launches = f"(FROM {trace.calls} SEMI JOIN {kernels} USING (rank, connection_id))"

        def around(name: str, is_op: str, args: dict[str, str]) -> str:
            return f"""(SELECT rank, connection_id, op.* EXCLUDE (rank)
                FROM {trace.ops_around(launches, is_op, name)} link
                JOIN {trace.slices(is_op, args, "op_args")} op USING (rank) WHERE host_op_id = event_id
                QUALIFY row_number() OVER (PARTITION BY rank, connection_id ORDER BY event_id) = 1)"""

        facts = ", ".join(f"coalesce(k.{name}, record.{name}) AS {name}" for name in FACTS)
        return f"""
            SELECT rank, k.event_id, k.name, k.start_ns, k.dur_ns, connection_id, {facts}, call.name AS launched_by,
                call.types ->> 0 AS input_type,
                TRY(list_product(TRY_CAST(call.dims -> 0 AS BIGINT[]) || [1])::BIGINT) AS input_elements
            FROM {kernels} k
            LEFT JOIN {around("records", IS_RECORD, FACTS)} record USING (rank, connection_id)
            LEFT JOIN {around("calls", IS_CALL_OF_NCCL, {"dims": "Input Dims", "types": "Input type"})} call
                USING (rank, connection_id)"""

    return trace.staging.staged("collectives", query)


def _declared_groups(trace: GpuTrace) -> str:
    """The process groups in each trace's header. The row without a name has the size of the job."""

    def rows() -> Iterator[tuple[Any, ...]]:
        for rank, source in trace.staging.sources.items():
            job = distributed(TraceProbe(source.path).header())
            if size := layout.whole_number(job.get("world_size")):
                yield rank, None, size, None, False
            listed = job.get("pg_config")
            groups = [layout.json_object(group) for group in listed] if isinstance(listed, list) else []
            for group in groups:
                if (name := str(group.get("pg_name"))).isprintable():
                    members = str(group.get("ranks"))
                    is_only = len(groups) == 1 and job.get("pg_count", 1) == 1
                    yield rank, name, layout.whole_number(group.get("pg_size")), ascii(members)[1:-1], is_only

    types = {"group_name": pa.string(), "size": pa.int64(), "listed": pa.string(), "is_only": pa.bool_()}
    return trace.staging.registered("declared_groups", rows(), types)


def comm_op(trace: GpuTrace) -> str:
    """`count` is that of the input, or of the output where that is one rank's share.

    Ranks differ in how many ops were still queued when the capture began, so those are counted apart, backwards.
    """
    name = gpu_names.collective_name("op_type", "group_name", "if(is_earlier, -start_ns, start_ns)", "rank, is_earlier")
    first_calls = f"(SELECT rank, min(connection_id) AS first_id FROM {trace.calls} GROUP BY rank)"
    typed = f"""(
        SELECT rank, event_id, start_ns, dur_ns, connection_id, elements_in, elements_out, input_elements,
            {gpu_names.collective_type("collective", "launched_by", "name")} AS op_type,
            coalesce(c.group_name, sole.group_name) AS group_name,
            coalesce({optional_id("c.size")}, sole.size) AS group_size,
            replace(coalesce(dtype, input_type), 'c10::', '') AS element, source, destination,
            coalesce(connection_id BETWEEN 1 AND first_id - 1, false) AS is_earlier
        FROM {_collectives(trace)} c LEFT JOIN {first_calls} USING (rank)
        LEFT JOIN (FROM {_declared_groups(trace)} WHERE is_only) sole USING (rank))"""
    return f"""
        SELECT *, event_id AS op_id,
            regexp_replace({name}, '1$', if(is_earlier, '0', '1')) AS name,
            coalesce({DATA_TYPES}[lower(element)], element) AS data_type,
            coalesce({integer("if(op_type IN ('ReduceScatter', 'Recv'), elements_out, elements_in)")},
                if(op_type IN ({SIZED_BY_INPUT}), input_elements, NULL)) AS count,
            {optional_id("CASE op_type WHEN 'Send' THEN destination WHEN 'Recv' THEN source END")} AS peer
        FROM {typed} ORDER BY rank, start_ns"""


def comm_group(trace: GpuTrace) -> str:
    """Long lists of ranks are abridged in the trace, and so unknown."""
    own_rank = trace.staging.of_rank(source.recorded_rank for source in trace.staging.sources.values())
    return f"""
        SELECT rank, group_name, max(size) AS least_size, max(TRY_CAST(listed AS BIGINT[])) AS listed_ranks,
            if(list_count(listed_ranks) = least_size, listed_ranks, NULL) AS members,
            list_position(members, {own_rank}) - 1 AS position
        FROM (SELECT rank, group_name, {optional_id("size")} AS size, listed FROM {_collectives(trace)}
                WHERE group_name NOT NULL
            UNION ALL SELECT rank, group_name, size, listed FROM {_declared_groups(trace)})
        GROUP BY rank, group_name"""
