"""Small text exports and GPU traces, written event by event. Times are microseconds after T0."""

import json

from tests.support.tiny import T0

US0 = T0 // 1000
PYTHON, CANN, HARDWARE = 5000, (5000 << 10) + 7 * 32, (5000 << 10) + 13 * 32
HEADER = "Step Id,Stream ID,Name,Type,Accelerator Core,Start Time(us),Duration(us),Wait Time(us),Input Shapes"


def stamp(micros):
    return f"{US0 + micros}.123"


def ns(micros):
    return T0 + micros * 1000 + 123


def event(name, pid, tid, start, dur, cat=None, **args):
    row = {"ph": "X", "name": name, "pid": pid, "tid": tid, "ts": stamp(start), "dur": dur, "args": args}
    return row | ({"cat": cat} if cat else {})


def lane(pid, name, kind="process_name", tid=0):
    return {"name": kind, "pid": pid, "tid": tid, "args": {"name": name}, "ph": "M"}


def kernel(name, start, dur, connection, device=0):
    return event(name, HARDWARE + device, 2, start, dur, **{"Task Type": "AI_CORE", "connection_id": connection})


def ascend_events(steps=2):
    """In each step of 1,000 µs: aten::mm launches a 30.5 µs MatMul, and aten::add a 10 µs Add that runs a step late."""
    events = [lane(PYTHON, "Python"), lane(CANN, "CANN"), lane(HARDWARE, "Ascend Hardware")]
    for step in range(steps):
        at = step * 1000
        events.append(event(f"ProfilerStep#{step + 1}", PYTHON, 1, at, 999, "cpu_op"))
        for n, (op, name, delay, dur) in enumerate([("mm", "MatMul", 100, 30.5), ("add", "Add", 1000, 10)]):
            begin, connection = at + 10 + 20 * n, 2 * step + n
            flow = {"cat": "async_npu", "id": connection}
            events += [
                event(f"aten::{op}", PYTHON, 1, begin, 10, "cpu_op"),
                event("Node@launch", CANN, 2, begin + 5, 1, level="node", connection_id=connection),
                kernel(f"aclnn{name}_{name}", begin + delay, dur, connection),
                {"ph": "s", "pid": PYTHON, "tid": 1, "ts": stamp(begin), **flow},
                {"ph": "f", "pid": HARDWARE, "tid": 2, "ts": stamp(begin + delay), **flow},
            ]
    return events


def kernel_rows(steps=2):
    """The kernels of `ascend_events`, as kernel_details.csv lists them."""
    return [
        f'{step + 1},2,aclnn{name}_{name},{name},{core},{stamp(step * 1000 + start)}\t,{dur},0,"""4,8;8,2"""'
        for step in range(steps)
        for name, core, start, dur in [("MatMul", "AI_CORE", 110, 30.5), ("Add", "AI_VECTOR_CORE", 1030, 10)]
    ]


def write(path, content):
    """Lines of text, or anything else as JSON."""
    path.parent.mkdir(parents=True, exist_ok=True)
    is_text = isinstance(content, list) and content and isinstance(content[0], str)
    path.write_text("\n".join(content) + "\n" if is_text else json.dumps(content), encoding="utf-8")
    return path


def write_export(folder, steps=2):
    output = folder / "ASCEND_PROFILER_OUTPUT"
    write(output / "kernel_details.csv", [HEADER, *kernel_rows(steps)])
    write(output / "trace_view.json", ascend_events(steps))
    return output


GEMM = "void cutlass::Kernel2<cutlass_80_gemm>(cutlass_80_gemm::Params)"
GPU_BASE_NS = 1_735_632_360_000_000_000


def gpu_trace(rank=0):
    """One step, in the form that torch.profiler exports: aten::mm (40.25 µs), a copy and an all-reduce (300 µs)."""

    def slice_(cat, name, start, dur, on_gpu=False, **args):
        lane = {"pid": rank, "tid": args.get("stream", 7)} if on_gpu else {"pid": 900, "tid": 900}
        return {"ph": "X", "cat": cat, "name": name, **lane, "ts": 778216000000.125 + start, "dur": dur, "args": args}

    def ids(external, correlation=None, **more):
        return {"External id": external, **({"correlation": correlation} if correlation else {}), **more}

    def memory(start, size, total):
        args = {"Total Reserved": 4096, "Total Allocated": total, "Bytes": size, "Addr": 77, "Device Type": 1}
        return {**slice_("cpu_instant_event", "[memory]", start, 0, **args), "ph": "i"}

    inputs = {"Input Dims": [[4, 8], [8, 2]], "Input type": ["float", "float"], "Sequence number": 5}
    collective = {"Collective name": "allreduce", "In msg nelems": 1024, "Group size": 2, "dtype": "Float"}
    on = {"on_gpu": True, "device": rank}
    events = [
        slice_("user_annotation", "ProfilerStep#7", 0, 1000, **ids(1)),
        slice_("cpu_op", "aten::mm", 10, 30, **ids(2, **inputs)),
        slice_("cuda_runtime", "cudaLaunchKernel", 20, 5, **ids(2, 11)),
        slice_("kernel", GEMM, 50, 40.25, **on, **ids(2, 11, stream=7, grid=[8, 1, 1], block=[128, 1, 1])),
        slice_("cpu_op", "aten::copy_", 60, 20, **ids(3)),
        slice_("cuda_runtime", "cudaMemcpyAsync", 65, 5, **ids(3, 12)),
        slice_("gpu_memcpy", "Memcpy HtoD (Pageable -> Device)", 95, 3, **on, **ids(3, 12, stream=7, bytes=64)),
        slice_("cpu_op", "c10d::allreduce_", 100, 20, **ids(4)),
        slice_("cuda_driver", "cuLaunchKernelEx", 105, 5, **ids(4, 13)),
        slice_("kernel", "ncclDevKernel_AllReduce_Sum_f32", 200, 300, **on, **ids(4, 13, stream=20, **collective)),
        slice_("gpu_user_annotation", "ProfilerStep#7", 50, 450, on_gpu=True),
        memory(12, 512, 512),
        memory(90, -512, 0),
        {"ph": "X", "cat": "Trace", "ts": 778216000000, "dur": 1100, "pid": "Spans", "tid": "PyTorch Profiler"},
    ]
    return {
        "schemaVersion": 1,
        "deviceProperties": [{"id": 0, "name": "NVIDIA A100"}, {"id": 1, "name": "NVIDIA A100"}],
        "distributedInfo": {"backend": "nccl", "rank": rank, "world_size": 2},
        "traceEvents": events,
        "baseTimeNanoseconds": GPU_BASE_NS,
    }


def rows(profile, query):
    return [tuple(row.values()) for row in profile._store.arrow(query).to_pylist()]


def totals(profile, **options):
    stats = profile.op_stats(**options)
    return dict(zip(stats.op_type, zip(stats["count"], stats.total_ns, strict=True), strict=True))
