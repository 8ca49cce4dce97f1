"""Every real text capture and GPU trace against a plain count of its raw file."""

import csv
import gzip
import json
from decimal import Decimal

import pytest

import profnb
from tests.formats.traces import rows

OUTPUT = "_ascend_pt/ASCEND_PROFILER_OUTPUT"
WITH_TRACE = [f"text/level{level}/rank{rank}{OUTPUT}" for level in "01" for rank in "01"] + [
    f"five_steps/rank0{OUTPUT}"
]
LISTS = [f"{folder}/kernel_details.csv" for folder in (*WITH_TRACE, f"qwen3/rank_0{OUTPUT}", f"qwen3/rank_2{OUTPUT}")]
ODD_LISTS = ["odd/2023/kernel_details.csv", "odd/op_summary_1.csv", "odd/spreadsheet_saved/kernel_details.csv"]
GPU_TRACES = [
    *(f"hta/{name}/*" for name in ("alexnet", "event_sync", "five_steps", "multi_stream")),
    *(f"hta/all_to_all/*-{rank}.json.gz" for rank in "01"),
    *(f"tracelens/{name}/*" for name in ("resnet_checkpoint", "sglang_decode", "vllm_decode")),
]
WORK = "SELECT count(*), sum(dur_ns)::BIGINT FROM (SELECT dur_ns FROM kernel UNION ALL SELECT dur_ns FROM comm_op)"


def counted(micros):
    durations = [int((Decimal(text) * 1000).to_integral_value("ROUND_HALF_UP")) for text in micros]
    return len(durations), sum(durations)


def listed(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        whole = [row for row in csv.DictReader(file) if None not in row.values()]
    return counted(row.get("Duration(us)") or row["Task Duration(us)"] for row in whole)


def read(path):
    run = profnb.open(path)
    kinds = ("type", "comm") if run._store.has("comm_op") else ("type",)
    by_type = [run.op_stats(by=by) for by in kinds]  # first, so that they take the reader's shortcut
    (found,) = rows(run, WORK)
    assert (sum(frame["count"].sum() for frame in by_type), sum(frame.total_ns.sum() for frame in by_type)) == found
    return found


def other_packing(path, folder):
    if path.suffix == ".gz":
        (copy := folder / path.stem).write_bytes(gzip.decompress(path.read_bytes()))
    else:
        (copy := folder / f"{path.name}.gz").write_bytes(gzip.compress(path.read_bytes(), 1))
    return copy


@pytest.mark.filterwarnings("ignore::profnb.errors.ProfnbWarning")
@pytest.mark.parametrize("name", LISTS + ODD_LISTS)
def test_a_list_of_kernels(data, tmp_path, name):
    path = data / name
    ways = [path, other_packing(path, tmp_path)]
    if name in LISTS:
        ways += [path.parents[1], path.with_name("step_trace_time.csv")]
    assert [read(way) for way in ways] == [listed(path)] * len(ways)


@pytest.mark.parametrize("folder", WITH_TRACE)
def test_an_ascend_trace(data, tmp_path, folder):
    path = data / folder / "trace_view.json"
    with path.with_name("kernel_details.csv").open(newline="") as file:
        names = {row["Name"] for row in csv.DictReader(file)}
    events = json.loads(path.read_bytes(), parse_float=str)
    expected = counted(event["dur"] for event in events if event["ph"] == "X" and event["name"] in names)
    assert expected[0] == listed(path.with_name("kernel_details.csv"))[0]
    assert read(path) == read(other_packing(path, tmp_path)) == expected


@pytest.mark.parametrize("pattern", GPU_TRACES)
def test_a_gpu_trace(data, tmp_path, pattern):
    (path,) = (data / "gpu").glob(pattern)
    events = json.loads(gzip.decompress(path.read_bytes()), parse_float=str)["traceEvents"]
    expected = counted(event["dur"] for event in events if event.get("cat") == "kernel")
    assert read(path) == read(other_packing(path, tmp_path).parent) == expected
