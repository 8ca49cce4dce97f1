"""A few steps of a long capture are read alone. What the whole capture gives for them is the reference."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pandas as pd
import pytest

import profnb
from profnb.store import excerpts, packs
from profnb.store.excerpts import Excerpt, during
from profnb.synthetic import BlockingCopy, ExcessiveSync, SlowLink, synthesize
from profnb.topics.findings import sample
from profnb.topics.replay import records


@pytest.fixture(autouse=True)
def all_ranks_are_large(monkeypatch):
    monkeypatch.setattr(packs, "SMALL_BYTES", 0)


@pytest.fixture(scope="module")
def tiled(data, tmp_path_factory):
    """A real step, 24 times."""
    tool, path = data.parent / "tools" / "tile_profile.py", tmp_path_factory.mktemp("excerpts") / "tiled"
    subprocess.run([sys.executable, tool, data / "db" / "level1", path, "--ranks=2", "--steps=24"], check=True)
    return path


def without_task_index(path, copy):
    shutil.copytree(path, copy)
    for file in copy.rglob("ascend_*.db"):
        with closing(sqlite3.connect(file)) as db:
            db.execute("DROP INDEX TaskIndex")
    return copy


@pytest.mark.parametrize("has_index", [True, False])
def test_a_replay_reads_the_same_from_few_rows(tiled, tmp_path, monkeypatch, has_index):
    store = profnb.open(tiled if has_index else without_task_index(tiled, tmp_path / "copy"))._store
    steps = [store.step_ids()[place] for place in (0, 11, -1)]
    few = records.read(store, steps)
    excerpt = during(store, steps, [0, 1])
    for table in ("task", "api_call", "host_op", "host_link", "pmu", "comm_task"):
        read, in_all = (one.arrow(f"SELECT count(*) FROM {table}")[0][0].as_py() for one in (excerpt, store))
        assert in_all * 3 / 24 <= read < in_all / 4, table

    monkeypatch.setattr(excerpts, "LARGEST_PART", 0)
    for name, found, expected in zip(few._fields, few, records.read(store, steps), strict=True):
        assert len(expected), name
        pd.testing.assert_frame_equal(found, expected, obj=name)


def test_findings_are_the_same(tmp_path, monkeypatch):
    monkeypatch.setattr(sample, "MOST_STEPS", 2)
    faults = [SlowLink(0, 1), ExcessiveSync(), BlockingCopy()]
    path = synthesize(tmp_path / "run", ranks=4, steps=16, faults=faults).path
    found = profnb.open(path).findings(minor=True)
    monkeypatch.setenv("PROFNB_CACHE", str(tmp_path / "other"))
    monkeypatch.setattr(excerpts, "LARGEST_PART", 0)
    pd.testing.assert_frame_equal(found, profnb.open(path).findings(minor=True))
    assert {"slow link", "copy"} <= set(found["rule"])


def test_what_an_excerpt_builds_leaves_the_other_steps_whole(tiled, tmp_path, monkeypatch):
    monkeypatch.setenv("PROFNB_CACHE", str(tmp_path / "cache"))
    run = profnb.open(tiled)
    Excerpt(run._store, [55]).arrow("SELECT (SELECT count(*) FROM stall), (SELECT count(*) FROM transfer)")
    per_step = run.sql("SELECT step, count(*) AS rows FROM stall WHERE step NOT NULL GROUP BY step")["rows"]
    assert len(per_step) == 24 and per_step.nunique() == 1
    assert run.link_matrix()["count"].sum() == 24 * run.link_matrix(steps=55)["count"].sum()


def test_a_rank_that_an_excerpt_finds_damaged_is_left_out_of_the_whole(tiled, tmp_path):
    (file,) = shutil.copytree(tiled, tmp_path / "copy").rglob("ascend_*_1.db")
    with closing(sqlite3.connect(file)) as db:
        ((root,),) = db.execute("SELECT rootpage FROM sqlite_master WHERE name = 'TASK_PMU_INFO'")
    with file.open("r+b") as content:
        content.seek(root * 4096 - 4096 + 8)  # where the table's root points to its last page
        content.write(b"\xff" * 4)
    store = profnb.open(tmp_path / "copy")._store
    assert Excerpt(store, [55]).query("SELECT DISTINCT rank FROM pmu")["rank"].tolist() == [0]
    assert list(store.damaged) == [1]
