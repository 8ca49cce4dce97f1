"""A real scheduler and worker processes on loopback."""

import os
import signal

import pandas as pd
import pytest

import profnb
from profnb.store import progress

distributed = pytest.importorskip("distributed")

QUESTIONS = {
    "op_stats": lambda run: run.op_stats("shape", per_rank=True),
    "op_calls": lambda run: run.op_calls(ranks=1, base_ranks=0, top=20),
    "raw_sql": lambda run: run.raw_sql("SELECT count(*) AS tasks FROM TASK"),
    "step_breakdown": lambda run: run.step_breakdown(),
    "stragglers": lambda run: run.stragglers(),
    "idle_gaps": lambda run: run.idle_gaps(),
    "findings": lambda run: run.findings()[["title", "cost_ns"]],
    "slices": lambda run: run.slices(ranks=5),
}


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        yield client


@pytest.fixture
def on_dask(client, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("PROFNB_CACHE", str(tmp_path / "shared"))
        return profnb.open(profnb.sample("late_rank"), executor=client)


def test_frames_are_those_of_threads(on_dask, monkeypatch):
    monkeypatch.setattr(progress, "QUIET_S", 0)
    on_threads, shown = profnb.open(profnb.sample("late_rank")), []
    for name, ask in QUESTIONS.items():
        token = progress.listener.set(shown.append)
        answer = ask(on_dask)
        progress.listener.reset(token)
        pd.testing.assert_frame_equal(answer, ask(on_threads), obj=name)
    assert any(text.endswith("8 of 8 ranks") for text in shown)
    assert os.getpid() not in list(on_dask._store.per_rank(lambda job: os.getpid(), label="Testing").values())


def test_a_worker_killed_midway(on_dask, tmp_path):
    def count_kernels(job, flag):
        count = job.rows("SELECT count(*) FROM kernel")[0][0]
        if job.rank.rank == 3 and not flag.exists():
            flag.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return count

    counts = list(on_dask._store.per_rank(count_kernels, tmp_path / "killed", label="Testing").values())
    expected = on_dask.raw_sql("SELECT count(*) AS n FROM COMPUTE_TASK_INFO")["n"].tolist()
    assert (tmp_path / "killed").exists() and counts == expected


@pytest.mark.parametrize("hidden, message", [("data_samples", "cannot see .*late_rank"), ("shared-", "PROFNB_CACHE")])
def test_workers_that_cannot_see_the_files(client, on_dask, hidden, message):
    def hide(text):
        os.path.really_exists = getattr(os.path, "really_exists", os.path.exists)
        os.path.exists = lambda path: text not in str(path) and os.path.really_exists(path)

    client.wait_for_workers(2)
    client.run(hide, hidden)
    try:
        with pytest.raises(profnb.ProfnbError, match=message):
            on_dask.op_stats()
    finally:
        client.run(hide, "\0")
