"""Kernels, copies and synchronisation on the GPU."""

from __future__ import annotations

from profnb.formats import gpu_names
from profnb.formats.kineto.categories import COPIES, DEVICE_ANNOTATIONS, KERNELS, SYNCS, WORK, among
from profnb.formats.kineto.host import ANNOTATION_LINKS
from profnb.formats.kineto.trace import GpuTrace
from profnb.formats.owners import MINOR_SHARE
from profnb.formats.text_numbers import integer, optional_id

IS_COLLECTIVE = f"{among(KERNELS)} AND {gpu_names.is_collective('name')}"
#: By the letters in `Memcpy HtoD`. P is a peer and A an array.
COPY_ENDS = "MAP {'H': 'host', 'D': 'device', 'P': 'device', 'A': 'device'}"
SYNC_KINDS = """MAP {'Stream Wait Event': 'stream wait', 'Event Sync': 'event', 'Stream Sync': 'stream',
    'Context Sync': 'device'}"""


def _tasks(trace: GpuTrace, condition: str) -> str:
    """All kernels of a replayed graph have the `connection_id` of its launch. Older traces do not number graphs."""
    graph_launches = f"""(SELECT DISTINCT rank, connection_id, 0 AS unnumbered_graph FROM {trace.calls}
        WHERE contains(name, 'GraphLaunch'))"""
    return f"""(
        SELECT *, event_id AS task_id, event_id AS global_task_id, coalesce(graph_id, unnumbered_graph) AS model_id
        FROM {trace.on_device(f"{condition} AND NOT ({IS_COLLECTIVE})")}
        LEFT JOIN {graph_launches} USING (rank, connection_id))"""


def kernel(trace: GpuTrace) -> str:
    types = gpu_names.kernel_types(trace.on_device(among(KERNELS)), trace.staging.workspace)
    return f"""SELECT *, 'GPU' AS core, true AS inferred FROM {_tasks(trace, among(KERNELS))}
        LEFT JOIN {types} USING (name) ORDER BY rank, start_ns, task_id"""


def kernel_detail(trace: GpuTrace) -> str:
    kernels = trace.on_device(among(KERNELS), {"grid": "grid", "block": "block"})
    return f"""SELECT rank, event_id AS task_id, trim(grid, '[]') AS simt_grid, trim(block, '[]') AS simt_block
        FROM {kernels}"""


def task(trace: GpuTrace) -> str:
    """Where an annotated range ran on the device is a task too, as it is for an MSTX range."""
    is_range = among(DEVICE_ANNOTATIONS)
    return f"""
        SELECT * REPLACE (if({is_range}, {ANNOTATION_LINKS} + external_id, connection_id) AS connection_id),
            CASE WHEN {among(KERNELS)} THEN 'KERNEL' WHEN {among(COPIES)} THEN 'MEMCPY_ASYNC'
                WHEN {is_range} THEN 'MsTx' ELSE 'MEMSET' END AS task_type
        FROM {_tasks(trace, f"({among(WORK)} OR {is_range} AND NOT starts_with(name, 'ProfilerStep#'))")}
        ORDER BY rank, start_ns, task_id"""


def memcpy(trace: GpuTrace) -> str:
    return f"""
        SELECT rank, event_id AS task_id, {COPY_ENDS}[name[8]] || ' to ' || {COPY_ENDS}[name[11]] AS direction,
            {integer("size")} AS bytes
        FROM {trace.on_device(among(COPIES), {"size": "bytes"})}"""


def sync(trace: GpuTrace) -> str:
    args = {"recorded_on": "wait_on_stream", "recorded_by": "wait_on_cuda_event_record_corr_id"}
    return f"""
        SELECT rank, event_id AS sync_id, coalesce({SYNC_KINDS}[name], name) AS kind, stream, connection_id,
            {optional_id("recorded_on")} AS event_stream, {optional_id("recorded_by")} AS event_connection_id,
            start_ns, dur_ns
        FROM {trace.on_device(among(SYNCS), args)} ORDER BY rank, start_ns"""


def left_out(trace: GpuTrace) -> str:
    """The work of GPUs that are no rank. Where the file's GPUs are several ranks, those are the barely used ones."""
    is_no_rank = f"kernels < {MINOR_SHARE} * most_kernels" if trace.staging.first.shared else "true"
    if trace.staging.first.shared and trace.staging.first.recorded_rank is None:
        is_no_rank = "kernels = 0"
    return f"""
        SELECT rank, if(kernels > 0, 'kernels and copies', 'copies') AS what, count, kernels > 0 AS is_fault,
            'they ran on GPU ' || device || ', which this process barely used' AS reason
        FROM (
            SELECT rank, device, count(*) AS count, count(*) FILTER ({among(KERNELS)}) AS kernels,
                max(kernels) OVER (PARTITION BY rank) AS most_kernels
            FROM {trace.all_devices} WHERE {among(WORK)} GROUP BY rank, device)
        WHERE NOT {trace.is_own_device} AND {is_no_rank}"""
