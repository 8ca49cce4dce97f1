"""Synthetic captures in the profiler's own schema: a simulated training job, with faults that can be planted."""

import os
from dataclasses import fields
from typing import Any

from profnb.errors import ProfnbError
from profnb.synthetic.capture import omitted_tables, write_rank
from profnb.synthetic.faults import (
    AiCpuKernel,
    BlockingCopy,
    ExcessiveSync,
    ExpertImbalance,
    ExtraOperator,
    Fault,
    GcPause,
    LateRank,
    LaunchBound,
    LoaderStall,
    MemoryLeak,
    MissingOperator,
    OnlineCompilation,
    SlowAllocator,
    SlowLink,
    SlowOperator,
    Throttling,
)
from profnb.synthetic.folder import new_folder
from profnb.synthetic.job import Cluster, Job
from profnb.synthetic.machine import Machine
from profnb.synthetic.recording import Recording, Tables
from profnb.synthetic.serving import ServingJob, ServingTruth, SlowLayer, synthesize_serving
from profnb.synthetic.sweep import synthesize_series, synthesize_sweep
from profnb.synthetic.training import Training
from profnb.synthetic.truth import Truth, collect_truth

__all__ = [
    "AiCpuKernel",
    "BlockingCopy",
    "ExcessiveSync",
    "ExpertImbalance",
    "ExtraOperator",
    "Fault",
    "GcPause",
    "Job",
    "LateRank",
    "LaunchBound",
    "LoaderStall",
    "MemoryLeak",
    "MissingOperator",
    "OnlineCompilation",
    "ServingJob",
    "ServingTruth",
    "SlowAllocator",
    "SlowLayer",
    "SlowLink",
    "SlowOperator",
    "Throttling",
    "Truth",
    "synthesize",
    "synthesize_series",
    "synthesize_serving",
    "synthesize_sweep",
]


def synthesize(dest: str | os.PathLike, **options: Any) -> Truth:
    """Simulates a training job and writes its capture into `dest`, a new or empty folder.

    `Job` lists the options: `synthesize("run", ranks=8, steps=6, faults=[LateRank(5)])`.
    """
    known = [field.name for field in fields(Job)]
    for name in options:
        if name not in known:
            raise ProfnbError(f"synthesize has no option {name!r}. The options are {', '.join(known)}.")
    job, path = Job(**options), new_folder(dest)
    cluster, recording = Cluster(job), Recording(job.ranks, omitted_tables(job))
    training = Training(Machine(job, cluster, recording))
    training.run()
    _require_faults_struck(training)
    tables = Tables(recording)
    try:
        files = [write_rank(path, job, cluster, tables, rank) for rank in range(job.ranks)]
    except OSError as error:
        raise ProfnbError(f"Cannot write to {path}: {error.strerror}. Choose another folder.") from error
    return collect_truth(path, files, training)


def _require_faults_struck(training: Training) -> None:
    """A fault that names something the job lacks would leave a healthy capture that passes for a faulty one."""
    for fault in training.job.faults:
        if isinstance(fault, SlowOperator | MissingOperator) and fault.op_type not in training.compute.calls:
            raise ProfnbError(
                f"{fault}: the job has no such kernel. It has {', '.join(sorted(training.compute.calls))}."
            )
        if isinstance(fault, SlowLink) and fault.factor != 1 and not training.machine.inserted[fault].any():
            raise ProfnbError(f"{fault}: rank {fault.src} sends nothing to {fault.dst}. Choose neighbours in a group.")
        if isinstance(fault, ExpertImbalance) and training.job.ep == 1:
            raise ProfnbError(f"{fault}: the job has no experts. Pass ep=2 or more.")
