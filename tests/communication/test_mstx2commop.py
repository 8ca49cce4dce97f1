import hashlib
import json
import os
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pandas as pd
import pytest

import profnb
from profnb.formats.ascend_db.mstx2commop import write
from tests.support.tiny import NONE, T0, Db, write_run

TYPES = {3: "FP16", 4: "FP32", 65535: "INVALID_TYPE"}
LINK = 4_000_000_000
NAMED = """SELECT opId, n.value, startNs - ?, endNs - startNs, g.value, dataType, count, t.value FROM COMMUNICATION_OP
    JOIN STRING_IDS n ON n.id = opName JOIN STRING_IDS g ON g.id = groupName JOIN STRING_IDS t ON t.id = opType"""


def message(op="HcclBroadcast", group="group_name_29", data_type="fp32", count=4096, stream=9):
    fields = {"streamId": stream, "count": count, "dataType": data_type, "groupName": group, "opName": op}
    return json.dumps({key: str(value) for key, value in fields.items()})


class Marked(Db):
    def __init__(self, *args, types=TYPES):
        super().__init__(*args)
        for code, name in types.items():
            self.rows.setdefault("ENUM_HCCL_DATA_TYPE", []).append({"id": code, "name": name})

    def mark(self, text, at, *runs, link=None):
        link = LINK + len(self.rows.get("MSTX_EVENTS", ())) + 1 if link is None else link
        self.add("MSTX_EVENTS", startNs=T0 + at, endNs=T0 + at, eventType=2, message=text, connectionId=link)
        for start, dur in runs:
            self.task(T0 + start, dur, "MsTx", connectionId=link, streamId=9)
        return self

    def save(self, path):
        enum = self.rows.pop("ENUM_HCCL_DATA_TYPE", [])
        with closing(sqlite3.connect(super().save(path))) as db, db:
            db.execute("CREATE TABLE ENUM_HCCL_DATA_TYPE (id INTEGER PRIMARY KEY, name TEXT)")
            db.executemany("INSERT INTO ENUM_HCCL_DATA_TYPE VALUES (:id, :name)", enum)
        return path


def query(path, sql, *params):
    with closing(sqlite3.connect(path)) as db:
        return db.execute(sql, params).fetchall()


def contents(folder):
    return {p.relative_to(folder): hashlib.sha256(p.read_bytes()).digest() for p in folder.rglob("*") if p.is_file()}


@pytest.fixture
def simple(tmp_path):
    db = Marked().step(1, T0, 100).step(2, T0 + 101, 100)
    return write_run(tmp_path / "run", db.mark(message(), 100, (150, 5)).mark(message(), 101, (160, 5)))


def test_both_forms_in_one_file(tmp_path):
    db = Marked().mark("comm:HcclAllreduce,group_name_84,FP16,1024", 1, (30, 3))
    db.mark(message().replace('"', '\\"'), 2, (20, 2)).mark(message(count=7), 3, (10, 1))
    db.mark(message(group="a", data_type="fp4"), 4, (40, 4)).mark(message(op="a", group="a_"), 5, (50, 5))
    for bad in (message()[:-9], message(count="many"), "comm:HcclAllreduce,g,fp16", "comm:HcclAllreduce,g,fp16,x"):
        db.mark(bad, 6, (60, 1))
    for other in ("forward", "validation epoch,3,loss,100", '{"count": 3}'):
        db.mark(other, 7, (70, 1))
    src = write_run(tmp_path / "run", db.mark("comm:HcclSend,g,fp16,1", 8))
    before = contents(src)
    with pytest.warns(profnb.ProfnbWarning, match="4 markers could not be read; 1 marker had no device task; 1 marker"):
        (report,) = profnb.mstx2commop(src, tmp_path / "out").to_dict("records")
    assert [report[key] for key in ("rank", "status", "ops", "malformed", "unpaired")] == [0, "converted", 5, 4, 1]
    assert query(report["output"], NAMED, T0) == [
        (0, "HcclBroadcast__843_0_1", 10, 1, "group_name_29", 4, 7, "HcclBroadcast_"),
        (1, "HcclBroadcast__843_1_1", 20, 2, "group_name_29", 4, 4096, "HcclBroadcast_"),
        (2, "hcom_Allreduce__648_0_1", 30, 3, "group_name_84", 3, 1024, "hcom_Allreduce_"),
        (3, "HcclBroadcast__809_0_1", 40, 4, "a", 65535, 4096, "HcclBroadcast_"),
        (4, "a__570_0_1", 50, 5, "a_", 4, 4096, "a_"),  # (97 * 29 + 95) * 2^32 + 97 * 131 + 95 ends in 570
    ]
    added = query(report["output"], "SELECT value FROM STRING_IDS ORDER BY id DESC LIMIT 11")[::-1]
    assert [text[-3:] for (text,) in added] == ["st_", "ce_", "a_", "0_1", "1_1", *["0_1"] * 3, "_29", "_84", "a"]
    kinds = "SELECT DISTINCT typeof(count), relay, retry, algType FROM COMMUNICATION_OP"
    assert query(report["output"], kinds) == [("integer", None, None, None)]
    assert contents(src) == before and contents(tmp_path / "out").keys() == before.keys()
    direct, converted = profnb.open(src), profnb.open(tmp_path / "out")
    pd.testing.assert_frame_equal(
        direct.sql("FROM comm_op ORDER BY op_id"), converted.sql("FROM comm_op ORDER BY op_id")
    )
    assert direct.problems()[["table", "rows"]].values.tolist() == [["comm_op", 5]]


def test_pairing_by_connection_then_by_stream(make_profile):
    db = Marked().mark(message(count=1), 10, link=NONE).mark(message(count=2), 11, link=LINK)
    db.mark(message(count=3), 12, (20, 1), link=LINK + 50).mark(message(count=9), 13, link=LINK + 50)
    db.mark("forward", 14, (25, 1)).mark(message(count=4), 15, (100, 1), (200, 1))
    for start, stream in ((5, 9), (15, 8), (30, 9), (40, 9), (50, 9)):
        db.task(T0 + start, 1, streamId=stream, connectionId=NONE)
    ops = make_profile(db).sql(f"SELECT count, start_ns - {T0} FROM comm_op ORDER BY op_id")
    assert ops.values.tolist() == [[3, 20], [1, 30], [2, 40], [4, 100], [4, 200]]


def test_a_step_takes_the_markers_made_in_it(simple, tmp_path):
    assert profnb.open(simple).step_breakdown()["comm_ns"].tolist() == [5, 5]
    for step, start in ((1, 150), (2, 160)):
        output = profnb.mstx2commop(simple, tmp_path / "out", step=step)["output"][0]
        assert [row[:3] for row in query(output, NAMED, T0)] == [(0, "HcclBroadcast__843_0_1", start)]
    with pytest.raises(profnb.ProfnbError, match=r"no step 3.*steps 1-2"):
        profnb.mstx2commop(simple, step=3)


def test_skipped_files_are_reported(tmp_path):
    native = Marked(1).mark(message(), 1, (2, 3)).comm("hcom_allReduce__1_0_1", T0, 5)
    emptied = Marked(4).mark(message(), 1, (2, 3))
    emptied.rows["COMMUNICATION_OP"] = []
    dbs = Marked(0).mark("forward", 1, (2, 3)), native, Marked(2, types={}).mark(message(), 1, (2, 3)), Db(3), emptied
    src = write_run(tmp_path / "run", *dbs)
    next(src.glob("worker3*/*/*.db")).write_bytes(b"junk")
    report = profnb.mstx2commop(src, tmp_path / "out")
    assert report["status"].tolist() == ["skipped"] * 3 + ["converted", "skipped"]
    for reason, words in zip(report["reason"].dropna(), ("no comm", "already", "no ENUM", "not a SQLite"), strict=True):
        assert words in reason


@pytest.mark.parametrize("out", [None, "inside", "../beside"])
def test_converting_again_gives_the_same_bytes(simple, out):
    target = (simple / (out or "cluster_analysis_output/Mstx2Commop")).resolve()
    first = profnb.mstx2commop(simple, out and target), contents(target)
    assert profnb.mstx2commop(simple, out and target).equals(first[0])
    assert contents(target) == first[1] and len(first[1]) == 1


def test_in_place_only_on_request(simple, tmp_path):
    (file,) = simple.rglob("*.db")
    other = write_run(tmp_path / "other", Marked().mark(message(), 1, (2, 3)))
    (tmp_path / "link").symlink_to(simple)
    before = contents(simple), contents(other)
    for src, out in ((simple, simple), (file, file.parent), (simple, tmp_path / "link"), (simple, other)):
        with pytest.raises(profnb.ProfnbError, match="Choose another folder"):
            profnb.mstx2commop(src, out)
    assert (contents(simple), contents(other)) == before
    assert profnb.mstx2commop(simple, in_place=True)["output"].tolist() == [str(file)]
    assert len(query(file, NAMED, T0)) == 2
    assert profnb.mstx2commop(simple, in_place=True)["status"].tolist() == ["skipped"]


@pytest.mark.parametrize("in_place", [False, True])
def test_a_failure_midway_leaves_nothing(simple, tmp_path, monkeypatch, in_place):
    monkeypatch.setattr(write, "CREATE", "CREATE TABLE COMMUNICATION_OP (too_few)")  # fails after the strings
    before = contents(tmp_path)
    with pytest.raises(profnb.ProfnbError, match="cannot be written"):
        profnb.mstx2commop(simple, None if in_place else tmp_path / "out", in_place=in_place)
    assert contents(tmp_path) == before


def rewritten(data, folder, own_tasks):
    """The real run with markers for its collectives: on tasks of their own, or on the collectives' sub-tasks."""
    shutil.copytree(data / "db" / "level1", folder, copy_function=shutil.copyfile)
    for path in folder.glob("*/*/ascend*.db"):
        with closing(sqlite3.connect(path)) as db, db:
            db.execute(
                "CREATE TABLE MSTX_EVENTS (startNs INT, endNs INT, eventType INT, message INT, connectionId INT)"
            )
            ops = db.execute("""SELECT o.startNs, o.endNs, connectionId, g.value, lower(e.name), count, c.startNs
                FROM COMMUNICATION_OP o JOIN STRING_IDS g ON g.id = groupName JOIN CANN_API c USING (connectionId)
                JOIN ENUM_HCCL_DATA_TYPE e ON e.id = dataType""").fetchall()
            for i, (start, end, link, group, data_type, count, made) in enumerate(ops):
                text = f"comm:HcclallReduce,{group},{data_type},{count}"
                text = text if i % 2 else message("hcom_allReduce", group, data_type, count)
                string = db.execute("INSERT INTO STRING_IDS (value) VALUES (?)", [text]).lastrowid
                if own_tasks:
                    link = LINK + 1 + i
                    db.execute("INSERT INTO TASK (startNs, endNs, connectionId) VALUES (?, ?, ?)", (start, end, link))
                db.execute("INSERT INTO MSTX_EVENTS VALUES (?, ?, 2, ?, ?)", (made, made, string, link))
            db.execute("DROP TABLE COMMUNICATION_OP")
            db.execute("DROP TABLE COMMUNICATION_TASK_INFO")
    return folder


@pytest.mark.parametrize("own_tasks", [True, False])
def test_real_collectives_come_back_from_markers(data, level1, tmp_path, own_tasks):
    src = rewritten(data, tmp_path / "run", own_tasks)
    profnb.mstx2commop(src, tmp_path / "out")
    assert len(list((tmp_path / "out").glob("*/profiler_info_*.json"))) == 2
    facts = "SELECT rank, name, op_type, group_name, data_type, count, step, start_ns, dur_ns FROM comm_op ORDER BY ALL"
    for run in map(profnb.open, (src, tmp_path / "out")):
        assert run.sql(facts).equals(level1.sql(facts))
        assert run.step_breakdown().equals(level1.step_breakdown())
        assert run.wait_breakdown().equals(level1.wait_breakdown())


def test_the_peer_reads_the_copies(data, tmp_path):
    if not (peer := os.environ.get("PROFNB_PEER") or shutil.which("msprof-analyze")):
        pytest.skip("msprof-analyze is not on PATH, and PROFNB_PEER does not name it")
    profnb.mstx2commop(rewritten(data, tmp_path / "run", True), tmp_path / "out")
    command = [peer, "cluster", "-m", "hccl_sum", "-d", tmp_path / "out", "-o", tmp_path / "peer"]
    subprocess.run(command, check=True, capture_output=True, cwd=tmp_path)
    theirs = query(
        next((tmp_path / "peer").rglob("cluster_analysis.db")),
        "SELECT OpType, Count, SumNs, MinNs, MedianNs, MaxNs FROM HcclAllRankStats",
    )
    ours = profnb.open(tmp_path / "run").op_stats(by="comm")
    assert ours[["op_type", "count", "total_ns", "min_ns", "median_ns", "max_ns"]].values.tolist() == [
        *map(list, theirs)
    ]
