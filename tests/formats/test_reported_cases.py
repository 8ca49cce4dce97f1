"""Captures on which other tools have failed their users. A cut-off trace is in test_traces.py."""

import os
import sqlite3
from contextlib import closing

import pytest

import profnb
from profnb.errors import ProfnbWarning
from tests.formats import odd
from tests.formats.traces import HEADER, ascend_events, kernel_rows, rows, totals, write, write_export
from tests.support.tiny import SCHEMA, T0, Db, write_run

OUTPUT = "ASCEND_PROFILER_OUTPUT"


def one_kernel(dur=10, rank=0, start=T0, **options):
    db = Db(rank, device=rank or 0, **options)
    db.kernel("Add", start, dur)
    return db


def lacks(profile):
    return dict(profile.missing()[["what", "option"]].values)


def test_only_host_data(make_profile):
    run = make_profile(odd.host_only())
    assert totals(run) == {}
    assert rows(run, "SELECT name, dur_ns FROM host_op") == [("aten::mm", 400)]
    assert "ProfilerActivity.NPU" in lacks(run)["Kernels"]


def test_only_device_data_without_steps_or_communication(make_profile):
    run = make_profile(odd.device_only())
    assert totals(run) == {"MatMul": (1, 300), "Add": (1, 100)}
    assert run.op_stats(by="comm").empty
    assert run.step_breakdown()[["compute_ns", "comm_ns", "free_ns"]].values.tolist() == [[400, 0, 200]]
    assert "ProfilerActivity.CPU" in lacks(run)["Framework ops"]
    assert "prof.step()" in lacks(run)["Steps"]
    assert "Communication ops" in lacks(run)


def test_no_kernels_at_all(make_profile):
    run = make_profile(odd.no_kernels())
    assert totals(run) == {}
    assert totals(run, by="comm") == {"hcom_allReduce_": (1, 500)}
    assert run.step_breakdown()[["compute_ns", "exposed_comm_ns"]].values.tolist() == [[0, 500]]


def test_ranks_that_are_truncated_or_lack_their_export_are_named_and_left_out(tmp_path):
    write_run(tmp_path, *(one_kernel(10**rank, rank) for rank in range(4)))
    cut, lost = (next(tmp_path.glob(f"worker{rank}*/*/*.db")) for rank in (1, 2))
    os.truncate(cut, cut.stat().st_size // 2)
    lost.rename(lost.with_name("export.log"))
    with pytest.warns(ProfnbWarning, match="worker1.*truncated.*worker2.*holds no database"):
        run = profnb.open(tmp_path)
    assert list(run.ranks["rank"]) == [0, 3]
    assert totals(run) == {"Add": (2, 1001)}
    assert len(run.problems()) == 2


def test_of_msprofs_database_and_the_frameworks_text_the_more_complete_counts(tmp_path):
    output = write_export(rank := tmp_path / "node_1_20250109081616000_ascend_pt")
    write(rank / "profiler_info_3.json", {})
    one_kernel(77, None).save(rank / "PROF_000001_20250109081616000_A" / "msprof_20250109081700.db")
    run = profnb.open(tmp_path)
    assert run.ranks[["rank", "host"]].values.tolist() == [[3, "node"]]
    assert totals(run) == {"MatMul": (2, 61_000), "Add": (2, 20_000)}  # only the text has steps and host ops
    (output / "kernel_details.csv").unlink()
    write(output / "trace_view.json", [event for event in ascend_events() if event.get("cat") == "cpu_op"])
    run = profnb.open(tmp_path)
    assert (list(run.ranks["rank"]), totals(run)) == ([3], {"Add": (1, 77)})


@pytest.mark.parametrize("folder", [f"rank_ascend_pt/{OUTPUT}", "copied out"])
def test_a_database_beside_its_own_text_counts_once(tmp_path, folder):
    db = one_kernel(77).step(1, T0, 100)
    db.save(tmp_path / folder / "ascend_pytorch_profiler_0.db")
    write(tmp_path / folder / "kernel_details.csv", [HEADER, *kernel_rows()])
    assert totals(profnb.open(tmp_path)) == {"Add": (1, 77)}


@pytest.mark.parametrize("form", ["db", "text"])
def test_kernels_without_shapes_keep_their_time(make_profile, tmp_path, form):
    kernels = [("Add", 1, '"4"'), ("Custom", 20, "N/A"), ("Custom", 300, "N/A"), ("Add", 4000, "N/A")]
    db = Db()
    for name, micros, shapes in kernels:
        db.kernel(name, T0, micros * 1000, shapes=shapes)
    lines = [f"1,2,{name},{name},AI_CORE,{T0 // 1000}.5,{micros},0,{shapes}" for name, micros, shapes in kernels]
    run = make_profile(db) if form == "db" else profnb.open(write(tmp_path / "k.csv", [HEADER, *lines]))
    found = run.op_stats(by="shape").fillna({"input_shapes": ""})[["name", "input_shapes", "total_ns"]]
    assert found.values.tolist() == [["Add", "", 4_000_000], ["Custom", "", 320_000], ["Add", "4", 1000]]


def test_graph_replay_multiplies_no_rows(make_profile):
    run = make_profile(odd.replayed())
    assert totals(run) == {"MatMul": (3, 600)}
    assert rows(run, "SELECT step, dur_ns, value FROM kernel JOIN pmu USING (task_id) ORDER BY start_ns") == [
        (1, 100, 0.1),
        (2, 200, 0.2),
        (3, 300, 0.3),
    ]
    assert rows(run, "SELECT count(*), sum(bytes) FROM comm_task") == [(3, 3 * 64)]
    assert run.device_time().total_ns.sum() == 600 + 3 * 50
    assert list(run.kernel_efficiency(by="type")["count"]) == [3]


def test_several_devices_in_one_file(tmp_path):
    run = profnb.open(odd.several_devices().save(tmp_path / "msprof_20250109081616.db"))
    assert list(run.ranks.device) == [2, 5]
    assert [totals(run, ranks=rank) for rank in (0, 1)] == [{"Add": (1, 20)}, {"Add": (1, 50)}]
    assert rows(run, "SELECT rank, dur_ns FROM comm_op ORDER BY 1") == [(0, 200), (1, 500)]


def test_the_mapped_device_has_no_tasks_and_another_has(make_profile):
    db = Db(rank=6, device=0)
    db.kernel("Add", T0, 10, deviceId=3)
    run = make_profile(db)
    assert run.ranks[["rank", "device"]].values.tolist() == [[6, 3]]
    assert totals(run) == {"Add": (1, 10)}


@pytest.mark.parametrize(
    "columns, expected",
    [
        ({"blockDim": 24}, (24, None)),
        ({"blockNum": 24}, (24, None)),
        ({"blockNum": 24, "gridDim": "2,1,1", "blockDim": "128,1,1"}, (24, "128,1,1")),
    ],
)
def test_every_spelling_of_the_core_count(tmp_path, monkeypatch, columns, expected):
    declared = " ".join(name + "$" * isinstance(value, str) for name, value in columns.items())
    spec = f"name$ globalTaskId taskType$ opType$ inputShapes$ {declared}"
    monkeypatch.setitem(SCHEMA, "COMPUTE_TASK_INFO", spec)
    db = one_kernel()
    db.rows["COMPUTE_TASK_INFO"][0] |= columns
    assert rows(profnb.open(db.save(tmp_path / "a.db")), "SELECT block_num, simt_block FROM kernel") == [expected]


def test_op_id_zero_fused_names_and_scheduling_tasks(make_profile):
    run = make_profile(odd.fused())
    assert totals(run, by="comm") == {"MatmulAllReduceMc2AicpuKernel": (1, 400), "hcom_allReduce_": (1, 100)}
    assert rows(run, "SELECT name, bytes FROM comm_task JOIN comm_op USING (op_id)") == [
        ("MatmulAllReduceMc2AicpuKernel_123_0_1", 64)
    ]
    assert rows(run, "SELECT schedule_name FROM task WHERE schedule_name NOT NULL") == [("allreduceAicpuKernel",)]
    assert totals(run) == {"MatmulAllReduce": (1, 450)}


def test_unusable_rows_are_counted_and_the_rest_is_kept(make_profile):
    run = make_profile(odd.dirty())
    assert run.op_stats().total_ns.sum() == 10 + 20 + 40 + 0
    assert rows(run, "SELECT dur_ns FROM kernel WHERE name IS NULL") == [(20,)]
    assert rows(run, "SELECT dur_ns FROM kernel WHERE stream IS NULL") == [(40,)]
    assert dict(run.problems()[["table", "rows"]].values) == {"kernel": 4, "comm_op": 1}


def test_a_string_that_is_not_utf8_costs_only_its_odd_bytes(tmp_path):
    db = one_kernel()
    db.kernel("Mul", T0, 20, name="Mul-?")
    path = db.save(tmp_path / "a.db")
    path.write_bytes(path.read_bytes().replace(b"Mul-?", b"Mul-\xb5"))
    assert rows(profnb.open(path), "SELECT name, dur_ns FROM kernel ORDER BY 1") == [("Add", 10), ("Mul-\ufffd", 20)]


@pytest.mark.parametrize("form", ["db", "text"])
def test_two_profiles_in_one_folder_are_never_mixed(tmp_path, form):
    for hour, dur in [(8, 1), (9, 2)]:
        for rank in (0, 1):
            folder = tmp_path / f"node_{40 + rank}_202501090{hour}1616000_ascend_pt"
            start = T0 + hour * 3600 * 10**9
            write(folder / f"profiler_info_{rank}.json", {})
            if form == "db":
                one_kernel(dur * 1000, rank, start).save(folder / OUTPUT / "ascend_pytorch_profiler.db")
            else:
                write(
                    folder / OUTPUT / "kernel_details.csv", [HEADER, f"1,2,Add,Add,AI_CORE,{start // 1000}.5,{dur},0,"]
                )
    assert totals(profnb.open(tmp_path)) == {"Add": (2, 4000)}
    assert totals(profnb.open(tmp_path, capture=0)) == {"Add": (2, 2000)}


@pytest.mark.parametrize("changed", ["a.db", "kernel_details.csv", "trace_view.json"])
def test_a_profile_replaced_in_place_is_never_stale(tmp_path, changed):
    path = one_kernel(10_000).save(tmp_path / changed) if changed == "a.db" else write_export(tmp_path) / changed
    before, run = path.stat(), profnb.open(path)
    assert totals(run)["Add"][1] in (10_000, 20_000)
    if changed == "a.db":
        with closing(sqlite3.connect(path)) as db, db:
            db.execute("UPDATE TASK SET endNs = endNs + 60000")
    else:
        path.write_text(path.read_text().replace(",10,", ",35,").replace('"dur": 10,', '"dur": 35,'))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    with pytest.raises(profnb.ProfnbError, match="has changed"):
        run.op_stats()
    assert totals(profnb.open(path))["Add"][1] == 70_000


def test_a_database_that_is_still_being_written(tmp_path):
    path = one_kernel().save(tmp_path / "a.db")
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA cache_size = 1")
        db.executemany("INSERT INTO STRING_IDS VALUES (?, ?)", [(i, "x" * 999) for i in range(99, 999)])
        with pytest.raises(profnb.ProfnbError, match="still being written"):
            profnb.open(path)
        db.commit()
    assert totals(profnb.open(path)) == {"Add": (1, 10)}
