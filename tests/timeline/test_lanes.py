import shutil
import sqlite3
from contextlib import closing

import pandas as pd
import pytest

import profnb
from profnb import ProfnbError
from tests.support.tiny import NONE, T0, Db

INSIGHT_TABLES = ("OVERLAP_ANALYSIS", "connectionCats", "status_info")
INSIGHT_COLUMNS = {"TASK": "depth", "CANN_API": "depth", "PYTORCH_API": "depth"}
INSIGHT_COLUMNS |= {"COMPUTE_TASK_INFO": "waitNs", "COMMUNICATION_OP": "waitNs"}


def by_lane(run, kind):
    rows = run.sql(
        """SELECT t.name AS lane, s.name FROM slice s JOIN track t USING (track_id)
        WHERE kind = $kind ORDER BY track_id, s.start_ns""",
        kind=kind,
    )
    return {lane: group["name"].tolist() for lane, group in rows.groupby("lane", sort=False)}


def arrows(run):
    query = """SELECT kind, a.name, b.name FROM flow JOIN slice a ON a.slice_id = from_slice_id
        JOIN slice b ON b.slice_id = to_slice_id ORDER BY ALL"""
    found = run.sql(query)
    assert len(found) == len(run.flows())
    return [tuple(row) for row in found.to_numpy()]


def marker(db, name, start, connection, domain=None):
    return db.add(
        "MSTX_EVENTS",
        startNs=start,
        endNs=start + 5,
        eventType=2,
        message=name,
        globalTid=1,
        domainId=domain,
        connectionId=connection,
    )


def host_op(db, name, start, links=(), kind=50001, **columns):
    row = len(db.rows.get("PYTORCH_API", ()))
    for link in links:
        db.add("CONNECTION_IDS", id=row, connectionId=link)
    db.add(
        "PYTORCH_API",
        startNs=start,
        endNs=start + 3,
        globalTid=1,
        name=name,
        type=kind,
        connectionId=row if links else None,
        **columns,
    )


@pytest.fixture(scope="module")
def rank0(data, cache):
    return profnb.open(data / "db" / "level1" / "rank0_ascend_pt")


def test_overlap_lanes_and_flow_counts_agree_with_what_insight_stored(rank0):
    stored = rank0.raw_sql("SELECT type, startNs, endNs - startNs AS dur FROM OVERLAP_ANALYSIS ORDER BY startNs")
    lanes = rank0.tracks(kinds="overlap")["track_id"]
    for type_, total in enumerate([8_903_431, 102_108_100, 98_071_947]):
        ours = rank0.slices(lanes[type_])
        assert ours["dur_ns"].sum() == total
        assert (
            ours[["start_ns", "dur_ns"]].values.tolist()
            == stored[stored["type"] == type_][["startNs", "dur"]].values.tolist()
        )
    free = rank0.slices(lanes[3])  # Insight's lacks the time from the first copy to the first kernel
    assert free["dur_ns"].tolist()[1:] == stored[stored["type"] == 3]["dur"].tolist()

    counted = rank0.raw_sql("SELECT cat::VARCHAR AS kind, count(*) AS n FROM connectionCats GROUP BY 1")
    counts = rank0.flows()["kind"].value_counts().drop("HostToTask").to_dict()
    assert counts == dict(zip(counted["kind"], counted["n"], strict=True))
    assert counts == {"HostToDevice": 191, "async_npu": 191, "async_task_queue": 159, "fwdbwd": 27}


def test_a_copy_without_insights_additions_gives_the_same_rows_and_ids(rank0, tmp_path):
    copy = shutil.copyfile(rank0.ranks["file"][0], tmp_path / "ascend_pytorch_profiler_0.db")
    with closing(sqlite3.connect(copy, isolation_level=None)) as db:
        db.execute("PRAGMA journal_mode = DELETE")
        for table in INSIGHT_TABLES:
            db.execute(f"DROP TABLE {table}")
        for table, column in INSIGHT_COLUMNS.items():
            db.execute(f"ALTER TABLE {table} DROP COLUMN {column}")
    for table in ("track", "slice", "flow", "counter"):
        pd.testing.assert_frame_equal(*(run.sql(f"FROM {table} ORDER BY ALL") for run in (rank0, profnb.open(copy))))


def test_every_recorded_row_is_one_slice_and_ids_are_exact_in_javascript(level1):
    count = level1.sql("SELECT kind, count(*) AS n FROM slice JOIN track USING (track_id) GROUP BY 1").set_index(
        "kind"
    )["n"]
    tables = {
        "TASK": ["stream"],
        "COMMUNICATION_OP": ["comm"],
        "COMMUNICATION_TASK_INFO": ["plane"],
        "CANN_API": ["cann"],
        "PYTORCH_API": ["framework", "python"],
    }
    for table, kinds in tables.items():
        assert count[kinds].sum() == level1.raw_sql(f"SELECT count(*) AS n FROM {table}")["n"].sum()
    ids = level1.slices()["slice_id"]
    assert ids.is_unique and ids.max() < 2**53 and level1.tracks()["track_id"].is_unique


def test_tasks_are_named_and_marked_tasks_leave_their_stream(make_profile):
    db = Db()
    db.kernel("MatMul", T0, 5)
    db.task(T0 + 10, 5, "MEMCPY_ASYNC", connectionId=None)
    db.task(T0 + 20, 5, "EVENT_WAIT", connectionId=NONE)
    db.task(T0 + 30, 5, "EVENT_RECORD", connectionId=-1)
    db.add("COMMUNICATION_SCHEDULE_TASK_INFO", name="AicpuKernel", globalTaskId=db.task(T0 + 40, 5)["globalTaskId"])
    for i, (name, domain) in enumerate([("plain", None), ("forward", "train")]):
        marker(db, name, T0 + 50 + i, db.task(T0 + 60 + i, 5, "MsTx")["connectionId"], domain)
    marker(db, "unseen", T0 + 70, db.kernel("Add", T0 + 80, 5)["connectionId"], "train")
    for connection in (None, NONE, NONE, -1, 4_000_000_000):
        marker(db, "host only", T0, connection)
    run = make_profile(db)
    assert list(by_lane(run, "stream").items()) == [
        ("Stream 2 MSTX", ["plain"]),
        ("Stream 2 MSTX domain train", ["forward", "Add"]),
        ("Stream 2", ["MatMul", "MEMCPY_ASYNC", "EVENT_WAIT", "EVENT_RECORD", "AicpuKernel"]),
    ]
    assert arrows(run) == [("MsTx", "forward", "forward"), ("MsTx", "plain", "plain"), ("MsTx", "unseen", "Add")]
    assert run.search_slices("forward", kinds="stream")["name"].tolist() == ["forward"]


def test_repeated_marker_ids_and_replays_neither_lose_duplicate_nor_link(make_profile):
    db = Db()
    for name, start in (("first", 0), ("second", 100), ("twin", 100)):
        marker(db, name, T0 + start, 77)
    for start in (10, 110):
        db.task(T0 + start, 5, "MsTx", connectionId=77)
    captured = db.kernel("Replayed", T0 + 200, 5, launch=T0 + 1)
    db.task(T0 + 300, 5, connectionId=captured["connectionId"], globalTaskId=captured["globalTaskId"])
    host_op(db, "aten::captured", T0, [captured["connectionId"]])
    run = make_profile(db)
    assert by_lane(run, "stream") == {"Stream 2 MSTX": ["first", "second"], "Stream 2": ["Replayed", "Replayed"]}
    assert arrows(run) == []


def test_flows_of_every_kind(make_profile):
    db = Db()
    one, two = (db.kernel(name, T0 + 100 + i * 10, 5, launch=T0 + 50 + i) for i, name in enumerate("AB"))
    db.task(T0 + 99, 7, "AI_CORE", connectionId=one["connectionId"])  # a wrapper
    db.comm("hcom_allReduce__1_0_1", T0 + 200, 50, launch=T0 + 60)
    db.task(T0 + 200, 50, "SDMA", connectionId=(collective := db.ids))
    db.task(T0 + 300, 5, "MEMCPY_ASYNC", launch=T0 + 70)
    host_op(db, "aten::two", T0, [one["connectionId"], two["connectionId"]])
    host_op(db, "HcclAllreduce", T0 + 10, [collective])
    host_op(db, "Dequeue@x", T0 + 25, [900], 50002)
    host_op(db, "Enqueue@x", T0 + 20, [900], 50002)
    host_op(db, "Backward", T0 + 40, [901])
    host_op(db, "forward", T0 + 30, [901])
    run = make_profile(db)
    assert arrows(run) == [
        *(("HostToDevice", "launch", name) for name in ("A", "B", "hcom_allReduce__1_0_1")),
        ("HostToTask", "launch", "MEMCPY_ASYNC"),
        ("async_npu", "HcclAllreduce", "hcom_allReduce__1_0_1"),
        ("async_npu", "aten::two", "A"),
        ("async_npu", "aten::two", "B"),
        ("async_task_queue", "Enqueue@x", "Dequeue@x"),
        ("fwdbwd", "forward", "Backward"),
    ]
    assert run.flows(slice_id=run.find_slices("A")["slice_id"][0])["kind"].tolist() == ["async_npu", "HostToDevice"]
    assert run.flows(start_ns=T0 + 260, end_ns=T0 + 270)["kind"].tolist() == ["HostToTask"]


def test_host_lanes_and_overlap_worked_by_hand(make_profile):
    db = Db()
    db.task(T0, 1, "PROFILING_ENABLE")
    db.task(T0 + 10, 5, "MEMCPY_ASYNC")
    for start, length in ((20, 10), (30, 10), (70, 0)):
        db.kernel("K", T0 + start, length)
    db.comm("hcom_x__1_0_1", T0 + 35, 15)
    for i, level in enumerate((5000, 20000, 10000)):
        db.add(
            "CANN_API", startNs=T0, endNs=T0 + 1, type=level, globalTid=(7 << 32) + 8, connectionId=100 + i, name="c"
        )
    db.add("GC_RECORD", startNs=T0, endNs=T0 + 9, globalTid=1).add(
        "OSRT_API", startNs=T0, endNs=T0 + 2, globalTid=1, name="ioctl"
    )
    run = make_profile(db)
    spans = [
        (name, start - T0, length)
        for name, start, length in run.slices(kinds="overlap")[["name", "start_ns", "dur_ns"]].values
    ]
    assert spans == [
        ("Free", 10, 10),
        ("Computing", 20, 20),
        ("Communication", 35, 15),
        ("Communication(Not Overlapped)", 40, 10),
    ]
    assert run.tracks(kinds="cann")[["name", "pid", "tid"]].values.tolist() == [
        [f"CANN {level}", 7, 8] for level in ("acl", "node", "runtime")
    ]
    assert by_lane(run, "system") == {"Python GC": ["Python GC"], "OS Runtime API": ["ioctl"]}


def test_counters_of_any_declared_table_and_ccu(make_profile):
    db = Db()
    db.kernel("K", T0, 5)
    for core, usage in ((10, 7), (2, 50)):
        db.add("CPU_USAGE", timestampNs=T0 + 1, cpuId=core, usage=usage)
    db.add("HCCS", deviceId=0, timestampNs=T0 + 2, txThroughput=3, rxThroughput=4)
    db.add("CCU", deviceId=0, name="loop", startNs=T0, endNs=T0 + 4)
    run = make_profile(db)
    assert run.counters()[["label", "name", "unit", "value"]].values.tolist() == [
        ["HCCS", "rxThroughput", "B/s", 4],
        ["HCCS", "txThroughput", "B/s", 3],
        ["Host CPU", "2 usage", "%", 50],
        ["Host CPU", "10 usage", "%", 7],
    ]
    assert run.counters(end_ns=T0 + 1)["ts_ns"].tolist() == [T0 + 1] * 2
    assert by_lane(run, "ccu") == {"CCU": ["loop"]}


def test_details_match_the_vendor_tables(rank0):
    kernel = rank0.find_slices("aclnnAddmm_MatMulCommon_MatMulV2").iloc[0]
    detail = rank0.slice_detail(kernel["slice_id"])
    metrics = rank0.raw_sql(
        """SELECT s.value AS name, p.value FROM TASK JOIN TASK_PMU_INFO p USING (globalTaskId)
        JOIN STRING_IDS s ON s.id = p.name WHERE startNs = $start""",
        start=int(kernel["start_ns"]),
    )
    assert detail["pmu"] == dict(zip(metrics["name"], metrics["value"], strict=True)) and len(metrics) == 28
    assert (detail["input_shapes"], detail["input_types"]) == ("32,9216;4096,9216;4096", "FLOAT;FLOAT;FLOAT")
    assert detail["self_ns"] == detail["dur_ns"]
    op = rank0.slice_detail(rank0.find_slices("aten::addmm")["slice_id"][0])
    assert op["stack"][0].endswith("linear.py(114): forward") and op["self_ns"] < op["dur_ns"]
    collective = rank0.slice_detail(rank0.slices(kinds="comm")["slice_id"][0])
    assert (collective["data_type"], collective["algorithm"], collective["retry"]) == ("FP32", "MESH-RING", False)


def test_details_of_copies_and_simt_kernels(make_profile):
    db = Db()
    for i, length in enumerate((4, 0)):
        db.add(
            "MEMCPY_INFO",
            globalTaskId=db.task(T0 + i, length, "MEMCPY_ASYNC")["globalTaskId"],
            size=100,
            memcpyOperation=1,
        )
    db.add("ENUM_MEMCPY_OPERATION", id=1, name="host to device")
    db.kernel("Simt", T0 + 10, 5, task_type="KERNEL_SIMT")
    db.rows["COMPUTE_TASK_INFO"][0] |= {"blockNum": 4, "gridDim": "2,1,1", "blockDim": 0}
    run = make_profile(db)
    copy, instant, simt = map(run.slice_detail, run.slices(kinds="stream")["slice_id"])
    assert (copy["bytes"], copy["bandwidth_gbps"]) == (100, 25) and "bandwidth_gbps" not in instant
    assert (simt["simt_grid"], simt["block_num"]) == ("2,1,1", 4) and "simt_block" in simt


def test_derived_lanes_are_never_added_to_real_ones(rank0):
    assert not rank0.range_stats()["derived"].any()
    stats = rank0.range_stats(kinds=["stream", "plane", "overlap"])
    assert stats["derived"].is_monotonic_increasing
    real = rank0.raw_sql("SELECT sum(endNs - startNs) AS total FROM TASK")["total"][0]
    assert stats[~stats["derived"]]["total_ns"].sum() == real


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda run: run.slice_detail(4294967296 + 10**6), "not a slice_id"),
        (lambda run: run.slice_detail("x"), "not a slice_id"),
        (lambda run: run.slices(-1), "not a track_id"),
        (lambda run: run.slices(4294967296 + 999), "not a track_id"),
        (lambda run: run.slices(kinds="streams"), "kinds='streams' is unknown"),
        (lambda run: run.slices(None, 5, 4), "Swap them"),
        (lambda run: run.slices(width=10), "needs a window"),
        (lambda run: run.search_slices(""), "names nothing"),
        (lambda run: run.range_stats(depths=3), "not a band"),
        (lambda run: run.view.timeline(window=(5, 4)), "not a time range"),
        (lambda run: run.view.timeline(steps=7), "no step 7"),
    ],
)
def test_bad_arguments_are_named(rank0, call, message):
    with pytest.raises(ProfnbError, match=message):
        call(rank0)
