"""A synthetic LLM serving job: prefill, decode under graph replay, and steps that mix the two."""

import os
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from profnb.errors import ProfnbError
from profnb.synthetic.faults import SlowOperator
from profnb.synthetic.folder import new_folder
from profnb.synthetic.serving.export import write_rank
from profnb.synthetic.serving.job import ServingJob, SlowLayer
from profnb.synthetic.serving.simulation import Timetable, simulate

__all__ = ["ServingJob", "ServingTruth", "SlowLayer", "synthesize_serving"]


@dataclass(frozen=True)
class ServingTruth:
    """The facts of the simulation.

    Attributes:
        path, files: the run folder, and each rank's kernel list.
        job: the options.
        timetable: `batches` has each step's `kind`, `requests` and `tokens`; `kernels` each kernel's `layer` and
            `block`, `step` its step, and `start_ns` and `dur_ns` its times on each rank.
    """

    path: Path
    job: ServingJob
    files: list[Path] = field(repr=False)
    timetable: Timetable = field(repr=False)


def synthesize_serving(dest: str | os.PathLike, **options: Any) -> ServingTruth:
    """Simulates a serving job and writes its capture into `dest`, a new or empty folder.

    `ServingJob` lists the options: `synthesize_serving("run", layers=24, faults=[LateRank(2, 400_000)])`.
    """
    known = [option.name for option in fields(ServingJob)]
    for name in options:
        if name not in known:
            raise ProfnbError(f"synthesize_serving has no option {name!r}. The options are {', '.join(known)}.")
    job, path = ServingJob(**options), new_folder(dest)
    timetable = simulate(job)
    op_types = sorted({kernel.op_type for kernel in timetable.kernels})
    for fault in job.faults:
        if isinstance(fault, SlowOperator) and fault.op_type not in op_types:
            raise ProfnbError(f"{fault}: the job has no such kernel. It has {', '.join(op_types)}.")
    try:
        files = [write_rank(path, job, timetable, rank) for rank in range(job.ranks)]
    except OSError as error:
        raise ProfnbError(f"Cannot write to {path}: {error.strerror}. Choose another folder.") from error
    return ServingTruth(path, job, files, timetable)
