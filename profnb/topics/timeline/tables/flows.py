"""Arrows between slices, from the connection ids that they share."""

from __future__ import annotations

from pathlib import Path

from profnb.model.timeline import FLOW
from profnb.store.job import RankJob
from profnb.topics.timeline.tables.families import COMM_NUMBER, FAMILIES
from profnb.topics.timeline.tables.rows import has_tasks_apart

KINDS = ("async_npu", "HostToDevice", "async_task_queue", "fwdbwd", "MsTx", "HostToTask")


def flow_file(job: RankJob) -> Path:
    return job.save("flow", lambda: _arrows(job), FLOW.columns, "ROW_GROUP_SIZE 32768")


def _arrows(job: RankJob) -> str:
    """An id's device end is its communication op, else its kernels, else its other tasks.

    An op that is a kernel does not stand for the other kernels of its launch.

    A replayed graph's executions and markers that share an id get no arrow: the id does not say which belongs to which.
    """
    first = {kind: family.first_id(job.rank.rank) for kind, family in FAMILIES.items()}
    first_other = first["task" if has_tasks_apart(job.rank.source) else "stream"]
    return f"""
        WITH ops AS (SELECT {first["comm"]} + {COMM_NUMBER} AS id, connection_id, task_id, start_ns FROM comm_op),
        kernels AS (SELECT task_id, connection_id, global_task_id, start_ns FROM kernel
            ANTI JOIN (FROM ops WHERE task_id IS NULL) USING (connection_id)),
        others AS (SELECT task_id, connection_id, global_task_id, start_ns FROM task
            ANTI JOIN ops USING (connection_id) ANTI JOIN kernels USING (connection_id)),
        runs AS (SELECT id, connection_id, -1 AS global_task_id, start_ns, true AS is_work FROM ops
            UNION ALL SELECT {first["stream"]} + task_id, connection_id, global_task_id, start_ns, true FROM kernels
            UNION ALL SELECT {first_other} + task_id, connection_id, global_task_id, start_ns, false FROM others),
        ends AS (SELECT id, connection_id, start_ns, is_work FROM runs
            ANTI JOIN (SELECT connection_id, global_task_id FROM runs GROUP BY ALL HAVING count(*) > 1)
                USING (connection_id, global_task_id)),
        marks AS (SELECT {first["mstx"]} + min(event_id) AS id, connection_id, min(start_ns) AS start_ns
            FROM mstx GROUP BY connection_id HAVING count(*) = 1),
        calls AS (SELECT {first["cann"]} + arg_min(call_id, (start_ns, call_id)) AS id, connection_id,
                min(start_ns) AS start_ns
            FROM api_call SEMI JOIN ends USING (connection_id) GROUP BY connection_id),
        linked AS (SELECT if(kind = 'python', {first["python"]}, {first["framework"]}) + host_op_id AS id,
                connection_id, start_ns, kind IS NOT DISTINCT FROM 'queue' AS queued
            FROM host_link JOIN host_op USING (host_op_id)),
        sources AS (SELECT 'MsTx' AS kind, id, connection_id, start_ns FROM marks
            UNION ALL SELECT 'HostToDevice', id, connection_id, start_ns FROM calls
            UNION ALL SELECT 'async_npu', id, connection_id, start_ns FROM linked WHERE NOT queued)
        SELECT if(kind = 'HostToDevice' AND NOT is_work, 'HostToTask', kind) AS kind, s.id AS from_slice_id,
            e.id AS to_slice_id, s.start_ns AS from_ns, e.start_ns AS to_ns, connection_id
        FROM sources s JOIN ends e USING (connection_id) WHERE to_ns NOT NULL
        UNION ALL SELECT if(queued, 'async_task_queue', 'fwdbwd'), lag(id) OVER pair AS earlier, id,
            lag(start_ns) OVER pair, start_ns, connection_id
        FROM linked l ANTI JOIN (SELECT connection_id, false AS queued FROM runs) USING (connection_id, queued)
        WINDOW pair AS (PARTITION BY connection_id, queued ORDER BY start_ns, id) QUALIFY earlier NOT NULL
        ORDER BY kind, connection_id, from_slice_id, to_slice_id"""
