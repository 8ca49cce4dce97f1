"""The real text exports against the summaries that the profiler wrote beside them."""

import csv
import json
from decimal import Decimal

import pandas as pd
import pytest

import profnb
from tests.formats.traces import rows


def output(data, level="level1", rank=0):
    return data / "text" / level / f"rank{rank}_ascend_pt" / "ASCEND_PROFILER_OUTPUT"


def records(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def exact_ns(micros):
    return round(Decimal(micros.strip()) * 1000)


@pytest.fixture(scope="module")
def text(data):
    return profnb.open(data / "text" / "level1")


def test_ranks_are_known_without_a_database(text):
    assert text.ranks[["rank", "device", "level"]].values.tolist() == [[0, 0, "Level1"], [1, 1, "Level1"]]
    assert text.problems().empty
    assert list(text.missing().what) == ["MSTX ranges", "Garbage collections"]


@pytest.mark.parametrize("rank", [0, 1])
def test_op_stats_equal_op_statistic(text, data, rank):
    expected = pd.read_csv(output(data, rank=rank) / "op_statistic.csv").set_index(["OP Type", "Core Type"])
    found = text.op_stats(ranks=rank).set_index(["op_type", "core"])
    assert sorted(found.index) == sorted(expected.index)
    found = found.loc[expected.index]
    assert list(found["count"]) == list(expected["Count"])
    for ours, theirs in {"total": "Total", "min": "Min", "mean": "Avg", "max": "Max"}.items():
        assert list(found[f"{ours}_ns"] / 1000) == pytest.approx(list(expected[f"{theirs} Time(us)"]), abs=0.011)


@pytest.mark.parametrize("level", ["level0", "level1"])
@pytest.mark.parametrize("file", ["", "trace_view.json", "without the trace"])
def test_step_breakdown_equals_step_trace_time(data, tmp_path, level, file):
    path = output(data, level) / file
    if file == "without the trace":
        path = tmp_path
        for name in ("kernel_details.csv", "step_trace_time.csv"):
            (tmp_path / name).symlink_to(output(data, level) / name)
    (expected,) = records(output(data, level) / "step_trace_time.csv")
    (found,) = profnb.open(path).step_breakdown().to_dict("records")
    assert found["step"] == 50
    columns = {
        "compute_ns": "Computing",
        "comm_ns": "Communication",
        "overlap_ns": "Overlapped",
        "exposed_comm_ns": "Communication(Not Overlapped)",
        "free_ns": "Free",
        "preparing_ns": "Preparing",
    }
    # The profiler subtracts Unix microseconds as doubles, which step by 0.25.
    assert {c: found[c] / 1000 for c in columns} == pytest.approx(
        {ours: float(expected[theirs]) for ours, theirs in columns.items()}, abs=0.3
    )


def test_api_stats_equal_api_statistic(text, data):
    expected = pd.read_csv(output(data) / "api_statistic.csv").set_index("API Name")
    found = text.api_stats(ranks=0).set_index("name").loc[expected.index]
    assert list(found["count"]) == list(expected["Count"])
    assert list(found.total_ns / 1000) == pytest.approx(list(expected["Time(us)"]), abs=0.001)


def test_times_keep_every_digit_and_nothing_counts_twice(text, data):
    expected = [
        (row["Name"], exact_ns(row["Start Time(us)"]), exact_ns(row["Duration(us)"]), 50)
        for row in records(output(data) / "kernel_details.csv")
    ]
    work = " UNION ALL ".join(
        f"SELECT name, start_ns, dur_ns, step FROM {t} WHERE rank = 0" for t in ("kernel", "comm_op")
    )
    assert sorted(rows(text, work)) == sorted(expected)


def test_the_timeline_has_the_traces_lanes_and_flows(text, data):
    events = json.loads((output(data) / "trace_view.json").read_text())
    assert {"stream", "comm", "plane", "framework", "python", "cann", "counter"} <= set(text.tracks(ranks=0).kind)
    flows = text.flows(ranks=0)
    for kind in ("async_npu", "async_task_queue", "fwdbwd"):
        ends = {
            phase: {e["id"]: exact_ns(e["ts"]) for e in events if e.get("cat") == kind and e["ph"] == phase}
            for phase in "sf"
        }
        found = set(flows[flows.kind == kind][["from_ns", "to_ns"]].itertuples(index=False, name=None))
        for key, start in ends["s"].items():  # the list of kernels starts some collectives 1 ns earlier
            assert {(start, ends["f"][key]), (start, ends["f"][key] - 1)} & found
        assert len(found) - len(ends["s"]) == (5 if kind == "async_npu" else 0)  # copies made of two tasks
    assert (flows.kind == "HostToDevice").sum() >= 191


def test_transfers_add_up_to_communication_json(text, data):
    ops = json.loads((output(data) / "communication.json").read_text())["step50"]["collective"]
    expected = {
        tuple(key.split("@")): round(op["Communication Bandwidth Info"]["HCCS"]["Transit Size(MB)"] * 1e6)
        for key, op in ops.items()
        if key.startswith("hcom")
    }
    found = rows(
        text,
        """SELECT o.name, o.group_name, sum(bytes) FROM comm_task t JOIN comm_op o USING (rank, op_id)
        WHERE rank = 0 AND link = 'HCCS' AND transport = 'SDMA'
            AND task_type IN ('Memcpy', 'Reduce_Inline') GROUP BY ALL""",
    )
    assert {(name, group): size for name, group, size in found} == expected


def test_metrics_and_memory_have_the_models_units(text):
    metrics = "SELECT metric, value FROM pmu JOIN kernel USING (rank, task_id) WHERE rank = 0 AND name = 'Conv2D1'"
    first = dict(rows(text, f"{metrics} ORDER BY start_ns DESC"))
    assert (first["aic_total_time"], first["aic_mac_time"], first["aic_mac_ratio"]) == (312164, 162056, 0.519)
    assert rows(
        text, "SELECT bytes, allocated_ns, released_ns FROM allocation WHERE rank = 0 AND allocation_id = 3"
    ) == [(25009.5 * 1024, 1736408883702735700, 1736408883736793940)]
    assert rows(text, "SELECT component, count(*) FROM memory WHERE rank = 0 GROUP BY 1 ORDER BY 1") == [
        ("GE", 114),
        ("PTA", 381),
        ("PTA+GE", 495),
    ]


def test_a_text_run_is_the_baseline_of_a_database_run(text, level1):
    compared = level1.op_stats(baseline=text)
    assert list(compared["count"]) == list(compared["count_base"])
    by_op = [dict(run.device_time(by="op")[["op", "count"]].values) for run in (text, level1)]
    assert by_op[0] == by_op[1]


@pytest.mark.parametrize(
    "file", ["2023/kernel_details.csv", "op_summary_1.csv", "spreadsheet_saved/kernel_details.csv"]
)
def test_older_and_damaged_lists_give_their_statistics(data, file):
    expected = pd.read_csv(data / "odd" / file).rename(columns=lambda c: c.replace("OP ", "").replace("Task D", "D"))
    short = [i for i, row in enumerate(records(data / "odd" / file)) if None in row.values()]
    assert len(short) == (file == "op_summary_1.csv")  # it has lost its duration
    expected = expected.drop(short)
    expected = expected[~expected["Type"].str.startswith("hcom")].groupby("Type")["Duration(us)"].sum()
    run = profnb.open(data / "odd" / file)
    assert run.problems().rows.max() == 1 if short else run.problems().empty
    found = run.op_stats(steps=run._store.step_ids()).groupby("op_type").total_ns.sum() / 1000
    assert found.to_dict() == pytest.approx(expected.to_dict(), abs=0.01)


def test_destroyed_start_times_are_refused_with_the_cause(data):
    run = profnb.open(data / "odd" / "spreadsheet_saved")
    for question in (run.step_breakdown, run.idle_gaps, run.tracks):
        with pytest.raises(profnb.ProfnbError, match=r"spreadsheet.*1\.69512E\+15"):
            question()
    assert rows(run, "SELECT count(*), count(start_ns) FROM kernel") == [(17, 0)]


def test_files_of_one_export_are_one_rank(data):
    export = data / "text" / "level1" / "rank0_ascend_pt" / "ASCEND_PROFILER_OUTPUT"
    run = profnb.open([export / "kernel_details.csv", export / "trace_view.json"])
    assert len(run.ranks) == 1 and run._store.has("host_op")
    assert run.op_stats()["count"].sum() == pd.read_csv(export / "op_statistic.csv")["Count"].sum()
