"""Steps from what the host recorded, in small GPU traces."""

import json

import pytest

import profnb
from profnb.formats.llm_names import load_in


class Trace:
    """Times are microseconds."""

    def __init__(self):
        self.events = []

    def event(self, category, name, start, length, **args):
        pid, tid = (0, 7) if category == "kernel" else (1, 1)
        where = {"pid": pid, "tid": tid, "ts": 1e9 + start, "dur": length}
        self.events.append({"ph": "X", "cat": category, "name": name, "args": args, **where})

    def launch(self, at, runs_at, *kernels, call="cudaLaunchKernel"):
        link = len(self.events) + 1
        self.event("cuda_runtime", call, at, 1, correlation=link)
        for number, name in enumerate(kernels):
            self.event("kernel", name, runs_at + 10 * number, 10, correlation=link, stream=7, device=0)

    def open(self, folder, **options):
        (path := folder / "a.pt.trace.json").write_text(json.dumps({"schemaVersion": 1, "traceEvents": self.events}))
        return profnb.open(path, **options)


def steps_of_kernels(run):
    return run.sql("SELECT step FROM kernel ORDER BY start_ns")["step"].tolist()


@pytest.mark.parametrize(
    "name, load",
    [
        ("execute_context_1(2048)_generation_7(35)", ("mixed", 8, 2083)),
        ("execute_context_2(900)_generation_0(0)", ("prefill", 2, 900)),
        ("execute_32_context_0(sq0sk0)_generation_32(sq32sk55086)", ("decode", 32, 32)),
        ("step[EXTEND bs=15 toks=15360]", ("prefill", 15, 15360)),
        ("step[TARGET_VERIFY bs=1]", ("decode", 1, None)),
        ("step 3", (None, None, None)),
    ],
)
def test_what_a_range_says(name, load):
    assert load_in(name) == load


def test_preparing_and_sampling_around_a_range_belong_to_its_step(tmp_path):
    trace = Trace()
    for begin in (0, 1000, 2000):
        trace.event("user_annotation", "execute_context_0(0)_generation_4(4)", begin + 100, 300)
        for at, name in ((50, "prepare"), (200, "gemm"), (450, "sample")):
            trace.launch(begin + at, begin + at + 900, name)  # the device is nearly a step behind
    run = trace.open(tmp_path)
    assert steps_of_kernels(run) == [0, 0, 0, 1, 1, 1, 2, 2, 2]
    assert run.serving()[["kind", "batch", "count"]].values.tolist() == [["decode", 4, 3]]


def test_a_range_that_only_opens_its_step(tmp_path):
    trace = Trace()
    for begin in (0, 1000):
        trace.event("user_annotation", "prepare input", begin, 100)
        trace.launch(begin + 500, begin + 600, "gemm")
    run = trace.open(tmp_path)
    assert steps_of_kernels(run) == [0, 1] and set(run.steps["found_by"]) == {"vLLM-Ascend ranges"}


def test_each_launch_of_a_graph_is_a_step_however_far_the_host_runs_ahead(tmp_path):
    trace = Trace()
    for number in range(3):
        trace.launch(5 * number, 100 + 50 * number, "conv", "relu", call="cudaGraphLaunch")
    run = trace.open(tmp_path)
    assert steps_of_kernels(run) == [0, 0, 1, 1, 2, 2] and set(run.steps["found_by"]) == {"graph launches"}


def test_true_finds_steps_inside_the_profilers(tmp_path):
    trace = Trace()
    trace.event("user_annotation", "ProfilerStep#7", 0, 3000)
    for begin in (0, 1000):
        trace.event("user_annotation", "step[DECODE bs=2]", begin + 10, 500)
        trace.launch(begin + 100, begin + 200, "gemm")
    assert steps_of_kernels(trace.open(tmp_path)) == [7, 7]
    assert steps_of_kernels(trace.open(tmp_path, step=True)) == [0, 1]
