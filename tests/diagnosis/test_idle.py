import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import profnb
from profnb.model.diagnosis import CAUSES
from tests.support.hosted import HostDb
from tests.support.tiny import write_run

MS = 1_000_000


@pytest.mark.parametrize("level", ["level0", "level1"])
def test_real_gaps_equal_the_peer_and_the_profiler(level, data, request):
    run = request.getfixturevalue(level)
    expected = pd.read_csv(data / "expected" / level / "free_analysis.FreeAnalysis.csv")
    for rank, gaps in run.idle_gaps().groupby("rank"):
        between = gaps[gaps["position"] == "between"]
        longest = expected.loc[expected["rankId"] == rank, "duration(us)"]
        assert between["dur_ns"].head(10).tolist() == (longest * 1000).round().tolist()
        trace = pd.read_csv(data / "expected" / level / f"analysis_rank{rank}.StepTraceTime.csv").iloc[0]
        assert between["dur_ns"].sum() == round(trace["free"] * 1000)
        assert gaps.loc[gaps["position"] == "before", "dur_ns"].item() == round(trace["preparing"] * 1000)
        step_ns = run.sql("SELECT dur_ns FROM step WHERE rank = $rank", rank=rank).iloc[0, 0]
        idle_ns = step_ns - round((trace["computing"] + trace["communication_not_overlapped"]) * 1000)
        assert gaps["dur_ns"].sum() == run.idle_causes(ranks=rank)["total_ns"].sum() == idle_ns


def blocking_copy(db):
    db.call("aclrtSynchronizeStreamWithTimeout", 2 * MS, 9 * MS).task(8 * MS, MS, "MEMCPY_ASYNC")


# The device is idle from 2 ms to 12 ms. Each case: what the host does, when it launches, and the parts in ms.
CASES = {
    "loader": (lambda db: db.op("enumerate(DataLoader)#_Iter.__next__", MS, 9 * MS), 11.99, {"data loader": 7}),
    "loader range": (lambda db: db.range("dataloader", 3 * MS, 9 * MS), 11.99, {"data loader": 6}),
    "gc within the loader": (
        lambda db: db.op("torch/utils/data/dataloader.py(625): __next__", MS, 11 * MS, kind="python").gc(
            3 * MS, 9 * MS
        ),
        11.99,
        {"garbage collection": 6, "data loader": 3},
    ),
    "compiling": (lambda db: db.call("aclopCompileAndExecute", 3 * MS, 12 * MS, 2), 11.99, {"compilation": 9}),
    "allocating": (lambda db: db.call("aclrtFree", 3 * MS, 11 * MS), 11.99, {"allocation": 8}),
    "a sync that waits for a copy": (blocking_copy, 11.99, {"copy": 7, "synchronisation": 1}),
    "a sync that empties the queue": (
        lambda db: db.call("aclrtSynchronizeStream", MS, 8 * MS),
        11.99,
        {"synchronisation": 7},
    ),
    "a sync of an idle device": (
        lambda db: db.call("aclrtSynchronizeDevice", 3 * MS, 4 * MS),
        11.99,
        {"synchronisation": 1},
    ),
    "slow host": (lambda db: None, 11.99, {}),
    "already launched": (lambda db: db.gc(3 * MS, 9 * MS), 1.5, {"unknown": 10}),
    "copying, already launched": (lambda db: db.task(2 * MS, 9 * MS, "MEMCPY_ASYNC"), 1.5, {"copy": 9, "unknown": 1}),
    "no launch": (lambda db: db.gc(3 * MS, 5 * MS), None, {"garbage collection": 2, "unknown": 8}),
}


def test_a_host_that_has_gone_on_launching_is_not_what_the_device_waits_for(make_profile):
    db = HostDb()
    db.kernel("Add", MS, MS, launch=1)
    db.kernel("Add", 42 * MS, MS, launch=3 * MS)
    db.kernel("Add", 43 * MS, MS, launch=4 * MS)
    db.call("aclrtSynchronizeStream", 5 * MS, 44 * MS)
    run, latency = make_profile(db), 30_000
    causes = run.idle_causes().set_index("cause")["total_ns"].to_dict()
    assert causes == {"launch-bound host": 2 * MS + latency, "unknown": 38 * MS - latency}
    assert run.findings(rules="host pause").empty


@pytest.mark.parametrize("name", ["sglang_decode", "vllm_decode"])
def test_a_real_server_is_still_busy_with_work_from_before_the_capture(data, name):
    run = profnb.open(data / "gpu" / "tracelens" / name)
    assert run.idle_gaps(top=1)["cause"].item() == "unknown"
    found = run.findings()
    assert found.empty and any("work from before the capture" in note for note in found.attrs["notes"])


@pytest.mark.parametrize("tables_built", [False, True])
@pytest.mark.parametrize("host, launch, parts", CASES.values(), ids=CASES)
def test_causes_worked_out_on_paper(make_profile, host, launch, parts, tables_built):
    db = HostDb()
    db.kernel("Add", MS, MS, launch=1)
    db.kernel("Add", 12 * MS, MS, launch=launch and round(launch * MS))
    host(db)
    run = make_profile(db)
    if tables_built:
        run.sql("SELECT (SELECT count(*) FROM host_op), (SELECT count(*) FROM api_call), (SELECT count(*) FROM task)")
    parts = {cause: ms * MS for cause, ms in {**parts, "launch-bound host": 10 - sum(parts.values())}.items() if ms}
    assert run.idle_causes().set_index("cause")["total_ns"].to_dict() == parts
    assert run.idle_gaps()[["start_ns", "dur_ns", "cause", "cause_ns"]].to_numpy().tolist() == [
        [2 * MS, 10 * MS, max(parts, key=parts.get), max(parts.values())]
    ]


def test_a_gap_across_steps_is_one_gap_unless_steps_are_chosen(make_profile):
    db = HostDb().step(1, 100, 100).step(2, 210, 90)
    db.kernel("Add", 130, 20)
    db.comm("hcom_allReduce__1_0_1", 140, 20).kernel("Add", 250, 45)
    run, columns = make_profile(db), ["start_ns", "dur_ns", "step", "position"]
    assert run.idle_gaps()[columns].to_numpy().tolist() == [
        [160, 90, 2, "before"],
        [100, 30, 1, "before"],
        [295, 5, 2, "after"],
    ]
    assert run.idle_gaps(steps=1)[["start_ns", "dur_ns"]].to_numpy().tolist() == [[160, 40], [100, 30]]
    assert run.idle_causes(steps=[1, 2], by_step=True)["total_ns"].tolist() == [70, 45]
    assert run.idle_causes(steps=[1, 2], per_step=True)["total_ns"].tolist() == [57.5]
    assert run.idle_gaps(min_ns=30, top=5)["dur_ns"].tolist() == [90, 30]
    assert run.idle_gaps(cause="copy").empty


SPANS = st.lists(st.tuples(st.integers(1, 80), st.integers(0, 15)), max_size=6)


@given(SPANS.filter(lambda spans: any(dur for _, dur in spans)), SPANS, SPANS, SPANS)
def test_gaps_are_exactly_the_uncovered_time(tmp_path_factory, kernels, ops, syncs, copies):
    db = HostDb().step(1, 10, 30).step(2, 40, 30)
    for start, dur in kernels:
        db.kernel("Add", start, dur, launch=max(1, start - dur))
    for start, dur in ops:
        db.comm("hcom_allReduce__1_0_1", start, dur)
    for start, dur in syncs:
        db.call("aclrtSynchronizeStream", start, start + dur).gc(start + 3, start + dur + 3)
    for start, dur in copies:
        db.task(start, dur, "MEMCPY_ASYNC")
    gaps = profnb.open(write_run(tmp_path_factory.mktemp("run"), db)).idle_gaps(parts=True)
    busy = {time for start, dur in kernels + ops for time in range(start, start + dur)}
    idle = set(range(min(10, *busy), max(70, *busy))) - busy
    assert sorted(
        time for gap in gaps.itertuples() for time in range(gap.start_ns, gap.start_ns + gap.dur_ns)
    ) == sorted(idle)
    assert len(gaps) == sum(time - 1 not in idle for time in idle)
    parts = gaps[list(CAUSES.values())]
    assert (parts >= 0).all(axis=None) and parts.sum(axis=1).tolist() == gaps["dur_ns"].tolist()


def test_the_longest_of_each_rank(level1):
    longest = level1.idle_gaps(top=2, per_rank=True)
    pd.testing.assert_frame_equal(longest, level1.idle_gaps().groupby("rank").head(2).reset_index(drop=True))
