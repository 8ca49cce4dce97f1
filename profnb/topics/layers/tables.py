"""The table of spans, and from it the columns that place each kernel and communication op in the model."""

from __future__ import annotations

import math
from functools import lru_cache, partial

import numpy as np
import pyarrow as pa

from profnb.formats.llm_names import Role
from profnb.model.layers import BLOCKS, DIRECTIONS, PLACE_IN_MODEL
from profnb.store.building import Rows
from profnb.store.job import Builder, Job, RankJob, stacked
from profnb.topics.layers.labels import ATTENTION, FORWARD, HEAD, NONE, Labels, label
from profnb.topics.layers.recorded import Recorded, has_attention_module, has_records, read_records
from profnb.topics.layers.sequence import Ints, changes
from profnb.topics.layers.structure import Structure
from profnb.topics.layers.work import NO_STEP, Work, has_slow_host, read_work

COLUMNS = [column.name for column in PLACE_IN_MODEL]


def layer_span(job: Job) -> pa.Table:
    return stacked(job.each(_spans))


def _spans(job: RankJob) -> pa.Table | None:
    work = read_work(job, with_steps=True)
    if not len(work):
        return None
    in_order, recorded = _in_order(work.step), Recorded(work.sequence)
    structure = Structure(work.sequence, in_order)
    # The host's records are not worth parsing a large trace for, where the names show the layers.
    may_tell_more = not has_slow_host(job) if structure.has_layers else has_attention_module(job)
    if may_tell_more and has_records(job):
        recorded = read_records(job, work)
        structure = Structure(recorded.sequence, in_order, recorded.directions)
    return _spans_of(job, work, structure, recorded)


def spans_by_names(job: RankJob, work: Work) -> pa.Table | None:
    """A rank's rows of `layer_span`, as far as the kernels' names show them without the host's records."""
    if not len(work):
        return None
    return _spans_of(job, work, Structure(work.sequence, _in_order(work.step)), Recorded(work.sequence))


def _spans_of(job: RankJob, work: Work, structure: Structure, recorded: Recorded) -> pa.Table | None:
    if not structure.has_layers:
        return None
    labels = label(structure)
    if recorded.layer is not None:
        is_known = (recorded.layer != NONE) & (labels.layer != NONE)
        labels.layer[is_known] = recorded.layer[is_known]

    # Kernels are found again by their start, so those that start together stay together.
    opens = changes(structure.step, *vars(labels).values())
    first = np.unique(work.start_ns.searchsorted(work.start_ns[opens]))
    typical = work.start_ns.searchsorted(work.start_ns[first], "right") - 1
    start_ns = work.start_ns[first]
    end_ns = np.maximum.reduceat(work.start_ns + work.dur_ns, first)
    step, microbatch, direction = structure.step[typical], labels.microbatch[typical], labels.direction[typical]
    # Within a pass, a span lasts until the next one starts, so that their times add up to the pass's.
    is_continued = np.append(~changes(step, microbatch, direction)[1:], False) & (direction != NONE)
    end_ns = np.where(is_continued, np.roll(start_ns, -1), end_ns)
    return pa.table(
        {
            "span_id": np.arange(len(first)),
            "step": pa.array(step, mask=step == NO_STEP),
            "microbatch": pa.array(microbatch, mask=microbatch == NONE),
            "direction": _texts(direction, DIRECTIONS),
            "layer": pa.array(labels.layer[typical], mask=labels.layer[typical] == NONE),
            "block": _texts(labels.block[typical], BLOCKS),
            "draft": labels.draft[typical],
            "start_ns": start_ns,
            "dur_ns": end_ns - start_ns,
            "count": np.add.reduceat(~work.is_comm, first, dtype=np.int64),
            "kernel_ns": np.add.reduceat(np.where(work.is_comm, 0, work.dur_ns), first),
            "comm_ns": np.add.reduceat(np.where(work.is_comm, work.dur_ns, 0), first),
            "attends_to": _attended(work, first),
            **_projections(job, work, labels, first, typical),
        }
    )


def _in_order(step: Ints) -> Ints:
    """Work of no step or of an earlier one, on another stream, does not interrupt a step."""
    latest = np.maximum.accumulate(step)
    last_of_step = np.flatnonzero(np.append(changes(latest)[1:], True))
    last_own = np.maximum.accumulate(np.where(step == latest, np.arange(len(step)), 0))[last_of_step]
    is_after = np.arange(len(step)) > np.repeat(last_own, np.diff(last_of_step, prepend=-1))
    return np.where(is_after & (step == NO_STEP), NO_STEP, latest)


def _texts(codes: np.ndarray, texts: tuple[str, ...]) -> pa.Array:
    return pa.array(texts).take(pa.array(codes, mask=codes == NONE))


def _attended(work: Work, first: Ints) -> pa.Array:
    roles = np.bitwise_or.reduceat(work.sequence.role, first)
    is_prefill, is_decode = (roles & Role.PREFILL) != 0, (roles & Role.DECODE) != 0
    return _texts(is_prefill + 2 * is_decode - 1, ("prefill", "decode", "mixed"))


def _projections(job: RankJob, work: Work, labels: Labels, first: Ints, typical: Ints) -> dict[str, pa.Array]:
    """What the first matmul shows, in each forward pass's first block and in its head."""
    block = labels.block[typical]
    is_telling = ((labels.layer[typical] == 0) & (block == ATTENTION)) | (block == HEAD)
    projection = work.sequence.marks(Role.MATMUL).next(first)
    is_telling &= (labels.direction[typical] == FORWARD) & (projection < np.append(first[1:], len(work)))
    spans = np.flatnonzero(is_telling)
    spans = spans[~work.is_comm[projection[spans]]]
    job.connection.register("projection", pa.table({"span_id": spans, "task_id": work.id[projection[spans]]}))
    tokens, in_graph = np.zeros(len(first), np.int64), np.zeros(len(first), bool)
    query = "SELECT span_id, input_shapes, model_id NOT NULL FROM kernel JOIN projection USING (task_id)"
    for span, shapes, is_replayed in job.rows(query):
        tokens[span], in_graph[span] = _rows_of(shapes or ""), is_replayed
    return {"tokens": pa.array(tokens, mask=tokens == 0), "in_graph": pa.array(in_graph, mask=~is_telling)}


@lru_cache(maxsize=4096)
def _rows_of(shapes: str) -> int:
    """Of the first input that is a matrix; a bias may come before it. 0 if unknown."""
    for shape in shapes.split(";"):
        sizes = shape.split(",")
        if len(sizes) > 1 and all(size.strip().isdecimal() for size in sizes):
            rows = math.prod(map(int, sizes[:-1]))
            return rows if rows < 2**31 else 0
    return 0


def place_in_model(job: Job, table: str, key: str) -> Rows:
    return stacked(job.each(_places, table, key))


def _places(job: RankJob, table: str, key: str) -> pa.Table | None:
    spans = job.shared(f"SELECT rank, start_ns, {', '.join(COLUMNS)} FROM layer_span ORDER BY rank, span_id")
    if len(spans):
        work = job.shared(f"SELECT rank, {key}, start_ns FROM {table} WHERE start_ns NOT NULL")
        span = spans["start_ns"].to_numpy().searchsorted(work["start_ns"].to_numpy(), "right") - 1
        return spans.select(COLUMNS).take(np.maximum(span, 0)).append_column(key, work[key])
    if not has_records(job):
        return None
    # A model without layers still has passes.
    return job.shared(f"""SELECT rank, id AS {key}, if(phase = 'other', 'forward', phase) AS direction FROM attribution
        WHERE kind = '{table}' AND phase <> 'optimizer'""")


BUILDERS: dict[str, Builder] = {
    "layer_span": layer_span,
    "kernel.layer": partial(place_in_model, table="kernel", key="task_id"),
    "comm_op.layer": partial(place_in_model, table="comm_op", key="op_id"),
}
