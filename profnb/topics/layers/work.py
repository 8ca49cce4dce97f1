"""A rank's kernels and communication ops as arrays, in order of start."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from profnb.formats.llm_names import kernel_role, telling_name
from profnb.store.job import RankJob
from profnb.topics.layers.sequence import Flags, Ints, Sequence, pauses
from profnb.topics.steps.assignment import follow_device, is_undivided, step_at, steps_of

NO_STEP = -(2**62)
#: A fused kernel is in both tables, and counts here as a kernel. A collective's name ends with counters.
WORK = """(
    SELECT rank, false AS is_comm, task_id AS id, name, op_type, start_ns, dur_ns {more} FROM kernel
    UNION ALL SELECT rank, true, op_id, rtrim(name, '_0123456789'), op_type, start_ns, dur_ns {more}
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
    by_start = _steps_by_start(job) if with_steps else np.zeros_like
    step_column = "" if by_start else f", coalesce(step, {NO_STEP}) AS step"
    rows = job.shared(f"""SELECT rank, hash(name) AS name, * EXCLUDE (rank, name, op_type)
        FROM {WORK.format(more=step_column)} WHERE start_ns NOT NULL""")
    order = np.argsort(rows["start_ns"].to_numpy(), kind="stable")
    name, is_comm, ids, start_ns, dur_ns, *step = (column.to_numpy()[order] for column in rows.columns)

    kinds = job.shared(f"""SELECT rank, hash(name) AS hash, name, min(op_type) AS op_type
        FROM {WORK.format(more="")} GROUP BY rank, name""")
    tokens, roles = _tokens(kinds, job.rank.source.platform)
    token = tokens[pd.Index(kinds["hash"].to_numpy()).get_indexer(name)]
    sequence = Sequence(token, roles[token], pauses(start_ns, dur_ns))
    return Work(sequence, is_comm, ids, start_ns, dur_ns, by_start(start_ns) if by_start else step[0])


def _steps_by_start(job: RankJob) -> Callable[[Ints], Ints] | None:
    """A way from starts to steps that needs no launches, which may lie in a large trace. None if there is none."""
    steps = steps_of(job)
    if follow_device(steps) or is_undivided(steps):
        return lambda start_ns: step_at(steps, start_ns).fill_null(NO_STEP).to_numpy()
    is_listed = has_slow_host(job) and job.settings.step is None
    if not (is_listed and (listed := job.shortcut("work", instead_of="launch"))):
        return None
    rows = job.arrow(f"SELECT start_ns, step FROM ({listed}) ORDER BY start_ns")
    return lambda start_ns: rows["step"].to_numpy()[rows["start_ns"].to_numpy().searchsorted(start_ns)]


def has_slow_host(job: RankJob) -> bool:
    """Whether the host's records lie in a large trace, and the kernels in a list beside it."""
    return "host_op" in job.rank.source.slow_tables


def _tokens(kinds: pa.Table, platform: str) -> tuple[np.ndarray, np.ndarray]:
    """A small number for each kind of kernel, and the role of each number."""
    named = zip(kinds["name"].to_pylist(), kinds["op_type"].to_pylist(), strict=True)
    numbers: dict[str, int] = {}
    tokens = [numbers.setdefault(telling_name(name, op_type, platform), len(numbers)) for name, op_type in named]
    roles = np.array([kernel_role(name) for name in numbers], np.int32)
    return np.array(tokens, np.min_scalar_type(len(numbers))), roles  # narrow numbers sort in linear time


def named_rows(job: RankJob, table: str, pattern: str) -> pa.Table:
    """`name`, `start_ns` and `dur_ns` of the host rows whose name matches. A large table is not built for them."""
    return job.shared(f"FROM ({job.named(table, pattern)}) WHERE start_ns NOT NULL AND dur_ns NOT NULL")
