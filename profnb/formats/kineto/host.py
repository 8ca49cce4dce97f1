"""Host tables of a GPU trace, and their links to the work that they launched."""

from __future__ import annotations

from profnb.formats.chrome import framework
from profnb.formats.chrome.framework import IS_OP, IS_STEP
from profnb.formats.kineto.categories import ANNOTATIONS, PYTHON, WORK, among
from profnb.formats.kineto.trace import EXTERNAL_ID, GpuTrace

ANNOTATION_LINKS = 2**42  # the connections of annotated ranges are numbered apart from those of calls
EXTERNAL_ARGS = {"external": "External id", "old_external": "external id"}


def step(trace: GpuTrace) -> str:
    return framework.steps(trace.slices(f"{IS_OP} AND {IS_STEP}"))


def host_op(trace: GpuTrace) -> str:
    return framework.host_ops(trace, f"{IS_OP} OR {among(PYTHON)}")


def mstx(trace: GpuTrace) -> str:
    """The ranges of `record_function`, with which vLLM and SGLang mark their steps."""
    ranges = trace.slices(f"{among(ANNOTATIONS)} AND NOT {IS_STEP}", EXTERNAL_ARGS, "op_args")
    return f"""SELECT rank, event_id, name, 'push/pop' AS kind, pid, tid, start_ns, dur_ns,
        {ANNOTATION_LINKS} + {EXTERNAL_ID} AS connection_id FROM {ranges}"""


def api_call(trace: GpuTrace) -> str:
    return f"SELECT *, event_id AS call_id, if(cat = 'cuda_driver', 'driver', 'runtime') AS level FROM {trace.calls}"


def launch(trace: GpuTrace) -> str:
    """Calls are numbered in order. Work with a lower number than any call's was launched before the capture began.

    Its launch is put just before the first step and the first call, which is the latest that it can have been.
    """
    first_calls = f"""(SELECT rank, min(connection_id) AS first_id, min(start_ns) AS first_call_ns
        FROM {trace.calls} GROUP BY rank)"""
    first_steps = f"(SELECT rank, min(start_ns) AS first_step_ns FROM ({step(trace)}) GROUP BY rank)"
    return f"""
        SELECT rank, connection_id, min(start_ns) AS start_ns FROM {trace.calls}
        WHERE connection_id NOT NULL GROUP BY ALL
        UNION ALL SELECT DISTINCT rank, connection_id, least(first_step_ns, first_call_ns) - 1
        FROM {trace.on_device(among(WORK))} JOIN {first_calls} USING (rank) JOIN {first_steps} USING (rank)
        WHERE connection_id BETWEEN 1 AND first_id - 1"""


def host_link(trace: GpuTrace) -> str:
    """Work belongs to the op around the call that launched it.

    Failing that it belongs to the op with its `External id`, unless that merely repeats its `correlation`.
    """
    work = trace.on_device(among(WORK))
    launches = f"(FROM {trace.calls} SEMI JOIN {work} USING (rank, connection_id))"
    enclosed = trace.ops_around(launches, IS_OP, "enclosed_launches")
    ops = f"""(SELECT rank, {EXTERNAL_ID} AS external_id, max(event_id) AS host_op_id
        FROM {trace.slices(IS_OP, EXTERNAL_ARGS, "op_args")} GROUP BY ALL)"""
    others = f"FROM {work} ANTI JOIN {enclosed} USING (rank, connection_id) WHERE external_id <> connection_id"
    links = [f"SELECT rank, host_op_id, connection_id FROM {enclosed}", framework.backward_links(trace)]
    if trace.staging.fetch(f"SELECT 1 {others} LIMIT 1"):  # reading every op's arguments takes long
        links.append(f"SELECT rank, host_op_id, connection_id FROM ({others}) JOIN {ops} USING (rank, external_id)")
    return f"SELECT DISTINCT * FROM ({' UNION ALL '.join(links)}) WHERE connection_id NOT NULL ORDER BY ALL"
