"""Real captures, against published results."""

import subprocess
import sys
from itertools import pairwise

import pytest

import profnb
from profnb.topics.replay import records
from profnb.topics.replay.replay import Replay
from tests.replay.jobs import is_contiguous

pytestmark = pytest.mark.filterwarnings("ignore::profnb.errors.ProfnbWarning")


@pytest.mark.parametrize("name, published, slow_ranks", [("ST", 1.179, {6, 7}), ("AR", 1.973, {0})])
def test_published_slowdowns(data, tmp_path, name, published, slow_ranks):
    """From "Understanding Stragglers in Large Model Training Using What-if Analysis" (OSDI 2025)."""
    tool = data.parent / "tools" / "pipeline_job.py"
    subprocess.run([sys.executable, tool, data / "pipeline" / f"trace-{name}.parquet", tmp_path], check=True)
    run = profnb.open(tmp_path)
    slowdown = run.what_if(idle=0)["predicted_ns"].sum() / run.what_if(idle=0, even=True)["predicted_ns"].sum()
    assert slowdown == pytest.approx(published, rel=0.05)
    by_rank = run.critical_time("rank").groupby("rank")["share"].sum()
    assert by_rank[sorted(slow_ranks)].sum() > 0.6


def test_kernel_time_agrees_with_holistic_trace_analysis_where_the_host_runs_ahead(data):
    path = profnb.open(data / "gpu/hta/five_steps").critical_path(steps=102)
    assert path["dur_ns"].sum() == pytest.approx(95_735_000, rel=0.02)
    assert path.query("kind == 'compute'")["dur_ns"].sum() == pytest.approx(93_692_000, abs=0.02 * 95_735_000)


def test_kernel_time_agrees_with_holistic_trace_analysis_where_the_host_is_slow(data):
    """The reference is for the inner of two nested ranges, which launches all their kernels."""
    run = profnb.open(data / "gpu/hta/alexnet", step="[param|pytorch.model.alex_net|0|0|0|measure|forward]")
    kinds = run.critical_time("kind").set_index("kind")
    assert kinds.loc["compute", "path_ns"] == pytest.approx(3_712_000, abs=0.02 * 35_834_000)
    assert kinds.loc["host", "share"] > 0.85


def test_a_hidden_kernel_gains_nothing(data):
    steps = profnb.open(data / "faults/multistream").what_if(ops={"SideAiCpuOp": 0})
    assert steps["predicted_ns"].tolist() == steps["step_ns"].tolist() == [1_000_000] * 3


def test_the_last_stage_holds_up_qwen3(data):
    run = profnb.open(data / "qwen3")
    assert run.critical_time("rank").iloc[0][["rank", "kind"]].tolist() == [2, "compute"]
    assert run.what_if()["step_ns"].item() == pytest.approx(810e6, rel=0.01)
    # Its vocabulary-sized kernels take 178 ms, and the other stage waits for all of them.
    assert 810e6 - run.what_if(ops={"head": 0})["predicted_ns"].item() == pytest.approx(178e6, rel=0.1)


@pytest.mark.parametrize("name", ["db/level0", "db/level1"])
def test_a_small_collective_that_takes_long_is_waiting(data, name):
    assert profnb.open(data / name).critical_time()["operator"][0] == "waiting for a missing rank"


CAPTURES = ["db/level1", "text/level1", "five_steps", "qwen3", "gpu/hta/all_to_all", "gpu/hta/multi_stream"]


@pytest.mark.parametrize("name", [*CAPTURES, "gpu/tracelens/resnet_checkpoint", "gpu/tracelens/sglang_decode"])
def test_paths_are_whole_and_slower_is_never_shorter(data, name):
    run = profnb.open(data / name)
    path, same = run.critical_path(), run.what_if()
    assert is_contiguous(path)
    lengths = path.groupby("step")["dur_ns"].sum().tolist()
    assert [same[column].tolist() for column in ("step_ns", "predicted_ns", "low_ns", "high_ns")] == [lengths] * 4
    for argument in ("ops", "comm", "idle"):
        times = [run.what_if(**{argument: factor})["predicted_ns"] for factor in (0, 0.5, 1, 2)]
        assert all((faster <= slower).all() for faster, slower in pairwise(times))


def test_a_lean_replay_gives_nearly_the_same_without_the_task_queue(level1, monkeypatch):
    monkeypatch.setattr(records, "LEAN_BYTES", 0)
    steps = level1._store.step_ids()
    whole, lean = (Replay(level1._store, steps, len(steps), lean) for lean in (False, True))
    assert (whole.work["queued_ns"] > 0).any() and (lean.work["queued_ns"] < 0).all()
    gains = [replay.gain(replay.change_idle(0.5)) for replay in (whole, lean)]
    assert gains[1] == pytest.approx(gains[0], rel=0.1)
