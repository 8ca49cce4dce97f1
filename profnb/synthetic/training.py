"""The training loop, and the faults that strike in it."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from profnb.synthetic import faults
from profnb.synthetic.compute import Compute
from profnb.synthetic.kernels import Kernel, vector
from profnb.synthetic.machine import AUTOGRAD, COMPUTE_STREAM, MAIN, Machine
from profnb.synthetic.memory import Allocator
from profnb.synthetic.network import Network
from profnb.synthetic.transformer import HIDDEN, LAYER_PARAMETERS, LENGTH, TOKENS, VOCABULARY, Node, Transformer

LOADER_FILE = "torch/utils/data/dataloader.py"
LOADER_OP = "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"
STATE_BYTES_PER_PARAMETER = 16
ADAM = vector("npu::npu_apply_adam_w", "ApplyAdamW", *[(LAYER_PARAMETERS,)] * 4, dtype="FLOAT")
POSITIONS = Kernel("aten::arange", "aclnnArange", "Range", ((1,),) * 3, ((LENGTH,),), dtype="INT64")
TINY = vector("aten::mul", "Mul", (256,), (256,))


class Training:
    def __init__(self, machine: Machine) -> None:
        self.machine, self.job = machine, machine.job
        parameters = self.job.layers * LAYER_PARAMETERS + 2 * VOCABULARY * HIDDEN
        self.allocator = Allocator(machine, parameters * STATE_BYTES_PER_PARAMETER)
        self.compute = Compute(machine, self.allocator)
        self.network = Network(machine)
        self.model = Transformer(self.compute, self.network)
        self.stages = [machine.cluster.stage == stage for stage in range(self.job.pp)]
        self.step_bounds: list[tuple[np.ndarray, np.ndarray]] = []
        self.loader_ns: list[np.ndarray] = []

    def run(self) -> None:
        machine, job = self.machine, self.job
        self._switch_profiling("PROFILING_ENABLE", machine.host - 500_000)
        per_epoch = job.steps_per_epoch or job.steps
        with machine.frame("train.py(88): main"):
            for first in range(0, job.steps, per_epoch):
                with machine.marked("epoch", "schedule", shown=job.steps_per_epoch > 0):
                    for machine.step in job.step_ids[first : first + per_epoch]:
                        with self._profiler_step(), machine.frame("train.py(52): train_step"):
                            self._step()
        machine.acl("aclrtSynchronizeDevice", 30_000, np.max([*machine.streams.values()], axis=0))
        self._switch_profiling("PROFILING_DISABLE", machine.host + 200_000)
        self.allocator.finish()
        end = machine.host + 1_000_000
        self.compute.record_frequency(end)
        machine.record("SESSION_TIME_INFO", machine.zero, end)

    def _switch_profiling(self, task_type: str, time: np.ndarray) -> None:
        self.machine.task(time, time + 20, 0, task_type, 0)

    @contextmanager
    def _profiler_step(self) -> Iterator[None]:
        machine, start = self.machine, self.machine.host
        with (
            machine.op(f"ProfilerStep#{machine.step}", shown=self.job.step_time),
            machine.marked("iteration", "schedule", shown=not self.job.step_time),
        ):
            yield
        machine.record("STEP_TIME", machine.step, start, machine.host)
        self.step_bounds.append((start, machine.host))
        machine.spend(8000)

    def _step(self) -> None:
        machine, job = self.machine, self.job
        self.compute.begin_step()
        self._load_batch()
        self._prepare_batch()
        self._plant_faults()
        self._run_distinct_kernels()
        with self._phase("forward", 57):
            tapes = self._forward()
        forward_end = machine.streams[COMPUTE_STREAM]
        with self._phase("backward", 58), machine.frame("torch/autograd/__init__.py(251): backward"):
            machine.thread = AUTOGRAD
            buckets = self._backward(tapes)
            machine.thread = MAIN
        with self._phase("optimizer", 59), machine.op("Optimizer.step#AdamW.step"):
            self._optimize(buckets)
        with machine.line("train.py(61): train_step"):
            self.network.wait(self.network.collective("allReduce", "default_group", 1, "FP32"))
            if job.device_lag:
                machine.acl("aclrtSynchronizeEvent", 12_000, forward_end)
            else:
                machine.read_scalar()
        if machine.step in job.checkpoint_steps:
            with machine.marked("save_checkpoint", "schedule"), machine.frame("torch/serialization.py(629): save"):
                machine.synchronize()
                machine.spend(job.checkpoint_ns)

    @contextmanager
    def _phase(self, name: str, line: int) -> Iterator[None]:
        machine = self.machine
        with (
            machine.line(f"train.py({line}): train_step"),
            machine.marked(name, "train", on_device=True, shown=self.job.mstx),
        ):
            yield

    def _load_batch(self) -> None:
        machine = self.machine
        with machine.frame(f"{LOADER_FILE}(625): __next__"):
            start = machine.host
            with (
                machine.op(LOADER_OP),
                machine.frame(f"{LOADER_FILE}(1298): _next_data"),
                machine.frame(f"{LOADER_FILE}(1265): _get_data"),
            ):
                machine.spend(machine.vary(150_000))
                for fault in machine.planted(faults.LoaderStall):
                    machine.spend(machine.charge(fault, fault.delay_ns))
            self.loader_ns.append(machine.host - start)

    def _prepare_batch(self) -> None:
        machine = self.machine
        with machine.frame("train.py(31): prepare_batch"):
            with machine.op("aten::tril", (f"{LENGTH},{LENGTH}", "bool")):
                machine.spend(machine.vary(40_000))
                for fault in machine.planted(faults.LateRank):
                    if fault.where == "host":
                        machine.spend(machine.charge(fault, fault.delay_ns))
            machine.copy(TOKENS * 8, "host to device", blocking=False)
            self.compute.run(POSITIONS, in_place=True)

    def _plant_faults(self) -> None:
        """Early in a step the device has no backlog, so it feels a host delay in full."""
        machine = self.machine
        for pause in machine.planted(faults.GcPause):
            start = machine.host
            machine.spend(machine.charge(pause, pause.delay_ns))
            machine.record("GC_RECORD", start, machine.host, MAIN)
        for copy in machine.planted(faults.BlockingCopy):
            with machine.frame("train.py(37): log_inputs"):
                machine.charge(copy, machine.copy(copy.size, "device to host", blocking=True))
        for burst in machine.planted(faults.LaunchBound):
            with machine.frame("train.py(41): scale_features"):
                start = machine.host
                for _ in range(burst.kernels):
                    self.compute.run(TINY, in_place=True)
                machine.charge(burst, machine.host - start)
        for slow in machine.planted(faults.AiCpuKernel):
            self._run_extra(slow, "aten::index_put_", "IndexPut", "AI_CPU", slow.dur_ns)
        for extra in machine.planted(faults.ExtraOperator):
            self._run_extra(extra, f"npu::npu_{extra.op_type.lower()}", extra.op_type, "AI_VECTOR_CORE", extra.dur_ns)
        for leak in machine.planted(faults.MemoryLeak):
            with machine.frame("train.py(47): keep_history"), machine.op("aten::clone"):
                self.allocator.allocate("aten::clone", leak.size)

    def _run_extra(self, fault: faults.Fault, op: str, op_type: str, core: str, dur_ns: int) -> None:
        shapes = ((TOKENS, HIDDEN),)
        before = self.compute.total_ns[op_type]
        with self.machine.frame("train.py(44): transform_inputs"):
            self.compute.run(
                Kernel(op, f"aclnn{op_type}", op_type, shapes, shapes, core, fixed_ns=dur_ns), in_place=True
            )
        self.machine.charge(fault, self.compute.total_ns[op_type] - before)

    def _run_distinct_kernels(self) -> None:
        for index in range(self.machine.step - self.job.first_step, self.job.distinct_names, self.job.steps):
            shapes = ((index + 1, 128),)
            kernel = Kernel(
                "aten::mul", f"aclnnFused{index}", "Mul", shapes, shapes, fixed_ns=60_000 + index % 997 * 40
            )
            self.compute.run(kernel, in_place=True)

    def _forward(self) -> list[list[list[Node]]]:
        """All microbatches go forward before any goes back. Returns a tape for each microbatch and stage."""
        job = self.job
        tapes: list[list[list[Node]]] = []
        for _ in range(job.microbatches or 1):
            tapes.append([])
            for stage, ranks in enumerate(self.stages):
                with self._on_stage(stage):
                    tapes[-1].append(self.model.forward(first=stage == 0, last=stage == job.pp - 1))
                if stage < job.pp - 1:
                    self.network.pass_on(ranks, 1, TOKENS * HIDDEN)
        return tapes

    def _backward(self, tapes: list[list[list[Node]]]) -> dict[int, list[np.ndarray | None]]:
        buckets = {}
        for microbatch in tapes:
            for stage in reversed(range(self.job.pp)):
                with self._on_stage(stage):
                    buckets[stage] = self.model.backward(microbatch[stage], reduce_gradients=microbatch is tapes[-1])
                if stage > 0:
                    self.network.pass_on(self.stages[stage], -1, TOKENS * HIDDEN)
        return buckets

    def _optimize(self, buckets: dict[int, list[np.ndarray | None]]) -> None:
        for stage, reduced in buckets.items():
            with self._on_stage(stage), self.machine.frame("torch/optim/adamw.py(184): step"):
                for end in reduced:
                    self.network.wait(end)
                    self.compute.run(ADAM, in_place=True)
        self.compute.sample_hbm()

    @contextmanager
    def _on_stage(self, stage: int) -> Iterator[None]:
        with self.machine.only(self.job.pp == 1 or self.stages[stage]):
            yield
