"""What a format leaves to be worked out from its host ranges: steps, and the op that made a call."""

from __future__ import annotations

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from profnb.formats.protocol import Workspace

Ints = npt.NDArray[np.int64]

#: PyTorch's profiler names its step ops with the first and a number; msmonitor and users' own ranges use the second.
STEP_OP, STEP_RANGE = "ProfilerStep#", "step "


def names_a_step(text: str) -> str:
    """A condition for SQLite."""
    has_form = f"{text} GLOB '{STEP_OP}[0-9]*' OR {text} GLOB '{STEP_RANGE}[0-9]*'"
    return f"({has_form}) AND rtrim({text}, '0123456789') IN ('{STEP_OP}', '{STEP_RANGE}')"


def numbered_steps(*relations: str) -> str:
    """SQL for `step`, from the ranges of relations with `rank, name, start_ns, dur_ns`.

    Step ops win over other ranges. Where numbers repeat, as in each epoch, steps are counted from 0 instead.
    """
    ranges = " UNION ALL ".join(f"SELECT rank, name, start_ns, dur_ns FROM {relation}" for relation in relations)
    return f"""
        SELECT rank, start_ns, dur_ns,
            if(count(DISTINCT number) OVER alike = count(*) OVER alike, number, row_number() OVER by_time - 1) AS step
        FROM (SELECT *, regexp_extract(name, '[0-9]+$')::BIGINT AS number, starts_with(name, '{STEP_OP}') AS is_op
            FROM ({ranges}) WHERE regexp_full_match(name, '({STEP_OP}|{STEP_RANGE})[0-9]{{1,18}}') AND dur_ns > 0)
        WINDOW alike AS (PARTITION BY rank, is_op), by_time AS (PARTITION BY rank, is_op ORDER BY start_ns)
        QUALIFY is_op = max(is_op) OVER (PARTITION BY rank)"""


def enclosing_ops(calls: str, ops: str, workspace: Workspace, name: str = "enclosing_ops") -> str:
    """A relation `name` of `rank, connection_id, host_op_id`: the op that each call was made in, on its thread.

    Both relations have `rank, pid, tid, start_ns, dur_ns`; `calls` also `connection_id`, and `ops` `host_op_id`.
    A call is in the op that covers its middle, because times that are rounded to microseconds blur its ends.
    """
    rows = workspace.arrow(f"""
        SELECT rank, id, is_call, end_ns, (hash(rank, pid, tid) >> 1)::BIGINT AS thread FROM (
            SELECT rank, host_op_id AS id, false AS is_call, pid, tid, start_ns, start_ns + dur_ns AS end_ns FROM {ops}
            UNION ALL SELECT rank, connection_id, true, pid, tid, start_ns, start_ns + (dur_ns + 1) // 2 FROM {calls})
        WHERE id + end_ns NOT NULL ORDER BY thread, start_ns, is_call, end_ns DESC, id""")
    ranks, ids, is_call, ends, threads = (column.to_numpy() for column in rows.columns)
    parents = _parents(ends, is_call, threads)
    inside = np.flatnonzero(is_call & (parents >= 0))
    found = {"rank": ranks[inside], "connection_id": ids[inside], "host_op_id": ids[parents[inside]]}
    workspace.connection.register(name, pa.table(found))
    return name


def _parents(ends: Ints, is_call: npt.NDArray[np.bool_], threads: Ints) -> Ints:
    """For rows in order of thread and start, the latest earlier op that ends no sooner; -1 if there is none.

    Each row begins with the row before it. While that ends too soon, so do all that it has passed over.
    """
    parents = np.arange(len(ends)) - 1
    parents[np.flatnonzero(np.diff(threads)) + 1] = -1
    open_rows = np.flatnonzero(parents >= 0)
    while len(open_rows):
        guesses = parents[open_rows]
        open_rows = open_rows[is_call[guesses] | (ends[guesses] < ends[open_rows])]
        parents[open_rows] = parents[parents[open_rows]]
        open_rows = open_rows[parents[open_rows] >= 0]
    return parents
