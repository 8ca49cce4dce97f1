"""Rank databases as the real profilers write them. The inputs in `faults` state their right values in its README."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

import profnb
from profnb.formats.discover import discover
from tests.support.tiny import T0, Db

MS = 10**6
RANK_0 = "db/level1/rank0_ascend_pt"


def rows(run, query):
    return [
        tuple(row.values()) for row in run.sql(query).astype(object).where(lambda f: f.notna(), None).to_dict("records")
    ]


def raw(path, query):
    with closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as db:
        return db.execute(query).fetchall()


def fault(data, name):
    return profnb.open(data / "faults" / name)


@pytest.mark.parametrize(
    "pattern", ["db/*/rank*/*/ascend_pytorch_profiler_*.db", "odd/full_db/msprof_0.db", "gpu/nsight/*.sqlite"]
)
def test_kernels_equal_a_plain_count_of_the_file_whatever_is_named(data, pattern):
    files = sorted(data.glob(pattern))
    assert files
    for file in files:
        if file.suffix == ".sqlite":
            plain = raw(file, "SELECT count(*), sum(end - start) FROM CUPTI_ACTIVITY_KIND_KERNEL")
            work = "(SELECT rank, dur_ns FROM kernel UNION ALL SELECT rank, dur_ns FROM comm_op)"
        else:
            plain = raw(
                file, "SELECT count(*), sum(endNs - startNs) FROM TASK JOIN COMPUTE_TASK_INFO USING (globalTaskId)"
            )
            work = "kernel"
        folders = [folder for folder in file.parents if data in folder.parents[1:]]
        for named in [file, *folders, *file.parent.glob("analysis.db")]:
            run = profnb.open(named)
            ranks = ", ".join(map(str, run.ranks[run.ranks.file == str(file)]["rank"]))
            assert rows(run, f"SELECT count(*), sum(dur_ns) FROM {work} WHERE rank IN ({ranks})") == plain, named


@pytest.mark.parametrize("name", ["db/level0", "db/level1", "gpu/nsight"])
def test_whole_captures_lose_nothing(data, name):
    assert rows(profnb.open(data / name), "FROM left_out") == []


def test_a_device_that_a_process_only_touched_is_no_rank(data):
    run = fault(data, "extra_device")
    assert run.ranks[["rank", "device"]].values.tolist() == [[0, 0], [1, 1], [2, 2], [3, 3]]
    assert run.stragglers()["rank"].iloc[0] == 2
    assert rows(run, "SELECT rank, what, count, is_fault FROM left_out ORDER BY 1") == [
        (rank, "tasks", 1, False) for rank in (1, 2, 3)
    ]


@pytest.mark.parametrize("kernels_on_0, ranks, lost", [(1, [[3, 5]], [(1,)]), (100, [[3, 5], [4, 0]], [])])
def test_the_busiest_device_keeps_the_rank(make_profile, kernels_on_0, ranks, lost):
    db = Db(rank=3, device=5).add("RANK_DEVICE_MAP", rankId=3, deviceId=0)
    for number in range(200 + kernels_on_0):
        db.kernel("Add", T0 + 10 * number, 5, deviceId=5 if number < 200 else 0)
    run = make_profile(db)
    assert run.ranks[["rank", "device"]].values.tolist() == ranks
    assert rows(run, "SELECT count(*) FROM kernel WHERE rank = 3") == [(200,)]
    assert rows(run, "SELECT count FROM left_out WHERE is_fault") == lost


def test_kernels_without_a_name_or_a_run_are_counted(make_profile):
    db = Db()
    db.kernel("Add", T0, 5)
    db.task(T0 + 10, 5, "KERNEL_AIVEC")
    db.task(T0 + 20, 5, "KERNEL_AIVEC")
    db.add("COMPUTE_TASK_INFO", globalTaskId=99, name="Mul")
    lost = rows(make_profile(db), "SELECT what, count, is_fault, reason FROM left_out ORDER BY count")
    assert [row[:3] for row in lost] == [("kernels", 1, True), ("kernels", 2, True)]
    assert "no record that they ran" in lost[0][3]
    assert "no names" in lost[1][3]


def test_a_file_that_describes_no_kernel_still_has_them(make_profile):
    db = Db()
    db.task(T0, 5, "KERNEL_AIVEC")
    db.task(T0 + 10, 7, "MEMCPY_ASYNC")
    stats = make_profile(db).op_stats(by="type")
    assert stats[["op_type", "core", "total_ns"]].values.tolist() == [["KERNEL_AIVEC", "AI_VECTOR_CORE", 5]]


def test_step_numbers_and_the_size_of_the_job_are_known_on_opening(tmp_path):
    db = Db().step(7, T0, 5).step(9, T0 + 5, 5).add("META_DATA", name="distributed_args", value='{"world_size": 16}')
    (source,) = discover(db.save(tmp_path / "rank.db")).sources
    assert (source.steps, source.job_size) == ((7, 9), 16)


def test_msmonitor(data):
    run = fault(data, "msmonitor/finished")
    assert rows(run, "SELECT step, core, block_num FROM kernel ORDER BY 1") == [(n, "AI_CPU", None) for n in range(3)]
    assert run.findings().title.str.contains("AI CPU").any()
    with pytest.raises(profnb.ProfnbError, match="still being written"):
        fault(data, "msmonitor/running")


def test_step_ranges_whose_numbers_repeat_are_counted(make_profile):
    db = Db()
    for place, message in enumerate(["step 7", "step 8", "step 7", "step 9 of 10"]):
        db.add("MSTX_EVENTS", startNs=T0 + 10 * place, endNs=T0 + 10 * place + 9, eventType=2, message=message)
    assert rows(make_profile(db), f"SELECT step, start_ns - {T0} FROM step ORDER BY 1") == [(0, 0), (1, 10), (2, 20)]


def test_stand_ins_for_the_unknown_are_null(data):
    query = "SELECT relay, retry, count, group_size, dimension FROM comm_op JOIN comm_group USING (rank, group_name)"
    assert rows(fault(data, "sentinels"), query) == [(None, None, None, None, "tp")]


def test_the_chip_and_hf32_are_recorded(data):
    assert rows(fault(data, "peaks_910A"), "SELECT ai_cores, frequency_mhz FROM chip") == [(32, 1000)]
    assert rows(fault(data, "peaks_hf32"), "SELECT hf32 FROM kernel") == [(True,)]


def test_replayed_kernels_name_their_graph(data):
    assert rows(fault(data, "replay"), "SELECT model_id, count(*) FROM kernel GROUP BY 1") == [(48, 20)]


def test_markers_name_their_peer(make_profile):
    db = Db()
    for number, (op, peer) in enumerate(
        [("HcclSend", {"destRank": "3"}), ("HcclRecv", {"srcRank": "0"}), ("HcclAllreduce", {})]
    ):
        message = json.dumps(
            {"streamId": "2", "count": "8", "dataType": "fp16", **peer, "groupName": "g", "opName": op}
        )
        task = db.task(T0 + 10 * number + 5, 3, "MsTx")
        db.add("MSTX_EVENTS", startNs=T0 + 10 * number, message=message, connectionId=task["connectionId"])
    assert rows(make_profile(db), "SELECT peer FROM comm_op ORDER BY start_ns") == [(3,), (0,), (None,)]


@pytest.fixture(scope="module")
def halves(data, tmp_path_factory):
    """A real rank, split as torch_npu leaves it where it cannot add its tables to msprof's database."""
    whole = data / "db/level1/rank1_ascend_pt/ASCEND_PROFILER_OUTPUT/ascend_pytorch_profiler_1.db"
    folder = tmp_path_factory.mktemp("halves") / "host_1_20250109000000000_ascend_pt"
    framework = folder / "ASCEND_PROFILER_OUTPUT" / whole.name
    cann = folder / "PROF_000001_20250109000000001_A" / "msprof_20250109000100.db"
    its_own = {"PYTORCH_API", "CONNECTION_IDS", "PYTORCH_CALLCHAINS", "MEMORY_RECORD", "OP_MEMORY", "STEP_TIME"}
    for path in (framework, cann):
        path.parent.mkdir(parents=True)
        shutil.copyfile(whole, path)
        with closing(sqlite3.connect(path)) as db, db:
            if path == framework:
                db.execute(
                    """DELETE FROM CONNECTION_IDS WHERE connectionId IN (SELECT connectionId FROM CANN_API)
                    AND id IN (SELECT connectionId FROM PYTORCH_API WHERE type = 50001)"""
                )
                db.execute(f"DELETE FROM STRING_IDS WHERE id < {2**28}")
            else:
                db.execute("UPDATE RANK_DEVICE_MAP SET rankId = -1")
                db.execute(f"DELETE FROM STRING_IDS WHERE id >= {2**28}")
            for (table,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
                is_in_both = table in ("STRING_IDS", "RANK_DEVICE_MAP", "HOST_INFO", "META_DATA")
                if table == "STEP_TIME" or (not is_in_both and (table in its_own) != (path == framework)):
                    db.execute(f"DROP TABLE {table}")
    return whole, folder, framework, cann


@pytest.mark.parametrize("named", [1, 2, 3], ids=["folder", "framework", "msprof"])
def test_two_halves_are_the_whole_rank(halves, named):
    whole, run = profnb.open(halves[0]), profnb.open(halves[named])
    assert run.ranks["rank"].tolist() == [1]
    for query in (
        "SELECT name, step, start_ns, dur_ns FROM kernel",
        "SELECT step, start_ns, dur_ns FROM step",
        "SELECT name, kind, start_ns FROM host_op",
        "SELECT task_id, host_op_id FROM kernel JOIN host_link USING (connection_id)",
        "SELECT op_id, host_op_id FROM comm_op JOIN host_link USING (connection_id)",
        "SELECT component, ts_ns, allocated_bytes FROM memory",
    ):
        expected = rows(whole, f"{query} ORDER BY ALL")
        assert expected
        assert rows(run, f"{query} ORDER BY ALL") == expected, query
    named_ops = "SELECT count(*) AS n FROM PYTORCH_API JOIN STRING_IDS ON id = name, (SELECT 1 FROM TASK LIMIT 1)"
    assert run.raw_sql(named_ops).n.tolist() == whole.raw_sql(named_ops).n.tolist()


@pytest.fixture
def only_analysis(data, tmp_path):
    folder = tmp_path / "rank_1_ascend_pt"
    ignored = shutil.ignore_patterns("communication*.json", "*.csv")
    shutil.copytree(data / "qwen3" / folder.name, folder, ignore=ignored, copy_function=shutil.copyfile)
    return profnb.open(folder)


def test_a_rank_with_only_analysis_db_has_the_sums_of_its_text_export(data, only_analysis):
    output = data / "qwen3/rank_1_ascend_pt/ASCEND_PROFILER_OUTPUT"
    (step,) = json.loads((output / "communication.json").read_text()).values()
    ops = {name.split("@")[0]: op for kind in step.values() for name, op in kind.items() if "@" in name}
    assert only_analysis.ranks[["rank", "device"]].values.tolist() == [[1, 1]]
    assert rows(only_analysis, "SELECT step, compute_ns, exposed_comm_ns FROM step_summary") == [
        (13, 230_903_720, 441_708_380)
    ]
    assert dict(rows(only_analysis, "SELECT name, dur_ns FROM comm_op")) == {
        name: round(op["Communication Time Info"]["Elapse Time(ms)"] * MS) for name, op in ops.items()
    }
    sizes = {name: op["Communication Bandwidth Info"]["HCCS"]["Transit Size(MB)"] for name, op in ops.items()}
    assert dict(rows(only_analysis, "SELECT name, bytes FROM transit_summary")) == {
        name: round(size * 10**6) for name, size in sizes.items() if size
    }
    of_text = profnb.open(output.parent)
    steps = "SELECT step, start_ns, dur_ns // 1000 FROM step"  # the two files differ below a microsecond
    assert rows(only_analysis, steps) == rows(of_text, steps)
    assert ("pp",) in rows(only_analysis, "SELECT dimension FROM comm_op JOIN comm_group USING (group_name)")


def test_the_summed_links_equal_the_recorded_transfers(data, tmp_path):
    summed = profnb.open(shutil.copy(data / RANK_0 / "ASCEND_PROFILER_OUTPUT" / "analysis.db", tmp_path))
    query = "SELECT dst_rank, sum(bytes) FROM {} WHERE link = 'HCCS' GROUP BY 1 ORDER BY 1"
    assert rows(summed, query.format("link_summary")) == rows(profnb.open(data / RANK_0), query.format("comm_task"))
