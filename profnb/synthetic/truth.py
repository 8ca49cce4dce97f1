"""What a synthetic capture is known to hold."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from profnb.errors import ProfnbError
from profnb.synthetic.faults import Fault
from profnb.synthetic.job import Job
from profnb.synthetic.training import Training


@dataclass(frozen=True)
class Truth:
    """The facts of the simulation. Lists are indexed by rank; `[step][rank]` takes a step id first.

    Attributes:
        path, files: the run folder, and each rank's database.
        job: the options.
        steps: the step ids.
        hosts, devices: where each rank ran.
        clock_offsets_ns: what each rank's clock shows, minus the true time.
        sequence_shifts: the number of each rank's first collective in a group.
        groups: {group name: (parallel dimension, global ranks)}, for groups of two or more.
        step_bounds: `[step][rank]`, the step's start and end on the rank's own clock.
        loader_ns: `[step][rank]`, the length of the `enumerate(DataLoader)` range.
        kernel_calls, kernel_ns: `[op_type][rank]`, count and summed duration.
        comm_calls, wait_ns, transfer_ns: collectives, and their time before and after the last rank arrived.
        inserted_ns: `[fault][step][rank]`; see `delay_ns`.
    """

    path: Path
    job: Job
    files: list[Path] = field(repr=False)
    steps: list[int] = field(repr=False)
    hosts: list[str] = field(repr=False)
    devices: list[int] = field(repr=False)
    clock_offsets_ns: list[int] = field(repr=False)
    sequence_shifts: list[int] = field(repr=False)
    groups: dict[str, tuple[str, list[int]]] = field(repr=False)
    step_bounds: dict[int, list[tuple[int, int]]] = field(repr=False)
    loader_ns: dict[int, list[int]] = field(repr=False)
    kernel_calls: dict[str, list[int]] = field(repr=False)
    kernel_ns: dict[str, list[int]] = field(repr=False)
    comm_calls: list[int] = field(repr=False)
    wait_ns: list[int] = field(repr=False)
    transfer_ns: list[int] = field(repr=False)
    inserted_ns: dict[Fault, dict[int, list[int]]] = field(repr=False)

    def delay_ns(self, fault: Fault | None = None, *, rank: int | None = None, step: int | None = None) -> int:
        """The time that faults inserted, summed over whatever is not given.

        A step can grow by less: queued device work hides part of a host delay.
        """
        if fault is not None and fault not in self.inserted_ns:
            raise ProfnbError(f"{fault} was not planted; the job has {list(self.inserted_ns)}.")
        return sum(
            sum(by_rank) if rank is None else by_rank[rank]
            for planted, by_step in self.inserted_ns.items()
            for step_id, by_rank in by_step.items()
            if fault in (None, planted) and step in (None, step_id)
        )


def collect_truth(path: Path, files: list[Path], training: Training) -> Truth:
    job, cluster, compute, network = training.job, training.machine.cluster, training.compute, training.network

    def by_step(values: list[np.ndarray] | np.ndarray) -> dict:
        return dict(zip(job.step_ids, np.asarray(values).tolist(), strict=True))

    bounds = np.array(training.step_bounds) + job.start_ns + cluster.clock_offset
    op_types = [op_type for op_type, calls in compute.calls.items() if calls.any()]
    return Truth(
        path=path,
        job=job,
        files=files,
        steps=list(job.step_ids),
        hosts=[cluster.host_name(rank) for rank in range(job.ranks)],
        devices=cluster.device.tolist(),
        clock_offsets_ns=cluster.clock_offset.tolist(),
        sequence_shifts=cluster.sequence_shift.tolist(),
        groups={
            name: (dimension, members)
            for dimension, groups in cluster.groups.items()
            for name, members in zip(groups.names, groups.members.tolist(), strict=True)
            if groups.size > 1
        },
        step_bounds={step: list(zip(*edges, strict=True)) for step, edges in by_step(bounds).items()},
        loader_ns=by_step(training.loader_ns),
        kernel_calls={op_type: compute.calls[op_type].tolist() for op_type in op_types},
        kernel_ns={op_type: compute.total_ns[op_type].tolist() for op_type in op_types},
        comm_calls=network.calls.tolist(),
        wait_ns=network.wait_ns.tolist(),
        transfer_ns=network.transfer_ns.tolist(),
        inserted_ns={fault: by_step(inserted) for fault, inserted in training.machine.inserted.items()},
    )
