"""When each kernel of a serving job runs on each rank."""

from dataclasses import dataclass

import numpy as np

from profnb.synthetic.faults import Fault, LateRank, SlowOperator
from profnb.synthetic.serving.job import Batch, ServingJob, SlowLayer, schedule
from profnb.synthetic.serving.model import Kernel, step_kernels

#: The device's wait for the host before a kernel, in microseconds.
IN_GRAPH_US, EAGER_US, PREPARING_US, SCHEDULING_US = 1.0, 12.0, 60.0, 900.0


@dataclass(frozen=True)
class Timetable:
    """One entry for each kernel, which all ranks run. The times have a column for each rank."""

    batches: list[Batch]
    kernels: list[Kernel]
    step: np.ndarray  # -1 for the step that the capture starts in
    start_ns: np.ndarray
    dur_ns: np.ndarray


def simulate(job: ServingJob) -> Timetable:
    random = np.random.default_rng(job.seed)
    batches = schedule(job, random)
    kernels: list[Kernel] = []
    steps, starts, durations = [], [], []
    clock = np.zeros(job.ranks, np.int64)
    for step, batch in enumerate(batches, -job.starts_mid_step):
        planned = step_kernels(job, batch)
        if step < 0:
            in_later_layers = [place for place, kernel in enumerate(planned) if kernel.layer]
            planned = planned[int(random.choice(in_later_layers)) :]
        waits_us = np.array([_wait_us(kernel) for kernel in planned])
        waits_us[0] = SCHEDULING_US
        lengths_us = np.array([kernel.dur_us for kernel in planned])
        noise = np.exp(job.jitter * random.standard_normal((2, len(planned), job.ranks)))
        waits, lengths = 1000 * waits_us[:, None] * noise[0], 1000 * lengths_us[:, None] * noise[1]
        for fault in job.faults:
            if fault.steps is None or step in fault.steps:
                _strike(fault, planned, lengths)

        for kernel, wait, length in zip(planned, waits.astype(np.int64), lengths.astype(np.int64), strict=True):
            start = clock + wait
            clock = (start.max() if kernel.waits_for_ranks else start) + length
            starts.append(start)
            durations.append(clock - start)
        kernels += planned
        steps += [step] * len(planned)
    whole_steps = batches[job.starts_mid_step :]
    return Timetable(whole_steps, kernels, np.array(steps), job.start_ns + np.array(starts), np.array(durations))


def _wait_us(kernel: Kernel) -> float:
    return IN_GRAPH_US if kernel.in_graph else PREPARING_US if kernel.block == "other" else EAGER_US


def _strike(fault: Fault, kernels: list[Kernel], lengths_ns: np.ndarray) -> None:
    ranks = list(range(lengths_ns.shape[1]) if fault.ranks is None else fault.ranks)
    if isinstance(fault, LateRank):
        first_attention = [at for at, kernel in enumerate(kernels) if (kernel.layer, kernel.block) == (0, "attention")]
        if first_attention:
            lengths_ns[max(first_attention, key=lambda at: kernels[at].dur_us), ranks] += fault.delay_ns
    elif isinstance(fault, SlowOperator):
        struck = [kernel.op_type == fault.op_type for kernel in kernels]
        lengths_ns[np.ix_(struck, ranks)] *= fault.factor
    elif isinstance(fault, SlowLayer):
        struck = [kernel.layer == fault.layer and not kernel.waits_for_ranks for kernel in kernels]
        lengths_ns[np.ix_(struck, ranks)] *= fault.factor
