"""GPU traces: names, links to the host, graphs and waits."""

import gzip
import json
import random

import pytest

import profnb
from profnb.formats import text_files
from profnb.formats.discover import discover
from profnb.formats.gpu_names import kernel_type
from profnb.formats.kineto import header
from tests.formats.traces import gpu_trace, rows, totals, write

TYPES = {
    "ampere_sgemm_128x64_nn": "ampere_sgemm_128x64_nn",
    "void at::native::(anonymous namespace)::max_pool<float, float>(int, float const*)": "max_pool",
    "at::cuda::(anonymous namespace)::spin_kernel(long)": "spin_kernel",
    "std::enable_if<!(false), void>::type internal::gemvx::gemv<int, true>(Params<int>)": "gemv",
    "void cutlass::device_kernel<flash::enable_sm90_or_later<flash::FlashAttnFwdSm90<8> > >(int)": "FlashAttnFwdSm90",
    "_ZN5aiter24add_rmsnorm_quant_kernelIDF16bLi256EEEvPT0_": "add_rmsnorm_quant_kernel",
    "_ZN7ck_tile6kentryILi1ENS_12Rmsnorm2dFwdINS_3FooEEEEv": "Rmsnorm2dFwd",
    "Cijk_Alik_Bljk_BBS_BH_Bias_HA_S_SAV_UserArgs_MT16x32x512": "Cijk_Alik_Bljk",
    "Kernel": "Kernel",
}


@pytest.mark.parametrize("name, expected", TYPES.items())
def test_a_kernels_type_is_its_function(name, expected):
    assert kernel_type(name) == expected


def event(cat, name, start, dur, tid=1, **args):
    return {"ph": "X", "cat": cat, "name": name, "pid": 0, "tid": tid, "ts": 10**15 + start, "dur": dur, "args": args}


def opened(folder, events, **entries):
    return profnb.open(write(folder / "a.pt.trace.json", {"schemaVersion": 1, **entries, "traceEvents": events}))


def test_every_kernel_of_alexnet_has_its_op(data):
    times = profnb.open(data / "gpu" / "hta" / "alexnet").device_time(by="op").set_index("op")
    assert times["count"].sum() == 79 and all(times.index.str.startswith("aten::"))
    assert round(times.total_ns["aten::conv2d"] / 1e6, 2) == 6.33


def test_work_is_linked_to_the_innermost_op_around_its_launch(tmp_path):
    chance = random.Random(5)
    events, expected = [], []

    def fill(tid, start, end, parent):
        while start + 8 < end:
            length = chance.randint(4, end - start - 2)
            name = f"op{len(events)}"
            if chance.random() < 0.3:
                link = len(events) + 1
                events.append(event("cuda_runtime", "cudaLaunchKernel", start, 2, tid, correlation=link))
                events.append(event("kernel", "k", start + 9, 1, 7, correlation=link, device=0))
                expected.extend([(link, parent)] if parent else [])
                length = 2
            else:
                events.append(event("cpu_op", name, start, length, tid))
                fill(tid, start + 1, start + length, name)
            start += length + 1

    for tid in (1, 2, 3):
        fill(tid, 0, 20_000, None)
    chance.shuffle(events)
    links = "SELECT connection_id, name FROM host_link JOIN host_op USING (rank, host_op_id) ORDER BY 1"
    assert len(expected) > 50 and rows(opened(tmp_path, events), links) == expected


def test_the_launching_op_tells_all_to_all_from_sends(data):
    run = profnb.open(data / "gpu" / "hta" / "all_to_all")
    types = rows(run, "SELECT op_type, count(*) FROM comm_op WHERE rank = 0 GROUP BY 1 ORDER BY 1")
    assert types == [("AllGather", 2), ("AllReduce", 4), ("AllToAll", 4)]
    assert not run.step_breakdown().bubble_ns.any()


def test_an_older_trace_has_a_collectives_facts_on_the_host(tmp_path):
    facts = {"Collective name": "send", "In msg nelems": 64, "dtype": "BFloat16", "Group size": 4, "Dst Rank": 3}
    events = [
        event("cpu_op", "record_param_comms", 0, 20, **facts),
        event("cuda_runtime", "cudaLaunchKernel", 5, 2, correlation=9),
        event("kernel", "ncclDevKernel_SendRecv(ncclDevComm*)", 30, 5, 7, correlation=9, device=0),
    ]
    found = rows(opened(tmp_path, events), "SELECT op_type, count, data_type, group_size, peer FROM comm_op")
    assert found == [("Send", 64, "BFP16", 4, 3)]


@pytest.mark.parametrize("name, kernels", [("sglang_decode", 555 - 11), ("vllm_decode", 425 - 4)])
def test_the_kernels_of_a_replayed_graph_have_its_launch(data, name, kernels):
    run = profnb.open(data / "gpu" / "tracelens" / name)
    launches = """SELECT c.name, count(*) FROM kernel k JOIN api_call c USING (rank, connection_id)
        WHERE model_id NOT NULL AND k.launch_ns = c.start_ns GROUP BY 1"""
    assert rows(run, launches) == [("hipGraphLaunch", kernels)]
    assert rows(run, "SELECT count(*) FROM mstx WHERE name LIKE 'execute_32_context_0%'") == [(1,)]


def test_an_annotation_has_its_time_on_the_device(tmp_path):
    events = [
        event("user_annotation", "forward", 0, 20, **{"External id": 4}),
        event("kernel", "k", 30, 50, 7, correlation=9, device=0),
        event("gpu_user_annotation", "forward", 30, 50, 7, **{"External id": 4}),
    ]
    run = opened(tmp_path, events)
    assert run.mstx_stats()[["name", "total_ns", "device_total_ns"]].values.tolist() == [["forward", 20_000, 50_000]]
    assert totals(run) == {"k": (1, 50_000)}


def test_a_wait_between_streams_names_the_recorded_event(data):
    waits = """SELECT s.stream, event_stream, c.name FROM sync s
        JOIN api_call c ON c.connection_id = event_connection_id WHERE kind = 'stream wait'"""
    assert rows(profnb.open(data / "gpu" / "hta" / "multi_stream"), waits) == [(24, 20, "cudaEventRecord")]


@pytest.mark.parametrize("name, platform", [("hta/alexnet", "cuda"), ("tracelens/vllm_decode", "rocm")])
def test_the_platform(data, name, platform):
    assert [source.platform for source in discover(data / "gpu" / name).sources] == [platform]


@pytest.mark.parametrize("packed", [False, True])
def test_a_gpu_that_shows_once_in_a_large_trace_is_a_rank(tmp_path, monkeypatch, packed):
    monkeypatch.setattr(text_files, "WHOLE_BYTES", 20_000)
    monkeypatch.setattr(text_files, "WINDOW_BYTES", 500)
    events = [event("kernel", "k", 10 * n, 5, 7, device=int(n == 1234)) for n in range(3000)]
    text = json.dumps({"traceEvents": events}).encode()
    (path := tmp_path / "renamed.json").write_bytes(gzip.compress(text) if packed else text)
    run = profnb.open(path)
    assert [totals(run, ranks=rank) for rank in (0, 1)] == [{"k": (2999, 2999 * 5000)}, {"k": (1, 5000)}]


@pytest.mark.parametrize("sampled_bytes", [0, header.SAMPLED_BYTES])
def test_a_gpu_that_a_rank_merely_touched_is_counted_as_left_out(tmp_path, monkeypatch, sampled_bytes):
    monkeypatch.setattr(header, "SAMPLED_BYTES", sampled_bytes)
    events = [event("kernel", "k", 10 * n, 5, 7, device=3 if n else 0) for n in range(50)]
    run = opened(tmp_path, events, distributedInfo={"rank": 3, "world_size": 4})
    assert list(run.ranks["rank"]) == [3] and totals(run) == {"k": (49, 245_000)}
    assert rows(run, "SELECT count, is_fault, contains(reason, 'GPU 0') FROM left_out") == [(1, True, True)]


def test_a_large_trace_lacks_what_it_would_lack_if_it_were_small(tmp_path, monkeypatch):
    events = [event("kernel", "k", 10 * n, 5, 7, device=0) for n in range(3000)]
    small = profnb.open(write(tmp_path / "small.pt.trace.json", {"traceEvents": events})).missing()
    monkeypatch.setattr(text_files, "WHOLE_BYTES", 20_000)
    large = profnb.open(write(tmp_path / "large.pt.trace.json", {"traceEvents": events}))
    assert large.missing(scan=False).empty
    assert {"Memory", "Steps", "Framework ops"} <= set(small["what"]) and large.missing().equals(small)


def test_a_header_that_lists_thousands_of_ranks(tmp_path):
    trace = gpu_trace()
    trace["distributedInfo"]["pg_config"] = [{"pg_name": str(n), "ranks": list(range(8000))} for n in range(10)]
    assert len(totals(profnb.open(write(tmp_path / "a.pt.trace.json", trace)))) == 1
