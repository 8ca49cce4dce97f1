"""One rank's folder, as vLLM-Ascend's profiler settings leave it: a text export without steps or markers."""

import csv
import json
from collections.abc import Iterator
from datetime import datetime, timezone
from itertools import count
from pathlib import Path

from profnb.synthetic.serving.job import ServingJob
from profnb.synthetic.serving.model import Kernel, Shape
from profnb.synthetic.serving.simulation import Timetable

NO_GRAPH, GRAPH, EAGER_STREAM, GRAPH_STREAM = 2**32 - 1, 47, 2, 45
HEADER = (
    "Device_id,Model ID,Task ID,Stream ID,Name,Type,Accelerator Core,Start Time(us),Duration(us),"
    "Input Shapes,Input Data Types,Output Shapes,Output Data Types"
)


def write_rank(path: Path, job: ServingJob, timetable: Timetable, rank: int) -> Path:
    """Returns the kernel list."""
    began = datetime.fromtimestamp(job.start_ns // 10**9, timezone.utc)
    layout = f"dp{rank}_pp0_tp0_dcp0_ep{rank}" if job.moe else f"dp0_pp0_tp{rank}_dcp0_ep0"
    folder = path / f"{layout}_rank{rank}_{41000 + rank}_{began:%Y%m%d%H%M%S}000_ascend_pt"
    kernel_list = folder / "ASCEND_PROFILER_OUTPUT" / "kernel_details.csv"
    kernel_list.parent.mkdir(parents=True)
    with kernel_list.open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([HEADER.split(","), *_rows(timetable, rank)])
    options = {
        "common_config": {"activities": ["ProfilerActivity.CPU", "ProfilerActivity.NPU"], "schedule": {}},
        "experimental_config": {"_profiler_level": "Level1", "_export_type": ["text"]},
    }
    info = json.dumps({"config": options, "rank_id": rank}, indent=4)
    (folder / f"profiler_info_{rank}.json").write_text(info + "\n")
    return kernel_list


def _rows(timetable: Timetable, rank: int) -> Iterator[list[object]]:
    eager_tasks, graph_tasks, collectives = count(1000), count(), count()
    times = zip(timetable.start_ns[:, rank].tolist(), timetable.dur_ns[:, rank].tolist(), strict=True)
    for kernel, (start_ns, dur_ns) in zip(timetable.kernels, times, strict=True):
        if not kernel.in_graph:
            graph_tasks = count()
        when = [f"{start_ns // 1000}.{start_ns % 1000:03}\t", f"{dur_ns / 1000:.3f}"]
        if kernel.core == "COMMUNICATION":
            name = f"{kernel.op_type}_612_{next(collectives)}_1"
            yield [rank % 8, NO_GRAPH, "N/A", "N/A", name, kernel.op_type, kernel.core, *when, *["N/A"] * 4]
            continue
        model = GRAPH if kernel.in_graph and kernel.inputs else NO_GRAPH  # Triton kernels do not know their graph
        task, stream = (next(graph_tasks), GRAPH_STREAM) if kernel.in_graph else (next(eager_tasks), EAGER_STREAM)
        yield [rank % 8, model, task, stream, kernel.op_type, kernel.op_type, kernel.core, *when, *_tensors(kernel)]


def _tensors(kernel: Kernel) -> list[str]:
    if not kernel.inputs:
        return ["N/A"] * 4
    return [_shapes(kernel.inputs), ";".join(["DT_BF16"] * len(kernel.inputs)), _shapes((kernel.output,)), "DT_BF16"]


def _shapes(shapes: tuple[Shape, ...]) -> str:
    return '"' + ";".join(",".join(map(str, shape)) for shape in shapes) + '"'
