"""Connection ids for kernels that are read from their list alone, because the trace beside it is large.

The list has no such ids, so its lines stand for them. The tables that parse the trace anyway translate theirs.
"""

from __future__ import annotations

from profnb.formats.ascend_text import merge
from profnb.formats.ascend_text.export import Export

FIRST_ID = 2**39  # above the trace's ids, and below those of links between host ops
#: The executions of a graph's task have one launch.
OWN_ID = f"""{FIRST_ID} + if(model_id + stream + stream_task_id IS NULL OR line IS NULL, line,
    min(line) OVER (PARTITION BY rank, model_id, stream, stream_task_id, context_id))"""


def renumbered(tasks: str) -> str:
    """Tasks, of which the listed ones have their own ids."""
    return f"(SELECT * REPLACE (coalesce({OWN_ID}, connection_id) AS connection_id) FROM {tasks})"


def _own_ids(export: Export) -> str:
    return f"""(SELECT DISTINCT rank, connection_id, {OWN_ID} AS own_id FROM {merge.merged(export, merge.TASKS)}
        QUALIFY own_id + connection_id NOT NULL)"""


def repeated(export: Export, links: str) -> str:
    """A query's rows, and again for each kernel that has their `connection_id`, with the kernel's own."""
    return f"""
        WITH links AS MATERIALIZED ({links})
        FROM links UNION ALL
        SELECT links.* REPLACE (own_id AS connection_id)
        FROM links JOIN {_own_ids(export)} USING (rank, connection_id)"""


def of_first_kernel(export: Export, calls: str) -> str:
    """A query's rows, each with the id of the first kernel that it launched, unless it launched an op."""
    firsts = f"""(SELECT rank, connection_id, min(own_id) AS own_id FROM {_own_ids(export)}
        ANTI JOIN {merge.merged(export, merge.COMM_OPS)} USING (rank, connection_id) GROUP BY ALL)"""
    return f"""SELECT c.* REPLACE (coalesce(own_id, c.connection_id) AS connection_id)
        FROM ({calls}) c LEFT JOIN {firsts} USING (rank, connection_id)"""
