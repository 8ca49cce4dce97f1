"""Chrome traces from Ascend and from GPUs: their forms, damage and limits."""

import gzip
import json
import re

import pytest

import profnb
from profnb.errors import ProfnbWarning
from profnb.formats import text_files as files
from profnb.formats.chrome import batches as chrome
from tests.formats import traces
from tests.formats.traces import HEADER, ascend_events, gpu_trace, kernel_rows, ns, rows, totals, write, write_export

KERNELS = "SELECT op_type, step, start_ns, dur_ns FROM kernel ORDER BY start_ns"
EXPECTED = [
    ("MatMul", 1, ns(110), 30_500),
    ("Add", 1, ns(1030), 10_000),
    ("MatMul", 2, ns(1110), 30_500),
    ("Add", 2, ns(2030), 10_000),
]
AWKWARD = traces.event('a"},{"ph":"X"}]\\', traces.PYTHON, 1, 5, 1, "cpu_op", nested=[{"name": "]"}, {"ph": "{"}])
TEXT = json.dumps([*ascend_events()[:6], AWKWARD, *ascend_events()[6:]])
FORMS = {
    "array": TEXT.encode(),
    "object": f'{{"meta": [{{"a": 1}}], "traceEvents": {TEXT}, "more": [{{"ph": "X"}}]}}'.encode(),
    "gzipped": gzip.compress(TEXT.encode()),
    "indented, with a byte order mark": json.dumps(json.loads(TEXT), indent=2).encode("utf-8-sig"),
    "keys sorted, no spaces": json.dumps(json.loads(TEXT), sort_keys=True, separators=(",", ":")).encode(),
    "times as numbers": re.sub(r'"ts": "([\d.]+)"', r'"ts": \1', TEXT).encode(),
    "trailing comma": TEXT[:-1].encode() + b",\n]\n",
    "a name that is no UTF-8": TEXT.encode().replace(b"aten::mm", b"aten::\xff"),
}


@pytest.fixture
def small_batches(monkeypatch):
    """Small files take the way of large ones."""
    monkeypatch.setattr(files, "WHOLE_BYTES", 900)
    monkeypatch.setattr(files, "WINDOW_BYTES", 400)
    monkeypatch.setattr(chrome, "BATCH_BYTES", 333)


@pytest.mark.parametrize("content", FORMS.values(), ids=FORMS)
def test_every_form_gives_exact_times_and_launching_steps(tmp_path, small_batches, content):
    (path := tmp_path / "trace_view.json").write_bytes(content)
    run = profnb.open(path)
    assert rows(run, KERNELS) == EXPECTED
    assert rows(run, "SELECT name FROM host_op WHERE dur_ns = 1000") == [(AWKWARD["name"],)]


def test_msprof_slices_are_one_trace(tmp_path):
    events = ascend_events()
    for number, part in [(0, events[:9]), (2, events[9:20]), (10, events[20:])]:
        last = write(tmp_path / "PROF_1" / "mindstudio_profiler_output" / f"msprof_slice_{number}_2025.json", part)
    write(last.with_name("msprof_tx_2025.json"), events)
    assert rows(profnb.open(tmp_path), KERNELS) == rows(profnb.open(last), KERNELS) == EXPECTED


def test_devices_in_one_trace_become_ranks(tmp_path):
    second = [traces.lane(traces.HARDWARE + 3, "Ascend Hardware"), traces.kernel("Cast7", 5, 2, 99, device=3)]
    run = profnb.open(write(tmp_path / "msprof_20250109081616.json", ascend_events() + second))
    assert list(run.ranks.device) == [0, 3]
    assert totals(run, ranks=0) == {"MatMul": (2, 61_000), "Add": (2, 20_000)}
    assert totals(run, ranks=1) == {"Cast": (1, 2000)}


LISTS = {
    "whole": kernel_rows(),
    "filtered": kernel_rows()[:1],
    "start times destroyed": [re.sub(r"\d{16}\.123\t", "1.73641E+15", row) for row in kernel_rows()],
    "start times a little off": [row.replace(".123\t", ".1") for row in kernel_rows()],
}


@pytest.mark.parametrize("listed", LISTS.values(), ids=LISTS)
def test_a_list_and_a_trace_complete_each_other(tmp_path, listed):
    write(write_export(tmp_path) / "kernel_details.csv", [HEADER, *listed])
    run = profnb.open(tmp_path)
    assert [(t, step, start // 1000, dur) for t, step, start, dur in rows(run, KERNELS)] == [
        (t, step, start // 1000, dur) for t, step, start, dur in EXPECTED
    ]
    assert rows(run, "SELECT count(input_shapes), count(connection_id) FROM kernel") == [(len(listed), 4)]
    assert dict(run.device_time(by="op")[["op", "total_ns"]].values) == {"aten::mm": 61_000, "aten::add": 20_000}


def test_a_cut_off_trace_gives_the_events_before_the_cut(tmp_path):
    path = write_export(tmp_path) / "trace_view.json"
    text = path.read_text()
    path.write_text(text[: text.index("ProfilerStep#2") + 5])
    with pytest.warns(ProfnbWarning, match="trace_view.json is cut off"):
        alone, with_list = profnb.open(path), profnb.open(tmp_path)
    assert rows(alone, KERNELS) == EXPECTED[:2]
    assert totals(with_list) == {"MatMul": (2, 61_000), "Add": (2, 20_000)}
    assert "cut off" in alone.problems().problem[0]


@pytest.mark.filterwarnings("ignore::profnb.errors.ProfnbWarning")
@pytest.mark.parametrize("form", ["array", "object"])
def test_every_cut_keeps_exactly_the_whole_events(tmp_path, form):
    content, path = FORMS[form], tmp_path / "trace.json"
    ends = [content.index(text := json.dumps(event).encode()) + len(text) for event in json.loads(TEXT)]
    for length in range(ends[0], ends[8]):
        path.write_bytes(content[:length])
        found = [json.loads(b"[%b]" % batch.events) for batch in chrome.batches(path, True, [])]
        assert [event for batch in found for event in batch] == json.loads(TEXT)[: sum(e <= length for e in ends)]


REFUSED = {
    "other JSON": (b'{"loss": [1, 2]}', "is not a Chrome trace"),
    "no events": (b"[]", "holds no kernels"),
    "damage inside": (TEXT.replace('"dur": 30.5', '"dur": ?').encode(), "not valid trace JSON"),
    "two traces joined": (TEXT.encode() * 2, "goes on after its events end"),
    "cut-off gzip": (gzip.compress(TEXT.encode())[:-40], "cut-off gzip"),
    "deep nesting": (TEXT.replace('"AI_CORE"', '"AI_CORE", "x": ' + "[" * 10**5 + "]" * 10**5).encode(), "100 levels"),
    "a huge event": (TEXT.replace("aten::mm", "m" * 10**5).encode(), "for one event"),
}


@pytest.mark.parametrize("content, cause", REFUSED.values(), ids=REFUSED)
def test_a_message_names_the_file_and_the_cause(tmp_path, monkeypatch, content, cause):
    if cause == "for one event":
        monkeypatch.setattr(chrome, "MAX_EVENT_BYTES", 10**4)
        monkeypatch.setattr(chrome, "BATCH_BYTES", 1000)
        monkeypatch.setattr(files, "WHOLE_BYTES", 1000)
    (path := tmp_path / "trace_view.json").write_bytes(content)
    with pytest.raises(profnb.ProfnbError, match=f"trace_view.json.*{cause}"):
        profnb.open(path).op_stats()


def test_a_file_beyond_the_size_limit_is_refused_unread(tmp_path):
    with (path := tmp_path / "trace_view.json").open("wb") as file:
        file.truncate(files.MAX_FILE_BYTES + 1)  # sparse
    with pytest.raises(profnb.ProfnbError, match="limit is 1 TB"):
        profnb.open(path)


def test_markers_and_collections(tmp_path):
    extra = [
        traces.lane(77, "Python GC"),
        traces.event("GC", 77, 1, 500, 20, "GC"),
        traces.event("decode", 78, 1, 0, 400, event_type="start/end", domain="serve"),
        traces.event("decode", 78, 1, 1000, 400, event_type="start/end", domain="serve"),
    ]
    run = profnb.open(write(tmp_path / "trace_view.json", ascend_events() + extra), step="decode")
    assert rows(run, "SELECT step, start_ns FROM step ORDER BY 1") == [(0, ns(0)), (1, ns(1000))]
    assert rows(run, "SELECT kind, dur_ns FROM host_event") == [("gc", 20_000)]
    assert rows(run, "SELECT count(*) FROM host_op") == [(6,)]


def test_communicators_are_named_from_the_metadata(tmp_path, level1):
    ((name, op),) = rows(level1, "SELECT group_name, min(name) FROM comm_op GROUP BY 1")
    output = write_export(tmp_path)
    write(tmp_path / "profiler_metadata.json", {"parallel_group_info": {name: {}, "other": {}}})
    write(output / "kernel_details.csv", [HEADER, f"1,N/A,{op},N/A,HCCL,{traces.stamp(5)},9,0,N/A"])
    assert rows(profnb.open(tmp_path), "SELECT group_name, op_type FROM comm_op") == [(name, "hcom_allReduce_")]


@pytest.fixture
def gpu(tmp_path):
    for rank in (1, 0):
        path = tmp_path / "gpu" / f"node_{9 - rank}.1736410576.pt.trace.json.gz"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(gzip.compress(json.dumps(gpu_trace(rank), indent=1).encode()))
    return profnb.open(tmp_path / "gpu")


def test_a_gpu_trace_fills_the_model(gpu):
    def of_rank_1(columns, table):
        return rows(gpu, f"SELECT {columns} FROM {table} WHERE rank = 1")

    start = traces.GPU_BASE_NS + 778216000000125
    assert gpu.ranks[["rank", "device", "chip"]].values.tolist() == [[0, 0, "NVIDIA A100"], [1, 1, "NVIDIA A100"]]
    assert of_rank_1("step, start_ns, dur_ns", "step") == [(7, start, 1_000_000)]
    assert of_rank_1("name, op_type, stream, step, start_ns, dur_ns, launch_ns, simt_grid", "kernel") == [
        (traces.GEMM, "cutlass_80_gemm", 7, 7, start + 50_000, 40_250, start + 20_000, "8,1,1")
    ]
    assert of_rank_1("op_type, data_type, count, group_size, dur_ns", "comm_op") == [
        ("AllReduce", "FP32", 1024, 2, 300_000)
    ]
    assert of_rank_1("direction, bytes", "memcpy") == [("host to device", 64)]
    assert of_rank_1("name, bytes, released_ns - allocated_ns", "allocation") == [("aten::mm", 512, 78_000)]
    assert ("4,8;8,2", "float;float", 5) in of_rank_1("input_shapes, input_types, sequence_number", "host_op")
    assert gpu.step_breakdown()[["compute_ns", "exposed_comm_ns"]].values.tolist() == [[40_250, 300_000]] * 2


def test_a_port_compares_with_its_gpu_original_by_framework_op(gpu, tmp_path):
    port = profnb.open(write_export(tmp_path / "npu", steps=1))
    times = [dict(run.device_time(by="op", ranks=0)[["op", "total_ns"]].values) for run in (gpu, port)]
    assert times == [{"aten::mm": 40_250, "c10d::allreduce_": 300_000}, {"aten::mm": 30_500, "aten::add": 10_000}]
    compared = port.compare(gpu, by="op").set_index("name")
    assert compared.loc["aten::mm", ["time_ns_base", "time_ns"]].tolist() == [40_250, 30_500]


@pytest.mark.parametrize("with_trace", [False, True])
def test_the_kernel_that_carries_a_collective_is_neither_compute_nor_a_second_op(tmp_path, with_trace):
    lines = [
        f"1,N/A,hcom_allReduce__5_0_1,hcom_allReduce_,COMMUNICATION,{traces.stamp(500)},9,0,N/A",
        f"1,4,AivKernel,hcom_allReduce_,COMMUNICATION,{traces.stamp(500)},9,0,N/A",
        f"1,N/A,hcom_allReduce__5_1_1,hcom_allReduce_,COMMUNICATION,{traces.stamp(600)},20,0,N/A",
        f"1,5,allreduceAicpuKernel,allreduceAicpuKernel,AI_CPU,{traces.stamp(599)},22,0,N/A",
    ]
    path = write(write_export(tmp_path) / "kernel_details.csv", [HEADER, *kernel_rows(), *lines])
    run = profnb.open(tmp_path if with_trace else path)
    assert totals(run) == {"MatMul": (2, 61_000), "Add": (2, 20_000)}
    assert totals(run, by="comm") == {"hcom_allReduce_": (2, 29_000)}
    assert rows(run, "SELECT count(*) FROM task") == [(6,)]


def test_a_list_and_a_trace_of_different_runs_are_not_merged(tmp_path):
    write(tmp_path / "trace_view.json", ascend_events())
    write(tmp_path / "kernel_details.csv", [HEADER, f"1,2,Cast,Cast,AI_CORE,{traces.stamp(4 * 10**9)},3,0,"])
    assert totals(profnb.open(tmp_path)) == {"Cast": (1, 3000)}
    assert rows(profnb.open(tmp_path, capture=0), KERNELS) == EXPECTED


def test_an_interrupted_copy_leaves_nothing_behind(tmp_path, small_batches, cache):
    run = profnb.open(write(tmp_path / "trace_view.json", ascend_events()))

    def interrupted(job):
        job.interrupt()
        return job.rows(KERNELS)

    with pytest.raises(KeyboardInterrupt):
        run._store.per_rank(interrupted, ranks=0)[0]
    assert not list(cache.glob("*/*.draft*"))
    assert rows(run, KERNELS) == EXPECTED


def test_what_a_large_trace_lacks_is_known_from_its_profiler(tmp_path, small_batches):
    events = [event for event in ascend_events() if "#" not in event.get("name", "")]
    write(tmp_path / "a" / "ASCEND_PROFILER_OUTPUT" / "trace_view.json", events)
    write(tmp_path / "a" / "profiler_info.json", {"config": {"common_config": {"schedule": {}, "with_stack": True}}})
    write(tmp_path / "msprof_1.json", [event for event in events if event["pid"] != traces.PYTHON])
    asked = {"Steps", "Call stacks", "Framework ops"}
    assert asked & set(profnb.open(tmp_path / "a").missing().what) == {"Steps"}
    assert asked <= set(profnb.open(tmp_path / "msprof_1.json").missing().what)


def test_two_files_of_one_export_are_one_rank(tmp_path):
    run = profnb.open(sorted(write_export(tmp_path).iterdir()))
    assert totals(run) == {"MatMul": (2, 61_000), "Add": (2, 20_000)}
