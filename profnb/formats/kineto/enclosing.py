"""The innermost op around each call of the runtime."""

from __future__ import annotations

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from profnb.formats.kineto.trace import GpuTrace

Ints = npt.NDArray[np.int64]


def enclosing(trace: GpuTrace, name: str, is_op: str, calls: str) -> str:
    """A relation of `rank, connection_id, host_op_id`: the op that each of some calls was made in, on its thread.

    A call is in the op that covers its middle, because times that are rounded to microseconds blur its ends.
    """
    connection = trace.staging.workspace.connection
    rows = connection.execute(f"""
        SELECT rank, id, is_call, end_ns, (hash(rank, pid, tid) >> 1)::BIGINT AS thread FROM (
            SELECT rank, event_id AS id, false AS is_call, pid, tid, start_ns, start_ns + dur_ns AS end_ns
            FROM {trace.slices(is_op)}
            UNION ALL SELECT rank, connection_id, true, pid, tid, start_ns, start_ns + (dur_ns + 1) // 2 FROM {calls})
        WHERE id + end_ns NOT NULL ORDER BY thread, start_ns, is_call, end_ns DESC, id""").to_arrow_table()
    ranks, ids, is_call, ends, threads = (column.to_numpy() for column in rows.columns)
    parents = _parents(ends, is_call, threads)
    inside = np.flatnonzero(is_call & (parents >= 0))
    found = {"rank": ranks[inside], "connection_id": ids[inside], "host_op_id": ids[parents[inside]]}
    connection.register(name, pa.table(found))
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
