"""A rank's kernels and communication ops as arrays, in order of start."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from profnb.formats.llm_names import kernel_role, telling_name
from profnb.model.sqltext import literal
from profnb.store.job import RankJob
from profnb.topics.layers.sequence import Flags, Ints, Sequence, pauses

NO_STEP = -(2**62)
#: A fused kernel is in both tables, and counts here as a kernel.
WORK = """(
    SELECT rank, false AS is_comm, task_id AS id, name, op_type, start_ns, dur_ns {more} FROM kernel
    UNION ALL SELECT rank, true, op_id, if(starts_with(name, 'hcom'), op_type, name), op_type, start_ns, dur_ns {more}
    FROM comm_op WHERE is_fused IS NOT true)"""


@dataclass(frozen=True)
class Work:
    sequence: Sequence
    is_comm: Flags
    id: Ints  # a kernel's `task_id`, or a communication op's `op_id`
    start_ns: Ints
    dur_ns: Ints
    step: Ints  # `NO_STEP` outside the steps

    def __len__(self) -> int:
        return len(self.id)


def read_work(job: RankJob, *, with_steps: bool) -> Work:
    """Without steps, which may be yet to be found, all work is in step 0."""
    work = WORK.format(more=f", coalesce(step, {NO_STEP}) AS step" if with_steps else "")
    columns = "is_comm, id, start_ns, dur_ns" + (", step" if with_steps else "")
    rows = job.shared(f"SELECT rank, hash(name) AS name, {columns} FROM {work} WHERE start_ns NOT NULL")
    arrays = {name: rows[name].to_numpy() for name in rows.column_names}
    order = np.argsort(arrays["start_ns"], kind="stable")
    name, is_comm, ids, start_ns, dur_ns, *step = (array[order] for array in arrays.values())

    kinds = job.shared(f"""SELECT rank, hash(name) AS hash, name, min(op_type) AS op_type
        FROM {WORK.format(more="")} GROUP BY rank, name""")
    tokens, roles = _tokens(kinds, job.rank.source.platform)
    token = tokens[pd.Index(kinds["hash"].to_numpy()).get_indexer(name)]
    sequence = Sequence(token, roles[token], pauses(start_ns, dur_ns))
    return Work(sequence, is_comm, ids, start_ns, dur_ns, step[0] if step else np.zeros(len(ids), np.int64))


def _tokens(kinds: pa.Table, platform: str) -> tuple[np.ndarray, np.ndarray]:
    """A small number for each kind of kernel, and the role of each number."""
    named = zip(kinds["name"].to_pylist(), kinds["op_type"].to_pylist(), strict=True)
    numbers: dict[str, int] = {}
    tokens = [numbers.setdefault(telling_name(name, op_type, platform), len(numbers)) for name, op_type in named]
    roles = np.array([kernel_role(name) for name in numbers], np.int32)
    return np.array(tokens, np.min_scalar_type(len(numbers))), roles  # narrow numbers sort in linear time


def named_rows(job: RankJob, table: str, pattern: str) -> pa.Table:
    """`name`, `start_ns` and `dur_ns` of the host rows whose name matches. A large table is not built for them."""
    columns, is_timed = "name, start_ns, dur_ns", "start_ns NOT NULL AND dur_ns NOT NULL"
    if job.is_shared:
        matches = f"regexp_matches(name, {literal(pattern)})"
        return job.shared(f"SELECT rank, {columns} FROM {table} WHERE {matches} AND {is_timed}")
    return job.arrow(f"SELECT {columns} FROM ({job.named(table, pattern)}) WHERE {is_timed}")
