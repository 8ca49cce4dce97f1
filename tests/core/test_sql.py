import os
import shutil
import sqlite3
import subprocess
import sys

import pytest

import profnb
from profnb import ProfnbError, ProfnbWarning
from profnb.store.dependencies import dependencies
from tests.support.tiny import T0, Db, write_run


def one_kernel(rank=0, dur=5):
    db = Db(rank, rank).step(3, T0, 100)
    db.kernel("Add", T0 + 7, dur, launch=T0 + 1)
    return db


def built(run):
    return {file.stem for job in run._store.jobs.whole for folder in job.folders for file in folder.glob("*.parquet")}


def test_a_question_pays_only_for_what_it_reads(make_profile):
    run = make_profile(one_kernel())
    assert built(run) == set()
    run.sql("WITH task AS (SELECT name FROM kernel) SELECT *, 'pmu' FROM task")
    assert built(run) == {"kernel"}
    assert run.sql("SELECT step FROM kernel")["step"].item() == 3
    assert built(run) == {"kernel", "kernel.launch", "kernel+launch", "launch", "step"}


@pytest.mark.parametrize(
    "query",
    [
        "FROM kernel",
        "SELECT k.* FROM kernel k",
        "SELECT unnest(k) FROM kernel k",
        "SELECT COLUMNS('.*_ns') FROM Kernel",
    ],
)
def test_every_way_to_say_all_columns_gets_them(make_profile, query):
    assert make_profile(one_kernel()).sql(query)["launch_ns"].item() == T0 + 1


def test_integers_stay_exact(make_profile):
    db = one_kernel().add("AICORE_FREQ", deviceId=0, timestampNs=T0 + 1, freq=1800)
    db.comm("hcom_allReduce__1_0_1", T0, 3, count=2**53 + 1)
    run = make_profile(db)
    frame = run.sql("SELECT sum(start_ns) AS total FROM kernel UNION ALL SELECT NULL")
    assert frame["total"].dtype == "Int64" and frame["total"].max() == T0 + 7
    assert run.raw_sql("SELECT sum(count) AS n FROM COMMUNICATION_OP")["n"].item() == 2**53 + 1
    assert run.sql("SELECT count(*) AS n FROM kernel WHERE name = $name", name="' OR true --")["n"].item() == 0


def test_numeric_times_are_exact_in_real_files(level1):
    assert 1736410576348861667 in level1.raw_sql("SELECT timestampNs FROM ACC_PMU")["timestampNs"].tolist()
    joined = level1.raw_sql("SELECT count(*) AS n FROM TASK JOIN COMPUTE_TASK_INFO USING (globalTaskId)")
    assert joined.values.tolist() == [[0, 187], [1, 187]]


@pytest.mark.parametrize(
    "call, query, message",
    [
        ("sql", "SELECT nope FROM kernel", "nope"),
        ("sql", "FROM COMPUTE_TASK_INFO", "raw_sql"),
        ("sql", "SELEC", "syntax"),
        ("sql", None, "must be SQL"),
        ("raw_sql", "FROM NOPE", "NOPE"),
        ("raw_sql", "DELETE FROM TASK", "only reads"),
    ],
)
def test_bad_queries(make_profile, call, query, message):
    with pytest.raises(ProfnbError, match=message):
        getattr(make_profile(one_kernel()), call)(query)


def test_bad_paths_name_the_cause(tmp_path):
    whole = one_kernel().save(tmp_path / "whole.db").read_bytes()
    (tmp_path / "empty").mkdir()
    (tmp_path / "raw" / "w_1_2_ascend_pt" / "FRAMEWORK").mkdir(parents=True)
    (tmp_path / "cut.db").write_bytes(whole[: len(whole) // 2])
    (tmp_path / "other.db").write_bytes(b"\x89PNG" * 200)
    causes = {"gone": "does not exist", "empty": "holds no Ascend profile", "raw": "never parsed.*analyse"}
    for name, cause in {**causes, "cut.db": "truncated", "other.db": "not a SQLite file"}.items():
        with pytest.raises(ProfnbError, match=f"{name}.*{cause}"):
            profnb.open(tmp_path / name)
    for nothing in ([], "", None, 3):
        with pytest.raises(ProfnbError, match="names nothing"):
            profnb.open(nothing)


def test_a_damaged_rank_is_reported(tmp_path):
    write_run(tmp_path, one_kernel(0), one_kernel(1))
    os.truncate(next(tmp_path.glob("worker1*/*/*.db")), 5000)
    with pytest.warns(ProfnbWarning, match="worker1.*truncated"):
        run = profnb.open(tmp_path)
    assert run.ranks["rank"].tolist() == [0]
    assert "truncated" in run.problems()["problem"].item() and "truncated" in run._repr_html_()


def contents(folder):
    return {
        path: (path.read_bytes() if path.is_file() else None, path.stat().st_mtime_ns) for path in folder.rglob("*")
    }


@pytest.mark.parametrize("name", ['it\'s "a" run', "性能 数据", "a[0]*?#%20$x"])
def test_odd_paths_and_a_read_only_wal_file(tmp_path, monkeypatch, name):
    monkeypatch.setenv("PROFNB_CACHE", str(tmp_path / "cache" / name))
    original, folder = one_kernel().save(tmp_path / "live.db"), tmp_path / name
    folder.mkdir()
    writer = sqlite3.connect(original)
    writer.executescript("PRAGMA journal_mode = WAL; UPDATE TASK SET endNs = startNs + 42")
    for suffix in ("", "-wal"):
        shutil.copyfile(f"{original}{suffix}", folder / f"rank.db{suffix}")
    writer.close()
    folder.chmod(0o555)
    before = contents(folder)
    run = profnb.open(folder)
    assert run.op_stats()["total_ns"].item() == 42 == run.raw_sql("SELECT endNs - startNs AS d FROM TASK")["d"].item()
    assert contents(folder) == before


def test_real_captures_are_left_as_they_were(data, tmp_path):
    folder = shutil.copytree(data / "db" / "level1", tmp_path / "level1")
    before = contents(folder)
    assert len(profnb.open(folder).op_calls()) == 374
    assert contents(folder) == before


def test_a_named_range_stands_for_the_step(make_profile):
    db = Db()
    for start in (100, 300):
        db.add("MSTX_EVENTS", startNs=start, endNs=start + 100, eventType=2, message="decode", globalTid=1)
        db.kernel("Add", start + 150, start, launch=start + 1)
    assert make_profile(db, step="decode").op_stats(steps=1)["total_ns"].item() == 300
    assert make_profile(db).sql("SELECT found_by FROM step")["found_by"].tolist() == ["whole capture"]
    with pytest.raises(ProfnbError, match="step='prefill'"):
        make_profile(db, step="prefill")


def test_opening_loads_no_plotting_or_widget_library():
    code = "import profnb, sys; profnb.open(profnb.sample()).op_stats(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "pandas" in loaded and not {"plotly", "ipywidgets", "anywidget", "IPython"} & set(loaded)


@pytest.mark.parametrize(
    "query, parts",
    [
        ("SELECT name FROM kernel", set()),
        ("SELECT wait_ns FROM (SELECT dur_ns AS wait_ns FROM kernel)", set()),
        ("SELECT name FROM kernel ORDER BY ALL", set()),
        ("SELECT k.Wait_NS FROM kernel k", {"wait"}),
        ("SELECT name FROM kernel JOIN step USING (rank, step)", {"launch"}),
        ("SELECT name FROM kernel WHERE EXISTS (SELECT 1 FROM task WHERE task_id = block_num)", {"detail"}),
        ("SELECT name FROM kernel UNION ALL SELECT op_state FROM kernel ORDER BY 1", {"detail"}),
        ("WITH k AS (FROM kernel) SELECT step FROM k", {"launch", "wait", "detail", "layer"}),
        ("SELECT to_json(k) FROM kernel k", {"launch", "wait", "detail", "layer"}),
    ],
)
def test_a_query_pays_for_the_parts_that_it_reads(level1, query, parts):
    assert dependencies(query)["kernel"] == parts
    assert len(level1.sql(query)) > 0
