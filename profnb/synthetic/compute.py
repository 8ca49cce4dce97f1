"""Runs kernels: from the framework op through the launch to the device task and its counters."""

from collections import defaultdict

import numpy as np

from profnb.synthetic import faults
from profnb.synthetic.kernels import CUBE_CORES, FULL_MHZ, PIPE_RATIOS, PIPES, TASK_TYPES, VECTOR_CORES, Kernel
from profnb.synthetic.machine import COMPUTE_STREAM, Machine
from profnb.synthetic.memory import Allocator, Tensor

LEVEL0_INFO = (0, 0, *["N/A"] * 8)
HBM_STACKS = 4


class Compute:
    def __init__(self, machine: Machine, allocator: Allocator) -> None:
        self.machine, self.allocator = machine, allocator
        self.calls: dict[str, np.ndarray] = defaultdict(lambda: machine.zero)
        self.total_ns: dict[str, np.ndarray] = defaultdict(lambda: machine.zero)
        self._random = machine.job.random("speed")
        self._rank_speed = self._random.normal(1, machine.job.jitter / 10, machine.job.ranks)
        self._mhz = machine.zero + FULL_MHZ
        self._moved_bytes = self._sampled_at = machine.zero
        self.record_frequency(machine.zero)

    def begin_step(self) -> None:
        machine, jitter = self.machine, self.machine.job.jitter
        step_speed = self._random.normal(1, jitter / 4) * self._random.normal(1, jitter / 8, machine.job.ranks)
        self._speed = self._rank_speed * step_speed
        self._launched = machine.zero
        self._attended = np.zeros(machine.job.ranks, bool)
        previous, self._mhz = self._mhz, machine.zero + FULL_MHZ
        for fault in machine.planted(faults.Throttling):
            self._mhz = np.where(machine.active, fault.mhz, self._mhz)
        with machine.only(self._mhz != previous):
            self.record_frequency(np.maximum(machine.streams[COMPUTE_STREAM], machine.host))

    def record_frequency(self, time: np.ndarray) -> None:
        self.machine.record("AICORE_FREQ", self.machine.cluster.device, time, self._mhz)

    def sample_hbm(self) -> None:
        """Records the mean memory traffic since the last sample."""
        machine = self.machine
        now = machine.streams[COMPUTE_STREAM]
        rate = self._moved_bytes / np.maximum(now - self._sampled_at, 1) * 1e9 / HBM_STACKS
        for direction, share in (("read", 0.6), ("write", 0.4)):
            for stack in range(HBM_STACKS):
                machine.record("HBM", machine.cluster.device, now, (rate * share).astype(np.int64), stack, direction)
        self._moved_bytes = np.where(machine.active, 0, self._moved_bytes)
        self._sampled_at = machine.later(self._sampled_at, now)

    def run(
        self, kernel: Kernel, *, link: int | None = None, sequence: int = -1, in_place: bool = False
    ) -> list[Tensor]:
        """Runs a kernel and returns what it allocated. `link` and `sequence` tie the op to its backward node."""
        machine = self.machine
        kept: np.ndarray | bool = True
        for missing in machine.planted(faults.MissingOperator):
            if missing.op_type == kernel.op_type:
                machine.charge(missing, -kernel.dur_ns)
                kept = kept & np.logical_not(machine.zero + machine.active)
        with machine.only(kept):
            machine.spend(machine.vary(14_000))
            with machine.op(kernel.op, kernel.arguments, link, sequence):
                self._wait_for_allocator()
                tensors = [] if in_place else [self.allocator.allocate(kernel.op, kernel.output_bytes)]
                self._execute(kernel, *machine.submit(kernel.api, compile_ns=self._compile_ns()))
            self._launched = self._launched + machine.active
            for fault in machine.planted(faults.ExcessiveSync):
                machine.read_scalar()
                machine.spend(machine.charge(fault, fault.delay_ns))
        return tensors

    def _wait_for_allocator(self) -> None:
        machine = self.machine
        for fault in machine.planted(faults.SlowAllocator):
            with machine.only(self._launched < fault.calls), machine.op("empty_tensor"):
                delay = machine.charge(fault, fault.delay_ns)
                machine.acl("aclrtFree", delay // 2)
                machine.acl("aclMallocMemInner", delay - delay // 2)

    def _compile_ns(self) -> np.ndarray | None:
        machine = self.machine
        delays = [
            machine.charge(fault, fault.delay_ns * (self._launched < fault.calls))
            for fault in machine.planted(faults.OnlineCompilation)
        ]
        return np.sum(delays, axis=0) if delays else None

    def _duration(self, kernel: Kernel) -> np.ndarray:
        machine = self.machine
        dur_ns = machine.vary(kernel.dur_ns * self._speed)
        for slow in machine.planted(faults.SlowOperator):
            if slow.op_type == kernel.op_type:
                dur_ns = dur_ns + machine.charge(slow, dur_ns * (slow.factor - 1))
        for throttling in machine.planted(faults.Throttling):
            if kernel.core != "AI_CPU":
                dur_ns = dur_ns + machine.charge(throttling, dur_ns * (FULL_MHZ / throttling.mhz - 1))
        if kernel.op_type == "FlashAttentionScore":
            for late in machine.planted(faults.LateRank):
                if late.where == "device":
                    dur_ns = dur_ns + machine.charge(late, late.delay_ns * ~self._attended)
            self._attended = self._attended | machine.active
        return dur_ns

    def _execute(self, kernel: Kernel, link: int, ready: np.ndarray) -> None:
        machine = self.machine
        dur_ns = self._duration(kernel)
        start, end = machine.occupy(COMPUTE_STREAM, ready, dur_ns)
        task_type = TASK_TYPES[kernel.core]
        if kernel.core == "MIX_AIC":
            task_id = machine.next_task_id(COMPUTE_STREAM)
            machine.task(start - 500, end + 500, link, "AI_CORE", COMPUTE_STREAM, task_id=task_id)  # the wrapper row
            task = machine.task(start, end, link, task_type, COMPUTE_STREAM, context=0, task_id=task_id)
        else:
            task = machine.task(start, end, link, task_type, COMPUTE_STREAM)
        machine.record(
            "COMPUTE_TASK_INFO", kernel.name, task, *(kernel.info if machine.job.level else LEVEL0_INFO), "N/A"
        )
        if kernel.core in PIPE_RATIOS and "TASK_PMU_INFO" not in machine.recording.omitted:
            self._record_pmu(task, kernel, dur_ns)
        self.calls[kernel.op_type] = self.calls[kernel.op_type] + machine.active
        self.total_ns[kernel.op_type] = self.total_ns[kernel.op_type] + dur_ns * machine.active
        self._moved_bytes = self._moved_bytes + min(kernel.moved_bytes, kernel.dur_ns * 1200) * machine.active

    def _record_pmu(self, task: int, kernel: Kernel, dur_ns: np.ndarray) -> None:
        for unit, cores in (("aic", CUBE_CORES), ("aiv", VECTOR_CORES)):
            ratios = PIPE_RATIOS[kernel.core].get(unit)
            busy_ns = dur_ns * 98 // 100 if ratios else self.machine.zero
            metrics: dict = {"total_time": busy_ns, "total_cycles": busy_ns * self._mhz * cores // 1000}
            for pipe, ratio in zip(PIPES[unit], ratios or [0.0] * len(PIPES[unit]), strict=True):
                metrics |= {f"{pipe}_time": np.rint(busy_ns * ratio), f"{pipe}_ratio": ratio}
            metrics["icache_miss_rate"] = 0.001 if ratios else 0
            for metric, value in metrics.items():
                self.machine.record("TASK_PMU_INFO", task, f"{unit}_{metric}", value)
