"""Small text inputs that are easy to misread, each with the value that its writer planted."""

import csv

import pytest

import profnb
from tests.formats.traces import rows, totals


@pytest.fixture
def fault(data):
    return lambda name, **options: profnb.open(data / "faults" / name, **options)


def test_tasks_of_an_unknown_type_are_kernels_unless_their_name_says_otherwise(fault):
    assert totals(fault("other_task_type")) == {"Mul": (1, 100_000), "Relu": (1, 200_000), "Cast": (1, 50_000)}


def test_a_gpu_trace_whose_header_and_kernels_come_last(fault):
    assert totals(fault("kineto_header_last")) == {"foo_kernel": (1, 100_000)}


def test_gzipped_repeats_are_captures_of_one_rank(fault):
    run = fault("gzipped_repeats")
    assert (len(run.ranks), len(run.captures)) == (1, 2)


def test_a_file_for_each_iteration_is_one_capture(fault):
    run = fault("old_iterations")
    assert len(run.captures) == 1
    steps = run.step_breakdown()[["step", "step_ns", "compute_ns", "comm_ns"]].values.tolist()
    assert steps == [[step, 900_000, 500_000, 300_000] for step in (1, 2, 3)]


def test_work_launched_before_the_capture_is_in_no_step(fault, data):
    assert list(fault("launched_before_capture").step_breakdown().compute_ns) == [80_000, 80_000]
    real = profnb.open(data / "gpu" / "tracelens" / "resnet_checkpoint").step_breakdown()
    assert list((real.compute_ns / 1e6).round(2)) == [6.43, 6.35, 6.45]


def test_python_calls_name_the_source_where_ops_have_no_stack(data):
    sources = profnb.open(data / "gpu" / "tracelens" / "resnet_checkpoint").device_time(by="source")["source"]
    assert "torchvision/models/resnet.py(89): forward" in set(sources)


@pytest.mark.parametrize("call, platform", [("cudaMemcpyAsync", "cuda"), ("hipMemcpyWithStream", "rocm")])
def test_a_copy_keeps_the_gpu_idle(fault, call, platform):
    run = fault(f"hip_copy/{call}.pt.trace.json")
    gap = run.idle_gaps().iloc[0]
    assert (gap.cause, round(gap.dur_ns / 1e6)) == ("copy", 50)


def test_gpu_kernel_types(fault):
    assert totals(fault("gpu_kernel_type")) == {
        "norm_kernel": (1, 10_000),
        "Gemm": (1, 20_000),
        "Attention": (1, 40_000),
    }


def test_each_gpu_of_a_process_is_a_rank(fault):
    run = fault("two_gpus")
    assert list(run.ranks.device) == [0, 1]
    assert run.step_breakdown()[["step_ns", "compute_ns"]].values.tolist() == [[10**7, 5 * 10**6]] * 2


def test_transfers_give_only_the_least_size_of_a_group(fault):
    assert rows(fault("least_job_size"), "SELECT least_size, members FROM comm_group") == [(3, None)]


def test_a_column_that_is_not_used_may_be_in_any_encoding(fault, data, tmp_path):
    with (data / "faults" / "gbk_note" / "kernel_details.csv").open(encoding="gbk", newline="") as file:
        table = [row[:-1] for row in csv.reader(file)]
    with (tmp_path / "kernel_details.csv").open("w", newline="") as file:
        csv.writer(file).writerows(table)
    assert fault("gbk_note").op_stats().equals(profnb.open(tmp_path).op_stats())
    assert sum(count for count, _ in totals(fault("gbk_note")).values()) == len(table) - 1


def test_mindspore(fault):
    run = fault("mindspore")
    assert list(run.ranks.level) == ["Level1", "Level1"]
    assert list((run.step_breakdown().step_ns / 1e6).round()) == [20] * 6
    linked = """SELECT k.name, o.name AS op, count(*) FROM kernel k JOIN host_link USING (rank, connection_id)
        JOIN host_op o USING (rank, host_op_id) GROUP BY ALL"""
    assert rows(run, linked) == [("aclnnMm_MatMulCommon_MatMulV2", "Kernel::KernelLaunch::Default/net/MatMul-op0", 6)]
    assert rows(run, "SELECT count(*) FROM task") == [(6,)]
    assert rows(run, "SELECT count(*) FROM host_op WHERE name IN ('Default', 'net')") == [(0,)]
    assert rows(run, "SELECT DISTINCT count * 2, dur_ns FROM comm_op") == [(60_000_000, 3_000_000)]
    assert run.comm_bandwidth()[["bytes", "bandwidth_gbps"]].values.tolist() == [[60_000_000, 20]]


def test_rdma_notifications_are_told_from_payloads(fault):
    sends = "SELECT rdma_type, min(bytes), count(*) FROM comm_task WHERE transport = 'RDMA' GROUP BY 1 ORDER BY 1"
    assert rows(fault("rdma_text"), sends) == [("RDMA_SEND_NOTIFY", 4, 32), ("RDMA_SEND_PAYLOAD", 24_000_000, 12)]


def test_a_list_has_the_chip_that_msprof_noted(fault):
    assert rows(fault("peaks_310P_text"), "SELECT ai_cores, frequency_mhz FROM chip") == [(8, 1080)]
