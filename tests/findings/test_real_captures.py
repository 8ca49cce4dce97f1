"""The first finding is the cause that the capture's owner knows."""

import json
import re
import subprocess
import sys

import pytest

import profnb
from profnb.topics.findings.listing import leading

MS = 1_000_000


def test_a_decode_step_without_faults_names_its_largest_kernels(data):
    run = profnb.open(data / "gpu" / "tracelens" / "vllm_decode")
    largest = run.sql("SELECT op_type, sum(dur_ns) / sum(sum(dur_ns)) OVER () FROM kernel GROUP BY 1 ORDER BY 2 DESC")
    first, second = largest.iloc[:2, 1]
    assert run.findings().empty
    for view in (run.view.findings(), run.view.overview()):
        view.settle()
        expected = rf"kernel time on rank 0: _matmul_ogs\S+x1 {first:.0%}, _matmul_ogs\S+_swiglu {second:.0%}, "
        assert re.search(expected, view.render("static")[0])


def test_qwen3_is_held_up_by_the_head_and_loss_of_its_last_stage(data):
    found = profnb.open(data / "qwen3").findings()
    first, by_name = found.iloc[0], found.set_index("finding")
    assert first["title"] == "The last pipeline stage is held up by its head and loss"
    assert first["cost_ns"] == pytest.approx(169 * MS, rel=0.01) and "sends and receives" in first["symptoms"]
    assert by_name.loc["unfused loss", "part_of"] == "slow stage"
    assert "forward pass" in by_name.loc["launch-bound host: forward", "title"]
    # Its transfers take 101.9 ms by the profiler's own communication.json.
    assert by_name.loc["exposed communication", "cost_ns"] == pytest.approx(102 * MS, rel=0.04)
    assert not found.loc[found["rule"] == "memory bound", "title"].str.contains("MatMul").any()
    assert set(found["rank"]) <= {0, 2}, "ranks 1 and 3 have only summaries"
    assert "trace_view.json" in found.attrs["skipped"]["slow link"]


@pytest.mark.parametrize(
    "name, title, ranks", [("ST", "The last pipeline stage", "6-7"), ("AR", "Rank 0 is late on the device", "0")]
)
def test_the_published_causes_of_two_pipeline_jobs(data, tmp_path, name, title, ranks):
    tool = data.parent / "tools" / "pipeline_job.py"
    subprocess.run([sys.executable, tool, data / "pipeline" / f"trace-{name}.parquet", tmp_path], check=True)
    found = profnb.open(tmp_path).findings()
    assert found["title"][0].startswith(title) and found["ranks"][0] == ranks
    assert not {"host pause", "fusible sequence", "uneven batches"} & set(found["rule"])


@pytest.mark.parametrize("name", ["db/level0", "db/level1"])
def test_a_small_collective_that_takes_long_is_waiting(data, name):
    run = profnb.open(data / name)
    found, step = run.findings(), run.step_breakdown()["step_ns"].max()
    assert found["rule"][0] == "late rank not loaded" and "verlap" not in found["advice"][0]
    assert found["gain_ns"].is_monotonic_decreasing and found["gain_share"].min() >= 0.005
    assert found["gain_ns"][0] < found.attrs["together_ns"] < step and leading(found)["cost_ns"].sum() < step
    assert found["title"].str.len().max() < 120
    for row in found.itertuples():
        assert row.advice and len(getattr(run, row.table)(**json.loads(row.options)))


def test_waiting_is_told_from_transfer_without_a_replay_too(level1):
    assert level1.findings(ranks=1, replay=False)["title"][0] == "Collectives wait for a late rank"


def test_measured_costs_add_up_to_the_time_without_compute(level1):
    found, step = level1.findings(ranks=0, minor=True), level1.step_breakdown(ranks=0).iloc[0]
    lost = found.loc[(found["basis"] == "measured") & found["part_of"].isna(), "cost_ns"].sum()
    assert lost == pytest.approx(step["step_ns"] - step["compute_ns"], rel=0.03)


def test_exposed_communication_is_shown_at_an_op_that_is_exposed(level1):
    finding = level1.findings(rules="exposed communication").iloc[0]
    rank, start, end = finding[["rank", "start_ns", "end_ns"]]
    op = level1.sql(f"SELECT start_ns FROM comm_op WHERE rank = {rank} AND op_id = {finding['row_id']}")
    beside = f"SELECT coalesce(sum(dur_ns), 0) FROM kernel WHERE rank = {rank} AND start_ns BETWEEN {start} AND {end}"
    assert op["start_ns"].item() == start and level1.sql(beside).iloc[0, 0] < (end - start) / 2


@pytest.mark.parametrize("name", ["hta/all_to_all", "hta/alexnet", "tracelens/resnet_checkpoint", "nsight"])
def test_findings_on_a_gpu_use_its_words_and_see_no_pipeline_where_there_is_none(data, name):
    found = profnb.open(data / "gpu" / name).findings(minor=True)
    text = " ".join(found[["title", "evidence", "advice"]].to_numpy().ravel())
    assert text and not re.search(r"(?i)\bnpu|_npu|\.npu|CANN\b|hccl|hcom|ascend|pipeline", text)


@pytest.mark.parametrize(
    "name, rule, first",
    [
        ("moe_comm_as_compute/npu", None, ("Rank 1 is late", 900_000)),
        ("extra_device", None, ("Rank 2 is late", 8 * MS)),
        ("rdma_ring", "slow link", ("from rank 1 to rank 2", None)),
        ("msmonitor/finished", None, ("AI CPU", 15 * MS)),
        ("multistream", None, None),
        ("custom_matmul_fusion/npu", "fusible sequence", None),
        ("custom_matmul_fusion/gpu", "fusible sequence", None),
        ("teardown_free", "allocation", None),
    ],
)
def test_known_faults(data, name, rule, first):
    found = profnb.open(data / "faults" / name).findings(rules=rule)
    if first is None:
        assert found.empty
    else:
        assert first[0] in found["title"][0]
        assert first[1] is None or found["gain_ns"][0] == pytest.approx(first[1], rel=0.02)


def test_the_open_table_stays_with_its_finding(level1):
    view = level1.view.findings(opened="exposed communication", top=20)
    for view.ranks in ("", "1"):
        blocks = [block for block in view.content() if block is not None]
        table = next(i for i, block in enumerate(blocks) if type(block).__name__ == "Group")
        assert blocks[table - 1].finding["rule"] == "exposed communication"


@pytest.mark.parametrize(("name", "gap_ns"), [("event_sync", 2_810_000), ("multi_stream", 18_622_000)])
def test_one_gap_that_fills_a_short_step_is_a_pause_not_slow_launching(data, name, gap_ns):
    first = profnb.open(data / "gpu" / "hta" / name).findings().iloc[0]
    assert (first["rule"], first["cost_ns"]) == ("host pause", gap_ns)
