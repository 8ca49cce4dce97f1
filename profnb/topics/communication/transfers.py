"""How long transfers took, as SQL over `tasks`: some rows of `comm_task`.

A transfer within a host is a task that lasts as long as it does. An RDMA task only hands its data to the network
card, so its end must be told from the waits that follow. In HCCL's ring a rank sends to the right, waits for data
from the left, acknowledges that, and only then waits for the acknowledgement from the right. Each of the two waits
bounds a transfer's time on one rank's own clock, and measures it if the rank really had to wait.
"""

IS_WAIT = "coalesce(task_type ILIKE 'notify_wait', false)"
IS_HANDED_OVER = "coalesce(transport IN ('RDMA', 'ROCE'), false)"
SIGNAL_BYTES = 4
IS_PAYLOAD = f"""coalesce(bytes > if({IS_HANDED_OVER}, {SIGNAL_BYTES}, 0), false)
    AND coalesce(rdma_type, '') NOT LIKE '%NOTIFY' AND coalesce(task_type, '') NOT ILIKE 'notify%'"""
#: Ops in which a rank receives as much as it sends in each round.
EXCHANGES = "(?i)allreduce|allgather|reducescatter|alltoall_?$"
#: A wait for a signal that is already there takes microseconds. A real one takes this share of the time, or more.
REAL_WAIT = 0.1
LONGEST_HANDOVER_NS = 20_000

#: Over rows of `transfer`: those of each size to each peer. `total_ns` is NULL where they were only handed over.
TRAFFIC = f"""
    SELECT rank, group_name, coalesce(dst_rank, src_rank) AS peer_place,
        coalesce(coalesce(dst_rank, src_rank) = src_rank, false) AS on_chip,
        transport, coalesce(link, transport) AS link, bytes, count(*) AS count, sum(bytes)::BIGINT AS total_bytes,
        sum(if({IS_HANDED_OVER}, NULL, dur_ns))::BIGINT AS total_ns
    FROM tasks GROUP BY ALL"""

#: The least nanoseconds per byte that RDMA packets of about one size (`octave`) took, to or from each peer.
PACES = f"""
    WITH events AS MATERIALIZED (
        SELECT *, coalesce(plane, -1) AS lane, count(*) FILTER ({IS_WAIT}) OVER (
            PARTITION BY rank, op_id, plane ORDER BY start_ns, task_id) AS waits_so_far
        FROM tasks SEMI JOIN (SELECT rank, op_id FROM tasks WHERE {IS_HANDED_OVER}) USING (rank, op_id)),
    waits AS (FROM events WHERE {IS_WAIT} AND dst_rank <> src_rank),
    signals AS (FROM events WHERE {IS_HANDED_OVER} AND NOT {IS_WAIT} AND NOT ({IS_PAYLOAD})),
    batches AS MATERIALIZED (
        SELECT rank, op_id, lane, waits_so_far, e.group_name, dst_rank, min(e.start_ns) AS began, sum(bytes) AS size,
            list_sort(list(DISTINCT floor(log2(bytes)))) AS octaves, sum(e.dur_ns) AS own_ns,
            coalesce(regexp_matches(any_value(op_type), '{EXCHANGES}'), false) AS is_exchange
        FROM (FROM events WHERE {IS_HANDED_OVER} AND {IS_PAYLOAD}) e
        LEFT JOIN (SELECT rank, op_id, op_type FROM comm_op) USING (rank, op_id)
        GROUP BY rank, op_id, lane, waits_so_far, e.group_name, dst_rank),
    acknowledged AS (
        SELECT b.*, max(w.start_ns + w.dur_ns - began) AS took_ns,
            sum(if(is_exchange AND w.waits_so_far = b.waits_so_far + 1, 0, w.dur_ns)) AS waited_ns
        FROM waits w ASOF JOIN batches b ON w.rank = b.rank AND w.op_id = b.op_id AND w.lane = b.lane
            AND w.dst_rank = b.dst_rank AND w.waits_so_far > b.waits_so_far
        GROUP BY ALL),
    received AS (
        SELECT b.rank, b.group_name, w.dst_rank, octaves, size, w.dur_ns AS waited_ns,
            w.start_ns + w.dur_ns - if(w.dst_rank = b.dst_rank, began, coalesce(s.start_ns, began)) AS took_ns
        FROM batches b JOIN waits w
            ON (w.rank, w.op_id, w.lane, w.waits_so_far) = (b.rank, b.op_id, b.lane, b.waits_so_far + 1) AND is_exchange
        ASOF LEFT JOIN signals s ON s.rank = b.rank AND s.op_id = b.op_id AND s.lane = b.lane
            AND s.dst_rank = w.dst_rank AND s.start_ns <= began)
    SELECT rank, group_name, dst_rank AS peer_place, octave, is_sender,
        waited_ns > {REAL_WAIT} * took_ns AS is_measured, min(took_ns / size) AS pace
    FROM (
        SELECT *, true AS is_sender FROM acknowledged
        UNION ALL BY NAME SELECT *, false AS is_sender FROM received
        UNION ALL BY NAME SELECT *, own_ns AS took_ns, own_ns AS waited_ns, true AS is_sender
            FROM batches ANTI JOIN acknowledged USING (rank, op_id, lane, dst_rank, waits_so_far)
            WHERE own_ns > {LONGEST_HANDOVER_NS}), unnest(octaves) sizes(octave)
    WHERE took_ns > 0 GROUP BY ALL"""
