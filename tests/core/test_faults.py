"""One fault spoils nothing else, and what is left out is said."""

import os
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

import profnb
from profnb import ProfnbError, ProfnbWarning
from profnb.store import engine
from profnb.store.memory import MEMORY
from tests.support.tiny import T0, Db, write_run

MS = 1_000_000
IDLE_RULES = ["launch-bound host", "host pause", "unexplained idle"]


def busy_rank(rank=0, host="node-a", steps=4):
    """Each step is ten kernels of 1 ms, back to back: MatMul and Add in turn."""
    db = Db(rank, rank, host, session=(T0, T0 + 10 * steps * MS))
    for step in range(steps):
        db.step(step + 1, T0 + step * 10 * MS, 10 * MS)
        for i in range(10):
            start = T0 + (step * 10 + i) * MS
            db.kernel("Add" if i % 2 else "MatMul", start, MS, launch=start)
    return db


def test_kernels_whose_ends_are_lost_are_said_and_are_not_idle_time(make_profile):
    db = busy_rank()
    for row in db.rows["TASK"][::2]:
        row["endNs"] = 0
    run = make_profile(db)
    for analysis in (run.op_stats, run.step_breakdown, run.idle_causes, run.findings, run.op_stats):
        with pytest.warns(ProfnbWarning, match=r"20 kernels of rank 0 \(50.0%\) without usable times"):
            assert any("20 kernels" in note for note in analysis().attrs["notes"])
    with pytest.warns(ProfnbWarning):
        steps = run.step_breakdown()[["compute_ns", "unrecorded_ns", "free_ns", "preparing_ns"]]
        assert steps.values.tolist() == [[5 * MS, 5 * MS, 0, 0]] * 4
        assert run.idle_gaps().empty and run.findings(rules=IDLE_RULES).empty


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(
    "times",
    [{"startNs": 1000}, {"endNs": T0 + 10**15}, {"startNs": T0 - 10**12, "endNs": T0 - 10**12 + MS}],
    ids=["start", "end", "both"],
)
def test_times_outside_the_capture_are_unusable(make_profile, times, packed):
    dbs = [busy_rank(rank) for rank in range(8 if packed else 1)]
    dbs[0].rows["TASK"][13].update(times)
    run = make_profile(*dbs)
    with pytest.warns(ProfnbWarning, match="1 kernel of rank 0"):
        assert run.op_stats(ranks=0)["total_ns"].sum() == 39 * MS
        assert run.step_breakdown(ranks=0)["compute_ns"].sum() == 39 * MS
    assert run.problems().query("table == 'kernel'")[["rank", "rows"]].values.tolist() == [[0, 1]]


def test_a_wrong_session_span_loses_no_rows(make_profile):
    db = busy_rank()
    db.rows["SESSION_TIME_INFO"] = [{"startTimeNs": T0 - 10**13, "endTimeNs": T0 - 10**13 + MS}]
    run = make_profile(db)
    assert run.op_stats()["count"].sum() == 40 and run.problems().empty


def test_steps_whose_device_records_are_lost_are_said_and_left_out(make_profile):
    db = busy_rank()
    del db.rows["TASK"][20:]
    run = make_profile(db)
    with pytest.warns(ProfnbWarning, match="2 steps of rank 0 whose device records are lost"):
        assert run.step_breakdown()["step"].tolist() == [1, 2]
        assert run.idle_gaps().empty and run.findings(rules=IDLE_RULES).empty
        assert run.op_stats(per_step=True)["total_ns"].sum() == 10 * MS


def test_a_step_that_launches_nothing_is_idle(make_profile):
    run = make_profile(busy_rank(steps=2).step(3, T0 + 20 * MS, 10 * MS))
    assert run.idle_gaps()[["step", "dur_ns"]].values.tolist() == [[3, 10 * MS]]


def test_a_zeroed_page_leaves_one_rank_of_twenty_out(tmp_path):
    folder = write_run(tmp_path, *(busy_rank(rank, steps=40) for rank in range(20)))
    file = next(folder.glob("worker7_*/*/*.db"))
    with closing(sqlite3.connect(file)) as db:
        ((page,),) = db.execute("SELECT rootpage FROM sqlite_master WHERE name = 'COMPUTE_TASK_INFO'")
    with file.open("r+b") as opened:
        opened.seek((page - 1) * 4096)
        opened.write(bytes(4096))
    for _ in range(2):  # the second time from the cache
        MEMORY.clear()
        with pytest.warns(ProfnbWarning, match="(?i)left out"):
            run = profnb.open(folder)
            assert run.op_stats()["count"].sum() == 19 * 400
            assert 7 not in run.step_breakdown()["rank"].tolist()
        assert run.problems()["file"].tolist() == [str(file)]


def test_a_lost_comma_leaves_one_trace_of_two_out(data, tmp_path):
    folder = shutil.copytree(data / "text" / "level1", tmp_path / "run", copy_function=shutil.copyfile)
    trace = next(folder.glob("rank1*/*/trace_view.json"))
    text = trace.read_text()
    comma = text.index(', "pid"', len(text) // 2)
    trace.write_text(text[:comma] + text[comma + 1 :])
    with pytest.warns(ProfnbWarning):
        run = profnb.open(folder)
        assert len(run.api_stats(per_rank=True).query("rank == 0")) > 10
        assert 0 in run.op_stats(per_rank=True)["rank"].tolist()
    assert run.problems()["problem"].str.contains("trace_view.json").any()


@pytest.mark.parametrize(
    "query", ["SET enable_external_access = false", "SET GLOBAL memory_limit = '1MB'", "CREATE TABLE found AS SELECT 1"]
)
def test_no_query_spoils_later_ones(make_profile, query):
    run = make_profile(busy_rank())
    run.sql(query)
    assert run.op_stats()["count"].sum() == 40 and len(run.idle_causes()) == 0


def test_a_broken_duckdb_instance_is_replaced(make_profile, monkeypatch):
    class Invalidated:
        """What an instance is after an internal error."""

        def execute(self, *_):
            raise engine.Broken("database has been invalidated because of a previous fatal error")

        cursor = execute

    run = make_profile(busy_rank())
    monkeypatch.setitem(engine._instances, run._store.settings.engine, Invalidated())
    assert run.op_stats()["count"].sum() == 40


def ask_everything(path):
    run = profnb.open(path)
    return run.op_stats()["count"].sum(), run.step_breakdown()["compute_ns"].sum()


def test_threads_share_an_empty_cache(tmp_path, monkeypatch):
    folder = write_run(tmp_path / "run", busy_rank(0))
    monkeypatch.setenv("PROFNB_CACHE", str(tmp_path / "cache"))
    for _ in range(20):
        profnb.open(folder)._store.settings.cache.clear()
        MEMORY.clear()
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(ask_everything, [folder] * 4)) == [(40, 40 * MS)] * 4


FORKING = """
import os, sys, profnb
def ask():
    run = profnb.open(sys.argv[1])
    assert run.op_stats()["count"].sum() == 40 and len(run.sql("SELECT name FROM kernel")) == 40
ask()
for round_ in range(20):
    os.environ["PROFNB_CACHE"] = f"{sys.argv[2]}/cache{round_}"
    children = []
    for _ in range(4):
        if (child := os.fork()) == 0:
            ask()
            sys.exit()
        children.append(child)
    assert [os.waitpid(child, 0)[1] for child in children] == [0] * 4
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
def test_forked_processes_share_an_empty_cache_and_exit(tmp_path):
    folder = write_run(tmp_path / "run", busy_rank(0))
    done = subprocess.run([sys.executable, "-c", FORKING, folder, tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_mask_selects_what_it_marks(make_profile):
    run = make_profile(*(busy_rank(rank, f"node-{rank // 2}") for rank in range(4)))

    def chosen(ranks):
        return run.step_breakdown(ranks, steps=1)["rank"].tolist()

    on_second = run.ranks["host"] == "node-1"
    for ranks in (on_second, on_second.to_numpy(), on_second.tolist(), on_second[::-1], run.ranks[on_second]):
        assert chosen(ranks) == [2, 3]
    assert chosen("host=node-1") == [2, 3] and chosen("host=node-1 device=0-2") == [2]
    assert chosen(pd.Series([True, False], pd.Index([3, 0], name="rank"))) == [3]
    assert chosen(np.int64(1)) == chosen(np.array([1])) == chosen(run.ranks["rank"][1]) == [1]
    for bad in (True, [True, False], "host=node-9", "colour=red"):
        with pytest.raises(ProfnbError, match="ranks"):
            chosen(bad)


def test_groups_and_numbers_as_pandas_gives_them(make_profile):
    run = make_profile(busy_rank())
    stats = run.op_stats()
    assert set(run.op_calls(group=stats[stats["op_type"] == "Add"], top=np.int64(3))["op_type"]) == {"Add"}
    for name in ("Add", "MatMul"):  # the same values under another index are another question
        assert run.op_durations(group=pd.Series({"op_type": name}))["count"].sum() == 20
        assert run.op_durations(group=pd.Series({"core": name})).empty
    with pytest.raises(ProfnbError, match="2 rows"):
        run.op_calls(group=stats)
