"""On every real capture, analyses that count the same work in different ways agree."""

import numpy as np
import pytest

import profnb

CAPTURES = ["db/level0", "db/level1", "text/level0", "text/level1", "qwen3", "odd/2023", "five_steps", "gpu/nsight"]
CAPTURES += [f"gpu/hta/{name}" for name in ("alexnet", "all_to_all", "five_steps")]
CAPTURES += [f"gpu/tracelens/{name}" for name in ("resnet_checkpoint", "sglang_decode", "vllm_decode")]


@pytest.fixture(scope="module", params=CAPTURES)
def run(data, request):
    return profnb.open(data / request.param)


def test_communication_takes_as_long_in_every_table(run):
    in_steps = run.sql("SELECT coalesce(sum(dur_ns), 0) FROM comm_op WHERE step NOT NULL").iloc[0, 0]
    assert run.wait_breakdown()[["wait_ns", "transfer_ns"]].sum().sum() == in_steps
    assert run.exposed_comm()["comm_ns"].sum() == pytest.approx(in_steps, rel=0.01)
    assert run.step_breakdown()["comm_ns"].sum() == pytest.approx(in_steps, rel=0.01)


def test_the_device_is_idle_in_the_unexplained_gaps_of_the_critical_path(run):
    """Work within them is work that the graph has missed."""
    path = run.critical_path()
    work = run.sql("SELECT rank, start_ns, dur_ns FROM kernel UNION ALL SELECT rank, start_ns, dur_ns FROM comm_op")
    busy_ns = 0
    for gap in path[(path["name"] == "unexplained gap") & (path["dur_ns"] > 20_000)].itertuples():
        own = work[work["rank"] == gap.rank]
        ends = np.minimum(own["start_ns"] + own["dur_ns"], gap.start_ns + gap.dur_ns)
        busy_ns += (ends - np.maximum(own["start_ns"], gap.start_ns)).clip(lower=0).sum()
    assert busy_ns < 0.025 * path["dur_ns"].sum()


def test_each_step_is_served_once(run):
    assert run.serving()["count"].sum() == run.steps["step"].nunique()


def test_no_rank_is_compared_with_one_that_recorded_no_kernels(data):
    late = profnb.open(data / "qwen3").late_ops(0)
    assert late.empty and "no peer" in late.attrs["notes"][0]
