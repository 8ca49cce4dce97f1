"""Against what msprof-analyze and MindStudio Insight report for real captures."""

import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

import profnb

NAMES = {"OpType": "op_type", "TaskType": "core", "OpName": "name", "InputShapes": "input_shapes", "Rank": "rank"}
EXACT = {"Count": "count", "SumNs": "total_ns", "MinNs": "min_ns", "MaxNs": "max_ns"}
CLOSE = {"MeanNs": "mean_ns", "StdNs": "std_ns", "Q1Ns": "q1_ns", "MedianNs": "median_ns", "Q3Ns": "q3_ns"}


def expected(data, level, name):
    frame = pd.read_csv(data / "expected" / level / f"{name}.csv").rename(columns=NAMES | EXACT | CLOSE)
    if level == "level1" and "input_shapes" in frame:
        frame["input_shapes"] = frame["input_shapes"].str.strip('"').replace("", None)
    return frame


def assert_same(ours, theirs, key):
    joined = ours.merge(theirs, suffixes=("", "_peer"), **({"on": key} if key else {"how": "cross"}))
    assert len(joined) == len(ours) == len(theirs)
    for column in EXACT.values():
        assert ours[column].dtype == "int64"
        assert joined[column].tolist() == joined[f"{column}_peer"].tolist()
    for column in CLOSE.values():
        np.testing.assert_allclose(joined[column], joined[f"{column}_peer"], rtol=1e-12)


@pytest.mark.parametrize(
    "level, table, by, key",
    [
        ("level1", "compute_op_sum.ComputeOpAllRankStats", "type", ["op_type", "core"]),
        ("level1", "compute_op_sum.ComputeOpPerRankStatsByOpType", "type", ["rank", "op_type", "core"]),
        ("level1", "compute_op_sum.ComputeOpPerRankStatsByOpName", "shape", ["rank", "name", "input_shapes", "core"]),
        ("level0", "compute_op_sum.ComputeOpPerRankStatsByOpName", "name", ["rank", "name"]),
        ("level1", "hccl_sum.HcclAllRankStats", "comm", ["op_type"]),
        ("level1", "hccl_sum.HcclPerRankStats", "comm", ["rank", "op_type"]),
        ("level1", "hccl_sum.HcclTopOpStats", "comm_name", ["name"]),
        ("level0", "hccl_sum.HcclAllRankStats", "comm", []),
        ("level0", "hccl_sum.HcclPerRankStats", "comm", ["rank"]),
        ("level0", "hccl_sum.HcclTopOpStats", "comm_name", ["name"]),
    ],
)
def test_statistics_equal_the_peers(request, data, level, table, by, key):
    ours = request.getfixturevalue(level).op_stats(by, per_rank="rank" in key)
    assert_same(ours, expected(data, level, table), key)


@pytest.mark.parametrize("level", ["level0", "level1"])
@pytest.mark.parametrize("table, key", [("CannApiSum", ["name"]), ("CannApiSumRank", ["rank", "name"])])
def test_cann_totals_equal_the_peers(request, data, level, table, key):
    ours = request.getfixturevalue(level).api_stats(per_rank="rank" in key).sort_values(key)
    theirs = expected(data, level, f"cann_api_sum.{table}").sort_values(key)
    assert (
        ours[[*key, "count", "total_ns", "min_ns", "max_ns"]].values.tolist()
        == theirs[[*key, "totalCount", "totalTimeNs", "minNs", "maxNs"]].values.tolist()
    )


def test_inferred_types_and_cores_agree_with_recorded_ones(level0, level1):
    recorded = level1.sql("SELECT DISTINCT name, op_type, core FROM kernel WHERE NOT inferred")
    kernels = level0.sql("SELECT name, op_type, core, inferred FROM kernel").merge(recorded, on="name")
    assert len(kernels) == 374 and kernels["inferred"].all()
    assert (kernels["op_type_x"] == kernels["op_type_y"]).all()
    assert (kernels["core_x"] == kernels["core_y"]).all()
    assert level0.op_stats("comm")["op_type"].tolist() == ["hcom_allReduce_"]


def test_wait_times_equal_insights(data, level1, tmp_path):
    copy = shutil.copyfile(level1.ranks["file"][0], tmp_path / "copy.db")
    with closing(sqlite3.connect(copy)) as db:
        kernels = db.execute("SELECT startNs, waitNs FROM TASK JOIN COMPUTE_TASK_INFO USING (globalTaskId)").fetchall()
        comms = db.execute("SELECT startNs, waitNs FROM COMMUNICATION_OP").fetchall()
    for by, stored in (("type", kernels), ("comm", comms)):
        calls = level1.op_calls(by, ranks=0)
        assert sorted(zip(calls["start_ns"], calls["wait_ns"], strict=True)) == sorted(stored)


def test_calls_carry_every_pmu_metric(level1):
    calls = level1.op_calls(group="MatMulV2", ranks=1)
    raw = level1.raw_sql("""SELECT startNs, p.value FROM TASK JOIN TASK_PMU_INFO p USING (globalTaskId)
        JOIN STRING_IDS s ON s.id = p.name WHERE s.value = 'aic_mac_ratio'""").query("rank == 1")
    assert len(calls) == 8 and sum(column.startswith(("aic_", "aiv_")) for column in calls) == 28
    assert calls["aic_mac_ratio"].tolist() == raw.set_index("startNs")["value"][calls["start_ns"]].tolist()
    assert level1.op_calls(sort="aic_mac_ratio", ranks=1, page_size=1)["aic_mac_ratio"].item() == raw["value"].max()


def test_early_schema_file(data):
    run = profnb.open(data / "odd" / "full_db" / "msprof_0.db")
    assert run.ranks["device"].tolist() == [2]
    assert (len(run.op_calls()), len(run.op_stats()), len(run.op_stats("shape"))) == (11, 8, 11)
