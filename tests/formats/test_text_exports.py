"""Whole text exports: summaries, what is read for which question, and ranks that are read together."""

import json
import random
import shutil

import pandas as pd
import pytest

import profnb
from profnb.formats.ascend_text import cells, columns, trace_contents
from profnb.formats.chrome import parse
from profnb.formats.discover import discover
from profnb.model import TABLES
from profnb.store import packs
from tests.formats import traces
from tests.formats.traces import HEADER, ascend_events, gpu_trace, kernel_rows, rows, totals, write, write_export

OUTPUT = "ASCEND_PROFILER_OUTPUT"


@pytest.fixture(scope="module")
def qwen3(data):
    return profnb.open(data / "qwen3")


def test_ranks_with_only_summaries_open(qwen3, data):
    assert qwen3.ranks[["rank", "device"]].values.tolist() == [[0, 0], [1, 1], [2, 4], [3, 5]]
    lacking = {source.recorded_rank: source.lacking for source in discover(data / "qwen3").sources}
    assert (lacking[0], lacking[1]) == (("trace_view.json",), ("trace_view.json", "kernel_details.csv"))


@pytest.mark.parametrize("rank", range(4))
def test_ops_have_the_sizes_and_groups_of_their_summary(qwen3, data, rank):
    output = data / "qwen3" / f"rank_{rank}_ascend_pt" / OUTPUT
    (step,) = json.loads((output / "communication.json").read_text()).values()
    ops = {key.split("@")[0]: op for kind in step.values() for key, op in kind.items() if key.startswith("hcom")}
    found = qwen3.sql(f"SELECT * FROM comm_op WHERE rank = {rank}").set_index("name")
    assert sorted(found.index) == sorted(ops)
    for name, op in ops.items():
        times, moved = op["Communication Time Info"], op["Communication Bandwidth Info"]["HCCS"]["Transit Size(MB)"]
        assert found.moved_bytes.fillna(0)[name] == round(moved * 1e6)
        assert found.start_ns[name] == pytest.approx(times["Start Timestamp(us)"] * 1000, abs=600, rel=0)
        assert found.dur_ns[name] == round(times["Elapse Time(ms)"] * 1e6)
    assert set(found.step) == {13} and found.group_name.str.startswith("group_name_").all()

    (expected,) = pd.read_csv(output / "step_trace_time.csv").to_dict("records")
    ((start, length),) = rows(qwen3, f"SELECT start_ns, dur_ns FROM step WHERE rank = {rank}")
    assert length / 1000 == pytest.approx(expected["Stage"] + expected["Preparing"], abs=1)
    assert start <= found.start_ns.min() and (found.start_ns + found.dur_ns).max() <= start + length
    ((compute,),) = rows(qwen3, f"SELECT compute_ns FROM step_summary WHERE rank = {rank}")
    assert compute == round(expected["Computing"] * 1000)


def test_links_and_ops_move_the_same_bytes(qwen3):
    moved = "SELECT rank, sum(bytes) FROM {} WHERE link = 'HCCS' GROUP BY 1 ORDER BY 1"
    assert rows(qwen3, moved.format("link_summary")) == rows(qwen3, moved.format("transit_summary"))
    largest = "SELECT bytes, round(bytes / transit_ns, 1), packets FROM transit_summary WHERE rank = 1 AND name = "
    assert rows(qwen3, f"{largest} 'hcom_reduceScatter__097_4_1'") == [(440_466_432, 18.7, 4)]


def test_broken_summaries_spare_the_kernels(tmp_path):
    output = write_export(tmp_path)
    line = f"1,N/A,hcom_allReduce__5_0_1,hcom_allReduce_,HCCL,{traces.stamp(500)},9,0,N/A"
    write(output / "kernel_details.csv", [HEADER, *kernel_rows(), line])
    for name in ("communication.json", "communication_matrix.json", "step_trace_time.csv"):
        (output / name).write_text('{"step1": {')
    with pytest.warns(profnb.errors.ProfnbWarning, match="step_trace_time.csv is not a list of steps"):
        run = profnb.open(tmp_path)
    assert list(run.step_breakdown().comm_ns) == [9000, 0]
    assert run.problems().problem.str.contains(r"communication(?:_matrix)?\.json is damaged").sum() == 2


def test_statistics_and_steps_parse_no_trace(data, tmp_path, monkeypatch):
    shutil.copytree(data / "text" / "level1", tmp_path / "run")
    monkeypatch.setattr(parse, "copy_events", None)
    run = profnb.open(tmp_path / "run")
    assert run.op_stats()["count"].sum() == 2 * 187
    assert rows(run, "SELECT step, dur_ns FROM step WHERE rank = 0") == [(50, 155_985_800)]


def test_a_list_that_falls_short_of_the_profilers_totals_is_completed(tmp_path):
    output = write_export(tmp_path)
    write(output / "step_trace_time.csv", ["Step,Computing", "1,40.5", "2,40.5"])
    write(output / "kernel_details.csv", [HEADER, *kernel_rows()[1:]])
    assert totals(profnb.open(tmp_path)) == {"MatMul": (2, 61_000), "Add": (2, 20_000)}


def test_kernels_that_match_no_row_are_counted_as_left_out(tmp_path):
    renamed = kernel_rows()[0].replace("aclnnMatMul_MatMul", "renamed")
    write(write_export(tmp_path) / "kernel_details.csv", [HEADER, renamed, *kernel_rows()[1:]])
    run = profnb.open(tmp_path)
    assert totals(run) == {"MatMul": (2, 61_000), "Add": (2, 20_000)}
    assert rows(run, "SELECT what, count FROM left_out") == [("kernels", 1)]


def test_a_device_that_a_rank_merely_touched_is_counted_as_left_out(tmp_path):
    lines = [f"{int(n > 0)},A,A,AI_CORE,{traces.stamp(n)},0.5" for n in range(100)]
    header = "Device_id,Name,Type,Accelerator Core,Start Time(us),Duration(us)"
    run = profnb.open(write(tmp_path / OUTPUT / "kernel_details.csv", [header, *lines]))
    assert list(run.ranks.device) == [1] and totals(run) == {"A": (99, 49_500)}
    assert rows(run, "SELECT count, contains(reason, 'device 0') FROM left_out") == [(1, True)]


def test_a_trace_of_only_nameless_kernels_has_kernels(tmp_path):
    task = traces.event("KERNEL_AIVEC", traces.HARDWARE, 2, 5, 3, **{"Task Type": "KERNEL_AIVEC"})
    run = profnb.open(write(tmp_path / "trace_view.json", [traces.lane(traces.HARDWARE, "Ascend Hardware"), task]))
    assert rows(run, "SELECT core, dur_ns FROM kernel") == [("AI_VECTOR_CORE", 3000)]


@pytest.mark.parametrize("name", ["trace_view.json", "w.pt.trace.json"])
def test_events_decide_the_format_and_not_the_name(tmp_path, name):
    for folder, content, kernels in [("npu", ascend_events(), 4), ("gpu", gpu_trace(), 1)]:
        write(tmp_path / folder / name, content)
        assert profnb.open(tmp_path / folder).op_stats()["count"].sum() == kernels


@pytest.mark.parametrize("fault", ["", "a short row", "an undecodable name"])
def test_a_long_list_is_read_on_after_a_fault(tmp_path, monkeypatch, fault):
    monkeypatch.setattr(cells, "BLOCK_BYTES", 2000)
    monkeypatch.setattr(columns, "CHUNK_BYTES", 5000)
    lines = [f"1,2,k{n},A,AI_CORE,{traces.stamp(n)},0.5,0,".encode() for n in range(500)]
    lines[300] = {"": lines[300], "a short row": b"1,2,k,A", "an undecodable name": b"1,2,\xb1\xb8,A,AI_CORE,1,1,0,"}[
        fault
    ]
    (path := tmp_path / "kernel_details.csv").write_bytes(b"\n".join([HEADER.encode(), b"", *lines]))
    if fault == "an undecodable name":
        with pytest.raises(profnb.ProfnbError, match="line 303 under 'Name'"):
            profnb.open(path).op_stats()
    else:
        expected = [(f"k{n}",) for n in range(500) if n != 300 or not fault]
        assert rows(profnb.open(path), "SELECT name FROM kernel ORDER BY task_id") == expected


@pytest.mark.parametrize("capture", ["text/level0", "text/level1", "qwen3", "gpu/hta/all_to_all", "faults/rdma_text"])
def test_ranks_that_are_read_together_give_what_each_gives_alone(data, tmp_path, monkeypatch, capture):
    def tables(fewest_packs):
        monkeypatch.setattr(packs, "FEWEST_PACKS", fewest_packs)
        monkeypatch.setenv("PROFNB_CACHE", str(tmp_path / str(fewest_packs)))
        run = profnb.open(data / capture)
        return {
            name: run._store.arrow(f"FROM {name} ORDER BY ALL") for name, table in TABLES.items() if table.recorded_by
        }

    forms = [source.form for source in discover(data / capture).sources]
    assert all(forms) and len(set(forms)) < len(forms)
    together, alone = tables(1), tables(100)
    assert [name for name in alone if not together[name].equals(alone[name])] == []


@pytest.mark.parametrize("capture", ["text/level1/rank0_ascend_pt", "five_steps"])
def test_a_large_trace_is_spared_and_gives_the_same_answers(data, tmp_path, monkeypatch, capture):
    work = {
        "kernel": "task_id, name, op_type, core, input_shapes, stream, start_ns, dur_ns",
        "comm_op": "name, count, connection_id",
    }

    def answers(run):
        linked = [
            "SELECT task_id, step, launch_ns FROM kernel",
            "SELECT task_id, host_op_id FROM kernel JOIN host_link USING (rank, connection_id)",
            "SELECT DISTINCT call_id FROM api_call JOIN task USING (rank, connection_id)",
            "SELECT k.task_id FROM kernel k JOIN task t USING (rank, task_id, connection_id, global_task_id)",
            "FROM comm_op",
            "FROM comm_task",
        ]
        return [rows(run, f"{query} ORDER BY ALL") for query in linked]

    def device_side(run):
        return [rows(run, f"SELECT {cells} FROM {table} ORDER BY start_ns") for table, cells in work.items()]

    whole = profnb.open(data / capture)
    monkeypatch.setattr(trace_contents, "LARGE_BYTES", 1000)
    spared = profnb.open(shutil.copytree(data / capture, tmp_path / "rank0_ascend_pt"))
    expected = device_side(whole)
    with monkeypatch.context() as patch:
        patch.setattr(parse, "batches", None)
        assert device_side(spared) == expected
    assert answers(spared) == answers(whole)


def test_a_rank_without_kernels_has_the_profilers_split(qwen3):
    split = qwen3.step_breakdown(ranks=1).iloc[0]
    assert (split.compute_ns, split.free_ns, split.remainder_ns) == (230_903_720, 136_819_560, 0)


def test_the_split_of_a_step_is_the_same_without_parsing_the_trace(data, tmp_path, monkeypatch):
    for name in ("quick", "whole"):
        shutil.copytree(data / "five_steps", tmp_path / name)
    whole = profnb.open(tmp_path / "whole")
    whole.sql("FROM kernel")
    expected = whole.step_breakdown()
    monkeypatch.setattr(parse, "copy_events", None)
    assert profnb.open(tmp_path / "quick").step_breakdown().equals(expected)


def test_a_percent_sign_in_a_cell(tmp_path):
    lines = ["Name,Start Time(us),Duration(us),cube_utilization(%)", f"A,{traces.stamp(1)},1.5,65.5%"]
    assert rows(profnb.open(write(tmp_path / "kernel_details.csv", lines)), "SELECT value FROM pmu") == [(0.655,)]


@pytest.mark.parametrize(
    "name, trace", [("trace_view.json", lambda _: ascend_events()), ("w.pt.trace.json", gpu_trace)]
)
def test_a_lost_comma_spoils_one_rank(tmp_path, name, trace):
    paths = [write(tmp_path / f"rank{rank}" / name, trace(rank)) for rank in (0, 1)]
    paths[1].write_text(paths[1].read_text().replace('}, {"ph": "X"', '} {"ph": "X"', 1))
    run = profnb.open(tmp_path)
    with pytest.warns(profnb.errors.ProfnbWarning, match=f"rank1/{name} is not valid trace JSON"):
        assert set(run.op_stats(per_rank=True)["rank"]) == {0}


ODD_VALUES = [
    None,
    "",
    "x",
    "\ud800",
    "1e999",
    -1,
    2**63 - 1,
    2**64,
    -(2**63),
    1e300,
    0.5,
    True,
    [],
    [[1]],
    {},
    {"a": {}},
]


def spoilt(value, chance):
    if chance.random() < 0.03:
        return chance.choice(ODD_VALUES)
    if isinstance(value, dict):
        return {key: spoilt(inner, chance) for key, inner in value.items()}
    return [spoilt(inner, chance) for inner in value] if isinstance(value, list) else value


@pytest.mark.filterwarnings("ignore::profnb.errors.ProfnbWarning")
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("capture", ["qwen3/rank_1_ascend_pt", "faults/mindspore/h_100*", "gpu"])
def test_odd_json_values_give_an_answer_or_name_the_file(data, tmp_path, capture, seed):
    if capture == "gpu":
        write(tmp_path / "w.pt.trace.json", gpu_trace())
    else:
        shutil.copytree(next(data.glob(capture)), tmp_path / "a_ascend_pt", ignore=shutil.ignore_patterns("*.db"))
    chance = random.Random(seed)
    for path in sorted(tmp_path.rglob("*.json")):
        path.chmod(0o600)
        path.write_text(json.dumps(spoilt(json.loads(path.read_text()), chance)))
    try:
        run = profnb.open(tmp_path)
        for name, table in TABLES.items():
            if table.recorded_by:
                run.sql(f"FROM {name}")
    except profnb.ProfnbError as error:
        assert str(tmp_path) in str(error) and "Error" not in str(error)


def test_opening_tells_the_steps_and_the_size_of_the_job(data):
    seen = [discover(data / name).sources[0] for name in ("five_steps", "gpu/hta/all_to_all")]
    assert [(source.steps, source.job_size) for source in seen] == [((3, 7), None), ((551, 552), 128)]
