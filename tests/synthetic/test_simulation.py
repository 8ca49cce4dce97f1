"""Whatever the options, a capture is causal and its truth equals what the files hold."""

import json
from collections import defaultdict
from itertools import pairwise

import pytest

from profnb import synthetic

KERNELS = "TASK t JOIN COMPUTE_TASK_INFO c USING (globalTaskId)"
JOBS = {
    "default": {"steps": 2},
    "one rank": {"ranks": 1, "steps": 2, "steps_per_epoch": 1, "checkpoint_steps": [1]},
    "ring": {"ranks": 9, "steps": 1, "layers": 1, "jitter": 0.2, "clock_skew_ns": 120 * 10**9, "sequence_shift": 40},
    "lag": {"ranks": 4, "steps": 3, "layers": 1, "device_lag": True},
    "pipeline": {"ranks": 6, "tp": 1, "pp": 3, "microbatches": 2, "steps": 2, "layers": 1, "devices_per_host": 4},
    "experts": {"ranks": 4, "ep": 2, "steps": 1, "faults": [synthetic.ExpertImbalance(1)]},
    "faults on some ranks": {
        "ranks": 4,
        "steps": 2,
        "layers": 1,
        "faults": [
            synthetic.LateRank(3, where="device"),
            synthetic.MissingOperator("SwiGlu", ranks=[0]),
            synthetic.OnlineCompilation(ranks=[1]),
            synthetic.ExcessiveSync(ranks=[2], steps=[2]),
            synthetic.SlowAllocator(ranks=[1, 2]),
            synthetic.LaunchBound(20, ranks=[3]),
            synthetic.BlockingCopy(ranks=[0]),
            synthetic.SlowLink(0, 2),
        ],
    },
}


@pytest.fixture(scope="module", params=JOBS.values(), ids=JOBS)
def truth(request, job):
    return job(**request.param)


def test_each_kernel_and_collective_follows_one_op_and_one_launch(truth, query):
    for file in truth.files:
        launches = dict(query(file, "SELECT connectionId, endNs FROM CANN_API WHERE s(name) = 'launch'"))
        ops = defaultdict(list)
        linked = "SELECT c.connectionId, p.startNs FROM PYTORCH_API p JOIN CONNECTION_IDS c ON c.id = p.connectionId"
        for link, start in query(file, linked):
            ops[link].append(int(start))
        work = query(file, f"SELECT connectionId, startNs FROM {KERNELS}")
        if truth.job.ranks > 1:
            work += query(file, "SELECT connectionId, startNs FROM COMMUNICATION_OP")
        assert len(work) == len(launches) > 30
        for link, start in work:
            (op_start,) = ops[link]
            assert op_start < launches[link] < start


def test_a_stream_runs_one_task_at_a_time_in_launch_order(truth, query):
    for file in truth.files:
        rows = query(
            file,
            "SELECT streamId, min(startNs), max(endNs) FROM TASK WHERE s(taskType) != 'MsTx' AND streamId > 0 "
            "GROUP BY streamId, connectionId ORDER BY streamId, connectionId",
        )
        assert all(start <= end for _, start, end in rows)
        assert all(a[2] <= b[1] for a, b in pairwise(rows) if a[0] == b[0])


@pytest.mark.parametrize("table", ["PYTORCH_API", "CANN_API"])
def test_host_calls_nest_within_their_thread(truth, query, table):
    for file in truth.files:
        open_ends = defaultdict(list)
        for thread, start, end in query(
            file, f"SELECT globalTid, startNs + 0, endNs + 0 FROM {table} ORDER BY 2, 3 DESC"
        ):
            ends = open_ends[thread] = [outer for outer in open_ends[thread] if outer > start]
            assert start <= end <= min(ends, default=end)
            ends.append(end)
        assert len(open_ends) >= 2


def test_truth_equals_the_files(truth, query):
    for rank, file in enumerate(truth.files):
        totals = query(file, f"SELECT s(opType), count(*), sum(endNs - startNs) FROM {KERNELS} GROUP BY 1 ORDER BY 1")
        known = [(kind, calls[rank], truth.kernel_ns[kind][rank]) for kind, calls in truth.kernel_calls.items()]
        assert totals == sorted(row for row in known if row[1])
        assert query(file, "SELECT * FROM STEP_TIME") == [
            (step, *truth.step_bounds[step][rank]) for step in truth.steps
        ]
        ranges = "SELECT startNs + 0, endNs + 0 FROM PYTORCH_API WHERE s(name) LIKE ? ORDER BY 1"
        assert query(file, ranges, "ProfilerStep#%") == [truth.step_bounds[step][rank] for step in truth.steps]
        loads = [end - start for start, end in query(file, ranges, "enumerate(DataLoader)%")]
        assert loads == [truth.loader_ns[step][rank] for step in truth.steps]
        assert query(file, "SELECT * FROM RANK_DEVICE_MAP") == [(rank, rank % truth.job.devices_per_host)]
        [(session_start, session_end)] = query(file, "SELECT * FROM SESSION_TIME_INFO")
        assert session_start == truth.job.start_ns + truth.clock_offsets_ns[rank]
        [(first, last)] = query(file, "SELECT min(startNs), max(endNs) FROM TASK")
        assert session_start < first < last < session_end


def test_transfers_end_together_after_the_last_arrival(truth, query):
    sides = defaultdict(list)
    for rank, file in enumerate(truth.files if truth.groups else []):
        seen, offset = defaultdict(int), truth.clock_offsets_ns[rank]
        for group, kind, start, end in query(
            file, "SELECT s(groupName), s(opType), startNs, endNs FROM COMMUNICATION_OP ORDER BY startNs"
        ):
            key = (group, kind)
            if kind in ("hcom_send_", "hcom_receive_"):
                key = (group, frozenset({rank, pipeline_peer(truth, group, rank, kind, seen)}))
            seen[key] += 1
            sides[key, seen[key]].append((rank, start - offset, end - offset))
    waits = [0] * truth.job.ranks
    for ((group, _), _), ops in sides.items():
        dimension, members = truth.groups[group]
        assert len(ops) == (2 if dimension == "pp" else len(members))
        _, starts, ends = zip(*ops, strict=True)
        assert max(starts) < min(ends) and max(ends) - min(ends) < 3000
        for rank, start, _ in ops:
            waits[rank] += max(starts) - start
    assert waits == truth.wait_ns


def pipeline_peer(truth, group, rank, kind, seen):
    """Activations of all microbatches go up the stages, then their gradients come down."""
    members = truth.groups[group][1]
    stage, sending = members.index(rank), kind == "hcom_send_"
    forward, backward = (stage + 1, stage - 1) if sending else (stage - 1, stage + 1)
    peers = [peer for peer in (forward, backward) if 0 <= peer < len(members) for _ in range(truth.job.microbatches)]
    seen[kind] += 1
    return members[peers[(seen[kind] - 1) % len(peers)]]


def test_a_collective_spans_its_subtasks(truth, query, tables):
    assert ("COMMUNICATION_OP" in tables(truth.files[0])) == (truth.job.ranks > 1)
    for file in truth.files if truth.groups else []:
        spans = (
            "SELECT opId, min(startNs), max(endNs), name FROM COMMUNICATION_TASK_INFO JOIN TASK USING (globalTaskId) "
            "GROUP BY 1, name"
        )
        assert query(file, spans) == query(file, "SELECT opId, startNs, endNs, opName FROM COMMUNICATION_OP")


def test_metadata_lists_each_rank_in_its_groups(truth, query):
    for rank, file in enumerate(truth.files):
        [(text,)] = query(file, "SELECT value FROM META_DATA WHERE name = 'parallel_group_info'")
        recorded = json.loads(text)
        assert all(group["global_ranks"][group["group_rank"]] == rank for group in recorded.values())
        shared = {n: (g["group_name"], g["global_ranks"]) for n, g in recorded.items() if len(g["global_ranks"]) > 1}
        assert shared == {name: group for name, group in truth.groups.items() if rank in group[1]}


def test_memory_curve_follows_the_tensors(truth, query):
    for file in truth.files:
        changes = query(
            file,
            "SELECT allocationTime, size FROM OP_MEMORY UNION ALL "
            "SELECT releaseTime, -size FROM OP_MEMORY WHERE releaseTime ORDER BY 1",
        )
        curve = query(file, "SELECT timestamp, totalAllocated FROM MEMORY_RECORD WHERE s(component) = 'PTA' ORDER BY 1")
        assert [(b[0], b[1] - a[1]) for a, b in pairwise(curve)] == changes[1:]
        assert sum(size for _, size in changes) == 0


@pytest.mark.parametrize("ranks", [1, 2, 3, 8, 16])
def test_a_healthy_job_is_device_bound(job, ranks):
    truth = job(ranks=ranks, steps=2, detail=False)
    for rank in range(ranks):
        stepped = sum(bounds[rank][1] - bounds[rank][0] for bounds in truth.step_bounds.values())
        assert sum(by_rank[rank] for by_rank in truth.kernel_ns.values()) > 0.94 * stepped


def test_matmul_time_follows_its_flops(job, query):
    rows = query(
        job(steps=1, jitter=0).files[0],
        f"SELECT s(inputShapes), s(outputShapes), endNs - startNs FROM {KERNELS} WHERE s(opType) = 'MatMulV2'",
    )
    assert len(rows) == 27
    for inputs, outputs, dur_ns in rows:
        a, b, c, d, e, f = map(int, f"{inputs};{outputs}".replace('"', "").replace(";", ",").split(","))
        assert 2 * (a * b * c * d * e * f) ** 0.5 / dur_ns == pytest.approx(250_000, rel=1e-4)
