"""Everything recorded about one slice."""

from __future__ import annotations

from collections.abc import Callable
from itertools import groupby
from typing import Any

from profnb.store import Store
from profnb.store.job import RankJob
from profnb.topics.timeline.lanes import locate, unknown
from profnb.topics.timeline.tables.families import COMM_NUMBER, STEP_NUMBER, Family, split_id
from profnb.topics.timeline.tables.index import lanes_of, open_index
from profnb.topics.timeline.tables.rows import LAYER_LANES, has_tasks_apart

Facts = dict[str, Any]
Span = tuple[int, int]


def slice_detail(profile: Store, slice_id: int, *, near: Span | None = None) -> Facts:
    """A slice's row, its `lane` and `kind`, and whatever else was recorded about it; nothing for what was not.

    Kernels have shapes, types, formats and `pmu` (a dict); copies and transfers `bytes` and `bandwidth_gbps`;
    framework ops a `stack` (a list, innermost first). `near`, a time range that the slice touches, makes it quicker.
    """
    return detailed(profile, slice_row(profile, slice_id, near))


def detailed(profile: Store, row: Facts) -> Facts:
    """`slice_detail` from `slice_row`."""
    rank, family, number = locate(profile, row["slice_id"], "slice")
    facts = dict(row)
    if family.kind in DETAILS:
        facts |= profile.per_rank(DETAILS[family.kind], number, ranks=rank)[rank]
    if facts.get("bytes") is not None and row["dur_ns"]:
        facts["bandwidth_gbps"] = facts["bytes"] / row["dur_ns"]
    return {name: value for name, value in facts.items() if value is not None and value not in ("", [], {})}


def slice_row(profile: Store, slice_id: int, near: Span | None = None) -> Facts:
    """The part of `slice_detail` that needs no other table."""
    rank, family, _ = locate(profile, slice_id, "slice")
    rows = profile.per_rank(rows_with_ids, family, [int(slice_id)], near, ranks=rank)[rank] if family.has_slices else []
    if not rows:
        raise unknown(slice_id, "slice")
    return rows[0]


def slice_rows(job: RankJob, starts: dict[int, int]) -> list[Facts]:
    """`slice_row` for several slices, given the start of each id."""
    rows = []
    for family, group in groupby(sorted(starts), lambda id_: split_id(id_)[1]):
        ids = list(group)
        times = [starts[id_] for id_ in ids]
        if family:
            rows += rows_with_ids(job, family, ids, (min(times), max(times)))
    return rows


def rows_with_ids(job: RankJob, family: Family, ids: list[int], near: Span | None) -> list[Facts]:
    lanes = {
        lane["track_id"]: {"lane": lane["name"], **{name: lane[name] for name in ("kind", "pid", "tid", "stream")}}
        for lane in lanes_of(job, family)
    }
    return [row | lanes[row["track_id"]] for row in open_index(job, family).find(ids, near)]


def _rows(job: RankJob, table: str, columns: str, key: str, value: int | str, order: str = "") -> list[Facts]:
    if not job.has(table):
        return []
    rows = job.stored("kernel", "detail") if table == "kernel" else table
    ordered = f"ORDER BY {order}" if order else ""
    return job.arrow(f"SELECT {columns} FROM {rows} WHERE {key} = $value {ordered}", value=value).to_pylist()


def _one(job: RankJob, table: str, columns: str, key: str, value: int | str) -> Facts:
    return next(iter(_rows(job, table, columns, key, value)), {})


def _kernel(job: RankJob, task_id: int) -> Facts:
    columns = """op_type, core, input_shapes, input_types, input_formats, output_shapes, output_types, output_formats,
        attributes, op_state, block_num, nullif(mix_block_num, 0) AS mix_block_num, simt_grid, simt_block, task_id"""
    facts = _one(job, "kernel", columns, "task_id", task_id)
    if facts:
        metrics = _rows(job, "pmu", "metric, value", "task_id", task_id, order="metric")
        facts["pmu"] = {row["metric"]: row["value"] for row in metrics}
    return facts


def _task(job: RankJob, task_id: int) -> Facts:
    ids = "task_type, stream_task_id, global_task_id, connection_id, context_id, model_id"
    facts = _kernel(job, task_id) or _one(job, "memcpy", "direction, bytes", "task_id", task_id)
    return (facts or _transfer(job, task_id)) | _one(job, "task", ids, "task_id", task_id) | {"task_id": task_id}


def _on_stream(job: RankJob, task_id: int) -> Facts:
    return _kernel(job, task_id) if has_tasks_apart(job.rank.source) else _task(job, task_id)


def _transfer(job: RankJob, task_id: int) -> Facts:
    columns = """task_type AS transfer_type, group_name, plane, src_rank, dst_rank, transport, link, rdma_type,
        data_type, bytes, notify_id, op_id, stream"""
    facts = _one(job, "comm_task", columns, "task_id", task_id)
    if facts.get("group_name"):
        group = _one(job, "comm_group", "members", "group_name", facts["group_name"])
        members = dict(enumerate(group.get("members") or ()))
        facts |= {f"global_{end}": members.get(facts[end]) for end in ("src_rank", "dst_rank")}
    return facts


def _comm_op(job: RankJob, number: int) -> Facts:
    query = f"""SELECT op_type, group_name, group_size, data_type, count, algorithm, relay, retry, op_id, connection_id,
        task_id FROM comm_op QUALIFY {COMM_NUMBER} = $number"""
    facts = job.arrow(query, number=number).to_pylist()[0]
    return facts if facts["task_id"] is None else _kernel(job, facts["task_id"]) | facts


def _step(job: RankJob, number: int) -> Facts:
    query = f"SELECT step, kind AS step_kind, batch, tokens, found_by FROM step QUALIFY {STEP_NUMBER} = $number"
    return job.arrow(query, number=number).to_pylist()[0]


def _layer(job: RankJob, number: int) -> Facts:
    """Of the slice's first span, as far as it holds for the whole slice."""
    span_id, level = divmod(number, len(LAYER_LANES))
    columns = ["step, microbatch, direction", "layer", "block, count AS kernels, kernel_ns, comm_ns"][: level + 1]
    return job.arrow(f"SELECT {', '.join(columns)} FROM layer_span WHERE span_id = $id", id=span_id).to_pylist()[0]


def _host_op(job: RankJob, host_op_id: int) -> Facts:
    columns = "kind AS op_kind, input_shapes, input_types, sequence_number, fwd_thread_id, stack_id, host_op_id"
    facts = _one(job, "host_op", columns, "host_op_id", host_op_id)
    if (stack := facts.pop("stack_id")) is not None:
        facts["stack"] = [row["frame"] for row in _rows(job, "stack_frame", "frame", "stack_id", stack, "depth")]
    links = _rows(job, "host_link", "connection_id", "host_op_id", host_op_id, "connection_id")
    return facts | {"connection_ids": [row["connection_id"] for row in links]}


DETAILS: dict[str, Callable[[RankJob, int], Facts]] = {
    "step": _step,
    "layer": _layer,
    "stream": _on_stream,
    "task": _task,
    "plane": _task,
    "comm": _comm_op,
    "framework": _host_op,
    "python": _host_op,
    "cann": lambda job, n: _one(job, "api_call", "level, connection_id", "call_id", n),
    "mstx": lambda job, n: _one(job, "mstx", "kind AS event_type, domain, connection_id", "event_id", n),
}
